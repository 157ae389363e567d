"""TocRegex: find a note's titles and subtitles by rules.

`find_candidates` applies the patterns. In a typed note, the titles that the vocabulary lists then
show the note's style: another candidate is a title if it is set the same way, and a subtitle if it
is less prominent. A scanned pathology report has no layout left, so `find_in_scan` goes by the
words alone: listed titles, and the fields of a checklist, which come in runs.
"""

import enum
import itertools
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from histonote.notes.headings import SUBTITLE, TITLE, Span
from histonote.notes.patterns import (
    LIST_BELOW,
    MARGIN,
    PATTERNS,
    Evidence,
    Layout,
    names_specimen,
    normalise,
)
from histonote.notes.vocabulary import Entry, Kind, Vocabulary

_WITH_COLON = (Layout.COLON_APART, Layout.COLON_LINE_START, Layout.COLON_IN_LINE)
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
    """Offsets into the normalised note."""
    words: str
    entry: Entry
    pattern: Layout
    evidence: Evidence
    place: Place
    alone: bool
    """Nothing but punctuation follows on its line."""
    full_stop: bool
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


def find_candidates(text: str, vocabulary: Vocabulary, doubtful: bool = False) -> list[Candidate]:
    """Apply the patterns. `doubtful` accepts any phrase that has a colon or markup."""
    taken = bytearray(len(text))
    found, uncased = [], text.islower()
    for name, pattern in PATTERNS.items():
        unchecked = doubtful and pattern.evidence in (Evidence.MARKUP, Evidence.COLON)
        for match in pattern.matches(text, taken):
            if taken[match.end("title") - 1] or not (each := _candidate(match, name, vocabulary)):
                continue
            free = taken.find(1, each.start, each.end) < 0
            if free and (unchecked or _is_plausible(each, text, uncased, vocabulary)):
                taken[each.start : each.end] = b"\1" * len(each.words)
                found.append(each)
    # One letter is a heading only among the others of a SOAP note: "P:" is also a pulse.
    soap = {each.words.upper() for each in found} & _SOAP
    letters = soap if len(soap) >= 3 or {"S", "O"} <= soap else set()
    return sorted(each for each in found if len(each.words) > 1 or each.words.upper() in letters)


def _candidate(match: re.Match[str], name: Layout, vocabulary: Vocabulary) -> Candidate | None:
    text, start = match.string, match.start("title")
    words = match["title"].rstrip(" \t_-,")
    if name in _WITH_COLON and " " in words:
        skipped = _run_in_offset(words, vocabulary)
        start, words = start + skipped, words[skipped:]
    entry, evidence = vocabulary.look_up(words), PATTERNS[name].evidence
    if not words or (evidence is Evidence.LISTED and not entry.listed):
        return None
    groups, end = match.groupdict(), start + len(words)
    return Candidate(
        start,
        end,
        words,
        entry,
        pattern=name,
        evidence=evidence,
        place=_place(text, match, start),
        alone=not text[end : end + 60].partition("\n")[0].strip(" \t.:*_=~#]-"),
        full_stop=text[end] == ".",
        number=groups.get("number") or "",
        bulleted=bool(groups.get("bullet")),
        rank=groups.get("rank") or "",
    )


def _run_in_offset(words: str, vocabulary: Vocabulary) -> int:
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


def _place(text: str, match: re.Match[str], start: int) -> Place:
    line = text.rfind("\n", min(match.start(), start - 1), start)
    if line < 0 or start != match.start("title"):
        return Place.WITHIN_LINE
    above = text[max(0, line - 80) : line].rpartition("\n")[2]
    return Place.LINE_START if above.strip(" \t=-_*~") else Place.PARAGRAPH_START


def is_title_case(words: str) -> bool:
    return all(not word[0].islower() or word in _SMALL_WORDS for word in words.split())


def _is_plausible(candidate: Candidate, text: str, uncased: bool, vocabulary: Vocabulary) -> bool:
    """`uncased` says that the whole note is in lower case."""
    words, kind = candidate.words, candidate.entry.kind
    if words.count("(") != words.count(")") or kind in (Kind.FIELD, Kind.REJECTED):
        return False
    if candidate.evidence is Evidence.MARKUP:
        return "#" in candidate.rank or _is_underlined(candidate)
    if kind is Kind.PROSE or (not candidate.listed and _DOSE.search(words)):
        return False
    if candidate.pattern is Layout.TWO_LINES:
        # "Neck" above "Exam:" is two headings, although together they would be one.
        first = words.partition("\n")[0]
        return not vocabulary.look_up(first).listed or first.split()[-1].lower() in _SMALL_WORDS
    if candidate.pattern is Layout.BETWEEN_GAPS:
        abbreviated = len(words) < 5 and "H" in words and candidate.place > Place.WITHIN_LINE
        return kind is Kind.TITLE and (abbreviated or _has_no_lines(text, candidate.start))
    if candidate.listed:
        return not words[0].islower() or candidate.place > Place.WITHIN_LINE or uncased
    return _reads_like_a_name(candidate, text, uncased)


def _is_underlined(candidate: Candidate) -> bool:
    """Tell an underlined heading from the last line of a section above a horizontal rule."""
    if not candidate.listed and candidate.entry.kind is not Kind.PROSE:
        return candidate.place is Place.PARAGRAPH_START and not _DOSE.search(candidate.words)
    return candidate.listed


def _has_no_lines(text: str, position: int) -> bool:
    """Whether this part of the note has lost its line breaks."""
    return text.find("\n", max(len(MARGIN), position - 800), min(position + 800, len(text) - 4)) < 0


def _reads_like_a_name(candidate: Candidate, text: str, uncased: bool) -> bool:
    words, count = candidate.words, len(candidate.words.split())
    prominent = candidate.place is Place.PARAGRAPH_START
    starts_line = candidate.place > Place.WITHIN_LINE
    if words[0].islower() and not (prominent and count <= 3) and not (uncased and starts_line):
        return False
    stands_out = prominent and candidate.capitals
    if (names_specimen(words) and not stands_out) or ("," in words and candidate.number):
        return False  # "A. Lung, left, biopsy:"
    if _SALUTATION.search(text, max(0, candidate.start - 12), candidate.start):
        return False
    if candidate.entry.kind is Kind.SYNOPTIC:  # "Distance from the nearest margin: 4 mm"
        return True
    if _READING.match(text, candidate.end) and not (
        stands_out and len(words) > 5
    ):  # "Ferritin: 40"
        return False
    if candidate.capitals or is_title_case(words):
        return True
    return count <= 6 if starts_line else count <= 5 and "," not in words


_CHARS_A_LINE = 600
_RUN_CHARS = 90  # from one field of a checklist to the next
# A whole former line, or the start of one up to a colon, without its bullet or number.
_PHRASE = re.compile(
    r"[\n.:](?:(?<=\n)| )(?:- ?|\d{1,2}\) )?(?P<words>"
    r"[^\W\d_][\w ,/&'()-]{0,80}+(?:\.\w[\w ,/&'()-]{0,40}+)?(?=(?P<colon>:))"
    r"|(?!The |THE )[A-Z][A-Za-z/&'()-]{0,30}+(?: [A-Za-z/&'()-]{1,30}+){0,5}(?= ?\??\.\s|\n))"
)
_BROKEN_SENTENCE = re.compile(r"\.(?<=[a-z]{2}[a-z,]\.) [a-z]{2}")
_TISSUE = re.compile(r"carcinoma|lymph node|specimen|malignan|cassette")
_COUNT = re.compile(r"(?:total )?number\b", re.IGNORECASE)
_CONTINUES = re.compile(r"\. [a-z]")
_REFERRED_TO = re.compile(r"\b(?:see|the|for|as|an?|in|of|and|with)\.? \Z", re.IGNORECASE)

_REPORT_CATEGORIES = {
    "gross_description",
    "microscopic_description",
    "frozen_section",
    "synoptic_report",
}
_VISIT_CATEGORIES = {
    *("allergies", "anesthesia", "chief_complaint", "family_history", "medications"),
    *("physical_exam", "plan", "review_of_systems", "social_history", "vital_signs"),
}
_BY_KEYWORD = {*_REPORT_CATEGORIES, "addendum", "diagnosis", "history", "comment"}
_ALSO_FIELDS = {"procedure", "specimen", "findings"}


class _Phrase(NamedTuple):
    start: int
    end: int
    words: str
    entry: Entry
    colon: bool


def find_in_scan(text: str, vocabulary: Vocabulary) -> list[Span] | None:
    """Find the headings of a scanned pathology report. Return None for any other note."""
    if text.count("\n") - 2 * len(MARGIN) > len(text) // _CHARS_A_LINE + 1:
        return None
    phrases = list(_phrases(text, vocabulary))
    if not _is_report(text, phrases):
        return None
    spans: list[Span] = []
    title: _Phrase | None = None
    for index, phrase in enumerate(phrases):
        level = _level(phrase, title, _fields_around(phrases, index))
        if level is not None:
            spans.append(Span(phrase.start, phrase.end, level))
            title = phrase if level == TITLE else title
    return spans


def _phrases(text: str, vocabulary: Vocabulary) -> Iterator[_Phrase]:
    for match in _PHRASE.finditer(text):
        words, colon = match["words"].rstrip(" ,-_"), bool(match["colon"])
        start = match.start("words")
        if len(words) < 3:
            continue
        entry = vocabulary.look_up_misread(words)
        by_keyword = entry.category in _BY_KEYWORD
        if colon:
            fits = entry.listed or by_keyword or not (names_specimen(words) or _COUNT.match(words))
        else:
            fits = (entry.listed or (by_keyword and words.isupper())) and _stands_alone(match)
        if fits:
            yield _Phrase(start, start + len(words), words, entry, colon)


def _stands_alone(match: re.Match[str]) -> bool:
    """Whether a line without a colon may be a heading, and is not a fragment of a sentence."""
    text, (start, end) = match.string, match.span("words")
    continues = " " not in match["words"] and _CONTINUES.match(text, end)
    return not continues and not _REFERRED_TO.search(text, max(0, start - 8), start)


def _is_report(text: str, phrases: list[_Phrase]) -> bool:
    """Tell a pathology report from a clinic or operation note that has lost its line breaks."""
    titles = [each for each in phrases if each.entry.kind is Kind.TITLE]
    signs = sum(each.entry.category in _REPORT_CATEGORIES for each in titles)
    signs += sum(each.entry.kind is Kind.SYNOPTIC for each in phrases) // 3
    stops_for_colons = 2 * sum(not each.colon for each in titles) > len(titles)
    if stops_for_colons or len(_BROKEN_SENTENCE.findall(text)) > 1 + len(text) / 1500:
        signs += bool(_TISSUE.search(text.lower()))
    return signs > sum(each.entry.category in _VISIT_CATEGORIES for each in titles)


def _fields_around(phrases: list[_Phrase], index: int) -> tuple[bool, bool]:
    """Whether a checklist's field is close before it, and close after it."""

    def near(others: list[_Phrase]) -> bool:
        edge = phrases[index].start
        for other in others:
            if abs(other.start - edge) > _RUN_CHARS:
                break
            if other.entry.kind is Kind.SYNOPTIC:
                return True
            edge = other.start
        return False

    return near(phrases[max(0, index - 3) : index][::-1]), near(phrases[index + 1 : index + 4])


def _level(phrase: _Phrase, title: _Phrase | None, fields: tuple[bool, bool]) -> int | None:
    """The phrase's level, or None if it is not a heading."""
    kind, category, words = phrase.entry.kind, phrase.entry.category, phrase.words
    if kind in (Kind.FIELD, Kind.PROSE, Kind.REJECTED) or words.count("(") != words.count(")"):
        return None
    if kind is Kind.TITLE:
        return SUBTITLE if _is_under(phrase, title, fields) else TITLE
    if kind is Kind.SYNOPTIC:
        return SUBTITLE if phrase.entry.listed or not words.islower() or any(fields) else None
    if kind is Kind.SUBTITLE and " " in words and not words.lower().startswith("lymph"):
        return SUBTITLE
    if category in _BY_KEYWORD and words.count(" ") < 5:
        if title is not None and title.entry.category == category:
            return SUBTITLE
        if words.isupper() or (phrase.colon and words.istitle()):
            return TITLE
    in_run = all(fields) and phrase.colon and not words.islower()
    return SUBTITLE if in_run or phrase.entry.kept else None


def _is_under(phrase: _Phrase, title: _Phrase | None, fields: tuple[bool, bool]) -> bool:
    """Whether a listed title is only a part of the section of `title`."""
    category = phrase.entry.category
    if category in _ALSO_FIELDS and (fields[1] if phrase.colon else all(fields)):
        return True
    if title is None or not phrase.colon:
        return False
    above = title.entry.category
    if category == above:  # one for each specimen
        return category in ("gross_description", "frozen_section") and phrase.start > title.end + 2
    return (above == "history" and phrase.words.lower().startswith(("pre", "post"))) or (
        above == "gross_description" and phrase.words == "Summary"
    )


# Under these titles a body system is a subtitle, however it is set.
_BY_SYSTEM = ("physical_exam", "review_of_systems")
_BY_PROBLEM = ("assessment", "assessment_and_plan", "plan")
_DOCUMENTS = (" consultation", " letter", " note", " report", " summary")


class _Style(NamedTuple):
    """How most of a note's listed titles are set."""

    capitals: bool
    place: Place
    bare: bool
    """Alone on their lines, with no colon or markup."""
    numbered: bool


def find_spans(note: str, vocabulary: Vocabulary) -> list[Span]:
    text = normalise(note)
    spans = find_in_scan(text, vocabulary)
    if spans is None:
        spans = _find_by_layout(text, vocabulary)
    return [Span(start - len(MARGIN), end - len(MARGIN), level) for start, end, level in spans]


def find_doubtful(note: str, vocabulary: Vocabulary) -> list[tuple[int, int]]:
    """The start and end of every phrase that has a colon or markup, heading or not."""
    candidates = find_candidates(normalise(note), vocabulary, doubtful=True)
    marked = [each for each in candidates if each.evidence in (Evidence.MARKUP, Evidence.COLON)]
    return [(each.start - len(MARGIN), each.end - len(MARGIN)) for each in marked]


def _find_by_layout(text: str, vocabulary: Vocabulary) -> list[Span]:
    candidates = find_candidates(text, vocabulary)
    style = _title_style(candidates)
    candidates = [each for each in candidates if _is_heading_line(each, style, text)]
    ranks = _title_ranks(candidates)
    spans: list[Span] = []
    title: Candidate | None = None
    for candidate, following in itertools.zip_longest(candidates, candidates[1:]):
        if title is None:
            title = candidate
        elif candidate.rank:
            title = candidate if candidate.rank in ranks else title
        elif not (
            _is_body_system(candidate, following, title) or _in_checklist(candidate, following)
        ):
            title = candidate if _is_title(candidate, title, style) else title
        level = TITLE if candidate is title else SUBTITLE
        spans.append(Span(candidate.start, candidate.end, level))
    return spans


def _title_style(candidates: Sequence[Candidate]) -> _Style | None:
    titles = [each for each in candidates if each.entry.kind is Kind.TITLE]
    if not titles:
        return None
    # An abbreviation is in capitals in any style, and a note's start is a paragraph's in any.
    spelt_out = [each for each in titles if len(each.words) > 4]
    places = Counter(each.place for each in titles if each.start > len(MARGIN))
    return _Style(
        capitals=2 * sum(each.capitals for each in spelt_out or titles) > len(spelt_out or titles),
        place=max(places, key=lambda place: (places[place], place), default=Place.PARAGRAPH_START),
        bare=2 * sum(each.evidence is Evidence.BARE for each in titles) >= len(titles),
        numbered=2 * sum(bool(each.number) for each in titles) > len(titles),
    )


def _is_heading_line(candidate: Candidate, style: _Style | None, text: str) -> bool:
    """Whether a line without a colon or markup is a heading, and not a short line of content."""
    if candidate.evidence is not Evidence.BARE:
        return True
    prominent = candidate.place is Place.PARAGRAPH_START
    if prominent and LIST_BELOW.match(text, candidate.end):
        return True  # "Gout." above "- colchicine"
    if candidate.number:  # "2. Examination" in an outline, but not "2. Aspirin" in a list
        in_outline = style is not None and style.numbered
        if candidate.nested:
            return candidate.listed or (in_outline and candidate.words[0].isupper())
        if not in_outline:
            return candidate.capitals and candidate.number[0] in "IVX"
    if candidate.listed:  # "Social History"
        return candidate.entry.kind is Kind.TITLE or not candidate.words[0].islower()
    if not prominent or _is_content(candidate, text):
        return False
    if candidate.capitals:  # "WOUND CARE", but not "NKDA"
        return len(candidate.words) > 4
    names_the_note = candidate.start == len(MARGIN) and candidate.words.lower().endswith(_DOCUMENTS)
    like_the_titles = style is not None and style.bare and not style.capitals
    return is_title_case(candidate.words) and (names_the_note or like_the_titles)


def _is_content(candidate: Candidate, text: str) -> bool:
    """Whether it ends the note, as a signature does, or is the one-line text below a colon."""
    before = text[max(0, candidate.start - 40) : candidate.start]
    after = text[candidate.end : candidate.end + 200]
    next_line = after.partition("\n")[2].partition("\n")[0]
    return not after.strip() or (before.rstrip().endswith(":") and not next_line.strip())


def _title_ranks(candidates: Sequence[Candidate]) -> set[str]:
    """The markup of this note's titles: the fewest hashes, and the first kind of underline."""
    hashed = sorted((each for each in candidates if "#" in each.rank), key=lambda c: len(c.rank))
    underlined = [each for each in candidates if each.rank and "#" not in each.rank]
    ranks = set()
    if not any(each.listed for each in hashed) and any(map(_is_plain_title, candidates)):
        hashed = []  # "# Sepsis" below "PLAN:" is a problem in a list, not Markdown
    for top, *others in filter(None, (hashed, underlined)):
        ranks.add(top.rank)
        # A lone top heading that is not a section's title is the note's name, above its titles.
        alone = all(each.rank != top.rank for each in others)
        if len(others) > 1 and alone and top is candidates[0] and _names_note(top):
            ranks.add(others[0].rank)
    return ranks


def _is_plain_title(candidate: Candidate) -> bool:
    return candidate.entry.kind is Kind.TITLE and not candidate.rank


def _names_note(candidate: Candidate) -> bool:
    return not candidate.listed or candidate.words.lower().endswith(_DOCUMENTS)


def _in_checklist(candidate: Candidate, following: Candidate | None) -> bool:
    """Whether it is a field of a pathology report's checklist, as "Procedure:" too may be."""
    more_fields = following is not None and following.entry.kind is Kind.SYNOPTIC
    if candidate.entry.kind is Kind.SYNOPTIC:
        return more_fields or candidate.listed or candidate.place < Place.PARAGRAPH_START
    may_be = candidate.entry.category in (None, "procedure", "specimen")
    return may_be and more_fields and not candidate.alone


def _is_body_system(candidate: Candidate, following: Candidate | None, title: Candidate) -> bool:
    """Whether it is one of the body systems that an examination or a review goes through."""
    if title.entry.category not in _BY_SYSTEM:
        return False
    more_systems = following is not None and following.entry.kind is Kind.SUBTITLE
    if candidate.entry.category == "vital_signs":  # often a section of their own
        return more_systems or not candidate.alone
    if candidate.entry.kind is Kind.UNLISTED:  # "TONGUE: dry", with "LUNGS:" next
        return more_systems and not candidate.alone
    return candidate.entry.kind is Kind.SUBTITLE


def _is_title(candidate: Candidate, above: Candidate, style: _Style | None) -> bool:
    """Whether it is set prominently enough to end the section of the title `above` it."""
    if candidate.nested:  # "2.1 Eyes"
        return False
    if candidate.full_stop and not candidate.listed and above.entry.category in _BY_PROBLEM:
        return False  # "GOUT." in a plan
    if style is None:
        # The start of a note is a paragraph's start in any style, so it sets no standard.
        place = Place.LINE_START if above.start == len(MARGIN) and not above.alone else above.place
        return candidate.place >= place and (candidate.capitals or not above.capitals)
    same_case = candidate.capitals or not style.capitals
    same_place = candidate.place >= style.place
    if (candidate.number and not style.numbered) or (candidate.bulleted and not candidate.listed):
        # An item of a list, such as "1. Gout:", unless it is set like "IV. FINDINGS:".
        return candidate.capitals and candidate.place is Place.PARAGRAPH_START
    if candidate.entry.kind is Kind.TITLE:
        if same_case:  # "PLAN:" needs no blank line above it
            return candidate.place >= min(style.place, Place.LINE_START)
        # "Plan:" among titles in capitals needs their place and their colon.
        return same_place and not candidate.bulleted and not style.bare
    if style.place is Place.WITHIN_LINE and not style.capitals:
        return False  # with neither layout nor case to go by, only the vocabulary makes a title
    if candidate.entry.kind is Kind.SUBTITLE and style.place < Place.PARAGRAPH_START:
        return False  # "Lungs:", in a note whose titles are no more prominent
    same_form = candidate.alone if style.bare else candidate.evidence is not Evidence.BARE
    in_capitals = candidate.capitals and not candidate.listed
    return same_case and same_place and not above.rank and (same_form or in_capitals)
