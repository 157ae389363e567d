"""Tables and run-together forms, rewritten as one "name: value" a line. Offsets stay the same."""

import contextlib
import itertools
import re
from collections.abc import Iterator

from histonote.errors import InputError
from histonote.notes.headings import TITLE, Heading
from histonote.reports.lexicon import ENGLISH
from histonote.reports.report import Report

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
_COLUMN_RULES = (re.compile(r"(\t)"), re.compile(r"(\|)"), re.compile(r"(?<=\S)(  +)"))


def in_rows(report: Report) -> Report:
    """The report itself, unless its layout hides which answer belongs to which name."""
    text = report.text
    if "\t" not in text and "|" not in text and "  " not in text:
        return report
    text = "\n".join(map(_with_breaks, _without_other_columns(text.split("\n"))))
    if text != report.text:
        with contextlib.suppress(InputError):  # too few words may be left to look like English
            return Report(text, list(_headings(report)), report.scheme)
    return report


def _headings(report: Report) -> Iterator[Heading]:
    """Headings that give the same sections again."""
    categories = ENGLISH["headings"]["categories"]
    for before, section in itertools.pairwise(report.sections):
        if before.stop < len(report.words.words):
            start, end = report.words.span(before.stop, max(section.start, before.stop + 1))
            named = categories.get(section.kind) if section.start > before.stop else None
            yield Heading(start, end, TITLE, report.text[start:end], named[0] if named else None)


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
        if len(cells) > 1 and len(cells) <= len(header):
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
