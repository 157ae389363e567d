"""What the readers share: a row's fields, and how the wanted columns are found."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from histonote.errors import InputError
from histonote.tables import column_name

MAX_NOTE_CHARS = 16_000_000
"""About five thousand pages."""
MAX_NOTE_BYTES = 6 * MAX_NOTE_CHARS  # JSON may spell a character with six


class Columns(NamedTuple):
    """The names of the columns to read."""

    id: str
    text: str
    optional: tuple[str, ...] = ()

    def find(self, names: Sequence[str]) -> list[int | None]:
        """The position among `names` of each. Letter case and spacing matter only in a tie."""
        plain = [column_name(name[:200]) for name in names]
        return [
            names.index(name) if name in names else _position(column_name(name), plain)
            for name in (self.id, self.text, *self.optional)
        ]

    def in_header(self, names: Sequence[str], source: Path | str) -> list[int | None] | None:
        """`find`, or None if `names` lack the id or the text."""
        positions = self.find(names)
        if None in positions[:2]:
            return None
        for name in (self.id, self.text):
            if names.count(name) > 1:
                raise InputError(source, f"has two columns named {name}", "rename or remove one")
        return positions

    def missing(self, names: Sequence[str], source: Path | str, noun: str = "column") -> InputError:
        options = zip(("--id-column", "--text-column"), self, self.find(names), strict=False)
        absent = {option: str(name) for option, name, position in options if position is None}
        # Only short names are shown: a file that is no table may hold a patient's report.
        shown = ", ".join([name for name in names if 0 < len(name) <= 32][:20]) or "no names"
        cause = f"has no {noun} {' or '.join(absent.values())} (found {shown})"
        return InputError(source, cause, f"name the right one with {' and '.join(absent)}")

    def likeliest_header(self, rows: Iterable[Sequence[str]]) -> Sequence[str]:
        """Of a table's first rows, the one to show when none has the wanted names."""

        def likeness(row: Sequence[str]) -> tuple[bool, bool]:
            return self.find(row)[:2] != [None, None], sum(map(bool, row)) > 1

        return max(rows, key=likeness, default=())


def _position(name: str, names: list[str]) -> int | None:
    return names.index(name) if name in names else None


class Record(NamedTuple):
    source: str
    """The file and the row, for messages."""
    values: Sequence[object]
    """One for each of the `Columns`; None where the file lacks an optional one."""


def pick(cells: Sequence[object], positions: Iterable[int | None]) -> list[object]:
    return [None if position is None else cells[position] for position in positions]


def no_notes(path: Path) -> InputError:
    return InputError(path, "the file holds no notes", "export it again")


def too_long(source: Path | str) -> InputError:
    cause = f"is longer than the {MAX_NOTE_CHARS:,} characters that a note may have"
    return InputError(source, cause, "split it into its notes")
