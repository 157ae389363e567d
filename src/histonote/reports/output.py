"""Writing `labels.csv` and the files beside it, one report at a time."""

import contextlib
import dataclasses
import json
import logging
import tempfile
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from histonote.io.columns import USUAL_NAMES
from histonote.io.pages import PAGE_START
from histonote.io.storage import atomic_text, together
from histonote.io.tables import id_key, shown, write_table
from histonote.notes.formats import Note
from histonote.notes.headings import Heading, SectionedNote
from histonote.reports.evidence import (
    BLOCK_LABEL,
    SIBLINGS,
    LabelledReport,
    Reading,
    evidence_line,
    evidence_path,
    sibling_path,
    text_path,
)
from histonote.reports.page import evidence_page
from histonote.scheme import Label, Scheme

log = logging.getLogger(__name__)

_HEADING_FIELDS = [field.name for field in dataclasses.fields(Heading)]
_OPTIONAL_COLUMNS = (*USUAL_NAMES, "other_organ", "differs_by", "tumours_differ")
"""A table has each of these only if some row has a value for it."""
_Row = Mapping[str, object]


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
    """The text to append to each file that is no table, by its key in `Outputs.files`."""
    tables: dict[str, Sequence[_Row]]
    """The rows of "labels" and of each of the `SIBLINGS`."""


def as_lines(
    note: SectionedNote, reading: Reading, scheme: Scheme, names: Sequence[str], with_headings: bool
) -> Lines:
    def known(labels: Mapping[str, Label], column: str = "{}") -> dict[str, int]:
        return {column.format(name): labels[name].value for name in names if name in labels}

    own = known(reading.labels)
    specimens = [
        {"specimen": each.id, "site": each.site, **known(each.labels)}
        | ({"tumours_differ": 1} if each.tumours_differ else {})
        for each in reading.specimens
    ]
    blocks = [
        {"specimen": each.specimen, "block": each.block, **known(each.labels, BLOCK_LABEL)}
        | ({} if each.tumour is None else {"tumour": int(each.tumour)})
        for each in reading.blocks
    ]
    is_benign = any(map(reading.labels.get, scheme.benign_labels()))  # and then so is every block
    held = {each.tumour for each in reading.blocks if not is_benign}
    by_tumour = any(each.labels for each in reading.blocks)
    differs = {
        "specimen": by_tumour or any(known(each.labels) != own for each in reading.specimens),
        "block": by_tumour or False in held or len(held) > 1,
    }
    parts = "+".join(part for part in differs if differs[part])
    facts = {"differs_by": parts} if parts else {}
    tables: dict[str, Sequence[_Row]] = {
        "labels": [{**own, **facts, **({"other_organ": 1} if reading.other_organ else {})}],
        "specimens": specimens or [own],
        "fields": [{name: each.value for name, each in reading.fields.items()} | facts],
        "blocks": blocks,
    }
    files = {"evidence": evidence_line(LabelledReport(note.id, reading))}
    if with_headings:
        headings = [{key: getattr(each, key) for key in _HEADING_FIELDS} for each in note.headings]
        files["texts"] = json.dumps({"id": note.id, "text": note.text, "headings": headings}) + "\n"
    cells = tuple(reading.labels.get(name, Label.UNKNOWN) for name in names)
    return Lines(cells, reading.other_organ, reading.contradictions, files, tables)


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
        "labels": tally.names,
        "specimens": ("specimen", "site", *tally.names),
        "fields": tuple(scheme.fields),
        "blocks": ("specimen", "block", "tumour", *map(BLOCK_LABEL.format, tally.names)),
    }
    paths = {"labels": outputs.table, **outputs.files()}
    with together(), contextlib.ExitStack() as stack:
        add = {key: stack.enter_context(_table(paths.pop(key), headers[key])) for key in headers}
        files = {key: stack.enter_context(atomic_text(path)) for key, path in paths.items()}
        page = outputs.page
        show = stack.enter_context(evidence_page(page, scheme, tally.names)) if page else None
        for note, lines in results:
            tally.add(note.id, lines)
            for key, rows in lines.tables.items():
                # Both tables by report name the patient and the split, as either may be used alone.
                facts = note.metadata if key in ("labels", "fields") else {}
                add[key](note.id, [{**row, **facts} for row in rows])
            for key, text in lines.files.items():
                files[key].write(text)
            if note.converted and not outputs.sections:  # the input lacks this text
                files["texts"].write(json.dumps({"id": note.id, "text": note.text}) + "\n")
            if show:
                show(note.text, lines.files["evidence"])
    if tally.repeated:
        message = "%s: %d rows repeat an earlier report's id, such as %s; give each its own id."
        log.warning(message, outputs.table, len(tally.repeated), shown(tally.repeated[0]))


@contextlib.contextmanager
def _table(path: Path, header: Sequence[str]) -> Iterator[Callable[[str, Sequence[_Row]], None]]:
    """The columns are known only after the last report, so the rows wait in a nameless file."""
    used: set[str] = set()
    with tempfile.TemporaryFile("w+", encoding="ascii") as waiting:

        def add(report_id: str, rows: Sequence[_Row]) -> None:
            used.update(*rows)
            waiting.write(json.dumps([report_id, rows]) + "\n")

        yield add
        waiting.seek(0)
        columns = [*header, *(n for n in _OPTIONAL_COLUMNS if n in used and n not in header)]
        reports = map(json.loads, waiting)
        cells = ([name, *map(row.get, columns)] for name, rows in reports for row in rows)
        write_table(path, ["report_id", *columns], cells)
