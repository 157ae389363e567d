"""The cohort table: slides, their patients and their partly unknown labels."""

import dataclasses
import logging
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from histonote.errors import Failures, InputError
from histonote.labels import Label, parse_label
from histonote.scheme import Scheme
from histonote.tables import Row, Table, id_key, read_table

log = logging.getLogger(__name__)

_OWN_COLUMNS = ("slide_id", "patient_id", "case_id", "report_id", "site", "split")


@dataclass(frozen=True)
class Case:
    """One slide's row."""

    slide_id: str
    patient_id: str
    """Empty where the table names none."""
    split: str
    """In lower case; empty where the table names none."""
    labels: Mapping[str, Label]
    """The known labels only."""
    cells: Mapping[str, str] = dataclasses.field(default_factory=dict, compare=False)
    """The whole row, by column."""

    @property
    def site(self) -> str:
        return self.cells.get("site", "")

    @property
    def report_id(self) -> str:
        return id_key(self.cells.get("report_id", ""))

    def targets(self, names: Sequence[str]) -> list[int]:
        return [self.labels.get(name, Label.UNKNOWN).target for name in names]


@dataclass(frozen=True)
class Cohort:
    path: Path
    labels: tuple[str, ...]
    """The scheme's labels that the table has a column for."""
    cases: tuple[Case, ...]


def read_cohort(path: Path, scheme: Scheme, failures: Failures) -> Cohort:
    """Read a cohort table. A faulty row goes to `failures` and loses its labels.

    It keeps its patient and split, so that a typing error cannot move a test patient into training.
    """
    table = read_table(path, "slide_id")
    names = tuple(name for name in scheme.labels if name in table.columns)
    if not names:
        cause = f"has no label column (found {', '.join(table.columns)})"
        raise InputError(path, cause, f"add one or more of {', '.join(scheme.labels)}")
    _warn_of_ignored_columns(table, scheme)

    cases = [_case(table, row, names, failures) for row in table.rows]
    return Cohort(path, names, tuple(_without_repeats(table, cases, failures)))


def _case(table: Table, row: Row, names: Sequence[str], failures: Failures) -> Case:
    try:
        labels = _labels(table, row, names)
    except InputError as error:
        failures.add(error)
        labels = {}
    patient = row.cells.get("patient_id", row.cells.get("case_id", ""))  # CLAM's name for it
    split = _keyword(row.cells.get("split", ""))
    if row.misfit and "test" in map(_keyword, (*row.cells.values(), *row.overflow)):
        split = "test"
    return Case(id_key(row.cells["slide_id"]), id_key(patient), split, labels, row.cells)


def _keyword(cell: str) -> str:
    return unicodedata.normalize("NFKC", cell).lower().rstrip(".")


def _without_repeats(table: Table, cases: Sequence[Case], failures: Failures) -> Iterator[Case]:
    """Equal rows of one slide count once. Rows that differ all lose their labels."""
    by_slide: dict[str, list[tuple[Row, Case]]] = defaultdict(list)
    for row, case in zip(table.rows, cases, strict=True):
        by_slide[case.slide_id].append((row, case))
    for (first_row, first), *repeats in by_slide.values():
        conflicts = [(row, case) for row, case in repeats if case != first]
        yield dataclasses.replace(first, labels={}) if conflicts else first
        for row, case in conflicts:
            if case.slide_id:
                cause = f"slide {case.slide_id} is in row {first_row.number} too, with other values"
                failures.add(table.error(row, cause, "keep one of the two rows"))
            yield dataclasses.replace(case, labels={})


def _labels(table: Table, row: Row, names: Sequence[str]) -> dict[str, Label]:
    table.check_fit(row)
    if not row.cells["slide_id"]:
        raise table.error(row, "slide_id is empty", "fill it in or remove the row")
    known: dict[str, Label] = {}
    for name in names:
        label = parse_label(row.cells[name])
        if label is None:
            cause = f"{row.cells[name][:20]!r} in column {name} is no label, so the row is left out"
            remedy = "write 1 (present), 2 (predominant), 0 (absent) or nothing (unknown)"
            raise table.error(row, cause, remedy)
        if label is not Label.UNKNOWN:
            known[name] = label
    return known


def _warn_of_ignored_columns(table: Table, scheme: Scheme) -> None:
    """A misnamed label or split column would otherwise be dropped in silence."""
    for column in table.columns:
        if column in scheme.labels or column in _OWN_COLUMNS:
            continue
        cells = [row.cells[column] for row in table.rows if row.cells[column]]
        if sum(parse_label(cell) is not None for cell in cells) > 0.75 * len(cells):
            message = "%s: column %s is ignored; if it is a label, name it one of %s."
            log.warning(message, table.path, column, ", ".join(scheme.labels))
        elif "split" not in table.columns and "test" in map(_keyword, cells):
            message = "%s: column %s is ignored; to hold out its test rows, name it split."
            log.warning(message, table.path, column)
