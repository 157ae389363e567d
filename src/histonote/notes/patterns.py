"""TocRegex's twelve patterns. The paper publishes the first (section III); the rest are ours.

They run on `page(note)`. Each starts at a line break or a punctuation mark and reads a bounded
number of characters, so the time is linear in the note's length.
"""

import enum
import re
from collections.abc import Iterator
from typing import NamedTuple

MARGIN = "\n\n"

_SAME_LENGTH = (
    {"\r\n": " \n"}
    | dict.fromkeys("\r\v\f\x85\u2028\u2029", "\n")
    | dict.fromkeys("\xa0\u2002\u2003\u2009\u200b\u202f\u3000\ufeff", " ")
    | dict.fromkeys("\u2010\u2011\u2013\u2014", "-")
    | {"\uff1a": ":", "\u2019": "'"}
)


def page(note: str) -> str:
    """The note between blank lines, with one kind of line break, space, dash and colon.

    A character at offset i of the note is at i + len(MARGIN) of the page.
    """
    for old, new in _SAME_LENGTH.items():  # several times quicker than `str.translate`
        note = note.replace(old, new)
    return MARGIN + note + MARGIN


_SPECIMEN = re.compile(
    # "Lung, left, wedge biopsy", "Right upper lobe", "Part B", and blocks such as "B4-8" or "FSA"
    r"(?i:(?:ectomy|[,(;].*(?:biops(?:y|ies)|(?<! of )resection|excision|aspiration))\)?$"
    r"|^(?:(?:right|left) \w+ lobe|(?:part|block|cassette|container)\b.{0,4}|lung,.*)$"
    r"|^lymph nodes?,)|^(?:[A-Z]{1,3}\d{1,2}(?:-[A-Z]{0,3}\d{1,2})?|FS[A-Z]?)$"
)


def names_specimen(words: str) -> bool:
    return _SPECIMEN.search(words) is not None


class Trust(enum.Enum):
    """How much a layout proves, and so what else is asked of the words that it holds."""

    MARKUP = enum.auto()
    """The words may be unlisted, and need not read like a name."""
    COLON = enum.auto()
    """The words must read like a name."""
    BARE = enum.auto()
    """They must be listed, or read like a name and be set like the note's listed titles."""
    LISTED = enum.auto()
    """They must be in the vocabulary."""


class Pattern(NamedTuple):
    regex: re.Pattern[str]
    """Has the group `title`; it may have `bullet`, `number`, and `rank` for the depth."""
    trust: Trust
    reach: int = 0
    """If set, matches lie within so many characters before a colon, and are only sought there."""

    def matches(self, page: str, taken: bytearray) -> Iterator[re.Match[str]]:
        """`taken` marks the characters that other patterns have claimed."""
        return self._before_colons(page, taken) if self.reach else self.regex.finditer(page)

    def _before_colons(self, page: str, taken: bytearray) -> Iterator[re.Match[str]]:
        previous = 0
        for colon in _COLONS.finditer(page):
            start, previous = max(previous, colon.start() - self.reach), colon.end() - 1
            free = not taken[colon.start() - 1]
            if free and (match := self.regex.search(page, start, colon.start() + 3)):
                yield match


_COLONS = re.compile("::*")
_GAP = r"[ \t]{0,80}+"
_SPACE = r"[ \t]{1,8}+"
_NUMBER = r"(?P<number>\d{1,2}(?:\.\d{1,2}){1,3}\.?|\(?(?:\d{1,2}|[IVX]{1,4}|[A-Za-z])[.)])"
_LEAD = (
    rf"{_GAP}(?:(?P<bullet>[^\w\s(\"'\[<#]{{1,3}}+){_GAP})?(?:{_NUMBER}(?:{_SPACE}|(?<=\d[.)])))?"
)
# A full stop belongs to a title only inside a word, as in "I.V. Fluids" and "St. John's".
_BODY = r"(?:[\w ,/&'()+#\u0300-\u036f-]|\.(?! )|(?<=[ .\n][A-Z])\.|(?<=\b[SD][tr])\.)"
_FIRST = r"(?:\d{1,2}-?)?[^\W\d_]"
_TITLE = rf"(?P<title>{_FIRST}{_BODY}{{0,90}}+)"
_SHORT = r"(?P<title>[^\W\d_][\w ,/&'()-]{1,70}+)"
_CAPITALS = r"(?P<title>[A-Z][A-Z0-9 ,/&'()-]{1,70}+)"
# Not the colon of 10:30, 1:2, https:// or C:\.
_COLON = r"(?!(?<=\d):\d|(?<=\d ): ?\d)\t?:(?![/\\])"
_END = rf"{_GAP}(?=\n)"
LIST_BELOW = re.compile(rf"\.?{_GAP}\n{_GAP}[-*\u2022] ")
# A line that ends in a full stop is a sentence, unless it heads a list.
_STOP = rf"(?:(?={LIST_BELOW.pattern})\.)?"


def _pattern(expression: str, trust: Trust, reach: int = 0) -> Pattern:
    return Pattern(re.compile(expression), trust, reach)


PATTERNS = {
    # "## Vital Signs"
    "markdown": _pattern(
        rf"\n {{0,3}}(?P<rank>#{{1,6}}){_SPACE}[*_]{{0,3}}+(?:{_NUMBER}{_SPACE})?"
        rf"(?P<title>\w[^\n:*#]{{0,90}}+)(?=[\n*#]|{_COLON})",
        Trust.MARKUP,
    ),
    # "Findings" above "--------"
    "underlined": _pattern(
        rf"\n(?=.{{1,200}}+\n{_GAP}[=~^-]{{3}})"
        rf"{_LEAD}{_TITLE}(?<![.,]):?{_GAP}\n{_GAP}(?P<rank>[=~^-])[=~^-]{{2,200}}+{_END}",
        Trust.MARKUP,
    ),
    # "**Plan:** rest", "<b>Plan</b>", "[PLAN]", "=== Plan ==="
    "wrapped in markup": _pattern(
        rf"\n{_GAP}(?:[-*+] )?(?:{_NUMBER}{_SPACE})?(?:[*_=~-]{{2,40}}+|\[|<(?:b|u|strong|h\d)>) ?"
        rf"(?P<title>[^\W\d_](?:[^\W_]|[ ,/&'()]|-(?!-)){{1,70}}+)(?P<colon>:)? ?"
        rf"(?:[*_=~-]{{2,40}}+|\]|</\w{{1,6}}>)(?(colon)|(?::|{_END}))",
        Trust.COLON,
    ),
    # "Major Surgical or Invasive" above "Procedure:"
    "broken over two lines": _pattern(
        rf"\n{_GAP}(?P<title>[^\W\d_][\w ,/&-]{{1,60}}+\n\w[\w ,/&-]{{1,50}}+){_COLON}",
        Trust.LISTED,
    ),
    # The paper's: "\nTitle:\n", "\n\nTitle:", or "Title:" at the start of the note.
    "colon, set apart": _pattern(
        rf"\n(?P<blank>{_GAP}\n)?{_LEAD}{_TITLE}{_COLON}(?(blank)|{_END})", Trust.COLON
    ),
    # "Lungs: clear", on the line below other text
    "colon, starting a line": _pattern(rf"\n{_LEAD}{_TITLE}{_COLON}", Trust.COLON),
    # "... no rash.  Neck: supple", and "Exam: Lungs: clear"
    "colon, within a line": _pattern(
        rf"(?:[.;:!?,] |  |[.:]\t|(?<=[a-z]{{2}})\.(?=[A-Z])) {{0,40}}+"
        rf"(?:(?P<bullet>[-*\u2022]) |{_NUMBER}{_SPACE})?{_SHORT}(?={_COLON})",
        Trust.COLON,
        reach=130,
    ),
    # "Plan - rest"
    "dash": _pattern(
        rf"\n{_LEAD}(?P<title>[^\W\d_][\w /&]{{0,40}}+)(?:(?<= )-|- |;)", Trust.LISTED
    ),
    # "2.1 Eyes"
    "numbered": _pattern(rf"\n{_GAP}{_NUMBER}{_SPACE}{_SHORT}{_STOP}{_END}", Trust.BARE),
    # "... a fall.  SOCIAL HISTORY  Lives alone", where the line breaks became spaces; "PMH Asthma"
    "between gaps": _pattern(
        r"(?P<title>[A-Z](?:(?<=\n.)|(?<=[ .:] .))[A-Z/&-]{1,20}+"
        r"(?: [A-Z/&-]{1,20}+(?![a-z])){0,5})(?=\. | ++[^a-z\n])",
        Trust.LISTED,
    ),
    # "CHIEF COMPLAINT"
    "capitals": _pattern(rf"\n{_GAP}{_CAPITALS}{_END}", Trust.BARE),
    # "Social History", and the name of a note on its first line
    "alone on a line": _pattern(rf"\n{_GAP}{_SHORT}{_STOP}{_END}", Trust.BARE),
}
"""Where two match the same words, the earlier one wins."""
