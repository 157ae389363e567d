"""Telling H&E from other stains, and normalising H&E (Macenko et al., ISBI 2009)."""

import enum
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from histonote.slides.filters import Mask
from histonote.slides.formats.source import Pixels
from histonote.slides.tissue import Density

Normalise = Callable[[Pixels], Pixels]
"""Takes a batch of tiles, and returns them in the target's colours."""

# The target that implementations of the paper share: the optical densities of haematoxylin and
# eosin in columns, and the 99th percentile of each one's concentration.
_TARGET_STAINS = np.array([[0.5626, 0.2159], [0.7201, 0.8012], [0.4062, 0.5581]])
_TARGET_PEAKS = np.array([1.9705, 1.0308])
_LIGHT = 240
_MIN_DENSITY = 0.04, 0.15  # for the faintest section, and the paper's beta
_PERCENTILE = 1  # the paper's alpha
_MIN_PIXELS = 500
_SAMPLED_BLOCKS = 4000
_MIN_ANGLE = np.radians(3)

_DENSITY = -np.log(np.arange(1, 257, dtype=np.float32) / _LIGHT)


class SlideStain(enum.StrEnum):
    HE = "he"
    OTHER = "other"


def identify_stain(overview: Pixels, tissue: Mask, glass: NDArray[np.float32]) -> SlideStain:
    """Identify the stain from the colours of the tissue in a slide's overview.

    Eosin absorbs more green than either red or blue. Haematoxylin alone absorbs red as much as
    green, DAB absorbs blue most, and most special stains are blue, green or yellow. PAS and other
    pink stains cannot be told from H&E.
    """
    density = np.stack(Density.of(_tissue_colours(overview, tissue), glass))
    green, *differences = density[:, density[0] > 0.02]
    if not green.size:
        return SlideStain.HE
    reddish, bluish = differences / green
    # At this percentile H&E has 0.2 to 0.6, and immunostains with DAB have under 0.1.
    lacks_eosin = np.percentile(np.minimum(reddish, bluish), 75) < 0.16
    # A red chromogen has eosin's hue. But it is dense and lies on a pale, blue counterstain,
    # whereas in H&E the pink is the paler of the two. Blood absorbs more blue than it does.
    pale, dense = green <= np.percentile(green, 33), green >= np.percentile(green, 85)
    counterstain = (green < 0.4) & (reddish < 0.2) & (bluish > 0.2) & (bluish < 0.45)
    has_red_chromogen = (
        counterstain.mean() > 0.1
        and np.median(reddish[dense]) > np.median(reddish[pale]) + 0.18
        and np.median(green[dense]) > max(0.5, 3 * np.median(green[pale]))
        and np.median(bluish[dense]) > 0.27
    )
    return SlideStain.OTHER if lacks_eosin or has_red_chromogen else SlideStain.HE


def _tissue_colours(overview: Pixels, tissue: Mask) -> Pixels:
    """Return the mean colours of a sample of 4 x 4 blocks that are mostly tissue."""
    places = np.argwhere(tissue[:-3:4, :-3:4]) * 4
    rows, columns = places[:: max(1, len(places) // _SAMPLED_BLOCKS)].T[..., None, None]
    blocks = rows + np.arange(4)[:, None], columns + np.arange(4)
    is_full = tissue[blocks].mean(axis=(1, 2)) > 0.8
    return np.asarray(overview[blocks][is_full].mean(axis=(1, 2)).round(), np.uint8)


def fit_macenko(sample: Pixels) -> Normalise | None:
    """Fit to (..., 3) pixels of one slide. Return None if they do not show two stains.

    Fitting each tile by itself would turn pure stroma or pure lymphocytes into a balanced mix.
    """
    density = _DENSITY[sample.reshape(-1, 3)].astype(np.float64)
    if len(density) < _MIN_PIXELS:
        return None
    # The paper requires a density of beta in every channel, which no faint section has.
    darkness = density.mean(axis=1)
    stained = density[darkness > np.clip(np.percentile(darkness, 99) / 6, *_MIN_DENSITY)]
    if len(stained) < _MIN_PIXELS or (stains := _stain_vectors(stained)) is None:
        return None
    unmix = np.linalg.pinv(stains)
    peaks = np.percentile(stained @ unmix.T, 100 - _PERCENTILE, axis=0)
    if (peaks <= 0).any():
        return None
    change = (-(_TARGET_STAINS * _TARGET_PEAKS / peaks) @ unmix).astype(np.float32)

    def normalise(pixels: Pixels) -> Pixels:
        result = np.empty_like(pixels)
        for tile, target in zip(pixels, result, strict=True):  # one at a time fits the CPU's cache
            # einsum never calls BLAS, whose threads would change the rounding with the machine.
            light = np.einsum("ij,j...->i...", change, _DENSITY[np.moveaxis(tile, -1, 0).copy()])
            light = np.exp(light, out=light) * _LIGHT - 0.5
            target[:] = np.moveaxis(light.clip(0, 255), 0, -1)
        return result

    return normalise


def _stain_vectors(density: NDArray[np.float64]) -> NDArray[np.float64] | None:
    """Return the stains, (3, 2): the extreme directions in the densities' principal plane."""
    plane = np.linalg.eigh(density.T @ density)[1][:, :0:-1]
    plane[:, 0] *= np.sign(plane[:, 0].sum())
    along, across = (density @ plane).T
    angles = np.percentile(np.arctan2(across, along), (_PERCENTILE, 100 - _PERCENTILE))
    if angles[1] - angles[0] < _MIN_ANGLE:
        return None
    stains: NDArray[np.float64] = plane @ np.array([np.cos(angles), np.sin(angles)])
    return stains if stains[0, 0] > stains[0, 1] else stains[:, ::-1]  # haematoxylin absorbs red


STAINS: dict[str, Callable[[Pixels], Normalise | None] | None] = {
    "none": None,
    "macenko": fit_macenko,
}
