"""Notes in CSV or TSV, streamed. A note's cell is kept as it is, with its line ends."""

import csv
import io
import itertools
import re
from collections import deque
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from histonote.errors import InputError
from histonote.tables import DELIMITERS, HEADER_WITHIN_ROWS
from histonote.text.sources.records import MAX_NOTE_BYTES, Columns, Record, no_notes, pick
from histonote.text.sources.streams import Lines

_ID_SHAPES = (re.compile(r"\d"), re.compile(r"\S\s+\S"), re.compile(":"))
_HEADER_CHARS = 100_000
_REREADS = 3  # for each line read, which keeps the time linear however the quotes fall


class _Header(NamedTuple):
    number: int
    names: list[str]
    positions: list[int | None]
    delimiter: str
    spaced: bool
    """A space follows each delimiter, and is no part of the next cell."""

    def split(self, lines: Iterable[str], strict: bool) -> Iterator[list[str]]:
        return csv.reader(
            lines, delimiter=self.delimiter, skipinitialspace=self.spaced, strict=strict
        )


def read_delimited(
    file: io.BufferedReader, path: Path, columns: Columns
) -> Iterator[Record | InputError]:
    # The limit is the whole process's. By default it is 131,072, less than a long note.
    csv.field_size_limit(max(csv.field_size_limit(), MAX_NOTE_BYTES))
    lines = Lines(file, path)
    header = _header(lines, path, columns)
    width = max(index for index, name in enumerate(header.names, start=1) if name.strip())
    remedy = "look for a stray or missing quote or separator"
    for number, cells in enumerate(_Rows(lines, header), start=header.number + 1):
        source = f"{path}, row {number}"
        if isinstance(cells, int):
            cause = "a quote is never closed, or stands within a cell"
            yield InputError(source, cause + (cells > 1) * f" ({cells} lines are lost)", remedy)
        elif not any(cell.strip(" \t\x1a") for cell in cells) or _repeats(
            cells, header.names, lines.mark
        ):
            continue
        elif len(cells) < width or any(cells[len(header.names) :]):
            yield InputError(source, f"has {len(cells)} cells, and the header {width}", remedy)
        else:
            yield _record(pick(cells, header.positions), lines, source)


def _record(cells: list[object], lines: Lines, source: str) -> Record | InputError:
    try:
        return Record(source, [cell and lines.decode(str(cell), source) for cell in cells])
    except InputError as error:
        return error


def _repeats(cells: list[str], names: list[str], mark: str) -> bool:
    """Tables joined end to end keep their headers."""
    return cells[1:] == names[1:] and cells[0].removeprefix(mark).strip('"') == names[0]


def _header(lines: Lines, path: Path, columns: Columns) -> _Header:
    """The first line that names the columns."""
    tried = []
    for number, raw in enumerate(itertools.islice(lines, HEADER_WITHIN_ROWS), start=1):
        line = lines.decode(raw[:_HEADER_CHARS].removeprefix(lines.mark), path)
        for delimiter in sorted(DELIMITERS, key=line.count, reverse=True):
            names = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
            if positions := columns.in_header(names, path):
                spaced = line.count(delimiter) == line.count(f"{delimiter} ")
                return _Header(number, names, positions, delimiter, spaced)
            tried.append(names)
    if not any(tried):
        raise no_notes(path)
    # Lines further down are more likely a note's than a header's, and must not be shown.
    raise columns.missing(columns.likeliest_header(tried[: 2 * len(DELIMITERS)]), path)


class _Rows(Iterator[list[str] | int]):
    """Each row's cells; or, where its quotes are wrong, how many lines it seems to have.

    An unclosed quote swallows the rows below it, so those lines are read again.
    """

    def __init__(self, lines: Iterator[str], header: _Header) -> None:
        self._lines, self._header = lines, header
        self._again: deque[str] = deque()
        self._row: list[str] = []
        self._rereads = 0
        self._reader = header.split(iter(self._line, ""), strict=True)

    def __next__(self) -> list[str] | int:
        self._row.clear()
        try:
            return next(self._reader)
        except csv.Error:
            return self._skip_to_next_row()

    def _line(self) -> str:
        self._rereads += 0 if self._again else _REREADS
        self._row.append(self._again.popleft() if self._again else next(self._lines, ""))
        return self._row[-1]

    def _skip_to_next_row(self) -> int:
        first, *swallowed = filter(None, self._row)
        if len(swallowed) <= self._rereads:
            self._rereads -= len(swallowed)
            self._again.extendleft(reversed(swallowed))
            swallowed = []
        lost, broken_id = 1 + len(swallowed), self._id(first)
        while (line := self._line()) and not _alike(self._id(line), broken_id):
            self._row.clear()
            lost += 1
        self._again.appendleft(line)
        self._reader = self._header.split(iter(self._line, ""), strict=True)
        return lost

    def _id(self, line: str) -> str | None:
        """What would be the id, if a row began with this line."""
        cells = next(self._header.split([line[:_HEADER_CHARS]], strict=False))
        id_at, text_at = (position or 0 for position in self._header.positions[:2])
        return cells[id_at] if len(cells) > max(id_at, text_at) else None


def _alike(cell: str | None, broken_id: str | None) -> bool:
    """Whether a row starts here, and not a line of a note that happens to have commas."""
    if cell is None or broken_id is None:
        return broken_id is None
    same_shape = all(bool(each.search(cell)) == bool(each.search(broken_id)) for each in _ID_SHAPES)
    return same_shape and len(cell) <= 2 * len(broken_id) + 2
