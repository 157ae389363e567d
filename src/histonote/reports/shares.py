"""Percentages in a sentence, however they are written, and the patterns that they belong to."""

from collections.abc import Sequence

from histonote.reports.mention import Share
from histonote.reports.sentences import PAUSES, Token

_TENS = "ten twenty thirty forty fifty sixty seventy eighty ninety hundred"
_NUMBERS = {"zero": 0, "five": 5, "fifteen": 15} | {
    word: 10 * number for number, word in enumerate(_TENS.split(), start=1)
}
_BETWEEN = frozenset(
    {"noun", "filler", "about", "bound", "predominant", "minor", "seen", "copula", "verb"}
    | {
        "link",
        "definite",
        "colon",
        "dash",
        "open",
        "close",
        "percent",
        "plain",
        "malignant",
        "lump",
    }
)


def find_shares(tokens: Sequence[Token]) -> dict[int, Share]:
    """The percentage of each pattern that has one, by the pattern's position."""
    patterns = [index for index, token in enumerate(tokens) if token.names_pattern]
    figures = _figures(tokens) or _figures_of_table(tokens)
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
        closed = any("close" in token.kinds for token in tokens[last + 1 : last + 2])
        leads = not closed and _is_plain_gap(tokens[last + 1 : after])
        if after is not None and leads:
            right[after] = share
        if before is not None and _is_plain_gap(
            tokens[before + 1 : first], comma=after is None or not leads
        ):
            left[before] = share
    # A list keeps to one order, and a figure that this order leaves over takes the other.
    usual, other = (right, left) if len(right) >= len(left) else (left, right)
    return {at: share for at, share in other.items() if share not in usual.values()} | usual


def _is_plain_gap(gap: Sequence[Token], comma: bool = False) -> bool:
    return all(token.kinds & _BETWEEN or (comma and "comma" in token.kinds) for token in gap)


def _figures(tokens: Sequence[Token]) -> dict[tuple[int, int], Share]:
    """Each percentage, by the positions of its first and last tokens."""
    figures: dict[tuple[int, int], Share] = {}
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
            ranged = (
                first > 1 and tokens[first - 1].word in ("to", "-") and _number(tokens[first - 2])
            )
            first -= 2 if ranged else 0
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


def _figures_of_table(tokens: Sequence[Token]) -> dict[tuple[int, int], Share]:
    """A row such as "Acinar 55", whose sign is in the header. Patterns are given in steps of 5."""
    return {at: each for at, each in _figures_after(tokens, 0).items() if not each.percent % 5}


def _number(token: Token) -> float | None:
    word = token.word.replace(",", ".").replace("o", "0") if token.word[0].isdigit() else token.word
    if len(word) <= 6 and word.isascii() and word.replace(".", "", 1).isdigit():
        return float(word) if float(word) <= 100 else None
    return _NUMBERS.get(word)
