"""From a tagger's words back to spans of the unchanged note."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from histonote.text.headings import Span

Tagger = Callable[[Sequence[str]], list[list[Span]]]
"""Gives the headings of each text, in reading order and without overlaps."""

_PART_CHARS, _CONTEXT_CHARS = 20_000, 2_000
LETTER = r"(?:[^\W_]|[\u0300-\u036f])"
_PHRASE = re.compile(rf"[^\W_](?:[^:\uff1a]*{LETTER})?")
_CLOSERS = {"(": re.compile(r"\.? ?\)"), "[": re.compile(r"\**\]")}


class Part(NamedTuple):
    """A stretch of a note that is small enough to tag at once."""

    text: str
    offset: int
    own: range
    """Where in the note the headings start that this part decides. The rest is context."""


def parts(note: str) -> Iterator[Part]:
    for start in range(0, len(note), _PART_CHARS):
        offset, end = max(0, start - _CONTEXT_CHARS), start + _PART_CHARS
        yield Part(note[offset : end + _CONTEXT_CHARS], offset, range(start, end))


def phrases(text: str, start: int, end: int, level: int) -> Iterator[Span]:
    """The headings in a run of tagged words: each ends at a colon, and has no markup around it."""
    return (Span(*phrase.span(), level) for phrase in _PHRASE.finditer(text, start, end))


def extend(headings: list[Span], part: Part, found: Iterable[Span]) -> None:
    """Add what was `found` in a part to its note's `headings`."""
    for start, end, level in found:
        span = Span(part.offset + start, part.offset + _closed(part.text, start, end), level)
        if span.start in part.own and (not headings or headings[-1].end <= span.start):
            headings.append(span)


def _closed(text: str, start: int, end: int) -> int:
    """Taggers mark words, so "Specimen(s" still lacks its bracket."""
    for opener, closer in _CLOSERS.items():
        opened = text.rfind(opener, start, end)
        if opened >= 0 and not closer.search(text, opened, end):
            match = closer.match(text, end)
            end = match.end() if match else end
    return end
