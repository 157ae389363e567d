import itertools
import json
import re
import subprocess
import sys

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st

from histonote import find_headings
from histonote.errors import InputError
from histonote.notes.detect import load_detector
from histonote.notes.headings import Span
from histonote.notes.scoring import evaluate_tagger
from histonote.notes.tagger import builtin, builtin_training
from histonote.notes.tagger.augment import Example
from histonote.notes.tagger.features import features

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
@example(["#\u0301"])
@example(["\u0301\r9"])
def test_spans_are_in_order_and_begin_with_a_word(pieces):
    text = "".join(pieces)
    spans = builtin.load()([text])[0]
    edges = [0, *itertools.chain.from_iterable(span[:2] for span in spans), len(text)]
    assert edges == sorted(edges)
    assert all(text[start].isalnum() and ":" not in text[start:end] for start, end, _ in spans)


def test_a_note_is_tagged_alike_whatever_is_tagged_with_it():
    texts = [*LAYOUTS.values(), "", "Plan", "x " * 9000]
    assert builtin.load()(texts) == [builtin.load()([text])[0] for text in texts]


def test_the_windows_of_the_first_network_change_nothing(monkeypatch):
    texts = list(LAYOUTS.values())
    whole = builtin.load()(texts)

    monkeypatch.setattr(builtin, "_WINDOW_WORDS", 3)

    assert builtin.load()(texts) == whole


def test_training_learns_a_note_and_the_export_computes_what_torch_does(tmp_path, monkeypatch):
    monkeypatch.setattr(builtin_training, "_POOL_NOTES", 8)
    example = Example("Zorp: a b.\nQuux: c d.", (Span(0, 4, 1), Span(11, 15, 2)))
    torch.manual_seed(0)
    networks = builtin_training.Networks()

    builtin_training.fit(networks, lambda rng: example, steps=30)
    builtin_training.save(networks, tmp_path)

    assert found(example.text, tmp_path) == [("zorp", 1), ("quux", 2)]
    seen = features([NOTE, example.text, NOTE.upper()])
    first, inputs = np.flatnonzero(seen.text >= 0)[::2], builtin.word_inputs(seen)
    candidates = builtin.arrange(seen, first, first)._asdict()
    states = networks.eval().words(*map(torch.from_numpy, inputs.values()))[0]
    expected = networks.levels(states, *map(torch.from_numpy, candidates.values())).detach()
    words, levels = (
        onnxruntime.InferenceSession(tmp_path / name)
        for name in (builtin.WORDS_FILE, builtin.LEVELS_FILE)
    )
    [exported] = levels.run(None, {"states": words.run(None, inputs)[0], **candidates})
    np.testing.assert_allclose(exported, expected, atol=5e-3)


def test_the_weights_are_small_and_only_numbers():
    paths = list(builtin.WEIGHTS.glob("*.onnx"))
    assert 0 < sum(path.stat().st_size for path in paths) < 10_000_000
    for model in map(onnx.load, paths):
        assert {each.data_type for each in model.graph.initializer} == {onnx.TensorProto.FLOAT16}
        assert not model.metadata_props


def test_a_newer_format_is_refused(tmp_path):
    model = onnx.load(builtin.WEIGHTS / builtin.WORDS_FILE)
    model.model_version += 1
    onnx.save(model, tmp_path / builtin.WORDS_FILE)
    with pytest.raises(InputError):
        builtin.load(tmp_path)


@pytest.mark.parametrize(
    "marked",
    [
        "«Brief Hospital Course»:\n‹ACUTE ISSUES›:\n=====\n#‹Gout flare on CKD›\nGiven steroids."
        "\n\n#‹Low potassium›: Replaced.\n\n«Discharge Disposition»:\nHome",
        "«HPI»  Sore knee.     «Current Outpatient Medications»   Medication Sig   • naproxen"
        " 250 MG tablet Take 1 daily      «Physical Exam»  ‹Skin›: warm  ‹Gait›: slow",
        "«PMHx»: gout\n«FamHx»: none\n«Meds»: none\n\n«Plan»: Phoned her daughter: she agrees.",
        "# «Assessment and Plan»\nA sprain.\n\n## ‹Plan›\nRest.\n\n## ‹Medications›\nNone.",
        "# «Clinic Note»\n## «History»\nA fall.\n### ‹Social History›\nAlone.\n## «Neck»\nSore.",
        "<h2>«Lungs»</h2>\nClear.\n<h3>‹Family History›</h3>\nNone.\n<h2>«Plan»</h2>\nRest.",
        "# «Knee»\nSore.\n# «Plan»\nRest.\n**‹Diet›:** soft",
        "«Medications»:\nSenna 8 mg PO [History]\nIron 65 mg PO [History]\n\n«Plan»:\nC:\\scans",
        "1. «History»\nA fall.\n\n1.1 ‹Family History›\nNone.\n\n2. «Plan»\nRest.",
        "«History»\n=====\nA fall.\n\n‹Allergies›\n-----\nNone.\n\n«Plan»\n=====\nRest.",
    ],
)
def test_hospital_layouts_and_markup_that_states_a_level(marked):
    text = re.sub("[«»‹›]", "", marked)
    expected = [(words, 1 + (mark == "‹")) for mark, words in re.findall("([«‹])(.*?)[»›]", marked)]
    assert [(each.text, each.level) for each in find_headings(text)] == expected


def test_two_lines_stay_one_heading_only_if_they_are_a_known_one():
    detector = load_detector()
    detector._tagger = lambda texts: [[Span(0, text.index(":"), 1)] for text in texts]

    texts = ["NKDA\nMEDICATIONS:", "Subjective\r\nAllergies:", "Surgical or Invasive\nProcedure:"]

    assert [[each.text for each in note] for note in detector(texts)] == [
        ["MEDICATIONS"],
        ["Subjective", "Allergies"],
        ["Surgical or Invasive\nProcedure"],
    ]


def test_it_runs_without_torch():
    code = (
        "import sys, histonote; histonote.find_headings('Plan: rest', detector='builtin');"
        "sys.exit('torch' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


@pytest.mark.parametrize(
    ("name", "line_break", "target"),
    [
        ("headings/mtsamples", "\n", 0.96),
        ("headings/mtsamples", " ", 0.95),
        ("headings/aci", "\n", 0.98),
        ("headings/primock", "\n", 0.95),
        ("headings/tcga", "\n", 0.95),
        ("headings/hospital", "\n", 0.90),
        ("troubles/notes", "\n", 0.98),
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
