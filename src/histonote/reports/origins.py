"""Carries what one sentence says of a tumour's origin over to the report's other mentions of it."""

from collections.abc import Sequence

from histonote.reports.mention import FINAL, NEGATED, STAGE, STATED, Mention


def settle_origins(mentions: Sequence[Mention]) -> None:
    tumours = [each for each in mentions if each.is_malignant and each.rule != NEGATED]
    stated = [each for each in tumours if each.rule == STATED]
    own = max((each.level for each in stated if each.origin == "own"), default=None)
    sources = [each for each in tumours if each.is_foreign and each.explains]
    source = max(sources, key=lambda each: (each.rule == STATED, each.level), default=None)
    unmarked = [each for each in stated if not each.origin]
    # Only a primary tumour gets a synoptic report or a stage. A stage may be an earlier tumour's,
    # so it outweighs only a doubt.
    has_stage = any(each.finding is STAGE and each.level == (FINAL, 0) for each in mentions)
    staged = any(each.section == "synoptic" and each.is_typed for each in unmarked)
    staged |= has_stage and source is not None and source.rule != STATED
    has_primary = any(not each.outpost for each in unmarked)
    for mention in tumours:
        if mention.is_foreign:
            if own and not mention.explains and not mention.outpost:
                mention.rule = "another organ"
        elif source and _is_explained(mention, source, own, staged):
            mention.origin = "foreign" if source.rule == STATED else "unstated"
            mention.cue = source.start, source.end
        elif mention.origin == "unstated" and not source:
            is_ours = own or has_primary or (has_stage and mention.outpost)
            mention.origin = "spread" if is_ours else "unstated"


def _is_explained(
    tumour: Mention, source: Mention, own: tuple[int, int] | None, staged: bool
) -> bool:
    """Whether what is said of `source`, a foreign origin, holds for `tumour`."""
    if source.rule == STATED and source.level > max(tumour.level, own or (0, 0), (FINAL, 0)):
        return True  # an addendum says so
    if tumour.origin == "unstated":
        return source.rule == STATED
    other_specimen = tumour.section == source.section and tumour.specimen != source.specimen
    return not (own or staged or other_specimen)
