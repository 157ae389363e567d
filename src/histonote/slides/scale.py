"""A slide's pixel size: read from the file or given by the user, and never guessed."""

import math
from pathlib import Path
from typing import NamedTuple

from histonote.errors import InputError
from histonote.slides.formats.source import Source
from histonote.slides.status import SlideError, SlideStatus

# From beyond a 100x objective to about 1.25x. A default of 72 dpi reads as 353.
MIN_MPP, MAX_MPP = 0.05, 8.0
# A whole-mount slide, the largest in use, is 150 by 200 mm.
MAX_SIDE_MM = 250
# What 20x to 80x scanners measure. No program writes such a value as a placeholder.
_MEASURED_MPP = 0.11, 0.6
_PLACEHOLDER_MPP = 1.0
_UPSAMPLING_TOLERANCE = 1.2
MPP_AT_1X = 10.0  # by convention, 0.5 um/px is 20x


class PixelSize(NamedTuple):
    """Micrometres per level-0 pixel."""

    x: float
    y: float
    source: str
    """"file", "user", or "tag" for a value in the file that may be a placeholder."""


def is_plausible(*sizes: float) -> bool:
    return all(MIN_MPP <= mpp <= MAX_MPP for mpp in sizes)


def check_given_mpp(mpp: float | None) -> None:
    if mpp is not None and not is_plausible(mpp):
        remedy = f"give um/px from {MIN_MPP:g} to {MAX_MPP:g}, such as 0.5 for a 20x scan"
        raise InputError("--slide-mpp", f"{mpp:g} is not a plausible pixel size", remedy)


def pixel_size(path: Path, slide: Source, given_mpp: float | None, overrule: bool) -> PixelSize:
    """Return the recorded size if it is plausible, and otherwise `given_mpp`.

    The recorded size wins unless `overrule` is set, so that one value can fill the gaps of a mixed
    batch. But if it may be a placeholder and differs from `given_mpp`, the user has to decide.
    """
    if slide.mpp and is_plausible(*slide.mpp) and not (overrule and given_mpp):
        is_measured = slide.mpp_is_scanners or _MEASURED_MPP[0] < slide.mpp[0] < _MEASURED_MPP[1]
        size = PixelSize(*slide.mpp, "file" if is_measured else "tag")
        if not is_measured and conflicts(size.x, given_mpp):
            cause = f"its resolution tag says {size.x:.4g} um/px, which may be a placeholder"
            remedy = "give its true size in --slide-mpp-table, or leave out --slide-mpp"
            cause += f", and --slide-mpp says {given_mpp:g}"
            raise SlideError(path, cause, remedy, SlideStatus.NEEDS_MPP)
    elif given_mpp is not None:
        size = PixelSize(given_mpp, given_mpp, "user")
    else:
        raise _needs_mpp(path, slide)
    if (side_mm := max(slide.size[0] * size.x, slide.size[1] * size.y) / 1e3) > MAX_SIDE_MM:
        cause = f"at {size.x:.4g} um/px it is {side_mm:.0f} mm long, and the limit is {MAX_SIDE_MM}"
        raise SlideError(path, cause, "give its true pixel size", SlideStatus.NEEDS_MPP)
    return size


def conflicts(recorded_mpp: float, given_mpp: float | None) -> bool:
    """Whether the two differ by more than a user's rounding explains."""
    return given_mpp is not None and not math.isclose(recorded_mpp, given_mpp, rel_tol=0.1)


def _needs_mpp(path: Path, slide: Source) -> SlideError:
    cause, remedy = "records no pixel size", "give it in um/px with --slide-mpp"
    if slide.mpp:
        value = next(mpp for mpp in slide.mpp if not is_plausible(mpp))
        cause = f"records an implausible pixel size ({value:.4g} um/px)"
    if power := slide.magnification:
        remedy += f" (its {power:g}x objective suggests about {MPP_AT_1X / power:.2g})"
    return SlideError(path, cause, remedy, SlideStatus.NEEDS_MPP)


def scale_remarks(
    size: PixelSize, slide: Source, given_mpp: float | None, target_mpp: float
) -> list[str]:
    """Return the doubts about a slide's scale that do not stop its extraction."""
    remarks = []
    if conflicts(size.x, given_mpp):
        remarks.append(f"its recorded {size.x:.4g} um/px is used, not --slide-mpp")
    if size.source == "tag" and given_mpp is None and math.isclose(size.x, _PLACEHOLDER_MPP):
        remarks.append("its recorded pixel size of exactly 1 um may be a placeholder; check it")
    if (power := slide.magnification) and not 0.6 < size.x * power / MPP_AT_1X < 1.6:
        remarks.append(f"{size.x:.4g} um/px is used, which is unusual for its {power:g}x objective")
    if size.x > target_mpp * _UPSAMPLING_TOLERANCE:
        remarks.append(f"it has only {size.x:.4g} um/px, so its tiles are enlarged and lack detail")
    return remarks
