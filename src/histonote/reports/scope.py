"""Which cue in a sentence, if any, bears on a mention."""

from collections.abc import Sequence
from typing import NamedTuple

from histonote.reports.sentences import Token

PAUSES = frozenset(("comma", "colon", "dash", "open", "close", "stop", "and", "or", "box"))
_WALLS = frozenset(("stop", "colon", "dash", "box"))
_VERBS = frozenset(("copula", "verb", "seen"))
_PASSABLE = frozenset(("filler", "noun", "minor", "organ", "other_organ", "metastatic", "plain"))
_UNCOUNTED = _PASSABLE | _VERBS | {"definite"}
# These cues set the scene of a whole clause. The others belong to one noun phrase or list.
_FAR = ("history", "frozen", "superseded", "amended")
_OUTRANKS = {
    ("affirmed", "history"),
    ("history", "negated"),
    ("negated", "hedged"),
    *((outer, "affirmed") for outer in ("negated", "hedged", "history", "frozen", "superseded")),
}
_MAX_REACH, _MAX_ADJECTIVES = 30, 3


class Cue(NamedTuple):
    rule: str
    position: int


def cue_for(tokens: Sequence[Token], index: int) -> Cue | None:
    """None for a plain statement. A cue before the mention outranks one after it."""
    before = _cue_before(tokens, index)
    if before and before.rule not in ("affirmed", "amended"):
        return before
    return _cue_after(tokens, index) or _alternative(tokens, index) or before


def _cue_before(tokens: Sequence[Token], index: int) -> Cue | None:
    found: Cue | None = None
    target = index
    for position in range(index - 1, max(-1, index - _MAX_REACH), -1):
        rule = tokens[position].before
        if "stop" in tokens[position].kinds:
            break
        if not rule or (rule == "gross" and not _may_be_gross(tokens, index)):
            continue
        if not _reaches(rule, tokens, position, target, tokens[index]):
            continue
        if found is None or _outranks(rule, found.rule, tokens[found.position]):
            found, target = Cue(rule, position), position
    return found


def _may_be_gross(tokens: Sequence[Token], index: int) -> bool:
    """Only an adjective can be, and not in a tumour's name."""
    named = any(token.is_tumour for token in tokens[index + 1 : index + 2])
    return tokens[index].is_pattern and "qualifier" in tokens[index].kinds and not named


def _outranks(outer: str, inner: str, inner_cue: Token) -> bool:
    """Compare "no features suspicious for", and "consistent with the known"."""
    return (outer, inner) in _OUTRANKS and "undecided" not in inner_cue.kinds


def _reaches(rule: str, tokens: Sequence[Token], cue: int, target: int, mention: Token) -> bool:
    """Whether every word between a cue and its target leaves the cue's scope open."""
    if "prefix" in tokens[cue].kinds:
        return target == cue + 1
    # Of the noun phrase so far: its unlisted words, and whether it has a subject for the cue.
    far, words, taken, depth = rule in (*_FAR, "gross"), 0, False, 0
    for position in range(cue + 1, target):
        token = tokens[position]
        kinds = token.kinds
        depth += ("open" in kinds) - ("close" in kinds)
        if depth < 0 or not _passes(rule, tokens, cue, position, mention, bool(words or taken)):
            return False
        if kinds & PAUSES or kinds & {"link", "bridge"}:
            words, taken = 0, False
        elif "topic" in kinds or "procedure" in kinds or token.is_tumour:
            taken = True
        elif not token.finding and not kinds & _UNCOUNTED:
            words += 1
    return words <= 2 * _MAX_ADJECTIVES if far else not taken and words <= _MAX_ADJECTIVES


def _passes(
    rule: str, tokens: Sequence[Token], cue: int, position: int, mention: Token, begun: bool
) -> bool:
    """Whether a cue's scope goes on past one token. `begun`: a noun phrase of its own has."""
    token, first = tokens[position], position == cue + 1
    if token.kinds & _WALLS:  # but "negative for: ..." introduces
        return first and not tokens[cue].after
    if token.kinds & PAUSES:
        wide = "undecided" in tokens[cue].kinds or (rule in _FAR and "open" in token.kinds)
        return (
            wide
            or (first and not tokens[cue].after)
            or _list_goes_on(rule, tokens, position, mention)
        )
    if rule == "gross":
        return not token.is_tumour
    if rule == "history":
        return not (begun and "present" in token.kinds)
    if rule in _FAR:
        return rule != "superseded" or first or token.word not in ("to", "as")
    if "link" in token.kinds:
        return _passes_link(rule, token, tokens[position - 1])
    if token.kinds & _VERBS or "definite" in token.kinds:
        return not begun and (first or rule != "negated")
    return True


def _passes_link(rule: str, link: Token, last: Token) -> bool:
    if last.before:
        return True
    if "of" in link.kinds and last.kinds & {"filler", "noun"}:  # "no evidence of"
        return True
    if rule in ("hedged", "affirmed", "negated") and last.kinds & {"metastatic", "origin"}:
        return bool(link.kinds & {"from", "of"})
    return rule == "hedged" and "from" in link.kinds and last.finding is not None


def _list_goes_on(rule: str, tokens: Sequence[Token], position: int, mention: Token) -> bool:
    """Whether a comma, "and" or bracket joins the items of one list, or starts a new statement."""
    kinds, last = tokens[position].kinds, tokens[position - 1]
    if kinds & {"or", "close", "colon", "dash"}:
        return True
    earlier = next((each for each in tokens[position - 1 :: -1] if "noun" not in each.kinds), last)
    alike = _alike(earlier, mention)
    if "open" in kinds:
        return alike or bool(last.kinds & {"filler", "noun"})
    following = tokens[position + 1]
    if following.kinds & {"predominant", "minor"} or following.word in ("a", "an", "the"):
        return alike and rule != "negated" and "predominant" not in following.kinds
    if "and" in kinds:
        return alike or (rule == "negated" and not mention.is_pattern)
    closers = {"or"} if mention.is_pattern and not alike else {"or", "and"}
    for token in tokens[position + 1 : position + _MAX_REACH]:
        if token.kinds & closers:
            return alike or (rule == "negated" and ("or" in token.kinds or not mention.is_pattern))
        if token.kinds & (_WALLS | _VERBS) or token.kinds & {"link", "predominant", "percent"}:
            return False
        if token.before:
            break
    return alike and last is earlier and (mention.is_pattern or rule != "negated")


def _alike(first: Token, second: Token) -> bool:
    return (first.is_pattern and second.is_pattern) or (first.is_tumour and second.is_tumour)


def _cue_after(tokens: Sequence[Token], index: int) -> Cue | None:
    mention, words, linked, listed = tokens[index], 0, False, False
    for position in range(index + 1, min(len(tokens), index + _MAX_REACH)):
        token = tokens[position]
        kinds = token.kinds
        if (
            token.after
            and not _is_prompt(tokens, position)
            and _reaches_back(tokens, index, position, words + linked)
        ):
            return Cue(token.after, position)
        if kinds & {"stop", "verb", "box"} or token.before == "negated":
            break
        if kinds & {"comma", "and", "or"}:
            if not (listed := _subject_goes_on(tokens, index, position)):
                break
        elif "link" in kinds:
            placed = any("outpost" in each.kinds for each in tokens[position + 1 : position + 4])
            partitive = "of" in kinds and tokens[position - 1].kinds & {"noun", "filler"}
            linked |= not placed and not partitive
        elif token.finding:  # "solid adenocarcinoma" is one subject; "carcinoma, solid" is two
            listed |= position == index + 1
            words += not (listed and _alike(token, mention)) and not (
                mention.is_pattern and token.is_tumour
            )
        elif not kinds & (
            _PASSABLE | PAUSES | {"copula", "seen", "origin", "predominant", "outpost"}
        ) and not _is_prompt(tokens, position):
            words += 1
    return None


def _is_prompt(tokens: Sequence[Token], position: int) -> bool:
    """The "(Y/N)" in a field's name is not its answer."""
    following = [token.word for token in tokens[position + 1 : position + 4]]
    return tokens[position].after == "unanswered" and following[:2] == [")", ":"]


def _reaches_back(tokens: Sequence[Token], index: int, cue: int, words: int) -> bool:
    """`words` stand between the mention and the cue that could be the cue's subject instead."""
    rule, between = tokens[cue].after, tokens[index + 1 : cue]
    if rule == "general":
        return not between
    if rule == "gross":
        return _may_be_gross(tokens, index) and words <= 4 and not any(t.is_tumour for t in between)
    if rule in _FAR:
        return words <= 7 and not any(token.is_tumour or token.before for token in between)
    if tokens[cue].word in ("versus", "vs"):
        return not words and not any(token.finding for token in between)
    if words == 1 and tokens[cue].word not in ("negative", "neg", "no", "0"):
        # "is clearly absent"
        words -= any("copula" in token.kinds for token in between[-3:-1]) and not between[-1].kinds
    following = tokens[cue + 1].kinds if cue + 1 < len(tokens) else PAUSES
    answers = bool(tokens[cue - 1].kinds & {"colon", "copula"}) and not tokens[cue].before
    final = following & (PAUSES | {"link", "term"}) and not tokens[cue].before
    if not ((answers and tokens[cue].word != "negative") or final or following is PAUSES):
        return False
    return not words and not _is_object(tokens, index) and not _is_answered(between)


def _is_answered(between: Sequence[Token]) -> bool:
    """Whether the mention has its own answer, as in "acinar: present solid: absent"."""
    answered = False
    for token in between:
        if answered and token.finding:
            return True
        answered |= bool(token.kinds & {"seen", "colon", "dash", "copula", "predominant"})
    return False


def _is_object(tokens: Sequence[Token], index: int) -> bool:
    """As in "invasion by this adenocarcinoma is not seen"."""
    for position in range(index - 1, 0, -1):
        token = tokens[position]
        if "definite" in token.kinds:
            return "link" in tokens[position - 1].kinds
        if not token.finding and not token.kinds & _PASSABLE:
            break
    return False


def _subject_goes_on(tokens: Sequence[Token], index: int, position: int) -> bool:
    """Whether a comma or "and" joins the mention to the other subjects of a later cue."""
    mention = tokens[index]
    following = [
        each for each in tokens[position + 1 : position + 12] if "filler" not in each.kinds
    ]
    if following and following[0].after and "comma" in tokens[position].kinds:
        return len(following) == 1 or following[0].after in _FAR  # "solid pattern, absent"
    if index and tokens[index - 1].word == "with":
        return False
    if "comma" in tokens[position].kinds:
        in_list = any(token.kinds & {"and", "or", "close"} for token in following)
        return in_list and _alike(tokens[position - 1], mention)
    return bool(following) and (_alike(following[0], mention) or mention.finding is None)


def _alternative(tokens: Sequence[Token], index: int) -> Cue | None:
    """Two diagnoses with "or" between them are both in doubt."""
    mention = tokens[index]
    for step in (1, -1):
        positions = range(index + step, len(tokens) if step > 0 else -1, step)
        near = [each for each in positions[:6] if not tokens[each].kinds & _PASSABLE][:2]
        if len(near) == 2 and tokens[near[0]].word == "or" and _alike(tokens[near[1]], mention):
            return Cue("hedged", near[0])
    return None
