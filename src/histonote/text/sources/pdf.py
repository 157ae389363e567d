"""The text layer of a PDF. There is no OCR here: a scan is refused, not read as an empty note."""

import contextlib
import logging
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from histonote.errors import InputError
from histonote.files import read_bytes
from histonote.text.sources.records import MAX_NOTE_CHARS, too_long

if TYPE_CHECKING:
    import pypdfium2

log = logging.getLogger(__name__)

MAX_PAGES = 2000
MAX_BYTES = 512 << 20
# A scanner or fax stamps a date or a page number on a page, and that is no text layer.
_STAMP_LETTERS = 60
# The share of a page that a picture covers if it is a scan of the page, and no logo or photograph.
_SCAN_COVERS = 0.6
_SPLIT = "split it into one file a report"


def read_pdf(path: Path) -> str:
    """The text of every page, with a form feed between pages."""
    import pypdfium2

    if path.stat().st_size > MAX_BYTES:
        cause = f"is larger than the {MAX_BYTES >> 20} MiB that a PDF may have"
        raise InputError(path, cause, _SPLIT)
    try:
        with contextlib.closing(pypdfium2.PdfDocument(read_bytes(path))) as document:
            pages = list(_pages(document, path))
    except pypdfium2.PdfiumError as error:
        if "password" in str(error).lower():
            raise InputError(path, "is locked by a password", "save a copy without one") from error
        raise InputError(path, "is no readable PDF", "export it again") from error

    text = "\f".join(page or "" for page in pages)
    if not text.strip():
        remedy = "run OCR on it first, as with ocrmypdf"
        raise InputError(path, "has no text layer, so it seems to be a scanned PDF", remedy)
    if scans := [str(number) for number, page in enumerate(pages, start=1) if page is None]:
        log.warning("%s: scanned pages are not read (%s); run OCR on it.", path, ", ".join(scans))
    return text


def _pages(document: "pypdfium2.PdfDocument", path: Path) -> Iterator[str | None]:
    if len(document) > MAX_PAGES:
        cause = f"has {len(document):,} pages, and the limit is {MAX_PAGES:,}"
        raise InputError(path, cause, _SPLIT)
    length = 0
    for text in map(_page_text, document):
        if (length := length + len(text or "")) > MAX_NOTE_CHARS:
            raise too_long(path)
        yield text


def _page_text(page: "pypdfium2.PdfPage") -> str | None:
    """None for a scan."""
    with contextlib.closing(page), contextlib.closing(page.get_textpage()) as layer:
        text: str = layer.get_text_bounded()
        if sum(map(str.isalpha, text)) < _STAMP_LETTERS and _is_picture(page):
            return None
    # PDFium joins a word that was broken at a line's end, and leaves a mark for the hyphen.
    return text.replace("\r\n", "\n").replace("\x02", "-\n").replace("\ufffe", "-\n")


def _is_picture(page: "pypdfium2.PdfPage") -> bool:
    import pypdfium2

    covered = 0.0
    for image in page.get_objects(filter=[pypdfium2.raw.FPDF_PAGEOBJ_IMAGE]):
        left, bottom, right, top = image.get_bounds()
        covered += (right - left) * (top - bottom)
    return bool(covered > _SCAN_COVERS * page.get_width() * page.get_height())
