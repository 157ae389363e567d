"""`extract`: a batch of slides becomes a folder of bags and `status.csv`."""

import contextlib
import dataclasses
import itertools
import logging
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from histonote import slides as defaults
from histonote.errors import Failures, InputError, checked_settings
from histonote.io.bags import Extraction
from histonote.io.storage import (
    PathLike,
    Paths,
    as_private_as,
    check_replaceable,
    clear_leftovers,
    locked,
    prepare_folder,
)
from histonote.io.tables import TableLike, to_frame
from histonote.runtime import Progress, silent
from histonote.slides import cluster, reuse, workers
from histonote.slides.encoders.resolve import (
    EncoderFiles,
    encoder_of,
    find_encoder,
    recorded_encoder,
)
from histonote.slides.jobs import (
    PREVIEWS_FOLDER,
    ExtractRun,
    SlideJob,
    SlideOutcome,
    plan,
    refuse_repeated_ids,
)
from histonote.slides.settings import ExtractSettings, Overwrite
from histonote.slides.status import STATUS_FILE, STATUS_START, SlideResult, write_status

if TYPE_CHECKING:
    import pandas

log = logging.getLogger(__name__)

_REPEATS_SHOWN = 3  # of one remark, which a whole scanner's slides may share
_STATUS_TIME_SHARE = 0.02
"""`status.csv` is rewritten during a job, but only so often as takes this share of the time."""


@dataclass(frozen=True, repr=False)
class ExtractResult:
    """What `extract` did. The bags and `status.csv` are in `folder`."""

    folder: Path
    slides: tuple[SlideResult, ...]
    """One for each input, in order."""
    failures: tuple[InputError, ...]
    seconds: Mapping[str, float]
    """The time of each stage, summed over the slides. The names of the stages may change."""

    def __repr__(self) -> str:
        bags = sum(slide.bag is not None for slide in self.slides)
        return f"<ExtractResult: {bags:,} of {len(self.slides):,} slides have a bag>"

    def to_frame(self) -> "pandas.DataFrame":
        """A row for each slide: the columns of `status.csv`, its `bag`, and `reused`."""
        columns = [field.name for field in dataclasses.fields(SlideResult)]
        table = to_frame(columns, map(dataclasses.astuple, self.slides))
        return table.assign(status=[slide.status.value for slide in self.slides])


def extract(
    slides: Paths,
    output: PathLike,
    *,
    encoder: PathLike | None = None,
    mpp: float | None = None,
    tile_px: int | None = None,
    precision: str = defaults.FAST,
    stain: str = "none",
    icc: bool = False,
    max_tiles: int | None = None,
    slide_mpp: float | None = None,
    slide_mpp_table: TableLike | None = None,
    masks: PathLike | None = None,
    previews: bool = True,
    overwrite: bool = False,
    scheduler: str | None = None,
    threads: int | None = None,
    progress: Progress = silent,
) -> ExtractResult:
    """Write `<slide id>.h5` for each slide, and `status.csv`. A bad slide stops no other.

    A bag that an earlier call made from the same slide, with the same settings, is left as it is.

    Args:
        slides: Slide files, or folders to search.
        output: The folder for the bags.
        encoder: A named encoder such as "uni", a timm or transformers model on the hub or in a
            folder, an ONNX file, or the SimCLR checkpoint. By default the encoder that made the
            bags already in `output`, or else "resnet18-early".
        mpp: Micrometres per pixel of the tiles; 0.5 unless the encoder has a scale of its own.
        tile_px: Their side in pixels; 224 unless the encoder has a size of its own.
        precision: "fast" is int8 on a CPU and float16 on CUDA, where that is accurate. "exact" is
            float32.
        stain: "macenko" normalises each slide's stain.
        icc: Convert the colours of slides that have an ICC profile to sRGB.
        max_tiles: Encode at most so many tiles of a slide, chosen to stand for all of them.
        slide_mpp: The level-0 pixel size of those slides that record no plausible one.
        slide_mpp_table: A table of `slide_id` and `mpp`, which overrules what the slides record.
        masks: A folder of mask images or GeoJSON outlines, named after their slides.
        previews: Write `previews/<slide id>.mask.jpg`, which shows the tiles that were kept.
        overwrite: Replace bags whose settings, slide, mask or pixel size have changed.
        scheduler: The address of a Dask scheduler, or "local" to start one on this machine.
        threads: For each slide. By default all cores, or 1 with a `scheduler`.

    Returns:
        Each slide's status and bag, and the errors of those that failed.

    Example:
        >>> result = histonote.extract("slides/", "bags/")
        >>> set(result.to_frame()["status"])
        {'ok'}
    """
    settings = ExtractSettings(
        encoder=encoder,
        mpp=mpp,
        tile_px=tile_px,
        precision=precision,
        stain=stain,
        icc=icc,
        max_tiles=max_tiles,
        slide_mpp=slide_mpp,
        slide_mpp_table=slide_mpp_table,
        masks=masks,
        previews=previews,
        scheduler=scheduler,
        threads=threads,
    )
    return extract_slides(slides, output, settings, overwrite=overwrite, progress=progress)


def extract_slides(
    slides: Paths,
    output: PathLike,
    settings: ExtractSettings,
    *,
    like: Extraction | None = None,
    overwrite: Overwrite | bool = False,
    progress: Progress = silent,
) -> ExtractResult:
    """`extract`, with its options in one object.

    `like` is how the bags that a model was trained on were made. The new ones are then made in the
    same way, and `settings.encoder` only says where that encoder is now, if it has moved.
    """
    if isinstance(overwrite, bool):
        overwrite = Overwrite.EVERYTHING if overwrite else Overwrite.NOTHING
    folder = Path(output)
    files = _encoder_files(settings.encoder, like, folder)
    extraction = _extraction(files, like or settings)
    selector = find_encoder(defaults.ENCODER) if extraction.max_tiles else None
    run = ExtractRun(
        folder, extraction, files, selector, settings.previews, overwrite, settings.threads
    )
    jobs = plan(run, slides, settings)
    check_replaceable(folder / STATUS_FILE, STATUS_START)
    reuse.check_folder(run, jobs)
    wanted, refused = refuse_repeated_ids(jobs)
    scheduler = settings.scheduler
    work = cluster.run_jobs(wanted, scheduler) if scheduler else workers.run_jobs(wanted, progress)
    with contextlib.ExitStack() as stack:
        stack.enter_context(as_private_as([job.path for job in jobs]))
        prepare_folder(folder)
        for each in (folder, folder / PREVIEWS_FOLDER):
            stack.callback(clear_leftovers, each)  # from a child that was ended while it wrote
        stack.callback(work.close)
        outcomes = itertools.chain((_noting_old_bag(each, jobs) for each in work), refused)
        return _collect(folder, outcomes, jobs, progress)


def _encoder_files(given: PathLike | None, like: Extraction | None, folder: Path) -> EncoderFiles:
    """The encoder that was given, or else the model's, the folder's or the default."""
    if like:
        return encoder_of(like, given)
    if given is None and (made := reuse.recorded_extraction(folder)):
        try:
            return recorded_encoder(made.encoder)
        except InputError as error:
            cause = f"the encoder of its bags cannot be found ({error.source}: {error.cause})"
            raise InputError(folder, cause, "give it with --encoder") from error
    return find_encoder(defaults.ENCODER if given is None else str(given))


def _extraction(files: EncoderFiles, chosen: ExtractSettings | Extraction) -> Extraction:
    """What the bags will record. A scale or tile size that was not chosen is the encoder's own."""
    values = {"mpp": files.recipe.mpp, "tile_px": files.recipe.tile_px}
    given = {name: getattr(chosen, name, None) for name in Extraction.model_fields}
    values |= {name: value for name, value in given.items() if value is not None}
    identity = {"encoder": files.name, "encoder_sha256": files.sha256}
    return checked_settings(Extraction, values | identity, "extract")


def _noting_old_bag(outcome: SlideOutcome, jobs: Sequence[SlideJob]) -> SlideOutcome:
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
    folder: Path, outcomes: Iterable[SlideOutcome], jobs: Sequence[SlideJob], progress: Progress
) -> ExtractResult:
    results: dict[int, SlideResult] = {}
    seconds: dict[str, float] = defaultdict(float)
    failures, warned = Failures(), set[str]()
    remarks, total = Counter[str](), len(jobs)
    save_at = _save_status(folder, results)
    try:
        progress("slides", 0, total)
        for outcome in outcomes:
            result = results[outcome.number] = outcome.result
            if outcome.failure:
                failures.add(outcome.failure)
            elif result.message and not result.reused:
                remark = result.message.removeprefix(f"{jobs[outcome.number].path}: ")
                remarks[remark] += 1
                if remarks[remark] <= _REPEATS_SHOWN:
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
    for remark, count in remarks.items():
        if count > _REPEATS_SHOWN:
            log.warning("%d slides in %s have this remark: %s", count, STATUS_FILE, remark)
    return ExtractResult(folder, _in_order(results), tuple(failures), dict(seconds))


def _save_status(folder: Path, results: Mapping[int, SlideResult]) -> float:
    """Returns the time at which it should be saved again."""
    start = time.monotonic()
    with locked(folder / STATUS_FILE):
        write_status(folder, _in_order(results))
    return start + (time.monotonic() - start) / _STATUS_TIME_SHARE


def _in_order(results: Mapping[int, SlideResult]) -> tuple[SlideResult, ...]:
    return tuple(results[number] for number in sorted(results))
