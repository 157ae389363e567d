"""What the microscope shows: the ICD-O-3 code, the grade and the growth patterns."""

import re
from collections.abc import Iterator

from histonote.reports.diagnosis import percentage_lists
from histonote.reports.fields.case import PHRASES, Candidate, Case, as_number
from histonote.reports.grading import iaslc_grade
from histonote.reports.mention import DISCUSSION, GROSS, Mention
from histonote.reports.search import Hit, hits_within
from histonote.scheme import FieldDefinition, Label

_CODE = re.compile(r" (?=[m89])(?:(?:m ?)?([89]\d{3}) ?/ ([0-369])|m ?([89]\d{3})([0-369])) ")
_LEVEL = r"(?:g ?)?(?:[1-4]|iv|[il]{1,3}(?! [!')]| [il] )|one|two|three|four)"
_GRADE = re.compile(
    rf" (?:\( [^()]{{0,50}}\) |[()-] |{PHRASES['before_grade']}){{0,6}}?(?P<first>{_LEVEL}) "
    rf"(?:(?:- |to |and |/ (?=[23] (?:of|out|/) ))?(?P<second>{_LEVEL}) )?(?![cm]m |% |\) :)"
)
_BLOCK = re.compile(r" (?:block|cassette|slide|section)s? ")
_NOT_TUMOUR = re.compile(f" {PHRASES['graded_otherwise']}")
_LEVELS = {"i": 1, "ii": 2, "iii": 3, "iv": 4, "one": 1, "two": 2, "three": 3, "four": 4}


def morphology(case: Case, name: str, field: FieldDefinition) -> Candidate | None:
    """The ICD-O-3 code that is stated, or else the scheme's first code that fits the diagnosis."""
    stated = [
        Candidate("/".join(filter(None, match.groups())), match.start() + 1, match.end() - 1)
        for match in _CODE.finditer(case.text.text)
    ]
    if found := case.best(stated, GROSS, lambda each: str(each.value)[-1] == "3"):
        return found
    types = {each.finding for each in case.tumours if each.is_typed}
    if (len(types) > 1 and len({each.present[:1] for each in types}) > 1) or case.is_foreign:
        return None
    main = [claim.mention for claim in case.claims if claim.value is Label.PREDOMINANT]
    main = main if len({each.finding for each in main}) == 1 else []
    order = [code for code, _ in field.values]
    hits = [
        hit
        for mention in (*case.diagnoses[:10], *main[:1])
        for hit in _overlapping(case, name, mention)
        if case.tumours or not hit.tag.endswith("/3")  # "squamous" is also a metaplasia
    ]
    hit = min(hits, key=lambda each: order.index(each.tag), default=None)
    return hit and Candidate(hit.tag, hit.start, hit.end)


def _overlapping(case: Case, name: str, mention: Mention) -> Iterator[Hit]:
    start, end = case.report.positions(mention)
    return (hit for hit in hits_within(case.report.hits[name], start - 80, end) if hit.end > start)


def grade(case: Case, name: str, field: FieldDefinition) -> Candidate | None:
    """1 to 4. A number outranks "poorly differentiated", and of a range the higher end counts."""
    found = (_grade(case, hit) for hit in case.report.hits[name] if _is_of_tumour(case, hit))
    return case.best(found, GROSS, lambda each: each.value, revisable=False)


def _is_of_tumour(case: Case, hit: Hit) -> bool:
    """False for the grade of disease in situ, or of a response to treatment."""
    before, after = case.text.before(hit.start)[-70:], case.text.after(hit.end)[:14]
    other = max((each.end() for each in _NOT_TUMOUR.finditer(before)), default=0)
    return not _NOT_TUMOUR.search(after) and (not other or "invasive" in before[other:])


def _grade(case: Case, hit: Hit) -> Candidate | None:
    if hit.tag.isdigit():
        is_code = hit.end - hit.start == 2  # G2, which may also be a block
        in_gross = case.report.level_at(hit.start)[0] < DISCUSSION
        is_block = is_code and (in_gross or _BLOCK.search(case.text.before(hit.start)[-30:]))
        return None if is_block else Candidate(int(hit.tag), hit.start, hit.end, is_code)
    if not (match := _GRADE.match(case.text.text, hit.end)):
        return None
    first, second = (_level(match[each] or match["first"]) for each in ("first", "second"))
    value = second if second == first + 1 else first
    return Candidate(value, hit.start, match.end() - 1, 1 + (hit.tag == "word"))


def _level(written: str) -> int:
    written = written.removeprefix("g").strip()
    return int(written) if written.isdigit() else _LEVELS[written.replace("l", "i")]


def pattern_percent(case: Case, name: str, field: FieldDefinition) -> Candidate | None:
    """The stated percentage; 0 for a pattern that a list totalling 100% leaves out."""
    percentages = _percentages(case)
    if name in percentages or sum(float(each.value) for each in percentages.values()) < 99:
        return percentages.get(name)
    label = name.removesuffix("_percent")
    is_named = any(claim.label == label and claim.value for claim in case.claims)
    return None if is_named else _whole_list(percentages)._replace(value=0)


def iaslc(case: Case, name: str, field: FieldDefinition) -> Candidate | None:
    """From the percentages, or else as stated."""
    percentages = _percentages(case)
    by_pattern = {
        key.removesuffix("_percent"): float(each.value) for key, each in percentages.items()
    }
    if by_pattern and (value := iaslc_grade(by_pattern)):
        return _whole_list(percentages)._replace(value=value)
    return case.best(_grade(case, hit) for hit in case.report.hits[name])


def _percentages(case: Case) -> dict[str, Candidate]:
    """The percentage of each pattern, by the name of its field; none if tumours differ in them."""
    if "percentages" not in case.cache:
        lists = [
            _by_field(case, each)
            for each in percentage_lists(case.report.mentions, case.claims, case.report.scheme)
        ]
        merged: dict[str, Candidate] = {}
        for each in lists:
            merged = each | merged
        agree = all(merged[name].value == each[name].value for each in lists for name in each)
        total = sum(float(each.value) for each in merged.values())
        case.cache["percentages"] = merged if agree and total <= 101 else {}
    found: dict[str, Candidate] = case.cache["percentages"]
    return found


def _by_field(case: Case, mentions: list[Mention]) -> dict[str, Candidate]:
    """Cribriform and fused glands share a field, so their percentages are added."""
    found: dict[str, Candidate] = {}
    for mention in mentions:
        if (stated := mention.percentage) and stated.exact:
            name = _field_of(case, mention)
            percent = stated.percent + (float(found[name].value) if name in found else 0)
            offsets = min(mention.start, stated.start), max(mention.end, stated.end)
            start, end = map(case.text.position_of_offset, offsets)
            found[name] = Candidate(as_number(percent), start, end - 1)
    return found


def _field_of(case: Case, mention: Mention) -> str:
    """A pattern with no field still counts towards 100%, under the empty name."""
    for name, field in case.report.scheme.fields.items():
        is_label = name.removesuffix("_percent") in mention.finding.present
        if field.kind == "pattern_percent" and (is_label or any(_overlapping(case, name, mention))):
            return name
    return ""


def _whole_list(percentages: dict[str, Candidate]) -> Candidate:
    found = percentages.values()
    return Candidate("", min(each.start for each in found), max(each.end for each in found))
