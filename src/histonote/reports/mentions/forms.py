"""The habits of forms: tick boxes, printed menus, and answers."""

import itertools
from collections.abc import Sequence

from histonote.reports.wording.spelling import UNTICKED
from histonote.reports.wording.tokens import PAUSES, Token


def is_single_choice(tokens: Sequence[Token], earlier: bool) -> bool:
    """Whether a form asks for the predominant pattern, here or in the `earlier` lines of a list."""
    if any("predominant" in token.kinds for token in tokens):
        return True
    marks = {kind for token in tokens for kind in token.kinds & {"box", "colon"}} if earlier else ()
    return marks == {"box"}


def unchosen(tokens: Sequence[Token], single_choice: bool) -> dict[int, str]:
    """The positions of options that a form prints and nobody chose, each with its rule."""
    boxes = [index for index, token in enumerate(tokens) if "box" in token.kinds]
    found = dict.fromkeys(_menu(tokens), "menu")
    if not boxes:
        return found
    first = boxes[0]
    opens = first == 0 or bool(tokens[first - 1].kinds & {"colon", "dash"})
    leading = boxes[-1] < len(tokens) - 1 and (opens or not any(t.finding for t in tokens[:first]))
    # An empty box denies a pattern, unless the form asks for one type or the predominant one.
    single = single_choice or any(token.is_tumour for token in tokens)
    empty = "menu" if single else "unticked"
    edges = [*boxes, len(tokens)] if leading else [-1, *boxes]
    for left, right in itertools.pairwise(edges):
        if tokens[left if leading else right].word == UNTICKED:
            blank = not leading and "colon" in tokens[right - 1].kinds
            found |= dict.fromkeys(range(left + 1, right), "unanswered" if blank else empty)
    return found | dict.fromkeys(boxes, "box")


def _menu(tokens: Sequence[Token]) -> range:
    """The choices or prompt in a field's name: "Pattern (acinar / solid): ...", "(if any): ..."."""
    for close, (token, following) in enumerate(itertools.pairwise(tokens[:-1])):
        if "close" in token.kinds and "colon" in following.kinds:
            start = max((at for at in range(close) if "open" in tokens[at].kinds), default=close)
            answer = tokens[close + 2]
            is_menu = sum(bool(each.finding) for each in tokens[start:close]) > 1
            if (is_menu and not answer.after) or tokens[start + 1].word == "if":
                return range(start, close + 1)
    return range(0)


def settle_answers(tokens: Sequence[Token]) -> None:
    """Make "no" point backwards alone where it answers a field, and "?" a colon before it."""
    for index in range(1, len(tokens)):
        token, last = tokens[index], tokens[index - 1]
        if last.word == "?" and (token.after or "seen" in token.kinds):
            last.kinds, last.before, last.after = frozenset({"colon"}), "", ""
        if token.before and token.after and "versus" not in token.kinds:
            following = tokens[index + 1 : index + 5]
            rest = [each for each in following if not each.kinds & {"noun", "filler"}]
            next_field = len(rest) > 1 and (
                rest[1].kinds & {"colon", "dash"} or rest[1].word in ("yes", "no")
            )
            asked = last.kinds & {"colon", "dash"} or last.is_pattern
            ends = not following or following[0].kinds & PAUSES
            if ends or (asked and next_field and token.word != "?"):
                token.before = ""


def is_blank_field(tokens: Sequence[Token], index: int) -> bool:
    """A name with a colon, and then nothing, or the next field's name."""
    rest = [token for token in tokens[index + 1 : index + 6] if "noun" not in token.kinds]
    starts_field = index == 0 or tokens[index - 1].kinds & {"colon", "dash"}
    if not starts_field or not rest:
        return False
    if len(rest) == 1:
        return bool(rest[0].kinds & {"colon", "dash"})
    if "colon" not in rest[0].kinds:
        return False
    is_answer = rest[1].kinds & {"seen", "cue", "minor", "predominant"} or rest[1].word.isdigit()
    return not is_answer and any("colon" in token.kinds for token in rest[2:3])
