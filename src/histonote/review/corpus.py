"""The notes of the headings tool: a corpus or a run's reports, and those that were pasted."""

import hashlib
import itertools
import json
import threading
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from histonote.errors import InputError, printable
from histonote.review import annotations
from histonote.review.annotations import Original
from histonote.review.lines import Spool
from histonote.review.replies import NotFoundError
from histonote.tables import id_key
from histonote.text.detection import Detector
from histonote.text.headings import Span
from histonote.text.notes import Note

MAX_NOTE_CHARS = 1_000_000
"""The page lays out a note whole, at each edit."""


class OpenNote(NamedTuple):
    original: Original
    text: str
    given: list[dict[str, int]] | None
    """The headings that came with it."""


class Corpus:
    def __init__(self, folder: Path, lines: Mapping[str, bytes], detector: Detector) -> None:
        self.folder = folder
        self._lines = lines
        self._detector = detector
        self._detecting = threading.Lock()
        self._pasted: dict[str, str] = {}  # stored only with their first edit

    def ids(self) -> tuple[list[str], set[str]]:
        """All of them, the pasted ones first; and the checked ones."""
        stored = annotations.stored_ids(self.folder)
        others = dict.fromkeys([*reversed(list(self._pasted)), *stored])
        listed = list(self._lines)
        for name in others.keys() & listed:
            del others[name]
        return [*others, *listed], {name for name, checked in stored.items() if checked}

    def open(self, note_id: str) -> OpenNote:
        if (line := self._line(note_id)) is None:
            raise NotFoundError("There is no such note.")
        try:
            record = json.loads(line)
            text, given = record["text"], record.get("headings")
        except (ValueError, KeyError) as error:
            raise InputError(note_id, "its line is damaged", "run `histonote run` again") from error
        _check_length(note_id, text)
        key = hashlib.sha256(json.dumps([note_id, text]).encode()).hexdigest()
        kept = {"id": note_id, "text": text}
        if record.get("split"):  # a test note must not be trained on after its export either
            kept["split"] = record["split"]
        return OpenNote(Original(key, note_id, json.dumps(kept)), text, given)

    def proposal(self, note: OpenNote) -> list[dict[str, int]]:
        """The headings that a person starts from."""
        if note.given is not None:
            return [{name: each[name] for name in Span._fields} for each in note.given]
        with self._detecting:
            found = self._detector([note.text])[0]
        return [Span(each.start, each.end, each.level)._asdict() for each in found]

    def paste(self, name: str, text: str) -> str:
        """Add a note, under an id that no other note has."""
        _check_length("the note", text)
        digest = hashlib.sha256(json.dumps(text).encode()).hexdigest()
        for note_id in _numbered(name if name.strip() else f"pasted-{digest[:8]}"):
            if (line := self._line(note_id)) is None:
                self._pasted[note_id] = json.dumps({"text": text})
            if line is None or json.loads(line)["text"] == text:
                break
        return note_id

    def _line(self, note_id: str) -> str | bytes | None:
        line = self._lines.get(note_id) or self._pasted.get(note_id)
        return line or annotations.stored_record(self.folder, note_id)


def spooled(notes: Iterable[Note], folder: Path) -> Spool:
    """`notes` by id, on the disk. The second note with an id is called "id (2)"."""
    spool, names = Spool(folder), dict[str, Iterable[str]]()
    for note in notes:
        candidates = _numbered(note.id)
        if id_key(printable(note.id)) in spool:  # go on from the last number, however many share it
            candidates = names.setdefault(note.id, candidates)
        note_id = next(name for name in candidates if name not in spool)
        headings = None if note.headings is None else [span._asdict() for span in note.headings]
        record = {"text": note.text, "split": note.split, "headings": headings}
        spool.add(note_id, json.dumps(record))
    return spool


def _numbered(name: str) -> Iterable[str]:
    name = id_key(printable(name))
    return itertools.chain([name], (f"{name} ({number})" for number in itertools.count(2)))


def _check_length(name: str, text: str) -> None:
    if len(text) > MAX_NOTE_CHARS:
        cause = f"is longer than the {MAX_NOTE_CHARS:,} characters that the page can show"
        raise InputError(name, cause, "split it into several notes")
