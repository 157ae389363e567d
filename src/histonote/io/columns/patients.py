"""Checks that a table leaves no doubt which rows are one patient's."""

import contextlib
import itertools
import re
from collections.abc import Callable, Iterator, Mapping
from operator import itemgetter
from typing import TYPE_CHECKING

from histonote.errors import InputError
from histonote.io.barcodes import read_barcode
from histonote.io.columns.names import (
    CASE_COLUMNS,
    KEYS,
    PATIENT_COLUMNS,
    PERSON_COLUMNS,
    are_many,
    columns_named,
    is_yes_or_no,
)
from histonote.io.ids import patient_in_cell
from histonote.io.scratch import scratch_database
from histonote.io.storage import bare
from histonote.io.tables import Table, id_key

if TYPE_CHECKING:
    import sqlite3

_ANY_NAME = (*PERSON_COLUMNS, "name")
_NAMESAKES = 0.1
"""The share of names that several patients may have."""


@contextlib.contextmanager
def comparing_patients() -> Iterator[Callable[[str, str, Mapping[str, str]], None]]:
    """On leaving, refuse rows in which another column makes one patient of what ours makes several.

    Yields:
        A function that takes a row's place, the id of its slide or report, and its cells that may
        name a patient, by column. The first is ours. Rows wait on disk, as there may be millions.
    """
    with scratch_database() as database:
        database.execute("CREATE TABLE cells (name, cell, ours, patient, owner, place)")

        def add(place: str, owner: str, cells: Mapping[str, str]) -> None:
            keys = [(name, patient_in_cell(id_key(cell))) for name, cell in cells.items()]
            place = place.encode(errors="backslashreplace").decode()  # a name that is not UTF-8
            rows = ((*pair, *keys[0], id_key(owner), place) for pair in keys if pair[1])
            database.executemany("INSERT INTO cells VALUES (?, ?, ?, ?, ?, ?)", rows)

        yield add
        for (name,) in database.execute(
            "SELECT DISTINCT name FROM cells WHERE name != ours"
        ).fetchall():
            _check_column(database, name)


# A row without a patient has that of its owner's other rows, or else the owner stands in for one.
_PATIENTS_BY_CELL = """
    WITH filled AS (
        SELECT rowid AS row, cell, owner, coalesce(
            nullif(patient, ''), nullif(max(patient) OVER (PARTITION BY owner), ''), 'of ' || owner
        ) AS patient FROM cells WHERE name = ?
    )
    SELECT cell, count(DISTINCT owner), min(row) AS first FROM filled
    GROUP BY cell, patient ORDER BY cell, first
"""


def _check_column(database: "sqlite3.Connection", name: str) -> None:
    different = owners = divided = 0
    are_long, example, words = True, list[int](), list[str]()
    for cell, group in itertools.groupby(
        database.execute(_PATIENTS_BY_CELL, [name]), itemgetter(0)
    ):
        words = [*words[:2], cell]
        if cell != "0":
            _, counts, rows = zip(*group, strict=True)
            different, owners, divided = (
                different + 1,
                owners + sum(counts),
                divided + (len(rows) > 1),
            )
            are_long &= bool(re.search(r"\d{4}", cell))
            example = example or list(rows[:2] if rows[1:] else ())
    are_ids = are_many(different, owners) or (are_long and different > 1)
    if not divided or not are_ids or is_yes_or_no(name, words):
        return
    query = "SELECT place, ours FROM cells WHERE rowid IN (?, ?) ORDER BY ours = ?, rowid DESC"
    (place, ours), (other, _) = database.execute(query, [*example, name])
    # Some patients have the same name, and an id that is not a case's tells them apart.
    has_namesakes = columns_named(_ANY_NAME, [name]) and not columns_named(CASE_COLUMNS, [ours])
    if divided > (different * _NAMESAKES if has_namesakes else 0):
        other = other.removeprefix(place.rpartition(", ")[0] + ", ")
        cause = (
            f"this and {other} are one patient by column {name} and two by column {ours}, so a "
            "patient could be both trained on and tested"
        )
        remedy = "keep only the column of patients' ids, or use --column patient_id=YOURS"
        raise InputError(place, cause, remedy)


def check_other_patients(table: Table, origins: Mapping[str, str]) -> None:
    """Compare the column of patients with the table's other columns that may name them."""
    key = next(origins[key] for key in KEYS if key in origins)
    free = (name for name in table.columns if name not in origins.values())
    if others := columns_named((*PATIENT_COLUMNS, *_ANY_NAME), free):
        with comparing_patients() as add:
            for row in (row for row in table.rows if not row.misfit):
                cells = {name: row.cells[name] for name in (origins["patient_id"], *others)}
                add(f"{table.place}, row {row.number}", row.cells[key], cells)


def only_named(table: Table) -> InputError | None:
    """The fault of a table in which only a name says that several slides are one patient's."""
    if "patient_id" in table.columns:
        return None
    key = "report_id" if "report_id" in table.columns else "slide_id"
    for name in columns_named(PERSON_COLUMNS, table.columns):
        pairs = {(row.cells[key], patient_in_cell(id_key(row.cells[name]))) for row in table.rows}
        people = [person for _, person in pairs if person]
        if len(set(people)) < len(people) and are_many(len(set(people)), len(people)):
            cause = f"column {name} repeats, and no id keeps those slides on one side of a split"
            remedy = f"add a column patient_id, or use the names with --column patient_id={name}"
            return InputError(table.place, cause, remedy)
    return None


def check_filled_down(table: Table, origins: Mapping[str, str]) -> None:
    """Refuse a table whose slides' names show that only a patient's first row has their id."""
    slide, patient = origins.get("slide_id", ""), origins["patient_id"]
    if not slide or all(row.cells[patient] for row in table.rows):
        return
    cases = (re.sub(r"[\W_]+[^\W_]+$", "", bare(row.cells[slide])) for row in table.rows)
    runs = [
        [row for _, row in run if not read_barcode(row.cells[slide]).patient]
        for _, run in itertools.groupby(zip(cases, table.rows, strict=True), itemgetter(0))
    ]
    merged = [
        run[1].number
        for run in runs
        if run[1:] and run[0].cells[patient] and not any(row.cells[patient] for row in run[1:])
    ]
    if len(merged) > 1:
        cause = (
            f"column {patient} is filled only for the first slide of {len(merged)} cases, as "
            f"merged cells leave it (row {merged[0]} is empty)"
        )
        raise InputError(table.place, cause, "write the id in every row, or NA where it is unknown")
