"""Turning one slide into a bag: its pixel size, a grid, the tissue, its tiles, their features.

Each thread takes a batch of tiles from the file to its features, so no core waits for another.
The batches depend on the slide alone, and so the features do not depend on threads or timing.
"""

import contextlib
import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from histonote.io.bags import MAX_VALUES, Bag, Extraction
from histonote.runtime import Progress, map_ahead, silent, usable_cores
from histonote.slides.encoders.catalogue import Encoder
from histonote.slides.formats.source import RECOPY
from histonote.slides.reader import open_slide
from histonote.slides.scale import pixel_size, scale_remarks
from histonote.slides.stain import STAINS, Normalise
from histonote.slides.status import SlideError, SlideStatus
from histonote.slides.tiles import Grid, Indices, TileReader, select_tiles

_CACHE_BYTES = 64 << 20
_BATCHES_AHEAD = 8  # for each thread, so that a slow batch holds up no other
_STAIN_SAMPLE_TILES = 128
_TOLERATED_LOSS = 9  # tiles; one damaged JPEG block can touch so many, even in a small biopsy


class Encoded(NamedTuple):
    bag: Bag
    details: dict[str, object]
    """For the bag's attributes. No vendor tag is among them: those can name the patient."""
    status: SlideStatus
    remarks: list[str]
    preview: Image.Image
    """The slide with its chosen tiles outlined."""
    seconds: dict[str, float]
    """By stage. Time that threads spend side by side is divided among them."""


class _Batch(NamedTuple):
    tried: int
    indices: Indices
    features: NDArray[np.float32] | None


class _Stopwatch:
    def __init__(self) -> None:
        self.seconds: dict[str, float] = defaultdict(float)
        self._lock = threading.Lock()

    @contextlib.contextmanager
    def __call__(self, stage: str, threads: int = 1) -> Iterator[None]:
        start = time.perf_counter()
        yield
        with self._lock:
            self.seconds[stage] += (time.perf_counter() - start) / threads


def encode_slide(
    path: Path,
    settings: Extraction,
    encoder: Encoder,
    *,
    slide_mpp: float | None = None,
    overrule_mpp: bool = False,
    mask: Path | None = None,
    threads: int | None = None,
    progress: Progress = silent,
) -> Encoded:
    """Raises `InputError`, or its subclass `SlideError` where a status other than `error` fits.

    Args:
        slide_mpp: The level-0 pixel size, if the file records no plausible one.
        overrule_mpp: Use `slide_mpp` whatever the file records.
        mask: An image or GeoJSON outline that takes the place of tissue finding.
        threads: By default, one for each core that this process may use.
    """
    threads, timed = threads or usable_cores(), _Stopwatch()
    with contextlib.ExitStack() as stack:
        with timed("opening"):
            slide = stack.enter_context(open_slide(path, cache_bytes=_CACHE_BYTES))
        pool = ThreadPoolExecutor(threads, thread_name_prefix="histonote")
        stack.callback(pool.shutdown, cancel_futures=True)
        size = pixel_size(path, slide.source, slide_mpp, overrule_mpp)
        grid = Grid.over(slide, size, settings.tile_px * settings.mpp)
        with timed("finding tissue"):
            corners, preview, remarks, *_ = select_tiles(slide, size, grid, mask, pool, progress)
        tiles = TileReader(slide, grid, corners, settings.tile_px)
        normalise = _fit_stain(tiles, settings.stain, pool, timed)

        def encode(batch: Indices) -> _Batch:
            with timed("reading", threads):
                indices, pixels = tiles.read(batch)
            if normalise:
                with timed("normalising", threads):
                    pixels = normalise(pixels)
            with timed("encoding", threads):
                return _Batch(len(batch), indices, encoder(pixels) if len(pixels) else None)

        batches = map_ahead(pool, encode, tiles.plan(encoder.batch_size), _BATCHES_AHEAD * threads)
        features, kept = _collect(path, batches, len(corners), progress)

    remarks += [*slide.remarks, *scale_remarks(size, slide.source, slide_mpp, settings.mpp)]
    if lost := len(corners) - len(features):
        remarks.append(f"{lost} of {len(corners)} tiles are unreadable and left out; copy it again")
    details: dict[str, object] = {
        "slide_mpp": (size.x, size.y),
        "slide_mpp_source": size.source,
        "slide_size_level0": (slide.width, slide.height),
        "slide_offset_level0": slide.offset,
        "tissue_source": "user" if mask else "found",
        "reader": slide.source.reader,
        "unreadable_tiles": lost,
    }
    bag = Bag(features, corners[kept], settings, recorded_tile_size=grid.tile(0, 0)[2:])
    status = SlideStatus.PARTIAL if lost else SlideStatus.OK
    return Encoded(bag, details, status, remarks, preview, dict(timed.seconds))


def _fit_stain(
    tiles: TileReader, method: str, pool: Executor, timed: _Stopwatch
) -> Normalise | None:
    if (fit := STAINS[method]) is None:
        return None
    count, step = len(tiles.corners), max(1, tiles.side_px // 56)
    spread = np.linspace(0, count - 1, min(count, _STAIN_SAMPLE_TILES)).astype(np.intp)
    with timed("normalising"):
        samples = pool.map(
            lambda one: tiles.read(one)[1][:, ::step, ::step].copy(), spread[:, None]
        )
        if normalise := fit(np.concatenate(list(samples))):
            return normalise
    cause = "its stain cannot be normalised, as its tissue does not show two stains"
    raise SlideError(tiles.slide.path, cause, "check that it is H&E, or leave out --stain")


def _collect(
    path: Path, batches: Iterator[_Batch], count: int, progress: Progress
) -> tuple[NDArray[np.float32], NDArray[np.bool_]]:
    """The features in the order of the tiles, and a mask of the tiles that could be read."""
    features, kept = np.empty((0, 0), np.float32), np.zeros(count, bool)
    done = lost = 0
    for tried, indices, rows in batches:
        done, lost = done + tried, lost + tried - len(indices)
        if lost == count or lost > max(count / 2, _TOLERATED_LOSS):
            raise SlideError(path, "the file is damaged: most of its tiles are unreadable", RECOPY)
        if rows is not None:
            if not features.size:
                if count * rows.shape[1] > MAX_VALUES:
                    cause = f"its {count:,} tiles would pass a bag's limit of {MAX_VALUES:,} values"
                    raise SlideError(path, cause, "raise --mpp or --tile-px, or give a mask")
                features = np.empty((count, rows.shape[1]), np.float32)
            features[indices], kept[indices] = rows, True
        progress("tiles encoded", done, count)
    return features[kept] if lost else features, kept
