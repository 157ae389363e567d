"""A slide's tiles with their places on the slide. Positions are level-0 pixels."""

import functools
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from histonote.errors import InputError
from histonote.io.bags import Origin, read_bag, read_header, tile_spacing

if TYPE_CHECKING:  # it is slow to load, and the review of labels does without it
    from scipy import sparse

_USUAL_TILE_SIZE = (256, 256)
"""For a lone tile of another tool's, whose size nothing tells."""
_OWN_SHARE = 0.6
"""In smoothing. A tile keeps its class against all of its neighbours if it is 83% sure."""

Floats = NDArray[np.float32]


@dataclass(frozen=True, eq=False, repr=False)
class SlideTiles:
    """Every tile of a slide's tissue, whether it was encoded or another stands for it."""

    features: Floats
    """(rows, width)."""
    coords: NDArray[np.int64]
    """(tiles, 2): each tile's top-left corner."""
    rows: NDArray[np.integer]
    """For each tile, its row of `features`."""
    encoded: NDArray[np.bool_]
    """For each tile, whether that row is its own."""
    size: tuple[int, int]
    origin: Origin
    mpp: tuple[float, float] | None = None
    offset: tuple[int, int] = (0, 0)
    """The corner of the scanned part, from which QuPath counts."""
    slide_size: tuple[float, float] | None = None

    @functools.cached_property
    def step(self) -> tuple[int, int]:
        """The part of the slide that one tile stands for: less than its size if tiles overlap."""
        spacing = None if self.origin.extraction else tile_spacing(self.coords)
        across, down = spacing or self.size
        return min(across, self.size[0]), min(down, self.size[1])

    @property
    def tile_mm2(self) -> float | None:
        return self.mpp and self.step[0] * self.mpp[0] * self.step[1] * self.mpp[1] / 1e6

    @functools.cached_property
    def centres(self) -> NDArray[np.float64]:
        return self.coords.astype(np.float64) + np.array(self.size, np.float64) / 2

    def tile_at(self, x: float, y: float) -> int | None:
        """The tile that holds a point, or None if the point is not on tissue."""
        distances = (np.abs(self.centres - (x, y)) / self.size).max(axis=1)
        nearest = int(distances.argmin())
        return nearest if distances[nearest] <= 0.5 else None

    @functools.cached_property
    def touches_glass(self) -> NDArray[np.bool_]:
        """Whether each tile lacks one of its eight neighbours, and so may be partly glass."""
        return np.asarray(self._neighbours.sum(axis=1) < 8)

    def smoothed(self, values: Floats) -> Floats:
        """Each tile's row of values, blended with the mean of its neighbours'."""
        around = self.around(values, np.ones(len(values), bool))
        return _OWN_SHARE * values + (1 - _OWN_SHARE) * around

    def around(self, values: Floats, among: NDArray[np.bool_]) -> Floats:
        """The mean of the rows of each tile's neighbours `among` some tiles, or else its own."""
        weights = among.astype(np.float32)[:, None]
        counts = self._neighbours @ weights
        return np.where(counts > 0, self._neighbours @ (values * weights) / counts.clip(1), values)

    @functools.cached_property
    def _neighbours(self) -> "sparse.csr_array":
        """1 for each of a tile's up to eight neighbours."""
        from scipy import sparse, spatial

        tree, count = spatial.KDTree(self.coords / self.step), len(self.coords)
        pairs = tree.query_pairs(1.5, p=np.inf, output_type="ndarray")
        tile, neighbour = np.vstack([pairs, pairs[:, ::-1]]).T
        return sparse.csr_array((np.ones(len(tile), np.float32), (tile, neighbour)), (count, count))


def read_tiles(path: Path, slide_mpp: float | None = None) -> SlideTiles:
    """Read a bag. `slide_mpp` is the slide's pixel size, for a bag that records none."""
    bag = read_bag(path)
    bag = bag.in_pixels(slide_mpp) if slide_mpp else bag
    if bag.micrometres:
        raise InputError(path, "places its tiles in micrometres", "give --slide-mpp")
    if bag.coords is None:
        raise InputError(path, "does not say where its tiles lie", "give an HDF5 bag with coords")
    header, coords = read_header(path), bag.coords
    rows: NDArray[np.integer] = np.arange(len(coords))
    if bag.all_coords is not None and bag.all_rows is not None:
        coords, rows = bag.all_coords, bag.all_rows
    left, top = header.pair("slide_offset_level0") or (0, 0)
    mpp = header.pair("slide_mpp")
    return SlideTiles(
        bag.features,
        coords,
        rows,
        encoded=(bag.coords[rows] == coords).all(axis=1),
        size=bag.tile_size_level0 or _USUAL_TILE_SIZE,
        origin=bag.origin,
        mpp=mpp if mpp and min(mpp) > 0 else (slide_mpp, slide_mpp) if slide_mpp else None,
        offset=(round(left), round(top)),
        slide_size=header.pair("slide_size_level0"),
    )
