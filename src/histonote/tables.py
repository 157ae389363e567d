"""The one reader and the one writer of tables. Cells are text, so the id 007 stays 007."""

import csv
import io
import itertools
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from histonote.decoding import decode
from histonote.errors import InputError
from histonote.files import atomic_text, read_bytes

_DELIMITERS = ",;\t|"
_HEADER_WITHIN_ROWS = 30
_WORKBOOK_SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
# A spreadsheet runs a cell that starts with one of these. Apostrophes before it are matched too,
# so that adding one on writing and taking one off on reading always gives the cell back.
_FORMULA = re.compile(r"'*[=+\-@\t\r]")

_Grid = Iterable[list[str]]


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


def read_table(path: Path, key: str) -> Table:
    """Read delimited text or a workbook, whose header is the first row with the column `key`.

    Column names come back in lower case with underscores: "Slide ID" is `slide_id`.
    """
    data = read_bytes(path)
    grids = _sheets(data, path) if data.startswith(_WORKBOOK_SIGNATURES) else _splits(data, path)
    found: list[str] = []
    for grid in grids:
        rows = enumerate(grid, start=1)
        for _, cells in itertools.islice(rows, _HEADER_WITHIN_ROWS):
            names = [_column_name(cell) for cell in cells]
            if key in names:
                return _table(path, names, rows)
            found = max(found, [name for name in names if name], key=len)
    if not found:
        raise InputError(path, "is empty", f"give a table with a {key} column")
    # Only short names are shown: a file that is no table may hold a patient's report.
    shown = ", ".join(name for name in found[:12] if len(name) <= 24) or "no column names"
    raise InputError(path, f"has no {key} column (found {shown})", f"name the id column {key}")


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
    return _column_name(cell) == name


def _splits(data: bytes, path: Path) -> Iterator[_Grid]:
    """The text split by each delimiter in turn."""
    text = decode(data, path).rstrip("\x1a")  # the DOS end-of-file mark
    for delimiter in sorted(_DELIMITERS, key=text[:4096].count, reverse=True):
        yield _split(text, delimiter, path)


def _split(text: str, delimiter: str, path: Path) -> _Grid:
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


def _sheets(data: bytes, path: Path) -> Iterator[_Grid]:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        workbook = CalamineWorkbook.from_filelike(io.BytesIO(data))
        for name in workbook.sheet_names:
            rows = workbook.get_sheet_by_name(name).to_python(skip_empty_area=False)
            yield [[_as_typed(value) for value in row] for row in rows]
    except CalamineError as error:
        raise InputError(path, "is no readable workbook", "save it again, or as CSV") from error


def _as_typed(value: object) -> str:
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def _column_name(cell: str) -> str:
    return re.sub(r"[\s_-]+", "_", _clean(cell).lower())


def _clean(cell: str) -> str:
    cell = cell.strip().strip("\ufeff\u200b\0").strip()
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell


def id_key(text: str) -> str:
    """What ids are compared by. macOS stores "é" in file names as two code points."""
    return unicodedata.normalize("NFC", text.strip())


def write_table(path: Path, columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Write UTF-8 CSV in which no text cell is a formula."""
    with atomic_text(path) as file:
        writer = csv.writer(file, lineterminator="\n")
        for row in itertools.chain([columns], rows):
            writer.writerow(
                f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell
                for cell in row
            )
