import threading

import h5py
import numpy as np
import pytest
import tifffile
from inputs import GLASS, PINK, PURPLE, damage_tile, errors, load_rows, paint, write_slide
from PIL import Image

import histonote
from histonote.bag import read_bag
from histonote.slides import tissue
from histonote.slides.reader import Slide

pytestmark = pytest.mark.usefixtures("colour_encoder")

LAYOUT = [[GLASS, PINK, GLASS], [PURPLE, PINK, GLASS]]
CELLS, COLOURS = np.array([[1, 0], [0, 1], [1, 1]]), [PINK, PURPLE, PINK]


def extract_one(path, **options):
    [result] = histonote.extract(path, path.parent / "out", **options).slides
    return result


@pytest.mark.parametrize(
    ("mpp", "downsamples"),
    [(0.5, (1, 4)), (0.5, (1,)), (0.25, (1, 4)), (0.25, (1, 2, 8)), (0.35, (1, 4)), (1.0, (1,))],
)
def test_tiles_cover_the_same_tissue_whatever_the_levels(tmp_path, mpp, downsamples):
    side = round(112 / mpp)
    path = write_slide(tmp_path / "a.tif", paint(LAYOUT, side), mpp, downsamples)

    bag = read_bag(extract_one(path).bag)

    assert bag.coords.tolist() == (CELLS * side).tolist()
    np.testing.assert_allclose(bag.features, COLOURS, atol=0.5)


def test_pixels_that_are_not_square(tmp_path):
    path = write_slide(tmp_path / "a.tif", paint(LAYOUT).repeat(2, axis=1), (0.25, 0.5))

    assert read_bag(extract_one(path).bag).coords.tolist() == (CELLS * (448, 224)).tolist()


def test_the_file_follows_the_format(tmp_path):
    path = write_slide(tmp_path / "Biopsie é 1.v2.TIF", paint([[PINK] * 2] * 2))

    extract_one(path, mpp=1.0, tile_px=112)

    with h5py.File(tmp_path / "out" / "Biopsie é 1.v2.h5") as file:
        assert file["coords"][:].tolist() == [[0, 0], [224, 0], [0, 224], [224, 224]]
        assert {name: np.asarray(value).tolist() for name, value in file.attrs.items()} == {
            "format_version": 1,
            "encoder": "timm/resnet18.a1_in1k",
            "precision": "exact",
            "stain": "none",
            "mpp": 1.0,
            "tile_px": 112,
            "slide_mpp": [0.5, 0.5],
            "slide_mpp_source": "file",
            "slide_size_level0": [448, 448],
            "tile_size_level0": [224, 224],
            "unreadable_tiles": 0,
        }


def test_a_slide_with_one_level_is_read_in_pieces(tmp_path, monkeypatch):
    path = write_slide(tmp_path / "a.tif", paint(LAYOUT), downsamples=(1,))
    sides, read = [], Slide.read
    monkeypatch.setattr(tissue, "_PIECE_PX", 500)
    monkeypatch.setattr(
        Slide,
        "read",
        lambda self, region, level: sides.append(region.width) or read(self, region, level),
    )

    bag = read_bag(extract_one(path).bag)

    assert max(sides) == 448
    assert bag.coords.tolist() == (CELLS * 224).tolist()


@pytest.mark.parametrize("recorded", [None, 352.8, 0.005])
def test_a_missing_or_absurd_pixel_size_is_asked_for(tmp_path, recorded):
    path = write_slide(tmp_path / "a.tif", paint(LAYOUT), recorded)

    refused = extract_one(path)

    assert (refused.status, refused.bag) == ("needs_mpp", None)
    assert "--slide-mpp" in refused.message
    assert extract_one(path, slide_mpp=0.5).tiles == 3


def test_a_recorded_pixel_size_wins_and_says_so(tmp_path):
    result = extract_one(write_slide(tmp_path / "a.tif", paint(LAYOUT)), slide_mpp=0.25)

    assert result.tiles == 3
    assert "recorded 0.5 um/px is used" in result.message


def test_ome_pixel_size_and_id(tmp_path):
    size = {
        f"PhysicalSize{axis}{key}": v for axis in "XY" for key, v in (("", 500), ("Unit", "nm"))
    }
    tifffile.imwrite(tmp_path / "a.ome.tif", paint(LAYOUT), tile=(224, 224), metadata=size)

    result = extract_one(tmp_path / "a.ome.tif")

    assert (result.slide_id, result.tiles) == ("a", 3)


def test_transparent_is_glass(tmp_path):
    Image.fromarray(paint([[(*PINK, 0), (*PINK, 255)]])).save(tmp_path / "a.png")

    assert read_bag(extract_one(tmp_path / "a.png", slide_mpp=0.5).bag).coords.tolist() == [
        [224, 0]
    ]


@pytest.mark.parametrize("downsamples", [(1,), (1, 4)])
def test_an_unreadable_tile_costs_only_itself(tmp_path, downsamples):
    path = write_slide(tmp_path / "a.tif", paint(LAYOUT), downsamples=downsamples)
    damage_tile(path, level=0, index=1)

    result = extract_one(path)

    assert result.status == "partial"
    assert "1 of 3 tiles" in result.message
    assert read_bag(result.bag).coords.tolist() == [[0, 224], [224, 224]]


def test_a_damaged_overview_costs_nothing(tmp_path):
    path = write_slide(tmp_path / "a.tif", paint(LAYOUT))
    damage_tile(path, level=1, index=0)

    result = extract_one(path)

    assert (result.status, result.tiles) == ("ok", 3)


def test_mostly_unreadable_tiles_are_an_error(tmp_path):
    path = write_slide(tmp_path / "a.tif", paint(LAYOUT))
    for index in (1, 3):
        damage_tile(path, level=0, index=index)

    assert extract_one(path).status == "error"
    assert not any("histonote" in thread.name for thread in threading.enumerate())


@pytest.mark.parametrize("downsamples", [(1,), (1, 4)])
def test_a_file_cut_anywhere_is_an_error_and_leaves_no_bag(tmp_path, downsamples):
    whole = write_slide(tmp_path / "whole.tif", paint(LAYOUT), downsamples=downsamples).read_bytes()
    cuts = [*range(1, len(whole), 97), len(whole) - 1]
    for cut in cuts:
        (tmp_path / f"cut{cut}.tif").write_bytes(whole[:cut])

    result = histonote.extract(tmp_path.glob("cut*"), tmp_path / "out")

    assert [slide.status for slide in result.slides] == ["error"] * len(cuts)
    assert not list((tmp_path / "out").glob("*.h5"))


def test_each_bad_slide_gets_a_line_and_a_row(tmp_path, run):
    noise = np.random.default_rng(0).integers(60, 200, (28, 28), dtype=np.uint8)
    (tmp_path / "again").mkdir()
    (tmp_path / "empty.svs").touch()
    (tmp_path / "text.svs").write_text("not a slide")
    write_slide(tmp_path / "blank.tif", paint([[GLASS]]))
    write_slide(tmp_path / "small.tif", paint([[PINK]], 100))
    write_slide(tmp_path / "grey.tif", paint(noise, 16))
    write_slide(tmp_path / "good.tif", paint(LAYOUT))
    write_slide(tmp_path / "again/good.tif", paint([[PINK]]))
    expected = {
        "missing.svs": "error",
        "empty.svs": "error",
        "text.svs": "error",
        "blank.tif": "no_tissue",
        "small.tif": "no_tissue",
        "grey.tif": "not_colour",
        "good.tif": "ok",
        "again/good.tif": "error",
    }

    result = run("extract", *(tmp_path / name for name in expected), "-o", tmp_path / "out")

    assert result.exit_code == 1
    assert [row["status"] for row in load_rows(tmp_path / "out/status.csv")] == [*expected.values()]
    failed = [name for name, status in expected.items() if status != "ok"]
    assert all(name in line for name, line in zip(failed, errors(result), strict=True))
    assert len(read_bag(tmp_path / "out/good.h5").features) == 3
    assert run("extract", tmp_path / "empty.svs", "-o", tmp_path / "out").exit_code == 2


def test_a_later_run_keeps_the_status_of_other_slides(tmp_path):
    for name in "aba":
        extract_one(write_slide(tmp_path / f"{name}.tif", paint(LAYOUT)))

    rows = load_rows(tmp_path / "out/status.csv")

    assert [(row["slide_id"], row["tiles"]) for row in rows] == [("b", "3"), ("a", "3")]


def test_a_cut_in_a_pyramid_that_openslide_does_not_use(tmp_path):
    path = tmp_path / "a.ome.tif"
    with tifffile.TiffWriter(path, ome=False) as writer:
        writer.write(paint(LAYOUT), tile=(224, 224), subifds=1)
        writer.write(paint(LAYOUT, 112), tile=(224, 224), subfiletype=1)
    assert extract_one(path, slide_mpp=0.5).status == "ok"
    path.write_bytes(path.read_bytes()[:-10])

    result = extract_one(path, slide_mpp=0.5)

    assert "truncated" in result.message
    assert "The bag of an earlier run is left" in result.message


def test_a_preview_does_not_stand_in_for_its_slide(tmp_path):
    write_slide(tmp_path / "a.tif", paint(LAYOUT))
    Image.fromarray(paint([[PINK]])).save(tmp_path / "a.png")

    [result] = histonote.extract(tmp_path, tmp_path / "out", slide_mpp=0.5).slides

    assert result.tiles == 3


@pytest.mark.parametrize("damaged", [(1,), (1, 3)])
def test_a_damaged_slide_leaves_no_task_in_the_progress(tmp_path, run, damaged):
    path = write_slide(tmp_path / "a.tif", paint(LAYOUT), downsamples=(1,))
    for index in damaged:
        damage_tile(path, level=0, index=index)

    result = run("extract", path, "-o", tmp_path / "out")

    assert result.stderr.splitlines()[-1] == "slides: 1/1"
