"""The routes of the worklist, blind mode, the exports of labels and the run's report."""

from collections.abc import Mapping
from typing import Annotated

from fastapi import APIRouter, Query, Response
from pydantic import BaseModel, Field

from histonote.cohorts.corrections import apply_corrections, corrected, histories, standing
from histonote.io.storage import read_bytes
from histonote.review.api import Json, NotFoundError, as_csv, as_json, page_of
from histonote.review.case_routes import case_head, outcome
from histonote.review.run_folder import REPORT_FILE, RunContents
from histonote.review.session import Session
from histonote.review.worklist import NEXT, Selection, Worklist, score, sorted_score
from histonote.scheme import Label, as_cells

# The run's report brings its styles and pictures with it, and may run and load nothing.
_REPORT_POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:; sandbox"
_HISTORY_COLUMNS = (
    "edit", "slide_id", "label", "value", "author", "time", "blind", "undoes", "stands",
)  # fmt: skip


class Page(Selection, frozen=True):
    page: int = Field(0, ge=0)


class Mode(BaseModel):
    blind: bool


def worklist_routes(session: Session) -> APIRouter:
    routes = APIRouter()

    @routes.get("/api/worklist")
    def worklist(query: Annotated[Page, Query()]) -> Response:
        with session.worklist() as slides:
            positions, counts = slides.find(query)
            part, paging = page_of(len(positions), query.page)
            rows = [_row(session.run, slides, at, query) for at in positions[part].tolist()]
            if not session.blind:
                session.note_shown(slides.slides[at].slide_id for at in positions[part])
        return as_json({"rows": rows, "counts": counts, **paging})

    @routes.get("/api/worklist/ids")
    def queue(query: Annotated[Selection, Query()]) -> Response:
        """Every id of a selection. The page keeps them, as corrections change the order."""
        with session.worklist() as slides:
            return as_json([slides.slides[at].slide_id for at in slides.find(query).positions])

    @routes.post("/api/blind")
    def mode(body: Mode) -> Response:
        session.set_blind(body.blind)
        return as_json({"blind": session.blind})

    @routes.get("/export/corrections.csv")
    def export_history() -> Response:
        return as_csv("corrections.csv", _HISTORY_COLUMNS, _history_rows(session))

    @routes.get("/export/reviewed-labels.csv")
    def export_reviewed() -> Response:
        return _label_table(session, "reviewed-labels.csv", only_blind=False)

    @routes.get("/export/blind-labels.csv")
    def export_blind() -> Response:
        return _label_table(session, "blind-labels.csv", only_blind=True)

    @routes.get(f"/{REPORT_FILE}")
    def run_report() -> Response:
        with session.worklist() as slides:
            session.check_not_blind()
            if not session.folder.report.exists():
                raise NotFoundError("The run has not written its report yet.")
            disputed = slides.find(Selection(group="disagree")).positions  # the report lists them
            session.note_shown(slides.slides[at].slide_id for at in disputed)
        headers = {"Content-Security-Policy": _REPORT_POLICY}
        return Response(read_bytes(session.folder.report), 200, headers, "text/html")

    return routes


def _row(run: RunContents, worklist: Worklist, at: int, query: Selection) -> Json:
    """It names only the labels that are present, which keeps a page small."""
    slide, result = worklist.slides[at], worklist.triages[at]
    prediction = worklist.predictions.get(slide.slide_id)
    calls = [name for name, called in prediction.calls.items() if called] if prediction else []
    calls = [name for name in calls if name not in run.record.ranks_only]  # those are no findings
    return {
        **case_head(slide, prediction, result),
        "reported": _present(slide.labels),
        "labels": _present(result.labels),
        "corrected": result.corrected,
        "calls": None
        if run.target
        else prediction and {name: score(prediction, name) for name in calls},
        "outcome": outcome(run, slide, prediction),
        "score": sorted_score(prediction, query.sort),
        "suggested": worklist.suggestions()[slide.slide_id]._asdict()
        if query.group == NEXT
        else None,
    }


def _present(labels: Mapping[str, Label]) -> dict[str, Label] | None:
    """None where nothing at all is known."""
    return {name: label for name, label in labels.items() if label} if labels else None


def _history_rows(session: Session) -> list[list[object]]:
    """A row for each label of each edit, and for each undo."""
    found, orphans = histories(session.folder.root, session.finder)
    rows: list[list[object]] = []
    for slide_id, edits in [*found.items(), *orphans.items()]:
        stands = {(name, each.edit.id) for name, each in standing(edits).items()}
        for edit in edits:
            for name, label in edit.changes.items() or [("", None)]:
                value = "" if not name else "withdrawn" if label is None else label.name.lower()
                facts = [edit.author, edit.time, int(edit.blind), edit.undoes or ""]
                rows.append(
                    [edit.id, slide_id, name, value, *facts, int((name, edit.id) in stands)]
                )
    return rows


def _label_table(session: Session, name: str, only_blind: bool) -> Response:
    """A cohort table of what people have set and what that implies, with no report's label."""
    run, scheme = session.run, session.run.record.scheme
    applied = apply_corrections(session.folder.root, list(run.slides.values()), scheme)
    rows = []
    for slide_id, labels in sorted((applied.blind if only_blind else applied.labels).items()):
        slide, known = run.slides[slide_id], corrected({}, labels, scheme)
        rows.append([slide_id, slide.patient_id, slide.site, *as_cells(known, scheme.labels)])
    return as_csv(name, ["slide_id", "patient_id", "site", *scheme.labels], rows)
