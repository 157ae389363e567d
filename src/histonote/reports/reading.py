"""One report in, its labels and their evidence out."""

import itertools
from collections.abc import Iterator, Sequence

from histonote.errors import InputError
from histonote.evidence import Evidence, Reading
from histonote.labels import Label
from histonote.reports.diagnosis import diagnose, is_clear
from histonote.reports.finder import find_mentions
from histonote.reports.lexicon import lexicon_for
from histonote.reports.mention import NEGATED, RANKS, STATED, Claim, Mention
from histonote.reports.outline import find_sections
from histonote.reports.patterns import pattern_claims
from histonote.reports.sentences import Words
from histonote.scheme import Scheme
from histonote.text.headings import Heading

_SAID = {STATED: Label.PRESENT, NEGATED: Label.ABSENT, "unticked": Label.ABSENT}


def read_report(
    text: str, headings: Sequence[Heading], scheme: Scheme, paper_rules: bool = False
) -> Reading:
    """What a whole report, or a diagnosis alone, says about each label.

    Args:
        headings: A detector's. The usual headings of a report are found without them.
        paper_rules: Read it as Batchkala et al. read CPTAC's diagnoses. An unnamed pattern is
            always unknown, and one or two patterns with no percentages are predominant.
    """
    check_terms(scheme)
    words = Words(text, lexicon_for(scheme.terms))
    sections = list(find_sections(words, headings))
    # Most reports name their tumour, and then their benign nodes and margins need no reading.
    mentions = find_mentions(words, sections, types_only=True)
    if not is_clear(mentions):
        mentions = find_mentions(words, sections, types_only=False)
    claims, rank = diagnose(mentions, scheme)
    claims = _with_implied(claims, scheme)
    labels, contradictions = _settle(claims, scheme)
    present = [name for name, label in labels.items() if label >= Label.PRESENT]
    if patterns := pattern_claims(mentions, present, rank, scheme, paper_rules):
        claims = _with_implied(list(dict.fromkeys(claims + patterns)), scheme)
        labels, contradictions = _settle(claims, scheme)
    evidence = [_evidence(text, claim, counted=True) for claim in claims]
    evidence += (_evidence(text, claim, counted=False) for claim in _set_aside(mentions, claims))
    return Reading(labels, tuple(sorted(evidence, key=lambda each: each.start)), contradictions)


def check_terms(scheme: Scheme) -> None:
    if not scheme.terms.findings:
        remedy = "add [[terms.findings]] to it, as in the breast scheme"
        raise InputError(f"scheme {scheme.name}", "has no terms to look for in reports", remedy)


def _with_implied(claims: list[Claim], scheme: Scheme) -> list[Claim]:
    """What follows from each label is credited to the first words that gave that label."""
    firsts: dict[tuple[str, int], Claim] = {}
    for claim in claims:
        firsts.setdefault((claim.label, claim.value.target), claim)
    implied = []
    for claim in [each for each in firsts.values() if each.rule != "implied"]:
        for name, value in scheme.implied({claim.label: claim.value}).items():
            if (name, value.target) not in firsts:
                firsts[name, value.target] = Claim(claim.mention, name, value, "implied")
                implied.append(firsts[name, value.target])
    return claims + implied


def _settle(claims: Sequence[Claim], scheme: Scheme) -> tuple[dict[str, Label], tuple[str, ...]]:
    """The labels on which the claims agree, and a sentence for each disagreement."""
    labels: dict[str, Label] = {}
    for claim in claims:
        if claim.value is not Label.UNKNOWN:
            labels[claim.label] = max(claim.value, labels.get(claim.label, Label.ABSENT))
    denied = {claim.label for claim in claims if claim.value is Label.ABSENT}
    disputed = [name for name in scheme.labels if name in denied and labels[name]]
    unknown = list(disputed)
    for name in unknown:
        unknown += scheme.children(name)
    pairs = [
        pair for pair in itertools.combinations(disputed, 2) if pair[1] in scheme.rivals(pair[0])
    ]
    sentences = [f"both {first} and {second} are stated" for first, second in pairs] or [
        f"{name} is both stated and denied" for name in disputed
    ]
    known = (name for name in scheme.labels if name in labels and name not in unknown)
    return {name: labels[name] for name in known}, tuple(sentences)


def _set_aside(mentions: Sequence[Mention], claims: Sequence[Claim]) -> Iterator[Claim]:
    """The tumours and patterns that were named and do not count, each with the reason."""
    counted = {(claim.mention, claim.label) for claim in claims}
    for mention in mentions:
        if mention.finding.role == "benign":
            continue
        for name in mention.finding.present:
            if (mention, name) not in counted:
                yield Claim(mention, name, _SAID.get(mention.rule, Label.UNKNOWN), _reason(mention))


def _reason(mention: Mention) -> str:
    host = mention.host or mention
    if mention.rule not in _SAID:
        return mention.rule
    if mention.section not in RANKS or mention.section in ("gross", "frozen"):
        return "section"
    if host.rule == "history":
        return host.rule
    if host.origin in ("foreign", "unstated"):
        return "another organ" if host.origin == "foreign" else "origin unknown"
    return "margin or node" if mention.outpost else "overruled"


def _evidence(text: str, claim: Claim, counted: bool) -> Evidence:
    mention = claim.mention
    cue = " ".join(text[slice(*mention.cue)].split())
    span = mention.start, mention.end
    return Evidence(claim.label, claim.value, *span, mention.section, cue, claim.rule, counted)
