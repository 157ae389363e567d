"""Reading and writing tables. Cells are text, so the id 007 stays 007.

A sheet can only be loaded whole, and a small file can describe a huge one. When memory runs out,
calamine ends its process, so it gets one of its own: `workbook_process`.

`scan` streams the rows of delimited text, a workbook or Parquet, and notes are read with it.
`read_table` keeps them, trimmed and by column name, for tables of labels and the like.
"""

import contextlib
import csv
import io
import itertools
import json
import logging
import math
import operator
import os
import pickle
import re
import signal
import subprocess
import sys
import unicodedata
from collections import Counter, deque
from collections.abc import Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, TYPE_CHECKING, NamedTuple, TypeAlias, Union, cast

from histonote.errors import InputError
from histonote.io import workbook_process
from histonote.io.storage import PathLike, atomic_text, check_version
from histonote.io.text import MAX_ROW_BYTES, Lines, decode_western, open_stream, row_too_long

if TYPE_CHECKING:
    import pandas

MAX_ID_CHARS = 500
"""Far more than a file's name can have. A longer id is a report in the wrong column."""

FORMULA = re.compile(r"'*(?:[\t\r]|\s*[=+\-@\uff1d\uff0b\uff0d\uff20])")
"""The start of a cell that a spreadsheet would run.

Apostrophes before it are matched too, so that adding one on writing and taking one off on reading
always gives the cell back.
"""

_FORCED_TEXT = re.compile(r'="([^"]*)"')  # how exports keep a spreadsheet from making 7 of 007
_GAPS = re.compile(r"[\s_-]+")
_MISSING = frozenset({"", "-", "na", "n/a", "#n/a", "nan", "null", "none"})
_TWO_WORDS = re.compile(r"[^\W\d_]{2}\W*\s\W*[^\W\d_]{2}")
_SHOWN_CHARS = 80
_NAME_CHARS = 200  # any cell may be tried as a name, and a note has megabytes


def trimmed(cell: str) -> str:
    """Without the spaces around it, and without what marks it as text for a spreadsheet."""
    cell = cell.strip().strip("\ufeff\u200b\0").strip()
    if cell.startswith("=") and (forced := _FORCED_TEXT.fullmatch(cell)):
        return forced[1]
    return cell[1:] if cell.startswith("'") and FORMULA.match(cell) else cell


def column_name(cell: str) -> str:
    """In lower case with underscores: "Slide ID" is `slide_id`."""
    return _GAPS.sub("_", trimmed(cell[:_NAME_CHARS]).lower())


def keyword(cell: str) -> str:
    """For a cell that holds one of a few words: "Keep." is `keep`."""
    return unicodedata.normalize("NFKC", cell).lower().rstrip(".")


def is_missing(cell: str) -> bool:
    """Whether a cell stands for no value. Not for ids, as NA can be one."""
    return keyword(cell) in _MISSING


def parse_number(cell: str) -> float:
    """NaN for what is no number. A comma is a decimal mark, as no table here has thousands."""
    text = unicodedata.normalize("NFKC", cell).replace(",", ".")
    try:
        return float(text[:-1]) / 100 if text.endswith("%") else float(text)
    except ValueError:
        return math.nan


def as_text(value: object) -> str:
    """A number or another value of a typed format, as it would stand in a CSV file."""
    if isinstance(value, float):  # pandas, too, makes floats of whole numbers if one is missing
        return "" if math.isnan(value) else str(int(value) if value.is_integer() else value)
    return "" if value is None else str(value)


def id_key(text: str) -> str:
    """What ids are compared by.

    macOS stores "é" in file names as two code points. A name that is not UTF-8 becomes what a table
    holds of it.
    """
    return unicodedata.normalize("NFC", text.strip().encode(errors="backslashreplace").decode())


def shown(cell: str) -> str:
    """A cell for a message: quoted if it is an id, a number or one word, and never if prose."""
    if len(cell) > _SHOWN_CHARS or _TWO_WORDS.search(cell):
        return f"a text of {len(cell):,} characters"
    return repr(cell)


HEADER_WITHIN_ROWS = 30
MAX_COLUMNS = 65_536

_NAMES_SHOWN = 20
_NAME = re.compile(r"(?=.{1,32}$)[^\W\d][\w.-]*(?: [\w.()/#-]+){0,3}(?<!\.)")
_PANDAS_INDEX = re.compile(r"Unnamed: \d+")
_TELLING_NAME = re.compile(r"(?:\w+_)?(?:id|mrn)|(?:accession|file|slide)_?(?:name|no|number)?")
# These tell a header only in a file's first row, as a report's own lines can be such words too.
_USUAL_NAME = re.compile(
    r"(?:_?(?:case|note|report|document|doc|record|wsi|slide|file|full|free|final|clinical"
    r"|number|name|text|body|content|(?:column|col|field)_?\d+))+"
)

NumberedRow = tuple[int, list[str] | InputError]
"""A row's number, as a spreadsheet shows it, and its cells or why they cannot be told apart."""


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


class MissingColumnError(InputError):
    absent: Sequence[str] = ()
    """The first name of each required column that the likeliest header lacks."""
    found: Sequence[str] = ()
    """The names in that header, as `column_name` gives them."""


class EmptyTableError(InputError):
    pass


class Wanted(NamedTuple):
    """The columns to look for."""

    required: tuple[tuple[str, ...], ...]
    """For each, the names that it may have. The first holds the ids."""
    optional: tuple[str, ...] | None = None
    """The only others that matter; None for all."""
    verbatim: bool = False
    """Every character of a cell counts, so spaces stay and a stray quote is a fault."""

    def find(self, header: Sequence[str]) -> list[int | None]:
        """The position of each required and optional column. Case and spacing only break a tie."""
        plain = [column_name(name) for name in header]

        def position(names: Iterable[str]) -> int | None:
            for name in names:
                if name in header:
                    return header.index(name)
                if column_name(name) in plain:
                    return plain.index(column_name(name))
            return None

        return [*map(position, self.required), *(position([name]) for name in self.optional or ())]

    def in_header(self, cells: Sequence[str]) -> list[int] | None:
        """The positions of the required columns, or None if `cells` lack one."""
        found = self.find(cells)[: len(self.required)] if len(cells) <= MAX_COLUMNS else []
        positions = [position for position in found if position is not None]
        return positions if len(positions) == len(self.required) else None

    def missing(self, rows: Iterable[Sequence[str]], path: Path) -> InputError:
        """Explain that none of a file's first `rows` is the header."""
        filled = [row for row in rows if any(map(str.strip, row))]
        if not filled:
            return EmptyTableError(path, "is empty", "export it again")
        if max(map(len, filled)) > MAX_COLUMNS:
            return InputError(path, f"has over {MAX_COLUMNS:,} columns", "keep those you need")
        headers = [row for row in filled if self._is_header(row, first=row is filled[0])]
        return self.lacking(max(headers, key=lambda row: sum(map(bool, row)), default=()), path)

    def lacking(self, header: Sequence[str], source: Path | str) -> MissingColumnError:
        """Explain which required columns `header` lacks."""
        pairs = zip(self.required, self.find(header), strict=False)
        absent = [names[0] for names, position in pairs if position is None]
        cause = f"has no {' or '.join(absent)} column (found {listed(header)})"
        error = MissingColumnError(source, cause, f"name the id column {self.required[0][0]}")
        error.absent, error.found = absent, [column_name(name) for name in header]
        return error

    def _is_header(self, row: Sequence[str], first: bool) -> bool:
        """Only a row that is surely a header may be shown: any other can be part of a report."""
        cells = [cell for cell in map(str.strip, row) if cell and not _PANDAS_INDEX.fullmatch(cell)]
        if any(position is not None for position in self.find(row)[: len(self.required)]):
            return True
        if not all(map(_NAME.fullmatch, cells)):
            return False
        names = list(map(column_name, cells))
        words = len(cells) > 1 and all(cell.replace("_", "").isalpha() for cell in cells)
        if first and (words or any(map(_USUAL_NAME.fullmatch, names))):
            return True
        return any(map(_TELLING_NAME.fullmatch, names))


def listed(header: Iterable[str]) -> str:
    """For a message: those cells of a header that read like names, and not like sentences."""
    names = list(filter(_NAME.fullmatch, map(str.strip, header)))
    return ", ".join(names[:_NAMES_SHOWN]) or "no column names"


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


if TYPE_CHECKING:
    import pyarrow
    import pyarrow.parquet

MAX_SWOLLEN_BYTES = 128 << 20
MAX_SWELLING = 100
"""A row group may unpack to either: so many bytes, or so many times its size. Text swells by 5."""
MAX_FORM_SWELLING, FORM_BYTES = 1000, 16 << 10
"""Short rows may swell further, as notes from one template do. They are read a few at a time."""
_BATCH_ROWS = 512


def read_parquet(file: io.BufferedReader, path: Path, wanted: Wanted) -> Iterator[Grid]:
    import pyarrow.parquet

    try:
        # Without a buffer, a whole row group is read at once, and that is often the whole file.
        table = pyarrow.parquet.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False)
        schema = table.schema_arrow
        names = schema.names
    except (pyarrow.ArrowException, OSError, ValueError) as error:
        raise _damaged(path) from error
    if (positions := wanted.in_header(names)) is None:
        raise wanted.missing([names], path)
    for field in map(schema.field, positions):
        if pyarrow.types.is_nested(field.type):
            cause = f"its column {field.name} holds lists or records"
            raise InputError(path, cause, "export it as text")
    if wanted.optional is not None:
        chosen = {names[position] for position in wanted.find(names) if position is not None}
        names = [name for name in names if name in chosen]
    yield Grid(str(path), names, _rows(table, names, path))


def _rows(
    table: "pyarrow.parquet.ParquetFile", names: list[str], path: Path
) -> Iterator[NumberedRow]:
    import pyarrow

    try:
        number = 0
        for group in range(table.num_row_groups):
            size = _batch_rows(table.metadata.row_group(group), names, path)
            for batch in table.iter_batches(size, [group], names, use_threads=False):
                for values in zip(*(_values(batch.column(name)) for name in names), strict=True):
                    number += 1
                    yield number, [_cell(value, path) for value in values]
    except (pyarrow.ArrowException, OSError, ValueError, KeyError, OverflowError) as error:
        raise _damaged(path) from error


def _batch_rows(group: "pyarrow.parquet.RowGroupMetaData", names: list[str], path: Path) -> int:
    """How many rows can be read at once, even if each repeats one value that fills the group."""
    columns = map(group.column, range(group.num_columns))
    chunks = [
        chunk
        for chunk in columns
        if chunk.path_in_schema in names or chunk.path_in_schema.partition(".")[0] in names
    ]
    packed = sum(chunk.total_compressed_size for chunk in chunks)
    unpacked = sum(chunk.total_uncompressed_size for chunk in chunks)
    swelling = MAX_FORM_SWELLING if unpacked <= FORM_BYTES * group.num_rows else MAX_SWELLING
    if unpacked > max(MAX_SWOLLEN_BYTES, swelling * packed):
        cause = f"a row group unpacks to {unpacked >> 20:,} MiB, over {swelling} times its size"
        raise InputError(path, cause, "export it with smaller row groups")
    return int(min(_BATCH_ROWS, MAX_SWOLLEN_BYTES // 2 // max(unpacked, 1) + 1))


def _values(column: "pyarrow.Array") -> list[object]:
    import pyarrow

    # Python's dates hold neither nanoseconds nor every year.
    plain = column.cast(pyarrow.string()) if pyarrow.types.is_temporal(column.type) else column
    return list(plain.to_pylist())


def _cell(value: object, path: Path) -> str:
    if isinstance(value, bytes):
        return decode_western(value, path)
    return json.dumps(value, default=str) if isinstance(value, list | dict) else as_text(value)


def _damaged(path: Path) -> InputError:
    return InputError(path, "is a damaged Parquet file", "export it again")


log = logging.getLogger(__name__)

MAX_UNPACKED_BYTES = 512 << 20
MAX_SHEET_CELLS = 30_000_000
"""Rows times columns, up to the last filled cell. calamine holds 32 bytes for each."""

ZIP, OLD_OFFICE = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"
_SHEET = re.compile(r"xl/worksheets/[^/]+\.xml|content\.xml")
_FILLED_CELL = re.compile(rb'<(?:\w+:)?c [^<>]*?\br="([A-Z]{1,3})(\d{1,9})"[^<>]*+(?<!/)>(?!</)')
_READ_AS_EMPTY = {
    "errors such as #DIV/0!,": re.compile(rb"<v>#(?!N/A)[A-Z/0]+[!?]</v>"),
    "formulas that were never calculated,": re.compile(
        rb'<c r="\w+"(?: s="\d+")?><f>[^<]*</f><v ?(?:/>|></v>)'
    ),
    "cells merged over several rows, all but the first of": re.compile(rb'rows-spanned="(?!1")'),
}


def checked_bytes(file: io.BufferedReader, path: Path) -> bytes:
    """The whole file, unless it is past a limit."""
    import zipfile

    data = b"" if path.stat().st_size > MAX_UNPACKED_BYTES else file.read(MAX_UNPACKED_BYTES + 1)
    if not 0 < len(data) <= MAX_UNPACKED_BYTES:
        raise _workbook_too_large(path)
    if not data.startswith(ZIP):
        return data
    try:
        archive = zipfile.ZipFile(io.BytesIO(data))
        if sum(part.file_size for part in archive.infolist()) > MAX_UNPACKED_BYTES:
            raise _workbook_too_large(path)
        for name in filter(_SHEET.fullmatch, archive.namelist()):
            with archive.open(name) as sheet:
                _check_sheet(sheet, path)
    except InputError:
        raise
    except Exception as error:  # a damaged archive can fail anywhere in zipfile and its codecs
        raise no_workbook(path) from error
    return data


def _check_sheet(sheet: IO[bytes], path: Path) -> None:
    last_row, last_column, lost = 0, b"A", set[str]()
    while piece := sheet.read(1 << 22):
        lost.update(kind for kind, sign in _READ_AS_EMPTY.items() if sign.search(piece))
        if cells := _FILLED_CELL.findall(piece):
            columns = {last_column, *(column for column, _ in cells)}
            last_row, last_column = int(cells[-1][1]), max(columns, key=_column_number)
        if last_row * _column_number(last_column) > MAX_SHEET_CELLS:
            cause = f"a sheet reaches to column {last_column.decode()} and row {last_row}"
            raise InputError(path, cause, "delete stray cells outside the table, or save it as CSV")
    for kind in sorted(lost):
        log.warning("%s: has %s which are read as empty.", path, kind)


def _column_number(letters: bytes) -> int:
    return sum((letter - 64) * int(26**place) for place, letter in enumerate(letters[::-1]))


def _workbook_too_large(path: Path) -> InputError:
    cause = f"unpacks to more than the {MAX_UNPACKED_BYTES >> 20} MiB that a workbook may have"
    return InputError(path, cause, "save it as CSV")


def no_workbook(path: Path) -> InputError:
    remedy = "save it again without a password or stray cells, or as CSV"
    return InputError(path, "is no readable workbook", remedy)


MAX_MEMORY_BYTES = 1536 << 20
_FULL_CELL = 32_767  # characters; Excel cuts longer text without a word


def read_workbook(file: io.BufferedReader, path: Path, wanted: Wanted) -> Iterator[Grid]:
    """Each visible sheet that has the wanted columns."""
    tried, found = [], False
    with contextlib.closing(_all_rows(checked_bytes(file, path), path)) as all_rows:
        for sheet, group in itertools.groupby(all_rows, key=operator.itemgetter(0)):
            rows = ((number, list(map(as_text, values))) for _, number, values in group)
            for _, header in itertools.islice(rows, HEADER_WITHIN_ROWS):
                if positions := wanted.in_header(header):
                    found, place = True, f"{path}, sheet {sheet}" if sheet > 1 else str(path)
                    yield Grid(place, header, _noting_full_cells(rows, positions, place))
                    break
                tried.append(header)
    if not found:
        raise wanted.missing(tried, path)


def _noting_full_cells(
    rows: Iterator[tuple[int, list[str]]], positions: list[int], place: str
) -> Iterator[NumberedRow]:
    for number, cells in rows:
        if any(len(cells[position]) == _FULL_CELL for position in positions):
            log.warning(
                "%s, row %d: a text fills its cell, so Excel may have cut it.", place, number
            )
        yield number, cells


def _all_rows(data: bytes, path: Path) -> Generator[workbook_process.SheetRow, None, None]:
    command = [sys.executable, "-P", workbook_process.__file__, str(MAX_MEMORY_BYTES)]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL) as process:
        try:
            with contextlib.suppress(BrokenPipeError), cast(IO[bytes], process.stdin) as request:
                request.write(data)
            del data
            while (row := pickle.load(cast(IO[bytes], process.stdout))) is not None:
                yield row
        except (EOFError, pickle.UnpicklingError) as error:
            if process.wait() not in (-signal.SIGABRT, workbook_process.OUT_OF_MEMORY):
                raise no_workbook(path) from error
            cause = f"needs more than the {MAX_MEMORY_BYTES >> 20:,} MiB that a workbook may take"
            remedy = "delete stray cells outside the table, or save it as CSV"
            raise InputError(path, cause, remedy) from error
        finally:
            process.kill()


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


TableLike: TypeAlias = Union[PathLike, "pandas.DataFrame"]


def to_frame(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> "pandas.DataFrame":
    """The rows of a result as a DataFrame. pandas is slow to load, so it is loaded only here."""
    import pandas

    return pandas.DataFrame(list(rows), columns=list(columns))


def table_name(table: TableLike) -> str:
    """What a message calls the table."""
    return os.fspath(table) if isinstance(table, str | os.PathLike) else "the DataFrame"


def _frame_table(frame: "pandas.DataFrame", keys: Sequence[str]) -> Table:
    if any(name is not None for name in frame.index.names):
        frame = frame.reset_index()
    text = frame.astype(object).where(frame.notna(), None).map(as_text).to_csv(index=False)
    file: io.BufferedReader = io.BufferedReader(io.BytesIO(text.encode()))
    return _table(next(scan(file, Path(table_name(frame)), Wanted((tuple(keys),)))))


def read_table(source: TableLike, key: str, *other_keys: str) -> Table:
    """Read the table whose header is the first row with one of the keys.

    Column names come back as `column_name` gives them.
    """
    if not isinstance(source, str | os.PathLike):
        return _frame_table(source, (key, *other_keys))
    path = Path(source)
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
            if math.isfinite(version):
                check_version(path, version, FORMAT_VERSION)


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


_NEEDS_QUOTES = re.compile(f'[{DELIMITERS}"\r\n]')


def write_table(path: Path, columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Write UTF-8 CSV in which no text cell is a formula."""
    with atomic_text(path) as file:
        file.writelines(table_lines(columns, rows))


def table_lines(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> Iterator[str]:
    """The lines that `write_table` writes."""
    return (",".join(map(_written, row)) + "\n" for row in itertools.chain([columns], rows))


def _written(cell: object) -> str:
    """The csv module would leave bare the other delimiters, at which some spreadsheets split."""
    if not isinstance(cell, str):
        return "" if cell is None else str(cell)
    text = f"'{cell}" if FORMULA.match(cell) else cell
    return '"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text
