"""Choosing a file's reader by its content.

Our readers are the quicker, so they come first. OpenSlide takes the formats that they do not know,
and any file of which it shows one tile otherwise than they do.
"""

from pathlib import Path

import numpy as np
import openslide

from histonote.slides.formats.chunks import Store
from histonote.slides.formats.damage import check_whole, explain_refusal, is_tiff
from histonote.slides.formats.dicom import is_dicom, open_dicom
from histonote.slides.formats.picture import open_picture
from histonote.slides.formats.source import CONVERT, RECOPY, Source
from histonote.slides.formats.tiff import open_tiff
from histonote.slides.formats.vendors import open_vendor
from histonote.slides.status import SlideError

_PLAIN_TIFF = (None, "aperio", "generic-tiff")
# Mean, in levels of a channel. Right decoders differ by rounding, and a wrong colour space by 50.
_MAX_DIFFERENCE = 3


def open_source(path: Path, store: Store) -> Source:
    check_whole(path)
    own = _open_own(path, store)
    if isinstance(own, Source) and not own.probe:
        return own
    try:
        vendor = open_vendor(path, store)
    except openslide.OpenSlideError as error:
        if isinstance(own, Source):
            return own
        raise own or explain_refusal(path, error) from error
    return own if isinstance(own, Source) and _agree(own, vendor) else vendor


def _open_own(path: Path, store: Store) -> Source | SlideError | None:
    """An error is returned, not raised, if OpenSlide may still read the file."""
    if is_dicom(path):
        return open_dicom(path, store)
    if not is_tiff(path):
        return open_picture(path)
    if openslide.OpenSlide.detect_format(path) not in _PLAIN_TIFF:
        return None
    try:
        return open_tiff(path, store)
    except NotImplementedError as error:
        return SlideError(path, f"is a TIFF with {error}, which cannot be read", CONVERT)
    except (SlideError, OSError):
        raise
    except Exception:  # a damaged directory can fail anywhere in tifffile
        return SlideError(path, "is a damaged TIFF", RECOPY)


def _agree(own: Source, vendor: Source) -> bool:
    if own.size != vendor.size or own.probe is None:
        return True  # OpenSlide took another of the file's images for the slide
    ours, theirs = (source.levels[0].read(own.probe) for source in (own, vendor))
    difference = np.abs(ours.pixels.astype(np.int16) - theirs.pixels).mean()
    return bool(theirs.holes) or (not ours.holes and difference <= _MAX_DIFFERENCE)
