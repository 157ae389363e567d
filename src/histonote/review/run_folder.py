"""The files of a run's folder, which `run` writes and `review` reads."""

import contextlib
import dataclasses
import json
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import pydantic

from histonote.errors import Failures, InputError, first_problem
from histonote.evaluation.provenance import provenance_file
from histonote.evaluation.tile_scores import TILES_FOLDER
from histonote.io.storage import Stamp, check_version, read_bytes, stamp
from histonote.io.tables import id_key, read_table
from histonote.predictions import PREDICTIONS_FILE, Prediction, read_predictions
from histonote.reports.evidence import evidence_path
from histonote.scheme import Label, Scheme, parse_label

FORMAT_VERSION = 1
REPORT_FILE = "report.html"


class RunFolder:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.record = root / "run.json"
        self.sections = root / "sections.jsonl"
        self.labels = root / "labels.csv"
        self.evidence = evidence_path(self.labels)
        self.patients = root / "labels.patients.csv"
        self.cohort = root / "cohort.csv"
        self.remarks = root / "cohort.remarks.csv"
        self.uncorrected = root / "cohort.uncorrected.csv"
        self.usable = root / "cohort.usable.csv"
        self.blind = root / "cohort.blind.csv"
        self.audit = root / "audit.json"
        self.slides = root / "slides.csv"
        self.bags = root / "bags"
        self.model = root / "model"
        self.predictions = root / PREDICTIONS_FILE
        self.provenance = provenance_file(self.predictions)
        self.tiles = root / TILES_FOLDER
        self.evaluation = root / "evaluation.json"
        self.report = root / REPORT_FILE

    @property
    def outputs(self) -> list[Path]:
        return [path for name, path in vars(self).items() if name != "root"]


class _Settings(pydantic.BaseModel, frozen=True):
    tables: tuple[str, ...] = ()


class RunRecord(pydantic.BaseModel, frozen=True):
    scheme: Scheme
    settings: _Settings = _Settings()
    folder: Path | None = None
    """Where the results lay when they were written."""
    finished: bool = True
    ranks_only: tuple[str, ...] = ()
    thresholds: dict[str, float] = {}


def read_run_record(folder: RunFolder) -> RunRecord:
    path, remedy = folder.record, "run `histonote run` again"
    if not path.exists():
        cause = f"holds no {path.name}" if folder.root.is_dir() else "no such folder"
        remedy = "name the folder that `run` or `demo` wrote, or open notes alone with --notes"
        raise InputError(folder.root, cause, remedy)
    try:
        content = json.loads(read_bytes(path))
        if isinstance(content, dict) and isinstance(version := content.get("format_version"), int):
            check_version(path, version, FORMAT_VERSION)
        return RunRecord.model_validate(content)
    except pydantic.ValidationError as error:
        raise InputError(path, f"is damaged ({first_problem(error)})", remedy) from error
    except (ValueError, RecursionError) as error:
        raise InputError(path, "is damaged", remedy) from error


_Cells = Mapping[str, str]


@dataclass(frozen=True, slots=True)
class RunEntry:
    """What the run knows of one slide."""

    slide_id: str
    patient_id: str
    report_id: str
    site: str
    split: str
    slide: str
    bag: str
    """Both are paths for `RunContents.locate`, or empty."""
    status: str
    message: str
    reported: Mapping[str, Label]
    """From the report and any tables of labels, without corrections."""
    prediction: Prediction | None

    @property
    def failed(self) -> bool:
        return self.status not in ("", "ok", "partial")

    def blinded(self) -> "RunEntry":
        return dataclasses.replace(self, prediction=None)


@dataclass(frozen=True)
class RunContents:
    folder: RunFolder
    stamps: tuple[Stamp, ...]
    record: RunRecord
    entries: dict[str, RunEntry]
    predicted: bool
    problems: Failures
    """The files and rows that could not be read. The rest is shown."""

    def locate(self, stored: str) -> Path:
        """Where an entry's slide or bag is. One outside the folder may have moved along with it."""
        path, then = self.folder.root / stored, self.record.folder
        if then and Path(stored).is_absolute() and stamp(path) is None:
            with contextlib.suppress(ValueError):  # on another drive
                moved = self.folder.root / os.path.relpath(stored, then)
                return moved if stamp(moved) else path
        return path


def stamps(folder: RunFolder) -> tuple[Stamp, ...]:
    loaded = (folder.record, folder.slides, folder.cohort, folder.uncorrected, folder.predictions)
    return tuple(map(stamp, loaded))


def read_contents(folder: RunFolder) -> RunContents:
    before = stamps(folder)  # so that a file which is replaced meanwhile is read again
    record, problems = read_run_record(folder), Failures()
    listed = dict(_rows(folder.slides, problems))
    cohort = dict(_rows(folder.cohort, problems))
    uncorrected = dict(_rows(folder.uncorrected, problems))
    predictions = _predictions(folder.predictions, record.scheme, problems)
    entries = {}
    for slide_id in sorted({*listed, *cohort, *predictions}):
        files, people = listed.get(slide_id, {}), cohort.get(slide_id, {})
        entries[slide_id] = RunEntry(
            slide_id=slide_id,
            **{name: people.get(name, "") for name in ("patient_id", "report_id", "site", "split")},
            **{name: files.get(name, "") for name in ("slide", "bag", "status", "message")},
            reported=_known(uncorrected.get(slide_id, {}), record.scheme),
            prediction=predictions.get(slide_id),
        )
    return RunContents(folder, before, record, entries, bool(predictions), problems)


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
