"""`extract`: a batch of slides becomes a folder of bags and `status.csv`."""

import contextlib
import dataclasses
import itertools
import logging
import time
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from histonote import slides as defaults
from histonote.errors import Failures, InputError, check_choice, checked_settings
from histonote.io.bags import Extraction
from histonote.io.storage import PathLike, Paths, clear_leftovers, locked, prepare_folder
from histonote.runtime import Progress, silent
from histonote.slides import cluster, workers
from histonote.slides import jobs as planning
from histonote.slides.encoders.resolve import EncoderFiles, find_encoder
from histonote.slides.jobs import PREVIEWS_FOLDER, ExtractRun, SlideJob, SlideOutcome
from histonote.slides.scale import check_given_mpp
from histonote.slides.status import STATUS_FILE, SlideResult, write_status

log = logging.getLogger(__name__)

_STATUS_TIME_SHARE = 0.02
"""`status.csv` is kept up to date as far as that takes no more than this share of the time."""


@dataclass(frozen=True)
class ExtractResult:
    """What `extract` did. The bags and `status.csv` are in `folder`."""

    folder: Path
    slides: tuple[SlideResult, ...]
    """One for each input, in order."""
    failures: tuple[InputError, ...]
    seconds: Mapping[str, float]
    """The time of each stage, summed over the slides. The names of the stages may change."""


def extract(
    slides: Paths,
    output: PathLike,
    *,
    encoder: PathLike = defaults.ENCODER,
    mpp: float | None = None,
    tile_px: int | None = None,
    precision: str = defaults.FAST,
    stain: str = "none",
    slide_mpp: float | None = None,
    slide_mpp_table: PathLike | None = None,
    masks: PathLike | None = None,
    previews: bool = True,
    overwrite: bool = False,
    scheduler: str | None = None,
    threads: int | None = None,
    progress: Progress = silent,
) -> ExtractResult:
    """Write `<slide id>.h5` for each slide, and `status.csv`. A bad slide costs only itself.

    A bag that an earlier call made from the same slide, with the same settings, is left as it is.

    Args:
        slides: Slide files, or folders to search.
        output: The folder for the bags.
        encoder: A named encoder such as "uni", a timm or transformers model on the hub or in a
            folder, an ONNX file, or the SimCLR checkpoint.
        mpp: Micrometres per pixel of the tiles; 0.5 unless the encoder has a scale of its own.
        tile_px: Their side in pixels; 224 unless the encoder has a size of its own.
        precision: "fast" is int8 on a CPU and float16 on CUDA, where that is accurate. "exact" is
            float32.
        stain: "macenko" normalises each slide's stain.
        slide_mpp: The level-0 pixel size of those slides that record no plausible one.
        slide_mpp_table: A table of `slide_id` and `mpp`, which overrules what the slides record.
        masks: A folder of mask images or GeoJSON outlines, named after their slides.
        previews: Write `previews/<slide id>.mask.jpg`, which shows the tiles that were kept.
        overwrite: Replace bags whose settings, slide, mask or pixel size have changed.
        scheduler: The address of a Dask scheduler, or "local" to start one on this machine.
        threads: For each slide. By default all cores, or 1 with a `scheduler`.
    """
    check_choice("precision", precision, defaults.PRECISIONS)
    check_choice("stain", stain, defaults.STAINS)
    check_given_mpp(slide_mpp)
    if threads is not None and threads < 1:
        raise InputError("threads", f"{threads} is too few", "give 1 or more")
    files = find_encoder(str(encoder))
    settings = _settings(files, mpp=mpp, tile_px=tile_px, precision=precision, stain=stain)
    run = ExtractRun(Path(output), settings, files, previews, overwrite, threads)
    table, mask_place = (None if path is None else Path(path) for path in (slide_mpp_table, masks))
    jobs = planning.plan(run, slides, slide_mpp, table, mask_place)
    prepare_folder(run.folder)
    planning.check_folder(run, jobs)
    wanted, refused = planning.set_aside_repeats(jobs)
    work = cluster.run_jobs(wanted, scheduler) if scheduler else workers.run_jobs(wanted, progress)
    with contextlib.ExitStack() as stack:
        for folder in (run.folder, run.folder / PREVIEWS_FOLDER):
            stack.callback(clear_leftovers, folder)  # of a child that was ended in mid-write
        stack.callback(work.close)
        outcomes = itertools.chain((_with_note(each, jobs) for each in work), refused)
        return _collect(run.folder, outcomes, len(jobs), progress)


def extract_like(
    made: Extraction,
    slides: Paths,
    output: PathLike,
    *,
    encoder: PathLike | None = None,
    **options: Any,
) -> ExtractResult:
    """`extract` with a model's settings. `encoder` is where its encoder lies now, if that moved."""
    name = made.encoder if encoder is None else str(encoder)
    # A model may come from anyone, and must not choose what this machine downloads.
    files = find_encoder(name, may_download=encoder is not None or name == defaults.ENCODER)
    if made.encoder_sha256 not in (None, files.sha256):
        cause = f"is not the encoder that the model's features came from ({made.encoder})"
        raise InputError(name, cause, "give the very weights that were used for training")
    settings = made.model_dump(include={"mpp", "tile_px", "precision", "stain"})
    return extract(slides, output, encoder=name, **(settings | options))


def _settings(files: EncoderFiles, **given: str | float | None) -> Extraction:
    own = {"mpp": files.recipe.mpp, "tile_px": files.recipe.tile_px}
    values = own | {name: value for name, value in given.items() if value is not None}
    identity = {"encoder": files.name, "encoder_sha256": files.sha256}
    return checked_settings(Extraction, identity | values, "extract")


def _with_note(outcome: SlideOutcome, jobs: Sequence[SlideJob]) -> SlideOutcome:
    """Say so if a slide that failed still has a bag, since `train` would use it."""
    bag = jobs[outcome.number].bag
    if not outcome.failure or Path(outcome.failure.source).name == bag.name:
        return outcome
    with contextlib.suppress(OSError):
        if bag.is_file():
            message = f"{outcome.result.message} The bag of an earlier run is left as it was."
            warning = f"{bag}: this bag is from an earlier run, and is left as it was."
            result = dataclasses.replace(outcome.result, message=message)
            return dataclasses.replace(outcome, result=result, warnings=(warning,))
    return outcome


def _collect(
    folder: Path, outcomes: Iterable[SlideOutcome], total: int, progress: Progress
) -> ExtractResult:
    results: dict[int, SlideResult] = {}
    seconds: dict[str, float] = defaultdict(float)
    failures, warned = Failures(), set[str]()
    save_at = _save_status(folder, results)
    try:
        progress("slides", 0, total)
        for outcome in outcomes:
            result = results[outcome.number] = outcome.result
            if outcome.failure:
                failures.add(outcome.failure)
            elif result.message and not result.reused:
                log.warning("%s", result.message)
            for warning in [each for each in outcome.warnings if each not in warned]:
                log.warning("%s", warning)
                warned.add(warning)
            for stage, spent in outcome.seconds.items():
                seconds[stage] += spent
            progress("slides", len(results), total)
            if time.monotonic() > save_at:
                save_at = _save_status(folder, results)
    finally:
        _save_status(folder, results)
    return ExtractResult(folder, _in_order(results), tuple(failures), dict(seconds))


def _save_status(folder: Path, results: Mapping[int, SlideResult]) -> float:
    """Returns the time at which it is due again."""
    start = time.monotonic()
    with locked(folder / STATUS_FILE):
        write_status(folder, _in_order(results))
    return start + (time.monotonic() - start) / _STATUS_TIME_SHARE


def _in_order(results: Mapping[int, SlideResult]) -> tuple[SlideResult, ...]:
    return tuple(results[number] for number in sorted(results))
