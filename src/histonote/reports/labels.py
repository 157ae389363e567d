"""`label`: files of reports in, a table of labels and a file of evidence out."""

import contextlib
import dataclasses
import functools
import itertools
import json
import logging
import tempfile
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from histonote.errors import Failures, InputError
from histonote.io import pages
from histonote.io.storage import PathLike, Paths, as_paths, atomic_text, together
from histonote.io.tables import id_key, read_table, shown, to_frame, write_table
from histonote.notes import DEFAULT_DETECTOR
from histonote.notes.detect import find_headings, load_detector, map_sections
from histonote.notes.formats import Note, counting, read_notes, refuse_to_overwrite
from histonote.notes.headings import Heading, SectionedNote
from histonote.reports.diagnosis import check_terms, read_report
from histonote.reports.evidence import (
    Evidence,
    LabelledReport,
    Reading,
    evidence_line,
    evidence_path,
    parse_evidence_line,
)
from histonote.runtime import Progress, silent
from histonote.scheme import Label, Scheme, load_scheme

if TYPE_CHECKING:
    import pandas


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


log = logging.getLogger(__name__)

MAX_REPORT_CHARS = 1_000_000
_READER_MB = 20
"""What reading reports adds to a worker's memory."""
_HEADING_FIELDS = [field.name for field in dataclasses.fields(Heading)]


@dataclass(frozen=True)
class LabelResult:
    """What `label` wrote, and a summary of it."""

    table: Path
    evidence: Path
    page: Path | None
    """None unless `html` was asked for."""
    reports: int
    """How many rows the table has. Where every input failed it is 0, and no file is touched."""
    uninformative: int
    """How many of them have no known label."""
    counts: Mapping[str, Mapping[Label, int]]
    """For each label, how many reports have each value."""
    contradictions: tuple[tuple[str, str], ...]
    """A report's id and what is wrong with it, for a person to settle."""
    failures: tuple[InputError, ...]
    """The files and rows that could not be read."""

    def __repr__(self) -> str:
        sizes = f"reports={self.reports}, failures={len(self.failures)}"
        return f"LabelResult({str(self.table)!r}, {sizes})"

    def to_frame(self) -> "pandas.DataFrame":
        """The rows of `table`, with `<NA>` for an unknown label."""
        table = read_table(self.table, "report_id")
        rows = ([row.cells[name] or None for name in table.columns] for row in table.rows)
        return to_frame(table.columns, rows).astype(dict.fromkeys(self.counts, "Int8"))


class Outputs(NamedTuple):
    table: Path
    page: Path | None = None
    sections: Path | None = None
    """Each report's `id`, `text` and `headings` as JSON Lines, for the review page."""


class _Result(NamedTuple):
    """A worker's answer, with its lines ready to write."""

    cells: tuple[Label, ...]
    contradictions: tuple[str, ...]
    evidence: str
    sections: str


def label(
    inputs: Paths,
    output: PathLike,
    *,
    html: bool = False,
    scheme: PathLike | None = None,
    labels: str | Sequence[str] | None = None,
    detector: PathLike = DEFAULT_DETECTOR,
    id_column: str = "id",
    text_column: str = "text",
    workers: int | None = None,
    progress: Progress = silent,
) -> LabelResult:
    """Write what each report says about each label to `output`, and the evidence beside it.

    Args:
        inputs: Whatever `sections` reads, PDFs with a text layer included.
        output: The table, such as `labels.csv`. The evidence goes to `labels.evidence.jsonl`.
        html: Also write `labels.html`, which shows the evidence within each report.
        scheme: A TOML file, or the name of a shipped scheme. Lung by default.
        labels: The only labels or tasks that get a column.
        detector: What finds the headings, as for `sections`.
        id_column: The column or field that names a report.
        text_column: The one that holds its text.
        workers: How many processes, as for `sections`.

    Returns:
        The paths that were written, the counts of each label, and the inputs that failed.

    >>> result = label("reports.csv", "labels.csv")
    >>> result.to_frame()["luad"].isin([0, 1]).any().item()
    True
    """
    outputs, chosen = _outputs(Path(output), html), load_scheme(scheme)
    columns, names = (id_column, text_column), chosen.choose(labels)
    return write_labels(inputs, columns, outputs, chosen, detector, progress, names, workers)


def label_text(
    text: str, *, scheme: PathLike | None = None, detector: PathLike = DEFAULT_DETECTOR
) -> Reading:
    """What one report or diagnosis says about each label. The options are those of `label`.

    Files and folders that the options name are read at each call; for many reports, use `label`.

    Returns:
        The known labels, with the evidence for each.

    >>> label_text("Adenocarcinoma: acinar 70%, lepidic 30%.").labels["acinar"]
    <Label.PREDOMINANT: 2>
    """
    if len(text) > MAX_REPORT_CHARS:
        raise _too_long("text")
    return read_report(text, find_headings(text, detector=detector), load_scheme(scheme))


def write_labels(
    inputs: Paths,
    columns: tuple[str, str],
    outputs: Outputs,
    scheme: Scheme,
    detector: PathLike,
    progress: Progress,
    names: tuple[str, ...] | None = None,
    workers: int | None = None,
) -> LabelResult:
    """The work of `label`. `columns` hold the ids and texts, and `names` get a column."""
    check_terms(scheme)
    inputs, evidence, failures = as_paths(inputs), evidence_path(outputs.table), Failures()
    for path in (*outputs, evidence):
        refuse_to_overwrite(path, inputs)

    tally = _Tally(names or tuple(scheme.labels))
    work = functools.partial(_read, scheme, tally.names, outputs.sections is not None)
    notes = _within_limit(read_notes(inputs, *columns, failures), failures)
    read = map_sections(work, notes, load_detector(detector), workers, _READER_MB)
    with contextlib.closing(read):
        results = counting(read, progress)
        first = list(itertools.islice(results, 1))
        if first or not failures:
            _write(itertools.chain(first, results), tally, outputs)
    return LabelResult(
        outputs.table,
        evidence,
        outputs.page,
        reports=tally.rows.total(),
        uninformative=tally.rows[(Label.UNKNOWN,) * len(tally.names)],
        counts=tally.counts(),
        contradictions=tuple(tally.contradictions),
        failures=tuple(failures),
    )


def _outputs(output: Path, html: bool) -> Outputs:
    if not output.name:
        raise InputError(output, "is a folder", "name a file to write")
    if output.suffix.lower() in (".html", ".htm"):
        return Outputs(output.with_suffix(".csv"), page=output)
    return Outputs(output, page=output.with_suffix(".html") if html else None)


def _too_long(source: str) -> InputError:
    cause = f"has over {MAX_REPORT_CHARS:,} characters, which is too long for one report"
    return InputError(source, cause, "give each report a file or row of its own")


def _within_limit(notes: Iterable[Note], failures: Failures) -> Iterator[Note]:
    for note in notes:
        if len(note.text) > MAX_REPORT_CHARS:
            failures.add(_too_long(f"report {shown(note.id)}"))
        else:
            yield note


def _read(scheme: Scheme, names: Sequence[str], sectioned: bool, note: SectionedNote) -> _Result:
    reading = read_report(note.text, note.headings, scheme)
    return _Result(
        tuple(reading.labels.get(name, Label.UNKNOWN) for name in names),
        reading.contradictions,
        evidence_line(LabelledReport(note.id, reading)),
        _sections_line(note) if sectioned else "",
    )


def _sections_line(note: SectionedNote) -> str:
    headings = [{name: getattr(each, name) for name in _HEADING_FIELDS} for each in note.headings]
    return json.dumps({"id": note.id, "text": note.text, "headings": headings}) + "\n"


class _Tally:
    def __init__(self, names: tuple[str, ...]) -> None:
        self.names = names
        self.rows: Counter[tuple[Label, ...]] = Counter()
        self.contradictions: list[tuple[str, str]] = []
        self.repeated: list[str] = []
        self._seen: set[int] = set()  # hashes, as there may be millions of long ids

    def add(self, report_id: str, result: _Result) -> None:
        self.rows[result.cells] += 1
        self.contradictions += ((report_id, each) for each in result.contradictions)
        if (key := hash(id_key(report_id))) in self._seen:
            self.repeated.append(report_id)
        self._seen.add(key)

    def counts(self) -> dict[str, dict[Label, int]]:
        counts = {name: dict.fromkeys(Label, 0) for name in self.names}
        for cells, number in self.rows.items():
            for name, cell in zip(self.names, cells, strict=True):
                counts[name][cell] += number
        return counts


def _write(results: Iterable[tuple[Note, _Result]], tally: _Tally, outputs: Outputs) -> None:
    table, page, sectioned = outputs
    with together(), contextlib.ExitStack() as stack:
        evidence = stack.enter_context(atomic_text(evidence_path(table)))
        sections = stack.enter_context(atomic_text(sectioned)) if sectioned else None
        show = stack.enter_context(evidence_page(page, tally.names)) if page else None

        def row(note: Note, result: _Result) -> list[object]:
            tally.add(note.id, result)
            evidence.write(result.evidence)
            if sections:
                sections.write(result.sections)
            if show:
                show(note.text, result.evidence)
            return [note.id, *(None if cell < 0 else cell.value for cell in result.cells)]

        write_table(table, ["report_id", *tally.names], itertools.starmap(row, results))
    if tally.repeated:
        message = "%s: some rows repeat an earlier id (%d), such as %s; join their texts."
        log.warning(message, table, len(tally.repeated), shown(tally.repeated[0]))
