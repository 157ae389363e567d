"""`review`: serve the page on this machine alone, until it is interrupted."""

import contextlib
import itertools
import logging
import os
import socket
from collections.abc import Callable, Mapping
from pathlib import Path

import uvicorn
from starlette.types import ASGIApp

from histonote.corrections import CORRECTIONS_FILE, check_database
from histonote.errors import Failures, InputError
from histonote.file_names import SLIDE_SUFFIXES
from histonote.files import PathLike, Paths, as_paths, check_file, prepare_folder, writing
from histonote.progress import Progress, silent
from histonote.results.folder import RunFolder
from histonote.review.app import create_app
from histonote.review.corpus import Corpus, spooled
from histonote.review.desk import Desk
from histonote.review.guard import MAX_HEAD_BYTES, Access
from histonote.scheme import load_scheme
from histonote.slides.discovery import find_slides, slide_id
from histonote.tables import id_key
from histonote.text import DEFAULT_DETECTOR
from histonote.text.detection import load_detector
from histonote.text.notes import counting, read_notes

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
        desk = Desk(files, blind, _slide_files(slides)) if has_run else None
        if desk and scheme is not None:
            _check_scheme(desk, scheme)
        if desk is None or inputs:
            lines = _read_corpus(inputs, id_column, text_column, home, progress)
        else:
            lines = desk.reports
        access = Access()
        app = create_app(desk, Corpus(home, lines, detect), access)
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


def _check_scheme(desk: Desk, source: PathLike) -> None:
    own = desk.run.record.scheme
    if load_scheme(source).labels != own.labels:
        cause = f"has other labels than the run's scheme, {own.name}"
        raise InputError(Path(source), cause, "leave out --scheme, or give it to run")


def _read_corpus(
    inputs: list[Path], id_column: str, text_column: str, folder: Path, progress: Progress
) -> Mapping[str, bytes]:
    failures = Failures()
    notes = counting(read_notes(inputs, id_column, text_column, failures, annotated=True), progress)
    if (first := next(notes, None)) is None:
        raise InputError("--notes", "no note could be read", "mend the fault named above")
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
