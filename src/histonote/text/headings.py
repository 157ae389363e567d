"""A heading, a note with its headings, and the tree of sections that they make."""

import bisect
import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

TITLE, SUBTITLE = 1, 2
UNCATEGORISED = "other"
"""What a selection calls the sections that have no category."""

# The numbering or markup that opens a heading's line: "## ", "2.1 ", "**", "<b>".
_LEAD_IN = re.compile(
    r"(?:\A|(?<=[\n\r\f]))(?:[^\w\n\r\f]|_|<\w{1,6}>|\d|(?:[IVX]{1,4}|[A-Za-z])[.)])*\Z"
)
_LEAD_IN_CHARS = 48


class Span(NamedTuple):
    """Where a heading is, and its level."""

    start: int
    end: int
    level: int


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
    loinc: str | None = None
    """The category's LOINC code, where it has one."""

    def __reduce__(self) -> tuple[object, ...]:
        # Workers send millions of these, and a frozen dataclass's own way is three times slower.
        return Heading, (self.start, self.end, self.level, self.text, self.category, self.loinc)


@dataclass(frozen=True, slots=True)
class Section:
    """A heading with all that stands under it. `note[start:end] == text`."""

    heading: Heading | None
    """None for the text before a note's first heading."""
    start: int
    end: int
    text: str
    subsections: tuple["Section", ...] = ()


@dataclass(frozen=True, slots=True)
class SectionedNote:
    id: str
    text: str
    """The whole note, unchanged, which all offsets refer to."""
    headings: tuple[Heading, ...]
    _selected: tuple[Section, ...] | None = None

    @property
    def sections(self) -> tuple[Section, ...]:
        """The tree of sections. Unless some were dropped, their texts add up to the note's."""
        return _tree(self.text, self.headings) if self._selected is None else self._selected


def merged(first: Sequence[Span], others: Iterable[tuple[int, int, int]]) -> list[Span]:
    """All of `first`, which are in order, with those of `others` that overlap none of them."""
    starts, ends = [span.start for span in first], [span.end for span in first]
    apart = (
        Span(start, end, level)
        for start, end, level in others
        if bisect.bisect_right(ends, start) == bisect.bisect_left(starts, end)
    )
    return sorted([*first, *apart])


def select(note: SectionedNote, keep: Collection[str], drop: Collection[str]) -> SectionedNote:
    """The note with its sections of the categories `keep` (all, if empty), less those of `drop`."""
    kept: list[Section] = []
    headings: list[Heading] = []
    starts = [heading.start for heading in note.headings]
    for section in note.sections:
        category = (section.heading and section.heading.category) or UNCATEGORISED
        if category not in drop and (category in keep or not keep):
            kept.append(section)
            first, last = (bisect.bisect_left(starts, at) for at in (section.start, section.end))
            headings += note.headings[first:last]
    return replace(note, headings=tuple(headings), _selected=tuple(kept))


def _tree(text: str, headings: tuple[Heading, ...]) -> tuple[Section, ...]:
    floors = [0, *(heading.end for heading in headings)]
    starts = [_section_start(text, *pair) for pair in zip(headings, floors, strict=False)]
    edges = [*starts, len(text)]
    groups = [[Section(None, 0, edges[0], text[: edges[0]])]] if edges[0] else []
    under_title = False
    for heading, start, end in zip(headings, starts, edges[1:], strict=True):
        if heading.level == TITLE or not under_title:
            groups.append([])
            under_title = heading.level == TITLE
        groups[-1].append(Section(heading, start, end, text[start:end]))
    return tuple(
        Section(top.heading, top.start, end, text[top.start : end], tuple(parts))
        for top, *parts in groups
        for end in [(parts or [top])[-1].end]
    )


def _section_start(text: str, heading: Heading, floor: int) -> int:
    lead_in = _LEAD_IN.search(text, max(floor, heading.start - _LEAD_IN_CHARS), heading.start)
    return lead_in.start() if lead_in else heading.start
