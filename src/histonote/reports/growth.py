"""What a sentence says of a growth pattern: whether it is one at all, and whether the main one."""

from collections.abc import Sequence

from histonote.reports.scope import PAUSES
from histonote.reports.sentences import Token

_SIGNS = frozenset(("noun", "predominant", "percent"))
_ENDS = PAUSES | {"link", "copula", "seen", "cue", "verb"}


def is_growth(tokens: Sequence[Token], index: int) -> bool:
    """False where the adjective belongs to some other noun, as in "solid grey mass"."""
    others = 0
    for token in tokens[index + 1 : index + 12]:
        if token.kinds & _SIGNS or token.is_tumour:
            return True
        if "lump" in token.kinds and not (others and "and" in tokens[index + 1].kinds):
            return False
        if token.kinds & {"link", "copula", "verb", "stop", "colon"} or others > 3:
            break
        others += not token.finding and not token.kinds & PAUSES
    following = tokens[index + 1] if index + 1 < len(tokens) else None
    if following and not (following.finding or following.kinds & _ENDS or following.word.isdigit()):
        return index > 0 and "colon" in tokens[index - 1].kinds
    return all(token.kinds & _ENDS or token.finding for token in tokens) or any(
        token.is_tumour
        or token.kinds & _SIGNS
        or token.after
        or token.kinds & {"seen", "colon", "lump"}
        for token in tokens
    )


def names_type(tokens: Sequence[Token], index: int) -> bool:
    """As in "acinar adenocarcinoma" and "solid type", but not "with solid type growth"."""
    if any(token.word == "with" or "minor" in token.kinds for token in tokens[:index][-4:]):
        return False
    return any(token.is_tumour or "type" in token.kinds for token in tokens[index + 1 : index + 2])


def predominant(tokens: Sequence[Token]) -> dict[int, int]:
    """The position of each pattern that is called predominant, and that of the word that says so."""
    found: dict[int, int] = {}
    for cue, token in enumerate(tokens):
        if "predominant" in token.kinds:
            before = _listed(tokens, range(cue - 1, -1, -1), {"noun", "copula", "open", "definite"})
            after = _listed(tokens, range(cue + 1, len(tokens)), _LEAD_IN)
            adverb = token.word.endswith("ly")
            found |= dict.fromkeys((after or before) if adverb else (before or after), cue)
    return found


_LEAD_IN = {"noun", "copula", "colon", "dash", "filler", "of", "definite", "verb", "plain", "topic"}


def _listed(tokens: Sequence[Token], positions: range, lead_in: set[str]) -> list[int]:
    """The first pattern in a direction, and one that "and" joins to it."""
    found: list[int] = []
    for position in positions:
        token = tokens[position]
        if token.is_pattern or (token.finding and len(token.finding.present) > 1):
            found.append(position)
        elif not token.kinds & ({"and"} if found else lead_in):
            break
    return found
