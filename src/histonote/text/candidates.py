"""What the patterns match on a page, less what only looks like a heading."""

import enum
import re
from typing import NamedTuple

from histonote.text.patterns import MARGIN, PATTERNS, Trust, names_specimen
from histonote.text.vocabulary import Entry, Kind, Vocabulary

_SOAP = frozenset("SOAP")
_DOSE = re.compile(r"\d ?(?:mg|mcg|ml|g|units?|cm|mm)\b|\b(?:tablet|capsule)\(s\)", re.IGNORECASE)
_SALUTATION = re.compile(r"\b(?:Dr|Mrs?|Ms|Prof|DR|MRS)\. +\Z")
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


class Candidate(NamedTuple):
    start: int
    end: int
    """Offsets into the page."""
    words: str
    entry: Entry
    pattern: str
    trust: Trust
    place: Place
    alone: bool
    """Nothing but punctuation follows on its line."""
    stopped: bool
    """A full stop follows."""
    number: str
    bulleted: bool
    rank: str
    """The hashes before it, or the character that underlines it."""

    @property
    def listed(self) -> bool:
        return self.entry.listed

    @property
    def capitals(self) -> bool:
        return self.words.isupper()

    @property
    def nested(self) -> bool:
        """Numbered like 2.1, not like 2 or 2.0."""
        return "." in self.number.rstrip(".").removesuffix(".0")


def find_candidates(page: str, vocabulary: Vocabulary, doubtful: bool = False) -> list[Candidate]:
    """In reading order, without overlaps. `doubtful` lets in all that has a colon or markup."""
    taken = bytearray(len(page))
    found, uncased = [], page.islower()
    for name, pattern in PATTERNS.items():
        unchecked = doubtful and pattern.trust in (Trust.MARKUP, Trust.COLON)
        for match in pattern.matches(page, taken):
            if taken[match.end("title") - 1] or not (each := _read(match, name, vocabulary)):
                continue
            free = taken.find(1, each.start, each.end) < 0
            if free and (unchecked or _is_plausible(each, page, uncased, vocabulary)):
                taken[each.start : each.end] = b"\1" * len(each.words)
                found.append(each)
    # One letter is a heading only among the others of a SOAP note: "P:" is also a pulse.
    soap = {each.words.upper() for each in found} & _SOAP
    letters = soap if len(soap) >= 3 or {"S", "O"} <= soap else set()
    return sorted(each for each in found if len(each.words) > 1 or each.words.upper() in letters)


def _read(match: re.Match[str], name: str, vocabulary: Vocabulary) -> Candidate | None:
    page, start = match.string, match.start("title")
    words = match["title"].rstrip(" \t_-,")
    if name.startswith("colon") and " " in words:
        skipped = _run_in(words, vocabulary)
        start, words = start + skipped, words[skipped:]
    entry, trust = vocabulary.look_up(words), PATTERNS[name].trust
    if not words or (trust is Trust.LISTED and not entry.listed):
        return None
    groups, end = match.groupdict(), start + len(words)
    return Candidate(
        start,
        end,
        words,
        entry,
        pattern=name,
        trust=trust,
        place=_place(page, match, start),
        alone=not page[end : end + 60].partition("\n")[0].strip(" \t.:*_=~#]-"),
        stopped=page[end] == ".",
        number=groups.get("number") or "",
        bulleted=bool(groups.get("bullet")),
        rank=groups.get("rank") or "",
    )


def _run_in(words: str, vocabulary: Vocabulary) -> int:
    """Where a heading starts in "no known allergies MEDICATIONS", whose line break was lost."""
    if vocabulary.look_up(words).listed:
        return 0
    _, gap, last = words.rpartition("  ")
    if gap and (not words.isupper() or vocabulary.look_up(last).listed):
        return len(words) - len(last.lstrip())
    if words.isupper() or is_title_case(words):
        return 0
    for word in _WORD_START.finditer(words):
        rest = words[word.start() :]
        # An abbreviation ends many a longer name, as in "Results of the PE".
        if rest[0].isupper() and len(rest) > 3 and vocabulary.look_up(rest).listed:
            before = words[: word.start()].split()[-1]
            return 0 if before in _SMALL_WORDS else word.start()
    capitals = _CAPITALS_AT_END.search(words)
    return capitals.start() if capitals and len(capitals[0]) > 7 else 0


def _place(page: str, match: re.Match[str], start: int) -> Place:
    line = page.rfind("\n", min(match.start(), start - 1), start)
    if line < 0 or start != match.start("title"):
        return Place.WITHIN_LINE
    above = page[max(0, line - 80) : line].rpartition("\n")[2]
    return Place.LINE_START if above.strip(" \t=-_*~") else Place.PARAGRAPH_START


def is_title_case(words: str) -> bool:
    return all(not word[0].islower() or word in _SMALL_WORDS for word in words.split())


def _is_plausible(candidate: Candidate, page: str, uncased: bool, vocabulary: Vocabulary) -> bool:
    """`uncased` says that the whole note is in lower case."""
    words, kind = candidate.words, candidate.entry.kind
    if words.count("(") != words.count(")") or kind in (Kind.FIELD, Kind.REJECTED):
        return False
    if candidate.trust is Trust.MARKUP:
        return "#" in candidate.rank or _is_underlined(candidate)
    if kind is Kind.PROSE or (not candidate.listed and _DOSE.search(words)):
        return False
    if candidate.pattern == "broken over two lines":
        # "Neck" above "Exam:" is two headings, although together they would be one.
        first = words.partition("\n")[0]
        return not vocabulary.look_up(first).listed or first.split()[-1].lower() in _SMALL_WORDS
    if candidate.pattern == "between gaps":
        abbreviated = len(words) < 5 and "H" in words and candidate.place > Place.WITHIN_LINE
        return kind is Kind.TITLE and (abbreviated or _has_no_lines(page, candidate.start))
    if candidate.listed:
        return not words[0].islower() or candidate.place > Place.WITHIN_LINE or uncased
    return _reads_like_a_name(candidate, page, uncased)


def _is_underlined(candidate: Candidate) -> bool:
    """And not the last line of a section that a rule closes."""
    if not candidate.listed and candidate.entry.kind is not Kind.PROSE:
        return candidate.place is Place.PARAGRAPH_START and not _DOSE.search(candidate.words)
    return candidate.listed


def _has_no_lines(page: str, position: int) -> bool:
    """Whether this part of the note has lost its line breaks."""
    return page.find("\n", max(len(MARGIN), position - 800), min(position + 800, len(page) - 4)) < 0


def _reads_like_a_name(candidate: Candidate, page: str, uncased: bool) -> bool:
    words, count = candidate.words, len(candidate.words.split())
    prominent = candidate.place is Place.PARAGRAPH_START
    starts_line = candidate.place > Place.WITHIN_LINE
    if words[0].islower() and not (prominent and count <= 3) and not (uncased and starts_line):
        return False
    loud = prominent and candidate.capitals
    if (names_specimen(words) and not loud) or ("," in words and candidate.number):
        return False  # "A. Lung, left, biopsy:"
    if _SALUTATION.search(page, max(0, candidate.start - 12), candidate.start):
        return False
    if candidate.entry.kind is Kind.SYNOPTIC:  # "Distance from the nearest margin: 4 mm"
        return True
    if _READING.match(page, candidate.end) and not (loud and len(words) > 5):  # "Ferritin: 40"
        return False
    if candidate.capitals or is_title_case(words):
        return True
    return count <= 6 if starts_line else count <= 5 and "," not in words
