"""A released tagger always opens. A damaged or newer one gets one line."""

import json
from pathlib import Path

import pytest
import safetensors.torch
import torch

from histonote import InputError, find_headings
from histonote.notes.tagger import trained

TAGGER = Path(__file__).parent / "format_1/tagger/tagger.safetensors"
NOTE = "Family History:\nnone known.\n\nPhysical Exam:\nLungs: clear.\n\nPlan:\nrest and fluids."
HEADINGS = [("Family History", 1), ("Physical Exam", 1), ("Lungs", 2), ("Plan", 1)]


def found(folder):
    return [(each.text, each.level) for each in find_headings(NOTE, detector=folder)]


@pytest.fixture
def altered(tmp_path):
    """Saves a copy with other weights, or other values in the JSON of its metadata."""

    def save(weights=(), version="1", **changes):
        with safetensors.safe_open(TAGGER, "pt") as file:
            metadata = file.metadata() | {"format_version": version}
        for key, values in changes.items():
            metadata[key] = json.dumps(json.loads(metadata[key]) | values)
        tensors = safetensors.torch.load_file(TAGGER) | dict(weights)
        safetensors.torch.save_file(tensors, tmp_path / TAGGER.name, metadata)
        return tmp_path

    return save


def test_it_finds_the_same_headings():
    assert found(TAGGER.parent) == HEADINGS


@pytest.mark.parametrize("int8", [True, False])
def test_one_of_format_2_finds_them_in_either_precision(int8):
    [spans] = trained.load(TAGGER.parents[2] / "format_2/tagger", int8)([NOTE])

    assert [(NOTE[start:end], level) for start, end, level in spans] == HEADINGS


def test_a_newer_one_says_so(altered):
    with pytest.raises(InputError, match="upgrade histonote"):
        found(altered(version="3"))


def test_settings_that_name_code_are_passed_over(altered):
    code = {"auto_map": {"AutoModel": "own.Model"}, "attn_implementation": "someone/kernel"}
    folder = altered(config=code)
    (folder / "own.py").write_text("raise SystemExit")

    assert found(folder) == HEADINGS


def word_pieces(vocabulary):
    options = {"continuing_subword_prefix": "##", "max_input_chars_per_word": 100}
    return {"model": {"type": "WordPiece", "unk_token": "[UNK]", "vocab": vocabulary, **options}}


@pytest.mark.parametrize(
    "changes",
    [
        {"config": {"vocab_size": 1000}},
        {"config": {"num_hidden_layers": 9}},
        {"config": {"model_type": "resnet"}},
        {"tokenizer": word_pieces({"[UNK]": 1, "Plan": 10**6})},
        {"tokenizer": word_pieces({"a": 5}) | {"added_tokens": []}},
        {"recipe": {"window_tokens": 0}},
        {"weights": {"head.1.bias": torch.zeros(7)}},
        {"weights": {"layout.weight": torch.full((28, 16), torch.nan)}},
    ],
)
def test_settings_and_weights_that_do_not_fit_are_refused(altered, changes):
    with pytest.raises(InputError, match="is damaged"):
        found(altered(**changes))


def test_a_missing_or_cut_file_says_so(tmp_path):
    with pytest.raises(InputError, match="is not a tagger's folder"):
        found(tmp_path)
    (tmp_path / TAGGER.name).write_bytes(TAGGER.read_bytes()[:-100])
    with pytest.raises(InputError, match="is damaged"):
        found(tmp_path)
