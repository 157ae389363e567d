"""What overrules the built-in tagger: markup that states a level, and a few certainties."""

import re
from collections.abc import Callable, Iterator, Sequence

from histonote.notes.headings import SUBTITLE, TITLE, Span, merged
from histonote.notes.vocabulary import Kind, Vocabulary

_HASHED = re.compile(
    r"(?m)^ {0,3}(?:(?P<hashes>#{1,6})[ \t]+|<[hH](?P<depth>[1-6])>)[*_]{0,3}"
    r"(?:\d[\d.]{0,8}[.)]? )?"
    r"(?P<words>[^\W_](?:[^\r\n:*#<]{0,88}(?:[^\W_]|\)))?)(?=[?.*_# \t]{0,20}(?:[:<\r\n]|\Z))"
)
_UNDERLINE = re.compile(r"[: \t]{0,9}\r?\n([=-])\1\1")
_OUTLINE = re.compile(r"(?:\A|\n)[ \t]*\d{1,2}(?:(?P<deeper>\.[1-9]\d?)[\d.]*|\.0|[.)]?)[ \t]+\Z")
_DEEPER_NUMBER = re.compile(r"\n[ \t]*\d{1,2}\.[1-9]")
_NOTE_NAME = re.compile(r"(?i)\b(?:consult\w*|letter|note|record|report|summary|visit|h&p)\b")
_SET_APART = re.compile(
    r"\n ?\r?\n([A-Z][A-Za-z /&(),'-]{2,60})(?<![ ,/-])(?<! for)(?<!ed)(?<!following):(?= ?\r?\n)"
)
_VERB = re.compile(r"(?: \([^()\n]{1,40}\))? (?:(?:show|reveal)(?:s|ed)|was|were|is|are|ha[ds]) ")
_BRACKET_AFTER_TEXT = re.compile(r"\w[ \t]{1,2}\[\Z")


def correct(text: str, tagged: Sequence[Span], vocabulary: Vocabulary) -> Sequence[Span]:
    possible = (span for span in tagged if not _is_never_heading(text, span))
    lines = [line for span in possible for line in _unjoined(text, span, vocabulary)]
    return _obey_markup(text, merged(lines, _set_apart(text, vocabulary)), vocabulary.is_title)


def _is_never_heading(text: str, span: Span) -> bool:
    """A sentence's subject, the start of a path or web address, or a line's remark in brackets."""
    if _VERB.match(text, span.end):
        return text[span.end - 1].islower()
    if text.startswith(("]\n", "]\r"), span.end):
        return bool(_BRACKET_AFTER_TEXT.search(text, max(0, span.start - 4), span.start))
    return text.startswith((":\\", "://"), span.end)


def _unjoined(text: str, span: Span, vocabulary: Vocabulary) -> list[Span]:
    """Part "NKDA" from "MEDICATIONS" on the next line, unless they are one known heading."""
    if (cut := text.rfind("\n", span.start, span.end)) < 0:
        return [span]
    above, below = text[span.start : cut].rstrip(), text[cut : span.end].lstrip()
    _, known = vocabulary.categorise(text[span.start : span.end])
    if known or not below[:1].isupper() or not vocabulary.is_title(below):
        return [span]
    first = [span._replace(end=span.start + len(above))] * vocabulary.is_title(above)
    return [*first, span._replace(start=span.end - len(below))]


def _set_apart(text: str, vocabulary: Vocabulary) -> Iterator[Span]:
    """Names with a category that open a paragraph and end their line with a colon."""
    for match in _SET_APART.finditer("\n\n" + text):
        entry, _ = vocabulary.categorise(match[1])
        if entry.category and entry.kind in (Kind.TITLE, Kind.UNLISTED):
            yield Span(match.start(1) - 2, match.end(1) - 2, TITLE)


def _obey_markup(
    text: str, spans: Sequence[Span], is_title: Callable[[str], bool]
) -> Sequence[Span]:
    """Set the levels that Markdown, HTML, underlines or an outline's numbers state.

    `is_title` says whether the vocabulary lists a phrase as a section's title.
    """
    if not (marked := _markdown(text, spans, is_title)):
        return _underlined(text, _outlined(text, spans), is_title)
    # Every other heading is a subtitle, but below a lone "# Progress Note" it may be a title.
    titles = [span.start for span in marked if span.level == TITLE]
    others = (
        (start, end, SUBTITLE if len(titles) > 1 and titles[0] < start else level)
        for start, end, level in spans
    )
    return merged(marked, others)


def _markdown(text: str, spans: Sequence[Span], is_title: Callable[[str], bool]) -> list[Span]:
    if "# " not in text and "<h" not in text and "<H" not in text:
        return []
    matches = list(_HASHED.finditer(text))
    depths = [int(each["depth"] or len(each["hashes"])) for each in matches]
    names = [each["words"] for each in matches]
    if not matches:
        return []
    # "# Sepsis" below "PLAN:" is a problem in a list, and not Markdown.
    plain_titles = sum(each.level == TITLE and each.end < matches[0].start() for each in spans)
    listed = sum(map(is_title, names))
    if (plain_titles and 2 * listed <= len(names)) or plain_titles > 1:
        return []
    if not listed and len(set(depths)) == 1 and text[: matches[0].start()].strip():
        return []
    levels = _levels(depths, names[0], is_title)
    return [Span(*each.span("words"), level) for each, level in zip(matches, levels, strict=True)]


def _levels(depths: Sequence[int], first: str, is_title: Callable[[str], bool]) -> list[int]:
    """The shallowest headings are titles. So are those below a lone one that names the note."""
    names_note = _NOTE_NAME.search(first) or not is_title(first)
    lone = len(depths) > 2 and depths[0] < min(depths[1:]) and names_note
    top = min(depths[1:] if lone else depths)
    return [TITLE if depth <= top else SUBTITLE for depth in depths]


def _outlined(text: str, spans: Sequence[Span]) -> Sequence[Span]:
    """A heading numbered 2.1 is a subtitle, and then those numbered 2 are titles."""
    if not _DEEPER_NUMBER.search("\n" + text):
        return spans
    numbered = {
        span: SUBTITLE if number["deeper"] else TITLE
        for span in spans
        if (number := _OUTLINE.search(text, max(0, span.start - 20), span.start))
    }
    if SUBTITLE not in numbered.values():
        return spans
    # An outline that begins below a title, as in a plan, is nested in that title.
    first = min(numbered)
    nested = sum(span.level == TITLE for span in spans if span < first) > 1
    levels = {span: SUBTITLE if nested else level for span, level in numbered.items()}
    return [span._replace(level=levels.get(span, span.level)) for span in spans]


def _underlined(
    text: str, spans: Sequence[Span], is_title: Callable[[str], bool]
) -> Sequence[Span]:
    """In a note that opens with "===" below a heading, "---" marks the next level down."""
    if not spans or not (first := _UNDERLINE.match(text, spans[0].end)) or first[1] != "=":
        return spans
    lines = {span: line[1] for span in spans if (line := _UNDERLINE.match(text, span.end))}
    depths = [1 + (mark == "-") for mark in lines.values()]
    levels = dict(zip(lines, _levels(depths, text[slice(*spans[0][:2])], is_title), strict=True))
    return [span._replace(level=levels.get(span, span.level)) for span in spans]
