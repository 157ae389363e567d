"""Tiles made in code, on which low precision is compared with float32 on the user's machine."""

import numpy as np
from PIL import Image

from histonote.slides.encoders.encoder import Features, Tiles

MIN_COSINE = 0.99
# Optical densities in red, green and blue (Ruifrok and Johnston, 2001).
_HAEMATOXYLIN, _EOSIN = np.array([0.65, 0.70, 0.29]), np.array([0.07, 0.99, 0.11])


def made_tiles(side: int) -> Tiles:
    """Four tiles of dark blobs on pink strands, from faint and sparse to dark and crowded."""
    generator = np.random.RandomState(0)  # unlike a Generator's, its numbers never change

    def noise(grain_px: int) -> Features:
        cells = generator.standard_normal((side // grain_px + 1,) * 2).astype(np.float32)
        return np.asarray(Image.fromarray(cells).resize((side, side), Image.Resampling.BICUBIC))

    tiles = []
    for strength in (0.6, 0.9, 1.2, 1.6):
        nuclei = np.clip(4 * (noise(9) + strength - 2), 0, 1) * (1.5 + 0.3 * noise(2))
        strands = np.clip(0.6 + 0.3 * noise(30) + 0.25 * noise(4), 0, None)
        density = nuclei[..., None] * _HAEMATOXYLIN + strands[..., None] * _EOSIN
        tiles.append(240 * np.exp(-strength * density))
    return np.array(np.clip(tiles, 0, 255), np.uint8)


def cosine(first: Features, second: Features) -> Features:
    """Row by row. NaN where either is all zeros or not finite."""
    with np.errstate(all="ignore"):
        lengths = np.linalg.norm(first, axis=1) * np.linalg.norm(second, axis=1)
        values: Features = (first * second).sum(axis=1) / lengths
    return values
