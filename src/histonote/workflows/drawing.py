"""Cartoon slides for the demo. Each label has a texture of its own; none is real histology."""

import math
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import tifffile
from PIL import Image, ImageDraw, ImageFilter

from histonote.files import atomic_path

_MPP, _TILE_PX = 0.5, 224
_COLUMNS, _ROWS = 4, 4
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


def _tile(texture: str, rng: np.random.Generator) -> Image.Image:
    image = Image.new("RGB", (_TILE_PX, _TILE_PX), _STROMA)
    pen = ImageDraw.Draw(image)
    motif, spacing = _TEXTURES[texture]
    for row, column in np.ndindex(2 * (math.ceil(_TILE_PX / spacing),)):
        x, y = (np.array([column, row]) + rng.uniform(0.35, 0.65, 2)) * spacing
        motif(pen, x, y, spacing * rng.uniform(0.85, 1.05))
    return image


def draw_slide(path: Path, textures: Sequence[str], rng: np.random.Generator) -> None:
    """Write a two-level pyramid: a strip of benign tissue, the `textures` beside it, and glass."""
    image = Image.new("RGB", (_COLUMNS * _TILE_PX, _ROWS * _TILE_PX), _GLASS)
    for index, (column, row) in enumerate(np.ndindex(_COLUMNS - 1, _ROWS - 1)):
        texture = "benign" if column == 0 else textures[index % len(textures)]
        image.paste(_tile(texture, rng), (column * _TILE_PX, row * _TILE_PX))
    stain = rng.uniform(0.92, 1.08)
    pixels = 255 - stain * (255 - np.asarray(image.filter(ImageFilter.GaussianBlur(1)), float))
    image = Image.fromarray(rng.normal(pixels, 2).clip(0, 255).astype(np.uint8))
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
