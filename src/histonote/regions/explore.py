"""Exploring a collection of slides without labels: clusters of tissue, and similar tiles.

Both work on the features' first principal components, which are fitted to a sample of the tiles.
"""

import warnings
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from histonote.regions.marks import evenly
from histonote.regions.tiles import Floats, SlideTiles

SAMPLE_SLIDES, SAMPLE_TILES = 64, 12_000
MAX_INDEXED_TILES = 4_000_000
"""About a gigabyte. Of a larger collection, each slide gives an equal number."""
_COMPONENTS, _TRIES = 64, 5


class Place(NamedTuple):
    """A tile on a slide, in level-0 pixels."""

    slide: str
    x: int
    y: int
    width: int
    height: int


class _Places(NamedTuple):
    slide: str
    coords: NDArray[np.int32]
    size: tuple[int, int]

    def at(self, row: int) -> Place:
        x, y = self.coords[row].tolist()
        return Place(self.slide, x, y, *self.size)


def _some_tiles(slide: str, tiles: SlideTiles, count: int) -> tuple[_Places, Floats]:
    chosen = evenly(np.flatnonzero(tiles.encoded), count)
    places = _Places(slide, tiles.coords[chosen].astype(np.int32), tiles.size)
    return places, tiles.features[tiles.rows[chosen]]


class Atlas:
    """A sample of a collection's tiles, and the space in which tiles are compared.

    Args:
        slides: Each slide's id and tiles. Only one is held at a time.
        count: How many there are at most.
    """

    def __init__(self, slides: Iterable[tuple[str, SlideTiles]], count: int) -> None:
        samples = [_some_tiles(name, tiles, SAMPLE_TILES // count) for name, tiles in slides]
        self.places = [each.at(row) for each, _ in samples for row in range(len(each.coords))]
        self.features: Floats = np.vstack([features for _, features in samples])
        self._mean, variance = self.features.mean(axis=0), self.features.var(axis=0)
        scale = (variance + 0.05 * variance.mean() + 1e-12) ** -0.5
        standard = (self.features - self._mean) * scale
        axes = np.linalg.eigh(standard.T @ standard)[1][:, -_COMPONENTS:]
        self._projection = np.ascontiguousarray(scale[:, None] * axes, np.float32)
        self._vectors = self.project(self.features)
        self._centres: dict[int, Floats] = {}

    def project(self, features: Floats) -> Floats:
        """Vectors of length 1, so that the product of two is their cosine."""
        vectors: Floats = (features - self._mean) @ self._projection
        lengths: Floats = np.linalg.norm(vectors, axis=1, keepdims=True)
        vectors /= lengths.clip(1e-12)
        return vectors

    def centres(self, count: int) -> Floats:
        """The centres of up to `count` clusters by k-means, the largest cluster first."""
        if count not in self._centres:
            from scipy.cluster.vq import kmeans2  # SciPy is slow to load

            distinct = len(np.unique(self._vectors[:: len(self._vectors) // 500 + 1], axis=0))
            with warnings.catch_warnings(action="ignore"):  # of an empty cluster, which is dropped
                tries = [
                    kmeans2(self._vectors, min(count, distinct), iter=20, minit="++", seed=seed)
                    for seed in range(_TRIES)
                ]
            errors = [
                np.square(self._vectors - centres[members]).sum() for centres, members in tries
            ]
            centres, members = tries[int(np.argmin(errors))]
            sizes = np.bincount(members, minlength=len(centres))
            self._centres[count] = centres[np.argsort(-sizes)[: np.count_nonzero(sizes)]]
        return self._centres[count]

    def clusters_of(self, tiles: SlideTiles, count: int) -> NDArray[np.intp]:
        """The cluster of each of a slide's tiles."""
        nearness = self._nearness(self.project(tiles.features), count)
        clusters: NDArray[np.intp] = nearness.argmax(axis=1)[tiles.rows]
        return clusters

    def sheets(self, count: int, typical: int) -> list["Sheet"]:
        """Each cluster's share of the sample, and its most typical tiles."""
        nearness = self._nearness(self._vectors, count)
        clusters, sheets = nearness.argmax(axis=1), []
        for cluster in range(nearness.shape[1]):
            members = np.flatnonzero(clusters == cluster)
            members = members[np.argsort(-nearness[members, cluster], kind="stable")]
            slides = len({self.places[at].slide for at in members})
            # Spread over the nearer two thirds, as the very nearest are all much alike.
            shown = evenly(members[: max(typical, len(members) * 2 // 3)], typical)
            sheets.append(
                Sheet(len(members) / len(clusters), slides, [self.places[at] for at in shown])
            )
        return sheets

    def _nearness(self, vectors: Floats, count: int) -> Floats:
        centres = self.centres(count)
        nearness: Floats = vectors @ centres.T - 0.5 * np.square(centres).sum(axis=1)
        return nearness


class Sheet(NamedTuple):
    share: float
    slides: int
    """On how many of the sampled slides the cluster occurs."""
    tiles: list[Place]


class TileIndex:
    """Finds the tiles that are most like a given one. `slides` is how many will be added."""

    def __init__(self, atlas: Atlas, slides: int) -> None:
        self._atlas, self._quota = atlas, max(1, MAX_INDEXED_TILES // slides)
        self._slides: dict[str, tuple[_Places, Floats]] = {}

    def add(self, slide: str, tiles: SlideTiles) -> None:
        places, features = _some_tiles(slide, tiles, self._quota)
        self._slides[slide] = places, self._atlas.project(features)

    def most_similar(
        self, features: Floats, among: Sequence[str], count: int
    ) -> list[tuple[Place, float]]:
        """The nearest tiles of the slides `among`, each with its cosine, the nearest first."""
        slides = [self._slides[name] for name in among if name in self._slides]
        if not slides:
            return []
        query = self._atlas.project(features[None])[0]
        cosines = np.concatenate([vectors @ query for _, vectors in slides])
        starts = np.cumsum([0, *(len(vectors) for _, vectors in slides)])
        best = np.argpartition(cosines, -min(count, len(cosines)))[-count:]
        found = []
        for at in best[np.argsort(-cosines[best], kind="stable")].tolist():
            owner = int(np.searchsorted(starts, at, side="right")) - 1
            found.append((slides[owner][0].at(at - starts[owner]), float(cosines[at])))
        return found
