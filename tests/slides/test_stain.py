import numpy as np
import pytest
from inputs import PINK, paint, write_slide
from slide_inputs import encode, on_glass, section

from histonote.errors import InputError
from histonote.slides.stain import fit_macenko

OTHER_LABORATORY = (0.5, 0.8, 0.45), (0.05, 0.9, 0.3)


@pytest.mark.parametrize("strength", [0.4, 1.5])
def test_two_stainings_of_a_section_become_alike(strength):
    first, second = section(224, 224)[None], section(224, 224, strength, OTHER_LABORATORY)[None]

    normalised = [fit_macenko(tiles)(tiles).astype(int) for tiles in (first, second)]

    assert np.abs(first.astype(int) - second).mean() > 10
    assert np.abs(normalised[0] - normalised[1]).mean() < 2.5


def test_glass_stays_glass_and_nuclei_stay_bluer_than_stroma():
    tiles = on_glass(section(200, 200), 12)[None]
    nuclei = tiles[..., 0] < 130

    result = fit_macenko(tiles)(tiles).astype(int)

    assert np.abs(result[0, :12] - 242).max() <= 3
    blue_over_red = result[..., 2] - result[..., 0]
    assert blue_over_red[nuclei].mean() > 10 > -10 > blue_over_red[tiles[..., 0] > 220].min()


def test_one_fit_serves_the_whole_slide(tmp_path):
    path = write_slide(tmp_path / "a.tif", np.hstack([section(224, 224, s) for s in (0.5, 1)]))

    encoded = encode(path, stain="macenko")

    pale, dark = encoded.bag.features
    assert (pale > dark + 15).all()
    assert np.abs(encoded.bag.features - encode(path).bag.features).max() > 5
    assert encoded.bag.extraction.stain == "macenko"


def test_one_colour_cannot_be_normalised(tmp_path):
    with pytest.raises(InputError, match="two stains"):
        encode(write_slide(tmp_path / "a.tif", paint([[PINK]])), stain="macenko")
