"""From the mentions of growth patterns to their labels, once the tumour is known."""

from collections.abc import Collection, Iterator, Sequence

from histonote.labels import Label
from histonote.reports.claims.claim import Claim
from histonote.reports.mentions.mention import (
    AMENDMENT,
    DISCUSSION,
    HEDGED,
    NEGATED,
    OTHER_PATTERNS,
    RANKS,
    STATED,
    Mention,
)
from histonote.scheme import Scheme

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
    claims = [claim for name in names for claim in _claims(name, usable, main)]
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


def _claims(name: str, usable: Sequence[Mention], main: dict[Mention, str]) -> Iterator[Claim]:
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
