"""Telling an empty or truncated slide from one in a format that OpenSlide does not read.

OpenSlide gives one error for all of them, and it opens a truncated TIFF whose directories come
first, failing only at the tiles that are gone.
"""

import itertools
import logging
import struct
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import openslide
import tifffile

from histonote.slides.formats.source import CONVERT, RECOPY
from histonote.slides.status import SlideError

MAX_TIFF_PAGES = 5_000
_TIFF_SIGNATURES = (b"II*\x00", b"MM\x00*", b"II+\x00", b"MM\x00+")

# tifffile logs each fault that it steps over; ours is the one message that a user needs.
logging.getLogger("tifffile").addHandler(logging.NullHandler())


def check_whole(path: Path) -> None:
    """Raise if the file is empty, or is a TIFF that points beyond its own end."""
    size = path.stat().st_size
    if size == 0:
        raise SlideError(path, "the file is damaged: it is empty", RECOPY)
    # NDPI bends TIFF's rules. Its directories come last, and OpenSlide knows it only by them.
    is_regular = is_tiff(path) and openslide.OpenSlide.detect_format(path) != "hamamatsu"
    if is_regular and _is_cut_short(path, size):
        raise truncated(path)


def truncated(path: Path) -> SlideError:
    return SlideError(path, "the file is damaged: it is truncated (cut short)", RECOPY)


def explain_refusal(path: Path, error: openslide.OpenSlideError) -> SlideError:
    """Why OpenSlide would not open a file that passed `check_whole`."""
    if not isinstance(error, openslide.OpenSlideUnsupportedFormatError):
        reason = str(error).replace(f"Reading {path.absolute()}: ", "")
        remedy = CONVERT if "Unsupported" in reason else RECOPY
        return SlideError(path, f"OpenSlide cannot read it ({reason})", remedy)
    if path.suffix.lower() == ".mrxs" and not (path.with_suffix("") / "Slidedat.ini").exists():
        return SlideError(path, "its folder of data is missing", f"copy {path.stem}/ beside it")
    cause = "is damaged, or is in no format that can be read"
    return SlideError(path, cause, f"{RECOPY}, or {CONVERT}")


def is_tiff(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4) in _TIFF_SIGNATURES


def parse_tiff(path: Path) -> tifffile.TiffFile:
    return tifffile.TiffFile(path, is_ndpi=False)  # or it would go by the file's extension


def _is_cut_short(path: Path, size: int) -> bool:
    try:
        with parse_tiff(path) as tiff:
            pages = _directories(path, tiff.pages, 0)
            for page in list(pages):  # OME-TIFF keeps its pyramid in directories below a page
                if any(offset >= size for offset in page.subifds or ()):
                    return True
                pages += _directories(path, page.pages or (), len(pages))
            return not pages or any(end > size for page in pages for end in _ends(page))
    except SlideError:
        raise
    except struct.error:
        return True
    except Exception:  # a vendor's oddity is not proof of damage, so OpenSlide decides
        return False


def _directories(path: Path, chain: Iterable[Any], before: int) -> list[tifffile.TiffPage]:
    """The chain may run in a circle, which tifffile follows without end when it is iterated."""
    pages = [page.aspage() for page in itertools.islice(chain, MAX_TIFF_PAGES + 1 - before)]
    if before + len(pages) > MAX_TIFF_PAGES:
        cause = f"is damaged, or has over {MAX_TIFF_PAGES:,} pages"
        raise SlideError(path, cause, f"{RECOPY}, or save the one image by itself")
    return pages


def _ends(page: tifffile.TiffPage) -> Iterator[int]:
    """Where all that a directory points to ends. It is read raw, as tifffile drops broken tags."""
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
        # A download that stopped may have its full length, and zeros for what never came.
        yield following if any(file.read(layout.tagnosize)) else file.size + 1
    tiles = zip(page.dataoffsets, page.databytecounts, strict=False)
    yield max((offset + length for offset, length in tiles if length), default=0)
