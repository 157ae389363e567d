"""A note and its headings as one string."""

import re
from collections.abc import Iterable

from histonote.text.headings import Span

END, OPEN_TITLE, OPEN_SUBTITLE = "\ue000", "\ue001", "\ue002"
OPEN = OPEN_TITLE + OPEN_SUBTITLE
HEADING = re.compile(f"([{OPEN}])([^{END}]*){END}")
_MARKS = re.compile(f"[{END}{OPEN}]")


def mark(text: str, headings: Iterable[Span]) -> str:
    text = _MARKS.sub("\ufffd", text)
    pieces, done = [], 0
    for start, end, level in headings:
        pieces += [text[done:start], OPEN[level - 1], text[start:end], END]
        done = end
    return "".join(pieces) + text[done:]


def unmark(note: str) -> tuple[str, tuple[Span, ...]]:
    headings = tuple(
        Span(match.start() - 2 * seen, match.end() - 2 * seen - 2, OPEN.index(match[1]) + 1)
        for seen, match in enumerate(HEADING.finditer(note))
    )
    return _MARKS.sub("", note), headings
