"""The grid of tiles on a slide, and the order in which to read them."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from histonote.slides.formats.source import Box, Level
from histonote.slides.reader import Slide
from histonote.slides.scale import PixelSize
from histonote.slides.status import SlideError, Status

# A whole 75 by 25 mm slide has 150,000 tiles at the default settings.
MAX_GRID_TILES = 20_000_000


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
            raise SlideError(slide.path, cause, "check its pixel size", Status.NO_TISSUE)
        if columns * rows > MAX_GRID_TILES:
            cause = f"has room for {columns * rows:,} tiles, and the limit is {MAX_GRID_TILES:,}"
            raise SlideError(slide.path, cause, "raise --mpp or --tile-px")
        return cls(width, height, columns, rows, (slide.width, slide.height))

    def shares(self, mask: Image.Image) -> NDArray[np.float32]:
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


def reading_order(
    corners: NDArray[np.int64], grid: Grid, level: Level, cache_bytes: int
) -> NDArray[np.intp]:
    """Row by row, within bands so narrow that the chunks shared by two rows stay in the cache."""
    (chunk_width, chunk_height), (scale_x, scale_y) = level.chunk, level.downsample
    live_rows = 2 * (grid.tile_height / scale_y + chunk_height)
    band = max(chunk_width, cache_bytes / (3 * live_rows)) * scale_x
    return np.argsort(corners[:, 0] // band, kind="stable")
