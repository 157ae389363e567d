"""Temporary files that are known to be in use, so that those of a killed run can be cleared.

A writer holds a lock on its file, which the system frees however the writer ends. Locks may not
reach across a network file system, so each machine clears only the files that bear its own mark.
"""

import contextlib
import functools
import hashlib
import os
import platform
import secrets
import sys
import time
from collections.abc import Iterator
from pathlib import Path

_PREFIX = f".histonote-{hashlib.sha256(platform.node().encode()).hexdigest()[:6]}-"
_LOCKED_WITHIN_S = 1


@contextlib.contextmanager
def temporary_file(folder: Path) -> Iterator[Path]:
    """A new, empty, hidden file. It is removed at the end unless it has been renamed."""
    _clear_once(folder)
    path = folder / f"{_PREFIX}{secrets.token_hex(6)}.tmp"
    try:
        path.touch()
        with _locked(path):
            yield path
    finally:
        with contextlib.suppress(OSError):
            path.unlink()


def clear_leftovers(folder: Path) -> None:
    for path in folder.glob(f"{_PREFIX}*.tmp"):
        with contextlib.suppress(OSError):
            status = path.stat()
            just_made = not status.st_size and time.time() - status.st_mtime < _LOCKED_WITHIN_S
            if not just_made:
                with _locked(path) as free:
                    if free:
                        path.unlink()


# Listing a folder of 100,000 bags before each write would take longer than the writes.
_clear_once = functools.lru_cache(maxsize=256)(clear_leftovers)


@contextlib.contextmanager
def _locked(path: Path) -> Iterator[bool]:
    """Whether the lock was had. It is not where another holds it, or where there are no locks."""
    if sys.platform == "win32":
        yield False
        return
    import fcntl

    descriptor = os.open(path, os.O_RDWR)
    try:
        had = False
        with contextlib.suppress(OSError):
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            had = True
        yield had
    finally:
        os.close(descriptor)
