"""Saying early how long an extraction will take, from the speed of its first tiles."""

import contextlib
import logging
import threading
import time
from collections.abc import Sequence

from histonote.runtime import Progress
from histonote.slides.encode import TILES_ENCODED
from histonote.slides.identity import slide_files
from histonote.slides.jobs import SlideJob
from histonote.slides.settings import Overwrite

log = logging.getLogger(__name__)

_MEASURED_S = 2.0  # of encoding, before the speed is trusted
_WORTH_CORRECTING_S = 300.0


class TimeEstimate:
    """Logs one estimate, and another only if that proves to be out by half. Threads may share it.

    A slide's time is taken to follow the size of its files, as glass compresses to almost nothing.
    """

    def __init__(self, jobs: Sequence[SlideJob], workers: int) -> None:
        self._workers, self._lock = max(1, workers), threading.Lock()
        self._waiting = {job.number: _size(job) for job in jobs if _likely_to_run(job)}
        self._waiting_size = sum(self._waiting.values())
        self._timed_size, self._timed_s = 0, 0.0
        self._promised_at: float | None = None

    def watching(self, job: SlideJob, progress: Progress) -> Progress:
        """`progress`, which also times the job from its first report to its first tiles."""
        clock = _Clock()

        def watch(task: str, done: int, total: int | None) -> None:
            progress(task, done, total)
            if seconds := clock.report(task, done, total or 0):
                self.timed(job, *seconds)

        return watch

    def timed(self, job: SlideJob, spent_s: float, ahead_s: float = 0.0) -> None:
        """Learn from a job that has taken `spent_s` and will take `ahead_s` more."""
        self.forget(job)
        with self._lock:
            self._timed_size += _size(job)
            self._timed_s += spent_s + ahead_s
            waiting_s = self._waiting_size * self._timed_s / self._timed_size
            side_by_side = min(self._workers, len(self._waiting) + 1)
            self._announce(ahead_s + waiting_s / side_by_side)

    def forget(self, job: SlideJob) -> None:
        """Stop counting the job among those that are still to come."""
        with self._lock:
            self._waiting_size -= self._waiting.pop(job.number, 0)

    def _announce(self, left_s: float) -> None:
        if self._promised_at is not None:
            shorter, longer = sorted([left_s, max(0.0, self._promised_at - time.monotonic())])
            if longer < 2 * shorter or longer - shorter < _WORTH_CORRECTING_S:
                return
        opening = "Extraction" if self._promised_at is None else "The rest of the extraction"
        log.info("%s will take about %s.", opening, in_words(left_s))
        self._promised_at = time.monotonic() + left_s


class _Clock:
    """Times one slide. Threads finish their batches in bursts, so it counts from burst to burst."""

    def __init__(self) -> None:
        self._started: dict[str, float] = {}
        self._first_batch: tuple[float, int] | None = None
        self._answered = False

    def report(self, task: str, done: int, total: int) -> tuple[float, float] | None:
        """Return the seconds spent on the slide and those to come, once its speed is known."""
        now = time.monotonic()
        start = self._started.setdefault(task, now)
        if task != TILES_ENCODED or not done or self._answered:
            return None
        then, done_then = self._first_batch = self._first_batch or (now, done)
        if done < total and now - then < max(_MEASURED_S, 1.5 * (then - start)):
            return None
        self._answered = True
        ahead = (total - done) * (now - then) / max(1, done - done_then)
        return now - min(self._started.values()), ahead


def _likely_to_run(job: SlideJob) -> bool:
    return job.run.overwrite is Overwrite.EVERYTHING or not job.bag.exists()


def _size(job: SlideJob) -> int:
    """With a budget of tiles, all slides take about as long."""
    if not job.run.extraction.max_tiles:
        with contextlib.suppress(OSError):
            return 1 + sum(file.stat().st_size for file in slide_files(job.path))
    return 1


def in_words(seconds: float) -> str:
    """Such as "40 seconds" or "3 hours", in the largest unit of which there are at least two."""
    for unit, length in (("days", 86_400), ("hours", 3_600), ("minutes", 60)):
        if seconds >= 2 * length:
            return f"{round(seconds / length):,} {unit}"
    return f"{max(2, round(seconds))} seconds"
