"""What every format gives to `Slide`: levels to read from, and the scale that the file records."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from histonote.slides.status import SlideError

Pixels = NDArray[np.uint8]
"""(height, width, 3), in RGB."""

MAX_SIDE_PX = 2_000_000
# Of one piece that has to be decoded whole: a plain picture, or a TIFF's tile or strip.
MAX_WHOLE_PIXELS = 130_000_000
RECOPY = "copy it again from its source"
CONVERT = "convert it to a tiled pyramid TIFF with JPEG compression"


class Box(NamedTuple):
    x: int
    y: int
    width: int
    height: int

    def slices(self, within: "Box | None" = None) -> tuple[slice, slice]:
        """Where this box lies in the array that holds `within`, or the whole image."""
        left, top = (self.x - within.x, self.y - within.y) if within else (self.x, self.y)
        return slice(top, top + self.height), slice(left, left + self.width)

    def scaled(self, across: float, down: float) -> "Box":
        """To the nearest pixels, and never empty."""
        width, height = max(1, round(self.width * across)), max(1, round(self.height * down))
        return Box(round(self.x * across), round(self.y * down), width, height)

    def overlap(self, other: "Box") -> "Box | None":
        x, y = max(self.x, other.x), max(self.y, other.y)
        width = min(self.x + self.width, other.x + other.width) - x
        height = min(self.y + self.height, other.y + other.height) - y
        return Box(x, y, width, height) if width > 0 and height > 0 else None


class Patch(NamedTuple):
    pixels: Pixels
    holes: list[Box]
    """The parts that are damaged, and left white."""


class Level(Protocol):
    @property
    def downsample(self) -> tuple[float, float]:
        """Level-0 pixels in one of this level's, along x and y."""

    @property
    def chunk(self) -> tuple[int, int]:
        """The width and height of the pieces that are decoded whole."""

    @property
    def reduction(self) -> int:
        """1 for a level of the file; 2 for one of those decoded at half its size, and so on."""

    def read(self, box: Box) -> Patch:
        """`box` is in this level's pixels. What is transparent or outside the slide is white."""


@dataclass(frozen=True)
class Source:
    reader: str
    size: tuple[int, int]
    levels: list[Level]
    """Level 0 first."""
    mpp: tuple[float, float] | None
    """As recorded, plausible or not."""
    magnification: float | None = None
    bounds: Box | None = None
    """The scanned part, where the format records one."""
    probe: Box | None = None
    """A detailed part of level 0, which OpenSlide must read alike if it reads the file at all."""
    remarks: tuple[str, ...] = ()


def check_sizes(path: Path, size: tuple[int, int], chunk: tuple[int, int], bits: int = 24) -> None:
    """Refuse what a header claims before anything is decoded. `bits` are those of a pixel."""
    if max(size) > MAX_SIDE_PX:
        cause = f"is over {MAX_SIDE_PX:,} pixels long, more than any glass slide"
        raise SlideError(path, cause, "check that the file is undamaged")
    if math.prod(chunk) * max(24, bits) > MAX_WHOLE_PIXELS * 24:
        cause = f"is compressed in pieces of {chunk[0]} x {chunk[1]} pixels, which is too large"
        raise SlideError(path, cause, CONVERT)


def white(width: int, height: int) -> Pixels:
    return np.full((height, width, 3), 255, np.uint8)


def on_white(rgba: Image.Image) -> Pixels:
    """Dropping the alpha channel would make the transparent parts black."""
    rgb = Image.new("RGB", rgba.size, "white")
    rgb.paste(rgba, mask=rgba)
    return np.asarray(rgb)


def positive(value: object) -> float | None:
    """A recorded number, if it is one. Scanners in some locales write a decimal comma."""
    try:
        number = float(str(value).replace(",", "."))
    except ValueError:
        return None
    return number if 0 < number < math.inf else None


def size_pair(x: float | None, y: float | None) -> tuple[float, float] | None:
    return (x, y or x) if x else None
