"""Where a note's lists of drugs begin and end, whether or not a heading says so."""

import functools
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from histonote.notes.categories import BY_PROBLEM
from histonote.notes.headings import SUBTITLE, UNCATEGORISED, Heading
from histonote.notes.prescriptions import Signs, read_signs

MEDICATIONS = "medications"
_MIN_ITEMS = 3
_LABEL_WORDS = 5

# A line takes along the blank lines and the underline that follow it.
_LINE = re.compile(r"[^\r\n]*(?:[\s|:=+-]*[\r\n]|\Z)")
_FORMER_LINE = re.compile(r"(?s).*?(?:  +|\Z)")
_FLAT_CHARS = 4000  # so many without a line break, and double spaces are taken for line breaks
_PARAGRAPH_END = re.compile(r"\n[ \t]*\r?\n|\r\r|    \Z")
_BULLET = re.compile(r"\s*(?:[-|\xb7\u2022\u25a0-\u25ff]|\*(?= )|\d{1,2}[.)])")
_FIELD = re.compile(
    r"(?i)\s*(?:comments?|directions|duration|indications?|instructions?|pharmacy|status"
    r"|reason(?: for (?:chang|discontinu|hold|stop)\w*)?) ?:"
)


class Stretch(NamedTuple):
    """The text from one heading to the next, or a part of that."""

    start: int
    end: int
    categories: frozenset[str]
    """Those that select it."""
    heading: Heading | None
    title: str | None
    """The category of its title."""


@dataclass
class _Line:
    start: int
    end: int
    text: str
    has_heading: bool

    @functools.cached_property
    def signs(self) -> Signs:
        return read_signs(self.text)

    @property
    def indent(self) -> int:
        return len(self.text) - len(self.text.lstrip())

    @property
    def is_label(self) -> bool:
        """A few words that are no sentence."""
        return self.signs.words <= _LABEL_WORDS and not self.signs.is_sentence

    @property
    def is_bare(self) -> bool:
        """A label with nothing after its colon."""
        return self.is_label and not self.text.partition(":")[2].strip(" \t\r\n=*-")

    @property
    def ends_paragraph(self) -> bool:
        return bool(_PARAGRAPH_END.search(self.text))


def find_drug_lists(text: str, stretches: Iterable[Stretch]) -> Iterator[tuple[int, int]]:
    """Yield the start and end of each list. They are in no order, and may overlap."""
    has_lines = "\n" in text[:_FLAT_CHARS].strip() or "\r" in text[:_FLAT_CHARS]
    blocks: list[tuple[Stretch, list[_Line]]] = []
    for stretch in stretches:
        lines = list(_lines(text, stretch, _LINE if has_lines else _FORMER_LINE))
        if blocks and _continues(*blocks[-1], stretch, lines):
            blocks[-1][1].extend(lines)
        else:
            blocks.append((stretch, lines))
        if stretch.categories.isdisjoint(["allergies", "social_history"]):
            yield from _in_sentences(text, stretch)
    for first, lines in blocks:
        if MEDICATIONS in first.categories:
            yield from _below_heading(lines, has_lines)
        elif len(lines) > 1:
            yield from _without_heading(lines, first.categories)


def _lines(text: str, stretch: Stretch, pattern: re.Pattern[str]) -> Iterator[_Line]:
    heading = stretch.heading
    body = heading.end if heading else stretch.start
    ends = (match.end() for match in pattern.finditer(text, body, stretch.end))
    for start, end in itertools.pairwise(sorted({stretch.start, *ends})):
        yield _Line(start, end, text[start:end], bool(heading) and start == stretch.start)


def _continues(
    first: Stretch, above: Sequence[_Line], stretch: Stretch, lines: Sequence[_Line]
) -> bool:
    """Whether a heading may be part of a list above it: a drug, a group of drugs, or a field."""
    if not stretch.heading:  # only a note's first stretch has none
        return False
    last, line, is_unknown = above[-1], lines[0], stretch.categories == {UNCATEGORISED}
    if MEDICATIONS not in first.categories:
        if not is_unknown or last.ends_paragraph:
            return is_unknown and last.signs.is_item and line.signs.is_item
        return bool(
            last.signs.is_item or line.indent or _is_lead_in(last) or _BULLET.match(last.text)
        )
    if stretch.heading.level == SUBTITLE and stretch.title == MEDICATIONS:
        return MEDICATIONS in stretch.categories
    if _FIELD.match(line.text) and not last.ends_paragraph:
        return line.indent > above[0].indent or (":" in last.text and len(above) > 1)
    opening = [each.signs for each in lines[:2]]
    if read_signs(stretch.heading.text).mentions and not opening[-1].is_sentence:
        return is_unknown and any(each.is_item for each in opening)
    return is_unknown and any(each.is_prescription for each in opening)


_OTHER_TOPIC = re.compile(
    r"(?i)\W*(?:nkd?a\b|(?:no known (?:drug )?)?allerg(?:ic|ies)|(?:bp|t|temp):? \d)"
)
_SIGNATURE = re.compile(
    r"(?i)\W*(?:es/|electronically|signed|yours\b|sincerely|(?:kind|best) (?:regards|wishes)"
    r"|[a-z .'-]{3,40}, (?-i:MD|DO|RN|NP|PA)\b)"
)
_MAY_BE_BRAND = re.compile(r"(?<=[a-z,] )(?<!Mr )(?<!Mrs )(?<!Ms )(?<!Dr )[A-Z][a-z]{3}")
_LINES_AHEAD = 8
_WORDS_PER_DRUG, _WORDS_PER_MENTION = 10, 20  # at most, in a list and in text about drugs


def _below_heading(lines: Sequence[_Line], has_lines: bool) -> Iterator[tuple[int, int]]:
    """A section of medications, without the text on other topics that follows its drugs."""
    start = lines[0].start
    # The first line of text is the heading's own, whatever it says.
    numbers = range(1 + lines[0].is_bare, len(lines))
    for listed, group in itertools.groupby(numbers, lambda number: _lists_drugs(lines[number])):
        run = list(group)
        after = run[-1] + 1
        is_tail = has_lines and after == len(lines)
        for number in () if listed else run:
            ahead = lines[number : min(after, number + _LINES_AHEAD)]
            if _changes_topic(lines[0], lines[number - 1], ahead, is_tail):
                yield start, lines[number].start
                start = lines[after - 1].end
                break
    yield start, lines[-1].end


def _lists_drugs(line: _Line) -> bool:
    signs = line.signs
    is_dense = signs.drugs >= _MIN_ITEMS and signs.drugs * _WORDS_PER_DRUG >= signs.words
    is_entry = is_dense or signs.is_prescription or (signs.is_item and line.is_label)
    return is_entry and not _OTHER_TOPIC.match(line.text)


def _changes_topic(heading: _Line, above: _Line, ahead: Sequence[_Line], is_tail: bool) -> bool:
    """Whether the lines `ahead` are not about drugs. `is_tail` means that no drug follows them.

    They stand below a heading of medications, and most drugs' names are not known here. So in
    doubt they stay with that heading.
    """
    line, is_apart = ahead[0], above.ends_paragraph or ahead[0].has_heading
    if _OTHER_TOPIC.match(line.text) or (is_apart and _SIGNATURE.match(line.text)):
        return is_tail or is_apart
    length = next((n for n, each in enumerate(ahead, 1) if each.ends_paragraph), len(ahead))
    mentions = sum(each.signs.mentions for each in ahead[:length])
    words = sum(each.signs.words for each in ahead[:length])
    if _FIELD.match(line.text) or mentions * _WORDS_PER_MENTION > words:
        return False
    if not line.has_heading and (line.signs.mentions or _MAY_BE_BRAND.search(line.text)):
        return False
    if bullet := _BULLET.match(line.text):  # an item of this list, or the heading's next sibling
        return heading.text.startswith(bullet[0]) and not heading.is_bare
    if is_apart:  # a few bare words may be drugs whose names are unknown
        is_long = is_tail and sum(each.signs.words for each in ahead) > _LABEL_WORDS
        return is_long or not all(each.is_label for each in ahead[:length])
    is_wrapped = line.indent > above.indent or line.text.lstrip()[:1].islower()
    return is_tail and not (is_wrapped or mentions or line.is_label or above.signs.is_sentence)


_LIST_NAME = r"(?:medications?|medicines|meds|drugs|prescriptions|regimen|rx|dhx?)\b"
_LEAD_IN = re.compile(
    rf"\b(?:{_LIST_NAME}[^.]{{0,40}}|taking|^treatment:?|(?:current|regular|usual) (?!plan)\w+:?"
    r"|(?:tak(?:es|ing)|treatment is|prescribed|(?:home|discharged|currently) on)\b[^.:]{0,25}:)$"
)
_COLUMNS = re.compile(r"\S(?:\t|   )\s{0,60}\w")
_WRAPPED_CHARS, _PARAGRAPH_CHARS = 55, 300
# Lists as patterns of their lines' roles. Where doses are usual in any case, as in the steps of a
# plan, a list needs a lead-in and ends at the first line that is not about a drug.
_LIST = re.compile(r"(a{1,3})[bc]{0,2}[pi](?:[pibc]|[lc]{1,2}[pi])*|[pi](?:[pic]|[blc]{1,2}[pi])*")
_STRICT_LIST = re.compile(r"(a{1,3})c?[pi][pic]*")
_STRICT_CATEGORIES = BY_PROBLEM | {"allergies", "diet"}


def _without_heading(
    lines: Sequence[_Line], categories: frozenset[str]
) -> Iterator[tuple[int, int]]:
    """Runs of prescriptions, with their directions, their wrapped lines and their own label."""
    is_unknown = categories == {UNCATEGORISED}
    roles = "".join(map(_role, [lines[0], *lines], lines))
    if lines[0].has_heading and not is_unknown:  # it stays with its section
        roles = ("a" if _is_lead_in(lines[0]) else " ") + roles[1:]
    pattern = _LIST if categories.isdisjoint(_STRICT_CATEGORIES) else _STRICT_LIST
    for run in pattern.finditer(roles):
        first, after = run.span()
        last, prescriptions = lines[after - 1], run[0].count("p")
        # Less is asked of a list that fills the paragraph below a heading.
        is_whole = first == 1 and after > 2 and (after == len(lines) or last.ends_paragraph)
        if run[1]:
            staying = (number for number in range(*run.span(1)) if not lines[number].is_bare)
            yield lines[max(staying, default=first - 1) + 1].start, last.end
        elif is_whole and prescriptions >= (1 if is_unknown else 2):
            yield lines[0 if is_unknown and lines[0].is_bare else 1].start, last.end
        elif prescriptions > 1 and prescriptions + run[0].count("i") >= _MIN_ITEMS:
            yield lines[first].start, last.end


def _role(above: _Line, line: _Line) -> str:
    """A letter for what a line could be in a list.

    p: a prescription; i: another item; a: a lead-in; c: the continuation of the line above;
    b: a bullet or a table's row; l: a label.
    """
    if len(line.text) > _PARAGRAPH_CHARS:
        return "a" if _is_lead_in(line) else " "
    if line.signs.is_item:
        return "p" if line.signs.is_prescription else "i"
    if _is_lead_in(line):
        return "a"
    if not above.ends_paragraph:
        bullet = _BULLET.match(line.text)
        is_wrapped = len(above.text) > _WRAPPED_CHARS and line.text[0].islower()
        directs = line.signs.mentions and not line.signs.is_sentence and not bullet
        if is_wrapped or directs or line.indent > above.indent:
            return "c"
        in_table = _is_lead_in(above) or _COLUMNS.search(above.text)
        if bullet or (in_table and _COLUMNS.search(line.text)):
            return "b"
    elif line.is_bare and line.signs.mentions:  # such as "Stopped"
        return "a"
    return "l" if line.is_label else " "


def _is_lead_in(line: _Line) -> bool:
    ending = line.text.rstrip(" \t\r\n=*-.")[-80:].lower()
    is_step = _BULLET.match(line.text) and not (ending.endswith(":") or line.has_heading)
    return not is_step and "allerg" not in ending and bool(_LEAD_IN.search(ending))


_INLINE_LIST = re.compile(
    rf"(?im)(?=[dmpr])\b{_LIST_NAME}(?: \w+){{0,3}}?"
    r"(?: ?:| --?|(?=\t|  )| (?:are|is|were|include[ds]?|consists? of):?)[ \t]{1,20}"
    # The drugs run to the sentence's end, and over the line breaks of wrapped text.
    r"(?P<drugs>(?:(?!  )[^.\t\r\n]|\.(?! *\r?$| +(?-i:[A-Z]))"
    r"|(?:(?<=,)|(?<=[^\n]{50}))\r?\n(?-i:(?=[a-z]))){1,600}\.?)"
)
_SENTENCE_START = re.compile(r"(?m)(?:^|(?<=[.:] )|(?<=[.:]  ))(?:\w+ ){0,3}\Z")


def _in_sentences(text: str, stretch: Stretch) -> Iterator[tuple[int, int]]:
    """Sentences that are lists, such as "Her medications are aspirin, ramipril and senna"."""
    body = stretch.heading.end if stretch.heading else stretch.start
    for match in _INLINE_LIST.finditer(text, body, stretch.end):
        opening = _SENTENCE_START.search(text, max(body, match.start() - 50), match.start())
        first, whole = read_signs(match["drugs"].partition(",")[0]), read_signs(match["drugs"])
        if opening and first.is_item and (first.is_prescription or whole.drugs > 1):
            yield opening.start(), match.end()
