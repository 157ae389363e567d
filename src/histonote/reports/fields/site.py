"""Where the tumour arose: its organ, side and lobe."""

import re
from collections.abc import Iterator

from histonote.reports import organs
from histonote.reports.fields.case import Candidate, Case
from histonote.reports.kinds import Rule
from histonote.reports.mention import GROSS, RANKS
from histonote.reports.search import Hit, hits_within
from histonote.scheme import FieldDefinition

_NODE = re.compile(r" (?:lymph|nodes?|ln|level|station|paratracheal|hilar node|rib|margin) ")
_NAMES_LOCATION = re.compile(
    r" (?:laterality|side|(?:tumou?r|primary) (?:site|location)) (?:\( [^()]* \) )?[:=-] "
    r"(?:\S+ ){0,4}$"
)


def organ(case: Case, name: str, field: FieldDefinition) -> Candidate | None:
    """Where the tumour arose; with no tumour, the organ that was sampled."""
    report = case.report
    hit = _source(case) or _sign(case) or (None if _has_spread(case) else report.sampled_organ)
    if not hit and not case.is_metastasis and not report.other_organ:
        own = (
            each for each in report.hits[organs.ORGANS] if organs.organ_of(each) == report.own_organ
        )
        hit = next(own, None)
    return hit and Candidate(organs.organ_of(hit), hit.start, hit.end)


def _sign(case: Case) -> Hit | None:
    """The organ of a tumour that only one organ has, such as mesothelioma."""
    spans = (case.report.positions(each) for each in case.tumours[:5] if not each.secondary_site)
    return next(
        (hit for span in spans for hit in case.report.organs_within(*span) if organs.is_sign(hit)),
        None,
    )


def _has_spread(case: Case) -> bool:
    """Whether the tumour is known or suspected to have arisen outside the sampled organ."""
    unstated = any(each.origin in ("unstated", "spread") for each in case.tumours)
    if case.report.other_organ:
        return unstated and not any(each.is_foreign for each in case.tumours)
    sampled = case.report.sampled_organ
    elsewhere = sampled is not None and organs.organ_of(sampled) != case.report.own_organ
    return case.is_metastasis or (bool(case.tumours) and elsewhere)


def _source(case: Case) -> Hit | None:
    """The organ that the report gives as the source of a metastasis."""
    report = case.report
    if not case.is_foreign:
        return None
    stated = [each for each in report.mentions if each.is_foreign and each.rule == Rule.STATED]
    sources = [each for each in stated if each.names_origin]
    sources = sources if sources or report.other_organ else stated
    for mention in sorted(sources, key=lambda each: RANKS.get(each.section, -1), reverse=True):
        start, near = report.positions(mention)[0], report.organs_within(*report.sentence(mention))
        if named := [hit for hit in near if organs.organ_of(hit) != report.own_organ]:
            return min(named, key=lambda hit: abs(hit.start - start))
    return None


def location(case: Case, name: str, field: FieldDefinition) -> Candidate | None:
    """The side or lobe that is named closest to the diagnosis. With two tumours apart, none."""
    if case.is_metastasis or (case.report.other_organ and _has_spread(case)):
        return None
    hits = [hit for hit in case.report.hits[name] if not _is_of_node(case, hit)]
    current = [hit for hit in hits if case.report.level_at(hit.start)[0] >= GROSS]
    beside = [hit for line in _diagnosis_lines(case) for hit in hits_within(hits, *line)]
    in_field = [hit for hit in current if _NAMES_LOCATION.search(case.text.before(hit.start)[-70:])]
    for near, of_two_tumours in ((beside, len(case.tumour_specimens) > 1), (in_field, True)):
        if len({hit.tag for hit in near}) == 1:
            return Candidate(near[0].tag, near[0].start, near[0].end)
        if near and of_two_tumours:
            return None
    return _most_named(case, current) or _most_named(case, hits)


def _diagnosis_lines(case: Case) -> Iterator[tuple[int, int]]:
    """For each tumour, its specimen's name; or else its sentence and the line that leads to it."""
    report = case.report
    for name in sorted(case.tumour_specimens):
        yield report.head_positions(name)
    for mention in () if case.tumour_specimens else case.diagnoses[:10]:
        if not mention.secondary_site or report.other_organ:
            start = report.positions(mention)[0]
            line = case.text.position(mention.specimen)
            has_line = mention.specimen != report.section_at(start).start or start - line < 120
            yield (line, line + len(case.text.after(line - 1))) if has_line else (0, 0)
            yield start - len(case.text.before(start)), start


def _is_of_node(case: Case, hit: Hit) -> bool:
    near = case.text.before(hit.start)[-25:] + case.text.after(hit.end)[:25]
    return bool(_NODE.search(near)) and not _names_organ(case, hit)


def _names_organ(case: Case, hit: Hit) -> bool:
    """As "right upper lobe" and "kidney, left" do."""
    return any(case.report.organs_within(hit.start - 12, hit.end + 8))


def _most_named(case: Case, hits: list[Hit]) -> Candidate | None:
    """The value that the report names at least three times as often as all others."""
    usable = [hit for hit in hits if _names_organ(case, hit)] or hits
    usable = [hit for hit in usable if not case.in_other_specimen(hit.start)] or usable
    found = [Candidate(hit.tag, hit.start, hit.end) for hit in usable[:50]]
    found = [each for each in found if case.is_current(each)]
    values = [each.value for each in found]
    return next((each for each in found if 4 * values.count(each.value) >= 3 * len(values)), None)
