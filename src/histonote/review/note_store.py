"""The edits of notes' headings in `corrections.sqlite`. Offsets are code points.

Only a pasted note's text is stored. A note of a corpus is known by a hash, so that a name which is
later removed from the corpus does not live on here.
"""

import json
import sqlite3
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from histonote.cohorts.corrections_db import StaleError, now, select, transaction
from histonote.errors import InputError
from histonote.notes.headings import Span

_IN_FORCE = """
    SELECT * FROM heading_edits AS edit WHERE undoes IS NULL
    AND NOT EXISTS (SELECT 1 FROM heading_edits WHERE undoes = edit.id)
"""
_LAST_IN_FORCE = f"{_IN_FORCE} AND note = ? ORDER BY id DESC LIMIT 1"
_REVISION = "SELECT id, author FROM heading_edits WHERE note = ? ORDER BY id DESC LIMIT 1"


class StoredNote(NamedTuple):
    key: str
    """A hash of id and text, so that offsets are never applied to another text."""
    id: str
    record: str
    """JSON with the `id`; for a pasted note also its `text`, and `pasted`."""


class Check(NamedTuple):
    headings: list[dict[str, int]]
    author: str
    time: str


def last_check(folder: Path, key: str) -> tuple[Check | None, int]:
    """The headings in force, and the note's revision."""
    # In this order, an edit between the two reads makes the revision too old, which is safe.
    newest, rows = select(folder, _REVISION, key), select(folder, _LAST_IN_FORCE, key)
    checks = (Check(json.loads(row["headings"]), row["author"], row["time"]) for row in rows)
    return next(checks, None), newest[0]["id"] if newest else 0


def stored_notes(folder: Path) -> list[tuple[StoredNote, str | None]]:
    """Every note that was edited, oldest first, with its headings in force as JSON."""
    query = f"""
        SELECT *, (SELECT headings FROM ({_IN_FORCE}) WHERE note = key ORDER BY id DESC LIMIT 1)
        FROM notes ORDER BY rowid
    """
    return [(StoredNote(*row[:3]), row[3]) for row in select(folder, query)]


def stored_record(folder: Path, note_id: str) -> str | None:
    """The newest record of that id that holds a text."""
    rows = select(folder, "SELECT record FROM notes WHERE id = ? ORDER BY rowid DESC", note_id)
    return next((record for (record,) in rows if "text" in json.loads(record)), None)


def save(folder: Path, note: StoredNote, spans: Sequence[Span], author: str, revision: int) -> None:
    headings = json.dumps([span._asdict() for span in spans])
    with transaction(folder) as database:
        _check_unchanged(database, note, revision)
        upsert = (
            "INSERT INTO notes VALUES (?, ?, ?) ON CONFLICT DO UPDATE SET record = excluded.record"
        )
        database.execute(upsert, note)
        _append(database, note, author, headings, undoes=None)


def undo(folder: Path, note: StoredNote, author: str, revision: int) -> None:
    with transaction(folder) as database:
        _check_unchanged(database, note, revision)
        if (last := database.execute(_LAST_IN_FORCE, [note.key]).fetchone()) is None:
            raise InputError(note.id, "has no edit to undo", "open the note that has")
        _append(database, note, author, None, undoes=last["id"])


def _check_unchanged(database: sqlite3.Connection, note: StoredNote, revision: int) -> None:
    newest, author = database.execute(_REVISION, [note.key]).fetchone() or (0, "Somebody")
    if newest != revision:
        raise StaleError(f"{author} has changed this note")


def _append(
    database: sqlite3.Connection,
    note: StoredNote,
    author: str,
    headings: str | None,
    undoes: int | None,
) -> None:
    row = (note.key, author, now(), headings, undoes)
    database.execute("INSERT INTO heading_edits VALUES (NULL, ?, ?, ?, ?, ?)", row)
