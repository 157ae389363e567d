"""The tumour's size, among the many lengths that a report gives."""

import re

from histonote.reports.fields.case import ASIDE, PHRASES, Candidate, Case, as_number
from histonote.reports.mention import AMENDMENT, DISCUSSION, FROZEN, GROSS
from histonote.reports.search import SearchText
from histonote.scheme import FieldDefinition

_FIGURE = r"\d{1,3}(?:[.,]\d{1,2})?"
_UNIT = r"(?:[ce]m|mm|centimet(?:er|re)s?|millimet(?:er|re)s?)"  # OCR reads "cm" as "em"
_TIMES = rf" ?(?:{_UNIT} )?(?:x|\N{{MULTIPLICATION SIGN}}|by) ?"
_FIGURES = rf"{_FIGURE}(?:{_TIMES}{_FIGURE}){{0,2}}"
_MEASUREMENT = re.compile(
    rf" (?=[\d(,i])(?:(?P<figures>{_FIGURES}) ?(?P<unit>{_UNIT})"
    rf"|(?:[(,] |(?:\( )?in )(?P<field_unit>{_UNIT}) (?:\) )?: "
    rf"(?P<answer>{_FIGURES})(?! {_UNIT} | x )) "
)
_SUBJECT = re.compile(
    f"(?<= )(?:(?P<other>{PHRASES['not_lesion']})|(?P<lesion>{PHRASES['lesion']})"
    f"|(?P<dimension>{PHRASES['dimension']}))"
)
_DISTANCE = re.compile(rf" (?:\) )?{PHRASES['after_distance']}")
_BOUND = re.compile(f" {PHRASES['before_distance']}$")
_INVASIVE_PART = re.compile(f" {PHRASES['invasive_part']}")
_PHRASE_END = re.compile(r"(?<= )(?:with|and|which|that|in|is|of|[:;)]) ")
_UNIT_ALONE = re.compile(rf" \( (?:in )?{_UNIT} \) : \d.*")
_MAX_SIZE_MM = 400


def size(case: Case, name: str, field: FieldDefinition) -> Candidate | None:
    """The greatest dimension in mm. Of several tumours, the largest."""
    matches = list(_MEASUREMENT.finditer(case.text.text))
    ranks = [case.report.level_at(match.start() + 1)[0] for match in matches]
    for lowest, highest in ((DISCUSSION, AMENDMENT), (GROSS, FROZEN)):  # most lengths are gross
        ranked = zip(matches, ranks, strict=True)
        found = (_size(case, each, rank) for each, rank in ranked if lowest <= rank <= highest)
        if best := case.best(found, GROSS, lambda each: each.value, revisable=False):
            return best
    return None


def sizes_mm(text: SearchText, start: int, end: int) -> list[float]:
    """The greatest dimension of each measurement between two positions, but for distances."""
    matches = _MEASUREMENT.finditer(text.text, max(0, start - 1), end + 1)
    return [_longest_mm(each) for each in matches if not _is_distance(text, each)]


def _longest_mm(match: re.Match[str]) -> float:
    longest = max(map(as_number, re.findall(_FIGURE, match["figures"] or match["answer"])))
    return as_number(longest * (1 if (match["unit"] or match["field_unit"])[0] == "m" else 10))


def _is_distance(text: SearchText, match: re.Match[str]) -> bool:
    before, after = text.before(match.start() + 1), text.after(match.end() - 1)
    return bool(_DISTANCE.match(after) or _BOUND.search(before[-20:]))


def _size(case: Case, match: re.Match[str], rank: int) -> Candidate | None:
    """A field for the whole tumour outranks prose, which outranks the invasive part's size."""
    start, end = match.start() + 1, match.end() - 1
    before, after = case.text.before(start)[-160:], case.text.after(end)[:70]
    if _UNIT_ALONE.fullmatch(before + match[0][1:]):  # the field's name ends the line above
        before = case.text.before(start - len(before) - 1)[-160:] + before[1:]
    if _is_distance(case.text, match):
        return None
    subjects = list(_SUBJECT.finditer(ASIDE.sub("", before)))
    is_named = bool(subjects) and bool(re.search("size|diam|dimens", subjects[-1][0]))
    is_field = is_named and ":" in before[-25:] and rank >= DISCUSSION
    subject = _subject(subjects, before, after)
    if not subject and rank >= DISCUSSION and "specimen" not in case.text.text[start - 45 : start]:
        subject = "lesion" if is_named or _follows_diagnosis(case, start) else ""
    if subject != "lesion" or (case.in_other_specimen(start) and not is_field):
        return None
    millimetres = _longest_mm(match)
    clause = " " + re.split(" [,;] | with | and ", before)[-1].lstrip()
    is_part = _INVASIVE_PART.search(clause) and not re.search("total|whole|entire", clause)
    strength = -1 if is_part or re.search("gross|macroscopic", clause) else int(is_field)
    return Candidate(millimetres, start, end, strength) if 0 < millimetres <= _MAX_SIZE_MM else None


def _subject(earlier: list[re.Match[str]], before: str, after: str) -> str:
    """What is measured, "lesion" or "other": the noun after "a 2 cm", or else the last before."""
    later = _SUBJECT.search(_PHRASE_END.split(after)[0])
    is_adjective = not before.endswith(": ") and (
        before.endswith(" a ") or not after.startswith(" , ")
    )
    nouns = [*earlier, *([later] if later and is_adjective else [])]
    return next((each.lastgroup or "" for each in reversed(nouns) if not each["dimension"]), "")


def _follows_diagnosis(case: Case, position: int) -> bool:
    """Whether a bare measurement is in or just after the sentence that names the tumour."""
    ends = (case.report.positions(each)[1] for each in case.diagnoses[:5])
    return any(
        0 < position - end < 90 and case.text.text.count(" . ", end, position) < 3 for end in ends
    )
