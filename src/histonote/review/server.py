"""`review`: serve the page on this machine alone, until it is interrupted."""

import contextlib
import functools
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
    as_path,
    as_paths,
    as_private_as,
    check_file,
    prepare_folder,
    writing,
)
from histonote.notes import DEFAULT_DETECTOR
from histonote.review.api import NotFoundError, WithheldError, as_json
from histonote.review.case_routes import case_routes
from histonote.review.corpus import Corpus, spooled
from histonote.review.guard import MAX_HEAD_BYTES, Access, Guard
from histonote.review.mark_store import marks_revision
from histonote.review.measure_routes import measure_routes
from histonote.review.note_routes import note_routes
from histonote.review.plain_folder import BackgroundExtraction, open_plain_folder, slides_by_id
from histonote.review.run_folder import RunFolder, read_contents
from histonote.review.session import Session
from histonote.review.slide_routes import slide_routes
from histonote.review.teaching_routes import exploring_routes, qupath_routes, teaching_routes
from histonote.review.workbench import Workbench, has_tiles
from histonote.review.worklist_routes import worklist_routes
from histonote.runtime import Progress, silent
from histonote.scheme import load_scheme
from histonote.slides.discovery import find_slides
from histonote.slides.scale import check_given_mpp
from histonote.slides.settings import ExtractSettings
from histonote.targets import Binary, Target

log = logging.getLogger(__name__)

HOST, USUAL_PORT = "127.0.0.1", 8765
NOTES_FOLDER = "histonote-review"
_WEB = Path(__file__).with_name("web")
_STATUS: dict[type, int] = {
    NotFoundError: 404,
    StaleError: 409,
    WithheldError: 423,
    AccessError: 503,
}
_PROBLEMS_SHOWN = 5


def create_app(
    bench: Workbench | None,
    corpus: Corpus,
    access: Access,
    extraction: BackgroundExtraction | None = None,
) -> ASGIApp:
    """Without a workbench there is only the headings tool."""
    session = bench and bench.session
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

    @app.get("/api/state")
    def state_route() -> Response:
        """What an open page asks for every few seconds, to follow other tabs and the extraction."""
        return as_json(
            {
                "blind": bool(session and session.blind),
                "marks": marks_revision(corpus.folder),
                "files": session and str(hash(session.run.stamps)),
                "extraction": extraction and extraction.progress,
                "problem": extraction and extraction.problem,
            }
        )

    if bench is not None:
        for routes in (worklist_routes, case_routes):
            app.include_router(routes(bench.session))
        for more in (
            slide_routes,
            exploring_routes,
            teaching_routes,
            qupath_routes,
            measure_routes,
        ):
            app.include_router(more(bench))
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
    scheme, target = run.record.scheme, run.target
    return {
        "labels": {name: label.parent for name, label in scheme.labels.items()},
        "titles": {name: scheme.title(name) for name in scheme.labels},
        "patterns": list(filter(scheme.can_be_predominant, scheme.labels)),
        "target": target and {"outputs": target.outputs, "score": _meaning(target)},
        "transfer": "" if session.blind else run.transfer,
        "ranks_only": run.record.ranks_only,
        "is_run": session.folder.record.exists(),
        "has_tiles": any(has_tiles(each) or not each.bag for each in run.slides.values()),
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


def _meaning(target: Target) -> str:
    """What the score of an outcome is."""
    if isinstance(target, Binary):
        return f"Probability of {target.classes[1]}"
    return {"classes": "Probability", "survival": "Risk; higher is worse"}.get(
        target.kind, "Estimate"
    )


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
    output: PathLike | None = None,
    encoder: PathLike | None = None,
    slide_mpp: float | None = None,
    ready: Callable[[str], object] = print,
    progress: Progress = silent,
) -> None:
    """Serve the review page on 127.0.0.1, and return when interrupted.

    Args:
        folder: A folder of slides, or what `run`, `demo`, `extract` or `predict` wrote. With
            `notes` it is any folder to keep the edits in; by default `histonote-review`.
        slides: Where the slides are, if they have moved or the folder has only their bags.
        notes: The notes whose headings are to be checked, in place of the run's reports.
        port: By default 8765, or a free one if that is taken; 0 picks a free one.
        blind: Withhold the model's answer for as long as the server runs.
        detector: What proposes the headings of a note that brings none. See `sections`.
        id_column: The column or field that names a note.
        text_column: The one that holds its text.
        scheme: The labels for a folder that brings none. One that brings others is refused.
        output: Where to keep edits and new bags. By default that is `folder`, or for a folder of
            slides `<folder>-review`.
        encoder, slide_mpp: As for `extract`, for the slides that have no bag yet.
        ready: Receives the page's address, with its secret token, once requests are accepted.

    Returns:
        Nothing. Each edit is saved in `corrections.sqlite` as it is made.

    >>> histonote.serve_review("bags", slides="slides", port=0)
    """
    inputs = as_paths(notes)
    _check_detector(detector)
    if folder is None and not inputs:
        raise InputError(
            "review", "there is nothing to show", "name a folder of slides or results, or --notes"
        )
    home, session, extraction = as_path(NOTES_FOLDER if folder is None else folder), None, None
    check_given_mpp(slide_mpp)
    with _listener(port) as listener, contextlib.ExitStack() as stack:
        files, moved = RunFolder(home), _slide_files(slides)
        if files.record.exists():
            if output is not None:
                raise InputError("--output", "a run keeps its edits in its folder", "leave it out")
            session = Session(files, blind, functools.partial(read_contents, files, moved))
        elif not inputs:
            plain = open_plain_folder(
                home, as_path(output) if output else None, moved, load_scheme(scheme)
            )
            stack.enter_context(as_private_as(home))
            home, session = plain.home.root, Session(plain.home, blind, plain.read)
            settings = ExtractSettings(encoder=encoder, slide_mpp=slide_mpp)
            extraction = BackgroundExtraction(plain, settings)
            stack.callback(extraction.stop)
        elif output is not None:
            home = as_path(output)
        if session and scheme is not None:
            _check_scheme(session, scheme)
        if session is None or inputs:
            lines = _read_corpus(inputs, id_column, text_column, home, progress)
        else:
            lines = session.reports
        access, bench = Access(), Workbench(session, slide_mpp) if session else None
        app = create_app(bench, Corpus(home, lines, detector), access, extraction)
        _say_where_edits_go(home)

        def started() -> None:
            ready(f"http://{HOST}:{listener.getsockname()[1]}/?token={access.token}")
            if extraction:
                extraction.start()

        with contextlib.suppress(KeyboardInterrupt):
            _Server(app, started).run([listener])


def _check_detector(name: PathLike) -> None:
    """A wrong name stops the start, and not the first note. The default is loaded when needed."""
    if name != DEFAULT_DETECTOR:
        from histonote.notes.detect import load_detector

        load_detector(name)


def _slide_files(inputs: Paths) -> dict[str, Path]:
    paths = find_slides(inputs)
    for path in (each for each in paths if not each.is_file()):
        check_file(path, "slides", SLIDE_SUFFIXES)
    return slides_by_id(paths)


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
    from histonote.notes.formats import counting, read_notes

    failures = Failures()
    notes = counting(read_notes(inputs, id_column, text_column, failures, annotated=True), progress)
    if (first := next(notes, None)) is None:
        raise InputError("--notes", "no note could be read", "fix the fault named above")
    with as_private_as(inputs):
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
