"""Spreading jobs over a Dask cluster. Only paths and settings travel; the file system is shared."""

import contextlib
import logging
import secrets
import threading
from collections.abc import Generator, Iterator, Sequence
from dataclasses import replace
from typing import Any

import histonote
from histonote.errors import HistonoteError, InputError, missing_extra
from histonote.runtime import silent, usable_cores
from histonote.slides.estimate import TimeEstimate
from histonote.slides.jobs import SlideJob, SlideOutcome
from histonote.slides.watchdog import Child
from histonote.slides.workers import LOADING, run_job

log = logging.getLogger(__name__)

LOCAL = "local"
_LOOPBACK = "127.0.0.1"
_CONNECT_S = 15
_CHILDREN: dict[int, tuple[str, Child]] = {}
"""On a worker: each thread's child, which keeps the encoder loaded, and the run that it serves."""


def run_jobs(jobs: Sequence[SlideJob], scheduler: str) -> Generator[SlideOutcome, None, None]:
    """In the order in which they finish. Dask gives a lost worker's slides to the others."""
    token = secrets.token_hex(8)
    with _client(scheduler, len(jobs)) as client:
        if not (threads := sum(client.nthreads().values())):
            log.info("%s has no workers yet; waiting for some.", scheduler)
        shared = {"token": token, "version": histonote.__version__}
        keys = [f"extract-{token}-{job.number}" for job in jobs]
        futures = client.map(_task, _portable(jobs), key=keys, **shared)
        pending = dict(zip(futures, jobs, strict=True))
        estimate = TimeEstimate(jobs, threads)
        try:
            for future in _dask().as_completed(futures, loop=client.loop):
                outcome = _outcome(future, job := pending[future], scheduler)
                if outcome.result.bag and not outcome.result.reused:
                    estimate.timed(job, sum(outcome.seconds.values()) - outcome.seconds[LOADING])
                estimate.forget(job)
                yield outcome
        finally:
            if client.status == "running":
                with contextlib.suppress(OSError):
                    client.cancel(futures)
                    client.run(_end_children, token, on_error="ignore")


def _dask() -> Any:
    """An optional extra, and slow to import."""
    import distributed

    return distributed


@contextlib.contextmanager
def _client(scheduler: str, jobs: int) -> Iterator[Any]:
    with contextlib.ExitStack() as stack:
        # It logs a lost scheduler with a traceback, beside the error that is raised for it.
        noisy = logging.getLogger("distributed.client")
        stack.callback(setattr, noisy, "disabled", noisy.disabled)
        noisy.disabled = True
        try:
            cluster = stack.enter_context(_local(jobs)) if scheduler == LOCAL else scheduler
            client = _dask().Client(cluster, timeout=_CONNECT_S, set_as_default=False)
        except ImportError as error:
            raise missing_extra("--scheduler", "cluster") from error
        except (OSError, RuntimeError, TypeError, ValueError) as error:
            cause = f"no Dask scheduler could be reached there ({str(error)[:120]})"
            remedy = f"give its address as tcp://HOST:PORT or tls://HOST:PORT, or give {LOCAL}"
            raise InputError(scheduler, cause, remedy) from error
        yield stack.enter_context(client)


def _local(jobs: int) -> Any:
    """A worker for each core. They are threads here, as each does its work in a child process."""
    import dask.config

    distributed = _dask()  # first, as it adds its defaults to the settings that are changed below
    # Dask always starts an HTTP server; this leaves it on loopback with nothing to serve.
    routes = (f"distributed.{node}.http.routes" for node in ("scheduler", "worker"))
    with dask.config.set({name: [] for name in routes}):
        return distributed.LocalCluster(
            n_workers=max(1, min(jobs, usable_cores())),
            threads_per_worker=1,
            processes=False,
            # Given neither of these, Dask finds its address by connecting towards the internet.
            host=_LOOPBACK,
            protocol="tls",
            security=True,  # throwaway keys, or any user of this machine could send it code
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": f"{_LOOPBACK}:0"},
            memory_limit=None,
            silence_logs=logging.CRITICAL,
        )


def _portable(jobs: Sequence[SlideJob]) -> list[SlideJob]:
    """Workers have other working folders, and a slide gets the one core of its Dask thread."""
    runs = {  # one object for all of its jobs, so that it is sent once
        run: replace(run, folder=run.folder.absolute(), threads=run.threads or 1)
        for run in {job.run for job in jobs}
    }
    return [
        replace(
            job, run=runs[job.run], path=job.path.absolute(), mask=job.mask and job.mask.absolute()
        )
        for job in jobs
    ]


def _outcome(future: Any, job: SlideJob, scheduler: str) -> SlideOutcome:
    try:
        outcome: SlideOutcome = future.result()
    except _dask().KilledWorker:
        cause = "several workers died while extracting it"
        return job.failed(InputError(job.path, cause, "run again, or give them more memory"))
    except HistonoteError:
        raise
    except Exception as error:  # a worker can raise anything, such as a failed import
        cause = f"the cluster failed ({type(error).__name__}: {str(error)[:120]})"
        remedy = "check that it is up and that its workers have histonote, and run again"
        raise InputError(scheduler, cause, remedy) from error
    bag = outcome.result.bag and job.bag
    return replace(outcome, result=replace(outcome.result, bag=bag))


def _task(job: SlideJob, token: str, version: str) -> SlideOutcome:
    if version != histonote.__version__:
        cause = f"a worker has version {histonote.__version__}, and this is {version}"
        raise InputError("histonote", cause, "install the same version everywhere")
    if not job.run.folder.is_dir():
        raise InputError(job.run.folder, "a worker cannot see it", "use a shared file system")
    thread = threading.get_ident()
    _, child = _CHILDREN.get(thread) or (token, Child())
    _CHILDREN[thread] = token, child
    return run_job(job, child, silent, wait=True)


def _end_children(token: str) -> None:
    """Free the memory of a run's encoders, as its workers may live on."""
    for thread, (owner, child) in list(_CHILDREN.items()):
        if owner == token:
            _CHILDREN.pop(thread, None)
            child.close()
