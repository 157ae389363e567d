"""Checks on public data, skipped where it is absent. No note of the test split is used."""

import json

import pytest
from inputs import load_rows

import histonote
from histonote.io.bags import read_bag
from histonote.notes.scoring import evaluate_tagger


def test_a_real_slide(real_data, tmp_path):
    [result] = histonote.extract(real_data / "slides/CMU-1-Small-Region.svs", tmp_path).slides

    assert 38 <= result.tiles <= 78  # the range that other tools keep
    assert read_bag(result.bag).width == 832


def test_troubled_slides_end_as_expected(real_data, tmp_path, colour_encoder):
    rows = load_rows(real_data / "troubles/slides.csv")

    result = histonote.extract(
        [real_data / "troubles/slides" / row["file"] for row in rows], tmp_path
    )

    assert [slide.status for slide in result.slides] == [row["outcome"] for row in rows]


@pytest.mark.parametrize("detector", ["builtin", "rules"])
@pytest.mark.parametrize(
    ("name", "floor"),
    [
        ("headings/mtsamples", 0.9),
        ("headings/aci", 0.85),
        ("headings/primock", 0.8),
        ("headings/tcga", 0.75),
        ("troubles/notes", 0.9),
    ],
)
def test_headings_of_real_notes(real_data, detector, name, floor):
    scores = evaluate_tagger(real_data / f"{name}.jsonl", detector=detector)

    assert scores.hierarchical.f1 >= floor


def test_every_encoding_and_line_end_gives_the_unchanged_text(real_data):
    rows = (real_data / "troubles/notes.jsonl").read_text("utf-8").split("\n")
    expected = {row["id"]: row for row in map(json.loads, filter(None, rows))}

    notes = list(histonote.sections(real_data / "troubles/note_files"))

    assert len(notes) == 8
    assert [note.text for note in notes] == [expected[note.id]["text"] for note in notes]
