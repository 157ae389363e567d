"""The cohort table: slides, their patients and their partly unknown labels."""

import dataclasses
import logging
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath

from histonote.errors import Failures, InputError
from histonote.io.storage import bare
from histonote.io.tables import (
    MAX_ID_CHARS,
    Row,
    Table,
    column_name,
    id_key,
    is_missing,
    keyword,
    listed,
    read_table,
    shown,
)
from histonote.scheme import Label, Scheme, parse_label

log = logging.getLogger(__name__)

FACTS = ("patient_id", "report_id", "site", "source", "split")
"""The columns that say something of a slide and are no label."""
# The first paper's tables name a slide by `wsi_id`, or only by the paths of its features.
_PATH_COLUMNS = ("h5_file_path", "pt_file_path", "features_csv_file_path")
SLIDE_COLUMNS = ("slide_id", "wsi_id", *_PATH_COLUMNS)
_NAMING_COLUMNS = ("label", "diagnosis")
_SPLITS = {
    **dict.fromkeys(("training", "trainval"), "train"),
    **dict.fromkeys(("valid", "validation", "dev"), "val"),
    "testing": "test",
}


def standardised(table: Table, scheme: Scheme, own: Mapping[str, str] | None = None) -> Table:
    """`table` with our names for the first paper's columns, for CLAM's, and for a user's `own`.

    Args:
        own: Our name to the table's.
    """
    others = {"slide_id": SLIDE_COLUMNS, "patient_id": ("patient_id", "case_id")}
    others |= {
        child: (child, f"{up}_{child}") for child, up in scheme.parents(scheme.labels).items()
    }
    for ours, theirs in (own or {}).items():
        others[ours] = (theirs, *others.get(ours, ()))
    found = {
        ours: [name for name in names if name in table.columns] for ours, names in others.items()
    }
    origins = {ours: names[0] for ours, names in found.items() if names and names[0] != ours}
    if not origins:
        return table
    origins = {name: name for name in table.columns if name not in origins.values()} | origins

    def renamed(row: Row) -> Row:
        cells = {ours: row.cells[theirs] for ours, theirs in origins.items()}
        if origins.get("slide_id") in _PATH_COLUMNS:
            cells["slide_id"] = PureWindowsPath(cells["slide_id"]).stem  # it takes either slash
        return dataclasses.replace(row, cells=cells)

    return Table(table.place, tuple(origins), tuple(map(renamed, table.rows)))


def row_split(row: Row) -> str:
    """A test row stays one even where its cells have slipped."""
    if row.misfit and "test" in map(split_name, (*row.cells.values(), *row.overflow)):
        return "test"
    return split_name(row.cells.get("split", ""))


def split_name(cell: str) -> str:
    """In lower case, and with one name each for train, val and test."""
    return _SPLITS.get(word := keyword(cell), word)


def check_row(table: Table, row: Row, key: str) -> None:
    """Raise unless the row lines up with the header, and has an id in the column `key`."""
    table.check_fit(row)
    if not row.cells[key]:
        raise table.error(row, f"{key} is empty", "fill it in or remove the row")
    if len(row.cells[key]) > MAX_ID_CHARS:
        cause = f"{key} has over {MAX_ID_CHARS} characters"
        raise table.error(row, cause, "check that this column holds the ids")


class LabelReader:
    """The labels of a table's rows: from a column for each, or from one that names them.

    Args:
        remedy: What to do if the table has neither.
    """

    def __init__(self, table: Table, scheme: Scheme, remedy: str) -> None:
        self._table, self._scheme = table, scheme
        self.columns = tuple(name for name in scheme.labels if name in table.columns)
        """Empty where one column names the labels."""
        self._phrases = {} if self.columns else scheme.phrases()
        self._naming = None if self.columns else self._naming_column()
        if not self.columns and not self._naming:
            cause = f"has no label column (found {listed(table.columns)})"
            raise InputError(table.place, cause, remedy)

    def read(self, row: Row) -> dict[str, Label]:
        """The row's known labels. Raises if a cell is faulty."""
        if self._naming:
            if (named := self._named(row.cells[self._naming])) is None:
                remedy = f"write one of {', '.join(self._scheme.labels)}"
                raise self._no_label(row, self._naming, remedy)
            return named
        known: dict[str, Label] = {}
        for name in self.columns:
            if (label := parse_label(row.cells[name])) is None:
                remedy = "write 1 (present), 2 (predominant), 0 (absent) or nothing (unknown)"
                raise self._no_label(row, name, remedy)
            if label is not Label.UNKNOWN:
                known[name] = label
        return known

    def warn_of_ignored_columns(self, remedy: str) -> None:
        """A misnamed label or split column would otherwise be dropped in silence."""
        table = self._table
        used = {*self.columns, self._naming, *SLIDE_COLUMNS, *FACTS, "case_id", "format_version"}
        for column in (name for name in table.columns if name not in used):
            cells = [row.cells[column] for row in table.rows if row.cells[column]]
            if sum(parse_label(cell) is not None for cell in cells) > 0.75 * len(cells):
                message = "%s: column %s is ignored; if it is a label, %s."
                log.warning(message, table.place, column, remedy)
            elif "split" not in table.columns and "test" in map(split_name, cells):
                message = "%s: column %s is ignored; to hold out its test rows, name it split."
                log.warning(message, table.place, column)

    def _naming_column(self) -> str | None:
        for column in filter(self._table.columns.__contains__, _NAMING_COLUMNS):
            named = (self._named(row.cells[column]) or {} for row in self._table.rows)
            if any(Label.PRESENT in labels.values() for labels in named):
                return column
        return None

    def _named(self, cell: str) -> dict[str, Label] | None:
        """As in CLAM's tables: `LUSC`, `luad + solid`, or a term such as "Adenocarcinoma"."""
        if is_missing(cell) or keyword(cell) == "unknown":
            return {}
        parts = [column_name(keyword(part)) for part in re.split(r"[,;+/]", cell) if part.strip()]
        if not all(part in self._phrases for part in parts):
            return None
        said = [pair for part in parts for pair in self._phrases[part].items()]
        return dict(sorted(said, key=lambda pair: pair[1]))  # present outranks absent

    def _no_label(self, row: Row, column: str, remedy: str) -> InputError:
        cause = f"{shown(row.cells[column])} in column {column} is no label, so the row is left out"
        return self._table.error(row, cause, remedy)


@dataclass(frozen=True)
class SlideRecord:
    """All that is known of one slide. Each stage fills in what it finds out."""

    slide_id: str
    patient_id: str = ""
    """Empty where the table names none."""
    split: str = ""
    """As `split_name` gives it; empty where the table names none."""
    labels: Mapping[str, Label] = dataclasses.field(default_factory=dict)
    """The known labels only."""
    cells: Mapping[str, str] = dataclasses.field(default_factory=dict, compare=False)
    """The whole row, by column."""
    slide: Path | None = None
    bag: Path | None = None
    status: str = ""
    """How its extraction ended, as in `status.csv`; empty until it has been extracted."""
    message: str = ""

    @property
    def patient(self) -> str:
        """A key for the patient. P1 and p1 are one; a slide without a patient id is its own."""
        return self.patient_id.casefold() or f"slide {self.slide_id}"

    @property
    def source(self) -> str:
        return id_key(self.cells.get("source", ""))

    @property
    def site(self) -> str:
        return id_key(self.cells.get("site", ""))

    @property
    def report_id(self) -> str:
        return id_key(self.cells.get("report_id", ""))

    def targets(self, names: Sequence[str]) -> list[int]:
        return [self.labels.get(name, Label.UNKNOWN).target for name in names]


@dataclass(frozen=True)
class Cohort:
    path: Path
    labels: tuple[str, ...]
    """The scheme's labels that the table has a column for, or names in one."""
    slides: tuple[SlideRecord, ...]
    repeated: tuple[str, ...] = ()
    """The slides that have several rows."""

    def named_as(self, slide_ids: Collection[str]) -> "Cohort":
        """With `a` for an id such as `scans/a.svs`, where only that is among `slide_ids`.

        It cannot be done on reading, as some tools name the bag `a.svs.h5`.
        """
        taken, cases = {case.slide_id for case in self.slides}, []
        for case in self.slides:
            name = bare(case.slide_id)
            if case.slide_id not in slide_ids and name in slide_ids and name not in taken:
                taken.add(name)
                case = dataclasses.replace(case, slide_id=name)
            cases.append(case)
        return dataclasses.replace(self, slides=tuple(cases))


def read_cohort(path: Path, scheme: Scheme, failures: Failures) -> Cohort:
    """Read a cohort table. A faulty row goes to `failures` and loses its labels.

    It keeps its patient and split, so that a typing error cannot move a test patient into training.
    """
    table = standardised(read_table(path, *SLIDE_COLUMNS), scheme)
    remedy = f"name it with --labels or --scheme, or call it one of {', '.join(scheme.labels)}"
    reader = LabelReader(table, scheme, remedy)
    reader.warn_of_ignored_columns(remedy)

    cases, names = [_case(table, row, reader, failures) for row in table.rows], reader.columns
    if not names:
        names, cases = _completed(cases, scheme)
    rows = Counter(case.slide_id for case in cases if case.slide_id)
    repeated = tuple(slide_id for slide_id, count in rows.items() if count > 1)
    return Cohort(path, names, tuple(_without_repeats(table, cases, failures)), repeated)


def _case(table: Table, row: Row, reader: LabelReader, failures: Failures) -> SlideRecord:
    try:
        check_row(table, row, "slide_id")
        labels = reader.read(row)
    except InputError as error:
        failures.add(error)
        labels = {}
    patient = id_key(row.cells.get("patient_id", ""))
    return SlideRecord(id_key(row.cells["slide_id"]), patient, row_split(row), labels, row.cells)


def _completed(
    cases: Sequence[SlideRecord], scheme: Scheme
) -> tuple[tuple[str, ...], list[SlideRecord]]:
    """Where a column names what is present: those labels, and the absences that follow."""
    implied = [scheme.implied(case.labels) for case in cases]
    present = {name for labels in implied for name, label in labels.items() if label.target == 1}
    return tuple(name for name in scheme.labels if name in present), [
        dataclasses.replace(case, labels={name: labels[name] for name in labels if name in present})
        for case, labels in zip(cases, implied, strict=True)
    ]


def _without_repeats(
    table: Table, cases: Sequence[SlideRecord], failures: Failures
) -> Iterator[SlideRecord]:
    """Equal rows of one slide count once. Rows that differ all lose their labels."""
    by_slide: dict[str, list[tuple[Row, SlideRecord]]] = defaultdict(list)
    for row, case in zip(table.rows, cases, strict=True):
        by_slide[case.slide_id].append((row, case))
    for (first_row, first), *repeats in by_slide.values():
        conflicts = [(row, case) for row, case in repeats if case != first]
        yield dataclasses.replace(first, labels={}) if conflicts else first
        for row, case in conflicts:
            if case.slide_id:
                cause = f"slide {shown(case.slide_id)} is in row {first_row.number}, and differs"
                failures.add(table.error(row, cause, "keep one of the two rows"))
            yield dataclasses.replace(case, labels={})
