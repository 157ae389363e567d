"""An open slide of any format, from which any region can be read at any size."""

import contextlib
import io
import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from PIL import Image

from histonote.errors import unreadable
from histonote.io.storage import SLIDE_SUFFIXES, PathLike, check_file
from histonote.slides.formats import open_source
from histonote.slides.formats.colour import to_srgb
from histonote.slides.formats.source import (
    Box,
    Level,
    Patch,
    Pixels,
    Size,
    Store,
    check_sizes,
    white,
)
from histonote.slides.scale import is_plausible
from histonote.slides.status import SlideError

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Downsamples are seldom whole numbers, and 40x scans range from 0.22 to 0.265 um/px.
_LEVEL_TOLERANCE = 1.07
_PIECE_PX = 2048
_THUMBNAIL_BUDGET_PX = 2**27
_MIN_SAMPLES_ACROSS = 8

Map = Callable[[Callable[[Any], Any], Iterable[Any]], Iterable[Any]]
"""`map`, or a thread pool's."""


class Slide:
    """An open whole-slide image. Several threads may read it at once.

    Positions are level-0 pixels. The label and macro photographs are never shown.
    """

    def __init__(self, path: Path, store: Store, icc: bool = False) -> None:
        source = open_source(path, store)
        check_sizes(path, source.size, max((level.chunk for level in source.levels), key=math.prod))
        self.path, self.source, self.store = path, source, store
        try:
            self._to_srgb = to_srgb(source.icc_profile) if icc and source.icc_profile else None
        except ValueError as error:
            raise SlideError(path, "its ICC profile is damaged", "leave out --icc") from error
        self.width, self.height = source.size
        self.mpp = source.mpp if source.mpp and is_plausible(*source.mpp) else None
        """Micrometres per level-0 pixel along x and y, if the file records a plausible size."""
        self.offset = source.bounds[:2] if source.bounds else (0, 0)
        """The corner of the scanned part, from which QuPath counts its coordinates."""
        # Cheapest first: the smallest stored level, decoded at its greatest reduction.
        self._levels = sorted(
            source.levels,
            key=lambda level: (-level.downsample[0] / level.reduction, -level.reduction),
        )

    @property
    def remarks(self) -> tuple[str, ...]:
        """What a user should know about how the file is read."""
        profile, remark = self.source.icc_profile, "it has an ICC profile, which --icc would apply"
        with contextlib.suppress(ValueError):
            if profile and not self._to_srgb and to_srgb(profile):
                return *self.source.remarks, remark
        return self.source.remarks

    def __repr__(self) -> str:
        scale = f"{self.mpp[0]:.4g} um/px" if self.mpp else "no pixel size"
        return f"<Slide {self.path.name}: {self.width} x {self.height} px, {scale}>"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.store.close()

    def read(
        self, x: int, y: int, width: int, height: int, size: Size | None = None
    ) -> Image.Image:
        """Return a region as an RGB image, resized to `size` if that is given.

        Parts that are transparent, damaged or outside the slide are white.
        """
        box = Box(x, y, width, height)
        return Image.fromarray(self.render(box, size or (width, height)).pixels)

    def thumbnail(self, side_px: int = 1024) -> Image.Image:
        """Return the whole slide as an RGB image that is at most `side_px` long.

        A huge slide without a pyramid is only sampled, so its thumbnail is coarse.
        """
        whole, size = Box(0, 0, self.width, self.height), self._fit(side_px)
        level = self.level_for(whole, size)
        # Decoding at an eighth of the size takes about an eighth of the time.
        budget_px = _THUMBNAIL_BUDGET_PX / level.reduction
        if math.prod(_in_level(whole, level)[2:]) <= budget_px:
            return self.read(*whole, size)
        across = math.isqrt(int(budget_px / math.prod(level.chunk)))
        pixels = _sampled(level, whole, self._fit(max(_MIN_SAMPLES_ACROSS, across)))
        return Image.fromarray(self._to_srgb(pixels) if self._to_srgb else pixels).resize(size)

    def plot(self, axes: "Axes | None" = None) -> "Axes":
        """Draw the thumbnail, and return the Matplotlib axes.

        The axes count level-0 pixels, so a bag's `coords` can be drawn straight onto them.
        """
        from matplotlib import pyplot

        axes = axes or pyplot.subplots()[1]
        axes.imshow(self.thumbnail(), extent=(0, self.width, self.height, 0))
        axes.set(xlabel="x (level-0 pixels)", ylabel="y (level-0 pixels)")
        axes.set_title(self.path.name, parse_math=False)
        return axes

    def _repr_png_(self) -> bytes:
        """A notebook shows this picture of the slide."""
        self.thumbnail(512).save(png := io.BytesIO(), "PNG")
        return png.getvalue()

    def _fit(self, side_px: int) -> Size:
        """Return the size of the whole slide when it is shrunk to at most `side_px`."""
        scale = min(1, side_px / max(self.width, self.height))
        return max(1, round(self.width * scale)), max(1, round(self.height * scale))

    def level_for(self, region: Box, size: Size) -> Level:
        """Return the cheapest level that has enough detail."""
        return self._levels_for(region, size)[0]

    def render(
        self,
        region: Box,
        size: Size,
        resample: Image.Resampling = Image.Resampling.LANCZOS,
        each: Map = map,
    ) -> Patch:
        """Like `read`, but return an array and the damaged parts, in level-0 pixels.

        A large region is read in pieces, which `each` may hand to several threads.
        """
        patch = _render(self._levels_for(region, size), region, size, resample, each)
        return patch._replace(pixels=self._to_srgb(patch.pixels)) if self._to_srgb else patch

    def _levels_for(self, region: Box, size: Size) -> list[Level]:
        limit = max(1, min(region.width / size[0], region.height / size[1])) * _LEVEL_TOLERANCE
        return [level for level in self._levels if level.downsample[0] <= limit]


def open_slide(path: PathLike, *, icc: bool = False, cache_bytes: int = 32 << 20) -> Slide:
    """Open a whole-slide image in any supported format.

    Returns a `Slide`, which `close()` or a `with` block closes. Raises an `InputError` with the
    cause if the file cannot be read. With `icc`, colours are converted to sRGB by the slide's
    embedded ICC profile, if it has one.

    >>> with histonote.open_slide("slides/S-00.tif") as slide:
    ...     slide.read(0, 0, 448, 448, size=(224, 224)).size
    (224, 224)
    """
    path, store = Path(path), Store(cache_bytes)
    check_file(path, "slides", SLIDE_SUFFIXES)
    try:
        return Slide(path, store, icc)
    except BaseException as error:
        store.close()
        if isinstance(error, OSError):
            raise unreadable(path, error) from error
        raise


def _render(
    levels: Sequence[Level], region: Box, size: Size, resample: Image.Resampling, each: Map = map
) -> Patch:
    """Read from the first of `levels`, in pieces if the region is large."""
    box = _in_level(region, levels[0])
    if box.width * box.height <= _PIECE_PX**2:
        return _render_piece(levels, box, size, resample)
    piece_width = max(_PIECE_PX, levels[0].chunk[0])  # a strip is decoded once, for its whole width
    across = math.ceil(box.width / piece_width)
    down = math.ceil(box.height * piece_width / _PIECE_PX**2)
    canvas = Box(0, 0, max(size[0], across), max(size[1], down))
    boxes, places = (_split(whole, across, down, canvas) for whole in (box, canvas))
    pixels, holes = white(canvas.width, canvas.height), []
    patches = each(
        lambda i: _render_piece(levels, boxes[i], places[i][2:], resample), range(len(boxes))
    )
    for place, patch in zip(places, patches, strict=True):
        pixels[place.slices()] = patch.pixels
        holes += patch.holes
    return Patch(_resized(pixels, size, resample), holes)


def _render_piece(
    levels: Sequence[Level], box: Box, size: Size, resample: Image.Resampling
) -> Patch:
    """Read from the first of `levels`, and fill its damaged parts from the finer ones."""
    (level, *finer), lost = levels, []
    pixels, holes = level.read(box)
    for hole in holes:
        region = hole.scaled(*level.downsample)
        if finer:
            pixels[hole.slices(box)], still = _render(finer, region, hole[2:], resample)
            lost += still
        else:
            lost.append(region)
    return Patch(_resized(pixels, size, resample), lost)


def _in_level(region: Box, level: Level) -> Box:
    """Round to the level's pixels, as interpolating between them would blur the image."""
    return region.scaled(1 / level.downsample[0], 1 / level.downsample[1])


def _split(box: Box, across: int, down: int, canvas: Box) -> list[Box]:
    """Split `box` into rows of pieces, each of which covers whole pixels of `canvas`."""

    def spans(start: int, length: int, count: int, steps: int) -> list[tuple[int, int]]:
        edges = [start + round(i * steps // count * length / steps) for i in range(count + 1)]
        return [(first, max(1, last - first)) for first, last in itertools.pairwise(edges)]

    rows = spans(box.y, box.height, down, canvas.height)
    columns = spans(box.x, box.width, across, canvas.width)
    return [Box(x, y, width, height) for y, height in rows for x, width in columns]


def _resized(pixels: Pixels, size: Size, resample: Image.Resampling) -> Pixels:
    if pixels.shape[1::-1] == size:
        return pixels
    image = Image.fromarray(pixels)
    if resample == Image.Resampling.BOX:
        return np.asarray(image.resize(size, resample, reducing_gap=3))
    # Averaging whole blocks first is quick, and treats every codec as JPEG's reduction does.
    x, y = (max(1, int(image.size[i] / size[i] * _LEVEL_TOLERANCE)) for i in (0, 1))
    extent = 0, 0, image.width / x, image.height / y
    image = image if x == y == 1 else image.reduce((x, y))
    return np.asarray(image.resize(size, resample, extent))


def _sampled(level: Level, region: Box, size: Size) -> Pixels:
    box, pixels = _in_level(region, level), white(*size)
    side = max(1, 32 // level.reduction)
    for row, column in np.ndindex(size[1], size[0]):
        x, y = (column + 0.5) * box.width / size[0], (row + 0.5) * box.height / size[1]
        sample = Box(int(x) // side * side, int(y) // side * side, side, side)
        pixels[row, column] = level.read(sample).pixels.mean(axis=(0, 1))
    return pixels
