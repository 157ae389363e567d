"""`predict`: slides go through `extract` first, so slides and bags share one path."""

import logging
from dataclasses import dataclass
from pathlib import Path

from histonote.bag import bag_id
from histonote.errors import Failures, InputError
from histonote.evaluation.heatmaps.tiles import TILES_FOLDER
from histonote.files import PathLike, Paths, as_paths, prepare_folder
from histonote.mil.model import load_model
from histonote.mil.record import read_record
from histonote.mil.settings import Settings
from histonote.prediction import Prediction
from histonote.progress import Progress, silent
from histonote.scheme import load_scheme
from histonote.slides.discovery import slide_id
from histonote.slides.extraction import extract_like
from histonote.slides.scale import check_given_mpp
from histonote.tables import id_key
from histonote.workflows.batch import Explainer, predict_all, save_predictions
from histonote.workflows.ownership import claim_bags
from histonote.workflows.subjects import pair_up, sort_inputs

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
        from histonote.workflows.heatmaps import explain_in_full  # matplotlib is slow to load

        return explain_in_full
    if (folder / TILES_FOLDER).is_dir():
        message = "%s: is from an earlier run, and is left as it was; --heatmaps draws it again."
        log.warning(message, folder / TILES_FOLDER)
    return None
