"""A user's own choice of tissue: a mask image, or outlines in GeoJSON."""

import json
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from histonote.errors import InputError
from histonote.io.storage import check_file, read_bytes
from histonote.slides.formats.picture import FORMATS, load_picture
from histonote.slides.formats.source import Box
from histonote.slides.reader import Size, Slide

MASK_SUFFIXES = (".geojson", ".json", ".png", ".tif", ".tiff", ".jpg", ".jpeg")
MAX_GEOJSON_BYTES = 100 << 20
MAX_COVERINGS = 200
"""How many times over the polygons' bounding boxes may cover the slide."""
_ROWS = 256
_ASPECT_TOLERANCE = 0.02
_EXPORT = "export the outlines as GeoJSON, in level-0 pixels"

Polygon = list[NDArray[np.float64]]
"""Its outer ring and then its holes, each (points, 2)."""


def find_mask(folder: Path, slide_id: str) -> Path | None:
    """The file `<slide id>` or `<slide id>_mask` in `folder`, with one of the masks' suffixes."""
    names = (f"{slide_id}{end}{suffix}" for end in ("_mask", "") for suffix in MASK_SUFFIXES)
    return next((folder / name for name in names if (folder / name).is_file()), None)


def read_mask(path: Path, slide: Slide, size: Size) -> Image.Image:
    """An image of `size` that spans the slide, white where the user wants tiles."""
    check_file(path, "masks", MASK_SUFFIXES)
    picture = load_picture(path, (*FORMATS, "TIFF"))
    return _outlines(path, slide, size) if picture is None else _painted(path, picture, slide, size)


def _painted(path: Path, picture: Image.Image, slide: Slide, size: Size) -> Image.Image:
    whole = Box(0, 0, slide.width, slide.height)
    misfit, span = min(
        (abs(math.log(picture.width / picture.height * box.height / box.width)), box)
        for box in (whole, slide.source.bounds or whole)
    )
    if misfit > _ASPECT_TOLERANCE + 1 / min(picture.size):
        shapes = f"{picture.width} x {picture.height}, and its slide {slide.width} x {slide.height}"
        raise InputError(path, f"the mask is {shapes}", "give one that spans the whole slide")
    place = span.scaled(size[0] / slide.width, size[1] / slide.height)
    mask = Image.new("L", size)
    mask.paste(_chosen(picture).resize(place[2:], Image.Resampling.BOX), place[:2])
    return mask


def _chosen(picture: Image.Image) -> Image.Image:
    """White where the picture is neither black nor transparent, so labels 1, 2, 3 count too."""
    black = 127 if picture.format == "JPEG" else 0
    chosen = np.empty((picture.height, picture.width), bool)
    for top in range(0, picture.height, _ROWS):  # the conversion makes several copies
        band = picture.crop((0, top, picture.width, min(top + _ROWS, picture.height)))
        if band.mode.startswith(("1", "I", "F")) or band.mode == "L":
            chosen[top : top + _ROWS] = np.asarray(band) > black
        else:
            rgba = np.asarray(band.convert("RGBA"))
            chosen[top : top + _ROWS] = (rgba[..., :3].max(axis=2) > black) & (rgba[..., 3] > 0)
    return Image.fromarray(chosen).convert("L")


def _outlines(path: Path, slide: Slide, size: Size) -> Image.Image:
    if path.stat().st_size > MAX_GEOJSON_BYTES:
        cause = f"is over the limit of {MAX_GEOJSON_BYTES >> 20} MB for outlines"
        raise InputError(path, cause, "export the annotations without their cells")
    try:
        shapes = list(_polygons(json.loads(read_bytes(path)), slide.offset))
    except (
        AttributeError,
        KeyError,
        OverflowError,
        RecursionError,
        TypeError,
        ValueError,
    ) as error:
        raise InputError(path, "is neither a mask image nor valid GeoJSON", _EXPORT) from error
    if not any(wanted for wanted, _ in shapes):
        raise InputError(path, "holds no polygon", _EXPORT)
    whole = slide.width, slide.height
    spans = (np.ptp(rings[0].clip(0, whole), axis=0) / whole for _, rings in shapes)
    if sum(map(math.prod, spans)) > MAX_COVERINGS:
        cause = f"its polygons cover the slide over {MAX_COVERINGS} times, too many to draw"
        raise InputError(path, cause, "merge them")
    mask = Image.new("L", size)
    scale = size[0] / slide.width, size[1] / slide.height
    for wanted, rings in sorted(shapes, key=lambda shape: not shape[0]):
        _fill(mask, [ring * scale for ring in rings], 255 if wanted else 0)
    return mask


def _polygons(
    node: Any, offset: tuple[int, int], properties: dict[str, Any] | None = None
) -> Iterator[tuple[bool, Polygon]]:
    """Each polygon in level-0 pixels, and whether it is wanted or to be cut out."""
    if isinstance(node, list):
        for item in node:
            yield from _polygons(item, offset, properties)
        return
    if node["type"] not in ("Polygon", "MultiPolygon"):
        inside = node.get("features") or node.get("geometries") or node.get("geometry") or []
        yield from _polygons(inside, offset, node.get("properties") or properties)
        return
    properties = properties or {}
    # QuPath counts from the corner of the scanned part, and other tools from the slide's.
    shift = offset if properties.keys() & {"objectType", "object_type", "isLocked"} else (0, 0)
    named = properties.get("classification")
    wanted = not (isinstance(named, dict) and named.get("name") == "Ignore*")
    for rings in [node["coordinates"]] if node["type"] == "Polygon" else node["coordinates"]:
        polygon = [np.array([(x, y) for x, y, *_ in ring], float) + shift for ring in rings]
        if not all(len(ring) >= 3 and (np.abs(ring) < 1e8).all() for ring in polygon):
            raise ValueError("no ring")
        if polygon:
            yield wanted, polygon


def _fill(mask: Image.Image, rings: Polygon, value: int) -> None:
    """Drawn apart and then pasted, so that one polygon's hole does not erase another."""
    left, top = np.clip(rings[0].min(axis=0), 0, mask.size).astype(int).tolist()
    right, bottom = np.clip(rings[0].max(axis=0) + 1, 0, mask.size).astype(int).tolist()
    shape = Image.new("1", (right - left, bottom - top))
    for number, ring in enumerate(rings):
        ImageDraw.Draw(shape).polygon((ring - (left, top)).ravel().tolist(), fill=int(number == 0))
    mask.paste(value, (left, top, right, bottom), shape)
