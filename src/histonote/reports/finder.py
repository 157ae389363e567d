"""Goes through a report's sections and specimens, and collects the mentions of each sentence."""

from collections.abc import Iterator, Sequence

from histonote.reports import places
from histonote.reports.context import Place, read_sentence
from histonote.reports.lexicon import ENGLISH
from histonote.reports.mention import Mention
from histonote.reports.outline import OTHER, REVISIONS, Section
from histonote.reports.sentences import Token, Words

_TYPES = frozenset(("mixed", "tumour", "pattern"))
_DECISIVE = _TYPES | {"others", "predominant", "metastatic", "other_organ"}
_ANY = _DECISIVE | {"untyped", "benign", "doubt", "stage"}
# How "Lung, left upper lobe, lobectomy" starts and ends.
_SPECIMEN_LINE = ("organ", "comma", "comma", "procedure")
_EXCEPTING = ("otherwise", "of", ",")  # "the rest of the diagnosis is unchanged"
_FROZEN_WORDS = frozenset(ENGLISH["headings"]["sections"]["frozen"])
_PROCEDURE, _OUTPOST = frozenset(("procedure",)), frozenset(("outpost",))
_ANCILLARY, _UNCHANGED = frozenset(("ancillary",)), frozenset(("unchanged",))


def find_mentions(words: Words, sections: Sequence[Section], types_only: bool) -> list[Mention]:
    """With `types_only`, a sentence outside the addenda is read only if it may bear on a type."""
    mentions: list[Mention] = []
    last = ""
    for section in sections:
        place = _place(words, section)
        wanted = _wanted(section.kind, types_only)
        for sentence, is_wanted in _sentences(words, section, wanted):
            tokens = words.tokens(sentence)
            header = places.header(tokens)
            if header and header.lasting:
                place.specimen, place.site, place.tumour = sentence.start, header.site, None
                if place.section == "comment" and last in ("diagnosis", *REVISIONS):
                    place.section = last  # it was a note on the specimen before
                elif last != "diagnosis" and _ends_history(place.section, tokens):
                    place.section = "diagnosis"
            if section.kind == "gross":
                place.section = OTHER if _is_histology(tokens, header) else "gross"
            if is_wanted:
                mentions += read_sentence(tokens, place, header.site if header else place.site)
        last = last if section.kind == "comment" else section.kind
    return mentions


def _place(words: Words, section: Section) -> Place:
    place = Place(section.kind, section.revision, section.start)
    if section.kind == "addendum":
        place.on_assay = words.has_phrase(_ANCILLARY, section.start, section.stop)
        unchanged = words.find_phrases(_UNCHANGED, section.start, section.stop)
        if any(words.words[index - 1] not in _EXCEPTING for index in unchanged):
            place.section = OTHER
    return place


def _wanted(section: str, types_only: bool) -> frozenset[str]:
    """The kinds of phrase for which a sentence is read."""
    if section == "gross" or (types_only and section == "frozen"):
        return _TYPES
    return _DECISIVE if types_only and section not in REVISIONS else _ANY


def _sentences(
    words: Words, section: Section, wanted: frozenset[str]
) -> Iterator[tuple[range, bool]]:
    """Each sentence that may name a finding (True), after the last that may name its specimen."""
    done = section.start
    for index in words.find_phrases(wanted, section.start, section.stop):
        if index < done:
            continue
        sentence = words.sentence(index, done, section.stop)
        span = sentence.start, sentence.stop
        only_metastatic = wanted is _DECISIVE and not words.has_phrase(
            wanted - {"metastatic"}, *span
        )
        if only_metastatic and words.has_phrase(_OUTPOST, *span):
            continue  # a node's "negative for metastatic carcinoma"
        for procedure in list(words.find_phrases(_PROCEDURE, done, sentence.start))[-1:]:
            yield words.sentence(procedure, done, sentence.start), False
        yield sentence, True
        done = sentence.stop


def _is_histology(tokens: Sequence[Token], header: places.Header | None) -> bool:
    """What the naked eye cannot see shows that the heading after a gross description is lost."""
    if any(token.word in _FROZEN_WORDS for token in tokens):
        return False
    terms = [token for token in tokens if "term" in token.kinds]
    described = any("histological" in token.kinds for token in tokens)
    answers = any("colon" in token.kinds for token in tokens)
    diagnosed = described or bool(header and header.lasting and answers)
    return any(term.is_pattern or (diagnosed and term.is_tumour) for term in terms)


def _ends_history(section: str, tokens: Sequence[Token]) -> bool:
    """A line such as "Lung, wedge:" starts a diagnosis that has no heading."""
    if section not in ("history", OTHER):
        return False
    if len(tokens) > 3 and len(tokens[1].word) == 1 and "colon" in tokens[2].kinds:
        tokens = tokens[3:]  # "Part 1:"
    for index, token in enumerate(tokens[1:], start=1):
        if token.kinds & {"colon", "dash"}:
            return index > 1
        if token.before or token.word.isdigit():  # "Prior lobectomy:", "Lobectomy 2015:"
            return False
    ends = [token.kinds for token in (*tokens[:2], *tokens[-2:])]
    return len(tokens) > 3 and all(map(frozenset.__contains__, ends, _SPECIMEN_LINE))
