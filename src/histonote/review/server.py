"""`review`: serve the page on this machine alone, until it is interrupted."""

import contextlib
import getpass
import itertools
import logging
import mimetypes
import os
import socket
from collections.abc import Callable, Mapping
from pathlib import Path

import uvicorn
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse
from fastapi.staticfiles import StaticFiles
from starlette.types import ASGIApp
from xstatic.pkg import leaflet

from histonote.cohorts.corrections_db import CORRECTIONS_FILE, StaleError, check_database
from histonote.errors import AccessError, Failures, HistonoteError, InputError
from histonote.io.storage import (
    SLIDE_SUFFIXES,
    PathLike,
    Paths,
    as_paths,
    check_file,
    prepare_folder,
    writing,
)
from histonote.io.tables import id_key
from histonote.notes import DEFAULT_DETECTOR
from histonote.notes.detect import load_detector
from histonote.notes.formats import counting, read_notes
from histonote.review.api import NotFoundError, WithheldError, as_json
from histonote.review.case_routes import case_routes
from histonote.review.corpus import Corpus, spooled
from histonote.review.guard import MAX_HEAD_BYTES, Access, Guard
from histonote.review.note_routes import note_routes
from histonote.review.run_folder import RunFolder
from histonote.review.session import Session
from histonote.review.slide_routes import slide_routes
from histonote.review.worklist_routes import worklist_routes
from histonote.runtime import Progress, silent
from histonote.scheme import load_scheme
from histonote.slides.discovery import find_slides, slide_id

_WEB = Path(__file__).with_name("web")
_STATUS: dict[type, int] = {
    NotFoundError: 404,
    StaleError: 409,
    WithheldError: 423,
    AccessError: 503,
}
_PROBLEMS_SHOWN = 5


def create_app(session: Session | None, corpus: Corpus, access: Access) -> ASGIApp:
    """Without a `session` there is only the headings tool."""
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
    def session_route() -> Response:
        name = corpus.folder.resolve().name
        return as_json({"name": name, "user": _login_name(), "run": session and _describe(session)})

    if session is not None:
        for routes in (slide_routes, worklist_routes, case_routes):
            app.include_router(routes(session))
    app.include_router(note_routes(corpus))
    app.mount("/leaflet", StaticFiles(directory=leaflet.BASE_DIR, follow_symlink=True))
    app.mount("/web", StaticFiles(directory=_WEB, follow_symlink=True))
    return Guard(app, access)


def _describe(session: Session) -> dict[str, object]:
    run = session.run
    # A fault in the table of predictions may quote one.
    problems = [
        each.source if session.blind else str(each) for each in run.problems[:_PROBLEMS_SHOWN]
    ]
    return {
        "labels": {name: label.parent for name, label in run.record.scheme.labels.items()},
        "slides": len(run.slides),
        "predicted": bool(run.predictions),
        "orphans": session.orphans,
        "finished": run.record.finished,
        "source": "Given" if run.record.settings.tables else "Report",
        "blind": session.blind,
        "always_blind": session.always_blind,
        "has_report": not session.blind and session.folder.report.is_file(),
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


log = logging.getLogger(__name__)

HOST, USUAL_PORT = "127.0.0.1", 8765
NOTES_FOLDER = "histonote-review"


def serve_review(
    folder: PathLike | None = None,
    *,
    slides: Paths = (),
    notes: Paths = (),
    port: int | None = None,
    blind: bool = False,
    detector: PathLike = DEFAULT_DETECTOR,
    id_column: str = "id",
    text_column: str = "text",
    scheme: PathLike | None = None,
    ready: Callable[[str], object] = print,
    progress: Progress = silent,
) -> None:
    """Serve the review page on 127.0.0.1, and return when interrupted.

    Args:
        folder: What `run` or `demo` wrote. With `notes` it may be any folder, in which the edits
            are kept; by default `histonote-review`.
        slides: Where the run's slides are, if they have moved or the run had only their bags.
        notes: The notes whose headings are to be checked, in place of the run's reports.
        port: By default 8765, or a free one if that is taken; 0 picks a free one.
        blind: Withhold the model's answer for as long as the server runs.
        detector: What proposes the headings of a note that brings none. See `sections`.
        id_column: The column or field that names a note.
        text_column: The one that holds its text.
        scheme: Refuse a run of another scheme than this one. A run carries its own.
        ready: Receives the page's address, with its secret token, once requests are accepted.
    """
    inputs, detect = as_paths(notes), load_detector(detector)
    if folder is None and not inputs:
        raise InputError("review", "there is nothing to show", "name a run's folder, or --notes")
    home = Path(NOTES_FOLDER if folder is None else folder)
    with _listener(port) as listener:
        files = RunFolder(home)
        has_run = not inputs or files.record.exists()
        session = Session(files, blind, _slide_files(slides)) if has_run else None
        if session and scheme is not None:
            _check_scheme(session, scheme)
        if session is None or inputs:
            lines = _read_corpus(inputs, id_column, text_column, home, progress)
        else:
            lines = session.reports
        access = Access()
        app = create_app(session, Corpus(home, lines, detect), access)
        _say_where_edits_go(home)
        address = f"http://{HOST}:{listener.getsockname()[1]}/?token={access.token}"
        with contextlib.suppress(KeyboardInterrupt):
            _Server(app, lambda: ready(address)).run([listener])


def _slide_files(inputs: Paths) -> dict[str, Path]:
    files: dict[str, Path] = {}
    for path in find_slides(inputs):
        if not path.is_file():
            check_file(path, "slides", SLIDE_SUFFIXES)
        files.setdefault(id_key(slide_id(path)), path.absolute())
    return files


def _say_where_edits_go(folder: Path) -> None:
    try:
        prepare_folder(folder)
    except InputError as error:
        log.warning("%s: %s, so no edit can be saved.", folder, error.cause)
    else:
        log.info("Edits are kept in %s. Ctrl-C stops the server.", folder / CORRECTIONS_FILE)


def _check_scheme(session: Session, source: PathLike) -> None:
    own = session.run.record.scheme
    if load_scheme(source).labels != own.labels:
        cause = f"has other labels than the run's scheme, {own.name}"
        raise InputError(Path(source), cause, "leave out --scheme, or give it to run")


def _read_corpus(
    inputs: list[Path], id_column: str, text_column: str, folder: Path, progress: Progress
) -> Mapping[str, bytes]:
    failures = Failures()
    notes = counting(read_notes(inputs, id_column, text_column, failures, annotated=True), progress)
    if (first := next(notes, None)) is None:
        raise InputError("--notes", "no note could be read", "fix the fault named above")
    prepare_folder(folder)
    check_database(folder)
    with writing(folder):
        return spooled(itertools.chain([first], notes), folder)


def _listener(port: int | None) -> socket.socket:
    try:
        listener = socket.create_server((HOST, USUAL_PORT if port is None else port))
    except (OSError, OverflowError) as error:
        if port is None:
            return _listener(0)
        reason = os.strerror(error.errno) if isinstance(error, OSError) and error.errno else error
        remedy = "choose another, or 0 for a free one"
        raise InputError(f"port {port}", f"cannot be used ({reason})", remedy) from error
    # Connections inherit it. Without it each small answer waits 40 ms for an acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


class _Server(uvicorn.Server):
    def __init__(self, app: ASGIApp, started: Callable[[], object]) -> None:
        config = uvicorn.Config(
            app,
            access_log=False,  # it would hold the token and patients' ids
            log_config=None,
            lifespan="off",
            http="h11",  # httptools sets no limit on a request's head
            h11_max_incomplete_event_size=MAX_HEAD_BYTES,
            ws="none",
            proxy_headers=False,
            server_header=False,
            timeout_graceful_shutdown=5,
        )
        super().__init__(config)
        self._started = started

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        self._started()
