"""What the patterns match on a page, less what only looks like a heading."""

import enum
import re
from collections.abc import Iterator
from dataclasses import dataclass

from histonote.text.patterns import MARGIN, PATTERNS, Trust
from histonote.text.vocabulary import Entry, Kind, Vocabulary

_LISTED = (Kind.TITLE, Kind.SUBTITLE)
_SOAP = frozenset("SOAP")
_DOSE = re.compile(r"\d ?(?:mg|mcg|ml|g|units?|cm|mm)\b|\b(?:tablet|capsule)\(s\)", re.IGNORECASE)
_SPECIMEN = re.compile(r"[,(].*(?:ectomy|biops(?:y|ies)|resection|excision|aspiration)\)?$", re.I)
_SALUTATION = re.compile(r"\b(?:Dr|Mrs?|Ms|Prof)\. +\Z")
_READING = re.compile(r":[ \t]{0,40}[<>=~+-]?\.?\d(?![.)] )")
_CAPITALS_AT_END = re.compile(r"(?<![\w/-])[A-Z][A-Z /&-]{2,}$")
_WORD_START = re.compile(r"(?<= )\w")
_SMALL_WORDS = frozenset(
    {"a", "and", "at", "by", "for", "in", "of", "on", "or", "the", "to", "with"}
)


class Place(enum.IntEnum):
    WITHIN_LINE = 0
    LINE_START = 1
    PARAGRAPH_START = 2


@dataclass(frozen=True, slots=True)
class Candidate:
    start: int
    end: int
    """Offsets into the page."""
    words: str
    entry: Entry
    pattern: str
    place: Place
    alone: bool
    """Nothing but punctuation follows on its line."""
    number: str
    bulleted: bool
    rank: str
    """The hashes before it, or the character that underlines it."""

    @property
    def listed(self) -> bool:
        return self.entry.kind in _LISTED or self.entry.kept

    @property
    def capitals(self) -> bool:
        return self.words.isupper()

    @property
    def nested(self) -> bool:
        """Numbered like 2.1, not like 2 or 2.0."""
        return "." in self.number.rstrip(".").removesuffix(".0")

    @property
    def trust(self) -> Trust:
        return PATTERNS[self.pattern].trust


def find_candidates(page: str, vocabulary: Vocabulary) -> list[Candidate]:
    """In reading order, without overlaps."""
    taken = bytearray(len(page))
    found, uncased = [], page.islower()
    for candidate in _matches(page, vocabulary):
        start, end = candidate.start, candidate.end
        if taken.find(1, start, end) < 0 and _is_plausible(candidate, page, uncased, vocabulary):
            taken[start:end] = b"\1" * (end - start)
            found.append(candidate)
    # One letter is a heading only among the others of a SOAP note: "P:" is also a pulse.
    soap = {each.words for each in found} & _SOAP
    letters = soap if len(soap) >= 3 or {"S", "O"} <= soap else set()
    found = [each for each in found if len(each.words) > 1 or each.words in letters]
    return sorted(found, key=lambda candidate: candidate.start)


def _matches(page: str, vocabulary: Vocabulary) -> Iterator[Candidate]:
    for name, pattern in PATTERNS.items():
        for match in pattern.regex.finditer(page):
            start = match.start("title")
            words = match["title"].rstrip(" \t_-,")
            if name.startswith("colon") and " " in words:
                skipped = _run_in(words, vocabulary)
                start, words = start + skipped, words[skipped:]
            entry = vocabulary.look_up(words)
            if pattern.trust is Trust.LISTED and entry.kind not in _LISTED:
                continue
            groups, end = match.groupdict(), start + len(words)
            yield Candidate(
                start,
                end,
                words,
                entry,
                pattern=name,
                place=_place(page, match, start),
                alone=not page[end : end + 60].partition("\n")[0].strip(" \t.:*_=~#]-"),
                number=groups.get("number") or "",
                bulleted=bool(groups.get("bullet")),
                rank=groups.get("rank") or "",
            )


def _run_in(words: str, vocabulary: Vocabulary) -> int:
    """Where a heading starts in "no known allergies MEDICATIONS", whose line break was lost."""
    if vocabulary.look_up(words).kind in _LISTED:
        return 0
    if "  " in words and not words.isupper():
        return len(words) - len(words.rpartition("  ")[2].lstrip())
    if words.isupper() or is_title_case(words):
        return 0
    for word in _WORD_START.finditer(words):
        rest = words[word.start() :]
        # An abbreviation ends many a longer name, as in "Results of the PE".
        if rest[0].isupper() and len(rest) > 3 and vocabulary.look_up(rest).kind in _LISTED:
            before = words[: word.start()].split()[-1]
            return 0 if before in _SMALL_WORDS else word.start()
    capitals = _CAPITALS_AT_END.search(words)
    return capitals.start() if capitals and len(capitals[0]) > 7 else 0


def _place(page: str, match: re.Match[str], start: int) -> Place:
    if start != match.start("title") or page[match.start()] != "\n":
        return Place.WITHIN_LINE
    line = page.rfind("\n", match.start(), start)
    above = page[max(0, line - 80) : line].rpartition("\n")[2]
    return Place.LINE_START if above.strip(" \t=-_*~") else Place.PARAGRAPH_START


def is_title_case(words: str) -> bool:
    return all(not word[0].islower() or word in _SMALL_WORDS for word in words.split())


def _is_plausible(candidate: Candidate, page: str, uncased: bool, vocabulary: Vocabulary) -> bool:
    """`uncased` says that the whole note is in lower case."""
    words, kind = candidate.words, candidate.entry.kind
    if not words or words.count("(") != words.count(")") or kind in (Kind.FIELD, Kind.REJECTED):
        return False
    if candidate.trust is Trust.MARKUP:
        return "#" in candidate.rank or _is_underlined(candidate)
    if kind is Kind.PROSE or _DOSE.search(words):
        return False
    if candidate.pattern == "broken over two lines":
        # "Neck" above "Exam:" is two headings, although together they would be one.
        first = words.partition("\n")[0]
        return (
            vocabulary.look_up(first).kind not in _LISTED
            or first.split()[-1].lower() in _SMALL_WORDS
        )
    if candidate.pattern == "between full stops":
        return kind is Kind.TITLE and _has_no_lines(page, candidate.start)
    if candidate.listed:
        return not words[0].islower() or candidate.place > Place.WITHIN_LINE or uncased
    return _reads_like_a_name(candidate, page)


def _is_underlined(candidate: Candidate) -> bool:
    """And not the last line of a section that a rule closes."""
    if candidate.entry.kind is Kind.UNLISTED:
        return candidate.place is Place.PARAGRAPH_START and not _DOSE.search(candidate.words)
    return candidate.listed


def _has_no_lines(page: str, position: int) -> bool:
    """Whether this part of the note has lost its line breaks."""
    return page.find("\n", max(len(MARGIN), position - 800), min(position + 800, len(page) - 4)) < 0


def _reads_like_a_name(candidate: Candidate, page: str) -> bool:
    words, count = candidate.words, len(candidate.words.split())
    prominent = candidate.place is Place.PARAGRAPH_START
    if words[0].islower() and not (prominent and count <= 3):
        return False
    if _SPECIMEN.search(words) or ("," in words and candidate.number):  # "A. Lung, left, biopsy:"
        return False
    if _SALUTATION.search(page, max(0, candidate.start - 12), candidate.start):
        return False
    loud = prominent and candidate.capitals and len(words) > 5
    if _READING.match(page, candidate.end) and not loud:  # "Ferritin: 40"
        return False
    if candidate.capitals or is_title_case(words):
        return True
    return count <= 6 if candidate.place > Place.WITHIN_LINE else count <= 5 and "," not in words
