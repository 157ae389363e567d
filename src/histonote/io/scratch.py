"""A temporary database, for rows that must be sorted and may not fit in memory."""

import contextlib
from collections.abc import Iterator
from typing import TYPE_CHECKING

from histonote.errors import AccessError

if TYPE_CHECKING:
    import sqlite3


@contextlib.contextmanager
def scratch_database(memory_mb: int = 5) -> Iterator["sqlite3.Connection"]:
    """Beyond `memory_mb`, SQLite uses a file that has no name and that only its owner can open."""
    import sqlite3

    with contextlib.closing(sqlite3.connect("", check_same_thread=False)) as database:
        try:
            database.execute(f"PRAGMA cache_size = {-1000 * memory_mb}")
            database.execute("PRAGMA journal_mode = OFF")
            yield database
        except sqlite3.OperationalError as error:
            remedy = "free some space there, or set TMPDIR to a larger folder"
            raise AccessError("the temporary folder", "cannot hold the rows", remedy) from error
