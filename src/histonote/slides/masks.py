"""A user's own choice of tissue: a mask image, or outlines in GeoJSON."""

import math
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from histonote.errors import InputError
from histonote.io.storage import check_file
from histonote.slides.annotations import Polygon, read_annotations
from histonote.slides.formats.picture import FORMATS, load_picture
from histonote.slides.formats.source import Box, Size
from histonote.slides.reader import Slide

MASK_SUFFIXES = (".geojson", ".json", ".png", ".tif", ".tiff", ".jpg", ".jpeg")
_ROWS = 256
_ASPECT_TOLERANCE = 0.02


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
    features, broken = read_annotations(path, slide.offset)
    if broken:
        raise broken[0]
    cut_out = [each for each in features if each.class_name == "Ignore*"]
    wanted = [each for each in features if each.class_name != "Ignore*"]
    if not any(each.polygons for each in wanted):
        raise InputError(path, "holds no polygon", "export the outlines as GeoJSON")
    mask, scale = Image.new("L", size), (size[0] / slide.width, size[1] / slide.height)
    for value, chosen in ((255, wanted), (0, cut_out)):
        for rings in (rings for each in chosen for rings in each.polygons):
            _fill(mask, [ring * scale for ring in rings], value)
    return mask


def _fill(mask: Image.Image, rings: Polygon, value: int) -> None:
    """Drawn apart and then pasted, so that one polygon's hole does not erase another."""
    left, top = np.clip(rings[0].min(axis=0), 0, mask.size).astype(int).tolist()
    right, bottom = np.clip(rings[0].max(axis=0) + 1, 0, mask.size).astype(int).tolist()
    shape = Image.new("1", (right - left, bottom - top))
    for number, ring in enumerate(rings):
        ImageDraw.Draw(shape).polygon((ring - (left, top)).ravel().tolist(), fill=int(number == 0))
    mask.paste(value, (left, top, right, bottom), shape)
