"""Deciding a report's labels from its mentions."""

import itertools
from collections.abc import Collection, Iterator, Sequence
from operator import attrgetter
from typing import NamedTuple

from histonote.errors import InputError
from histonote.notes.headings import Heading
from histonote.reports.evidence import Evidence, Reading
from histonote.reports.lexicon import lexicon_for
from histonote.reports.mention import (
    ADDENDUM,
    AMENDMENT,
    DISCUSSION,
    FINAL,
    FROZEN,
    GROSS,
    HEDGED,
    NEGATED,
    ORIGIN,
    OTHER_PATTERNS,
    RANKS,
    STAGE,
    STATED,
    TYPED,
    Level,
    Mention,
)
from histonote.reports.mentions import find_mentions
from histonote.reports.sections import outline
from histonote.reports.tokenize import Words
from histonote.scheme import Label, Scheme

_IMPLIED = "implied"


class Claim(NamedTuple):
    mention: Mention
    label: str
    value: Label
    rule: str


class Settled(NamedTuple):
    labels: dict[str, Label]
    """Those on which the claims agree."""
    contradictions: tuple[str, ...]


def with_implied(claims: list[Claim], scheme: Scheme) -> list[Claim]:
    """What follows from each label is credited to the first words that gave that label."""
    firsts: dict[tuple[str, int], Claim] = {}
    for claim in claims:
        firsts.setdefault((claim.label, claim.value.target), claim)
    implied = []
    for claim in [each for each in firsts.values() if each.rule != _IMPLIED]:
        for name, value in scheme.implied({claim.label: claim.value}).items():
            if (key := (name, value.target)) not in firsts:
                firsts[key] = Claim(claim.mention, name, value, _IMPLIED)
                implied.append(firsts[key])
    return claims + implied


def settle(claims: Sequence[Claim], scheme: Scheme) -> Settled:
    """A label that is both stated and denied is unknown, and so are its children."""
    labels: dict[str, Label] = {}
    for claim in claims:
        if claim.value is not Label.UNKNOWN:
            labels[claim.label] = max(claim.value, labels.get(claim.label, Label.ABSENT))
    denied = {claim.label for claim in claims if claim.value is Label.ABSENT}
    disputed = [name for name in scheme.labels if name in denied and labels[name]]
    unknown = list(disputed)
    for name in unknown:
        unknown += scheme.children(name)
    known = (name for name in scheme.labels if name in labels and name not in unknown)
    return Settled({name: labels[name] for name in known}, _sentences(disputed, scheme))


def _sentences(disputed: Sequence[str], scheme: Scheme) -> tuple[str, ...]:
    rivals = tuple(
        f"both {first} and {second} are stated"
        for first, second in itertools.combinations(disputed, 2)
        if second in scheme.rivals(first)
    )
    return rivals or tuple(f"{name} is both stated and denied" for name in disputed)


class _Signs(NamedTuple):
    """What a report as a whole says of where its tumour arose."""

    own: Level | None
    """The highest level at which it is said to have arisen here."""
    source: Mention | None
    """The weightiest mention of another organ as the source."""
    staged: bool
    """Only a primary tumour gets a synoptic report or a stage."""
    has_primary: bool
    """A tumour with no word on its origin is in the main specimen."""


def settle_origins(mentions: Sequence[Mention]) -> None:
    tumours = [each for each in mentions if each.is_malignant and each.rule != NEGATED]
    has_stage = any(each.finding is STAGE and each.level == (FINAL, 0) for each in mentions)
    signs = _signs(tumours, has_stage)
    source = signs.source
    for tumour in tumours:
        if tumour.is_foreign:
            if signs.own and not tumour.explains and not tumour.outpost:
                tumour.rule = "another organ"
        elif source and _is_explained(tumour, source, signs):
            tumour.origin = "foreign" if source.rule == STATED else "unstated"
            tumour.cue = source.start, source.end
        elif tumour.origin == "unstated" and not source:
            is_ours = signs.own or signs.has_primary or (has_stage and tumour.outpost)
            tumour.origin = "spread" if is_ours else "unstated"


def _signs(tumours: Sequence[Mention], has_stage: bool) -> _Signs:
    stated = [each for each in tumours if each.rule == STATED]
    unmarked = [each for each in stated if not each.origin]
    sources = [each for each in tumours if each.is_foreign and each.explains]
    source = max(sources, key=lambda each: (each.rule == STATED, each.level), default=None)
    synoptic = any(each.section == "synoptic" and each.is_typed for each in unmarked)
    return _Signs(
        own=max((each.level for each in stated if each.origin == "own"), default=None),
        source=source,
        # A stage may be an earlier tumour's, so it outweighs only a doubt.
        staged=synoptic or (has_stage and source is not None and source.rule != STATED),
        has_primary=any(not each.outpost for each in unmarked),
    )


def _is_explained(tumour: Mention, source: Mention, signs: _Signs) -> bool:
    """Whether what is said of `source`, a foreign origin, holds for `tumour`."""
    if source.rule == STATED and source.level > max(tumour.level, signs.own or (0, 0), (FINAL, 0)):
        return True  # an addendum says so
    if tumour.origin == "unstated":
        return source.rule == STATED
    other_specimen = tumour.section == source.section and tumour.specimen != source.specimen
    return not (signs.own or signs.staged or other_specimen)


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
        return [claim for each in agreeing for claim in _diagnosis_claims(each, scheme)]
    doubted = {name for each in peers if not each.is_foreign for name in each.finding.present}
    claims = (claim for each in stated for claim in _diagnosis_claims(each, scheme))
    return [claim for claim in claims if claim.label not in doubted]


def _diagnosis_claims(mention: Mention, scheme: Scheme) -> list[Claim]:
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
            claims += _diagnosis_claims(each, scheme)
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


_ROUNDING = 1.0  # thirds are written as 33%
_MAX_SHARES = 20


def pattern_claims(
    mentions: Sequence[Mention], present: Collection[str], rank: int, scheme: Scheme, paper: bool
) -> list[Claim]:
    """What counts about the children of the `present` labels, which a section of `rank` gave."""
    names = [name for name, label in scheme.labels.items() if label.parent in present]
    usable = [each for each in mentions if _is_usable(each, names, present, min(rank, DISCUSSION))]
    if not names or not usable:
        return []
    if any(RANKS[each.section] == AMENDMENT and each.rule == STATED for each in usable):
        usable = [each for each in usable if RANKS[each.section] == AMENDMENT]
    stated = [each for each in usable if each.rule == STATED]
    groups = _breakdowns(usable)
    main = _predominant(stated, groups, paper)
    claims = [claim for name in names for claim in _pattern_claims(name, usable, main)]
    if not paper and (closing := _closing(usable, groups)):
        named = {name for each in usable for name in each.finding.present}
        claims += [
            Claim(closing[0], name, Label.ABSENT, closing[1]) for name in names if name not in named
        ]
    return claims


def _is_usable(mention: Mention, names: Sequence[str], present: Collection[str], rank: int) -> bool:
    finding, host = mention.finding, mention.host or mention
    if finding.role != "pattern" and not any(name in names for name in finding.present):
        return False
    if RANKS.get(mention.section, -1) < rank or RANKS.get(host.section, -1) < rank:
        return False
    if mention.rule not in (STATED, NEGATED, HEDGED, "unticked"):
        return False
    if mention.rule == NEGATED and (mention.outpost or finding.role != "pattern"):
        return False
    if host.is_foreign or (host.rule in ("history", "general", "menu") and mention.rule == STATED):
        return False
    ours = host.finding.role != "tumour" or any(name in present for name in host.finding.present)
    return ours or host.rule != STATED


def _pattern_claims(
    name: str, usable: Sequence[Mention], main: dict[Mention, str]
) -> Iterator[Claim]:
    ticked = any(each.rule == STATED and each.finding.role == "pattern" for each in usable)
    rules = (STATED, NEGATED, "unticked") if ticked else (STATED, NEGATED)
    named = [each for each in usable if name in each.finding.present and each.rule in rules]
    if not named:
        return
    top = max(each.level for each in named)
    # What one specimen lacks, another may have.
    having = {each.specimen for each in named if each.rule == STATED and each.level == top}
    for mention in named:
        if mention.rule == STATED and having:
            value = Label.PREDOMINANT if mention in main else Label.PRESENT
            yield Claim(mention, name, value, main.get(mention, STATED))
        elif mention.rule != STATED and mention.level == top and having <= {mention.specimen}:
            yield Claim(mention, name, Label.ABSENT, mention.rule)


def _breakdowns(usable: Sequence[Mention]) -> list[list[Mention]]:
    """The percentages, one list a tumour."""
    groups: list[list[Mention]] = []
    for mention in usable:
        if mention.share and mention.rule == STATED:
            if not groups or not _continues(groups[-1], mention):
                groups.append([])
            groups[-1].append(mention)
    return groups


def _continues(group: Sequence[Mention], mention: Mention) -> bool:
    """A list ends at 100, at the next specimen, or where a pattern comes again."""
    if len(group) == _MAX_SHARES or _is_whole(group) or group[-1].specimen != mention.specimen:
        return False
    return not mention.finding.present or all(each.finding is not mention.finding for each in group)


def _percent(mention: Mention) -> float:
    return mention.share.percent if mention.share else 0


def _is_whole(group: Sequence[Mention]) -> bool:
    total = sum(_percent(each) for each in group if each.share and each.share.exact)
    return abs(total - 100) <= _ROUNDING


def _figures(groups: Sequence[Sequence[Mention]]) -> set[tuple[tuple[str, ...], float]]:
    return {(each.finding.present, _percent(each)) for group in groups for each in group}


def _closing(usable: Sequence[Mention], groups: list[list[Mention]]) -> tuple[Mention, str] | None:
    """The mention after which no unnamed pattern can be present, and the rule."""
    whole = [group for group in groups if _is_whole(group)]
    # A part of a list may repeat a whole one. Otherwise it is another tumour's, which stays open.
    if whole and _figures(groups) == _figures(whole):
        return whole[0][-1], "total 100%"
    if any(each.rule == STATED and each.finding.present for each in usable):
        for mention in usable:
            if mention.finding is OTHER_PATTERNS and mention.rule == NEGATED:
                return mention, "no other pattern"
    return None


def _predominant(
    stated: Sequence[Mention], groups: list[list[Mention]], paper: bool
) -> dict[Mention, str]:
    """The mentions that make their pattern predominant, each with its rule."""
    if called := [each for each in stated if each.predominant]:
        top = max(each.level for each in called)
        return {each: "predominant" for each in called if each.level == top}
    largest = {}
    for group in groups:
        first, *others = sorted(group, key=_percent, reverse=True)
        alone = not others or _percent(others[0]) < _percent(first)
        if alone and (_percent(first) > 50 or _is_whole(group)):
            largest[first] = "largest share"
    patterns = [each for each in stated if each.finding is not OTHER_PATTERNS]
    if groups:
        return largest
    if paper:
        return dict.fromkeys(patterns, "named type") if len(patterns) <= 2 else {}
    if len({each.finding for each in patterns}) == 1:
        return {each: "named type" for each in patterns if each.names_type}
    return {}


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
