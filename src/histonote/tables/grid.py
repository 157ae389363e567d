"""What the readers of all formats share: the columns to look for, and the rows that they find."""

import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from histonote.errors import InputError
from histonote.tables.cells import column_name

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
