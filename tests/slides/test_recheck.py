"""Bags of release 0.1.0, which may have misread their slides."""

import contextlib
from pathlib import Path
from unittest.mock import Mock

import h5py
import numpy as np
import pandas
import pytest
import tifffile
from inputs import write_slide
from PIL import Image, ImageFilter
from slide_inputs import section

import histonote
from histonote.slides import identity, recheck
from histonote.slides.encoders.catalogue import Encoder
from histonote.slides.encoders.load import LOADERS, kept_encoder
from histonote.slides.watchdog import Child

PIXELS, OTHER = section(448, 448), section(224, 224, seed=1)
BLURRED = np.asarray(Image.fromarray(PIXELS).filter(ImageFilter.GaussianBlur(4)))
TINTED = (PIXELS * (1, 0.8, 0.9)).astype("u1")
TILED = {"tile": (128, 128), "compression": "zlib"}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch, colour_encoder):
    """The encoder gives a tile's mean colour and its sharpness."""

    def features(tiles):
        edges = np.abs(np.diff(tiles.astype("f4"), axis=2)).mean(axis=(1, 2))
        return np.hstack([tiles.mean(axis=(1, 2)), 50 * edges]).astype("f4")

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setitem(LOADERS, "resnet18", lambda *_: Encoder(features, 1, "int8"))
    Path("slides").mkdir()
    kept_encoder.cache_clear()
    yield
    kept_encoder.cache_clear()


def write_ome(name, *images, axes="YXS", **options):
    with tifffile.TiffWriter(path := Path(f"slides/{name}.ome.tif")) as writer:
        for pixels in images:
            writer.write(pixels, metadata={"axes": axes, "PhysicalSizeX": 0.5}, **options)
    return path


def old_bag(slide, seen, folder="bags", mask=None):
    """The bag that release 0.1.0 would have left if it had read `seen` from the slide."""
    stand_in = write_slide(Path(slide.name.replace(".ome", "")), seen)
    [result] = histonote.extract(stand_in, folder).slides
    with h5py.File(result.bag, "r+") as file:
        file.attrs.update(written_by="0.1.0", slide_sha256=identity.sha256([slide]))
        file.attrs.update({"mask_sha256": identity.sha256([mask])} if mask else {})
    return result.bag


@pytest.mark.parametrize(
    ("images", "options", "seen", "cause", "tiles"),
    [
        ([PIXELS], {}, PIXELS[::2, ::2], r"only a preview .*\(224 x 224 pixels of 448 x 448\)", 4),
        ([PIXELS, OTHER], {}, PIXELS[::-1, :, ::-1], "another scene", 4),
        ([PIXELS], {"compression": 33003, "tile": (128, 128)}, TINTED, "wrong colours", 4),
        ([np.array([BLURRED, PIXELS])], {"axes": "ZYXS", **TILED}, BLURRED, "blurred", 4),
    ],
    ids=["preview", "scene", "colours", "plane"],
)
def test_a_misread_bag_is_refused_and_never_lost(images, options, seen, cause, tiles):
    old = old_bag(write_ome("a", *images, **options), seen).read_bytes()

    refused = histonote.extract("slides", "bags").to_frame()

    assert refused["status"].tolist() == ["error"]
    assert refused["message"].str.contains(f"release 0.1.0, .*{cause}.*--overwrite").all()
    assert Path("bags/a.h5").read_bytes() == old
    [made] = histonote.extract("slides", "bags", overwrite=True).slides
    assert (made.status, made.tiles, Path("bags/a.h5.misread").read_bytes()) == ("ok", tiles, old)


@pytest.mark.parametrize(
    ("pixels", "options", "encodings"),
    [
        (PIXELS, TILED, 0),
        (PIXELS, {}, 1),
        (np.array([PIXELS, BLURRED]), {"axes": "ZYXS", **TILED}, 1),
    ],
    ids=["usual", "not read by OpenSlide", "the first plane is the sharpest"],
)
def test_a_right_bag_is_reused_and_checked_only_once(monkeypatch, pixels, options, encodings):
    old = old_bag(write_ome("a", pixels, **options), PIXELS).read_bytes()
    monkeypatch.setattr(recheck, "encode_again", encode := Mock(wraps=recheck.encode_again))
    monkeypatch.setattr(recheck, "call_on_slide", read := Mock(wraps=recheck.call_on_slide))

    for overwrite in (False, True):
        assert histonote.extract("slides", "bags", overwrite=overwrite).slides[0].reused

    assert (read.call_count, encode.call_count) == (1 + encodings, encodings)
    assert Path("bags/a.h5").read_bytes() == old


@pytest.mark.parametrize(
    "attributes", [{"encoder": "/moved/encoder.onnx"}, {"written_by": "0.3.0"}], ids=str
)
def test_a_bag_that_cannot_be_judged_is_used(attributes):
    bag = old_bag(slide := write_ome("a", PIXELS), TINTED)
    with h5py.File(bag, "r+") as file:
        file.attrs.update(attributes)

    with contextlib.closing(Child()) as child:
        assert recheck.misreading(bag, slide, child) is None


def test_a_gpus_bag_is_not_judged_by_int8(monkeypatch):
    bag, exact = old_bag(write_ome("a", PIXELS), PIXELS), LOADERS["resnet18"]()
    with h5py.File(bag, "r+") as file:
        file.attrs["arithmetic"] = "float16"
    coarse = Encoder(lambda tiles: 1.3 * exact(tiles), 1, "int8")
    monkeypatch.setitem(LOADERS, "resnet18", lambda _, fast, side: coarse if fast else exact)
    kept_encoder.cache_clear()

    assert histonote.extract("slides", "bags").slides[0].reused


@pytest.mark.parametrize(("marked", "status"), [(1, "error"), (2, "ok")])
def test_a_bag_with_tiles_outside_its_mask_is_refused(marked, status):
    labels = Image.new("P", (64, 64))
    labels.putpalette([255, 255, 255, 200, 0, 0])
    labels.paste(1, (0, 0, 30 * marked, 30 * marked))
    labels.save(mask := Path("mask.png"))
    old_bag(write_ome("a", PIXELS), PIXELS, mask=mask)

    assert histonote.extract("slides", "bags", masks=mask).slides[0].status == status


@pytest.mark.usefixtures("without_plots")
def test_run_and_predict_never_answer_from_a_misread_bag():
    for name in "abc":
        write_ome(name, section(448, 448, seed=ord(name)))
    slide = write_ome("d", PIXELS)
    table = pandas.DataFrame({"slide_id": [*"abcd"], "luad": [0, 1] * 2})
    histonote.run("out", slides="slides", tables=table, repeats=1)
    Path("out/bags/d.h5").unlink()
    old = old_bag(slide, PIXELS[::2, ::2], "out/bags").read_bytes()

    histonote.predict("out/model", ["out/bags", "slides"], "new")
    given = histonote.run("given", features="out/bags", slides="slides", tables=table, check=True)
    again = histonote.run("out")

    assert [path.name for path in Path("new/bags").glob("*.h5")] == ["d.h5"]
    assert [Path(failure.source).name for failure in given.failures] == ["d.h5"]
    assert ({"extract", "train"} <= set(again.redone), again.failures) == (True, ())
    assert [len(histonote.read_bag(f"{n}/bags/d.h5").coords) for n in ("new", "out")] == [4, 4]
    assert Path("out/bags/d.h5.misread").read_bytes() == old
