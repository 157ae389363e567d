"""The grid of tiles on a slide, and the order in which to read them."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from histonote.slides.formats.source import CONVERT, Box, Pixels
from histonote.slides.reader import Slide
from histonote.slides.scale import PixelSize
from histonote.slides.status import SlideError, SlideStatus

# A whole 75 by 25 mm slide has 150,000 tiles at the default settings.
MAX_GRID_TILES = 5_000_000
_BAND_BYTES, _SPARE_BYTES, _MAX_CACHE_BYTES = 128 << 20, 16 << 20, 700 << 20

Indices = NDArray[np.intp]


@dataclass(frozen=True)
class Grid:
    """Whole tiles without overlap, from the slide's top-left corner."""

    tile_width: int
    tile_height: int
    columns: int
    rows: int
    slide_size: tuple[int, int]

    @classmethod
    def over(cls, slide: Slide, size: PixelSize, tile_um: float) -> Self:
        width, height = max(1, round(tile_um / size.x)), max(1, round(tile_um / size.y))
        columns, rows = slide.width // width, slide.height // height
        if not (columns and rows):
            cause = f"is too small for one tile of {tile_um:g} um"
            raise SlideError(slide.path, cause, "check its pixel size", SlideStatus.NO_TISSUE)
        if columns * rows > MAX_GRID_TILES:
            cause = f"has room for {columns * rows:,} tiles, and the limit is {MAX_GRID_TILES:,}"
            raise SlideError(slide.path, cause, "raise --mpp or --tile-px")
        return cls(width, height, columns, rows, (slide.width, slide.height))

    def shares(self, mask: Image.Image) -> NDArray[np.floating[Any]]:
        """(rows, columns): how much of each tile is white in a mask that spans the slide."""
        right = self.columns * self.tile_width / self.slide_size[0] * mask.width
        bottom = self.rows * self.tile_height / self.slide_size[1] * mask.height
        cells = mask.resize((self.columns, self.rows), Image.Resampling.BOX, (0, 0, right, bottom))
        return np.asarray(cells, np.float32) / 255

    def touching(self, regions: list[Box]) -> NDArray[np.bool_]:
        cells = np.zeros((self.rows, self.columns), bool)
        for x, y, width, height in regions:
            rows = slice(y // self.tile_height, (y + height - 1) // self.tile_height + 1)
            cells[rows, x // self.tile_width : (x + width - 1) // self.tile_width + 1] = True
        return cells

    def corners(self, cells: NDArray[np.bool_]) -> NDArray[np.int64]:
        """(tiles, 2): x and y of the chosen cells, in rows from the top."""
        return np.argwhere(cells)[:, ::-1].astype(np.int64) * (self.tile_width, self.tile_height)

    def tile(self, x: int, y: int) -> Box:
        return Box(x, y, self.tile_width, self.tile_height)


@dataclass(frozen=True)
class TileReader:
    """The tiles that were chosen, to be read at `side_px`."""

    slide: Slide
    grid: Grid
    corners: NDArray[np.int64]
    side_px: int

    def read(self, indices: Indices) -> tuple[Indices, Pixels]:
        """Those of the tiles that are undamaged, and their pixels."""
        pixels = np.empty((len(indices), self.side_px, self.side_px, 3), np.uint8)
        whole = np.empty(len(indices), bool)
        for row, (x, y) in enumerate(self.corners[indices].tolist()):
            pixels[row], holes = self.slide.render(self.grid.tile(x, y), (self.side_px,) * 2)
            whole[row] = not holes
        return (indices, pixels) if whole.all() else (indices[whole], pixels[whole])

    def plan(self, batch_size: int) -> list[Indices]:
        """Batches, and a cache of the size with which they decode each chunk once.

        Two rows of tiles share chunks, so a slide too wide for the cache is read in upright bands.
        """
        level = self.slide.level_for(self.grid.tile(0, 0), (self.side_px,) * 2)
        (chunk_width, chunk_height), (scale_x, scale_y) = level.chunk, level.downsample
        column_bytes = 3 * 2 * (self.grid.tile_height / scale_y + chunk_height)
        band = max(chunk_width, min(self.slide.width / scale_x, _BAND_BYTES / column_bytes))
        needed = round(band * column_bytes)
        if chunk_height < self.slide.height and needed > 2 * _MAX_CACHE_BYTES:
            raise SlideError(self.slide.path, "is too wide to be read in strips", CONVERT)
        self.slide.store.cache_bytes = min(_MAX_CACHE_BYTES, needed + _SPARE_BYTES)
        order = np.argsort(self.corners[:, 0] // (band * scale_x), kind="stable")
        return np.split(order, range(batch_size, len(order), batch_size))
