"""Separate tumours within one specimen, and which of them each block holds."""

import dataclasses
import itertools
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from histonote.reports.blocks import LesionName, Naming, lesion_names, names_in_key
from histonote.reports.diagnosis import decide, resolve
from histonote.reports.evidence import Block
from histonote.reports.fields.size import sizes_mm
from histonote.reports.kinds import Rule
from histonote.reports.mention import ADDENDUM, DISCUSSION, FINAL, RANKS, STAGE, Firmness, Mention
from histonote.reports.report import Report
from histonote.reports.search import hits_within
from histonote.scheme import Finding, Label

_BEFORE_HEADING = re.compile(r"(?i)(?:^|[:.\n])\W*(?:\w[.)] *)?(?:the )?$")
_AFTER_HEADING = re.compile(r" *(?:[:,(\r\n\N{EN DASH}-]|is\b)")
_DIRECTLY = re.compile(r"(?i)(?! of )(?:[^:\n]{0,40}:)?\W*(?:(?!with)[a-z]+ ){0,4}")
_APART = re.compile(r" (?:two|separate|synchronous|second|incidental|additional) ")
_JOINED = re.compile(
    r" (?:with|containing|including|mixed|combined|composite|versus|/|\()(?: [a-z]+){0,5} $"
)
_COMPONENT = re.compile(r"\W*(?:components?|features|differentiation|areas?|elements?) ")
_OR = re.compile(r"\W*or ")
_GRADE = re.compile("differentiated|grade", re.I)
_HEADING_REACH = 200  # words
_SPECIMEN_END = re.compile(r"(?:ectomy|resection|wedge|excision) [:-] ")
_JOINT = re.compile(r" (?:and|;) ")
_MAX_BENIGN = 10
_BY_SIZE = ("smaller", "larger")
_CLEARLY_LARGER = 1.2  # the bench and the microscope measure a tumour differently

Trait = tuple[str, str | float]
"""What may tell a lesion from the others, such as `("lobe", "upper")` or `("size", 25)`."""


class Tumour(NamedTuple):
    name: LesionName | None
    mentions: Sequence[Mention]
    labels: Mapping[str, Label]

    @property
    def findings(self) -> set[Finding]:
        return {each.finding for each in self.mentions if _is_raised(each) and each.is_malignant}


class Separated(NamedTuple):
    differ: bool
    shared: Mapping[str, Label]
    """The labels that hold for all of them."""
    blocks: list[Block]


def separate(report: Report, mentions: Sequence[Mention], blocks: Sequence[Block]) -> Separated:
    """Tell apart the tumours that one specimen's `mentions` are about, and label its `blocks`."""
    lesions = _lesions(report, mentions)
    if not (tumours := [each for each in lesions if each.findings]):
        return Separated(False, {}, list(blocks))
    differ = any(each.labels != tumours[0].labels for each in tumours)
    placed = []
    for block, held in zip(blocks, _in_blocks(report, lesions, blocks), strict=True):
        if held and not any(each.findings for each in held):
            is_benign = all(any(each.labels.values()) for each in held)  # "Nodule 2: granuloma"
            placed.append(dataclasses.replace(block, tumour=False if is_benign else None))
        else:
            placed.append(dataclasses.replace(block, labels=_shared(held) if differ else {}))
    return Separated(differ, _shared(tumours), placed)


def _shared(tumours: Sequence[Tumour]) -> dict[str, Label]:
    """A pattern that predominates in one and is present in another is present in both."""
    values = {
        name: [each.labels.get(name, Label.UNKNOWN) for each in tumours]
        for name in (tumours[0].labels if tumours else ())
    }
    return {name: min(each) for name, each in values.items() if len({v.target for v in each}) == 1}


def _is_raised(mention: Mention) -> bool:
    return mention.rule in (Rule.STATED, Rule.HEDGED) and mention.finding.role != "pattern"


def _is_diagnosis(mention: Mention) -> bool:
    clears = mention.rule == Rule.NEGATED and mention.finding.role == "untyped"
    return _is_raised(mention) or clears


def _is_firm(mention: Mention) -> bool:
    is_direct = mention.firmness >= Firmness.ATTACHED and not mention.incidental
    return is_direct and mention.is_typed and mention.rule == Rule.STATED


def _may_be_lesion(report: Report, mention: Mention) -> bool:
    """A node's tumour is not the specimen's. A stage, a grade or "the carcinoma" is no lesion."""
    if RANKS.get(mention.section, -1) < DISCUSSION or mention.secondary_site:
        return False
    if mention.finding.role == "doubt":
        return mention.finding is not STAGE and not _GRADE.search(
            report.text, mention.start, mention.end
        )
    return mention.is_typed or not (
        mention.incidental and mention.is_malignant and _is_raised(mention)
    )


def _lesions(report: Report, mentions: Sequence[Mention]) -> list[Tumour]:
    """Those that the report names, and one for each type that it diagnoses without a name."""
    if not any(each.is_malignant and _is_raised(each) for each in mentions):
        return []
    named, unnamed = _by_name(report, [each for each in mentions if _may_be_lesion(report, each)])
    for own in named.values():  # "Two adenocarcinomas. Tumor 1: acinar. Tumor 2: solid."
        if not any(each.is_typed for each in own):
            parents = dict.fromkeys(each.parent_tumour for each in own)
            own += (each for each in parents if each and each in unnamed)
    groups = [(name, own) for name, own in named.items() if any(map(_is_diagnosis, own))]
    known = {each.finding for _, own in groups for each in own if _is_raised(each)}
    others = [each for each in _diagnosed_apart(report, list(unnamed)) if each.finding not in known]
    others += [each for _, own in groups for each in _diagnosed_apart(report, own)[1:]]
    others += _measured_benign(report, list(unnamed))[:_MAX_BENIGN]
    lesions = [*groups, *((None, [each]) for each in others)]
    if len(lesions) < 2:
        return []
    owners = defaultdict(list)  # what is said of "the carcinoid" is said of the only one
    for _, own in lesions:
        for finding in {each.finding for each in own if each.is_typed}:
            owners[finding].append(own)
    for mention in (each for each in unnamed if each not in others):
        if len(found := owners[(mention.parent_tumour or mention).finding]) == 1:
            found[0].append(mention)
    # An addendum that does not say which tumour it is about may have retyped any of them.
    revised = {each.finding for each in unnamed if _is_firm(each) and each.level[0] >= ADDENDUM}
    tumours = []
    for name, own in lesions:
        claims = decide(sorted(own, key=lambda each: each.start), report.scheme)
        is_sure = revised <= {each.finding for each in own}
        is_sure &= len(_diagnosed_apart(report, own)) < 2
        # One tumour's origin in another organ has been taken to hold for the whole specimen.
        sources = {(e.start, e.end) for _, other in lesions if other is not own for e in other}
        is_sure &= not any(each.is_foreign and each.cue in sources for each in own)
        tumours.append(Tumour(name, own, resolve(claims, report.scheme).labels if is_sure else {}))
    return tumours


def _measured_benign(report: Report, mentions: Sequence[Mention]) -> list[Mention]:
    """A benign finding with a sentence and a size of its own is a lesion: "Hamartoma, 1 cm"."""
    final = [each for each in mentions if _is_raised(each) and each.level[0] == FINAL]
    if all(each.finding.role != "benign" for each in final):
        return []
    by_sentence = itertools.groupby(final, report.sentence)
    said = ((sentence, list(own)) for sentence, own in by_sentence)
    return [
        own[0]
        for sentence, own in said
        if all(each.finding.role == "benign" for each in own) and sizes_mm(report.search, *sentence)
    ]


def _by_name(
    report: Report, mentions: Sequence[Mention]
) -> tuple[dict[LesionName, list[Mention]], dict[Mention, None]]:
    """A name holds in its sentence. As a heading, it holds for one diagnosis and its patterns."""
    named: defaultdict[LesionName, list[Mention]] = defaultdict(list)
    unnamed: dict[Mention, None] = {}
    diagnosed: set[Naming] = set()
    words = report.words
    for mention in mentions:
        section = report.section_at(report.positions(mention)[0])
        part = report.specimens.part_at(index := words.index_at(mention.start))
        first = part.start if part else section.start
        sentence = words.sentence(index, first, section.stop)
        found = list(lesion_names(report.text, *words.span(sentence.start, sentence.stop)))
        if found:
            naming = _in_sentence(report, mention, sentence, found)
        else:
            above = report.section_at(report.search.position(section.start) - 2)
            if section.kind == "synoptic" and not part and RANKS.get(above.kind) == FINAL:
                first = above.start  # a form's "Histologic type" starts a section, below the name
            start = words.starts[max(first, index - _HEADING_REACH)]
            naming = _heading(report.text, start, mention.start)
            if (naming in diagnosed and _is_raised(mention)) or mention.parent_tumour in unnamed:
                naming = None
        if naming and _is_diagnosis(mention) and not mention.is_typed:
            is_direct = _DIRECTLY.fullmatch(report.text[naming.end : mention.start])
            naming = naming if is_direct else None  # a tumour "with central scar" is no scar
        if not naming:
            unnamed[mention] = None
            continue
        for name in naming.names:
            named[name].append(mention)
        if _is_diagnosis(mention):
            diagnosed.add(naming)
    return named, unnamed


def _in_sentence(
    report: Report, mention: Mention, sentence: range, found: Sequence[Naming]
) -> Naming | None:
    """Names come before their findings, or after them as in "adenocarcinoma (tumor 1)"."""
    typed = [each for each in report.mentions_in(sentence.start, sentence.stop) if each.is_typed]
    earlier = [each for each in found if each.start < mention.start]
    later = found[len(earlier) :]
    if earlier and not (typed and typed[0].start < found[0].start):
        return earlier[-1]
    between = (e for e in typed if later and mention.start < e.start < later[0].start)
    return later[0] if later and all(each is mention.parent_tumour for each in between) else None


def _heading(text: str, start: int, end: int) -> Naming | None:
    """The last name between two offsets, if it heads what follows it."""
    for last in list(lesion_names(text, start, end))[-1:]:
        opens = _BEFORE_HEADING.search(text[max(0, last.start - 20) : last.start])
        if opens and _AFTER_HEADING.match(text, last.end):
            return last
    return None


def _diagnosed_apart(report: Report, mentions: Sequence[Mention]) -> list[Mention]:
    """The first mention of each type in the first section that has one, but for components."""
    firm = [each for each in mentions if _is_firm(each) and each.level[0] >= FINAL]
    firm = [each for each in firm if each.origin != "spread"]
    firm = [each for each in firm if (each.section, each.level) == (firm[0].section, firm[0].level)]
    is_mixed = any(each.finding.role == "mixed" and _is_raised(each) for each in mentions)
    types: dict[tuple[str, ...], Mention] = {}
    for mention in firm:
        start, end = report.positions(mention)
        before, after = report.search.before(start), report.search.after(end)
        goes_on = any(report.positions(each)[0] >= start - len(before) for each in types.values())
        is_choice = before.endswith(" or ") or _OR.match(after)
        is_part = is_mixed or (goes_on and _JOINED.search(before)) or _COMPONENT.match(after)
        if not types or not (is_part or is_choice) or _APART.search(before + after):
            present = () if mention.is_foreign else mention.finding.present
            tops = tuple(name for name in present if not report.scheme.labels[name].parent)
            types.setdefault(tops, mention)
    return list(types.values())


def _in_blocks(
    report: Report, lesions: Sequence[Tumour], blocks: Sequence[Block]
) -> list[list[Tumour]]:
    """For each block, the lesions that its entry plainly names."""
    entries = names_in_key(report.text, blocks)
    in_key = {name for names in entries for name in names or ()}
    by_name = {each.name: each for each in lesions if each.name}
    if len({name.noun for name in in_key}) == len({name.noun for name in by_name}) == 1:
        noun = next(iter(in_key)).noun  # the key's "mass 1" is the diagnosis's "tumor 1"
        by_name = {name._replace(noun=noun): each for name, each in by_name.items()}
    by_trait = _by_trait(report, lesions) if blocks else {}
    held: list[list[Tumour]] = []
    for block, names in zip(blocks, entries, strict=True):
        if names is None or not block.tumour:
            held.append([])
        elif names and by_name.keys() >= {*names}:
            held.append([by_name[name] for name in names])
        else:
            first, stop = map(report.words.index_at, (block.start, block.end))
            said = (each for each in report.mentions_in(first, stop) if each.is_typed)
            typed = {each.finding for each in said if each.rule == Rule.STATED and not names}
            traits = _traits(report, *map(report.search.position, (first, stop)))
            traits |= {("rank", each.mark) for each in names if each.mark in _BY_SIZE}
            held.append(
                [e for e in lesions if e.findings & typed] or _with_traits(traits, by_trait)
            )
    return held


def _traits(report: Report, start: int, end: int) -> set[Trait]:
    """The sizes in mm and the locations between two positions."""
    fields = report.scheme.fields.items()
    located = (name for name, field in fields if field.kind == "location")
    places = (
        (name, hit.tag) for name in located for hit in hits_within(report.hits[name], start, end)
    )
    return {*places, *(("size", each) for each in sizes_mm(report.search, start, end))}


def _by_trait(report: Report, lesions: Sequence[Tumour]) -> dict[Trait, Tumour]:
    """The traits of each kind in which all the lesions differ."""
    firsts = [min(each.mentions, key=lambda mention: mention.start) for each in lesions]
    own = [_traits(report, *_own_clause(report, each, firsts)) for each in firsts]
    found: dict[Trait, Tumour] = {}
    for kind in {kind for traits in own for kind, _ in traits}:
        values = [[trait for trait in traits if trait[0] == kind] for traits in own]
        if all(len(each) == 1 for each in values) and len({e[0] for e in values}) == len(lesions):
            found |= {each[0]: lesion for each, lesion in zip(values, lesions, strict=True)}
    sizes = sorted(float(value) for kind, value in found if kind == "size")
    if len(sizes) == 2 and sizes[1] >= _CLEARLY_LARGER * sizes[0]:
        found |= {
            ("rank", word): found["size", mm] for word, mm in zip(_BY_SIZE, sizes, strict=True)
        }
    return found


def _own_clause(report: Report, mention: Mention, others: Sequence[Mention]) -> tuple[int, int]:
    """A diagnosis's sentence, without the specimen's name and what is said of other lesions."""
    text, (start, end) = report.search.text, report.sentence(mention)
    at = report.positions(mention)[0]
    start = max([start, *(each.end() for each in _SPECIMEN_END.finditer(text, start, at))])
    for other in (report.positions(each)[0] for each in others if each is not mention):
        if start <= other < end:
            joints = list(_JOINT.finditer(text, min(at, other), max(at, other)))
            if not joints:
                return at, at
            start, end = (joints[-1].end(), end) if other < at else (start, joints[-1].start())
    return start, end


def _with_traits(traits: set[Trait], by_trait: Mapping[Trait, Tumour]) -> list[Tumour]:
    """The one lesion that fits all that a block's entry says, if there is one."""
    kinds = {kind for kind, _ in by_trait}
    fitting = [by_trait.get(trait) for trait in traits if trait[0] in kinds]
    return [fitting[0]] if fitting and fitting[0] and all(e is fitting[0] for e in fitting) else []
