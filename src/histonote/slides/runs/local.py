"""Doing jobs on this machine, be it the user's or one of a cluster's."""

import contextlib
import dataclasses
import functools
import logging
import math
import time
from collections.abc import Generator, Sequence

from histonote.errors import InputError, unreadable
from histonote.progress import Progress, silent
from histonote.slides.runs import making, resume
from histonote.slides.runs.child import Child, ChildLostError
from histonote.slides.runs.jobs import ExtractRun, SlideJob, SlideOutcome
from histonote.slides.runs.locks import BusyError, locked

log = logging.getLogger(__name__)

PATIENCE_S = 300.0
"""How long a slide may go without any progress before its reader is taken to hang."""


def run_jobs(jobs: Sequence[SlideJob], progress: Progress) -> Generator[SlideOutcome, None, None]:
    """One slide at a time. Those that another run is working on come last, so runs share work."""
    with contextlib.closing(Child()) as child:
        taken = []
        for job in jobs:
            try:
                yield run_job(job, child, progress, wait=False)
            except BusyError:
                taken.append(job)
        for job in taken:
            log.info("%s: waiting for another run that was extracting it.", job.path)
            yield run_job(job, child, progress, wait=True)


def run_job(job: SlideJob, child: Child, progress: Progress, wait: bool) -> SlideOutcome:
    # A finished bag needs no lock. Under the lock, another run may just have finished it.
    if outcome := _settled(job):
        return outcome
    with locked(job.bag, wait):
        return _settled(job) or _in_child(job, child, progress)


def _settled(job: SlideJob) -> SlideOutcome | None:
    try:
        return resume.reuse(job)
    except InputError as error:
        return job.failed(error)
    except OSError as error:
        return job.failed(unreadable(job.bag, error))


def _in_child(job: SlideJob, child: Child, progress: Progress) -> SlideOutcome:
    start = time.perf_counter()
    _warm_up(job.run, child)
    seconds = {"loading the encoder": time.perf_counter() - start}
    try:
        outcome = child.call(functools.partial(making.make_bag, job), progress, PATIENCE_S)
    except ChildLostError as error:
        remedy = "run again, and if that happens again, copy the slide anew or leave it out"
        outcome = job.failed(InputError(job.path, f"its reader {error}", remedy))
    return dataclasses.replace(outcome, seconds=seconds | outcome.seconds)


def _warm_up(run: ExtractRun, child: Child) -> None:
    """It is tried twice, since a failure here ends the whole run."""
    load = functools.partial(child.call, functools.partial(making.warm_up, run), silent, math.inf)
    with contextlib.suppress(ChildLostError):
        load()
        return
    try:
        load()
    except ChildLostError as error:
        remedy = "check that it fits in memory"
        raise InputError(run.encoder.name, f"loading it {error}", remedy) from error
