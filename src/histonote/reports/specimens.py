"""Splitting a report into its specimens, by their letters or numbers.

Not every list is one of specimens. In "Lung, lobectomy: 1. Adenocarcinoma 2. Margins: negative" the
numbers count findings, so a list is taken only if its first item starts with a site.
"""

import itertools
import re
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from histonote.reports.blocks import KEY_HEADING
from histonote.reports.kinds import Kind
from histonote.reports.mention import FINAL, RANKS
from histonote.reports.organs import first_organ
from histonote.reports.origin import site_of
from histonote.reports.search import Hit, SearchText, hits_within
from histonote.reports.sections import ReportSection
from histonote.reports.tokenize import BREAKS, Token, Words

_NAMES = frozenset([*"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefgh", *map(str, range(1, 41))])
_PREFIXES = frozenset(("part", "parts", "specimen", "specimens", "sample", "container", "pot"))
_OPENINGS = frozenset([*BREAKS, ":", ";", "-", ")"])
_CLOSINGS = frozenset((".", ")", ":", "-"))
_JOINERS = frozenset((",", "&", "and", "+", "/"))
_RANGES = frozenset(("-", "to", "through"))
_STATEMENT = frozenset((Kind.TERM, Kind.COPULA, Kind.VERB, Kind.CUE))
_SURROUNDINGS = frozenset((Kind.SURROUNDINGS,))
_STATION = re.compile(
    r"\b(?:level|station|l) \w{0,1}\d|\b\d{1,2}[rl]\b|\b(?:subcarinal|paratracheal)\b"
)
_SIDE = frozenset(("left", "right", "lobe", "lingula", "rul", "rml", "rll", "lul", "lll"))
_LABELLED = frozenset(("labeled", "labelled", "designated"))
_MAX_HEAD_WORDS, _MAX_LABEL_WORDS, _MAX_SITE_CHARS, _MAX_SKIPPED = 30, 12, 80, 3


class Head(NamedTuple):
    """The words after a specimen's letter that say what it is: "Lung, left, wedge"."""

    start: int
    stop: int
    site: Kind | None
    organ: str
    has_procedure: bool

    @property
    def names_site(self) -> bool:
        return bool(self.site or self.organ or self.has_procedure)


class Part(NamedTuple):
    """A stretch of one section that is about certain specimens. It is given by word indices."""

    ids: tuple[str, ...]
    start: int
    stop: int
    section: str
    head: Head


@dataclass(slots=True)
class _Marker:
    """A letter or number that may open a specimen: "B.", "(2)", "Parts C-E:"."""

    ids: tuple[str, ...]
    start: int
    stop: int
    prefixed: bool
    opens_sentence: bool

    @property
    def is_number(self) -> bool:
        return self.ids[0].isdigit()


class Specimens:
    """The parts of a report in order, and what each specimen is."""

    def __init__(
        self,
        words: Words,
        text: SearchText,
        sections: Sequence[ReportSection],
        organs: Sequence[Hit],
    ) -> None:
        self._words, self._text, self._organs = words, text, organs
        self.parts: list[Part] = []
        self.heads: dict[str, Part] = {}
        """For each specimen, the part that names it best."""
        found = [(section, list(_markers(words, section))) for section in sections]
        by_rank = sorted(found, key=lambda each: RANKS.get(each[0].kind) != FINAL)
        lists = (self._first_marker(*each) for each in by_rank if each[0].kind != "history")
        if first := next(filter(None, lists), None):
            for section, markers in found:
                self._split(
                    section, [each for each in markers if each.is_number == first.is_number]
                )
        self._starts = [part.start for part in self.parts]
        for part in sorted(self.parts, key=_naming_order):
            for name in part.ids:
                self.heads.setdefault(name, part)
        self.heads = dict(sorted(self.heads.items(), key=lambda each: _number(each[0])))

    def unlettered(self, sections: Sequence[ReportSection]) -> Iterator[Part]:
        """The diagnoses that start with a specimen's name, as in "Lymph node, level 7: ..."."""
        for section in (each for each in sections if each.kind in ("diagnosis", "body")):
            marks = self._words.find(frozenset(":-"), section.start, section.stop)
            lines = (self._words.sentence(at, section.start, section.stop) for at in marks)
            heads = [
                head
                for start in dict.fromkeys(line.start for line in lines)
                if self._is_specimen(
                    head := self._head(_Marker((), start, start, False, True), section)
                )
            ]
            stops = [*(head.start for head in heads), section.stop][1:]
            for head, stop in zip(heads, stops, strict=True):
                yield Part((), head.start, stop, section.kind, head)

    def _is_specimen(self, head: Head) -> bool:
        """Lines like "Resection margins:" and "Uninvolved lung:" only head findings."""
        words, (start, stop) = self._words, head[:2]
        said = words.words[start:stop]
        if words.words[stop : stop + 1] not in ([":"], ["-"]) or not (head.site or head.organ):
            return False
        if not said or said[0] == "-" or words.has_phrase(_SURROUNDINGS, start, stop):
            return False
        if "margin" in said or "margins" in said:
            return head.has_procedure and "," in said[-2:]
        if head.site == Kind.SECONDARY_SITE:
            return head.has_procedure or bool(_STATION.search(" ".join(said)))
        return head.has_procedure or not _SIDE.isdisjoint(said)

    def part_at(self, index: int) -> Part | None:
        """The part that a word is in."""
        at = bisect_right(self._starts, index) - 1
        return self.parts[at] if at >= 0 and index < self.parts[at].stop else None

    def head(self, part: Part) -> Head:
        """What the specimen of a part is, although this part may not say so."""
        return part.head if len(part.ids) > 1 else self.heads[part.ids[0]].head

    def site(self, part: Part, text: str) -> str:
        """The specimen's own words. Not a gross description's, which can hold a patient's name."""
        if part.section == "gross" or not part.head.names_site:
            return (
                "lymph node or margin" if part.head.site == Kind.SECONDARY_SITE else part.head.organ
            )
        said = text[slice(*self._words.span(part.head.start, part.head.stop))]
        return " ".join(said.lower().split())[:_MAX_SITE_CHARS].strip(" ,;:.(")

    def _first_marker(self, section: ReportSection, markers: Sequence[_Marker]) -> _Marker | None:
        """The marker that starts the section's list of specimens, if it has one."""
        seen = set()
        for marker in markers:
            if marker.is_number in seen or not marker.opens_sentence:
                continue
            seen.add(marker.is_number)
            if KEY_HEADING.search(self._text.between(max(0, marker.start - 4), marker.start)):
                continue  # these are the blocks of a single specimen
            head = self._head(marker, section)
            if head.has_procedure or (marker.prefixed and head.names_site):
                return marker
            lettered = marker.ids[0] == "A" and RANKS.get(section.kind) == FINAL
            is_first = lettered or (head.names_site and _number(marker.ids[0]) == 1)
            if is_first and not self._follows_specimen_line(marker, section):
                return marker
        return None

    def _follows_specimen_line(self, marker: _Marker, section: ReportSection) -> bool:
        start = max(section.start, marker.start - 6)
        return self._words.has_phrase(frozenset((Kind.PROCEDURE,)), start, marker.start)

    def _split(self, section: ReportSection, markers: Sequence[_Marker]) -> None:
        taken: list[tuple[_Marker, Head]] = []
        previous = _number(self.parts[-1].ids[-1]) if self.parts else -1
        # The numbers of the last specimen, and of the last item in a list within it.
        last, inner = max(0, previous) if section.kind == "comment" else 0, 0
        for marker in markers:
            number = _number(marker.ids[0])
            if not (marker.prefixed or marker.opens_sentence or number == last + 1):
                continue
            is_reference = marker.prefixed and not marker.opens_sentence  # "the tumour in part B"
            head = (
                Head(marker.stop, marker.stop, None, "", False)
                if is_reference
                else self._head(marker, section)
            )
            follows_on = (
                not taken and number == previous + 1 and head.names_site and marker.opens_sentence
            )
            in_inner_list = inner and number == inner + 1 and not marker.prefixed
            may_open = head.has_procedure or not in_inner_list
            if follows_on or (may_open and _opens(marker, head, section, last)):
                if is_reference:
                    floor = taken[-1][0].stop if taken else section.start
                    marker.start = self._words.sentence(marker.start, floor, section.stop).start
                taken.append((marker, head))
                last, inner = _number(marker.ids[-1]), 0
            elif marker.opens_sentence and (number == 1 or in_inner_list):
                inner = number
        stops = [*(marker.start for marker, _ in taken), section.stop][1:]
        for (marker, head), stop in zip(taken, stops, strict=True):
            self.parts.append(Part(marker.ids, marker.start, stop, section.kind, head))

    def _head(self, marker: _Marker, section: ReportSection) -> Head:
        words, first = self._words, marker.stop
        stop = min(section.stop, first + _MAX_HEAD_WORDS)
        if section.kind == "gross":  # 'Received fresh and labelled "left lung" is ...'
            first = max([first, *(at + 1 for at in words.find(_LABELLED, first, stop)[:1])])
            stop = min(stop, first + _MAX_LABEL_WORDS)
        for index in range(first + 1, stop):
            if words.words[index] in (":", "-") or index in words.sentence_ends:
                stop = index
                break
        tokens: list[Token] = []
        for token in words.tokens(range(first, stop)):
            if token.kinds & _STATEMENT and not token.kinds & {Kind.PROCEDURE} and _states(token):
                stop = words.index_at(token.start)
                break
            tokens.append(token)
        start, end = self._text.position(first), self._text.position(stop)
        site = site_of(tokens)
        if not site and _STATION.search(self._text.text, start, end):
            site = Kind.SECONDARY_SITE
        organ = first_organ(hits_within(self._organs, start, end))
        has_procedure = any(Kind.PROCEDURE in token.kinds for token in tokens)
        return Head(first, max(first, stop), site, organ, has_procedure)


def _states(token: Token) -> bool:
    """Whether a word ends a specimen's name, as a diagnosis does but "CT-guided" does not."""
    return Kind.CUE not in token.kinds or "negated" in (token.before, token.after)


def _opens(marker: _Marker, head: Head, section: ReportSection, last: int) -> bool:
    """Whether a marker opens a specimen, given the number of the one before it."""
    number, is_final = _number(marker.ids[0]), RANKS.get(section.kind) == FINAL
    if marker.prefixed:
        return marker.opens_sentence or section.kind not in ("diagnosis", "body", "gross")
    if not marker.opens_sentence:
        return number == last + 1 and head.names_site and not marker.is_number
    if number == last + 1:
        return head.names_site or not marker.is_number or section.kind == "gross"
    if not last and not is_final and not marker.is_number and section.kind != "gross":
        return number < _MAX_SKIPPED * 2  # an addendum may be about one specimen only
    restarts = number == 1 and (head.has_procedure or not marker.is_number)
    return head.names_site and (restarts or last < number <= last + _MAX_SKIPPED)


def _naming_order(part: Part) -> tuple[bool, ...]:
    """A specimen is best named where it alone is diagnosed."""
    is_final, head = RANKS.get(part.section) == FINAL, part.head
    return (
        not head.names_site,
        len(part.ids) > 1,
        part.section == "gross",
        not is_final,
        not head.has_procedure,
    )


def _number(name: str) -> int:
    return int(name) if name.isdigit() else ord(name) - ord("A") + 1


def _markers(words: Words, section: ReportSection) -> Iterator[_Marker]:
    written, text, done = words.written, words.words, section.start
    is_name = map(_NAMES.__contains__, written[section.start : max(0, section.stop - 1)])
    for index in itertools.compress(itertools.count(section.start), is_name):
        if index < done:
            continue
        start = index - (index > 0 and text[index - 1] in ("#", "("))
        prefixed = start > 0 and text[start - 1] in _PREFIXES and not written[index].islower()
        if written[index] == "S" and text[index - 1] == "(":  # "SPECIMEN(S):"
            continue
        start -= prefixed
        opens = start <= section.start or text[start - 1] in _OPENINGS
        if not (opens or prefixed or written[index].isupper()):
            continue
        ids, stop = _listed(words, index, section.stop)
        closed = text[stop] in _CLOSINGS and written[stop][0] not in "\r\n"
        in_brackets = text[index - 1] == "(" and index > 0
        is_measure = text[stop + 1 : stop + 2] in (["cm"], ["mm"], ["%"])
        if is_measure or (in_brackets and text[stop] != ")" and not prefixed):
            continue
        if not opens and _ends_name(text, start, stop, prefixed):
            start = words.sentence(index, done, section.stop).start
            yield _Marker(ids, start, start, False, True)
            done = stop
        elif closed or prefixed or (index > 0 and text[index - 1] == "#" and opens):
            done = stop + closed
            yield _Marker(ids, max(start, section.start), done, prefixed, opens)


def _ends_name(text: Sequence[str], start: int, stop: int, prefixed: bool) -> bool:
    """As in "Lung, wedge (A):", "Lung, wedge (specimen #1):" and "Lung, wedge, part 2:"."""
    if "(" not in text[start - 1 : start + 1]:
        return prefixed and text[start - 1] == "," and text[stop] == ":"
    closes = text[stop] == ")" and text[stop + 1 : stop + 2] in ([":"], ["-"])
    return closes and (text[start] == "(" or text[start - 2] not in BREAKS)


def _listed(words: Words, index: int, limit: int) -> tuple[tuple[str, ...], int]:
    """The specimens of "A", "A, B" or "A-C", and the index of the word after them."""
    written = words.written
    ids, stop = [written[index].upper()], index + 1
    while stop + 1 < limit:
        hyphenated = written[stop] in _NAMES and words.starts[stop] == words.ends[stop - 1] + 1
        at = stop if hyphenated else stop + 1
        is_range = hyphenated or words.words[stop] in _RANGES
        if not (is_range or words.words[stop] in _JOINERS) or at + 1 >= limit:
            break
        name = written[at]
        if name not in _NAMES or name.islower() or name.isdigit() != ids[0].isdigit():
            break
        if _number(name) <= _number(ids[-1]):
            break
        numbers = range(_number(ids[-1]) + 1 if is_range else _number(name), _number(name) + 1)
        ids += (str(each) if name.isdigit() else chr(ord("A") + each - 1) for each in numbers)
        stop = at + 1
    return tuple(ids), stop
