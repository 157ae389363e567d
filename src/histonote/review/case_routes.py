"""The routes of the worklist, a case and its corrections."""

import dataclasses
import functools
import json
from collections.abc import Callable, Iterator, Mapping
from typing import Annotated

from fastapi import APIRouter, Query, Response
from pydantic import BaseModel, Field

from histonote.cohorts.corrections import (
    Edit,
    correct,
    corrected,
    histories,
    history,
    in_force,
    read_corrections,
    revision_of,
    standing,
    undo,
)
from histonote.errors import InputError
from histonote.io.storage import read_bytes
from histonote.io.tables import id_key, table_lines
from histonote.reports.evidence import parse_evidence_line
from histonote.review.run_folder import REPORT_FILE, RunContents, RunEntry, RunRecord
from histonote.review.session import NotFoundError, Session, Signed, as_json, attachment, page_of
from histonote.review.worklist import Selection, Triage, score, sorted_score, triage
from histonote.scheme import Label, as_cells

_Rows = Iterator[list[object]]


def history_table(run: RunContents) -> _Rows:
    """A header, then a row for each label of each edit, and for each undo."""
    yield ["edit", "slide_id", "label", "value", "author", "time", "blind", "undoes", "stands"]
    for edits in histories(run.folder.root).values():
        stands = {(name, each.edit.id) for name, each in standing(edits).items()}
        for edit in edits:
            for name, label in edit.changes.items() or [("", None)]:
                value = "" if not name else "withdrawn" if label is None else label.name.lower()
                facts = [edit.author, edit.time, int(edit.blind), edit.undoes or ""]
                yield [edit.id, edit.slide_id, name, value, *facts, int((name, edit.id) in stands)]


def label_table(run: RunContents, only_blind: bool) -> _Rows:
    """A cohort table of what people have set and what follows from it, with no report's label."""
    scheme, corrections = run.record.scheme, read_corrections(run.folder.root)
    yield ["slide_id", "patient_id", "site", *scheme.labels]
    for slide_id, by_people in sorted(
        (corrections.blind if only_blind else corrections.labels).items()
    ):
        entry, known = run.entries.get(slide_id), corrected({}, by_people, scheme)
        cells = as_cells(known, scheme.labels)
        yield [slide_id, entry.patient_id if entry else "", entry.site if entry else "", *cells]


Json = dict[str, object]


def row(entry: RunEntry, result: Triage, sort: str) -> Json:
    """Only what is present or sorted by, which keeps a page small."""
    prediction = entry.prediction
    calls = [name for name, called in prediction.calls.items() if called] if prediction else []
    return {
        **_head(entry, result),
        "reported": _present(entry.reported),
        "labels": _present(result.labels),
        "corrected": result.corrected,
        "calls": prediction and {name: score(prediction, name) for name in calls},
        "score": sorted_score(entry, sort),
    }


def case(session: Session, slide_id: str) -> Json:
    entry = session.entry(slide_id) if session.blind else session.reveal(slide_id)
    record, edits = session.run.record, history(session.folder.root, entry.slide_id)
    corrections = standing(edits)
    by_people = {name: each.label for name, each in corrections.items()}
    result = triage(entry, by_people, record)
    following = corrected({}, by_people, record.scheme)
    labels = [
        {
            "name": name,
            "reported": entry.reported.get(name, Label.UNKNOWN),
            "value": result.labels.get(name, Label.UNKNOWN),
            "corrected": name in corrections,
            "follows": name in following and name not in corrections,
            "model": _answer(entry, name, record),
        }
        for name in record.scheme.labels
    ]
    live = {edit.id for edit in in_force(edits)}
    return {
        **_head(entry, result),
        "labels": labels,
        "predicted": entry.prediction is not None,
        "out_of_fold": entry.prediction is not None and entry.prediction.out_of_fold,
        "counts_as_blind": session.is_blind_to(entry.slide_id),
        "revision": revision_of(edits),
        "history": [_edit(edit, edit.id in live) for edit in edits if edit.undoes is None],
    }


def report(session: Session, slide_id: str) -> Json | None:
    """The slide's report with its headings and evidence, at offsets in code points."""
    report_id = id_key(session.entry(slide_id).report_id)
    if not report_id or (line := session.reports.get(report_id)) is None:
        return None
    try:
        record = json.loads(line)
        found = {"id": report_id, "text": record["text"], "headings": record["headings"]}
    except (ValueError, KeyError) as error:
        raise InputError(session.reports.path, "is damaged", "run `histonote run` again") from error
    if (line := session.evidence.get(report_id)) is None:
        return found | {"evidence": [], "contradictions": []}
    reading = parse_evidence_line(line, session.evidence.path).reading
    evidence = [dataclasses.asdict(each) for each in reading.evidence]
    return found | {"evidence": evidence, "contradictions": reading.contradictions}


def _head(entry: RunEntry, result: Triage) -> Json:
    return {
        "slide_id": entry.slide_id,
        "patient_id": entry.patient_id,
        "report_id": entry.report_id,
        "site": entry.site,
        "split": entry.split,
        "status": entry.status,
        "message": entry.message,
        "group": result.group.name.lower(),
        "about": result.about,
        "flags": entry.prediction.flags if entry.prediction else (),
    }


def _present(labels: Mapping[str, Label]) -> dict[str, Label] | None:
    """None where nothing at all is known."""
    return {name: label for name, label in labels.items() if label} if labels else None


def _answer(entry: RunEntry, name: str, record: RunRecord) -> Json | None:
    if (prediction := entry.prediction) is None or name not in prediction.probabilities:
        return None
    return {
        "score": score(prediction, name),
        "probability": prediction.probabilities[name],
        "conditional": name in prediction.conditionals,
        "threshold": record.thresholds.get(name),
        "call": prediction.calls[name],
        "predominant": name in prediction.predominant.values(),
        "ranks_only": name in record.ranks_only,
    }


def _edit(edit: Edit, live: bool) -> Json:
    kept = {"author": edit.author, "time": edit.time, "blind": edit.blind}
    return {**kept, "changes": edit.changes, "undone": not live}


_TABLES: dict[str, Callable[[RunContents], Iterator[list[object]]]] = {
    "corrections.csv": history_table,
    "reviewed-labels.csv": functools.partial(label_table, only_blind=False),
    "blind-labels.csv": functools.partial(label_table, only_blind=True),
}
# The run's report brings its styles and pictures with it, and may run and load nothing.
_REPORT_POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:; sandbox"


class Page(Selection, frozen=True):
    page: int = Field(0, ge=0)


class Mode(BaseModel):
    blind: bool


class Changes(Signed):
    changes: dict[str, Label | None] = Field(min_length=1, fail_fast=True)


def worklist_routes(session: Session) -> APIRouter:
    routes = APIRouter()

    @routes.get("/api/worklist")
    def worklist(query: Annotated[Page, Query()]) -> Response:
        with session.worklist() as slides:
            positions, counts = slides.find(query)
            part, paging = page_of(len(positions), query.page)
            rows = [
                row(slides.entries[at], slides.triages[at], query.sort)
                for at in positions[part].tolist()
            ]
        return as_json({"rows": rows, "counts": counts, **paging})

    @routes.get("/api/worklist/ids")
    def queue(query: Annotated[Selection, Query()]) -> Response:
        """Every id of a selection. The page keeps them, as corrections change the order."""
        with session.worklist() as slides:
            return as_json([slides.entries[at].slide_id for at in slides.find(query).positions])

    @routes.post("/api/blind")
    def mode(body: Mode) -> Response:
        session.set_blind(body.blind)
        return as_json({"blind": session.blind})

    @routes.get("/export/{name}.csv")
    def export(name: str) -> Response:
        if (name := f"{name}.csv") not in _TABLES:
            raise NotFoundError("There is no such export.")
        columns, *rows = _TABLES[name](session.run)
        lines = "".join(table_lines(list(map(str, columns)), rows))
        return Response(lines.encode(errors="backslashreplace"), 200, attachment(name), "text/csv")

    @routes.get(f"/{REPORT_FILE}")
    def run_report() -> Response:
        session.check_not_blind()
        if not session.folder.report.exists():
            raise NotFoundError("The run has not written its report yet.")
        headers = {"Content-Security-Policy": _REPORT_POLICY}
        return Response(read_bytes(session.folder.report), 200, headers, "text/html")

    return routes


def case_routes(session: Session) -> APIRouter:
    routes = APIRouter()

    @routes.get("/api/case")
    def case_route(slide: str) -> Response:
        return as_json(case(session, slide))

    @routes.get("/api/case/report")
    def report_route(slide: str) -> Response:
        return as_json(report(session, slide))

    @routes.post("/api/case/correct")
    def correct_case(slide: str, body: Changes) -> Response:
        slide = session.entry(slide).slide_id
        if body.changes.keys() - session.run.record.scheme.labels.keys():  # which is not repeated
            raise InputError(slide, "the run's scheme has no such label", "load the page again")
        correct(
            session.folder.root,
            slide,
            body.changes,
            session.run.record.scheme,
            author=body.author,
            blind=session.is_blind_to(slide),
            revision=body.revision,
        )
        return case_route(slide)

    @routes.post("/api/case/undo")
    def undo_case(slide: str, body: Signed) -> Response:
        slide = session.entry(slide).slide_id
        blind = session.is_blind_to(slide)
        undo(session.folder.root, slide, author=body.author, blind=blind, revision=body.revision)
        return case_route(slide)

    return routes
