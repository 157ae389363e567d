"""A table in memory, with its cells trimmed and found by their column's name."""

import contextlib
import itertools
import logging
import math
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from histonote.errors import InputError, newer_format
from histonote.tables.cells import column_name, keyword, parse_number, shown, trimmed
from histonote.tables.grid import Grid, Wanted
from histonote.tables.scanning import named_twice, scan
from histonote.tables.streams import open_stream

log = logging.getLogger(__name__)

FORMAT_VERSION = 1
"""Of every table that histonote writes. A later one will have the column `format_version`."""
MAX_ROWS = 2_000_000
MAX_CELLS = 30_000_000
MAX_CHARS = 500_000_000

_TOTALS = ("total", "totals", "grand total", "sum")
# 1.23457E+11, 01-Mar, Mar-21, 2021-03-01 and 1001.0
_MONTH = "(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)"
_CONVERTED_ID = re.compile(
    rf"\d[.,]\d+[Ee]\+\d+|\d\d?-{_MONTH}(?:-\d+)?|{_MONTH}-\d\d|\d{{4}}-[01]\d-[0-3]\d|\d+[.,]0"
)


@dataclass(frozen=True, slots=True)
class Row:
    number: int
    """As a spreadsheet shows it: the file's first row is 1."""
    cells: dict[str, str]
    overflow: tuple[str, ...]
    """The cells beyond the header's last."""
    misfit: bool
    """The row has more or fewer cells than the header, so they may be in the wrong columns."""


@dataclass(frozen=True)
class Table:
    place: str
    """The file, and the sheet unless that is the first."""
    columns: tuple[str, ...]
    rows: tuple[Row, ...]

    def error(self, row: Row, cause: str, remedy: str) -> InputError:
        return InputError(f"{self.place}, row {row.number}", cause, remedy)

    def check_fit(self, row: Row) -> None:
        if row.misfit:
            cause = "its cells do not line up with the header"
            raise self.error(row, cause, "look for a stray or missing separator")


def read_table(path: Path, key: str, *other_keys: str) -> Table:
    """Read the table whose header is the first row with one of the keys.

    Column names come back as `column_name` gives them.
    """
    with open_stream(path) as file:
        if path.stat().st_size > MAX_CHARS:
            raise _too_large(str(path))
        with contextlib.closing(scan(file, path, Wanted(((key, *other_keys),)))) as grids:
            table = _table(next(grids))
            with contextlib.suppress(InputError):  # a later sheet's fault is not this table's
                message = "%s: is not read, as an earlier sheet has the table."
                for other in grids:
                    log.warning(message, other.place)
    _check_version(table, path)
    ids = [name for name in table.columns if name.endswith("_id")]
    _warn_of_converted_ids(table, ids)
    return _without_total(table, ids)


def _table(grid: Grid) -> Table:
    header, width = [column_name(cell) for cell in grid.header], grid.width
    columns = tuple(filter(None, header))
    for name, count in Counter(columns).items():
        if count > 1:
            raise named_twice(grid.place, name)
    rows = []
    for number, raw in list(_within_limits(grid)):  # a refusal then comes before the costly part
        cells = list(map(trimmed, raw))
        named = dict(itertools.zip_longest(header, cells[: len(header)], fillvalue=""))
        named.pop("", None)
        overflow = tuple(cells[len(header) :])
        rows.append(Row(number, named, overflow, len(cells) < width or any(overflow)))
    return Table(grid.place, columns, tuple(rows))


def _within_limits(grid: Grid) -> Iterator[tuple[int, tuple[str, ...]]]:
    """A row that is lost could be a test patient's, so one broken quote stops the reading."""
    count = length = 0
    for number, cells in grid.rows:
        if isinstance(cells, InputError):
            raise cells
        count += max(len(cells), len(grid.header))
        length += sum(map(len, cells))
        if number > MAX_ROWS or count > MAX_CELLS or length > MAX_CHARS:
            raise _too_large(grid.place)
        yield number, tuple(cells)


def _too_large(place: str) -> InputError:
    limits = f"{MAX_ROWS:,} rows, {MAX_CELLS:,} cells and {MAX_CHARS / 1e6:g} MB"
    remedy = "keep only the rows and columns that you need"
    return InputError(place, f"is larger than a table may be ({limits})", remedy)


def _check_version(table: Table, path: Path) -> None:
    if "format_version" in table.columns:
        for version in (parse_number(row.cells["format_version"]) for row in table.rows):
            if FORMAT_VERSION < version < math.inf:
                raise newer_format(path, math.ceil(version), FORMAT_VERSION)


def _warn_of_converted_ids(table: Table, ids: list[str]) -> None:
    """What they were cannot be known, and two of them may have become one."""
    for name in ids:
        for row in table.rows:
            if _CONVERTED_ID.fullmatch(row.cells[name]):
                message = (
                    "%s, row %d: the %s %s may have been turned into a number or a date; "
                    "if so, save that column again as text."
                )
                log.warning(message, table.place, row.number, name, shown(row.cells[name]))
                break


def _without_total(table: Table, ids: list[str]) -> Table:
    if not table.rows:
        return table
    last = table.rows[-1]
    words = {
        name: cell for name, cell in last.cells.items() if cell and math.isnan(parse_number(cell))
    }
    if len(words) != 1 or not any(keyword(words.get(name, "")) in _TOTALS for name in ids):
        return table
    log.warning("%s, row %d: is left out, as it holds totals.", table.place, last.number)
    return Table(table.place, table.columns, table.rows[:-1])
