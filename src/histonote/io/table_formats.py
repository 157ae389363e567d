"""Stream the rows of delimited text, a workbook, Parquet or a DataFrame, with cells as text."""

import contextlib
import csv
import io
import itertools
import json
import math
import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from datetime import timedelta
from typing import TYPE_CHECKING, NamedTuple

from histonote.errors import InputError
from histonote.io.text import MAX_ROW_BYTES, Lines, decode
from histonote.io.workbooks import read_sheets

if TYPE_CHECKING:
    import pandas
    import pyarrow.parquet

DELIMITERS = ",;\t|"
HEADER_WITHIN_ROWS = 30
ZIP, OLD_OFFICE, PARQUET = b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"PAR1\x15"

NumberedRow = tuple[int, list[str] | InputError]
"""A row's number, as a spreadsheet shows it, and its cells or the reason why it has none."""


class BrokenRowError(InputError):
    id: str = ""
    """What stands where the row's id should."""


class Request(NamedTuple):
    """What a reader is to look for."""

    source: str
    locate: Callable[[list[str]], list[int] | None]
    """Gives the positions of the wanted columns, the id's first, or None if a row lacks one."""
    verbatim: bool
    """Every character of a cell counts, so spaces stay and a stray quote is a fault."""


class Grid(NamedTuple):
    """A header, and the rows below it as they are read."""

    place: str
    """The file, and the sheet unless that is the first."""
    header: list[str]
    rows: Iterator[NumberedRow]

    @property
    def width(self) -> int:
        """Up to the last column that has a name."""
        return max(index for index, name in enumerate(self.header, start=1) if name.strip())


def read_grids(file: io.BufferedReader, request: Request) -> Iterator[Grid]:
    """Choose the format by the content: many systems export text and call it .xls."""
    readers = {ZIP: _read_workbook, OLD_OFFICE: _read_workbook, PARQUET: _read_parquet}
    chosen = (read for start, read in readers.items() if file.peek(8).startswith(start))
    return next(chosen, _read_delimited)(file, request)


def as_text(value: object) -> str:
    """Return a value of a typed format as it would stand in a CSV file."""
    if isinstance(value, str):
        return value
    if isinstance(value, float):  # pandas makes floats of whole numbers if one is missing
        return "" if math.isnan(value) else str(int(value) if value.is_integer() else value)
    if isinstance(value, timedelta):  # the difference of two dates, such as a time of follow-up
        return as_text(value / timedelta(days=1))
    if isinstance(value, bytes):
        with contextlib.suppress(InputError):  # it may be a picture, in a column that nobody reads
            return decode(value, "")
        return ""
    if isinstance(value, list | dict):
        return json.dumps(value, default=str)
    return "" if value is None else str(value)


def frame_grid(frame: "pandas.DataFrame", name: str) -> Grid:
    """A named index counts as columns."""
    levels = [level for level in frame.index.names if level not in (None, *frame.columns)]
    frame = frame.reset_index(levels) if levels else frame
    names = (each if isinstance(each, tuple) else (each,) for each in frame.columns)
    header = [next(filter(None, map(as_text, reversed(each))), "") for each in names]
    values = frame.astype(object).where(frame.notna(), None).itertuples(index=False, name=None)
    return Grid(name, header, enumerate(list(map(as_text, row)) for row in values))


def _read_delimited(file: io.BufferedReader, request: Request) -> Iterator[Grid]:
    # The limit is the whole process's. By default it is 131,072, less than a long note.
    csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_BYTES))
    source = request.source
    lines = Lines(file, source)
    head = list(itertools.islice(lines, 2 * HEADER_WITHIN_ROWS))  # a name can hold a line break
    head = [line.removeprefix(lines.byte_order_mark) for line in head]
    for start, line in enumerate(head[:HEADER_WITHIN_ROWS]):
        for delimiter in sorted(DELIMITERS, key=line.count, reverse=True):
            reader = csv.reader(head[start:], delimiter=delimiter, skipinitialspace=True)
            header = [lines.decode(cell, source) for cell in next(reader)]
            if positions := request.locate(header):
                spaced = line.count(delimiter) == line.count(f"{delimiter} ")
                below = itertools.chain(head[start + reader.line_num :], lines)
                width = Grid(source, header, iter(())).width
                layout = _Layout(delimiter, spaced or not request.verbatim, positions, width)
                rows = _DelimitedRows(below, layout, request)
                yield Grid(source, header, rows.numbered(start + 2, lines))
                return


class _Layout(NamedTuple):
    delimiter: str
    spaced: bool
    """Spaces after a delimiter are not part of the next cell."""
    positions: list[int]
    width: int

    def split(self, lines: Iterable[str], strict: bool) -> Iterator[list[str]]:
        return csv.reader(
            lines, delimiter=self.delimiter, skipinitialspace=self.spaced, strict=strict
        )

    def has_escaped_quote(self, line: str) -> bool:
        """Whether a quote after a backslash can neither end a cell nor be one of a pair."""
        return bool(re.search(rf'\\"(?:"")*[^"\r\n{self.delimiter}]', line))

    def id_of(self, line: str) -> str | None:
        """What would be the id, if a row began with this line."""
        cells = next(self.split([line], strict=False))
        return cells[self.positions[0]] if len(cells) > max(self.positions) else None


_BACKSLASHED = re.compile(r'\\(["\\\r\n])')


def _unescaped(match: re.Match[str]) -> str:
    return '""' if match[1] == '"' else match[1]


class _DelimitedRows:
    """The csv module's rows. An unclosed quote swallows the rows below, so those are read again."""

    def __init__(self, lines: Iterator[str], layout: _Layout, request: Request) -> None:
        self._lines, self._layout, self._request = lines, layout, request
        self._again: deque[str] = deque()
        self._row: list[str] = []
        self._unquoted_lines = False
        self._backslashes = False
        """Whether the file writes a quote as \\", as MySQL and Spark do, and not as two quotes."""

    def numbered(self, first: int, lines: Lines) -> Iterator[NumberedRow]:
        reader = self._layout.split(iter(self._line_of_row, ""), strict=True)
        for number in itertools.count(first):
            self._row, source = [], f"{self._request.source}, row {number}"
            try:
                cells: list[str] | InputError = next(reader)
            except StopIteration:
                return
            except csv.Error:
                reader = self._layout.split(iter(self._line_of_row, ""), strict=True)
                cells = self._recover(source)
            if self._request.verbatim and isinstance(cells, list) and len(cells) > 1:
                cells = self._with_further_lines(cells)
            if isinstance(cells, list) and not all(map(str.isascii, cells)):
                try:
                    cells = [lines.decode(cell, source) for cell in cells]
                except InputError as error:
                    cells = error
            yield number, cells

    def _line(self) -> str:
        if self._again:
            return self._again.popleft()
        line = next(self._lines, "")
        if not self._backslashes and '\\"' in line:
            self._backslashes = self._layout.has_escaped_quote(line)
        return _BACKSLASHED.sub(_unescaped, line) if self._backslashes else line

    def _line_of_row(self) -> str:
        self._row.append(line := self._line())
        return line

    def _with_further_lines(self, cells: list[str]) -> list[str]:
        """Some databases never quote, so a text's further lines follow its row as they are."""
        first, layout = self._row[0], self._layout
        if first.startswith('"') or re.search(f'[{layout.delimiter}] *"', first):
            return cells
        lines, own_id = [first], layout.id_of(first)
        while line := self._line():
            start, *others = line.split(layout.delimiter, layout.width)
            full = len(others) + 1 >= layout.width
            if full and (self._unquoted_lines or (others[0][:1] == " " and not layout.spaced)):
                full = _alike(layout.id_of(line), own_id)  # a sentence can have commas
            if full or (re.search(r"\d", start) and _form(start) == _form(cells[0])):
                break
            lines.append(line)
        self._again.appendleft(line)
        while re.fullmatch(r"[\s\0\x1a]*|`+\s*|\(\d+ rows?( affected)?\)\s*", lines[-1]):
            if re.fullmatch(r"[\s\0\x1a]*", end := lines.pop()):
                self._again.appendleft(end)  # an empty row, which counts in the rows' numbers
        self._unquoted_lines |= len(lines) > 1
        return "".join(lines).rstrip("\r\n").split(layout.delimiter) if lines[1:] else cells

    def _recover(self, source: str) -> list[str] | InputError:
        """Read a row with a stray quote, or else skip to the next row."""
        first, *swallowed = filter(None, self._row)
        if not (self._request.verbatim or swallowed or first.count('"') % 2):
            return next(self._layout.split([first], strict=False))  # typed by hand: "St Mary" ,1
        self._again.extendleft(reversed(swallowed))
        lost, broken = 1, self._layout.id_of(first)
        while (line := self._line()) and not _alike(self._layout.id_of(line), broken):
            lost += 1
        self._again.appendleft(line)
        lines = f" ({lost} lines are lost)" if lost > 1 else ""
        cause = f"a quote is never closed, or stands within a cell{lines}"
        error = BrokenRowError(source, cause, "look for a stray or missing quote")
        error.id = (broken or "").strip()
        return error


def _form(cell: str) -> str:
    return re.sub(r"\d+", "0", cell.strip())


def _alike(cell: str | None, broken_id: str | None) -> bool:
    """Whether a row starts here, and not a line of a note that happens to have commas."""
    if cell is None or broken_id is None:
        return broken_id is None
    shapes = (r"\d", r"\S\s+\S", ":")
    same = all(bool(re.search(each, cell)) == bool(re.search(each, broken_id)) for each in shapes)
    return same and len(cell) <= 2 * len(broken_id) + 2


def _read_parquet(file: io.BufferedReader, request: Request) -> Iterator[Grid]:
    import pyarrow.parquet

    with _explaining_parquet(request.source):
        # Without a buffer, a whole row group is read at once, and that is often the whole file.
        table = pyarrow.parquet.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False)
        schema = table.schema_arrow
    if positions := request.locate(schema.names):
        for field in map(schema.field, positions):
            if pyarrow.types.is_nested(field.type):
                cause = f"its column {field.name} holds lists or records"
                raise InputError(request.source, cause, "export it as text")
        yield Grid(request.source, schema.names, enumerate(_parquet_rows(table, request), start=1))


def _parquet_rows(table: "pyarrow.parquet.ParquetFile", request: Request) -> Iterator[list[str]]:
    from pyarrow.types import is_temporal

    with _explaining_parquet(request.source):
        for batch in table.iter_batches(512, use_threads=False):
            # Python's dates hold neither nanoseconds nor every year.
            columns = (each.cast("string") if is_temporal(each.type) else each for each in batch)
            for row in zip(*(column.to_pylist() for column in columns), strict=True):
                yield list(map(as_text, row))


@contextlib.contextmanager
def _explaining_parquet(source: str) -> Iterator[None]:
    import pyarrow

    try:
        yield
    except (pyarrow.ArrowException, OSError, ValueError, OverflowError) as error:
        raise InputError(source, "is a damaged Parquet file", "export it again") from error


def _read_workbook(file: io.BufferedReader, request: Request) -> Iterator[Grid]:
    """Each visible sheet that has the wanted columns."""
    source = request.source
    for number, values in read_sheets(file.read(), source):
        place = f"{source}, sheet {number}" if number > 1 else source
        texts = enumerate((list(map(as_text, row)) for row in values), start=1)
        rows = ((row, cells) for row, cells in texts if any(cells))
        for _, header in itertools.islice(rows, HEADER_WITHIN_ROWS):
            if positions := request.locate(header):
                yield Grid(place, header, (_unless_cut(*row, positions, place) for row in rows))
                break


def _unless_cut(number: int, cells: list[str], positions: list[int], place: str) -> NumberedRow:
    if any(len(cells[position]) == 32_767 for position in positions):
        cause = "Excel has cut its text at the 32,767 characters that a cell can hold"
        return number, InputError(f"{place}, row {number}", cause, "export it as CSV")
    return number, cells
