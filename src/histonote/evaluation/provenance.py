"""What is known of the model behind a table of predictions, and whether it saw those patients."""

import logging
from collections.abc import Sequence
from pathlib import Path

import pydantic

from histonote.cohort import Cohort, SlideRecord
from histonote.errors import InputError, first_problem
from histonote.evaluation.findings import some
from histonote.io.storage import check_version, read_bytes
from histonote.io.tables import id_key
from histonote.io.text import decode
from histonote.scheme import Scheme

log = logging.getLogger(__name__)

FORMAT_VERSION = 1
RECORD_FILE = "training.json"
OUT_OF_FOLD_FILE = "out_of_fold.csv"


class _Versioned(pydantic.BaseModel, frozen=True):
    format_version: int = FORMAT_VERSION


class Provenance(_Versioned, frozen=True):
    """The `predictions.json` beside a table, and the first part of a model's `training.json`.

    A field is None where the file does not say.
    """

    scheme: Scheme | None = None
    trained_patients: tuple[str, ...] | None = None
    trained_slides: tuple[str, ...] | None = None
    """Those that set weights, and those that only chose an epoch or thresholds."""


def provenance_file(table: Path) -> Path:
    own = table.with_suffix(".json")
    return table.with_name(RECORD_FILE) if table.name == OUT_OF_FOLD_FILE else own


def read_provenance(table: Path, model: Path | None) -> Provenance:
    path = provenance_file(table) if model is None else model / RECORD_FILE
    if model is None and not path.is_file():
        return Provenance()
    text = decode(read_bytes(path), path)
    try:
        check_version(path, _Versioned.model_validate_json(text).format_version, FORMAT_VERSION)
        return Provenance.model_validate_json(text)
    except pydantic.ValidationError as error:
        cause = f"is no record of a model's training ({first_problem(error)})"
        if model is not None:
            raise InputError(path, cause, "leave out --model") from error
        log.warning("%s: %s, so it is ignored.", path, cause)  # it may be another tool's
        return Provenance()


def check_exposure(
    cases: Sequence[SlideRecord], cohort: Cohort, known: Provenance
) -> tuple[list[str], list[str]]:
    """Of `cases`, which are not out of fold: the patients known to be trained on, and warnings."""
    if known.trained_patients is None and known.trained_slides is None:
        return [], _suspicions(cases, cohort)
    slides = set(map(id_key, known.trained_slides or ()))
    trained = {id_key(patient).casefold() for patient in known.trained_patients or ()}
    trained |= {case.patient for case in cohort.slides if case.slide_id in slides}
    seen = _ids([case for case in cases if case.patient in trained])
    warning = (
        f"The model was trained on {len(seen):,} of the scored patients ({some(seen)}), so the "
        "figures are too high. Score only patients that it never saw, or give the model's folder "
        "in place of the predictions for its out-of-fold figures."
    )
    return seen, [warning] if seen else []


def _suspicions(cases: Sequence[SlideRecord], cohort: Cohort) -> list[str]:
    """All that the table alone can tell."""
    training = {case.patient for case in cohort.slides if case.labels and case.split != "test"}
    groups = {
        "Scored test patients who also have training slides": [
            case for case in cases if case.split == "test" and case.patient in training
        ],
        "Scored patients who are not marked as test": [
            case for case in cases if case.split != "test"
        ],
    }
    return [
        f"{who}: {len(ids):,} ({some(ids)}). If the model was trained on them, the figures are too "
        "high; name it with --model to have that checked."
        for who, group in groups.items()
        if (ids := _ids(group))
    ]


def _ids(cases: Sequence[SlideRecord]) -> list[str]:
    return sorted({case.patient: case.patient_id or case.slide_id for case in cases}.values())
