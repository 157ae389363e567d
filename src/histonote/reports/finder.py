"""Goes through a report's sections and specimens, and collects the mentions of each sentence."""

from collections.abc import Iterator, Sequence

from histonote.reports import places
from histonote.reports.context import Place, read_sentence
from histonote.reports.mention import Mention
from histonote.reports.outline import OTHER, REVISIONS, Section
from histonote.reports.sentences import Token, Words

_TYPES = frozenset(("mixed", "tumour", "pattern"))
_DECISIVE = _TYPES | {"others", "predominant", "metastatic", "other_organ"}
_ANY = _DECISIVE | {"untyped", "benign", "doubt"}
_PROCEDURE, _OUTPOST = frozenset(("procedure",)), frozenset(("outpost",))


def find_mentions(words: Words, sections: Sequence[Section], types_only: bool) -> list[Mention]:
    """With `types_only`, a sentence outside the addenda is read only if it may bear on a type."""
    mentions: list[Mention] = []
    last = ""
    for section in sections:
        place = Place(section.kind, section.revision, section.start)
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
            if is_wanted:
                mentions += read_sentence(tokens, place, header.site if header else place.site)
        last = last if section.kind == "comment" else section.kind
    return mentions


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


def _ends_history(section: str, tokens: Sequence[Token]) -> bool:
    """A line such as "Lung, wedge:" starts a diagnosis that has no heading."""
    if section not in ("history", OTHER):
        return False
    for index, token in enumerate(tokens[1:], start=1):
        if token.kinds & {"colon", "dash"}:
            return index > 1
        if token.before or token.word.isdigit():  # "Prior lobectomy:", "Lobectomy 2015:"
            break
    return False
