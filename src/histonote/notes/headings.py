"""The data model: a heading, a section, and a note with its tree of sections."""

import bisect
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from operator import attrgetter
from typing import TYPE_CHECKING, NamedTuple

from histonote.io.tables import to_frame

if TYPE_CHECKING:
    import pandas

TITLE, SUBTITLE = 1, 2
UNCATEGORISED = "other"
"""The name, in `keep` and `drop`, of the sections that have no category."""
HEADING_FIELDS = ("start", "end", "level", "text", "category", "loinc")

# The numbering or markup that opens a heading's line: "## ", "2.1 ", "**", "<b>".
_LEAD_IN = re.compile(
    r"(?:\A|(?<=[\n\r\f]))(?:[^\w\n\r\f]|_|<\w{1,6}>|\d|(?:[IVX]{1,4}|[A-Za-z])[.)])*\Z"
)
_LEAD_IN_CHARS = 48
_START = attrgetter("start")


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
    """Such as "medications"; None if unknown. A subtitle without its own has its title's."""
    loinc: str | None = None
    """The category's LOINC code, where it has one."""

    def __reduce__(self) -> tuple[object, ...]:
        # Workers send millions of these, and a frozen dataclass pickles three times slower.
        return Heading, heading_values(self)


heading_values = attrgetter(*HEADING_FIELDS)


@dataclass(frozen=True, slots=True)
class Section:
    """A heading with the text under it. `note[start:end] == text`."""

    heading: Heading | None
    """None for the text before a note's first heading, and where a drug list cuts a section."""
    start: int
    end: int
    text: str = field(repr=False)
    subsections: tuple["Section", ...] = ()
    """One for each subtitle. They lie within `text`."""


@dataclass(frozen=True, slots=True)
class SectionedNote:
    """A note with its headings, as `sections` gives it."""

    id: str
    text: str
    """The whole note, unchanged, which all offsets refer to."""
    headings: tuple[Heading, ...]
    """In reading order, without those of the `dropped` sections."""
    dropped: tuple[Section, ...] = ()
    """The sections that `keep` or `drop` left out."""
    metadata: Mapping[str, str] = field(default_factory=dict, hash=False)
    """The note's `patient_id`, `site` and `split`, where its file has them."""
    kind: str | None = None
    """Such as "radiology" or "discharge_summary"; None if it cannot be told."""
    converted: bool = False
    """The text is not verbatim in its file, which is a PDF, say, or holds it in several rows."""

    def __repr__(self) -> str:
        return f"<SectionedNote {self.id!r}: {len(self.headings)} headings>"

    def to_frame(self) -> "pandas.DataFrame":
        """Return the headings, one a row."""
        return to_frame(HEADING_FIELDS, map(heading_values, self.headings))

    @property
    def sections(self) -> tuple[Section, ...]:
        """The tree of sections. With the `dropped` ones, their texts add up to the note's."""
        edges = [0, *(at for each in self.dropped for at in (each.start, each.end)), len(self.text)]
        return tuple(tree(self.text, self.headings, zip(edges[::2], edges[1::2], strict=True)))


def headings_of(sections: Iterable[Section]) -> tuple[Heading, ...]:
    parts = (part for section in sections for part in (section, *section.subsections))
    return tuple(part.heading for part in parts if part.heading)


def merged(first: Sequence[Span], others: Iterable[tuple[int, int, int]]) -> list[Span]:
    """Add to the sorted spans `first` those of `others` that overlap none of them."""
    starts, ends = [span.start for span in first], [span.end for span in first]
    apart = (
        Span(start, end, level)
        for start, end, level in others
        if bisect.bisect_right(ends, start) == bisect.bisect_left(starts, end)
    )
    return sorted([*first, *apart])


def tree(
    text: str, headings: Sequence[Heading], stretches: Iterable[tuple[int, int]]
) -> Iterator[Section]:
    """The sections within each stretch of the text. Subtitles before any title stand alone."""
    for start, end in stretches:
        first, after = (bisect.bisect_left(headings, at, key=_START) for at in (start, end))
        groups: list[list[Section]] = []
        under_title = False
        for section in cut(text, headings[first:after], start, end):
            level = section.heading and section.heading.level
            if under_title and level == SUBTITLE:
                groups[-1].append(section)
            else:
                groups.append([section])
                under_title = level == TITLE
        for top, *parts in groups:
            stop = parts[-1].end if parts else top.end
            yield Section(top.heading, top.start, stop, text[top.start : stop], tuple(parts))


def cut(text: str, headings: Sequence[Heading], start: int, end: int) -> Iterator[Section]:
    """`text[start:end]` in pieces, each from one heading of any level to the next."""
    above = None
    for heading in headings:
        stop = _section_start(text, heading, floor=above.end if above else start)
        if start < stop:
            yield Section(above, start, stop, text[start:stop])
        start, above = stop, heading
    if start < end:
        yield Section(above, start, end, text[start:end])


def _section_start(text: str, heading: Heading, floor: int) -> int:
    lead_in = _LEAD_IN.search(text, max(floor, heading.start - _LEAD_IN_CHARS), heading.start)
    return lead_in.start() if lead_in else heading.start
