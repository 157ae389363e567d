"""Reading a table with our names for the columns that say whose a row is."""

import dataclasses
import functools
import logging
from collections.abc import Collection, Iterable, Mapping
from pathlib import PureWindowsPath

from histonote.errors import InputError
from histonote.io.columns.names import (
    KEYS,
    NAMES,
    PATH_COLUMNS,
    PATIENT_COLUMNS,
    PERSON_COLUMNS,
    SLIDE_COLUMNS,
    USUAL_NAMES,
    columns_named,
    find_column,
    find_origins,
    ids_by_values,
    some_values,
    split_columns,
)
from histonote.io.columns.patients import (
    check_filled_down,
    check_other_patients,
    comparing_patients,
    only_named,
)
from histonote.io.columns.split import find_split, row_split
from histonote.io.ids import one_spelling, stated_patient
from histonote.io.tables import (
    MissingColumnError,
    Row,
    Table,
    TableLike,
    check_named_once,
    id_key,
    is_missing,
    read_table,
    shown,
)

__all__ = [
    "KEYS",
    "PATIENT_COLUMNS",
    "PERSON_COLUMNS",
    "SLIDE_COLUMNS",
    "USUAL_NAMES",
    "columns_named",
    "comparing_patients",
    "find_column",
    "only_named",
    "read_with_ids",
    "row_split",
    "some_values",
    "split_columns",
]

log = logging.getLogger(__name__)


def read_with_ids(
    source: TableLike,
    own: Mapping[str, str],
    slide_ids: Collection[str] = (),
    *,
    new_split: bool = False,
) -> Table:
    """Read a table about slides, reports or patients, with our names for its ids and its split.

    Args:
        own: Our names of columns to the user's.
        slide_ids: Where no column has a known name, the one that names these slides, or their
            patients, is taken.
        new_split: A split is about to be drawn, so the table's own need not be understood.
    """
    names = [*(own[key] for key in KEYS if key in own), *(n for key in KEYS for n in NAMES[key])]
    names.remove("case")  # too common a word to tell a header by
    read = functools.partial(read_table, source, copies=True)
    try:
        table = read(*names)
    except MissingColumnError as error:
        first = error.first_row
        if remarked := columns_named(names, first):
            table = read(*remarked)
        elif first and (found := ids_by_values(read(first[0]), slide_ids)):
            table, own = read(*found.values()), {**found, **own}
        else:
            error.remedy = "name the id column slide_id, report_id or patient_id, or use --column"
            raise
    origins = find_origins(table, own, slide_ids)
    check_named_once(origins.values(), table.columns, table.place)
    if "patient_id" in origins:
        check_filled_down(table, origins)
        if origins["patient_id"] != own.get("patient_id"):
            check_other_patients(table, origins)
    table = _with_clean_patients(_renamed(table, origins))
    if not set(KEYS) & set(table.columns):
        raise InputError(table.place, "--column leaves it no id column", "name one with it too")
    splits = () if new_split else find_split(table)
    return _with_column(table, "split", splits) if splits else table


def _renamed(table: Table, origins: Mapping[str, str]) -> Table:
    """Rename a table's columns. `origins` maps each new name to the present one."""
    if all(ours == theirs for ours, theirs in origins.items()):
        return table
    origins = {name: name for name in table.columns if name not in origins.values()} | {**origins}

    def moved(row: Row) -> Row:
        cells = {ours: row.cells[theirs] for ours, theirs in origins.items()}
        if origins.get("slide_id") in PATH_COLUMNS:
            cells["slide_id"] = PureWindowsPath(cells["slide_id"]).stem  # it takes either slash
        return dataclasses.replace(row, cells=cells)

    return Table(table.place, tuple(origins), tuple(map(moved, table.rows)))


def _with_column(table: Table, name: str, cells: Iterable[str]) -> Table:
    rows = (
        row
        if row.cells.get(name) == cell
        else dataclasses.replace(row, cells={**row.cells, name: cell})
        for row, cell in zip(table.rows, cells, strict=True)
    )
    return Table(table.place, tuple(dict.fromkeys((*table.columns, name))), tuple(rows))


def _with_clean_patients(table: Table) -> Table:
    """Give each patient one spelling, and empty the cells that name nobody or no report."""
    if {"slide_id", "report_id"} <= set(table.columns):
        reports = (row.cells["report_id"] for row in table.rows)
        table = _with_column(table, "report_id", ("" if is_missing(c) else c for c in reports))
    if "patient_id" not in table.columns:
        return table
    patients = [stated_patient(id_key(row.cells["patient_id"])) for row in table.rows]
    same = one_spelling(patients)
    if unlike := [pair for pair in same.items() if pair[0].casefold() != pair[1].casefold()]:
        message = "%s: ids that differ only in zeros or separators (%s, %s) are one patient."
        log.warning(message, table.place, *map(shown, unlike[0]))
    return _with_column(table, "patient_id", (same.get(name, name) for name in patients))
