"""What release 0.2.0 stored, from synthetic bags, opens and gives the answers that it gave then."""

import shutil
from pathlib import Path

import pytest

import histonote
from histonote.cohort import SlideRecord
from histonote.cohorts.corrections import apply_corrections
from histonote.cohorts.renames import SlideFinder
from histonote.review.mark_store import read_marks

STORED = Path(__file__).with_name("format_2")


@pytest.mark.parametrize(
    ("name", "scores"),
    [("labels", {"luad": 0.93293, "lusc": 0.06707}), ("survival", {"risk": 1.63111})],
)
def test_models(name, scores):
    prediction = histonote.load_model(STORED / name).predict(histonote.read_bag(STORED / "s01.h5"))

    assert dict(prediction.scores) == pytest.approx(scores, abs=1e-4)


def test_a_region_model(tmp_path):
    areas = histonote.predict_regions(STORED / "regions", STORED / "s01.h5", tmp_path).to_frame()

    assert areas.set_index("class").percent.to_dict() == {"stroma": 50, "tumour": 50, "unknown": 0}


def test_corrections_and_marks(tmp_path):
    shutil.copy(STORED / "corrections.sqlite", tmp_path)
    slide = SlideRecord("s01")

    applied = apply_corrections(tmp_path, [slide], histonote.load_scheme())
    marks = read_marks(tmp_path, SlideFinder({"s01": slide}))

    assert applied.labels == applied.blind == {"s01": {"lusc": 1}}
    assert (marks.classes, len(marks.by_slide["s01"])) == (["tumour"], 1)
