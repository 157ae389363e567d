"""A slide's pixel size: read from the file or given by the user, and never guessed."""

import html
import math
import re
from typing import NamedTuple

import openslide

from histonote.errors import InputError
from histonote.slides.reader import Slide
from histonote.slides.status import SlideError, Status

# From beyond a 100x objective to about 1.25x. A default of 72 dpi reads as 353.
MIN_MPP, MAX_MPP = 0.05, 8.0
_UPSAMPLING_TOLERANCE = 1.2
_MICROMETRES = {"nm": 1e-3, "um": 1, "\u00b5m": 1, "\u03bcm": 1, "mm": 1e3, "cm": 1e4, "m": 1e6}


class PixelSize(NamedTuple):
    """Micrometres per level-0 pixel."""

    x: float
    y: float
    source: str
    """"file" or "user"."""


def _is_plausible(mpp: float) -> bool:
    return MIN_MPP <= mpp <= MAX_MPP


def check_given_mpp(mpp: float | None) -> None:
    if mpp is not None and not _is_plausible(mpp):
        remedy = f"give um/px from {MIN_MPP:g} to {MAX_MPP:g}, such as 0.5 for a 20x scan"
        raise InputError("--slide-mpp", f"{mpp:g} is no plausible pixel size", remedy)


def pixel_size(slide: Slide, given_mpp: float | None) -> PixelSize:
    """The recorded size if it is plausible, and else `given_mpp`.

    The record wins so that one value can fill the gaps of a batch from several scanners.
    """
    x = _ome_mpp(slide, "X") or slide.number(openslide.PROPERTY_NAME_MPP_X)
    y = _ome_mpp(slide, "Y") or slide.number(openslide.PROPERTY_NAME_MPP_Y) or x
    if x and y and _is_plausible(x) and _is_plausible(y):
        return PixelSize(x, y, "file")
    if given_mpp is not None:
        return PixelSize(given_mpp, given_mpp, "user")
    cause = f"records an implausible pixel size ({x:.4g} um/px)" if x else "records no pixel size"
    remedy = "give it in um/px with --slide-mpp"
    if power := slide.number(openslide.PROPERTY_NAME_OBJECTIVE_POWER):
        remedy += f" (its {power:g}x objective suggests about {10 / power:.2g})"
    raise SlideError(slide.path, cause, remedy, Status.NEEDS_MPP)


def _ome_mpp(slide: Slide, axis: str) -> float | None:
    """OME-TIFF keeps the size in its XML, which OpenSlide passes on as a comment."""
    xml = slide.properties.get(openslide.PROPERTY_NAME_COMMENT, "")
    pixels = re.search(r"<(?:\w+:)?Pixels\b[^<>]*>", xml)
    attributes = dict(re.findall(r'\b(\w+)="([^"]*)"', pixels[0])) if pixels else {}
    try:
        unit = html.unescape(attributes.get(f"PhysicalSize{axis}Unit", "um"))
        return float(attributes[f"PhysicalSize{axis}"]) * _MICROMETRES[unit]
    except (KeyError, ValueError):
        return None


def scale_remarks(size: PixelSize, given_mpp: float | None, target_mpp: float) -> list[str]:
    """What a user should know about a slide that is extracted all the same."""
    remarks = []
    if given_mpp is not None and not math.isclose(size.x, given_mpp, rel_tol=0.05):
        remarks.append(f"its recorded {size.x:.4g} um/px is used, not --slide-mpp")
    if size.x > target_mpp * _UPSAMPLING_TOLERANCE:
        remarks.append(f"it has only {size.x:.4g} um/px, so its tiles are enlarged and lack detail")
    return remarks
