"""Synthetic slides for the demo: a drawn texture for each subtype and growth pattern."""

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np
import tifffile
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFilter

from histonote.io.storage import atomic_path

_MPP, _TILE_PX = 0.5, 224
_WIDTH, _HEIGHT, _SPARE_PX = 2240, 1792, 448
_GLASS, _STROMA, _NUCLEUS = (243, 243, 243), (232, 170, 205), (75, 45, 130)
_CYTOPLASM, _KERATIN = (175, 115, 185), (225, 95, 140)

_Pen = ImageDraw.ImageDraw
_Motif = Callable[[_Pen, float, float, float], None]


def _disc(pen: _Pen, x: float, y: float, radius: float, colour: tuple[int, int, int]) -> None:
    pen.ellipse((x - radius, y - radius, x + radius, y + radius), fill=colour)


def _ring_of_nuclei(pen: _Pen, x: float, y: float, radius: float, count: int) -> None:
    for angle in np.linspace(0, math.tau, count, endpoint=False):
        _disc(pen, x + radius * math.cos(angle), y + radius * math.sin(angle), 4, _NUCLEUS)


def _air_space(pen: _Pen, x: float, y: float, size: float) -> None:
    _disc(pen, x, y, size * 0.42, _GLASS)


def _pearl(pen: _Pen, x: float, y: float, size: float) -> None:
    for step in range(6):
        _disc(pen, x, y, size * (0.5 - 0.08 * step), _STROMA if step % 2 else _KERATIN)


def _gland(pen: _Pen, x: float, y: float, size: float) -> None:
    _disc(pen, x, y, size * 0.45, _CYTOPLASM)
    _disc(pen, x, y, size * 0.2, _GLASS)
    _ring_of_nuclei(pen, x, y, size * 0.35, 10)


def _lined_air_space(pen: _Pen, x: float, y: float, size: float) -> None:
    _air_space(pen, x, y, size)
    _ring_of_nuclei(pen, x, y, size * 0.42, 26)


def _tuft(pen: _Pen, x: float, y: float, size: float) -> None:
    _disc(pen, x, y, size * 0.6, _GLASS)
    _disc(pen, x, y, size * 0.33, _CYTOPLASM)
    _ring_of_nuclei(pen, x, y, size * 0.2, 4)


def _frond(pen: _Pen, x: float, y: float, size: float) -> None:
    for width, colour in ((44, _GLASS), (28, _NUCLEUS), (14, _KERATIN)):
        pen.line((x, y - size * 0.6, x, y + size * 0.6), fill=colour, width=width)


def _sheet_cell(pen: _Pen, x: float, y: float, size: float) -> None:
    _disc(pen, x, y, size * 0.7, _CYTOPLASM)
    _disc(pen, x, y, size * 0.3, _NUCLEUS)


_TEXTURES: dict[str, tuple[_Motif, int]] = {  # a motif, and its spacing in pixels
    "benign": (_air_space, 75),
    "lusc": (_pearl, 75),
    "acinar": (_gland, 56),
    "lepidic": (_lined_air_space, 112),
    "micropapillary": (_tuft, 38),
    "papillary": (_frond, 56),
    "solid": (_sheet_cell, 19),
}


@functools.cache
def _sheet(texture: str) -> Image.Image:
    """Larger than a slide, so that each slide can show another part."""
    rng = np.random.default_rng(list(_TEXTURES).index(texture))
    image = Image.new("RGB", (_WIDTH + _SPARE_PX, _HEIGHT + _SPARE_PX), _STROMA)
    pen = ImageDraw.Draw(image)
    motif, spacing = _TEXTURES[texture]
    for column, row in np.ndindex(*(math.ceil(side / spacing) for side in image.size)):
        x, y = (np.array([column, row]) + rng.uniform(0.35, 0.65, 2)) * spacing
        motif(pen, x, y, spacing * rng.uniform(0.85, 1.05))
    return image.filter(ImageFilter.BoxBlur(1))


def _outline(centre: NDArray[np.float64], size: float, rng: np.random.Generator) -> Image.Image:
    """The mask of an uneven oval. `centre` and `size` are shares of the slide."""
    angles = np.linspace(0, math.tau, 120)
    waves = sum(np.sin(count * angles + rng.uniform(0, math.tau)) / count for count in (2, 3, 5, 9))
    points = centre + (size / 2 * (1 + 0.1 * waves) * np.array([np.cos(angles), np.sin(angles)])).T
    mask = Image.new("1", (_WIDTH, _HEIGHT))
    ImageDraw.Draw(mask).polygon((points * mask.size).ravel().tolist(), fill=1)
    return mask


def _layout(tumour: Sequence[str], rng: np.random.Generator) -> list[tuple[str, Image.Image]]:
    """Benign tissue and up to two `tumour` textures, larger first, each with its mask."""
    middle, aside = np.full(2, 0.5), rng.choice([-1, 1], 2) * rng.uniform([0.6, 0.2], [1, 0.6])
    places = [(middle, 0.92), (middle + 0.11 * aside, 0.58), (middle - 0.2 * aside, 0.36)]
    pairs = zip(["benign", *tumour], places, strict=False)
    return [(texture, _outline(*place, rng)) for texture, place in pairs]


def pure_tiles(tumour: Sequence[str], seed: int) -> Iterator[tuple[str, int, int]]:
    """Yield the texture and the centre of each tile of that slide which shows only one texture."""
    layout = _layout(tumour, np.random.default_rng(seed))
    shown = np.zeros((_HEIGHT, _WIDTH), np.uint8)
    for number, (_, mask) in enumerate(layout, start=1):
        shown[np.asarray(mask)] = number
    for y, x in itertools.product(range(0, _HEIGHT, _TILE_PX), range(0, _WIDTH, _TILE_PX)):
        tile = shown[y : y + _TILE_PX, x : x + _TILE_PX]
        if tile.min() == tile.max() > 0:
            yield layout[tile.min() - 1][0], x + _TILE_PX // 2, y + _TILE_PX // 2


def draw_slide(path: Path, tumour: Sequence[str], seed: int) -> None:
    """Write a pyramid of benign tissue on glass, with up to two `tumour` textures, larger first."""
    rng, image = np.random.default_rng(seed), Image.new("RGB", (_WIDTH, _HEIGHT), _GLASS)
    for texture, mask in _layout(tumour, rng):
        left, top = rng.integers(_SPARE_PX, size=2).tolist()
        image.paste(_sheet(texture).crop((left, top, left + _WIDTH, top + _HEIGHT)), mask=mask)
    stain = rng.uniform(0.92, 1.08)
    image = image.point(lambda value: round(255 - stain * (255 - value)))
    with atomic_path(path) as temporary, tifffile.TiffWriter(temporary) as writer:
        for downsample in (1, 4):
            writer.write(
                np.asarray(image.reduce(downsample)),
                tile=(256, 256),
                compression="jpeg",
                photometric="rgb",
                subfiletype=int(downsample > 1),
                resolution=2 * (1e4 / (_MPP * downsample),),
                resolutionunit="CENTIMETER",
                metadata=None,
            )
