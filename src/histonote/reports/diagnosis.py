"""From a report's mentions to its diagnosis: which of them count, and what they say."""

import itertools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from histonote.labels import Label
from histonote.reports.mentions import ORIGIN, STATED, Mention
from histonote.scheme import Scheme

# A section overrules those of lower rank. One that has no rank never counts.
AMENDMENT, ADDENDUM, FINAL, DISCUSSION, FROZEN, GROSS = range(5, -1, -1)
RANKS = {
    "amendment": AMENDMENT,
    "addendum": ADDENDUM,
    **dict.fromkeys(("diagnosis", "synoptic", "body"), FINAL),
    **dict.fromkeys(("comment", "microscopic", "other"), DISCUSSION),
    "frozen": FROZEN,
    "gross": GROSS,
}
_TYPED = ("mixed", "tumour")
# What counts in these sections, where the report has nothing better.
_STAND_INS = {FROZEN: (*_TYPED, "untyped"), GROSS: _TYPED}
_MENU_FINDINGS, _MENU_GAP = 3, 60


class Claim(NamedTuple):
    mention: Mention
    label: str
    value: Label
    rule: str


class Diagnosis(NamedTuple):
    claims: list[Claim]
    """Those that count. Where they disagree, the label is unknown."""
    rank: int
    """Of the section that gave it."""


def level(mention: Mention) -> tuple[int, int]:
    """A later addendum overrules an earlier one."""
    rank = RANKS[mention.section]
    return rank, mention.revision if rank >= ADDENDUM else 0


def diagnose(mentions: Sequence[Mention], scheme: Scheme) -> Diagnosis:
    _set_aside_menus(mentions)
    usable = [
        each
        for each in mentions
        if each.section in RANKS
        and each.finding.role != "pattern"
        and each.rule in (STATED, "hedged", "negated")
    ]
    usable = _not_replaced(usable)
    _settle_origins(usable)
    usable = [each for each in usable if each.finding is not ORIGIN or _is_foreign(each)]
    final = [each for each in usable if RANKS[each.section] >= FINAL]
    cleared = [claim for claim in _benign_claims(final, scheme) if claim.value is Label.PRESENT]
    if cleared:  # a comment cannot undo a benign diagnosis, but the microscopy can dispute it
        usable = [
            each
            for each in usable
            if each.section not in ("comment", "other") or not _is_malignant(each)
        ]
    found = [each for each in usable if each.rule == STATED and _is_malignant(each)]
    typed = sorted(filter(_is_typed, usable), key=level, reverse=True)
    for (rank, _), group in itertools.groupby(typed, key=level):
        peers = list(group)
        if stated := [each for each in peers if each.rule == STATED]:
            return Diagnosis(_typed_claims(stated, peers, scheme) + cleared, rank)
        doubted = {each.finding for each in peers}
        if rank <= FINAL or not doubted <= {each.finding for each in found}:
            break
    if found:
        return Diagnosis(_untyped_claims(found, usable, scheme), max(map(level, found))[0])
    return Diagnosis(_benign_claims(usable, scheme), FINAL)


def is_clear(mentions: Sequence[Mention]) -> bool:
    """Whether the final diagnosis names a tumour's type, and nothing hints at another organ."""
    return not any(map(_is_foreign, mentions)) and any(
        each.rule == STATED and _is_typed(each) and RANKS.get(each.section) == FINAL
        for each in mentions
    )


def _set_aside_menus(mentions: Sequence[Mention]) -> None:
    """Several kinds of tumour in a row are a form's list of choices."""
    runs: list[list[Mention]] = []
    for mention in mentions:
        if mention.rule == STATED and mention.finding.role in _TYPED:
            if not runs or mention.start - runs[-1][-1].end > _MENU_GAP:
                runs.append([])
            runs[-1].append(mention)
    for run in runs:
        if len(run) > _MENU_FINDINGS and len({each.finding for each in run}) > _MENU_FINDINGS:
            for mention in run:
                mention.rule = "menu"


def _not_replaced(mentions: list[Mention]) -> list[Mention]:
    """Without what a later word replaces: a frozen section, or a diagnosis that was withdrawn."""
    ordered = sorted(mentions, key=level, reverse=True)
    kept: list[Mention] = []
    for (rank, _), group in itertools.groupby(ordered, key=level):
        if rank <= FROZEN and any(map(_is_verdict, kept)):
            break
        peers = [each for each in group if rank > FROZEN or each.finding.role in _STAND_INS[rank]]
        kept += peers
        if rank >= ADDENDUM and _withdraws(peers, rank, ordered[len(kept) :]):
            break
    return sorted(kept, key=lambda each: each.start)


def _is_verdict(mention: Mention) -> bool:
    return not mention.outpost or (mention.rule != "negated" and _is_malignant(mention))


def _withdraws(revision: Sequence[Mention], rank: int, earlier: Iterable[Mention]) -> bool:
    """Whether an addendum or amendment that names no tumour type still replaces the diagnosis."""
    here = [each for each in revision if not each.outpost and each.finding is not ORIGIN]
    stated = {each.finding.role for each in here if each.rule == STATED}
    denies = any(each.rule == "negated" and _is_malignant(each) for each in here)
    if stated.intersection(_TYPED):
        return False
    if rank == AMENDMENT:
        return bool(stated - {"doubt"})
    if "benign" not in stated:
        return "untyped" in stated and denies
    return denies or not any(each.rule == STATED and _is_malignant(each) for each in earlier)


def _settle_origins(mentions: Sequence[Mention]) -> None:
    """Carry what one sentence says of a tumour's origin over to its other mentions."""
    tumours = [each for each in mentions if _is_malignant(each) and each.rule != "negated"]
    stated = [each for each in tumours if each.rule == STATED]
    own = max((level(each) for each in stated if each.origin == "own"), default=None)
    sources = [each for each in tumours if each.origin == "foreign" and each.explains]
    source = max(sources, key=lambda each: (each.rule == STATED, level(each)), default=None)
    primary = any(not each.origin and not each.outpost for each in stated)
    staged = any(
        each.section == "synoptic" and _is_typed(each) and not each.origin for each in stated
    )
    for mention in tumours:
        if mention.origin == "foreign":
            if not mention.explains and own and not mention.outpost:
                mention.rule = "another organ"
        elif source and _is_explained(mention, source, own, staged):
            mention.origin = "foreign" if source.rule == STATED else "unstated"
            mention.cue = source.start, source.end
        elif mention.origin == "unstated" and (own or primary) and not source:
            mention.origin = "spread"


def _is_explained(
    tumour: Mention, source: Mention, own: tuple[int, int] | None, staged: bool
) -> bool:
    """Whether what is said of `source`, a foreign origin, holds for `tumour`."""
    if source.rule == STATED and level(source) > max(level(tumour), own or (0, 0), (FINAL, 0)):
        return True
    if tumour.origin == "unstated":
        return source.rule == STATED
    other_specimen = tumour.section == source.section and tumour.specimen != source.specimen
    return not (own or staged or other_specimen)


def _is_malignant(mention: Mention) -> bool:
    return mention.finding.role in (*_TYPED, "untyped")


def _is_foreign(mention: Mention) -> bool:
    return mention.origin == "foreign"


def _is_typed(mention: Mention) -> bool:
    """Whether it says, or wonders, which tumour this is. A metastasis needs its origin for that."""
    if mention.rule not in (STATED, "hedged"):
        return False
    if _is_foreign(mention):
        return mention.rule == STATED
    unplaced = mention.origin == "unstated" and bool(mention.finding.present)
    return mention.finding.role in _TYPED and not unplaced


def _typed_claims(stated: list[Mention], peers: list[Mention], scheme: Scheme) -> list[Claim]:
    """A mixed tumour outranks its parts, and a tumour with a label outranks those without."""
    own = [each for each in stated if not _is_foreign(each)]
    own = [each for each in own if each.origin != "spread"] or own
    own = [each for each in own if not each.in_passing] or own
    mixed = [each for each in own if each.finding.role == "mixed"]
    if chosen := mixed or [each for each in own if each.finding.present]:
        return [claim for each in chosen for claim in _claims(each, scheme)]
    doubted = {name for each in peers if not _is_foreign(each) for name in each.finding.present}
    claims = [claim for each in stated for claim in _claims(each, scheme)]
    return [claim for claim in claims if claim.label not in doubted]


def _claims(mention: Mention, scheme: Scheme) -> list[Claim]:
    if _is_foreign(mention):
        tops = [name for name, label in scheme.labels.items() if not label.parent]
        return [Claim(mention, name, Label.ABSENT, "another organ") for name in tops]
    finding = mention.finding
    return [Claim(mention, name, Label.PRESENT, STATED) for name in finding.present] + [
        Claim(mention, name, Label.ABSENT, STATED) for name in finding.absent
    ]


def _untyped_claims(found: list[Mention], usable: list[Mention], scheme: Scheme) -> list[Claim]:
    """There is a malignancy, and at most we know what it is not."""
    first = max(found, key=level)
    benign = _benign_labels(scheme)
    return [Claim(first, name, Label.ABSENT, "untyped") for name in benign] + _denials(usable)


def _benign_claims(usable: list[Mention], scheme: Scheme) -> list[Claim]:
    doubts = [
        each
        for each in usable
        if each.rule != "negated" and (each.finding.role == "doubt" or _is_malignant(each))
    ]
    if doubts:
        return [Claim(doubts[0], name, Label.UNKNOWN, "doubt") for name in _benign_labels(scheme)]
    here = [each for each in usable if not each.outpost]
    stated = [each for each in here if each.rule == STATED]
    cleared = [each for each in here if each.rule == "negated" and each.finding.role == "untyped"]
    return [
        *(claim for each in stated for claim in _claims(each, scheme)),
        *(
            Claim(each, name, Label.PRESENT, "no malignancy")
            for each in cleared
            if not each.origin
            for name in each.finding.absent
        ),
        *_denials(usable),
    ]


def _denials(usable: list[Mention]) -> list[Claim]:
    raised = {name for each in usable if each.rule != "negated" for name in each.finding.present}
    return [
        Claim(each, each.finding.present[0], Label.ABSENT, "negated")
        for each in usable
        if each.rule == "negated" and each.finding.role == "tumour"
        if len(each.finding.present) == 1 and each.finding.present[0] not in raised
        if not each.outpost and not each.origin
    ]


def _benign_labels(scheme: Scheme) -> list[str]:
    benign = (each for each in scheme.terms.findings if each.role == "benign")
    return list(dict.fromkeys(name for finding in benign for name in finding.present))
