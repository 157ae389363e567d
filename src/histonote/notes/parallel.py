"""Process a stream of notes in several processes, in order, with few notes in memory at a time."""

import contextlib
import itertools
import os
import signal
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from typing import TYPE_CHECKING, Any, TypeVar

from histonote.errors import HistonoteError, InputError
from histonote.notes.formats import Note

if TYPE_CHECKING:
    from multiprocessing.connection import Connection

_Result = TypeVar("_Result")
_Work = Callable[[list[Note]], Iterable[_Result]]

_BATCH_NOTES, _BATCH_CHARS = 256, 250_000
_MIN_BATCHES_FOR_WORKERS = 8  # fewer are done in about the time that a worker takes to start
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")

_work: _Work[Any]
"""In a worker process: the function that it applies to each batch."""


def map_batches(
    work: _Work[_Result], notes: Iterable[Note], workers: int
) -> Generator[tuple[Note, _Result], None, None]:
    """Yield each note with its result, in order. Closing the generator ends the workers.

    Args:
        work: Returns one result for each note of a batch. It is pickled once for each worker.
        workers: The number of processes. With 1, none is started.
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
        workers, initializer=_start_worker, initargs=(work, lifeline), env=_ONE_THREAD
    )
    with lifeline, our_end:
        try:
            jobs = ((batch, pool.submit(_work_on, batch)) for batch in batches)
            waiting = deque(itertools.islice(jobs, 2 * workers))
            while waiting:
                batch, job = waiting.popleft()
                waiting.extend(itertools.islice(jobs, 1))
                yield from zip(batch, job.result(), strict=True)
        except loky.BrokenProcessPool as error:
            message = "a worker process ended early, perhaps for lack of memory; try --workers 1."
            raise HistonoteError(message) from error
        finally:
            pool.shutdown()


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
