"""Aperio, OME and plain TIFF slides: which pages hold the scan, and at what pixel size."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

from tifffile import TiffFile, TiffPage

from histonote.slides.formats.pyramid import StoredImage, build_pyramid
from histonote.slides.formats.source import RECOPY, Source, Store, not_colour, positive, size_pair
from histonote.slides.formats.tiff_pixels import TiffImage, holds_its_pixels
from histonote.slides.scale import is_plausible
from histonote.slides.status import SlideError

_MICROMETRES = {
    **{"nm": 1e-3, "um": 1, "\u00b5m": 1, "\u03bcm": 1, "mm": 1e3, "cm": 1e4, "m": 1e6},
    **{"\u00c5": 1e-4, "in": 25400},
    **{"micron": 1, "microns": 1, "\\u00B5m": 1, "inch": 25400},  # ImageJ's spellings
}
_TAG_UNITS = {2: 25400.0, 3: 1e4, 4: 1e3, 5: 1.0}  # inch, cm, and tifffile's mm and um
_FLUORESCENCE = re.compile(r'<(?:\w+:)?Channel\b[^<>]*\b(?:Fluor="[^"]|EmissionWavelength=|DAPI)')
_PHOTOGRAPH = re.compile(r"^(?:label|macro|overview|thumbnail)\b", re.IGNORECASE | re.MULTILINE)
_COLOURS = "rgb"
_OVERVIEW_RATIO = 4  # an image with pixels this many times the scan's is no second scene

Pages = Sequence[TiffPage]
"""The pages of one colour image: a single page, or one for each of red, green and blue."""


class _OmeImage(NamedTuple):
    name: str
    size: tuple[int, int]
    mpp: tuple[float, float] | None
    channels: list[str]
    """Their names."""
    pages_per_channel: int
    """How many pages of one channel follow each other, as they do if Z changes faster than C."""


def open_tiff(path: Path, tiff: TiffFile, store: Store) -> Source:
    """Raises `NotImplementedError` for pixels of a kind that only OpenSlide might read."""
    pages = [page.aspage() for page in tiff.pages[:]]
    description = pages[0].description
    images = _ome_images(description) if tiff.is_ome else []
    scans = [page for page in pages if not _is_photograph(page, images)] or pages
    # A photograph of the whole glass can have more pixels than a small scan, but has no tiles.
    base = max(scans, key=lambda page: (page.is_tiled and not page.is_reduced, page.size))
    ome = _ome_image_of(base, images)
    if ome and _FLUORESCENCE.search(description) and base.samplesperpixel == 1:
        raise not_colour(path, "a fluorescence image")
    scans = [page for page in scans if _may_belong(page, base, images)]
    pyramid = build_pyramid([*_stored_images(path, _colour_images(scans, base, ome), store)])

    scanned = ome.mpp if ome else size_pair(_field(r"\|\s*MPP\s*=", description), None)
    records = [mpp for mpp in (scanned, _tag_mpp(description, base)) if mpp]
    mpp = max(records, key=lambda mpp: is_plausible(*mpp), default=None)  # the first plausible one
    return Source(
        "tiff",
        pyramid.base.size,
        pyramid.levels,
        mpp,
        # 1 um is also what programs that write OME-TIFF put for an unknown size.
        mpp_is_scanners=mpp is scanned and not (ome and mpp == (1, 1)),
        magnification=_field(r'\|\s*AppMag\s*=|NominalMagnification="', description),
        icc_profile=base.iccprofile,
        remarks=pyramid.remarks,
    )


def _is_photograph(page: TiffPage, images: Sequence[_OmeImage]) -> bool:
    ome = _ome_image_of(page, images)
    return bool(_PHOTOGRAPH.search(ome.name if ome else page.description))


def _may_belong(page: TiffPage, base: TiffPage, images: Sequence[_OmeImage]) -> bool:
    """Whether the page may be a level, a focal plane or a scene of the scan in `base`."""
    if page.samplesperpixel != base.samplesperpixel or not 0 < page.size <= base.size:
        return False
    own, scans = _ome_image_of(page, images), _ome_image_of(base, images)
    if own and scans and scans.mpp and not page.is_tiled:
        return own.mpp is not None and own.mpp[0] < _OVERVIEW_RATIO * scans.mpp[0]
    return page.is_tiled or page.shape == base.shape


def _colour_images(pages: Pages, base: TiffPage, ome: _OmeImage | None) -> Iterator[Pages]:
    """Yield each image with the levels below it, `base` first. A colour may have its own page."""
    for shape in dict.fromkeys([base.shape, *(page.shape for page in pages)]):
        alike = [page for page in pages if page.shape == shape]
        groups = [[page] for page in alike]
        channels = len(ome.channels) if ome else (base.parent.imagej_metadata or {}).get("channels")
        if base.samplesperpixel == 1 and (channels or len(alike)) == 3 and len(alike) % 3 == 0:
            initials = [name[:1].lower() for name in ome.channels] if ome else []
            order = [*map(initials.index, _COLOURS)] if {*initials} == {*_COLOURS} else range(3)
            step = ome.pages_per_channel if ome else 1
            starts = [start for start in range(len(alike) - 2 * step) if start // step % 3 == 0]
            groups = [[alike[start + colour * step] for colour in order] for start in starts]
        for group in groups:
            yield group
            yield from zip(
                *([e.aspage() for e in page.pages or ()] for page in group), strict=False
            )


def _stored_images(path: Path, images: Iterator[Pages], store: Store) -> Iterator[StoredImage]:
    """The first image must be sound. Of the others, those that are not are left out."""
    first, read = next(images), store.reader(path)
    if not all(map(holds_its_pixels, first)):
        cause = f"the file is damaged: it claims {first[0].imagewidth} x {first[0].imagelength}"
        raise SlideError(path, f"{cause} pixels, and holds fewer", RECOPY)
    full = TiffImage(path, first, read)
    yield full.stored_image(store)
    for pages in images:
        page = pages[0]
        if all(map(holds_its_pixels, pages)):
            # Aperio's scanners leave out chunks of the smaller levels, even where there is tissue.
            is_aperio = page.parent.is_svs and page.imagewidth < full.size[0]
            image = TiffImage(path, pages, read, full.white, gaps_are_holes=is_aperio)
            yield image.stored_image(store, is_aperio or page.is_reduced or page.is_subifd)


def _ome_images(xml: str) -> list[_OmeImage]:
    """The XML describes every image of the file, including the label and the overview."""
    try:
        root = ElementTree.fromstring(xml)
    except ElementTree.ParseError:  # the pixels can still be read, at a size that the user gives
        return []
    images = []
    for image in root.iterfind("{*}Image"):
        for pixels in image.iterfind("{*}Pixels"):
            sizes = {axis: int(positive(pixels.get(f"Size{axis}")) or 1) for axis in "XYZCT"}
            x, y = (
                (positive(pixels.get(name)) or 0)
                * _MICROMETRES.get(pixels.get(f"{name}Unit", "um"), 0)
                for name in ("PhysicalSizeX", "PhysicalSizeY")
            )
            names = [channel.get("Name", "") for channel in pixels.iterfind("{*}Channel")]
            names += [""] * (sizes["C"] - len(names))
            faster = pixels.get("DimensionOrder", "XYC").partition("C")[0]
            step = (sizes["Z"] if "Z" in faster else 1) * (sizes["T"] if "T" in faster else 1)
            size = sizes["X"], sizes["Y"]
            images.append(_OmeImage(image.get("Name", ""), size, size_pair(x, y), names, step))
    return images


def _ome_image_of(page: TiffPage, images: Sequence[_OmeImage]) -> _OmeImage | None:
    return next((each for each in images if each.size == (page.imagewidth, page.imagelength)), None)


def _field(name: str, description: str) -> float | None:
    found = re.search(rf"(?:{name})\s*(\d*[.,]?\d+(?:[eE][-+]?\d+)?)", description)
    return positive(found[1]) if found else None


def _tag_mpp(description: str, page: TiffPage) -> tuple[float, float] | None:
    if "XResolution" not in page.tags:
        return None
    named = re.search(r"^unit=(\S+)", description, re.MULTILINE)  # ImageJ's, with no unit tag
    unit = _MICROMETRES.get(named[1]) if named else _TAG_UNITS.get(page.resolutionunit)
    x, y = (unit and dots and unit / dots for dots in map(positive, page.resolution))
    return size_pair(x, y)
