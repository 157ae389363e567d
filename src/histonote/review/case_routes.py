"""The routes of the worklist, a case and its corrections."""

import functools
from collections.abc import Callable, Iterator
from typing import Annotated

from fastapi import APIRouter, Query, Response
from pydantic import BaseModel, Field

from histonote.corrections.history import correct, undo
from histonote.errors import InputError
from histonote.files import read_bytes
from histonote.labels import Label
from histonote.results.contents import RunContents
from histonote.results.folder import REPORT_FILE
from histonote.review import exports, views
from histonote.review.desk import Desk
from histonote.review.replies import NotFoundError, Signed, as_json, attachment, page_of
from histonote.review.worklist import Selection
from histonote.tables import table_lines

_TABLES: dict[str, Callable[[RunContents], Iterator[list[object]]]] = {
    "corrections.csv": exports.history_table,
    "reviewed-labels.csv": functools.partial(exports.label_table, only_blind=False),
    "blind-labels.csv": functools.partial(exports.label_table, only_blind=True),
}
# The run's report brings its styles and pictures with it, and may run and load nothing.
_REPORT_POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:; sandbox"


class Page(Selection, frozen=True):
    page: int = Field(0, ge=0)


class Mode(BaseModel):
    blind: bool


class Changes(Signed):
    changes: dict[str, Label | None] = Field(min_length=1, fail_fast=True)


def worklist_routes(desk: Desk) -> APIRouter:
    routes = APIRouter()

    @routes.get("/api/worklist")
    def worklist(query: Annotated[Page, Query()]) -> Response:
        with desk.worklist() as slides:
            positions, counts = slides.find(query)
            part, paging = page_of(len(positions), query.page)
            rows = [
                views.row(slides.entries[at], slides.triages[at], query.sort)
                for at in positions[part].tolist()
            ]
        return as_json({"rows": rows, "counts": counts, **paging})

    @routes.get("/api/worklist/ids")
    def queue(query: Annotated[Selection, Query()]) -> Response:
        """Every id of a selection. The page keeps them, as corrections change the order."""
        with desk.worklist() as slides:
            return as_json([slides.entries[at].slide_id for at in slides.find(query).positions])

    @routes.post("/api/blind")
    def mode(body: Mode) -> Response:
        desk.set_blind(body.blind)
        return as_json({"blind": desk.blind})

    @routes.get("/export/{name}.csv")
    def export(name: str) -> Response:
        if (name := f"{name}.csv") not in _TABLES:
            raise NotFoundError("There is no such export.")
        columns, *rows = _TABLES[name](desk.run)
        lines = "".join(table_lines(list(map(str, columns)), rows))
        return Response(lines.encode(errors="backslashreplace"), 200, attachment(name), "text/csv")

    @routes.get(f"/{REPORT_FILE}")
    def run_report() -> Response:
        desk.check_not_blind()
        if not desk.folder.report.exists():
            raise NotFoundError("The run has not written its report yet.")
        headers = {"Content-Security-Policy": _REPORT_POLICY}
        return Response(read_bytes(desk.folder.report), 200, headers, "text/html")

    return routes


def case_routes(desk: Desk) -> APIRouter:
    routes = APIRouter()

    @routes.get("/api/case")
    def case(slide: str) -> Response:
        return as_json(views.case(desk, slide))

    @routes.get("/api/case/report")
    def report(slide: str) -> Response:
        return as_json(views.report(desk, slide))

    @routes.post("/api/case/correct")
    def correct_case(slide: str, body: Changes) -> Response:
        slide = desk.entry(slide).slide_id
        if body.changes.keys() - desk.run.record.scheme.labels.keys():  # which is not repeated
            raise InputError(slide, "the run's scheme has no such label", "load the page again")
        correct(
            desk.folder.root,
            slide,
            body.changes,
            desk.run.record.scheme,
            author=body.author,
            blind=desk.is_blind_to(slide),
            revision=body.revision,
        )
        return case(slide)

    @routes.post("/api/case/undo")
    def undo_case(slide: str, body: Signed) -> Response:
        slide = desk.entry(slide).slide_id
        blind = desk.is_blind_to(slide)
        undo(desk.folder.root, slide, author=body.author, blind=blind, revision=body.revision)
        return case(slide)

    return routes
