"""The routes of the headings tool. Offsets are code points."""

import hashlib
import itertools
import json
import sqlite3
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Literal, NamedTuple

from fastapi import APIRouter, Query, Response
from pydantic import BaseModel, Field

from histonote.cohorts.corrections import StaleError, now, select, transaction
from histonote.errors import InputError, printable
from histonote.io.tables import id_key
from histonote.notes.detect import Detector
from histonote.notes.formats import Note
from histonote.notes.headings import Span
from histonote.review.session import (
    MAX_NAME_CHARS,
    NotFoundError,
    Signed,
    Spool,
    as_json,
    attachment,
    page_of,
)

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
        stored = stored_ids(self.folder)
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
        return line or stored_record(self.folder, note_id)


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


class Listing(BaseModel):
    search: str = ""
    state: Literal["", "checked", "unchecked"] = ""
    page: int = Field(0, ge=0)


class Pasted(BaseModel):
    id: str = Field("", max_length=MAX_NAME_CHARS)
    text: str = Field(min_length=1)


class Marked(BaseModel):
    start: int
    end: int
    level: Literal[1, 2]


class NoteEdit(Signed):
    key: str
    """Of the text that the author saw."""


class HeadingsEdit(NoteEdit):
    headings: list[Marked] = Field(fail_fast=True)


def note_routes(corpus: Corpus) -> APIRouter:
    routes = APIRouter()

    @routes.get("/api/notes")
    def notes(query: Annotated[Listing, Query()]) -> Response:
        return as_json(_listing(corpus, query))

    @routes.get("/api/note")
    def show(note: str) -> Response:
        return as_json(_view(corpus, corpus.open(note)))

    @routes.post("/api/notes")
    def paste(body: Pasted) -> Response:
        return as_json({"id": corpus.paste(body.id, body.text)})

    @routes.post("/api/note/correct")
    def save_route(note: str, body: HeadingsEdit) -> Response:
        opened = _as_seen(corpus.open(note), body)
        spans = _checked_spans(body.headings, opened)
        save(corpus.folder, opened.original, spans, body.author, body.revision)
        return as_json(_view(corpus, opened))

    @routes.post("/api/note/undo")
    def undo_route(note: str, body: NoteEdit) -> Response:
        opened = _as_seen(corpus.open(note), body)
        undo(corpus.folder, opened.original, body.author, body.revision)
        return as_json(_view(corpus, opened))

    @routes.get("/export/headings.jsonl")
    def export() -> Response:
        lines = "".join(exported(corpus.folder))
        return Response(lines, 200, attachment("headings.jsonl"), "application/jsonl")

    return routes


def _listing(corpus: Corpus, query: Listing) -> dict[str, object]:
    ids, checked = corpus.ids()
    sizes = {"notes": len(ids), "checked": len(checked)}
    if words := id_key(query.search).casefold():
        ids = [name for name in ids if words in name.casefold()]
    if query.state:
        ids = [name for name in ids if (name in checked) == (query.state == "checked")]
    part, paging = page_of(len(ids), query.page)
    rows = [{"id": name, "checked": name in checked} for name in ids[part]]
    return {"rows": rows, **sizes, **paging}


def _view(corpus: Corpus, note: OpenNote) -> dict[str, object]:
    check, revision = last_check(corpus.folder, note.original.key)
    return {
        "id": note.original.id,
        "key": note.original.key,
        "text": note.text,
        "headings": check.headings if check else corpus.proposal(note),
        "last": check and {"author": check.author, "time": check.time},
        "revision": revision,
    }


def _as_seen(note: OpenNote, edit: NoteEdit) -> OpenNote:
    if note.original.key != edit.key:
        raise InputError(note.original.id, "a new run has changed its text", "load the page again")
    return note


def _checked_spans(headings: list[Marked], note: OpenNote) -> list[Span]:
    spans = sorted(Span(each.start, each.end, each.level) for each in headings)
    edges = [0, *(edge for span in spans for edge in span[:2]), len(note.text)]
    if edges != sorted(edges) or any(span.start == span.end for span in spans):
        cause = "a heading is empty, overlaps another or lies outside the text"
        raise InputError(note.original.id, cause, "select its words again")
    return spans
