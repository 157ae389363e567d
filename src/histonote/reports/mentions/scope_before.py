"""Cues that precede their mention, and how far they reach: "no solid or lepidic growth"."""

from collections.abc import Sequence
from typing import NamedTuple

from histonote.reports.wording.tokens import PAUSES, Token, alike

_WALLS = frozenset(("stop", "colon", "dash", "box"))
_VERBS = frozenset(("copula", "verb", "seen"))
# Words that a cue reaches over, as they only describe its mention.
PASSABLE = frozenset(("filler", "noun", "minor", "organ", "other_organ", "metastatic", "plain"))
_UNCOUNTED = PASSABLE | _VERBS | {"definite"}
# These cues set the scene of a whole clause. The others belong to one noun phrase or list.
FAR = ("history", "frozen", "superseded", "amended")
# Where one cue reaches another, the outer of these pairs gives the rule.
_OUTRANKS = {
    ("affirmed", "history"),
    ("history", "negated"),
    ("negated", "hedged"),
    *((outer, "affirmed") for outer in ("negated", "hedged", "history", "frozen", "superseded")),
}
MAX_REACH, _MAX_ADJECTIVES = 30, 3


class Cue(NamedTuple):
    rule: str
    position: int


def cue_before(tokens: Sequence[Token], index: int) -> Cue | None:
    """The nearest cue that reaches the mention, unless one that reaches that cue outranks it."""
    found: Cue | None = None
    target = index
    for position in range(index - 1, max(-1, index - MAX_REACH), -1):
        rule = tokens[position].before
        if "stop" in tokens[position].kinds:
            break
        if not rule or (rule == "gross" and not may_be_gross(tokens, index)):
            continue
        may_win = found is None or _outranks(rule, found.rule, tokens[found.position])
        if may_win and _reaches(rule, tokens, position, target, tokens[index]):
            found, target = Cue(rule, position), position
    return found


def may_be_gross(tokens: Sequence[Token], index: int) -> bool:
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
    if mention.is_tumour and _contrasts_patterns(tokens, cue, target):
        return False
    # Of the noun phrase so far: its unlisted words, and whether it has a subject for the cue.
    far, words, taken, depth = rule in (*FAR, "gross"), 0, False, 0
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


def _contrasts_patterns(tokens: Sequence[Token], cue: int, target: int) -> bool:
    """In "acinar rather than solid adenocarcinoma", the tumour itself is not denied."""
    if tokens[cue].word not in ("not", "rather", "instead") or target == cue + 1:
        return False
    before = [token for token in tokens[max(0, cue - 2) : cue] if "comma" not in token.kinds]
    between = [token for token in tokens[cue + 1 : target] if "comma" not in token.kinds]
    return bool(before) and all(token.is_pattern for token in (before[-1], *between))


def _passes(
    rule: str, tokens: Sequence[Token], cue: int, position: int, mention: Token, begun: bool
) -> bool:
    """Whether a cue's scope goes on past one token. `begun`: a noun phrase of its own has."""
    token, first = tokens[position], position == cue + 1
    introduces = first and not tokens[cue].after  # "negative for: ..."
    if token.kinds & _WALLS:
        return introduces
    if token.kinds & PAUSES:
        wide = "undecided" in tokens[cue].kinds or (rule in FAR and "open" in token.kinds)
        return wide or introduces or _list_goes_on(rule, tokens, position, mention)
    if rule == "gross":
        return not token.is_tumour
    if rule == "history":
        return not (begun and "present" in token.kinds)
    if rule in FAR:
        return rule != "superseded" or first or token.word not in ("to", "as")
    if "link" in token.kinds:
        return _passes_link(rule, token, tokens[position - 1])
    if token.kinds & _VERBS or "definite" in token.kinds:
        return not begun and (first or rule != "negated")
    return True


def _passes_link(rule: str, link: Token, last: Token) -> bool:
    if last.before or "or" in last.kinds:  # "no sign of this or of that"
        return True
    if link.word in ("of", "for") and last.kinds & {"filler", "noun"}:  # "no evidence of"
        return True
    if link.word in ("of", "for") and rule == "negated" and not last.kinds:  # "no trace of"
        return True
    if rule in ("hedged", "affirmed", "negated") and last.kinds & {"metastatic", "origin"}:
        return bool(link.kinds & {"from", "of"})
    return rule == "hedged" and "from" in link.kinds and last.finding is not None


def _list_goes_on(rule: str, tokens: Sequence[Token], position: int, mention: Token) -> bool:
    """Whether a comma, "and" or bracket joins the items of one list, or starts a new statement."""
    kinds, last = tokens[position].kinds, tokens[position - 1]
    if kinds & {"or", "close", "colon", "dash"}:
        return True
    backwards = (tokens[at] for at in range(position - 1, -1, -1))
    earlier = next((each for each in backwards if "noun" not in each.kinds), last)
    same = alike(earlier, mention)
    if "open" in kinds:
        return same or bool(last.kinds & {"filler", "noun"})
    following = tokens[position + 1]
    if following.kinds & {"predominant", "minor"} or following.word in ("a", "an", "the"):
        return same and rule != "negated" and "predominant" not in following.kinds
    if "and" in kinds:
        return same or (rule == "negated" and not mention.is_pattern)
    rest = tokens[position + 1 : position + MAX_REACH]
    return _list_closes(rule, rest, mention, same, bare=last is earlier)


def _list_closes(rule: str, rest: Sequence[Token], mention: Token, same: bool, bare: bool) -> bool:
    """Whether the words after a comma end as a list does, with "or" or "and".

    `same`: the item before the comma is like the mention. `bare`: no noun follows that item.
    """
    closers = {"or"} if mention.is_pattern and not same else {"or", "and"}
    for token in rest:
        if token.kinds & closers:
            return same or (rule == "negated" and ("or" in token.kinds or not mention.is_pattern))
        if token.kinds & (_WALLS | _VERBS) or token.kinds & {"link", "predominant", "percent"}:
            return False
        if token.before:
            break
    return same and bare and (mention.is_pattern or rule != "negated")
