"""Decoding the JPEG chunks of TIFF and DICOM files, at their full size or a reduced one."""

import simplejpeg

from histonote.slides.formats.source import Pixels, Size

REDUCTIONS = (1, 2, 4, 8)
_START = b"\xff\xd8"
# An Adobe marker with transform 0. Without it, decoders take Aperio's RGB for YCbCr.
_HOLDS_RGB = b"\xff\xee\x00\x0eAdobe\x00\x64\x00\x00\x00\x00\x00"


def header(tables: bytes | None, holds_rgb: bool) -> bytes:
    """Build the start of a JPEG stream from what the container stores apart from its chunks."""
    return _START + (_HOLDS_RGB if holds_rgb else b"") + (tables[2:-2] if tables else b"")


def is_jfif(data: bytes) -> bool:
    """A JFIF stream holds YCbCr, whatever its container says."""
    return data[6:10] == b"JFIF"


def decode(start: bytes, data: bytes, chunk: Size, reduction: int) -> Pixels | None:
    """Return None for any fault, even one that libjpeg would pass with wrong pixels."""
    if not data.startswith(_START):
        return None
    stream = start + data[2:]
    try:
        height, width, *_ = simplejpeg.decode_jpeg_header(stream)
        if width > chunk[0] or height > chunk[1]:
            return None
        pixels: Pixels = simplejpeg.decode_jpeg(
            stream, min_width=-(-width // reduction), min_height=-(-height // reduction)
        )
    except (KeyError, ValueError):
        return None
    return pixels
