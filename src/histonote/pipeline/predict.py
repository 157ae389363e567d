"""`predict`: slides go through `extract` first, so slides and bags share one path."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from histonote.errors import Failures, InputError
from histonote.evaluation.tile_scores import TILES_FOLDER
from histonote.io.bags import bag_id, bags_by_id, check_one_set, find_bags, is_bag, only_bag
from histonote.io.storage import (
    BAG_SUFFIXES,
    PICTURE_SUFFIXES,
    SLIDE_SUFFIXES,
    PathLike,
    Paths,
    as_paths,
    check_file,
    prepare_folder,
)
from histonote.io.tables import id_key
from histonote.models.folder import read_record
from histonote.models.model import load_model
from histonote.models.settings import Settings
from histonote.pipeline.batch import Explainer, Subject, predict_all, save_predictions
from histonote.pipeline.ownership import claim_bags
from histonote.predictions import Prediction
from histonote.runtime import Progress, silent
from histonote.scheme import load_scheme
from histonote.slides.discovery import find_slides, slide_id
from histonote.slides.extract import extract_like
from histonote.slides.scale import check_given_mpp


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


log = logging.getLogger(__name__)

BAGS_FOLDER = "bags"


@dataclass(frozen=True)
class PredictResult:
    """What `predict` made."""

    table: Path | None
    """None if no input could be predicted; an earlier table is then left as it was."""
    predictions: tuple[Prediction, ...]
    ranks_only: tuple[str, ...]
    """The labels whose scores are not calibrated."""
    failures: tuple[InputError, ...]
    """The inputs that have no prediction, or no heatmap."""


def predict(
    model: PathLike,
    inputs: Paths,
    output: PathLike,
    *,
    heatmaps: bool = False,
    slide_mpp: float | None = None,
    slide_mpp_table: PathLike | None = None,
    masks: PathLike | None = None,
    encoder: PathLike | None = None,
    scheduler: str | None = None,
    scheme: PathLike | None = None,
    progress: Progress = silent,
) -> PredictResult:
    """Write `predictions.csv`, with a row for each input that can be used.

    Args:
        model: The folder that `train` wrote.
        inputs: Bags, slides, or folders of either. A slide that comes without its bag is extracted
            into `<output>/bags`, with the encoder and scale that the model stores.
        output: The folder for the results.
        heatmaps: Also write each slide's tile scores, GeoJSON and picture into `<output>/tiles`.
        slide_mpp, slide_mpp_table, masks, scheduler: As for `extract`. `slide_mpp` also turns
            the positions in STAMP's bags into pixels.
        encoder: Where the model's encoder now lies, if it is a file or folder that has moved; or
            its name on the hub, to allow the download.
        scheme: Refuse a model whose labels are not of this scheme. A model carries its own.
    """
    check_given_mpp(slide_mpp)
    loaded, folder, failures = load_model(Path(model)), Path(output), Failures()
    settings, record = loaded.settings, read_record(Path(model))
    if scheme is not None:
        _check_scheme(settings, scheme)
    own = [folder / BAGS_FOLDER, folder / TILES_FOLDER]
    bags, slides = sort_inputs(as_paths(inputs), own, failures)
    prepare_folder(folder)
    with_bag = set(map(bag_id, bags))
    without_bag = [path for path in slides if id_key(slide_id(path)) not in with_bag]
    if without_bag and settings.extraction:
        extracted = extract_like(
            settings.extraction,
            without_bag,
            folder / BAGS_FOLDER,
            encoder=encoder,
            slide_mpp=slide_mpp,
            slide_mpp_table=slide_mpp_table,
            masks=masks,
            scheduler=scheduler,
            overwrite=claim_bags(folder / BAGS_FOLDER, "predict"),
            progress=progress,
        )
        failures.extend(extracted.failures)
        bags += [slide.bag for slide in extracted.slides if slide.bag]
    else:
        cause = "is not a bag, and the model was trained on features from another tool"
        for path in without_bag:
            failures.add(InputError(path, cause, "give the bag that tool makes of it"))

    subjects = pair_up(bags, slides, slide_mpp, failures)
    explain = _explainer(heatmaps, folder)
    predictions = predict_all(loaded, subjects, folder, explain, failures, progress)
    table = save_predictions(folder, predictions, loaded, record) if predictions else None
    return PredictResult(table, tuple(predictions), settings.ranks_only, tuple(failures))


def _check_scheme(settings: Settings, source: PathLike) -> None:
    given, own = load_scheme(source).labels, settings.scheme
    for name in settings.labels:
        if name not in given or given[name].parent != own.labels[name].parent:
            cause = f"differs from the model's scheme, {own.name}, in the label {name}"
            raise InputError(Path(source), cause, "leave out --scheme, or use another model")


def _explainer(heatmaps: bool, folder: Path) -> Explainer | None:
    if heatmaps:
        from histonote.pipeline.heatmaps import explain_in_full  # matplotlib is slow to load

        return explain_in_full
    if (folder / TILES_FOLDER).is_dir():
        message = "%s: is from an earlier run, and is left as it was; --heatmaps draws it again."
        log.warning(message, folder / TILES_FOLDER)
    return None
