"""Finding the tissue in a slide's overview, and telling it from glass, ink and dirt.

Haematoxylin and eosin both absorb green, so tissue is where green lies below red and blue. Red
and purple inks do that too, but red differs in hue, and every ink is smoother than a section.
Tissue with little colour, being faint or dried out, is known by its texture. The rules are
absolute and local: unlike Otsu's threshold they need no glass on the slide, and keep a tiny biopsy.
"""

import enum
import itertools
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from histonote.slides.filters import (
    Grey,
    Mask,
    Plane,
    grown,
    local_mean,
    local_range,
    local_roughness,
    local_share,
    patches,
)
from histonote.slides.formats.source import Box, Pixels
from histonote.slides.reader import Map

OVERVIEW_MPP = 7.0

_PIECE_PX, _MARGIN_PX = 256, 16
_USUAL_GLASS = (245, 245, 245)
# These are out of 255.
GREY = 3
ROUGH = 2.0
DARK = 50
_SMOOTH = 1.0
_DIM_GLASS = 200
_UNSCANNED = 10
# These are optical densities.
_VISIBLE, _INKED = 0.02, 0.2

# The deviation of the optical density within 50 um, as a share of its mean. Sections have 0.15
# to 0.5.
_PLAIN_CONTRAST, _FLAT_CONTRAST = 0.1, 0.02
_SHARP = 1.2  # roughness over deviation: 1.4 in focus, and under 1 at a blur of 8 um
_STEP_PX = 4
_STRETCH, _TO_GLASS, _TO_EDGE = 8, 24, 3  # radii, in steps


class _Kind(enum.IntEnum):
    """What a pixel shows. The last three are tissue, unless they prove to be a stroke of a pen."""

    GLASS = 0
    INK = 1
    STAIN_COLOURED_INK = 2
    TEXTURED_INK = 3
    """Tissue under green or blue ink, or in a stain of such a colour."""
    BLURRED = 4
    """An edge, or a section that is out of focus."""
    PLAIN = 5
    VARIED = 6


class Density(NamedTuple):
    """Colours as optical densities, relative to the slide's glass."""

    green: Plane
    """How much green is absorbed."""
    reddish: Plane
    """How much less red is absorbed than green."""
    bluish: Plane
    """How much less blue is absorbed than green."""

    @classmethod
    def of(cls, rgb: Pixels, glass: NDArray[np.float32]) -> Self:
        tables = -np.log((np.arange(256, dtype=np.float32) + 4) / (glass[:, None] + 4))
        red, green, blue = (table.take(rgb[..., i]) for i, table in enumerate(tables))
        return cls(green, green - red, green - blue)


class Tissue(NamedTuple):
    mask: Mask
    ink: int
    """The number of pixels that are covered by ink."""
    doubtful_ink: int
    """The number of those that have the colour of a stain."""
    glass: NDArray[np.float32]
    """Its colour."""


def find_tissue(rgb: Pixels, each: Map = map) -> Tissue:
    """Find the tissue in an image at about `OVERVIEW_MPP`. `each` may spread it over threads."""
    kinds, glass = np.zeros(rgb.shape[:2], np.uint8), _glass_colour(rgb)
    whole = Box(0, 0, rgb.shape[1], rgb.shape[0])

    def fill(corner: tuple[int, int]) -> NDArray[np.intp]:
        square = Box(*corner, _PIECE_PX, _PIECE_PX)
        around = _widened(square, whole)
        busy = _not_bare(rgb[around.slices()][..., 1], glass[1])
        if not (piece := busy and _widened(busy.moved(*around[:2]), whole, 4).overlap(square)):
            return np.zeros(len(_Kind), np.intp)
        around = _widened(piece, whole)
        kinds[piece.slices()] = found = _classify(rgb[around.slices()], glass)[piece.slices(around)]
        return np.array([np.count_nonzero(found == kind.value) for kind in _Kind])

    corners = itertools.product(*(range(0, rgb.shape[axis], _PIECE_PX) for axis in (1, 0)))
    counts = np.sum(list(each(fill, corners)), axis=0)
    mask = kinds >= _Kind.BLURRED.value
    if counts[_Kind.TEXTURED_INK] > counts[_Kind.BLURRED :].sum():  # so it is the stain
        mask |= grown(kinds == _Kind.TEXTURED_INK.value, _MARGIN_PX) & (kinds != _Kind.GLASS.value)
    strokes = mask & _pen_strokes(kinds)
    mask &= ~strokes
    ink = counts[_Kind.INK :].sum() - np.count_nonzero(mask)
    doubtful = counts[_Kind.STAIN_COLOURED_INK] + np.count_nonzero(strokes)
    return Tissue(mask, int(ink), int(doubtful), glass)


def not_glass(rgb: Pixels, glass: NDArray[np.float32]) -> Mask:
    """Return where there is anything at all to see, whatever its colour."""
    darker = _all_channels(rgb >= (glass - 4 * GREY).clip(0).astype(np.uint8))
    return np.asarray(~darker & (rgb[..., 1] > _UNSCANNED))


def chroma(rgb: Pixels) -> Grey:
    red, green, blue = np.moveaxis(rgb, -1, 0)
    lightest = np.maximum(np.maximum(red, green), blue)
    return np.asarray(lightest - np.minimum(np.minimum(red, green), blue))


def sample_colours(rgb: Pixels) -> tuple[Pixels, Pixels]:
    """Return the colours, (n, 3), of a sample of even places and of a sample of uneven ones."""
    step = max(1, max(rgb.shape) // 192)
    height, width = (max(0, side - 4) for side in rgb.shape[:2])
    around = np.array(
        [rgb[y : y + height : step, x : x + width : step] for y in (0, 2, 4) for x in (0, 2, 4)]
    )
    is_even = _all_channels(np.ptp(around, axis=0) <= GREY)
    return around[4][is_even], around[4][~is_even]


def _glass_colour(rgb: Pixels) -> NDArray[np.float32]:
    """Return the median of the even, light, nearly grey places. Pure white was never scanned."""
    even, uneven = sample_colours(rgb)
    unscanned = _all_channels(even == 255)
    candidates = [_all_channels(even > 150) & (chroma(even) < 35)]
    if len(uneven):  # dim or strongly tinted glass is known by being lighter than what lies on it
        lighter = _all_channels(even >= np.percentile(uneven, 75, axis=0) - GREY)
        pale = chroma(even) < 0.32 * even.max(axis=1)
        candidates.append(lighter & pale & _all_channels(even > DARK))
    enough = max(0.01 * (len(even) + len(uneven)), unscanned.sum() / 8)
    for chosen in candidates:
        if len(glass := even[chosen & ~unscanned]) > enough:
            return np.asarray(np.median(glass, axis=0), np.float32)
    return np.array(_USUAL_GLASS, np.float32)


def _widened(box: Box, whole: Box, margin: int = _MARGIN_PX) -> Box:
    wider = Box(box.x - margin, box.y - margin, box.width + 2 * margin, box.height + 2 * margin)
    return wider.overlap(whole) or box


def _not_bare(green: Grey, glass: float) -> Box | None:
    """Return the box around all that is dark or uneven, but for specks. The rest is glass."""
    levels, noise = green.astype(np.int16), int(2 * min(1, glass / _DIM_GLASS))
    is_busy = levels < int(0.92 * glass)
    is_busy[2:, 2:] |= np.abs(levels[2:, 2:] - levels[:-2, :-2]) > noise
    is_busy = patches(is_busy, 0, of_25=12)
    rows, columns = (np.flatnonzero(is_busy.any(axis=axis)).tolist() for axis in (1, 0))
    if not rows:
        return None
    return Box(columns[0], rows[0], columns[-1] + 1 - columns[0], rows[-1] + 1 - rows[0])


def _classify(rgb: Pixels, glass: NDArray[np.float32]) -> Grey:
    """Return each pixel's `_Kind`."""
    green, reddish, bluish = density = Density.of(rgb, glass)
    mean = Density(*(local_mean(plane, 2) for plane in density))
    level = np.ascontiguousarray(rgb[..., 1])
    gain = max(1, _DIM_GLASS / glass[1])  # a dim lamp weakens the texture too
    measured = local_roughness(level)
    roughness = measured * gain

    stain = (np.maximum(reddish, 0) + bluish) / 2
    # Grey things, such as a coverslip's edge, have faint fringes of colour.
    stained = (stain > 0.016 + 0.08 * np.maximum(green, 0)) & (reddish > -0.03 - 0.6 * bluish)
    stained &= (stain > 0.1) | (roughness > ROUGH)  # uneven glass is tinted, but smooth
    brown = (reddish > 0.25 * green) & (reddish < 0.7 * green) & (green > 0.1)
    stained |= brown & (bluish < 0) & (bluish > -1.5 * reddish)  # an immunostain's DAB
    textured = _textured_sheets(mean, roughness) & (green > _VISIBLE + 0.2 * mean.green)

    # Colloid and oedema are as smooth as ink, but they are a pale, bluish pink.
    not_eosin = stained & ~((green < 0.6) & (bluish > 0.4 * reddish) & (bluish < 0.9 * reddish))
    smooth = not_eosin & (roughness < _SMOOTH * (1 + green.clip(0, 1.2)))
    # A narrow stroke has no room for that measure, but its middle is flat.
    flat = not_eosin & (green > 0.3) & (local_range(level) * gain <= GREY)
    # An edge is rough as far as that measure reaches, so smooth ink is grown by as much.
    ink = _ink_colours(density, mean) | patches(smooth, 6) | patches(flat, 4, of_25=11)

    texture = _texture(level, green, measured)
    is_cold = mean.reddish < -0.1 * mean.green
    kinds = texture * ((stained | textured & ~is_cold) & ~ink)
    if ink.any():
        kinds[ink & (green - np.minimum(reddish, 0) > _INKED) & (level > _UNSCANNED)] = _Kind.INK
        kinds[ink & stained] = _Kind.STAIN_COLOURED_INK
    is_left = textured & is_cold & (kinds < _Kind.BLURRED.value)
    kinds[is_left & (texture == _Kind.VARIED.value)] = _Kind.TEXTURED_INK
    return kinds


def _textured_sheets(mean: Density, roughness: Plane) -> Mask:
    """Return the stretches at least 80 um wide that have texture throughout, and some tint.

    Dust, scratches and the rims of bubbles are narrower, and the grit along an edge is grey.
    """
    green, tint = mean.green, (np.abs(mean.reddish) + np.maximum(mean.bluish, 0)) / 2
    likely: NDArray[np.bool_] = (green > _VISIBLE) & (tint > 0.003 + 0.04 * green)
    likely &= roughness > 1.5 * ROUGH + 30 * np.minimum(green, 0.3)
    likely &= grown(local_share(likely, 6) > 0.8, 2)
    return likely


def _ink_colours(density: Density, mean: Density) -> Mask:
    """Specks of these colours are red cells, nuclei and carbon, so only patches count."""
    black = density.green - np.maximum(density.reddish, density.bluish) > 1.15
    green, reddish, bluish = mean
    cold = reddish < -0.15 - 0.6 * bluish.clip(0, 0.4)
    cold |= (reddish < 0.05) & (bluish > 1) & (bluish > 0.65 * green)  # purer than haematoxylin
    # Red ink absorbs more blue than eosin does and, on bare glass, hardly any red.
    thin_red = (reddish > 0.05) & (bluish < 0.335 * reddish) & (reddish > 0.82 * green)
    thick_red = (reddish > 0.5) & (bluish < 0.25 * reddish)
    thick_red |= (reddish > 1.1) & (bluish < 0.45 * reddish)
    return (
        patches(black, 1)  # no further: a section may touch a black surround
        | patches(cold | thin_red | thick_red, 2)
        | patches(cold, 6) & (density.reddish < 0)  # its pale edge looks like haematoxylin
    )


def _texture(level: Grey, density: Plane, roughness: Plane) -> Grey:
    """Return `BLURRED`, `PLAIN` or `VARIED`, from green's level, density and roughness."""
    mean = local_mean(density, 3)
    deviation = np.sqrt((local_mean(density**2, 3) - mean**2).clip(0))
    is_sharp = (roughness > _SHARP * deviation * level) | (deviation < _FLAT_CONTRAST * mean)
    is_varied = is_sharp & (deviation >= _PLAIN_CONTRAST * mean)
    return np.asarray(is_sharp.view(np.uint8) + is_varied + _Kind.BLURRED.value, np.uint8)


def _pen_strokes(kinds: Grey) -> Mask:
    """Return the strokes of ink that have a stain's colour, such as pale pink or grainy purple.

    No single pixel tells them from tissue, but a stretch does: it lies on bare glass, apart from
    any section, and lacks the contrast of nuclei, vessels and clefts. Some tissue is plain
    throughout, so nothing is dropped unless the slide also has a section that is not.
    """
    steps = kinds[::_STEP_PX, ::_STEP_PX]
    is_plain, is_varied, is_blurred = (
        steps == kind.value for kind in (_Kind.PLAIN, _Kind.VARIED, _Kind.BLURRED)
    )
    plain, varied, blurred = (local_share(k, _STRETCH) for k in (is_plain, is_varied, is_blurred))
    core = is_plain & (plain > 4 * varied) & (plain > blurred / 2) & (plain > 0.05)
    section = is_varied & (varied > plain) & (varied > 0.05)
    if not core.any() or not section.any():
        return np.zeros(kinds.shape, bool)
    is_tissue = is_plain | is_varied | is_blurred
    section &= local_share(is_varied, 2) > 0.4
    for _ in range(_TO_GLASS):
        section = grown(section, 1) & is_tissue
    strokes = grown(core & ~section & (local_share(~is_tissue, _TO_GLASS) > 0.25), _TO_EDGE)
    return strokes.repeat(_STEP_PX, 0).repeat(_STEP_PX, 1)[: len(kinds), : kinds.shape[1]]


def _all_channels(channels: Mask) -> Mask:
    return channels[..., 0] & channels[..., 1] & channels[..., 2]
