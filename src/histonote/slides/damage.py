"""Telling an empty or truncated slide from one in a format that OpenSlide does not read.

OpenSlide gives one error for all of them, and it opens a truncated TIFF whose directories come
first, failing only at the tiles that are gone.
"""

import logging
import struct
from pathlib import Path

import numpy as np
import openslide
import tifffile

from histonote.slides.status import SlideError

_TIFF_SIGNATURES = (b"II*\x00", b"MM\x00*", b"II+\x00", b"MM\x00+")
_COPY = "copy it again from its source"
_CONVERT = "convert it to a tiled pyramid TIFF with JPEG compression"

# tifffile logs each fault that it steps over; ours is the one message that a user needs.
logging.getLogger("tifffile").addHandler(logging.NullHandler())


def check_whole(path: Path) -> None:
    """Raise if the file is empty, or is a TIFF that points beyond its own end."""
    size = path.stat().st_size
    if size == 0:
        raise SlideError(path, "the file is empty", _COPY)
    if _is_tiff(path) and _is_cut_short(path, size):
        raise SlideError(path, "the file is damaged: it is truncated (cut short)", _COPY)


def explain_refusal(path: Path, error: openslide.OpenSlideError) -> SlideError:
    """Why OpenSlide would not open a file that passed `check_whole`."""
    if not isinstance(error, openslide.OpenSlideUnsupportedFormatError):
        reason = str(error).replace(f"Reading {path.absolute()}: ", "")
        remedy = _CONVERT if "Unsupported" in reason else _COPY
        return SlideError(path, f"OpenSlide cannot read it ({reason})", remedy)
    if _is_tiff(path):
        cause = "is a TIFF that OpenSlide cannot read (untiled, or damaged)"
        return SlideError(path, cause, f"{_CONVERT}, or {_COPY}")
    cause = "is damaged, or is no slide that OpenSlide reads"
    return SlideError(path, cause, f"{_COPY}, or {_CONVERT}")


def _is_tiff(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4) in _TIFF_SIGNATURES


def _is_cut_short(path: Path, size: int) -> bool:
    try:
        with tifffile.TiffFile(path) as tiff:
            for page in tiff.pages:
                lengths = np.array(page.databytecounts, np.uint64)
                ends = np.array(page.dataoffsets, np.uint64) + lengths
                if (ends[lengths > 0] > size).any():
                    return True
            if not tiff.pages:
                return True
            # The last directory that could be read must say that no other follows.
            tiff.filehandle.seek(tiff.pages.next_page_offset or 0)
            link = tiff.filehandle.read(tiff.tiff.offsetsize)
            return bool(struct.unpack(tiff.tiff.offsetformat, link)[0] >= size)
    except struct.error:
        return True
    except Exception:  # a vendor's oddity is not proof of damage, so OpenSlide decides
        return False
