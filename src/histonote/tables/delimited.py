"""CSV and its kin, streamed. A cell is kept as it is, with its line ends."""

import csv
import io
import itertools
import re
from collections import deque
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from histonote.errors import InputError
from histonote.tables.grid import HEADER_WITHIN_ROWS, Grid, NumberedRow, Wanted
from histonote.tables.streams import MAX_ROW_BYTES, Lines, row_too_long

DELIMITERS = ",;\t|"

_ID_SHAPES = (re.compile(r"\d"), re.compile(r"\S\s+\S"), re.compile(":"))
_HEAD_CHARS = 1_000_000
_HEADER_LINES = 20  # a name can hold a line break
_ROW_LINES = 1_000_000
_REREADS = 3  # for each line read, which keeps the time linear however the quotes fall


class _Layout(NamedTuple):
    delimiter: str
    spaced: bool
    """Spaces after a delimiter are no part of the next cell."""
    verbatim: bool
    positions: list[int]
    """Of the required columns."""

    def split(self, lines: Iterable[str], strict: bool) -> Iterator[list[str]]:
        return csv.reader(
            lines, delimiter=self.delimiter, skipinitialspace=self.spaced, strict=strict
        )


def read_delimited(file: io.BufferedReader, path: Path, wanted: Wanted) -> Iterator[Grid]:
    """The header is the first row that has the wanted columns, by any delimiter."""
    # The limit is the whole process's. By default it is 131,072, less than a long note.
    csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_BYTES))
    lines = Lines(file, path)
    head, tried = _head(lines), []
    for start, line in enumerate(head[:HEADER_WITHIN_ROWS]):
        for delimiter in sorted(DELIMITERS, key=line.count, reverse=True):
            parts = (part[:_HEAD_CHARS] for part in head[start : start + _HEADER_LINES])
            reader = csv.reader(parts, delimiter=delimiter, skipinitialspace=True)
            header = [lines.decode(cell, path) for cell in next(reader)]
            if positions := wanted.in_header(header):
                spaced = not wanted.verbatim or line.count(delimiter) == line.count(f"{delimiter} ")
                below = itertools.chain(head[start + reader.line_num :], lines)
                rows = _Rows(below, _Layout(delimiter, spaced, wanted.verbatim, positions))
                yield Grid(str(path), header, _numbered(rows, start + 2, lines, path))
                return
            tried.append(header)
    raise wanted.missing(tried, path)


def _head(lines: Lines) -> list[str]:
    head: list[str] = []
    for line in itertools.islice(lines, HEADER_WITHIN_ROWS + _HEADER_LINES):
        head.append(line.removeprefix(lines.mark))
        if sum(map(len, head)) > _HEAD_CHARS:
            break
    return head


class _Broken(NamedTuple):
    lines: int
    too_long: bool

    def error(self, source: str) -> InputError:
        if self.too_long:
            return row_too_long(source)
        lost = f" ({self.lines} lines are lost)" if self.lines > 1 else ""
        cause = f"a quote is never closed, or stands within a cell{lost}"
        return InputError(source, cause, "look for a stray or missing quote")


def _numbered(rows: "_Rows", first: int, lines: Lines, path: Path) -> Iterator[NumberedRow]:
    for number, cells in enumerate(rows, start=first):
        if isinstance(cells, _Broken):
            yield number, cells.error(f"{path}, row {number}")
        elif all(map(str.isascii, cells)):
            yield number, cells
        else:
            yield number, [lines.decode(cell, f"{path}, row {number}") for cell in cells]


class _Rows(Iterator[list[str] | _Broken]):
    """Each row's cells. An unclosed quote swallows the rows below it, so those are read again."""

    def __init__(self, lines: Iterator[str], layout: _Layout) -> None:
        self._lines, self._layout = lines, layout
        self._again: deque[str] = deque()
        self._row: list[str] = []
        self._length = self._rereads = 0
        self._reader = layout.split(iter(self._line_of_row, ""), strict=True)

    def __next__(self) -> list[str] | _Broken:
        self._row, self._length = [], 0
        try:
            return next(self._reader)
        except csv.Error:
            self._reader = self._layout.split(iter(self._line_of_row, ""), strict=True)
        first, *swallowed = filter(None, self._row)
        too_long = self._length >= MAX_ROW_BYTES
        if not (self._layout.verbatim or swallowed or too_long or first.count('"') % 2):
            return next(self._layout.split([first], strict=False))  # typed by hand: "St Mary" ,1
        return _Broken(self._skip_to_next_row(first, swallowed), too_long)

    def _line(self) -> str:
        self._rereads += 0 if self._again else _REREADS
        return self._again.popleft() if self._again else next(self._lines, "")

    def _line_of_row(self) -> str:
        self._row.append(line := self._line())
        self._length += len(line)
        if self._length >= MAX_ROW_BYTES or len(self._row) > _ROW_LINES:
            raise csv.Error
        return line

    def _skip_to_next_row(self, first: str, swallowed: list[str]) -> int:
        """How many lines are lost."""
        if len(swallowed) <= self._rereads:
            self._rereads -= len(swallowed)
            self._again.extendleft(reversed(swallowed))
            swallowed = []
        lost, broken_id = 1 + len(swallowed), self._id(first)
        while (line := self._line()) and not _alike(self._id(line), broken_id):
            lost += 1
        self._again.appendleft(line)
        return lost

    def _id(self, line: str) -> str | None:
        """What would be the id, if a row began with this line."""
        cells = next(self._layout.split([line[:_HEAD_CHARS]], strict=False))
        positions = self._layout.positions
        return cells[positions[0]] if len(cells) > max(positions) else None


def _alike(cell: str | None, broken_id: str | None) -> bool:
    """Whether a row starts here, and not a line of a note that happens to have commas."""
    if cell is None or broken_id is None:
        return broken_id is None
    same_shape = all(bool(each.search(cell)) == bool(each.search(broken_id)) for each in _ID_SHAPES)
    return same_shape and len(cell) <= 2 * len(broken_id) + 2
