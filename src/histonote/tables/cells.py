"""What one cell means, however a person or a spreadsheet has spelt it."""

import math
import re
import unicodedata

MAX_ID_CHARS = 500
"""Far more than a file's name can have. A longer id is a report in the wrong column."""

FORMULA = re.compile(r"'*(?:[\t\r]|\s*[=+\-@\uff1d\uff0b\uff0d\uff20])")
"""The start of a cell that a spreadsheet would run.

Apostrophes before it are matched too, so that adding one on writing and taking one off on reading
always gives the cell back.
"""

_FORCED_TEXT = re.compile(r'="([^"]*)"')  # how exports keep a spreadsheet from making 7 of 007
_GAPS = re.compile(r"[\s_-]+")
_MISSING = frozenset({"", "-", "na", "n/a", "#n/a", "nan", "null", "none"})
_TWO_WORDS = re.compile(r"[^\W\d_]{2}\W*\s\W*[^\W\d_]{2}")
_SHOWN_CHARS = 80
_NAME_CHARS = 200  # any cell may be tried as a name, and a note has megabytes


def trimmed(cell: str) -> str:
    """Without the spaces around it, and without what marks it as text for a spreadsheet."""
    cell = cell.strip().strip("\ufeff\u200b\0").strip()
    if cell.startswith("=") and (forced := _FORCED_TEXT.fullmatch(cell)):
        return forced[1]
    return cell[1:] if cell.startswith("'") and FORMULA.match(cell) else cell


def column_name(cell: str) -> str:
    """In lower case with underscores: "Slide ID" is `slide_id`."""
    return _GAPS.sub("_", trimmed(cell[:_NAME_CHARS]).lower())


def keyword(cell: str) -> str:
    """For a cell that holds one of a few words: "Keep." is `keep`."""
    return unicodedata.normalize("NFKC", cell).lower().rstrip(".")


def is_missing(cell: str) -> bool:
    """Whether a cell stands for no value. Not for ids, as NA can be one."""
    return keyword(cell) in _MISSING


def parse_number(cell: str) -> float:
    """NaN for what is no number. A comma is a decimal mark, as no table here has thousands."""
    text = unicodedata.normalize("NFKC", cell).replace(",", ".")
    try:
        return float(text[:-1]) / 100 if text.endswith("%") else float(text)
    except ValueError:
        return math.nan


def as_text(value: object) -> str:
    """A number or another value of a typed format, as it would stand in a CSV file."""
    if isinstance(value, float):  # pandas, too, makes floats of whole numbers if one is missing
        return "" if math.isnan(value) else str(int(value) if value.is_integer() else value)
    return "" if value is None else str(value)


def id_key(text: str) -> str:
    """What ids are compared by.

    macOS stores "é" in file names as two code points. A name that is not UTF-8 becomes what a table
    holds of it.
    """
    return unicodedata.normalize("NFC", text.strip().encode(errors="backslashreplace").decode())


def shown(cell: str) -> str:
    """A cell for a message: quoted if it is an id, a number or one word, and never if prose."""
    if len(cell) > _SHOWN_CHARS or _TWO_WORDS.search(cell):
        return f"a text of {len(cell):,} characters"
    return repr(cell)
