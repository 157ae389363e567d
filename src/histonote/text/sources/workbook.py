"""Notes in a workbook. The format cannot be streamed, so one sheet at a time is in memory."""

import io
import itertools
import logging
from collections.abc import Iterator
from pathlib import Path

from histonote.errors import InputError
from histonote.tables import HEADER_WITHIN_ROWS, sheets
from histonote.text.sources.records import Columns, Record, pick

log = logging.getLogger(__name__)

_FULL_CELL = 32_767  # characters; Excel cuts longer text without a word


def read_workbook(
    file: io.BufferedReader, path: Path, columns: Columns
) -> Iterator[Record | InputError]:
    """The rows of every sheet that has the columns: a large export continues on the next."""
    tried, found = [], False
    for sheet, grid in enumerate(sheets(path), start=1):
        rows = enumerate(grid, start=1)
        for _, header in itertools.islice(rows, HEADER_WITHIN_ROWS):
            if positions := columns.in_header(header, path):
                found, place = True, f"{path}, sheet {sheet}" if sheet > 1 else str(path)
                yield from _records(rows, header, positions, place)
                break
            tried.append(header)
    if not found:
        raise columns.missing(columns.likeliest_header(tried), path)


def _records(
    rows: Iterator[tuple[int, list[str]]],
    header: list[str],
    positions: list[int | None],
    place: str,
) -> Iterator[Record]:
    for number, cells in rows:
        if any(map(str.strip, cells)) and cells != header:
            record = Record(f"{place}, row {number}", pick(cells, positions))
            if len(str(record.values[1])) == _FULL_CELL:
                log.warning("%s: the note fills its cell, so Excel may have cut it.", record.source)
            yield record
