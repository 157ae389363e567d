"""Ink that has a stain's colour and some grain, such as that of a purple or pale pink pen.

No single pixel tells it from tissue, but a stretch of it does: it lies beside bare glass, and has
none of the contrast that nuclei, vessels and clefts give to any section.
"""

import numpy as np
from numpy.typing import NDArray

from histonote.slides import filters
from histonote.slides.filters import Grey, Mask, Plane

BLANK, UNSURE, PLAIN, VARIED = range(4)
"""The textures. An edge is unsure, and so is a section that is out of focus."""

# Of the optical density within 50 um, as a share of its mean. Sections have 0.15 to 0.5.
_PLAIN_CONTRAST = 0.1
_FLAT_CONTRAST = 0.02
_SHARP = 1.2  # roughness over deviation: 1.4 in focus, and under 1 at a blur of 8 um
_STEP_PX = 4
_STRETCH, _TO_GLASS, _TO_EDGE = 8, 24, 3  # radii, in steps


def textures(stained: Mask, level: Grey, density: Plane, roughness: Plane) -> NDArray[np.uint8]:
    """From the green channel: its level, its optical density and the level's roughness."""
    mean = filters.mean(density, 3)
    deviation = np.sqrt((filters.mean(density**2, 3) - mean**2).clip(0))
    is_sharp = (roughness > _SHARP * deviation * level) | (deviation < _FLAT_CONTRAST * mean)
    sharp = np.where(deviation < _PLAIN_CONTRAST * mean, np.uint8(PLAIN), np.uint8(VARIED))
    return np.where(is_sharp, sharp, np.uint8(UNSURE)) * stained


def plain_strokes(texture: NDArray[np.uint8]) -> Mask:
    """None unless a section remains beside them, as some tissue is plain throughout."""
    steps = texture[::_STEP_PX, ::_STEP_PX]

    def share(kind: int, radius: int) -> Plane:
        return filters.mean((steps == kind).astype(np.float32), radius)

    plain, varied, unsure = (share(kind, _STRETCH) for kind in (PLAIN, VARIED, UNSURE))
    core = (steps == PLAIN) & (plain > 4 * varied) & (plain > unsure / 2) & (plain > 0.05)
    if not core.any() or not ((varied > plain) & (varied > 0.05)).any():
        return np.zeros(texture.shape, bool)
    strokes = filters.window(np.logical_or, core & (share(BLANK, _TO_GLASS) > 0.25), _TO_EDGE)
    return strokes.repeat(_STEP_PX, 0).repeat(_STEP_PX, 1)[: len(texture), : texture.shape[1]]
