"""The scanners' own formats, read through OpenSlide."""

import contextlib
import itertools
import re
from dataclasses import dataclass
from pathlib import Path

import openslide
from PIL import Image

from histonote.slides.formats.source import (
    CONVERT,
    RECOPY,
    Box,
    Level,
    Patch,
    Source,
    Store,
    on_white,
    positive,
    size_pair,
    white,
)
from histonote.slides.status import SlideError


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
        corner = box.scaled(*self.downsample)[:2]
        if (rgba := self.handle.read(corner, self.index, (box.width, box.height))) is not None:
            return Patch(on_white(rgba), [])
        patch = Patch(white(box.width, box.height), [])
        # One damaged tile fails the whole read, so split the box to find it.
        across = _halves(box.x, box.width, self.chunk[0])
        down = _halves(box.y, box.height, self.chunk[1])
        if len(across) == len(down) == 1:
            return patch._replace(holes=[box])
        for (x, width), (y, height) in itertools.product(across, down):
            part = Box(x, y, width, height)
            patch.pixels[part.slices(box)], holes = self.read(part)
            patch.holes.extend(holes)
        return patch


def _halves(start: int, length: int, chunk: int) -> list[tuple[int, int]]:
    """Split a span at the chunk boundary nearest its middle. Return starts and lengths."""
    edges = range((start // chunk + 1) * chunk, start + length, chunk)
    cuts = [start, *edges[len(edges) // 2 :][:1], start + length]
    return [(first, last - first) for first, last in itertools.pairwise(cuts)]


def open_vendor(path: Path, store: Store) -> Source:
    """Raises `openslide.OpenSlideError`."""
    handle = _Handle(path, store.cache_bytes)
    store.callback(lambda: handle.shared.close())
    slide = handle.shared

    def number(name: str) -> float | None:
        return positive(slide.properties.get(f"openslide.{name}"))

    def chunk(index: int) -> tuple[int, int]:
        width, height = (number(f"level[{index}].tile-{side}") for side in ("width", "height"))
        return max(128, round(width or 256)), max(128, round(height or 256))  # NDPI has 8 rows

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
        mpp_is_scanners=slide.properties.get("openslide.vendor") != "generic-tiff",
        magnification=number("objective-power"),
        bounds=bounds if bounds.width and bounds.height else None,
        icc_profile=_icc_profile(slide),
    )


def _icc_profile(slide: openslide.OpenSlide) -> bytes | None:
    with contextlib.suppress(OSError):  # it is damaged, and the pixels can be read without it
        return profile.tobytes() if (profile := slide.color_profile) else None
    return None


def explain_refusal(path: Path, error: openslide.OpenSlideError) -> SlideError:
    """Explain why OpenSlide would not open a file that is not truncated."""
    if not isinstance(error, openslide.OpenSlideUnsupportedFormatError):
        reason = str(error).replace(f"Reading {path.absolute()}: ", "")
        remedy = CONVERT if re.search("support|handle", reason) else RECOPY
        return SlideError(path, f"OpenSlide cannot read it ({reason})", remedy)
    if path.suffix.lower() == ".mrxs" and not (path.with_suffix("") / "Slidedat.ini").exists():
        return SlideError(path, "its folder of data is missing", f"copy {path.stem}/ beside it")
    if path.suffix != ".mrxs" == path.suffix.lower():
        return SlideError(path, "OpenSlide needs its extension in lower case", "rename it to .mrxs")
    cause = "is damaged, or is in no format that can be read"
    return SlideError(path, cause, f"{RECOPY}, or {CONVERT}")
