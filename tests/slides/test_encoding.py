import threading
from collections import Counter

import numpy as np
import pytest
import tifffile
from inputs import damage_tile, load_rows, write_slide
from PIL import Image
from slide_inputs import MeanColour, cells, encode, section, write_dicom

from histonote.errors import InputError
from histonote.slides import formats, tiles
from histonote.slides.discovery import find_slides
from histonote.slides.formats import jpeg
from histonote.slides.status import SlideError

PIXELS = section(672, 448)
PIXELS[:224, :224] = PIXELS[:, 448:] = 242
CELLS = np.array([[1, 0], [0, 1], [1, 1]])
COLOURS = [PIXELS[y:, x:][:224, :224].mean(axis=(0, 1)) for x, y in CELLS * 224]


def status(encoded):
    if isinstance(encoded, SlideError):
        return encoded.status
    return "partial" if encoded.details["unreadable_tiles"] else "ok"


@pytest.fixture(params=["ours", "openslide"])
def either_reader(request, monkeypatch):
    if request.param == "openslide":
        monkeypatch.setattr(formats, "_TIFF_READERS", {})


@pytest.mark.usefixtures("either_reader")
@pytest.mark.parametrize(
    ("mpp", "downsamples"),
    [(0.5, (1, 4)), (0.5, (1,)), (0.25, (1, 4)), (0.25, (1, 2, 8)), (0.35, (1, 3)), (1.0, (1,))],
)
def test_tiles_cover_the_same_tissue_whatever_the_levels(tmp_path, mpp, downsamples):
    side = round(112 / mpp)
    pixels = np.asarray(Image.fromarray(PIXELS).resize((3 * side, 2 * side), Image.NEAREST))

    bag = encode(write_slide(tmp_path / "a.tif", pixels, mpp, downsamples, compression="jpeg")).bag

    assert bag.coords.tolist() == (CELLS * side).tolist()
    np.testing.assert_allclose(bag.features, COLOURS, atol=1)


def test_pixels_that_are_not_square(tmp_path):
    encoded = encode(write_slide(tmp_path / "a.tif", PIXELS.repeat(2, axis=1), (0.25, 0.5)))

    assert encoded.bag.coords.tolist() == (CELLS * (448, 224)).tolist()
    np.testing.assert_allclose(encoded.bag.features, COLOURS, atol=0.5)


@pytest.mark.parametrize("recorded", [None, 352.8, 0.005])
def test_a_missing_or_absurd_pixel_size_is_asked_for(tmp_path, recorded):
    path = write_slide(tmp_path / "a.tif", PIXELS, recorded)

    with pytest.raises(SlideError, match="--slide-mpp") as caught:
        encode(path)

    assert caught.value.status == "needs_mpp"
    assert len(cells(encode(path, slide_mpp=0.5))) == 3


def test_a_recorded_pixel_size_wins_unless_it_is_overruled(tmp_path):
    path = write_slide(tmp_path / "a.tif", PIXELS)

    kept, overruled = (encode(path, slide_mpp=0.25, overrule_mpp=flag) for flag in (False, True))

    assert kept.remarks == ["its recorded 0.5 um/px is used, not --slide-mpp"]
    assert (kept.details["slide_mpp"], overruled.details["slide_mpp"]) == ((0.5,) * 2, (0.25,) * 2)


def test_a_pixel_size_at_odds_with_the_objective_is_used_and_remarked_on(tmp_path):
    path = write_slide(tmp_path / "a.svs", PIXELS, None, description="Aperio\n|AppMag=40|MPP=0.5")

    assert encode(path).remarks == ["0.5 um/px is used, which is unusual for its 40x objective"]


@pytest.mark.parametrize("threads", [1, 4])
def test_each_stored_tile_is_decoded_once_at_half_size(tmp_path, monkeypatch, threads):
    options = {"tile": (240, 240), "compression": "jpeg"}
    path = write_slide(tmp_path / "a.tif", section(1344, 1344), 0.25, (1, 16), **options)
    decoded, decode = Counter(), jpeg.decode
    monkeypatch.setattr(jpeg, "decode", lambda *a: decoded.update([a[1::2]]) or decode(*a))

    encode(path, threads=threads)

    assert [count for (_, reduction), count in decoded.items() if reduction == 2] == [1] * 36


def test_neither_threads_nor_bands_change_the_bag(tmp_path, monkeypatch):
    class BatchMean(MeanColour):
        def __call__(self, tiles):
            return super().__call__(tiles) + np.float32(tiles.mean())

    path = write_slide(tmp_path / "a.tif", section(1120, 672))
    one, many = (encode(path, BatchMean(), stain="macenko", threads=n).bag for n in (1, 5))
    plain = encode(path).bag
    monkeypatch.setattr(tiles, "_BAND_BYTES", 1)
    banded = encode(path).bag

    assert one.features.tobytes() == many.features.tobytes()
    assert banded.features.tobytes() == plain.features.tobytes()
    assert banded.coords.tolist() == [[x * 224, y * 224] for y in range(3) for x in range(5)]


@pytest.mark.usefixtures("either_reader")
@pytest.mark.parametrize("downsamples", [(1,), (1, 4)])
def test_an_unreadable_tile_costs_only_itself(tmp_path, downsamples):
    path = write_slide(tmp_path / "a.tif", PIXELS, downsamples=downsamples)
    damage_tile(path, level=0, index=1)

    encoded = encode(path)

    assert (status(encoded), cells(encoded)) == ("partial", {(0, 1), (1, 1)})
    assert "1 of 3 tiles" in encoded.remarks[0]
    np.testing.assert_allclose(encoded.bag.features, COLOURS[1:], atol=0.01)


def test_a_jpeg_tile_that_would_decode_to_wrong_pixels_is_left_out(tmp_path):
    path = write_slide(tmp_path / "a.tif", PIXELS, compression="jpeg")
    with tifffile.TiffFile(path) as tiff:
        middle = tiff.pages[0].dataoffsets[1] + tiff.pages[0].databytecounts[1] // 2
    with path.open("r+b") as file:
        file.seek(middle)
        file.write(b"\xff\xd9")

    assert cells(encode(path)) == {(0, 1), (1, 1)}


@pytest.mark.usefixtures("either_reader")
@pytest.mark.parametrize("mpp", [0.5, 2])
def test_finer_levels_stand_in_for_a_damaged_one(tmp_path, mpp):
    path = write_slide(tmp_path / "a.tif", PIXELS)
    damage_tile(path, level=1, index=0)

    encoded = encode(path, mpp=mpp, tile_px=round(112 / mpp))

    assert status(encoded) == "ok"
    np.testing.assert_allclose(encoded.bag.features, COLOURS, atol=0.5)


def test_one_fault_that_touches_most_of_a_small_biopsy(tmp_path):
    path = write_slide(tmp_path / "a.tif", section(672, 448), tile=(256, 256))
    damage_tile(path, level=0, index=0)

    encoded = encode(path)

    assert (status(encoded), cells(encoded)) == ("partial", {(2, 0), (2, 1)})


@pytest.mark.parametrize(("side", "damaged"), [(224, 1), (896, 10)])
def test_mostly_unreadable_tiles_are_an_error(tmp_path, side, damaged):
    path = write_slide(tmp_path / "a.tif", section(side, side))
    for index in range(damaged):
        damage_tile(path, level=0, index=index)

    with pytest.raises(InputError, match="most of its tiles are unreadable"):
        encode(path)

    assert not any("histonote" in thread.name for thread in threading.enumerate())


def write_subifds(path):
    with tifffile.TiffWriter(path) as writer:
        writer.write(PIXELS, tile=(224, 224), subifds=1)
        writer.write(PIXELS[::2, ::2], tile=(224, 224), subfiletype=1)


@pytest.mark.parametrize(
    "write",
    [
        lambda path: write_slide(path, PIXELS),
        lambda path: write_slide(path, PIXELS, downsamples=(1,), tile=None),
        write_subifds,
        lambda path: write_dicom(path, PIXELS, (0.5, 0.5)),
        lambda path: write_dicom(path, PIXELS, (0.5, 0.5), jpeg=False),
        lambda path: Image.fromarray(PIXELS).save(path, "JPEG"),
    ],
)
def test_a_file_cut_anywhere_is_an_error(tmp_path, write):
    write(path := tmp_path / "slide")
    whole = path.read_bytes()

    for cut in [*range(0, 1000, 37), *range(1000, len(whole), len(whole) // 20), len(whole) - 3]:
        path.write_bytes(whole[:cut])
        with pytest.raises(SlideError) as caught:
            encode(path, slide_mpp=0.5)
        assert caught.value.status == "error"


def test_a_download_that_ends_in_zeros_is_cut_short(tmp_path):
    whole = write_slide(path := tmp_path / "a.tif", PIXELS).read_bytes()
    path.write_bytes(whole[: len(whole) * 3 // 4].ljust(len(whole), b"\0"))

    with pytest.raises(SlideError, match="cut short"):
        encode(path)


def test_time_is_reported_by_stage(tmp_path):
    seconds = encode(write_slide(tmp_path / "a.tif", PIXELS)).seconds

    assert list(seconds) == ["opening", "finding tissue", "reading", "encoding"]
    assert min(seconds.values()) > 0


def test_the_ordinary_troubles(real_data):
    folder = real_data / "troubles/slides"
    base = cells(encode(folder / "base.svs"))
    for row in load_rows(real_data / "troubles/slides.csv"):
        try:
            encoded = encode(folder / row["file"])
        except SlideError as error:
            encoded = error
        assert status(encoded) == row["outcome"], row["file"]
        if "The same tiles as base.svs" in row["expected"]:
            found = encode(folder / row["file"], slide_mpp=0.5)
            shift = 2 if "moved by" in row["expected"] else 0
            moved = {(x + shift, y + shift) for x, y in base}
            assert cells(found, round(112 / float(row["true_mpp"]))) == moved, row["file"]


def test_one_real_slide_in_five_formats(real_data):
    paths = find_slides([*(real_data / "slides").glob("CMU*"), real_data / "slides/dicom_jpeg"])
    colours = []
    for path in paths:
        bag = encode(path, slide_mpp=0.499).bag
        colours.append(bag.features[bag.coords.tolist().index([1120, 896])])

    assert len(colours) == 5
    assert np.ptp(colours, axis=0).max() < 2
