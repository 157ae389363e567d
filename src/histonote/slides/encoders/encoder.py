"""An encoder that is ready to run."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Tiles = NDArray[np.uint8]
"""(tiles, side, side, 3)."""
Features = NDArray[np.float32]
"""(tiles, width)."""
Encode = Callable[[Tiles], Features]

CPU_BATCH, CUDA_BATCH = 8, 64


@dataclass(frozen=True)
class Encoder:
    """Any number of threads may call it. On a CPU each computes its own tiles, on one core."""

    encode: Encode
    """Always gets `step` tiles: kernels are chosen by shape, and they round differently."""
    step: int = 1
    arithmetic: str = "float32"
    fallback: str = ""
    """Why it computes in float32, although `fast` was asked for."""

    @property
    def batch_size(self) -> int:
        """The number of tiles that it is best called with."""
        return max(self.step, CPU_BATCH)

    def __call__(self, tiles: Tiles) -> Features:
        """A tile's features do not depend on the tiles beside it."""
        count = len(tiles)
        if short := -count % self.step:
            tiles = np.concatenate([tiles, np.zeros((short, *tiles.shape[1:]), np.uint8)])
        starts = range(0, count, self.step)
        return np.concatenate([self.encode(tiles[at : at + self.step]) for at in starts])[:count]
