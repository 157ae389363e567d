"""Sorting a file's images into one pyramid: its levels, focal planes and other scenes.

Files seldom say reliably which image is which, so the pixels decide. A level shows the same
picture as the level above it. Images of one size that show the same picture are focal planes, of
which the sharpest is read. Anything else is another scene.
"""

import functools
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from PIL import Image

from histonote.slides.formats.source import Box, ChunkedLevel, Decode, Level, Pixels, Size, Store

_MIN_CORRELATION = 0.8
_COMPARED_PX = 16  # small enough that neither blur nor a shift by one pixel matters
_MIN_CONTRAST, _MAX_COLOUR_SHIFT = 2, 10  # a standard deviation and a difference, out of 255
_MAX_PROBE = Box(0, 0, 4096, 1024)

Downsample = tuple[float, float]


@dataclass(frozen=True, eq=False)
class StoredImage:
    """One image of a file, before it is known what part of the slide it is."""

    size: Size
    chunk: Size
    decode: Decode
    reductions: Sequence[int]
    """Those at which its codec can decode."""
    trials: Sequence[int]
    """The indices of some chunks that are likely to show tissue."""
    store: Store
    is_level: bool = False
    """The file marks it as a reduced copy of another image, so it is never a scene."""

    def levels(self, downsample: Downsample = (1, 1)) -> list[Level]:
        """Return the image as a level, and the smaller ones that decoding less of it gives."""
        return [
            ChunkedLevel(
                (-(-self.size[0] // reduction), -(-self.size[1] // reduction)),
                (downsample[0] * reduction, downsample[1] * reduction),
                (self.chunk[0] // reduction, self.chunk[1] // reduction),
                reduction,
                self.decode,
                self.store,
            )
            for reduction in self.reductions
            if self.chunk[0] % reduction == self.chunk[1] % reduction == 0
        ]

    @functools.cached_property
    def detailed(self) -> list[Box]:
        """Up to three undamaged chunks, the one with the most contrast first."""
        across, contrasts = -(-self.size[0] // self.chunk[0]), {}
        for index in self.trials:
            x, y = index % across * self.chunk[0], index // across * self.chunk[1]
            width, height = map(
                min, self.chunk, _MAX_PROBE[2:], (self.size[0] - x, self.size[1] - y)
            )
            if (pixels := self.read(box := Box(x, y, width, height))) is not None:
                contrasts[box] = pixels[::2, ::2, 1].std()
        return sorted(contrasts, key=lambda box: -contrasts[box])[:3]

    def read(self, box: Box) -> Pixels | None:
        """Return None if any of the box is damaged."""
        pixels, holes = self.levels()[0].read(box)
        return None if holes else pixels


class Pyramid(NamedTuple):
    base: StoredImage
    levels: list[Level]
    remarks: tuple[str, ...]


def trial_chunks(lengths: Sequence[int]) -> list[int]:
    """Choose chunks that are likely to show tissue, from their lengths in bytes."""
    if min(lengths) < max(lengths):  # those that compress worst have the most detail
        return [int(index) for index in np.argsort(-np.asarray(lengths, np.int64))[:3]]
    golden = (math.sqrt(5) - 1) / 2  # its multiples spread evenly, and never form a column
    return sorted({int(step * golden % 1 * len(lengths)) for step in range(24)})


def build_pyramid(images: Sequence[StoredImage]) -> Pyramid:
    """Return the largest scene. Among scenes of one size it is the first."""
    left = sorted(images, key=lambda image: -math.prod(image.size))
    pyramid, scenes = _take_scene(left), 1
    while left := list(itertools.dropwhile(lambda image: image.is_level, left)):
        _take_scene(left)
        scenes += 1
    return pyramid._replace(remarks=(*pyramid.remarks, *scene_remarks(scenes)))


def scene_remarks(scenes: int) -> tuple[str, ...]:
    remark = f"it holds {scenes} scenes, and only the largest is read; save each one by itself"
    return (remark,) if scenes > 1 else ()


def plane_remarks(planes: int) -> tuple[str, ...]:
    return (f"it holds {planes} focal planes, and the sharpest is read",) if planes > 1 else ()


def sharpness(level: Level, boxes: Sequence[Box]) -> float:
    """Return the mean squared difference between neighbouring pixels, summed over `boxes`."""
    greens = (level.read(box).pixels[..., 1].astype(np.float32) for box in boxes)
    return sum(float(np.square(np.diff(green)).sum() / green.size) for green in greens)


def _take_scene(images: list[StoredImage]) -> Pyramid:
    """Build the pyramid of the first of `images`, and remove its members from the list."""
    first = images.pop(0)
    planes = [first, *(each for each in images if each.size == first.size and _fit(each, first))]
    images[:] = [image for image in images if image not in planes]
    base = above = _sharpest(planes)
    levels, downsample = base.levels(), (1.0, 1.0)
    for size in dict.fromkeys(image.size for image in images if image.size[0] < base.size[0]):
        fits = {each: step for each in images if each.size == size and (step := _fit(each, above))}
        if fits:
            above = _sharpest(list(fits))
            downsample = downsample[0] * fits[above][0], downsample[1] * fits[above][1]
            levels += above.levels(downsample)
            images[:] = [image for image in images if image not in fits]
    return Pyramid(base, levels, plane_remarks(len(planes)))


def _sharpest(planes: Sequence[StoredImage]) -> StoredImage:
    if len(planes) == 1:
        return planes[0]
    boxes = planes[len(planes) // 2].detailed
    return max(planes, key=lambda plane: sharpness(plane.levels()[0], boxes))


def _fit(image: StoredImage, above: StoredImage) -> Downsample | None:
    """Return the downsample at which `image` shows the picture of `above`, if there is one."""
    (width, height), aspect = image.size, above.size[1] / above.size[0]
    scores: dict[Downsample, float] = {}
    if abs(width * aspect - height) <= 2 * max(1, aspect):
        ratio = above.size[0] / width, above.size[1] / height
        scores[ratio] = _likeness(image, above, ratio, unknown=_MIN_CORRELATION)
    for step in (2, 4, 8, 16):  # some writers pad each level to whole chunks
        padding = width - above.size[0] / step, height - above.size[1] / step
        if max(padding) > 2 and all(-1 < padding[axis] < image.chunk[axis] for axis in (0, 1)):
            scores[step, step] = _likeness(image, above, (step, step), unknown=0)
    best = max(scores, key=scores.__getitem__, default=None)
    return best if best and scores[best] >= _MIN_CORRELATION else None


def _likeness(image: StoredImage, above: StoredImage, step: Downsample, unknown: float) -> float:
    """Return the correlation of the two at a detailed place, or 0 if their colours differ."""
    for box in above.detailed:
        smaller = box.scaled(1 / step[0], 1 / step[1])
        smaller = smaller.overlap(Box(0, 0, *image.size)) or smaller
        fine, coarse = above.read(box), image.read(smaller)
        if fine is None or coarse is None:
            continue
        width, height = (min(_COMPARED_PX, max(1, side // 3)) for side in smaller[2:])
        first, second = (
            np.asarray(Image.fromarray(pixels).resize((width, height)), float).reshape(-1, 3)
            for pixels in (fine, coarse)
        )
        # libvips's JPEG 2000 levels are converted to YCbCr once more at each step down.
        if np.abs(first.mean(axis=0) - second.mean(axis=0)).max() > _MAX_COLOUR_SHIFT:
            return 0
        if len(first) >= _COMPARED_PX and first[:, 1].std() >= _MIN_CONTRAST:
            return float(np.corrcoef(first[:, 1], second[:, 1])[0, 1]) if second[:, 1].std() else 0
    return unknown
