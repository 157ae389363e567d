"""Which pixels of a slide's overview are tissue."""

import numpy as np
from numpy.typing import NDArray

from histonote.slides.formats.source import Pixels
from histonote.slides.reader import Map

OVERVIEW_MPP = 7.0


def find_tissue(rgb: Pixels, each: Map = map) -> NDArray[np.bool_]:
    red, green, blue = rgb.astype(np.int16).transpose(2, 0, 1)
    stain = (red + blue) // 2 - green
    faint = (stain >= 5) & (_contrast(rgb[..., 1]) >= 8)
    mask: NDArray[np.bool_] = ((stain >= 20) | faint) & (green - red <= 15)
    return mask


def is_greyscale(rgb: Pixels) -> bool:
    """Whether the slide shows structure, but no colour at all."""
    return np.ptp(rgb, axis=2).max() <= 3 and bool((_contrast(rgb[..., 1]) >= 8).sum() > 128)


def _contrast(grey: Pixels) -> Pixels:
    padded = np.pad(grey, 1, mode="edge")
    views = [padded[y:, x:][: grey.shape[0], : grey.shape[1]] for y, x in np.ndindex(3, 3)]
    contrast: Pixels = np.maximum.reduce(views) - np.minimum.reduce(views)
    return contrast
