"""Finding the diagnoses that a report mentions, each with its context."""

import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from histonote.reports import context as context_rules
from histonote.reports import growth_patterns, origin
from histonote.reports.context import Cue, cue_for
from histonote.reports.kinds import Kind, Rule
from histonote.reports.lexicon import ENGLISH
from histonote.reports.mention import (
    ORIGIN,
    OTHER_PATTERNS,
    STAGE,
    TYPED,
    Mention,
)
from histonote.reports.sections import OTHER, REVISIONS, ReportSection
from histonote.reports.tokenize import SEPARATORS, Token, Words
from histonote.scheme import Finding

Stretch = tuple[ReportSection, tuple[str, ...], Kind | None]
"""Part of a section, with the specimens that it is about and their kind of site."""

_PLACING = ("in", "within", "at")
_OBJECT_OF = ("for", "involvement")  # the last is "involvement by"
_PROSE = ("addendum", "comment", "microscopic", "other")
# These cues do not change what a mention says, but the section that it belongs to.
_SECTION_BY_CUE = {Rule.AMENDED: "amendment", Rule.FROZEN: "frozen", Rule.SUPERSEDED: "superseded"}


@dataclass(slots=True)
class Context:
    """The state that carries over from one sentence to the next."""

    section: str
    revision: int
    specimen: int
    specimen_ids: tuple[str, ...]
    site: Kind | None = None
    """The kind of place that the specimen is from."""
    tumour: Mention | None = None
    """The last tumour stated in this specimen. A later pattern describes it."""
    single_choice: bool = False
    """A form's list is under way, of which only one box is to be ticked."""
    on_assay: bool = False
    """It is an addendum that gives an assay's result, with the laboratory's standard text."""

    def mention(self, finding: Finding, token: Token, rule: Rule = Rule.STATED) -> Mention:
        span = token.start, token.end
        return Mention(
            finding, *span, self.section, self.revision, self.specimen, self.specimen_ids, rule
        )


def read_sentence(tokens: list[Token], context: Context, site: Kind | None) -> list[Mention]:
    """The mentions in one sentence. `site` is the kind of place that its specimen is from."""
    context.single_choice = context_rules.is_single_choice(tokens, context.single_choice)
    unchosen = context_rules.unchosen(tokens, context.single_choice)
    mentions = [
        context.mention(finding, tokens[index], rule)
        for index, rule in unchosen.items()
        if (finding := tokens[index].finding)
    ]
    chosen = [token for index, token in enumerate(tokens) if index not in unchosen]
    mentions += _Sentence(chosen, context, site).read()
    return sorted(mentions, key=lambda each: each.start)


class _Sentence:
    """Reads one sentence. `mentions` is keyed by the position of each mention's token."""

    def __init__(self, tokens: list[Token], context: Context, site: Kind | None) -> None:
        self.tokens, self.context, self.site = tokens, context, site
        self.kinds = {kind for token in tokens for kind in token.kinds}
        self.mentions: dict[int, Mention] = {}

    def read(self) -> list[Mention]:
        tokens, mentions = self.tokens, self.mentions
        context_rules.resolve_answers(tokens)
        for index, finding in _findings(tokens):
            mentions[index] = self._mention(finding, index)
        tumours = {index: each for index, each in mentions.items() if tokens[index].is_tumour}
        for index, tumour in tumours.items():
            self._place_tumour(index, tumour)
        for index, mention in mentions.items():
            mention.incidental |= self._is_detail(index, mention)
        if tumours or self.kinds & {Kind.ORIGIN, Kind.AROSE, Kind.METASTATIC}:
            self._read_origins()
        growth_patterns.describe(tokens, mentions, tumours, self.context.tumour)
        for tumour in tumours.values():
            if tumour.rule == Rule.STATED and tumour.finding.role != "untyped":
                self.context.tumour = tumour
        return list(mentions.values())

    def _mention(self, finding: Finding, index: int) -> Mention:
        mention = self.context.mention(finding, self.tokens[index])
        if cue := cue_for(self.tokens, index):
            self._apply(cue, mention)
        self._demote_boilerplate(index, mention)
        if self.site not in (None, Kind.ORGAN):
            mention.secondary_site = True
        elif self.kinds & {Kind.SECONDARY_SITE, Kind.METASTATIC_SITE}:
            reach = sorted((index, cue.position if cue else index))
            mention.secondary_site = origin.is_at_secondary_site(self.tokens, *reach)
        return mention

    def _apply(self, cue: Cue, mention: Mention) -> None:
        mention.cue = self.tokens[cue.position].start, self.tokens[cue.position].end
        if cue.rule == Rule.AFFIRMED:
            mention.names_origin = True
        elif cue.rule not in _SECTION_BY_CUE:
            mention.rule = cue.rule
        elif mention.section != "history":
            mention.section = _SECTION_BY_CUE[cue.rule]

    def _demote_boilerplate(self, index: int, mention: Mention) -> None:
        """Prose about the literature or an assay names tumours without diagnosing them."""
        if mention.section in _PROSE and Kind.LITERATURE in self.kinds:
            mention.rule = Rule.GENERAL
        elif (
            self.context.on_assay
            and mention.section == "addendum"
            and self._is_assay_indication(index)
        ):
            mention.section, mention.rule = "comment", Rule.GENERAL
        elif mention.section == "addendum" and Kind.ANCILLARY in self.kinds:
            mention.section = "comment"

    def _is_detail(self, index: int, mention: Mention) -> bool:
        """Whether a revision's benign finding or "carcinoma" only adds to the diagnosis."""
        if mention.section not in REVISIONS or mention.finding.role in TYPED:
            return False
        last = self.tokens[max(0, index - 1)]
        if (
            Kind.ADDITIVE in self.kinds
            or Kind.DETERMINER in last.kinds
            or self._is_elsewhere(index)
        ):
            return True
        placed = any(each.word in _PLACING for each in (last, *self.tokens[index + 1 : index + 2]))
        is_plain = mention.section == "amendment" and mention.cue == (0, 0)
        return is_plain and (placed or Kind.AFFIRMATIVE in self.kinds)

    def _is_elsewhere(self, index: int) -> bool:
        """As in "the uninvolved lung shows emphysema", and "the node is benign"."""
        for position, token in enumerate(self.tokens[: index + 1]):
            if Kind.OF in token.kinds:
                break
            if token.kinds & {Kind.SURROUNDINGS, Kind.SECONDARY_SITE}:
                rest = self.tokens[position + 1 :]
                return any(
                    each.kinds & {Kind.VERB, Kind.COPULA, Kind.COLON, Kind.DASH} for each in rest
                )
        return False

    def _is_assay_indication(self, index: int) -> bool:
        """Whether a tumour is named as what an assay is for, as in "for use in colonic cancer"."""
        earlier = self.tokens[:index]
        if not self.tokens[index].is_tumour or any(token.before for token in earlier):
            return False
        if earlier and Kind.DETERMINER in earlier[-1].kinds:
            return False
        return any(token.word in ("in", "for", "use") for token in earlier[-4:])

    def _place_tumour(self, index: int, tumour: Mention) -> None:
        resected = origin.follows_own_specimen(self.tokens, index)
        site = Kind.ORGAN if resected else self.site
        # What is in a node or at a margin does not replace the tumour that was operated on.
        incidental = tumour.secondary_site and not resected and tumour.finding.role == "tumour"
        tumour.incidental = incidental or _is_incidental(self.tokens, index)
        if site == Kind.METASTATIC_SITE or origin.is_metastatic(self.tokens, index):
            tumour.origin = "unstated"
        elif site == Kind.OTHER_ORGAN:
            tumour.origin = "foreign"
        if tumour.finding.foreign:
            tumour.names_origin |= tumour.origin == "unstated"
            tumour.origin = "foreign"

    def _read_origins(self) -> None:
        spreads = Kind.METASTATIC in self.kinds
        for named in origin.origins(self.tokens):
            is_organ = Kind.PRIMARY not in self.tokens[named.position].kinds
            if named.tumour is not None and named.tumour in self.mentions:
                mention = self.mentions[named.tumour]
                mention.names_origin |= spreads and (
                    mention.rule != Rule.STATED or self._states_spread()
                )
                if mention.is_foreign and not is_organ:
                    continue
            else:
                mention = self.mentions[named.position] = self._mention(ORIGIN, named.position)
                mention.names_origin = True
                if mention.rule == Rule.HISTORY and spreads:  # "metastasis from the known ..."
                    mention.rule = Rule.STATED
                elif mention.rule == Rule.STATED and self._is_purpose(named.position):
                    mention.rule = Rule.GENERAL
            if (
                Kind.DIFFERENTIAL in self.kinds
                and mention.rule == Rule.STATED
                and mention.incidental
            ):
                mention.rule = Rule.HEDGED
            mention.origin = "own" if named.own else "foreign"
            mention.names_organ |= named.own and is_organ
        if spreads and not self.kinds & {Kind.SECONDARY_SITE, Kind.MULTIFOCAL}:
            self._read_doubt_of_origin()

    def _is_purpose(self, index: int) -> bool:
        """As in "CDX2, for colonic origin", which says what a stain was done for."""
        return index > 0 and self.tokens[index - 1].word == "for"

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
            mention = self._mention(ORIGIN, index)
            near = {each.word for each in self.tokens[max(0, index - 1) : index + 2]}
            either = (
                Kind.PRIMARY in self.kinds
                and mention.rule == Rule.STATED
                and near & {"or", "vs", "versus"}
            )
            if not mention.secondary_site and (either or mention.rule == Rule.HEDGED):
                mention.rule, mention.origin, mention.names_origin = Rule.HEDGED, "foreign", True
                self.mentions[index] = mention


def _findings(tokens: Sequence[Token]) -> Iterator[tuple[int, Finding]]:
    for index, token in enumerate(tokens):
        if Kind.OTHER_PATTERNS in token.kinds:
            yield index, OTHER_PATTERNS
        elif Kind.STAGE in token.kinds:
            yield index, STAGE
        elif token.finding and _names_finding(tokens, index):
            yield index, token.finding


def _names_finding(tokens: Sequence[Token], index: int) -> bool:
    """A word such as "squamous" or "pending" stands for a whole finding only in some places."""
    token, following = tokens[index], tokens[index + 1 : index + 3]
    if Kind.TERM in token.kinds or token.is_pattern:
        return True
    if not token.is_tumour:
        return all(each.kinds & SEPARATORS for each in (*tokens[:index], *following[:1]))
    if len(following) == 2 and following[1].is_tumour and not following[0].kinds:
        return True  # "squamous epithelial carcinoma"
    if following and not following[0].kinds & {*SEPARATORS, Kind.TYPE, Kind.CUE, Kind.MALIGNANT}:
        return False
    if len(following) == 2 and Kind.AND in following[0].kinds and not following[1].is_tumour:
        return False  # "squamous and glandular features"
    if index == 0 or tokens[index - 1].kinds & {Kind.COLON, Kind.COPULA}:
        return True
    lesser = tokens[index - 1].kinds & {Kind.MINOR, Kind.PREPOSITION, Kind.AND}
    return not lesser and any(each.kinds >= {Kind.MALIGNANT, Kind.TERM} for each in tokens)


def _is_incidental(tokens: Sequence[Token], index: int) -> bool:
    """A bare adjective, "the carcinoma", "required for ...", or a name near a doubt or denial."""
    last = tokens[max(0, index - 1)]
    if (
        Kind.QUALIFIER in tokens[index].kinds
        or Kind.DETERMINER in last.kinds
        or last.word in _OBJECT_OF
    ):
        return True
    following = tokens[1:2] if index == 0 and Kind.UNTYPED in tokens[0].kinds else ()
    if any(
        token.kinds & {Kind.VERB, Kind.COPULA} for token in following
    ):  # "Carcinoma invades ..."
        return True
    for token in reversed(tokens[:index]):
        if token.kinds & {Kind.CLAUSE_END, Kind.COLON, Kind.COPULA} or token.before in (
            Rule.AFFIRMED,
            Rule.AMENDED,
        ):
            break
        if token.before in (Rule.NEGATED, Rule.HEDGED, Rule.HISTORY, Rule.GENERAL):
            return True
    return False


_TYPES = frozenset((Kind.MIXED, Kind.TUMOUR, Kind.PATTERN))
_ANY = _TYPES | {
    Kind.OTHER_PATTERNS,
    Kind.PREDOMINANT,
    Kind.OTHER_ORGAN,
    Kind.METASTATIC,
    Kind.UNTYPED,
    Kind.BENIGN,
    Kind.DOUBT,
    Kind.STAGE,
    Kind.ORIGIN,
}
# How "Lung, left upper lobe, lobectomy" starts and ends.
_SPECIMEN_LINE = (Kind.ORGAN, Kind.COMMA, Kind.COMMA, Kind.PROCEDURE)
_EXCEPTING = ("otherwise", "of", ",")  # "the rest of the diagnosis is unchanged"
_FROZEN_WORDS = frozenset(ENGLISH["headings"]["sections"]["frozen"])
_PROCEDURE = frozenset((Kind.PROCEDURE,))
_ANCILLARY, _UNCHANGED = frozenset((Kind.ANCILLARY,)), frozenset((Kind.UNCHANGED,))


def find_mentions(words: Words, stretches: Sequence[Stretch]) -> list[Mention]:
    """Every mention, in order. `stretches` are the sections, cut where a specimen starts."""
    mentions: list[Mention] = []
    above = last = ""  # the last section that was no comment, and the last of any kind
    for section, ids, site in stretches:
        if not ids:
            above, last = above if last == "comment" else last, section.kind
            context = _context(words, section)
        else:
            context.specimen, context.specimen_ids = section.start, ids
            context.site, context.tumour = site, None
            if site and context.section == "comment" and above in ("diagnosis", *REVISIONS):
                context.section = above
        mentions += _read_stretch(words, section, above, context)
    return mentions


def _read_stretch(
    words: Words, section: ReportSection, above: str, context: Context
) -> Iterator[Mention]:
    wanted = _TYPES if section.kind == "gross" else _ANY
    for sentence, is_wanted in _sentences(words, section, wanted):
        tokens = words.tokens(sentence)
        line = origin.specimen_line(tokens)
        is_head = context.specimen_ids and context.site and sentence.start < section.start + 6
        if line and line.starts_specimen:
            context.section = _section_of_specimen(context.section, above, tokens)
            if not is_head:
                context.specimen, context.site, context.tumour = sentence.start, line.site, None
        if section.kind == "gross":
            context.section = OTHER if _is_histology(tokens, line) else "gross"
        if is_wanted:
            site = line.site if line and not is_head else context.site
            yield from read_sentence(tokens, context, site)


def _section_of_specimen(section: str, above: str, tokens: Sequence[Token]) -> str:
    """A specimen's line may end a section, although no heading does."""
    if section == "comment" and above in ("diagnosis", *REVISIONS):
        return above  # the comment was on the specimen before
    return "diagnosis" if above != "diagnosis" and _ends_history(section, tokens) else section


def _context(words: Words, section: ReportSection) -> Context:
    context = Context(section.kind, section.revision, section.start, ())
    if section.kind == "addendum":
        context.on_assay = words.has_phrase(_ANCILLARY, section.start, section.stop)
        unchanged = words.find_phrases(_UNCHANGED, section.start, section.stop)
        if any(words.words[index - 1] not in _EXCEPTING for index in unchanged):
            context.section = OTHER
    return context


def _sentences(
    words: Words, section: ReportSection, wanted: frozenset[Kind]
) -> Iterator[tuple[range, bool]]:
    """Each sentence that may name a finding (True), after the last that may name its specimen."""
    done = section.start
    for index in words.find_phrases(wanted, section.start, section.stop):
        if index < done:
            continue
        sentence = words.sentence(index, done, section.stop)
        for procedure in list(words.find_phrases(_PROCEDURE, done, sentence.start))[-1:]:
            yield words.sentence(procedure, done, sentence.start), False
        yield sentence, True
        done = sentence.stop


def _is_histology(tokens: Sequence[Token], line: origin.SpecimenLine | None) -> bool:
    """What the naked eye cannot see shows that the heading after a gross description is lost."""
    if any(token.word in _FROZEN_WORDS for token in tokens):
        return False
    terms = [token for token in tokens if Kind.TERM in token.kinds]
    described = any(Kind.HISTOLOGICAL in token.kinds for token in tokens)
    answers = any(Kind.COLON in token.kinds for token in tokens)
    diagnosed = described or bool(line and line.starts_specimen and answers)
    return any(term.is_pattern or (diagnosed and term.is_tumour) for term in terms)


def _ends_history(section: str, tokens: Sequence[Token]) -> bool:
    """A line such as "Lung, wedge:" starts a diagnosis that has no heading."""
    if section not in ("history", OTHER):
        return False
    if len(tokens) > 3 and len(tokens[1].word) == 1 and Kind.COLON in tokens[2].kinds:
        tokens = tokens[3:]  # "Part 1:"
    for index, token in enumerate(tokens[1:], start=1):
        if token.kinds & {Kind.COLON, Kind.DASH}:
            return index > 1
        if token.before or token.word.isdigit():  # "Prior lobectomy:", "Lobectomy 2015:"
            return False
    ends = [token.kinds for token in (*tokens[:2], *tokens[-2:])]
    return len(tokens) > 3 and all(map(operator.contains, ends, _SPECIMEN_LINE))
