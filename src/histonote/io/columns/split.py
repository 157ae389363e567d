"""Finding a table's split, under whatever name and in whatever words."""

import logging
from collections.abc import Mapping, Sequence

from histonote.errors import InputError
from histonote.io.columns.names import KEYS, some_values
from histonote.io.splits import (
    is_split_in_code,
    spelt_out,
    split_name,
    splits_in_flags,
    splits_in_words,
    with_clinical_words,
)
from histonote.io.tables import Row, Table, listed

log = logging.getLogger(__name__)


def find_split(table: Table) -> Sequence[str]:
    """Each row's split, or no cells if there is none. Words that are not known are refused."""
    columns = {
        name: with_clinical_words(name, spelt_out(name, [row.cells[name] for row in table.rows]))
        for name in table.columns
        if name not in KEYS
    }
    cells = columns.get("split") or _unnamed_split(table.place, columns)
    words = {cell for cell, row in zip(cells, table.rows, strict=False) if not row.misfit}
    if unknown := sorted(word for word in words if split_name(word) is None):
        cause = f"its split has the values {some_values(unknown)}, which may or may not be held out"
        raise InputError(table.place, cause, "write train, val, test or unused")
    return cells


def _unnamed_split(place: str, columns: Mapping[str, Sequence[str]]) -> list[str]:
    found = {
        f"column {name}": splits
        for name, cells in columns.items()
        if (splits := splits_in_words(name, cells))
    }
    if len({tuple(map(split_name, splits)) for splits in found.values()}) > 1:
        names = listed(name.removeprefix("column ") for name in found)
        cause = f"any of the columns {names} may be its split"
        raise InputError(place, cause, "name one split, or use --column split=YOURS")
    name, cells = next(iter(found.items()), ("a yes/no column", splits_in_flags(columns)))
    if cells:
        log.info("%s: %s is read as split.", place, name)
    elif coded := next((name for name in columns if is_split_in_code(name, columns[name])), ""):
        codes = some_values(sorted(set(columns[coded]) - {""}))
        cause = f"column {coded} has the values {codes}, which may or may not be held out"
        raise InputError(place, cause, "write train, val or test, or rename it if it is no split")
    return cells


def row_split(row: Row) -> str:
    """The row's split. A test row stays one even where its cells have slipped."""
    if row.misfit and "test" in map(split_name, (*row.cells.values(), *row.overflow)):
        return "test"
    return split_name(row.cells.get("split", "")) or ""
