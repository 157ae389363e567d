"""Which pixels of a slide's overview are tissue.

No single pixel tells it from tissue, but a stretch of it does: it lies beside bare glass, and has
none of the contrast that nuclei, vessels and clefts give to any section.

Haematoxylin and eosin both absorb green, so tissue is where green lies below red and blue. Red
and purple ink do that too; red differs in hue, and every ink is smoother than a section. The
rules are absolute and local: unlike Otsu's threshold they need no glass on the slide, and keep a
tiny biopsy. Colours are optical densities, relative to the slide's own glass.
"""

import itertools
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from histonote.slides.formats.source import Box, Pixels
from histonote.slides.reader import Map

Grey = NDArray[np.uint8]
Mask = NDArray[np.bool_]
Plane = NDArray[np.float32]


def local_roughness(grey: Grey) -> Plane:
    """Mean curvature in the smoothest of four directions, so that an edge or streak has little."""
    padded = np.pad(grey, 2, mode="edge").astype(np.int16)

    def shifted(down: int, across: int) -> NDArray[np.int16]:
        return padded[2 + down :, 2 + across :][: grey.shape[0], : grey.shape[1]]

    curvatures = [
        window(np.add, np.abs(shifted(y, x) + shifted(-y, -x) - 2 * shifted(0, 0)), 2)
        for y, x in ((0, 2), (2, 0), (2, 2), (2, -2))
    ]
    least: Plane = np.minimum.reduce(curvatures) / np.float32(25)
    return least


def spread(grey: Grey) -> Grey:
    """Of each pixel and its eight neighbours."""
    return np.asarray(window(np.maximum, grey, 1) - window(np.minimum, grey, 1))


def local_mean(plane: Plane, radius: int) -> Plane:
    return np.asarray(window(np.add, plane, radius) / (2 * radius + 1) ** 2, np.float32)


def window(combine: np.ufunc, plane: NDArray[Any], radius: int) -> NDArray[Any]:
    """Each pixel combined with the square around it. Importing SciPy would take longer."""
    padded, (height, width) = np.pad(plane, radius, mode="edge"), plane.shape
    rows = padded[:height].copy()
    for down in range(1, 2 * radius + 1):
        combine(rows, padded[down : down + height], out=rows)
    result = rows[:, :width].copy()
    for across in range(1, 2 * radius + 1):
        combine(result, rows[:, across : across + width], out=result)
    return result


BLANK, UNSURE, PLAIN, VARIED = range(4)
"""The textures. An edge is unsure, and so is a section that is out of focus."""

# Of the optical density within 50 um, as a share of its mean. Sections have 0.15 to 0.5.
_PLAIN_CONTRAST = 0.1
_FLAT_CONTRAST = 0.02
_SHARP = 1.2  # roughness over deviation: 1.4 in focus, and under 1 at a blur of 8 um
_STEP_PX = 4
_STRETCH, _TO_GLASS, _TO_EDGE = 8, 24, 3  # radii, in steps


def textures(stained: Mask, level: Grey, density: Plane, roughness: Plane) -> NDArray[np.uint8]:
    """From the green channel: its level, its optical density and the level's roughness."""
    mean = local_mean(density, 3)
    deviation = np.sqrt((local_mean(density**2, 3) - mean**2).clip(0))
    is_sharp = (roughness > _SHARP * deviation * level) | (deviation < _FLAT_CONTRAST * mean)
    sharp = np.where(deviation < _PLAIN_CONTRAST * mean, np.uint8(PLAIN), np.uint8(VARIED))
    return np.where(is_sharp, sharp, np.uint8(UNSURE)) * stained


def plain_strokes(texture: NDArray[np.uint8]) -> Mask:
    """None unless a section remains beside them, as some tissue is plain throughout."""
    steps = texture[::_STEP_PX, ::_STEP_PX]

    def share(kind: int, radius: int) -> Plane:
        return local_mean((steps == kind).astype(np.float32), radius)

    plain, varied, unsure = (share(kind, _STRETCH) for kind in (PLAIN, VARIED, UNSURE))
    core = (steps == PLAIN) & (plain > 4 * varied) & (plain > unsure / 2) & (plain > 0.05)
    if not core.any() or not ((varied > plain) & (varied > 0.05)).any():
        return np.zeros(texture.shape, bool)
    strokes = window(np.logical_or, core & (share(BLANK, _TO_GLASS) > 0.25), _TO_EDGE)
    return strokes.repeat(_STEP_PX, 0).repeat(_STEP_PX, 1)[: len(texture), : texture.shape[1]]


OVERVIEW_MPP = 7.0

_PIECE_PX, _MARGIN_PX = 384, 12
_USUAL_GLASS = (245, 245, 245)
# In levels of an 8-bit channel.
_GREY = 3
_SMOOTH = 1.0
_ROUGH = 2.0
_DIM_GLASS, _DARK = 200, 50


class _Colour(NamedTuple):
    green: Plane
    """How much of it is absorbed."""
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
    """How many more pixels look stained, but were taken for ink."""


def find_tissue(rgb: Pixels, each: Map = map) -> Tissue:
    """From an image at about `OVERVIEW_MPP`. `each` maps its pieces."""
    texture, glass = np.zeros(rgb.shape[:2], np.uint8), _glass(rgb)

    def fill(corner: tuple[int, int]) -> int:
        piece = Box(*corner, _PIECE_PX, _PIECE_PX)
        left, top = (max(0, start - _MARGIN_PX) for start in corner)
        around = Box(left, top, *(_PIECE_PX + 2 * _MARGIN_PX,) * 2)
        found = _classify(rgb[around.slices()], glass)
        texture[piece.slices()], ink = (each[piece.slices(around)] for each in found)
        return int(ink.sum())

    corners = itertools.product(*(range(0, rgb.shape[axis], _PIECE_PX) for axis in (1, 0)))
    ink = sum(each(fill, corners))
    mask = (texture != BLANK) & ~plain_strokes(texture)
    return Tissue(mask, int(ink + np.count_nonzero(texture) - np.count_nonzero(mask)))


def is_greyscale(rgb: Pixels) -> bool:
    """Whether the slide shows structure, but no colour at all."""
    has_colour = any((_chroma(band) > _GREY).any() for band in _bands(rgb))
    return not has_colour and any(_has_structure(band[..., 1]) for band in _bands(rgb))


def is_dark_field(rgb: Pixels) -> bool:
    """Whether the slide shows structure, but no white light: fluorescence has only its dyes'."""
    sample = rgb[::4, ::4]
    weakest = sample.min(axis=2)[sample.max(axis=2) > _DARK]
    if not weakest.size or np.percentile(weakest, 90) > _DARK:
        return False
    return any(_has_structure(band.max(axis=2)) for band in _bands(rgb))


def _bands(rgb: Pixels) -> list[Pixels]:
    return [rgb[top : top + _PIECE_PX] for top in range(0, len(rgb), _PIECE_PX)]


def _has_structure(grey: Grey) -> bool:
    """Whether nine tenths of some 0.1 mm square have texture, which dust and scratches do not."""
    textured = (local_roughness(grey) > 2 * _ROUGH) & (spread(grey) > _GREY)
    return bool((local_mean(np.pad(textured, 1).astype(np.float32), 7) > 0.9).any())


def _glass(rgb: Pixels) -> NDArray[np.float32]:
    """The median of the even, light, nearly grey places. Pure white was never scanned."""
    step = max(1, max(rgb.shape) // 256)
    height, width = (max(0, side - 4) for side in rgb.shape[:2])
    around = np.array(
        [rgb[y : y + height : step, x : x + width : step] for y in (0, 2, 4) for x in (0, 2, 4)]
    )
    is_even = _every(np.ptp(around, axis=0) <= _GREY)
    even, rough = around[4][is_even], around[4][~is_even]
    blank = _every(even == 255)
    candidates = [_every(even > 150) & (_chroma(even) < 35)]
    if len(rough):  # dim or strongly tinted glass is known by being lighter than what lies on it
        lighter = _every(even >= np.percentile(rough, 75, axis=0) - _GREY)
        pale = _chroma(even) < 0.32 * even.max(axis=1)
        candidates.append(lighter & pale & _every(even > _DARK))
    for chosen in candidates:
        if len(glass := even[chosen & ~blank]) > max(0.01 * is_even.size, blank.sum() / 8):
            return np.asarray(np.median(glass, axis=0), np.float32)
    return np.array(_USUAL_GLASS, np.float32)


def _classify(rgb: Pixels, glass: NDArray[np.float32]) -> tuple[NDArray[np.uint8], Mask]:
    """The texture of what may be tissue, and what looks stained but is ink."""
    colour = _Colour.of(rgb, glass)
    green, reddish, bluish = colour
    stain = (np.maximum(reddish, 0) + bluish) / 2
    # Grey things, such as a coverslip's edge, have faint fringes of colour.
    stained = (stain > 0.016 + 0.08 * np.maximum(green, 0)) & (reddish > -0.03 - 0.6 * bluish)
    brown = (reddish > 0.25 * green) & (reddish < 0.7 * green) & (green > 0.1)
    brown &= (bluish < 0) & (bluish > -1.5 * reddish)  # an immunostain's DAB
    stained |= brown
    if not stained.any():
        return stained.view(np.uint8), stained
    gain = max(1, _DIM_GLASS / glass[1])  # a dim lamp weakens the texture too
    measured = local_roughness(rgb[..., 1])
    roughness = measured * gain
    stained &= (stain > 0.1) | brown | (roughness > _ROUGH)  # uneven glass is tinted, but smooth
    # Colloid and oedema are as smooth as ink, but they are a pale, bluish pink.
    eosin = (green < 0.6) & (bluish > 0.4 * reddish) & (bluish < 0.9 * reddish)
    smooth = stained & ~eosin & (roughness < _SMOOTH * (1 + green.clip(0, 1.2)))
    # A narrow stroke has no room for that measure, but its middle is flat.
    flat = stained & ~eosin & (green > 0.3) & (spread(rgb[..., 1]) * gain <= _GREY)
    ink = stained & (_ink(colour, smooth) | _patches(flat, 4, of_25=11))
    return textures(stained & ~ink, rgb[..., 1], green, measured), ink


def _ink(colour: _Colour, smooth: Mask) -> Mask:
    black = colour.green - np.maximum(colour.reddish, colour.bluish) > 1.15
    green, reddish, bluish = (local_mean(plane, 2) for plane in colour)
    cold = reddish < -0.15 - 0.6 * bluish.clip(0, 0.4)
    cold |= (reddish < 0.05) & (bluish > 1) & (bluish > 0.65 * green)  # purer than haematoxylin
    # Red ink absorbs more blue than eosin does and, on bare glass, hardly any red.
    thin_red = (reddish > 0.05) & (bluish < 0.335 * reddish) & (reddish > 0.82 * green)
    thick_red = (reddish > 0.5) & (bluish < np.where(reddish > 1.1, 0.45, 0.25) * reddish)
    return (
        _patches(black, 1)  # no further: a section may touch a black surround
        | _patches(cold | thin_red | thick_red, 2)
        | _patches(cold, 6) & (colour.reddish < 0)  # its pale edge looks like haematoxylin
        | _patches(smooth, 6)  # an edge is rough, as far as that measure reaches
    )


def _patches(mask: Mask, growth: int, of_25: int = 17) -> Mask:
    """Grown by some pixels, and without its specks, which are red cells, nuclei and carbon."""
    if not mask.any():
        return mask
    core = window(np.add, mask.view(np.uint8), 2) >= of_25
    return window(np.logical_or, core, growth) if core.any() else core


def _every(channels: Mask) -> Mask:
    return channels[..., 0] & channels[..., 1] & channels[..., 2]


def _chroma(rgb: Pixels) -> Grey:
    red, green, blue = np.moveaxis(rgb, -1, 0)
    lightest = np.maximum(np.maximum(red, green), blue)
    return np.asarray(lightest - np.minimum(np.minimum(red, green), blue))
