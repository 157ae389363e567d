"""A user's own choice of tissue: a mask image, or outlines in GeoJSON."""

import math
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw
from tifffile import EXTRASAMPLE, PHOTOMETRIC, TiffPage

from histonote.errors import InputError, some, unreadable
from histonote.io.storage import check_file
from histonote.io.tables import id_key
from histonote.slides.annotations import (
    GEOJSON_SUFFIXES,
    Annotation,
    Polygon,
    read_annotations,
    slide_names,
)
from histonote.slides.formats.damage import check_complete, is_tiff, parse_tiff
from histonote.slides.formats.picture import load_picture
from histonote.slides.formats.source import RECOPY, Box, Size
from histonote.slides.formats.tiff_pixels import palette_of
from histonote.slides.reader import Slide

MASK_SUFFIXES = (
    *GEOJSON_SUFFIXES,
    *(".png", ".tif", ".tiff", ".jpg", ".jpeg", ".bmp", ".ome.tif", ".ome.tiff"),
)
_UNREAD_SUFFIXES = (".xml", ".ndpa", ".qpdata", ".npy", ".geojson.zip")
"""Masks that are refused by name, as passing them over would extract the whole slide."""
_ROWS = 256
_ASPECT_TOLERANCE = 0.02
_NAMED_AT_MOST = 5
_STRAY_SHARE = 0.25  # of the labels' pixels, which JPEG may darken along their edges
# One word may stand before it, as in "Tumor necrosis", unless it denies or changes it.
_UNWANTED_CLASS = re.compile(
    r"(?!(?:no|non|not|without|ground)\b)(?:\w+ )?"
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


def find_masks(folder: Path, slide_ids: Mapping[Path, str]) -> dict[Path, Path]:
    """The file in `folder` that is named after each slide. `<slide id>_mask` comes first."""
    suffixes, named = (*MASK_SUFFIXES, *_UNREAD_SUFFIXES), dict[str, list[Path]]()
    try:
        files = sorted(filter(Path.is_file, folder.iterdir()))
    except OSError as error:
        raise unreadable(folder, error) from error
    found = [
        (suffix in _UNREAD_SUFFIXES, rank if names[0] != f"{name}_mask" else -1, order, name, file)
        for order, suffix in enumerate(suffixes)
        for file in files
        if file.name.lower().endswith(suffix) and (names := slide_names(file, [suffix]))
        for rank, name in enumerate(names)
    ]
    for *_, name, file in sorted(found):
        named.setdefault(name, []).append(file)
    masks = {}
    for slide, name in slide_ids.items():
        if own := [
            file for file in named.get(id_key(name), ()) if file.resolve() != slide.resolve()
        ]:
            masks[slide] = own[0]
    return masks


def read_mask(path: Path, slide: Slide, size: Size) -> UserMask:
    """Read a mask image or GeoJSON outlines, as images of `size`."""
    check_file(path, "masks", MASK_SUFFIXES)
    if path.name.lower().endswith(_UNREAD_SUFFIXES):
        cause = f"masks in the format {path.suffix} cannot be read"
        raise InputError(path, cause, "export it as GeoJSON, as QuPath can, or as a PNG image")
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
            if (count := sum(level.shape == full.shape for level in levels)) > 1:
                cause = f"the mask holds {count} images, such as one for each class"
                raise InputError(path, cause, "export one image that has all the wanted classes")
            enough = [level for level in levels if level.imagewidth >= size[0]] or [full]
            page = min(enough, key=lambda level: level.imagewidth)
            palette = palette_of(page) if page.photometric == PHOTOMETRIC.PALETTE else None
            shape, is_lossy = (page.imagewidth, page.imagelength), page.compression in (6, 7)
            return _foreground(_tiff_pieces(page), shape, size, palette, is_lossy)
    except InputError:
        raise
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

    The background is transparent, or else zero or black. But QuPath paints its labels on white, so
    white is the background of other labels if there is hardly any black, or if it is a palette's
    first entry. A probability under a half counts as zero.
    """
    step, margin = max(1, shape[0] // (2 * size[0])), 127 if is_lossy else 0
    kinds = np.zeros((-(-shape[1] // step), -(-shape[0] // step)), np.uint8)
    clear, black, coloured, white = range(4)
    if palette is not None and not np.isin(palette[:, :3].sum(axis=1)[:2], (0, 765)).any():
        palette = np.vstack([palette[:1] * 0, palette[1:]])  # a colour map, such as viridis
    has_alpha = False  # or else the clear parts are chunks that a TIFF leaves out
    for x, y, samples in pieces:
        samples = samples[-y % step :: step, -x % step :: step]
        samples = samples if palette is None else palette.take(samples[..., 0], 0, mode="clip")
        colours = samples[..., : 3 if samples.shape[2] > 2 else 1]
        found = (colours.max(axis=2) >= margin + 0.5) + np.uint8(black)
        found += (samples.dtype == np.uint8) & (colours.min(axis=2) >= 255 - margin // 2)
        if has_alpha := samples.shape[2] in (2, 4):
            found *= samples[..., -1] > 0
        place = kinds[Box(-(-x // step), -(-y // step), *found.shape[::-1]).slices()]
        np.maximum(place, found, out=place)  # a TIFF may hold each channel in a plane of its own
    counts = [np.count_nonzero(kinds == kind) for kind in (clear, black, coloured, white)]
    starts_white = palette is not None and palette[0].min() == 255
    zeros = counts[clear] + counts[black]
    strays = counts[coloured] * _STRAY_SHARE if is_lossy else 0
    if counts[coloured] and (starts_white or zeros <= strays):
        marked = (kinds != white) & (kinds != clear)
    else:
        is_black_paint = has_alpha and counts[clear] and zeros == kinds.size
        marked = kinds > (clear if is_black_paint else black)
    return Image.fromarray(marked).convert("L")


def _outlines(path: Path, slide: Slide, size: Size) -> UserMask:
    features, broken = read_annotations(path, slide.offset)
    shapes = [feature for feature in features if feature.polygons]
    unwanted = [shape for shape in shapes if _is_unwanted(shape)]
    wanted = [shape for shape in shapes if not _is_unwanted(shape)]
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
        "what its mask classes as {} is left out": sorted(set(map(_class_of, unwanted))),
    }
    return UserMask(
        _drawn(wanted, slide, size),
        _drawn(_around_islands(unwanted, wanted), slide, size),
        tuple(text.format(some(names, _NAMED_AT_MOST)) for text, names in remarks.items() if names),
    )


def _class_of(shape: Annotation) -> str:
    """An outline without a class may still say what it is in its name."""
    return shape.class_name or str(shape.properties.get("name", ""))


def _is_unwanted(shape: Annotation) -> bool:
    """QuPath joins a class and its subclasses with colons, and marks some with an asterisk."""
    parts = _class_of(shape).replace("_", " ").split(":")
    return any(_UNWANTED_CLASS.fullmatch(part.strip(" *")) for part in parts)


def _around_islands(unwanted: list[Annotation], wanted: list[Annotation]) -> list[Annotation]:
    """Give each unwanted outline a hole for each wanted one that was drawn wholly inside it."""
    if not (unwanted and wanted):
        return unwanted
    import shapely  # it is slow to load, and few slides have a mask

    rings = [outer for shape in wanted if not shape.is_detection for outer, *_ in shape.polygons]
    tree = shapely.STRtree([shapely.LineString(ring) for ring in rings])

    def with_holes(polygon: Polygon) -> Polygon:
        area = shapely.make_valid(shapely.Polygon(polygon[0], polygon[1:])).buffer(0)
        return polygon + [rings[at] for at in tree.query(area, "contains_properly")]

    return [replace(each, polygons=list(map(with_holes, each.polygons))) for each in unwanted]


def _touches(shape: Annotation, slide: Slide) -> bool:
    left, top, right, bottom = shape.bounds
    return right > 0 and bottom > 0 and left < slide.width and top < slide.height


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
