import random
import re

import pytest

from histonote.notes.headings import Span
from histonote.notes.tagger.augment import NOISE, Example, augment, mark, unmark

TEXT = "Seen 12 May.\n\n1. ZZZ ZZZZZZZZZ:\nStraße \ue001 and more words.\n- Qqq: Clear.\n\nZZZ:"
EXAMPLE = Example(TEXT, (Span(17, 30, 1), Span(59, 62, 2), Span(72, 75, 1)))


def letters(text, headings):
    return [(re.sub(r"[\s.-]", "", text[s:e]).lower(), level) for s, e, level in headings]


def test_marks_come_off_as_they_went_on():
    assert letters(*EXAMPLE[:2]) == [("z" * 12, 1), ("qqq", 2), ("zzz", 1)]
    assert unmark(mark(*EXAMPLE[:2])) == (TEXT.replace("\ue001", "\ufffd"), EXAMPLE.headings)


@pytest.mark.parametrize("noise", NOISE)
def test_each_trouble_changes_a_note_and_keeps_its_headings(noise):
    marked = mark(*EXAMPLE[:2])
    notes = [marked, marked.replace(":\n", "\n").replace(".", ""), marked.replace("\n", " ")]
    pairs = [(note, noise(note, random.Random(seed))) for seed in range(20) for note in notes]
    assert any(before != after for before, after in pairs)
    assert all(letters(*unmark(after)) == letters(*EXAMPLE[:2]) for _, after in pairs)


def test_relaid_notes_vary_and_keep_their_labels():
    augmented = [augment(EXAMPLE, random.Random(seed)) for seed in range(500)]
    assert len({each.text for each in augmented}) > 350
    for text, headings, _ in augmented:
        labelled = letters(text, headings)
        assert text.lower().count("qqq") == labelled.count(("qqq", 2))
        assert text.lower().count("zzz") <= 5 * sum("zzz" in words for words, _ in labelled)
        assert all(text[s].isalnum() and ":" not in text[s:e] for s, e, _ in headings)


@pytest.mark.parametrize("text", ["", "No heading here.", "{0} {n} % \\1"])
def test_a_note_without_headings_can_be_relaid(text):
    for seed in range(50):
        augmented = augment(Example(text, ()), random.Random(seed))
        assert all(0 <= start < end <= len(augmented.text) for start, end, _ in augmented.headings)
