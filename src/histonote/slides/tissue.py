"""Which tiles hold tissue.

Haematoxylin and eosin both absorb green, so tissue is where green lies below red and blue. The
rule is absolute and local: unlike Otsu's threshold it needs no glass on the slide, keeps a tiny
biopsy, and works on one piece of the slide at a time.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy import ndimage

from histonote.progress import Progress
from histonote.slides.reader import Region, Slide
from histonote.slides.tiles import Grid

OVERVIEW_MPP = 7.0
MIN_TISSUE_SHARE = 0.25
_PIECE_PX = 2048

# In levels of an 8-bit channel.
_STRONG_STAIN = 20
_FAINT_STAIN = 5
_TEXTURE = 8
_GREEN_OVER_RED = 15
_GREY = 3


@dataclass(frozen=True)
class Tissue:
    tiles: list[Region]
    """In rows from the top. Tiles that could not be read are included, to be counted as lost."""
    greyscale: bool
    """The slide shows structure, but no colour at all."""


def stained(rgb: NDArray[np.uint8]) -> NDArray[np.bool_]:
    """The stained pixels of an (height, width, 3) image at about `OVERVIEW_MPP`."""
    red, green, blue = rgb.astype(np.int16).transpose(2, 0, 1)
    stain = (red + blue) // 2 - green
    # Tinted glass can be as pink as a faded section, but it is flat.
    faint = (stain >= _FAINT_STAIN) & _textured(rgb)
    cold_ink = green - red > _GREEN_OVER_RED
    mask: NDArray[np.bool_] = ((stain >= _STRONG_STAIN) | faint) & ~cold_ink
    return mask


def _textured(rgb: NDArray[np.uint8]) -> NDArray[np.bool_]:
    mask: NDArray[np.bool_] = ndimage.morphological_gradient(rgb[..., 1], size=3) >= _TEXTURE
    return mask


def find_tissue(slide: Slide, grid: Grid, tile_um: float, progress: Progress) -> Tissue:
    cell_px = max(2, round(tile_um / OVERVIEW_MPP))
    keep = np.ones((grid.rows, grid.columns), bool)
    coloured = structured = False
    done = 0
    for column, row, rgb in _overview(slide, grid, cell_px):
        share = _tile_means(stained(rgb), cell_px)
        keep[row : row + share.shape[0], column : column + share.shape[1]] = (
            share >= MIN_TISSUE_SHARE
        )
        coloured = coloured or bool((np.ptp(rgb, axis=2) > _GREY).any())
        structured = structured or bool((_tile_means(_textured(rgb), cell_px) > 0.5).any())
        done += share.size
        progress("tiles surveyed", done, keep.size)
    tiles = [grid.region(column, row) for row, column in np.argwhere(keep).tolist()]
    return Tissue(tiles, greyscale=structured and not coloured)


def _tile_means(mask: NDArray[np.bool_], cell_px: int) -> NDArray[np.float64]:
    cells = mask.reshape(mask.shape[0] // cell_px, cell_px, -1, cell_px)
    means: NDArray[np.float64] = cells.mean(axis=(1, 3))
    return means


def _overview(
    slide: Slide, grid: Grid, cell_px: int
) -> Iterator[tuple[int, int, NDArray[np.uint8]]]:
    """Pieces of the slide at `cell_px` pixels a tile, each with its first column and row."""
    level = grid.level(slide, cell_px)
    step = max(1, int(_PIECE_PX * slide.downsamples[level] / grid.tile_width))

    def shrink(image: Image.Image, columns: int, rows: int) -> NDArray[np.uint8]:
        return np.asarray(image.resize((columns * cell_px, rows * cell_px), Image.Resampling.BOX))

    for top in range(0, grid.rows, step):
        for left in range(0, grid.columns, step):
            columns, rows = min(step, grid.columns - left), min(step, grid.rows - top)
            if image := slide.read(grid.region(left, top, columns, rows), level):
                yield left, top, shrink(image, columns, rows)
                continue
            # One damaged tile fails the whole piece, so go through it tile by tile.
            for down, across in np.ndindex(rows, columns):
                tile = grid.region(left + across, top + down)
                if image := slide.read(tile, level) or (slide.read(tile, 0) if level else None):
                    yield left + across, top + down, shrink(image, 1, 1)
