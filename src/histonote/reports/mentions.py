"""Every finding that a report names, each with the context that decides how it is read."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from histonote.reports import forms, growth, places
from histonote.reports.outline import OTHER, REVISIONS, Section
from histonote.reports.scope import PAUSES, Cue, cue_for
from histonote.reports.sentences import Token, Words
from histonote.terms import Finding

STATED = "stated"
# Stand-ins for what has no term of its own: "colorectal primary", and "other patterns".
ORIGIN = Finding(role="untyped", words=("origin",))
OTHER_PATTERNS = Finding(role="pattern", words=("other patterns",))
_PROSE = ("addendum", "comment", "microscopic", OTHER)
_MOVES = {"amended": "amendment", "frozen": "frozen", "superseded": "superseded"}


@dataclass(slots=True, eq=False)
class Mention:
    finding: Finding
    start: int
    end: int
    section: str
    revision: int
    specimen: int
    rule: str = STATED
    cue: tuple[int, int] = (0, 0)
    outpost: bool = False
    """It is said of a margin, a node or another organ only."""
    origin: str = ""
    """Of a tumour: "own", "foreign" (it arose in another organ), "unstated" (a metastasis), or ""."""
    qualifier: bool = False
    """It is named by an adjective alone."""
    in_passing: bool = False
    """Of a tumour: it is no plain statement, so it yields to one that is."""
    explains: bool = False
    """Of a foreign tumour: it is given as the source of what was found."""
    host: "Mention | None" = None
    """Of a pattern: the tumour that it describes."""
    share: forms.Share | None = None
    predominant: bool = False
    names_type: bool = False


@dataclass(slots=True)
class _Place:
    """What one sentence hands to the next."""

    section: str
    revision: int
    specimen: int
    site: str = ""
    tumour: Mention | None = None


def find_mentions(words: Words, sections: Sequence[Section], types_only: bool) -> list[Mention]:
    """With `types_only`, a sentence outside the addenda is read only if it may bear on a type."""
    mentions: list[Mention] = []
    last = ""
    for section in sections:
        place = _Place(section.kind, section.revision, section.start)
        brief = section.kind == "gross" or (types_only and section.kind not in REVISIONS)
        for sentence, is_wanted in _sentences(words, section, brief):
            tokens = words.tokens(sentence)
            header = places.header(tokens)
            if header and header.lasting:
                place.specimen, place.site, place.tumour = sentence.start, header.site, None
                if _resumes_diagnosis(place.section, last, tokens):
                    place.section = "diagnosis"
            if is_wanted and any(token.finding or token.kinds & _NOTABLE for token in tokens):
                mentions += _Sentence(tokens, place, header.site if header else place.site).read()
        last = section.kind if section.kind != "comment" else last
    return mentions


def _sentences(words: Words, section: Section, brief: bool) -> Iterator[tuple[range, bool]]:
    """Each sentence that may name a finding, after the last line that may name its specimen."""
    lexicon, done = words.lexicon, section.start
    wanted = lexicon.decisive if brief else lexicon.findings
    for index in words.find(wanted, section.start, section.stop):
        if index < done:
            continue
        sentence = words.sentence(index, done, section.stop)
        within = words.words[sentence.start : sentence.stop]
        if brief and lexicon.types.isdisjoint(within) and not lexicon.outposts.isdisjoint(within):
            continue  # a node's "negative for metastatic carcinoma"
        for procedure in words.find(lexicon.procedures, done, sentence.start)[-1:]:
            yield words.sentence(procedure, done, sentence.start), False
        yield sentence, True
        done = sentence.stop


_NOTABLE = frozenset(("others", "metastatic", "other_organ"))


def _resumes_diagnosis(section: str, last: str, tokens: Sequence[Token]) -> bool:
    """A line such as "Lung, wedge:" ends a history, and a note within the diagnosis."""
    if section == "comment":
        return last == "diagnosis"
    colon = next(
        (at for at, token in enumerate(tokens) if token.kinds & {"colon", "dash"} and at), 0
    )
    plain = not any(token.before or token.word.isdigit() for token in tokens[1:colon])
    return section in ("history", OTHER) and colon > 1 and plain and last != "diagnosis"


class _Sentence:
    def __init__(self, tokens: list[Token], place: _Place, site: str) -> None:
        self.place, self.site = place, site
        left_out = forms.unchosen(tokens)
        self.unchosen = [
            self._new(tokens[at].finding, tokens[at], _unchosen_rule(rule, tokens))
            for at, rule in left_out.items()
            if tokens[at].finding
        ]
        self.tokens = [token for at, token in enumerate(tokens) if at not in left_out]
        self.kinds = frozenset().union(*(token.kinds for token in self.tokens))
        self.mentions: dict[int, Mention] = {}

    def read(self) -> Iterator[Mention]:
        tokens = self.tokens
        if "cue" in self.kinds:
            forms.settle_answers(tokens)
        for index, token in enumerate(tokens):
            if "others" in token.kinds:
                self.mentions[index] = self._mention(OTHER_PATTERNS, index)
            elif token.finding and (
                "term" in token.kinds or token.is_pattern or self._qualifies(index)
            ):
                self.mentions[index] = self._mention(token.finding, index)
        tumours = [index for index in self.mentions if tokens[index].is_tumour]
        if tumours or self.kinds & {"origin", "metastatic"}:
            self._place_tumours(tumours)
        if any(
            len(each.finding.present) > 1 or each.finding.role == "pattern"
            for each in self.mentions.values()
        ):
            self._describe_patterns(tumours)
        for index in tumours:
            if (
                self.mentions[index].rule == STATED
                and self.mentions[index].finding.role != "untyped"
            ):
                self.place.tumour = self.mentions[index]
        yield from sorted([*self.unchosen, *self.mentions.values()], key=lambda each: each.start)

    def _new(self, finding: Finding, token: Token, rule: str = STATED) -> Mention:
        place = self.place
        span = token.start, token.end
        return Mention(finding, *span, place.section, place.revision, place.specimen, rule)

    def _mention(self, finding: Finding, index: int) -> Mention:
        mention = self._new(finding, self.tokens[index])
        mention.qualifier = "qualifier" in self.tokens[index].kinds
        cue = cue_for(self.tokens, index) if "cue" in self.kinds or "or" in self.kinds else None
        if cue:
            self._apply(mention, cue)
        if mention.section in _PROSE and "literature" in self.kinds:
            mention.rule = "general"
        elif mention.section == "addendum" and "ancillary" in self.kinds:
            mention.section = "comment"
        if self.site not in ("", "organ"):
            mention.outpost = True
        elif self.kinds & {"outpost", "spread"}:
            reach = sorted((index, cue.position if cue else index))
            mention.outpost = places.is_outpost(self.tokens, *reach)
        return mention

    def _apply(self, mention: Mention, cue: Cue) -> None:
        token = self.tokens[cue.position]
        mention.cue = token.start, token.end
        if cue.rule == "affirmed":
            mention.explains = True
        elif cue.rule not in _MOVES:
            mention.rule = cue.rule
        elif mention.section != "history":
            mention.section = _MOVES[cue.rule]

    def _qualifies(self, index: int) -> bool:
        """Whether a word such as "squamous" or "pending" stands for a whole finding here."""
        tokens = self.tokens
        if not tokens[index].is_tumour:
            return all(token.kinds & PAUSES for token in tokens[:index] + tokens[index + 1 :][:1])
        following = tokens[index + 1 : index + 3]
        if len(following) == 2 and following[1].is_tumour and not following[0].kinds:
            return True  # "squamous epithelial carcinoma"
        if not all(
            each.kinds & (PAUSES | {"type", "cue"}) or each.is_tumour for each in following[:1]
        ):
            return False
        if index == 0 or tokens[index - 1].kinds & {"colon", "copula"}:
            return True
        lesser = tokens[index - 1].kinds & {"minor", "link", "and"}
        return not lesser and any(each.is_tumour and "term" in each.kinds for each in tokens)

    def _place_tumours(self, tumours: Sequence[int]) -> None:
        tokens = self.tokens
        for index in tumours:
            self.mentions[index].in_passing = _is_in_passing(tokens, index)
            if self.site == "spread" or (
                "metastatic" in self.kinds and places.is_metastatic(tokens, index)
            ):
                self.mentions[index].origin = "unstated"
            elif self.site == "other_organ":
                self.mentions[index].origin = "foreign"
        for origin in places.origins(tokens):
            if origin.tumour in self.mentions:
                mention = self.mentions[origin.tumour]
                mention.explains |= "metastatic" in self.kinds
                if mention.origin == "foreign" and "primary" in tokens[origin.position].kinds:
                    continue
            else:
                mention = self.mentions[origin.position] = self._mention(ORIGIN, origin.position)
                mention.explains = True
                if mention.rule == "history" and "metastatic" in self.kinds:
                    mention.rule = STATED  # "metastasis from the known ..."
            mention.origin = "own" if origin.own else "foreign"
        for index, token in enumerate(tokens):
            if "metastatic" in token.kinds and not self.kinds & {"outpost", "other_organ"}:
                self._note_doubt_of_origin(index)

    def _note_doubt_of_origin(self, index: int) -> None:
        """As in "primary versus metastatic", and "a metastasis cannot be excluded"."""
        mention = self._mention(ORIGIN, index)
        either = any(
            token.word in ("or", "vs", "versus")
            for token in self.tokens[max(0, index - 1) : index + 2]
        )
        if not mention.outpost and (
            mention.rule == "hedged"
            or (either and "primary" in self.kinds and mention.rule == STATED)
        ):
            mention.rule, mention.origin, mention.explains = "hedged", "foreign", True
            self.mentions[index] = mention

    def _describe_patterns(self, tumours: Sequence[int]) -> None:
        tokens = self.tokens
        shares = forms.shares(tokens) if "percent" in self.kinds else {}
        main = growth.predominant(tokens) if "predominant" in self.kinds else {}
        for index, mention in self.mentions.items():
            mention.share, mention.predominant = shares.get(index), index in main
            if not tokens[index].is_pattern:
                continue
            mention.host = self._host(index, tumours)
            mention.names_type = growth.names_type(tokens, index)
            if mention.predominant and mention.rule == "negated":
                mention.rule = "general"  # that it is not the main one leaves it open
            elif (
                mention.rule == "negated"
                and mention.qualifier
                and not growth.is_growth(tokens, index)
            ):
                mention.rule = "not a pattern"
            elif mention.rule != STATED:
                continue
            elif mention.share:
                mention.cue = mention.share.start, mention.share.end
                if mention.share.exact and not mention.share.percent:
                    mention.rule = "negated"
            elif mention.predominant:
                mention.cue = tokens[main[index]].start, tokens[main[index]].end
            elif mention.qualifier and not growth.is_growth(tokens, index):
                mention.rule = "not a pattern"
            elif index + 1 < len(tokens) and _is_blank_field(tokens, index):
                mention.rule = "unanswered"

    def _host(self, index: int, tumours: Sequence[int]) -> Mention | None:
        following = next((each for each in tumours if each > index), None)
        earlier = [each for each in tumours if each < index]
        if following is not None:
            between = self.tokens[index + 1 : following]
            if not earlier or not any(
                token.kinds & (PAUSES | {"link", "cue"}) for token in between
            ):
                if not any(token.before or "stop" in token.kinds for token in between):
                    return self.mentions[following]
        return self.mentions[earlier[-1]] if earlier else self.place.tumour


def _is_in_passing(tokens: Sequence[Token], index: int) -> bool:
    """A bare adjective, "required for ...", or a name in a clause with a doubt or a denial."""
    if "qualifier" in tokens[index].kinds or (
        index and tokens[index - 1].word == "for" and "link" in tokens[index - 1].kinds
    ):
        return True
    for token in reversed(tokens[:index]):
        if token.kinds & {"stop", "colon"}:
            break
        if token.before in ("negated", "hedged", "history", "general"):
            return True
    return False


def _is_blank_field(tokens: Sequence[Token], index: int) -> bool:
    """A name with a colon, and then nothing, or the next field's name."""
    rest = [token for token in tokens[index + 1 : index + 6] if "noun" not in token.kinds]
    if (
        not rest
        or "colon" not in rest[0].kinds
        or (index and tokens[index - 1].kinds - {"colon", "dash"})
    ):
        return False
    return len(rest) == 1 or (len(rest) > 2 and rest[1].is_pattern and "colon" in rest[2].kinds)


def _unchosen_rule(rule: str, tokens: Sequence[Token]) -> str:
    """An empty box denies a pattern, unless the form asks for one type or the predominant one."""
    single = any(token.is_tumour or "predominant" in token.kinds for token in tokens)
    return "menu" if rule == "unticked" and single else rule
