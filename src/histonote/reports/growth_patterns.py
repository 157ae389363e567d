"""What a sentence says about growth patterns and their percentages."""

import itertools
from collections.abc import Mapping, Sequence

from histonote.reports import forms
from histonote.reports.kinds import Kind, Rule
from histonote.reports.mention import Mention, Percentage
from histonote.reports.tokenize import SEPARATORS, Token

_TENS = "ten twenty thirty forty fifty sixty seventy eighty ninety hundred"
_NUMBERS = {"zero": 0, "five": 5, "fifteen": 15} | {
    word: 10 * number for number, word in enumerate(_TENS.split(), start=1)
}
# What may stand between a pattern and its percentage.
_BETWEEN = (
    frozenset(
        (
            Kind.PATTERN_NOUN,
            Kind.FILLER,
            Kind.IGNORED,
            Kind.MALIGNANT,
            Kind.MASS,
            Kind.DETERMINER,
            Kind.PREPOSITION,
        )
    )
    | {
        Kind.APPROXIMATE,
        Kind.BOUND,
        Kind.PREDOMINANT,
        Kind.MINOR,
        Kind.PERCENT,
        Kind.AFFIRMATIVE,
        Kind.COPULA,
        Kind.VERB,
    }
    | {Kind.COLON, Kind.DASH, Kind.OPEN, Kind.CLOSE}
)

_Percentages = dict[tuple[int, int], Percentage]
"""Percentages, by the positions of their first and last tokens."""


def find_percentages(tokens: Sequence[Token]) -> dict[int, Percentage]:
    """The percentage of each pattern that has one, by the pattern's position."""
    figures = _figures(tokens) or _figures_of_table(tokens)
    if not figures:
        return {}
    figures |= _remainder(tokens, figures)
    patterns = [index for index, token in enumerate(tokens) if token.names_pattern]
    ways = (_for_each, _in_turn, _side_by_side)
    return next(filter(None, (way(tokens, patterns, figures) for way in ways)), {})


def _remainder(tokens: Sequence[Token], figures: _Percentages) -> _Percentages:
    """As in "70% acinar, and the rest solid"."""
    left_over = 100 - sum(share.percent for share in figures.values())
    if left_over <= 0 or not all(share.exact for share in figures.values()):
        return {}
    return {
        (index, index): Percentage(left_over, True, token.start, token.end)
        for index, token in enumerate(tokens)
        if Kind.REMAINDER in token.kinds
    }


def _for_each(
    tokens: Sequence[Token], patterns: list[int], figures: _Percentages
) -> dict[int, Percentage]:
    """One figure for all, as in "solid and papillary (50% each)"."""
    [(first, last), *others] = figures
    following = [token.word for token in tokens[last + 1 : last + 2]]
    if others or following != ["each"] or not patterns or patterns[-1] > first:
        return {}
    share = figures[first, last]
    return dict.fromkeys(patterns, share) if share.percent * len(patterns) == 100 else {}


def _in_turn(
    tokens: Sequence[Token], patterns: list[int], figures: _Percentages
) -> dict[int, Percentage]:
    """All the patterns and then all the figures, as in "acinar and solid (60% and 40%)"."""
    first = min(figures)[0]
    if not 1 < len(figures) <= len(patterns) or patterns[-1] >= first:
        return {}
    if not _is_plain_gap(tokens[patterns[-1] + 1 : first]):
        return {}
    return dict(zip(patterns[-len(figures) :], figures.values(), strict=True))


def _side_by_side(
    tokens: Sequence[Token], patterns: list[int], figures: _Percentages
) -> dict[int, Percentage]:
    """Each figure beside its pattern: "60% acinar, 40% solid", or "acinar 60%, solid 40%"."""
    leading: dict[int, Percentage] = {}
    trailing: dict[int, Percentage] = {}
    for (first, last), share in figures.items():
        before = max((each for each in patterns if each < first), default=None)
        after = min((each for each in patterns if each > last), default=None)
        closed = any(Kind.CLOSE in token.kinds for token in tokens[last + 1 : last + 2])
        closed &= not any(Kind.COPULA in token.kinds for token in tokens[last + 2 : last + 3])
        leads = after is not None and not closed and _is_plain_gap(tokens[last + 1 : after])
        if after is not None and leads:
            leading[after] = share
        if before is not None and _is_plain_gap(tokens[before + 1 : first], comma=not leads):
            trailing[before] = share
    # A list keeps to one order, and a figure that this order leaves over takes the other.
    usual, other = (leading, trailing) if len(leading) >= len(trailing) else (trailing, leading)
    return {at: share for at, share in other.items() if share not in usual.values()} | usual


def _is_plain_gap(gap: Sequence[Token], comma: bool = False) -> bool:
    return all(token.kinds & _BETWEEN or (comma and Kind.COMMA in token.kinds) for token in gap)


def _figures(tokens: Sequence[Token]) -> _Percentages:
    figures: _Percentages = {}
    for sign, token in enumerate(tokens):
        if Kind.PERCENT not in token.kinds or _counts_cells(tokens[sign + 1 : sign + 8]):
            continue
        first = sign
        while first and _number(tokens[first - 1]) is not None and sign - first < 2:
            first -= 1
        if first < sign:
            figures |= _figures_before(tokens, first) | _figure(tokens, first, sign)
        else:
            figures |= _figures_after(tokens, sign)
    return figures


def _counts_cells(following: Sequence[Token]) -> bool:
    """As in "90% of the tumour cells are positive"."""
    for token in following:
        if token.kinds & SEPARATORS or token.names_pattern:
            break
        if Kind.STAINING in token.kinds:
            return following[0].word == "of"
    return False


def _figure(tokens: Sequence[Token], first: int, sign: int) -> _Percentages:
    """The number before a percent sign. A range or a bound, such as "<5%", is not exact."""
    values = [_number(each) or 0.0 for each in tokens[first:sign]]
    spelt = tokens[first].word in _NUMBERS  # "twenty five"
    ranged = first > 1 and tokens[first - 1].word in ("to", "-") and _number(tokens[first - 2])
    first -= 2 if ranged else 0
    bounded = first > 0 and Kind.BOUND in tokens[first - 1].kinds
    exact = not bounded and not ranged and (spelt or len(values) == 1)
    percent = sum(values) if spelt else values[-1]
    return {(first, sign): Percentage(percent, exact, tokens[first].start, tokens[sign].end)}


def _figures_before(tokens: Sequence[Token], last: int) -> _Percentages:
    """The figures that share a percent sign with the figure at `last`, as in "50/30/20%"."""
    figures = {}
    for index in range(last - 2, -1, -2):
        token = tokens[index]
        if tokens[index + 1].word not in ("/", "and") or (percent := _number(token)) is None:
            break
        figures[index, index] = Percentage(percent, True, token.start, token.end)
    return dict(reversed(figures.items()))


def _figures_after(tokens: Sequence[Token], sign: int) -> _Percentages:
    """Figures whose sign is in a field's name: "Acinar (%): 60", "Percent: acinar 80, solid 20"."""
    figures = {}
    for index in range(sign + 1, len(tokens)):
        token, last = tokens[index], tokens[index - 1]
        if Kind.PERCENT in token.kinds:
            break
        bare = all(
            each.kinds & SEPARATORS or each.finding for each in tokens[index + 1 : index + 2]
        )
        answers = last.is_pattern or last.kinds & {Kind.COLON, Kind.CLOSE, Kind.DASH}
        if bare and answers and (percent := _number(token)) is not None:
            figures[index, index] = Percentage(percent, True, token.start, token.end)
    return figures


def _figures_of_table(tokens: Sequence[Token]) -> _Percentages:
    """A row such as "Acinar 55", whose sign is in the header. Patterns are given in steps of 5."""
    return {at: each for at, each in _figures_after(tokens, 0).items() if not each.percent % 5}


def _number(token: Token) -> float | None:
    word = token.word.replace(",", ".").replace("o", "0") if token.word[0].isdigit() else token.word
    if len(word) <= 6 and word.isascii() and word.replace(".", "", 1).isdigit():
        return float(word) if float(word) <= 100 else None
    return _NUMBERS.get(word)


_MENU_PATTERNS = 5
_NEW_STATEMENT = frozenset((Kind.CLAUSE_END, Kind.AND, Kind.COLON, Kind.MALIGNANT))
_PATTERN_CUES = frozenset((Kind.PATTERN_NOUN, Kind.PREDOMINANT, Kind.PERCENT, Kind.MALIGNANT))
_ENDS = SEPARATORS | {
    Kind.PREPOSITION,
    Kind.COPULA,
    Kind.AFFIRMATIVE,
    Kind.CUE,
    Kind.BOUND,
    Kind.VERB,
    Kind.TERM,
    Kind.QUALIFIER,
}
# What can stand between a pattern and the "predominant" after it, and the one before it.
_LEAD_OUT = frozenset((Kind.PATTERN_NOUN, Kind.COPULA, Kind.OPEN, Kind.DETERMINER))
_LEAD_IN = frozenset(
    (
        Kind.PATTERN_NOUN,
        Kind.COPULA,
        Kind.COLON,
        Kind.DASH,
        Kind.FILLER,
        Kind.OF,
        Kind.DETERMINER,
        Kind.VERB,
        Kind.IGNORED,
        Kind.CUE_SUBJECT,
    )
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
    shares, main = find_percentages(tokens), _predominant(tokens)
    # A sentence that lists five patterns and says nothing of any is a form's or a method's.
    listed = {token.finding for token in tokens if token.is_pattern and token.finding}
    is_menu = len(listed) >= _MENU_PATTERNS and not (shares or main or tumours)
    for index, mention in mentions.items():
        mention.percentage = shares.get(index)
        mention.predominant = index in main and not (mention.secondary_site and not tumours)
        if tokens[index].is_pattern:
            mention.parent_tumour = _parent_tumour(tokens, index, tumours) or earlier_tumour
            mention.names_type = _names_type(tokens, index)
            if mention.rule == Rule.STATED and (basis := mention.percentage or main.get(index)):
                mention.cue = basis.start, basis.end
            mention.rule = _rule(tokens, index, mention)
            if is_menu and mention.rule == Rule.STATED and not _is_affirmed(tokens):
                mention.rule = Rule.MENU


def _is_affirmed(tokens: Sequence[Token]) -> bool:
    return any(token.kinds & {Kind.AFFIRMATIVE, Kind.VERB, Kind.MASS} for token in tokens)


def _rule(tokens: Sequence[Token], index: int, mention: Mention) -> Rule:
    if mention.rule not in (Rule.STATED, Rule.NEGATED):
        return mention.rule
    if _describes_air_spaces(tokens, index) and not mention.percentage:
        return Rule.NOT_A_PATTERN
    if mention.percentage:
        return (
            Rule.NEGATED
            if mention.percentage.exact and not mention.percentage.percent
            else mention.rule
        )
    if mention.predominant:  # that it is not the main pattern leaves it open
        return Rule.STATED if mention.rule == Rule.STATED else Rule.GENERAL
    if Kind.QUALIFIER in tokens[index].kinds and not _is_growth(tokens, index):
        return Rule.NOT_A_PATTERN
    return Rule.UNANSWERED if forms.is_blank_field(tokens, index) else mention.rule


def _describes_air_spaces(tokens: Sequence[Token], index: int) -> bool:
    """As in "STAS: present, as solid nests", and "micropapillary STAS"."""
    following = [
        each
        for each in tokens[index + 1 : index + 5]
        if not each.kinds & {Kind.PATTERN_NOUN, Kind.OF}
    ]
    if (
        following
        and Kind.AIR_SPACES in following[0].kinds
        and not any(Kind.COLON in each.kinds for each in following[1:2])
    ):
        return True
    rest = tokens[index + 1 :]
    if rest and rest[0].word in ("clusters", "nests", "tufts"):  # "solid nests float ... (STAS)"
        clause = itertools.takewhile(lambda each: not each.kinds & _NEW_STATEMENT, rest)
        if any(Kind.AIR_SPACES in each.kinds for each in clause):
            return True
    colons = 0
    for token in reversed(tokens[:index]):
        if Kind.AIR_SPACES in token.kinds:
            return True
        colons += Kind.COLON in token.kinds
        if (
            colons > 1
            or token.is_tumour
            or token.kinds & {Kind.CLAUSE_END, Kind.OTHER_PATTERNS, Kind.PERCENT}
        ):
            break
    return False


def _is_growth(tokens: Sequence[Token], index: int) -> bool:
    """False where the adjective belongs to some other noun, as in "solid grey mass"."""
    if _is_listed(tokens, index):
        return True
    following, others = tokens[index + 1 : index + 12], 0
    for token in following:
        if token.kinds & _PATTERN_CUES:
            return True
        if Kind.MASS in token.kinds and not (others and Kind.AND in following[0].kinds):
            return False
        if (
            token.kinds & {Kind.PREPOSITION, Kind.COPULA, Kind.VERB, Kind.CLAUSE_END, Kind.COLON}
            or others > 3
        ):
            break
        others += not token.finding and not token.kinds & SEPARATORS
    if following and not following[0].kinds & _ENDS and not following[0].word.isdigit():
        return index > 0 and Kind.COLON in tokens[index - 1].kinds
    is_bare_list = all(token.kinds & _ENDS for token in tokens)
    # "The tumour is solid" is said at the microscope, and "the nodule is solid" is not.
    return is_bare_list or any(
        token.after
        or token.kinds & {*_PATTERN_CUES, Kind.AFFIRMATIVE, Kind.COLON}
        or token.kinds >= {Kind.MASS, Kind.CUE_SUBJECT}
        for token in tokens
    )


def _is_listed(tokens: Sequence[Token], index: int) -> bool:
    """Whether a comma or "and" joins it to a pattern that is no mere adjective."""
    for side in (tokens[max(0, index - 6) : index][::-1], tokens[index + 1 : index + 7]):
        for token in side:
            if token.is_pattern and Kind.TERM in token.kinds:
                return True
            if not token.kinds & {Kind.PATTERN, Kind.COMMA, Kind.AND}:
                break
    return False


def _parent_tumour(
    tokens: Sequence[Token], index: int, tumours: Mapping[int, Mention]
) -> Mention | None:
    """The tumour whose name the pattern begins, or else the one before it."""
    before = max((each for each in tumours if each < index), default=None)
    after = min((each for each in tumours if each > index), default=None)
    if after is not None:
        apart = (
            {Kind.CLAUSE_END, Kind.CUE}
            if before is None
            else SEPARATORS | {Kind.PREPOSITION, Kind.CUE}
        )
        if not any(token.kinds & apart for token in tokens[index + 1 : after]):
            return tumours[after]
    return None if before is None else tumours[before]


def _names_type(tokens: Sequence[Token], index: int) -> bool:
    """As in "acinar adenocarcinoma" and "solid type", but not "with solid type growth"."""
    before = tokens[max(0, index - 4) : index]
    if any(token.word == "with" or token.kinds & {Kind.MINOR, Kind.PATTERN} for token in before):
        return False
    if any(
        token.is_pattern
        for token in tokens[index + 2 : index + 4]
        if Kind.TYPE in tokens[index + 1].kinds
    ):
        return False
    return any(token.kinds & {Kind.MALIGNANT, Kind.TYPE} for token in tokens[index + 1 : index + 2])


def _predominant(tokens: Sequence[Token]) -> dict[int, Token]:
    """The position of each pattern that is called predominant, and the word that says so."""
    found: dict[int, Token] = {}
    for cue, token in enumerate(tokens):
        if Kind.PREDOMINANT in token.kinds:
            before = _listed(tokens, range(cue - 1, -1, -1), _LEAD_OUT)
            after = _listed(tokens, range(cue + 1, len(tokens)), _LEAD_IN)
            is_adverb = token.word.endswith("ly")
            found |= dict.fromkeys((after or before) if is_adverb else (before or after), token)
    return found


def _listed(tokens: Sequence[Token], positions: range, between: frozenset[Kind]) -> list[int]:
    """The first pattern in a direction, and any that "and" joins to it."""
    found: list[int] = []
    for position in positions:
        if tokens[position].names_pattern:
            found.append(position)
        elif not tokens[position].kinds & ({Kind.AND} if found else between):
            break
    return found
