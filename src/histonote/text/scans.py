"""Pathology reports from OCR, in which every line break became a full stop.

No layout is left, and letters are misread, so the words decide: the listed titles, and the fields
of a checklist, which come in runs.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from histonote.text.headings import SUBTITLE, TITLE, Span
from histonote.text.patterns import MARGIN, names_specimen
from histonote.text.vocabulary import Entry, Kind, Vocabulary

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
