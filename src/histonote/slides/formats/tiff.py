"""Aperio, OME and plain TIFF slides: which pages are the pyramid, and at what pixel size."""

import html
import re
from collections.abc import Sequence
from pathlib import Path

from tifffile import TiffPage

from histonote.slides.formats.damage import parse_tiff
from histonote.slides.formats.source import (
    RECOPY,
    Box,
    Level,
    Source,
    Store,
    positive,
    size_pair,
)
from histonote.slides.formats.tiff_pixels import TiffImage, holds_its_pixels
from histonote.slides.scale import is_plausible
from histonote.slides.status import SlideError, SlideStatus

_MICROMETRES = {
    **{"nm": 1e-3, "um": 1, "\u00b5m": 1, "\u03bcm": 1, "mm": 1e3, "cm": 1e4, "m": 1e6},
    **{"\u00c5": 1e-4, "in": 25400},
    **{"micron": 1, "microns": 1, "\\u00B5m": 1, "inch": 25400},  # ImageJ's spellings
}
_TAG_UNITS = {2: 25400.0, 3: 1e4, 4: 1e3, 5: 1.0}  # inch, cm, and tifffile's mm and um
_FLUORESCENCE = re.compile(r'<(?:\w+:)?Channel\b[^<>]*\b(?:Fluor="[^"]|EmissionWavelength=|DAPI)')
_MIN_COMPARED_PX, _DETAILED = 4, 15  # the latter is a standard deviation, in levels of green
_PHOTOGRAPH = re.compile(r"^(?:label|macro)\b", re.IGNORECASE | re.MULTILINE)

_Planes = Sequence[TiffPage]
"""One page, or a page for each of red, green and blue."""


def open_tiff(path: Path, store: Store) -> Source:
    """Raises `NotImplementedError` for pixels of a kind that only OpenSlide might read."""
    tiff = parse_tiff(path)
    store.callback(tiff.close)
    pages = [page.aspage() for page in tiff.pages[:]]
    description = pages[0].description
    scans = [page for page in pages if not _PHOTOGRAPH.search(page.description)] or pages
    # A photograph of the whole glass can have more pixels than a small scan, but has no tiles.
    base = max(scans, key=lambda page: (page.is_tiled and not page.is_reduced, _area(page)))
    twins = [page for page in scans if page.shape == base.shape]
    is_ome, is_aperio = tiff.is_ome, description.startswith("Aperio")
    if is_ome and _FLUORESCENCE.search(description) and base.samplesperpixel == 1:
        cause = "is a fluorescence image, not a colour H&E image"
        raise SlideError(path, cause, "give the brightfield scan", SlideStatus.NOT_COLOUR)

    # OME-TIFF and ImageJ may keep red, green and blue in a page each.
    split = len(twins) == 3 and base.samplesperpixel == 1
    planes = twins if split else [base]
    below = zip(*([each.aspage() for each in page.pages or ()] for page in planes), strict=False)
    beside = [(page,) for page in scans if page.is_tiled and (page.is_reduced or is_aperio)]
    full, levels = _pyramid(path, planes, [*below, *([] if split else beside)], is_aperio, store)
    others = 0 if split else len(twins) - 1
    others += sum(page.is_tiled and bool(page.subifds) for page in scans if page not in twins)
    return Source(
        "tiff",
        full.size,
        levels,
        _recorded_mpp(description, base),
        _field(r'\|\s*AppMag\s*=|NominalMagnification="', description),
        probe=None if is_ome else full.probe,
        remarks=(f"it holds {others + 1} images, of which one is read",) if others else (),
    )


def _pyramid(
    path: Path, planes: _Planes, candidates: Sequence[_Planes], is_aperio: bool, store: Store
) -> tuple[TiffImage, list[Level]]:
    """Level 0, and its levels with those of the `candidates` that are sound levels of it."""
    base, read = planes[0], store.reader(path)
    if not all(map(holds_its_pixels, planes)):
        cause = f"the file is damaged: it claims {base.imagewidth} x {base.imagelength} pixels"
        raise SlideError(path, f"{cause}, and holds fewer", RECOPY)
    full = TiffImage(path, planes, read)
    levels = full.levels(full.size, store)
    for pages in candidates:
        if _is_level(pages[0], base) and all(map(holds_its_pixels, pages)):
            image = TiffImage(path, pages, read, full.white, gaps_are_holes=is_aperio)
            smaller = image.levels(full.size, store)
            levels += [] if _is_blank(smaller[0], levels[0], full.most_detailed) else smaller
    return full, levels


def _area(page: TiffPage) -> int:
    return page.imagewidth * page.imagelength


def _is_level(page: TiffPage, base: TiffPage) -> bool:
    """Whether the page is smaller than `base`, and of its shape but for rounding."""
    if not 0 < _area(page) < _area(base) or page.samplesperpixel != base.samplesperpixel:
        return False
    aspect = base.imagelength / base.imagewidth
    return abs(page.imagewidth * aspect - page.imagelength) <= 2 * max(1, aspect)


def _is_blank(level: Level, full: Level, detailed: Box) -> bool:
    """Whether a converter left the level empty: it is flat where level 0 shows something."""
    box = detailed.scaled(1 / level.downsample[0], 1 / level.downsample[1])
    if min(box[2:]) < _MIN_COMPARED_PX or _contrast(level, box) > 0:
        return False
    return _contrast(full, detailed) > _DETAILED


def _contrast(level: Level, box: Box) -> float:
    return float(level.read(box).pixels[..., 1].std())


def _field(name: str, description: str) -> float | None:
    found = re.search(rf"(?:{name})\s*(\d*[.,]?\d+(?:[eE][-+]?\d+)?)", description)
    return positive(found[1]) if found else None


def _recorded_mpp(description: str, page: TiffPage) -> tuple[float, float] | None:
    """The first record that is plausible, or else the first."""
    aperio = size_pair(_field(r"\|\s*MPP\s*=", description), None)
    records = [*filter(None, (_ome_mpp(description, page), aperio, _tag_mpp(description, page)))]
    return max(records, key=lambda mpp: is_plausible(*mpp), default=None)


def _ome_mpp(xml: str, page: TiffPage) -> tuple[float, float] | None:
    """The XML describes every image of the file, the label and the overview too."""
    for element in re.findall(r"<(?:\w+:)?Pixels\b[^<>]*>", xml):
        values = {name: value for name, _, value in re.findall(r"\b(\w+)=([\"'])(.*?)\2", element)}
        if values.get("SizeX") == str(page.imagewidth):
            x, y = (
                (positive(values.get(name)) or 0)
                * _MICROMETRES.get(html.unescape(values.get(f"{name}Unit", "um")), 0)
                for name in ("PhysicalSizeX", "PhysicalSizeY")
            )
            return size_pair(x, y)
    return None


def _tag_mpp(description: str, page: TiffPage) -> tuple[float, float] | None:
    if "XResolution" not in page.tags:
        return None
    named = re.search(r"^unit=(\S+)", description, re.MULTILINE)  # ImageJ's, with no unit tag
    unit = _MICROMETRES.get(named[1]) if named else _TAG_UNITS.get(page.resolutionunit)
    x, y = (unit and dots and unit / dots for dots in map(positive, page.resolution))
    return size_pair(x, y)
