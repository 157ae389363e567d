"""Notes in CSV or TSV, streamed. A note's cell is kept as it is, with its line ends."""

import csv
import io
import itertools
import re
from collections import deque
from collections.abc import Iterator
from pathlib import Path

from histonote.errors import InputError
from histonote.tables import _DELIMITERS as DELIMITERS
from histonote.tables import _HEADER_WITHIN_ROWS as HEADER_WITHIN_ROWS
from histonote.text.sources.records import MAX_NOTE_CHARS, Columns, Record, pick
from histonote.text.sources.streams import Lines

_ID_SHAPES = (re.compile(r"\d"), re.compile(r"\S\s+\S"), re.compile(r"[:;.]\s*$|: "))
_HEADER_CHARS = 100_000


class _Rereadable(Iterator[str]):
    """Lines that can be put back, once: an unclosed quote swallows the rows below it."""

    def __init__(self, lines: Iterator[str]) -> None:
        self._lines = lines
        self._again: deque[str] = deque()
        self.row: list[str] = []
        """The lines that are new since this was last cleared."""

    def __next__(self) -> str:
        if self._again:
            return self._again.popleft()
        self.row.append(next(self._lines))
        return self.row[-1]

    def put_back_all_but_first(self) -> None:
        self._again.extend(self.row[1:])


def read_delimited(
    file: io.BufferedReader, path: Path, columns: Columns
) -> Iterator[Record | InputError]:
    # The limit is the whole process's. By default it is 131,072, less than a long note.
    csv.field_size_limit(max(csv.field_size_limit(), 2 * MAX_NOTE_CHARS))
    lines = Lines(file, path)
    header_row, delimiter, header = _header(lines, path, columns)
    positions = columns.in_header(header, path) or []
    for number, cells in _rows(lines, delimiter, header, positions, first=header_row + 1):
        source = f"{path}, row {number}"
        if isinstance(cells, str):
            yield InputError(source, cells, "look for a stray or missing quote or separator")
            continue
        try:
            values = [cell and lines.decode(str(cell), source) for cell in pick(cells, positions)]
            yield Record(source, values)
        except InputError as error:
            yield error


def _header(lines: Lines, path: Path, columns: Columns) -> tuple[int, str, list[str]]:
    """The number, delimiter and names of the first line that names the columns."""
    tried = []
    for number, raw in enumerate(itertools.islice(lines, HEADER_WITHIN_ROWS), start=1):
        line = lines.decode(raw[:_HEADER_CHARS].removeprefix(lines.mark), path)
        for delimiter in sorted(DELIMITERS, key=line.count, reverse=True):
            names = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
            if None not in columns.find(names)[:2]:
                return number, delimiter, names
            tried.append(names)
    if not any(tried):
        raise InputError(path, "the file holds no notes", "export it again")
    # Lines further down are more likely a note's than a header's, and must not be shown.
    raise columns.missing(columns.likeliest_header(tried[: 2 * len(DELIMITERS)]), path)


def _rows(
    lines: Lines, delimiter: str, header: list[str], positions: list[int | None], first: int
) -> Iterator[tuple[int, list[str] | str]]:
    """Each row's number with its cells, or with what is wrong with it."""
    id_at = positions[0] or 0
    width = max(index for index, name in enumerate(header, start=1) if name.strip())
    number, usual_id, lost = first - 1, "1", False
    for cells in _parsed(lines, delimiter):
        fits = cells is not None and len(cells) >= width and not any(cells[len(header) :])
        # After a broken row come the other lines of its note, which may have a row's commas.
        if lost and cells is not None and not (fits and _alike(cells[id_at], usual_id)):
            continue
        if lost and cells is None:
            continue
        number, lost = number + 1, False
        if cells is None:
            lost = True
            yield number, "a quote is never closed, or stands within a cell"
        elif not any(map(str.strip, cells)) or cells == ["\x1a"] or _repeats(cells, header, lines):
            continue
        elif fits:
            usual_id = cells[id_at] or usual_id
            yield number, cells
        else:
            yield number, f"has {len(cells)} cells, and the header has {width}"


def _parsed(lines: Lines, delimiter: str) -> Iterator[list[str] | None]:
    """Each row's cells, or None where the quotes are wrong."""
    rereadable = _Rereadable(lines)
    rows = csv.reader(rereadable, delimiter=delimiter, strict=True)
    while True:
        rereadable.row.clear()
        try:
            yield next(rows)
        except StopIteration:
            return
        except csv.Error:
            rereadable.put_back_all_but_first()
            yield None


def _alike(cell: str, usual: str) -> bool:
    return all(bool(shape.search(cell)) == bool(shape.search(usual)) for shape in _ID_SHAPES)


def _repeats(cells: list[str], header: list[str], lines: Lines) -> bool:
    """Tables joined end to end keep their headers."""
    return cells[1:] == header[1:] and cells[0].removeprefix(lines.mark).strip('"') == header[0]
