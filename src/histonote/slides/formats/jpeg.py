"""Decoding a slide's JPEG tiles, at full size or straight to a half, a quarter or an eighth."""

import simplejpeg

from histonote.slides.formats.source import Pixels

REDUCTIONS = (1, 2, 4, 8)
_START = b"\xff\xd8"
# An Adobe marker with transform 0. Without it, decoders take Aperio's RGB for YCbCr.
_HOLDS_RGB = b"\xff\xee\x00\x0eAdobe\x00\x64\x00\x00\x00\x00\x00"


def header(tables: bytes | None, holds_rgb: bool) -> bytes:
    """What a container keeps apart from its tiles, as the start of a JPEG stream."""
    return _START + (_HOLDS_RGB if holds_rgb else b"") + (tables[2:-2] if tables else b"")


def is_jfif(data: bytes) -> bool:
    """Whether the stream says that it holds YCbCr, which overrules its container."""
    return data[6:10] == b"JFIF"


def decode(start: bytes, data: bytes, chunk: tuple[int, int], reduction: int) -> Pixels | None:
    """None for any fault, even one that libjpeg would step over with wrong pixels."""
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
