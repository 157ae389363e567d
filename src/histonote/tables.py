"""The one reader and the one writer of tables. Cells are text, so the id 007 stays 007."""

import csv
import io
import itertools
import re
import unicodedata
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from histonote.decoding import decode
from histonote.errors import InputError
from histonote.files import atomic_text, read_bytes

if TYPE_CHECKING:
    import zipfile

DELIMITERS = ",;\t|"
HEADER_WITHIN_ROWS = 30
MAX_UNPACKED_BYTES = 1 << 30
MAX_SHEET_CELLS = 30_000_000
"""Rows times columns, up to the last filled cell. The reader holds 32 bytes for each."""

_ZIP, _OLD_OFFICE = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"
_FILLED_CELL = re.compile(rb'<(?:\w+:)?c [^>]*?\br="([A-Z]{1,3})(\d+)"[^>]*(?<!/)>')
# A spreadsheet runs a cell that starts with one of these. Apostrophes before it are matched too,
# so that adding one on writing and taking one off on reading always gives the cell back.
_FORMULA = re.compile(r"'*(?:[\t\r]|\s*[=+\-@\uff1d\uff0b\uff0d\uff20])")
_FORCED_TEXT = re.compile(r'="([^"]*)"')  # how exports keep a spreadsheet from making 7 of 007
_NEEDS_QUOTES = re.compile(f'[{DELIMITERS}"\r\n]')

Grid = Iterable[list[str]]


class MissingColumnError(InputError):
    found: Sequence[str] = ()
    """The names in the likeliest header."""


@dataclass(frozen=True)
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
    path: Path
    columns: tuple[str, ...]
    rows: tuple[Row, ...]

    def error(self, row: Row, cause: str, remedy: str) -> InputError:
        return InputError(f"{self.path}, row {row.number}", cause, remedy)

    def check_fit(self, row: Row) -> None:
        if row.misfit:
            cause = "its cells do not line up with the header"
            raise self.error(row, cause, "look for a stray or missing separator")


def read_table(path: Path, key: str, *other_keys: str) -> Table:
    """Read delimited text or a workbook, whose header is the first row with one of the keys.

    Column names come back as `column_name` gives them.
    """
    data, keys = read_bytes(path), {key, *other_keys}
    grids = (
        _sheets(data, path) if data.startswith((_ZIP, _OLD_OFFICE)) else _splits(data, path, keys)
    )
    found: list[str] = []
    for grid in grids:
        rows = enumerate(grid, start=1)
        for _, cells in itertools.islice(rows, HEADER_WITHIN_ROWS):
            names = [column_name(cell) for cell in cells]
            if keys.intersection(names):
                return _table(path, names, rows)
            found = max(found, [name for name in names if name and not name.isdigit()], key=len)
    if not found:
        raise InputError(path, "is empty", f"give a table with a {key} column")
    # Only short names are shown: a file that is no table may hold a patient's report.
    shown = ", ".join(name for name in found[:12] if len(name) <= 24) or "no column names"
    error = MissingColumnError(
        path, f"has no {key} column (found {shown})", f"name the id column {key}"
    )
    error.found = found
    raise error


def _table(path: Path, header: list[str], body: Iterator[tuple[int, list[str]]]) -> Table:
    columns = tuple(name for name in header if name)
    if repeated := sorted({name for name in columns if columns.count(name) > 1}):
        raise InputError(path, f"has two columns named {repeated[0]}", "rename or remove one")
    width = max(index for index, name in enumerate(header, start=1) if name)
    rows = []
    for number, raw in body:
        cells = [_clean(cell) for cell in raw]
        if not any(cells) or all(map(_repeats, cells, header)):
            continue
        pairs = itertools.zip_longest(header, cells, fillvalue="")
        overflow = tuple(cells[len(header) :])
        misfit = len(cells) < width or any(overflow)
        rows.append(Row(number, {name: cell for name, cell in pairs if name}, overflow, misfit))
    return Table(path, columns, tuple(rows))


def _repeats(cell: str, name: str) -> bool:
    """Tables joined end to end keep their headers."""
    return column_name(cell) == name


def _splits(data: bytes, path: Path, keys: Collection[str]) -> Iterator[Grid]:
    """The text split by each delimiter in turn, those of the likely header first."""
    text = decode(data, path).rstrip("\x1a")  # the DOS end-of-file mark
    lines = text[:65536].splitlines()[:HEADER_WITHIN_ROWS]
    header = next((line for line in lines if any(key in column_name(line) for key in keys)), "")
    for delimiter in sorted(DELIMITERS, key=header.count, reverse=True):
        yield _split(text, delimiter, path)


def _split(text: str, delimiter: str, path: Path) -> Grid:
    # The blank line that is added comes back as an empty row, unless an open quote swallows it.
    lines = io.StringIO(text + "\n\n\n", newline="")
    number, cells = 0, list[str]()
    try:
        for cells in csv.reader(lines, delimiter=delimiter, skipinitialspace=True):
            number += 1
            yield cells
    except csv.Error as error:
        source = f"{path}, row {number + 1}"
        raise InputError(source, f"is no table ({error})", "look for an unclosed quote") from error
    if cells:
        raise InputError(f"{path}, row {number}", "a quote is never closed", "close or remove it")


def sheets(path: Path) -> Iterator[Grid]:
    """Each sheet of a workbook, with its cells as they were typed."""
    return _sheets(read_bytes(path), path)


def _sheets(data: bytes, path: Path) -> Iterator[Grid]:
    import zipfile

    from python_calamine import CalamineWorkbook

    try:
        if data.startswith(_ZIP):
            _check_size(zipfile.ZipFile(io.BytesIO(data)), path)
        workbook = CalamineWorkbook.from_filelike(io.BytesIO(data))
        for name in workbook.sheet_names:
            rows = workbook.get_sheet_by_name(name).to_python(skip_empty_area=False)
            yield ([_as_typed(value) for value in row] for row in rows)
    except InputError:
        raise
    except Exception as error:  # a damaged archive can fail anywhere in zipfile or in calamine
        remedy = "save it again without a password, or as CSV"
        raise InputError(path, "is no readable workbook", remedy) from error


def _check_size(archive: "zipfile.ZipFile", path: Path) -> None:
    if (size := sum(part.file_size for part in archive.infolist())) > MAX_UNPACKED_BYTES:
        cause = f"unpacks to {size >> 20} MiB, and the limit is {MAX_UNPACKED_BYTES >> 20} MiB"
        raise InputError(path, cause, "save it as CSV")
    for name in filter(re.compile(r"xl/worksheets/[^/]+\.xml").fullmatch, archive.namelist()):
        last_row, letters = 0, {b"A"}
        with archive.open(name) as sheet:
            while piece := sheet.read(1 << 22):
                cells = _FILLED_CELL.findall(piece)
                letters.update(column for column, _ in cells)
                last_row = int(cells[-1][1]) if cells else last_row
        last_column = max(letters, key=lambda column: (len(column), column))
        width = sum((letter - 64) * 26**place for place, letter in enumerate(last_column[::-1]))
        if last_row * width > MAX_SHEET_CELLS:
            cause = f"a sheet reaches to column {last_column.decode()} and row {last_row}"
            raise InputError(path, cause, "delete stray cells outside the table, or save it as CSV")


def _as_typed(value: object) -> str:
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def column_name(cell: str) -> str:
    """In lower case with underscores: "Slide ID" is `slide_id`."""
    return re.sub(r"[\s_-]+", "_", _clean(cell).lower())


def _clean(cell: str) -> str:
    cell = cell.strip().strip("\ufeff\u200b\0").strip()
    if cell.startswith("=") and (forced := _FORCED_TEXT.fullmatch(cell)):
        return forced[1]
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell


def id_key(text: str) -> str:
    """What ids are compared by.

    macOS stores "é" in file names as two code points. A name that is not UTF-8 becomes what a table
    holds of it.
    """
    return unicodedata.normalize("NFC", text.strip().encode(errors="backslashreplace").decode())


def write_table(path: Path, columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Write UTF-8 CSV in which no text cell is a formula."""
    with atomic_text(path) as file:
        for row in itertools.chain([columns], rows):
            file.write(",".join(map(_written, row)) + "\n")


def _written(cell: object) -> str:
    """The csv module would leave bare the other delimiters, at which some spreadsheets split."""
    if not isinstance(cell, str):
        return "" if cell is None else str(cell)
    text = f"'{cell}" if _FORMULA.match(cell) else cell
    return '"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text
