import json
import os
from pathlib import Path

import h5py
import numpy as np
import pytest
from inputs import GLASS, PINK, PURPLE, load_rows, paint, save_rows, write_cohort, write_slide
from PIL import Image
from scipy.special import logit

import histonote
from histonote.evaluation.heatmaps import scale_bar, write_picture
from histonote.evaluation.tile_scores import Heatmap, write_geojson
from histonote.io.bags import Bag, write_bag
from histonote.slides.guarded import GuardedSlide

TWO_TILES = Heatmap(
    ("luad",),
    np.array([[1.0], [-1.0]]),
    "contribution",
    np.array([[100, 50], [300, 50]]),
    (200, 200),
)


def column(path, name):
    return [float(row[name]) for row in load_rows(Path(path))]


@pytest.mark.parametrize("preset", ["default", "paper-abmil"])
def test_scores_by_row_add_up_to_the_logit_or_to_one(tmp_path, monkeypatch, run, preset):
    monkeypatch.chdir(tmp_path)
    rows = write_cohort(tmp_path)
    patterns = [{"solid": row["luad"] * (n % 4 == 1)} for n, row in enumerate(rows)]
    save_rows(Path("cohort.csv"), list(map(dict.__or__, rows, patterns)))
    histonote.train("cohort.csv", "bags", "model", preset=preset, epochs=2)

    result = run("predict", "model", "bags/s01.pt", "-o", "out", "--heatmaps")

    assert (result.exit_code, "scores by row" in result.stderr) == (0, True)
    assert [path.name for path in Path("out/tiles").iterdir()] == ["s01.csv"]
    assert column("out/tiles/s01.csv", "row") == list(range(8))
    for name, explained in {"luad": "luad", "solid": "solid_given_luad"}.items():
        [probability] = column("out/predictions.csv", explained)
        total = logit(probability) if preset == "default" else 1
        assert sum(column("out/tiles/s01.csv", name)) == pytest.approx(total, abs=1e-3)


@pytest.mark.usefixtures("colour_encoder")
def test_a_mixed_slide_is_mapped_alike_from_the_slide_and_from_its_bag(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for number in range(8):
        write_slide(Path(f"{number}.tif"), paint([[PURPLE if number % 2 else PINK] * 2] * 2))
    save_rows(Path("c.csv"), [{"slide_id": n, "patient_id": n, "luad": n % 2} for n in range(8)])
    histonote.extract(".", "bags")
    histonote.train("c.csv", "bags", "model")
    write_slide(Path("mixed.tif"), paint([[GLASS, PINK, PURPLE]] * 2))

    histonote.predict("model", "mixed.tif", "out", heatmaps=True)
    histonote.predict("model", "out/bags", "again", heatmaps=True)

    rows = load_rows(Path("out/tiles/mixed.csv"))
    assert {(row["x"], float(row["luad"]) > 0) for row in rows} == {("224", False), ("448", True)}
    for name in ("mixed.csv", "mixed.geojson"):
        assert Path("out/tiles", name).read_text() == Path("again/tiles", name).read_text()
    with_tiles, without = (Image.open(f"{each}/tiles/mixed.png") for each in ("out", "again"))
    assert with_tiles.height > without.height


def test_stamps_bags_are_drawn_and_get_pixels_from_the_slide_and_not_its_thumbnail(
    tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    write_cohort(tmp_path, patients=10)
    histonote.train("cohort.csv", "bags", "model", labels="luad", epochs=1)
    Path("stamp").mkdir()
    with h5py.File("stamp/a.h5", "w") as file:
        file.update(feats=np.ones((2, 6)), coords=[[0.0, 0.0], [112.0, 0.0]])
        file.attrs.update(unit="um", tile_size_um=112)
    Image.new("RGB", (8, 8)).save("stamp/a.jpg")
    write_slide(Path("a.tif"), paint([[PINK, PINK]]))

    histonote.predict("model", "stamp", "alone", heatmaps=True)
    histonote.predict("model", "stamp", "told", heatmaps=True, slide_mpp=0.25)
    histonote.predict("model", ["stamp", "a.tif"], "both", heatmaps=True)

    assert sorted(path.name for path in Path("alone/tiles").iterdir()) == ["a.csv", "a.png"]
    assert column("told/tiles/a.csv", "x") == [0, 448]
    assert column("both/tiles/a.csv", "x") == [0, 224]


def test_geojson_counts_from_the_corner_that_qupath_crops_to(tmp_path):
    write_geojson(tmp_path / "a.geojson", TWO_TILES, origin=(100, 0))

    first, _ = json.loads((tmp_path / "a.geojson").read_text())["features"]
    assert first["geometry"]["coordinates"] == [[[0, 50], [200, 50], [200, 250], [0, 250], [0, 50]]]
    assert first["properties"] == {
        "objectType": "tile",
        "isLocked": True,
        "measurements": {"luad": 1},
    }


def test_the_picture_is_orange_for_a_label_and_blue_against_it(tmp_path):
    write_picture(tmp_path / "a.png", TWO_TILES, r"$\broken{", {"luad": "luad"}, 0.5, None)

    pixels = np.asarray(Image.open(tmp_path / "a.png").convert("RGB"), int)
    height, width, _ = pixels.shape
    (red, _, blue), (red_2, _, blue_2) = pixels[height // 2, [width * 4 // 10, width * 3 // 4]]
    assert red - blue > 80
    assert blue_2 - red_2 > 80


@pytest.mark.parametrize(
    ("width", "mpp", "bar"),
    [
        (4000, 0.5, (1000, "500 µm")),
        (100_000, 0.25, (20_000, "5 mm")),
        (900, None, (200, "200 px")),
    ],
)
def test_the_scale_bar_has_a_round_length(width, mpp, bar):
    assert scale_bar(width, mpp) == bar


def crash(*_):
    os._exit(139)


def test_a_slide_that_crashes_its_reader_is_drawn_without_it(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_cohort(tmp_path, patients=10)
    histonote.train("cohort.csv", "bags", "model", labels="luad", epochs=1)
    write_bag(Path("a.h5"), Bag(np.ones((2, 6), np.float32), np.array([[0, 0], [224, 0]])), {})
    write_slide(Path("a.tif"), paint([[PINK, PINK]]))
    monkeypatch.setattr(GuardedSlide, "read", lambda self, *_: self.readers.call(self.path, crash))

    result = histonote.predict("model", ["a.h5", "a.tif"], "out", heatmaps=True)

    assert (len(result.predictions), result.failures) == (1, ())
    assert sorted(path.suffix for path in Path("out/tiles").iterdir()) == [
        ".csv",
        ".geojson",
        ".png",
    ]
