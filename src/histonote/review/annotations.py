"""Checked headings, in the corrections database. Each edit holds all the headings of its note."""

import json
import sqlite3
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from histonote.corrections.database import StaleError, now, select, transaction
from histonote.errors import InputError
from histonote.text.headings import Span

_IN_FORCE = """
    SELECT * FROM heading_edits AS edit WHERE undoes IS NULL
    AND NOT EXISTS (SELECT 1 FROM heading_edits WHERE undoes = edit.id)
"""
_LAST_IN_FORCE = f"{_IN_FORCE} AND note = ? ORDER BY id DESC LIMIT 1"
_REVISION = "SELECT id, author FROM heading_edits WHERE note = ? ORDER BY id DESC LIMIT 1"


class Original(NamedTuple):
    """A note apart from its headings."""

    key: str
    """A digest of id and text, so that offsets are never applied to another text."""
    id: str
    record: str
    """JSON with `id`, `text` and perhaps `split`."""


class Check(NamedTuple):
    headings: list[dict[str, int]]
    author: str
    time: str


def last_check(folder: Path, key: str) -> tuple[Check | None, int]:
    """The headings that stand, and the note's revision."""
    # In this order, an edit between the two reads makes the revision too old, which is safe.
    newest, rows = select(folder, _REVISION, key), select(folder, _LAST_IN_FORCE, key)
    checks = (Check(json.loads(row["headings"]), row["author"], row["time"]) for row in rows)
    return next(checks, None), newest[0]["id"] if newest else 0


def stored_ids(folder: Path) -> dict[str, bool]:
    """The ids of the stored notes, newest first, and whether each counts as checked."""
    query = f"""
        SELECT id, max(key IN (SELECT note FROM ({_IN_FORCE}))) FROM notes
        GROUP BY id ORDER BY max(rowid) DESC
    """
    return {name: bool(checked) for name, checked in select(folder, query)}


def stored_record(folder: Path, note_id: str) -> str | None:
    rows = select(folder, "SELECT record FROM notes WHERE id = ? ORDER BY rowid DESC", note_id)
    return rows[0]["record"] if rows else None


def save(folder: Path, note: Original, spans: Sequence[Span], author: str, revision: int) -> None:
    headings = json.dumps([span._asdict() for span in spans])
    with transaction(folder) as database:
        _check_unchanged(database, note, revision)
        database.execute("INSERT OR IGNORE INTO notes VALUES (?, ?, ?)", note)
        _append(database, note, author, headings, undoes=None)


def undo(folder: Path, note: Original, author: str, revision: int) -> None:
    with transaction(folder) as database:
        _check_unchanged(database, note, revision)
        if (last := database.execute(_LAST_IN_FORCE, [note.key]).fetchone()) is None:
            raise InputError(note.id, "has no edit to undo", "open the note that has")
        _append(database, note, author, None, undoes=last["id"])


def exported(folder: Path) -> Iterator[str]:
    """Each checked note as a line that `tagger train` and `tagger evaluate` read."""
    # Beside max(), SQLite takes the other columns from the row that has the maximum.
    query = f"""
        SELECT record, headings, max(edit.id) FROM ({_IN_FORCE}) AS edit JOIN notes ON key = note
        GROUP BY note ORDER BY notes.rowid
    """
    for record, headings, _ in select(folder, query):
        yield json.dumps(json.loads(record) | {"headings": json.loads(headings)}) + "\n"


def _check_unchanged(database: sqlite3.Connection, note: Original, revision: int) -> None:
    newest, author = database.execute(_REVISION, [note.key]).fetchone() or (0, "Somebody")
    if newest != revision:
        raise StaleError(f"{author} has changed this note")


def _append(
    database: sqlite3.Connection,
    note: Original,
    author: str,
    headings: str | None,
    undoes: int | None,
) -> None:
    row = (note.key, author, now(), headings, undoes)
    database.execute("INSERT INTO heading_edits VALUES (NULL, ?, ?, ?, ?, ?)", row)
