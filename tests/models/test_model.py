import json
import os
from pathlib import Path

import pytest
import safetensors.torch
import torch
from inputs import write_cohort

import histonote
from histonote.models.folder import (
    MAX_MODEL_FILE_BYTES,
    companion,
    read_folder,
    read_record,
    write_folder,
)
from histonote.models.model import load_model


@pytest.fixture
def folder(tmp_path):
    write_cohort(tmp_path, patients=12)
    return retrain(tmp_path / "m", seed=0)


def retrain(folder, seed=1, **options):
    inputs = (folder.parent / "cohort.csv", folder.parent / "bags")
    return histonote.train(*inputs, folder, epochs=1, seed=seed, **options).folder


def state(folder):
    model = load_model(folder)
    answer = model.predict("s", model.read(folder.parent / "bags/s00.pt"))
    table = companion(folder, "out_of_fold.csv").read_bytes()
    return answer.prediction, read_record(folder), table


def names(folder):
    return sorted(path.name.partition("-")[0] for path in folder.iterdir())


def test_training_again_leaves_one_model(folder):
    assert names(retrain(folder)) == ["model.json", "out_of_fold.csv", "training.json", "weights"]
    assert load_model(folder).settings.recipe.seed == 1
    assert names(retrain(folder, preset="paper-abmil")) == [
        "model.json",
        "training.json",
        "weights",
    ]


@pytest.mark.parametrize("renames", range(6))
def test_a_stop_at_any_rename_leaves_one_whole_model(folder, monkeypatch, renames):
    earlier, later = state(folder), state(retrain(folder.parent / "later"))
    plain = {path: path.read_bytes() for path in folder.iterdir()}
    allowed = iter(range(renames))

    def replace(source, target):
        if next(allowed, None) is None:
            raise KeyboardInterrupt
        os.replace(source, target)  # noqa: PTH105

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", replace)
        with pytest.raises(KeyboardInterrupt):
            retrain(folder)

    if renames < 4:  # the fourth is that of model.json
        assert state(folder) == earlier
        assert {path: path.read_bytes() for path in plain} == plain
    else:
        assert state(folder) == later
        assert not (folder / "out_of_fold.csv").exists()  # the earlier model's has gone
    assert len(names(retrain(folder, seed=2))) == 4


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"origin": {"width": 10**12}}, "does not describe its weights"),
        ({"recipe": {"kind": "ensemble", "folds": 10**30}}, "does not describe its weights"),
        ({"labels": ["luad", "lusc", "lusc"]}, "listed twice"),
        ({"thresholds": {"luad": float("nan"), "lusc": 0.5}}, "finite number"),
        ({"weights_sha256": "../../other"}, "should match pattern"),
        ({"written_by": " " * MAX_MODEL_FILE_BYTES}, "passes the limit"),
        ({"origin": {"width": 7}}, "does not describe its weights"),
        ({"calibration": []}, "does not describe its weights"),
        ({"thresholds": {}}, "disagree"),
        ({"weights_sha256": "0" * 64}, "weights are missing"),
    ],
)
def test_a_changed_manifest_is_explained(folder, change, words):
    path = folder / "model.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | change))

    with pytest.raises(histonote.InputError, match=words):
        load_model(folder)


def test_damaged_weights_are_noticed(folder):
    [path] = folder.glob("*.safetensors")
    path.write_bytes(path.read_bytes()[:-4] + b"oops")

    with pytest.raises(histonote.InputError, match="weights are damaged"):
        load_model(folder)


@pytest.mark.parametrize("change", [torch.Tensor.double, lambda tensor: tensor * torch.nan])
def test_weights_that_would_fail_on_every_bag_are_refused_at_once(folder, change):
    settings, weights = read_folder(folder)
    tensors = safetensors.torch.load(weights)
    tensors["centre"] = change(tensors["centre"])
    write_folder(folder, settings, safetensors.torch.save(tensors), {})

    with pytest.raises(histonote.InputError, match="does not describe its weights"):
        load_model(folder)


def test_a_model_works_without_the_files_that_name_patients(folder):
    before = state(folder)[0]
    (folder / "training.json").unlink()
    (folder / "out_of_fold.csv").unlink()

    model = load_model(folder)

    assert model.predict("s", model.read(folder.parent / "bags/s00.pt")).prediction == before
    assert read_record(folder) is None
