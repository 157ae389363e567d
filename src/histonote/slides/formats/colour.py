"""Colour spaces: telling YCbCr from RGB by the pixels themselves, and embedded ICC profiles."""

import io
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageCms

from histonote.slides.formats.source import Pixels

# From Y, Cb - 128 and Cr - 128 to red, green and blue, as JFIF defines it.
_TO_RGB = np.array([[1, 0, 1.402], [1, -0.344, -0.714], [1, 1.772, 0]], np.float32)
_OVERSHOOT = 20  # how far lossy compression can push a colour outside the RGB cube
_MIN_DEVIATION = 2


def holds_ycbcr(chunks: Iterable[NDArray[Any] | None], declared: bool) -> bool:
    """Whether chunks that were decoded without any colour conversion hold YCbCr and not RGB.

    Tags cannot settle this. Aperio gives the TIFF compression code 33003 to YCbCr and Bio-Formats
    gives it to RGB; Bio-Formats gives 33004 to RGB and libvips gives it to YCbCr; and converters
    copy JPEG frames into DICOM under either name. The pixels can: true YCbCr converts to colours
    inside the RGB cube, and light RGB does not. Also, in RGB all three samples darken together.
    Where the pixels do not tell, the `declared` answer stands.
    """
    parts = [chunk[::3, ::3].reshape(-1, 3) for chunk in chunks if chunk is not None]
    samples = np.concatenate([np.empty((0, 3), np.float32), *parts], dtype=np.float32)
    samples = samples[samples.max(axis=1) > _OVERSHOOT]  # black pads the chunks at the edges
    if not len(samples):
        return declared
    rgb = (samples - np.array([0, 128, 128], np.float32)) @ _TO_RGB.T
    if (np.abs(rgb - 127.5) > 127.5 + _OVERSHOOT).any(axis=1).mean() > 0.1:
        return False
    first, *others = (samples - samples.mean(axis=0)).T
    follows_first = max((first * other).mean() for other in others) > 0.3 * first.var()
    return declared or bool(first.std() >= _MIN_DEVIATION and not follows_first)


def from_ycbcr(samples: NDArray[Any]) -> Pixels:
    image = Image.frombytes("YCbCr", samples.shape[1::-1], samples.tobytes())
    return np.asarray(image.convert("RGB"))


def to_srgb(profile: bytes) -> Callable[[Pixels], Pixels] | None:
    """Return the conversion that an ICC profile describes, or None if it changes nothing.

    Raises `ValueError` if the profile is damaged or is not for RGB.
    """
    try:
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        intent = ImageCms.Intent(ImageCms.getDefaultIntent(source))
        transform = ImageCms.buildTransform(
            source, ImageCms.createProfile("sRGB"), "RGB", "RGB", intent, ImageCms.Flags.NOCACHE
        )  # without its cache, several threads may use one transform
    except (ImageCms.PyCMSError, OSError) as error:
        raise ValueError("no usable profile") from error

    def convert(pixels: Pixels) -> Pixels:
        return np.asarray(transform.apply(Image.fromarray(pixels)))

    usual = np.array([[(240, 240, 240), (225, 160, 200), (200, 80, 140), (90, 50, 140)]], np.uint8)
    return convert if np.abs(convert(usual) - usual.astype(int)).max() > 2 else None
