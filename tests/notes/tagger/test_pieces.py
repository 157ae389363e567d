import itertools
import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import Tokenizer, models, pre_tokenizers

from histonote.io.hub import safe_config
from histonote.notes.headings import Span
from histonote.notes.tagger.bert import load_pretrained
from histonote.notes.tagger.pieces import IGNORED, cut, decode, project, windows
from histonote.notes.tagger.recipes import TAG_SETS, TaggerRecipe


@pytest.fixture(scope="module")
def tokenizer(encoder):
    return load_pretrained(TaggerRecipe(encoder=str(encoder))).tokenizer


def tokens(text, tokenizer):
    return [tokenizer.id_to_token(each) for each in cut(text, tokenizer).ids]


def round_trip(text, headings, tokenizer, tags):
    pieces = cut(text, tokenizer)
    probabilities = np.eye(len(TAG_SETS[tags]), dtype=np.float32)[
        project(pieces, headings, tags, False)
    ]
    return list(decode(text, pieces, probabilities))


def test_a_cased_vocabulary_is_not_lower_cased_unless_asked(encoder, tokenizer):
    assert tokens("Plan", tokenizer) == ["Plan"]
    lowering = load_pretrained(TaggerRecipe(encoder=str(encoder), lowercase=True)).tokenizer
    assert tokens("Plan", lowering) == ["p", "##l", "##a", "##n"]


def test_an_uncased_vocabulary_is_lower_cased_despite_a_capital_sign(encoder, tmp_path):
    shutil.copytree(encoder, tmp_path, dirs_exist_ok=True)
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "a", "plan", "ℝ"]
    (tmp_path / "vocab.txt").write_text("\n".join(words), encoding="utf-8")

    assert tokens("PLAN", load_pretrained(TaggerRecipe(encoder=str(tmp_path))).tokenizer) == [
        "plan"
    ]


@pytest.mark.parametrize("between", ["\u061c", "\f", "\v", "\x85", "\u200b", "😀", "⚠️", "\ud800"])
def test_no_character_glues_or_hides_a_heading(tokenizer, between):
    assert tokens(f"rest{between}Plan", tokenizer) == ["rest", "Plan"]


def test_a_special_token_in_a_note_is_text(tokenizer):
    assert tokens("[SEP]", tokenizer) == ["[", "S", "##E", "##P", "]"]


def test_only_the_layout_tells_a_line_break_from_a_space(tokenizer):
    flat, broken = cut("rest Plan rest", tokenizer), cut("rest\nPlan rest", tokenizer)
    assert flat.ids.tolist() == broken.ids.tolist()
    assert np.argwhere(flat.layout != broken.layout).tolist() == [[0, 1], [1, 0]]


@pytest.mark.parametrize(
    ("tags", "masked", "expected"),
    [
        ("io", False, [1, 1, 0, 2, 2, 2, 0, 0]),
        ("bio", False, [3, 1, 0, 4, 4, 4, 0, 0]),
        ("bio", True, [3, 1, 0, IGNORED, IGNORED, IGNORED, 0, 0]),
    ],
)
def test_every_piece_of_a_word_has_its_label(tokenizer, tags, masked, expected):
    pieces = cut("Physical Exam: Abd: clear", tokenizer)
    assert project(pieces, [Span(0, 13, 1), Span(15, 18, 2)], tags, masked).tolist() == expected


@pytest.mark.parametrize(
    ("tags", "text", "headings"),
    [
        ("io", "Allergies\nPlan", [(0, 9, 1), (10, 14, 1)]),
        ("io", "Exam Lungs", [(0, 4, 1), (5, 10, 2)]),
        ("bio", "Allergies Plan", [(0, 9, 1), (10, 14, 1)]),
        ("bio", "😀 Family\r\nHistory: Cafe\u0301:", [(2, 17, 1), (19, 24, 2)]),
    ],
)
def test_tags_give_back_their_headings_and_two_stay_two(tokenizer, tags, text, headings):
    assert round_trip(text, headings, tokenizer, tags) == headings


def test_a_span_has_no_colon_or_markup(tokenizer):
    assert round_trip("**Exam: Lungs:**", [(0, 16, 1)], tokenizer, "io") == [(2, 6, 1), (8, 13, 1)]


def test_pieces_that_own_their_space_give_the_same_spans():
    vocabulary = [("?", 0), ("▁", -1), ("▁rest", -1), ("▁Pl", -1), ("an", -1), (":", -1)]
    tokenizer = Tokenizer(models.Unigram(vocabulary, 0, False))
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace()
    assert round_trip("rest\n\nPlan:", [(6, 10, 1)], tokenizer, "bio") == [(6, 10, 1)]


@given(
    text=st.text("ab_ \n", max_size=200),
    size=st.integers(1, 30),
    words=st.none() | st.integers(1, 9),
    overlap=st.sampled_from([0, 0.2]),
)
def test_windows_cover_the_note_within_their_limits(tokenizer, text, size, words, overlap):
    pieces = cut(text, tokenizer)
    numbers = range(len(pieces.ids))
    cuts = [numbers[place] for place in windows(pieces, size, words, overlap)]
    covered = list(itertools.chain(*cuts))
    assert (sorted(set(covered)) if overlap else covered) == list(numbers)
    for window in cuts:
        assert 0 < len(window) <= size
        assert sum(edge in window for edge in pieces.edges.tolist()) <= (words or size)


def test_a_model_cannot_ask_for_code():
    asked = {"attn_implementation": "someone/kernel", "auto_map": {"AutoModel": "evil.Model"}}
    config = safe_config({"model_type": "bert", **asked})
    assert config._attn_implementation is None
    assert not hasattr(config, "auto_map")
