"""What the readers of notes share: the columns to read, and one note's values."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from histonote.errors import InputError
from histonote.tables import MissingColumnError
from histonote.tables.grid import Wanted

MAX_NOTE_CHARS = 16_000_000
"""About five thousand pages."""


class Columns(NamedTuple):
    """The names of the columns to read."""

    id: str
    text: str
    optional: tuple[str, ...] = ()

    @property
    def wanted(self) -> Wanted:
        return Wanted(((self.id,), (self.text,)), self.optional, verbatim=True)

    def explained(self, error: MissingColumnError) -> InputError:
        """With the options that mend it."""
        options = {self.id: "--id-column", self.text: "--text-column"}
        remedy = f"name the right one with {' and '.join(options[name] for name in error.absent)}"
        return InputError(error.source, error.cause, remedy)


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
