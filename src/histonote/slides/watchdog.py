"""A child process for work that may crash or hang, as a slide's native reader can.

It is a fresh interpreter. Forking is unsafe beside threads and CUDA, and multiprocessing's other
methods run the user's script again unless it has a main guard.
"""

import contextlib
import ctypes
import importlib
import os
import pickle
import queue
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future
from typing import Any, TypeVar

from histonote.errors import HistonoteError
from histonote.runtime import Progress

_Result = TypeVar("_Result")
_Inbox = queue.SimpleQueue[Any]

# Ctrl-C reaches the whole process group, and it is the parent's to deal with.
_START = f"""
import signal, sys
signal.signal(signal.SIGINT, signal.SIG_IGN)
sys.path[:] = sys.argv[1:]
from {__name__} import serve
serve()
"""
# The work has a thread on each core already.
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
_PR_SET_PDEATHSIG = 1
_TICK_S = 0.25


class ChildLostError(HistonoteError):
    """The child crashed or hung. The text completes a sentence, as in "the reader crashed"."""


class Child:
    """Starts at the first call, and again after it was lost, with `environment` added to ours."""

    def __init__(self, environment: Mapping[str, str] | None = None) -> None:
        self._environment = {**_ONE_THREAD, **(environment or {})}
        self._process: subprocess.Popen[bytes] | None = None
        self._inbox = _Inbox()
        self._closed = False

    def start(self, *modules: str) -> None:
        """Let it import `modules` now, while the caller does something else."""
        with contextlib.suppress(OSError):  # the first call starts another
            _send(self._running().stdin, modules)

    def close(self) -> None:
        """End it for good. Another thread may be in a call, which then fails."""
        self._closed = True
        self._stop()

    def call(
        self, work: Callable[[Progress], _Result], progress: Progress, patience_s: float
    ) -> _Result:
        """What `work(progress)` returns or raises there. It is ended if it is silent too long."""
        process = self._running()
        with contextlib.suppress(OSError, ValueError):  # a dead child is noticed below
            _send(process.stdin, work)
        while message := self._next_message(patience_s):
            kind, value = message
            if kind == "raised":
                raise value
            if kind == "returned":
                result: _Result = value
                return result
            progress(*value)
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(5)
        self._stop()
        raise ChildLostError(f"crashed ({_ending(process.returncode)})")

    def _next_message(self, patience_s: float) -> Any:
        waited = 0.0  # counted in ticks, so that a job that was suspended is not taken to hang
        while waited < patience_s:
            with contextlib.suppress(queue.Empty):
                return self._inbox.get(timeout=_TICK_S)
            waited += _TICK_S
        self._stop()
        raise ChildLostError(f"hung (no progress for {patience_s:g} s)")

    def _running(self) -> subprocess.Popen[bytes]:
        if self._closed:
            raise ChildLostError("was stopped")
        if self._process is None or self._process.poll() is not None:
            self._stop()
            self._inbox, started = _Inbox(), Future[subprocess.Popen[bytes]]()
            arguments = self._environment, started, self._inbox
            threading.Thread(target=_attend, args=arguments, daemon=True).start()
            self._process = started.result()
        return self._process

    def _stop(self) -> None:
        process, self._process = self._process, None
        if process and process.stdin:
            process.kill()
            # One that is stuck on a dead network share cannot die until the share answers.
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(5)
            with contextlib.suppress(OSError):
                process.stdin.close()


_started_early: list[Child] = []


@contextlib.contextmanager
def starting_early(*modules: str) -> Iterator[None]:
    """Start the child that `next_child` gives, so that it imports while this process does."""
    with contextlib.closing(child := Child()):
        child.start(*modules)
        _started_early.append(child)
        try:
            yield
        finally:
            _started_early.clear()


def next_child() -> Child:
    return _started_early.pop() if _started_early else Child()


def _attend(
    environment: dict[str, str], started: Future[subprocess.Popen[bytes]], inbox: _Inbox
) -> None:
    """Start a child and pass on its messages. Linux ends it with this thread, not the caller's."""
    try:
        # Without warnings: a damaged file provokes them, and gets its one error message anyway.
        process = subprocess.Popen(
            [sys.executable, "-P", "-Wignore", "-c", _START, *map(str, sys.path)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | environment,
        )
    except OSError as error:
        started.set_exception(error)
        return
    started.set_result(process)
    _receive(process.stdout, inbox, at_end=lambda: inbox.put(None))


def serve() -> None:
    """The child's side. It ends with its parent, however that ends."""
    if sys.platform == "linux":  # works even while a native library holds Python's lock
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    incoming, answers = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # what a library prints must not land among the answers
    # On Windows, loading SciPy hangs while a thread waits on standard input.
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    requests, leave = _Inbox(), lambda: os._exit(0)
    threading.Thread(target=_receive, args=(incoming, requests, leave), daemon=True).start()

    def progress(task: str, done: int, total: int | None) -> None:
        _send(answers, ("progress", (task, done, total)))

    with contextlib.suppress(BrokenPipeError):
        while work := requests.get():
            if isinstance(work, tuple):  # from `start`, which waits for no answer
                list(map(importlib.import_module, work))
                continue
            try:
                _send(answers, ("returned", work(progress)))
            except HistonoteError as error:
                _send(answers, ("raised", error))
    os._exit(0)


def _send(pipe: Any, message: object) -> None:
    pipe.write(pickle.dumps(message))
    pipe.flush()


def _receive(pipe: Any, inbox: _Inbox, at_end: Callable[[], object]) -> None:
    try:
        with pipe, contextlib.suppress(EOFError, pickle.UnpicklingError):
            while True:
                inbox.put(pickle.load(pipe))
    finally:
        at_end()


def _ending(status: int) -> str:
    if status >= 0:
        return f"exit status {status}"
    hint = ", as when memory runs out" if status == -signal.SIGKILL else ""
    return f"{(signal.strsignal(-status) or 'a signal').lower()}{hint}"
