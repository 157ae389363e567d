"""The TNM categories and the stage, as the report states them. None is worked out from others."""

import re
from collections.abc import Iterator

from histonote.reports.fields.case import Candidate, Case
from histonote.reports.mention import GROSS
from histonote.scheme import FieldDefinition, FieldKind

# OCR reads 0 as "O", and 1 as "l" or "I".
_T = r"t ?(?P<pt>is|x|[0-4li](?:mic?|[a-d]\d?)?)"
_N = r"n ?(?P<pn>x|[0-3oli](?:mi|[a-c])?)"
_M = r"m ?(?P<pm>x|[01oli][a-d]?)"
_GAP = r"(?: ?(?:[,;/.:-]|\( (?:m|\d|sn|i [+-]|f|[^()]{1,12}) \)|m(?= ))){0,3} ?"
_PREFIX = r"(?:[yr]{0,2}p|[yr])? ?"
_TNM = re.compile(
    rf"(?<= )(?=[yrptnm(])(?:(?P<prefix>(?:\( )?[yr]{{1,2}} ?(?:\) )?)?(?P<p>m?p ?)?"
    rf"(?:\( m \) )?{_T}{_GAP})?"
    rf"(?:(?P<np>{_PREFIX})(?:\( sn \) )?{_N}(?:sn)?{_GAP})?(?:(?P<mp>{_PREFIX}){_M} )?(?<= )"
)
_MAY_BE_TNM = re.compile(
    r" (?:\( [yr] \) |[yrm]{1,2} ?)?(?:p ?)?(?:t ?(?:[0-4x]|[li][a-cn ]|is )|n ?[0-3x]|m ?[01x])"
    r"| [yr]?p[nm] ?[oli]"
)
_NAMES_STAGE = re.compile(
    r" (?:stag(?:e|ing)|p?tnm|ajcc|uicc|category|classification|p[tnm]|primary tumou?r"
    r"|regional lymph nodes|distant metastasis|tumou?r extent) "
)
_OTHER_USE = re.compile(r" (?:lymph |nodes? |level |station |vertebra|weighted|rib |spine|nerve)")
_OTHER_KIND = re.compile(r" (?:clinical(?:ly)?|block|cassette|slide|section)s? (?:\S+ ){0,2}$")
_LETTERS: dict[FieldKind, str] = {"pt": "T", "pn": "N", "pm": "M"}
_ANSWER = re.compile(
    r" (?:\( )?p(?P<letter>[tnm]) (?:\) )?(?:category |stage )?[:=] (?P<value>[0-4x](?:mi|[a-d])?) "
)


def category(case: Case, name: str, field: FieldDefinition) -> Candidate | None:
    """pT, pN or pM without its prefix. Of several tumours, the highest."""
    if field.kind not in case.cache:
        found = list(_categories(case))
        for kind in _LETTERS:
            own = [each for each in found if str(each.value)[0] == _LETTERS[kind]]
            case.cache[kind] = case.best(own, GROSS, _extent) if not _is_menu(own) else None
    chosen: Candidate | None = case.cache[field.kind]
    return chosen


def _extent(candidate: Candidate) -> str:
    return str(candidate.value).replace("X", " ").replace("is", "0")


def _is_menu(candidates: list[Candidate]) -> bool:
    """A form that prints every category, with a mark that the text has lost."""
    return len({str(each.value)[1] for each in candidates}) > 3


def _categories(case: Case) -> Iterator[Candidate]:
    text, done = case.text.text, 0
    for hint in _MAY_BE_TNM.finditer(text):
        match = _TNM.match(text, hint.start() + 1)
        if hint.start() < done - 1 or not match or not match[0]:
            continue
        done = match.end()
        stated = [kind for kind in _LETTERS if match[kind]]
        before = case.text.before(match.start())[-60:]
        if _OTHER_KIND.search(before):
            continue
        for kind in stated:
            is_prefixed = "p" in (match[{"pt": "p", "pn": "np", "pm": "mp"}[kind]] or "") or bool(
                match["p"]
            )
            in_company = len(stated) > 1 and any(match[each][0] in "01234" for each in stated)
            if not in_company:
                is_named = _NAMES_STAGE.search(before) and match[kind][0] in "01234x"
                is_patient = text.startswith(("pt is", "pt i ", "pt l "), match.start())
                if is_patient or not (is_prefixed or is_named):
                    continue
                if not is_prefixed and _OTHER_USE.match(text, match.end(kind)):
                    continue
            value = (
                match[kind]
                if match[kind] == "is"
                else match[kind][0].translate(_DIGITS) + match[kind][1:]
            )
            strength = is_prefixed or in_company
            yield Candidate(
                _LETTERS[kind] + value.replace("mic", "mi"),
                match.start(),
                match.end(kind),
                strength,
            )
    for match in _ANSWER.finditer(text):  # "pT: 2a"
        value = match["letter"].upper() + match["value"].replace("x", "X")
        yield Candidate(value, match.start() + 1, match.end() - 1, 1)


_DIGITS = str.maketrans("olix", "011X")
_DESCRIPTOR = re.compile(
    r" (?:descriptors?|modified classification|prefix) : (?:m (?:\( [^()]* \) )?,? ?)?([yr]) "
)


def prefix(case: Case, name: str, field: FieldDefinition) -> Candidate | None:
    """y after treatment, and r for a recurrence."""
    text = case.text.text
    for kind in _LETTERS:
        found = category(case, name, FieldDefinition(kind=kind))
        if found and (match := re.match(r"(?:\( )?([yr]{1,2})", text[found.start : found.end])):
            return found._replace(value=match[1])
    match = _DESCRIPTOR.search(text)
    return match and Candidate(match[1], match.start() + 1, match.end() - 1)


_STAGE = re.compile(
    r" (?:\( [^()]{0,40}\) |(?:group|grouping|ajcc|uicc|tnm|edition|ed|\d+th|is|of|to"
    r"|[:=,-]) ){0,6}(?:stage )?(?:y?p ?)?"
    r"(?P<group>iv|[il]{1,3}|[0-4]) ?(?P<letter>[abc](?: ?[123](?! [.,/] ?\d))?)? "
    r"(?![cm]m |of |/ |% )"
)
_ROMAN = {"0": "0", "1": "I", "2": "II", "3": "III", "4": "IV"}
_NOT_STAGE_GROUP = re.compile(
    r" (?:clinical|[tnm]|p[tnm]|fibrosis|ckd|disease|figo|end|masaoka) (?:\S+ )?$"
)


def stage(case: Case, name: str, field: FieldDefinition) -> Candidate | None:
    """The stage group in Roman numerals: IA2, IIB."""
    found = []
    for hit in case.report.hits[name]:
        match = _STAGE.match(case.text.text, hit.end)
        before = case.text.before(hit.start)
        is_other = _NOT_STAGE_GROUP.search(before) and not re.search(r"\d|x", before[-8:])
        if match and not is_other:
            group = _ROMAN.get(match["group"], match["group"].replace("l", "i").upper())
            letter = (match["letter"] or "").replace(" ", "").upper()
            found.append(Candidate(group + letter, hit.start, match.end() - 1))
    return case.best(found, GROSS, lambda each: len(str(each.value)))
