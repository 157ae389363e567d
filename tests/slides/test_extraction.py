"""The command's options, its outputs, and running it again."""

import errno
import os
from pathlib import Path
from types import SimpleNamespace

import h5py
import numpy as np
import pytest
import tifffile
from encoder_inputs import contents, write_onnx, write_tissue
from inputs import errors, load_rows
from PIL import Image

import histonote
from histonote import InputError
from histonote.io.bags import Extraction, read_bag, read_header
from histonote.slides import estimate, jobs
from histonote.slides.extract import extract_slides
from histonote.slides.settings import ExtractSettings, Overwrite

pytestmark = pytest.mark.usefixtures("colour_encoder", "in_tmp_path")


@pytest.fixture
def in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_tissue(Path("slides/a.tif"))


def extract_one(slide="slides/a.tif", **options):
    [result] = histonote.extract(slide, "out", **options).slides
    return result


def write_mask(path, rows):
    Path(path).parent.mkdir(exist_ok=True)
    Image.fromarray(np.array(rows, np.uint8).repeat(20, 0).repeat(20, 1) * 255).save(path)


def test_the_file_follows_the_format():
    extract_one(write_tissue(Path("Biopsie é 1.v2.TIF")), mpp=1.0, tile_px=112)

    with h5py.File("out/Biopsie é 1.v2.h5") as file:
        assert file["coords"][:].tolist() == [[0, 0], [224, 0], [0, 224], [224, 224]]
        assert dict(file["coords"].attrs) == {
            "patch_size": 112,
            "patch_size_level0": 224,
            "level0_magnification": 20,
            "target_magnification": 10,
            "overlap": 0,
            "level0_width": 448,
            "level0_height": 448,
        }
        attributes = {name: np.asarray(value).tolist() for name, value in file.attrs.items()}
    expected = {
        "format_version": 1,
        "encoder": "resnet18-early",
        "precision": "fast",
        "arithmetic": "int8",
        "mpp": 1.0,
        "tile_px": 112,
        "stain": "none",
        "slide_mpp": [0.5, 0.5],
        "slide_mpp_source": "file",
        "slide_size_level0": [448, 448],
        "tile_size_level0": [224, 224],
        "unreadable_tiles": 0,
    }
    assert {name: attributes[name] for name in expected} == expected


def test_each_bad_slide_gets_a_line_and_a_row(run):
    Path("empty.svs").touch()
    Path("text.svs").write_text("not a slide")
    write_tissue(Path("unscaled.tif"), mpp=None)
    write_tissue(Path("again/a.tif"))
    expected = {
        "a.svs": "error",
        "empty.svs": "error",
        "text.svs": "error",
        "unscaled.tif": "needs_mpp",
        "slides/a.tif": "ok",
        "again/a.tif": "error",
    }

    result = run("extract", *expected, "-o", "out")

    assert result.exit_code == 1
    assert [row["status"] for row in load_rows(Path("out/status.csv"))] == [*expected.values()]
    failed = [name for name, status in expected.items() if status != "ok"]
    assert all(name in line for name, line in zip(failed, errors(result), strict=True))
    assert result.stderr.splitlines()[-1] == "slides: 6/6"
    assert run("extract", "empty.svs", "-o", "out").exit_code == 2


def test_a_name_that_is_no_valid_unicode_has_one_row():
    slide = write_tissue(Path(os.fsdecode(b"slides/caf\xe9.tif")))
    for _ in range(2):
        extract_one(slide)

    assert [row["status"] for row in load_rows(Path("out/status.csv"))] == ["ok"]


def test_a_later_run_keeps_the_status_of_other_slides():
    write_tissue(Path("slides/b.tif"))
    for name in "aba":
        extract_one(f"slides/{name}.tif")

    rows = load_rows(Path("out/status.csv"))

    assert [(row["slide_id"], row["tiles"]) for row in rows] == [("b", "4"), ("a", "4")]


@pytest.mark.parametrize("overwrite", [False, True])
def test_a_finished_bag_is_untouched_even_if_its_slide_was_copied(overwrite):
    first = extract_one()
    written = first.bag.stat()
    os.utime("slides/a.tif", (1, 1))

    second = extract_one(overwrite=overwrite, slide_mpp=0.25)

    assert (first.reused, second.reused, second.status, second.tiles) == (False, True, "ok", 4)
    now = second.bag.stat()
    assert (now.st_ino, now.st_mtime_ns) == (written.st_ino, written.st_mtime_ns)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"mpp": 1.0}, "mpp 0.5, not 1.0"),
        ({"tile_px": 112}, "tile_px 224, not 112"),
        ({"precision": "exact"}, "precision fast, not exact"),
        ({"max_tiles": 2}, "max_tiles all, not 2"),
        ({"stain": "macenko"}, "stain none, not macenko"),
        ({"encoder": "e.onnx"}, "encoder resnet18-early, not "),
    ],
)
def test_changed_settings_stop_the_run_before_it_starts(change, words):
    write_onnx("e.onnx")
    extract_one()
    before = contents(Path("out"))
    write_tissue(Path("slides/0-new.tif"))

    with pytest.raises(InputError, match=f"{words}.*--overwrite"):
        histonote.extract("slides", "out", **change)

    assert contents(Path("out")) == before


def test_overwrite_replaces_a_bag_of_other_settings():
    extract_one()

    result = extract_one(mpp=1.0, overwrite=True)

    assert (result.reused, result.tiles, read_bag(result.bag).extraction.mpp) == (False, 1, 1.0)


@pytest.mark.parametrize("overwrite", [False, True])
def test_a_folder_goes_on_with_the_encoder_that_its_bags_record(overwrite):
    extract_one(encoder="timm/resnet18.a1_in1k")
    write_tissue(Path("slides/0-new.tif"))

    new, old = histonote.extract("slides", "out", overwrite=overwrite).slides

    assert (old.reused, read_bag(new.bag).extraction.encoder) == (True, "timm/resnet18.a1_in1k")


def test_a_folder_whose_encoder_is_gone_is_named():
    extract_one(encoder=write_onnx("e.onnx"))
    Path("e.onnx").rename("moved.onnx")

    with pytest.raises(InputError) as caught:
        extract_one()

    assert (caught.value.source, extract_one(encoder="moved.onnx").reused) == ("out", True)


def test_replacing_changed_slides_never_replaces_bags_of_other_settings():
    old = extract_one().bag.read_bytes()
    write_tissue(Path("slides/a.tif"), seed=1)

    with pytest.raises(InputError):
        extract_slides("slides", "out", ExtractSettings(mpp=1), overwrite=Overwrite.CHANGED_SLIDES)
    assert Path("out/a.h5").read_bytes() == old
    extract_slides("slides", "out", ExtractSettings(), overwrite=Overwrite.CHANGED_SLIDES)
    assert Path("out/a.h5").read_bytes() != old


def test_a_reused_bag_has_the_same_row_of_status():
    first, again = (histonote.extract("slides", "out").to_frame() for _ in range(2))

    assert first.drop(columns="reused").equals(again.drop(columns="reused"))
    [row] = load_rows(Path("out/status.csv"))
    assert (row["stain"], row["slide"]) == ("he", str(Path("slides/a.tif").absolute()))
    assert float(row["tissue_mm2"]) == pytest.approx(0.224**2, abs=0.002)


def test_a_users_own_status_file_is_not_replaced():
    Path("out").mkdir()
    Path("out/status.csv").write_text("case,state\n1,open\n")

    with pytest.raises(InputError):
        extract_one()

    assert contents(Path("out")) == {"status.csv": b"case,state\n1,open\n"}


def test_the_time_estimate_scales_the_first_tiles_to_all_slides(monkeypatch, caplog):
    for name, size in {"a": 999, "b": 2999, "c": 5999, "done": 10**6}.items():
        Path(f"{name}.svs").write_bytes(bytes(size))
    Path("done.h5").touch()
    made = Extraction(encoder="", mpp=0.5, tile_px=224, precision="fast")
    run = jobs.ExtractRun(Path(), made, None, None, False, Overwrite.NOTHING, None)
    a, b, *_ = planned = jobs.plan(run, sorted(Path().glob("*.svs")), ExtractSettings())
    clock, guess = SimpleNamespace(monotonic=lambda: now), estimate.TimeEstimate(planned, 1)
    monkeypatch.setattr(estimate, "time", clock)
    caplog.set_level("INFO")

    watch = guess.watching(a, lambda *_: None)
    for batch in range(20):  # four threads each encode 10 tiles in 4 s, so the slide takes 600 s
        now = -(-batch // 4) * 4
        watch("tiles encoded", 10 * batch, 6000)
    now = 2400
    guess.timed(b, 1900)  # near enough to the 1,800 s that were expected

    assert [record.args[1] for record in caplog.records] == ["100 minutes"]


def test_a_newer_release_s_bag_is_not_overwritten():
    with h5py.File(extract_one().bag, "a") as file:
        file.attrs["format_version"] = 2
    newer = Path("out/a.h5").read_bytes()

    result = extract_one(overwrite=True)

    assert (result.status, Path("out/a.h5").read_bytes()) == ("error", newer)
    assert "upgrade histonote" in result.message


def test_a_table_without_pixel_sizes_names_its_columns():
    Path("sizes.csv").write_text("slide_id,microns\na,0.5\n")

    with pytest.raises(InputError, match=r"no mpp column \(found slide_id, microns\)"):
        extract_one(slide_mpp_table="sizes.csv")


def test_other_slides_bags_of_another_kind_are_pointed_out(caplog):
    extract_one()

    assert extract_one(write_tissue(Path("b.tif")), mpp=1.0).status == "ok"
    assert "a.h5 was made with mpp 0.5, not 1.0" in caplog.text


def test_a_changed_slide_of_the_same_size_is_noticed():
    old = extract_one().bag.read_bytes()
    write_tissue(Path("slides/a.tif"), seed=1)
    os.utime("slides/a.tif", (1, 1))

    refused = extract_one()

    assert (refused.status, Path("out/a.h5").read_bytes()) == ("error", old)
    assert "other content" in refused.message
    assert extract_one(overwrite=True).bag.read_bytes() != old


def test_a_slide_that_fails_now_says_that_its_old_bag_is_left():
    extract_one()
    Path("slides/a.tif").write_text("no longer a slide")

    assert "The bag of an earlier run is left" in extract_one(overwrite=True).message


def test_a_changed_mask_is_noticed():
    write_mask("masks/a.png", [[1, 0], [0, 0]])
    assert read_bag(extract_one(masks="masks").bag).coords.tolist() == [[0, 0]]
    assert extract_one(masks="masks/a.png").reused
    write_mask("masks/a.png", [[0, 1], [0, 0]])

    assert "another mask" in extract_one(masks="masks").message
    assert "another mask" in extract_one().message
    assert read_bag(extract_one(masks="masks", overwrite=True).bag).coords.tolist() == [[224, 0]]


def test_a_mask_beside_its_slide_is_no_slide():
    write_mask("slides/a_mask.png", [[1, 0], [0, 1]])

    assert extract_one("slides", masks="slides").tiles == 2


def test_a_changed_pixel_size_is_noticed():
    write_tissue(Path("slides/a.tif"), mpp=None)
    extract_one(slide_mpp=0.5)

    assert extract_one(slide_mpp=0.5).reused
    assert "pixel size of 0.5" in extract_one(slide_mpp=0.25).message


def test_a_bag_from_a_resolution_tag_is_not_kept_against_the_users_pixel_size():
    write_tissue(Path("slides/a.tif"), mpp=1.0)
    extract_one()

    assert extract_one(slide_mpp=1.02).reused
    assert extract_one(slide_mpp=0.5).status == "error"


def test_a_remark_that_many_slides_share_is_counted(caplog):
    for number in range(5):
        write_tissue(Path(f"coarse/{number}.tif"), mpp=1.0)

    result = histonote.extract("coarse", "out")

    assert all(slide.message for slide in result.slides)
    assert [record.args[0] for record in caplog.records if record.levelname == "WARNING"][3:] == [5]


def test_a_table_of_pixel_sizes_overrules_the_file():
    write_tissue(Path("slides/007.tif"), mpp=None)
    write_tissue(Path("slides/b.tif"), mpp=None)
    Path("mpp.csv").write_text("Slide ID;MPP\n007;0,5\na.tif;0,25\nb;\n", encoding="utf-8-sig")

    result = histonote.extract("slides", "out", slide_mpp_table="mpp.csv", slide_mpp=1.0)

    assert [(each.slide_id, each.tiles) for each in result.slides] == [
        ("007", 4),
        ("a", 1),
        ("b", 16),
    ]
    assert "pixel size of 0.25" in extract_one(slide_mpp=0.25).message


@pytest.mark.parametrize(
    ("rows", "words"),
    [("a,40", "row 2: '40' is not a plausible"), ("a,0.5\na,0.25", "row 3: .* another pixel size")],
)
def test_a_bad_table_of_pixel_sizes(rows, words):
    Path("mpp.csv").write_text(f"slide_id,mpp\n{rows}\n")

    with pytest.raises(InputError, match=words):
        extract_one(slide_mpp_table="mpp.csv")


def test_a_damaged_bag_is_made_again_but_another_tools_is_kept(caplog):
    whole = extract_one().bag.read_bytes()
    Path("out/a.h5").write_bytes(whole[:900])
    assert extract_one().bag.read_bytes() == whole
    assert "was damaged" in caplog.text
    with h5py.File("out/a.h5", "w") as file:
        file["features"] = np.ones((2, 2))

    theirs = Path("out/a.h5").read_bytes()

    for overwrite in (False, True):
        with pytest.raises(InputError):
            extract_one(overwrite=overwrite)
    assert Path("out/a.h5").read_bytes() == theirs


def test_a_full_disk_ends_the_run_and_the_next_one_finishes(monkeypatch):
    write_tissue(Path("slides/b.tif"))
    write_tissue(Path("slides/c.tif"))
    write, tries = Path.write_bytes, []

    def fill_up(path, data):
        tries.append(path)
        if len(tries) > 1:
            raise OSError(errno.ENOSPC, "full")
        return write(path, data)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "write_bytes", fill_up)
        with pytest.raises(InputError, match=r"b\.h5: .*No space left"):
            histonote.extract("slides", "out", previews=False)

    assert (len(tries), sorted(contents(Path("out")))) == (2, ["a.h5", "status.csv"])
    again = histonote.extract("slides", "out")
    assert [each.reused for each in again.slides] == [True, False, False]


def test_previews_are_written_even_without_tissue_and_are_no_slides():
    tifffile.imwrite("slides/blank.tif", np.full((448, 448, 3), 240, np.uint8), tile=(224, 224))

    for _ in range(2):
        result = histonote.extract("slides", "slides/out", slide_mpp=0.5)

    assert [each.status for each in result.slides] == ["ok", "no_tissue"]
    assert sorted(contents(Path("slides/out/previews"))) == ["a.mask.jpg", "blank.mask.jpg"]


def test_a_fallback_is_said_once_and_recorded_and_resumed(caplog):
    write_tissue(Path("slides/b.tif"))

    [first, _] = histonote.extract("slides", "out", encoder=write_onnx("e.onnx")).slides

    assert caplog.text.count("no int8 form, so --precision exact is used") == 1
    assert read_bag(first.bag).extraction.precision == "exact"
    assert extract_one(encoder="e.onnx").reused
    assert extract_one(encoder="e.onnx", precision="exact").reused


def test_a_models_encoder_is_known_by_its_weights_wherever_it_lies():
    made = read_header(extract_one(encoder=write_onnx("e.onnx"), mpp=1.0).bag).origin.extraction
    Path("e.onnx").rename("moved.onnx")
    write_onnx("e.onnx", note="other weights")

    [result] = extract_slides(
        "slides", "new", ExtractSettings(encoder="moved.onnx"), like=made
    ).slides

    assert read_bag(result.bag).extraction.differences(made) == []
    with pytest.raises(InputError, match="is not the encoder"):
        extract_slides("slides", "new", ExtractSettings(), like=made)


def test_a_model_does_not_choose_what_is_downloaded():
    made = Extraction(encoder="some/stranger", mpp=0.5, tile_px=224, precision="fast")

    with pytest.raises(InputError, match="run `histonote fetch some/stranger`"):
        extract_slides("slides", "new", ExtractSettings(), like=made)


def test_verbose_shows_the_stages(run):
    result = run("extract", "slides", "-o", "out", "--verbose")

    assert all(stage in result.stderr for stage in ("reading", "encoding", "new tiles a second"))
    assert "1 of them in an earlier run" in run("extract", "slides", "-o", "out").stdout


def test_a_pink_stain_is_known_by_its_name():
    for name in ("S21-7_A1_PAS", "S21-7_A1_HE", "P40"):
        write_tissue(Path(f"stains/{name}.tif"))

    found = histonote.extract("stains", "stain-bags").to_frame()

    assert found.set_index("slide_id")["stain"].to_dict() == {
        "P40": "he",
        "S21-7_A1_HE": "he",
        "S21-7_A1_PAS": "other",
    }
