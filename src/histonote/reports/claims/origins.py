"""Carries what one sentence says of a tumour's origin over to the report's other mentions of it."""

from collections.abc import Sequence
from typing import NamedTuple

from histonote.reports.mentions.mention import FINAL, NEGATED, STAGE, STATED, Level, Mention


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
