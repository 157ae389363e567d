"""Fields that describe the tumour: where it arose, its type, size, grade and growth patterns."""

import re
from collections.abc import Iterator

from histonote.reports import organs
from histonote.reports.diagnosis import percentage_lists
from histonote.reports.fields.case import PHRASES, Candidate, Case, as_number
from histonote.reports.grading import iaslc_grade
from histonote.reports.kinds import Rule
from histonote.reports.mention import DISCUSSION, GROSS, Mention
from histonote.reports.search import Hit, hits_within
from histonote.scheme import FieldDefinition, Label


def organ(case: Case, name: str, field: FieldDefinition) -> Candidate | None:
    """Where the tumour arose; with no tumour, the organ that was sampled."""
    report = case.report
    hit = _source(case) or (None if _has_spread(case) else report.sampled)
    if not hit and not case.is_metastasis and not report.other_organ:
        own = (
            each for each in report.hits[organs.ORGANS] if organs.organ_of(each) == report.own_organ
        )
        hit = next(own, None)
    return hit and Candidate(organs.organ_of(hit), hit.start, hit.end)


def _has_spread(case: Case) -> bool:
    """Whether the tumour is known or suspected to have arisen outside the sampled organ."""
    unstated = any(each.origin in ("unstated", "spread") for each in case.tumours)
    if case.report.other_organ:
        return unstated and not any(each.is_foreign for each in case.tumours)
    sampled = case.report.sampled
    elsewhere = sampled is not None and organs.organ_of(sampled) != case.report.own_organ
    return case.is_metastasis or (bool(case.tumours) and elsewhere)


def _source(case: Case) -> Hit | None:
    """The organ that the report gives as the source of a metastasis."""
    report = case.report
    spreads = any(each.origin == "unstated" or each.names_origin for each in report.mentions)
    if not case.is_foreign or (report.other_organ and not spreads):
        return None
    stated = [each for each in report.mentions if each.is_foreign and each.rule == Rule.STATED]
    sources = [each for each in stated if each.names_origin] or stated * (not report.other_organ)
    for mention in sorted(
        sources,
        key=lambda each: (
            each.level if each.section != "history" and each.section != "superseded" else (-1, 0)
        ),
        reverse=True,
    ):
        start = report.positions(mention)[0]
        named = [
            hit
            for hit in report.organs_within(*report.sentence(mention))
            if organs.organ_of(hit) != report.own_organ
        ]
        if named:
            return min(named, key=lambda hit: abs(hit.start - start))
    return None


_NODE = re.compile(r" (?:lymph|nodes?|ln|level|station|paratracheal|hilar node|rib|margin) ")
_NAMES_LOCATION = re.compile(
    r" (?:laterality|side|(?:tumou?r|primary) (?:site|location)) (?:\( [^()]* \) )?[:=-] "
    r"(?:\S+ ){0,4}$"
)


def location(case: Case, name: str, field: FieldDefinition) -> Candidate | None:
    """The side or lobe that is named closest to the diagnosis. With two tumours apart, none."""
    report, hits = case.report, case.report.hits[name]
    if not hits or case.is_metastasis or (report.other_organ and _has_spread(case)):
        return None
    if (
        case.tumours
        and all(each.secondary_site for each in case.tumours)
        and not report.other_organ
    ):
        hits = [hit for hit in hits if _NAMES_LOCATION.search(case.text.before(hit.start))]
    here = [hit for hit in hits if report.level_at(hit.start)[0] >= GROSS]
    named = [hit for hit in here if _NAMES_LOCATION.search(case.text.before(hit.start)[-70:])]
    beside = [
        hit for start, end in _diagnosis_lines(case) for hit in list(hits_within(hits, start, end))
    ]
    for near in (beside, named):
        if near := [hit for hit in near if not _is_of_node(case, hit)]:
            if len({hit.tag for hit in near}) == 1:
                return Candidate(near[0].tag, near[0].start, near[0].end)
            if not named or len({hit.tag for hit in named}) > 1 or len(case.tumour_specimens) > 1:
                return None
    return _most_named(case, here) or _most_named(case, hits)


def _diagnosis_lines(case: Case) -> Iterator[tuple[int, int]]:
    """For each tumour, its specimen's name; or else its sentence and the line that leads to it."""
    report = case.report
    for name in case.tumour_specimens:
        head = report.specimens.heads[name].head
        yield case.text.position(head.start), case.text.position(head.stop)
    for mention in () if case.tumour_specimens else case.diagnoses[:10]:
        if not mention.secondary_site or report.other_organ:
            start = report.positions(mention)[0]
            line = case.text.position(mention.specimen)
            has_line = mention.specimen != report.section_at(start).start or start - line < 120
            yield (line, line + len(case.text.after(line - 1))) if has_line else (0, 0)
            yield start - len(case.text.before(start)), start


def _is_of_node(case: Case, hit: Hit) -> bool:
    near = case.text.before(hit.start)[-25:] + case.text.after(hit.end)[:25]
    with_organ = next(case.report.organs_within(hit.start - 12, hit.end + 14), None)
    return bool(_NODE.search(near)) and not with_organ


def _most_named(case: Case, hits: list[Hit]) -> Candidate | None:
    """The value that the report names at least three times as often as all others."""
    usable = [hit for hit in hits if not _is_of_node(case, hit)]
    usable = [hit for hit in usable if not case.in_other_specimen(hit.start)] or usable
    found = [Candidate(hit.tag, hit.start, hit.end) for hit in usable[:50]]
    found = [each for each in found if case.is_current(each)]
    values = [each.value for each in found]
    return next((each for each in found if 4 * values.count(each.value) >= 3 * len(values)), None)


_CODE = re.compile(r" (?:m ?)?([89]\d{3}) ?/ ([0-369]) | m ?([89]\d{3})([0-369]) ")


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
    ]
    hit = min(hits, key=lambda each: order.index(each.tag), default=None)
    return hit and Candidate(hit.tag, hit.start, hit.end)


def _overlapping(case: Case, name: str, mention: Mention) -> Iterator[Hit]:
    start, end = case.report.positions(mention)
    return (hit for hit in hits_within(case.report.hits[name], start - 80, end) if hit.end > start)


_FIGURE = r"(?:\d{1,3}(?:[.,]\d{1,2})?)"
_UNIT = r"(?:[ce]m|mm|centimet(?:er|re)s?|millimet(?:er|re)s?)"
_MEASUREMENT = re.compile(
    rf" ({_FIGURE}(?: ?(?:{_UNIT} )?(?:x|\N{{MULTIPLICATION SIGN}}"
    rf"|by) ?{_FIGURE}){{0,2}}) ?({_UNIT}) | \( ({_UNIT}) \) : ({_FIGURE}) (?!{_UNIT} |x )"
)
_SUBJECT = re.compile(
    "(?<= )(?:(?P<other>{not_lesion})|(?P<lesion>{lesion})|(?P<dimension>{dimension}))".format_map(
        PHRASES
    )
)
_IS_DISTANCE = re.compile(
    r" (?:\) )?(?:from|away|to|of|beyond|distal|proximal|clear|in length|long|deep|thick|or "
    r"(?:less|more|smaller)|but|invasion|invasive component|margin) "
)
_IS_BOUND = re.compile(r" (?:[<>≤≥=]|than|equal to|within|least|by|over|under|at|located|lies) $")
_INVASIVE_PART = re.compile(
    r"invasive (?:\w+ )?(?:size|component|focus|part|portion)|(?:size|focus|extent|area) of "
    r"(?:the )?(?:\w+ )?invasi|invasion"
)
_MAX_SIZE_MM = 400


def size(case: Case, name: str, field: FieldDefinition) -> Candidate | None:
    """The greatest dimension in mm. Of several tumours, the largest."""
    found = (_size(case, match) for match in _MEASUREMENT.finditer(case.text.text))
    return case.best(found, GROSS, lambda each: each.value, revisable=False)


def _size(case: Case, match: re.Match[str]) -> Candidate | None:
    start, end = match.start() + 1, match.end() - 1
    before, after = case.text.before(start)[-160:], case.text.after(end)[:70]
    if _IS_DISTANCE.match(after) or (_IS_BOUND.search(before) and not before.endswith("size = ")):
        return None
    subjects = list(_SUBJECT.finditer(re.sub(r"\( [^()]*\) ", "", before)))
    named = [each for each in subjects if each.lastgroup != "dimension"]
    has_dimension = bool(subjects) and (
        subjects[-1].lastgroup == "dimension" or " " in subjects[-1][0].strip()
    )
    following = _SUBJECT.search(
        re.split(r" (?:with|and|which|that|in|is|of|:|;|\)) ", after)[0] + " "
    )
    leads = (
        following
        and following.lastgroup != "dimension"
        and (not after.startswith(" , ") or before.endswith(" a "))
    )
    subject = following if leads and not before.endswith(": ") else named[-1] if named else None
    if (subject and subject.lastgroup == "other") or not (
        subject or has_dimension or _follows_diagnosis(case, start)
    ):
        return None
    is_gross = case.report.level_at(start)[0] < DISCUSSION
    if not subject and (is_gross or " specimen " in case.text.text[max(0, start - 45) : start]):
        return None
    is_field = has_dimension and ":" in before[-25:]
    if case.in_other_specimen(start) and not (is_field and not is_gross):
        return None
    figures, unit = (match[1], match[2]) if match[1] else (match[4], match[3])
    millimetres = max(map(as_number, re.findall(_FIGURE, figures))) * (1 if unit[0] == "m" else 10)
    clause = re.split(" [,;] | with | and ", before)[-1]
    is_part = (
        _INVASIVE_PART.search(clause[-90:] + (after[:25] if leads else ""))
        and "total" not in clause
        and "whole" not in clause
    )
    strength = -1 if is_part else int(is_field)
    return (
        Candidate(as_number(str(millimetres)), start, end, strength)
        if 0 < millimetres <= _MAX_SIZE_MM
        else None
    )


def _follows_diagnosis(case: Case, position: int) -> bool:
    """Whether a bare measurement is in or just after the sentence that names the tumour."""
    ends = (case.report.positions(each)[1] for each in case.diagnoses[:5])
    return any(
        0 < position - end < 90 and case.text.text.count(" . ", end, position) < 3 for end in ends
    )


_LEVEL = r"(?:g ?)?(?:[1-4]|iv|[il]{1,3}|one|two|three|four)"
_GRADE = re.compile(
    rf" (?:\( [^()]{{0,50}}\) |(?:[:=,-]|is|of|grade|overall|nuclear|fuhrman|who|isup|/|iaslc"
    rf"|nottingham|\)|\() ){{0,6}}?"
    rf"(?P<first>{_LEVEL}) (?:(?:- |to |and |/ (?=[23] (?:of|out|/) ))?(?P<second>{_LEVEL}) )?"
    r"(?![cm]m |% |\) :)"
)
_LEVELS = {"i": 1, "ii": 2, "iii": 3, "iv": 4, "one": 1, "two": 2, "three": 3, "four": 4}
_NOT_TUMOUR = re.compile(
    r"dcis|in situ|dysplasia|intraductal|neoplasia|regression|granulomatosis|rejection"
)


def grade(case: Case, name: str, field: FieldDefinition) -> Candidate | None:
    """1 to 4. A number outranks "poorly differentiated", and of a range the higher end counts."""
    found = (_grade(case, hit) for hit in case.report.hits[name] if _is_of_tumour(case, hit))
    return case.best(found, GROSS, lambda each: each.value, revisable=False)


def _is_of_tumour(case: Case, hit: Hit) -> bool:
    before = case.text.before(hit.start)[-70:]
    other = max((each.end() for each in _NOT_TUMOUR.finditer(before)), default=0)
    return not (other and "invasive" not in before[other:]) and not _NOT_TUMOUR.search(
        case.text.after(hit.end)[:12]
    )


def _grade(case: Case, hit: Hit) -> Candidate | None:
    if hit.tag.isdigit():
        is_code = hit.end - hit.start == 2  # G2, which may also be a block
        if is_code and (
            case.report.level_at(hit.start)[0] < DISCUSSION
            or re.search(r" (?:block|cassette|slide|section)s? ", case.text.before(hit.start)[-30:])
        ):
            return None
        return Candidate(int(hit.tag), hit.start, hit.end, is_code)
    if not (match := _GRADE.match(case.text.text, hit.end)):
        return None
    first, second = (_level(match[each] or match["first"]) for each in ("first", "second"))
    value = second if second == first + 1 else first
    return Candidate(value, hit.start, match.end() - 1, 1 + (hit.tag == "word"))


def _level(written: str) -> int:
    written = written.removeprefix("g").strip()
    return int(written) if written.isdigit() else _LEVELS[written.replace("l", "i")]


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
    fields = case.report.scheme.fields
    found: dict[str, Candidate] = {}
    for mention in mentions:
        if not mention.percentage or not mention.percentage.exact:
            continue
        names = (
            name
            for name, field in fields.items()
            if field.kind == "pattern_percent"
            and (
                name.removesuffix("_percent") in mention.finding.present
                or any(_overlapping(case, name, mention))
            )
        )
        name = next(names, f"other at {mention.finding.words}{mention.percentage.percent}")
        start, end = (
            min(mention.start, mention.percentage.start),
            max(mention.end, mention.percentage.end),
        )
        percent = mention.percentage.percent + (float(found[name].value) if name in found else 0)
        found[name] = Candidate(
            as_number(str(percent)),
            case.text.position_of_offset(start),
            case.text.position_of_offset(end) - 1,
        )
    return found


def pattern_percent(case: Case, name: str, field: FieldDefinition) -> Candidate | None:
    """The stated percentage; 0 for a pattern that a list totalling 100% leaves out."""
    percentages = _percentages(case)
    if name in percentages or sum(float(each.value) for each in percentages.values()) < 99:
        return percentages.get(name)
    label = name.removesuffix("_percent")
    is_named = any(claim.label == label and claim.value for claim in case.claims)
    return None if is_named else _whole_list(percentages)._replace(value=0)


def _whole_list(percentages: dict[str, Candidate]) -> Candidate:
    found = percentages.values()
    return Candidate("", min(each.start for each in found), max(each.end for each in found))


def iaslc(case: Case, name: str, field: FieldDefinition) -> Candidate | None:
    """From the percentages, or else as stated."""
    percentages = _percentages(case)
    by_pattern = {
        key.removesuffix("_percent"): float(each.value) for key, each in percentages.items()
    }
    if by_pattern and (value := iaslc_grade(by_pattern)):
        return _whole_list(percentages)._replace(value=value)
    return case.best(_grade(case, hit) for hit in case.report.hits[name])
