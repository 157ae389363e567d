"""A sample of each unit's tiles, from which training draws its batches without reading bags."""

import contextlib
import math
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO

import numpy as np
from numpy.typing import NDArray

from histonote.io.bags import read_bag
from histonote.io.storage import writing
from histonote.runtime import Progress
from histonote.targets import Floats

KEPT_TILES = 2048
"""Of each unit, for the network to train on. Slide means, and all predictions, use every tile."""
MOST_TILES, FEWEST_TILES = 256, 16
"""Of each unit, in one step."""
_IN_MEMORY_BYTES = 64 << 20


class Samples:
    """Each unit's tiles, shuffled and end to end in one file, so that a draw is one short read.

    Args:
        units: For each unit, the positions in `paths` of its slides.
    """

    def __init__(
        self,
        paths: Sequence[Path],
        units: Sequence[Sequence[int]],
        file: IO[bytes],
        rng: np.random.Generator,
        progress: Progress,
    ) -> None:
        self._file, self._rng, self._counts = file, rng, []
        means, variance = {}, np.zeros(1)
        for unit in units:
            kept = []
            for slide in unit:
                bag = read_bag(paths[slide])
                rows = self._rows(len(bag.features), bag.weights, math.ceil(KEPT_TILES / len(unit)))
                kept.append(bag.features[rows])
                means[slide] = _mean(bag.features, bag.weights)
                variance = variance + kept[-1].var(axis=0, dtype=np.float64) / len(paths)
                progress("bags sampled", len(means), len(paths))
            tiles = rng.permutation(np.concatenate(kept)) if len(unit) > 1 else kept[0]
            file.write(tiles.tobytes())
            self._counts.append(len(tiles))
        self._starts = np.cumsum([0, *self._counts]).tolist()
        self.slide_means: Floats = np.array([means[slide] for slide in range(len(paths))])
        """(S, E)."""
        self.spread: Floats = np.sqrt(variance + self.slide_means.var(axis=0))
        """(E,): the tiles' standard deviation, with each slide counting the same."""
        self.tiles_a_step = int(np.clip(np.median(self._counts) / 3, FEWEST_TILES, MOST_TILES))

    def _rows(
        self, count: int, weights: NDArray[np.float32] | None, most: int
    ) -> NDArray[np.int64]:
        """A row that stands for several tiles is drawn as often as those tiles would be."""
        if weights is None:
            return self._rng.permutation(count)[:most]
        ends = np.cumsum(weights, dtype=np.float64)
        drawn = min(most, max(count, round(ends[-1])))
        evenly = (np.arange(drawn) + self._rng.random()) * ends[-1] / drawn
        return self._rng.permutation(np.searchsorted(ends, evenly).clip(max=count - 1))

    def draw(self, units: Sequence[int], tiles: int) -> NDArray[np.float32]:
        """(units, tiles, E). A tile is repeated only if its unit has too few."""
        batch = np.empty((len(units), tiles, len(self.spread)), np.float32)
        for row, unit in zip(batch, units, strict=True):
            count = min(self._counts[unit], max(tiles, MOST_TILES))
            window = self._read(unit, self._rng.integers(self._counts[unit] - count + 1), count)
            row[:] = window[self._rng.permutation(count)[np.arange(tiles) % count]]
        return batch

    def whole(self, unit: int) -> NDArray[np.float32]:
        """(tiles, E): all that was kept of one unit."""
        return self._read(unit, 0, self._counts[unit]).copy()

    def _read(self, unit: int, start: int | np.integer, count: int) -> NDArray[np.float32]:
        row_bytes = 4 * len(self.spread)
        self._file.seek((self._starts[unit] + int(start)) * row_bytes)
        return np.frombuffer(self._file.read(count * row_bytes), np.float32).reshape(count, -1)


def _mean(features: NDArray[np.float32], weights: NDArray[np.float32] | None) -> Floats:
    if weights is None:
        return np.asarray(features.mean(axis=0, dtype=np.float64))
    return np.asarray(np.average(features, axis=0, weights=weights.astype(np.float64)))


@contextlib.contextmanager
def sampled(
    paths: Sequence[Path],
    units: Sequence[Sequence[int]],
    folder: Path,
    rng: np.random.Generator,
    progress: Progress,
) -> Iterator[Samples]:
    """A large sample goes to a nameless file in `folder`, so even a killed run leaves none."""
    with writing(folder), tempfile.SpooledTemporaryFile(_IN_MEMORY_BYTES, dir=str(folder)) as file:
        yield Samples(paths, units, file, rng, progress)
