"""What the readers of all slide formats share: levels, chunks, JPEG tiles and damage checks.

OpenSlide gives one error for all of them, and it opens a truncated TIFF whose directories come
first, failing only at the tiles that are gone.
"""

import itertools
import logging
import math
import struct
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np
import openslide
import simplejpeg
import tifffile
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


Decode = Callable[[int, int], Pixels | None]
"""From a chunk's index and a reduction to its pixels, or None if it is damaged."""

_ENTRY_BYTES = 500  # so that entries without pixels fill the cache too


class _Entry:
    __slots__ = ("bytes", "lock", "pixels")

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.pixels: Pixels | None = None
        self.bytes = 0


class Store:
    """A slide's open files and its most recently decoded chunks, shared by all threads."""

    def __init__(self, cache_bytes: int) -> None:
        self.cache_bytes = cache_bytes
        self._entries: OrderedDict[Hashable, _Entry] = OrderedDict()
        self._used = 0
        self._lock = threading.Lock()
        self._closers: list[Callable[[], object]] = []

    def reader(self, path: Path) -> Callable[[int, int], bytes]:
        """A function from an offset and a length to those bytes of the file."""
        file, lock = path.open("rb"), threading.Lock()
        self.on_close(file.close)

        def read(offset: int, length: int) -> bytes:
            with lock:
                file.seek(offset)
                return file.read(length)

        return read

    def on_close(self, close: Callable[[], object]) -> None:
        self._closers.append(close)

    def close(self) -> None:
        with self._lock:
            self._entries.clear()
        while self._closers:
            self._closers.pop()()

    def decoded(self, decode: Decode, index: int, reduction: int) -> Pixels | None:
        """A thread that wants a chunk which another is decoding waits for it."""
        key = decode, index, reduction
        with self._lock:
            entry = self._entries.get(key) or self._entries.setdefault(key, _Entry())
            self._entries.move_to_end(key)
        with entry.lock:
            if not entry.bytes:
                entry.pixels = decode(index, reduction)
                self._admit(key, entry)
        return entry.pixels

    def _admit(self, key: Hashable, entry: _Entry) -> None:
        with self._lock:
            entry.bytes = _ENTRY_BYTES + (0 if entry.pixels is None else entry.pixels.nbytes)
            if self._entries.get(key) is entry:
                self._used += entry.bytes
            # The last one stays whatever its size: it may be the whole image.
            while self._used > self.cache_bytes and len(self._entries) > 1:
                self._used -= self._entries.popitem(last=False)[1].bytes


@dataclass(frozen=True)
class ChunkedLevel:
    size: tuple[int, int]
    downsample: tuple[float, float]
    chunk: tuple[int, int]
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


def chunked_levels(
    size: tuple[int, int],
    full_size: tuple[int, int],
    chunk: tuple[int, int],
    decode: Decode,
    reductions: Sequence[int],
    store: Store,
) -> list[Level]:
    """A stored level, and those that its codec can make of it by decoding at a reduced size."""
    return [
        ChunkedLevel(
            (-(-size[0] // reduction), -(-size[1] // reduction)),
            (full_size[0] / size[0] * reduction, full_size[1] / size[1] * reduction),
            (chunk[0] // reduction, chunk[1] // reduction),
            reduction,
            decode,
            store,
        )
        for reduction in reductions
        if chunk[0] % reduction == chunk[1] % reduction == 0
    ]


def chunk_box(index: int, size: tuple[int, int], chunk: tuple[int, int]) -> Box:
    row, column = divmod(index, -(-size[0] // chunk[0]))
    x, y = column * chunk[0], row * chunk[1]
    return Box(x, y, min(chunk[0], size[0] - x), min(chunk[1], size[1] - y))


MAX_TIFF_PAGES = 5_000
_TIFF_SIGNATURES = (b"II*\x00", b"MM\x00*", b"II+\x00", b"MM\x00+")

# tifffile logs each fault that it steps over; ours is the one message that a user needs.
logging.getLogger("tifffile").addHandler(logging.NullHandler())


def check_whole(path: Path) -> None:
    """Raise if the file is empty, or is a TIFF that points beyond its own end."""
    size = path.stat().st_size
    if size == 0:
        raise SlideError(path, "the file is damaged: it is empty", RECOPY)
    # NDPI bends TIFF's rules. Its directories come last, and OpenSlide knows it only by them.
    is_regular = is_tiff(path) and openslide.OpenSlide.detect_format(path) != "hamamatsu"
    if is_regular and _is_cut_short(path, size):
        raise truncated(path)


def truncated(path: Path) -> SlideError:
    return SlideError(path, "the file is damaged: it is truncated (cut short)", RECOPY)


def explain_refusal(path: Path, error: openslide.OpenSlideError) -> SlideError:
    """Why OpenSlide would not open a file that passed `check_whole`."""
    if not isinstance(error, openslide.OpenSlideUnsupportedFormatError):
        reason = str(error).replace(f"Reading {path.absolute()}: ", "")
        remedy = CONVERT if "Unsupported" in reason else RECOPY
        return SlideError(path, f"OpenSlide cannot read it ({reason})", remedy)
    if path.suffix.lower() == ".mrxs" and not (path.with_suffix("") / "Slidedat.ini").exists():
        return SlideError(path, "its folder of data is missing", f"copy {path.stem}/ beside it")
    cause = "is damaged, or is in no format that can be read"
    return SlideError(path, cause, f"{RECOPY}, or {CONVERT}")


def is_tiff(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4) in _TIFF_SIGNATURES


def parse_tiff(path: Path) -> tifffile.TiffFile:
    return tifffile.TiffFile(path, is_ndpi=False)  # or it would go by the file's extension


def _is_cut_short(path: Path, size: int) -> bool:
    try:
        with parse_tiff(path) as tiff:
            pages = _directories(path, tiff.pages, 0)
            for page in list(pages):  # OME-TIFF keeps its pyramid in directories below a page
                if any(offset >= size for offset in page.subifds or ()):
                    return True
                pages += _directories(path, page.pages or (), len(pages))
            return not pages or any(end > size for page in pages for end in _ends(page))
    except SlideError:
        raise
    except struct.error:
        return True
    except Exception:  # a vendor's oddity is not proof of damage, so OpenSlide decides
        return False


def _directories(path: Path, chain: Iterable[Any], before: int) -> list[tifffile.TiffPage]:
    """The chain may run in a circle, which tifffile follows without end when it is iterated."""
    pages = [page.aspage() for page in itertools.islice(chain, MAX_TIFF_PAGES + 1 - before)]
    if before + len(pages) > MAX_TIFF_PAGES:
        cause = f"is damaged, or has over {MAX_TIFF_PAGES:,} pages"
        raise SlideError(path, cause, f"{RECOPY}, or save the one image by itself")
    return pages


def _ends(page: tifffile.TiffPage) -> Iterator[int]:
    """Where all that a directory points to ends. It is read raw, as tifffile drops broken tags."""
    file, layout = page.parent.filehandle, page.parent.tiff
    file.seek(page.offset)
    (tags,) = struct.unpack(layout.tagnoformat, file.read(layout.tagnosize))
    for _ in range(tags):
        _, kind, count, value = struct.unpack(layout.tagheaderformat, file.read(layout.tagsize))
        length = count * struct.calcsize(tifffile.TIFF.DATA_FORMATS.get(kind, ""))
        if length > len(value):
            yield int.from_bytes(value, "little" if layout.byteorder == "<" else "big") + length
    if following := struct.unpack(layout.offsetformat, file.read(layout.offsetsize))[0]:
        file.seek(min(following, file.size))
        # A download that stopped may have its full length, and zeros for what never came.
        yield following if any(file.read(layout.tagnosize)) else file.size + 1
    tiles = zip(page.dataoffsets, page.databytecounts, strict=False)
    yield max((offset + length for offset, length in tiles if length), default=0)


REDUCTIONS = (1, 2, 4, 8)
_START = b"\xff\xd8"
# An Adobe marker with transform 0. Without it, decoders take Aperio's RGB for YCbCr.
_HOLDS_RGB = b"\xff\xee\x00\x0eAdobe\x00\x64\x00\x00\x00\x00\x00"


def header(tables: bytes | None, holds_rgb: bool) -> bytes:
    """What a container keeps apart from its tiles, as the start of a JPEG stream."""
    return _START + (_HOLDS_RGB if holds_rgb else b"") + (tables[2:-2] if tables else b"")


def is_jfif(data: bytes) -> bool:
    """Whether the stream says that it holds YCbCr, which overrules its container."""
    return data[6:10] == b"JFIF"


def decode(start: bytes, data: bytes, chunk: tuple[int, int], reduction: int) -> Pixels | None:
    """None for any fault, even one that libjpeg would step over with wrong pixels."""
    if not data.startswith(_START):
        return None
    stream = start + data[2:]
    try:
        height, width, *_ = simplejpeg.decode_jpeg_header(stream)
        if width > chunk[0] or height > chunk[1]:
            return None
        pixels: Pixels = simplejpeg.decode_jpeg(
            stream, min_width=-(-width // reduction), min_height=-(-height // reduction)
        )
    except (KeyError, ValueError):
        return None
    return pixels
