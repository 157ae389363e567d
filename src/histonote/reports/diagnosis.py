"""Deciding a report's labels from its mentions."""

import itertools
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from operator import attrgetter
from typing import NamedTuple

from histonote.reports.evidence import Evidence
from histonote.reports.kinds import Rule
from histonote.reports.mention import (
    ADDENDUM,
    AMENDMENT,
    DISCUSSION,
    FINAL,
    FROZEN,
    GROSS,
    ORIGIN,
    OTHER_PATTERNS,
    RANKS,
    STAGE,
    TUMOUR_BED,
    TYPED,
    Firmness,
    Level,
    Mention,
)
from histonote.scheme import Finding, Label, Scheme


class Claim(NamedTuple):
    """What one mention says about one label."""

    mention: Mention
    label: str
    value: Label
    rule: Rule


class Resolved(NamedTuple):
    labels: dict[str, Label]
    """The labels on which the claims agree."""
    contradictions: tuple[str, ...]


def with_implied(claims: list[Claim], scheme: Scheme) -> list[Claim]:
    """Add the labels that the scheme implies, each with the first mention that implies it."""
    firsts: dict[tuple[str, int], Claim] = {}
    for claim in claims:
        firsts.setdefault((claim.label, claim.value.target), claim)
    implied = []
    for claim in [each for each in firsts.values() if each.rule != Rule.IMPLIED]:
        for name, value in scheme.implied({claim.label: claim.value}).items():
            if (key := (name, value.target)) not in firsts:
                firsts[key] = Claim(claim.mention, name, value, Rule.IMPLIED)
                implied.append(firsts[key])
    return claims + implied


def resolve(claims: Sequence[Claim], scheme: Scheme) -> Resolved:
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
    return Resolved({name: labels[name] for name in known}, _contradictions(disputed, scheme))


def _contradictions(disputed: Sequence[str], scheme: Scheme) -> tuple[str, ...]:
    rivals = tuple(
        f"both {first} and {second} are stated"
        for first, second in itertools.combinations(disputed, 2)
        if second in scheme.rivals(first)
    )
    return rivals or tuple(f"{name} is both stated and denied" for name in disputed)


class _OriginClues(NamedTuple):
    """What a report as a whole says of where its tumour arose."""

    own: Level | None
    """The highest level at which it is said to have arisen here."""
    source: Mention | None
    """The strongest mention of another organ as the source."""
    staged: bool
    """Only a primary tumour gets a synoptic report or a stage."""
    has_primary: bool
    """A tumour with no word on its origin is in the main specimen."""


def resolve_origins(mentions: Sequence[Mention]) -> None:
    """Set each tumour's `origin` from what the whole report says."""
    tumours = [each for each in mentions if each.is_malignant and each.rule != Rule.NEGATED]
    has_stage = any(each.finding is STAGE and each.level == (FINAL, 0) for each in mentions)
    clues = _origin_clues(tumours, has_stage)
    source = clues.source
    for tumour in tumours:
        if tumour.is_foreign:
            if clues.own and not tumour.names_origin and not tumour.secondary_site:
                tumour.rule = Rule.ANOTHER_ORGAN
        elif source and _is_explained(tumour, source, clues):
            tumour.origin = "foreign" if source.rule == Rule.STATED else "unstated"
            tumour.cue = source.start, source.end
        elif tumour.origin == "unstated" and not source:
            is_ours = clues.own or clues.has_primary or (has_stage and tumour.secondary_site)
            tumour.origin = "spread" if is_ours else "unstated"


def _origin_clues(tumours: Sequence[Mention], has_stage: bool) -> _OriginClues:
    stated = [each for each in tumours if each.rule == Rule.STATED]
    unmarked = [each for each in stated if not each.origin]
    sources = [each for each in tumours if each.is_foreign and each.names_origin]
    source = max(sources, key=lambda each: (each.rule == Rule.STATED, each.level), default=None)
    synoptic = any(each.section == "synoptic" and each.is_typed for each in unmarked)
    return _OriginClues(
        own=max((each.level for each in stated if each.origin == "own"), default=None),
        source=source,
        # A stage may be an earlier tumour's, so it outweighs only a doubt.
        staged=synoptic or (has_stage and source is not None and source.rule != Rule.STATED),
        has_primary=any(not each.secondary_site for each in unmarked),
    )


def _is_explained(tumour: Mention, source: Mention, clues: _OriginClues) -> bool:
    """Whether what is said of `source`, a foreign origin, holds for `tumour`."""
    if source.rule == Rule.STATED and source.level > max(
        tumour.level, clues.own or (0, 0), (FINAL, 0)
    ):
        return True  # an addendum says so
    if tumour.origin == "unstated":
        return source.rule == Rule.STATED
    other_specimen = tumour.section == source.section and tumour.specimen != source.specimen
    return not (clues.own or clues.staged or other_specimen)


# What counts in these sections, where the report has nothing better.
_FALLBACK_ROLES = {FROZEN: (*TYPED, "untyped"), GROSS: TYPED}
# Four kinds of tumour, each within 70 characters of the last, are a form's list of choices.
_MENU_FINDINGS, _MENU_GAP = 4, 70


class Diagnosis(NamedTuple):
    claims: list[Claim]
    """The claims that count. Where they disagree, the label is unknown."""
    rank: int = FINAL
    """The rank of the section that gave the diagnosis."""


def diagnose(mentions: Sequence[Mention], scheme: Scheme) -> Diagnosis:
    """An addendum about certain specimens leaves the tumours of the others standing."""
    whole = _diagnose(mentions, scheme)
    revisions = {each for each in mentions if RANKS.get(each.section, -1) >= ADDENDUM}
    if not any(each.specimen_ids for each in revisions):
        return whole
    if any(each.mention in revisions and not each.mention.specimen_ids for each in whole.claims):
        return whole
    by_specimen: defaultdict[str, list[Mention]] = defaultdict(list)
    for mention in mentions:
        for name in mention.specimen_ids:
            by_specimen[name].append(mention)
    claims = (claim for own in by_specimen.values() for claim in _diagnose(own, scheme).claims)
    tumours = [
        each
        for each in dict.fromkeys(claim.mention for claim in claims)
        if each.is_typed and each.rule == Rule.STATED and each.level[0] >= FINAL
        if not each.secondary_site
    ]
    if {each.mention for each in whole.claims if each.rule != Rule.UNTYPED}.issuperset(tumours):
        return whole
    return Diagnosis(_typed_claims(tumours, tumours, scheme))


def _diagnose(mentions: Sequence[Mention], scheme: Scheme) -> Diagnosis:
    """A tumour's type if one is stated, or else that there is a malignancy, or else no tumour."""
    usable = _usable(mentions)
    _doubt_mere_talk(usable)
    final = [each for each in usable if RANKS[each.section] >= FINAL]
    cleared = [claim for claim in _benign_claims(final, scheme) if claim.value is Label.PRESENT]
    if cleared:  # a comment cannot undo a benign diagnosis, but the microscopy can dispute it
        usable = [
            each
            for each in usable
            if each.section not in ("comment", "other") or each.finding is TUMOUR_BED
        ]
    found = [each for each in usable if each.rule == Rule.STATED and each.is_malignant]
    if typed := _typed_diagnosis(usable, found, scheme):
        return Diagnosis(typed.claims + cleared, typed.rank)
    if not found:
        return Diagnosis(_benign_claims(usable, scheme))
    first = max(found, key=attrgetter("level"))
    claims = [Claim(first, name, Label.ABSENT, Rule.UNTYPED) for name in scheme.benign_labels()]
    return Diagnosis(claims + cleared + _denials(usable))


def _doubt_mere_talk(usable: Sequence[Mention]) -> None:
    """After a diagnosis such as "atypical cells", a tumour counts only if it is asserted."""
    stated = [each for each in usable if each.rule == Rule.STATED and not each.secondary_site]
    tumours = [each for each in stated if each.is_malignant or each.finding is STAGE]
    if not tumours:
        return
    if own := {name for each in tumours for name in each.specimen_ids}:  # others raise no doubt
        usable, stated = (
            [each for each in listed if own.intersection(each.specimen_ids or own)]
            for listed in (usable, stated)
        )
    if stated[0] is tumours[0]:  # "carcinoma", and then talk of its types
        tumours, needed = [each for each in tumours[1:] if each.is_typed], Firmness.ATTACHED
        tumours = tumours if not stated[0].is_typed else []
    else:
        is_denied = any(
            each.rule == Rule.NEGATED and each.is_malignant and not each.secondary_site
            for each in usable
        )
        needed = (
            Firmness.ASSERTED
            if is_denied or stated[0].finding.role == "doubt"
            else Firmness.ATTACHED
        )
    if all(each.firmness < needed for each in tumours):
        for each in tumours:
            each.rule = Rule.HEDGED


def _typed_diagnosis(
    usable: Sequence[Mention], found: Sequence[Mention], scheme: Scheme
) -> Diagnosis | None:
    """From the highest section that names a type. `found` are the tumours stated for certain."""
    certain = {each.finding for each in found}
    has_plain = any(each.is_typed and not each.incidental for each in found)
    for rank, peers in _by_level([each for each in usable if each.is_typed]):
        stated = [each for each in peers if each.rule == Rule.STATED]
        if rank > FINAL and has_plain and stated and all(each.incidental for each in stated):
            continue
        if rank > FINAL and has_plain and not any(each.firmness for each in peers):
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
    usable = _not_replaced(
        [each for each in ranked if each.rule in (Rule.STATED, Rule.HEDGED, Rule.NEGATED)]
    )
    resolve_origins(usable)
    return [each for each in usable if each.finding is not ORIGIN or each.is_foreign]


def _set_aside_menus(mentions: Sequence[Mention]) -> None:
    run: list[Mention] = []
    findings: set[Finding] = set()
    end = 0
    for mention in filter(attrgetter("is_malignant"), mentions):
        is_menu = len(findings) >= _MENU_FINDINGS  # OCR can leave a wider gap in its middle
        if mention.start - end > _MENU_GAP * (1 + is_menu):
            run, findings = [], set()
        end = mention.end
        if mention.rule == Rule.STATED and mention.finding.role in TYPED:
            run.append(mention)
            findings.add(mention.finding)
        while run and len(findings) >= _MENU_FINDINGS:
            run.pop().rule = Rule.MENU


def _not_replaced(mentions: Sequence[Mention]) -> list[Mention]:
    """Drop the mentions of a frozen section or diagnosis that a later section replaces."""
    definite = any(each.rule == Rule.STATED and each.is_malignant for each in mentions)
    kept: list[Mention] = []
    for rank, peers in _by_level(mentions):
        if rank <= FROZEN and any(map(_is_diagnosis, kept)):
            break
        kept += (
            each for each in peers if rank > FROZEN or each.finding.role in _FALLBACK_ROLES[rank]
        )
        if rank >= ADDENDUM and _withdraws(peers, rank, definite):
            break
    return sorted(kept, key=attrgetter("start"))


def _is_diagnosis(mention: Mention) -> bool:
    if mention.incidental and not mention.is_typed and RANKS[mention.section] < FINAL:
        return False  # a comment's "the carcinoma" refers to a diagnosis that is elsewhere
    return not mention.secondary_site or (mention.rule != Rule.NEGATED and mention.is_malignant)


def _withdraws(revision: Sequence[Mention], rank: int, definite: bool) -> bool:
    """Whether an addendum or amendment that names no tumour type still replaces the diagnosis."""
    here = [each for each in revision if not each.secondary_site and each.finding is not ORIGIN]
    denies = any(each.rule == Rule.NEGATED and each.is_malignant for each in here)
    plain = [each for each in here if not each.incidental or not (definite or each.is_malignant)]
    stated = {each.finding.role for each in plain if each.rule == Rule.STATED}
    if stated.intersection(TYPED) or not stated & {"benign", "untyped"}:
        return False
    return rank == AMENDMENT or denies or not definite


def _typed_claims(stated: list[Mention], peers: list[Mention], scheme: Scheme) -> list[Claim]:
    """A mixed tumour outranks its parts, and a tumour with a label outranks those without."""
    own = [each for each in stated if not each.is_foreign]
    own = [each for each in own if each.origin != "spread"] or own
    plain = [each for each in own if not each.incidental] or own
    mixed = [each for each in plain if each.finding.role == "mixed"]
    labelled = [each for each in plain if each.finding.present]
    if chosen := {each.finding for each in mixed or labelled}:
        agreeing = (each for each in stated if each.finding in chosen and not each.is_foreign)
        return [claim for each in agreeing for claim in _diagnosis_claims(each, scheme)]
    raised = (
        each
        for each in peers
        if not each.is_foreign and (each.firmness or each.rule != Rule.STATED)
    )
    doubted = {name for each in raised for name in each.finding.present}
    claims = (claim for each in stated for claim in _diagnosis_claims(each, scheme))
    return [claim for claim in claims if claim.label not in doubted]


def _diagnosis_claims(mention: Mention, scheme: Scheme) -> list[Claim]:
    if mention.is_foreign:
        tops = [name for name, label in scheme.labels.items() if not label.parent]
        return [Claim(mention, name, Label.ABSENT, Rule.ANOTHER_ORGAN) for name in tops]
    said = ((Label.PRESENT, mention.finding.present), (Label.ABSENT, mention.finding.absent))
    return [Claim(mention, name, value, Rule.STATED) for value, names in said for name in names]


def _benign_claims(usable: Sequence[Mention], scheme: Scheme) -> list[Claim]:
    """Nothing may be left in doubt, and benign nodes and margins alone are not enough."""
    for each in usable:
        if each.rule != Rule.NEGATED and (each.is_malignant or each.finding.role == "doubt"):
            return [Claim(each, name, Label.UNKNOWN, Rule.DOUBT) for name in scheme.benign_labels()]
    claims = []
    for each in usable:
        if each.rule == Rule.STATED and not each.secondary_site:
            claims += _diagnosis_claims(each, scheme)
        elif each.finding.role == "untyped" and not each.secondary_site and not each.origin:
            claims += (
                Claim(each, name, Label.PRESENT, Rule.NO_MALIGNANCY) for name in each.finding.absent
            )
    return claims + _denials(usable)


def _denials(usable: Sequence[Mention]) -> list[Claim]:
    """The tumour types that are ruled out."""
    raised = {name for each in usable if each.rule != Rule.NEGATED for name in each.finding.present}
    denied = (
        each for each in usable if each.rule == Rule.NEGATED and each.finding.role == "tumour"
    )
    return [
        Claim(each, name, Label.ABSENT, Rule.NEGATED)
        for each in denied
        if not each.secondary_site and not each.origin and len(each.finding.present) == 1
        for name in set(each.finding.present) - raised
    ]


_ROUNDING = 1.0  # thirds are written as 33%
_MAX_PERCENTAGES = 20


def pattern_claims(
    mentions: Sequence[Mention], present: Collection[str], rank: int, scheme: Scheme, paper: bool
) -> list[Claim]:
    """The claims about the children of the `present` labels, diagnosed in a section of `rank`."""
    names = [name for name, label in scheme.labels.items() if label.parent in present]
    usable = [each for each in mentions if _is_usable(each, names, present, min(rank, DISCUSSION))]
    if not names or not usable:
        return []
    if any(RANKS[each.section] == AMENDMENT and each.rule == Rule.STATED for each in usable):
        usable = [each for each in usable if RANKS[each.section] == AMENDMENT]
    stated = [each for each in usable if each.rule == Rule.STATED]
    groups = _percentage_lists(usable)
    if any(
        each.is_typed
        and not each.finding.in_situ
        and not each.incidental
        and each.rule == Rule.STATED
        and each.level[0] >= FINAL
        for each in mentions
        if each.section in RANKS
    ):
        stated = [each for each in stated if not (each.parent_tumour or each).finding.in_situ]
    main = _predominant(stated, groups, paper)
    claims = [claim for name in names for claim in _pattern_claims(name, usable, main)]
    if not paper and (closing := _ends_list(usable, groups)):
        named = {name for each in usable for name in each.finding.present}
        claims += [
            Claim(closing[0], name, Label.ABSENT, closing[1]) for name in names if name not in named
        ]
    return claims


def _is_usable(mention: Mention, names: Sequence[str], present: Collection[str], rank: int) -> bool:
    finding, tumour = mention.finding, mention.parent_tumour or mention
    if finding.role != "pattern" and not any(name in names for name in finding.present):
        return False
    if RANKS.get(mention.section, -1) < rank or RANKS.get(tumour.section, -1) < rank:
        return False
    if mention.rule not in (Rule.STATED, Rule.NEGATED, Rule.HEDGED, Rule.UNTICKED):
        return False
    if mention.rule == Rule.NEGATED and (mention.secondary_site or finding.role != "pattern"):
        return False
    if tumour.finding.in_situ and not tumour.finding.present:
        return False
    if tumour.is_foreign or (
        tumour.rule in (Rule.HISTORY, Rule.GENERAL, Rule.MENU) and mention.rule == Rule.STATED
    ):
        return False
    ours = tumour.finding.role != "tumour" or any(
        name in present for name in tumour.finding.present
    )
    return ours or tumour.rule != Rule.STATED


def _pattern_claims(
    name: str, usable: Sequence[Mention], main: dict[Mention, Rule]
) -> Iterator[Claim]:
    ticked = any(each.rule == Rule.STATED and each.finding.role == "pattern" for each in usable)
    rules = (Rule.STATED, Rule.NEGATED, Rule.UNTICKED) if ticked else (Rule.STATED, Rule.NEGATED)
    named = [each for each in usable if name in each.finding.present and each.rule in rules]
    if not named:
        return
    top = max(each.level for each in named)
    # What one specimen lacks, another may have.
    having = {each.specimen for each in named if each.rule == Rule.STATED and each.level == top}
    for mention in named:
        if mention.rule == Rule.STATED and having:
            value = Label.PREDOMINANT if mention in main else Label.PRESENT
            yield Claim(mention, name, value, main.get(mention, Rule.STATED))
        elif mention.rule != Rule.STATED and mention.level == top and having <= {mention.specimen}:
            yield Claim(mention, name, Label.ABSENT, mention.rule)


def percentage_lists(
    mentions: Sequence[Mention], claims: Sequence[Claim], scheme: Scheme
) -> list[list[Mention]]:
    """The patterns with a percentage in the diagnosed tumours, from the highest section."""
    present = {claim.label for claim in claims if claim.value >= Label.PRESENT}
    names = [name for name, label in scheme.labels.items() if label.parent in present]
    given = (each for each in mentions if each.percentage and each.rule != Rule.HEDGED)
    usable = [each for each in given if names and _is_usable(each, names, present, DISCUSSION)]
    revised = [each for each in usable if each.level[0] >= ADDENDUM]
    revised = [each for each in revised if each.level == revised[-1].level]
    usable = revised if len(revised) > 1 else usable
    zeros = [[each] for each in usable if each.rule == Rule.NEGATED and not _percent(each)]
    return _percentage_lists(usable) + zeros


def _percentage_lists(usable: Sequence[Mention]) -> list[list[Mention]]:
    """The percentages, one list a tumour."""
    groups: list[list[Mention]] = []
    for mention in usable:
        if mention.percentage and mention.rule == Rule.STATED:
            if not groups or not _continues(groups[-1], mention):
                groups.append([])
            groups[-1].append(mention)
    return groups


def _continues(group: Sequence[Mention], mention: Mention) -> bool:
    """A list ends at 100, at the next specimen, or where a pattern comes again."""
    if (
        len(group) == _MAX_PERCENTAGES
        or _totals_100(group)
        or group[-1].specimen != mention.specimen
    ):
        return False
    return not mention.finding.present or all(each.finding is not mention.finding for each in group)


def _percent(mention: Mention) -> float:
    return mention.percentage.percent if mention.percentage else 0


def _totals_100(group: Sequence[Mention]) -> bool:
    total = sum(_percent(each) for each in group if each.percentage and each.percentage.exact)
    return abs(total - 100) <= _ROUNDING


def _figures(groups: Sequence[Sequence[Mention]]) -> set[tuple[tuple[str, ...], float]]:
    return {(each.finding.present, _percent(each)) for group in groups for each in group}


def _ends_list(
    usable: Sequence[Mention], groups: list[list[Mention]]
) -> tuple[Mention, Rule] | None:
    """The mention after which no unnamed pattern can be present, and the rule."""
    whole = [group for group in groups if _totals_100(group)]
    # A part of a list may repeat a whole one. Otherwise it is another tumour's, which stays open.
    if whole and _figures(groups) == _figures(whole):
        return whole[0][-1], Rule.TOTAL_100
    if any(each.rule == Rule.STATED and each.finding.present for each in usable):
        for mention in usable:
            if mention.finding is OTHER_PATTERNS and mention.rule == Rule.NEGATED:
                return mention, Rule.NO_OTHER_PATTERN
    return None


def _predominant(
    stated: Sequence[Mention], groups: list[list[Mention]], paper: bool
) -> dict[Mention, Rule]:
    """The mentions that make their pattern predominant, each with its rule."""
    if called := [each for each in stated if each.predominant]:
        called = [each for each in called if not each.secondary_site] or called
        top = max(each.level for each in called)
        return {each: Rule.PREDOMINANT for each in called if each.level == top}
    largest = {}
    for group in groups:
        first, *others = sorted(group, key=_percent, reverse=True)
        alone = not others or _percent(others[0]) < _percent(first)
        if alone and (_percent(first) > 50 or _totals_100(group)):
            largest[first] = Rule.LARGEST_SHARE
    patterns = [each for each in stated if each.finding is not OTHER_PATTERNS]
    if largest or (groups and paper):
        return largest
    if paper:
        return dict.fromkeys(patterns, Rule.NAMED_TYPE) if len(patterns) <= 2 else {}
    named = [each for each in patterns if each.names_type]
    shares = {each.finding: _percent(each) for group in groups for each in group}
    if len({each.finding for each in named}) != 1 or any(map(_totals_100, groups)):
        return {}
    is_outgrown = any(percent > shares.get(named[0].finding, 49) for percent in shares.values())
    return {} if is_outgrown else dict.fromkeys(named, Rule.NAMED_TYPE)


_SAID = {Rule.STATED: Label.PRESENT, Rule.NEGATED: Label.ABSENT, Rule.UNTICKED: Label.ABSENT}


def decide(mentions: Sequence[Mention], scheme: Scheme, paper_rules: bool = False) -> list[Claim]:
    """The claims that count: first the tumour's, and then those of its patterns."""
    claims, rank = diagnose(mentions, scheme)
    claims = with_implied(claims, scheme)
    labels = resolve(claims, scheme).labels
    present = [name for name, label in labels.items() if label >= Label.PRESENT]
    patterns = pattern_claims(mentions, present, rank, scheme, paper_rules)
    return with_implied(list(dict.fromkeys(claims + patterns)), scheme) if patterns else claims


def evidence_for(
    text: str, mentions: Sequence[Mention], claims: Sequence[Claim]
) -> tuple[Evidence, ...]:
    """The claims that count and the mentions that were set aside, in reading order."""
    evidence = [_evidence(text, claim, counted=True) for claim in claims]
    evidence += (_evidence(text, claim, counted=False) for claim in _set_aside(mentions, claims))
    return tuple(sorted(evidence, key=lambda each: each.start))


def _set_aside(mentions: Sequence[Mention], claims: Sequence[Claim]) -> Iterator[Claim]:
    """The tumours and patterns that were named and do not count, each with the reason."""
    counted = {(claim.mention, claim.label) for claim in claims}
    for mention in mentions:
        if mention.finding.role == "benign":
            continue
        for name in mention.finding.present:
            if (mention, name) not in counted:
                yield Claim(mention, name, _SAID.get(mention.rule, Label.UNKNOWN), _reason(mention))


def _reason(mention: Mention) -> Rule:
    tumour = mention.parent_tumour or mention
    if mention.rule not in _SAID:
        return mention.rule
    if mention.section not in RANKS or mention.section in ("gross", "frozen"):
        return Rule.SECTION
    if tumour.rule == Rule.HISTORY:
        return tumour.rule
    if tumour.origin in ("foreign", "unstated"):
        return Rule.ANOTHER_ORGAN if tumour.origin == "foreign" else Rule.ORIGIN_UNKNOWN
    return Rule.MARGIN_OR_NODE if mention.secondary_site else Rule.OVERRULED


def _evidence(text: str, claim: Claim, counted: bool) -> Evidence:
    mention = claim.mention
    cue = " ".join(text[slice(*mention.cue)].split())
    span = mention.start, mention.end
    return Evidence(
        claim.label, claim.value, *span, mention.section, cue, claim.rule.value, counted
    )
