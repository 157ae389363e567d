"""An open slide of any format, from which any region can be read at any size."""

import contextlib
import io
import math
from pathlib import Path
from typing import TYPE_CHECKING, Self

import numpy as np
from PIL import Image

from histonote.errors import unreadable
from histonote.io.storage import SLIDE_SUFFIXES, PathLike, check_file
from histonote.slides.formats import open_source
from histonote.slides.formats.colour import to_srgb
from histonote.slides.formats.render import Map, in_level, levels_for, render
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

_THUMBNAIL_BUDGET_PX = 2**27
_MIN_SAMPLES_ACROSS = 8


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
        if math.prod(in_level(whole, level)[2:]) <= budget_px:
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
        return levels_for(self.source.levels, region, size)[0]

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
        patch = render(levels_for(self.source.levels, region, size), region, size, resample, each)
        return patch._replace(pixels=self._to_srgb(patch.pixels)) if self._to_srgb else patch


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


def _sampled(level: Level, region: Box, size: Size) -> Pixels:
    box, pixels = in_level(region, level), white(*size)
    side = max(1, 32 // level.reduction)
    for row, column in np.ndindex(size[1], size[0]):
        x, y = (column + 0.5) * box.width / size[0], (row + 0.5) * box.height / size[1]
        sample = Box(int(x) // side * side, int(y) // side * side, side, side)
        pixels[row, column] = level.read(sample).pixels.mean(axis=(0, 1))
    return pixels
