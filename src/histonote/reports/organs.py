"""Which organ a report, a specimen or a tumour belongs to. `organs.toml` has the vocabulary."""

import re
import tomllib
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from importlib import resources

from histonote.reports.kinds import Rule
from histonote.reports.lexicon import ENGLISH, phrases
from histonote.reports.search import Hit, PhraseIndex, SearchText, any_of
from histonote.scheme import Terms

ORGANS = "organs"
"""The group of a `PhraseIndex` that holds them. A tag is an organ, with `_SIGN` after a sign."""
_SIGN = "!"
_TABLE: dict[str, dict[str, list[str]]] = tomllib.loads(
    resources.files("histonote.reports").joinpath("organs.toml").read_text("utf-8")
)
_SIGN_WEIGHT, _OPENING_WEIGHT, _TUMOUR_WEIGHT = 3, 2, 4

_DOUBTS = (Rule.NEGATED, Rule.HEDGED, Rule.HISTORY, Rule.GENERAL)
_SOURCE = re.compile(
    r" (?:metasta\w+|from|with|spread|separate|invad\w+|involv\w+) (?:[^ :;,]+ ){0,3}$"
)
_PAST_OR_ORIGIN = re.compile(
    rf" (?:\w+ ){{0,2}}(?:{any_of(ENGLISH['words']['origin'])}|(?:in )?(?:19|20)\d\d |\w+ ago )"
)
_OPENING = re.compile(r"(?:^|[:)-]|specimen|site) (?:\w+ ,? ?){0,2}(?<!\w the )$")


def _own_organ(name: str, terms: Terms) -> str:
    """The table's name for the scheme's organ; the scheme's own name if the table lacks it."""
    names = set(phrases(terms.organ))
    shared = {key: len(names & set(phrases(each.get("names", ())))) for key, each in _TABLE.items()}
    best = max(shared, key=shared.__getitem__)
    return best if shared[best] and best != "none" else name


def add_organs(index: PhraseIndex, name: str, terms: Terms) -> str:
    """Add every organ to the index, and return the name of the scheme's own."""
    for organ, lists in _TABLE.items():
        index.add(ORGANS, "" if organ == "none" else organ, lists.get("names", ()))
        index.add(ORGANS, organ + _SIGN, lists.get("signs", ()))
    if (own := _own_organ(name, terms)) not in _TABLE:
        index.add(ORGANS, own, terms.organ)
    return own


def organ_of(hit: Hit) -> str:
    return hit.tag.removesuffix(_SIGN)


def is_sign(hit: Hit) -> bool:
    return hit.tag.endswith(_SIGN)


def sampled_organ(
    text: SearchText, hits: Sequence[Hit], own: str, tumour_sites: Callable[[], set[Hit]]
) -> Hit | None:
    """The first mention of the organ that the tissue came from, which is the one named most.

    An organ that is named as a tumour's source does not count. The scheme's own organ wins where it
    starts a line, as in "Lung, wedge:", unless another is named four times as much.
    """
    if all(organ_of(hit) == own for hit in hits):
        return hits[0] if hits else None
    scores: Counter[str] = Counter()
    firsts: dict[str, Hit] = {}
    own_opens, with_tumour = False, tumour_sites()
    for hit in hits:
        before, organ = text.before(hit.start)[-90:], organ_of(hit)
        opens = bool(_OPENING.search(before))
        if text.follows_cue(hit.start, _DOUBTS) or _PAST_OR_ORIGIN.match(text.text, hit.end):
            continue
        if organ != own and _SOURCE.search(before):
            continue
        scores[organ] += (_SIGN_WEIGHT if is_sign(hit) else 1) + _OPENING_WEIGHT * opens
        scores[organ] += _TUMOUR_WEIGHT * (hit in with_tumour)
        firsts.setdefault(organ, hit)
        own_opens |= opens and organ == own
        if organ == own and hit in with_tumour and before == " ":
            return firsts[own]
    elsewhere = with_tumour and all(organ_of(hit) != own for hit in with_tumour)
    scores[own] *= 4 if own_opens and not elsewhere else 1
    best = max(scores, key=lambda organ: (scores[organ], organ == own))
    return firsts.get(best)


def first_organ(hits: Iterable[Hit]) -> str:
    return next(map(organ_of, hits), "")
