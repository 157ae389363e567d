import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from transformers import AutoConfig, AutoModel, AutoTokenizer

from histonote.errors import Failures, InputError
from histonote.notes.detect import find_headings, load_detector
from histonote.notes.tagger import bert, bert_training, corpus, trained
from histonote.notes.tagger.bert_training import train_tagger
from histonote.notes.tagger.pieces import Window, cut
from histonote.notes.tagger.recipes import PRESETS, TaggerRecipe
from histonote.notes.tagger.trained import INT8_FILE, TAGGER_FILE
from histonote.runtime import silent

NOTE = "Family History:\nnone known.\n\nPhysical Exam:\nLungs: clear.\n\nPlan:\nrest and fluids."
HEADINGS = [("Family History", 1), ("Physical Exam", 1), ("Lungs", 2), ("Plan", 1)]


def found(text, folder):
    return [(each.text, each.level) for each in find_headings(text, detector=folder)]


def write(path, *rows):
    path.write_text("\n".join(json.dumps({"id": n} | row) for n, row in enumerate(rows)))
    return path


def draw(path, limit=100, seed=0):
    return corpus.draw_notes(path, ("id", "text"), limit, seed, Failures(), silent)


def stop_at(step):
    def progress(task, done, total):
        if (task, done) == ("steps", step):
            raise KeyboardInterrupt

    return progress


@pytest.mark.parametrize("options", [["--no-relay", "--epochs", 12], ["--preset", "paper"]])
def test_a_tagger_learns_from_the_rules_and_covers_a_long_note(
    run, encoder, notes, tmp_path, options
):
    result = run(
        "tagger", "train", notes, "-o", tmp_path, "--encoder", encoder, "--learning-rate", 5e-3,
        *options,
    )  # fmt: skip
    assert result.exit_code == 0
    assert "20 notes (20 labelled by the rules) with 220 titles and 80 subtitles" in result.stdout
    assert {path.name for path in tmp_path.iterdir()} == {TAGGER_FILE, INT8_FILE}
    assert found(f"{NOTE}\n\n" * 300, tmp_path) == HEADINGS * 300
    assert found("", tmp_path) == found(" \n", tmp_path) == []


def test_a_resumed_run_equals_an_unbroken_one(encoder, notes, tmp_path, monkeypatch):
    monkeypatch.setattr(bert, "save_int8", lambda *arguments: None)  # slow, and tested below
    monkeypatch.setattr(bert_training, "CHECKPOINT_S", 0)
    monkeypatch.setattr(bert_training, "_POOL_NOTES", 8)
    options = {"encoder": encoder, "epochs": 2, "max_notes": 12, "batch_size": 2}
    whole = train_tagger(notes, tmp_path / "whole", **options)
    for step in (2, whole.steps - 1):
        with pytest.raises(KeyboardInterrupt):
            train_tagger(notes, tmp_path / "cut", **options, progress=stop_at(step))
    with pytest.raises(InputError, match="training was cut short"):
        found(NOTE, tmp_path / "cut")
    with pytest.raises(InputError, match="a run with other layout"):
        train_tagger(notes, tmp_path / "cut", **options, layout=False)
    with pytest.raises(InputError, match="a run with other notes"):
        train_tagger(write(tmp_path / "other.jsonl", {"text": NOTE}), tmp_path / "cut", **options)

    seen = []
    train_tagger(notes, tmp_path / "cut", **options, progress=lambda *report: seen.append(report))

    assert [done for task, done, _ in seen if task == "steps"] == [whole.steps - 1, whole.steps]
    assert seen[-1] == ("steps", whole.steps, whole.steps)
    weights = [tmp_path / name / TAGGER_FILE for name in ("whole", "cut")]
    torch.testing.assert_close(*map(safetensors.torch.load_file, weights), rtol=0, atol=0)


def test_a_run_begun_with_all_layers_resumes_with_them(encoder, notes, tmp_path, monkeypatch):
    monkeypatch.setattr(bert_training, "CHECKPOINT_S", 0)
    with monkeypatch.context() as earlier:
        earlier.setitem(PRESETS, "default", TaggerRecipe())
        with pytest.raises(KeyboardInterrupt):
            train_tagger(notes, tmp_path, encoder=encoder, max_steps=3, progress=stop_at(2))

    assert train_tagger(notes, tmp_path, encoder=encoder, max_steps=3).steps == 3
    recipe = bert.read(tmp_path / TAGGER_FILE).model.recipe
    assert (recipe.frozen_layers, recipe.learning_rate) == (None, 5e-5)


def test_the_int8_copy_needs_no_torch_and_is_ignored_once_it_is_stale(encoder, notes, tmp_path):
    for steps in (1, 2):
        train_tagger(notes, tmp_path / str(steps), encoder=encoder, max_steps=steps)
    code = "import sys, histonote; histonote.find_headings('Plan: rest', detector='1');"
    command = [sys.executable, "-c", code + "sys.exit('torch' in sys.modules)"]
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    assert subprocess.run(command, cwd=tmp_path, env=environment, check=False).returncode == 0

    shutil.copy(tmp_path / "1" / INT8_FILE, tmp_path / "2")
    assert trained._in_int8(tmp_path / "2") is None


def test_the_curation_reaches_the_labels(encoder, tmp_path):
    (tmp_path / "titles.csv").write_text("heading,decision,level\nPlan,reject,\nLungs,keep,1\n")
    notes = write(tmp_path / "notes.jsonl", {"text": NOTE})
    result = train_tagger(
        notes, tmp_path / "out", encoder=encoder, max_steps=1, curation=tmp_path / "titles.csv"
    )
    assert (result.titles, result.subtitles, result.steps) == (3, 0, 1)


def test_test_rows_are_left_out_and_a_large_corpus_is_sampled_evenly(tmp_path):
    rows = [{"text": "Plan: rest", "split": "Test" if n % 2 else "train"} for n in range(400)]
    sample = draw(write(tmp_path / "notes.jsonl", *rows), limit=50)
    numbers = {int(note.id) for note, _ in sample.notes}
    assert (len(numbers), sample.test_rows) == (50, 200)
    assert all(number % 2 == 0 for number in numbers)
    assert 15 < sum(number >= 200 for number in numbers) < 35


@pytest.mark.parametrize(
    ("others", "subtitles", "levels", "masked"),
    [
        (1, "rules", [1, 2, 2], False),
        (1, "mask", [1, 2, 2], True),
        (1, "none", [1], False),
        (2, "rules", [1], False),
    ],
)
def test_subtitles_are_added_only_to_a_file_of_titles(tmp_path, others, subtitles, levels, masked):
    rows = [{"text": NOTE, "headings": [{"start": 29, "end": 42, "level": n}]} for n in (1, others)]
    note, titles_only = draw(write(tmp_path / "notes.jsonl", *rows)).notes[0]
    example = corpus.labelled(note, titles_only, load_detector("rules"), subtitles)
    assert ([each.level for each in example.headings], example.masked) == (levels, masked)


def test_a_broken_row_is_reported_and_the_rest_train(run, encoder, tmp_path):
    notes = write(tmp_path / "notes.jsonl", {"text": NOTE}, {"text": 3})
    result = run("tagger", "train", notes, "-o", tmp_path / "out", "--encoder", encoder)
    assert result.exit_code == 1
    assert "line 2" in result.stderr
    assert (tmp_path / "out" / TAGGER_FILE).exists()


@pytest.mark.parametrize(
    ("row", "options", "message"),
    [
        ({"text": "nothing to see"}, [], "has a heading to learn from"),
        ({"text": NOTE, "split": "test"}, [], "outside the test split"),
        ({"text": NOTE}, ["--epochs", 0], "epochs"),
        ({"text": NOTE}, ["--encoder", Path(__file__).parent], "is not an encoder's folder"),
        ({"text": NOTE}, ["--learning-rate", 1e30], "lower --learning-rate"),
    ],
)
def test_a_job_that_cannot_be_done_says_why(run, encoder, tmp_path, row, options, message):
    notes = write(tmp_path / "notes.jsonl", row)
    result = run("tagger", "train", notes, "-o", tmp_path / "out", "--encoder", encoder, *options)
    assert result.exit_code == 2
    assert message in result.stderr
    assert not list(tmp_path.glob("out/*"))


@pytest.mark.parametrize("missing", ["vocab.txt", "model.safetensors"])
def test_an_encoder_that_lacks_a_file_is_refused(encoder, notes, tmp_path, missing):
    shutil.copytree(encoder, tmp_path / "encoder", ignore=shutil.ignore_patterns(missing))
    with pytest.raises(InputError, match="cannot be loaded as an encoder"):
        train_tagger(notes, tmp_path / "out", encoder=tmp_path / "encoder")


@pytest.mark.parametrize("kind", ["distilbert", "electra", "roberta"])
def test_other_kinds_of_encoder_train_and_tag(encoder, notes, tmp_path, kind):
    sizes = {"hidden_size": 8, "num_hidden_layers": 2, "num_attention_heads": 1}
    config = AutoConfig.for_model(kind, vocab_size=200, max_position_embeddings=20, **sizes)
    AutoModel.from_config(config).save_pretrained(tmp_path / "encoder")
    AutoTokenizer.from_pretrained(encoder).save_pretrained(tmp_path / "encoder")
    train_tagger(notes, tmp_path, encoder=tmp_path / "encoder", max_steps=1)
    model = bert.read(tmp_path / TAGGER_FILE).model
    assert model.window_size == (16 if kind == "roberta" else 18)
    windows = [Window(cut(NOTE, model.tokenizer), slice(1, end)) for end in (2, 17)]
    exact, rounded = model.probabilities(windows), trained._in_int8(tmp_path).probabilities(windows)
    np.testing.assert_allclose(np.vstack(rounded), np.vstack(exact), atol=0.02)


@pytest.mark.parametrize("renamed", ["", "layer.0.output.dense.weight"])
def test_a_checkpoint_with_other_key_names_never_gives_random_weights(
    encoder, notes, tmp_path, renamed
):
    shutil.copytree(encoder, tmp_path / "encoder")
    path = tmp_path / "encoder/model.safetensors"
    weights = safetensors.torch.load_file(path)
    weights = {"net." * name.endswith(renamed) + name: each for name, each in weights.items()}
    safetensors.torch.save_file(weights, path, {"format": "pt"})

    with pytest.raises(InputError) as error:
        train_tagger(notes, tmp_path / "out", encoder=tmp_path / "encoder")

    assert error.value.source == str(tmp_path / "encoder")
