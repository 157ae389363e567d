"""Where a specimen comes from, and where a tumour arose."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from histonote.reports.kinds import Kind, Rule
from histonote.reports.tokenize import Token

_SITES = (Kind.SECONDARY_SITE, Kind.METASTATIC_SITE, Kind.OTHER_ORGAN, Kind.ORGAN)
_ANY_SITE = frozenset(_SITES)
_STATEMENT = frozenset((Kind.TERM, Kind.QUALIFIER, Kind.COPULA, Kind.VERB))
_CLAUSE_ENDS = frozenset((Kind.COMMA, Kind.CLAUSE_END, Kind.COLON, Kind.DASH, Kind.AND))
_COLON = Token(":", 0, 0, frozenset((Kind.COLON,)), None, None, None)


class SpecimenLine(NamedTuple):
    """The start of a sentence such as "B. Lymph node, station 7, excision: ..."."""

    site: Kind
    """One of `_SITES`."""
    starts_specimen: bool
    """It names a specimen, so it holds for the next sentences too; "Margins:" does not."""


class NamedOrgan(NamedTuple):
    position: int
    own: bool
    """It is the scheme's organ, or the word "primary"."""
    tumour: int | None
    """The position of the tumour whose name it is part of, as in "colonic adenocarcinoma"."""


def specimen_line(tokens: Sequence[Token]) -> SpecimenLine | None:
    """The first site named is the specimen's, except in "lobe, bronchial margin"."""
    site: Kind | None = None
    has_procedure = extra = False
    for index, token in enumerate(tokens):
        kinds = token.kinds
        if site and kinds & {Kind.COLON, Kind.DASH}:
            return SpecimenLine(site, has_procedure)
        if token.before or kinds & _STATEMENT:
            closed = not token.before and tokens[index - 1].kinds & {Kind.PROCEDURE, Kind.COMMA}
            return SpecimenLine(site or Kind.ORGAN, True) if has_procedure and closed else None
        has_procedure |= Kind.PROCEDURE in kinds
        extra |= has_procedure or bool(kinds & {Kind.AND, Kind.PREPOSITION})
        if kinds & _ANY_SITE and (not site or (Kind.SECONDARY_SITE in kinds and not extra)):
            site = next(each for each in _SITES if each in kinds)
    return SpecimenLine(site or Kind.ORGAN, True) if has_procedure else None


def site_of(tokens: Sequence[Token]) -> Kind | None:
    """The kind of place in a specimen's name."""
    line = specimen_line([*tokens, _COLON])
    return line.site if line and any(token.kinds & _ANY_SITE for token in tokens) else None


def follows_own_specimen(tokens: Sequence[Token], index: int) -> bool:
    """As in "rib and lung, resection: ...", or where a lost stop has joined two specimens."""
    resected = False
    for token in reversed(tokens[:index]):
        if token.kinds & _ANY_SITE:
            return resected and Kind.ORGAN in token.kinds
        resected |= Kind.PROCEDURE in token.kinds
    return False


def is_at_secondary_site(tokens: Sequence[Token], first: int, last: int) -> bool:
    """Whether the clause around two positions speaks only of a margin, a node or the like."""
    while first and not tokens[first - 1].kinds & _CLAUSE_ENDS:
        first -= 1
    while last + 1 < len(tokens) and not tokens[last + 1].kinds & _CLAUSE_ENDS:
        last += 1
    if last + 1 < len(tokens) and Kind.COLON in tokens[last + 1].kinds and tokens[last - 1].after:
        last -= 1  # the next field's name
    return any(
        token.kinds & {Kind.SECONDARY_SITE, Kind.METASTATIC_SITE}
        for token in tokens[first : last + 1]
    )


def origins(tokens: Sequence[Token]) -> Iterator[NamedOrgan]:
    """The organs that a sentence gives as a tumour's origin."""
    for index, token in enumerate(tokens):
        own = Kind.ORGAN in token.kinds or Kind.PRIMARY in token.kinds
        if not own and Kind.OTHER_ORGAN not in token.kinds:
            continue
        tumour = _tumour_after(tokens, index)
        if Kind.PRIMARY not in token.kinds:
            tumour = _tumour_before(tokens, index) if tumour is None else tumour
            if tumour is not None or _is_source(tokens, index):
                yield NamedOrgan(index, own, tumour)
        elif tumour is not None and not (index and Kind.OTHER_ORGAN in tokens[index - 1].kinds):
            yield NamedOrgan(index, own, tumour)


def _tumour_after(tokens: Sequence[Token], index: int) -> int | None:
    """As in "colonic mucinous adenocarcinoma". After "metastatic", any adjective may intervene."""
    spreads = any(Kind.METASTATIC in token.kinds for token in tokens[max(0, index - 2) : index])
    for position in range(index + 1, min(len(tokens), index + 5)):
        token = tokens[position]
        if token.is_tumour:
            return position
        describes = token.kinds & {Kind.PATTERN, Kind.FILLER, Kind.ORGAN} or (
            spreads and not token.kinds
        )
        if Kind.METASTATIC in token.kinds or not describes:
            break
    return None


def _tumour_before(tokens: Sequence[Token], index: int) -> int | None:
    """As in "adenocarcinoma of the sigmoid colon"."""
    for position in range(index - 1, max(0, index - 5), -1):
        token = tokens[position]
        if Kind.OF in token.kinds:
            return position - 1 if tokens[position - 1].is_tumour else None
        if token.kinds and not token.kinds & {Kind.DETERMINER, Kind.ORGAN, Kind.OTHER_ORGAN}:
            break
    return None


def _is_source(tokens: Sequence[Token], index: int) -> bool:
    """As in "colorectal primary", "metastasis from the known tonsil" and "origin: breast"."""
    for token in tokens[index + 1 : index + 4]:
        if Kind.ORIGIN in token.kinds:
            return Kind.ORGAN not in tokens[index].kinds or Kind.METASTATIC not in token.kinds
        if not token.kinds & {Kind.OTHER_ORGAN, Kind.OR} and token.word != "tract":
            break
    for position in range(index - 1, max(-1, index - 7), -1):
        token = tokens[position]
        if Kind.FROM in token.kinds:
            earlier = tokens[:position]
            return any(each.is_tumour or Kind.METASTATIC in each.kinds for each in earlier)
        if token.kinds & {Kind.PRIMARY, Kind.AROSE}:
            return True
        if (
            token.finding
            or token.kinds & {Kind.COMMA, Kind.CLAUSE_END, Kind.VERB}
            or token.word == "to"
        ):
            break
    return False


def is_metastatic(tokens: Sequence[Token], index: int) -> bool:
    """Whether the tumour at `index` is called a metastasis: "metastatic mucinous carcinoma"."""
    for token in tokens[max(0, index - 6) : index][::-1]:
        if Kind.METASTATIC in token.kinds:
            return True
        if token.is_tumour or token.kinds & {*_CLAUSE_ENDS, Kind.OR} or token.word == "this":
            break
    following = [
        each for each in tokens[index + 1 : index + 4] if not each.kinds & {Kind.COMMA, Kind.OPEN}
    ]
    if following and following[0].before == Rule.AFFIRMED:
        return any(Kind.METASTATIC in token.kinds for token in following[1:])
    spreads = len(following) > 1 and following[1].word in ("to", "in")
    return bool(following) and following[0].word == "metastatic" and not spreads
