"""What every format's reader returns: a `Source`, with levels that are read box by box.

A chunk is a piece that a file compresses by itself: a TIFF's tile or strip, or a DICOM frame. The
word "tile" is kept for the squares that an encoder sees.
"""

import contextlib
import itertools
import math
import threading
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Protocol

import cachetools
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from histonote.slides.status import SlideError, SlideStatus

Pixels = NDArray[np.uint8]
"""(height, width, 3), in RGB."""
Size = tuple[int, int]
"""Width and height, in pixels."""
Decode = Callable[[int, int], Pixels | None]
"""Takes a chunk's index and a reduction, and returns its pixels, or None if it is damaged."""

MAX_SIDE_PX = 2_000_000
MAX_WHOLE_PIXELS = 130_000_000
"""The limit for anything that must be decoded in one piece: a chunk or a plain picture."""
RECOPY = "copy it again from its source"
CONVERT = "convert it to a tiled pyramid TIFF with JPEG compression"


class Box(NamedTuple):
    x: int
    y: int
    width: int
    height: int

    def slices(self, within: "Box | None" = None) -> tuple[slice, slice]:
        """Index this box in the array that holds `within`, or in the whole image."""
        left, top = (self.x - within.x, self.y - within.y) if within else (self.x, self.y)
        return slice(top, top + self.height), slice(left, left + self.width)

    def scaled(self, across: float, down: float) -> "Box":
        """Scale and round to whole pixels. The result is never empty."""
        width, height = max(1, round(self.width * across)), max(1, round(self.height * down))
        return Box(round(self.x * across), round(self.y * down), width, height)

    def moved(self, right: int, down: int) -> "Box":
        return Box(self.x + right, self.y + down, self.width, self.height)

    def overlap(self, other: "Box") -> "Box | None":
        x, y = max(self.x, other.x), max(self.y, other.y)
        width = min(self.x + self.width, other.x + other.width) - x
        height = min(self.y + self.height, other.y + other.height) - y
        return Box(x, y, width, height) if width > 0 and height > 0 else None


class Patch(NamedTuple):
    pixels: Pixels
    holes: list[Box]
    """The damaged parts, which are left white."""


class Level(Protocol):
    @property
    def downsample(self) -> tuple[float, float]:
        """The number of level-0 pixels in one pixel of this level, along x and y."""

    @property
    def chunk(self) -> Size:
        """The size of the pieces that are decoded whole."""

    @property
    def reduction(self) -> int:
        """1 for a level as the file stores it, 2 for one decoded at half its size, and so on."""

    def read(self, box: Box) -> Patch:
        """`box` is in this level's pixels. Parts that are transparent or outside it are white."""


@dataclass(frozen=True)
class Source:
    reader: str
    size: Size
    levels: list[Level]
    """Level 0 comes first."""
    mpp: tuple[float, float] | None
    """The recorded pixel size, which may be implausible."""
    mpp_is_scanners: bool = True
    """False if it comes from a field that any program may fill, such as TIFF's resolution."""
    magnification: float | None = None
    bounds: Box | None = None
    """The scanned part of the slide, if the format records one."""
    icc_profile: bytes | None = None
    remarks: tuple[str, ...] = ()


class Store(contextlib.ExitStack):
    """A slide's open files and its most recently decoded chunks, shared by all threads."""

    def __init__(self, cache_bytes: int) -> None:
        super().__init__()
        self.set_cache(cache_bytes)
        self.callback(lambda: self.set_cache(self.cache_bytes))  # frees the pixels

    def set_cache(self, cache_bytes: int) -> None:
        def size(pixels: Pixels | None) -> int:
            # A chunk that is larger than the cache stays too, as it may be the whole image.
            return 1 if pixels is None else min(pixels.nbytes, cache_bytes)

        # With a condition, a thread that needs a chunk which another is decoding waits for it.
        @cachetools.cached(cachetools.LRUCache(cache_bytes, size), condition=threading.Condition())
        def decoded(decode: Decode, index: int, reduction: int) -> Pixels | None:
            return decode(index, reduction)

        self.cache_bytes, self.decoded = cache_bytes, decoded

    def reader(self, path: Path) -> Callable[[int, int], bytes]:
        """Return a function that reads a length at an offset of the file, from any thread."""
        file, lock = self.enter_context(path.open("rb")), threading.Lock()

        def read(offset: int, length: int) -> bytes:
            with lock:
                file.seek(offset)
                return file.read(length)

        return read


@dataclass(frozen=True)
class ChunkedLevel:
    size: Size
    downsample: tuple[float, float]
    chunk: Size
    reduction: int
    decode: Decode
    store: Store

    def read(self, box: Box) -> Patch:
        patch = Patch(white(box.width, box.height), [])
        if (inside := box.overlap(Box(0, 0, *self.size))) is None:
            return patch
        width, height = self.chunk
        across = -(-self.size[0] // width)
        rows = range(inside.y // height, (inside.y + inside.height - 1) // height + 1)
        columns = range(inside.x // width, (inside.x + inside.width - 1) // width + 1)
        for row, column in itertools.product(rows, columns):
            chunk = Box(column * width, row * height, width, height)
            part = inside.overlap(chunk) or chunk
            pixels = self.store.decoded(self.decode, row * across + column, self.reduction)
            piece = None if pixels is None else pixels[part.slices(chunk)]
            if piece is not None and piece.shape[:2] == (part.height, part.width):
                patch.pixels[part.slices(box)] = piece
            else:
                patch.holes.append(part)
        return patch


def chunk_count(size: Size, chunk: Size) -> int:
    return -(-size[0] // chunk[0]) * -(-size[1] // chunk[1])


def check_sizes(path: Path, size: Size, chunk: Size) -> None:
    if max(size) > MAX_SIDE_PX:
        cause = f"is over {MAX_SIDE_PX:,} pixels long, more than any glass slide"
        raise SlideError(path, cause, "check that the file is undamaged")
    if math.prod(chunk) > MAX_WHOLE_PIXELS:
        cause = f"is compressed in pieces of {chunk[0]} x {chunk[1]} pixels, which is too large"
        raise SlideError(path, cause, CONVERT)


def not_colour(path: Path, kind: str) -> SlideError:
    cause = f"is {kind}, not a colour H&E image"
    return SlideError(path, cause, "give the colour brightfield scan", SlideStatus.NOT_COLOUR)


def white(width: int, height: int) -> Pixels:
    return np.full((height, width, 3), 255, np.uint8)


def unscanned(chunk: Size, reduction: int) -> Pixels:
    """Return a white chunk that takes no memory."""
    return np.broadcast_to(np.uint8(255), (chunk[1] // reduction, chunk[0] // reduction, 3))


def on_white(rgba: Image.Image) -> Pixels:
    """Composite on white. Just dropping the alpha channel would make transparent parts black."""
    rgb = Image.new("RGB", rgba.size, "white")
    rgb.paste(rgba, mask=rgba)
    return np.asarray(rgb)


def positive(value: object) -> float | None:
    """Parse a recorded positive number. Scanners in some locales write a decimal comma."""
    try:
        number = float(str(value).replace(",", "."))
    except ValueError:
        return None
    return number if 0 < number < math.inf else None


def size_pair(x: float | None, y: float | None) -> tuple[float, float] | None:
    """Pixels are taken to be square where only their width is recorded."""
    return (x, y or x) if x else None
