"""One report in, its labels and their evidence out."""

from collections.abc import Iterator, Sequence

from histonote.errors import InputError
from histonote.evidence import Evidence, Reading
from histonote.labels import Label
from histonote.reports.claims.claim import Claim, settle, with_implied
from histonote.reports.claims.diagnosis import diagnose, is_clear
from histonote.reports.claims.patterns import pattern_claims
from histonote.reports.mentions.finder import find_mentions
from histonote.reports.mentions.mention import NEGATED, RANKS, STATED, Mention
from histonote.reports.mentions.outline import outline
from histonote.reports.wording.lexicon import lexicon_for
from histonote.reports.wording.words import Words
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
    mentions = _mentions(Words(text, lexicon_for(scheme.terms)), headings)
    claims = _claims(mentions, scheme, paper_rules)
    evidence = [_evidence(text, claim, counted=True) for claim in claims]
    evidence += (_evidence(text, claim, counted=False) for claim in _set_aside(mentions, claims))
    labels, contradictions = settle(claims, scheme)
    return Reading(labels, tuple(sorted(evidence, key=lambda each: each.start)), contradictions)


def check_terms(scheme: Scheme) -> None:
    if not scheme.terms.findings:
        remedy = "add [[terms.findings]] to it, as in the breast scheme"
        raise InputError(f"scheme {scheme.name}", "has no terms to look for in reports", remedy)


def _mentions(words: Words, headings: Sequence[Heading]) -> list[Mention]:
    """Most reports name their tumour, and then their benign nodes and margins need no reading."""
    sections = list(outline(words, headings))
    mentions = find_mentions(words, sections, types_only=True)
    return mentions if is_clear(mentions) else find_mentions(words, sections, types_only=False)


def _claims(mentions: Sequence[Mention], scheme: Scheme, paper_rules: bool) -> list[Claim]:
    """First the tumour, and then the patterns that it can have."""
    claims, rank = diagnose(mentions, scheme)
    claims = with_implied(claims, scheme)
    labels = settle(claims, scheme).labels
    present = [name for name, label in labels.items() if label >= Label.PRESENT]
    patterns = pattern_claims(mentions, present, rank, scheme, paper_rules)
    return with_implied(list(dict.fromkeys(claims + patterns)), scheme) if patterns else claims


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
