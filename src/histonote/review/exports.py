"""Corrections as tables."""

from collections.abc import Iterator

from histonote.corrections import corrected, read_corrections
from histonote.corrections.history import histories, standing
from histonote.labels import as_cells
from histonote.results.contents import RunContents

_Rows = Iterator[list[object]]


def history_table(run: RunContents) -> _Rows:
    """A header, then a row for each label of each edit, and for each undo."""
    yield ["edit", "slide_id", "label", "value", "author", "time", "blind", "undoes", "stands"]
    for edits in histories(run.folder.root).values():
        stands = {(name, each.edit.id) for name, each in standing(edits).items()}
        for edit in edits:
            for name, label in edit.changes.items() or [("", None)]:
                value = "" if not name else "withdrawn" if label is None else label.name.lower()
                facts = [edit.author, edit.time, int(edit.blind), edit.undoes or ""]
                yield [edit.id, edit.slide_id, name, value, *facts, int((name, edit.id) in stands)]


def label_table(run: RunContents, only_blind: bool) -> _Rows:
    """A cohort table of what people have set and what follows from it, with no report's label."""
    scheme, corrections = run.record.scheme, read_corrections(run.folder.root)
    yield ["slide_id", "patient_id", "site", *scheme.labels]
    for slide_id, by_people in sorted(
        (corrections.blind if only_blind else corrections.labels).items()
    ):
        entry, known = run.entries.get(slide_id), corrected({}, by_people, scheme)
        cells = as_cells(known, scheme.labels)
        yield [slide_id, entry.patient_id if entry else "", entry.site if entry else "", *cells]
