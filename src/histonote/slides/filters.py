"""Neighbourhood filters for images of one channel. Importing SciPy would take longer than these."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Grey = NDArray[np.uint8]
Mask = NDArray[np.bool_]
Plane = NDArray[np.float32]


def window(combine: np.ufunc, plane: NDArray[Any], radius: int) -> NDArray[Any]:
    """Combine each pixel with the square around it, such as by `np.add` or `np.maximum`."""
    padded, (height, width) = np.pad(plane, radius, mode="edge"), plane.shape
    rows = padded[:height].copy()
    for down in range(1, 2 * radius + 1):
        combine(rows, padded[down : down + height], out=rows)
    result = rows[:, :width].copy()
    for across in range(1, 2 * radius + 1):
        combine(result, rows[:, across : across + width], out=result)
    return result


def local_mean(plane: Plane, radius: int) -> Plane:
    return np.asarray(window(np.add, plane, radius) / (2 * radius + 1) ** 2, np.float32)


def local_share(mask: Mask, radius: int) -> Plane:
    """Return the share of the square around each pixel that is in the mask."""
    count = window(np.add, mask.view(np.uint8) if radius < 8 else mask.astype(np.uint16), radius)
    return np.asarray(count / np.float32((2 * radius + 1) ** 2), np.float32)


def local_range(grey: Grey) -> Grey:
    """Return the greatest difference among each pixel and its eight neighbours."""
    return np.asarray(window(np.maximum, grey, 1) - window(np.minimum, grey, 1))


def local_roughness(grey: Grey) -> Plane:
    """Return the mean curvature in the smoothest of four directions. An edge has little."""
    padded = np.pad(grey, 2, mode="edge").astype(np.int16)

    def shifted(down: int, across: int) -> NDArray[np.int16]:
        return padded[2 + down :, 2 + across :][: grey.shape[0], : grey.shape[1]]

    twice = 2 * shifted(0, 0)
    curvatures = [
        window(np.add, np.abs(shifted(y, x) + shifted(-y, -x) - twice), 2)
        for y, x in ((0, 2), (2, 0), (2, 2), (2, -2))
    ]
    least: Plane = np.minimum.reduce(curvatures) / np.float32(25)
    return least


def grown(mask: Mask, radius: int) -> Mask:
    return window(np.logical_or, mask, radius) if mask.any() else mask


def patches(mask: Mask, growth: int, of_25: int = 17) -> Mask:
    """Drop the specks of a mask, and grow what is left by `growth` pixels.

    A pixel is no speck if `of_25` pixels of the square around it are in the mask.
    """
    return grown(window(np.add, mask.view(np.uint8), 2) >= of_25, growth) if mask.any() else mask
