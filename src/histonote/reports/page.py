"""The page that shows each report with its evidence highlighted."""

import contextlib
import itertools
import json
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from histonote import pages
from histonote.evidence import Evidence, LabelledReport, parse_evidence_line
from histonote.files import atomic_text
from histonote.labels import Label


class Passage(NamedTuple):
    """A stretch of a report, with all that it is evidence for."""

    text: str
    evidence: Sequence[Evidence]

    @property
    def style(self) -> str:
        counted = [each.value for each in self.evidence if each.counted]
        return max(counted).name.lower() if counted else "aside"


@contextlib.contextmanager
def evidence_page(path: Path, names: Sequence[str]) -> Iterator[Callable[[str, str], None]]:
    """Yield a function that takes a report's text and its line of evidence.

    The page starts with the contradictions, so the reports wait in a nameless file until the end.
    """
    disputed: list[tuple[int, LabelledReport]] = []
    numbers = itertools.count(1)

    def show(text: str, line: str) -> None:
        number, report = next(numbers), parse_evidence_line(line, path)
        if report.reading.contradictions:
            disputed.append((number, report))
        waiting.write(json.dumps([text, line]).encode() + b"\n")

    with atomic_text(path) as file, tempfile.TemporaryFile(dir=path.resolve().parent) as waiting:
        yield show
        waiting.seek(0)
        reports = _reports(waiting, path)
        values = {"names": names, "disputed": disputed, "total": next(numbers) - 1, "Label": Label}
        file.writelines(pages.render("labels.html", reports=reports, **values))


def _reports(lines: Iterable[bytes], path: Path) -> Iterator[tuple[LabelledReport, list[Passage]]]:
    for text, line in map(json.loads, lines):
        report = parse_evidence_line(line, path)
        yield report, list(_passages(text, report.reading.evidence))


def _passages(text: str, evidence: Iterable[Evidence]) -> Iterator[Passage]:
    done = 0
    for (start, end), group in itertools.groupby(evidence, key=lambda each: (each.start, each.end)):
        yield Passage(text[done:start], ())
        yield Passage(text[start:end], list(group))
        done = end
    yield Passage(text[done:], ())
