"""Cues that follow their mention: "solid pattern is not seen", "Lepidic: no"."""

from collections.abc import Sequence

from histonote.reports.mentions.scope_before import FAR, MAX_REACH, PASSABLE, Cue, may_be_gross
from histonote.reports.wording.tokens import PAUSES, Token, alike

_NO_SUBJECT = PASSABLE | PAUSES | {"copula", "seen", "origin", "predominant", "outpost"}
# How many other words may stand between a mention and a cue that sets a scene.
_SCENE_WORDS = {"gross": 4, **dict.fromkeys(FAR, 7)}


def cue_after(tokens: Sequence[Token], index: int) -> Cue | None:
    """The walk counts the words that could be the cue's subject in place of the mention."""
    others, listed = 0, True
    for position in range(index + 1, min(len(tokens), index + MAX_REACH)):
        token = tokens[position]
        if _is_prompt(tokens, position):
            continue
        if token.after and _reaches_back(tokens, index, position, others):
            return Cue(token.after, position)
        if token.kinds & {"stop", "verb", "box", "stage"} or token.before == "negated":
            break
        if token.kinds & {"comma", "and", "or"}:
            if not (listed := _subject_goes_on(tokens, index, position)):
                break
        else:
            others += _is_other_subject(tokens, index, position, listed)
            listed &= not token.kinds & PAUSES
    return None


def _is_prompt(tokens: Sequence[Token], position: int) -> bool:
    """The "(Y/N)" in a field's name is not its answer."""
    following = tokens[position + 1 : position + 3]
    return tokens[position].after == "unanswered" and [t.word for t in following] == [")", ":"]


def _is_other_subject(tokens: Sequence[Token], index: int, position: int, listed: bool) -> bool:
    mention, token = tokens[index], tokens[position]
    if "link" in token.kinds:  # but "at the margin" and "foci of" go on with the same subject
        placed = any("outpost" in each.kinds for each in tokens[position + 1 : position + 4])
        return not placed and not ("of" in token.kinds and "noun" in tokens[position - 1].kinds)
    if token.finding:  # "solid adenocarcinoma" is one subject; "carcinoma, solid" is two
        return not (listed and alike(token, mention)) and not (
            mention.is_pattern and token.is_tumour
        )
    if listed and _shares_verb(tokens, index, position):
        return False
    return not token.kinds & _NO_SUBJECT


def _shares_verb(tokens: Sequence[Token], index: int, other: int) -> bool:
    """As in "solid growth and necrosis are absent"."""
    joined = "and" in tokens[other - 1].kinds and "topic" in tokens[other].kinds
    plural = any(token.word in ("are", "were") for token in tokens[other + 1 : other + 2])
    return tokens[index].is_pattern and joined and plural


def _subject_goes_on(tokens: Sequence[Token], index: int, position: int) -> bool:
    """Whether a comma or "and" joins the mention to the other subjects of a later cue."""
    mention, is_comma = tokens[index], "comma" in tokens[position].kinds
    rest = [each for each in tokens[position + 1 : position + 12] if "filler" not in each.kinds]
    if is_comma and rest and rest[0].after:
        return len(rest) == 1 or rest[0].after in FAR  # "solid pattern, absent"
    if not rest or (index and tokens[index - 1].word == "with"):
        return False
    if is_comma:
        in_list = any(token.kinds & {"and", "or", "close"} for token in rest)
        return in_list and alike(tokens[position - 1], mention)
    is_like = alike(rest[0], mention) or _shares_verb(tokens, index, position + 1)
    return is_like or mention.finding is None


def _reaches_back(tokens: Sequence[Token], index: int, cue: int, others: int) -> bool:
    rule, between = tokens[cue].after, tokens[index + 1 : cue]
    if rule == "general":
        return not between
    if rule in _SCENE_WORDS:
        parted = any(token.is_tumour or (token.before and rule in FAR) for token in between)
        fits = rule in FAR or may_be_gross(tokens, index)
        return fits and not parted and others <= _SCENE_WORDS[rule]
    if "versus" in tokens[cue].kinds:
        return not others and not any(token.finding for token in between)
    if others == 1 and "result" not in tokens[cue].kinds and not between[-1].kinds:
        others -= any("copula" in token.kinds for token in between[-3:])  # "is clearly absent"
    if others or _is_object(tokens, index) or _is_answered(between):
        return False
    return _is_predicate(tokens, cue)


def _is_predicate(tokens: Sequence[Token], cue: int) -> bool:
    """It does not belong to the words after it, as it does in "negative margins"."""
    if cue + 1 == len(tokens):
        return True
    answers = tokens[cue - 1].kinds & {"colon", "copula"} and tokens[cue].word != "negative"
    closes = tokens[cue + 1].kinds & {*PAUSES, "link", "term", "qualifier"}
    return bool(answers or closes) and not tokens[cue].before


def _is_object(tokens: Sequence[Token], index: int) -> bool:
    """As in "invasion by this carcinoma is not seen"; but not "metastasis from the colon"."""
    for position in range(index - 1, 0, -1):
        token = tokens[position]
        if "definite" in token.kinds:
            is_source = "other_organ" in tokens[position + 1].kinds
            return "link" in tokens[position - 1].kinds and not is_source
        if not token.finding and not token.kinds & PASSABLE:
            break
    return False


def _is_answered(between: Sequence[Token]) -> bool:
    """Whether the mention has its own answer, as in "acinar: present solid: absent"."""
    answered = False
    for token in between:
        if answered and token.finding:
            return True
        answered |= bool(token.kinds & {"seen", "colon", "dash", "copula", "predominant"})
    return False
