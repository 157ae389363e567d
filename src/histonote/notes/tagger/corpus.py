"""Choose a tagger's training notes, and label each by its own `headings` or by the rules."""

import random
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from histonote.errors import Failures
from histonote.notes.detect import Detector
from histonote.notes.formats import Note, NoteInputs, counting, read_notes
from histonote.notes.headings import SUBTITLE, Heading, Span, merged
from histonote.notes.scoring import each_source
from histonote.notes.tagger.augment import Example
from histonote.runtime import Progress


class Sample(NamedTuple):
    notes: list[tuple[Note, bool]]
    """Each with whether its file marks titles only."""
    test_rows: int


def draw_notes(
    inputs: NoteInputs,
    columns: tuple[str, str],
    limit: int,
    seed: int,
    failures: Failures,
    progress: Progress,
) -> Sample:
    """At most `limit` notes, drawn evenly from all that are neither blank nor for testing."""
    with_level_2: set[int] = set()
    test_rows = 0

    def usable() -> Iterator[tuple[Note, int]]:
        nonlocal test_rows
        for number, source in enumerate(each_source(inputs)):
            for note in read_notes(source, *columns, failures, annotated=True):
                if note.split == "test":
                    test_rows += 1
                elif note.text.strip():
                    if any(each.level == SUBTITLE for each in note.headings or ()):
                        with_level_2.add(number)
                    yield note, number

    drawn: list[tuple[Note, int]] = []
    rng = random.Random(seed)
    for seen, item in enumerate(counting(usable(), progress)):  # reservoir sampling
        if seen < limit:
            drawn.append(item)
        elif (place := rng.randint(0, seen)) < limit:
            drawn[place] = item
    return Sample([(note, number not in with_level_2) for note, number in drawn], test_rows)


def labelled(note: Note, titles_only: bool, rules: Detector, subtitles: str) -> Example:
    """`subtitles` is the recipe's choice for a note whose own headings are titles only."""
    if note.headings is None:
        found = rules([note.text])[0]
        return Example(note.text, tuple(Span(each.start, each.end, each.level) for each in found))
    if not titles_only or subtitles == "none":
        return Example(note.text, note.headings)
    headings = with_subtitles(note.headings, rules([note.text])[0])
    return Example(note.text, headings, masked=subtitles == "mask")


def with_subtitles(titles: Sequence[Span], found: Iterable[Heading]) -> tuple[Span, ...]:
    """Add the other headings `found` below a title as subtitles; `titles` holds every title."""
    below = (each for each in found if titles and each.start >= titles[0].end)
    return tuple(merged(titles, ((each.start, each.end, SUBTITLE) for each in below)))
