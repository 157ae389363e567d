"""The child process's part of a job: from the slide to its bag on the disk."""

import errno
import functools
import time

import numpy as np
from PIL import Image

from histonote.bag import write_bag
from histonote.errors import InputError, unreadable
from histonote.files import atomic_path
from histonote.progress import Progress
from histonote.slides import defaults
from histonote.slides.encoders import Encoder, EncoderFiles, find_encoder, load_encoder
from histonote.slides.encoding import encode_slide
from histonote.slides.runs import resume
from histonote.slides.runs.jobs import ExtractRun, SlideJob, SlideOutcome
from histonote.slides.survey import NoTissueError

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EROFS)


def warm_up(run: ExtractRun, progress: Progress) -> None:
    """Load the encoder. If that fails, no slide can be done."""
    _encoder(run.encoder, run.settings.precision, run.settings.tile_px)


@functools.lru_cache(maxsize=1)
def _encoder(files: EncoderFiles, precision: str, tile_px: int) -> Encoder:
    # A worker on another machine can have a cache of models of its own.
    here = files if files.path.exists() else find_encoder(files.name)
    if here.sha256 != files.sha256:
        raise InputError(files.name, "a worker has other weights of it", "fetch it again there")
    return load_encoder(here, precision, tile_px)


def make_bag(job: SlideJob, progress: Progress) -> SlideOutcome:
    """Raises only if the disk is full, since every later slide would be encoded in vain."""
    try:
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
    settings, stamp = run.settings, resume.stamp(job.path)
    encoder = _encoder(run.encoder, settings.precision, settings.tile_px)
    if encoder.fallback:
        settings = settings.model_copy(update={"precision": defaults.EXACT})
        warnings.append(f"{run.encoder.name}: {encoder.fallback}, so --precision exact is used.")
    try:
        encoded = encode_slide(
            job.path,
            settings,
            encoder,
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
    details = encoded.details | resume.input_details(job, stamp, progress)
    _write_preview(job, encoded.preview)  # first, so that a bag that exists has one
    if job.bag.is_file() and not run.overwrite:
        warnings.append(f"{job.bag}: was damaged, and is made again.")
    write_bag(
        job.bag, encoded.bag, details | {"arithmetic": encoder.arithmetic, "remarks": remarks}
    )
    result = job.done(encoded.status, len(encoded.bag.features), remarks, reused=False)
    seconds = encoded.seconds | {"hashing and writing": time.perf_counter() - start}
    return SlideOutcome(job.number, result, None, tuple(warnings), seconds)


def _write_preview(job: SlideJob, preview: Image.Image | None) -> None:
    if job.run.previews and preview:
        with atomic_path(job.preview) as temporary:
            preview.save(temporary, "JPEG", quality=85)
