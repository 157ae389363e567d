"""From what `predict` is given, bags and slides mixed, to one subject for each slide id."""

from collections.abc import Sequence
from pathlib import Path

from histonote.bag import BAG_SUFFIXES, bags_by_id, check_one_set, find_bags, is_bag, only_bag
from histonote.errors import Failures, InputError
from histonote.file_names import PICTURE_SUFFIXES, SLIDE_SUFFIXES
from histonote.files import check_file
from histonote.slides.discovery import find_slides, slide_id
from histonote.tables import id_key
from histonote.workflows.batch import Subject


def sort_inputs(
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

    Its pictures are no slides. Where there are slides, its bags are left to `extract`, which
    notices if they are of another model's settings.
    """
    own = [place for place in map(Path.resolve, outputs) if folder.resolve() in place.parents]

    def is_own(path: Path) -> bool:
        return any(path.parent.resolve().is_relative_to(place) for place in own)

    slides = [path for path in find_slides(folder) if path != folder and not is_own(path)]
    bags = [path for path in find_bags(folder) if path != folder and not (slides and is_own(path))]
    return bags, slides


def pair_up(
    bags: Sequence[Path], slides: Sequence[Path], slide_mpp: float | None, failures: Failures
) -> list[Subject]:
    """Each bag, with its slide if that is at hand."""
    by_id, subjects = bags_by_id(bags), []
    check_one_set(by_id)
    # Other tools keep a thumbnail under each slide's name. The slide itself comes last, and wins.
    in_order = sorted(slides, key=lambda path: path.suffix.lower() not in PICTURE_SUFFIXES)
    slide_of = {id_key(slide_id(path)): path for path in in_order}
    for name, paths in by_id.items():
        try:
            bag = only_bag(name, paths)
            subjects.append(Subject(name, bag, slide_of.get(name), slide_mpp=slide_mpp))
        except InputError as error:
            failures.add(error)
    return subjects
