"""Measures of each pixel's neighbourhood."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Grey = NDArray[np.uint8]
Mask = NDArray[np.bool_]
Plane = NDArray[np.float32]


def roughness(grey: Grey) -> Plane:
    """Mean curvature in the smoothest of four directions, so that an edge or streak has little."""
    padded = np.pad(grey, 2, mode="edge").astype(np.int16)

    def shifted(down: int, across: int) -> NDArray[np.int16]:
        return padded[2 + down :, 2 + across :][: grey.shape[0], : grey.shape[1]]

    curvatures = [
        window(np.add, np.abs(shifted(y, x) + shifted(-y, -x) - 2 * shifted(0, 0)), 2)
        for y, x in ((0, 2), (2, 0), (2, 2), (2, -2))
    ]
    least: Plane = np.minimum.reduce(curvatures) / np.float32(25)
    return least


def spread(grey: Grey) -> Grey:
    """Of each pixel and its eight neighbours."""
    return np.asarray(window(np.maximum, grey, 1) - window(np.minimum, grey, 1))


def mean(plane: Plane, radius: int) -> Plane:
    return np.asarray(window(np.add, plane, radius) / (2 * radius + 1) ** 2, np.float32)


def window(combine: np.ufunc, plane: NDArray[Any], radius: int) -> NDArray[Any]:
    """Each pixel combined with the square around it. Importing SciPy would take longer."""
    padded, (height, width) = np.pad(plane, radius, mode="edge"), plane.shape
    rows = padded[:height].copy()
    for down in range(1, 2 * radius + 1):
        combine(rows, padded[down : down + height], out=rows)
    result = rows[:, :width].copy()
    for across in range(1, 2 * radius + 1):
        combine(result, rows[:, across : across + width], out=result)
    return result
