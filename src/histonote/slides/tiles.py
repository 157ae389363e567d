"""The grid of tiles on a slide, and which of them hold tissue."""

import math
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageChops

from histonote.runtime import Progress, map_ahead
from histonote.slides.filters import Mask
from histonote.slides.formats.source import CONVERT, Box, Patch, Pixels, Size
from histonote.slides.masks import UserMask, read_mask
from histonote.slides.quality import FOCUS_MPP, Quality, blur_share, check_colours
from histonote.slides.reader import Slide
from histonote.slides.scale import PixelSize
from histonote.slides.stain import identify_stain
from histonote.slides.status import SlideError, SlideStatus
from histonote.slides.tissue import OVERVIEW_MPP, find_tissue, not_glass

# A whole 75 by 25 mm slide has 150,000 tiles at the default settings.
MAX_GRID_TILES = 5_000_000
MAX_SEARCHED_PX = 2**35
"""The limit for the level in which tissue is found. A pyramid always has a smaller one."""

_TISSUE_SHARE = 0.25
_FRAGMENT_SHARE = 0.12  # where there is nothing else: a tiny biopsy may straddle four tiles
_MAX_OVERVIEW_PX = 50_000_000  # a 75 by 25 mm slide needs 38 million
_PIECES_AT_ONCE = 8  # each takes up to 60 MB, however many cores there are
_FOCUS_SAMPLES, _FOCUS_PX = 64, 48
_PREVIEW_PX = 1024
_OUTLINE = (0, 114, 178)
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

    def shares(self, mask: Mask) -> NDArray[np.floating[Any]]:
        """Return the share of each tile, (rows, columns), that lies in a whole-slide mask."""
        image = Image.fromarray(mask).convert("L")
        right = self.columns * self.tile_width / self.slide_size[0] * image.width
        bottom = self.rows * self.tile_height / self.slide_size[1] * image.height
        cells = image.resize((self.columns, self.rows), Image.Resampling.BOX, (0, 0, right, bottom))
        return np.asarray(cells, np.float32) / 255

    def touching(self, regions: list[Box]) -> NDArray[np.bool_]:
        cells = np.zeros((self.rows, self.columns), bool)
        for x, y, width, height in regions:
            rows = slice(y // self.tile_height, (y + height - 1) // self.tile_height + 1)
            cells[rows, x // self.tile_width : (x + width - 1) // self.tile_width + 1] = True
        return cells

    def corners(self, cells: NDArray[np.bool_]) -> NDArray[np.int64]:
        """Return x and y of the chosen tiles, (tiles, 2), row by row from the top."""
        return np.argwhere(cells)[:, ::-1].astype(np.int64) * (self.tile_width, self.tile_height)

    def tile(self, x: int, y: int) -> Box:
        return Box(x, y, self.tile_width, self.tile_height)


@dataclass(frozen=True)
class TileReader:
    """Reads the chosen tiles, each resized to `side_px`."""

    slide: Slide
    grid: Grid
    corners: NDArray[np.int64]
    side_px: int

    def read(self, indices: Indices) -> tuple[Indices, Pixels]:
        """Return the indices of the undamaged tiles among `indices`, and their pixels."""
        pixels = np.empty((len(indices), self.side_px, self.side_px, 3), np.uint8)
        whole = np.empty(len(indices), bool)
        for row, (x, y) in enumerate(self.corners[indices].tolist()):
            pixels[row], holes = self.slide.render(self.grid.tile(x, y), (self.side_px,) * 2)
            whole[row] = not holes
        return (indices, pixels) if whole.all() else (indices[whole], pixels[whole])

    def plan(self, batch_size: int) -> list[Indices]:
        """Split the tiles into batches, and size the cache so that each chunk is decoded once.

        Two rows of tiles share chunks, so a slide too wide for the cache is read in upright bands.
        """
        level = self.slide.level_for(self.grid.tile(0, 0), (self.side_px,) * 2)
        (chunk_width, chunk_height), (scale_x, scale_y) = level.chunk, level.downsample
        column_bytes = 3 * 2 * (self.grid.tile_height / scale_y + chunk_height)
        band = max(chunk_width, min(self.slide.width / scale_x, _BAND_BYTES / column_bytes))
        needed = round(band * column_bytes)
        if chunk_height < self.slide.height and needed > 2 * _MAX_CACHE_BYTES:
            raise SlideError(self.slide.path, "is too wide to be read in strips", CONVERT)
        self.slide.store.set_cache(min(_MAX_CACHE_BYTES, needed + _SPARE_BYTES))
        order = np.argsort(self.corners[:, 0] // (band * scale_x), kind="stable")
        return np.split(order, range(batch_size, len(order), batch_size))


class NoTissueError(SlideError):
    """No tile was chosen. The preview lets a user see why."""

    preview: Image.Image | None = None


class TileSelection(NamedTuple):
    corners: NDArray[np.int64]
    """Row by row from the top. Damaged tiles are included, so that they are counted as lost."""
    preview: Image.Image
    remarks: list[str]
    quality: Quality


def select_tiles(
    slide: Slide, size: PixelSize, grid: Grid, mask: Path | None, pool: Executor, progress: Progress
) -> TileSelection:
    """Choose the tiles that hold tissue, or those of the user's `mask` that are not bare glass."""
    shape = overview_size(slide, size)
    wanted, unwanted, remarks = read_mask(mask, slide, shape) if mask else UserMask(None)
    overview, holes = _overview(slide, shape, pool, progress)
    check_colours(slide.path, overview)
    tissue = find_tissue(overview, pool.map)
    found, damaged = tissue.mask, grid.touching(holes)
    allowed = np.True_ if unwanted is None else np.asarray(unwanted) < 128
    if wanted is None:
        found = found & allowed
        cells = _cells(grid, found) | damaged
        if tissue.doubtful_ink > np.count_nonzero(tissue.mask):
            remarks += ("most of what looks stained was taken for ink; check its preview",)
    else:
        # The mask may be there because tissue was missed, so anything but glass counts.
        found, inside = (
            found | not_glass(overview, tissue.glass),
            (np.asarray(wanted) > 127) & allowed,
        )
        marked = _cells(grid, inside)
        cells = marked & ((grid.shares(found) >= _FRAGMENT_SHARE) | damaged)
        if glass := np.count_nonzero(marked & ~cells):
            remarks += (f"{glass} tiles of its mask are bare glass, and are left out",)
        found &= inside

    preview = _preview(Image.fromarray(overview), cells, grid)
    if not cells.any():
        cause, remedy = "no tissue was found", "check its preview, or give a mask"
        if mask:
            cause, remedy = f"its mask {mask} covers no tissue", "check the mask's coordinates"
        error = NoTissueError(slide.path, cause, remedy, SlideStatus.NO_TISSUE)
        error.preview = preview
        raise error
    corners, area = grid.corners(cells), int(np.count_nonzero(found))
    quality = Quality(
        area / found.size * slide.width * size.x * slide.height * size.y / 1e6,
        _blur_share(slide, size, grid, corners, pool),
        tissue.ink / max(1, tissue.ink + int(np.count_nonzero(tissue.mask | found))),
        identify_stain(overview, found, tissue.glass),
    )
    return TileSelection(corners, preview, list(remarks), quality)


def _overview(slide: Slide, shape: Size, pool: Executor, progress: Progress) -> Patch:
    def each(read: Callable[[Any], Any], pieces: Iterable[Any]) -> Iterator[Any]:
        pieces = list(pieces)
        for done, patch in enumerate(map_ahead(pool, read, pieces, _PIECES_AT_ONCE), 1):
            progress("regions searched for tissue", done, len(pieces))
            yield patch

    whole = Box(0, 0, slide.width, slide.height)
    level = slide.level_for(whole, shape)
    if slide.width * slide.height / math.prod(level.downsample) > MAX_SEARCHED_PX:
        cause = f"has no level of under {MAX_SEARCHED_PX / 1e9:.0f} gigapixels to find tissue in"
        raise SlideError(slide.path, cause, CONVERT)
    return slide.render(whole, shape, Image.Resampling.BOX, each)


def _cells(grid: Grid, mask: Mask) -> Mask:
    shares = grid.shares(mask)
    return shares >= (_TISSUE_SHARE if shares.max() >= _TISSUE_SHARE else _FRAGMENT_SHARE)


def _blur_share(
    slide: Slide, size: PixelSize, grid: Grid, corners: NDArray[np.int64], pool: Executor
) -> float:
    """Judge the middles of some tiles. A slide coarser than `FOCUS_MPP` is judged as it is."""
    step = max(1, round(FOCUS_MPP / size.x))  # whole pixels, as resampling would blur
    side_px = max(1, min(_FOCUS_PX, grid.tile_width // step, grid.tile_height // step))
    side = side_px * step
    spread = np.linspace(0, len(corners) - 1, min(len(corners), _FOCUS_SAMPLES)).astype(np.intp)
    places = corners[spread] + ((grid.tile_width - side) // 2, (grid.tile_height - side) // 2)
    boxes = [Box(x, y, side, side) for x, y in places.tolist()]
    patches = pool.map(lambda box: slide.render(box, (side_px, side_px)).pixels, boxes)
    return blur_share(np.array(list(patches)))


def overview_size(slide: Slide, size: PixelSize) -> Size:
    width_um, height_um = slide.width * size.x, slide.height * size.y
    mpp = max(OVERVIEW_MPP, math.sqrt(width_um * height_um / _MAX_OVERVIEW_PX))
    return max(1, round(width_um / mpp)), max(1, round(height_um / mpp))


def _preview(overview: Image.Image, cells: NDArray[np.bool_], grid: Grid) -> Image.Image:
    """Draw the slide with its chosen tiles outlined and the rest dimmed."""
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
