"""Undoing a report's layout: page headers, forms, lists and tables. Offsets stay the same."""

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


def without_layout(text: str) -> str:
    """The text without page headers, and with forms and tables as one "name: value" a line."""
    text = _without_page_headers(text)
    if "\t" in text or "|" in text or "  " in text:
        text = "\n".join(map(_with_breaks, _without_other_columns(text.split("\n"))))
        text = _SPECIMEN_CELL.sub(r"\1:", text)
    if "\n" in text:
        text = _ANSWER_BELOW.sub(lambda found: found[1] + ":".ljust(len(found[2])), text)
    return text


def _without_page_headers(text: str) -> str:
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


_BOX = r"(?:\[[ xX]?\]|\([ xX]\)|[☑☒☐]) ?[^\s\[(]"
_CELL_TEXT = r"(?:[^\s:]| (?! ))"
_IS_ANSWERED = re.compile(rf": *[^\s:]|{_BOX}")
_LOST_BREAK = re.compile(
    rf"(?<=[^\s:.,;\]])  +(?={_BOX}|[yr]?p?[A-Z]"
    rf"(?:{_CELL_TEXT}{{0,80}}(?::|  +{_BOX})|\w*(?: \w+){{3}}))"
)
_LIST_OF_RESULTS = re.compile(
    r"(?i)^( *(?:(?:pertinent )?(?:negative|positive)s?|(?:not )?detected) *)\t(?= *[A-Za-z])"
)
_RESULT = re.compile(r"(?i)[ *]*(?:\w+ )?(?:results?|status|interpretation|findings?)[ *:]*")
_NOT_RESULT = re.compile(
    r"(?i)tested|analy[sz]ed|cover|target|examined|assessed|reference|range|normal|expected"
    r"|cut.?off|threshold|control|method|clone|previous|prior"
)
_HEADING = re.compile(r"(?i)diagnos|conclusion|impression|interpretation|comment|summary|addend")
_COLUMN_RULES = (re.compile(r"(\t)"), re.compile(r"(\|)"), re.compile(r"(?<=\S)(  +)"))
_SPECIMEN_CELL = re.compile(r"(?m)^( *[A-Z])(?:\t| (?= ))(?= *[A-Z][A-Za-z])")
_ANSWER_BELOW = re.compile(
    r"(?im)^((?!.{0,50}(?:positive|negative|involved|clear|free))[^\n:.]{0,50}?"
    r"\b(?:margins?|status|size|dimension|diameter|category|grade|p[tnm]))( {0,9}\r?\n)"
    r"(?=[ \t]{0,20}(?:(?:all )?(?:clear|free|(?:un|not )?involved|positive|negative)"
    r"(?: (?:by|of|for) [a-z ]{1,25})?|\d[a-d]?|\d[\d.x ]{0,20}[cm]m)[ .\r]*$)"
)


def _with_breaks(line: str) -> str:
    """Some exports give a line break as two spaces: "STAS: No  Margins: Involved"."""
    line = _LIST_OF_RESULTS.sub(r"\1:", line)
    if "  " not in line or not (first := _IS_ANSWERED.search(line)):
        return line
    rest = _LOST_BREAK.sub(lambda gap: "\n".ljust(len(gap[0])), line[first.end() - 1 :])
    return line[: first.end() - 1] + rest


def _without_other_columns(lines: list[str]) -> Iterator[str]:
    """In a table of results, blank what was tested for and what is normal."""
    header: list[str] = []
    rule = _COLUMN_RULES[0]
    for line in lines:
        cells = rule.split(line) if header else []
        if header and rule is _COLUMN_RULES[-1] and 1 < len(cells) < len(header):
            cells = _aligned(line, header)
        if 1 < len(cells) <= len(header) and not _HEADING.search(cells[0]):
            yield _row(cells, header)
            continue
        header = header if re.fullmatch(r"[ \r]*[-=+][-=+ \r]*", line) else []
        if ("\t" in line or "|" in line or "  " in line) and _NOT_RESULT.search(line):
            rule = next((each for each in _COLUMN_RULES if each.search(line)), rule)
            header = rule.split(line.rstrip("\r"))
            header = header if any(map(_RESULT.fullmatch, header[2::2])) else []
        yield line


def _aligned(line: str, header: list[str]) -> list[str]:
    """Where spaces align the columns, an empty cell shows only by where the next one starts."""
    edges = [0, *itertools.accumulate(map(len, header[:-1])), None]
    if any(len(line[at - 1 : at + 1].strip()) == 2 for at in edges[2:-1:2] if at):
        return []
    cells = [line[start:end] for start, end in itertools.pairwise(edges)]
    for at in range(1, len(cells), 2):
        cells[at - 1 : at + 1] = cells[at - 1] + cells[at][:-1], cells[at][-1:]
    return cells


def _row(cells: list[str], header: list[str]) -> str:
    """`cells` and `header` have the marks between the columns at their odd places."""
    result = next(at for at in range(2, len(header), 2) if _RESULT.fullmatch(header[at]))
    if result >= len(cells) or not cells[result].strip():
        return " " * sum(map(len, cells))
    name = 0 if header[0].strip() else 2
    kept = [
        " " * len(cell) if at % 2 or (at > name and _NOT_RESULT.search(header[at])) else cell
        for at, cell in enumerate(cells)
    ]
    kept[result - 1] = ":".ljust(len(cells[result - 1]))
    return "".join(kept)


_DENIAL = re.compile(
    r"(?im)(?:\b(?:no (?:[a-z]+ ){1,3}(?:of|in|for)|negative for|free of)(?P<colon>:| *\r?$)"
    r"|^[ \t]*(?:the following [a-z ]{0,30})?"
    r"(?:pertinent negatives|absent|negative (?:genes|findings)"
    r"|not (?:identified|detected|seen|present)):)"
)
_ITEM = re.compile(
    r"[ .,;\r]*\n([ \t]*(?:(?:[-*•·\N{EN DASH}]|\d[.)])[ \t]*)?)([A-Za-z][^\n\r:]*)(?=[\r\n]|\Z)"
)
_STATES = re.compile(
    r"(?i)\d ?[cm]m|\. |\b(?:is|are|no|not|with|see|present|identified|negative|positive|benign)\b"
)
_ANY_NUMBER = str.maketrans("23456789", "1" * 8)
_MAX_ITEM_WORDS, _MAX_ITEMS = 5, 30


def denied_lists(text: str) -> Iterator[tuple[Span, list[Span]]]:
    """Each denial that heads a list: its needless colon, and what stands before each item."""
    for denial in _DENIAL.finditer(text):
        gaps: list[Span] = []
        line = text.rfind("\n", max(0, denial.start() - _REACH), denial.end()) + 1
        end, bullet = denial.end(), None
        while (item := _ITEM.match(text, end)) and len(gaps) < _MAX_ITEMS:
            mark = item[1].translate(_ANY_NUMBER)
            is_sibling = (
                mark.strip() and text[line : line + len(mark)].translate(_ANY_NUMBER) == mark
            )
            is_prose = (
                len(item[2].split()) > _MAX_ITEM_WORDS
                or _STATES.search(item[2])
                or _HEADING.search(item[2])
            )
            is_wrapped = text[denial.end() - 1] != ":" and not mark.strip()
            if is_sibling or is_prose or is_wrapped or bullet not in (None, mark):
                break
            gaps.append((item.start(), item.start(2)))
            end, bullet = item.start(2) + len(item[2].rstrip(" .,;")), mark
            if item[2].rstrip().endswith(".") and not bullet.strip():
                break
        yield denial.span("colon") if denial["colon"] == ":" else (end, end), gaps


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
