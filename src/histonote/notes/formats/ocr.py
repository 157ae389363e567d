"""Read a scanned page with Tesseract, on this machine. Nothing is downloaded."""

import itertools
import re
import statistics
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from histonote.errors import InputError, missing_extra

if TYPE_CHECKING:
    from PIL.Image import Image

DPI = 200
MIN_CONFIDENCE = 85
"""Tesseract's mean confidence in a page's words, of 100. Below it, one word in five was wrong."""
# A lost space must not hide a negation.
_GLUED = re.compile(
    r"\b(no|not|negative|without|evidence|free|of|for)"
    r"(?=(?:of|for)\b|evidence|identif|seen|residual|defin|invasi|malignan|tumou?r|\w*carcinoma)",
    re.I,
)


class Line(NamedTuple):
    text: str
    height: float
    """From 0 at the top of the page to 1 at its bottom."""


class _Word(NamedTuple):
    line: tuple[str, ...]
    top: int
    confidence: float
    text: str


def read_scan(picture: "Image", place: str) -> list[Line]:
    """Return the page's lines. One that is not legible whichever way it is turned is refused."""
    for angle in (0, 90, 180, 270):
        turned = picture.rotate(angle, expand=True)
        words = _words(turned, place)
        if words and statistics.fmean(word.confidence for word in words) >= MIN_CONFIDENCE:
            lines = (list(line) for _, line in itertools.groupby(words, lambda word: word.line))
            return [
                Line(_spaced(" ".join(w.text for w in line)), line[0].top / turned.height)
                for line in lines
            ]
    cause = "is a scan or a picture that OCR cannot read with confidence"
    raise InputError(place, cause, "scan it again, type it, or remove the page")


def _spaced(line: str) -> str:
    spaced = _GLUED.sub(r"\1 ", line)
    return line if spaced == line else _spaced(spaced)


def _words(picture: "Image", place: str) -> list[_Word]:
    try:
        from pytesseract import pytesseract
    except ImportError as error:
        remedy = missing_extra(place, "ocr").remedy
        raise InputError(place, "is a scanned page, which needs OCR", remedy) from error

    # pytesseract's usual calls would leave the page where other users can read it.
    with tempfile.TemporaryDirectory() as folder:
        picture.save(image := Path(folder, "page.pgm"))
        try:
            options = f"--psm 4 --dpi {DPI} -c tessedit_create_tsv=1"
            pytesseract.run_tesseract(str(image), str(image), "tsv", "eng", options)
        except (pytesseract.TesseractNotFoundError, pytesseract.TesseractError) as error:
            remedy = "install the program tesseract with its English data"
            raise InputError(place, "is a scanned page, which needs OCR", remedy) from error
        table = Path(f"{image}.tsv").read_text("utf-8")
    rows = (line.split("\t") for line in table.split("\n")[1:] if line)
    return [_Word(tuple(r[2:5]), int(r[7]), float(r[10]), r[11]) for r in rows if r[11].strip()]
