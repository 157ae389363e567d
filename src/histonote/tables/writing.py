"""Writing tables that spreadsheets open safely and `read_table` reads back unchanged."""

import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from histonote.files import atomic_text
from histonote.tables.cells import FORMULA
from histonote.tables.delimited import DELIMITERS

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
