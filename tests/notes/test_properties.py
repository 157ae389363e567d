"""What holds for every note, however odd, with each detector that ships."""

import itertools
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from histonote import SectionedNote, find_headings
from histonote.notes.output import FORMATS
from histonote.notes.selection import select

WORDS = ["Plan", "MEDICATIONS", "Physical Exam", "Lungs", "Gross Description", "rest", "Specimen(s"]
MARKS = [":", ": ", ". ", " ", "\n", "\n\n", "\r\n", "## ", "**", "2.1 ", "- ", "\n---\n", ")"]
ODD = ["\0", "\ud800", "\ufeff", "\u0301", "İ", "ß", "ﬁ", "：", "²", "😀", "\x85", "\u200b", "_"]
PIECES = (
    st.sampled_from(WORDS) | st.sampled_from(MARKS) | st.sampled_from(ODD) | st.text(max_size=2)
)
NOTES = st.lists(PIECES, max_size=40).map("".join)
CATEGORIES = st.sets(st.sampled_from(["plan", "medications", "physical_exam", "other"]), min_size=1)

pytestmark = pytest.mark.parametrize("detector", ["builtin", "rules"])


def sectioned(text, detector):
    return SectionedNote("a", text, tuple(find_headings(text, detector=detector)))


@settings(max_examples=150)
@given(text=NOTES)
def test_offsets_slice_out_their_text_and_sections_cover_the_note(detector, text):
    note = sectioned(text, detector)

    assert all(text[each.start : each.end] == each.text != "" for each in note.headings)
    assert all(each.text == each.text.strip() and ":" not in each.text for each in note.headings)
    assert all(a.end <= b.start for a, b in itertools.pairwise(note.headings))
    assert "".join(section.text for section in note.sections) == text


@settings(max_examples=60)
@given(text=NOTES, categories=CATEGORIES)
def test_keep_and_drop_part_a_note_between_them(detector, text, categories):
    note = sectioned(text, detector)

    kept, rest = select(note, categories, ()), select(note, (), categories)

    assert (kept.sections, kept.dropped) == (rest.dropped, rest.sections)
    both = sorted(kept.sections + rest.sections, key=lambda each: each.start)
    assert "".join(each.text for each in both) == text
    assert sorted(kept.headings + rest.headings, key=lambda each: each.start) == [*note.headings]
    for row in map(json.loads, filter(None, FORMATS["corpus"]([kept, rest]))):
        assert all(row["text"][h["start"] : h["end"]] == h["text"] for h in row["headings"])
