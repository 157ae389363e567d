"""Checks on public data, skipped where it is absent. No note of the test split is used."""

import json

from inputs import load_rows

import histonote
from histonote.bag import read_bag


def test_a_real_slide(real_data, tmp_path):
    [result] = histonote.extract(real_data / "slides/CMU-1-Small-Region.svs", tmp_path).slides

    assert 38 <= result.tiles <= 78  # the range that other tools keep
    assert read_bag(result.bag).width == 512


def test_troubled_slides_end_as_expected(real_data, tmp_path, colour_encoder):
    rows = load_rows(real_data / "troubles/slides.csv")

    result = histonote.extract(
        [real_data / "troubles/slides" / row["file"] for row in rows], tmp_path
    )

    assert [slide.status for slide in result.slides] == [row["outcome"] for row in rows]


def test_titles_of_real_notes(real_data):
    found, wanted = set(), set()
    with (real_data / "notes/mtsamples.jsonl").open(encoding="utf-8") as file:
        for row in map(json.loads, file):
            if row["split"] == "dev" and row["headings"]:
                headings = histonote.find_headings(row["text"])
                found |= {(row["id"], h.start, h.end) for h in headings if h.level == 1}
                wanted |= {(row["id"], h["start"], h["end"]) for h in row["headings"]}

    assert 2 * len(found & wanted) / (len(found) + len(wanted)) > 0.95
