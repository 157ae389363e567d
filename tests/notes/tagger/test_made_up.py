import random

import pytest

from histonote.notes.tagger import bert_training
from histonote.notes.tagger.augment import END, OPEN, Example
from histonote.notes.tagger.made_up import Writer
from histonote.notes.tagger.recipes import PRESETS

SENTENCE = "The zebra was fed at noon."
REAL = Example(f"Seen today. {SENTENCE} Nothing else.", ())


@pytest.mark.parametrize("examples", [[], [REAL]])
def test_headings_are_words_in_reading_order_and_no_notation_is_left(examples):
    writer, rng = Writer(examples), random.Random(0)
    notes = [writer(rng) for _ in range(200)]

    for text, headings, _ in notes:
        edges = [edge for each in headings for edge in each[:2]]
        assert edges == sorted(edges)
        assert all(any(map(str.isalnum, text[start:end])) for start, end, _ in headings)
        assert not set(text) & {*"«»¶№", END, *OPEN}
    assert {each.level for note in notes for each in note.headings} == {1, 2}
    assert any(SENTENCE in note.text for note in notes) == bool(examples)


@pytest.mark.parametrize(("subtitles", "masked"), [("rules", False), ("none", True)])
def test_as_much_is_made_up_as_is_real_and_it_teaches_no_unwanted_subtitles(subtitles, masked):
    recipe = PRESETS["default"].model_copy(update={"subtitles": subtitles})

    notes = bert_training._varied([REAL] * 300, Writer([]), recipe, random.Random(0))

    sizes = [len(each.text) for each in notes]
    assert sum(sizes[300:-1]) < sum(sizes[:300]) <= sum(sizes[300:])
    assert {each.masked for each in notes[300:]} == {masked}
