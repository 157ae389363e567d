"""The conventions of synoptic forms: tick boxes, prompts, field names and definitions."""

import itertools
from collections.abc import Sequence

from histonote.reports.context import MAX_REACH
from histonote.reports.kinds import Kind, Rule
from histonote.reports.lexicon import UNTICKED
from histonote.reports.tokenize import SEPARATORS, Token


def unchosen(tokens: Sequence[Token], single_choice: bool) -> dict[int, Rule]:
    """The positions of options that a form prints and nobody chose, each with its rule."""
    boxes = [index for index, token in enumerate(tokens) if Kind.BOX in token.kinds]
    found = dict.fromkeys(_menu(tokens), Rule.MENU)
    if not boxes:
        return found
    first = boxes[0]
    opens = first == 0 or bool(tokens[first - 1].kinds & {Kind.COLON, Kind.DASH})
    leading = boxes[-1] < len(tokens) - 1 and (opens or not any(t.finding for t in tokens[:first]))
    # An empty box denies a pattern, unless the form asks for one type or the predominant one.
    single = single_choice or any(token.is_tumour for token in tokens)
    empty = Rule.MENU if single else Rule.UNTICKED
    edges = [*boxes, len(tokens)] if leading else [-1, *boxes]
    for left, right in itertools.pairwise(edges):
        if tokens[left if leading else right].word == UNTICKED:
            blank = not leading and Kind.COLON in tokens[right - 1].kinds
            found |= dict.fromkeys(range(left + 1, right), Rule.UNANSWERED if blank else empty)
    return found | dict.fromkeys(boxes, Rule.BOX)


def _menu(tokens: Sequence[Token]) -> range:
    """The choices or prompt in a field's name: "Pattern (acinar / solid): ...", "(if any): ..."."""
    for start, (token, following) in enumerate(itertools.pairwise(tokens)):
        if Kind.OPEN in token.kinds and Kind.PROMPT in following.kinds:
            closes = (at for at in range(start, len(tokens)) if Kind.CLOSE in tokens[at].kinds)
            return range(start, next(closes, start - 1) + 1)
    for close, (token, following) in enumerate(itertools.pairwise(tokens[:-1])):
        if Kind.CLOSE in token.kinds and Kind.COLON in following.kinds:
            start = max((at for at in range(close) if Kind.OPEN in tokens[at].kinds), default=close)
            answer = tokens[close + 2]
            is_menu = sum(bool(each.finding) for each in tokens[start:close]) > 1
            if (is_menu and not answer.after) or tokens[start + 1].word == "if":
                return range(start, close + 1)
    return range(0)


def resolve_answers(tokens: Sequence[Token]) -> None:
    """Where "no" answers a form's field, keep it from negating the next field too."""
    for index in range(1, len(tokens)):
        token, last = tokens[index], tokens[index - 1]
        if last.word == "?" and (token.after or Kind.AFFIRMATIVE in token.kinds):
            last.kinds, last.before, last.after = frozenset({Kind.COLON}), None, None
        if token.before and token.after and Kind.VERSUS not in token.kinds:
            following = tokens[index + 1 : index + 5]
            rest = [each for each in following if not each.kinds & {Kind.PATTERN_NOUN, Kind.FILLER}]
            next_field = len(rest) > 1 and (
                rest[1].kinds & {Kind.COLON, Kind.DASH} or rest[1].word in ("yes", "no")
            )
            asked = last.kinds & {Kind.COLON, Kind.DASH} or last.is_pattern
            ends = not following or following[0].kinds & SEPARATORS
            if ends or (asked and next_field and token.word != "?"):
                token.before = None


def is_blank_field(tokens: Sequence[Token], index: int) -> bool:
    """A name with a colon, and then nothing, or the next field's name."""
    rest = [
        token for token in tokens[index + 1 : index + 6] if Kind.PATTERN_NOUN not in token.kinds
    ]
    starts_field = index == 0 or tokens[index - 1].kinds & {Kind.COLON, Kind.DASH}
    if not starts_field or not rest:
        return False
    if len(rest) == 1:
        return bool(rest[0].kinds & {Kind.COLON, Kind.DASH})
    if Kind.COLON not in rest[0].kinds:
        return False
    is_answer = (
        rest[1].kinds & {Kind.AFFIRMATIVE, Kind.CUE, Kind.MINOR, Kind.PREDOMINANT}
        or rest[1].word.isdigit()
    )
    return not is_answer and any(Kind.COLON in token.kinds for token in rest[2:3])


def is_in_field_name(tokens: Sequence[Token], index: int) -> bool:
    """As in "size, with the lepidic component: 2 cm"."""
    for token in reversed(tokens[max(0, index - MAX_REACH) : index]):
        if token.kinds & {Kind.COLON, Kind.CLAUSE_END} and token.word != "only":
            return False
        if Kind.MEASURE in token.kinds:
            break
        if token.word in ("cm", "mm"):
            return False
    else:
        return False
    for token, following in itertools.pairwise(tokens[index : index + MAX_REACH]):
        if Kind.COLON in token.kinds:
            is_figure = following.word[0].isdigit() and not any(
                Kind.PERCENT in each.kinds for each in tokens[index:]
            )
            return is_figure or following.after == Rule.UNANSWERED or following.word == "greatest"
    return False


def is_in_definition(tokens: Sequence[Token], index: int) -> bool:
    """As in "pT1mi: minimally invasive adenocarcinoma with a predominantly lepidic ..."."""
    return any(
        Kind.STAGE in token.kinds and Kind.COLON in tokens[at + 1].kinds and len(tokens) > at + 10
        for at, token in enumerate(tokens[:index])
    )


def is_remark_on_specimen(tokens: Sequence[Token], index: int) -> bool:
    """As in "lung, biopsy (sent as adenocarcinoma): ...", where the diagnosis follows."""
    opened = [at for at in range(index) if tokens[at].kinds & {Kind.OPEN, Kind.CLOSE}]
    if not opened or Kind.OPEN not in tokens[opened[-1]].kinds:
        return False
    name = tokens[: opened[-1]]
    if any(each.finding or Kind.COLON in each.kinds for each in name):
        return False
    closes = (at for at in range(index, len(tokens) - 2) if Kind.CLOSE in tokens[at].kinds)
    close = next(closes, None)
    is_specimen = any(each.kinds & {Kind.PROCEDURE, Kind.ORGAN} for each in name)
    return is_specimen and close is not None and Kind.COLON in tokens[close + 1].kinds


def is_defined(tokens: Sequence[Token], index: int) -> bool:
    """A definition in brackets leaves what comes before it standing."""
    at = next(at for at, token in enumerate(tokens) if Kind.DEFINITION in token.kinds)
    return index > at or not any(Kind.OPEN in token.kinds for token in tokens[index:at])
