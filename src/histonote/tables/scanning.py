"""From a file of any format to the rows below its header."""

import io
import itertools
from collections.abc import Generator, Iterator
from pathlib import Path

from histonote.errors import InputError
from histonote.tables.cells import column_name
from histonote.tables.delimited import read_delimited
from histonote.tables.grid import Grid, NumberedRow, Wanted
from histonote.tables.parquet import read_parquet
from histonote.tables.workbook import read_workbook
from histonote.tables.workbook_checks import OLD_OFFICE, ZIP

# By the file's start, as names mislead: many systems export text and call it .xls.
_BINARY_READERS = {ZIP: read_workbook, OLD_OFFICE: read_workbook, b"PAR1\x15": read_parquet}
MAX_EMPTY_ROWS = 2_000_000
"""In one run. A spreadsheet may save a million below a table."""
_BLANK = " \t\r\n\0\x1a\ufeff\xa0"


def scan(file: io.BufferedReader, path: Path, wanted: Wanted) -> Generator[Grid, None, None]:
    """The file's table, or one for each sheet. Each must be read before the next is taken.

    Empty rows and repeats of the header are left out. Raises if there is no header.
    """
    start = file.peek(8)
    readers = (read for mark, read in _BINARY_READERS.items() if start.startswith(mark))
    for grid in next(readers, read_delimited)(file, path, wanted):
        positions = wanted.in_header(grid.header) or []
        for name in (grid.header[position] for position in positions):
            if grid.header.count(name) > 1:
                raise named_twice(grid.place, name)
        whole = _with_whole_header(grid, positions)
        yield whole._replace(rows=_data_rows(whole, wanted))


def named_twice(place: str, name: str) -> InputError:
    return InputError(place, f"has two columns named {name[:40]}", "rename or remove one")


def _with_whole_header(grid: Grid, positions: list[int]) -> Grid:
    """Take in a second row of names, below a heading over several columns, or a rule of dashes."""
    first = list(itertools.islice(grid.rows, 1))
    cells = first[0][1] if first else []
    if isinstance(cells, list) and len(cells) == len(grid.header) > 1:
        if all(cell.startswith("--") and not cell.strip("- ") for cell in cells):
            return grid
        pairs = list(zip(grid.header, cells, strict=True))
        if (
            all(cells[position] in ("", grid.header[position]) for position in positions)
            and any(lower and not upper for upper, lower in pairs)
            and all(lower[0].isalpha() for lower in cells if lower)
        ):
            return grid._replace(header=[lower or upper for upper, lower in pairs])
    return grid._replace(rows=itertools.chain(first, grid.rows))


def _filled(grid: Grid) -> Iterator[NumberedRow]:
    last = 0
    for number, cells in grid.rows:
        if isinstance(cells, InputError) or any(cell.strip(_BLANK) for cell in cells):
            last = number
            yield number, cells
        elif number - last > MAX_EMPTY_ROWS:
            raise InputError(grid.place, f"has over {MAX_EMPTY_ROWS:,} empty rows", "remove them")


def _data_rows(grid: Grid, wanted: Wanted) -> Iterator[NumberedRow]:
    """Tables joined end to end keep their headers, which had better agree."""
    header = list(map(_name, grid.header[: grid.width]))
    known = set(header)
    for number, cells in _filled(grid):
        if isinstance(cells, list) and _name(cells[0]) in known:
            names = list(map(_name, cells))
            if names[: len(header)] == header:
                continue
            if wanted.in_header(names) and len(known.intersection(filter(None, names))) > 1:
                cause = "is a second header, with other columns or in another order"
                raise InputError(f"{grid.place}, row {number}", cause, "save the two tables apart")
        yield number, cells


def _name(cell: str) -> str:
    """After a byte order mark, quotes are not read as such."""
    return column_name(cell.strip('\ufeff"'))
