"""A spreadsheet's own column is learned, audited and scored without a scheme written for it."""

from pathlib import Path

import pytest
from inputs import save_rows, write_cohort

import histonote
from histonote.pipeline import ablate


@pytest.fixture(autouse=True)
def table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = [
        {
            "Slide ID": row["slide_id"] + ".svs",
            "EGFR mutated": "yes" if row["luad"] else "no",
            "lusc": 0,
        }
        for row in write_cohort(tmp_path, patients=10)
    ]
    save_rows(Path("cohort.csv"), rows)


def test_the_predictions_carry_the_label_to_evaluate():
    trained = histonote.train("cohort.csv", "bags", "model", labels="egfr_mutated", epochs=1)
    histonote.predict("model", "bags", "out")

    assert trained.labels == ("egfr_mutated",)
    with pytest.raises(histonote.InputError):  # every slide was trained on
        histonote.evaluate("out", "cohort.csv")
    held_out = histonote.evaluate("model", "cohort.csv").figures.auc["egfr_mutated"]
    assert held_out.value == trained.figures.auc["egfr_mutated"].value


def test_it_joins_the_schemes_own_labels():
    counts = histonote.audit("cohort.csv", "bags", labels=["egfr_mutated", "lusc"]).labels

    assert {name: each["present"] for name, each in counts.items()} == {
        "lusc": 0,
        "egfr_mutated": 5,
    }


def test_it_is_a_task_of_an_ablation(monkeypatch):
    monkeypatch.setattr(ablate, "write_ablation", lambda result: None)  # drawing is slow
    monkeypatch.setattr(ablate, "_models", lambda _: ["default"])

    result = histonote.ablate("cohort.csv", "bags", labels="egfr_mutated", epochs=1)

    assert (result.trials[0].task, result.trials[0].figures.subset_accuracy.total) == (
        "egfr_mutated",
        2,
    )


@pytest.mark.parametrize(
    ("labels", "words"), [("lusc,egfr", "no column for egfr"), ("comb-4", "'comb-4' is unknown")]
)
def test_a_mistyped_name_is_refused(labels, words):
    with pytest.raises(histonote.InputError, match=words):
        histonote.audit("cohort.csv", labels=labels)
