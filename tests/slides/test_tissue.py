import numpy as np
import pytest

from histonote.slides.tissue import find_tissue


def swatch(colour, grain):
    shade = np.random.default_rng(0).integers(-grain, grain + 1, (16, 16, 1))
    return (np.array(colour) + shade).clip(0, 255).astype(np.uint8)


@pytest.mark.parametrize(
    ("colour", "grain", "share"),
    [
        pytest.param((230, 150, 200), 0, 1, id="eosin"),
        pytest.param((90, 85, 160), 10, 1, id="haematoxylin"),
        pytest.param((228, 222, 240), 12, 1, id="faded section"),
        pytest.param((240, 230, 240), 2, 0, id="tinted glass"),
        pytest.param((150, 150, 150), 40, 0, id="coverslip edge"),
        pytest.param((0, 0, 0), 0, 0, id="black surround"),
        pytest.param((30, 140, 90), 10, 0, id="green ink"),
        pytest.param((30, 70, 190), 10, 0, id="blue ink"),
    ],
)
def test_what_counts_as_stained(colour, grain, share):
    assert find_tissue(swatch(colour, grain)).mask.mean() == pytest.approx(share, abs=0.05)
