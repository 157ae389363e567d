"""People's corrections to labels: their database, history and precedence."""

import contextlib
import itertools
import sqlite3
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from histonote.errors import AccessError, HistonoteError, InputError, check_choice
from histonote.io.storage import check_version
from histonote.scheme import Label, Scheme

CORRECTIONS_FILE = "corrections.sqlite"
FORMAT_VERSION = 1
_APPLICATION_ID = int.from_bytes(b"hNOT")
_WAIT_FOR_LOCK_S = 10

_TABLES = """
CREATE TABLE edits (
    id INTEGER PRIMARY KEY,
    slide_id TEXT NOT NULL,
    author TEXT NOT NULL,
    time TEXT NOT NULL,
    blind INTEGER NOT NULL,
    undoes INTEGER UNIQUE REFERENCES edits
);
CREATE INDEX edits_by_slide ON edits (slide_id);
CREATE TABLE changes (
    edit INTEGER NOT NULL REFERENCES edits,
    label TEXT NOT NULL,
    value INTEGER CHECK (value IN (-1, 0, 1, 2)),
    PRIMARY KEY (edit, label)
);
CREATE TABLE notes (
    key TEXT PRIMARY KEY,
    id TEXT NOT NULL,
    record TEXT NOT NULL
);
CREATE INDEX notes_by_id ON notes (id);
CREATE TABLE heading_edits (
    id INTEGER PRIMARY KEY,
    note TEXT NOT NULL REFERENCES notes,
    author TEXT NOT NULL,
    time TEXT NOT NULL,
    headings TEXT,
    undoes INTEGER UNIQUE REFERENCES heading_edits
);
CREATE INDEX heading_edits_by_note ON heading_edits (note)
"""


class StaleError(HistonoteError):
    """Somebody else has changed what an edit was meant for, so the edit is not stored."""


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


def select(folder: Path, query: str, *values: object) -> list[sqlite3.Row]:
    """The rows that `query` finds: none where there is no database, and none is made."""
    path = folder / CORRECTIONS_FILE
    if not path.exists():
        return []
    # Not "ro", which could not roll back what a killed writer had begun.
    with _connection(path, "rw") as database:
        return database.execute(query, values).fetchall() if _has_tables(database, path) else []


def check_database(folder: Path) -> None:
    """Raise now if the folder's database is damaged or of a newer release, not at its first use."""
    select(folder, "SELECT 1")


@contextlib.contextmanager
def transaction(folder: Path) -> Iterator[sqlite3.Connection]:
    """Write all or nothing, while other writers wait."""
    path = folder / CORRECTIONS_FILE
    with _connection(path, "rwc") as database:
        # The default journal, as WAL fails on network shares. EXTRA also syncs its removal.
        database.execute("PRAGMA synchronous = EXTRA")
        database.execute("BEGIN IMMEDIATE")
        if not _has_tables(database, path):
            for statement in _TABLES.split(";"):
                database.execute(statement)
            database.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
            database.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
        yield database
        database.execute("COMMIT")


@contextlib.contextmanager
def _connection(path: Path, mode: str) -> Iterator[sqlite3.Connection]:
    address = f"{path.absolute().as_uri()}?mode={mode}"
    try:
        with contextlib.closing(
            sqlite3.connect(address, timeout=_WAIT_FOR_LOCK_S, isolation_level=None, uri=True)
        ) as database:
            database.row_factory = sqlite3.Row
            yield database
    except sqlite3.OperationalError as error:
        remedy = "check its permissions and free space, and close other programs that have it open"
        raise AccessError(path, f"cannot be used ({error})", remedy) from error
    except sqlite3.DatabaseError as error:
        raise InputError(path, f"is damaged ({error})", "restore it from a backup") from error


def _has_tables(database: sqlite3.Connection, path: Path) -> bool:
    application, version, tables = database.execute(
        "SELECT *, (SELECT count(*) FROM sqlite_master)"
        " FROM pragma_application_id, pragma_user_version"
    ).fetchone()
    if tables and application != _APPLICATION_ID:
        raise InputError(path, "is another program's database", "move it out of this folder")
    check_version(path, version, FORMAT_VERSION)
    return bool(tables)


Labels = Mapping[str, Label]


def corrected(reported: Labels, corrections: Labels, scheme: Scheme) -> dict[str, Label]:
    """A slide's known labels: its corrections, what follows from them, and the report's rest."""
    corrections = {name: label for name, label in corrections.items() if name in scheme.labels}
    known = {name: label for name, label in reported.items() if label >= Label.ABSENT}
    if not corrections:
        return known
    merged = scheme.implied({**_survivors(known, corrections, scheme), **corrections})
    return {name: merged[name] for name in merged if corrections.get(name) is not Label.UNKNOWN}


def displaced(standing: Labels, new: Labels, scheme: Scheme) -> dict[str, Label | None]:
    """What `new` corrections do to the other standing ones. None withdraws one."""
    older = {name: label for name, label in standing.items() if name in scheme.labels}
    answered = [name for name in scheme.implied(new) if older.get(name) is Label.UNKNOWN]
    kept = _survivors(older, new, scheme)
    after = {name: None if name in answered else kept.get(name) for name in older}
    return {name: after[name] for name in older if name not in new and after[name] != older[name]}


def _survivors(older: Labels, winners: Labels, scheme: Scheme) -> dict[str, Label]:
    """What is left of `older`. An overruled label takes along the absences that followed from it.

    So a squamous carcinoma that is corrected to adenocarcinoma no longer lacks every pattern.
    """
    overruled = {name: old for name, old in older.items() if _clashes(name, old, winners, scheme)}
    followed = scheme.implied(overruled)
    return {
        name: Label.PRESENT if _outranked(name, label, winners, scheme) else label
        for name, label in older.items()
        if name not in overruled and (label, followed.get(name)) != (Label.ABSENT, Label.ABSENT)
    }


def _clashes(name: str, label: Label, winners: Labels, scheme: Scheme) -> bool:
    """Whether a label cannot stand beside `winners`. A child cannot under an unknown parent."""
    if winners.get(name, label).target != label.target:
        return True
    settled = scheme.implied(winners)
    for other, follows in scheme.implied({name: label}).items():
        if winners.get(other) is Label.UNKNOWN and follows is not Label.ABSENT:
            return True
        if settled.get(other, follows).target != follows.target:
            return True
    return False


def _outranked(name: str, label: Label, winners: Labels, scheme: Scheme) -> bool:
    """Only one child of a parent predominates."""
    parent = scheme.labels[name].parent
    siblings = scheme.children(parent) if parent and label is Label.PREDOMINANT else ()
    return any(winners.get(other) is Label.PREDOMINANT for other in siblings if other != name)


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
