"""Running extraction jobs on this machine. The slides are read and encoded in a child process."""

import contextlib
import dataclasses
import errno
import functools
import logging
import math
import os
import queue
import time
from collections.abc import Generator, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from PIL import Image

from histonote import slides
from histonote.errors import InputError, unreadable
from histonote.io.bags import write_bag
from histonote.io.storage import BusyError, as_private_as, atomic_path, locked
from histonote.runtime import Progress, has_cuda, silent, usable_cores
from histonote.slides import identity, reuse
from histonote.slides.encode import encode_slide
from histonote.slides.encoders.catalogue import Encoder
from histonote.slides.encoders.load import kept_encoder
from histonote.slides.estimate import TimeEstimate
from histonote.slides.jobs import ExtractRun, SlideJob, SlideOutcome
from histonote.slides.tiles import NoTissueError
from histonote.slides.watchdog import Child, ChildLostError, next_child

log = logging.getLogger(__name__)

PATIENCE_S = 300.0
"""How long a slide may go without any progress before its reader is taken to hang."""
LOADING = "loading the encoder"
"""The stage that only a child's first slide spends time on."""
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EROFS)


def run_jobs(jobs: Sequence[SlideJob], progress: Progress) -> Generator[SlideOutcome, None, None]:
    """One slide at a time, or with several GPUs one on each."""
    gpus = visible_gpus()[: len(jobs)]
    estimate = TimeEstimate(jobs, len(gpus))
    if len(gpus) > 1:
        yield from _on_each_gpu(jobs, gpus, estimate)
    else:
        with contextlib.closing(next_child()) as child:
            yield from _one_by_one(jobs, child, progress, estimate)


def visible_gpus() -> list[str]:
    """As `CUDA_VISIBLE_DEVICES` names them."""
    if not has_cuda():
        return []
    import torch

    count = torch.cuda.device_count()
    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    return listed.split(",")[:count] if listed else [str(number) for number in range(count)]


def _on_each_gpu(
    jobs: Sequence[SlideJob], gpus: Sequence[str], estimate: TimeEstimate
) -> Iterator[SlideOutcome]:
    """Each GPU's child takes the next slide when it is free, and has its share of the cores."""
    threads = jobs[0].run.threads or max(1, usable_cores() // len(gpus))
    run = dataclasses.replace(jobs[0].run, threads=threads)
    waiting = iter([dataclasses.replace(job, run=run) for job in jobs])
    outcomes = queue.SimpleQueue[SlideOutcome | Exception]()

    def serve(child: Child) -> None:
        try:
            for outcome in _one_by_one(waiting, child, silent, estimate):
                outcomes.put(outcome)
        except Exception as error:
            outcomes.put(error)

    with ThreadPoolExecutor(len(gpus)) as pool, contextlib.ExitStack() as stack:
        for gpu in gpus:
            child = Child({"CUDA_VISIBLE_DEVICES": gpu})
            stack.callback(child.close)  # which also ends its thread
            pool.submit(serve, child)
        for _ in jobs:
            if isinstance(outcome := outcomes.get(), Exception):
                raise outcome
            yield outcome


def _one_by_one(
    jobs: Iterable[SlideJob], child: Child, progress: Progress, estimate: TimeEstimate
) -> Iterator[SlideOutcome]:
    """Slides that another run is working on come last, so that runs share the work."""
    busy = []
    for job in jobs:
        try:
            yield run_job(job, child, estimate.watching(job, progress), wait=False)
        except BusyError:
            busy.append(job)
        estimate.forget(job)
    for job in busy:
        log.info("%s: waiting for another run that was extracting it.", job.path)
        yield run_job(job, child, progress, wait=True)


def run_job(job: SlideJob, child: Child, progress: Progress, wait: bool) -> SlideOutcome:
    # A finished bag needs no lock. Under the lock, another run may just have finished it.
    if outcome := _earlier_outcome(job, child, has_lock=False):
        return outcome
    with locked(job.bag, wait):
        return _earlier_outcome(job, child, has_lock=True) or _in_child(job, child, progress)


def _earlier_outcome(job: SlideJob, child: Child, has_lock: bool) -> SlideOutcome | None:
    try:
        return reuse.earlier_outcome(job, child, has_lock)
    except InputError as error:
        return job.failed(error)
    except OSError as error:
        return job.failed(unreadable(job.bag, error))


def _in_child(job: SlideJob, child: Child, progress: Progress) -> SlideOutcome:
    start = time.perf_counter()
    try:
        child.call(functools.partial(load_encoders, job.run), silent, math.inf)
    except ChildLostError as error:
        remedy = "check that it fits in memory"
        raise InputError(job.run.encoder.name, f"loading it {error}", remedy) from error
    seconds = {LOADING: time.perf_counter() - start}
    try:
        outcome = child.call(functools.partial(make_bag, job), progress, PATIENCE_S)
    except ChildLostError as error:
        remedy = "run again, and if it fails again, copy the slide again or leave it out"
        outcome = job.failed(InputError(job.path, f"its reader {error}", remedy))
    return dataclasses.replace(outcome, seconds=seconds | outcome.seconds)


# What follows runs in the child.


def load_encoders(run: ExtractRun, progress: Progress) -> None:
    """Load the encoders. If that fails, no slide can be done."""
    _encoders(run)


def _encoders(run: ExtractRun) -> tuple[Encoder, Encoder | None]:
    encoder = kept_encoder(run.encoder, run.extraction.precision, run.extraction.tile_px)
    if run.selector is None:
        return encoder, None
    # The selector is always int8 on the CPU, so that the same tiles are chosen on any machine.
    return encoder, kept_encoder(run.selector, slides.FAST, slides.TILE_PX, gpu=False)


def make_bag(job: SlideJob, progress: Progress) -> SlideOutcome:
    """Raises only if the disk is full, since every later slide would be encoded in vain."""
    try:
        with as_private_as(job.path):
            return _make_bag(job, progress)
    except InputError as error:
        if getattr(error.__cause__, "errno", None) in _NO_ROOM:
            raise InputError(error.source, error.cause, "make room, and run again") from error
        return job.failed(error)
    except OSError as error:
        return job.failed(unreadable(job.path, error))
    except Exception as error:  # a damaged file can break a reader anywhere
        cause = f"could not be extracted ({type(error).__name__}: {str(error)[:200]})"
        return job.failed(InputError(job.path, cause, "check that the file is whole"))


def _make_bag(job: SlideJob, progress: Progress) -> SlideOutcome:
    run, warnings = job.run, []
    settings, stamp = run.extraction, identity.stamp(job.path)
    encoder, selector = _encoders(run)
    if encoder.warning:
        warnings.append(f"{run.encoder.name}: {encoder.warning}.")
    if encoder.fallback:
        settings = settings.model_copy(update={"precision": slides.EXACT})
        warnings.append(f"{run.encoder.name}: {encoder.fallback}, so --precision exact is used.")
    try:
        encoded = encode_slide(
            job.path,
            settings,
            encoder,
            selector=selector,
            slide_mpp=job.slide_mpp,
            overrule_mpp=job.overrule_mpp,
            mask=job.mask,
            threads=run.threads,
            progress=progress,
        )
    except NoTissueError as error:
        _write_preview(job, error.preview)
        raise
    if not np.isfinite(encoded.bag.features).all():
        cause = "the encoder gave NaN or infinite features for it"
        raise InputError(job.path, cause, "check the encoder, or use --precision exact")

    start, remarks = time.perf_counter(), "; ".join(encoded.remarks)
    details = encoded.details | reuse.input_details(job, stamp, progress)
    _write_preview(job, encoded.preview)  # first, so that a bag that exists has one
    if job.bag.is_file() and not run.overwrite:
        warnings.append(f"{job.bag}: was damaged, so it is extracted again.")
    details |= {"arithmetic": encoder.arithmetic, "remarks": remarks}
    write_bag(job.bag, encoded.bag, details, encoded.coords_attributes)
    result = job.done(len(encoded.bag.features), details, reused=False)
    seconds = encoded.seconds | {"hashing and writing": time.perf_counter() - start}
    return SlideOutcome(job.number, result, None, tuple(warnings), seconds)


def _write_preview(job: SlideJob, preview: Image.Image | None) -> None:
    if job.run.previews and preview:
        with atomic_path(job.preview) as temporary:
            preview.save(temporary, "JPEG", quality=85)
