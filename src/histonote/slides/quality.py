"""A slide's quality: whether it has the colours of a stain, and how much of it is blurred."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from histonote.slides.filters import Grey, local_range, local_roughness, local_share
from histonote.slides.formats.source import CONVERT, Pixels, not_colour
from histonote.slides.stain import SlideStain
from histonote.slides.status import SlideError
from histonote.slides.tissue import DARK, GREY, ROUGH, chroma, sample_colours

FOCUS_MPP = 2.0
"""The pixel size at which focus is judged."""

_BAND_PX = 384
# Of fine detail to coarse. It is 0.3 to 0.7 in focus, and 0.16 at a Gaussian blur of 2 um.
_BLURRED = 0.2
_COARSE_PX, _NOISE = 4, 3


class Quality(NamedTuple):
    tissue_mm2: float
    blur_share: float
    """The share of a sample of the tiles that is out of focus, from 0 to 1."""
    ink_share: float
    """The area of ink over that of ink and tissue together, from 0 to 1."""
    stain: SlideStain


def check_colours(path: Path, overview: Pixels) -> None:
    """Raise unless the overview can be a stained section under white light."""
    bands = [overview[top : top + _BAND_PX] for top in range(0, len(overview), _BAND_PX)]
    has_colour = any((chroma(band) > GREY).any() for band in bands)
    if not has_colour and any(_has_structure(band[..., 1]) for band in bands):
        raise not_colour(path, "greyscale")
    even, uneven = sample_colours(overview)
    sample = np.concatenate([even, uneven])
    if _lacks_white_light(sample) and any(_has_structure(band.max(axis=2)) for band in bands):
        raise not_colour(path, "bright on black like fluorescence")
    scanned = sample[sample.min(axis=1) < 255]  # pure white was never scanned
    if _has_coloured_glass(even, scanned) or _is_unconverted_ycbcr(scanned):
        cause = "no stain has its colours, so the file probably records the wrong colour space"
        raise SlideError(path, cause, f"export it again from the scanner's own file, or {CONVERT}")


def blur_share(tiles: Pixels) -> float:
    """Return the share of the tiles, (n, side, side, 3) at `FOCUS_MPP`, that is out of focus.

    Blur removes fine detail and leaves coarse detail, so their ratio does not depend on the
    strength of the stain. A tile that has no detail at all cannot be judged.
    """
    green = tiles[..., 1].astype(np.int16)

    def detail(step: int) -> NDArray[np.float32]:
        """The root mean square of the Laplacian, less that of the noise."""
        middle = green[:, step:-step, step:-step]
        across = green[:, step:-step, : -2 * step] + green[:, step:-step, 2 * step :]
        down = green[:, : -2 * step, step:-step] + green[:, 2 * step :, step:-step]
        power = np.square(across + down - 4 * middle, dtype=np.float32).mean(axis=(1, 2))
        return np.asarray(np.sqrt((power - _NOISE**2).clip(0)))

    if min(green.shape[1:]) <= 2 * _COARSE_PX:
        return 0.0
    fine, coarse = detail(1), detail(_COARSE_PX)
    judged = coarse > 2 * _NOISE
    return float((fine < _BLURRED * coarse)[judged].mean()) if judged.any() else 0.0


def _has_structure(grey: Grey) -> bool:
    """Whether nine tenths of some 0.1 mm square have texture, which dust and scratches do not."""
    textured = (local_roughness(grey) > 2 * ROUGH) & (local_range(grey) > GREY)
    return bool((local_share(np.pad(textured, 1), 7) > 0.9).any())


def _lacks_white_light(sample: Pixels) -> bool:
    """Fluorescence has only the colours of its dyes."""
    weakest = sample.min(axis=1)[sample.max(axis=1) > DARK]
    return bool(weakest.size and np.percentile(weakest, 90) <= DARK)


def _has_coloured_glass(even: Pixels, sample: Pixels) -> bool:
    """A wrong colour space turns the glass salmon pink or magenta, and leaves nothing white."""
    lightest = even.max(axis=1)
    coloured = np.count_nonzero((lightest > 200) & (chroma(even) > 0.4 * lightest))
    white = np.count_nonzero(sample.min(axis=1) > 200)
    return bool(coloured > 0.05 * len(sample) and coloured > 20 * white)


def _is_unconverted_ycbcr(sample: Pixels) -> bool:
    """This shows even without glass: green and blue stay near half, and one rises as red falls."""
    near_half = sample[(np.abs(sample[:, 1:].astype(int) - 128) < 70).all(axis=1)]
    if len(near_half) <= 0.9 * len(sample) or near_half.std(axis=0).min() < 1:
        return False
    return bool(np.corrcoef(near_half.T)[0, 1:].min() < -0.5)
