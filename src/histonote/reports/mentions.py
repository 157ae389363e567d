"""Walking through a report's sections and specimens, to find every mention of a finding."""

import operator
from collections.abc import Iterator, Sequence

from histonote.reports import origin
from histonote.reports.kinds import Kind
from histonote.reports.lexicon import ENGLISH
from histonote.reports.mention import Mention
from histonote.reports.sections import OTHER, REVISIONS, ReportSection
from histonote.reports.sentence import Context, read_sentence
from histonote.reports.tokenize import Token, Words, kinds_in

Stretch = tuple[ReportSection, tuple[str, ...], Kind | None]
"""Part of a section, with the specimens that it is about and their kind of site."""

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
    Kind.AROSE,
}
_SPREAD = frozenset((Kind.UNTYPED, Kind.METASTATIC))
_BESIDES_SPREAD = _TYPES | {Kind.DOUBT, Kind.STAGE}
_DENIALS = frozenset(("no", "negative", "free", "without", "uninvolved"))
_AFFIRMATIONS = frozenset(("positive", "but", "not", "cannot"))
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
    for sentence, is_wanted in _sentences(words, section, wanted, context):
        tokens = words.tokens(sentence)
        line = origin.specimen_line(tokens)
        is_head = context.specimen_ids and context.site and sentence.start < section.start + 6
        if line and line.starts_specimen:
            context.section = _section_of_specimen(context.section, above, tokens)
            if not is_head:
                if (
                    context.site
                    and line.site != context.site
                    and Kind.ORGAN in kinds_in(tokens[:6])
                ):
                    context.specimen_ids = ()  # a specimen whose letter is lost
                context.specimen, context.site, context.tumour = sentence.start, line.site, None
        if section.kind == "gross":
            context.section = OTHER if _is_histology(tokens, line) else "gross"
        if is_wanted:
            site = line.site if line and not is_head else context.site
            yield from read_sentence(tokens, context, site)


def _context(words: Words, section: ReportSection) -> Context:
    context = Context(section.kind, section.revision, section.start, ())
    if section.kind == "addendum":
        context.on_assay = words.has_phrase(_ANCILLARY, section.start, section.stop)
        unchanged = words.find_phrases(_UNCHANGED, section.start, section.stop)
        if any(words.words[index - 1] not in _EXCEPTING for index in unchanged):
            context.section = OTHER
    return context


def _sentences(
    words: Words, section: ReportSection, wanted: frozenset[Kind], context: Context
) -> Iterator[tuple[range, bool]]:
    """Each sentence that may name a finding (True), after the last that may name its specimen."""
    done = section.start
    for index in words.find_phrases(wanted, section.start, section.stop):
        if index < done:
            continue
        sentence = words.sentence(index, done, section.stop)
        if _is_clear_node(words, sentence, context):
            continue
        for procedure in list(words.find_phrases(_PROCEDURE, done, sentence.start))[-1:]:
            yield words.sentence(procedure, done, sentence.start), False
        yield sentence, True
        done = sentence.stop


def _is_clear_node(words: Words, sentence: range, context: Context) -> bool:
    """As in "node: negative for carcinoma". That is most of a report, and changes no label."""
    said = words.words[sentence.start : sentence.stop]
    in_node = context.specimen_ids and context.site == Kind.SECONDARY_SITE
    if not in_node or not _AFFIRMATIONS.isdisjoint(said):
        return False
    if words.has_phrase(_BESIDES_SPREAD, sentence.start, sentence.stop):
        return False
    spread = words.find(words.lexicon.first_words(_SPREAD), sentence.start, sentence.stop)
    return all(
        not _DENIALS.isdisjoint(words.words[max(sentence.start, at - 4) : at + 1]) for at in spread
    )


def _section_of_specimen(section: str, above: str, tokens: Sequence[Token]) -> str:
    """A specimen's line may end a section, although no heading does."""
    if section == "comment" and above in ("diagnosis", *REVISIONS):
        return above  # the comment was on the specimen before
    return "diagnosis" if above != "diagnosis" and _ends_history(section, tokens) else section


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


def _is_histology(tokens: Sequence[Token], line: origin.SpecimenLine | None) -> bool:
    """What the naked eye cannot see shows that the heading after a gross description is lost."""
    if any(token.word in _FROZEN_WORDS for token in tokens):
        return False
    terms = [token for token in tokens if Kind.TERM in token.kinds]
    described = any(Kind.HISTOLOGICAL in token.kinds for token in tokens)
    answers = any(Kind.COLON in token.kinds for token in tokens)
    diagnosed = described or bool(line and line.starts_specimen and answers)
    return any(term.is_pattern or (diagnosed and term.is_tumour) for term in terms)
