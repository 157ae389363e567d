"""The cohort table: slides, their patients and their partly unknown labels."""

import dataclasses
import logging
from collections.abc import Mapping, Sequence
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

    cases: list[Case] = []
    first_seen: dict[str, tuple[int, Row, Case]] = {}
    for row in table.rows:
        case = _case(table, row, names, failures)
        index, first_row, first = first_seen.setdefault(case.slide_id, (len(cases), row, case))
        if first_row is row or not case.slide_id:
            cases.append(case)
        elif first != case:
            cause = f"slide {case.slide_id} is in row {first_row.number} too, with other values"
            failures.add(table.error(row, cause, "keep one of the two rows"))
            cases[index] = dataclasses.replace(first, labels={})
            cases.append(dataclasses.replace(case, labels={}))
    return Cohort(path, names, tuple(cases))


def _case(table: Table, row: Row, names: Sequence[str], failures: Failures) -> Case:
    try:
        labels = _labels(table, row, names)
    except InputError as error:
        failures.add(error)
        labels = {}
    patient = row.cells.get("patient_id", row.cells.get("case_id", ""))  # CLAM's name for it
    split = row.cells.get("split", "").lower()
    return Case(id_key(row.cells["slide_id"]), id_key(patient), split, labels)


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
    """A misspelt label column would otherwise be dropped in silence."""
    for column in table.columns:
        if column in scheme.labels or column in _OWN_COLUMNS:
            continue
        values = {parse_label(row.cells[column]) for row in table.rows}
        if None not in values and values - {Label.UNKNOWN}:
            log.warning(
                "%s: column %s is ignored; if it is a label, name it one of %s.",
                table.path,
                column,
                ", ".join(scheme.labels),
            )
