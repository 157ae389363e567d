"""A first look at the whole slide: which tiles to encode, and a picture of that choice."""

import math
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageChops

from histonote.progress import Progress
from histonote.slides.formats.source import CONVERT, Box, Patch
from histonote.slides.masks import read_mask
from histonote.slides.pools import map_ahead
from histonote.slides.reader import Size, Slide
from histonote.slides.scale import PixelSize
from histonote.slides.status import SlideError, SlideStatus
from histonote.slides.tiles import Grid
from histonote.slides.tissue import OVERVIEW_MPP, find_tissue, is_dark_field, is_greyscale

MAX_SURVEYED_PX = 2**35
"""Of the level that the overview is made from. Only a slide without a pyramid comes near it."""
_TISSUE_SHARE = 0.25
_FRAGMENT_SHARE = 0.12  # where there is nothing else: a tiny biopsy may straddle four tiles
_MAX_OVERVIEW_PX = 50_000_000  # a 75 by 25 mm slide needs 38 million
_PIECES_AT_ONCE = 8  # each takes up to 60 MB, however many cores there are
_PREVIEW_PX = 1024
_OUTLINE = (0, 114, 178)
_NOT_COLOUR = {"greyscale": is_greyscale, "bright on black like fluorescence": is_dark_field}


class NoTissueError(SlideError):
    """It comes with a preview, in which a user can see what was passed over."""

    preview: Image.Image | None = None


class Survey(NamedTuple):
    corners: NDArray[np.int64]
    """In rows from the top. Tiles that could not be seen are included, to be counted as lost."""
    preview: Image.Image
    remarks: list[str]


def survey(
    slide: Slide, size: PixelSize, grid: Grid, mask: Path | None, pool: Executor, progress: Progress
) -> Survey:
    shape = _overview_size(slide, size)
    chosen = read_mask(mask, slide, shape) if mask else None
    overview, holes = _overview(slide, shape, pool, progress)
    remarks = []
    if chosen is None:
        tissue = find_tissue(overview, pool.map)
        cells = _cells(grid, Image.fromarray(tissue.mask).convert("L")) | grid.touching(holes)
        if tissue.ink > np.count_nonzero(tissue.mask):
            remarks.append("most of what looks stained was taken for ink; check its preview")
    else:
        cells = _cells(grid, chosen)
    preview = _preview(Image.fromarray(overview), cells, grid)
    if not cells.any():
        cause, remedy = "no tissue was found", "check that it shows H&E, or give a mask"
        if mask:
            cause, remedy = f"its mask {mask} covers no tile", "check the mask's coordinates"
        error = NoTissueError(slide.path, cause, remedy, SlideStatus.NO_TISSUE)
        error.preview = preview
        raise error
    return Survey(grid.corners(cells), preview, remarks)


def _overview(slide: Slide, shape: Size, pool: Executor, progress: Progress) -> Patch:
    """The whole slide at `shape`. Raises if it is no colour image."""

    def each(read: Callable[[Any], Any], pieces: Iterable[Any]) -> Iterator[Any]:
        pieces = list(pieces)
        for done, patch in enumerate(map_ahead(pool, read, pieces, _PIECES_AT_ONCE), 1):
            progress("pieces surveyed", done, len(pieces))
            yield patch

    whole = Box(0, 0, slide.width, slide.height)
    level = slide.level_for(whole, shape)
    if slide.width * slide.height / math.prod(level.downsample) > MAX_SURVEYED_PX:
        cause = f"has no level of under {MAX_SURVEYED_PX / 1e9:.0f} gigapixels to find tissue in"
        raise SlideError(slide.path, cause, CONVERT)
    overview = slide.render(whole, shape, Image.Resampling.BOX, each)
    for looks, is_such in _NOT_COLOUR.items():
        if is_such(overview.pixels):
            cause = f"is {looks}, not a colour H&E image"
            raise SlideError(slide.path, cause, "give the colour scan", SlideStatus.NOT_COLOUR)
    return overview


def _cells(grid: Grid, mask: Image.Image) -> NDArray[np.bool_]:
    shares = grid.shares(mask)
    return shares >= (_TISSUE_SHARE if shares.max() >= _TISSUE_SHARE else _FRAGMENT_SHARE)


def _overview_size(slide: Slide, size: PixelSize) -> Size:
    width_um, height_um = slide.width * size.x, slide.height * size.y
    mpp = max(OVERVIEW_MPP, math.sqrt(width_um * height_um / _MAX_OVERVIEW_PX))
    return max(1, round(width_um / mpp)), max(1, round(height_um / mpp))


def _preview(overview: Image.Image, cells: NDArray[np.bool_], grid: Grid) -> Image.Image:
    """The slide with its chosen tiles outlined, and all else dimmed."""
    scale = min(4, _PREVIEW_PX / max(overview.size))
    size = max(1, round(overview.width * scale)), max(1, round(overview.height * scale))
    picture = overview.resize(size, Image.Resampling.BILINEAR, reducing_gap=1)
    # The extra row and column stand for the strips at the edges, too narrow for a tile.
    extent = grid.slide_size[0] / grid.tile_width, grid.slide_size[1] / grid.tile_height
    kept = Image.fromarray(np.pad(cells, (0, 1))).convert("L")
    kept = kept.resize(size, Image.Resampling.NEAREST, (0, 0, *extent))
    picture = Image.composite(picture, picture.point(lambda value: value * 0.55 + 40), kept)
    picture.paste(_OUTLINE, mask=ImageChops.difference(kept, ImageChops.offset(kept, 1)))
    return picture
