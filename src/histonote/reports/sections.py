"""Which kind of section each part of a report is.

The detector's headings are joined by those that a report's own vocabulary shows, because scanned
reports lose their layout, and because "Clinical diagnosis" and "Final diagnosis" must differ here.
"""

import functools
import itertools
import re
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from histonote.notes.headings import TITLE, Heading
from histonote.reports.kinds import Kind
from histonote.reports.lexicon import ENGLISH, phrases
from histonote.reports.tokenize import BREAKS, Words

BODY, OTHER = "body", "other"
_HEADINGS = ENGLISH["headings"]
_PRECEDENCE = list(_HEADINGS["sections"])
_SECTION_BY_WORD = {word: kind for kind, words in _HEADINGS["sections"].items() for word in words}
_HEADING_WORDS = frozenset([*_SECTION_BY_WORD, *_HEADINGS["fillers"], ""])
_BLOCKERS = frozenset([*_HEADINGS["blockers"], *ENGLISH["wrapping"]["ends"]]) - {":"}
_QUALIFYING = ("see", "differential")
_LINKS = _BLOCKERS.difference(_SECTION_BY_WORD)
_OPENERS = {each: kind for kind, terms in _HEADINGS["openers"].items() for each in phrases(terms)}
_OPENER_STARTS = frozenset(phrase[:2] for phrase in _OPENERS)
_FIRST_WORDS = frozenset([*_SECTION_BY_WORD, *(phrase[0] for phrase in _OPENERS)])
_CATEGORIES = {name: kind for kind, names in _HEADINGS["categories"].items() for name in names}
_CONTINUATIONS = frozenset(ENGLISH["wrapping"]["starts"]) | {"was", "were", "will", "to"}
REVISIONS = ("addendum", "amendment")
_DIAGNOSES = frozenset((Kind.MALIGNANT, Kind.BENIGN))
_PROCEDURE = frozenset((Kind.PROCEDURE,))
_FINAL = (BODY, "diagnosis", "synoptic")
_PROSE = ("comment", "microscopic")
_MAX_WORDS = 10
_ORDINALS = ("first", "second", "third", "fourth")
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_NUMBERED = re.compile(r"[a-z ]*(?:# |no \S )?(\d)(?: (?![/\d]|\. \d|[a-z]{3,9} \d{4})|$)")
_NAMED_DATE = re.compile(rf"(?:\b(\d\d?) )?({'|'.join(_MONTHS)})[a-z]* (?:(\d\d?) , )?(\d{{4}})")
_NUMERIC_DATE = re.compile(r"\b(\d{1,4})(?: / |[ .])(\d\d?)(?: [/.] | )(\d{2,4})\b")


class ReportSection(NamedTuple):
    kind: str
    start: int
    stop: int
    """Indices of words, the stop exclusive."""
    revision: int
    """How many addenda and amendments have begun by its start."""


class _HeadingSpan(NamedTuple):
    start: int
    stop: int
    kind: str


def find_sections(words: Words, headings: Sequence[Heading]) -> list[ReportSection]:
    """The report's sections in order, without their headings."""
    sections = list(_in_printed_order(words, headings))
    last = sections[-1].revision
    if last > 1 and _is_newest_first(words, sections):
        return [each._replace(revision=last + 1 - each.revision) for each in sections]
    return sections


def _is_newest_first(words: Words, sections: Sequence[ReportSection]) -> bool:
    """By the addenda's numbers or dates. With neither, addenda above the diagnosis are."""
    openings = [
        (before, each)
        for before, each in itertools.pairwise(sections)
        if each.revision > before.revision
    ]
    titles = [
        " ".join(words.written[before.stop : min(each.stop, each.start + _MAX_WORDS + 4)]).lower()
        for before, each in openings
    ]
    for read in (_number, _date, functools.partial(_date, day_first=True)):
        keys = [read(title) for title in titles]
        if all(keys) and keys[0] != keys[-1] and keys in (sorted(keys), sorted(keys)[::-1]):
            return keys[0] > keys[-1]
    return any(each.kind == "diagnosis" and each.start > openings[-1][1].start for each in sections)


def _number(title: str) -> tuple[int, ...]:
    match = _NUMBERED.match(title)
    return (
        (int(match[1]),)
        if match
        else next(((at,) for at, word in enumerate(_ORDINALS, 1) if word in title.split()[:2]), ())
    )


def _date(title: str, day_first: bool = False) -> tuple[int, ...]:
    """Year, month and day; or nothing."""
    if match := _NAMED_DATE.search(title):
        return int(match[4]), _MONTHS.index(match[2]), int(match[1] or match[3] or 0)
    if not (match := _NUMERIC_DATE.search(title)):
        return ()
    first, second, third = map(int, match.groups())
    if first > 31:
        return first, second, third
    month, day = (second, first) if day_first else (first, second)
    return (third % 100, month, day) if month <= 12 else ()


def _in_printed_order(words: Words, headings: Sequence[Heading]) -> Iterator[ReportSection]:
    marks = sorted(
        [*_keyword_headings(words), *_detected_headings(words, headings)], key=_heading_order
    )
    kind, start, revision, diagnosed = BODY, 0, 0, False
    revised = ""  # the kind of revision that later headings belong to
    for mark in marks:
        if mark.start < start or _is_subheading(words, mark, kind, start):
            continue
        matters = kind in REVISIONS or (kind in _FINAL and not diagnosed)
        has_diagnosis = matters and _has_diagnosis(words, start, mark.start)
        diagnosed |= has_diagnosis and kind in _FINAL
        is_preamble = (kind, mark.kind) == (BODY, "diagnosis")
        yield ReportSection(OTHER if is_preamble else kind, start, mark.start, revision)
        # An addendum's first words may stand under "Comment".
        continues = mark.kind in _PROSE and kind in REVISIONS and not has_diagnosis
        kind, start = mark.kind, mark.stop
        if kind in REVISIONS:
            revision, revised = revision + 1, kind
        elif kind == "diagnosis" and _is_original(words.words[mark.start : start], diagnosed):
            revised = ""
        elif revised and (kind == "diagnosis" or continues):
            kind = revised
    yield ReportSection(kind, start, len(words.words), revision)


def _is_original(heading: Sequence[str], diagnosed: bool) -> bool:
    """Many systems print the addenda above the diagnosis that they add to."""
    return "original" in heading or (not diagnosed and "interpretation" not in heading)


def _is_subheading(words: Words, mark: _HeadingSpan, kind: str, start: int) -> bool:
    """An unknown title ends only a history, and "Frozen section: A1 diagnosis:" is one heading."""
    if mark.kind == OTHER:
        return kind != "history"
    if words.words[mark.start : mark.stop] == ["background"]:  # the tissue around a tumour
        return kind != "history" and _has_diagnosis(words, start, mark.start)
    joined = mark.start - start <= 2 and not _has_diagnosis(words, start, mark.start)
    between = words.words[start : min(mark.stop, start + _MAX_WORDS)]
    return (kind, mark.kind) == ("frozen", "diagnosis") and joined and BREAKS.isdisjoint(between)


def _has_diagnosis(words: Words, start: int, stop: int) -> bool:
    return words.has_phrase(_DIAGNOSES, start, stop)


def _heading_order(mark: _HeadingSpan) -> tuple[int, bool, int]:
    return mark.start, mark.kind == OTHER, -mark.stop


def _detected_headings(words: Words, headings: Sequence[Heading]) -> Iterator[_HeadingSpan]:
    for heading in headings:
        start, stop = (bisect_left(words.starts, at) for at in (heading.start, heading.end))
        named = words.words[start:stop]
        in_prose = words.written[stop : stop + 1] == ["of"]  # "Family history of cancer"
        if not named or in_prose or _is_blocked(words, start):
            continue
        if _HEADING_WORDS.issuperset(named) and (kind := _kind(named)):
            yield _HeadingSpan(start, stop, kind)
        elif heading.level != TITLE:
            continue
        elif heading.category in _CATEGORIES and not _may_name_specimen(words, start, stop):
            yield _HeadingSpan(start, stop, _CATEGORIES[heading.category])
        else:  # it may be a specimen's line, so its words are kept
            yield _HeadingSpan(start, start, OTHER)


def _may_name_specimen(words: Words, start: int, stop: int) -> bool:
    """As "CT-guided biopsy" does, whether the detector took all of it or only the "CT"."""
    if words.words[start] in _SECTION_BY_WORD:  # "Previous biopsy"
        return False
    runs_on = stop < len(words.words) and words.written[stop].islower()
    return runs_on or words.has_phrase(_PROCEDURE, start, stop)


def _keyword_headings(words: Words) -> Iterator[_HeadingSpan]:
    done = 0
    for index in words.find(_FIRST_WORDS, 0, len(words.words)):
        if index >= done and (mark := _heading_at(words, index) or _opener_at(words, index)):
            done = mark.stop
            yield mark


def _heading_at(words: Words, index: int) -> _HeadingSpan | None:
    """The heading that a section_words word belongs to, if it is set like one."""
    if words.words[index] not in _SECTION_BY_WORD:
        return None
    start, stop = _extent(words, index)
    first, written = words.written[start], words.written
    closing = words.words[stop] if stop < len(written) else "."
    if (first.islower() and closing != ":") or _is_blocked(words, start):
        return None
    at_start = start == 0 or words.words[start - 1] in (*BREAKS, ":", "-", ")")
    if closing == ":":
        stands = at_start or not first.islower() or written[start - 1].islower() == first.islower()
    elif closing in (*BREAKS, "-"):
        stands = at_start and (
            first.isupper() or closing == "-" or stop == len(written) or stop in words.sentence_ends
        )
    else:  # "DIAGNOSIS Lung, ..."
        loud = first.isupper() and len(first) > 3 and closing not in _CONTINUATIONS
        stands = loud and not written[stop].isupper() and written[stop][0].isalnum()
    return _HeadingSpan(start, stop, _kind(words.words[start:stop])) if stands else None


def _extent(words: Words, index: int) -> tuple[int, int]:
    """The run of heading words around one, with a number or a remark in brackets after it."""
    text = words.words
    start, stop = index, index + 1
    while start > max(0, index - _MAX_WORDS) and text[start - 1] in _HEADING_WORDS:
        start -= 1
    limit = min(len(text), index + _MAX_WORDS)
    while stop < limit and (
        text[stop] in _HEADING_WORDS or text[stop].isdigit() or _is_wrapped(text, stop)
    ):
        stop += 1
    if text[stop : stop + 1] == ["("] and ")" in text[stop : stop + _MAX_WORDS]:
        closed = text.index(")", stop) + 1
        stop = closed if closed == len(text) or text[closed] in (*BREAKS, ":") else stop
    return start, stop


def _is_wrapped(text: Sequence[str], index: int) -> bool:
    """Whether a line's end parts "Clinical" from "diagnosis"."""
    if text[index] not in BREAKS or index + 1 == len(text):
        return False
    last = text[index - 1] or text[index - 2] or text[index - 3]
    return last in _HEADINGS["adjectives"] and text[index + 1] in ("diagnosis", "dx")


def _opener_at(words: Words, index: int) -> _HeadingSpan | None:
    text = words.words
    if tuple(text[index : index + 2]) not in _OPENER_STARTS:
        return None
    for stop in range(index + 2, index + 5):
        if kind := _OPENERS.get(tuple(text[index:stop])):
            if kind == "synoptic":  # a field's name, which is part of its section
                return _HeadingSpan(index, index, kind)
            remark = text[stop + 1 : stop + 2] if text[stop : stop + 1] == ["("] else ()
            kind = "amendment" if kind == "diagnosis" and _kind(remark) == "amendment" else kind
            in_prose = not _CONTINUATIONS.isdisjoint(text[stop : stop + 1])
            return (
                None if in_prose or _is_blocked(words, index) else _HeadingSpan(index, stop, kind)
            )
    return None


def _is_blocked(words: Words, start: int) -> bool:
    """Whether the word before shows that this is part of a sentence: "see comment"."""
    text, written, before = words.words, words.written, start - 1
    if before > 0 and text[before] in BREAKS:
        louder = written[start].isupper() and written[before - 1].islower()
        is_field = ":" in text[start + 1 : start + 4] and text[before - 1] not in _QUALIFYING
        before = -1 if louder or is_field or before in words.sentence_ends else before - 1
    return text[start] in _LINKS or (before >= 0 and text[before] in _BLOCKERS)


def _kind(named: Sequence[str]) -> str:
    kinds = [_SECTION_BY_WORD[word] for word in named if word in _SECTION_BY_WORD]
    if kinds[:2] == ["comment", "addendum"]:  # "Remark/addendum", in the first report
        return "comment"
    return min(kinds, key=_PRECEDENCE.index, default="")
