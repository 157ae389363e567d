from pathlib import Path

import pytest
import torch
from inputs import PINK, PURPLE, errors, load_rows, paint, save_rows, write_cohort, write_slide

import histonote
from histonote.io.bags import read_bag
from histonote.models.model import load_model
from histonote.predictions import Prediction


@pytest.fixture
def model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_rows(
        tmp_path / "cohort.csv", [row | {"solid": row["luad"]} for row in write_cohort(tmp_path)]
    )
    return histonote.train("cohort.csv", "bags", "model", epochs=1).folder


def test_the_table_follows_the_format(model, tmp_path):
    rows = load_rows(histonote.predict(model, "bags", "out").table)

    assert ",".join(rows[0]).startswith(
        "slide_id,luad,lusc,solid,luad_call,lusc_call,solid_call,solid_given_luad,flags"
    )
    for name in ("luad", "lusc"):
        threshold = load_model(model).settings.thresholds[name]
        assert all(float(row[name]) >= threshold for row in rows if row[f"{name}_call"] == "1")


@pytest.mark.parametrize(("child", "parent", "given"), [(0.2, 0.8, 0.25), (0.9, 0.3, 1), (0, 0, 0)])
def test_child_given_parent(child, parent, given):
    assert Prediction("a", {"c": child, "p": parent}, {}).given("c", "p") == given


def test_bad_bags_get_a_line_and_no_prediction(model, run, tmp_path):
    torch.save(torch.empty(0, 6), "empty.pt")
    torch.save(torch.ones(2, 5), "narrow.pt")
    write_slide(tmp_path / "slide.tif", paint([[PINK]]))
    bad = ["missing.pt", "slide.tif", "empty.pt", "narrow.pt"]

    result = run("predict", model, *bad, "bags/s01.pt", "-o", "out")

    assert result.exit_code == 1
    assert [line.split(": ")[1] for line in errors(result)] == bad
    assert run("predict", model, *bad, "-o", "out").exit_code == 2
    assert [row["slide_id"] for row in load_rows(tmp_path / "out/predictions.csv")] == ["s01"]


@pytest.mark.usefixtures("colour_encoder")
def test_slides_are_cut_as_the_model_was_trained_and_agree_with_their_bags(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for number in range(4):
        write_slide(tmp_path / f"{number}.tif", paint([[PURPLE if number % 2 else PINK] * 2] * 2))
    save_rows(
        tmp_path / "c.csv", [{"slide_id": n, "patient_id": n, "luad": n % 2} for n in range(4)]
    )
    histonote.extract(".", "bags", mpp=2.0, tile_px=112)
    histonote.train("c.csv", "bags", "model", epochs=1)

    from_slides = histonote.predict("model", sorted(tmp_path.glob("*.tif")), "out")

    assert read_bag(tmp_path / "out/bags/0.h5").coords.tolist() == [[0, 0]]
    assert len(from_slides.predictions) == 4
    assert from_slides.predictions == histonote.predict("model", "bags", "again").predictions


def test_a_kill_never_pairs_a_table_with_another_models_record(model, monkeypatch):
    histonote.predict(model, "bags", "out")
    seen, replace = [], Path.replace

    def watched(source, target):
        seen.append(sorted(path.name for path in Path("out").glob("predictions.*")))
        return replace(source, target)

    monkeypatch.setattr(Path, "replace", watched)
    histonote.predict(model, "bags/s01.pt", "out")

    assert seen == [["predictions.csv"]] * 3 + [["predictions.csv", "predictions.json"]]


def test_an_earlier_runs_pictures_below_the_input_are_no_slides(model, tmp_path):
    (tmp_path / "bags/out/tiles").mkdir(parents=True)
    (tmp_path / "bags/out/tiles/gone.png").touch()

    result = histonote.predict(model, "bags", "bags/out")

    assert (len(result.predictions), result.failures) == (30, ())


@pytest.mark.usefixtures("colour_encoder")
def test_a_replaced_slide_is_extracted_again_with_the_models_budget(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for number in range(4):
        write_slide(tmp_path / f"{number}.tif", paint([[PURPLE if number % 2 else PINK] * 2] * 2))
    save_rows(Path("c.csv"), [{"slide_id": n, "luad": n % 2} for n in range(4)])
    histonote.extract(".", "bags", max_tiles=3)
    histonote.train("c.csv", "bags", "model", epochs=5)
    write_slide(Path("0.tif"), paint([[PURPLE] * 2] * 2))

    result = histonote.predict("model", ["bags", "0.tif"], "out")

    luad = {each.slide_id: each.probabilities["luad"] for each in result.predictions}
    assert luad["0"] == luad["1"] != luad["2"]
    assert read_bag("out/bags/0.h5").weights.sum() == 4


@pytest.mark.parametrize("name", ["patients.csv", "predictions.csv"])
def test_a_table_of_the_users_in_the_output_folder_is_never_replaced(model, name):
    Path(name).write_text("patient_id,age\np1,60\n")

    with pytest.raises(histonote.InputError) as caught:
        histonote.predict(model, "bags", ".")

    assert (caught.value.source, Path(name).read_text()) == (name, "patient_id,age\np1,60\n")
