"""Models that the first release trained on synthetic bags, with what it predicted from them.

Between them they hold every part of the paper's network. Never write them again.
"""

import json
import shutil
from pathlib import Path

import pytest
from inputs import load_rows

import histonote
from histonote.pipeline import heatmaps

FOLDER = Path(__file__).parent / "format_1" / "models"
NAMES = (
    *("default", "paper-abmil", "paper-dsmil"),
    *("abmil-bahdanau-communicating", "abmil-identity-linear"),
)


def cells(path):
    def value(cell):
        return float(cell) if cell[-1:].isdigit() else cell

    rows = enumerate(load_rows(path))
    return {(number, name): value(cell) for number, row in rows for name, cell in row.items()}


@pytest.mark.parametrize("name", NAMES)
def test_each_gives_the_recorded_predictions_and_tile_scores(tmp_path, monkeypatch, name):
    monkeypatch.setattr(heatmaps, "write_picture", lambda *_: None)  # drawing is slow

    histonote.predict(FOLDER / name / "model", FOLDER / "inputs", tmp_path, heatmaps=True)

    for today, then in {
        "predictions.csv": "predictions.csv",
        "tiles/solid.csv": "tiles.csv",
    }.items():
        found, recorded = cells(tmp_path / today), cells(FOLDER / name / then)
        assert {key: found[key] for key in recorded} == pytest.approx(recorded, abs=1e-5)


def test_the_out_of_fold_table_is_scored():
    result = histonote.evaluate(FOLDER / "default/model", FOLDER / "cohort.csv")

    assert (result.out_of_fold, result.figures.auc["lusc"].value) == (24, 1)
    assert (result.ranks_only, result.warnings) == (("acinar", "solid"), ())


@pytest.mark.parametrize("model", [None, FOLDER / "default/model"])
def test_the_records_name_whom_the_model_saw(tmp_path, model):
    (tmp_path / "cohort.csv").write_text("slide_id,patient_id,luad\nsolid,p3,1\nsquamous,new,0\n")

    result = histonote.evaluate(FOLDER / "default", tmp_path / "cohort.csv", model=model)

    assert result.trained_on == ("p3",)


@pytest.mark.parametrize("name", ["model/model.json", "model/training.json", "predictions.json"])
def test_a_newer_file_asks_for_an_upgrade_whatever_else_has_changed(tmp_path, name):
    folder = shutil.copytree(FOLDER / "default", tmp_path / "default")
    (folder / name).write_text(json.dumps({"format_version": 99, "scheme": "elsewhere"}))

    def use():
        histonote.predict(folder / "model", FOLDER / "inputs", tmp_path)
        histonote.evaluate(folder, FOLDER / "cohort.csv")

    with pytest.raises(histonote.InputError, match=r"format version 99.*upgrade histonote"):
        use()
