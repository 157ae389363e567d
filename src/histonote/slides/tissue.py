"""Which pixels of a slide's overview are tissue.

Haematoxylin and eosin both absorb green, so tissue is where green lies below red and blue. Red
and purple ink do that too; red differs in hue, and every ink is smoother than a section. The
rules are absolute and local: unlike Otsu's threshold they need no glass on the slide, and keep a
tiny biopsy. Colours are optical densities, relative to the slide's own glass.
"""

import itertools
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from histonote.slides import filters, strokes
from histonote.slides.filters import Grey, Mask, Plane
from histonote.slides.formats.source import Box, Pixels
from histonote.slides.reader import Map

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
    mask = (texture != strokes.BLANK) & ~strokes.plain_strokes(texture)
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
    textured = (filters.roughness(grey) > 2 * _ROUGH) & (filters.spread(grey) > _GREY)
    return bool((filters.mean(np.pad(textured, 1).astype(np.float32), 7) > 0.9).any())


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
    measured = filters.roughness(rgb[..., 1])
    roughness = measured * gain
    stained &= (stain > 0.1) | brown | (roughness > _ROUGH)  # uneven glass is tinted, but smooth
    # Colloid and oedema are as smooth as ink, but they are a pale, bluish pink.
    eosin = (green < 0.6) & (bluish > 0.4 * reddish) & (bluish < 0.9 * reddish)
    smooth = stained & ~eosin & (roughness < _SMOOTH * (1 + green.clip(0, 1.2)))
    # A narrow stroke has no room for that measure, but its middle is flat.
    flat = stained & ~eosin & (green > 0.3) & (filters.spread(rgb[..., 1]) * gain <= _GREY)
    ink = stained & (_ink(colour, smooth) | _patches(flat, 4, of_25=11))
    return strokes.textures(stained & ~ink, rgb[..., 1], green, measured), ink


def _ink(colour: _Colour, smooth: Mask) -> Mask:
    black = colour.green - np.maximum(colour.reddish, colour.bluish) > 1.15
    green, reddish, bluish = (filters.mean(plane, 2) for plane in colour)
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
    core = filters.window(np.add, mask.view(np.uint8), 2) >= of_25
    return filters.window(np.logical_or, core, growth) if core.any() else core


def _every(channels: Mask) -> Mask:
    return channels[..., 0] & channels[..., 1] & channels[..., 2]


def _chroma(rgb: Pixels) -> Grey:
    red, green, blue = np.moveaxis(rgb, -1, 0)
    lightest = np.maximum(np.maximum(red, green), blue)
    return np.asarray(lightest - np.minimum(np.minimum(red, green), blue))
