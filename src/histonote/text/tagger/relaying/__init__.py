"""Notes re-laid in other styles, where the labels stay known but the rules would fail.

While a note is worked on, private-use characters enclose its headings. Any edit of that one string
then carries the labels along.
"""

import random
from typing import NamedTuple

from histonote.text.headings import Span
from histonote.text.tagger.relaying.marks import mark, unmark
from histonote.text.tagger.relaying.styles import restyle
from histonote.text.tagger.relaying.troubles import TROUBLES


class Example(NamedTuple):
    text: str
    headings: tuple[Span, ...]
    masked: bool = False
    """Its subtitles are guesses, which must teach nothing."""


def relay(example: Example, rng: random.Random) -> Example:
    """The note in another house style, or with troubles such as lost line breaks, or both."""
    note = mark(example.text, example.headings)
    restyled = rng.random() < 0.6
    if restyled:
        note = restyle(note, rng)
    for trouble, chance in TROUBLES.items():
        if rng.random() < (chance if restyled else 1.6 * chance):
            note = trouble(note, rng)
    return Example(*unmark(note), example.masked)
