"""Sizes past the limits, and headers that claim what their files do not hold."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import tifffile
from inputs import write_slide
from PIL import Image
from slide_inputs import encode, section

import histonote
from histonote import InputError
from histonote.runtime import map_ahead
from histonote.slides import annotations, tiles
from histonote.slides import encode as encoding
from histonote.slides.formats import picture
from histonote.slides.reader import open_slide

PIXELS = section(672, 448)


def retag(path, page=0, **values):
    with tifffile.TiffFile(path, mode="r+b") as tiff:
        for name, value in values.items():
            tiff.pages[page].tags[name].overwrite(value)
    return path


def write_unscanned(path, side, tile):
    """A slide of any size in a few bytes, as none of its tiles is stored."""
    tifffile.imwrite(path, PIXELS[:32, :32], tile=(16, 16), compression="zlib", metadata=None)
    none = (0,) * (side // tile) ** 2
    sizes = {"ImageWidth": side, "ImageLength": side, "TileWidth": tile, "TileLength": tile}
    return retag(path, **sizes, TileOffsets=none, TileByteCounts=none)


@pytest.mark.parametrize(
    "setting",
    [{"tile_px": 31}, {"tile_px": 2049}, {"mpp": 0.04}, {"mpp": 33}, {"mpp": float("nan")}],
)
def test_a_tile_out_of_range_stops_the_run_before_it_starts(tmp_path, setting):
    with pytest.raises(InputError, match=next(iter(setting))):
        histonote.extract("a.svs", tmp_path / "out", **setting)

    assert not (tmp_path / "out").exists()


def test_limits_on_tiles(tmp_path, monkeypatch):
    slide = write_slide(tmp_path / "a.tif", PIXELS)

    with pytest.raises(InputError, match="too small"):
        encode(slide, tile_px=2048, mpp=32)
    monkeypatch.setattr(encoding, "MAX_VALUES", 8)
    with pytest.raises(InputError, match="6 tiles"):
        encode(slide)
    monkeypatch.setattr(tiles, "MAX_GRID_TILES", 5)
    with pytest.raises(InputError, match="room for 6 tiles"):
        encode(slide)


@pytest.mark.parametrize(
    ("side", "tile", "mpp", "cause"),
    [
        (2**21, 2**13, 0.1, "over 2,000,000 pixels long"),
        (2**16, 2**14, 0.5, "pieces of 16384 x 16384"),
        (2**15, 2**10, 8, "262 mm long"),
        (2**18, 2**12, 0.25, "no level of under 34 gigapixels"),
    ],
)
def test_limits_on_a_slide(tmp_path, side, tile, mpp, cause):
    with pytest.raises(InputError, match=cause):
        encode(write_unscanned(tmp_path / "a.tif", side, tile), slide_mpp=mpp)


@pytest.mark.parametrize(
    "layout", [{}, {"tile": (64, 64)}, {"compression": "zlib", "rowsperstrip": 64}]
)
def test_a_size_that_the_file_does_not_hold(tmp_path, layout):
    tifffile.imwrite(tmp_path / "a.tif", PIXELS, metadata=None, **layout)

    with pytest.raises(InputError, match="claims 100000 x 100000 pixels"):
        open_slide(retag(tmp_path / "a.tif", ImageWidth=100_000, ImageLength=100_000))


def test_a_smaller_level_that_lacks_tiles_is_passed_over(tmp_path):
    path = retag(write_slide(tmp_path / "a.tif", PIXELS), 1, TileWidth=16)

    with open_slide(path) as slide:
        assert len(slide.source.levels) == 1


def test_a_palette_that_is_too_short(tmp_path):
    Image.fromarray(PIXELS).quantize().save(tmp_path / "a.tif")

    with open_slide(retag(tmp_path / "a.tif", ColorMap=(9, 9, 8, 8, 7, 7))) as slide:
        assert slide.thumbnail(1).getpixel((0, 0)) == (9, 8, 7)


def test_limits_on_pictures_and_masks(tmp_path, monkeypatch):
    monkeypatch.setattr(picture, "MAX_WHOLE_PIXELS", 100_000)
    monkeypatch.setattr(annotations, "MAX_GEOJSON_BYTES", 1)
    Image.fromarray(PIXELS).save(tmp_path / "a.jpg")
    (tmp_path / "a.geojson").write_text("[]")
    slide = write_slide(tmp_path / "a.tif", PIXELS)

    with pytest.raises(InputError, match="megapixels"):
        open_slide(tmp_path / "a.jpg")
    with pytest.raises(InputError, match="megapixels"):
        encode(slide, mask=tmp_path / "a.jpg")
    with pytest.raises(InputError, match="over the limit"):
        encode(slide, mask=tmp_path / "a.geojson")


def test_a_long_job_is_not_submitted_at_once():
    items = iter(range(100))

    with ThreadPoolExecutor(2) as pool:
        results = map_ahead(pool, str, items, 3)
        assert (next(results), next(items)) == ("0", 4)
        assert list(results) == [str(item) for item in range(1, 100) if item != 4]
