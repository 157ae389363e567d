"""Tiles to train on, in memory that does not grow with the cohort."""

import contextlib
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO

import numpy as np
from numpy.typing import NDArray

from histonote.bag import read_bag
from histonote.files import writing
from histonote.progress import Progress

KEPT_TILES = 2048
"""Of each bag, for the network to train on. Bag means, and all predictions, use every tile."""
MOST_TILES, FEWEST_TILES = 256, 16
"""Of each bag, in one step."""
_IN_MEMORY_BYTES = 256 << 20


class Samples:
    """Each bag's tiles, shuffled and end to end in one file, so that a draw is one short read."""

    def __init__(
        self, paths: Sequence[Path], file: IO[bytes], rng: np.random.Generator, progress: Progress
    ) -> None:
        self._file, self._rng = file, rng
        means, variances, self._counts = [], [], []
        for done, path in enumerate(paths, start=1):
            tiles = read_bag(path).features
            kept = tiles[rng.permutation(len(tiles))[:KEPT_TILES]]
            file.write(kept.tobytes())
            self._counts.append(len(kept))
            means.append(tiles.mean(axis=0, dtype=np.float64))
            variances.append(kept.var(axis=0, dtype=np.float64))
            progress("bags sampled", done, len(paths))
        self._starts = np.cumsum([0, *self._counts]).tolist()
        self.means: NDArray[np.float64] = np.array(means)
        """(S, E)."""
        self.spread: NDArray[np.float64] = np.sqrt(np.mean(variances, 0) + self.means.var(axis=0))
        """(E,): the tiles' standard deviation, with each bag counting the same."""
        self.tiles_a_step = int(np.clip(np.median(self._counts) / 3, FEWEST_TILES, MOST_TILES))

    def draw(self, bags: Sequence[int], tiles: int) -> NDArray[np.float32]:
        """(bags, tiles, E). A tile is repeated only if its bag has too few."""
        width = self.means.shape[1]
        batch = np.empty((len(bags), tiles, width), np.float32)
        for row, bag in zip(batch, bags, strict=True):
            count = min(self._counts[bag], max(tiles, MOST_TILES))
            start = self._starts[bag] + self._rng.integers(self._counts[bag] - count + 1)
            self._file.seek(start * width * batch.itemsize)
            window = np.frombuffer(self._file.read(count * width * batch.itemsize), np.float32)
            chosen = self._rng.permutation(count)[np.arange(tiles) % count]
            row[:] = window.reshape(count, width)[chosen]
        return batch


@contextlib.contextmanager
def sampled(
    paths: Sequence[Path], folder: Path, rng: np.random.Generator, progress: Progress
) -> Iterator[Samples]:
    """A large sample goes to a nameless file in `folder`, so even a killed run leaves none."""
    with writing(folder), tempfile.SpooledTemporaryFile(_IN_MEMORY_BYTES, dir=str(folder)) as file:
        yield Samples(paths, file, rng, progress)
