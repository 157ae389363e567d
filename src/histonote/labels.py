"""What is known about one label on one slide."""

import enum
import functools
import re
import unicodedata
from collections.abc import Iterable, Mapping


class Label(enum.IntEnum):
    """The values are those of a table's cells, and of the first paper's own files."""

    UNKNOWN = -1
    ABSENT = 0
    PRESENT = 1
    PREDOMINANT = 2

    @property
    def target(self) -> int:
        """What a model learns and is scored on: 1, 0, or -1 for unknown."""
        return min(self.value, 1)


_SPELLINGS = {
    Label.UNKNOWN: ("", "-1", "\N{MINUS SIGN}1", "unknown", "na", "n/a", "#n/a", "nan", "null"),
    Label.ABSENT: ("0", "absent", "no", "n", "false"),
    Label.PRESENT: ("1", "present", "yes", "y", "true"),
    Label.PREDOMINANT: ("2", "predominant"),
}
_BY_SPELLING = {word: label for label, words in _SPELLINGS.items() for word in words}


@functools.lru_cache(maxsize=256)
def parse_label(cell: str) -> Label | None:
    """The label that a cell spells, or None if it spells none. `1.0`, `1,0` and `1E+00` are 1."""
    cell = unicodedata.normalize("NFKC", cell).lower()
    return _BY_SPELLING.get(re.sub(r"(?<=\d)(?:[.,]0+)?(?:e[+-]?0+)?$", "", cell))


def as_cells(known: Mapping[str, Label], names: Iterable[str]) -> list[int | None]:
    """A table's cell for each of `names`. It is empty for a label that is not among the `known`."""
    return [int(known[name]) if name in known else None for name in names]
