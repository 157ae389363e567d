"""`corrections.sqlite`. Rows are only ever added, and are on the disk before anyone is told so."""

import contextlib
import sqlite3
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path

from histonote.errors import AccessError, HistonoteError, InputError, newer_format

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
    if version > FORMAT_VERSION:
        raise newer_format(path, version, FORMAT_VERSION)
    return bool(tables)
