"""`corrections.sqlite`, which holds all that people enter in `review`: its tables and versions."""

import contextlib
import sqlite3
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path

from histonote.errors import AccessError, HistonoteError, InputError
from histonote.io.storage import as_private_as, check_version, restrict

CORRECTIONS_FILE = "corrections.sqlite"
_APPLICATION_ID = int.from_bytes(b"hNOT")
_WAIT_FOR_LOCK_S = 10
_NEIGHBOURS = ("cohort.csv", "sections.jsonl", "predictions.csv", "status.csv")

# What each format version adds to the one before. docs/review.md describes the columns.
_MIGRATIONS = (
    """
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
""",
    """
CREATE TABLE contexts (
    edit INTEGER PRIMARY KEY REFERENCES edits,
    content TEXT,
    reported TEXT
);
CREATE INDEX contexts_by_content ON contexts (content);
CREATE TABLE shown (
    slide_id TEXT NOT NULL,
    content TEXT NOT NULL,
    PRIMARY KEY (slide_id, content)
);
CREATE TABLE mark_edits (
    id INTEGER PRIMARY KEY,
    author TEXT NOT NULL,
    time TEXT NOT NULL,
    undoes INTEGER UNIQUE REFERENCES mark_edits
);
CREATE TABLE marks (
    edit INTEGER NOT NULL REFERENCES mark_edits,
    slide_id TEXT NOT NULL,
    content TEXT,
    class TEXT,
    shape TEXT NOT NULL
);
CREATE TABLE class_changes (
    edit INTEGER NOT NULL REFERENCES mark_edits,
    old TEXT,
    new TEXT
)
""",
)
FORMAT_VERSION = len(_MIGRATIONS)


class StaleError(HistonoteError):
    """Somebody else has changed what an edit was meant for, so the edit is not stored."""


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


def select(folder: Path, query: str, *values: object) -> list[sqlite3.Row]:
    """The rows that `query` finds. The database is neither created nor changed."""
    path = folder / CORRECTIONS_FILE
    if not path.exists():
        return []
    with _connection(path) as database:
        # Empty temporary tables stand in for those that an older format lacks.
        for statement in _missing_statements(database, path):
            database.execute(statement.replace("CREATE TABLE", "CREATE TEMP TABLE"))
        return database.execute(query, values).fetchall()


def check_database(folder: Path) -> None:
    """Raise now if the folder's database is damaged or of a newer release, not at its first use."""
    select(folder, "SELECT 1")


@contextlib.contextmanager
def transaction(folder: Path) -> Iterator[sqlite3.Connection]:
    """Write all or nothing, while other writers wait. An older format is migrated first."""
    path = folder / CORRECTIONS_FILE
    is_new = not path.exists()
    with _connection(path) as database:
        if is_new:  # it will hold the ids that these files hold
            with as_private_as([folder / name for name in _NEIGHBOURS]):
                restrict(path)
        # The default journal, as WAL fails on network shares. EXTRA also syncs its removal.
        database.execute("PRAGMA synchronous = EXTRA")
        database.execute("BEGIN IMMEDIATE")
        if statements := _missing_statements(database, path):
            for statement in statements:
                database.execute(statement)
            database.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
            database.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
        yield database
        database.execute("COMMIT")


@contextlib.contextmanager
def _connection(path: Path) -> Iterator[sqlite3.Connection]:
    # By path and not by URI: SQLite refuses a URI that names a server, as a Windows share's does.
    try:
        with contextlib.closing(
            sqlite3.connect(path.absolute(), timeout=_WAIT_FOR_LOCK_S, isolation_level=None)
        ) as database:
            database.row_factory = sqlite3.Row
            yield database
    except sqlite3.OperationalError as error:
        remedy = "check its permissions and free space, and close other programs that have it open"
        raise AccessError(path, f"cannot be used ({error})", remedy) from error
    except sqlite3.DatabaseError as error:
        raise InputError(path, f"is damaged ({error})", "restore it from a backup") from error


def _missing_statements(database: sqlite3.Connection, path: Path) -> list[str]:
    """The statements that bring the database up to this release's format."""
    application, version, tables = database.execute(
        "SELECT *, (SELECT count(*) FROM sqlite_master)"
        " FROM pragma_application_id, pragma_user_version"
    ).fetchone()
    if tables and application != _APPLICATION_ID:
        raise InputError(path, "is another program's database", "move it out of this folder")
    check_version(path, version, FORMAT_VERSION)
    return [statement for script in _MIGRATIONS[version:] for statement in script.split(";")]
