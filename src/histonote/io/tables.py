"""Read and write tables. Cells are text, so the id 007 stays 007.

`scan` streams the rows below a header, and notes are read with it. `read_table` keeps the rows,
trimmed and by column name, for tables of labels and the like.
"""

import contextlib
import functools
import io
import itertools
import logging
import math
import os
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, TypeAlias, Union, cast

from histonote.errors import InputError
from histonote.io.storage import PathLike, as_path, atomic_text, check_version
from histonote.io.table_formats import (
    DELIMITERS,
    Grid,
    NumberedRow,
    Request,
    frame_grid,
    read_grids,
)
from histonote.io.text import open_stream

if TYPE_CHECKING:
    import pandas

log = logging.getLogger(__name__)

TableLike: TypeAlias = Union[PathLike, "pandas.DataFrame"]

FORMAT_VERSION = 1
"""Of every table that histonote writes. A later one will have the column `format_version`."""
MAX_CELLS = 30_000_000
"""The size limit of a table that is held in memory."""
MAX_ID_CHARS = 500
"""Far more than a file's name can have. A longer id is a report in the wrong column."""

FORMULA = re.compile(r"'*(?:[\t\r]|\s*[=+\-@\uff1d\uff0b\uff0d\uff20])")
"""The start of a cell that a spreadsheet would run.

Apostrophes before it are matched too, so that adding one on writing and taking one off on reading
always gives the cell back.
"""

_FORCED_TEXT = re.compile(r'="([^"]*)"')  # how exports keep a spreadsheet from making 7 of 007
_GAPS = re.compile(r"[\s_-]+")
_MISSING = frozenset({"", "-", "na", "n/a", "#n/a", "nan", "null", "none", "\\n"})
_TWO_WORDS = re.compile(r"[^\W\d_]{2}\W*\s\W*[^\W\d_]{2}")
_SHOWN_CHARS = 80
_NAME_CHARS = 200  # any cell may be tried as a name, and a note has megabytes


def trimmed(cell: str) -> str:
    """Without the spaces around it, and without what marks it as text for a spreadsheet."""
    cell = cell.strip().strip("\ufeff\u200b\0").strip()
    if cell[:1] not in ("=", "'"):
        return cell
    if forced := _FORCED_TEXT.fullmatch(cell):
        return forced[1]
    return cell[1:] if cell.startswith("'") and FORMULA.match(cell) else cell


def column_name(cell: str) -> str:
    """In lower case with underscores: "Slide ID" is `slide_id`."""
    return _GAPS.sub("_", trimmed(cell[:_NAME_CHARS]).lower())


def loose_name(cell: str) -> str:
    """What usual names are compared by: "Patient #", `PatientNo` and `patient_nbr` are one."""
    letters = re.sub(r"[\W_]+", "", column_name(cell).replace("#", "no"))
    return re.sub(r"(?<=.)(?:number|num|nbr|nr)$", "no", letters)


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


def id_key(text: str) -> str:
    """What ids are compared by.

    macOS stores "é" in file names as two code points. A name that is not UTF-8 becomes what a table
    holds of it.
    """
    if text.isascii():
        return text.strip()
    return unicodedata.normalize("NFC", text.strip().encode(errors="backslashreplace").decode())


def shown(cell: str) -> str:
    """A cell for a message: quoted if it is an id, a number or one word, and never if prose."""
    if len(cell) > _SHOWN_CHARS or _TWO_WORDS.search(cell):
        return f"a text of {len(cell):,} characters"
    return repr(cell)


_NAME = re.compile(r"(?=.{1,32}$)[^\W\d][\w.()%-]*(?: [\w.()%/#-]+){0,3}(?<!\.)")
_ID_NAME = re.compile(r"(?:\w+_)?(?:id|mrn)|(?:accession|file|slide)_?(?:name|no|number)?")
_USUAL_NAME = re.compile(
    r"(?:_?(?:case|note|report|document|doc|record|wsi|slide|file|full|free|final|clinical"
    r"|number|name|text|body|content|patient|label|split|train|val|test|(?:column|col|field)_?\d+))+"
)


class MissingColumnError(InputError):
    absent: Sequence[str] = ()
    """The first name of each required column that the likeliest header lacks."""
    first_row: Sequence[str] = ()
    """The first of the widest rows, as `column_name` gives it. It may name a patient."""


class EmptyTableError(InputError):
    pass


class Wanted(NamedTuple):
    """The columns that a table must have."""

    required: tuple[tuple[str, ...], ...]
    """For each, the names that it may have, in order of preference. The first holds the ids."""
    verbatim: bool = False
    """Every character of a cell counts, so spaces stay and a stray quote is a fault."""

    def find(self, header: Sequence[str]) -> list[int | None]:
        """Return the position of each column. Letter case and punctuation only break a tie."""
        places: dict[str, int] = {}
        for names in (header, map(column_name, header), map(loose_name, header)):
            for place, name in enumerate(names):
                places.setdefault(name, place)
        spellings = map(_spellings, self.required)
        return [next((places[n] for n in names if n in places), None) for names in spellings]

    def in_header(self, cells: Sequence[str]) -> list[int] | None:
        """Return the positions of the columns, or None if `cells` lack one."""
        positions = [position for position in self.find(cells) if position is not None]
        return positions if len(positions) == len(self.required) else None

    def missing(self, rows: Iterable[Sequence[str]], source: Path | str) -> InputError:
        """Explain that none of a file's first `rows` is the header."""
        filled = [row for row in rows if any(map(str.strip, row))]
        if not filled:
            return EmptyTableError(source, "is empty", "export it again")
        headers = [row for row in filled if self._is_header(row, first=row is filled[0])]
        header = max(headers, key=_filled_cells, default=())
        pairs = zip(self.required, self.find(header), strict=True)
        absent = [names[0] for names, position in pairs if position is None]
        cause = f"has no {' or '.join(absent)} column (found {listed(header)})"
        error = MissingColumnError(source, cause, f"name the id column {self.required[0][0]}")
        error.absent = absent
        widest = max(map(_filled_cells, filled))  # pandas gives its index no name
        first = next(row for row in filled if _filled_cells(row) >= widest - (widest > 2))
        error.first_row = [name for name in map(column_name, first) if name]
        return error

    def _is_header(self, row: Sequence[str], first: bool) -> bool:
        """Only a row that is surely a header may be quoted: any other can name a patient."""
        if {column_name(names[0]) for names in self.required} & set(map(column_name, row)):
            return True
        cells = [cell for cell in map(str.strip, row) if cell and not cell.startswith("Unnamed: ")]
        names = list(map(column_name, cells))
        usual = sum(bool(_USUAL_NAME.fullmatch(name)) for name in names)
        known = any(map(_ID_NAME.fullmatch, names)) or (first and 2 * usual >= len(names))
        return known and all(map(_NAME.fullmatch, cells))


@functools.lru_cache(maxsize=64)
def _spellings(names: tuple[str, ...]) -> list[str]:
    return [each for n in names for each in (n, column_name(n), loose_name(n) or n)]


def _filled_cells(row: Sequence[str]) -> int:
    return sum(map(bool, row))


def listed(header: Iterable[str]) -> str:
    """For a message: the first cells of a header that read like names, and not like sentences."""
    return (
        ", ".join(list(filter(_NAME.fullmatch, map(str.strip, header)))[:20]) or "no column names"
    )


def scan(file: io.BufferedReader, source: Path | str, wanted: Wanted) -> Iterator[Grid]:
    """Yield the file's table, or one for each sheet. Read each before taking the next.

    The header is the first row that has the wanted columns. Empty rows and repeats of the header
    are left out.
    """
    tried: list[list[str]] = []

    def locate(cells: list[str]) -> list[int] | None:
        tried.append(cells)
        return wanted.in_header(cells)

    found = False
    for grid in read_grids(file, Request(str(source), locate, wanted.verbatim)):
        found = True
        yield _tidied(grid, wanted)
    if not found:
        raise wanted.missing(tried, source)


def scan_frame(frame: "pandas.DataFrame", wanted: Wanted) -> Grid:
    """`scan` for a DataFrame. Its rows are numbered by position, from 0."""
    grid = frame_grid(frame, table_name(frame))
    if not wanted.in_header(grid.header):
        raise wanted.missing([grid.header], grid.place)
    return _tidied(grid, wanted)


def _tidied(grid: Grid, wanted: Wanted) -> Grid:
    positions = wanted.in_header(grid.header) or []
    for name in (grid.header[position] for position in positions):
        if grid.header.count(name) > 1:
            raise _named_twice(grid.place, name)
    whole = _with_whole_header(grid, positions)
    return whole._replace(rows=_data_rows(whole, wanted))


def _named_twice(place: Path | str, name: str) -> InputError:
    return InputError(place, f"has two columns named {name[:40]}", "rename or remove one")


def _with_copies_numbered(names: Iterable[str]) -> Iterator[str]:
    seen = Counter[str]()
    for name in names:
        seen[name] += 1
        yield f"{name}_(copy_{seen[name]})" if name and seen[name] > 1 else name


def check_named_once(names: Iterable[str], header: Collection[str], place: Path | str) -> None:
    """Refuse to use a column if another one had its name. See `read_table`."""
    for name in names:
        if f"{name}_(copy_2)" in header:
            raise _named_twice(place, name)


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


def _data_rows(grid: Grid, wanted: Wanted) -> Iterator[NumberedRow]:
    """Tables that were joined end to end keep their headers, which must agree."""

    def plain(cell: str) -> str:  # after a byte order mark, quotes are not read as quotes
        return column_name(cell.strip('\ufeff"'))

    header = list(map(plain, grid.header[: grid.width]))
    known = set(header)
    for number, cells in grid.rows:
        if isinstance(cells, list):
            if not any(cell.strip(" \t\r\n\0\x1a\ufeff\xa0") for cell in cells):
                continue
            if plain(cells[0]) in known:
                names = list(map(plain, cells))
                if names[: len(header)] == header:
                    continue
                if wanted.in_header(names) and len(known.intersection(filter(None, names))) > 1:
                    cause = "is a second header, with other columns or in another order"
                    raise InputError(f"{grid.place}, row {number}", cause, "save the tables apart")
        yield number, cells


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


def to_frame(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> "pandas.DataFrame":
    """The rows of a result as a DataFrame. pandas is slow to load, so it is loaded only here."""
    import pandas

    return pandas.DataFrame(list(rows), columns=list(columns))


def as_tables(
    tables: TableLike | Iterable[TableLike], may_be_new: bool = True
) -> list[Union[Path, "pandas.DataFrame"]]:
    """Return one table or several as a list of paths and DataFrames. See `as_path`."""
    is_one = isinstance(tables, str | os.PathLike) or hasattr(tables, "columns")
    items = cast(Iterable[TableLike], [tables] if is_one else tables)
    return [
        each if hasattr(each, "columns") else as_path(each, may_be_new=may_be_new) for each in items
    ]


def table_name(table: TableLike) -> str:
    """What a message calls the table."""
    return os.fspath(table) if isinstance(table, str | os.PathLike) else "the DataFrame"


def read_table(source: TableLike, key: str, *other_keys: str, copies: bool = False) -> Table:
    """Read the table whose header is the first row that has one of the keys.

    Column names come back as `column_name` gives them.

    Args:
        copies: Let columns share a name, as a second `date` becomes `date_(copy_2)`. The caller
            must then `check_named_once` each column that it uses.
    """
    wanted = Wanted(((key, *other_keys),))
    if isinstance(source, str | os.PathLike):
        with open_stream(path := as_path(source, may_be_new=False)) as file:
            grids = scan(file, path, wanted)
            table = _table(next(grids))
            _check_other_sheets(table, grids)
    else:
        table = _table(scan_frame(source, wanted))
    check_named_once(() if copies else table.columns, table.columns, table.place)
    if "format_version" in table.columns:
        for row in table.rows:
            check_version(table.place, row.cells["format_version"], FORMAT_VERSION)
    keys = _spellings(wanted.required[0])
    ids = [name for name in table.columns if loose_name(name) in keys or _ID_NAME.fullmatch(name)]
    for name in ids:
        _restore_ids(table, name)
    return _without_total(table, ids)


def _table(grid: Grid) -> Table:
    header, width = list(_with_copies_numbered(map(column_name, grid.header))), grid.width
    columns = tuple(filter(None, header))
    rows: list[Row] = []
    for number, raw in grid.rows:
        if isinstance(raw, InputError):
            raise raw  # the lost row could be a test patient's
        if len(rows) * len(header) >= MAX_CELLS:
            cause = f"has more than the {MAX_CELLS:,} cells that a table may have"
            raise InputError(grid.place, cause, "keep only the rows and columns that you need")
        cells = list(map(trimmed, raw))
        named = dict(itertools.zip_longest(header, cells[: len(header)], fillvalue=""))
        named.pop("", None)
        overflow = tuple(cells[len(header) :])
        rows.append(Row(number, named, overflow, len(cells) < width or any(overflow)))
    return Table(grid.place, columns, tuple(rows))


def _check_other_sheets(table: Table, grids: Iterator[Grid]) -> None:
    """Sheets with the same columns may be more rows, the test set or an old copy."""
    others: list[Table] = []
    with contextlib.suppress(InputError):  # a later sheet's fault is not this table's
        others.extend(map(_table, grids))
    for other in others:
        if other.columns == table.columns and other.rows not in (table.rows, ()):
            cause = "has the same columns as an earlier sheet, and other rows"
            raise InputError(other.place, cause, "put all rows on one sheet, or hide this one")
        log.warning("%s: is not read, as an earlier sheet has the table.", other.place)


ROUNDED_ID = re.compile(r"\d[.,]\d+[Ee]\+\d+")
"""What a spreadsheet makes of a long number, such as 1.23457E+11. Two ids may have become one."""
_DECIMAL = re.compile(r"\d+[.,]\d+")
_MONTH = "(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)"
_DATE = re.compile(rf"\d\d?-{_MONTH}(?:-\d+)?|{_MONTH}-\d\d|\d{{4}}-[01]\d-[0-3]\d")
_CONVERTED = re.compile("|".join(each.pattern for each in (ROUNDED_ID, _DECIMAL, _DATE)))


def rounded_id(source: str, column: str) -> InputError:
    cause = f"a spreadsheet has rounded its {column} to a form such as 1.23457E+11"
    return InputError(source, cause, "export the table again, with that column as text")


def _restore_ids(table: Table, column: str) -> None:
    """pandas writes the id 1001 as 1001.0 where another is missing. Beside an id 7.1, 7.0 stays."""
    converted = [row for row in table.rows if _CONVERTED.fullmatch(row.cells[column])]
    for row in converted:
        if ROUNDED_ID.fullmatch(row.cells[column]):
            raise rounded_id(f"{table.place}, row {row.number}", column)
    decimals = [row.cells for row in converted if _DECIMAL.fullmatch(row.cells[column])]
    if all(cells[column].endswith((".0", ",0")) for cells in decimals):
        for cells in decimals:
            cells[column] = cells[column][:-2]
    if date := next((row for row in converted if _DATE.fullmatch(row.cells[column])), None):
        message = "%s, row %d: its %s looks like a date; if a spreadsheet made it one, correct it."
        log.warning(message, table.place, date.number, column)


def _without_total(table: Table, ids: list[str]) -> Table:
    if not table.rows:
        return table
    last = table.rows[-1]
    words = {
        name: cell for name, cell in last.cells.items() if cell and math.isnan(parse_number(cell))
    }
    totals = ("total", "totals", "grand total", "sum")
    if len(words) != 1 or not any(keyword(words.get(name, "")) in totals for name in ids):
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
