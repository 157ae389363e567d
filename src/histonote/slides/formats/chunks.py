"""Levels that are stored as a grid of separately compressed chunks: tiles, strips or frames."""

import itertools
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from pathlib import Path

from histonote.slides.formats.source import Box, Level, Patch, Pixels, white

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
