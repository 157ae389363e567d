import pytest
from slide_inputs import section, write_dicom

from histonote.slides.discovery import find_slides, slide_id


def write_series(folder, series, prefix=""):
    pixels = section(256, 256)
    write_dicom(folder / f"{prefix}a.dcm", pixels[::2, ::2], (1, 1), series)
    write_dicom(folder / f"{prefix}c.dcm", section(300, 300), (9, 9), series, "OVERVIEW")
    return write_dicom(folder / f"{prefix}b.dcm", pixels, (0.5, 0.5), series)


@pytest.mark.parametrize("folder", ["case 1", "case 1/DICOM"])
def test_a_series_counts_once_under_its_folders_name(tmp_path, folder):
    largest = write_series(tmp_path / folder, "1.1")
    files = sorted(largest.parent.iterdir())

    assert find_slides(tmp_path) == find_slides(files) == [largest]
    assert {slide_id(path) for path in files} == {"case 1"}


def test_series_that_share_a_folder_are_named_by_their_largest_levels(tmp_path):
    write_series(tmp_path, "1.1", "x")
    write_series(tmp_path, "1.2", "y")
    write_dicom(tmp_path / "alone/z.dcm", section(64, 64), (1, 1))
    (tmp_path / "broken.dcm").write_bytes(bytes(128) + b"DICM\x02")

    assert [slide_id(path) for path in find_slides(tmp_path)] == ["z", "broken", "xb", "yb"]


def test_previews_and_parts_are_no_slides_unless_named(tmp_path):
    companions = "a.png", "c.mask.jpg", "d_macro.jpg", "d(1,0).jpg"
    for name in ("a.SVS", "b.v1.ome.tiff", "c.jpg", "d.vms", *companions):
        (tmp_path / name).touch()

    assert [slide_id(path) for path in find_slides(tmp_path)] == ["a", "b.v1", "c", "d"]
    assert len(find_slides([tmp_path / "a.SVS", tmp_path / "a.png"])) == 2


def test_a_name_that_says_little_follows_its_cases_folder(tmp_path):
    names = "S21-7/HE.svs", "S21-7/S21-7_A1.svs", "slides/HE.svs"

    assert [slide_id(tmp_path / name) for name in names] == ["S21-7_HE", "S21-7_A1", "HE"]


def test_dicom_files_without_an_extension_are_found(tmp_path):
    pixels = section(64, 64)
    slides = [write_dicom(tmp_path / name, pixels, (1, 1), name) for name in ("1.2.30", "1.2.31")]
    write_dicom(tmp_path / "IM0001", pixels, (1, 1), "1.9", "AXIAL")
    (tmp_path / "README").touch()

    assert find_slides(tmp_path) == slides
    assert [slide_id(path) for path in slides] == ["1.2.30", "1.2.31"]
