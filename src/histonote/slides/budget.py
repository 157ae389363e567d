"""`--max-tiles`: choosing the few tiles that stand for a whole slide.

The tiles are clustered by their cheap features, and each cluster is represented by its most central
tile. The first clusters start at the tiles that are least like any chosen so far, which keeps rare
tissue. The others start as in k-means++ (Arthur and Vassilvitskii, 2007), and so follow the bulk.
"""

import numpy as np
from numpy.typing import NDArray

from histonote.runtime import Progress, silent
from histonote.slides.tiles import Indices

Points = NDArray[np.float32]
"""(tiles, dimensions)."""

_DIMENSIONS = 64
_RARE_SHARE = 0.5
_ROUNDS = 5
_BLOCK = 1024  # tiles at a time, so that no array grows with the slide


def project(features: NDArray[np.float32]) -> Points:
    """The main principal components of the standardised features."""
    blocks = np.split(features, range(_BLOCK, len(features), _BLOCK))
    mean = features.mean(axis=0, dtype=np.float64).astype(np.float32)
    covariance = sum((block - mean).T @ (block - mean) for block in blocks) / len(features)
    spread = np.sqrt(np.diag(covariance))
    spread += 0.1 * np.median(spread) + 1e-12  # the noise of a nearly dead feature stays small
    _, axes = np.linalg.eigh(covariance / np.outer(spread, spread))
    basis = axes[:, -_DIMENSIONS:] / spread[:, None]
    return np.concatenate([(block - mean) @ basis for block in blocks])


def choose(points: Points, count: int, progress: Progress = silent) -> Indices:
    """`count` different tiles, in ascending order. The same points always give the same choice."""
    chosen = _starts(points, count, progress)
    centres = points[chosen]
    for _ in range(_ROUNDS):  # Lloyd's algorithm
        cluster = _nearest(points, centres)
        cluster[chosen] = np.arange(count)  # so that none is ever empty
        sums = [np.bincount(cluster, column, count) for column in points.T]
        centres = (np.stack(sums, axis=1) / np.bincount(cluster)[:, None]).astype(np.float32)
        order = np.lexsort((np.square(points - centres[cluster]).sum(axis=1), cluster))
        chosen = order[np.searchsorted(cluster[order], np.arange(count))]
    return np.sort(chosen)


def assign(points: Points, chosen: Indices) -> Indices:
    """For each tile, the position in `chosen` of the tile that stands for it: the most alike."""
    rows = _nearest(points, points[chosen])
    rows[chosen] = np.arange(len(chosen))
    return rows


def _starts(points: Points, count: int, progress: Progress) -> Indices:
    draws = np.random.RandomState(0).random_sample(count)  # these numbers never change
    lengths = np.square(points).sum(axis=1)
    starts, distances = [], np.full(len(points), np.inf)
    start = lengths.argmin()  # the most typical tile
    for number, draw in enumerate(draws, 1):
        starts.append(start)
        to_start = lengths + lengths[start] - 2 * points @ points[start]
        distances = np.minimum(distances, np.maximum(to_start, 1e-6))
        distances[start] = 0
        if number < _RARE_SHARE * count:
            start = distances.argmax()
        else:
            start = np.searchsorted(totals := distances.cumsum(), draw * totals[-1], side="right")
        if number % 256 == 0 or number == count:
            progress("tiles chosen", number, count)
    return np.array(starts, np.intp)


def _nearest(points: Points, centres: Points) -> Indices:
    lengths = np.square(centres).sum(axis=1)
    blocks = np.split(points, range(_BLOCK, len(points), _BLOCK))
    return np.concatenate([(lengths - 2 * block @ centres.T).argmin(axis=1) for block in blocks])
