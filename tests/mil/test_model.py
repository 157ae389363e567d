import json

import pytest
from inputs import write_cohort

import histonote
from histonote.mil import model as store


@pytest.fixture
def folder(tmp_path):
    write_cohort(tmp_path, patients=12)
    return histonote.train(
        tmp_path / "cohort.csv", tmp_path / "bags", tmp_path / "m", epochs=1
    ).folder


def retrain(folder):
    histonote.train(folder.parent / "cohort.csv", folder.parent / "bags", folder, epochs=1, seed=1)


def test_training_again_leaves_one_model_of_json_and_safetensors(folder):
    retrain(folder)

    assert sorted(path.suffix for path in folder.iterdir()) == [".json", ".json", ".safetensors"]
    assert store.load_model(folder).settings.recipe.seed == 1


def test_a_stop_between_weights_and_manifest_leaves_the_earlier_model(folder, monkeypatch):
    bag = folder.parent / "bags/s00.pt"
    before = store.load_model(folder).predict("s", bag)

    def stop(path):
        raise KeyboardInterrupt

    monkeypatch.setattr(store, "atomic_text", stop)
    with pytest.raises(KeyboardInterrupt):
        retrain(folder)

    assert store.load_model(folder).predict("s", bag) == before


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"format_version": 2}, "upgrade histonote"),
        ({"width": 7}, "does not describe its weights"),
        ({"thresholds": {}}, "disagree"),
        ({"weights_sha256": "0" * 64}, "weights are missing"),
    ],
)
def test_a_changed_manifest_is_explained(folder, change, words):
    path = folder / "model.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | change))

    with pytest.raises(histonote.InputError, match=words):
        store.load_model(folder)


def test_damaged_weights_are_noticed(folder):
    [path] = folder.glob("*.safetensors")
    path.write_bytes(path.read_bytes()[:-4] + b"oops")

    with pytest.raises(histonote.InputError, match="weights are damaged"):
        store.load_model(folder)
