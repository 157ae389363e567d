"""Finding that a slide file is empty or truncated, before any of it is decoded.

OpenSlide gives one error for every kind of bad file. It also opens a truncated TIFF whose
directories come first, and fails only on reaching the missing chunks.
"""

import logging
import struct
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import openslide
import tifffile

from histonote.slides.formats.source import RECOPY
from histonote.slides.status import SlideError

_TIFF_SIGNATURES = (b"II*\x00", b"MM\x00*", b"II+\x00", b"MM\x00+")

# tifffile logs each fault that it tolerates. Our one message tells a user more.
logging.getLogger("tifffile").addHandler(logging.NullHandler())


def check_complete(path: Path) -> None:
    """Raise if the file is empty, or is a TIFF that points beyond its own end."""
    size = path.stat().st_size
    if size == 0:
        raise SlideError(path, "the file is damaged: it is empty", RECOPY)
    # NDPI breaks TIFF's rules. Its directories come last, so one that OpenSlide detects is whole.
    is_regular = is_tiff(path) and openslide.OpenSlide.detect_format(path) != "hamamatsu"
    if is_regular and _is_truncated(path, size):
        raise truncated(path)


def truncated(path: Path) -> SlideError:
    return SlideError(path, "the file is damaged: it is truncated (cut short)", RECOPY)


def is_tiff(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4) in _TIFF_SIGNATURES


def parse_tiff(path: Path) -> tifffile.TiffFile:
    return tifffile.TiffFile(path, is_ndpi=False)  # or tifffile would go by the file's extension


def _is_truncated(path: Path, size: int) -> bool:
    try:
        with parse_tiff(path) as tiff:
            pages = [page.aspage() for page in tiff.pages[:]]
            for page in list(pages):  # OME-TIFF keeps its pyramid in directories below a page
                if any(offset >= size for offset in page.subifds or ()):
                    return True
                pages += [each.aspage() for each in page.pages or ()]
            return not pages or any(end > size for page in pages for end in _data_ends(page))
    except struct.error:
        return True
    except Exception:  # a vendor's oddity is no proof of damage, so OpenSlide decides
        return False


def _data_ends(page: tifffile.TiffPage) -> Iterator[int]:
    """Yield the end of all that a directory points to. tifffile drops broken tags, so read raw."""
    file, layout = page.parent.filehandle, page.parent.tiff
    file.seek(page.offset)
    (tags,) = struct.unpack(layout.tagnoformat, file.read(layout.tagnosize))
    for _ in range(tags):
        _, kind, count, value = struct.unpack(layout.tagheaderformat, file.read(layout.tagsize))
        length = count * struct.calcsize(tifffile.TIFF.DATA_FORMATS.get(kind, ""))
        if length > len(value):
            yield int.from_bytes(value, "little" if layout.byteorder == "<" else "big") + length
    if following := struct.unpack(layout.offsetformat, file.read(layout.offsetsize))[0]:
        file.seek(min(following, file.size))
        # An interrupted download may have its full length, with zeros for what never arrived.
        yield following if any(file.read(layout.tagnosize)) else file.size + 1
    count = min(len(page.dataoffsets), len(page.databytecounts))
    offsets, lengths = (
        np.array(each[:count], float) for each in (page.dataoffsets, page.databytecounts)
    )
    yield int((offsets + lengths).max(initial=0, where=lengths > 0))
