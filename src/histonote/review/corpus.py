"""The notes of the headings tool: those of a run or of `--notes`, and those that were pasted."""

import functools
import hashlib
import itertools
import json
import threading
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from histonote.errors import InputError, printable
from histonote.io.storage import PathLike
from histonote.io.tables import id_key
from histonote.notes.headings import Span
from histonote.review.api import NotFoundError
from histonote.review.lines import Spool
from histonote.review.note_store import StoredNote, stored_notes, stored_record

if TYPE_CHECKING:  # they are slow to load, and only the headings tool needs them
    from histonote.notes.detect import Detector
    from histonote.notes.formats import Note

MAX_NOTE_CHARS = 1_000_000
"""The page lays out the whole note again after each edit."""


class OpenNote(NamedTuple):
    stored: StoredNote
    text: str
    given: list[dict[str, int]] | None
    """The headings that came with it."""


class Corpus:
    """`lines` has a JSON object with `text`, and perhaps `split` and `headings`, for each id."""

    def __init__(self, folder: Path, lines: Mapping[str, bytes], detector: PathLike) -> None:
        self.folder = folder
        self._lines = lines
        self._detector_name = detector
        self._detecting = threading.Lock()
        self._pasted: dict[str, str] = {}  # stored only with their first edit

    @functools.cached_property
    def _detector(self) -> "Detector":
        from histonote.notes.detect import load_detector

        return load_detector(self._detector_name)

    def ids(self) -> tuple[list[str], set[str]]:
        """All ids, with the pasted notes first; and the ids of the checked notes."""
        stored, listed = stored_notes(self.folder), list(self._lines)
        with_text = [note.id for note, _ in stored if "text" in json.loads(note.record)]
        others = dict.fromkeys(reversed([*with_text, *self._pasted]))
        for name in others.keys() & listed:
            del others[name]
        return [*others, *listed], {record["id"] for record in self._checked(stored)}

    def exported(self) -> Iterator[str]:
        """Each checked note as a line that `tagger train` and `tagger evaluate` read."""
        return (json.dumps(record) + "\n" for record in self._checked(stored_notes(self.folder)))

    def _checked(self, stored: list[tuple[StoredNote, str | None]]) -> Iterator[dict[str, Any]]:
        """The checked notes that still exist with the same text, with the split they now have."""
        for note, headings in stored:
            if headings is None:
                continue
            if line := self._lines.get(note.id):
                record = _parsed(note.id, line)
            elif not _is_pasted(record := json.loads(note.record)):
                continue
            if _key(note.id, record["text"]) == note.key:
                split = {"split": record["split"]} if record.get("split") else {}
                yield {
                    "id": note.id,
                    "text": record["text"],
                    **split,
                    "headings": json.loads(headings),
                }

    def open(self, note_id: str) -> OpenNote:
        if (line := self._line(note_id)) is None:
            raise NotFoundError("There is no such note.")
        record = _parsed(note_id, line)
        text = record["text"]
        _check_length(note_id, text)
        kept = {"id": note_id} | ({} if note_id in self._lines else record | {"pasted": True})
        stored = StoredNote(_key(note_id, text), note_id, json.dumps(kept))
        return OpenNote(stored, text, record.get("headings"))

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
        return line or stored_record(self.folder, note_id)


def spooled(notes: Iterable["Note"], folder: Path) -> Spool:
    """Keep `notes` on the disk, by id. The second note with an id is called "id (2)"."""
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


def _parsed(note_id: str, line: str | bytes) -> dict[str, Any]:
    try:
        record: dict[str, Any] = json.loads(line)
        record["text"]
    except (ValueError, KeyError) as error:
        raise InputError(note_id, "its line is damaged", "run `histonote run` again") from error
    return record


def _key(note_id: str, text: str) -> str:
    return hashlib.sha256(json.dumps([note_id, text]).encode()).hexdigest()


def _is_pasted(record: Mapping[str, Any]) -> bool:
    """Format 1 stored every text, and only the default id shows that one was pasted."""
    return "text" in record and (record.get("pasted") or record["id"].startswith("pasted-"))
