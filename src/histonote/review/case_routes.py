"""The routes of one case: its labels, its report, and correcting it."""

import dataclasses
import json

from fastapi import APIRouter, Response
from pydantic import Field

from histonote.cohort import SlideRecord
from histonote.cohorts.corrections import (
    Edit,
    correct,
    corrected,
    history,
    in_force,
    review_of,
    revision_of,
    undo,
)
from histonote.errors import InputError
from histonote.io.tables import column_name
from histonote.predictions import Prediction
from histonote.reports.evidence import Reading, parse_evidence_line
from histonote.review.api import Json, Signed, as_json
from histonote.review.run_folder import RunContents, RunRecord
from histonote.review.session import Session
from histonote.review.worklist import Triage, score, triage
from histonote.scheme import SHIPPED, Label, Scheme, load_scheme
from histonote.targets import Binary

_YES_OR_NO = {"presence": ("absent", "present"), "marker": ("negative", "positive")}


class Changes(Signed):
    changes: dict[str, Label | None] = Field(min_length=1, fail_fast=True)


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
        slide, scheme = session.slide(slide).slide_id, session.run.record.scheme
        if body.changes.keys() - scheme.labels.keys():  # the message must not repeat the name
            raise InputError(slide, "the run's scheme has no such label", "load the page again")
        correct(
            session.folder.root,
            slide,
            body.changes,
            scheme,
            author=body.author,
            blind=session.is_blind_to(slide),
            revision=body.revision,
            finder=session.finder,
        )
        return case_route(slide)

    @routes.post("/api/case/undo")
    def undo_case(slide: str, body: Signed) -> Response:
        slide = session.slide(slide).slide_id
        undo(
            session.folder.root,
            slide,
            author=body.author,
            blind=session.is_blind_to(slide),
            revision=body.revision,
            finder=session.finder,
        )
        return case_route(slide)

    return routes


def case(session: Session, slide_id: str) -> Json:
    """A slide's labels by report, model and reviewer, and its history."""
    slide, record = session.slide(slide_id), session.run.record
    prediction = None if session.blind else session.reveal(slide.slide_id)
    edits = history(session.folder.root, slide.slide_id, session.finder)
    corrections, sent_back = review_of(edits, slide, record.scheme)
    result = triage(slide, prediction, corrections, record, sent_back)
    implied = corrected({}, corrections, record.scheme)
    labels = [
        {
            "name": name,
            "reported": slide.labels.get(name, Label.UNKNOWN),
            "value": result.labels.get(name, Label.UNKNOWN),
            "corrected": name in corrections and not sent_back,
            "follows": name in implied and name not in corrections,
            "model": None if session.run.target else _answer(prediction, name, record),
        }
        for name in record.scheme.labels
    ]
    live = {edit.id for edit in in_force(edits)}
    return {
        **case_head(slide, prediction, result),
        "labels": labels,
        "outcome": outcome(session.run, slide, prediction),
        "predicted": prediction is not None,
        "out_of_fold": prediction is not None and prediction.out_of_fold,
        "counts_as_blind": session.is_blind_to(slide.slide_id),
        "revision": revision_of(edits),
        "history": [_edit(edit, edit.id in live) for edit in edits if edit.undoes is None],
    }


def case_head(slide: SlideRecord, prediction: Prediction | None, result: Triage) -> Json:
    """What a case and its row in the worklist both show."""
    facts = ("slide_id", "patient_id", "report_id", "site", "split", "status", "message")
    return {
        **{name: getattr(slide, name) for name in facts},
        "group": result.group.name.lower(),
        "about": result.about,
        "flags": prediction.flags if prediction else (),
    }


def report(session: Session, slide_id: str) -> Json | None:
    """The slide's report with its headings and evidence, at offsets in code points."""
    report_id = session.slide(slide_id).report_id
    if not report_id or (line := session.reports.get(report_id)) is None:
        return None
    try:
        record = json.loads(line)
        found = {"id": report_id, "text": record["text"], "headings": record["headings"]}
    except (ValueError, KeyError) as error:
        raise InputError(session.reports.path, "is damaged", "run `histonote run` again") from error
    reading, scheme = reading_of(session, report_id) or Reading({}, ()), session.run.record.scheme
    return found | {
        "evidence": [dataclasses.asdict(each) for each in reading.evidence],
        "contradictions": reading.contradictions,
        "fields": [
            {
                "name": name,
                "title": scheme.title(name),
                **dataclasses.asdict(each),
                "shown": _shown(each.value, name, scheme),
            }
            for name, each in reading.fields.items()
        ],
        "specimens": [dataclasses.asdict(each) for each in reading.specimens],
        "specimen": session.slide(slide_id).cells.get("specimen", ""),
        "other_organ": reading.other_organ,
    }


def _shown(value: object, field: str, scheme: Scheme) -> str:
    """A run's copy of its scheme has no fields, so the shipped scheme says what 0 and 1 mean."""
    fields = load_scheme(scheme.name).fields if scheme.name in SHIPPED else {}
    words = _YES_OR_NO.get(fields[field].kind) if field in fields else None
    return words[value == 1] if words else f"{value:g}" if isinstance(value, float) else str(value)


def reading_of(session: Session, report_id: str) -> Reading | None:
    line = session.evidence.get(report_id) if report_id else None
    return parse_evidence_line(line, session.evidence.path).reading if line else None


def outcome(run: RunContents, slide: SlideRecord, prediction: Prediction | None) -> Json | None:
    """For a model of a column or of survival: what the table gives, and what is predicted."""
    if (target := run.target) is None:
        return None
    given = {name: slide.cells.get(column_name(name), "") for name in target.columns}
    calls = (
        [prediction.calls[n] for n in target.outputs if n in prediction.calls] if prediction else []
    )
    cells = target.call_cells(calls) if calls else []
    call = (
        target.classes[calls[0]]
        if cells and isinstance(target, Binary)
        else "".join(map(str, cells))
    )
    return {
        "given": {name: cell for name, cell in given.items() if cell},
        "scores": prediction and prediction.scores,
        "call": call or None,
    }


def _answer(prediction: Prediction | None, name: str, record: RunRecord) -> Json | None:
    if prediction is None or name not in prediction.probabilities:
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
