"""Goes through a report's sections and specimens, and collects the mentions of each sentence."""

import operator
from collections.abc import Iterator, Sequence

from histonote.reports.mentions import places
from histonote.reports.mentions.mention import Mention
from histonote.reports.mentions.outline import OTHER, REVISIONS, ReportSection
from histonote.reports.mentions.sentence import Context, read_sentence
from histonote.reports.wording.lexicon import ENGLISH
from histonote.reports.wording.tokens import Token
from histonote.reports.wording.words import Words

_TYPES = frozenset(("mixed", "tumour", "pattern"))
_BESIDES_SPREAD = _TYPES | {"others", "predominant", "other_organ"}
_DECISIVE = _BESIDES_SPREAD | {"metastatic"}
_ANY = _DECISIVE | {"untyped", "benign", "doubt", "stage"}
# How "Lung, left upper lobe, lobectomy" starts and ends.
_SPECIMEN_LINE = ("organ", "comma", "comma", "procedure")
_EXCEPTING = ("otherwise", "of", ",")  # "the rest of the diagnosis is unchanged"
_FROZEN_WORDS = frozenset(ENGLISH["headings"]["sections"]["frozen"])
_PROCEDURE, _OUTPOST = frozenset(("procedure",)), frozenset(("outpost",))
_ANCILLARY, _UNCHANGED = frozenset(("ancillary",)), frozenset(("unchanged",))


def find_mentions(
    words: Words, sections: Sequence[ReportSection], types_only: bool
) -> list[Mention]:
    """With `types_only`, a sentence outside the addenda is read only if it may bear on a type."""
    mentions: list[Mention] = []
    above = ""  # the last section that was no comment
    for section in sections:
        mentions += _read_section(words, section, above, _wanted(section.kind, types_only))
        above = above if section.kind == "comment" else section.kind
    return mentions


def _read_section(
    words: Words, section: ReportSection, above: str, wanted: frozenset[str]
) -> Iterator[Mention]:
    context = _context(words, section)
    for sentence, is_wanted in _sentences(words, section, wanted):
        tokens = words.tokens(sentence)
        line = places.specimen_line(tokens)
        if line and line.lasting:
            context.specimen, context.site, context.tumour = sentence.start, line.site, None
            context.section = _section_of_specimen(context.section, above, tokens)
        if section.kind == "gross":
            context.section = OTHER if _is_histology(tokens, line) else "gross"
        if is_wanted:
            yield from read_sentence(tokens, context, line.site if line else context.site)


def _section_of_specimen(section: str, above: str, tokens: Sequence[Token]) -> str:
    """A specimen's line may end a section, although no heading does."""
    if section == "comment" and above in ("diagnosis", *REVISIONS):
        return above  # the comment was on the specimen before
    return "diagnosis" if above != "diagnosis" and _ends_history(section, tokens) else section


def _context(words: Words, section: ReportSection) -> Context:
    context = Context(section.kind, section.revision, section.start)
    if section.kind == "addendum":
        context.on_assay = words.has_phrase(_ANCILLARY, section.start, section.stop)
        unchanged = words.find_phrases(_UNCHANGED, section.start, section.stop)
        if any(words.words[index - 1] not in _EXCEPTING for index in unchanged):
            context.section = OTHER
    return context


def _wanted(section: str, types_only: bool) -> frozenset[str]:
    """The kinds of phrase for which a sentence is read."""
    if section == "gross" or (types_only and section == "frozen"):
        return _TYPES
    return _DECISIVE if types_only and section not in REVISIONS else _ANY


def _sentences(
    words: Words, section: ReportSection, wanted: frozenset[str]
) -> Iterator[tuple[range, bool]]:
    """Each sentence that may name a finding (True), after the last that may name its specimen."""
    done = section.start
    for index in words.find_phrases(wanted, section.start, section.stop):
        if index < done:
            continue
        sentence = words.sentence(index, done, section.stop)
        if wanted is _DECISIVE and _is_about_nodes(words, sentence):
            continue
        for procedure in list(words.find_phrases(_PROCEDURE, done, sentence.start))[-1:]:
            yield words.sentence(procedure, done, sentence.start), False
        yield sentence, True
        done = sentence.stop


def _is_about_nodes(words: Words, sentence: range) -> bool:
    """As in "lymph node: negative for metastatic carcinoma", which says nothing of the type."""
    span = sentence.start, sentence.stop
    return not words.has_phrase(_BESIDES_SPREAD, *span) and words.has_phrase(_OUTPOST, *span)


def _is_histology(tokens: Sequence[Token], line: places.SpecimenLine | None) -> bool:
    """What the naked eye cannot see shows that the heading after a gross description is lost."""
    if any(token.word in _FROZEN_WORDS for token in tokens):
        return False
    terms = [token for token in tokens if "term" in token.kinds]
    described = any("histological" in token.kinds for token in tokens)
    answers = any("colon" in token.kinds for token in tokens)
    diagnosed = described or bool(line and line.lasting and answers)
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
    return len(tokens) > 3 and all(map(operator.contains, ends, _SPECIMEN_LINE))
