"""The files of a run's folder, which `run` writes and `review` reads."""

import contextlib
import json
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

import pydantic

from histonote.cohort import SlideRecord
from histonote.cohorts.corrections import allowed
from histonote.errors import Failures, InputError, first_problem
from histonote.evaluation.provenance import provenance_file, read_provenance
from histonote.evaluation.tile_scores import TILES_FOLDER
from histonote.io.storage import Stamp, check_version, read_bytes, stamp
from histonote.io.tables import id_key, read_table
from histonote.predictions import PREDICTIONS_FILE, Prediction, read_predictions
from histonote.reports.evidence import evidence_path
from histonote.scheme import Label, Scheme, parse_label
from histonote.slides.status import STATUS_FILE
from histonote.targets import Labels, Target

FORMAT_VERSION = 1
REPORT_FILE = "report.html"


class RunFolder:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.record = root / "run.json"
        self.sections = root / "sections.jsonl"
        self.labels = root / "labels.csv"
        self.evidence = evidence_path(self.labels)
        self.specimens = root / "labels.specimens.csv"
        self.fields = root / "labels.fields.csv"
        self.blocks = root / "labels.blocks.csv"
        self.patient_predictions = root / "patients.csv"
        self.manuscript = root / "manuscript"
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
    """Where the folder was when the run wrote it."""
    finished: bool = True
    ranks_only: tuple[str, ...] = ()
    thresholds: dict[str, float] = {}


def read_run_record(folder: RunFolder) -> RunRecord:
    path, remedy = folder.record, "run `histonote run` again"
    try:
        content = json.loads(read_bytes(path))
        check_version(path, content["format_version"], FORMAT_VERSION)
        return RunRecord.model_validate(content)
    except pydantic.ValidationError as error:
        raise InputError(path, f"is damaged ({first_problem(error)})", remedy) from error
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(path, "is damaged", remedy) from error


@dataclass(frozen=True)
class RunContents:
    """What a folder holds about each slide."""

    folder: RunFolder
    stamps: tuple[Stamp, ...]
    record: RunRecord
    slides: dict[str, SlideRecord]
    """By id. Their labels are those of the reports and tables, without corrections."""
    predictions: dict[str, Prediction]
    tiles: Path
    """The folder of the tiles' scores."""
    target: Target | None
    """What the model predicts, if that is not the scheme's labels."""
    transfer: str
    """The warning for slides that as a whole are unlike the training set; or empty."""
    quality: dict[str, Mapping[str, str]]
    """Each slide's row of `status.csv`."""
    problems: Failures
    """The files and rows that could not be read. The rest is shown."""


def has_failed(slide: SlideRecord) -> bool:
    return slide.status not in ("", "ok", "partial")


def stamps(folder: RunFolder) -> tuple[Stamp, ...]:
    """These change whenever the folder should be read again."""
    loaded = (folder.record, folder.slides, folder.cohort, folder.uncorrected, folder.predictions)
    extracted = (folder.bags, folder.bags / STATUS_FILE, folder.root / STATUS_FILE)
    return tuple(map(stamp, loaded + extracted))


def read_contents(folder: RunFolder, moved: Mapping[str, Path] | None = None) -> RunContents:
    """`moved` has slide files by id, to use in place of those that the run was given."""
    before = stamps(folder)  # so that a file which is replaced meanwhile is read again
    record, problems = read_run_record(folder), Failures()
    listed, cohort, uncorrected = (
        rows_by_slide(path, problems) for path in (folder.slides, folder.cohort, folder.uncorrected)
    )
    target, predictions, transfer = read_answers(folder, record.scheme, problems)
    locate = _locator(folder.root, record.folder)
    slides = {}
    for name in sorted({*listed, *cohort, *predictions}):
        files, facts = listed.get(name, {}), cohort.get(name, {})
        slides[name] = SlideRecord(
            name,
            patient_id=facts.get("patient_id", ""),
            split=facts.get("split", ""),
            labels=_known(uncorrected.get(name, {}), record.scheme),
            cells={column: facts[column] for column in facts if column not in record.scheme.labels},
            slide=(moved or {}).get(name) or locate(files.get("slide")),
            bag=locate(files.get("bag")),
            status=files.get("status", ""),
            message=files.get("message", ""),
        )
    quality = rows_by_slide(folder.bags / STATUS_FILE, Failures())
    return RunContents(
        folder,
        before,
        record,
        slides,
        predictions,
        folder.tiles,
        target,
        transfer,
        quality,
        problems,
    )


def rows_by_slide(path: Path, problems: Failures) -> dict[str, Mapping[str, str]]:
    """The rows of a table that may be missing or damaged."""
    try:
        rows = read_table(path, "slide_id").rows if path.exists() else ()
    except InputError as error:
        problems.add(error)
        return {}
    return {name: row.cells for row in rows if (name := id_key(row.cells["slide_id"]))}


def _locator(root: Path, written_in: Path | None) -> Callable[[str | None], Path | None]:
    """Finds a stored path. One outside the folder may have moved along with the folder."""
    old_root = written_in if written_in != root.resolve() else None

    def locate(stored: str | None) -> Path | None:
        if stored and old_root and Path(stored).is_absolute() and not stamp(Path(stored)):
            with contextlib.suppress(ValueError):  # on another drive
                if stamp(moved := root / os.path.relpath(stored, old_root)):
                    return moved
        return root / stored if stored else None

    return locate


def _known(cells: Mapping[str, str], scheme: Scheme) -> dict[str, Label]:
    parsed = ((name, parse_label(cells[name])) for name in scheme.labels if cells.get(name))
    return {
        name: allowed(name, label, scheme)
        for name, label in parsed
        if label is not None and label >= Label.ABSENT
    }


def read_answers(
    folder: RunFolder, scheme: Scheme, problems: Failures
) -> tuple[Target | None, dict[str, Prediction], str]:
    """The `target`, `predictions` and `transfer` of `RunContents`."""
    if not (path := folder.predictions).exists():
        return None, {}, ""
    try:
        known, columns = read_provenance(path, None), read_table(path, "slide_id").columns
        target = None if isinstance(known.target, Labels) else known.target
        learned = target or [name for name in scheme.labels if name in columns] or [*scheme.labels]
        predictions = {each.slide_id: each for each in read_predictions(path, learned, problems)}
    except InputError as error:
        problems.add(error)
        return None, {}, ""
    shifted = known.transfer and known.transfer.verdict == "shifted"
    return target, predictions, known.transfer.message if known.transfer and shifted else ""
