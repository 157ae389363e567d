"""Process a stream of notes in several processes, in order, with few notes in memory at a time."""

import contextlib
import itertools
import os
import signal
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Executor, Future
from typing import TYPE_CHECKING, Any, TypeVar

from histonote.errors import HistonoteError, InputError
from histonote.notes.formats import Note

if TYPE_CHECKING:
    from multiprocessing.connection import Connection

_Result = TypeVar("_Result")
_Work = Callable[[list[Note]], Iterable[_Result]]

_BATCH_NOTES, _BATCH_CHARS = 256, 250_000
_MIN_BATCHES_FOR_WORKERS = 8  # fewer are done in about the time that a worker takes to start
_BATCHES_PER_CHILD = 3  # enough to last while this process works on one itself
_BATCHES_AHEAD = 5  # that this process may finish before a child's turn, as while the child starts
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")

_work: _Work[Any]
"""In a worker process: the function that it applies to each batch."""


def map_batches(
    work: _Work[_Result], notes: Iterable[Note], workers: int
) -> Generator[tuple[Note, _Result], None, None]:
    """Yield each note with its result, in order. Closing the generator ends the workers.

    Args:
        work: Returns one result for each note of a batch. It is pickled once for each child.
        workers: The number of processes, this one included. With 1, none is started.
    """
    if workers < 1:
        raise InputError("workers", f"is {workers}", "give 1 or more")
    return _map(work, _batches(notes), workers)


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


def _map(
    work: _Work[_Result], batches: Iterator[list[Note]], workers: int
) -> Generator[tuple[Note, _Result], None, None]:
    first = list(itertools.islice(batches, _MIN_BATCHES_FOR_WORKERS if workers > 1 else 0))
    batches = itertools.chain(first, batches)
    if len(first) < _MIN_BATCHES_FOR_WORKERS:
        for batch in batches:
            yield from zip(batch, work(batch), strict=True)
        return
    # Unlike multiprocessing, loky never imports the caller's script, which needs no main guard.
    import loky

    lifeline, our_end = loky.backend.get_context().Pipe(duplex=False)
    pool = loky.ProcessPoolExecutor(
        workers - 1, initializer=_start_worker, initargs=(work, lifeline), env=_ONE_THREAD
    )
    with lifeline, our_end:
        try:
            for batch, job in _share(work, batches, pool, workers - 1):
                yield from zip(batch, job.result(), strict=True)
        except loky.BrokenProcessPool as error:
            message = "a worker process ended early, perhaps for lack of memory; try --workers 1."
            raise HistonoteError(message) from error
        finally:
            pool.shutdown()


def _share(
    work: _Work[_Result], batches: Iterable[list[Note]], pool: Executor, children: int
) -> Iterator[tuple[list[Note], Future[list[_Result]]]]:
    """Keep the child processes supplied, and work on a batch here whenever they are."""
    waiting: deque[tuple[list[Note], Future[list[_Result]]]] = deque()
    for batch in batches:
        if sum(not job.done() for _, job in waiting) < _BATCHES_PER_CHILD * children:
            job = pool.submit(_work_on, batch)
        else:
            job = Future()
            job.set_result(list(work(batch)))
        waiting.append((batch, job))
        limit = _BATCHES_PER_CHILD * children + _BATCHES_AHEAD
        while waiting and (waiting[0][1].done() or len(waiting) > limit):
            yield waiting.popleft()
    yield from waiting


def _start_worker(work: _Work[Any], lifeline: "Connection") -> None:
    global _work
    _work = work
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle
    threading.Thread(target=_exit_with_parent, args=(lifeline,), daemon=True).start()


def _exit_with_parent(lifeline: "Connection") -> None:
    """Nothing is ever sent down this pipe. It closes when the parent ends, even by a kill."""
    with contextlib.suppress(EOFError, OSError):
        lifeline.recv()
    os._exit(1)


def _work_on(batch: list[Note]) -> list[Any]:
    return list(_work(batch))
