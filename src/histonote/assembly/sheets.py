"""The tables that a cohort is joined from. Each is about slides, reports or patients."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from histonote.cohort import (
    FACTS,
    SLIDE_COLUMNS,
    row_labels,
    row_split,
    standardised,
    warn_of_ignored_columns,
)
from histonote.errors import Failures, InputError, check_choice
from histonote.labels import Label
from histonote.scheme import Scheme
from histonote.tables import MissingColumnError, Row, Table, column_name, id_key, read_table

KEYS = ("slide_id", "report_id", "patient_id")
"""A table is about the first of these that it has a column for."""


@dataclass(frozen=True)
class Entry:
    """What one row says."""

    id: str
    facts: Mapping[str, str] = field(default_factory=dict)
    """The filled cells among `FACTS`."""
    labels: Mapping[str, Label] = field(default_factory=dict)
    """`Label.UNKNOWN` only where the row says so in order to overrule other tables."""
    row: int = field(default=0, repr=False)


@dataclass(frozen=True)
class Sheet:
    name: str
    key: str
    """One of `KEYS`."""
    entries: tuple[Entry, ...]


def own_columns(columns: Mapping[str, str], scheme: Scheme) -> dict[str, str]:
    """A user's names for our columns, checked, and in the form that tables are read in."""
    own = {column_name(ours): column_name(theirs) for ours, theirs in columns.items()}
    for ours in own:
        check_choice("columns", ours, ["slide_id", *FACTS, "label", *scheme.labels])
    return own


def read_sheet(
    path: Path, scheme: Scheme, own: Mapping[str, str], failures: Failures, *, labelled: bool
) -> Sheet:
    """Read a table of labels, or else a mapping, whose labels are not read."""
    keys = (*SLIDE_COLUMNS, *KEYS, "case_id", *(own[key] for key in KEYS if key in own))
    try:
        table = standardised(read_table(path, *keys), scheme, own)
    except MissingColumnError as error:
        if not labelled and "train" in error.found:
            return _clam_split(path)
        remedy = "name the id column slide_id, report_id or patient_id, or use --column"
        raise InputError(path, error.cause, remedy) from error
    key = next(key for key in KEYS if key in table.columns)
    names = [name for name in scheme.labels if labelled and name in table.columns]
    if labelled and not names and "label" not in table.columns:
        cause = f"has no label column (found {', '.join(name[:24] for name in table.columns)})"
        remedy = (
            f"name one as in --column {next(iter(scheme.labels))}=Tumour, or give it as --mapping"
        )
        raise InputError(path, cause, remedy)
    if names:
        warn_of_ignored_columns(table, scheme)

    entries = []
    for row in table.rows:
        try:
            labels = row_labels(table, row, names, key)
            labels |= {
                name: Label.UNKNOWN for name in names if row.cells[name].lower() == "unknown"
            }
            if labelled and not names:
                labels = _named_labels(table, row, scheme)
        except InputError as error:
            failures.add(error)
            labels = {}
        if row.cells[key]:
            entries.append(Entry(id_key(row.cells[key]), _facts(row), labels, row.number))
    distinct = {repr(entry): entry for entry in entries}  # equal rows count once
    return Sheet(str(path), key, tuple(distinct.values()))


def _clam_split(path: Path) -> Sheet:
    """CLAM's splits have a column of slide ids for each side."""
    entries = (
        Entry(id_key(slide), {"split": side}, row=row.number)
        for row in read_table(path, "train").rows
        for side in ("train", "val", "test")
        if (slide := row.cells.get(side))
    )
    return Sheet(str(path), "slide_id", tuple(entries))


def _facts(row: Row) -> dict[str, str]:
    cells = {name: id_key(row.cells.get(name, "")) for name in FACTS} | {"split": row_split(row)}
    trusted = ("patient_id", "split") if row.misfit else FACTS  # a test patient must stay one
    return {name: cells[name] for name in trusted if cells[name]}


def _named_labels(table: Table, row: Row, scheme: Scheme) -> dict[str, Label]:
    """From one column that names the present labels, as in CLAM's tables."""
    cell = row.cells["label"]
    names = [column_name(part) for part in re.split(r"[,;+/]", cell) if part.strip()]
    if names in (["unknown"], ["na"]):
        return {}
    if not set(names) <= scheme.labels.keys():
        cause = f"{cell[:20]!r} in column label is no label of the scheme"
        raise table.error(row, cause, f"write one of {', '.join(scheme.labels)}")
    return dict.fromkeys(names, Label.PRESENT)
