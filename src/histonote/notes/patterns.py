"""TocRegex's twelve patterns. The paper publishes the first (section III); the rest are ours.

They run on `normalise(note)`. Each starts at a line break or a punctuation mark and reads a bounded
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


def normalise(note: str) -> str:
    """Put the note between blank lines, with one kind of line break, space, dash and colon.

    A character at offset i of the note is at i + len(MARGIN) of the result.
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


class Evidence(enum.Enum):
    """How strongly a layout suggests a heading, and so what its words must satisfy as well."""

    MARKUP = enum.auto()
    """The words may be unlisted, and need not read like a name."""
    COLON = enum.auto()
    """The words must read like a name."""
    BARE = enum.auto()
    """They must be listed, or read like a name and be set like the note's listed titles."""
    LISTED = enum.auto()
    """They must be in the vocabulary."""


class Layout(enum.StrEnum):
    """The ways in which a heading is set off from the text around it."""

    MARKDOWN = "markdown"
    UNDERLINED = "underlined"
    WRAPPED = "wrapped in markup"
    TWO_LINES = "broken over two lines"
    COLON_APART = "colon, set apart"
    COLON_LINE_START = "colon, starting a line"
    COLON_IN_LINE = "colon, within a line"
    DASH = "dash"
    NUMBERED = "numbered"
    BETWEEN_GAPS = "between gaps"
    CAPITALS = "capitals"
    ALONE = "alone on a line"


class Pattern(NamedTuple):
    regex: re.Pattern[str]
    """Has the group `title`; it may have `bullet`, `number`, and `rank` for the depth."""
    evidence: Evidence
    reach: int = 0
    """If set, matches lie within so many characters before a colon, and are only sought there."""

    def matches(self, text: str, taken: bytearray) -> Iterator[re.Match[str]]:
        """`taken` marks the characters that other patterns have claimed."""
        return self._before_colons(text, taken) if self.reach else self.regex.finditer(text)

    def _before_colons(self, text: str, taken: bytearray) -> Iterator[re.Match[str]]:
        previous = 0
        for colon in _COLONS.finditer(text):
            start, previous = max(previous, colon.start() - self.reach), colon.end() - 1
            free = not taken[colon.start() - 1]
            if free and (match := self.regex.search(text, start, colon.start() + 3)):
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


def _pattern(expression: str, evidence: Evidence, reach: int = 0) -> Pattern:
    return Pattern(re.compile(expression), evidence, reach)


PATTERNS = {
    # "## Vital Signs"
    Layout.MARKDOWN: _pattern(
        rf"\n {{0,3}}(?P<rank>#{{1,6}}){_SPACE}[*_]{{0,3}}+(?:{_NUMBER}{_SPACE})?"
        rf"(?P<title>\w[^\n:*#]{{0,90}}+)(?=[\n*#]|{_COLON})",
        Evidence.MARKUP,
    ),
    # "Findings" above "--------"
    Layout.UNDERLINED: _pattern(
        rf"\n(?=.{{1,200}}+\n{_GAP}[=~^-]{{3}})"
        rf"{_LEAD}{_TITLE}(?<![.,]):?{_GAP}\n{_GAP}(?P<rank>[=~^-])[=~^-]{{2,200}}+{_END}",
        Evidence.MARKUP,
    ),
    # "**Plan:** rest", "<b>Plan</b>", "[PLAN]", "=== Plan ==="
    Layout.WRAPPED: _pattern(
        rf"\n{_GAP}(?:[-*+] )?(?:{_NUMBER}{_SPACE})?(?:[*_=~-]{{2,40}}+|\[|<(?:b|u|strong|h\d)>) ?"
        rf"(?P<title>[^\W\d_](?:[^\W_]|[ ,/&'()]|-(?!-)){{1,70}}+)(?P<colon>:)? ?"
        rf"(?:[*_=~-]{{2,40}}+|\]|</\w{{1,6}}>)(?(colon)|(?::|{_END}))",
        Evidence.COLON,
    ),
    # "Major Surgical or Invasive" above "Procedure:"
    Layout.TWO_LINES: _pattern(
        rf"\n{_GAP}(?P<title>[^\W\d_][\w ,/&-]{{1,60}}+\n\w[\w ,/&-]{{1,50}}+){_COLON}",
        Evidence.LISTED,
    ),
    # The paper's: "\nTitle:\n", "\n\nTitle:", or "Title:" at the start of the note.
    Layout.COLON_APART: _pattern(
        rf"\n(?P<blank>{_GAP}\n)?{_LEAD}{_TITLE}{_COLON}(?(blank)|{_END})", Evidence.COLON
    ),
    # "Lungs: clear", on the line below other text
    Layout.COLON_LINE_START: _pattern(rf"\n{_LEAD}{_TITLE}{_COLON}", Evidence.COLON),
    # "... no rash.  Neck: supple", and "Exam: Lungs: clear"
    Layout.COLON_IN_LINE: _pattern(
        rf"(?:[.;:!?,] |  |[.:]\t|(?<=[a-z]{{2}})\.(?=[A-Z])) {{0,40}}+"
        rf"(?:(?P<bullet>[-*\u2022]) |{_NUMBER}{_SPACE})?{_SHORT}(?={_COLON})",
        Evidence.COLON,
        reach=130,
    ),
    # "Plan - rest"
    Layout.DASH: _pattern(
        rf"\n{_LEAD}(?P<title>[^\W\d_][\w /&]{{0,40}}+)(?:(?<= )-|- |;)", Evidence.LISTED
    ),
    # "2.1 Eyes"
    Layout.NUMBERED: _pattern(rf"\n{_GAP}{_NUMBER}{_SPACE}{_SHORT}{_STOP}{_END}", Evidence.BARE),
    # "... a fall.  SOCIAL HISTORY  Lives alone", where the line breaks became spaces; "PMH Asthma"
    Layout.BETWEEN_GAPS: _pattern(
        r"(?P<title>[A-Z](?:(?<=\n.)|(?<=[ .:] .))[A-Z/&-]{1,20}+"
        r"(?: [A-Z/&-]{1,20}+(?![a-z])){0,5})(?=\. | ++[^a-z\n])",
        Evidence.LISTED,
    ),
    # "CHIEF COMPLAINT"
    Layout.CAPITALS: _pattern(rf"\n{_GAP}{_CAPITALS}{_END}", Evidence.BARE),
    # "Social History", and the name of a note on its first line
    Layout.ALONE: _pattern(rf"\n{_GAP}{_SHORT}{_STOP}{_END}", Evidence.BARE),
}
"""Where two match the same words, the earlier one wins."""
