"""Undoing a report's layout: page headers within a sentence, and tables that run across."""

import itertools
import re
from collections.abc import Iterator

Span = tuple[int, int]

_PAGE_MARK = re.compile(
    r"(?=[PpMDA])(?:(?P<number>[Pp](?:age|AGE):? {0,2}\d{1,3}"
    r"(?: {0,2}(?:of|OF|/) {0,2}\d{1,3}\.?|(?=[-= ]{0,9}[\n\r\f])))|MRN|DOB|Accession|Patient:)"
)
_HEADER_LINE = re.compile(
    r"(?i)\b(?:patient(?: name| id)?|name|mrn|dob|accession(?: no| number)?|case|printed"
    r"(?: on)?)\s*[:#]"
    r"|\b(?:hospital|medical cent(?:er|re)|department|laborator(?:y|ies)|confidential|continued"
    r"|nhs|mrn|dob)\b"
    r"|\bpathology report\b|^[\W_]*$"
)
_CONTENT = re.compile(r"(?i)diagnos|carcinoma|history|addend|amend|comment|gross|benign|malignan")
_MAX_HEADER_LINES, _MAX_LINE_CHARS = 8, 120
_REACH = _MAX_HEADER_LINES * _MAX_LINE_CHARS


def without_page_headers(text: str) -> str:
    """Replace each page number and the header around it by as many line ends, to keep offsets.

    A header with no page number goes only if it interrupts a sentence.
    """
    parts, done = [], 0
    for match in _PAGE_MARK.finditer(text):
        if match.start() < done:
            continue
        start, end = match.span()
        if match["number"]:
            start = done + len(text[done:start].rstrip("-= "))
            end += len(text[end : end + 9]) - len(text[end : end + 9].lstrip("-= "))
        else:
            start = end = max(done, text.rfind("\n", done, start) + 1)
        start -= _header_length(text[max(done, start - _REACH) : start].split("\n")[::-1])
        end += _header_length(text[end : end + _REACH].split("\n"))
        if match["number"] or (end > match.end() and text[end : end + 9].lstrip()[:1].islower()):
            parts.append(text[done:start].ljust(end - done, "\n"))
            done = end
    return "".join([*parts, text[done:]])


def _header_length(lines: list[str]) -> int:
    """How many characters of the lines, which lead away from a page number, are a header's."""

    def is_header(line: str) -> bool:
        short = len(line) < _MAX_LINE_CHARS
        return short and bool(_HEADER_LINE.search(line)) and not _CONTENT.search(line)

    header = list(itertools.takewhile(is_header, lines[:-1][:_MAX_HEADER_LINES]))
    return len("\n".join(header))


_CELL = re.compile(r"[^\s|](?:[^\s|]| (?![\s|]))*")
_WORD = re.compile(r"[^\s|]+")
_RULE = re.compile(r"[\s|:+=-]*")
_ANSWER = re.compile(
    r"(?i)[<>~]? ?\d|(?:yes|no|y|n|not|none|present|absent|pos|positive|neg|negative|detected|wild"
    r"|wt"
    r"|mutant|mutated|clear|free|involved|uninvolved|pending|n/?a|left|right|y?p?[tnm][\dx]\w*"
    r"|pl\d|[gr]\d)\b|[-+]$"
)
_ROW_NAME = re.compile(
    r"(?i)%|percent|proportion|share|result|status|value|present|extent|amount|estimate|tumou?r"
)
_ROW = re.compile(
    r"(?m)^[^\n]{0,60}?(?:\S(?:  |\t| ?\|)[^\n]{1,60}?\S(?:  |\t| ?\|)|\d%? \d+%? \d)[^\n]*"
)


def crosswise_tables(text: str) -> Iterator[list[tuple[Span, Span]]]:
    """Each table with its names in one row and their values in the next, as pairs of cells."""
    for row in _ROW.finditer(text):
        above = _line_above(text, row.start())
        if _RULE.fullmatch(text, *above):
            above = _line_above(text, above[0])
        for cell in (_CELL, _WORD):
            names, values = (
                list(cell.finditer(text, *above)),
                list(cell.finditer(text, *row.span())),
            )
            if values and not _ANSWER.match(values[0][0]) and _ROW_NAME.search(values[0][0]):
                names, values = names[len(names) == len(values) :], values[1:]
            answers = sum(bool(_ANSWER.match(each[0])) for each in values)
            named = not any(_ANSWER.match(each[0]) or ":" in each[0] for each in names)
            if (
                len(names) == len(values) > 2
                and named
                and answers >= len(values) - (len(values) > 3)
            ):
                yield [(a.span(), b.span()) for a, b in zip(names, values, strict=True)]
                break


def _line_above(text: str, start: int) -> Span:
    end = max(0, start - 1)
    return text.rfind("\n", 0, end) + 1, end
