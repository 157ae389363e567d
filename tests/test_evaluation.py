import json

import numpy as np
import pytest
from inputs import errors

import histonote
from histonote.evaluation.metrics import best_threshold

COHORT = """slide_id,split,luad,benign,solid
a,test,1,0,2
b,test,1,0,
c,test,0,0,0
d,test,0,0,0
e,test,,,
f,test,1,0,
g,train,0,0,0
"""
PREDICTIONS = """slide_id,luad,benign,solid,luad_call,benign_call,solid_call
a,0.9,0.1,0.5,1,0,1
b,0.4,0.1,0.0,1,0,1
c,0.6,0.1,0.5,1,0,0
d,0.1,0.1,0.2,0,0,0
e,0.5,0.1,0.5,1,0,1
g,0.99,0.1,0.5,1,0,1
z,0.5,0.1,0.5,1,0,1
"""


@pytest.fixture
def files(tmp_path):
    (tmp_path / "predictions.csv").write_text(PREDICTIONS)
    (tmp_path / "cohort.csv").write_text(COHORT)
    return tmp_path / "predictions.csv", tmp_path / "cohort.csv"


def test_a_worked_example(files, run):
    result = run("evaluate", *files, "--format", "json")

    report = json.loads(result.stdout)
    assert result.exit_code == 0
    assert "only measure luad against the rest" in report.pop("caveats")[0]
    expected = {
        "split": "test",
        "subset_accuracy": 3 / 4,  # only c is wrong; b's solid is unknown
        "correct": 3,
        "slides": 4,
        "labels": {
            "luad": {"auc": 3 / 4, "positives": 2, "negatives": 2, "unknown": 0},  # b is below c
            "benign": {"auc": None, "positives": 0, "negatives": 4, "unknown": 0},
            "solid": {"auc": 1.5 / 2, "positives": 1, "negatives": 2, "unknown": 1},  # a ties c
        },
        "without_prediction": ["f"],
        "without_labels": ["e"],
        "not_in_cohort": ["z"],
    }
    assert {key: report[key] for key in expected} == expected


def test_the_text_gives_the_same_figures(files, run):
    lines = [line.split() for line in run("evaluate", *files).stdout.splitlines()]

    assert ["luad", "2", "of", "4", "0.750", "given", "0.500"] in lines
    assert ["benign", "0", "of", "4", "undefined", "given", "undefined"] in lines


def test_all_rows_on_request(files):
    assert histonote.evaluate(*files, split="all").scores.labels["luad"].auc == pytest.approx(3 / 6)


def test_a_negative_within_the_parent_lifts_the_caveat(files):
    files[1].write_text(COHORT.replace("b,test,1,0,", "b,test,1,0,0"))

    assert histonote.evaluate(*files).caveats == ()


def test_a_bad_probability_costs_its_row(files, run):
    files[0].write_text(PREDICTIONS.replace("c,0.6", "c,nan"))

    result = run("evaluate", *files)

    assert result.exit_code == 1
    assert "row 4: 'nan' in column luad" in errors(result)[0]
    assert "3 of 3" in result.stdout


def test_nothing_to_score(files, run):
    assert run("evaluate", *files, "--split", "other").exit_code == 2


@pytest.mark.parametrize(
    ("targets", "threshold"),
    [
        ([0, 0, 1, -1, 1], 0.25),
        ([0, -1, 0, 0, 1], 0.6),
        ([0, 0, 0, -1, 0], 0.5),
        ([1, 1, 0, 0, 0], 0.5),
    ],
)
def test_threshold(targets, threshold):
    scores = np.array([0.1, 0.2, 0.3, 0.4, 0.8])

    assert best_threshold(np.array(targets), scores) == pytest.approx(threshold)
