"""The grid of tiles on a slide, and reading them while the encoder works."""

import itertools
from collections import deque
from collections.abc import Generator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from histonote.slides.reader import Region, Slide
from histonote.slides.scale import PixelSize


@dataclass(frozen=True)
class Grid:
    """Whole tiles without overlap, from the slide's top-left corner."""

    tile_width: int
    tile_height: int
    columns: int
    rows: int

    @classmethod
    def over(cls, slide: Slide, size: PixelSize, tile_um: float) -> "Grid":
        width, height = max(1, round(tile_um / size.x)), max(1, round(tile_um / size.y))
        return cls(width, height, slide.width // width, slide.height // height)

    def region(self, column: int, row: int, columns: int = 1, rows: int = 1) -> Region:
        width, height = self.tile_width, self.tile_height
        return Region(column * width, row * height, columns * width, rows * height)

    def level(self, slide: Slide, tile_px: int) -> int:
        """The level from which to read tiles that are to be `tile_px` wide."""
        return slide.level_for(min(self.tile_width, self.tile_height) / tile_px)


class Batch(NamedTuple):
    coords: list[tuple[int, int]]
    pixels: NDArray[np.uint8]  # (tiles, tile_px, tile_px, 3)
    unreadable: int


def read_batches(
    slide: Slide, tiles: Sequence[Region], level: int, tile_px: int, size: int, readers: int
) -> Generator[Batch, None, None]:
    """Yield the tiles in order, `size` at a time, while threads read a few batches ahead.

    Close the generator before the slide.
    """
    pool = ThreadPoolExecutor(readers, thread_name_prefix="histonote-reader")
    jobs = (
        pool.submit(_read_batch, slide, tiles[start : start + size], level, tile_px)
        for start in range(0, len(tiles), size)
    )
    try:
        pending = deque(itertools.islice(jobs, 2 * readers))
        while pending:
            pending.extend(itertools.islice(jobs, 1))
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def _read_batch(slide: Slide, tiles: Sequence[Region], level: int, tile_px: int) -> Batch:
    coords: list[tuple[int, int]] = []
    pixels = np.empty((len(tiles), tile_px, tile_px, 3), np.uint8)
    for tile in tiles:
        if (image := slide.read(tile, level)) is not None:
            image = image.resize((tile_px, tile_px), Image.Resampling.LANCZOS)
            pixels[len(coords)] = np.asarray(image)
            coords.append((tile.x, tile.y))
    return Batch(coords, pixels[: len(coords)], len(tiles) - len(coords))
