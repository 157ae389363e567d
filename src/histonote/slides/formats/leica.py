"""Leica SCN slides: TIFF pyramids of one or more scanned areas, placed on the glass by XML.

OpenSlide refuses those of the Aperio Versa, whose overview is smaller than the glass. Positions
here are the same as OpenSlide's for the files that it does read.
"""

import math
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

from tifffile import TiffFile

from histonote.slides.formats.mosaic import Scene, around, mosaic
from histonote.slides.formats.pyramid import build_pyramids, same_scale
from histonote.slides.formats.source import (
    Box,
    Source,
    Store,
    not_colour,
    positive,
)
from histonote.slides.formats.tiff_pixels import TiffImage

_OVERVIEW_RATIO = 6  # the overview is taken at 1.25x or less, and scans at 10x or more


class _Area(NamedTuple):
    """One `image` element. Lengths are in nanometres."""

    view: Box
    pixel_nm: float
    pages: list[int]
    is_brightfield: bool
    magnification: float | None


def open_leica(path: Path, tiff: TiffFile, store: Store) -> Source:
    [glass, *_] = ElementTree.fromstring(tiff.pages.first.description).iterfind("{*}collection")
    whole = Box(0, 0, int(glass.attrib["sizeX"]), int(glass.attrib["sizeY"]))
    areas = [_area(image) for image in glass.iterfind("{*}image")]
    finest = min(area.pixel_nm for area in areas)
    areas = [a for a in areas if a.is_brightfield and a.pixel_nm < _OVERVIEW_RATIO * finest]
    if not areas:
        raise not_colour(path, "a fluorescence image")
    pixel_nm, read = min(area.pixel_nm for area in areas), store.reader(path)

    def scale(area: _Area) -> float:
        return 1 if same_scale(area.pixel_nm, pixel_nm) else area.pixel_nm / pixel_nm

    areas.sort(key=lambda area: -scale(area))  # so that a finer scan of the same tissue shows
    main = max(areas, key=lambda area: (-scale(area), area.view.width * area.view.height))
    scenes, remarks = [], list[str]()
    for area in areas:
        images = (TiffImage(path, [tiff.pages[index].aspage()], read) for index in area.pages)
        [pyramid] = build_pyramids([image.stored_image(store, is_level=True) for image in images])
        place = Box(0, 0, *pyramid.base.size).scaled(scale(area), scale(area))
        place = place.moved(int(area.view.x / pixel_nm), int(area.view.y / pixel_nm))
        scenes.append(Scene(place, pyramid.base.size, pyramid.levels))
        remarks += pyramid.remarks
    return Source(
        "leica",
        (math.ceil(whole.width / pixel_nm), math.ceil(whole.height / pixel_nm)),
        mosaic(scenes, scenes[areas.index(main)].levels),
        (pixel_nm / 1e3, pixel_nm / 1e3),
        magnification=main.magnification,
        bounds=around(scenes),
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
