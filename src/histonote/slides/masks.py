"""A user's own choice of tissue: a mask image, or outlines in GeoJSON."""

import math
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw
from tifffile import EXTRASAMPLE, PHOTOMETRIC, TiffPage

from histonote.errors import InputError
from histonote.io.storage import check_file
from histonote.slides.annotations import Annotation, Polygon, read_annotations
from histonote.slides.formats.damage import check_complete, is_tiff, parse_tiff
from histonote.slides.formats.picture import load_picture
from histonote.slides.formats.source import RECOPY, Box, Size
from histonote.slides.formats.tiff_pixels import palette_of
from histonote.slides.reader import Slide

MASK_SUFFIXES = (".geojson", ".json", ".png", ".tif", ".tiff", ".jpg", ".jpeg")
_ROWS = 256
_ASPECT_TOLERANCE = 0.02
_NAMED_AT_MOST = 5
# One word may stand before it, as in "Tumor necrosis", unless that word denies it.
_UNWANTED_CLASS = re.compile(
    r"(?!(?:no|non|not|without)\b)(?:\w+ )?"
    r"(?:ignored?|exclu(?:ded?|sion)|n[eé][ck]ros(?:is|e)|necrotic|art[eié]fa[ck]te?|fold|bubble"
    r"|ink|pen|blur(?:red|ry)?|out.of.focus|background|glass)s?(?: (?:tissue|area|region|mark)s?)?",
    re.IGNORECASE,
)

_Piece = tuple[int, int, NDArray[Any]]
"""A part of a mask image: its x, its y, and its samples as (rows, columns, channels)."""


class UserMask(NamedTuple):
    """Two images that span the slide, white where the user marked something."""

    wanted: Image.Image | None
    """None if the user marked only what to leave out, so that the tissue is still to be found."""
    unwanted: Image.Image | None = None
    remarks: tuple[str, ...] = ()


def find_mask(folder: Path, slide_id: str) -> Path | None:
    """Find `<slide id>_mask` or `<slide id>` in `folder`, with one of the masks' suffixes."""
    names = (f"{slide_id}{end}{suffix}" for end in ("_mask", "") for suffix in MASK_SUFFIXES)
    return next((folder / name for name in names if (folder / name).is_file()), None)


def read_mask(path: Path, slide: Slide, size: Size) -> UserMask:
    """Read a mask image or GeoJSON outlines, as images of `size`."""
    check_file(path, "masks", MASK_SUFFIXES)
    if is_tiff(path):
        return UserMask(_laid_over(path, _tiff_mask(path, size), slide, size))
    if picture := load_picture(path):
        return UserMask(_laid_over(path, _picture_mask(picture, size), slide, size))
    return _outlines(path, slide, size)


def _laid_over(path: Path, image: Image.Image, slide: Slide, size: Size) -> Image.Image:
    """Stretch the image over the slide or over its scanned part, whichever has its shape."""
    whole = Box(0, 0, slide.width, slide.height)
    misfit, span = min(
        (abs(math.log(image.width / image.height * box.height / box.width)), box)
        for box in (whole, slide.source.bounds or whole)
    )
    if misfit > _ASPECT_TOLERANCE + 1 / min(image.size):
        shapes = f"{image.width} x {image.height}, and its slide {slide.width} x {slide.height}"
        raise InputError(path, f"the mask is {shapes}", "give one that spans the whole slide")
    place = span.scaled(size[0] / slide.width, size[1] / slide.height)
    mask = Image.new("L", size)
    mask.paste(image.resize(place[2:], Image.Resampling.BOX), place[:2])
    return mask


def _picture_mask(picture: Image.Image, size: Size) -> Image.Image:
    palette, mode = None, picture.mode if picture.mode.startswith(("I", "F", "L")) else "RGBA"
    if picture.mode == "P":
        indices = picture.crop((0, 0, 256, 1))
        indices.putdata(range(256))
        palette, mode = np.asarray(indices.convert("RGBA"))[0], "P"

    def pieces() -> Iterator[_Piece]:
        for top in range(0, picture.height, _ROWS):  # the conversion makes several copies
            band = picture.crop((0, top, picture.width, min(top + _ROWS, picture.height)))
            yield 0, top, np.atleast_3d(np.asarray(band.convert("RGBA" if mode == "LA" else mode)))

    return _foreground(pieces(), picture.size, size, palette, picture.format == "JPEG")


def _tiff_mask(path: Path, size: Size) -> Image.Image:
    """Read the smallest level that has enough detail, chunk by chunk, as it may be huge."""
    check_complete(path)
    try:
        with parse_tiff(path) as tiff:
            full = tiff.pages.first
            pages = [page.aspage() for page in (*tiff.pages[:], *(full.pages or ()))]
            aspect = full.imagelength / full.imagewidth
            levels = [
                p for p in pages if abs(p.imagewidth * aspect - p.imagelength) <= 2 * max(1, aspect)
            ]
            enough = [level for level in levels if level.imagewidth >= size[0]] or [full]
            page = min(enough, key=lambda level: level.imagewidth)
            palette = palette_of(page) if page.photometric == PHOTOMETRIC.PALETTE else None
            shape, is_lossy = (page.imagewidth, page.imagelength), page.compression in (6, 7)
            return _foreground(_tiff_pieces(page), shape, size, palette, is_lossy)
    except Exception as error:  # a damaged directory can fail anywhere in tifffile
        raise InputError(
            path, "the mask cannot be decoded", f"{RECOPY}, or save it as PNG"
        ) from error


def _tiff_pieces(page: TiffPage) -> Iterator[_Piece]:
    channels = 3 if page.extrasamples == (EXTRASAMPLE.UNSPECIFIED,) else 4
    for segment, (*_, y, x, _), _ in page.segments(maxworkers=1, buffersize=1 << 22):
        if segment is not None:
            yield x, y, segment[0, : page.imagelength - y, : page.imagewidth - x, :channels]


def _foreground(
    pieces: Iterable[_Piece], shape: Size, size: Size, palette: NDArray[Any] | None, is_lossy: bool
) -> Image.Image:
    """Return the image white where it is not background, thinned out to about twice `size`.

    The background is zero, black or transparent. But QuPath paints its labels on white, so white is
    the background of coloured labels if there is no black, or if it is a palette's first entry.
    """
    step, margin = max(1, shape[0] // (2 * size[0])), 127 if is_lossy else 0
    kinds = np.zeros((-(-shape[1] // step), -(-shape[0] // step)), np.uint8)
    black, coloured, white = range(3)
    if palette is not None and not np.isin(palette[:, :3].sum(axis=1)[:2], (0, 765)).any():
        palette = np.vstack([palette[:1] * 0, palette[1:]])  # a colour map, such as viridis
    for x, y, samples in pieces:
        samples = samples[-y % step :: step, -x % step :: step]
        samples = samples if palette is None else palette.take(samples[..., 0], 0, mode="clip")
        is_colour = samples.shape[2] > 2
        colours = samples[..., : 3 if is_colour else 1]
        found = (colours.max(axis=2) > margin).view(np.uint8)
        found += is_colour & (colours.min(axis=2) >= 255 - margin // 2)
        found *= samples[..., -1] > 0 if samples.shape[2] in (2, 4) else True
        place = kinds[Box(-(-x // step), -(-y // step), *found.shape[::-1]).slices()]
        np.maximum(place, found, out=place)  # a TIFF may hold each channel in a plane of its own
    starts_white = palette is not None and palette[0].min() == 255
    on_white = (starts_white or not (kinds == black).any()) and (kinds == coloured).any()
    return Image.fromarray(kinds != (white if on_white else black)).convert("L")


def _outlines(path: Path, slide: Slide, size: Size) -> UserMask:
    features, broken = read_annotations(path, slide.offset)
    shapes = [feature for feature in features if feature.polygons]
    unwanted = [shape for shape in shapes if _is_unwanted(shape.class_name)]
    wanted = [shape for shape in shapes if not _is_unwanted(shape.class_name)]
    if broken and not wanted:  # it may have been the one that the user wanted
        raise broken[0]
    if not shapes:
        raise InputError(path, "holds no polygon", "draw closed outlines")
    outside = [shape.name for shape in shapes if not _touches(shape, slide)]
    kept = {shape.class_name or "unclassified" for shape in wanted}
    remarks = {
        "in its mask, {}": [error.cause for error in broken],
        "its mask has outlines outside the slide ({})": outside,
        "its mask's classes {} are all kept": sorted(kept) if len(kept) > 1 else [],
        "what its mask classes as {} is left out": sorted({each.class_name for each in unwanted}),
    }
    return UserMask(
        _drawn(wanted, slide, size),
        _drawn(unwanted, slide, size),
        tuple(text.format(_listed(names)) for text, names in remarks.items() if names),
    )


def _is_unwanted(class_name: str) -> bool:
    """QuPath joins a class and its subclasses with colons, and marks some with an asterisk."""
    parts = class_name.replace("_", " ").split(":")
    return any(_UNWANTED_CLASS.fullmatch(part.strip(" *")) for part in parts)


def _touches(shape: Annotation, slide: Slide) -> bool:
    left, top, right, bottom = shape.bounds
    return right > 0 and bottom > 0 and left < slide.width and top < slide.height


def _listed(names: list[str]) -> str:
    more = len(names) - _NAMED_AT_MOST
    return ", ".join(names[:_NAMED_AT_MOST]) + (f" and {more} more" if more > 0 else "")


def _drawn(shapes: list[Annotation], slide: Slide, size: Size) -> Image.Image | None:
    if not shapes:
        return None
    mask, scale = Image.new("L", size), (size[0] / slide.width, size[1] / slide.height)
    for shape in shapes:
        for rings in shape.polygons:
            _fill(mask, [ring * scale for ring in rings])
    return mask


def _fill(mask: Image.Image, rings: Polygon) -> None:
    """Draw the polygon by itself and paste it, so that its holes do not erase another polygon."""
    left, top = np.clip(rings[0].min(axis=0), 0, mask.size).astype(int).tolist()
    right, bottom = np.clip(rings[0].max(axis=0) + 1, 0, mask.size).astype(int).tolist()
    shape = Image.new("1", (right - left, bottom - top))
    for number, ring in enumerate(rings):
        ImageDraw.Draw(shape).polygon((ring - (left, top)).ravel().tolist(), fill=int(number == 0))
    mask.paste(255, (left, top, right, bottom), shape)
