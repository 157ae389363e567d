"""Reading one sentence: which findings it names, and how it means each."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from histonote.reports import forms, growth_patterns, origin
from histonote.reports.context import Cue, cue_for, firmness, is_in_brackets, is_supposed
from histonote.reports.kinds import Kind, Rule
from histonote.reports.mention import OTHER_PATTERNS, STAGE, TYPED, Firmness, Mention
from histonote.reports.sections import REVISIONS
from histonote.reports.tokenize import SEPARATORS, Token, kinds_in
from histonote.scheme import Finding

_TYPE_MARKS = frozenset((Kind.COMMA, Kind.DASH, Kind.OPEN, Kind.CLOSE, Kind.COLON))
_ASIDE = frozenset((Kind.COMMA, Kind.AND, Kind.OR, Kind.FILLER))
_FACTS = (Kind.MALIGNANT, Kind.PERCENT, Kind.BENIGN, Kind.DOUBT)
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
    asks_predominant: bool = False
    """The last line was the field "Predominant pattern", so this one is its answer."""
    on_assay: bool = False
    """It is an addendum that gives an assay's result, with the laboratory's standard text."""

    def mention(self, finding: Finding, token: Token, rule: Rule = Rule.STATED) -> Mention:
        span = token.start, token.end
        return Mention(
            finding, *span, self.section, self.revision, self.specimen, self.specimen_ids, rule
        )


def read_sentence(tokens: list[Token], context: Context, site: Kind | None) -> list[Mention]:
    """The mentions in one sentence. `site` is the kind of place that its specimen is from."""
    kinds = kinds_in(tokens)
    is_answer = context.asks_predominant and tokens[0].is_pattern and len(tokens) < 6
    context.asks_predominant = (
        Kind.PREDOMINANT in kinds and Kind.PATTERN not in kinds and len(tokens) < 5
    )
    if is_answer:
        return _first_is_predominant(_Sentence(tokens, kinds, context, site).read())
    asks_for_one = context.single_choice and Kind.BOX in kinds and Kind.COLON not in kinds
    context.single_choice = asks_for_one or Kind.PREDOMINANT in kinds
    if Kind.BOX not in kinds and Kind.OPEN not in kinds:
        return _Sentence(tokens, kinds, context, site).read()
    unchosen = forms.unchosen(tokens, context.single_choice)
    mentions = [
        context.mention(finding, tokens[index], rule)
        for index, rule in unchosen.items()
        if (finding := tokens[index].finding)
    ]
    chosen = [token for index, token in enumerate(tokens) if index not in unchosen]
    chosen = _without_asides(chosen)
    read = _Sentence(chosen, kinds_in(chosen), context, site).read()
    if (
        context.single_choice
        and Rule.BOX in unchosen.values()
        and not any(each.percentage for each in read)
    ):
        _first_is_predominant(read)
    mentions += read
    return sorted(mentions, key=lambda each: each.start)


def _first_is_predominant(mentions: list[Mention]) -> list[Mention]:
    for each in [each for each in mentions if each.finding.role == "pattern"][:1]:
        each.predominant = each.rule == Rule.STATED
    return mentions


def _without_asides(tokens: list[Token]) -> list[Token]:
    """Drop the brackets that hold only unknown words, such as "(TTF-1, napsin A)"."""
    kept: list[Token] = []
    opened: int | None = None
    for token in tokens:
        inside = kept[len(kept) if opened is None else opened + 1 :]
        if Kind.CLOSE in token.kinds and any(each.word[0].isalpha() for each in inside):
            del kept[opened:]
        else:
            kept.append(token)
        if not token.kinds <= _ASIDE:
            opened = len(kept) - 1 if Kind.OPEN in token.kinds else None
    return kept


class _Sentence:
    """`mentions` is keyed by the position of each mention's token."""

    def __init__(
        self, tokens: list[Token], kinds: set[Kind], context: Context, site: Kind | None
    ) -> None:
        self.tokens, self.context, self.site = tokens, context, site
        self.kinds = kinds
        self.mentions: dict[int, Mention] = {}

    def read(self) -> list[Mention]:
        tokens, mentions = self.tokens, self.mentions
        if Kind.CUE in self.kinds:
            forms.resolve_answers(tokens)
        for index, finding in _findings(tokens):
            mentions[index] = self._mention(finding, index)
        tumours = {index: each for index, each in mentions.items() if tokens[index].is_tumour}
        for index, tumour in tumours.items():
            self._place_tumour(index, tumour)
        for index, mention in mentions.items():
            mention.incidental |= self._is_detail(index, mention)
        if tumours or self.kinds & {Kind.ORIGIN, Kind.AROSE, Kind.METASTATIC, Kind.FROM}:
            origin.OriginReader(tokens, self.kinds, mentions, self._mention).read(self.site)
        if len(tumours) > 1:
            self._doubt_parts(list(tumours.values()))
        growth_patterns.describe(tokens, mentions, tumours, self.context.tumour)
        for tumour in tumours.values():
            if tumour.rule == Rule.STATED and tumour.finding.role != "untyped":
                self.context.tumour = tumour
        return [mentions[index] for index in sorted(mentions)]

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
        elif finding.role == "benign" and Kind.SURROUNDINGS in self.kinds:
            around = (each for each in self.tokens[:index] if not each.finding)
            mention.secondary_site = any(Kind.SURROUNDINGS in each.kinds for each in around)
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
        """Forms, definitions and prose about an assay name tumours without diagnosing them."""
        if self._is_general(index, mention):
            mention.rule = Rule.GENERAL
        elif (
            self.context.on_assay
            and mention.section == "addendum"
            and self._is_assay_indication(index)
        ):
            mention.section, mention.rule = "comment", Rule.GENERAL
        elif mention.section == "addendum" and Kind.ANCILLARY in self.kinds:
            mention.section = "comment"
        elif Kind.OPEN in self.kinds and forms.is_remark_on_specimen(self.tokens, index):
            mention.rule = Rule.HISTORY
        elif (
            Kind.MODAL in self.kinds
            and mention.rule == Rule.STATED
            and mention.is_malignant
            and is_supposed(self.tokens, index)
        ):
            mention.rule = Rule.GENERAL if mention.section in _PROSE else Rule.HEDGED

    def _is_general(self, index: int, mention: Mention) -> bool:
        kinds, tokens = self.kinds, self.tokens
        if Kind.LITERATURE in kinds and (mention.section in _PROSE or kinds.isdisjoint(_FACTS)):
            return True
        return (
            (Kind.DEFINITION in kinds and forms.is_defined(tokens, index))
            or (Kind.MEASURE in kinds and forms.is_in_field_name(tokens, index))
            or (Kind.STAGE in kinds and forms.is_in_definition(tokens, index))
        )

    def _is_assay_indication(self, index: int) -> bool:
        """Whether a tumour is named as what an assay is for, as in "for use in colonic cancer"."""
        earlier = self.tokens[:index]
        if not self.tokens[index].is_tumour or any(token.before for token in earlier):
            return False
        if earlier and Kind.DETERMINER in earlier[-1].kinds:
            return False
        return any(token.word in ("in", "for", "use") for token in earlier[-4:])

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

    def _place_tumour(self, index: int, tumour: Mention) -> None:
        resected = origin.follows_own_specimen(self.tokens, index)
        site = Kind.ORGAN if resected else self.site
        # What is in a node or at a margin does not replace the tumour that was operated on.
        incidental = tumour.secondary_site and not resected and tumour.finding.role == "tumour"
        tumour.firmness = firmness(self.tokens, index)
        tumour.incidental = (
            incidental
            or tumour.firmness is Firmness.TALKED_ABOUT
            or _is_incidental(self.tokens, index)
            or (Kind.OPEN in self.kinds and is_in_brackets(self.tokens, index))
        )
        if site == Kind.METASTATIC_SITE or origin.is_metastatic(self.tokens, index):
            tumour.origin = "unstated"
        elif site == Kind.OTHER_ORGAN:
            tumour.origin = "foreign"
        if tumour.finding.foreign:
            tumour.names_origin |= tumour.origin == "unstated"
            tumour.origin = "foreign"

    def _doubt_parts(self, tumours: Sequence[Mention]) -> None:
        """A type is in doubt if it is a part of another tumour, or cannot be told from one."""
        stated = [each for each in tumours if each.rule == Rule.STATED]
        others = (each for each in stated if each.finding.role == "tumour" and not each.is_foreign)
        is_part = Kind.COMBINED in self.kinds and any(not each.finding.present for each in others)
        for each in stated:
            if (is_part and each.finding.present) or Kind.INDISTINCT in self.kinds:
                each.rule = Rule.HEDGED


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
    if token.kinds >= {Kind.DOUBT, Kind.HISTOLOGICAL}:  # a grade raises no doubt of its own tumour
        return not any(each.is_tumour for each in tokens[index + 1 : index + 4])
    if Kind.TERM in token.kinds or token.is_pattern:
        return True
    if not token.is_tumour:
        return all(each.kinds & SEPARATORS for each in (*tokens[:index], *following[:1]))
    if _names_type(tokens, index):
        return True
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


def _names_type(tokens: Sequence[Token], index: int) -> bool:
    """Whether an adjective is the diagnosis: "carcinoma, squamous type", "carcinoma (squamous)"."""
    earlier = [each for each in tokens[max(0, index - 6) : index] if not each.kinds & _TYPE_MARKS]
    later = [each for each in tokens[index + 1 : index + 5] if not each.kinds & _TYPE_MARKS]
    if (
        earlier
        and earlier[-1].kinds & {Kind.MINOR, Kind.AND, Kind.PREPOSITION}
        and earlier[-1].word != "of"
    ):
        return False
    is_typed = any(
        Kind.TYPE in each.kinds and not each.word.endswith("s") for each in later[:2]
    ) and not later[0].kinds & {
        Kind.AND,
        Kind.OR,
    }
    after_term = bool(earlier) and earlier[-1].kinds >= {Kind.UNTYPED, Kind.TERM}
    closes = all(each.kinds <= _TYPE_MARKS for each in tokens[index + 1 : index + 2])
    return (is_typed and not any(each.word in ("with", "no") for each in earlier)) or (
        after_term and closes
    )


def _is_incidental(tokens: Sequence[Token], index: int) -> bool:
    """A bare adjective, "the carcinoma", "required for ...", or a name near a doubt or denial."""
    last = tokens[max(0, index - 1)]
    is_adjective = Kind.QUALIFIER in tokens[index].kinds and not _names_type(tokens, index)
    if is_adjective or Kind.DETERMINER in last.kinds or last.word in _OBJECT_OF:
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
