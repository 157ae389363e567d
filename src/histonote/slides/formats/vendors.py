"""Everything that OpenSlide reads."""

import contextlib
import itertools
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import openslide
from PIL import Image

from histonote.slides.formats.chunks import Store
from histonote.slides.formats.source import Box, Level, Patch, Source, positive, size_pair, white

_SMALLEST_HOLE_PX = 256


class _Handle:
    """One handle for all threads, so that they share its cache of decoded tiles."""

    def __init__(self, path: Path, cache_bytes: int) -> None:
        self._path = path.absolute()  # OpenSlide reopens the file by name for later reads
        self._cache = openslide.OpenSlideCache(cache_bytes)
        self.shared = self._open()

    def _open(self) -> openslide.OpenSlide:
        handle = openslide.OpenSlide(self._path)
        handle.set_cache(self._cache)
        return handle

    def read(
        self, corner: tuple[int, int], level: int, size: tuple[int, int]
    ) -> Image.Image | None:
        with contextlib.suppress(openslide.OpenSlideError):
            return self.shared.read_region(corner, level, size)
        # After one error a handle refuses everything, and the error may be another thread's. Only
        # a handle that nobody else uses can tell. The old one closes when its last reader leaves.
        with contextlib.suppress(openslide.OpenSlideError):
            own = self._open()
            image = own.read_region(corner, level, size)
            self.shared = own
            return image
        return None


@dataclass(frozen=True)
class _Level:
    handle: _Handle
    index: int
    downsample: tuple[float, float]
    chunk: tuple[int, int]
    reduction: int = 1

    def read(self, box: Box) -> Patch:
        corner = round(box.x * self.downsample[0]), round(box.y * self.downsample[1])
        if (rgba := self.handle.read(corner, self.index, (box.width, box.height))) is not None:
            rgb = Image.new("RGB", rgba.size, "white")
            rgb.paste(rgba, mask=rgba)
            return Patch(np.asarray(rgb), [])
        patch = Patch(white(box.width, box.height), [])
        if max(box.width, box.height) <= _SMALLEST_HOLE_PX:
            return patch._replace(holes=[box])
        for part in _quarters(box):  # one damaged tile fails the whole read
            patch.pixels[part.slices(box)], holes = self.read(part)
            patch.holes.extend(holes)
        return patch


def _quarters(box: Box) -> list[Box]:
    def halves(start: int, length: int) -> list[tuple[int, int]]:
        return [(start, length // 2), (start + length // 2, length - length // 2)]

    spans = itertools.product(halves(box.x, box.width), halves(box.y, box.height))
    return [Box(x, y, width, height) for (x, width), (y, height) in spans if width and height]


def open_vendor(path: Path, store: Store) -> Source:
    """Raises `openslide.OpenSlideError`."""
    handle = _Handle(path, store.cache_bytes)
    store.on_close(lambda: handle.shared.close())
    slide = handle.shared

    def number(name: str) -> float | None:
        return positive(slide.properties.get(f"openslide.{name}"))

    def chunk(index: int) -> tuple[int, int]:
        width, height = (number(f"level[{index}].tile-{side}") for side in ("width", "height"))
        return round(width or 256), round(height or 256)

    levels: list[Level] = [
        _Level(handle, index, (downsample, downsample), chunk(index))
        for index, downsample in enumerate(slide.level_downsamples)
    ]
    bounds = Box(*(int(slide.properties.get(f"openslide.bounds-{n}", 0)) for n in Box._fields))
    return Source(
        "openslide",
        slide.dimensions,
        levels,
        size_pair(number("mpp-x"), number("mpp-y")),
        number("objective-power"),
        bounds if bounds.width and bounds.height else None,
    )
