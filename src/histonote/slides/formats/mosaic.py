"""Several scenes on one plane, so that a slide has one system of coordinates."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from PIL import Image

from histonote.slides.formats.render import levels_for, render
from histonote.slides.formats.source import Box, Level, Patch, Size, white

_GAP_PX = 1792
"""Scenes lie at least this far apart, and at multiples of it. Tiles of 224, 256 and 448 px divide
it, so a scene has the tiles that it would have alone."""


class Scene(NamedTuple):
    place: Box
    """In the slide's level-0 pixels."""
    size: Size
    """In its own pixels. It differs from that of `place` if it was scanned at another scale."""
    levels: Sequence[Level]


@dataclass(frozen=True)
class _MosaicLevel:
    scenes: Sequence[Scene]
    downsample: tuple[float, float]
    chunk: Size
    reduction: int

    def read(self, box: Box) -> Patch:
        patch, (across, down) = Patch(white(box.width, box.height), []), self.downsample
        for place, size, levels in self.scenes:
            x, y, *_ = area = place.scaled(1 / across, 1 / down)
            if part := box.overlap(area):
                step = across * size[0] / place.width, down * size[1] / place.height
                region = part.moved(-x, -y).scaled(*step)
                usable = levels_for(levels, region, part[2:])
                pixels, holes = render(usable, region, part[2:], Image.Resampling.LANCZOS)
                patch.pixels[part.slices(box)] = pixels
                moved = (hole.scaled(1 / step[0], 1 / step[1]).moved(x, y) for hole in holes)
                patch.holes.extend(filter(None, map(part.overlap, moved)))
        return patch


def mosaic(scenes: Sequence[Scene], like: Sequence[Level]) -> list[Level]:
    """Return levels at the scales of `like`. Where scenes overlap, the later one shows."""
    return [_MosaicLevel(scenes, each.downsample, each.chunk, each.reduction) for each in like]


def lay_out(sizes: Sequence[Size]) -> list[Box]:
    """Place scenes in rows that fill about a square. The first keeps its own coordinates."""
    cells = [[(math.ceil(side / _GAP_PX) + 1) * _GAP_PX for side in size] for size in sizes]
    row_width = math.sqrt(sum(map(math.prod, cells)))
    places, x, y, bottom = [], 0, 0, 0
    for size, (width, height) in zip(sizes, cells, strict=True):
        if x >= row_width:
            x, y = 0, bottom
        places.append(Box(x, y, *size))
        x, bottom = x + width, max(bottom, y + height)
    return places


def around(scenes: Sequence[Scene]) -> Box:
    boxes = [scene.place for scene in scenes]
    left, top = min(box.x for box in boxes), min(box.y for box in boxes)
    width = max(box.x + box.width for box in boxes) - left
    return Box(left, top, width, max(box.y + box.height for box in boxes) - top)
