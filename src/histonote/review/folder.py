"""What `run` left in its folder. Any file but `run.json` may be missing."""

import dataclasses
import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import pydantic

from histonote.errors import Failures, InputError, first_problem, newer_format
from histonote.files import read_bytes
from histonote.labels import Label, parse_label
from histonote.prediction import PREDICTIONS_FILE, Prediction, read_predictions
from histonote.review.lines import Stamp, stamp
from histonote.scheme import Scheme
from histonote.tables import id_key, read_table

FORMAT_VERSION = 1
RUN_FILE, SECTIONS_FILE, LABELS_FILE = "run.json", "sections.jsonl", "labels.csv"
REPORT_FILE, _SLIDES_FILE, _COHORT_FILE = "report.html", "slides.csv", "cohort.csv"
UNCORRECTED_FILE = "cohort.uncorrected.csv"
"""The cohort without corrections. Only a run that was given tables of labels has one."""
_LOADED = (RUN_FILE, _SLIDES_FILE, _COHORT_FILE, UNCORRECTED_FILE, LABELS_FILE, PREDICTIONS_FILE)

_Cells = Mapping[str, str]


class Settings(pydantic.BaseModel, frozen=True):
    """The part of `run.json` that the page needs."""

    scheme: Scheme
    ranks_only: tuple[str, ...] = ()
    tile_scores: Literal["contribution", "attention"] | None = None
    thresholds: dict[str, float] = {}


@dataclass(frozen=True, slots=True)
class Entry:
    """What the run knows of one slide."""

    slide_id: str
    patient_id: str
    report_id: str
    site: str
    split: str
    slide: str
    bag: str
    """Both are paths from the run's folder, or empty."""
    status: str
    message: str
    reported: Mapping[str, Label]
    """From the report and any tables of labels, without corrections."""
    prediction: Prediction | None

    @property
    def failed(self) -> bool:
        return self.status not in ("", "ok", "partial")

    def blinded(self) -> "Entry":
        return dataclasses.replace(self, prediction=None)


@dataclass(frozen=True)
class Run:
    folder: Path
    stamps: tuple[Stamp, ...]
    settings: Settings
    entries: dict[str, Entry]
    predicted: bool
    problems: Failures
    """The files and rows that could not be read. The rest is shown."""


def stamps(folder: Path) -> tuple[Stamp, ...]:
    return tuple(stamp(folder / name) for name in _LOADED)


def load_run(folder: Path) -> Run:
    before = stamps(folder)  # so that a file which is replaced meanwhile is read again
    settings, problems = _settings(folder), Failures()
    slides = dict(_rows(folder / _SLIDES_FILE, "slide_id", problems))
    cohort = dict(_rows(folder / _COHORT_FILE, "slide_id", problems))
    reports = _labels(folder / LABELS_FILE, "report_id", settings.scheme, problems)
    tabled = _labels(folder / UNCORRECTED_FILE, "slide_id", settings.scheme, problems)
    predictions = _predictions(folder / PREDICTIONS_FILE, settings.scheme, problems)
    entries = {}
    for slide_id in sorted({*slides, *cohort, *predictions}):
        files, people = slides.get(slide_id, {}), cohort.get(slide_id, {})
        entries[slide_id] = Entry(
            slide_id=slide_id,
            **{name: people.get(name, "") for name in ("patient_id", "report_id", "site", "split")},
            **{name: files.get(name, "") for name in ("slide", "bag", "status", "message")},
            reported=tabled.get(slide_id, reports.get(id_key(people.get("report_id", "")), {})),
            prediction=predictions.get(slide_id),
        )
    return Run(folder, before, settings, entries, bool(predictions), problems)


def _settings(folder: Path) -> Settings:
    path, remedy = folder / RUN_FILE, "run `histonote run` again"
    if not path.exists():
        cause = f"holds no {RUN_FILE}" if folder.is_dir() else "no such folder"
        remedy = "name the folder that `run` or `demo` wrote, or open notes alone with --notes"
        raise InputError(folder, cause, remedy)
    try:
        record = json.loads(read_bytes(path))
        if (version := int(record["format_version"])) > FORMAT_VERSION:
            raise newer_format(path, version, FORMAT_VERSION)
        return Settings.model_validate(record)
    except pydantic.ValidationError as error:
        raise InputError(path, f"is damaged ({first_problem(error)})", remedy) from error
    except (ValueError, TypeError, KeyError) as error:
        raise InputError(path, "is damaged", remedy) from error


def _rows(path: Path, key: str, problems: Failures) -> Iterator[tuple[str, _Cells]]:
    try:
        rows = read_table(path, key).rows if path.exists() else ()
    except InputError as error:
        problems.add(error)
    else:
        yield from ((id_key(row.cells[key]), row.cells) for row in rows if row.cells[key])


def _labels(
    path: Path, key: str, scheme: Scheme, problems: Failures
) -> dict[str, dict[str, Label]]:
    return {name: _known(cells, scheme) for name, cells in _rows(path, key, problems)}


def _known(cells: _Cells, scheme: Scheme) -> dict[str, Label]:
    parsed = ((name, parse_label(cells[name])) for name in scheme.labels if cells.get(name))
    return {name: label for name, label in parsed if label is not None and label >= Label.ABSENT}


def _predictions(path: Path, scheme: Scheme, problems: Failures) -> dict[str, Prediction]:
    if not path.exists():
        return {}
    try:
        columns = read_table(path, "slide_id").columns
        learned = [name for name in scheme.labels if name in columns] or list(scheme.labels)
        return {each.slide_id: each for each in read_predictions(path, learned, problems)}
    except InputError as error:
        problems.add(error)
        return {}
