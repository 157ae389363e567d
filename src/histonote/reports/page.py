"""`labels.html`: each report beside its labels, specimens and fields, with the evidence marked."""

import contextlib
import itertools
import json
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from histonote.io import pages
from histonote.io.storage import atomic_text
from histonote.reports.evidence import (
    Evidence,
    FieldValue,
    LabelledReport,
    Reading,
    Specimen,
    parse_evidence_line,
)
from histonote.scheme import Label, Scheme


class Passage(NamedTuple):
    """A stretch of a report, with all that it is evidence for."""

    start: int
    text: str
    evidence: Sequence[Evidence]
    fields: Sequence[str]

    @property
    def style(self) -> str:
        counted = [each.value for each in self.evidence if each.counted]
        style = max(counted).name.lower() if counted else "aside" if self.evidence else ""
        return f"{style} field".strip() if self.fields else style


@contextlib.contextmanager
def evidence_page(
    path: Path, scheme: Scheme, names: Sequence[str]
) -> Iterator[Callable[[str, str], None]]:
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
        values = {"names": names, "disputed": disputed, "total": next(numbers) - 1, "Label": Label}
        titles = {name: scheme.title(name) for name in (*scheme.labels, *scheme.fields)}
        kinds = ("presence", "marker")
        values["yes_or_no"] = [name for name, each in scheme.fields.items() if each.kind in kinds]
        reports = _reports(waiting, path)
        file.writelines(pages.render("labels.html", reports=reports, titles=titles, **values))


def _reports(
    lines: Iterable[bytes], path: Path
) -> Iterator[tuple[LabelledReport, str, list[Passage]]]:
    for text, line in map(json.loads, lines):
        report = parse_evidence_line(line, path)
        yield report, text, list(_passages(text, report.reading))


def _passages(text: str, reading: Reading) -> Iterator[Passage]:
    """The text, cut wherever evidence starts or ends. A field's words can hold a label's."""
    evidence: defaultdict[int, list[Evidence]] = defaultdict(list)
    for each in reading.evidence:
        evidence[each.start].append(each)
    marked: list[Evidence | FieldValue | Specimen] = [
        *reading.evidence,
        *reading.fields.values(),
        *reading.specimens,
    ]
    cuts = {0, len(text), *(at for each in marked for at in (each.start, each.end))}
    current: list[Evidence] = []
    for start, end in itertools.pairwise(sorted(cuts)):
        current = [each for each in current if each.end > start] + evidence[start]
        fields = [name for name, each in reading.fields.items() if each.start <= start < each.end]
        yield Passage(start, text[start:end], current, fields)
