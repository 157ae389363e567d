"""One module for each kind of slide file, and the choice among them.

Our own readers are the fastest, so they are tried first. OpenSlide reads the other formats.
"""

from pathlib import Path

import openslide

from histonote.slides.formats.czi import is_czi, open_czi
from histonote.slides.formats.damage import check_complete, is_tiff, parse_tiff
from histonote.slides.formats.dicom import is_dicom, open_dicom
from histonote.slides.formats.leica import open_leica
from histonote.slides.formats.picture import open_picture
from histonote.slides.formats.source import CONVERT, RECOPY, Source, Store
from histonote.slides.formats.tiff import open_tiff
from histonote.slides.formats.vendors import explain_refusal, open_vendor
from histonote.slides.status import SlideError

_TIFF_READERS = {
    **dict.fromkeys((None, "aperio", "generic-tiff"), open_tiff),
    "leica": open_leica,
}
"""By OpenSlide's name for the format."""
_UNSUPPORTED = {
    ".isyntax": "Philips iSyntax",
    ".vsi": "Olympus VSI",  # itself a TIFF, but one that holds only a preview
    ".kfb": "KFBIO",
    ".sdpc": "Sqray SDPC",
}


def open_source(path: Path, store: Store) -> Source:
    if name := _UNSUPPORTED.get(path.suffix.lower()):
        raise SlideError(path, f"is in the {name} format, which cannot be read", CONVERT)
    check_complete(path)
    own = _open_own(path, store)
    if isinstance(own, Source):
        return own
    try:
        return open_vendor(path, store)
    except openslide.OpenSlideError as error:
        if is_czi(path):
            return open_czi(path, store)
        raise own or explain_refusal(path, error) from error


def _open_own(path: Path, store: Store) -> Source | SlideError | None:
    """Return the error, and do not raise it, if OpenSlide may still be able to read the file."""
    if path.suffix.lower() == ".mrxs":  # itself a JPEG preview; the slide is in a folder beside it
        return None
    if is_dicom(path):
        return open_dicom(path, store)
    if not is_tiff(path):
        return open_picture(path)
    if (reader := _TIFF_READERS.get(openslide.OpenSlide.detect_format(path))) is None:
        return None
    try:
        return reader(path, store.enter_context(parse_tiff(path)), store)
    except NotImplementedError as error:
        return SlideError(path, f"is a TIFF with {error}, which cannot be read", CONVERT)
    except (SlideError, OSError):
        raise
    except Exception:  # a damaged directory can fail anywhere in tifffile
        return SlideError(path, "is a damaged TIFF", RECOPY)
