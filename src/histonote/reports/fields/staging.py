"""The TNM categories and the stage, as the report states them. None is worked out from others."""

import re
from collections.abc import Iterator

from histonote.reports.fields.case import ASIDE, PHRASES, REPLACED, Candidate, Case
from histonote.reports.mention import GROSS
from histonote.scheme import FieldDefinition, FieldKind

# OCR reads 0 as "O", and 1 as "l" or "I".
_T = r"t ?(?P<pt>is|x|[0-4li](?:mic?|[a-d]\d?)?)"
_N = r"n ?(?P<pn>x|[0-3oli](?:mi|[a-c])?)(?:(?<=a)[12])?"
_M = r"m ?(?P<pm>x|[01oli](?:c[12]|[a-d])?)"
_GAP = r"(?: ?(?:[,;/.:-]|\( [^()]{1,12} \)|m(?= ))){0,3} ?"
_PREFIX = r"(?:\( [yr] \) |[yr]{1,2} ?)?(?:m?p ?)?"
_TNM = re.compile(
    rf"(?:{_PREFIX}(?:\( m \) )?{_T}{_GAP})?(?:{_PREFIX}(?:\( sn \) )?{_N}(?:sn)?{_GAP})?"
    rf"(?:{_PREFIX}{_M} ?)?(?:(?<= )|(?=[lvrgi][0-3ox]|i \+))"
)
_MAY_BE_TNM = re.compile(
    r" (?=[(yrmptn])(?:\( [yr] \) |[yrm]{1,2} ?)?(?:p ?)?"
    r"(?:t ?(?:[0-4x]|[li][a-cn ]|is )|n ?[0-3x]|m ?[01x])"
    r"| [yr]?p[nm] ?[oli]"
)
_NAMES_STAGE = re.compile(
    r" (?:stag(?:e|ing)|p?tnm|ajcc|uicc|category|classification|p[tnm]|primary tumou?r"
    r"|regional lymph nodes|distant metastasis|tumou?r extent|extent of invasion|extension"
    r"|pathologic(?:al)? [tnm]) "
)
_OTHER_USE = re.compile(r" (?:lymph |nodes? |level |station |vertebra|weighted|rib |spine|nerve)")
_OTHER_KIND = re.compile(r" (?:clinical(?:ly)?|block|cassette|slide|section)s? (?:\S+ ){0,2}$")
_CLINICAL = re.compile(r" y?c(?:t| ?[tn][0-4x]\w*) (?:[,/] |c?[nm][0-3x]\w* )*(?:[(=-] )?$")
_SUPPOSED = re.compile(rf" {PHRASES['supposes']}(?:(?!but |so |therefore )[^ :;]+ ){{0,14}}$")
_CONDITION = re.compile(rf" (?:, )?{PHRASES['condition']}(?!applicable |known )")
_DIGITS = str.maketrans("olix", "011X")
_LETTERS: dict[FieldKind, str] = {"pt": "T", "pn": "N", "pm": "M"}
_ANSWER = re.compile(
    r" (?:p(?=[tnm] )|(?=[tnm] (?:stage|category) ))(?P<letter>[tnm]) (?:\) |category "
    r"|stage )?[:=] "
    r"p?(?P<value>[0-4x](?:mi|[a-d])?) (?![cm]m |x |/ )"
)


def category(case: Case, name: str, field: FieldDefinition) -> Candidate | None:
    """pT, pN or pM without its prefix. Of several tumours, the highest."""
    return _chosen(case)[field.kind]


def _chosen(case: Case) -> dict[FieldKind, Candidate | None]:
    if "categories" not in case.cache:
        found, case.cache["categories"] = list(_categories(case)), {}
        for kind, letter in _LETTERS.items():
            own = [each for each in found if str(each.value)[0] == letter]
            best = case.best(own, GROSS, _extent)
            case.cache["categories"][kind] = None if _is_menu(own) else best
    chosen: dict[FieldKind, Candidate | None] = case.cache["categories"]
    return chosen


def _extent(candidate: Candidate) -> str:
    return str(candidate.value).replace("X", " ").replace("is", "0")


def _is_menu(candidates: list[Candidate]) -> bool:
    """A form that prints every category, with a mark that the text has lost."""
    return len({str(each.value)[1] for each in candidates}) > 3


def _categories(case: Case) -> Iterator[Candidate]:
    text, done = case.text.text, 0
    for hint in _MAY_BE_TNM.finditer(text):
        if hint.end() > done and (match := _TNM.match(text, hint.start() + 1)) and match[0]:
            done = match.end()
            end = match.start() + len(match[0].rstrip(" .,;"))
            if _is_assigned(case, match.start(), end):
                yield from _read_run(case, match)
    for match in _ANSWER.finditer(text):  # "pT: 2a"
        value = match["letter"].upper() + match["value"].replace("x", "X")
        yield Candidate(value, match.start() + 1, match.end() - 1, 1)


def _is_assigned(case: Case, start: int, end: int) -> bool:
    """False for a stage that is denied, replaced, clinical, or true only on a condition."""
    before = ASIDE.sub("", case.text.before(start))
    is_supposed = _SUPPOSED.search(before) or _CONDITION.match(case.text.after(end))
    is_clinical = _CLINICAL.search(before) and "p" not in case.text.text[start : start + 3]
    return not (is_supposed or is_clinical or REPLACED.search(before))


def _read_run(case: Case, match: re.Match[str]) -> Iterator[Candidate]:
    """One category alone needs its "p" or a field's name, as T4 is also a vertebra."""
    stated = [kind for kind in _LETTERS if match[kind]]
    before = case.text.before(match.start())[-60:]
    if _OTHER_KIND.search(before) or match[0].startswith(("pt is", "pt i ", "pt l ")):
        return
    in_company = len(stated) > 1 and any(match[each][0] in "01234l" for each in stated)
    is_sure = in_company or "p" in match[0]
    is_named = _NAMES_STAGE.search(before) and not _OTHER_USE.match(case.text.text, match.end() - 1)
    for kind in stated:
        if is_sure or (is_named and match[kind][0] in "01234x"):
            first, rest = match[kind][0], match[kind][1:].replace("mic", "mi")
            value = "is" if match[kind] == "is" else first.translate(_DIGITS) + rest
            yield Candidate(_LETTERS[kind] + value, match.start(), match.end(kind), is_sure)


_DESCRIPTOR = re.compile(
    r" (?:descriptors?|modified classification|prefix) : (?:m (?:\( [^()]* \) )?,? ?)?([yr]) "
)


def prefix(case: Case, name: str, field: FieldDefinition) -> Candidate | None:
    """y after treatment, and r for a recurrence."""
    text = case.text.text
    for found in filter(None, _chosen(case).values()):
        if match := re.match(r"(?:\( )?([yr]{1,2})", text[found.start : found.end]):
            return found._replace(value=match[1])
    match = _DESCRIPTOR.search(text)
    return match and Candidate(match[1], match.start() + 1, match.end() - 1)


_STAGE = re.compile(
    r" (?:\( [^()]{0,40}\) |(?:group|grouping|ajcc|uicc|tnm|edition|ed|\d+th|is|of|to"
    r"|[:=-]|,(?! \d )) ){0,6}(?:stage )?(?:y?p ?)?"
    r"(?P<group>iv|[il]{1,3}|[0-4]) ?(?P<letter>[abc](?: ?[123](?! [.,/] ?\d))?)? "
    r"(?![cm]m |of |/ |% )"
)
_AFTER_TNM = re.compile(
    r"[nm][0-3x][a-c]? (?:[(,;=-] )((?:iv|i{1,3})[abc][123]?|iv|iii?) (?:[).] )"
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
    for match in _AFTER_TNM.finditer(case.text.text):
        found.append(Candidate(match[1].upper(), *match.span(1)))
    found = [each for each in found if _is_assigned(case, each.start, each.end)]
    return case.best(found, GROSS, lambda each: len(str(each.value)))
