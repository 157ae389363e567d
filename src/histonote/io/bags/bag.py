"""A bag in memory, and the limits that every format shares."""

import functools
import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from histonote.errors import InputError
from histonote.io.bags.origin import Extraction, Foreign, Origin

if TYPE_CHECKING:
    import pandas

MAX_VALUES = 2**30
"""4 GiB as float32: two million tiles of width 512, or 400,000 of the widest encoder's."""
MAX_POSITION = 2**40
REMAKE = "extract its features again"


class DamagedBagError(InputError):
    """The file cannot be opened, as opposed to holding something else."""


@dataclass(frozen=True)
class Header:
    """A bag without its arrays."""

    tiles: int
    origin: Origin
    details: Mapping[str, Any] = field(default_factory=dict)
    """The attributes of an HDF5 file, as plain Python values."""

    def pair(self, name: str) -> tuple[float, float] | None:
        """A detail that has an x and a y, or one number for both; None if it is anything else."""
        return as_pair(self.details.get(name))


def as_pair(value: object) -> tuple[float, float] | None:
    try:
        x, y = np.broadcast_to(np.asarray(value, np.float64), 2).tolist()
    except (TypeError, ValueError):
        return None
    return (x, y) if abs(x) < MAX_POSITION and abs(y) < MAX_POSITION else None


class Micrometres(NamedTuple):
    """Where the tiles lie, as STAMP records it. It does not record the slide's pixel size."""

    coords: NDArray[np.float64]
    tile_size: float


@dataclass(frozen=True, eq=False, repr=False)
class Bag:
    """One slide's features, a row for each tile."""

    features: NDArray[np.float32]
    """(tiles, width)."""
    coords: NDArray[np.int64] | None = None
    """(tiles, 2): x and y of each tile's top-left corner, in level-0 pixels."""
    extraction: Extraction | None = None
    """None for another tool's features."""
    foreign: Foreign | None = None
    recorded_tile_size: tuple[int, int] | None = None
    weights: NDArray[np.float32] | None = None
    """How many of the slide's tiles each row stands for; None where each stands for itself."""
    micrometres: Micrometres | None = None
    """In place of `coords`."""
    all_coords: NDArray[np.int64] | None = None
    """With `weights`: the corner of every tile of tissue, encoded or not."""
    all_rows: NDArray[np.int32] | None = None
    """For each of `all_coords`, the row of `features` that stands for it."""

    def __repr__(self) -> str:
        maker = f", {self.origin.maker}" if self.origin.maker else ""
        return f"<Bag: {len(self.features):,} tiles of {self.width:,} features{maker}>"

    def to_frame(self) -> "pandas.DataFrame":
        """Return a row for each tile: `x`, `y` and `weight` if known, then `f0`, `f1` and so on."""
        import pandas

        known = {} if self.coords is None else dict(zip("xy", self.coords.T, strict=True))
        weights = {} if self.weights is None else {"weight": self.weights}
        features = pandas.DataFrame(self.features).add_prefix("f")
        return pandas.concat([pandas.DataFrame({**known, **weights}), features], axis=1)

    @property
    def width(self) -> int:
        return int(self.features.shape[1])

    @property
    def origin(self) -> Origin:
        return Origin(width=self.width, extraction=self.extraction, foreign=self.foreign)

    @functools.cached_property
    def tile_size_level0(self) -> tuple[int, int] | None:
        """A tile's width and height in level-0 pixels: as recorded, or else their spacing."""
        if self.recorded_tile_size or self.coords is None:
            return self.recorded_tile_size
        return tile_spacing(self.coords)

    def in_pixels(self, slide_mpp: float) -> "Bag":
        """The bag with `coords`, if it has `micrometres`."""
        if self.micrometres is None:
            return self
        coords = np.rint(self.micrometres.coords / slide_mpp).astype(np.int64)
        side = max(1, round(self.micrometres.tile_size / slide_mpp))
        return replace(self, coords=coords, recorded_tile_size=(side, side), micrometres=None)


def tile_spacing(coords: NDArray[Any]) -> tuple[int, int] | None:
    """The step across and down; None if no tile has a neighbour."""
    x, y = coords.T
    across, down = _spacing(x, y), _spacing(y, x)
    return (across or down, down or across) if across or down else None


def _spacing(along: NDArray[Any], line: NDArray[Any]) -> int:
    """The smallest common gap between neighbours on one line; 0 if none has a neighbour.

    CLAM gives each piece of tissue its own grid, so a rare gap between two grids can be smaller.
    """
    order = np.lexsort((along, line))
    gaps = np.diff(along[order])[np.diff(line[order]) == 0]
    sizes, counts = np.unique(gaps[gaps > 0], return_counts=True)
    return int(sizes[counts >= counts.max() / 2][0]) if len(sizes) else 0


def checked_shape(path: Path, shape: tuple[int, ...]) -> tuple[int, int]:
    """Tiles and width. A slide's single vector is one tile, and a leading axis of 1 is dropped."""
    if 0 in shape or not shape:
        raise InputError(path, "the bag is empty (no tiles)", "check that the slide has tissue")
    *leading, tiles, width = (1, *shape)
    if math.prod(leading) > 1:
        remedy = "save one row a tile, with shape (tiles, width)"
        raise InputError(path, f"its features have shape {shape}", remedy)
    if tiles * width > MAX_VALUES:
        cause = f"its {tiles:,} tiles of width {width:,} pass the limit of {MAX_VALUES:,} values"
        raise InputError(path, cause, "use fewer or larger tiles")
    return tiles, width
