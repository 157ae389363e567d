import itertools
import json
import math
import shutil

import numpy as np
import pytest
import torch
from inputs import errors, load_rows, save_rows, write_cohort

import histonote
from histonote.io.bags import Bag, Extraction, write_bag
from histonote.models.folder import read_record
from histonote.models.model import load_model
from histonote.models.settings import PARTS


@pytest.fixture
def rows(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return write_cohort(tmp_path)


def train(output="model", **options):
    return histonote.train("cohort.csv", "bags", output, **{"epochs": 2} | options)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


COMMAND = ("train", "cohort.csv", "--features", "bags", "-o", "model", "--epochs", 1)


@pytest.mark.parametrize("preset", ["paper-abmil", "paper-dsmil"])
def test_it_learns_what_separates_unseen_slides(rows, preset):
    train(preset=preset, epochs=8, learning_rate=0.01)
    histonote.predict("model", "bags", "out")

    result = histonote.evaluate("out", "cohort.csv")

    assert (result.figures.subset_accuracy.count, result.slides) == (6, 6)
    assert result.figures.auc["luad"].value == 1


@pytest.mark.parametrize("parts", list(itertools.product(*PARTS.values())), ids="-".join)
def test_every_combination_trains_and_reloads_from_the_command_line(rows, run, tmp_path, parts):
    options = [f"--{part}={name}" for part, name in zip(PARTS, parts, strict=True)]

    assert run(*COMMAND, *options).exit_code == 0

    recipe = load_model(tmp_path / "model").settings.recipe
    assert (recipe.aggregator, recipe.communicator, recipe.head) == parts


def test_one_seed_gives_one_model_whatever_the_row_order(rows, tmp_path):
    first = contents(train("first", seed=3).folder)
    torch.manual_seed(99)
    save_rows(tmp_path / "cohort.csv", rows[::-1])

    assert contents(train("again", seed=3).folder) == first
    assert contents(train("other", seed=4).folder).keys() != first.keys()  # named by their hash


def test_test_rows_have_no_effect(rows, tmp_path):
    first = contents(train("first").folder)
    for row in rows[-6:]:
        row["luad"] = 1 - row["luad"]
        torch.save(torch.full((8, 6), math.nan), tmp_path / "bags" / f"{row['slide_id']}.pt")
    save_rows(tmp_path / "cohort.csv", rows)

    assert contents(train("again").folder) == first


def test_the_rate_follows_the_cosine(rows):
    record = read_record(train(preset="paper-dsmil", epochs=4).folder)

    rates = [epoch["learning_rate"] for epoch in record.details["epochs"]]

    expected = [5e-6 + (2e-4 - 5e-6) * (1 + math.cos(math.pi * t / 4)) / 2 for t in range(4)]
    assert rates == pytest.approx(expected)


def test_the_saved_model_is_that_of_the_best_epoch_not_the_last(rows, tmp_path):
    for row in rows[:6]:  # validation that contradicts training only gets worse
        row.update(split="val", luad=row["lusc"], lusc=row["luad"])
    save_rows(tmp_path / "cohort.csv", rows)

    result = train(preset="paper-abmil", epochs=4, learning_rate=0.01)

    predicted = histonote.predict("model", "bags", "out").predictions
    likelihoods = [
        p if row[name] else 1 - p
        for row, each in zip(rows[:6], predicted, strict=False)
        for name, p in each.probabilities.items()
    ]
    details = read_record(result.folder).details
    best = details["epochs"][details["chosen_epoch"] - 1]
    assert best["number"] < 4
    assert -np.log(likelihoods).mean() == pytest.approx(best["validation_loss"], rel=1e-4)


def test_a_table_without_split_trains_on_every_row(rows, tmp_path):
    save_rows(
        tmp_path / "cohort.csv",
        [{k: row[k] for k in ("slide_id", "patient_id", "lusc")} for row in rows],
    )

    result = train()

    assert (len(result.trained_slides), result.labels) == (30, ("lusc",))


def test_constant_and_unknown_labels_do_not_stop_it(rows, run, tmp_path):
    rows = [row | {"benign": 0, "solid": ""} for row in rows]
    rows[0].update(luad="", lusc="", benign="")
    save_rows(tmp_path / "cohort.csv", rows[:-1])

    result = run(*COMMAND)

    assert result.exit_code == 0
    assert ["benign", "undefined"] in [line.split()[:2] for line in result.stdout.splitlines()]
    assert "no training slide has a known solid" in result.stderr
    settings = load_model(tmp_path / "model").settings
    assert (settings.labels, settings.ranks_only) == (("luad", "lusc", "benign"), ("benign",))


def test_each_bad_input_gets_a_line_and_the_rest_train(rows, run, tmp_path):
    torch.save(torch.ones(4, 9), "bags/s00.pt")
    torch.save(torch.full((4, 6), math.nan), "bags/s01.pt")
    torch.save(torch.empty(0, 6), "bags/s02.pt")
    (tmp_path / "bags/s03.pt").unlink()
    rows[4]["luad"] = "maybe"
    save_rows(tmp_path / "cohort.csv", rows)

    result = run(*COMMAND)

    assert result.exit_code == 1
    expected = [
        "row 6: 'maybe' in column luad",
        "s01.pt: its features hold NaN",
        "s02.pt: the bag is empty",
        "no bag for slide s03",
        "s00.pt: its features are unlike the other bags': width 9, not 6",
    ]
    for line, words in zip(errors(result), expected, strict=True):
        assert words in line
    record = json.loads((tmp_path / "model/training.json").read_text())
    assert record["trained_slides"] == [f"s{n:02}" for n in range(5, 24)]


def test_bags_of_another_scale_are_refused_in_training_and_prediction(rows, tmp_path):
    for number, row in enumerate(rows):
        made = Extraction(encoder="e", mpp=0.5 if number else 1, tile_px=224, precision="exact")
        features = torch.load(f"bags/{row['slide_id']}.pt").numpy()
        write_bag(tmp_path / "bags" / f"{row['slide_id']}.h5", Bag(features, None, made), {})

    for result in (train(), histonote.predict("model", "bags", "out")):
        [failure] = result.failures
        assert failure.source.endswith("s00.h5")
        assert "mpp 1.0, not 0.5" in failure.cause
    assert len(load_rows(tmp_path / "out/predictions.csv")) == 29


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda row: row | {"split": "test"}, "held out"),
        (lambda row: row | {"patient_id": row["split"]}, "only one patient"),
        (lambda row: row | {"slide_id": row["slide_id"] + "-a"}, "without its extension"),
    ],
)
def test_nothing_to_train_on(rows, run, tmp_path, change, words):
    save_rows(tmp_path / "cohort.csv", [change(row) for row in rows])

    result = run(*COMMAND)

    assert result.exit_code == 2
    assert words in errors(result)[-1]
    assert not (tmp_path / "model").exists()


def test_a_folder_with_two_encoders_bags_gets_one_line(rows, run):
    shutil.copytree("bags", "bags/other")

    [line] = errors(run(*COMMAND))

    assert "give only the folder of one encoder's features" in line


def test_a_communicator_too_wide_for_the_memory_is_refused(rows, monkeypatch):
    monkeypatch.setattr("histonote.models.train.MAX_COMMUNICATOR_WIDTH", 5)

    with pytest.raises(histonote.InputError, match="up to 5 wide, not 6"):
        train(preset="paper-abmil")


@pytest.mark.parametrize("option", [{"head": "wide"}, {"preset": "x"}, {"epochs": 0}, {"seed": -1}])
def test_a_bad_setting_is_named(rows, option):
    with pytest.raises(histonote.InputError, match=next(iter(option))):
        train(**option)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
@pytest.mark.parametrize("preset", ["default", "paper-dsmil"])
def test_cuda_and_the_cpu_agree_on_a_saved_model(rows, tmp_path, monkeypatch, preset):
    def probabilities(folder):
        model = load_model(folder)
        return model.predict(tmp_path / "bags/s00.pt").probabilities

    folder = train(preset=preset).folder
    on_cuda = probabilities(folder)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)

    assert probabilities(folder) == pytest.approx(on_cuda, abs=1e-4)
