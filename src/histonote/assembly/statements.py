"""The tables that a cohort is joined from. Each is about slides, reports or patients."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from histonote.errors import Failures, InputError, check_choice
from histonote.label_tables import (
    FACTS,
    SLIDE_COLUMNS,
    LabelReader,
    check_row,
    row_split,
    standardised,
)
from histonote.labels import Label
from histonote.scheme import Scheme
from histonote.tables import (
    MissingColumnError,
    Row,
    Table,
    column_name,
    id_key,
    keyword,
    read_table,
)
from histonote.tables.cells import MAX_ID_CHARS

KEYS = ("slide_id", "report_id", "patient_id")
"""A table is about the first of these that it has a column for."""


@dataclass(frozen=True, slots=True)
class Statement:
    """What one row says."""

    id: str
    facts: Mapping[str, str] = field(default_factory=dict)
    """The filled cells among `FACTS`."""
    labels: Mapping[str, Label] = field(default_factory=dict)
    """`Label.UNKNOWN` only where the row says so in order to overrule other tables."""
    row: int = 0


@dataclass(frozen=True)
class KeyedTable:
    name: str
    key: str
    """One of `KEYS`."""
    statements: tuple[Statement, ...]


def own_columns(columns: Mapping[str, str], scheme: Scheme) -> dict[str, str]:
    """A user's names for our columns, checked, and in the form that tables are read in."""
    own = {column_name(ours): column_name(theirs) for ours, theirs in columns.items()}
    for ours, theirs in own.items():
        check_choice("columns", ours, ["slide_id", *FACTS, "label", *scheme.labels])
        if not theirs:
            raise InputError("columns", f"{ours} is given no column", f"write {ours}=YOURS")
    return own


def read_keyed_table(
    path: Path, scheme: Scheme, own: Mapping[str, str], failures: Failures, *, labelled: bool
) -> KeyedTable:
    """Read a table of labels, or else a mapping, whose labels are not read."""
    keys = (*SLIDE_COLUMNS, *KEYS, "case_id", *(own[key] for key in KEYS if key in own))
    try:
        table = standardised(read_table(path, *keys), scheme, own)
    except MissingColumnError as error:
        if not labelled and "train" in error.found:
            return _clam_split(path)
        remedy = "name the id column slide_id, report_id or patient_id, or use --column"
        raise InputError(path, error.cause, remedy) from error
    key, reader = next((key for key in KEYS if key in table.columns), None), None
    if key is None:
        raise InputError(path, "--column leaves it no id column", "name one with --column too")
    if labelled:
        example = f"as in --column {next(iter(scheme.labels))}=Tumour"
        reader = LabelReader(table, scheme, f"name one {example}, or give it as --mapping")
        reader.warn_of_ignored_columns(f"name it {example}, or use --scheme")
    distinct: dict[object, Statement] = {}  # equal rows count once
    for each in _statements(table, key, reader, failures):
        distinct.setdefault((each.id, *each.facts.items(), *each.labels.items()), each)
    return KeyedTable(str(path), key, tuple(distinct.values()))


def _statements(
    table: Table, key: str, reader: LabelReader | None, failures: Failures
) -> Iterator[Statement]:
    for row in table.rows:
        labels = {}
        try:
            check_row(table, row, key)
            if reader:
                emptied = (name for name in reader.columns if keyword(row.cells[name]) == "unknown")
                labels = reader.read(row) | dict.fromkeys(emptied, Label.UNKNOWN)
        except InputError as error:
            failures.add(error)
        if 0 < len(row.cells[key]) <= MAX_ID_CHARS:
            yield Statement(id_key(row.cells[key]), _facts(row), labels, row.number)


def _clam_split(path: Path) -> KeyedTable:
    """CLAM's splits have a column of slide ids for each side."""
    statements = (
        Statement(id_key(slide), {"split": side}, row=row.number)
        for row in read_table(path, "train").rows
        for side in ("train", "val", "test")
        if (slide := row.cells.get(side))
    )
    return KeyedTable(str(path), "slide_id", tuple(statements))


def _facts(row: Row) -> dict[str, str]:
    cells = {name: id_key(row.cells.get(name, "")) for name in FACTS} | {"split": row_split(row)}
    trusted = ("patient_id", "split") if row.misfit else FACTS  # a test patient must stay one
    return {name: cells[name] for name in trusted if cells[name]}
