"""Where the tumour arose: its organ, side and lobe."""

import re
from collections.abc import Iterator

from histonote.reports import organs
from histonote.reports.fields.case import PHRASES, REPLACED, Candidate, Case
from histonote.reports.kinds import Kind, Rule
from histonote.reports.mention import ADDENDUM, GROSS, RANKS
from histonote.reports.search import Hit, hits_within
from histonote.scheme import FieldDefinition

_NODE = re.compile(r" (?:lymph|nodes?|ln|level|station|paratracheal|hilar node|rib|margin) ")
_NAMES_LOCATION = re.compile(
    r" (?:laterality|side|(?:tumou?r|primary) (?:site|location)) (?:\( [^()]* \) )?[:=-] "
    r"(?:\S+ ){0,4}$"
)
_REVISES = re.compile(rf" (?:{PHRASES['revises']}|not (?:the )?(?:left|right) )")
_NAMES_SITE = re.compile(
    r" (?:site|side|laterality|location|source|should read|\w*label\w*|(?:is|was) (?:\w+ )?from) "
)
_RESECTION = re.compile(r"(lob)?ectomy(?= )")
_METASTATIC = re.compile(r" metasta\w+ (?:\w+ ){0,3}$")
_SIDE_AND_LOBE = re.compile(r"(?:(?:lung|left|right|upper|middle|lower|lobe|,) )+$")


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
    if case.is_metastasis or (_has_spread if case.report.other_organ else _is_only_spread)(case):
        return None
    hits = [hit for hit in case.report.hits[name] if not _is_elsewhere(case, hit)]
    corrections = [hit for hit in hits if _is_correction(case, hit)]
    if corrections:
        return _corrected(case, corrections)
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


def _is_only_spread(case: Case) -> bool:
    """Whether the tumour is found only outside its organ, and that organ was not resected."""
    report = case.report
    if not case.tumours or not all(
        each.origin == "spread" or _METASTATIC.search(case.text.before(report.positions(each)[0]))
        for each in case.tumours
    ):
        return False
    for match in _RESECTION.finditer(case.text.text):
        end = match.end()
        named = report.organs_within(end - len(case.text.before(end)), end)
        found = set(map(organs.organ_of, named))
        is_own = found == {report.own_organ} or (not found and match[1])
        if is_own and report.level_at(end - 1)[0] >= GROSS:
            return False
    return True


def _is_correction(case: Case, hit: Hit) -> bool:
    """As in an addendum's "the site is corrected from right to left"."""
    if case.report.level_at(hit.start)[0] < ADDENDUM:
        return False
    sentence = case.text.around(hit.start)
    return bool(_REVISES.search(sentence) and _NAMES_SITE.search(sentence))


def _corrected(case: Case, hits: list[Hit]) -> Candidate | None:
    """The one value that the newest correction does not replace."""
    newest, kept = max(case.report.level_at(hit.start) for hit in hits), []
    for hit in hits:
        before = _SIDE_AND_LOBE.sub("", case.text.before(hit.start))
        is_source = before.endswith((" from ", " from the ")) and not re.match(
            r" (?:\S+ ){0,4}to ", case.text.after(hit.end)
        )
        is_replaced = REPLACED.search(before) and (not is_source or " not " in before[-14:])
        if case.report.level_at(hit.start) == newest and not is_replaced:
            kept.append(Candidate(hit.tag, hit.start, hit.end))
    is_clear = len({each.value for each in kept}) == 1 and len(case.tumour_specimens) < 2
    return kept[0] if is_clear else None


def _is_elsewhere(case: Case, hit: Hit) -> bool:
    """Whether it is the side of a node or of a metastasis, with no word of the tumour's organ."""
    report = case.report
    organ = report.own_organ
    if report.other_organ and report.sampled_organ:
        organ = organs.organ_of(report.sampled_organ)
    if organ in map(organs.organ_of, report.organs_within(hit.start - 12, hit.end + 8)):
        return False
    part = report.part_at(hit.start)
    site = part and report.site(report.specimens.head(part))
    if site and site != Kind.ORGAN and not (report.other_organ and site == Kind.OTHER_ORGAN):
        return not _NAMES_LOCATION.search(case.text.before(hit.start)[-70:])
    return bool(_NODE.search(case.text.before(hit.start)[-25:] + case.text.after(hit.end)[:25]))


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
