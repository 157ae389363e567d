"""Goes through a report's sections and specimens, and collects the mentions of each sentence."""

from collections.abc import Iterator, Sequence

from histonote.reports import places
from histonote.reports.context import Place, read_sentence
from histonote.reports.mention import Mention
from histonote.reports.outline import OTHER, REVISIONS, Section
from histonote.reports.sentences import Token, Words

_NOTABLE = frozenset(("term", "qualifier", "others", "metastatic", "other_organ"))


def find_mentions(words: Words, sections: Sequence[Section], types_only: bool) -> list[Mention]:
    """With `types_only`, a sentence outside the addenda is read only if it may bear on a type."""
    mentions: list[Mention] = []
    last = ""
    for section in sections:
        place = Place(section.kind, section.revision, section.start)
        brief = section.kind == "gross" or (types_only and section.kind not in REVISIONS)
        for sentence, is_wanted in _sentences(words, section, brief):
            tokens = words.tokens(sentence)
            header = places.header(tokens)
            if header and header.lasting:
                place.specimen, place.site, place.tumour = sentence.start, header.site, None
                if _resumes_diagnosis(place.section, last, tokens):
                    place.section = "diagnosis"
            if is_wanted and any(token.kinds & _NOTABLE for token in tokens):
                mentions += read_sentence(tokens, place, header.site if header else place.site)
        last = last if section.kind == "comment" else section.kind
    return mentions


def _sentences(words: Words, section: Section, brief: bool) -> Iterator[tuple[range, bool]]:
    """Each sentence that may name a finding (True), after the last that may name its specimen."""
    lexicon, done = words.lexicon, section.start
    for index in words.find(lexicon.decisive if brief else lexicon.findings, done, section.stop):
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


def _resumes_diagnosis(section: str, last: str, tokens: Sequence[Token]) -> bool:
    """A line such as "Lung, wedge:" ends a history, and a note within the diagnosis."""
    if section == "comment":
        return last == "diagnosis"
    if section not in ("history", OTHER) or last == "diagnosis":
        return False
    for index, token in enumerate(tokens[1:], start=1):
        if token.kinds & {"colon", "dash"}:
            return index > 1
        if token.before or token.word.isdigit():  # "Prior lobectomy:", "Lobectomy 2015:"
            break
    return False
