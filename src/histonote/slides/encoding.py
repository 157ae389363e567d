"""One slide's way to its bag: scale, grid, tissue, tiles, features."""

import contextlib
import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from histonote.bag import Bag, Extraction
from histonote.progress import Progress
from histonote.slides.encoders import Encoder
from histonote.slides.reader import Region, Slide
from histonote.slides.scale import pixel_size, scale_remarks
from histonote.slides.status import SlideError, Status
from histonote.slides.tiles import Grid, read_batches
from histonote.slides.tissue import find_tissue

_CPU_BATCH, _CUDA_BATCH = 8, 64


class Encoded(NamedTuple):
    bag: Bag
    details: dict[str, object]
    """For the bag's attributes. No vendor tag is among them: those can name the patient."""
    status: Status
    remarks: list[str]


def encode_slide(
    path: Path, settings: Extraction, encoder: Encoder, slide_mpp: float | None, progress: Progress
) -> Encoded:
    tile_um = settings.tile_px * settings.mpp
    with Slide(path) as slide:
        size = pixel_size(slide, slide_mpp)
        grid = Grid.over(slide, size, tile_um)
        tiles = _tissue_tiles(slide, grid, tile_um, progress)
        bag = _encode_tiles(
            slide, tiles, grid.level(slide, settings.tile_px), settings, encoder, progress
        )
    remarks = scale_remarks(size, slide_mpp, settings.mpp)
    if lost := len(tiles) - len(bag.features):
        remarks.append(f"{lost} of {len(tiles)} tiles are unreadable and left out; copy it again")
    details: dict[str, object] = {
        "slide_mpp": (size.x, size.y),
        "slide_mpp_source": size.source,
        "slide_size_level0": (slide.width, slide.height),
        "tile_size_level0": (grid.tile_width, grid.tile_height),
        "unreadable_tiles": lost,
    }
    return Encoded(bag, details, Status.PARTIAL if lost else Status.OK, remarks)


def _tissue_tiles(slide: Slide, grid: Grid, tile_um: float, progress: Progress) -> list[Region]:
    if not (grid.columns and grid.rows):
        cause = f"is too small for one tile of {tile_um:g} um"
        raise SlideError(slide.path, cause, "check its pixel size", Status.NO_TISSUE)
    tissue = find_tissue(slide, grid, tile_um, progress)
    if tissue.greyscale:
        cause = "is greyscale, not a colour H&E image"
        raise SlideError(slide.path, cause, "give the colour scan", Status.NOT_COLOUR)
    if not tissue.tiles:
        remedy = "check that the scan shows an H&E section"
        raise SlideError(slide.path, "no tissue was found", remedy, Status.NO_TISSUE)
    return tissue.tiles


def _encode_tiles(
    slide: Slide,
    tiles: Sequence[Region],
    level: int,
    settings: Extraction,
    encoder: Encoder,
    progress: Progress,
) -> Bag:
    on_cpu = encoder.device.type == "cpu"
    # On a CPU the encoder is the slower side and needs most of the cores.
    readers = min(8, max(1, (os.cpu_count() or 1) // (4 if on_cpu else 1)))
    size = _CPU_BATCH if on_cpu else _CUDA_BATCH
    features, coords, lost = [], [], 0
    batches = read_batches(slide, tiles, level, settings.tile_px, size, readers)
    with contextlib.closing(batches):
        for batch in batches:
            lost += batch.unreadable
            if lost > len(tiles) / 2:
                cause = "the file is damaged: most of its tiles are unreadable"
                raise SlideError(slide.path, cause, "copy it again from its source")
            if batch.coords:
                features.append(encoder(batch.pixels))
                coords += batch.coords
            progress("tiles encoded", len(coords) + lost, len(tiles))
    return Bag(np.concatenate(features), np.array(coords, np.int64), settings)
