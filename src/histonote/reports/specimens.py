"""Where a specimen comes from, and where a tumour arose."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from histonote.reports.tokenize import Token

_SITES = ("outpost", "spread", "other_organ", "organ")
_ANY_SITE = frozenset(_SITES)
_STATEMENT = frozenset(("term", "qualifier", "copula", "verb"))
_CLAUSE_ENDS = frozenset(("comma", "stop", "colon", "dash", "and"))


class SpecimenLine(NamedTuple):
    """The start of a sentence such as "B. Lymph node, station 7, excision: ..."."""

    site: str
    """One of `_SITES`."""
    lasting: bool
    """It names a specimen, so it holds for the next sentences too; "Margins:" does not."""


class NamedOrgan(NamedTuple):
    position: int
    own: bool
    """It is the scheme's organ, or the word "primary"."""
    tumour: int | None
    """The position of the tumour whose name it is part of, as in "colonic adenocarcinoma"."""


def specimen_line(tokens: Sequence[Token]) -> SpecimenLine | None:
    """The first site named is the specimen's, except in "lobe, bronchial margin"."""
    site, lasting, extra = "", False, False
    for index, token in enumerate(tokens):
        kinds = token.kinds
        if site and kinds & {"colon", "dash"}:
            return SpecimenLine(site, lasting)
        if token.before or kinds & _STATEMENT:
            closed = not token.before and tokens[index - 1].kinds & {"procedure", "comma"}
            return SpecimenLine(site or "organ", True) if lasting and closed else None
        lasting |= "procedure" in kinds
        extra |= lasting or bool(kinds & {"and", "link"})
        if kinds & _ANY_SITE and (not site or ("outpost" in kinds and not extra)):
            site = next(each for each in _SITES if each in kinds)
    return SpecimenLine(site or "organ", True) if lasting else None


def follows_own_specimen(tokens: Sequence[Token], index: int) -> bool:
    """As in "rib and lung, resection: ...", or where a lost stop has joined two specimens."""
    resected = False
    for token in reversed(tokens[:index]):
        if token.kinds & _ANY_SITE:
            return resected and "organ" in token.kinds
        resected |= "procedure" in token.kinds
    return False


def is_outpost(tokens: Sequence[Token], first: int, last: int) -> bool:
    """Whether the clause around two positions speaks only of a margin, a node or the like."""
    while first and not tokens[first - 1].kinds & _CLAUSE_ENDS:
        first -= 1
    while last + 1 < len(tokens) and not tokens[last + 1].kinds & _CLAUSE_ENDS:
        last += 1
    if last + 1 < len(tokens) and "colon" in tokens[last + 1].kinds and tokens[last - 1].after:
        last -= 1  # the next field's name
    return any(token.kinds & {"outpost", "spread"} for token in tokens[first : last + 1])


def origins(tokens: Sequence[Token]) -> Iterator[NamedOrgan]:
    """The organs that a sentence gives as a tumour's origin."""
    for index, token in enumerate(tokens):
        own = "organ" in token.kinds or "primary" in token.kinds
        if not own and "other_organ" not in token.kinds:
            continue
        tumour = _tumour_after(tokens, index)
        if "primary" not in token.kinds:
            tumour = _tumour_before(tokens, index) if tumour is None else tumour
            if tumour is not None or _is_source(tokens, index):
                yield NamedOrgan(index, own, tumour)
        elif tumour is not None and not (index and "other_organ" in tokens[index - 1].kinds):
            yield NamedOrgan(index, own, tumour)


def _tumour_after(tokens: Sequence[Token], index: int) -> int | None:
    """As in "colonic mucinous adenocarcinoma". After "metastatic", any adjective may intervene."""
    spreads = any("metastatic" in token.kinds for token in tokens[max(0, index - 2) : index])
    for position in range(index + 1, min(len(tokens), index + 5)):
        token = tokens[position]
        if token.is_tumour:
            return position
        describes = token.kinds & {"pattern", "filler", "organ"} or (spreads and not token.kinds)
        if "metastatic" in token.kinds or not describes:
            break
    return None


def _tumour_before(tokens: Sequence[Token], index: int) -> int | None:
    """As in "adenocarcinoma of the sigmoid colon"."""
    for position in range(index - 1, max(0, index - 5), -1):
        token = tokens[position]
        if "of" in token.kinds:
            return position - 1 if tokens[position - 1].is_tumour else None
        if token.kinds and not token.kinds & {"definite", "organ", "other_organ"}:
            break
    return None


def _is_source(tokens: Sequence[Token], index: int) -> bool:
    """As in "colorectal primary", "metastasis from the known tonsil" and "origin: breast"."""
    for token in tokens[index + 1 : index + 4]:
        if "origin" in token.kinds:
            return "organ" not in tokens[index].kinds or "metastatic" not in token.kinds
        if not token.kinds & {"other_organ", "or"} and token.word != "tract":
            break
    for position in range(index - 1, max(-1, index - 7), -1):
        token = tokens[position]
        if "from" in token.kinds:
            earlier = tokens[:position]
            return any(each.is_tumour or "metastatic" in each.kinds for each in earlier)
        if token.kinds & {"primary", "arose"}:
            return True
        if token.finding or token.kinds & {"comma", "stop", "verb"} or token.word == "to":
            break
    return False


def is_metastatic(tokens: Sequence[Token], index: int) -> bool:
    """Whether the tumour at `index` is called a metastasis: "metastatic mucinous carcinoma"."""
    for token in tokens[max(0, index - 6) : index][::-1]:
        if "metastatic" in token.kinds:
            return True
        if token.is_tumour or token.kinds & {*_CLAUSE_ENDS, "or"} or token.word == "this":
            break
    following = [
        each for each in tokens[index + 1 : index + 4] if not each.kinds & {"comma", "open"}
    ]
    if following and following[0].before == "affirmed":
        return any("metastatic" in token.kinds for token in following[1:])
    spreads = len(following) > 1 and following[1].word in ("to", "in")
    return bool(following) and following[0].word == "metastatic" and not spreads
