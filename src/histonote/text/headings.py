"""A heading, and a note with its headings."""

from dataclasses import dataclass

TITLE, SUBTITLE = 1, 2


@dataclass(frozen=True, slots=True)
class Heading:
    """`note[start:end] == text`, in code points. The span has no colon, numbering or markup."""

    start: int
    end: int
    level: int
    """1 for a title, 2 for a subtitle."""
    text: str
    category: str | None
    """Such as "medications"; None for an unknown title. A subtitle has its title's."""


@dataclass(frozen=True, slots=True)
class SectionedNote:
    id: str
    text: str
    headings: tuple[Heading, ...]
