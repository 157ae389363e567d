"""What every command shares: messages and progress on standard error, and the exit status."""

import contextlib
import io
import logging
import os
import signal
import sys
import time
from collections.abc import Iterable, Iterator, Sized
from pathlib import Path
from typing import NoReturn, TextIO

import click
import rich.progress
from rich.console import Console

from histonote.errors import HistonoteError, printable
from histonote.runtime import Progress, silent

# Click's own checks would stop the whole batch at one missing or unreadable input.
PATH = click.Path(path_type=Path, readable=False)

SOME_FAILED, NOTHING_DONE, INTERRUPTED, PIPE_CLOSED = 1, 2, 130, 141

scheme_option = click.option(
    "--scheme",
    type=PATH,
    help="A TOML file of labels and terms, or breast or kidney.  [default: lung]",
)
labels_option = click.option(
    "--labels", multiple=True, help="Only these labels, or a task such as comb-3. Repeatable."
)


def _pairs(
    context: click.Context, option: click.Parameter, values: tuple[str, ...]
) -> dict[str, str]:
    if not all("=" in value for value in values):
        raise click.BadParameter("write our name, then yours, as in report_id=Accession")
    return dict(value.split("=", 1) for value in values)


column_option = click.option(
    "--column",
    "columns",
    multiple=True,
    callback=_pairs,
    metavar="OURS=YOURS",
    help="Your name of a table's column, as in report_id=Accession. Repeatable.",
)


def _tell(line: str) -> None:
    """A log that is full, or that nobody reads any more, does not end a night's work."""
    try:
        sys.stderr.write(line + "\n")  # looked up each time, as rich replaces it under its bars
    except OSError:
        discard(sys.stderr)


class _Messages(logging.Handler):
    """Shows each message once, although several stages may read the same faulty table."""

    def __init__(self) -> None:
        super().__init__()
        self._shown: set[int] = set()

    def emit(self, record: logging.LogRecord) -> None:
        message = record.getMessage()
        if hash(message) in self._shown:
            return
        self._shown.add(hash(message))
        prefix = f"{record.levelname.lower()}: " if record.levelno >= logging.WARNING else ""
        _tell(prefix + printable(message))


def _inside(task: str, running: Iterable[str]) -> list[str]:
    """The tasks that began after `task`. As it has moved on, they are over, finished or not."""
    names = list(running)
    return names[names.index(task) + 1 :]


class _Bars:
    """Progress on a terminal. A task's bar goes when it is full."""

    def __init__(self) -> None:
        self.display = rich.progress.Progress(
            rich.progress.TextColumn("{task.description:>15}"),
            rich.progress.BarColumn(),
            rich.progress.MofNCompleteColumn(),
            rich.progress.TimeRemainingColumn(),
            console=Console(stderr=True, soft_wrap=True),
            transient=True,
            redirect_stdout=sys.stdout.isatty(),
        )
        self._tasks: dict[str, rich.progress.TaskID] = {}

    def __call__(self, task: str, done: int, total: int | None) -> None:
        if task not in self._tasks:
            self._tasks[task] = self.display.add_task(task, total=total)
        for inner in _inside(task, self._tasks):
            self.display.remove_task(self._tasks.pop(inner))
        self.display.update(self._tasks[task], completed=done, total=total)
        if done == total:
            self.display.remove_task(self._tasks.pop(task))


class _Lines:
    """Progress in a log file: a line every few seconds, and one when an outermost task ends."""

    INTERVAL_S = 10

    def __init__(self) -> None:
        self._shown_at = time.monotonic()
        self._running: dict[str, str] = {}

    def __call__(self, task: str, done: int, total: int | None) -> None:
        self._running[task] = f"{task}: {done}" + ("" if total is None else f"/{total}")
        for inner in _inside(task, self._running):
            del self._running[inner]
        all_ended = done == total and len(self._running) == 1
        if all_ended or time.monotonic() - self._shown_at > self.INTERVAL_S:
            _tell(", ".join(self._running.values()))
            self._shown_at = time.monotonic()
        if done == total:
            del self._running[task]


@contextlib.contextmanager
def reporting(bars: bool = True) -> Iterator[Progress]:
    """Show the library's messages and progress, and end on an error with one line."""
    logger, handler = logging.getLogger("histonote"), _Messages()
    with contextlib.ExitStack() as stack:
        logger.addHandler(handler)
        stack.callback(logger.removeHandler, handler)
        stack.callback(logger.setLevel, logger.level)
        logger.setLevel(logging.INFO)
        # A scheduler's SIGTERM unwinds like Ctrl-C, which removes unfinished files.
        for number in (signal.SIGINT, signal.SIGTERM):
            if signal.getsignal(number) is signal.SIG_DFL:
                signal.signal(number, signal.default_int_handler)
                stack.callback(signal.signal, number, signal.SIG_DFL)
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")
        try:
            if not sys.stderr.isatty():
                yield _Lines()
            elif bars:
                progress = _Bars()
                with progress.display:
                    yield progress
            else:
                yield silent
            sys.stdout.flush()
        except BrokenPipeError:
            discard(sys.stdout)
            sys.exit(PIPE_CLOSED)
        except HistonoteError as error:
            logger.error("%s", error)
            sys.exit(NOTHING_DONE)
        except OSError as error:
            place, cause = error.filename or "standard output", error.strerror or error
            logger.error("%s: %s; check permissions and free space.", place, cause)
            discard(sys.stdout)
            sys.exit(NOTHING_DONE)
        except KeyboardInterrupt:
            logger.error("interrupted; every file that was written is whole.")
            sys.exit(INTERRUPTED)


def discard(stream: TextIO) -> None:
    """Python flushes a stream again at exit, which would fail again, with a traceback."""
    with contextlib.suppress(OSError):
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def say(text: str) -> None:
    """Write a result to standard output."""
    sys.stdout.write(text + "\n")


def finish(done: int, failures: Sized) -> NoReturn:
    sys.exit(0 if not failures else SOME_FAILED if done else NOTHING_DONE)
