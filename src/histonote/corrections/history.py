"""The history of edits to slides' labels, and the corrections that stand at its end."""

import itertools
import sqlite3
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from histonote.corrections.database import StaleError, now, select, transaction
from histonote.corrections.precedence import displaced
from histonote.errors import InputError, check_choice
from histonote.labels import Label
from histonote.scheme import Scheme

_EDITS = "SELECT * FROM edits LEFT JOIN changes ON edit = id WHERE {} ORDER BY id, changes.rowid"


@dataclass(frozen=True)
class Edit:
    """One act of one person, which is undone as a whole."""

    id: int
    slide_id: str
    author: str
    time: str
    blind: bool
    """The model's answer was withheld."""
    undoes: int | None
    changes: Mapping[str, Label | None]
    """None withdraws a correction, so that the report's label holds again."""


class Correction(NamedTuple):
    label: Label
    edit: Edit


class Corrections(NamedTuple):
    """Both map a slide's id to its corrected labels. `Label.UNKNOWN` overrules a report too."""

    labels: dict[str, dict[str, Label]]
    blind: dict[str, dict[str, Label]]
    """Those of `labels` that were set while the model's answer was withheld."""


def read_corrections(folder: Path) -> Corrections:
    """The corrections that stand in a run's folder. The database is neither made nor changed."""
    found = Corrections({}, {})
    for slide_id, edits in histories(folder).items():
        for name, (label, edit) in standing(edits).items():
            found.labels.setdefault(slide_id, {})[name] = label
            if edit.blind:
                found.blind.setdefault(slide_id, {})[name] = label
    return found


def history(folder: Path, slide_id: str) -> list[Edit]:
    """A slide's edits, oldest first."""
    return _edits(select(folder, _EDITS.format("slide_id = ?"), slide_id))


def histories(folder: Path, after: int = 0) -> dict[str, list[Edit]]:
    """The whole history of each slide that has an edit later than number `after`."""
    query = _EDITS.format("slide_id IN (SELECT slide_id FROM edits WHERE id > ?)")
    by_slide: dict[str, list[Edit]] = {}
    for edit in _edits(select(folder, query, after)):
        by_slide.setdefault(edit.slide_id, []).append(edit)
    return by_slide


def last_edit(folder: Path) -> int:
    """The number of the newest edit of any slide, or 0."""
    return max((row[0] or 0 for row in select(folder, "SELECT max(id) FROM edits")), default=0)


def in_force(edits: list[Edit]) -> list[Edit]:
    undone = {edit.undoes for edit in edits}
    return [edit for edit in edits if edit.undoes is None and edit.id not in undone]


def standing(edits: list[Edit]) -> dict[str, Correction]:
    """The corrections that one slide's history leaves."""
    last = {name: (label, edit) for edit in in_force(edits) for name, label in edit.changes.items()}
    return {name: Correction(new, edit) for name, (new, edit) in last.items() if new is not None}


def revision_of(edits: list[Edit]) -> int:
    return edits[-1].id if edits else 0


def correct(
    folder: Path,
    slide_id: str,
    changes: Mapping[str, Label | None],
    scheme: Scheme,
    *,
    author: str,
    blind: bool = False,
    revision: int | None = None,
) -> None:
    """Store one edit, which also withdraws the slide's older corrections that clash with it.

    `revision` is the slide's last edit as the author saw it; if another has come since, this
    raises `StaleError`.
    """
    for name in changes:
        check_choice("label", name, scheme.labels)
    new = {name: label for name, label in changes.items() if label is not None}
    for first, second in scheme.contradictions(new):
        raise InputError(slide_id, f"{first} contradicts {second}", "change one of them")
    with transaction(folder) as database:
        edits = _unchanged_history(database, slide_id, revision)
        older = {name: correction.label for name, correction in standing(edits).items()}
        edit = _append(database, slide_id, author, blind, undoes=None)
        effects = {**displaced(older, new, scheme), **changes}
        rows = [(edit, name, label) for name, label in effects.items()]
        database.executemany("INSERT INTO changes VALUES (?, ?, ?)", rows)


def undo(folder: Path, slide_id: str, *, author: str, blind: bool, revision: int) -> None:
    """Take back the slide's last edit that is still in force. Both stay in the history."""
    with transaction(folder) as database:
        edits = in_force(_unchanged_history(database, slide_id, revision))
        if not edits:
            raise InputError(slide_id, "has no correction to undo", "open the slide that has")
        _append(database, slide_id, author, blind, undoes=edits[-1].id)


def _unchanged_history(
    database: sqlite3.Connection, slide_id: str, revision: int | None
) -> list[Edit]:
    edits = _edits(database.execute(_EDITS.format("slide_id = ?"), [slide_id]))
    if revision is not None and revision != revision_of(edits):
        raise StaleError(f"{edits[-1].author if edits else 'Somebody'} has changed this case")
    return edits


def _append(
    database: sqlite3.Connection, slide_id: str, author: str, blind: bool, undoes: int | None
) -> int | None:
    row = (slide_id, author, now(), blind, undoes)
    return database.execute("INSERT INTO edits VALUES (NULL, ?, ?, ?, ?, ?)", row).lastrowid


def _edits(rows: Iterable[sqlite3.Row]) -> list[Edit]:
    edits = []
    for head, group in itertools.groupby(rows, lambda row: row[:6]):
        number, slide_id, author, time, blind, undoes = head
        changes = {
            row["label"]: None if row["value"] is None else Label(row["value"])
            for row in group
            if row["label"] is not None
        }
        edits.append(Edit(number, slide_id, author, time, bool(blind), undoes, changes))
    return edits
