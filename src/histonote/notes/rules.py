"""TocRegex: from a note's candidates to its titles and subtitles.

No layout is left, and letters are misread, so the words decide: the listed titles, and the fields
of a checklist, which come in runs.

A note keeps to a house style. The listed titles show what that style is, and the other candidates
are titles if they are set the same way, and subtitles if they are set less prominently.
"""

import enum
import itertools
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from histonote.notes.headings import SUBTITLE, TITLE, Span
from histonote.notes.patterns import LIST_BELOW, MARGIN, PATTERNS, Trust, names_specimen, page
from histonote.notes.vocabulary import Entry, Kind, Vocabulary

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


_CHARS_A_LINE = 600
_RUN_CHARS = 90  # from one field of a checklist to the next
# A whole former line, or the start of one up to a colon, without its bullet or number.
_PIECE = re.compile(
    r"[\n.:](?:(?<=\n)| )(?:- ?|\d{1,2}\) )?(?P<words>"
    r"[^\W\d_][\w ,/&'()-]{0,80}+(?:\.\w[\w ,/&'()-]{0,40}+)?(?=(?P<colon>:))"
    r"|(?!The |THE )[A-Z][A-Za-z/&'()-]{0,30}+(?: [A-Za-z/&'()-]{1,30}+){0,5}(?= ?\??\.\s|\n))"
)
_BROKEN_SENTENCE = re.compile(r"\.(?<=[a-z]{2}[a-z,]\.) [a-z]{2}")
_TISSUE = re.compile(r"carcinoma|lymph node|specimen|malignan|cassette")
_COUNT = re.compile(r"(?:total )?number\b", re.IGNORECASE)
_GOES_ON = re.compile(r"\. [a-z]")
_REFERRED_TO = re.compile(r"\b(?:see|the|for|as|an?|in|of|and|with)\.? \Z", re.IGNORECASE)

_OF_REPORTS = {"gross_description", "microscopic_description", "frozen_section", "synoptic_report"}
_OF_VISITS = {
    *("allergies", "anesthesia", "chief_complaint", "family_history", "medications"),
    *("physical_exam", "plan", "review_of_systems", "social_history", "vital_signs"),
}
_BY_KEYWORD = {*_OF_REPORTS, "addendum", "diagnosis", "history", "comment"}
_ALSO_FIELDS = {"procedure", "specimen", "findings"}


class _Piece(NamedTuple):
    start: int
    end: int
    words: str
    entry: Entry
    colon: bool


def find_in_scan(page: str, vocabulary: Vocabulary) -> list[Span] | None:
    """The headings, at offsets into the page; None if it is no such report."""
    if page.count("\n") - 2 * len(MARGIN) > len(page) // _CHARS_A_LINE + 1:
        return None
    pieces = list(_pieces(page, vocabulary))
    if not _is_report(page, pieces):
        return None
    spans: list[Span] = []
    title: _Piece | None = None
    for index, piece in enumerate(pieces):
        level = _level(piece, title, _fields_around(pieces, index))
        if level is not None:
            spans.append(Span(piece.start, piece.end, level))
            title = piece if level == TITLE else title
    return spans


def _pieces(page: str, vocabulary: Vocabulary) -> Iterator[_Piece]:
    for match in _PIECE.finditer(page):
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
            yield _Piece(start, start + len(words), words, entry, colon)


def _stands_alone(match: re.Match[str]) -> bool:
    """Whether a line without a colon may be a heading, and is not the scrap of a sentence."""
    page, (start, end) = match.string, match.span("words")
    goes_on = " " not in match["words"] and _GOES_ON.match(page, end)
    return not goes_on and not _REFERRED_TO.search(page, max(0, start - 8), start)


def _is_report(page: str, pieces: list[_Piece]) -> bool:
    """And not a note of a visit or an operation that has lost its line breaks."""
    titles = [each for each in pieces if each.entry.kind is Kind.TITLE]
    signs = sum(each.entry.category in _OF_REPORTS for each in titles)
    signs += sum(each.entry.kind is Kind.SYNOPTIC for each in pieces) // 3
    stops_for_colons = 2 * sum(not each.colon for each in titles) > len(titles)
    if stops_for_colons or len(_BROKEN_SENTENCE.findall(page)) > 1 + len(page) / 1500:
        signs += bool(_TISSUE.search(page.lower()))
    return signs > sum(each.entry.category in _OF_VISITS for each in titles)


def _fields_around(pieces: list[_Piece], index: int) -> tuple[bool, bool]:
    """Whether a checklist's field is close before it, and close after it."""

    def near(others: list[_Piece]) -> bool:
        edge = pieces[index].start
        for other in others:
            if abs(other.start - edge) > _RUN_CHARS:
                break
            if other.entry.kind is Kind.SYNOPTIC:
                return True
            edge = other.start
        return False

    return near(pieces[max(0, index - 3) : index][::-1]), near(pieces[index + 1 : index + 4])


def _level(piece: _Piece, title: _Piece | None, fields: tuple[bool, bool]) -> int | None:
    """None for no heading."""
    kind, category, words = piece.entry.kind, piece.entry.category, piece.words
    if kind in (Kind.FIELD, Kind.PROSE, Kind.REJECTED) or words.count("(") != words.count(")"):
        return None
    if kind is Kind.TITLE:
        return SUBTITLE if _is_under(piece, title, fields) else TITLE
    if kind is Kind.SYNOPTIC:
        return SUBTITLE if piece.entry.listed or not words.islower() or any(fields) else None
    if kind is Kind.SUBTITLE and " " in words and not words.lower().startswith("lymph"):
        return SUBTITLE
    if category in _BY_KEYWORD and words.count(" ") < 5:
        if title is not None and title.entry.category == category:
            return SUBTITLE
        if words.isupper() or (piece.colon and words.istitle()):
            return TITLE
    in_run = all(fields) and piece.colon and not words.islower()
    return SUBTITLE if in_run or piece.entry.kept else None


def _is_under(piece: _Piece, title: _Piece | None, fields: tuple[bool, bool]) -> bool:
    """Whether a listed title is only a part of the section of `title`."""
    category = piece.entry.category
    if category in _ALSO_FIELDS and (fields[1] if piece.colon else all(fields)):
        return True
    if title is None or not piece.colon:
        return False
    above = title.entry.category
    if category == above:  # one for each specimen
        return category in ("gross_description", "frozen_section") and piece.start > title.end + 2
    return (above == "history" and piece.words.lower().startswith(("pre", "post"))) or (
        above == "gross_description" and piece.words == "Summary"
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
    text = page(note)
    spans = find_in_scan(text, vocabulary)
    if spans is None:
        spans = _find_by_layout(text, vocabulary)
    return [Span(start - len(MARGIN), end - len(MARGIN), level) for start, end, level in spans]


def find_doubtful(note: str, vocabulary: Vocabulary) -> list[tuple[int, int]]:
    """The start and end of all that a colon or markup sets off, be it a heading or not."""
    candidates = find_candidates(page(note), vocabulary, doubtful=True)
    marked = [each for each in candidates if each.trust in (Trust.MARKUP, Trust.COLON)]
    return [(each.start - len(MARGIN), each.end - len(MARGIN)) for each in marked]


def _find_by_layout(text: str, vocabulary: Vocabulary) -> list[Span]:
    candidates = find_candidates(text, vocabulary)
    style = _house_style(candidates)
    candidates = [each for each in candidates if _stands(each, style, text)]
    ranks = _title_ranks(candidates)
    spans: list[Span] = []
    title: Candidate | None = None
    for candidate, following in itertools.zip_longest(candidates, candidates[1:]):
        if title is None:
            title = candidate
        elif candidate.rank:
            title = candidate if candidate.rank in ranks else title
        elif not (_in_survey(candidate, following, title) or _in_checklist(candidate, following)):
            title = candidate if _is_title(candidate, title, style) else title
        level = TITLE if candidate is title else SUBTITLE
        spans.append(Span(candidate.start, candidate.end, level))
    return spans


def _house_style(candidates: Sequence[Candidate]) -> _Style | None:
    titles = [each for each in candidates if each.entry.kind is Kind.TITLE]
    if not titles:
        return None
    # An abbreviation is in capitals in any style, and a note's start is a paragraph's in any.
    spelt_out = [each for each in titles if len(each.words) > 4]
    places = Counter(each.place for each in titles if each.start > len(MARGIN))
    return _Style(
        capitals=2 * sum(each.capitals for each in spelt_out or titles) > len(spelt_out or titles),
        place=max(places, key=lambda place: (places[place], place), default=Place.PARAGRAPH_START),
        bare=2 * sum(each.trust is Trust.BARE for each in titles) >= len(titles),
        numbered=2 * sum(bool(each.number) for each in titles) > len(titles),
    )


def _stands(candidate: Candidate, style: _Style | None, text: str) -> bool:
    """Whether a line without a colon or markup is a heading, and not a short line of content."""
    if candidate.trust is not Trust.BARE:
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
    """It ends the note, as a signature does, or is a paragraph by itself that follows a colon."""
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
        # A lone top heading that is no section's title is the note's name, above its titles.
        alone = all(each.rank != top.rank for each in others)
        if len(others) > 1 and alone and top is candidates[0] and _is_name(top):
            ranks.add(others[0].rank)
    return ranks


def _is_plain_title(candidate: Candidate) -> bool:
    return candidate.entry.kind is Kind.TITLE and not candidate.rank


def _is_name(candidate: Candidate) -> bool:
    return not candidate.listed or candidate.words.lower().endswith(_DOCUMENTS)


def _in_checklist(candidate: Candidate, following: Candidate | None) -> bool:
    """Whether it is a field of a pathology report's checklist, as "Procedure:" too may be."""
    more_fields = following is not None and following.entry.kind is Kind.SYNOPTIC
    if candidate.entry.kind is Kind.SYNOPTIC:
        return more_fields or candidate.listed or candidate.place < Place.PARAGRAPH_START
    may_be = candidate.entry.category in (None, "procedure", "specimen")
    return may_be and more_fields and not candidate.alone


def _in_survey(candidate: Candidate, following: Candidate | None, title: Candidate) -> bool:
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
    if candidate.stopped and not candidate.listed and above.entry.category in _BY_PROBLEM:
        return False  # "GOUT." in a plan
    if style is None:
        # The start of a note is a paragraph's start in any style, so it sets no standard.
        place = Place.LINE_START if above.start == len(MARGIN) and not above.alone else above.place
        return candidate.place >= place and (candidate.capitals or not above.capitals)
    as_loud = candidate.capitals or not style.capitals
    as_placed = candidate.place >= style.place
    if (candidate.number and not style.numbered) or (candidate.bulleted and not candidate.listed):
        # An item of a list, such as "1. Gout:", unless it is set like "IV. FINDINGS:".
        return candidate.capitals and candidate.place is Place.PARAGRAPH_START
    if candidate.entry.kind is Kind.TITLE:
        if as_loud:  # "PLAN:" needs no blank line above it
            return candidate.place >= min(style.place, Place.LINE_START)
        # "Plan:" among titles in capitals needs their place and their colon.
        return as_placed and not candidate.bulleted and not style.bare
    if style.place is Place.WITHIN_LINE and not style.capitals:
        return False  # with neither layout nor case to go by, only the vocabulary makes a title
    if candidate.entry.kind is Kind.SUBTITLE and style.place < Place.PARAGRAPH_START:
        return False  # "Lungs:", in a note whose titles stand out no more than it does
    same_form = candidate.alone if style.bare else candidate.trust is not Trust.BARE
    shouted = candidate.capitals and not candidate.listed
    return as_loud and as_placed and not above.rank and (same_form or shouted)
