"""The viewer's pictures, read in child processes because a damaged slide can crash its reader."""

import io
import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

from PIL import Image

from histonote.slides.guarded import GuardedSlide, SlideReaders
from histonote.slides.reader import Slide

TILE_PX, THUMBNAIL_PX = 512, 384
JPEG_QUALITY = 85

_READERS = SlideReaders(processes=2)
# Linux ends a reader with the thread that started it, and the server's own threads come and go.
_THREADS = ThreadPoolExecutor(2)
_Result = TypeVar("_Result")


def read(path: Path, function: Callable[..., _Result], *arguments: object) -> _Result:
    """What `function(slide, *arguments)` returns in a reader."""
    return _THREADS.submit(_READERS.call, path, function, *arguments).result()


def opened(path: Path) -> GuardedSlide:
    """A slide's size and scale. Both readers open it, so that none of its tiles waits for that."""
    first, _ = (_THREADS.submit(_READERS.open, path) for _ in range(2))
    return first.result()


def full_zoom(width: int, height: int) -> int:
    """The zoom at which a pixel is the slide's. At zoom 0 the whole slide fits in one tile."""
    return max(0, math.ceil(math.log2(max(width, height) / TILE_PX)))


def tile(slide: Slide, zoom: int, column: int, row: int) -> bytes | None:
    """A JPEG of the viewer's pyramid, or None outside it. An edge tile ends with the slide."""
    steps = full_zoom(slide.width, slide.height) - zoom
    side = TILE_PX << max(0, steps)
    x, y = column * side, row * side
    if steps < 0 or zoom < 0 or not (0 <= x < slide.width and 0 <= y < slide.height):
        return None
    if zoom == 0:
        return _jpeg(slide.thumbnail(math.ceil(max(slide.width, slide.height) / 2**steps)))
    width, height = min(side, slide.width - x), min(side, slide.height - y)
    size = (math.ceil(width / 2**steps), math.ceil(height / 2**steps))
    return _jpeg(slide.read(x, y, width, height, size))


def patch(slide: Slide, x: int, y: int, width: int, height: int, size: int) -> bytes:
    return _jpeg(slide.read(x, y, width, height, (size, size)))


def thumbnail(slide: Slide) -> bytes:
    return _jpeg(slide.thumbnail(THUMBNAIL_PX))


def _jpeg(image: Image.Image) -> bytes:
    file = io.BytesIO()
    image.save(file, "JPEG", quality=JPEG_QUALITY)
    return file.getvalue()
