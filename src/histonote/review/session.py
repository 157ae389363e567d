"""One server's view of a run's folder, which follows new runs and corrections."""

import contextlib
import dataclasses
import json
import os
import re
import tempfile
import threading
import weakref
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated, BinaryIO

from pydantic import BaseModel, StringConstraints
from starlette.responses import Response

from histonote.cohorts.corrections import histories, last_edit, standing
from histonote.errors import HistonoteError, InputError, unreadable
from histonote.io.storage import Stamp, stamp
from histonote.io.tables import id_key
from histonote.review.run_folder import RunContents, RunEntry, RunFolder, read_contents, stamps
from histonote.review.worklist import Worklist
from histonote.scheme import Label

# Within a JSON string every quote has a backslash before it, so no text can match this.
_ID = re.compile(rb'"id"\s*:\s*("(?:[^"\\]|\\.)*")')


class LineIndex(Mapping[str, bytes]):
    """The lines of a file that may be missing, or be replaced at any time. An id's first counts."""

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


PAGE_ROWS = 50
MAX_NAME_CHARS = 100
"""Of an author, or a pasted note."""


class NotFoundError(HistonoteError):
    """The page has asked for a slide, note or tile that there is not."""


class WithheldError(HistonoteError):
    """What was asked for would show the model's answer."""


class Signed(BaseModel):
    """The start of every edit: who makes it, and the last edit that they saw."""

    author: Annotated[
        str, StringConstraints(strip_whitespace=True, min_length=1, max_length=MAX_NAME_CHARS)
    ]
    revision: int


def as_json(content: object, status: int = 200) -> Response:
    """In ASCII, which can also carry the half of an emoji that a cut left in a note."""
    return Response(json.dumps(content), status, media_type="application/json")


def page_of(total: int, page: int) -> tuple[slice, dict[str, int]]:
    """The rows of a page, and what the pager shows. A page past the end is the last."""
    page = min(page, max(0, total - 1) // PAGE_ROWS)
    rows = slice(page * PAGE_ROWS, (page + 1) * PAGE_ROWS)
    return rows, {"total": total, "page": page, "page_rows": PAGE_ROWS}


def attachment(name: str) -> dict[str, str]:
    return {"Content-Disposition": f'attachment; filename="{name}"'}


class Session:
    """`slides` are files by slide id, to show in place of those that the run was given."""

    def __init__(self, folder: RunFolder, always_blind: bool, slides: Mapping[str, Path]) -> None:
        self.folder = folder
        self.always_blind = self.blind = always_blind
        self.reports = LineIndex(folder.sections)
        self.evidence = LineIndex(folder.evidence)
        self._slides = slides
        self._lock = threading.RLock()
        self._run = read_contents(folder)
        self._worklists: dict[bool, Worklist] = {}
        self._corrections: dict[str, dict[str, Label]] = {}
        self._last_edit = 0
        self._revealed: set[str] = set()
        with self.worklist():
            pass  # a damaged database stops the start, not the first correction

    @property
    def run(self) -> RunContents:
        with self._lock:
            if stamps(self.folder) != self._run.stamps:
                self._run, self._worklists = read_contents(self.folder), {}
            return self._run

    @contextlib.contextmanager
    def worklist(self) -> Iterator[Worklist]:
        """The worklist of this moment and mode, which nothing changes during the block."""
        with self._lock:
            run = self.run
            if (newest := last_edit(self.folder.root)) != self._last_edit:
                self._catch_up(newest)
            if self.blind not in self._worklists:
                self._worklists[self.blind] = Worklist(run, self._corrections, self.blind)
            yield self._worklists[self.blind]

    def _catch_up(self, newest: int) -> None:
        if newest < self._last_edit:  # the database was removed, or restored from a backup
            self._corrections, self._worklists, self._last_edit = {}, {}, 0
        for slide_id, edits in histories(self.folder.root, after=self._last_edit).items():
            labels = {name: each.label for name, each in standing(edits).items()}
            self._corrections[slide_id] = labels
            for worklist in self._worklists.values():
                worklist.update(slide_id, labels)
        self._last_edit = newest

    def set_blind(self, blind: bool) -> None:
        if self.always_blind and not blind:
            raise InputError("--blind", "this server was started blind", "start it without")
        with self._lock:
            self.blind = blind

    def entry(self, slide_id: str) -> RunEntry:
        """The slide without the model's answer, which only `reveal` gives."""
        if (entry := self.run.entries.get(id_key(slide_id))) is None:
            raise NotFoundError("This run has no such slide.")
        slide = str(self._slides.get(entry.slide_id, entry.slide))
        return dataclasses.replace(entry.blinded(), slide=slide)

    def reveal(self, slide_id: str) -> RunEntry:
        """The slide with the model's answer. From now on no correction of it counts as blind."""
        with self._lock:
            self.check_not_blind()
            blinded = self.entry(slide_id)
            entry = self._run.entries[blinded.slide_id]
            if entry.prediction is not None:
                self._revealed.add(entry.slide_id)
            return entry

    def check_not_blind(self) -> None:
        if self.blind:
            raise WithheldError("The model's answer is withheld in blind mode.")

    def is_blind_to(self, slide_id: str) -> bool:
        return self.blind and slide_id not in self._revealed
