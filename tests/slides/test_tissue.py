import numpy as np
import pytest
from inputs import write_slide
from PIL import Image, ImageDraw, ImageFilter
from slide_inputs import HAEMATOXYLIN, cells, encode, on_glass, section

from histonote.slides import tissue
from histonote.slides.status import SlideError

MIDDLE = {(2, 2), (3, 2), (2, 3), (3, 3)}
SECTION = section(448, 448)
DAB = (0.27, 0.57, 0.78)
INKS = {
    "black": (25, 20, 28),
    "green": (30, 140, 90),
    "blue": (30, 70, 190),
    "royal blue": (30, 60, 170),
    "navy": (40, 40, 150),
    "red": (205, 25, 45),
    "thin red": (240, 150, 160),
    "purple": (110, 45, 150),
    "thin purple": (190, 150, 220),
    "magenta": (210, 40, 150),
    "orange": (245, 140, 30),
    "brown": (120, 70, 40),
}


def extracted(tmp_path, pixels):
    path = write_slide(
        tmp_path / "a.tif", pixels, compression="jpeg", compressionargs={"level": 75}
    )
    return encode(path)


def circled(pixels, ink):
    """With a soft-edged ring of a pen 0.12 mm wide."""
    stroke = Image.new("L", (336, 336))
    ImageDraw.Draw(stroke).ellipse((6, 6, 330, 330), outline=255, width=60)
    image = Image.fromarray(pixels)
    image.paste(ink, mask=stroke.filter(ImageFilter.GaussianBlur(2)).resize(image.size))
    return np.asarray(image)


@pytest.mark.parametrize(
    "pixels",
    [
        pytest.param(on_glass(SECTION, 448), id="usual"),
        pytest.param(on_glass(section(448, 448, 0.15), 448), id="faint"),
        pytest.param(on_glass(section(448, 448, 2), 448), id="dark"),
        pytest.param(on_glass(section(448, 448, 1, [(0.7, 0.65, 0.3)] * 2), 448), id="no eosin"),
        pytest.param(on_glass(SECTION, 448, (0, 0, 0)), id="black surround"),
        pytest.param(on_glass(section(448, 448, 2), 448, (0, 0, 0)), id="dark on black"),
        pytest.param((on_glass(SECTION, 448) * (1, 0.92, 1)).astype("u1"), id="pink glass"),
        pytest.param((on_glass(SECTION, 448) * (1, 0.97, 0.88)).astype("u1"), id="yellow glass"),
        pytest.param((on_glass(SECTION, 448) * 0.7).astype("u1"), id="dim lamp"),
        pytest.param((on_glass(SECTION, 448) * 0.35).astype("u1"), id="very dim lamp"),
        pytest.param((on_glass(SECTION, 448) * (1, 0.82, 0.9)).astype("u1"), id="deep pink glass"),
        pytest.param(on_glass(section(448, 448, 1, (HAEMATOXYLIN, DAB)), 448), id="immunostain"),
        pytest.param(on_glass(section(448, 448, 1, (DAB, DAB)), 448), id="DAB alone"),
        pytest.param(on_glass(np.full((448, 448, 3), (230, 150, 200)), 448), id="colloid"),
    ],
)
def test_the_section_is_kept_and_nothing_else(tmp_path, pixels):
    assert cells(extracted(tmp_path, pixels)) == MIDDLE


def test_a_section_out_of_focus(tmp_path):
    blurred = Image.fromarray(SECTION).filter(ImageFilter.GaussianBlur(12))

    assert cells(extracted(tmp_path, on_glass(np.asarray(blurred), 448))) == MIDDLE


@pytest.mark.parametrize("strength", [0.15, 1])
def test_a_slide_without_glass(tmp_path, strength):
    assert len(cells(extracted(tmp_path, section(672, 672, strength)))) == 9


def test_a_fragment_that_straddles_four_tiles(tmp_path):
    assert len(cells(extracted(tmp_path, on_glass(section(168, 168), 588)))) == 4


@pytest.mark.parametrize("ink", INKS)
def test_ink_is_dropped(tmp_path, ink):
    assert cells(extracted(tmp_path, circled(on_glass(SECTION, 448), INKS[ink]))) == MIDDLE
    with pytest.raises(SlideError, match="no tissue"):
        extracted(tmp_path, circled(np.full((1344, 1344, 3), 242, "u1"), INKS[ink]))


@pytest.mark.parametrize("ink", ["purple", "navy", "brown"])
def test_a_narrow_stroke_is_dropped(tmp_path, ink):
    image = Image.fromarray(on_glass(SECTION, 448))
    ImageDraw.Draw(image).line((90, 60, 260, 1280), INKS[ink], width=96)

    assert cells(extracted(tmp_path, np.asarray(image))) == MIDDLE


@pytest.mark.parametrize("ink", [INKS["royal blue"], INKS["navy"], (0, 0, 255)])
def test_grainy_blue_ink_is_dropped(tmp_path, ink):
    pixels = on_glass(SECTION, 448)
    grain = np.random.default_rng(0).uniform(0.8, 1, (96, 16, 1)).repeat(14, 0).repeat(14, 1)
    pixels[:, :224] = grain * ink

    assert cells(extracted(tmp_path, pixels)) == MIDDLE


def beside_a_stroke(ink, grain):
    """An overview: a section on the right, and on the left a stroke 0.2 mm wide."""
    overview = np.full((128, 256, 3), 242, "u1")
    overview[32:96, 160:224] = Image.fromarray(section(896, 896)).reduce(14)
    cover = np.random.default_rng(0).uniform(1 - grain, 1, (128, 30, 1))
    overview[:, 40:70] = 242 + (np.array(ink) - 242) * cover
    return overview


@pytest.mark.parametrize(
    ("ink", "grain"),
    [((240, 170, 200), 0), ((240, 170, 200), 0.2), (INKS["purple"], 0.12), (INKS["brown"], 0.12)],
)
def test_ink_in_a_stains_colour_is_dropped_beside_a_section(ink, grain):
    found = tissue.find_tissue(beside_a_stroke(ink, grain))

    assert not found.mask[:, :128].any()
    assert found.mask[32:96, 160:224].mean() > 0.99
    assert found.ink == found.doubtful_ink == 128 * 30


def test_what_is_plain_is_kept_within_a_section_or_as_all_there_is():
    lake = np.array(Image.fromarray(section(1792, 1792)).reduce(14))
    lake[24:104, 24:104] = (230, 150, 200)

    assert tissue.find_tissue(lake).mask.mean() > 0.99
    assert tissue.find_tissue(beside_a_stroke(INKS["purple"], 0.12)[:, :128]).mask[:, 40:70].all()


def test_much_ink_is_remarked_on(tmp_path):
    [remark] = extracted(tmp_path, circled(on_glass(SECTION, 448), INKS["purple"])).remarks

    assert "taken for ink" in remark


def test_a_coverslip_edge_and_dust_are_dropped(tmp_path):
    pixels = on_glass(SECTION, 448)
    grit = np.random.default_rng(0).integers(40, 230, (96, 12, 1)).repeat(14, 0).repeat(14, 1)
    pixels[:, 100:268] = grit * (1, 0.98, 1)
    pixels[1100:1130, 1100:1130] = (150, 80, 160)

    assert cells(extracted(tmp_path, pixels)) == MIDDLE


def test_glass_alone_is_refused_with_a_preview(tmp_path):
    shading = np.linspace((225, 218, 228), (245, 245, 240), 896)[None].repeat(448, axis=0)

    with pytest.raises(SlideError) as caught:
        extracted(tmp_path, shading.astype("u1"))

    assert (caught.value.status, caught.value.preview.size) == ("no_tissue", (256, 128))


def test_greyscale_is_not_colour(tmp_path):
    for pixels in (SECTION[..., 1], SECTION[..., [1, 1, 1]]):
        with pytest.raises(SlideError) as caught:
            extracted(tmp_path, pixels)
        assert caught.value.status == "not_colour"


def test_fluorescence_is_not_colour(tmp_path):
    glow = (242 - on_glass(SECTION, 448)[..., [1, 0, 1]]) * (0, 0.4, 1)

    with pytest.raises(SlideError, match="fluorescence") as caught:
        extracted(tmp_path, glow.astype("u1"))

    assert caught.value.status == "not_colour"


@pytest.mark.parametrize("glass", [0, 242])
def test_dust_alone_is_no_tissue_although_it_is_grey(tmp_path, glass):
    pixels = np.full((1344, 1344, 3), glass, "u1")
    for x, y in np.random.default_rng(0).integers(0, 1300, (60, 2)):
        pixels[y : y + 24, x : x + 24] = 90

    with pytest.raises(SlideError) as caught:
        extracted(tmp_path, pixels)

    assert caught.value.status == "no_tissue"


def test_the_preview_dims_what_was_left_out(tmp_path):
    preview = np.asarray(extracted(tmp_path, on_glass(SECTION, 448)).preview)

    assert preview[130:254, 130:254].mean() == pytest.approx(SECTION.mean(), abs=3)
    assert preview[:120].max() < 200


def test_pieces_leave_no_seams(monkeypatch):
    overview = np.asarray(Image.fromarray(circled(section(1344, 1344), INKS["purple"])).reduce(14))
    expected = tissue.find_tissue(overview)
    monkeypatch.setattr(tissue, "_PIECE_PX", 25)

    found = tissue.find_tissue(overview)

    assert 0.2 < found.mask.mean() < 0.6
    assert np.array_equal(found.mask, expected.mask)
    assert found.ink == expected.ink


@pytest.mark.parametrize(
    "stains",
    [
        pytest.param([(0.16, 0.2, 0.17), (0.07, 0.11, 0.1)], id="very faint"),
        pytest.param([(0.7, 0.8, 0.78), (0.7, 0.85, 0.85)], id="dried out"),
        pytest.param([(0.9, 0.5, 0.5), (0.9, 0.3, 0.4)], id="a green stain"),
    ],
)
def test_tissue_without_the_colours_of_he_is_known_by_its_texture(tmp_path, stains):
    assert cells(extracted(tmp_path, on_glass(section(448, 448, 1, stains), 448))) == MIDDLE


def test_a_plain_part_of_a_narrow_section_is_no_stroke_of_a_pen():
    overview = beside_a_stroke((180, 80, 130), 0.12)
    overview[:, 70:100] = np.asarray(Image.fromarray(section(420, 1792)).reduce(14))

    assert tissue.find_tissue(overview).mask[:, 40:100].mean() > 0.99
