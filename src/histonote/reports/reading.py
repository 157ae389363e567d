"""`read_report`: one report's text in; its labels, specimens, blocks and fields out."""

import dataclasses
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from histonote.errors import InputError
from histonote.notes.headings import Heading
from histonote.reports.blocks import KEY_HEADING, read_blocks
from histonote.reports.diagnosis import Claim, Resolved, decide, evidence_for, resolve
from histonote.reports.evidence import Block, FieldValue, Reading, Specimen
from histonote.reports.fields import read_fields
from histonote.reports.kinds import Kind, Rule
from histonote.reports.mention import ADDENDUM, DISCUSSION, FINAL, RANKS, TUMOUR_BED, Mention
from histonote.reports.report import Report
from histonote.reports.specimens import Part
from histonote.reports.tumours import separate
from histonote.scheme import Label, Scheme

# A node or margin with one of these is not known to be free of tumour.
_MAY_BE_INVOLVED = re.compile(
    r" (?:positive|involved|metasta\w+|tumou?r|neoplasm|pending|deferred|[1-9]\d? "
    r"(?:/|of|out of) \d+) "
)
_IS_CLEAR = re.compile(
    r" (?:no|not|negative|free|clear|uninvolved|benign|reactive|without|0 (?:/|of) \d+) "
)
_NODES = re.compile(r" (?:(?:lymph)?nodes?|lns?) ")
_ANY_POSITIVE = re.compile(r" (?:positive|pending|(?:[1-9]\d?|one|two|three) (?:/|of|out of) \w+) ")
_KEY_WORDS = frozenset(("block", "blocks", "cassette", "cassettes", "key", "code", "list", "index"))


def read_report(
    text: str, headings: Sequence[Heading], scheme: Scheme, paper_rules: bool = False
) -> Reading:
    """What a whole report, or a diagnosis alone, says.

    Args:
        headings: A detector's. The usual headings of a report are found without them.
        paper_rules: Read it as Batchkala et al. read CPTAC's diagnoses. An unnamed pattern is
            always unknown, and one or two patterns with no percentages are predominant.

    Raises:
        InputError: The report is not in English.
    """
    check_terms(scheme)
    report = Report(text, headings, scheme)
    claims = decide(report.mentions, scheme, paper_rules)
    labels, contradictions = resolve(claims, scheme)
    evidence = evidence_for(text, report.mentions, claims)
    fields = read_fields(report, claims)
    divided = _by_specimen(report)
    read = list(_read_specimens(report, divided, claims, labels))
    specimens = tuple(each.specimen for each in read) or _unlettered_specimens(report)
    specimens, blocks = _with_tumours_apart(report, divided, specimens, _blocks(report, fields))
    if contradictions and _parts_explain(read, blocks, claims):
        contradictions = ()
    return Reading(labels, evidence, contradictions, fields, specimens, blocks, report.other_organ)


def check_terms(scheme: Scheme) -> None:
    if not scheme.terms.findings:
        remedy = "add [[terms.findings]] to it, as in the breast scheme"
        raise InputError(f"scheme {scheme.name}", "has no terms to look for in reports", remedy)


class _BySpecimen(NamedTuple):
    mentions: dict[str, list[Mention]]
    parts: dict[str, list[Part]]
    """The parts of the report that diagnose each specimen."""
    sites: dict[str, Kind | None]
    main: list[str]
    """See `_main_specimens`."""


class _ReadSpecimen(NamedTuple):
    specimen: Specimen
    contradictions: tuple[str, ...]


def _parts_explain(
    read: Sequence[_ReadSpecimen], blocks: Sequence[Block], claims: Sequence[Claim]
) -> bool:
    """Whether specimens or blocks account for a contradiction, as with tumours in two lobes."""
    stated = {claim.label for claim in claims if claim.value >= Label.PRESENT}
    labels = [*(each.specimen.labels for each in read), *(each.labels for each in blocks)]
    placed = {name for each in labels for name, value in each.items() if value}
    settled = {each.specimen for each in blocks if each.labels}
    return stated <= placed and all(e.specimen.id in settled for e in read if e.contradictions)


def _with_tumours_apart(
    report: Report, divided: _BySpecimen, specimens: Sequence[Specimen], blocks: Sequence[Block]
) -> tuple[tuple[Specimen, ...], tuple[Block, ...]]:
    """Where a specimen has tumours that differ, its blocks get the labels."""
    if specimens and not specimens[0].id:  # no slide can be placed in one of these
        return tuple(specimens), tuple(blocks)
    mentions, main = divided.mentions, divided.main
    by_id, by_block = {each.id: each for each in specimens}, {each.block: each for each in blocks}
    for specimen in specimens or [Specimen("", "", 0, len(report.text), {})]:
        own = mentions[specimen.id] + mentions[""] * (main == [specimen.id])
        found = separate(
            report, own, [each for each in blocks if specimen.id in ("", each.specimen)]
        )
        by_block |= {each.block: each for each in found.blocks}
        if found.differ:
            by_id[specimen.id] = dataclasses.replace(
                specimen, labels=found.shared, tumours_differ=True
            )
    return tuple(by_id.values()), tuple(by_block.values())


def _read_specimens(
    report: Report, divided: _BySpecimen, claims: Sequence[Claim], labels: Mapping[str, Label]
) -> Iterator[_ReadSpecimen]:
    """The only specimen with the tumour has the report's labels. Any other is read by itself."""
    scheme, specimens = report.scheme, report.specimens
    mentions, parts, sites, main = divided
    unlettered = _diagnoses_without_specimen(claims, mentions, main)
    beds = [each for each in mentions[""] if each.finding is TUMOUR_BED]
    for name, part in specimens.heads.items():
        tumours = list(filter(_is_tumour, mentions[name]))
        is_own = sites[name] == Kind.ORGAN or (not sites[name] and not any(sites.values()))
        read = Resolved({}, ())
        if main == [name] and not _has_other_tumour(claims, name):
            read = Resolved(dict(labels), ())
        elif is_own or any(len(each.specimen_ids) == 1 for each in tumours):
            own = mentions[name] + unlettered * (name in main) + beds * is_own
            read = resolve(decide(sorted(own, key=lambda each: each.start), scheme), scheme)
        elif _is_clear(report, parts[name], mentions[name]) and not _is_reopened(report, name):
            read = Resolved(_without_tumour(scheme), ())
        shown = max(
            parts[name] or [part],
            key=lambda each: (RANKS.get(each.section) == FINAL, each.stop - each.start),
        )
        span = report.words.span(shown.start, shown.stop)
        specimen = Specimen(name, specimens.site(part, report.text), *span, read.labels)
        yield _ReadSpecimen(specimen, read.contradictions)


def _unlettered_specimens(report: Report) -> tuple[Specimen, ...]:
    """The specimens of a report that letters none, if it has several and they differ."""
    scheme, specimens = report.scheme, []
    for part in report.specimens.unlettered(report.sections):
        mentions = report.mentions_in(part.start, part.stop)
        if report.site(part.head) == Kind.ORGAN or any(map(_is_tumour, mentions)):
            labels = resolve(decide(mentions, scheme), scheme).labels
        else:
            labels = _without_tumour(scheme) if _is_clear(report, [part], mentions) else {}
        site = report.specimens.site(part, report.text)
        specimens.append(Specimen("", site, *report.words.span(part.start, part.stop), labels))
    tops = [name for name, label in scheme.labels.items() if not label.parent]
    diagnoses = {tuple(map(each.labels.get, tops)) for each in specimens}
    return tuple(specimens) if len(diagnoses) > 1 else ()


def _by_specimen(report: Report) -> _BySpecimen:
    mentions: defaultdict[str, list[Mention]] = defaultdict(list)
    parts: defaultdict[str, list[Part]] = defaultdict(list)
    for mention in report.mentions:
        for name in mention.specimen_ids or ("",):
            mentions[name].append(mention)
    for part in report.specimens.parts:
        for name in part.ids if RANKS.get(part.section, -1) >= DISCUSSION else ():
            parts[name].append(part)
    sites = {name: report.site(part.head) for name, part in report.specimens.heads.items()}
    return _BySpecimen(mentions, parts, sites, _main_specimens(sites, mentions))


def _is_tumour(mention: Mention) -> bool:
    counts = RANKS.get(mention.section, -1) >= DISCUSSION
    return counts and mention.is_malignant and mention.rule == Rule.STATED


def _main_specimens(
    sites: Mapping[str, Kind | None], mentions: Mapping[str, Sequence[Mention]]
) -> list[str]:
    """The specimens that a synoptic report, a comment or an addendum with no letter is about."""
    own = [name for name, site in sites.items() if site == Kind.ORGAN]
    own = own or [name for name, site in sites.items() if not site]
    with_tumour = [name for name in sites if any(map(_is_tumour, mentions[name]))]
    if found := [name for name in with_tumour if sites[name] in (None, Kind.ORGAN)]:
        return found
    if with_tumour and not any(
        _is_tumour(each) and not each.secondary_site for each in mentions[""]
    ):
        return with_tumour
    not_benign = [name for name in own if not any(map(_is_benign, mentions[name]))]
    in_doubt = [name for name in own if any(map(_is_doubt, mentions[name]))]
    return next((each for each in (in_doubt, not_benign, own) if len(each) == 1), [])


def _is_benign(mention: Mention) -> bool:
    is_clear = mention.rule == (Rule.NEGATED if mention.is_malignant else Rule.STATED)
    return is_clear and not _is_doubt(mention) and RANKS.get(mention.section, -1) >= DISCUSSION


def _is_doubt(mention: Mention) -> bool:
    is_raised = (
        mention.rule in (Rule.STATED, Rule.HEDGED) and RANKS.get(mention.section, -1) >= DISCUSSION
    )
    return is_raised and (mention.is_malignant or mention.finding.role == "doubt")


def _has_other_tumour(claims: Sequence[Claim], name: str) -> bool:
    """Whether the report's diagnosis rests only on other specimens."""
    ids = [claim.mention.specimen_ids for claim in claims if claim.mention.is_typed]
    return bool(ids) and all(each and name not in each for each in ids)


def _diagnoses_without_specimen(
    claims: Sequence[Claim], mentions: Mapping[str, Sequence[Mention]], main: Sequence[str]
) -> list[Mention]:
    """The diagnoses that name no specimen. They hold for all, unless the specimens differ."""
    types = {
        each.finding
        for name in main
        for each in mentions[name]
        if each.is_typed and _is_tumour(each)
    }
    if len(types) > 1:
        return []
    loose = (claim.mention for claim in claims if not claim.mention.specimen_ids)
    typed = (each for each in loose if each.finding.role != "pattern")
    return list(dict.fromkeys(each for each in typed if not types or each.level[0] >= ADDENDUM))


def _is_clear(report: Report, parts: Sequence[Part], mentions: Sequence[Mention]) -> bool:
    """Whether a node, a margin or another organ is diagnosed, with no hint of tumour."""
    if any(map(_is_doubt, mentions)):
        return False
    search = report.search
    said = [
        search.text[search.position(each.head.stop) - 1 : search.position(each.stop)]
        for each in parts
    ]
    sentences = [
        f" {each.strip()} "
        for each in " . ".join(said).split(" . ")
        if re.search("[a-z]{3}|0 /", each)
    ]
    return bool(sentences) and all(
        _IS_CLEAR.search(each) or not _MAY_BE_INVOLVED.search(each) for each in sentences[:3]
    )


def _is_reopened(report: Report, name: str) -> bool:
    """Whether an addendum hints at tumour in one of the specimen's blocks."""
    parts = (each for each in report.block_parts if name in each.ids)
    said = (report.search.between(each.start, each.stop) for each in parts)
    return any(_MAY_BE_INVOLVED.search(each) and not _IS_CLEAR.search(each) for each in said)


def _nodes_are_clear(report: Report) -> bool:
    """Whether the diagnosis calls nodes free of tumour, and nothing hints at spread."""
    spread = (each for each in report.mentions if each.secondary_site or each.origin == "spread")
    if any(map(_is_doubt, spread)):
        return False
    search = report.search
    said = [
        search.before(found.start() + 1) + search.after(found.start() + 1)
        for found in _NODES.finditer(search.text)
        if report.level_at(found.start() + 1)[0] >= DISCUSSION
    ]
    return bool(said) and all(
        _IS_CLEAR.search(each) and not _ANY_POSITIVE.search(each) for each in said
    )


def _without_tumour(scheme: Scheme) -> dict[str, Label]:
    """The benign labels stay unknown, as they are for the organ's own tissue."""
    benign = scheme.benign_labels()
    return {name: Label.ABSENT for name in scheme.labels if name not in benign}


def _blocks(report: Report, fields: Mapping[str, FieldValue]) -> tuple[Block, ...]:
    values = {name: each.value for name, each in fields.items()}
    free_of_tumour = ["margins"] * (values.get("margins") != "positive")
    stage = values.get("pn", "NX")
    free_of_tumour += ["nodes"] * (stage == "N0" or (stage == "NX" and _nodes_are_clear(report)))
    blocks: dict[str, Block] = {}
    for section in report.sections:
        if section.start == section.stop:
            continue
        start, end = report.words.span(section.start, section.stop)
        if section.kind != "gross":
            named = report.words.find(_KEY_WORDS, max(0, section.start - 3), section.stop)
            if not named or not (key := KEY_HEADING.search(report.text, max(0, start - 20), end)):
                continue
            start = key.end()
        for block in read_blocks(
            report.text,
            start,
            min(len(report.text), end + 1),
            report.specimens.heads,
            free_of_tumour,
        ):
            if block.block not in blocks or block.tumour is not None:
                blocks[block.block] = block
    return tuple(blocks.values())
