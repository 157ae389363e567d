from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from inputs import write_slide
from PIL import Image, ImageFilter
from slide_inputs import EOSIN, HAEMATOXYLIN, on_glass, section

from histonote.runtime import silent
from histonote.slides.reader import open_slide
from histonote.slides.scale import pixel_size
from histonote.slides.tiles import Grid, select_tiles

SECTION = section(896, 448)
COUNTERSTAIN, DAB = (0.72, 0.72, 0.47), (0.27, 0.57, 0.78)


def quality_of(path):
    with open_slide(path) as slide, ThreadPoolExecutor(1) as pool:
        size = pixel_size(path, slide.source, None, False)
        return select_tiles(slide, size, Grid.over(slide, size, 112), None, pool, silent).quality


def measured(tmp_path, pixels):
    return quality_of(write_slide(tmp_path / "a.tif", pixels, downsamples=(1,), compression="jpeg"))


def test_area_blur_and_ink(tmp_path):
    pixels = on_glass(SECTION, 224)
    soft = Image.fromarray(SECTION).filter(ImageFilter.GaussianBlur(8))
    pixels[224:672, 224:448] = np.asarray(soft)[:, :224]
    pixels[:112, 224:1120] = (30, 140, 90)

    quality = measured(tmp_path, pixels)

    assert quality.tissue_mm2 == pytest.approx(0.448 * 0.224, rel=0.1)
    assert quality.blur_share == 0.25
    assert quality.ink_share == pytest.approx(0.2, abs=0.03)


def with_red_chromogen():
    pixels = section(896, 448, 0.3, (COUNTERSTAIN, COUNTERSTAIN))
    pixels[:, :300] = section(300, 448, 1.5, [(0.3, 1, 0.6)] * 2)
    return pixels


@pytest.mark.parametrize(
    ("pixels", "stain"),
    [
        (SECTION, "he"),
        (section(896, 448, 0.15), "he"),
        (section(896, 448, 1, (HAEMATOXYLIN, np.multiply(EOSIN, 0.3))), "he"),
        ((SECTION * (1, 0.97, 0.88)).astype("u1"), "he"),
        (section(896, 448, 1, (HAEMATOXYLIN, DAB)), "other"),
        (section(896, 448, 0.4, (COUNTERSTAIN, COUNTERSTAIN)), "other"),
        (section(896, 448, 1, [(0.9, 0.4, 0.5)] * 2), "other"),
        (with_red_chromogen(), "other"),
    ],
    ids=["usual", "faint", "little eosin", "yellowed", "dab", "negative", "green", "red chromogen"],
)
def test_he_is_told_from_other_stains(tmp_path, pixels, stain):
    assert measured(tmp_path, on_glass(pixels, 224)).stain == stain


def test_the_real_immunostain_and_the_faintest_cores(real_data):
    folder = real_data / "hard_slides"
    immunostain, faint = (quality_of(folder / f"{n}.tiff") for n in ("ihc_ck7_p40", "faint_cores"))

    assert (immunostain.stain, faint.stain) == ("other", "he")
    assert faint.tissue_mm2 > 30
