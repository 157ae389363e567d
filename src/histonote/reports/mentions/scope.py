"""Which cue in a sentence, if any, bears on a mention."""

from collections.abc import Sequence

from histonote.reports.mentions.scope_after import cue_after
from histonote.reports.mentions.scope_before import PASSABLE, Cue, cue_before
from histonote.reports.wording.tokens import Token, alike


def cue_for(tokens: Sequence[Token], index: int) -> Cue | None:
    """None for a plain statement. A cue before the mention mostly outranks one after it."""
    before = cue_before(tokens, index)
    if before and not _yields(tokens, before):
        return before
    return cue_after(tokens, index) or _alternative(tokens, index) or before


def _yields(tokens: Sequence[Token], cue: Cue) -> bool:
    """As in "recurrent carcinoma is not seen", and "the suspected carcinoma is not confirmed"."""
    recalled = cue.position > 0 and "definite" in tokens[cue.position - 1].kinds
    return cue.rule in ("affirmed", "amended") or (cue.rule == "hedged" and recalled)


def _alternative(tokens: Sequence[Token], index: int) -> Cue | None:
    """Two diagnoses with "or" between them are both in doubt."""
    mention = tokens[index]
    for step in (1, -1):
        positions = range(index + step, len(tokens) if step > 0 else -1, step)
        near = [each for each in positions[:6] if not tokens[each].kinds & PASSABLE]
        # A tumour's name may start with other words: "or mucin positive adenocarcinoma".
        if mention.is_tumour:
            near = [each for each in near if tokens[each].kinds - {"topic", "stained"}]
        if len(near) > 1 and tokens[near[0]].word == "or" and alike(tokens[near[1]], mention):
            return Cue("hedged", near[0])
    return None
