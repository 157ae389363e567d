"""`predict`: slides go through `extract` first, so slides and bags share one path."""

import contextlib
import dataclasses
import logging
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from histonote.cohort import SlideRecord, read_cohort
from histonote.errors import Failures, InputError
from histonote.evaluation.provenance import Transfer
from histonote.evaluation.tile_scores import TILES_FOLDER
from histonote.io.barcodes import read_barcode
from histonote.io.storage import (
    PathLike,
    Paths,
    as_path,
    as_paths,
    as_private_as,
    check_replaceable,
    prepare_folder,
)
from histonote.io.tables import TableLike, read_table, to_frame, write_table
from histonote.models.folder import SLIDE_PATIENTS_FILE, read_record
from histonote.models.model import Model, load_model
from histonote.models.settings import Settings
from histonote.pipeline import batch
from histonote.pipeline.inputs import gather_slides
from histonote.predictions import PATIENTS_FILE, PREDICTIONS_FILE, Prediction
from histonote.runtime import Progress, silent
from histonote.scheme import load_scheme
from histonote.slides.guarded import SlideReaders
from histonote.slides.scale import check_given_mpp
from histonote.slides.settings import ExtractSettings

if TYPE_CHECKING:
    import pandas

log = logging.getLogger(__name__)

SLIDES_FILE = "slides.csv"
_BEGINNINGS = {
    PREDICTIONS_FILE: "slide_id,.*,flags",
    PATIENTS_FILE: "patient_id,slides,.*,flags",
    "predictions.json": r'\{\s*"format_version"',
}


@dataclass(frozen=True)
class PredictResult:
    """What `predict` made."""

    table: Path | None
    """None if no input could be predicted; an earlier table is then left as it was."""
    predictions: tuple[Prediction, ...]
    ranks_only: tuple[str, ...]
    """The outputs whose scores are not calibrated."""
    failures: tuple[InputError, ...]
    """The inputs that have no prediction, or no heatmap."""
    transfer: Transfer | None
    """Whether the slides look like those that the model was trained on. None for the networks
    of Batchkala et al., which cannot tell."""
    _model: Model = field(compare=False)

    def __repr__(self) -> str:
        counts = f"{len(self.predictions):,} slides, {len(self.failures):,} failures"
        verdict = f"; {self.transfer.verdict}" if self.transfer else ""
        return f"<PredictResult: {counts}{verdict}>"

    def to_frame(self, by_patient: bool = False) -> "pandas.DataFrame":
        """Return the rows of `predictions.csv`, or those of `patients.csv`."""
        return to_frame(*batch.prediction_table(self.predictions, self._model, patients=by_patient))


def predict(
    model: PathLike,
    inputs: Paths,
    output: PathLike,
    *,
    patients: TableLike | None = None,
    heatmaps: bool = False,
    slide_mpp: float | None = None,
    slide_mpp_table: TableLike | None = None,
    masks: PathLike | None = None,
    encoder: PathLike | None = None,
    scheduler: str | None = None,
    scheme: PathLike | None = None,
    progress: Progress = silent,
) -> PredictResult:
    """Write `predictions.csv`, with a row for each slide, and `patients.csv`.

    Args:
        model: The folder that `train` wrote.
        inputs: Bags, slides, or folders of either. A slide that comes without its bag, or has
            changed since, is extracted into `<output>/bags` as the model's training slides were.
        output: The folder for the results.
        patients: A table that gives the slides' patients. Without it they come from the table that
            the model was trained on, or from TCGA's and CPTAC's names.
        heatmaps: Also write each slide's tile scores, GeoJSON and picture into `<output>/tiles`.
        slide_mpp, slide_mpp_table, masks, scheduler: As for `extract`. `slide_mpp` also turns
            the positions in STAMP's bags into pixels.
        encoder: Where the model's encoder now lies, if it is a file or folder that has moved; or
            its name on the hub, to allow the download.
        scheme: Refuse a model whose labels are not of this scheme. A model carries its own.

    Returns:
        The `predictions`, the verdict on the cohort in `transfer`, and `to_frame()`.

    >>> result = histonote.predict("model", "bags", "results")
    >>> len(result.to_frame()), result.failures
    (12, ())
    """
    check_given_mpp(slide_mpp)
    source, folder, failures = as_path(model), as_path(output), Failures()
    loaded, record, given = load_model(source), read_record(source), as_paths(inputs)
    if scheme is not None:
        _check_scheme(loaded.settings, scheme)
    for name, beginning in _BEGINNINGS.items():
        check_replaceable(folder / name, beginning)
    extracting = ExtractSettings(
        encoder=encoder,
        slide_mpp=slide_mpp,
        slide_mpp_table=slide_mpp_table,
        masks=masks,
        scheduler=scheduler,
    )
    with as_private_as([given, patients, source / SLIDE_PATIENTS_FILE]), SlideReaders() as readers:
        prepare_folder(folder)
        like = loaded.settings.extraction
        slides = gather_slides(given, folder, like, extracting, failures, progress)
        slides = _with_patients(slides, _rows_of(patients, {s.slide_id for s in slides}), source)
        explain = _explainer(heatmaps, folder / TILES_FOLDER, readers, slide_mpp)
        predictions = batch.predict_slides(loaded, slides, failures, progress, explain=explain)
        table = None
        if predictions:
            table = batch.save_predictions(folder, predictions, loaded, record, model_folder=source)
            _list_files(folder / SLIDES_FILE, slides)
    transfer, ranks_only = (
        batch.judge_transfer(predictions, loaded, record),
        loaded.settings.ranks_only,
    )
    return PredictResult(table, tuple(predictions), ranks_only, tuple(failures), transfer, loaded)


def _rows_of(table: TableLike | None, slide_ids: set[str]) -> dict[str, SlideRecord]:
    if table is None:
        return {}
    cohort = read_cohort(table, load_scheme(), Failures(), slide_ids=slide_ids, labelled=False)
    rows = {row.slide_id: row for row in cohort.slides if row.slide_id in slide_ids}
    if slide_ids and not any(row.patient_id for row in rows.values()):
        cause = "gives none of these slides a patient"
        raise InputError(
            cohort.path, cause, "give a table with the columns slide_id and patient_id"
        )
    return rows


def _with_patients(
    slides: Sequence[SlideRecord], rows: dict[str, SlideRecord], model: Path
) -> list[SlideRecord]:
    """Name each slide's patient: from the user's table, the training table, or the slide's name.

    The training table counts only for a bag of the same size, as hospitals reuse slide ids.
    """
    path, known = model / SLIDE_PATIENTS_FILE, {}
    for row in read_table(path, "slide_id").rows if path.is_file() else ():
        known[row.cells["slide_id"], row.cells.get("bag_bytes")] = row.cells.get("patient_id", "")

    def named(slide: SlideRecord) -> SlideRecord:
        row = rows.get(slide.slide_id, slide)
        size = str(slide.bag.stat().st_size) if slide.bag else ""
        usual = known.get((slide.slide_id, size)) or read_barcode(slide.slide_id).patient
        return dataclasses.replace(slide, patient_id=row.patient_id or usual, cells=row.cells)

    return list(map(named, slides))


def _list_files(path: Path, slides: Sequence[SlideRecord]) -> None:
    """Record where the slides and bags lie, for `review`. A table of the user's own stays."""
    with contextlib.suppress(InputError):
        check_replaceable(path, r"slide_id,slide,bag\n")
        rows = (
            [s.slide_id, *(str(p.absolute()) if p else "" for p in (s.slide, s.bag))]
            for s in slides
        )
        write_table(path, ("slide_id", "slide", "bag"), rows)


def _check_scheme(settings: Settings, source: PathLike) -> None:
    given, own = load_scheme(source).labels, settings.scheme
    for name in settings.labels:
        if own is None or name not in given or given[name].parent != own.labels[name].parent:
            cause = f"differs from the model in {name}"
            raise InputError(Path(source), cause, "leave out --scheme, or use another model")


def _explainer(
    heatmaps: bool, folder: Path, readers: SlideReaders, slide_mpp: float | None
) -> batch.Explainer | None:
    if heatmaps:
        from histonote.pipeline.heatmaps import HeatmapWriter  # matplotlib is slow to load

        return HeatmapWriter(folder, readers, slide_mpp)
    if folder.is_dir():
        message = "%s: is from an earlier run, and is left as it was; --heatmaps draws it again."
        log.warning(message, folder)
    return None
