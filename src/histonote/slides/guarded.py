"""Reading slides in child processes, so that a slide that crashes its reader costs one call.

Heatmaps and the review server read through these. Extraction has its own children, in `workers`.
"""

import functools
import queue
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self, TypeVar

from PIL import Image

from histonote.errors import HistonoteError, InputError
from histonote.runtime import Progress, silent
from histonote.slides import identity
from histonote.slides.reader import Slide, open_slide
from histonote.slides.watchdog import Child, ChildLostError

_Result = TypeVar("_Result")

PATIENCE_S = 120.0
_OPEN_SLIDES = 4  # in each child
_REMEDY = "copy the slide again"


class SlideReaders:
    """Child processes that any thread may use. Each starts at its first call, and after a crash."""

    def __init__(self, processes: int = 1) -> None:
        self._children = [Child() for _ in range(processes)]
        self._idle = queue.LifoQueue[Child]()  # so that a second starts only when it is needed
        for child in self._children:
            self._idle.put(child)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        for child in self._children:
            child.close()

    def open(self, path: Path) -> "GuardedSlide":
        return GuardedSlide(self, path, *self.call(path, _dimensions))

    def call(self, path: Path, function: Callable[..., _Result], *arguments: Any) -> _Result:
        """`call_on_slide`, in the next child that is free."""
        child = self._idle.get()
        try:
            return call_on_slide(child, path, function, *arguments)
        finally:
            self._idle.put(child)


@dataclass(frozen=True)
class GuardedSlide:
    """Stands in for a `Slide` that is open in a child process."""

    readers: SlideReaders
    path: Path
    width: int
    height: int
    mpp: tuple[float, float] | None
    offset: tuple[int, int]

    def read(self, x: int, y: int, width: int, height: int, size: tuple[int, int]) -> Image.Image:
        return self.readers.call(self.path, Slide.read, x, y, width, height, size)

    def thumbnail(self, side_px: int) -> Image.Image:
        return self.readers.call(self.path, Slide.thumbnail, side_px)


def call_on_slide(
    child: Child, path: Path, function: Callable[..., _Result], *arguments: Any
) -> _Result:
    """What `function(slide, *arguments)` returns in the child. All of these are pickled."""
    try:
        return child.call(
            functools.partial(_on_slide, path, function, arguments), silent, PATIENCE_S
        )
    except ChildLostError as error:
        raise InputError(path, f"its reader {error}", _REMEDY) from error


def _dimensions(slide: Slide) -> tuple[Any, ...]:
    return slide.width, slide.height, slide.mpp, slide.offset


def _on_slide(
    path: Path, function: Callable[..., _Result], arguments: tuple[Any, ...], progress: Progress
) -> _Result:
    try:
        return function(_opened(path, identity.stamp(path)), *arguments)
    except HistonoteError:
        raise
    except Exception as error:  # a damaged file can break a reader anywhere
        raise InputError(path, f"could not be read ({type(error).__name__})", _REMEDY) from error


@functools.lru_cache(maxsize=_OPEN_SLIDES)
def _opened(path: Path, stamp: str) -> Slide:
    """The stamp is part of the cache's key, so that a replaced file is opened again."""
    return open_slide(path)
