"""Work on a stream of notes in several processes, in order, with few notes in memory at a time.

Workers are plain subprocesses that read pickles from a pipe. Unlike those of `multiprocessing`,
they never import the caller's script, which therefore needs no main guard, and they end when the
pipe does, even if their parent was killed.
"""

import contextlib
import itertools
import os
import pickle
import subprocess
import sys
import threading
import traceback
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import IO, Generic, TypeVar, cast

from histonote.errors import HistonoteError, InputError
from histonote.notes.formats import Note

_Result = TypeVar("_Result")
_Work = Callable[[list[Note]], Iterable[_Result]]

_BATCH_NOTES, _BATCH_CHARS = 256, 250_000
_WORTH_WORKERS = 8  # batches; fewer are done in about the time that a worker takes to start
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
_START = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import _serve; _serve()"


def map_batches(
    work: _Work[_Result], notes: Iterable[Note], workers: int
) -> Generator[tuple[Note, _Result], None, None]:
    """Yield each note with its result, in order. Closing the generator ends the workers.

    Args:
        work: Gives one result for each note of a batch. It is pickled once for each worker, so it
            must come from an importable module. What it logs or prints there is lost.
        workers: How many processes. With 1, none is started.
    """
    if workers < 1:
        raise InputError("workers", f"is {workers}", "give 1 or more")
    return _mapped(work, _batches(notes), workers)


def _batches(notes: Iterable[Note]) -> Iterator[list[Note]]:
    batch, chars = [], 0
    for note in notes:
        batch.append(note)
        chars += len(note.text)
        if len(batch) == _BATCH_NOTES or chars >= _BATCH_CHARS:
            yield batch
            batch, chars = [], 0
    if batch:
        yield batch


def _mapped(
    work: _Work[_Result], batches: Iterator[list[Note]], workers: int
) -> Generator[tuple[Note, _Result], None, None]:
    first = list(itertools.islice(batches, _WORTH_WORKERS if workers > 1 else 0))
    batches = itertools.chain(first, batches)
    if len(first) < _WORTH_WORKERS:
        for batch in batches:
            yield from zip(batch, work(batch), strict=True)
        return
    with contextlib.closing(_Pool(work, workers)) as pool:
        jobs = ((batch, pool.submit(batch)) for batch in batches)
        waiting = deque(itertools.islice(jobs, 2 * workers))
        while waiting:
            batch, job = waiting.popleft()
            waiting.extend(itertools.islice(jobs, 1))
            yield from zip(batch, job.result(), strict=True)


class _Pool(Generic[_Result]):
    """Threads that each start one process, and wait for its answers."""

    def __init__(self, work: _Work[_Result], workers: int) -> None:
        self._work = pickle.dumps(work)
        self._threads = ThreadPoolExecutor(workers)
        self._own = threading.local()
        self._processes: list[subprocess.Popen[bytes]] = []

    def submit(self, batch: list[Note]) -> Future[list[_Result]]:
        return self._threads.submit(self._ask, batch)

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        for process in self._processes:
            process.kill()
        self._threads.shutdown()
        for process in self._processes:
            with contextlib.suppress(OSError), process:  # closes its pipes, and waits for it
                process.kill()

    def _ask(self, batch: list[Note]) -> list[_Result]:
        try:
            if not hasattr(self._own, "pipes"):
                self._own.pipes = self._start()
            questions, answers = self._own.pipes
            _send(batch, questions)
            answer = pickle.load(answers)
        except (OSError, EOFError, pickle.UnpicklingError) as error:
            message = "a worker process ended early, perhaps for lack of memory; try --workers 1."
            raise HistonoteError(message) from error
        if isinstance(answer, Exception):
            raise answer
        return cast(list[_Result], answer)

    def _start(self) -> tuple[IO[bytes], IO[bytes]]:
        process = subprocess.Popen(
            [sys.executable, "-c", _START, *map(str, sys.path)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,  # or Ctrl-C would print a traceback for each
            env=os.environ | _ONE_THREAD,
        )
        self._processes.append(process)
        questions, answers = cast(IO[bytes], process.stdin), cast(IO[bytes], process.stdout)
        questions.write(self._work)
        return questions, answers


def _serve() -> None:
    """A worker's life. It ends with the EOFError of a closed pipe."""
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # a library that prints must not garble the answers
    work = pickle.load(sys.stdin.buffer)
    while True:
        batch = pickle.load(sys.stdin.buffer)
        try:
            answer: object = list(work(batch))
        except Exception as error:
            error.add_note(f"In a worker:\n{traceback.format_exc()}")
            answer = error
        _send(answer, answers)


def _send(value: object, pipe: IO[bytes]) -> None:
    pipe.write(pickle.dumps(value))
    pipe.flush()
