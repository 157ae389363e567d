"""Writing `labels.csv` and the files beside it, one report at a time."""

import contextlib
import dataclasses
import json
import logging
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from histonote.io.columns import USUAL_NAMES
from histonote.io.pages import PAGE_START
from histonote.io.storage import atomic_text, together
from histonote.io.tables import id_key, shown, table_lines, write_table
from histonote.notes.formats import Note
from histonote.notes.headings import Heading, SectionedNote
from histonote.reports.evidence import (
    SIBLINGS,
    LabelledReport,
    Reading,
    evidence_line,
    evidence_path,
    sibling_path,
    text_path,
)
from histonote.reports.page import evidence_page
from histonote.scheme import Label, Scheme, as_cells

log = logging.getLogger(__name__)

_HEADING_FIELDS = [field.name for field in dataclasses.fields(Heading)]
_OPTIONAL_COLUMNS = (*USUAL_NAMES, "other_organ")
"""`labels.csv` has each of these only if some report has a value for it."""


class Outputs(NamedTuple):
    table: Path
    page: Path | None = None
    sections: Path | None = None
    """Takes the place of `labels.text.jsonl`, and holds each report's `headings` too."""

    def files(self) -> dict[str, Path]:
        """Every file to write but `table` and `page`, by its key in `Lines.files`."""
        tables = {name: sibling_path(self.table, name) for name in SIBLINGS}
        texts = self.sections or text_path(self.table)
        return {"evidence": evidence_path(self.table), **tables, "texts": texts}

    def beginnings(self) -> dict[Path, str]:
        """Every file to write, with a regular expression that recognises our earlier output."""
        starts = {"evidence": r'\{"format_version"', "texts": r'\{"id"'}
        files = {path: starts.get(key, "report_id,") for key, path in self.files().items()}
        return {self.table: "report_id,", **files, **({self.page: PAGE_START} if self.page else {})}


class Lines(NamedTuple):
    """What is written about one report. A worker process makes it."""

    cells: tuple[Label, ...]
    other_organ: bool
    contradictions: tuple[str, ...]
    files: dict[str, str]
    """The text to append to each file, by its key in `Outputs.files`."""


def as_lines(
    note: SectionedNote, reading: Reading, scheme: Scheme, names: Sequence[str], with_headings: bool
) -> Lines:
    specimens = [(each.id, each.site, each.labels) for each in reading.specimens]
    tumours = {None: None, True: 1, False: 0}
    fields = (reading.fields.get(name) for name in scheme.fields)
    rows: dict[str, list[Sequence[object]]] = {
        "specimens": [
            [name, site, *as_cells(labels, names)]
            for name, site, labels in specimens or [("", "", reading.labels)]
        ],
        "fields": [[each and each.value for each in fields]],
        "blocks": [[each.specimen, each.block, tumours[each.tumour]] for each in reading.blocks],
    }
    files = {key: _table_text([note.id, *row] for row in rows[key]) for key in rows}
    files["evidence"] = evidence_line(LabelledReport(note.id, reading))
    if with_headings:
        headings = [{key: getattr(each, key) for key in _HEADING_FIELDS} for each in note.headings]
        files["texts"] = json.dumps({"id": note.id, "text": note.text, "headings": headings}) + "\n"
    cells = tuple(reading.labels.get(name, Label.UNKNOWN) for name in names)
    return Lines(cells, reading.other_organ, reading.contradictions, files)


def _table_text(rows: Iterable[Sequence[object]]) -> str:
    """The rows' lines, with no header."""
    return "".join(list(table_lines((), rows))[1:])


class Tally:
    """Running counts of the labels, contradictions and repeated ids written so far."""

    def __init__(self, names: tuple[str, ...]) -> None:
        self.names = names
        self.rows: Counter[tuple[Label, ...]] = Counter()
        self.other_organs = 0
        self.contradictions: list[tuple[str, str]] = []
        self.repeated: list[str] = []
        self._seen: set[int] = set()  # hashes, as there may be millions of long ids

    def add(self, report_id: str, lines: Lines) -> None:
        self.rows[lines.cells] += 1
        self.other_organs += lines.other_organ
        self.contradictions += ((report_id, each) for each in lines.contradictions)
        if (key := hash(id_key(report_id))) in self._seen:
            self.repeated.append(report_id)
        self._seen.add(key)

    def counts(self) -> dict[str, dict[Label, int]]:
        counts = {name: dict.fromkeys(Label, 0) for name in self.names}
        for cells, number in self.rows.items():
            for name, cell in zip(self.names, cells, strict=True):
                counts[name][cell] += number
        return counts


def write_all(
    results: Iterable[tuple[Note, Lines]], tally: Tally, outputs: Outputs, scheme: Scheme
) -> None:
    """Write every file of `outputs`. None is replaced unless all can be."""
    headers = {
        "specimens": ["specimen", "site", *tally.names],
        "fields": list(scheme.fields),
        "blocks": ["specimen", "block", "tumour"],
    }
    with together(), contextlib.ExitStack() as stack:
        files = {key: stack.enter_context(atomic_text(to)) for key, to in outputs.files().items()}
        for key, header in headers.items():
            files[key].writelines(table_lines(["report_id", *header], ()))
        page = outputs.page
        show = stack.enter_context(evidence_page(page, scheme, tally.names)) if page else None

        def rows() -> Iterator[dict[str, object]]:
            for note, lines in results:
                tally.add(note.id, lines)
                for key, text in lines.files.items():
                    files[key].write(text)
                if note.converted and not outputs.sections:  # the input lacks this text
                    files["texts"].write(json.dumps({"id": note.id, "text": note.text}) + "\n")
                if show:
                    show(note.text, lines.files["evidence"])
                cells = zip(tally.names, lines.cells, strict=True)
                known = {name: cell.value for name, cell in cells if cell >= 0}
                other = {"other_organ": 1} if lines.other_organ else {}
                yield {"report_id": note.id, **known, **note.metadata, **other}

        _write_labels(outputs.table, tally.names, rows())
    if tally.repeated:
        message = "%s: %d rows repeat an earlier report's id, such as %s; give each its own id."
        log.warning(message, outputs.table, len(tally.repeated), shown(tally.repeated[0]))


def _write_labels(path: Path, names: Sequence[str], rows: Iterable[dict[str, object]]) -> None:
    """The header is known only after the last row, so the rows wait in a nameless file."""
    used: set[str] = set()
    with tempfile.TemporaryFile("w+", encoding="ascii") as waiting:
        for row in rows:
            used.update(row)
            waiting.write(json.dumps(row) + "\n")
        waiting.seek(0)
        columns = ["report_id", *names, *(each for each in _OPTIONAL_COLUMNS if each in used)]
        write_table(path, columns, (list(map(json.loads(line).get, columns)) for line in waiting))
