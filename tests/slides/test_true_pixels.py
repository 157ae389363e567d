"""Files whose tags mislead: about their colour space, their levels, scenes and focal planes."""

import io
import sys

import imagecodecs
import numpy as np
import openslide
import pydicom
import pytest
import tifffile
from inputs import write_slide
from PIL import Image, ImageCms, ImageFilter
from slide_inputs import as_jpeg, cells, chunks, encode, section, write_dicom

from histonote.errors import InputError
from histonote.slides.reader import open_slide

PIXELS = section(512, 384)
PIXELS[:, 448:] = 242
OTHER = section(512, 384, seed=1)
TILED = {"tile": (128, 128), "photometric": "rgb", "metadata": None}
SIZE = {"PhysicalSizeX": 0.5, "PhysicalSizeY": 0.5}


def shrunk(pixels, step):
    return np.asarray(Image.fromarray(pixels).reduce(step))


def blurred(radius):
    return np.asarray(Image.fromarray(PIXELS).filter(ImageFilter.GaussianBlur(radius)))


def ycbcr(pixels):
    return np.asarray(Image.fromarray(pixels).convert("YCbCr"))


def check(path, remarks=0, levels=None, expected=PIXELS, tolerance=2.5):
    """The slide shows `expected`, at its full size and at a quarter of it."""
    with open_slide(path) as slide:
        for step in (1, 4):
            size = expected.shape[1] // step, expected.shape[0] // step
            found = slide.read(*slide.offset, *expected.shape[1::-1], size)
            assert np.abs(np.asarray(found, int) - shrunk(expected, step)).mean() < tolerance
        assert len(slide.remarks) == remarks
        stored = [round(each.downsample[0]) for each in slide.source.levels if each.reduction == 1]
        assert levels in (None, stored)
        return slide


def retag(path, **values):
    with tifffile.TiffFile(path, mode="r+b") as tiff:
        for name, value in values.items():
            tiff.pages[0].tags[name].overwrite(value)
    return path


def as_j2k(pixels):
    return imagecodecs.jpeg2k_encode(pixels, 45, codecformat="j2k", mct=False)


def unmarked_jpeg(pixels):
    """The samples as they are, in a stream that says nothing of their colour space."""
    Image.frombytes("YCbCr", pixels.shape[1::-1], pixels.tobytes()).save(
        out := io.BytesIO(), "JPEG", quality=95, subsampling=0
    )
    return b"\xff\xd8" + out.getvalue()[20:]


@pytest.mark.parametrize("code", [33003, 33004, 33005, 34712])
@pytest.mark.parametrize("convert", [np.asarray, ycbcr])
def test_jpeg_2000_holds_either_colour_space_under_any_code(tmp_path, code, convert):
    pixels = PIXELS[:128, :256]
    streams = map(as_j2k, chunks(convert(pixels)))
    options = {"shape": pixels.shape, "dtype": "u1", "compression": 34712}
    tifffile.imwrite(tmp_path / "a.tif", streams, **options, **TILED)

    check(retag(tmp_path / "a.tif", Compression=code), expected=pixels)


@pytest.mark.parametrize("tag", ["RGB", "YBR_FULL_422"])
@pytest.mark.parametrize(
    "code",
    [
        as_jpeg,
        unmarked_jpeg,
        lambda frame: unmarked_jpeg(ycbcr(frame)),
        lambda frame: as_jpeg(frame)[:20] + unmarked_jpeg(frame)[2:],
        lambda frame: as_j2k(ycbcr(frame)),
    ],
    ids=["jfif", "unmarked rgb", "unmarked ycbcr", "rgb marked as jfif", "jpeg 2000 of ycbcr"],
)
def test_dicom_holds_either_colour_space_under_any_name(tmp_path, tag, code):
    pixels, path = PIXELS[:128, :256], tmp_path / "a.dcm"

    write_dicom(path, pixels, (0.5, 0.5), code=code, PhotometricInterpretation=tag)

    check(path, expected=pixels)


def test_jpeg_2000_under_the_tag_ycbcr(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", PIXELS, compression="jpeg2000", **TILED)

    check(retag(tmp_path / "a.tif", PhotometricInterpretation=6))


@pytest.mark.parametrize("layout", ["jpeg fragments", "jpeg 2000 fragments", "planes", "runs"])
def test_every_layout_of_a_dicom_frame(tmp_path, layout):
    file = pydicom.dcmread(path := write_dicom(tmp_path / "a.dcm", PIXELS, (1, 1), code=None))
    if layout == "planes":
        file.PixelData, file.PlanarConfiguration = np.moveaxis(chunks(PIXELS), 3, 1).tobytes(), 1
    elif layout == "runs":
        file.compress(pydicom.uid.RLELossless)
    else:
        code = as_j2k if "2000" in layout else as_jpeg
        file = pydicom.dcmread(write_dicom(path, PIXELS, (1, 1), code=code))
        file.PixelData = pydicom.encaps.encapsulate(list(map(code, chunks(PIXELS))), 3, False)
    file.save_as(path)

    check(path)


@pytest.mark.parametrize("stain", [(0.1, 0.5, 2), (1.2, 0.5, 0.6), (2, 1.8, 0.6), (1.2, 1.2, 1.2)])
@pytest.mark.parametrize("tag", ["RGB", "YBR_FULL_422"])
def test_a_true_tag_stands_whatever_the_stain(tmp_path, stain, tag):
    pixels = section(256, 128, 1, [stain] * 2)
    stored = pixels if tag == "RGB" else ycbcr(pixels)

    write_dicom(
        tmp_path / "a.dcm", stored, (1, 1), code=unmarked_jpeg, PhotometricInterpretation=tag
    )

    check(tmp_path / "a.dcm", expected=pixels)


@pytest.mark.parametrize("photometric", [2, 6])
def test_a_jpeg_for_each_colour(tmp_path, photometric):
    streams = (as_jpeg(chunk[..., i].copy()) for i in range(3) for chunk in chunks(PIXELS))
    options = {"shape": (3, 384, 512), "dtype": "u1", "compression": "jpeg", "planarconfig": 2}
    tifffile.imwrite(tmp_path / "a.tif", streams, **options, **TILED)

    check(retag(tmp_path / "a.tif", PhotometricInterpretation=photometric))


@pytest.mark.parametrize(
    "pixels",
    [
        ycbcr(np.hstack([PIXELS, PIXELS * 0 + 242])),
        np.hstack([ycbcr(OTHER), OTHER * 0 + 255]),
        np.asarray(
            Image.frombytes(
                "YCbCr", (1024, 384), np.hstack([PIXELS, PIXELS * 0 + 242]).tobytes()
            ).convert("RGB")
        ),
    ],
    ids=["not converted", "not converted, and no glass", "converted twice"],
)
def test_colours_that_no_stain_has_fail_with_that_cause(tmp_path, pixels):
    with pytest.raises(InputError, match="colour space"):
        encode(write_slide(tmp_path / "a.tif", pixels))


def write_pages(path, pages, **options):
    with tifffile.TiffWriter(path) as writer:
        for pixels in pages:
            writer.write(pixels, **TILED | options)
    return path


def test_levels_are_known_by_what_they_show(tmp_path):
    padded = np.pad(shrunk(PIXELS, 4), ((0, 32), (0, 0), (0, 0)))
    pages = [PIXELS, shrunk(PIXELS, 2), padded]

    check(write_pages(tmp_path / "a.tif", pages), levels=[1, 2, 4])


def test_a_level_in_other_colours_is_not_used(tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.tif") as writer:
        writer.write(PIXELS, **TILED)
        writer.write(ycbcr(shrunk(PIXELS, 4)), subfiletype=1, **TILED)

    check(tmp_path / "a.tif", levels=[1])


@pytest.mark.parametrize("step", [1, 2])
def test_a_second_scene_is_no_level_and_is_remarked_on(tmp_path, step):
    images = [PIXELS, shrunk(OTHER, step), shrunk(OTHER, 4), shrunk(PIXELS, 4)]
    for number, pixels in enumerate(images):
        write_dicom(tmp_path / f"{number}.dcm", pixels, (0.5 if number < 2 else 2,) * 2)
    with tifffile.TiffWriter(tmp_path / "a.ome.tif") as writer:
        for pixels in images[:2]:
            writer.write(pixels, metadata=SIZE)
        writer.write(OTHER[:99], metadata={"Name": "label image"})

    check(tmp_path / "0.dcm", remarks=1, levels=[1, 4], tolerance=5)
    check(tmp_path / "a.ome.tif", remarks=1, levels=[1])


PLANES = [blurred(5), blurred(2), PIXELS]
STACK = np.moveaxis(np.array(PLANES), 3, 1)


@pytest.mark.parametrize("order", [(0, 1, 2, 3, 4, 5), (0, 3, 1, 4, 2, 5)])
def test_the_sharpest_focal_plane_of_an_aperio_slide(tmp_path, order):
    pages = [*PLANES, *(shrunk(plane, 4) for plane in PLANES)]
    path = write_pages(tmp_path / "a.svs", [pages[i] for i in order], description="Aperio |MPP=.5")

    check(path, remarks=1, levels=[1, 4], tolerance=0.1)


@pytest.mark.parametrize(
    ("data", "options"),
    [
        (np.array(PLANES), {"ome": True, "metadata": {"axes": "ZYXS"}, "photometric": "rgb"}),
        (STACK, {"ome": True, "metadata": {"axes": "ZCYX"}}),
        (STACK.swapaxes(0, 1), {"ome": True, "metadata": {"axes": "CZYX"}}),
        (STACK, {"imagej": True, "metadata": {"axes": "ZCYX"}}),
        (
            STACK[:, ::-1],
            {
                "ome": True,
                "metadata": {"axes": "ZCYX", "Channel": {"Name": ["Blue", "Green", "Red"]}},
            },
        ),
    ],
)
def test_the_sharpest_focal_plane_of_a_stack(tmp_path, data, options):
    tifffile.imwrite(tmp_path / "a.tif", data, **{"photometric": "minisblack"} | options)

    check(tmp_path / "a.tif", remarks=1, tolerance=0.1)


def test_the_sharpest_focal_plane_in_dicom(tmp_path):
    frames = [frame for plane in PLANES for frame in chunks(plane)]
    write_dicom(
        tmp_path / "one/a.dcm", PIXELS, (1, 1), frames=frames, TotalPixelMatrixFocalPlanes=3
    )
    for number, plane in enumerate(PLANES):
        write_dicom(tmp_path / f"many/{number}.dcm", plane, (1, 1))

    check(tmp_path / "one/a.dcm", remarks=1)
    check(tmp_path / "many/0.dcm", remarks=1)


def test_a_dicom_level_in_several_files(tmp_path):
    for name, first in (("b", 0), ("a", 6)):
        part = {"ConcatenationUID": "1.9", "ConcatenationFrameOffsetNumber": first}
        frames = chunks(PIXELS)[first : first + 6]
        write_dicom(tmp_path / f"{name}.dcm", PIXELS, (1, 1), frames=frames, **part)

    check(tmp_path / "a.dcm")
    (tmp_path / "b.dcm").unlink()
    with pytest.raises(InputError, match="missing"):
        open_slide(tmp_path / "a.dcm")


def write_mirax(path):
    """The file is a JPEG preview, and the slide is in the folder of the same name."""
    (folder := path.with_suffix("")).mkdir()
    path.write_bytes(as_jpeg(shrunk(OTHER, 2)))
    streams = [as_jpeg(chunk) for chunk in chunks(PIXELS)]
    (folder / "Data0000.dat").write_bytes(b"".join(streams))
    starts = np.cumsum([0, *map(len, streams)])
    records = [value for i, each in enumerate(streams) for value in (i, starts[i], len(each), 0)]
    index = np.array([45, 0, 49, 0, 57, len(streams), 0, *records], "<i4")
    (folder / "Index.dat").write_bytes(b"01.02" + b"0" * 32 + index.tobytes())
    settings = f"""[GENERAL] SLIDE_ID={"0" * 32} IMAGENUMBER_X=4 IMAGENUMBER_Y=3
        [HIERARCHICAL] HIER_COUNT=1 NONHIER_COUNT=0 INDEXFILE=Index.dat HIER_0_COUNT=1
        HIER_0_NAME=Slide~zoom~level HIER_0_VAL_0_SECTION=LEVEL
        [DATAFILE] FILE_COUNT=1 FILE_0=Data0000.dat
        [LEVEL] IMAGE_CONCAT_FACTOR=0 OVERLAP_X=0 OVERLAP_Y=0 IMAGE_FORMAT=JPEG
        MICROMETER_PER_PIXEL_X=0.5 MICROMETER_PER_PIXEL_Y=0.5 IMAGE_FILL_COLOR_BGR=16777215
        DIGITIZER_WIDTH=128 DIGITIZER_HEIGHT=128"""
    (folder / "Slidedat.ini").write_text("\n".join(settings.split()).replace("~", " "))
    return path


def test_mirax_is_read_and_never_its_preview(tmp_path):
    assert check(write_mirax(tmp_path / "a.mrxs")).mpp == (0.5, 0.5)
    (tmp_path / "a").rename(tmp_path / "elsewhere")
    with pytest.raises(InputError, match="folder of data is missing"):
        open_slide(tmp_path / "a.mrxs")


def test_a_format_that_cannot_be_read_is_named_although_its_preview_could_be(tmp_path):
    with pytest.raises(InputError, match="Olympus VSI"):
        open_slide(write_slide(tmp_path / "a.vsi", PIXELS))


def write_leica(path, overview):
    """Two areas at 0.5 um/px on a glass of 1 mm square. `overview` is its place in nm."""
    images = [([OTHER[:64, :64]], overview)] + [
        ([pixels, shrunk(pixels, 4)], (x, 100_000, 256_000, 192_000))
        for pixels, x in ((PIXELS, 200_000), (OTHER, 600_000))
    ]
    xml, pages = "", []
    for levels, view in images:
        xml += "<image><pixels>"
        for level in levels:
            xml += '<dimension sizeY="{}" sizeX="{}" ifd="{}"/>'.format(
                *level.shape[:2], len(pages)
            )
            pages.append(level)
        xml += '</pixels><view offsetX="{}" offsetY="{}" sizeX="{}" sizeY="{}"/>'.format(*view)
        xml += f"""<scanSettings><objectiveSettings><objective>{20 if levels[1:] else 1}</objective>
            </objectiveSettings><illuminationSettings>
            <illuminationSource>brightfield</illuminationSource>
            </illuminationSettings></scanSettings></image>"""
    xml = f"""<scn xmlns="http://www.leica-microsystems.com/scn/2010/10/01">
        <collection sizeX="1000000" sizeY="1000000">{xml}</collection></scn>"""
    return write_pages(path, pages, description=xml)


def test_leica_versa_has_the_positions_that_openslide_gives_other_leica_slides(tmp_path):
    usual = write_leica(tmp_path / "a.scn", (0, 0, 1_000_000, 1_000_000))
    versa = write_leica(tmp_path / "b.scn", (50_000, 50_000, 900_000, 900_000))
    with openslide.OpenSlide(usual) as peer:
        size, rgba = peer.dimensions, np.asarray(peer.read_region((0, 0), 0, peer.dimensions))

    for path in (usual, versa):
        assert check(path, levels=[1, 4]).mpp == (0.5, 0.5)
        with open_slide(path) as slide:
            assert (slide.width, slide.height) == size
            assert np.array_equal(
                slide.read(0, 0, *size), np.where(rgba[..., 3:], rgba[..., :3], 255)
            )


def write_czi(path, planes):
    """Each half of a plane is a scene, unless it is black. OpenSlide reads no CZI of planes."""
    czi = pytest.importorskip("pylibCZIrw.czi")
    with czi.create_czi(str(path), compression_options="zstd1:") as writer:
        for z, plane in enumerate(planes):
            for scene, half in enumerate(np.hsplit(plane, 2)):
                if not half.any():
                    continue
                writer.write(half[..., ::-1].copy(), (scene * 256 - 999, 50), {"Z": z}, scene=scene)
        writer.write_metadata(scale_x=5e-7, scale_y=5e-7)
    return path


def test_a_zeiss_slide_that_openslide_refuses(tmp_path, monkeypatch):
    path = write_czi(tmp_path / "a.czi", PLANES)

    assert check(path, remarks=1).mpp == pytest.approx((0.5, 0.5))
    check(write_czi(tmp_path / "12 bits.czi", [PIXELS.astype("u2") * 16]))
    (cut := tmp_path / "cut.czi").write_bytes(path.read_bytes()[:300_000])
    with pytest.raises(InputError, match="truncated"):
        open_slide(cut)
    monkeypatch.setitem(sys.modules, "pylibCZIrw", None)
    with pytest.raises(InputError, match="czi extra"):
        open_slide(path)


@pytest.mark.parametrize("right", [blurred(4), PIXELS * 0], ids=["blurred", "absent"])
def test_each_zeiss_scene_is_read_in_its_own_sharpest_plane(tmp_path, right):
    halves = [(blurred(4), PIXELS), (PIXELS, right)]
    planes = [np.hstack([one[:, :256], other[:, 256:]]) for one, other in halves]

    check(write_czi(tmp_path / "a.czi", planes), remarks=1, tolerance=2)


def profile(gamma=None):
    """An ICC profile: sRGB, or a display with the same primaries and another gamma."""
    if gamma is None:
        return imagecodecs.cms_profile("srgb")
    primaries = [0.64, 0.33, 1, 0.30, 0.60, 1, 0.15, 0.06, 1]
    return imagecodecs.cms_profile(
        "rgb", whitepoint=[0.3127, 0.3290, 1], primaries=primaries, gamma=gamma
    )


def test_an_icc_profile_is_remarked_on_or_applied(tmp_path):
    srgb, pale = ImageCms.createProfile("sRGB"), io.BytesIO(profile(3.2))
    raw = np.asarray(ImageCms.profileToProfile(Image.fromarray(PIXELS), srgb, pale))
    optical_path = pydicom.Dataset()
    optical_path.ICCProfile = profile(3.2)
    tiff = write_slide(tmp_path / "a.tif", raw, iccprofile=profile(3.2))
    dicom = write_dicom(tmp_path / "a.dcm", raw, (1, 1), OpticalPathSequence=[optical_path])

    for path in (tiff, dicom):
        check(path, remarks=1, expected=raw, tolerance=9)
        with open_slide(path, icc=True) as slide:
            assert np.abs(np.asarray(slide.read(0, 0, 512, 384), int) - PIXELS).mean() < 2.5
            assert slide.remarks == ()


def test_a_profile_that_changes_nothing_or_is_damaged(tmp_path):
    for name, data in (("a.tif", profile()), ("b.tif", b"junk" * 99)):
        check(write_pages(tmp_path / name, [PIXELS], iccprofile=data))

    with pytest.raises(InputError, match="ICC"):
        open_slide(tmp_path / "b.tif", icc=True)


@pytest.mark.parametrize(
    ("recorded", "options", "waits"),
    [
        (1, {}, True),
        (2.54, {}, True),
        (0.1, {}, True),
        (None, {"metadata": {"PhysicalSizeX": 1.0}}, True),
        (0.526, {}, False),
        (0.25, {}, False),
        (None, {"description": "Aperio |MPP = 1"}, False),
    ],
)
def test_a_possible_placeholder_waits_for_the_user(tmp_path, recorded, options, waits):
    name = "a.ome.tif" if "metadata" in options else "a.tif"
    path = write_slide(tmp_path / name, section(448, 448), recorded, (1,), **options)

    if waits:
        with pytest.raises(InputError) as caught:
            encode(path, slide_mpp=0.5)
        assert caught.value.status == "needs_mpp"
    else:
        assert encode(path, slide_mpp=0.5).details["slide_mpp_source"] == "file"
    assert len(cells(encode(path, slide_mpp=0.5, overrule_mpp=True))) == 4
