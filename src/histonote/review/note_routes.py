"""The routes of the headings tool. Offsets are code points."""

from typing import Annotated, Literal

from fastapi import APIRouter, Query, Response
from pydantic import BaseModel, Field

from histonote.errors import InputError
from histonote.io.tables import id_key
from histonote.notes.headings import Span
from histonote.review.api import MAX_NAME_CHARS, Signed, as_json, attachment, page_of
from histonote.review.corpus import Corpus, OpenNote
from histonote.review.note_store import last_check, save, undo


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
    """Identifies the text that the author saw."""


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
        save(corpus.folder, opened.stored, spans, body.author, body.revision)
        return as_json(_view(corpus, opened))

    @routes.post("/api/note/undo")
    def undo_route(note: str, body: NoteEdit) -> Response:
        opened = _as_seen(corpus.open(note), body)
        undo(corpus.folder, opened.stored, body.author, body.revision)
        return as_json(_view(corpus, opened))

    @routes.get("/export/headings.jsonl")
    def export() -> Response:
        lines = "".join(corpus.exported())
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
    check, revision = last_check(corpus.folder, note.stored.key)
    return {
        "id": note.stored.id,
        "key": note.stored.key,
        "text": note.text,
        "headings": check.headings if check else corpus.proposal(note),
        "last": check and {"author": check.author, "time": check.time},
        "revision": revision,
    }


def _as_seen(note: OpenNote, edit: NoteEdit) -> OpenNote:
    if note.stored.key != edit.key:
        raise InputError(note.stored.id, "its text has changed", "load the page again")
    return note


def _checked_spans(headings: list[Marked], note: OpenNote) -> list[Span]:
    spans = sorted(Span(each.start, each.end, each.level) for each in headings)
    edges = [0, *(edge for span in spans for edge in span[:2]), len(note.text)]
    if edges != sorted(edges) or any(span.start == span.end for span in spans):
        cause = "a heading is empty, overlaps another or lies outside the text"
        raise InputError(note.stored.id, cause, "select its words again")
    return spans
