"""Decoding the JPEG chunks of TIFF and DICOM files, at their full size or a reduced one."""

from collections.abc import Callable, Sequence

import simplejpeg

from histonote.slides.formats.colour import holds_ycbcr
from histonote.slides.formats.source import Decode, Pixels, Size

REDUCTIONS = (1, 2, 4, 8)
_START = b"\xff\xd8"
# The byte that follows says whether the stream holds RGB (0) or YCbCr (1).
_ADOBE_MARKER = b"\xff\xee\x00\x0eAdobe\x00\x64\x00\x00\x00\x00"


def decoder(
    stored: Callable[[int], bytes],
    chunk: Size,
    trials: Sequence[int],
    tables: bytes | None,
    tagged_rgb: bool,
) -> Decode | None:
    """Return a decoder for the chunks that `stored` reads, or None if they are no 8-bit colour.

    The chunks with the indices in `trials` show which colour space the streams hold. `tables` are
    those that the container keeps apart, and `tagged_rgb` is its claim about the colour space.
    """

    def start(is_ycbcr: bool) -> bytes:
        return _START + _ADOBE_MARKER + bytes([is_ycbcr]) + _body(tables or _START)[:-2]

    streams = [stored(index) for index in trials]
    streams = [each for each in streams if decode(start(False), each, chunk, 8) is not None]
    if not streams:
        return None
    subsampling = simplejpeg.decode_jpeg_header(start(True) + _body(streams[0]))[3]
    is_jfif = streams[0][6:10] == b"JFIF"  # which should mean YCbCr
    unconverted = (decode(start(False), stream, chunk, 1) for stream in streams)
    header = start(subsampling != "444" or holds_ycbcr(unconverted, is_jfif or not tagged_rgb))
    return lambda index, reduction: decode(header, stored(index), chunk, reduction)


def decode(header: bytes, data: bytes, chunk: Size, reduction: int) -> Pixels | None:
    """Return None for any fault, even one that libjpeg would pass with wrong pixels."""
    if not data.startswith(_START):
        return None
    stream = header + _body(data)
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


def _body(stream: bytes) -> bytes:
    """Drop the start and the application markers, which would overrule our colour space."""
    at = len(_START)
    while b"\xff\xe0" <= stream[at : at + 2] <= b"\xff\xef":
        at += 2 + int.from_bytes(stream[at + 2 : at + 4])
    return stream[at:]
