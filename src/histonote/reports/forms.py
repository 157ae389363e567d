"""The habits of forms: tick boxes, printed menus, answers and percentages."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

from histonote.reports.scope import PAUSES
from histonote.reports.sentences import Token
from histonote.reports.spelling import UNTICKED

_TENS = "ten twenty thirty forty fifty sixty seventy eighty ninety hundred"
_NUMBERS = {"zero": 0, "five": 5, "fifteen": 15} | {
    word: 10 * number for number, word in enumerate(_TENS.split(), start=1)
}
_BETWEEN = frozenset(
    {"noun", "filler", "about", "bound", "predominant", "minor", "seen", "copula", "verb"}
    | {"link", "definite", "colon", "dash", "open", "close", "percent", "plain"}
)


class Share(NamedTuple):
    """A pattern's percentage."""

    percent: float
    exact: bool
    start: int
    end: int


def unchosen(tokens: Sequence[Token]) -> dict[int, str]:
    """The positions of options that a form prints and nobody chose, each with its rule."""
    boxes = [index for index, token in enumerate(tokens) if "box" in token.kinds]
    found = dict.fromkeys(_menu(tokens), "menu")
    if not boxes:
        return found
    first = boxes[0]
    opens = first == 0 or bool(tokens[first - 1].kinds & {"colon", "dash"})
    leading = boxes[-1] < len(tokens) - 1 and (opens or not any(t.finding for t in tokens[:first]))
    edges = [*boxes, len(tokens)] if leading else [-1, *boxes]
    for left, right in itertools.pairwise(edges):
        if tokens[left if leading else right].word == UNTICKED:
            blank = not leading and "colon" in tokens[right - 1].kinds
            found |= dict.fromkeys(range(left + 1, right), "unanswered" if blank else "unticked")
    return found | dict.fromkeys(boxes, "box")


def _menu(tokens: Sequence[Token]) -> range:
    """The choices in a field's name: "Pattern (acinar / solid): ..."."""
    for close, (token, following) in enumerate(itertools.pairwise(tokens[:-1])):
        if "close" in token.kinds and "colon" in following.kinds:
            start = max((at for at in range(close) if "open" in tokens[at].kinds), default=close)
            answer = tokens[close + 2]
            if sum(bool(each.finding) for each in tokens[start:close]) > 1 and not answer.after:
                return range(start, close + 1)
    return range(0)


def settle_answers(tokens: Sequence[Token]) -> None:
    """Make "no" point backwards alone where it answers a field, and "?" a colon before it."""
    for index in range(1, len(tokens)):
        token, last, following = tokens[index], tokens[index - 1], tokens[index + 1 : index + 5]
        if last.word == "?" and (token.after or "seen" in token.kinds):
            last.kinds, last.before, last.after = frozenset({"colon"}), "", ""
        if token.before and token.after and token.word not in ("versus", "vs"):
            rest = [each for each in following if not each.kinds & {"noun", "filler"}]
            next_field = len(rest) > 1 and (
                rest[1].kinds & {"colon", "dash"} or rest[1].word in ("yes", "no")
            )
            asked = last.kinds & {"colon", "dash"} or last.is_pattern
            ends = not following or following[0].kinds & PAUSES
            if ends or (asked and next_field and token.word != "?"):
                token.before = ""


def shares(tokens: Sequence[Token]) -> dict[int, Share]:
    """The percentage of each pattern that has one, by the pattern's position."""
    patterns = [index for index, token in enumerate(tokens) if _takes_share(token)]
    figures = _figures(tokens)
    if figures and all(share.exact for share in figures.values()):
        left_over = 100 - sum(share.percent for share in figures.values())
        for index, token in enumerate(tokens):
            if "rest" in token.kinds and left_over > 0:
                figures[index, index] = Share(left_over, True, token.start, token.end)
    if len(figures) > 1 and len(patterns) >= len(figures) and patterns[-1] < min(figures)[0]:
        listed = patterns[-len(figures) :]  # "acinar and solid (60% and 40%)"
        if _is_plain_gap(tokens[listed[-1] + 1 : min(figures)[0]]):
            return dict(zip(listed, figures.values(), strict=True))
    left: dict[int, Share] = {}
    right: dict[int, Share] = {}
    for (first, last), share in figures.items():
        before = max((each for each in patterns if each < first), default=None)
        after = min((each for each in patterns if each > last), default=None)
        if before is not None and _is_plain_gap(tokens[before + 1 : first], comma=after is None):
            left[before] = share
        closed = any("close" in token.kinds for token in tokens[last + 1 : last + 2])
        if after is not None and not closed and _is_plain_gap(tokens[last + 1 : after]):
            right[after] = share
    # A list keeps to one order, and a figure that this order leaves over takes the other.
    usual, other = (right, left) if len(right) >= len(left) else (left, right)
    return {at: share for at, share in other.items() if share not in usual.values()} | usual


def _takes_share(token: Token) -> bool:
    finding = token.finding
    return token.is_pattern or (finding is not None and len(finding.present) > 1)


def _is_plain_gap(gap: Sequence[Token], comma: bool = False) -> bool:
    return all(
        token.kinds & _BETWEEN
        or token.is_tumour
        or token.word in ("tumor", "tumour")
        or (comma and "comma" in token.kinds)
        for token in gap
    )


def _figures(tokens: Sequence[Token]) -> dict[tuple[int, int], Share]:
    """Each percentage, by the positions of its first and last tokens."""
    figures = {}
    for index, token in enumerate(tokens):
        if "percent" not in token.kinds:
            continue
        first = index
        while first and _number(tokens[first - 1]) is not None and index - first < 2:
            first -= 1
        values = [_number(each) or 0.0 for each in tokens[first:index]]
        if values:
            figures |= _figures_before(tokens, first)
            spelt = tokens[first].word in _NUMBERS
            ranged = first > 1 and tokens[first - 1].word in ("to", "-")
            if ranged := ranged and _number(tokens[first - 2]) is not None:
                first -= 2
            bounded = first > 0 and "bound" in tokens[first - 1].kinds
            exact = not bounded and not ranged and (spelt or len(values) == 1)
            percent = sum(values) if spelt else values[-1]
            figures[first, index] = Share(percent, exact, tokens[first].start, token.end)
        else:
            figures |= _figures_after(tokens, index)
    return figures


def _figures_before(tokens: Sequence[Token], last: int) -> dict[tuple[int, int], Share]:
    """Those that share a sign with the figure at `last`, as in "50/30/20%"."""
    figures = {}
    for index in range(last - 2, -1, -2):
        token = tokens[index]
        if tokens[index + 1].word not in ("/", "and") or (percent := _number(token)) is None:
            break
        figures[index, index] = Share(percent, True, token.start, token.end)
    return dict(reversed(figures.items()))


def _figures_after(tokens: Sequence[Token], sign: int) -> dict[tuple[int, int], Share]:
    """Those whose sign is in a field's name: "Acinar (%): 60", "Percent: acinar 80, solid 20"."""
    figures = {}
    for index in range(sign + 1, len(tokens)):
        token, last = tokens[index], tokens[index - 1]
        if "percent" in token.kinds:
            break
        bare = all(each.kinds & PAUSES or each.finding for each in tokens[index + 1 : index + 2])
        answers = last.is_pattern or last.kinds & {"colon", "close", "dash"}
        if bare and answers and (percent := _number(token)) is not None:
            figures[index, index] = Share(percent, True, token.start, token.end)
    return figures


def _number(token: Token) -> float | None:
    word = token.word.replace(",", ".").replace("o", "0") if token.word[0].isdigit() else token.word
    if len(word) <= 6 and word.isascii() and word.replace(".", "", 1).isdigit():
        return float(word) if float(word) <= 100 else None
    return _NUMBERS.get(word)
