"""Reading a region of a pyramid at any size, from the cheapest level that has the detail."""

import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from PIL import Image

from histonote.slides.formats.source import Box, Level, Patch, Pixels, Size, white

# Downsamples are seldom whole numbers, and 40x scans range from 0.22 to 0.265 um/px.
_LEVEL_TOLERANCE = 1.07
_PIECE_PX = 2048

Map = Callable[[Callable[[Any], Any], Iterable[Any]], Iterable[Any]]
"""`map`, or a thread pool's."""


def levels_for(levels: Iterable[Level], region: Box, size: Size) -> list[Level]:
    """Return the levels that have enough detail.

    The cheapest comes first: the smallest stored level, decoded at its greatest reduction.
    """
    limit = max(1, min(region.width / size[0], region.height / size[1])) * _LEVEL_TOLERANCE
    return sorted(
        (level for level in levels if level.downsample[0] <= limit),
        key=lambda level: (-level.downsample[0] / level.reduction, -level.reduction),
    )


def render(
    levels: Sequence[Level], region: Box, size: Size, resample: Image.Resampling, each: Map = map
) -> Patch:
    """Read from the first of `levels`, in pieces if the region is large."""
    box = in_level(region, levels[0])
    if box.width * box.height <= _PIECE_PX**2:
        return _render_piece(levels, box, size, resample)
    piece_width = max(_PIECE_PX, levels[0].chunk[0])  # a strip is decoded once, for its whole width
    across = math.ceil(box.width / piece_width)
    down = math.ceil(box.height * piece_width / _PIECE_PX**2)
    canvas = Box(0, 0, max(size[0], across), max(size[1], down))
    boxes, places = (_split(whole, across, down, canvas) for whole in (box, canvas))
    pixels, holes = white(canvas.width, canvas.height), []
    patches = each(
        lambda i: _render_piece(levels, boxes[i], places[i][2:], resample), range(len(boxes))
    )
    for place, patch in zip(places, patches, strict=True):
        pixels[place.slices()] = patch.pixels
        holes += patch.holes
    return Patch(_resized(pixels, size, resample), holes)


def _render_piece(
    levels: Sequence[Level], box: Box, size: Size, resample: Image.Resampling
) -> Patch:
    """Read from the first of `levels`, and fill its damaged parts from the finer ones."""
    (level, *finer), lost = levels, []
    pixels, holes = level.read(box)
    for hole in holes:
        region = hole.scaled(*level.downsample)
        if finer:
            pixels[hole.slices(box)], still = render(finer, region, hole[2:], resample)
            lost += still
        else:
            lost.append(region)
    return Patch(_resized(pixels, size, resample), lost)


def in_level(region: Box, level: Level) -> Box:
    """Round to the level's pixels, as interpolating between them would blur the image."""
    return region.scaled(1 / level.downsample[0], 1 / level.downsample[1])


def _split(box: Box, across: int, down: int, canvas: Box) -> list[Box]:
    """Split `box` into rows of pieces, each of which covers whole pixels of `canvas`."""

    def spans(start: int, length: int, count: int, steps: int) -> list[tuple[int, int]]:
        edges = [start + round(i * steps // count * length / steps) for i in range(count + 1)]
        return [(first, max(1, last - first)) for first, last in itertools.pairwise(edges)]

    rows = spans(box.y, box.height, down, canvas.height)
    columns = spans(box.x, box.width, across, canvas.width)
    return [Box(x, y, width, height) for y, height in rows for x, width in columns]


def _resized(pixels: Pixels, size: Size, resample: Image.Resampling) -> Pixels:
    if pixels.shape[1::-1] == size:
        return pixels
    image = Image.fromarray(pixels)
    if resample == Image.Resampling.BOX:
        return np.asarray(image.resize(size, resample, reducing_gap=3))
    # Averaging whole blocks first is quick, and treats every codec as JPEG's reduction does.
    x, y = (max(1, int(image.size[i] / size[i] * _LEVEL_TOLERANCE)) for i in (0, 1))
    extent = 0, 0, image.width / x, image.height / y
    image = image if x == y == 1 else image.reduce((x, y))
    return np.asarray(image.resize(size, resample, extent))
