import io
from concurrent.futures import ThreadPoolExecutor

import imagecodecs
import numpy as np
import openslide
import pydicom
import pytest
import tifffile
from inputs import write_slide
from PIL import Image
from slide_inputs import section, write_dicom, write_ndpi

from histonote.errors import InputError
from histonote.slides import formats, reader
from histonote.slides.formats import jpeg, picture
from histonote.slides.formats.source import Box
from histonote.slides.reader import open_slide

PIXELS = section(600, 440)
APERIO = "Aperio Image Library\n600x440|AppMag = 20|MPP = 0.5"


def whole(slide, step=1):
    size = slide.width // step, slide.height // step
    return np.asarray(slide.read(0, 0, slide.width, slide.height, size))


def difference(first, second):
    return np.abs(np.asarray(first, int) - np.asarray(second)).mean()


def write_coded(path, code, compression, **options):
    """An Aperio file whose tiles `code` compresses."""
    padded = np.pad(PIXELS, ((0, 40), (0, 120), (0, 0)), mode="edge")
    tiles = (padded[y : y + 240, x : x + 240].copy() for y in (0, 240) for x in (0, 240, 480))
    options |= {"tile": (240, 240), "photometric": "rgb", "description": APERIO, "metadata": None}
    tifffile.imwrite(
        path, map(code, tiles), shape=PIXELS.shape, dtype="u1", compression=compression, **options
    )
    return path


def aperio_rgb(path):
    """As the scanners write it: RGB that nothing marks as such, and the tables kept apart."""

    def save(tile, **options):
        Image.fromarray(tile).save(out := io.BytesIO(), "JPEG", quality=95, **options)
        return out.getvalue()

    def code(tile):
        data = save(tile, keep_rgb=True, streamtype=2)
        data = data[:2] + data[data.index(b"\xff\xc0") :]
        data = data.replace(b"R\x11\x00G\x11\x00B\x11\x00", b"\0\x11\0\1\x11\0\2\x11\0")
        return data.replace(b"R\x00G\x00B\x00", b"\0\0\1\0\2\0", 1)

    tables = save(PIXELS, keep_rgb=True, streamtype=1)
    colours = {"outcolorspace": "rgb"}
    return write_coded(path, code, "jpeg", jpegtables=tables, compressionargs=colours)


def aperio_j2k(path, compression):
    def code(tile):
        mode = "YCbCr" if compression == 33003 else "RGB"
        tile = np.asarray(Image.fromarray(tile).convert(mode))
        return imagecodecs.jpeg2k_encode(tile, codecformat="j2k", mct=False)

    return write_coded(path, code, compression)


def tiled(**options):
    return lambda path: write_slide(path, PIXELS, downsamples=(1,), **options)


CODECS = {
    **{name: tiled(compression=name) for name in ("none", "lzw", "zlib", "packbits", "zstd")},
    "jpeg": tiled(compression="jpeg", compressionargs={"level": 95}),
    "jpeg 4:4:4": tiled(compression="jpeg", compressionargs={"level": 95}, subsampling=(1, 1)),
    "aperio rgb": aperio_rgb,
    "aperio j2k ycbcr": lambda path: aperio_j2k(path, 33003),
    "aperio j2k rgb": lambda path: aperio_j2k(path, 33005),
    "raw dicom": lambda path: write_dicom(path, PIXELS, (0.5, 0.5), code=None),
    "dicom": lambda path: write_dicom(path, PIXELS, (0.5, 0.5)),
}


@pytest.mark.parametrize("codec", CODECS)
def test_our_readers_give_openslides_pixels(tmp_path, codec):
    path = CODECS[codec](tmp_path / "slide")
    with openslide.OpenSlide(path) as peer:
        expected = peer.read_region((0, 0), 0, peer.dimensions).convert("RGB")

    with open_slide(path) as slide:
        assert slide.source.reader != "openslide"
        assert slide.mpp == pytest.approx((0.5, 0.5))
        assert difference(whole(slide), expected) < 0.7
        assert difference(whole(slide), PIXELS) < 2
        for step in (2, 4, 8):
            assert difference(whole(slide, step), expected.reduce(step)) < 2.5


def test_dicom_with_only_some_frames_in_any_order(tmp_path):
    groups, frames, expected = [], [], np.full_like(PIXELS, 255)
    for x, y in ((256, 128), (0, 0), (128, 256)):
        groups.append(group := pydicom.Dataset())
        group.PlanePositionSlideSequence = [position := pydicom.Dataset()]
        position.ColumnPositionInTotalImagePixelMatrix = x + 1
        position.RowPositionInTotalImagePixelMatrix = y + 1
        frames.append(PIXELS[y : y + 128, x : x + 128].copy())
        expected[y : y + 128, x : x + 128] = frames[-1]
    sparse = {
        "DimensionOrganizationType": "TILED_SPARSE",
        "PerFrameFunctionalGroupsSequence": groups,
    }

    write_dicom(tmp_path / "a.dcm", PIXELS, (0.5, 0.25), frames=frames, **sparse)

    with open_slide(tmp_path / "a.dcm") as slide:
        assert (slide.source.reader, slide.mpp) == ("dicom", (0.5, 0.25))
        assert difference(whole(slide), expected) < 0.5


@pytest.mark.parametrize("name", ["a.ndpi", "a.tif"])
def test_a_hamamatsu_slide(tmp_path, name):
    pixels = section(512, 256)

    with open_slide(write_ndpi(tmp_path / name, pixels, 0.5)) as slide:
        assert (slide.source.reader, slide.mpp) == ("openslide", (0.5, 0.5))
        assert difference(whole(slide), pixels) < 2
    slide.path.write_bytes(slide.path.read_bytes()[:-500])
    with pytest.raises(InputError, match="cut short"):
        open_slide(slide.path)


def test_another_slide_under_hamamatsus_extension(tmp_path):
    with open_slide(write_slide(tmp_path / "a.ndpi", PIXELS)) as slide:
        assert difference(whole(slide), PIXELS) == 0


HOT = PIXELS.astype("u2") * 16
HOT[::31, ::31] = 60_000
YCBCR = np.asarray(Image.fromarray(PIXELS).convert("YCbCr"))
PLANES = np.moveaxis(PIXELS, 2, 0)
LAYOUTS = {
    "one raw strip": (PIXELS, {}),
    "raw planes, big-endian": (PLANES.astype(">u2") * 257, {"planarconfig": 2, "byteorder": ">"}),
    "lzw strips": (PIXELS, {"compression": "lzw", "predictor": True, "rowsperstrip": 7}),
    "one zlib strip": (PIXELS, {"compression": "zlib", "rowsperstrip": 440}),
    "jpeg strips": (PIXELS, {"compression": "jpeg", "rowsperstrip": 48}),
    "tiled planes": (PLANES, {"planarconfig": 2, "tile": (128, 256), "compression": "zlib"}),
    "a page a colour": (PLANES, {"photometric": "minisblack", "tile": (128, 128), "ome": True}),
    "12 bits in 16": (PIXELS.astype("u2") * 16, {"tile": (128, 128), "bigtiff": True}),
    "12 bits with hot pixels": (HOT, {"tile": (128, 128), "compression": "zlib"}),
    "floats to 1": (PIXELS.astype("f4") / 255, {}),
    "floats to 255": (PIXELS.astype("f8"), {"tile": (128, 128)}),
    "signed integers": (PIXELS.astype("i2") * 128, {}),
    "ycbcr strips": (YCBCR, {"photometric": "ycbcr", "subsampling": (1, 1)}),
    "an orientation tag": (PIXELS, {"tile": (128, 128), "extratags": [(274, 3, 1, 3)]}),
    "webp": (PIXELS, {"compression": "webp", "tile": (256, 256)}),
    "jpeg 2000": (PIXELS, {"compression": "jpeg2000", "tile": (256, 256)}),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_other_layouts_of_tiff(tmp_path, layout):
    data, options = LAYOUTS[layout]
    tifffile.imwrite(tmp_path / "a.tif", data, **{"photometric": "rgb"} | options)

    with open_slide(tmp_path / "a.tif") as slide:
        assert difference(whole(slide), PIXELS) < (
            2 if layout in ("jpeg strips", "ycbcr strips") else 1
        )


def test_16_bits_in_a_black_surround(tmp_path):
    pixels = np.pad(PIXELS, ((164, 164), (200, 200), (0, 0)))
    tifffile.imwrite(tmp_path / "a.tif", pixels.astype("u2") * 257, tile=(128, 128))

    with open_slide(tmp_path / "a.tif") as slide:
        assert difference(whole(slide), pixels) == 0


@pytest.mark.parametrize("factor", [1, 257])
def test_a_palette(tmp_path, factor):
    image = Image.fromarray(PIXELS).quantize()
    colours = np.array(image.getpalette(), "u2").reshape(256, 3).T * factor
    tifffile.imwrite(tmp_path / "a.tif", np.asarray(image), colormap=colours)

    with open_slide(tmp_path / "a.tif") as slide:
        assert difference(whole(slide), image.convert("RGB")) == 0


@pytest.mark.parametrize("kind", picture.FORMATS)
def test_pictures_are_known_by_their_content(tmp_path, kind):
    Image.fromarray(PIXELS).save(tmp_path / "a.svs", kind, quality=95)

    with open_slide(tmp_path / "a.svs") as slide:
        assert slide.mpp is None
        assert difference(whole(slide), PIXELS) < 3


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
def test_transparent_and_outside_are_white(tmp_path, name):
    Image.fromarray(np.array([[(9, 9, 9, 0), (9, 9, 9, 255)]], "u1")).save(tmp_path / name)

    with open_slide(tmp_path / name) as slide:
        assert np.asarray(slide.read(-1, 0, 4, 1, (4, 1)))[0, :, 0].tolist() == [255, 255, 9, 255]


def test_tiles_that_were_never_scanned_are_white(tmp_path):
    tiles = iter([PIXELS[:64, :64], None])
    tifffile.imwrite(tmp_path / "a.tif", tiles, shape=(64, 128, 3), dtype="u1", tile=(64, 64))

    with open_slide(tmp_path / "a.tif") as slide:
        pixels, holes = slide.render(Box(64, 0, 64, 64), (64, 64))

    assert (pixels.min(), holes) == (255, [])


def test_a_label_is_never_shown(tmp_path):
    label = np.zeros((110, 150, 3), "u1")
    with tifffile.TiffWriter(tmp_path / "a.svs") as writer:
        writer.write(PIXELS, tile=(240, 240), description=APERIO, metadata=None)
        writer.write(label, subfiletype=1, metadata=None)
        writer.write(label, tile=(240, 240), description="Aperio\nlabel 150x110", metadata=None)
    write_dicom(tmp_path / "series/level.dcm", PIXELS, (0.5, 0.5))
    write_dicom(tmp_path / "series/label.dcm", label, (2, 2), kind="LABEL")

    for name in ("a.svs", "series/label.dcm"):
        with open_slide(tmp_path / name) as slide:
            assert difference(slide.thumbnail(150), Image.fromarray(PIXELS).reduce(4)) < 3


def test_a_photograph_with_more_pixels_is_not_the_scan(tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.tif") as writer:
        writer.write(PIXELS, tile=(240, 240))
        writer.write(np.zeros((400, 900, 3), "u1"))

    with open_slide(tmp_path / "a.tif") as slide:
        assert difference(whole(slide), PIXELS) == 0


@pytest.mark.parametrize("value", [0, 255])
def test_a_level_that_was_left_empty_is_passed_over(tmp_path, value):
    with tifffile.TiffWriter(tmp_path / "a.tif") as writer:
        writer.write(PIXELS, tile=(240, 240))
        writer.write(np.full((110, 150, 3), value, "u1"), tile=(240, 240), subfiletype=1)

    with open_slide(tmp_path / "a.tif") as slide:
        assert difference(whole(slide, 4), Image.fromarray(PIXELS).reduce(4)) == 0


def test_an_ome_pyramid_behind_its_overview(tmp_path):
    def size(mpp):
        return {"PhysicalSizeX": mpp * 1e3, "PhysicalSizeXUnit": "nm", "PhysicalSizeY": mpp}

    with tifffile.TiffWriter(tmp_path / "a.ome.tif") as writer:
        writer.write(PIXELS[:50, :90], metadata=size(7))
        writer.write(PIXELS, tile=(128, 128), subifds=1, metadata=size(0.5))
        writer.write(PIXELS[::2, ::2], tile=(128, 128), subfiletype=1)

    with open_slide(tmp_path / "a.ome.tif") as slide:
        assert slide.mpp == pytest.approx((0.5, 0.5))
        assert difference(whole(slide, 2), PIXELS[::2, ::2]) == 0


@pytest.mark.parametrize(
    ("options", "mpp"),
    [
        ({"description": "Aperio\n|MPP = 0,2520|Left = 1", "metadata": None}, (0.252, 0.252)),
        ({"description": "Aperio\n|MPP = 0", "metadata": None}, None),
        ({"description": "Aperio\n|MPP = 0.5;Aperio Image Library", "metadata": None}, (0.5, 0.5)),
        ({"description": "Aperio\n|MPP = 1000", "resolution": (50800, 50800)}, (0.5, 0.5)),
        ({"resolution": (50800, 101600), "resolutionunit": "INCH"}, (0.5, 0.25)),
        ({"resolution": (2, 2), "imagej": True, "metadata": {"unit": "micron"}}, (0.5, 0.5)),
        ({"resolution": (2, 2), "resolutionunit": "NONE"}, None),
        ({"resolution": (72, 72), "resolutionunit": "INCH"}, None),
    ],
)
def test_recorded_pixel_sizes(tmp_path, options, mpp):
    tifffile.imwrite(tmp_path / "a.tif", PIXELS, **options)

    with open_slide(tmp_path / "a.tif") as slide:
        assert slide.mpp == (mpp and pytest.approx(mpp))


@pytest.mark.parametrize(
    ("data", "options", "cause"),
    [
        (PIXELS.astype("c8"), {"photometric": "rgb"}, "pixels of type complex64"),
        (np.zeros((9, 9, 4), "u1"), {"photometric": "separated"}, "colour space SEPARATED"),
        (
            PLANES,
            {"photometric": 1, "ome": True, "metadata": {"Channel": {"Name": ["DAPI", "a", "b"]}}},
            "fluorescence",
        ),
    ],
)
def test_a_refusal_gives_its_cause(tmp_path, data, options, cause):
    tifffile.imwrite(tmp_path / "a.tif", data, **options)

    with pytest.raises(InputError, match=cause):
        open_slide(tmp_path / "a.tif")


@pytest.mark.parametrize("options", [{}, {"tile": None, "compression": None}])
def test_a_large_region_is_read_in_pieces(tmp_path, monkeypatch, options):
    monkeypatch.setattr(reader, "_PIECE_PX", 100)
    boxes, render = [], reader._render_piece
    monkeypatch.setattr(reader, "_render_piece", lambda *a: boxes.append(a[1]) or render(*a))

    with open_slide(tiled(**options)(tmp_path / "a.tif")) as slide:
        assert difference(whole(slide), PIXELS) == 0
        assert difference(whole(slide, 4), Image.fromarray(PIXELS).reduce(4)) < 2.5
        assert difference(slide.thumbnail(1), PIXELS.mean(axis=(0, 1))) < 2
    assert max(box.width * box.height for box in boxes) < 2 * 100**2


def test_the_thumbnail_of_a_huge_level_is_sampled(tmp_path, monkeypatch):
    pixels = np.repeat([[[30] * 3, [220] * 3]], 512, axis=1).repeat(1024, axis=0).astype("u1")
    path = write_slide(tmp_path / "a.tif", pixels, None, (1,), tile=(32, 32), compression="jpeg")
    monkeypatch.setattr(reader, "_THUMBNAIL_BUDGET_PX", 64 * 32**2 / 8)

    with open_slide(path) as slide:
        decoded, decode = [], jpeg.decode
        monkeypatch.setattr(jpeg, "decode", lambda *a: decoded.append(1) or decode(*a))
        thumbnail = np.asarray(slide.thumbnail(100))

    assert len(decoded) == 64
    assert thumbnail[50, [10, 90], 0].tolist() == [30, 220]


@pytest.mark.parametrize("vendors", [formats._TIFF_READERS, {}])
def test_threads_share_a_slide_and_a_tiny_cache(tmp_path, monkeypatch, vendors):
    monkeypatch.setattr(formats, "_TIFF_READERS", vendors)
    corners = np.random.default_rng(0).integers(0, 340, (200, 2)).tolist()

    with (
        open_slide(tiled(tile=(64, 64))(tmp_path / "a.tif"), cache_bytes=30_000) as slide,
        ThreadPoolExecutor(4) as pool,
    ):
        images = list(pool.map(lambda corner: slide.read(*corner, 100, 100, (100, 100)), corners))

    for (x, y), image in zip(corners, images, strict=True):
        assert np.array_equal(image, PIXELS[y : y + 100, x : x + 100])
