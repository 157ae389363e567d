"""The inputs of a prediction: bags as they are, and slides once they have been extracted."""

import contextlib
import logging
from collections.abc import Sequence
from pathlib import Path

from histonote.cohort import SlideRecord
from histonote.errors import Failures, InputError
from histonote.evaluation.tile_scores import TILES_FOLDER
from histonote.io.bags import (
    Extraction,
    bag_id,
    bags_by_id,
    check_one_set,
    find_bags,
    is_bag,
    only_bag,
)
from histonote.io.storage import BAG_SUFFIXES, PICTURE_SUFFIXES, SLIDE_SUFFIXES, check_file
from histonote.io.tables import id_key
from histonote.pipeline.ownership import claim_bags
from histonote.runtime import Progress
from histonote.slides.discovery import find_slides, slide_id
from histonote.slides.extract import extract_slides
from histonote.slides.identity import is_stale
from histonote.slides.recheck import misreading
from histonote.slides.settings import ExtractSettings, Overwrite
from histonote.slides.watchdog import Child

log = logging.getLogger(__name__)

BAGS_FOLDER = "bags"


def gather_slides(
    inputs: Sequence[Path],
    folder: Path,
    like: Extraction | None,
    settings: ExtractSettings,
    failures: Failures,
    progress: Progress,
) -> list[SlideRecord]:
    """Each usable input with its bag, and with its slide if that is at hand.

    A slide without a bag, or whose bag was made from another file or from a misreading of this
    one, is extracted into `<folder>/bags` in the way that `like` records.
    """
    own_bags = folder / BAGS_FOLDER
    bags, slides = _sort_inputs(inputs, [own_bags, folder / TILES_FOLDER], failures)
    # Other tools keep a thumbnail under each slide's name. The slide itself comes last, and wins.
    in_order = sorted(slides, key=lambda path: path.suffix.lower() not in PICTURE_SUFFIXES)
    slide_of = {id_key(slide_id(path)): path for path in in_order}
    with contextlib.closing(Child()) as child:
        bags = [b for b in bags if not _is_outdated(b, slide_of.get(bag_id(b)), child, settings)]
    with_bag = set(map(bag_id, bags))
    without_bag = [path for path in slides if id_key(slide_id(path)) not in with_bag]
    if without_bag and like:
        ours = claim_bags(own_bags, "predict")  # even then, another model's bags are kept
        overwrite = Overwrite.CHANGED_SLIDES if ours else Overwrite.NOTHING
        extracted = extract_slides(
            without_bag, own_bags, settings, like=like, overwrite=overwrite, progress=progress
        )
        failures.extend(extracted.failures)
        bags += [slide.bag for slide in extracted.slides if slide.bag]
    else:
        cause = "is not a bag, and the model was trained on features from another tool"
        for path in without_bag:
            failures.add(InputError(path, cause, "give the bag that tool makes of it"))

    check_one_set(by_id := bags_by_id(bags))
    records = []
    for name, paths in by_id.items():
        try:
            records.append(SlideRecord(name, slide=slide_of.get(name), bag=only_bag(name, paths)))
        except InputError as error:
            failures.add(error)
    return records


def _is_outdated(bag: Path, slide: Path | None, child: Child, settings: ExtractSettings) -> bool:
    if slide is None:
        return False
    try:
        if is_stale(bag, slide):
            fault: str | None = f"from another file than {slide}"
        else:
            fault = misreading(bag, slide, child, settings.encoder)
    except InputError:  # either file is unreadable, and extracting the slide will tell which
        return True
    if fault:
        log.warning("%s: was made %s, so it is not used.", bag, fault)
    return bool(fault)


def _sort_inputs(
    inputs: Sequence[Path], outputs: Sequence[Path], failures: Failures
) -> tuple[list[Path], list[Path]]:
    """The bags and the slides. `outputs` are the folders for this run's own bags and pictures."""
    bags: list[Path] = []
    slides: list[Path] = []
    for path in inputs:
        its_bags, its_slides = _search(path, outputs) if path.is_dir() else ([], [])
        bags += its_bags
        slides += its_slides
        if not its_bags and not its_slides:
            try:
                check_file(path, "bags or slides", (*BAG_SUFFIXES, *SLIDE_SUFFIXES))
                named_as_bag = path.name.lower().endswith(BAG_SUFFIXES)
                (bags if named_as_bag or is_bag(path) else slides).append(path)
            except InputError as error:
                failures.add(error)
    return find_bags(bags), find_slides(slides)


def _search(folder: Path, outputs: Sequence[Path]) -> tuple[list[Path], list[Path]]:
    """The bags and the slides below a folder, which may hold an earlier run's outputs too.

    That run's pictures are not slides. Where there are slides, its bags are left to `extract`,
    which notices if they were made with another model's settings.
    """
    own = [place for place in map(Path.resolve, outputs) if folder.resolve() in place.parents]

    def is_own(path: Path) -> bool:
        return any(path.parent.resolve().is_relative_to(place) for place in own)

    slides = [path for path in find_slides(folder) if path != folder and not is_own(path)]
    bags = [path for path in find_bags(folder) if path != folder and not (slides and is_own(path))]
    return bags, slides
