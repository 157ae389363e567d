"""The model's folder: saving, damage and sharing."""

import json
import os
import shutil
import stat
from pathlib import Path

import pytest
from inputs import write_cohort

import histonote
from histonote.models.folder import read_record


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    root = tmp_path_factory.mktemp("trained")
    write_cohort(root, patients=12)
    return retrain(root / "m", seed=0).parent


@pytest.fixture
def folder(trained, tmp_path):
    return shutil.copytree(trained, tmp_path / "copy") / "m"


def retrain(folder, seed=1, **options):
    inputs = (folder.parent / "cohort.csv", folder.parent / "bags")
    return histonote.train(*inputs, folder, epochs=1, seed=seed, **options).folder


def answer(folder):
    return histonote.load_model(folder).predict(folder.parent / "bags/s00.pt")


def test_training_again_leaves_nothing_of_the_earlier_model(folder):
    retrain(folder, repeats=2)
    retrain(folder, preset="paper-abmil")

    assert len(list(folder.glob("weights-*"))) == 1
    assert not list(folder.glob("out_of_fold*"))


@pytest.mark.parametrize("renames", range(5))
def test_a_kill_never_pairs_a_model_with_the_record_of_another(folder, monkeypatch, renames):
    allowed = iter(range(renames))

    def replace(source, target):
        if next(allowed, None) is None:
            raise SystemExit
        os.replace(source, target)  # noqa: PTH105

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", replace)
        with pytest.raises(SystemExit):
            retrain(folder)

    model, record = histonote.load_model(folder), read_record(folder)
    assert model.card.seed == (renames >= 2)  # the second is that of model.json
    assert record is None or record.card == model.card


@pytest.mark.parametrize(
    "change",
    [
        {"labels": ["luad", "lusc", "lusc"]},
        {"thresholds": {"luad": float("nan"), "lusc": 0.5}},
        {"weights_sha256": "../../other"},
        {"origin": {"width": 7}},
        {"calibration": []},
        {"thresholds": {}},
    ],
)
def test_a_changed_manifest_is_refused(folder, change):
    path = folder / "model.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | change))

    with pytest.raises(histonote.InputError) as caught:
        histonote.load_model(folder)

    assert caught.value.source == str(path)


@pytest.mark.parametrize("damage", [lambda data: data[:-4] + b"oops", lambda data: data[:99]])
def test_changed_or_truncated_weights_are_refused(folder, damage):
    [path] = folder.glob("*.safetensors")
    path.write_bytes(damage(path.read_bytes()))

    with pytest.raises(histonote.InputError) as caught:
        histonote.load_model(folder)

    assert caught.value.source == str(path)


def test_a_shared_model_holds_no_id_and_every_command_takes_it(folder, monkeypatch, run):
    monkeypatch.chdir(folder.parent)

    assert run("share", "m", "-o", "shared").exit_code == 0

    text = b"".join(
        path.read_bytes() for path in Path("shared").iterdir() if path.suffix != ".safetensors"
    )
    assert not [n for n in range(12) for kind in "ps" if f"{kind}{n:02}".encode() in text]
    assert answer(folder.parent / "shared") == answer(folder)
    histonote.predict("shared", "bags", "out")
    assert histonote.evaluate("out", "cohort.csv", model="shared").slides == 6
    assert histonote.calibrate("shared", "cohort.csv", "bags", "local").patients == 6
    assert histonote.share("local", "again").is_dir()


def test_sharing_into_a_models_own_folder_destroys_nothing(folder):
    with pytest.raises(histonote.InputError):
        histonote.share(folder, folder)

    assert read_record(folder)


def test_a_file_of_the_users_is_never_replaced(folder):
    (folder / "MODEL_CARD.md").write_text("My notes")

    with pytest.raises(histonote.InputError):
        retrain(folder)

    assert (folder / "MODEL_CARD.md").read_text() == "My notes"


@pytest.mark.skipif(os.name == "nt", reason="needs POSIX modes")
def test_what_names_patients_is_as_private_as_the_table(folder):
    (folder.parent / "cohort.csv").chmod(0o600)

    model = retrain(folder.parent / "private")
    table = histonote.predict(model, folder.parent / "bags", folder.parent / "out").table

    for path in (*model.iterdir(), *table.parent.iterdir()):
        assert not stat.S_IMODE(path.stat().st_mode) & 0o077
