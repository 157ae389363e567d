"""Whether a mention is negated, hedged, or an unticked choice on a form."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

from histonote.reports.kinds import Kind, Rule
from histonote.reports.lexicon import UNTICKED
from histonote.reports.tokenize import SEPARATORS, Token, alike

_SCOPE_ENDS = frozenset((Kind.CLAUSE_END, Kind.COLON, Kind.DASH, Kind.BOX))
_VERBS = frozenset((Kind.COPULA, Kind.VERB, Kind.AFFIRMATIVE))
# Words that a cue reaches over, as they only describe its mention.
MODIFIERS = frozenset(
    (
        Kind.FILLER,
        Kind.PATTERN_NOUN,
        Kind.MINOR,
        Kind.ORGAN,
        Kind.OTHER_ORGAN,
        Kind.METASTATIC,
        Kind.IGNORED,
    )
)
_UNCOUNTED = MODIFIERS | _VERBS | {Kind.DETERMINER}
# These cues apply to a whole clause. The others belong to one noun phrase or list.
CLAUSE_RULES = (Rule.HISTORY, Rule.FROZEN, Rule.SUPERSEDED, Rule.AMENDED)
# Where one cue reaches another, the outer of these pairs gives the rule.
_OUTRANKS = {
    (Rule.AFFIRMED, Rule.HISTORY),
    (Rule.HISTORY, Rule.NEGATED),
    (Rule.NEGATED, Rule.HEDGED),
    *(
        (outer, Rule.AFFIRMED)
        for outer in (Rule.NEGATED, Rule.HEDGED, Rule.HISTORY, Rule.FROZEN, Rule.SUPERSEDED)
    ),
}
MAX_REACH, _MAX_ADJECTIVES = 30, 3


class Cue(NamedTuple):
    rule: Rule
    position: int


def cue_before(tokens: Sequence[Token], index: int) -> Cue | None:
    """The nearest cue that reaches the mention, unless one that reaches that cue outranks it."""
    found: Cue | None = None
    target = index
    for position in range(index - 1, max(-1, index - MAX_REACH), -1):
        rule = tokens[position].before
        if Kind.CLAUSE_END in tokens[position].kinds:
            break
        if not rule or (rule == Rule.GROSS and not may_be_gross(tokens, index)):
            continue
        may_win = found is None or _outranks(rule, found.rule, tokens[found.position])
        if may_win and _reaches(rule, tokens, position, target, tokens[index]):
            found, target = Cue(rule, position), position
    return found


def may_be_gross(tokens: Sequence[Token], index: int) -> bool:
    """Whether a pattern word could describe a lump, as "solid" can outside a tumour's name."""
    named = any(token.is_tumour for token in tokens[index + 1 : index + 2])
    return tokens[index].is_pattern and Kind.QUALIFIER in tokens[index].kinds and not named


def _outranks(outer: Rule, inner: Rule, inner_cue: Token) -> bool:
    """Compare "no features suspicious for", and "consistent with the known"."""
    return (outer, inner) in _OUTRANKS and Kind.DIFFERENTIAL not in inner_cue.kinds


def _reaches(rule: Rule, tokens: Sequence[Token], cue: int, target: int, mention: Token) -> bool:
    """Whether every word between a cue and its target leaves the cue's scope open."""
    if Kind.PREFIX in tokens[cue].kinds:
        return target == cue + 1
    if mention.is_tumour and _contrasts_patterns(tokens, cue, target):
        return False
    # Of the noun phrase so far: its unlisted words, and whether it has a subject for the cue.
    far, words, taken, depth = rule in (*CLAUSE_RULES, Rule.GROSS), 0, False, 0
    for position in range(cue + 1, target):
        token = tokens[position]
        kinds = token.kinds
        depth += (Kind.OPEN in kinds) - (Kind.CLOSE in kinds)
        if depth < 0 or not _passes(rule, tokens, cue, position, mention, bool(words or taken)):
            return False
        if kinds & SEPARATORS or kinds & {Kind.PREPOSITION, Kind.BRIDGE}:
            words, taken = 0, False
        elif Kind.CUE_SUBJECT in kinds or Kind.PROCEDURE in kinds or token.is_tumour:
            taken = True
        elif not token.finding and not kinds & _UNCOUNTED:
            words += 1
    return words <= 2 * _MAX_ADJECTIVES if far else not taken and words <= _MAX_ADJECTIVES


def _contrasts_patterns(tokens: Sequence[Token], cue: int, target: int) -> bool:
    """In "acinar rather than solid adenocarcinoma", the tumour itself is not denied."""
    if tokens[cue].word not in ("not", "rather", "instead") or target == cue + 1:
        return False
    before = [token for token in tokens[max(0, cue - 2) : cue] if Kind.COMMA not in token.kinds]
    between = [token for token in tokens[cue + 1 : target] if Kind.COMMA not in token.kinds]
    return bool(before) and all(token.is_pattern for token in (before[-1], *between))


def _passes(
    rule: Rule, tokens: Sequence[Token], cue: int, position: int, mention: Token, begun: bool
) -> bool:
    """Whether a cue's scope goes on past one token. `begun`: a noun phrase of its own has."""
    token, first = tokens[position], position == cue + 1
    introduces = first and not tokens[cue].after  # "negative for: ..."
    if token.kinds & _SCOPE_ENDS:
        return introduces
    if token.kinds & SEPARATORS:
        wide = Kind.DIFFERENTIAL in tokens[cue].kinds or (
            rule in CLAUSE_RULES and Kind.OPEN in token.kinds
        )
        return wide or introduces or _list_goes_on(rule, tokens, position, mention)
    if rule == Rule.GROSS:
        return not token.is_tumour
    if rule == Rule.HISTORY:
        return not (begun and Kind.CURRENT in token.kinds)
    if rule in CLAUSE_RULES:
        return rule != Rule.SUPERSEDED or first or token.word not in ("to", "as")
    if Kind.PREPOSITION in token.kinds:
        return _passes_link(rule, token, tokens[position - 1])
    if token.kinds & _VERBS or Kind.DETERMINER in token.kinds:
        return not begun and (first or rule != Rule.NEGATED)
    return True


def _passes_link(rule: Rule, link: Token, last: Token) -> bool:
    if last.before or Kind.OR in last.kinds:  # "no sign of this or of that"
        return True
    if link.word in ("of", "for") and last.kinds & {
        Kind.FILLER,
        Kind.PATTERN_NOUN,
    }:  # "no evidence of"
        return True
    if link.word in ("of", "for") and rule == Rule.NEGATED and not last.kinds:  # "no trace of"
        return True
    if rule in (Rule.HEDGED, Rule.AFFIRMED, Rule.NEGATED) and last.kinds & {
        Kind.METASTATIC,
        Kind.ORIGIN,
    }:
        return bool(link.kinds & {Kind.FROM, Kind.OF})
    return rule == Rule.HEDGED and Kind.FROM in link.kinds and last.finding is not None


def _list_goes_on(rule: Rule, tokens: Sequence[Token], position: int, mention: Token) -> bool:
    """Whether a comma, "and" or bracket joins the items of one list, or starts a new statement."""
    kinds, last = tokens[position].kinds, tokens[position - 1]
    if kinds & {Kind.OR, Kind.CLOSE, Kind.COLON, Kind.DASH}:
        return True
    backwards = (tokens[at] for at in range(position - 1, -1, -1))
    earlier = next((each for each in backwards if Kind.PATTERN_NOUN not in each.kinds), last)
    same = alike(earlier, mention)
    if Kind.OPEN in kinds:
        return same or bool(last.kinds & {Kind.FILLER, Kind.PATTERN_NOUN})
    following = tokens[position + 1]
    if following.kinds & {Kind.PREDOMINANT, Kind.MINOR} or following.word in ("a", "an", "the"):
        return same and rule != Rule.NEGATED and Kind.PREDOMINANT not in following.kinds
    if Kind.AND in kinds:
        return same or (rule == Rule.NEGATED and not mention.is_pattern)
    rest = tokens[position + 1 : position + MAX_REACH]
    return _list_closes(rule, rest, mention, same, bare=last is earlier)


def _list_closes(rule: Rule, rest: Sequence[Token], mention: Token, same: bool, bare: bool) -> bool:
    """Whether the words after a comma end as a list does, with "or" or "and".

    `same`: the item before the comma is like the mention. `bare`: no noun follows that item.
    """
    closers = {Kind.OR} if mention.is_pattern and not same else {Kind.OR, Kind.AND}
    for token in rest:
        if token.kinds & closers:
            return same or (
                rule == Rule.NEGATED and (Kind.OR in token.kinds or not mention.is_pattern)
            )
        if token.kinds & (_SCOPE_ENDS | _VERBS) or token.kinds & {
            Kind.PREPOSITION,
            Kind.PREDOMINANT,
            Kind.PERCENT,
        }:
            return False
        if token.before:
            break
    return same and bare and (mention.is_pattern or rule != Rule.NEGATED)


_NO_SUBJECT = (
    MODIFIERS
    | SEPARATORS
    | {Kind.COPULA, Kind.AFFIRMATIVE, Kind.ORIGIN, Kind.PREDOMINANT, Kind.SECONDARY_SITE}
)
# How many other words may stand between a mention and a cue for a whole clause.
_MAX_WORDS_BETWEEN = {Rule.GROSS: 4, **dict.fromkeys(CLAUSE_RULES, 7)}


def cue_after(tokens: Sequence[Token], index: int) -> Cue | None:
    """The cue that follows the mention, unless some word between them is its real subject."""
    others, listed = 0, True
    for position in range(index + 1, min(len(tokens), index + MAX_REACH)):
        token = tokens[position]
        if _is_prompt(tokens, position):
            continue
        if token.after and _reaches_back(tokens, index, position, others):
            return Cue(token.after, position)
        if (
            token.kinds & {Kind.CLAUSE_END, Kind.VERB, Kind.BOX, Kind.STAGE}
            or token.before == Rule.NEGATED
        ):
            break
        if token.kinds & {Kind.COMMA, Kind.AND, Kind.OR}:
            if not (listed := _subject_goes_on(tokens, index, position)):
                break
        else:
            others += _is_other_subject(tokens, index, position, listed)
            listed &= not token.kinds & SEPARATORS
    return None


def _is_prompt(tokens: Sequence[Token], position: int) -> bool:
    """The "(Y/N)" in a field's name is not its answer."""
    following = tokens[position + 1 : position + 3]
    return tokens[position].after == Rule.UNANSWERED and [t.word for t in following] == [")", ":"]


def _is_other_subject(tokens: Sequence[Token], index: int, position: int, listed: bool) -> bool:
    mention, token = tokens[index], tokens[position]
    if (
        Kind.PREPOSITION in token.kinds
    ):  # but "at the margin" and "foci of" go on with the same subject
        placed = any(
            Kind.SECONDARY_SITE in each.kinds for each in tokens[position + 1 : position + 4]
        )
        return not placed and not (
            Kind.OF in token.kinds and Kind.PATTERN_NOUN in tokens[position - 1].kinds
        )
    if token.finding:  # "solid adenocarcinoma" is one subject; "carcinoma, solid" is two
        return not (listed and alike(token, mention)) and not (
            mention.is_pattern and token.is_tumour
        )
    if listed and _shares_verb(tokens, index, position):
        return False
    return not token.kinds & _NO_SUBJECT


def _shares_verb(tokens: Sequence[Token], index: int, other: int) -> bool:
    """As in "solid growth and necrosis are absent"."""
    joined = Kind.AND in tokens[other - 1].kinds and Kind.CUE_SUBJECT in tokens[other].kinds
    plural = any(token.word in ("are", "were") for token in tokens[other + 1 : other + 2])
    return tokens[index].is_pattern and joined and plural


def _subject_goes_on(tokens: Sequence[Token], index: int, position: int) -> bool:
    """Whether a comma or "and" joins the mention to the other subjects of a later cue."""
    mention, is_comma = tokens[index], Kind.COMMA in tokens[position].kinds
    rest = [each for each in tokens[position + 1 : position + 12] if Kind.FILLER not in each.kinds]
    if is_comma and rest and rest[0].after:
        return len(rest) == 1 or rest[0].after in CLAUSE_RULES  # "solid pattern, absent"
    if not rest or (index and tokens[index - 1].word == "with"):
        return False
    if is_comma:
        in_list = any(token.kinds & {Kind.AND, Kind.OR, Kind.CLOSE} for token in rest)
        return in_list and alike(tokens[position - 1], mention)
    is_like = alike(rest[0], mention) or _shares_verb(tokens, index, position + 1)
    return is_like or mention.finding is None


def _reaches_back(tokens: Sequence[Token], index: int, cue: int, others: int) -> bool:
    rule, between = tokens[cue].after, tokens[index + 1 : cue]
    if rule == Rule.GENERAL:
        return not between
    if rule in _MAX_WORDS_BETWEEN:
        parted = any(
            token.is_tumour or (token.before and rule in CLAUSE_RULES) for token in between
        )
        fits = rule in CLAUSE_RULES or may_be_gross(tokens, index)
        return fits and not parted and others <= _MAX_WORDS_BETWEEN[rule]
    if Kind.VERSUS in tokens[cue].kinds:
        return not others and not any(token.finding for token in between)
    if others == 1 and Kind.TEST_RESULT not in tokens[cue].kinds and not between[-1].kinds:
        others -= any(Kind.COPULA in token.kinds for token in between[-3:])  # "is clearly absent"
    if others or _is_object(tokens, index) or _is_answered(between):
        return False
    return _is_predicate(tokens, cue)


def _is_predicate(tokens: Sequence[Token], cue: int) -> bool:
    """Whether a cue is about what precedes it. In "negative margins" it is not."""
    if cue + 1 == len(tokens):
        return True
    answers = tokens[cue - 1].kinds & {Kind.COLON, Kind.COPULA} and tokens[cue].word != "negative"
    closes = tokens[cue + 1].kinds & {*SEPARATORS, Kind.PREPOSITION, Kind.TERM, Kind.QUALIFIER}
    return bool(answers or closes) and not tokens[cue].before


def _is_object(tokens: Sequence[Token], index: int) -> bool:
    """As in "invasion by this carcinoma is not seen"; but not "metastasis from the colon"."""
    for position in range(index - 1, 0, -1):
        token = tokens[position]
        if Kind.DETERMINER in token.kinds:
            is_source = Kind.OTHER_ORGAN in tokens[position + 1].kinds
            return Kind.PREPOSITION in tokens[position - 1].kinds and not is_source
        if not token.finding and not token.kinds & MODIFIERS:
            break
    return False


def _is_answered(between: Sequence[Token]) -> bool:
    """Whether the mention has its own answer, as in "acinar: present solid: absent"."""
    answered = False
    for token in between:
        if answered and token.finding:
            return True
        answered |= bool(
            token.kinds & {Kind.AFFIRMATIVE, Kind.COLON, Kind.DASH, Kind.COPULA, Kind.PREDOMINANT}
        )
    return False


def cue_for(tokens: Sequence[Token], index: int) -> Cue | None:
    """None for a plain statement. A cue before the mention mostly outranks one after it."""
    before = cue_before(tokens, index)
    if before and not _is_weak(tokens, before):
        return before
    return cue_after(tokens, index) or _alternative(tokens, index) or before


def _is_weak(tokens: Sequence[Token], cue: Cue) -> bool:
    """As in "recurrent carcinoma is not seen", and "the suspected carcinoma is not confirmed"."""
    recalled = cue.position > 0 and Kind.DETERMINER in tokens[cue.position - 1].kinds
    return cue.rule in (Rule.AFFIRMED, Rule.AMENDED) or (cue.rule == Rule.HEDGED and recalled)


def _alternative(tokens: Sequence[Token], index: int) -> Cue | None:
    """Two diagnoses with "or" between them are both in doubt."""
    mention = tokens[index]
    for step in (1, -1):
        positions = range(index + step, len(tokens) if step > 0 else -1, step)
        near = [each for each in positions[:6] if not tokens[each].kinds & MODIFIERS]
        # A tumour's name may start with other words: "or mucin positive adenocarcinoma".
        if mention.is_tumour:
            near = [each for each in near if tokens[each].kinds - {Kind.CUE_SUBJECT, Kind.STAINING}]
        if len(near) > 1 and tokens[near[0]].word == "or" and alike(tokens[near[1]], mention):
            return Cue(Rule.HEDGED, near[0])
    return None


def is_single_choice(tokens: Sequence[Token], earlier: bool) -> bool:
    """Whether a form asks for the predominant pattern, here or in the `earlier` lines of a list."""
    if any(Kind.PREDOMINANT in token.kinds for token in tokens):
        return True
    marks = (
        {kind for token in tokens for kind in token.kinds & {Kind.BOX, Kind.COLON}}
        if earlier
        else ()
    )
    return marks == {Kind.BOX}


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
