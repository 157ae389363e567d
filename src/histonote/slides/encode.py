"""Turning one slide into a bag: its pixel size, a grid, the tissue, its tiles, their features.

Each thread takes a batch of tiles from the file to its features, so no core waits for another.
The batches depend on the slide alone, and so the features do not depend on threads or timing.
"""

import contextlib
import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from histonote.io.bags import MAX_VALUES, Bag, Extraction
from histonote.runtime import Progress, map_ahead, silent, usable_cores
from histonote.slides import budget
from histonote.slides.encoders.catalogue import Encoder, Features
from histonote.slides.formats.source import RECOPY
from histonote.slides.reader import open_slide
from histonote.slides.scale import MPP_AT_1X, PixelSize, pixel_size, scale_remarks
from histonote.slides.stain import STAINS, Normalise, SlideStain
from histonote.slides.status import SlideError
from histonote.slides.tiles import Grid, Indices, TileReader, select_tiles

TILES_ENCODED = "tiles encoded"
"""The name of the task whose progress the time estimate follows."""

_CACHE_BYTES = 64 << 20
_BATCHES_AHEAD = 8  # for each thread, so that a slow batch holds up no other
_STAIN_SAMPLE_TILES = 128
_TOLERATED_LOSS = 9  # tiles; one damaged JPEG block can touch so many, even in a small biopsy


class Encoded(NamedTuple):
    bag: Bag
    details: dict[str, object]
    """For the bag's attributes. No vendor tag is among them: those can name the patient."""
    coords_attributes: dict[str, object]
    remarks: list[str]
    preview: Image.Image
    """The slide with its tissue's tiles outlined."""
    seconds: dict[str, float]
    """By stage. Time that threads spend side by side is divided among them."""


def encode_slide(
    path: Path,
    settings: Extraction,
    encoder: Encoder,
    *,
    selector: Encoder | None = None,
    slide_mpp: float | None = None,
    overrule_mpp: bool = False,
    mask: Path | None = None,
    threads: int | None = None,
    progress: Progress = silent,
) -> Encoded:
    """Return the slide's bag, with its attributes and its preview. Nothing is written.

    Raises `InputError`, or its subclass `SlideError` where a status other than `error` fits.

    Args:
        selector: With `max_tiles`, the cheap encoder that sees every tile, so that a few can be
            chosen. By default `encoder`.
        slide_mpp: The level-0 pixel size, if the file records no plausible one.
        overrule_mpp: Use `slide_mpp` whatever the file records.
        mask: An image or GeoJSON outline that takes the place of tissue finding.
        threads: By default, one for each core that this process may use.
    """
    work = _Threads(threads or usable_cores(), progress)
    with contextlib.ExitStack() as stack:
        with work.timed("opening"):
            slide = stack.enter_context(
                open_slide(path, icc=settings.icc, cache_bytes=_CACHE_BYTES)
            )
        stack.callback(work.pool.shutdown, cancel_futures=True)
        size = pixel_size(path, slide.source, slide_mpp, overrule_mpp)
        grid = Grid.over(slide, size, settings.tile_px * settings.mpp)
        with work.timed("finding tissue"):
            tissue = select_tiles(slide, size, grid, mask, work.pool, progress)
        tiles = TileReader(slide, grid, tissue.corners, encoder.side_px)
        normalise = work.fit_stain(tiles, settings.stain)
        if settings.max_tiles and len(tiles.corners) > settings.max_tiles:
            bag, lost = _some_tiles(
                work, tiles, encoder, normalise, selector or encoder, settings.max_tiles
            )
        else:
            bag, lost = _all_tiles(work, tiles, encoder, normalise, bool(settings.max_tiles))

    remarks = [
        *tissue.remarks,
        *slide.remarks,
        *scale_remarks(size, slide.source, slide_mpp, settings.mpp),
    ]
    if tissue.quality.stain is SlideStain.OTHER:
        remarks.append("its stain does not look like H&E")
    if lost:
        count = len(tissue.corners)
        remarks.append(f"{lost} of {count} tiles are unreadable and left out; copy the slide again")
    details: dict[str, object] = {
        "slide_mpp": (size.x, size.y),
        "slide_mpp_source": size.source,
        "slide_size_level0": (slide.width, slide.height),
        "slide_offset_level0": slide.offset,
        "tissue_source": "user" if mask else "found",
        "reader": slide.source.reader,
        "unreadable_tiles": lost,
        "slide_stain": str(tissue.quality.stain),
        "tissue_mm2": tissue.quality.tissue_mm2,
        "blur_share": tissue.quality.blur_share,
        "ink_share": tissue.quality.ink_share,
    }
    return Encoded(
        replace(bag, extraction=settings, recorded_tile_size=(grid.tile_width, grid.tile_height)),
        details,
        _trident_attributes(settings, size, grid),
        remarks,
        tissue.preview,
        dict(work.seconds),
    )


def encode_again(
    path: Path,
    settings: Extraction,
    encoder: Encoder,
    grid: Grid,
    corners: np.ndarray,
    few: np.ndarray,
) -> tuple[Features, Indices]:
    """The features of a `few` of the tiles at `corners`, and the indices of the readable ones."""
    work = _Threads(1, silent)
    with open_slide(path, icc=settings.icc) as slide, work.pool:
        tiles = TileReader(slide, grid, corners, encoder.side_px)
        normalise = work.fit_stain(tiles, settings.stain)
        return work.encode(TILES_ENCODED, replace(tiles, corners=few), encoder, normalise)


def _all_tiles(
    work: "_Threads",
    tiles: TileReader,
    encoder: Encoder,
    normalise: Normalise | None,
    weighted: bool,
) -> tuple[Bag, int]:
    """The bag, and the number of unreadable tiles."""
    features, read = work.encode(TILES_ENCODED, tiles, encoder, normalise)
    bag = Bag(features, tiles.corners[read])
    if weighted:
        bag = _with_weights(bag, tiles.corners[read], np.arange(len(read)))
    return bag, len(tiles.corners) - len(read)


def _some_tiles(
    work: "_Threads",
    tiles: TileReader,
    encoder: Encoder,
    normalise: Normalise | None,
    selector: Encoder,
    max_tiles: int,
) -> tuple[Bag, int]:
    """A bag of the tiles that stand for the rest, and the number of unreadable tiles."""
    cheap, seen = work.encode(
        "tiles scanned", replace(tiles, side_px=selector.side_px), selector, None
    )
    corners = tiles.corners[seen]
    with work.timed("choosing tiles"):
        points = budget.project(cheap)
        chosen = budget.choose(points, min(max_tiles, len(seen)), work.progress)
    few = replace(tiles, corners=corners[chosen])
    features, read = work.encode(TILES_ENCODED, few, encoder, normalise)
    bag = _with_weights(
        Bag(features, few.corners[read]), corners, budget.assign(points, chosen[read])
    )
    return bag, len(tiles.corners) - len(seen) + len(chosen) - len(read)


def _with_weights(bag: Bag, corners: np.ndarray, rows: Indices) -> Bag:
    """`rows` gives, for the tile at each of `corners`, the row of `bag` that stands for it."""
    weights = np.bincount(rows).astype(np.float32)
    return replace(bag, weights=weights, all_coords=corners, all_rows=rows.astype(np.int32))


def _trident_attributes(settings: Extraction, size: PixelSize, grid: Grid) -> dict[str, object]:
    """TRIDENT's slide encoders, such as TITAN and GigaPath, read these from `coords`."""
    return {
        "patch_size": settings.tile_px,
        "patch_size_level0": grid.tile_width,
        "level0_magnification": MPP_AT_1X / size.x,
        "target_magnification": MPP_AT_1X / settings.mpp,
        "overlap": 0,
        "level0_width": grid.slide_size[0],
        "level0_height": grid.slide_size[1],
    }


class _Threads:
    """The threads that work on one slide, and the time that they spend on each stage."""

    def __init__(self, count: int, progress: Progress) -> None:
        self.count, self.progress = count, progress
        self.pool = ThreadPoolExecutor(count, thread_name_prefix="histonote")
        self.seconds: dict[str, float] = defaultdict(float)
        self._lock = threading.Lock()

    @contextlib.contextmanager
    def timed(self, stage: str, threads: int = 1) -> Iterator[None]:
        start = time.perf_counter()
        yield
        with self._lock:
            self.seconds[stage] += (time.perf_counter() - start) / threads

    def fit_stain(self, tiles: TileReader, method: str) -> Normalise | None:
        if (fit := STAINS[method]) is None:
            return None
        count, step = len(tiles.corners), max(1, tiles.side_px // 56)
        spread = np.linspace(0, count - 1, min(count, _STAIN_SAMPLE_TILES)).astype(np.intp)
        with self.timed("normalising"):
            samples = self.pool.map(
                lambda one: tiles.read(one)[1][:, ::step, ::step].copy(), spread[:, None]
            )
            if normalise := fit(np.concatenate(list(samples))):
                return normalise
        cause = "its stain cannot be normalised, as its tissue does not show two stains"
        raise SlideError(tiles.slide.path, cause, "check that it is H&E, or leave out --stain")

    def encode(
        self, task: str, tiles: TileReader, encoder: Encoder, normalise: Normalise | None
    ) -> tuple[Features, Indices]:
        """The features of the tiles that could be read, and those tiles' indices, in order."""

        def one(batch: Indices) -> tuple[int, Indices, Features | None]:
            with self.timed("reading", self.count):
                indices, pixels = tiles.read(batch)
            if normalise:
                with self.timed("normalising", self.count):
                    pixels = normalise(pixels)
            with self.timed("encoding" if task == TILES_ENCODED else "scanning", self.count):
                return len(batch), indices, encoder(pixels) if len(pixels) else None

        path, count = tiles.slide.path, len(tiles.corners)
        features, read = np.empty((0, 0), np.float32), np.zeros(count, bool)
        done = lost = 0
        self.progress(task, 0, count)
        batches = tiles.plan(encoder.batch_size)
        for tried, indices, rows in map_ahead(self.pool, one, batches, _BATCHES_AHEAD * self.count):
            done, lost = done + tried, lost + tried - len(indices)
            if lost == count or lost > max(count / 2, _TOLERATED_LOSS):
                cause = "the file is damaged: most of its tiles are unreadable"
                raise SlideError(path, cause, RECOPY)
            if rows is not None:
                if not features.size:
                    features = _allocate_features(path, count, rows.shape[1])
                features[indices], read[indices] = rows, True
            self.progress(task, done, count)
        return features[read] if lost else features, np.flatnonzero(read)


def _allocate_features(path: Path, tiles: int, width: int) -> Features:
    if tiles * width > MAX_VALUES:
        cause = f"its {tiles:,} tiles would exceed a bag's limit of {MAX_VALUES:,} values"
        raise SlideError(path, cause, "raise --mpp or --tile-px, or give a mask")
    return np.empty((tiles, width), np.float32)
