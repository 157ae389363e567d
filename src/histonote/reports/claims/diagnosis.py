"""From a report's mentions to its diagnosis: which of them count, and what they say."""

import itertools
from collections.abc import Iterator, Sequence
from operator import attrgetter
from typing import NamedTuple

from histonote.labels import Label
from histonote.reports.claims.claim import Claim
from histonote.reports.claims.origins import settle_origins
from histonote.reports.mentions.mention import (
    ADDENDUM,
    AMENDMENT,
    FINAL,
    FROZEN,
    GROSS,
    HEDGED,
    NEGATED,
    ORIGIN,
    RANKS,
    STATED,
    TYPED,
    Mention,
)
from histonote.scheme import Scheme

# What counts in these sections, where the report has nothing better.
_STAND_INS = {FROZEN: (*TYPED, "untyped"), GROSS: TYPED}
# So many kinds of tumour, each within so many characters of the last, are a form's list of choices.
_MENU_FINDINGS, _MENU_GAP = 4, 60


class Diagnosis(NamedTuple):
    claims: list[Claim]
    """Those that count. Where they disagree, the label is unknown."""
    rank: int = FINAL
    """Of the section that gave it."""


def is_clear(mentions: Sequence[Mention]) -> bool:
    """Whether the final diagnosis names a tumour's type, and nothing hints at another organ."""
    return not any(each.is_foreign for each in mentions) and any(
        each.rule == STATED and each.is_typed and RANKS.get(each.section) == FINAL
        for each in mentions
    )


def diagnose(mentions: Sequence[Mention], scheme: Scheme) -> Diagnosis:
    """A tumour's type if one is stated, or else that there is a malignancy, or else no tumour."""
    usable = _usable(mentions)
    final = [each for each in usable if RANKS[each.section] >= FINAL]
    cleared = [claim for claim in _benign_claims(final, scheme) if claim.value is Label.PRESENT]
    if cleared:  # a comment cannot undo a benign diagnosis, but the microscopy can dispute it
        usable = [each for each in usable if each.section not in ("comment", "other")]
    found = [each for each in usable if each.rule == STATED and each.is_malignant]
    if typed := _typed_diagnosis(usable, found, scheme):
        return Diagnosis(typed.claims + cleared, typed.rank)
    if not found:
        return Diagnosis(_benign_claims(usable, scheme))
    first = max(found, key=attrgetter("level"))
    claims = [Claim(first, name, Label.ABSENT, "untyped") for name in _benign_labels(scheme)]
    return Diagnosis(claims + cleared + _denials(usable))


def _typed_diagnosis(
    usable: Sequence[Mention], found: Sequence[Mention], scheme: Scheme
) -> Diagnosis | None:
    """From the highest section that names a type. `found` are the tumours stated for certain."""
    certain = {each.finding for each in found}
    has_plain = any(each.is_typed and not each.in_passing for each in found)
    for rank, peers in _by_level([each for each in usable if each.is_typed]):
        stated = [each for each in peers if each.rule == STATED]
        if rank > FINAL and has_plain and stated and all(each.in_passing for each in stated):
            continue
        if stated:
            return Diagnosis(_typed_claims(stated, peers, scheme), rank)
        if rank <= FINAL or not certain.issuperset(each.finding for each in peers):
            break  # a doubt in a higher section is not settled by a lower one
    return None


def _by_level(mentions: Sequence[Mention]) -> Iterator[tuple[int, list[Mention]]]:
    """Each rank with its mentions, from the highest down."""
    ordered = sorted(mentions, key=attrgetter("level"), reverse=True)
    for (rank, _), peers in itertools.groupby(ordered, key=attrgetter("level")):
        yield rank, list(peers)


def _usable(mentions: Sequence[Mention]) -> list[Mention]:
    diagnoses = [each for each in mentions if each.finding.role != "pattern"]
    _set_aside_menus(diagnoses)
    ranked = [each for each in diagnoses if each.section in RANKS]
    usable = _not_replaced([each for each in ranked if each.rule in (STATED, HEDGED, NEGATED)])
    settle_origins(usable)
    return [each for each in usable if each.finding is not ORIGIN or each.is_foreign]


def _set_aside_menus(mentions: Sequence[Mention]) -> None:
    runs: list[list[Mention]] = []
    for mention in mentions:
        if mention.rule == STATED and mention.finding.role in TYPED:
            if not runs or mention.start - runs[-1][-1].end > _MENU_GAP:
                runs.append([])
            runs[-1].append(mention)
    for run in runs:
        if len(run) >= _MENU_FINDINGS and len({each.finding for each in run}) >= _MENU_FINDINGS:
            for mention in run:
                mention.rule = "menu"


def _not_replaced(mentions: Sequence[Mention]) -> list[Mention]:
    """Without what a later word replaces: a frozen section, or a diagnosis that was withdrawn."""
    definite = any(each.rule == STATED and each.is_malignant for each in mentions)
    kept: list[Mention] = []
    for rank, peers in _by_level(mentions):
        if rank <= FROZEN and any(map(_is_verdict, kept)):
            break
        kept += (each for each in peers if rank > FROZEN or each.finding.role in _STAND_INS[rank])
        if rank >= ADDENDUM and _withdraws(peers, rank, definite):
            break
    return sorted(kept, key=attrgetter("start"))


def _is_verdict(mention: Mention) -> bool:
    if mention.in_passing and not mention.is_typed and RANKS[mention.section] < FINAL:
        return False  # a comment's "the carcinoma" refers to a diagnosis that is elsewhere
    return not mention.outpost or (mention.rule != NEGATED and mention.is_malignant)


def _withdraws(revision: Sequence[Mention], rank: int, definite: bool) -> bool:
    """Whether an addendum or amendment that names no tumour type still replaces the diagnosis."""
    here = [each for each in revision if not each.outpost and each.finding is not ORIGIN]
    denies = any(each.rule == NEGATED and each.is_malignant for each in here)
    plain = [each for each in here if not each.in_passing or not (definite or each.is_malignant)]
    stated = {each.finding.role for each in plain if each.rule == STATED}
    if stated.intersection(TYPED) or not stated & {"benign", "untyped"}:
        return False
    return rank == AMENDMENT or denies or not definite


def _typed_claims(stated: list[Mention], peers: list[Mention], scheme: Scheme) -> list[Claim]:
    """A mixed tumour outranks its parts, and a tumour with a label outranks those without."""
    own = [each for each in stated if not each.is_foreign]
    own = [each for each in own if each.origin != "spread"] or own
    plain = [each for each in own if not each.in_passing] or own
    mixed = [each for each in plain if each.finding.role == "mixed"]
    labelled = [each for each in plain if each.finding.present]
    if chosen := {each.finding for each in mixed or labelled}:
        agreeing = (each for each in stated if each.finding in chosen and not each.is_foreign)
        return [claim for each in agreeing for claim in _claims(each, scheme)]
    doubted = {name for each in peers if not each.is_foreign for name in each.finding.present}
    claims = (claim for each in stated for claim in _claims(each, scheme))
    return [claim for claim in claims if claim.label not in doubted]


def _claims(mention: Mention, scheme: Scheme) -> list[Claim]:
    if mention.is_foreign:
        tops = [name for name, label in scheme.labels.items() if not label.parent]
        return [Claim(mention, name, Label.ABSENT, "another organ") for name in tops]
    said = ((Label.PRESENT, mention.finding.present), (Label.ABSENT, mention.finding.absent))
    return [Claim(mention, name, value, STATED) for value, names in said for name in names]


def _benign_claims(usable: Sequence[Mention], scheme: Scheme) -> list[Claim]:
    """Nothing may be left in doubt, and benign nodes and margins alone are not enough."""
    for each in usable:
        if each.rule != NEGATED and (each.is_malignant or each.finding.role == "doubt"):
            return [Claim(each, name, Label.UNKNOWN, "doubt") for name in _benign_labels(scheme)]
    claims = []
    for each in usable:
        if each.rule == STATED and not each.outpost:
            claims += _claims(each, scheme)
        elif each.finding.role == "untyped" and not each.outpost and not each.origin:
            claims += (
                Claim(each, name, Label.PRESENT, "no malignancy") for name in each.finding.absent
            )
    return claims + _denials(usable)


def _denials(usable: Sequence[Mention]) -> list[Claim]:
    """The tumour types that are ruled out."""
    raised = {name for each in usable if each.rule != NEGATED for name in each.finding.present}
    denied = (each for each in usable if each.rule == NEGATED and each.finding.role == "tumour")
    return [
        Claim(each, name, Label.ABSENT, NEGATED)
        for each in denied
        if not each.outpost and not each.origin and len(each.finding.present) == 1
        for name in set(each.finding.present) - raised
    ]


def _benign_labels(scheme: Scheme) -> list[str]:
    benign = (each for each in scheme.terms.findings if each.role == "benign")
    return list(dict.fromkeys(name for finding in benign for name in finding.present))
