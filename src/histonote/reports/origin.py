"""Where a specimen comes from, and where a tumour arose."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from histonote.reports.context import cue_after, cue_for
from histonote.reports.kinds import Kind, Rule
from histonote.reports.mention import ORIGIN, Mention
from histonote.reports.tokenize import Token
from histonote.scheme import Finding

_SITES = (Kind.SECONDARY_SITE, Kind.METASTATIC_SITE, Kind.OTHER_ORGAN, Kind.ORGAN)
_ANY_SITE = frozenset(_SITES)
_STATEMENT = frozenset((Kind.TERM, Kind.QUALIFIER, Kind.COPULA, Kind.VERB))
_CLAUSE_ENDS = frozenset((Kind.COMMA, Kind.CLAUSE_END, Kind.COLON, Kind.DASH, Kind.AND))
_LINE_ENDS = frozenset((Kind.COLON, Kind.DASH))
_JOINTS = frozenset((Kind.AND, Kind.PREPOSITION))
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
        if not (kinds := token.kinds):
            continue
        if site and kinds & _LINE_ENDS:
            return SpecimenLine(site, has_procedure)
        if token.before or kinds & _STATEMENT:
            closed = not token.before and tokens[index - 1].kinds & {Kind.PROCEDURE, Kind.COMMA}
            return SpecimenLine(site or Kind.ORGAN, True) if has_procedure and closed else None
        has_procedure |= Kind.PROCEDURE in kinds
        extra |= has_procedure or not kinds.isdisjoint(_JOINTS)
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


def _named_organs(tokens: Sequence[Token]) -> Iterator[NamedOrgan]:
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
    """As in "adenocarcinoma of the sigmoid colon", and "adenocarcinoma (colonic)"."""
    is_adjective = tokens[index].word.endswith(("ic", "ial", "tal", "nal", "ary", "ian"))
    ends = all(each.kinds & {Kind.CLOSE, Kind.COMMA} for each in tokens[index + 1 : index + 2])
    if index > 1 and is_adjective and ends and tokens[index - 1].kinds & {Kind.OPEN, Kind.COMMA}:
        return index - 2 if tokens[index - 2].is_tumour else None
    for position in range(index - 1, max(0, index - 5), -1):
        token = tokens[position]
        if Kind.OF in token.kinds:
            return position - 1 if tokens[position - 1].is_tumour else None
        if token.kinds and not token.kinds & {Kind.DETERMINER, Kind.ORGAN, Kind.OTHER_ORGAN}:
            break
    return None


def _is_source(tokens: Sequence[Token], index: int) -> bool:
    """As in "colorectal primary", "metastasis from the known tonsil" and "origin: breast"."""
    is_matched = any(each.before == Rule.AFFIRMED for each in tokens[max(0, index - 8) : index])
    for token in tokens[index + 1 : index + 4]:
        if Kind.ORIGIN in token.kinds:
            return Kind.ORGAN not in tokens[index].kinds or Kind.METASTATIC not in token.kinds
        if "phenotype" in token.word or "profile" in token.word:  # it types only a metastasis
            return any(Kind.METASTATIC in each.kinds for each in tokens[:index])
        if Kind.MASS in token.kinds and Kind.OTHER_ORGAN in tokens[index].kinds and is_matched:
            return True
        if not token.kinds & {Kind.OTHER_ORGAN, Kind.OR} and token.word != "tract":
            break
    for position in range(index - 1, max(-1, index - 7), -1):
        token = tokens[position]
        if Kind.FROM in token.kinds:
            earlier = tokens[: position + 1]
            return any(
                each.is_tumour or Kind.METASTATIC in each.kinds or each.word == "spread"
                for each in earlier
            )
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
    if index and tokens[index - 1].word == "secondary":
        return True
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


@dataclass(frozen=True)
class OriginReader:
    """Notes on a sentence's mentions where each tumour arose, and adds those of an origin alone."""

    tokens: Sequence[Token]
    kinds: set[Kind]
    mentions: dict[int, Mention]
    new_mention: Callable[[Finding, int], Mention]

    def read(self, site: Kind | None) -> None:
        for named in _named_organs(self.tokens):
            if named.tumour is not None and named.tumour in self.mentions:
                self._read_tumour(named, self.mentions[named.tumour])
            else:
                self._read_origin_alone(named)
        if Kind.METASTATIC in self.kinds and not self.kinds & {
            Kind.SECONDARY_SITE,
            Kind.MULTIFOCAL,
        }:
            self._read_doubt_of_origin()
        if site != Kind.OTHER_ORGAN and any(each.is_foreign for each in self.mentions.values()):
            self._suspect_sources()
        if Kind.UNLIKELY in self.kinds:
            self._dismiss_sources()

    def _read_tumour(self, named: NamedOrgan, mention: Mention) -> None:
        """As in "colonic adenocarcinoma"."""
        if Kind.METASTATIC in self.kinds:
            mention.names_origin |= mention.rule != Rule.STATED or self._states_spread()
            if mention.rule == Rule.HISTORY and self._is_source_of_spread(named.position):
                mention.rule = Rule.STATED
        if Kind.DIFFERENTIAL in self.kinds and mention.rule == Rule.STATED and mention.incidental:
            mention.rule = Rule.HEDGED
        is_organ = Kind.PRIMARY not in self.tokens[named.position].kinds
        if is_organ or not mention.is_foreign:
            mention.origin = "own" if named.own else "foreign"
            mention.names_organ |= named.own and is_organ

    def _read_origin_alone(self, named: NamedOrgan) -> None:
        """As in "of colonic origin"."""
        mention = self.mentions[named.position] = self.new_mention(ORIGIN, named.position)
        mention.origin, mention.names_origin = "own" if named.own else "foreign", True
        mention.names_organ = Kind.ORGAN in self.tokens[named.position].kinds
        earlier = self.tokens[: named.position]
        if mention.rule == Rule.HISTORY and Kind.METASTATIC in self.kinds:
            mention.rule = Rule.STATED  # "a metastasis from the known colonic primary"
        elif mention.rule == Rule.STATED and earlier and earlier[-1].word == "for":
            mention.rule = Rule.GENERAL  # "CDX2, for colonic origin"
        elif named.own and (mention.rule == Rule.NEGATED or _is_denied(earlier)):
            self._deny_own_origin(mention)
        elif mention.rule == Rule.STATED and _is_one_of_two(earlier, named.own):
            mention.rule = Rule.HEDGED

    def _deny_own_origin(self, mention: Mention) -> None:
        """With "not a lung primary" another origin is certain; with "against", only suspected."""
        cues = (each for each in self.tokens if each.start == mention.cue[0])
        is_certain = any(each.word in ("not", "rather") for each in cues)
        mention.rule = Rule.STATED if is_certain else Rule.HEDGED
        mention.origin, mention.names_organ = "foreign", False

    def _is_source_of_spread(self, index: int) -> bool:
        """As in "a metastasis from the known laryngeal carcinoma"."""
        earlier = self.tokens[max(0, index - 7) : index]
        return self._states_spread() and any(
            first.kinds & {Kind.METASTATIC} and (first.kinds | second.kinds) & {Kind.FROM, Kind.OF}
            for first, second in itertools.pairwise(earlier)
        )

    def _states_spread(self) -> bool:
        """Whether the sentence says that there is a metastasis, and does not only suspect one."""
        spreads = (at for at, token in enumerate(self.tokens) if Kind.METASTATIC in token.kinds)
        cues = (cue_for(self.tokens, index) for index in spreads)
        return any(
            not cue or cue.rule not in (Rule.HEDGED, Rule.NEGATED, Rule.GENERAL) for cue in cues
        )

    def _read_doubt_of_origin(self) -> None:
        """As in "primary or metastatic", and "a metastasis cannot be excluded"."""
        for index, token in enumerate(self.tokens):
            if Kind.METASTATIC not in token.kinds:
                continue
            mention = self.new_mention(ORIGIN, index)
            near = {each.word for each in self.tokens[max(0, index - 1) : index + 2]}
            either = (
                Kind.PRIMARY in self.kinds
                and mention.rule == Rule.STATED
                and near & {"or", "vs", "versus"}
            )
            later = cue_after(self.tokens, index)
            is_hedged = Rule.HEDGED in (mention.rule, later and later.rule)
            is_concluded = mention.rule == Rule.STATED and _is_conclusion(self.tokens, index)
            if not mention.secondary_site and (either or is_hedged or is_concluded):
                mention.rule, mention.origin, mention.names_origin = Rule.HEDGED, "foreign", True
                self.mentions[index] = mention

    def _suspect_sources(self) -> None:
        """Another organ's tumour that this one is compared with may be its source."""
        if any(
            token.before in (Rule.NEGATED, Rule.GENERAL) or token.after == Rule.NEGATED
            for token in self.tokens
        ):
            return
        for index, mention in self.mentions.items():
            if mention.is_foreign and not mention.names_origin:
                is_patients = ("patient", "'") in itertools.pairwise(
                    each.word for each in self.tokens[max(0, index - 6) : index]
                )
                if mention.rule == Rule.HEDGED or (mention.rule == Rule.STATED and is_patients):
                    mention.rule, mention.names_origin = Rule.HEDGED, True

    def _dismiss_sources(self) -> None:
        """As in "a metastasis from the colon is unlikely", and "a lung primary is unlikely"."""
        last = max(at for at, token in enumerate(self.tokens) if Kind.UNLIKELY in token.kinds)
        start = max(
            (at for at in range(last) if Kind.CLAUSE_END in self.tokens[at].kinds), default=-1
        )
        named = [self.mentions[at] for at in sorted(self.mentions) if start < at < last]
        if named and named[-1].finding is ORIGIN and named[-1].names_organ:
            self._deny_own_origin(named[-1])
            return
        for mention in itertools.takewhile(lambda each: each.is_foreign, reversed(named)):
            mention.rule = Rule.NEGATED


def _is_one_of_two(earlier: Sequence[Token], own: bool) -> bool:
    """As in "cannot distinguish a lung primary from ...", and "is favoured over a lung primary"."""
    if own and any(Kind.VERSUS in each.kinds for each in earlier):
        return True
    for token in reversed(earlier):
        if Kind.DIFFERENTIAL in token.kinds:
            return True
        settles = token.kinds & {Kind.CONCLUDES, Kind.CLAUSE_END, Kind.COPULA, Kind.COMMA}
        if (settles and token.word != "new") or token.before == Rule.AFFIRMED:
            break
    return False


def _is_denied(earlier: Sequence[Token]) -> bool:
    """As in "did not arise in the"."""
    pairs = itertools.pairwise(earlier[-4:])
    return any(first.word == "not" and Kind.AROSE in second.kinds for first, second in pairs)


def _is_conclusion(tokens: Sequence[Token], index: int) -> bool:
    """As in "this represents a metastasis", with no word on its source."""
    earlier = [each for each in tokens[max(0, index - 3) : index] if Kind.FILLER not in each.kinds]
    later = [
        each
        for each in tokens[index + 1 :]
        if each.word not in ("disease", "deposit", "tumor", "tumour")
    ]
    if not earlier or (
        later
        and not later[0].kinds & {Kind.COMMA, Kind.CLAUSE_END}
        and later[0].before != Rule.NEGATED
    ):
        return False
    is_concluded = earlier[-1].word in ("is", "be") or Kind.CONCLUDES in earlier[-1].kinds
    return is_concluded or earlier[-1].before == Rule.AFFIRMED or tokens[index - 2].word == "as"
