"""Whether a mention is negated, hedged or about the past, by the cue words around it."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

from histonote.reports.kinds import Kind, Rule
from histonote.reports.mention import Firmness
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
_LEADS_TO_DIAGNOSIS = (SEPARATORS - {Kind.AND, Kind.OR}) | {Kind.VERB, Kind.CONCLUDES}
_TISSUES = ("mucosa", "wall", "parenchyma", "tissue", "stroma")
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
    if rule in (Rule.SUPERSEDED, Rule.HISTORY) and _quotes_diagnosis(tokens, cue, target):
        return True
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


def _quotes_diagnosis(tokens: Sequence[Token], cue: int, target: int) -> bool:
    """As in "previously reported as: lung, wedge: adenocarcinoma", with its specimen's name."""
    between = tokens[cue + 1 : target]
    names_specimen = any(each.kinds & {Kind.PROCEDURE, Kind.SECONDARY_SITE} for each in between)
    is_plain = not any(each.finding or Kind.CURRENT in each.kinds for each in between)
    return names_specimen and is_plain and Kind.COLON in between[0].kinds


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
    | {
        Kind.COPULA,
        Kind.AFFIRMATIVE,
        Kind.ORIGIN,
        Kind.PREDOMINANT,
        Kind.SECONDARY_SITE,
        Kind.PERCENT,
    }
)
_IN_LIST = frozenset((Kind.TERM, Kind.FILLER, Kind.CUE_SUBJECT, Kind.COMMA, Kind.AND, Kind.OR))
# How many other words may stand between a mention and a cue for a whole clause.
_MAX_WORDS_BETWEEN = {Rule.GROSS: 4, **dict.fromkeys(CLAUSE_RULES, 7)}


def cue_after(tokens: Sequence[Token], index: int) -> Cue | None:
    """The cue that follows the mention, unless some word between them is its real subject."""
    is_plural = any(each.word in ("are", "were") for each in tokens[index : index + MAX_REACH])
    if is_plural and (shared := _shared_denial(tokens, index)):
        return shared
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


def _shared_denial(tokens: Sequence[Token], index: int) -> Cue | None:
    """As in "granulomas, dysplasia and malignancy are not seen": a list is the verb's subject."""
    start = max((at + 1 for at in range(index) if tokens[at].kinds & _SCOPE_ENDS), default=0)
    others = (at for at in range(start, len(tokens)) if not tokens[at].kinds & _IN_LIST)
    verb = next(others, 0)
    if not index < verb < len(tokens) - 1 or tokens[verb].word not in ("are", "were"):
        return None
    is_list = any(each.kinds & {Kind.AND, Kind.OR} for each in tokens[index:verb])
    is_denied = tokens[verb + 1].after == Rule.NEGATED and _is_predicate(tokens, verb + 1)
    is_diagnosis = tokens[index].is_tumour and Kind.COMMA in tokens[index + 1].kinds
    is_whole = Kind.TEST_RESULT not in tokens[verb + 1].kinds and not is_diagnosis
    return Cue(Rule.NEGATED, verb + 1) if is_list and is_denied and is_whole else None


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
    if Kind.INAPPLICABLE in tokens[cue].kinds and _is_field_name(tokens, index, cue):
        return True
    if Kind.VERSUS in tokens[cue].kinds:
        is_of_origin = any(token.kinds & {Kind.PRIMARY, Kind.METASTATIC} for token in between)
        return not others and not is_of_origin and not any(token.finding for token in between)
    if others == 1 and Kind.TEST_RESULT not in tokens[cue].kinds and not between[-1].kinds:
        others -= any(Kind.COPULA in token.kinds for token in between[-3:])  # "is clearly absent"
    if others or _is_object(tokens, index) or _is_answered(between):
        return False
    return _is_predicate(tokens, cue)


def _is_field_name(tokens: Sequence[Token], index: int, answer: int) -> bool:
    """As in "adenocarcinoma classification: not applicable", with or without the colon."""
    marks = (each.kinds & {Kind.COLON, Kind.DASH} for each in tokens[1 : answer - 1])
    return answer - index < 10 and not any(marks)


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
    if not any(each.word == "or" for each in tokens[max(0, index - 6) : index + 7]):
        return None
    for step in (1, -1):
        positions = range(index + step, len(tokens) if step > 0 else -1, step)
        near = [each for each in positions[:6] if not tokens[each].kinds & MODIFIERS]
        # A tumour's name may start with other words: "or mucin positive adenocarcinoma".
        if mention.is_tumour:
            near = [each for each in near if tokens[each].kinds - {Kind.CUE_SUBJECT, Kind.STAINING}]
        if len(near) > 1 and tokens[near[0]].word == "or" and alike(tokens[near[1]], mention):
            return Cue(Rule.HEDGED, near[0])
    return None


def firmness(tokens: Sequence[Token], index: int) -> Firmness:
    """No list of hedges is complete, so this asks the opposite: what word leads to the tumour?"""
    for position in range(index - 1, max(-1, index - MAX_REACH), -1):
        if (found := _firmness_after(tokens, position)) is not None:
            return found
    rest = tokens[index + 1 : index + 3]  # it is the subject
    if len(rest) > 1 and Kind.COPULA in rest[0].kinds:
        return Firmness.TALKED_ABOUT if rest[1].word in ("the", "a", "an") else Firmness.ASSERTED
    has_verb = len(rest) > 1 and rest[1].word in ("to", "be", "not")
    return Firmness.ATTACHED if has_verb else Firmness.ASSERTED


def _firmness_after(tokens: Sequence[Token], position: int) -> Firmness | None:
    """None for a word that only describes the tumour."""
    token, earlier = tokens[position], tokens[max(0, position - MAX_REACH) : position]
    last = earlier[-1] if earlier else token
    if (
        "had" in (token.word, last.word)
        or token.word == "both"
        or _is_unknown_verb(tokens, position)
    ):
        return Firmness.TALKED_ABOUT
    if token.kinds & _LEADS_TO_DIAGNOSIS or token.before in (Rule.AFFIRMED, Rule.AMENDED):
        return Firmness.ASSERTED
    if Kind.COPULA in token.kinds:
        subject = itertools.takewhile(lambda each: not each.kinds & SEPARATORS, reversed(earlier))
        return (
            Firmness.ATTACHED if any(each.word == "to" for each in subject) else Firmness.ASSERTED
        )
    if token.word == "with" and last.word in _TISSUES:
        return Firmness.ASSERTED
    if Kind.DETERMINER in token.kinds or token.word in ("with", "of", "by", "/"):
        leads_on = last.kinds & {Kind.CONCLUDES, Kind.AFFIRMATIVE} or last.before == Rule.AFFIRMED
        return None if leads_on or Kind.FILLER in token.kinds else Firmness.ATTACHED
    if token.word == "to":  # "moderately to poorly", "changed from ... to"
        is_change = any(each.before == Rule.SUPERSEDED for each in earlier)
        is_range = last.word.startswith(("mod", "well", "poor", "low"))
        return None if is_range else Firmness.ASSERTED if is_change else Firmness.TALKED_ABOUT
    is_prose = token.word in ("in", "about", "like", "for", "as") and token.end - token.start < 6
    return Firmness.TALKED_ABOUT if is_prose else None


def is_in_brackets(tokens: Sequence[Token], index: int) -> bool:
    marks = (each for each in reversed(tokens[:index]) if each.kinds & {Kind.OPEN, Kind.CLOSE})
    return any(Kind.OPEN in each.kinds for each in itertools.islice(marks, 1))


def _is_unknown_verb(tokens: Sequence[Token], position: int) -> bool:
    """A word such as "discusses" after a subject. Adjectives seldom end so."""
    token = tokens[position]
    return (
        position > 1
        and not token.kinds
        and token.word.endswith(("es", "ns", "ts", "rs"))
        and not tokens[position - 1].kinds
    )


def is_supposed(tokens: Sequence[Token], index: int) -> bool:
    """Whether a word such as "may" or "would" is in the mention's own clause."""
    for side in (tokens[max(0, index - 8) : index][::-1], tokens[index + 1 : index + 3]):
        for token in side:
            if Kind.MODAL in token.kinds:
                return True
            if (
                token.kinds & _SCOPE_ENDS
                or token.kinds & {Kind.COMMA, Kind.OPEN, Kind.CLOSE}
                or token.is_tumour
            ):
                break
    return False
