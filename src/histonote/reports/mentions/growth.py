"""What a sentence says of a growth pattern: whether it is one, whose it is, and how much."""

from collections.abc import Mapping, Sequence

from histonote.reports.mentions import forms
from histonote.reports.mentions.mention import NEGATED, STATED, Mention
from histonote.reports.mentions.shares import find_shares
from histonote.reports.wording.tokens import PAUSES, Token

_SIGNS = frozenset(("noun", "predominant", "percent", "malignant"))
_ENDS = PAUSES | {"link", "copula", "seen", "cue", "verb", "term", "qualifier"}
# What can stand between a pattern and the "predominant" after it, and the one before it.
_LEAD_OUT = frozenset(("noun", "copula", "open", "definite"))
_LEAD_IN = frozenset(
    ("noun", "copula", "colon", "dash", "filler", "of", "definite", "verb", "plain", "topic")
)


def describe(
    tokens: Sequence[Token],
    mentions: Mapping[int, Mention],
    tumours: Mapping[int, Mention],
    earlier_tumour: Mention | None,
) -> None:
    """Fill in the pattern's fields of each of a sentence's mentions that has them."""
    if not any(tokens[index].names_pattern for index in mentions):
        return
    shares, main = find_shares(tokens), _predominant(tokens)
    for index, mention in mentions.items():
        mention.share, mention.predominant = shares.get(index), index in main
        if tokens[index].is_pattern:
            mention.host = _host(tokens, index, tumours) or earlier_tumour
            mention.names_type = _names_type(tokens, index)
            if mention.rule == STATED and (basis := mention.share or main.get(index)):
                mention.cue = basis.start, basis.end
            mention.rule = _rule(tokens, index, mention)


def _rule(tokens: Sequence[Token], index: int, mention: Mention) -> str:
    if mention.rule not in (STATED, NEGATED):
        return mention.rule
    if mention.share:
        return NEGATED if mention.share.exact and not mention.share.percent else mention.rule
    if mention.predominant:  # that it is not the main pattern leaves it open
        return STATED if mention.rule == STATED else "general"
    if "qualifier" in tokens[index].kinds and not _is_growth(tokens, index):
        return "not a pattern"
    return "unanswered" if forms.is_blank_field(tokens, index) else mention.rule


def _is_growth(tokens: Sequence[Token], index: int) -> bool:
    """False where the adjective belongs to some other noun, as in "solid grey mass"."""
    if _is_listed(tokens, index):
        return True
    following, others = tokens[index + 1 : index + 12], 0
    for token in following:
        if token.kinds & _SIGNS:
            return True
        if "lump" in token.kinds and not (others and "and" in following[0].kinds):
            return False
        if token.kinds & {"link", "copula", "verb", "stop", "colon"} or others > 3:
            break
        others += not token.finding and not token.kinds & PAUSES
    if following and not following[0].kinds & _ENDS and not following[0].word.isdigit():
        return index > 0 and "colon" in tokens[index - 1].kinds
    is_bare_list = all(token.kinds & _ENDS for token in tokens)
    # "The tumour is solid" is said at the microscope, and "the nodule is solid" is not.
    return is_bare_list or any(
        token.after or token.kinds & {*_SIGNS, "seen", "colon"} or token.kinds >= {"lump", "topic"}
        for token in tokens
    )


def _is_listed(tokens: Sequence[Token], index: int) -> bool:
    """Whether a comma or "and" joins it to a pattern that is no mere adjective."""
    for side in (tokens[max(0, index - 6) : index][::-1], tokens[index + 1 : index + 7]):
        for token in side:
            if token.is_pattern and "term" in token.kinds:
                return True
            if not token.kinds & {"pattern", "comma", "and"}:
                break
    return False


def _host(tokens: Sequence[Token], index: int, tumours: Mapping[int, Mention]) -> Mention | None:
    """The tumour whose name the pattern begins, or else the one before it."""
    before = max((each for each in tumours if each < index), default=None)
    after = min((each for each in tumours if each > index), default=None)
    if after is not None:
        apart = {"stop", "cue"} if before is None else PAUSES | {"link", "cue"}
        if not any(token.kinds & apart for token in tokens[index + 1 : after]):
            return tumours[after]
    return None if before is None else tumours[before]


def _names_type(tokens: Sequence[Token], index: int) -> bool:
    """As in "acinar adenocarcinoma" and "solid type", but not "with solid type growth"."""
    before = tokens[max(0, index - 4) : index]
    if any(token.word == "with" or "minor" in token.kinds for token in before):
        return False
    return any(token.kinds & {"malignant", "type"} for token in tokens[index + 1 : index + 2])


def _predominant(tokens: Sequence[Token]) -> dict[int, Token]:
    """The position of each pattern that is called predominant, and the word that says so."""
    found: dict[int, Token] = {}
    for cue, token in enumerate(tokens):
        if "predominant" in token.kinds:
            before = _listed(tokens, range(cue - 1, -1, -1), _LEAD_OUT)
            after = _listed(tokens, range(cue + 1, len(tokens)), _LEAD_IN)
            is_adverb = token.word.endswith("ly")
            found |= dict.fromkeys((after or before) if is_adverb else (before or after), token)
    return found


def _listed(tokens: Sequence[Token], positions: range, between: frozenset[str]) -> list[int]:
    """The first pattern in a direction, and any that "and" joins to it."""
    found: list[int] = []
    for position in positions:
        if tokens[position].names_pattern:
            found.append(position)
        elif not tokens[position].kinds & ({"and"} if found else between):
            break
    return found
