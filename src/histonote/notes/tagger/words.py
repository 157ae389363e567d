"""What both taggers share: the gaps between words, a long note's parts, and a heading's edges."""

import functools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from histonote.notes.headings import Span

_BREAK = re.compile(r"\r\n|[\n\r\v\f\x85\u2028\u2029]")
_PLAIN = str.maketrans(
    dict.fromkeys("\xa0\u2002\u2003\u2009\u202f\u3000", " ")
    | dict.fromkeys("\u200b\u200c\u200d\u2060\ufeff\xad", "")
    | dict.fromkeys("\u2010\u2011\u2013\u2014", "-")
    | dict.fromkeys('\u2018\u2019\u201c\u201d"', "'")
    | {"\uff1a": ":", "!": "?", "{": "[", "}": "]", "\\": "/", "~": "=", "+": "&"}
)
_PAUSE = re.compile(r"[.;?]\W*\s|[:\t*#=_|\[\]<>]|  |- | -")
_MARKS = ("", *":.,;-/()[]<>*_=#&'?|", "##", "###", "**", "__", "--", "==", "..")
_MARK = {mark: number for number, mark in enumerate(_MARKS)}
_OTHER_MARK = len(_MARKS)  # such as a bullet or an emoji
_KINDS = _OTHER_MARK + 1


class Gap(NamedTuple):
    """What stands between two words, as small numbers."""

    breaks: int
    """0 within a line, 1 at a line break, 2 at a blank line."""
    spacing: int
    """The break with the width of the space or indentation."""
    first_mark: int
    last_mark: int
    """The punctuation that closes the word before."""
    opening: int
    """The punctuation that leads to the next word, such as a bullet."""
    underline: int
    pause: int
    """0 within a phrase, 1 at its end, 2 at a colon."""


GAP_SIZES = Gap(3, 12, _KINDS, _KINDS, _KINDS, _KINDS, 3)
"""How many values each field has. A change here needs a new format version of both taggers."""


@functools.lru_cache(maxsize=4096)
def describe(gap: str) -> Gap:
    first, *others = _BREAK.split(gap.translate(_PLAIN))
    breaks = min(len(others), 2)
    if others:
        closing, opening = first, others[-1]
        space = opening[: len(opening) - len(opening.lstrip())]
    else:
        closing, opening = first, first.split()[-1] if " " in first.strip() else ""
        space = "".join(char for char in first if char.isspace())
    width = 3 if "\t" in space else min(len(space), 2)
    closing = "".join(closing.split())
    pause = 2 if ":" in closing else int(bool(others or _PAUSE.search(first)))
    return Gap(
        breaks,
        spacing=4 * breaks + width,
        first_mark=_mark(closing),
        last_mark=_mark(closing[::-1]),
        opening=_mark(opening.strip()),
        underline=_mark("".join(others[:-1]).strip()),
        pause=pause,
    )


def _mark(marks: str) -> int:
    """The number of the punctuation that `marks` begins with."""
    return _MARK.get(marks[:3]) or _MARK.get(marks[:2]) or _MARK.get(marks[:1], _OTHER_MARK)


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
        if "\u0300" <= part.text[start] <= "\u036f":  # an accent on no letter
            word = _PHRASE.search(part.text, start, end)
            start = word.start() if word else end
        span = Span(part.offset + start, part.offset + _closed(part.text, start, end), level)
        is_new = not headings or headings[-1].end <= span.start
        if start < end and span.start in part.own and is_new:
            headings.append(span)


def _closed(text: str, start: int, end: int) -> int:
    """Taggers mark words, so "Specimen(s" still lacks its bracket."""
    if text[end : end + 1] not in ". )*]":
        return end
    for opener, closer in _CLOSERS.items():
        opened = text.rfind(opener, start, end)
        if opened >= 0 and not closer.search(text, opened, end):
            match = closer.match(text, end)
            end = match.end() if match else end
    return end
