"""Leica SCN slides: TIFF pyramids of one or more scanned areas, placed on the glass by XML.

OpenSlide refuses those of the Aperio Versa, whose overview is smaller than the glass. Positions
here are the same as OpenSlide's for the files that it does read.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

from tifffile import TiffFile

from histonote.slides.formats.pyramid import build_pyramid, scene_remarks
from histonote.slides.formats.source import (
    Box,
    Level,
    Patch,
    Size,
    Source,
    Store,
    not_colour,
    positive,
    white,
)
from histonote.slides.formats.tiff_pixels import TiffImage

_SAME_SCALE = 1.02
_OVERVIEW_RATIO = 6  # the overview is taken at 1.25x or less, and scans at 10x or more


class _Area(NamedTuple):
    """One `image` element. Lengths are in nanometres."""

    view: Box
    pixel_nm: float
    pages: list[int]
    is_brightfield: bool
    magnification: float | None


@dataclass(frozen=True)
class _MosaicLevel:
    """One level of all the areas."""

    parts: Sequence[tuple[Box, Level]]
    """Each area's place in level-0 pixels, and its own level."""
    downsample: tuple[float, float]
    chunk: Size
    reduction: int

    def read(self, box: Box) -> Patch:
        patch = Patch(white(box.width, box.height), [])
        for place, level in self.parts:
            x, y, *_ = area = place.scaled(1 / self.downsample[0], 1 / self.downsample[1])
            if part := box.overlap(area):
                patch.pixels[part.slices(box)], holes = level.read(part.moved(-x, -y))
                patch.holes.extend(hole.moved(x, y) for hole in holes)
        return patch


def open_leica(path: Path, tiff: TiffFile, store: Store) -> Source:
    [glass, *_] = ElementTree.fromstring(tiff.pages.first.description).iterfind("{*}collection")
    whole = Box(0, 0, int(glass.attrib["sizeX"]), int(glass.attrib["sizeY"]))
    areas = [_area(image) for image in glass.iterfind("{*}image")]
    finest = min(area.pixel_nm for area in areas)
    areas = [a for a in areas if a.is_brightfield and a.pixel_nm < _OVERVIEW_RATIO * finest]
    if not areas:
        raise not_colour(path, "a fluorescence image")
    main = max(areas, key=lambda area: area.view.width * area.view.height / area.pixel_nm**2)
    placed = [a for a in areas if 1 / _SAME_SCALE < a.pixel_nm / main.pixel_nm < _SAME_SCALE]
    pixel_nm, read = min(area.pixel_nm for area in placed), store.reader(path)

    parts: dict[tuple[int, int], dict[Box, Level]] = {}
    remarks = scene_remarks(1 + len(areas) - len(placed))
    for area in placed:
        images = (TiffImage(path, [tiff.pages[index].aspage()], read) for index in area.pages)
        pyramid = build_pyramid([image.stored_image(store, is_level=True) for image in images])
        place = Box(int(area.view.x / pixel_nm), int(area.view.y / pixel_nm), *pyramid.base.size)
        remarks += pyramid.remarks
        for level in pyramid.levels:
            step = 2 ** round(math.log2(level.downsample[0]))
            parts.setdefault((step, level.reduction), {})[place] = level
    levels: list[Level] = [
        _MosaicLevel([*each.items()], (step, step), next(iter(each.values())).chunk, reduction)
        for (step, reduction), each in parts.items()
        if len(each) == len(parts[1, 1])
    ]
    return Source(
        "leica",
        (math.ceil(whole.width / pixel_nm), math.ceil(whole.height / pixel_nm)),
        levels,
        (pixel_nm / 1e3, pixel_nm / 1e3),
        magnification=main.magnification,
        bounds=_around(list(parts[1, 1])),
        icc_profile=tiff.pages[main.pages[0]].aspage().iccprofile,
        remarks=tuple(dict.fromkeys(remarks)),
    )


def _area(image: ElementTree.Element) -> _Area:
    [view] = image.iterfind("{*}view")
    box = Box(*(int(view.attrib[name]) for name in ("offsetX", "offsetY", "sizeX", "sizeY")))
    levels = image.findall("{*}pixels/{*}dimension")
    return _Area(
        box,
        box.width / max(int(level.attrib["sizeX"]) for level in levels),
        [int(level.attrib["ifd"]) for level in levels],
        image.findtext(".//{*}illuminationSource", "brightfield") == "brightfield",
        positive(image.findtext(".//{*}objective")),
    )


def _around(boxes: Sequence[Box]) -> Box:
    left, top = min(box.x for box in boxes), min(box.y for box in boxes)
    width = max(box.x + box.width for box in boxes) - left
    return Box(left, top, width, max(box.y + box.height for box in boxes) - top)
