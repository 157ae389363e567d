"""Whether the model has seen the patients that it is scored on."""

import logging
from collections.abc import Sequence
from pathlib import Path

import pydantic

from histonote.cohort import Case, Cohort
from histonote.decoding import decode
from histonote.errors import InputError, first_problem, newer_format
from histonote.evaluation.findings import some
from histonote.files import read_bytes
from histonote.tables import id_key

log = logging.getLogger(__name__)

FORMAT_VERSION = 1


class Exposure(pydantic.BaseModel, frozen=True):
    """What a model's `training.json` and the `predictions.json` of its predictions both say."""

    format_version: int = FORMAT_VERSION
    trained_patients: tuple[str, ...] | None = None
    trained_slides: tuple[str, ...] | None = None
    """None where the file does not say."""
    ranks_only: tuple[str, ...] = ()


def read_exposure(predictions: Path, model: Path | None) -> Exposure:
    path = predictions.with_suffix(".json") if model is None else model / "training.json"
    if model is None and not path.is_file():
        return Exposure()
    try:
        exposure = Exposure.model_validate_json(decode(read_bytes(path), path))
    except pydantic.ValidationError as error:
        cause = f"is no record of a model's training ({first_problem(error)})"
        if model is not None:
            raise InputError(path, cause, "leave out --model") from error
        log.warning("%s: %s, so it is ignored.", path, cause)  # it may be another tool's
        return Exposure()
    if exposure.format_version > FORMAT_VERSION:
        raise newer_format(path, exposure.format_version, FORMAT_VERSION)
    return exposure


def check_exposure(
    cases: Sequence[Case], cohort: Cohort, exposure: Exposure
) -> tuple[list[str], list[str]]:
    """Of `cases`, which are not out of fold: the patients known to be trained on, and warnings."""
    if exposure.trained_patients is None and exposure.trained_slides is None:
        return [], _suspicions(cases, cohort)
    slides = set(map(id_key, exposure.trained_slides or ()))
    trained = {id_key(patient).casefold() for patient in exposure.trained_patients or ()}
    trained |= {case.patient for case in cohort.cases if case.slide_id in slides}
    seen = _ids([case for case in cases if case.patient in trained])
    warning = (
        f"The model was trained on {len(seen):,} of the scored patients ({some(seen)}), so the "
        "figures are too high. Score only patients that it never saw."
    )
    return seen, [warning] if seen else []


def _suspicions(cases: Sequence[Case], cohort: Cohort) -> list[str]:
    """All that the table alone can tell."""
    training = {case.patient for case in cohort.cases if case.labels and case.split != "test"}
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


def _ids(cases: Sequence[Case]) -> list[str]:
    return sorted({case.patient: case.patient_id or case.slide_id for case in cases}.values())
