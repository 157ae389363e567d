"""Notes in a table: delimited text, a workbook or Parquet."""

import io
from collections.abc import Iterator
from pathlib import Path

from histonote.errors import InputError
from histonote.tables.cells import trimmed
from histonote.tables.grid import EmptyTableError, Grid, MissingColumnError
from histonote.tables.scanning import scan
from histonote.text.sources.records import Columns, Record, no_notes, pick


def read_table_rows(
    file: io.BufferedReader, path: Path, columns: Columns
) -> Iterator[Record | InputError]:
    """Of every sheet that has the columns, as a large export goes on in the next."""
    try:
        for grid in scan(file, path, columns.wanted):
            yield from _records(grid, columns)
    except MissingColumnError as error:
        raise columns.explained(error) from error
    except EmptyTableError as error:
        raise no_notes(path) from error


def _records(grid: Grid, columns: Columns) -> Iterator[Record | InputError]:
    positions, width = columns.wanted.find(grid.header), grid.width
    for number, cells in grid.rows:
        source = f"{grid.place}, row {number}"
        if isinstance(cells, InputError):
            yield cells
        elif len(cells) < width or any(cells[len(grid.header) :]):
            cause = f"has {len(cells)} cells, and the header {width}"
            yield InputError(source, cause, "look for a stray or missing quote or separator")
        else:
            name, *others = pick(cells, positions)
            yield Record(source, (trimmed(str(name)), *others))  # the id, as in any table
