"""TocRegex: from a note's candidates to its titles and subtitles.

A note keeps to a house style. The listed titles show what that style is, and the other candidates
are titles if they are set the same way, and subtitles if they are set less prominently.
"""

import itertools
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from histonote.text.candidates import Candidate, Place, find_candidates, is_title_case
from histonote.text.headings import SUBTITLE, TITLE, Span
from histonote.text.patterns import LIST_BELOW, MARGIN, Trust, page
from histonote.text.scans import find_in_scan
from histonote.text.vocabulary import Kind, Vocabulary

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
