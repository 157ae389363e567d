"""The application: its routes, its files, and how errors reach the page."""

import getpass
import mimetypes
from pathlib import Path

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse
from fastapi.staticfiles import StaticFiles
from starlette.types import ASGIApp
from xstatic.pkg import leaflet

from histonote.corrections.database import StaleError
from histonote.errors import AccessError, HistonoteError
from histonote.review.case_routes import case_routes, worklist_routes
from histonote.review.corpus import Corpus
from histonote.review.desk import Desk
from histonote.review.guard import Access, Guard
from histonote.review.note_routes import note_routes
from histonote.review.replies import NotFoundError, WithheldError, as_json
from histonote.review.slide_routes import slide_routes

_WEB = Path(__file__).with_name("web")
_STATUS: dict[type, int] = {
    NotFoundError: 404,
    StaleError: 409,
    WithheldError: 423,
    AccessError: 503,
}
_PROBLEMS_SHOWN = 5


def create_app(desk: Desk | None, corpus: Corpus, access: Access) -> ASGIApp:
    """Without a `desk` there is only the headings tool."""
    # Left alone, FastAPI hands URLs and errors to any OpenTelemetry exporter that is set up.
    app = FastAPI(
        openapi_url=None,
        redirect_slashes=False,
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
    )
    app.add_exception_handler(HistonoteError, _explain)
    app.add_exception_handler(RequestValidationError, _explain_request)
    # Windows's registry may say text/plain, which a browser refuses to run as a module.
    mimetypes.add_type("text/javascript", ".js")

    @app.api_route("/", methods=["GET", "HEAD"])
    def page() -> Response:
        return HTMLResponse((_WEB / "index.html").read_text("utf-8").replace("%BASE%", access.base))

    @app.get("/api/session")
    def session() -> Response:
        name = corpus.folder.resolve().name
        return as_json({"name": name, "user": _login_name(), "run": desk and _describe(desk)})

    if desk is not None:
        for routes in (slide_routes, worklist_routes, case_routes):
            app.include_router(routes(desk))
    app.include_router(note_routes(corpus))
    app.mount("/leaflet", StaticFiles(directory=leaflet.BASE_DIR, follow_symlink=True))
    app.mount("/web", StaticFiles(directory=_WEB, follow_symlink=True))
    return Guard(app, access)


def _describe(desk: Desk) -> dict[str, object]:
    run = desk.run
    # A fault in the table of predictions may quote one.
    problems = [each.source if desk.blind else str(each) for each in run.problems[:_PROBLEMS_SHOWN]]
    return {
        "labels": {name: label.parent for name, label in run.record.scheme.labels.items()},
        "slides": len(run.entries),
        "predicted": run.predicted,
        "finished": run.record.finished,
        "source": "Given" if run.record.settings.tables else "Report",
        "blind": desk.blind,
        "always_blind": desk.always_blind,
        "has_report": not desk.blind and desk.folder.report.is_file(),
        "problems": problems,
    }


def _login_name() -> str:
    try:
        return getpass.getuser()
    except (OSError, KeyError):  # a container's user may have no name
        return "reviewer"


def _explain(request: Request, error: Exception) -> Response:
    return as_json({"detail": str(error)}, _STATUS.get(type(error), 422))


def _explain_request(request: Request, error: Exception) -> Response:
    """FastAPI's own answer would repeat what was sent."""
    assert isinstance(error, RequestValidationError)
    problem = error.errors()[0]
    field = problem["loc"][:2][-1]  # deeper places are named by the sender
    return as_json({"detail": f"{field}: {problem['msg']}."}, 422)
