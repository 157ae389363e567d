"""Locks between runs that share an output folder. The system frees those of a killed run."""

import contextlib
import hashlib
from collections.abc import Iterator
from pathlib import Path

import filelock


class BusyError(Exception):
    """Another run holds the lock."""


@contextlib.contextmanager
def locked(path: Path, wait: bool = True) -> Iterator[None]:
    """Keep other runs from working on the output file `path`.

    Where the file system has no locks, work may be done twice. Files are still written whole.
    """
    digest = hashlib.sha256(path.name.encode(errors="replace")).hexdigest()[:16]
    file = path.with_name(f".histonote-{digest}.lock")
    lock = filelock.FileLock(file)
    try:
        lock.acquire(blocking=wait)
    except filelock.Timeout as error:
        raise BusyError from error
    except (OSError, NotImplementedError):
        pass
    try:
        yield
    finally:
        with contextlib.suppress(OSError):  # or a folder would hold a lock file for every bag
            file.unlink()
        lock.release()
