"""Plain pictures, which have to be decoded whole."""

import warnings
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image, UnidentifiedImageError

from histonote.slides.formats.source import (
    CONVERT,
    MAX_WHOLE_PIXELS,
    RECOPY,
    Box,
    Patch,
    Source,
    on_white,
    positive,
    size_pair,
    white,
)
from histonote.slides.status import SlideError

# Never TIFF: Pillow would open a broken SVS too, and find only its first page.
FORMATS = ("PNG", "JPEG", "JPEG2000", "BMP", "WEBP")
_INCH_UM = 25400


@dataclass(frozen=True)
class _Level:
    image: Image.Image
    chunk: tuple[int, int] = (1, 1)
    downsample: tuple[float, float] = (1, 1)
    reduction: int = 1

    def read(self, box: Box) -> Patch:
        pixels = white(box.width, box.height)
        if part := box.overlap(Box(0, 0, *self.image.size)):
            piece = self.image.crop((part.x, part.y, part.x + part.width, part.y + part.height))
            if piece.mode.startswith("I;16"):  # Pillow's conversion would clip it to white
                piece = Image.fromarray((np.asarray(piece) >> 8).astype(np.uint8))
            pixels[part.slices(box)] = on_white(piece.convert("RGBA"))
        return Patch(pixels, [])


def load_picture(path: Path) -> Image.Image | None:
    """Return None if the file is in none of the `FORMATS`."""
    cause = f"has over {MAX_WHOLE_PIXELS // 10**6} megapixels, too many to decode in one piece"
    try:
        with (
            warnings.catch_warnings(action="ignore"),  # Pillow warns of a lower limit than ours
            path.open("rb") as file,
        ):
            image = Image.open(file, formats=FORMATS)
            if image.width * image.height > MAX_WHOLE_PIXELS:
                raise SlideError(path, cause, CONVERT)
            image.load()
    except UnidentifiedImageError:
        return None
    except Image.DecompressionBombError as error:
        raise SlideError(path, cause, CONVERT) from error
    except (OSError, SyntaxError, TypeError, ValueError) as error:
        raise SlideError(path, "the image is damaged or truncated", RECOPY) from error
    return image


def open_picture(path: Path) -> Source | None:
    if (image := load_picture(path)) is None:
        return None
    x, y = (dots and _INCH_UM / dots for dots in map(positive, image.info.get("dpi", (0, 0))))
    mpp, profile = size_pair(x, y), image.info.get("icc_profile")
    return Source(
        "picture", image.size, [_Level(image)], mpp, mpp_is_scanners=False, icc_profile=profile
    )
