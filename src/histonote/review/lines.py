"""Looking up one line of a large JSON Lines file by id, without keeping the file in memory."""

import contextlib
import json
import os
import re
import tempfile
import threading
import weakref
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import BinaryIO

from histonote.errors import unreadable
from histonote.io.storage import Stamp, stamp
from histonote.io.tables import id_key

# Within a JSON string every quote has a backslash before it, so no text can match this.
_ID = re.compile(rb'"id"\s*:\s*("(?:[^"\\]|\\.)*")')


class LineIndex(Mapping[str, bytes]):
    """The first line for each id, in a file that may be missing or be replaced at any time."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._lock = threading.Lock()
        self._stamp: Stamp = None
        self._starts: dict[str, int] = {}

    def __getitem__(self, key: str) -> bytes:
        if (line := self._look_up(key)[1]) is None:
            raise KeyError(key)
        return line

    def __iter__(self) -> Iterator[str]:
        return iter(self._look_up(None)[0])

    def __len__(self) -> int:
        return len(self._look_up(None)[0])

    def _look_up(self, key: str | None) -> tuple[dict[str, int], bytes | None]:
        """One opening serves the index and the line, so that both are of the same file."""
        try:
            with self._lock, self.path.open("rb") as file:
                if (current := stamp(file.fileno())) != self._stamp:
                    self._starts, self._stamp = _starts(file), current
                if key is None or key not in self._starts:
                    return self._starts, None
                file.seek(self._starts[key])
                return self._starts, file.readline()
        except FileNotFoundError:
            return {}, None
        except OSError as error:
            raise unreadable(self.path, error) from error


def _starts(file: BinaryIO) -> dict[str, int]:
    starts: dict[str, int] = {}
    position = 0
    for line in file:
        if match := _ID.search(line):
            with contextlib.suppress(ValueError):  # the page then says that the report is missing
                starts.setdefault(id_key(json.loads(match[1])), position)
        position += len(line)
    return starts


class Spool(Mapping[str, bytes]):
    """Lines kept in a file without a name, which even a killed process does not leave behind."""

    def __init__(self, folder: Path) -> None:
        self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        weakref.finalize(self, _discard, self._file)
        self._lock = threading.Lock()
        self._starts: dict[str, int] = {}

    def add(self, key: str, line: str) -> None:
        with self._lock:
            self._starts[key] = self._file.seek(0, os.SEEK_END)
            self._file.write(line.encode() + b"\n")
            self._file.flush()

    def __getitem__(self, key: str) -> bytes:
        with self._lock:
            self._file.seek(self._starts[key])
            return self._file.readline()

    def __contains__(self, key: object) -> bool:
        return key in self._starts

    def __iter__(self) -> Iterator[str]:
        return iter(self._starts)

    def __len__(self) -> int:
        return len(self._starts)


def _discard(file: BinaryIO) -> None:
    with contextlib.suppress(OSError):  # closing tries again what a full disk has refused
        file.close()
