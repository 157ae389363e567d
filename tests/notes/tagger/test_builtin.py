import itertools
import json
import subprocess
import sys

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from histonote.errors import InputError
from histonote.notes.headings import Span
from histonote.notes.scoring import evaluate_tagger
from histonote.notes.tagger import builtin, builtin_training
from histonote.notes.tagger.augment import Example
from histonote.notes.tagger.builtin import ROWS, features
from histonote.notes.tagger.builtin_training import Network, to_onnx

NOTE = (
    "Chief Complaint:\nA swollen wrist.\n\nHistory of Present Illness:\nShe fell, 10:30 today.\n\n"
    "Physical Exam:\nSkin: intact.\nExtremities: tender over the radius.\n\nPlan:\nA splint.\n"
)
HEADINGS = [
    ("chief complaint", 1),
    ("history of present illness", 1),
    ("physical exam", 1),
    ("skin", 2),
    ("extremities", 2),
    ("plan", 1),
]
LAYOUTS = {
    "plain": NOTE,
    "one line": NOTE.replace("\n", " "),
    "windows": NOTE.replace("\n", "\r\n"),
    "page breaks": NOTE.replace("\n\n", "\f"),
    "capitals": NOTE.upper(),
    "lower case": NOTE.lower(),
    "no colons": NOTE.replace(":\n", "\n"),
    "wrapped": NOTE.replace("Present ", "Present\n"),
    "spaced": NOTE.replace(" ", "  ").replace(":\n", " :\n").replace("\n", "\n   "),
    "de-identified": "Name: ___  MRN: [**123**]\n\n" + NOTE.replace("She", "[**Name (NI) 7**]"),
    "markdown": "# " + NOTE.replace("\n\n", "\n\n# ").replace(":\n", "\n"),
    "emoji": NOTE.replace("Plan", "⚠️Plan").replace("today", "today 😀"),
}


def found(text, path=builtin.WEIGHTS):
    spans = builtin.load(path)([text])[0]
    return [(" ".join(text[start:end].lower().split()), level) for start, end, level in spans]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_note_has_the_same_headings_in_any_layout(layout):
    assert found(LAYOUTS[layout]) == HEADINGS


def test_a_scanned_report_has_titles_and_synoptic_fields_but_no_specimen_lines():
    report = (
        "SPECIMEN(S): A. Left lung. FINAL DIAGNOSIS. A. Lung, left upper lobe, wedge resection: "
        "Adenocarcinoma. Tumor size: 2 cm. Primary tumor (pT): pT1b. GROSS DESCRIPTION. A bit of. "
        "lung is received fresh."
    )
    assert found(report) == [
        ("specimen(s)", 1),
        ("final diagnosis", 1),
        ("tumor size", 2),
        ("primary tumor (pt)", 2),
        ("gross description", 1),
    ]


@pytest.mark.parametrize("text", ["", " \r\n", ":" * 100_000, "She rang to say that all is well."])
def test_a_text_without_headings_has_none(text):
    assert found(text) == []


def test_a_long_note_loses_and_repeats_nothing_where_it_is_cut():
    assert found((NOTE + "\n") * 400) == HEADINGS * 400


@given(
    st.lists(
        st.sampled_from(["Plan", "(s", ")", ":", "\n", " ", "\ud800"])
        | st.text("aZ9é\u0301_.#😀\r\f")
    )
)
def test_spans_are_in_order_and_begin_with_a_word(pieces):
    text = "".join(pieces)
    spans = builtin.load()([text])[0]
    edges = [0, *itertools.chain.from_iterable(span[:2] for span in spans), len(text)]
    assert edges == sorted(edges)
    assert all(text[start].isalnum() and ":" not in text[start:end] for start, end, _ in spans)
    assert ((features(text).rows >= 0) & (features(text).rows < ROWS)).all()


def test_adjacent_headings_stay_apart_and_a_tail_is_dropped():
    text = "Exam Lungs clear now"
    tags = [builtin.TAGS.index(tag) for tag in ("B-title", "B-title", "O", "I-title")]
    spans = builtin.decode(text, features(text), np.eye(5, dtype=np.float32)[tags])
    assert list(spans) == [(0, 4, 1), (5, 10, 1)]


def test_the_exported_network_computes_what_torch_does():
    torch.manual_seed(0)
    network, rows = Network(), features(NOTE).rows
    for parameter in network.parameters():
        parameter.data = (3 * parameter.data).half().float()
    expected = network(torch.from_numpy(rows)[:, None])[:, 0].softmax(1).detach()
    probabilities = onnxruntime.InferenceSession(to_onnx(network)).run(None, {"rows": rows})[0]
    np.testing.assert_allclose(probabilities, expected, atol=1e-5)


def test_training_learns_a_note(tmp_path, monkeypatch):
    monkeypatch.setattr(builtin_training, "_POOL_NOTES", 8)
    example = Example("Zorp: a b.\nQuux: c d.", (Span(0, 4, 1), Span(11, 15, 2)))
    (tmp_path / "t.onnx").write_bytes(to_onnx(builtin_training.fit([example], [1], steps=60)))
    assert found(example.text, tmp_path / "t.onnx") == [("zorp", 1), ("quux", 2)]


def test_the_weights_are_small_and_only_numbers():
    model = onnx.load(builtin.WEIGHTS)
    assert builtin.WEIGHTS.stat().st_size < 2_000_000
    assert {each.data_type for each in model.graph.initializer} == {
        onnx.TensorProto.FLOAT16,
        onnx.TensorProto.INT64,
    }
    assert not model.metadata_props


def test_a_newer_format_is_refused(tmp_path):
    model = onnx.load(builtin.WEIGHTS)
    model.model_version += 1
    onnx.save(model, tmp_path / "new.onnx")
    with pytest.raises(InputError, match="upgrade histonote"):
        builtin.load(tmp_path / "new.onnx")


def test_it_runs_without_torch():
    code = (
        "import sys, histonote; histonote.find_headings('Plan: rest', detector='builtin');"
        "sys.exit('torch' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


@pytest.mark.parametrize(
    ("name", "line_break", "target"),
    [
        ("headings/mtsamples", "\n", 0.90),
        ("headings/mtsamples", " ", 0.80),
        ("headings/aci", "\n", 0.85),
        ("headings/primock", "\n", 0.80),
        ("headings/tcga", "\n", 0.75),
        ("troubles/notes", "\n", 0.90),
    ],
)
def test_notes_that_it_did_not_learn_from(real_data, tmp_path, name, line_break, target):
    with (real_data / f"{name}.jsonl").open(encoding="utf-8") as file:
        rows = [
            row | {"text": row["text"].replace("\n", line_break)} for row in map(json.loads, file)
        ]
    (tmp_path / "gold.jsonl").write_text("\n".join(map(json.dumps, rows)))
    scores = evaluate_tagger(tmp_path / "gold.jsonl", detector="builtin", all_levels=True)
    assert scores.hierarchical.f1 >= target
