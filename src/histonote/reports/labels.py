"""`label`: files of reports in; tables of labels, specimens and fields out, with their evidence."""

import contextlib
import functools
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from histonote.errors import Failures, InputError, check_choice
from histonote.io.columns import USUAL_NAMES
from histonote.io.storage import PathLike, as_path, as_private_as, check_replaceable
from histonote.io.tables import read_table, shown, to_frame
from histonote.notes import DEFAULT_DETECTOR
from histonote.notes.detect import find_headings, load_detector, map_sections
from histonote.notes.formats import (
    Note,
    NoteInputs,
    as_sources,
    counting,
    read_reports,
    refuse_to_overwrite,
)
from histonote.notes.headings import SectionedNote
from histonote.reports.evidence import SAVED_AS, SIBLINGS, Reading, evidence_path, sibling_path
from histonote.reports.output import Lines, Outputs, Tally, as_lines, write_all
from histonote.reports.reading import check_terms, read_report
from histonote.runtime import Progress, silent
from histonote.scheme import Label, Scheme, load_scheme

if TYPE_CHECKING:
    import pandas

__all__ = ["LabelResult", "Outputs", "label", "label_text", "write_labels"]

MAX_REPORT_CHARS = 1_000_000
_READER_MB = 40
"""What reading reports adds to a worker's memory."""
_TEXT_COLUMNS = ("report_id", "specimen", "block", *USUAL_NAMES)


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
    """The files, rows and reports that could not be read."""
    other_organs: int = 0
    """How many reports are about another organ than the scheme's."""

    def __repr__(self) -> str:
        sizes = f"reports={self.reports}, failures={len(self.failures)}"
        return f"LabelResult({str(self.table)!r}, {sizes})"

    def to_frame(
        self, table: Literal["labels", "specimens", "fields", "blocks"] = "labels"
    ) -> "pandas.DataFrame":
        """The rows of one of the tables that were written, with `<NA>` for an empty cell."""
        import pandas

        check_choice("table", table, ("labels", *SIBLINGS))
        read = read_table(
            self.table if table == "labels" else sibling_path(self.table, table), "report_id"
        )
        rows = ([row.cells[name] or None for name in read.columns] for row in read.rows)
        frame = to_frame(read.columns, rows)
        frame.attrs[SAVED_AS] = str(self.table.absolute())
        for name in frame.columns.difference(_TEXT_COLUMNS):
            with contextlib.suppress(ValueError):  # a field of words
                frame[name] = pandas.to_numeric(frame[name])
        return frame.convert_dtypes()


def label(
    inputs: NoteInputs,
    output: PathLike,
    *,
    html: bool = False,
    scheme: PathLike | None = None,
    labels: str | Sequence[str] | None = None,
    detector: PathLike = DEFAULT_DETECTOR,
    id_column: str = "id",
    text_column: str = "text",
    columns: Mapping[str, str] | None = None,
    workers: int | None = None,
    progress: Progress = silent,
) -> LabelResult:
    """Write each report's labels to `output`, and its specimens, fields and evidence beside it.

    Args:
        inputs: Files or folders of reports in any format that `sections` reads, or a DataFrame.
        output: The table, such as `labels.csv`. The other files are named after it.
        html: Also write `labels.html`, which shows the evidence within each report.
        scheme: A TOML file, or the name of a shipped scheme. Lung by default.
        labels: The only labels or tasks that get a column.
        detector: What finds the headings, as for `sections`.
        id_column: The column or field that names a report.
        text_column: The column or field with the report's text.
        columns: The input's names for `patient_id`, `site` and `split`, if they are unusual.
        workers: How many processes, as for `sections`.

    Returns:
        The paths that were written, the counts of each label, and the inputs that failed.

    >>> import pandas
    >>> texts = ["Lung, right upper lobe: Adenocarcinoma, 2.4 cm.", "Lung, wedge: Hamartoma."]
    >>> result = label(pandas.DataFrame({"id": ["S1", "S2"], "text": texts}), "two.csv")
    >>> result.to_frame()["luad"].tolist(), result.to_frame("fields")["size_mm"].tolist()
    ([1, 0], [24, <NA>])
    """
    chosen = load_scheme(scheme)
    return write_labels(
        inputs,
        _outputs(as_path(output), html),
        chosen,
        id_column=id_column,
        text_column=text_column,
        columns=columns,
        detector=detector,
        progress=progress,
        names=chosen.choose(labels),
        workers=workers,
    )


def label_text(
    text: str, *, scheme: PathLike | None = None, detector: PathLike = DEFAULT_DETECTOR
) -> Reading:
    """Read one report or diagnosis. The options are those of `label`.

    Files and folders that the options name are read at each call; for many reports, use `label`.

    Returns:
        The known labels, the stated fields and the specimens, with the evidence for each.

    >>> label_text("Squamous cell carcinoma, 3.1 cm, pT2a pN0.").fields["size_mm"]
    FieldValue(value=31, start=25, end=31)
    """
    if len(text) > MAX_REPORT_CHARS:
        raise _too_long("text")
    return read_report(text, find_headings(text, detector=detector), load_scheme(scheme))


def write_labels(
    inputs: NoteInputs,
    outputs: Outputs,
    scheme: Scheme,
    *,
    id_column: str = "id",
    text_column: str = "text",
    columns: Mapping[str, str] | None = None,
    require_columns: bool = True,
    detector: PathLike = DEFAULT_DETECTOR,
    progress: Progress = silent,
    names: tuple[str, ...] | None = None,
    workers: int | None = None,
) -> LabelResult:
    """The work of `label`, with the scheme loaded. `names` are the labels that get a column."""
    check_terms(scheme)
    sources, failures, tally = as_sources(inputs), Failures(), Tally(names or tuple(scheme.labels))
    for ours in columns or ():
        check_choice("columns", ours, USUAL_NAMES)
    for path, beginning in outputs.beginnings().items():
        refuse_to_overwrite(path, sources)
        check_replaceable(path, beginning)

    work = functools.partial(_label_report, scheme, tally.names, outputs.sections is not None)
    notes = read_reports(
        sources, id_column, text_column, failures, columns=columns, require_columns=require_columns
    )
    notes = _within_limit(notes, failures)
    read = map_sections(work, notes, load_detector(detector), workers, _READER_MB)
    with contextlib.closing(read), as_private_as(sources):
        results = _without_refused(counting(read, progress), failures)
        first = list(itertools.islice(results, 1))
        if first or not failures:
            write_all(itertools.chain(first, results), tally, outputs, scheme)
    return LabelResult(
        outputs.table,
        evidence_path(outputs.table),
        outputs.page,
        reports=tally.rows.total(),
        uninformative=tally.rows[(Label.UNKNOWN,) * len(tally.names)],
        counts=tally.counts(),
        contradictions=tuple(tally.contradictions),
        failures=tuple(failures),
        other_organs=tally.other_organs,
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


def _label_report(
    scheme: Scheme, names: Sequence[str], with_headings: bool, note: SectionedNote
) -> Lines | InputError:
    try:
        reading = read_report(note.text, note.headings, scheme)
    except InputError as error:
        return InputError(f"report {shown(note.id)}", error.cause, error.remedy)
    return as_lines(note, reading, scheme, names, with_headings)


def _without_refused(
    results: Iterable[tuple[Note, Lines | InputError]], failures: Failures
) -> Iterator[tuple[Note, Lines]]:
    for note, result in results:
        if isinstance(result, InputError):
            failures.add(result)
        else:
            yield note, result
