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
from histonote.prediction import Prediction, read_predictions
from histonote.review.folder import RunFolder
from histonote.review.lines import Stamp, stamp
from histonote.scheme import Scheme
from histonote.tables import id_key, read_table

FORMAT_VERSION = 1

_Cells = Mapping[str, str]


class Options(pydantic.BaseModel, frozen=True):
    tables: tuple[str, ...] = ()


class Settings(pydantic.BaseModel, frozen=True):
    """The part of `run.json` that the page needs."""

    scheme: Scheme
    options: Options = pydantic.Field(Options(), alias="settings")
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
    folder: RunFolder
    stamps: tuple[Stamp, ...]
    settings: Settings
    entries: dict[str, Entry]
    predicted: bool
    problems: Failures
    """The files and rows that could not be read. The rest is shown."""


def stamps(folder: RunFolder) -> tuple[Stamp, ...]:
    loaded = (folder.record, folder.slides, folder.cohort, folder.uncorrected, folder.predictions)
    return tuple(map(stamp, loaded))


def load_run(folder: RunFolder) -> Run:
    before = stamps(folder)  # so that a file which is replaced meanwhile is read again
    settings, problems = _settings(folder), Failures()
    slides = dict(_rows(folder.slides, problems))
    cohort = dict(_rows(folder.cohort, problems))
    uncorrected = dict(_rows(folder.uncorrected, problems))
    predictions = _predictions(folder.predictions, settings.scheme, problems)
    entries = {}
    for slide_id in sorted({*slides, *cohort, *predictions}):
        files, people = slides.get(slide_id, {}), cohort.get(slide_id, {})
        entries[slide_id] = Entry(
            slide_id=slide_id,
            **{name: people.get(name, "") for name in ("patient_id", "report_id", "site", "split")},
            **{name: files.get(name, "") for name in ("slide", "bag", "status", "message")},
            reported=_known(uncorrected.get(slide_id, {}), settings.scheme),
            prediction=predictions.get(slide_id),
        )
    return Run(folder, before, settings, entries, bool(predictions), problems)


def _settings(folder: RunFolder) -> Settings:
    path, remedy = folder.record, "run `histonote run` again"
    if not path.exists():
        cause = f"holds no {path.name}" if folder.root.is_dir() else "no such folder"
        remedy = "name the folder that `run` or `demo` wrote, or open notes alone with --notes"
        raise InputError(folder.root, cause, remedy)
    try:
        record = json.loads(read_bytes(path))
        if (version := int(record["format_version"])) > FORMAT_VERSION:
            raise newer_format(path, version, FORMAT_VERSION)
        return Settings.model_validate(record)
    except pydantic.ValidationError as error:
        raise InputError(path, f"is damaged ({first_problem(error)})", remedy) from error
    except (ValueError, TypeError, KeyError) as error:
        raise InputError(path, "is damaged", remedy) from error


def _rows(path: Path, problems: Failures) -> Iterator[tuple[str, _Cells]]:
    try:
        rows = read_table(path, "slide_id").rows if path.exists() else ()
    except InputError as error:
        problems.add(error)
    else:
        yield from ((name, row.cells) for row in rows if (name := id_key(row.cells["slide_id"])))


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
