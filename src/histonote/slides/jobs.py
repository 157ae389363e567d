"""Planning one extraction job for each slide, and recognising those that are already done.

A bag records all that went into it, so there is no second file to fall out of step.
"""

import contextlib
import hashlib
import itertools
import logging
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from histonote.errors import InputError, NewerFormatError, unreadable
from histonote.io.bags import DamagedBagError, Extraction, Header, read_header
from histonote.io.storage import Paths
from histonote.io.tables import id_key, is_missing, listed, parse_number, read_table, shown
from histonote.runtime import Progress, silent
from histonote.slides.discovery import PREVIEW_SUFFIX, find_slides, slide_id
from histonote.slides.encoders.resolve import EncoderFiles
from histonote.slides.formats.dicom import is_dicom, series_in
from histonote.slides.masks import find_mask
from histonote.slides.scale import MAX_MPP, MIN_MPP, is_plausible
from histonote.slides.status import SlideError, SlideResult, SlideStatus

PREVIEWS_FOLDER = "previews"


@dataclass(frozen=True)
class ExtractRun:
    """What all the slides of one call share."""

    folder: Path
    settings: Extraction
    """With the precision that was asked for."""
    encoder: EncoderFiles
    previews: bool
    overwrite: bool
    threads: int | None


@dataclass(frozen=True)
class SlideJob:
    run: ExtractRun
    number: int
    """Its place among the inputs."""
    slide_id: str
    path: Path
    slide_mpp: float | None
    overrule_mpp: bool
    mask: Path | None

    @property
    def bag(self) -> Path:
        return self.run.folder / f"{self.slide_id}.h5"

    @property
    def preview(self) -> Path:
        return self.run.folder / PREVIEWS_FOLDER / f"{self.slide_id}{PREVIEW_SUFFIX}"

    def done(self, status: SlideStatus, tiles: int, remarks: str, reused: bool) -> SlideResult:
        message = f"{self.path}: {remarks}." if remarks else ""
        return SlideResult(self.slide_id, status, tiles, message, self.bag, reused)

    def failed(self, error: InputError) -> "SlideOutcome":
        status = error.status if isinstance(error, SlideError) else SlideStatus.ERROR
        plain = InputError(error.source, error.cause, error.remedy)  # travels between processes
        return SlideOutcome(
            self.number, SlideResult(self.slide_id, status, 0, str(error), None), plain
        )


@dataclass(frozen=True)
class SlideOutcome:
    number: int
    result: SlideResult
    failure: InputError | None = None
    warnings: tuple[str, ...] = ()
    """For the process that the user is watching to log."""
    seconds: dict[str, float] = field(default_factory=dict)


OVERWRITE = "choose another folder, or replace what has changed with extract --overwrite"
_BLOCK_BYTES = 8 << 20


def reuse(job: SlideJob) -> SlideOutcome | None:
    """The outcome of an earlier run; None if the bag is to be made. Raises if one is in the way."""
    if not job.bag.is_file():
        return None
    try:
        header = read_header(job.bag)
    except DamagedBagError:  # nothing can be lost, and nothing is replaced in silence
        return None
    except InputError as error:
        if job.run.overwrite and not isinstance(error, NewerFormatError):
            return None
        raise
    if changes := setting_changes(header, job.run.settings) or _input_changes(header.details, job):
        if job.run.overwrite:
            return None
        raise InputError(job.bag, f"was made {' and '.join(changes)}", OVERWRITE)
    status = SlideStatus.PARTIAL if header.details.get("unreadable_tiles") else SlideStatus.OK
    remarks = header.details.get("remarks", "")
    return SlideOutcome(job.number, job.done(status, header.tiles, remarks, reused=True))


def setting_changes(header: Header, wanted: Extraction) -> list[str]:
    """Each completes "was made"."""
    if (made := header.origin.extraction) is None:
        return ["by another tool"]
    changes = made.differences(wanted)
    # Where `fast` fell back to `exact` once, it does so again.
    if wanted.precision not in (made.precision, header.details.get("precision_asked")):
        changes.append(f"precision {made.precision}, not {wanted.precision}")
    return [f"with {change}" for change in changes]


def _input_changes(made: Mapping[str, Any], job: SlideJob) -> list[str]:
    changes = []
    # Copying a slide changes its date, so its content has the last word.
    if made.get("slide_stamp") != stamp(job.path) and (
        made.get("slide_sha256") != _sha256(_slide_files(job.path))
    ):
        changes.append(f"from another file than {job.path} now is")
    if made.get("mask_sha256") != (job.mask and _sha256([job.mask])):
        changes.append("with another mask" if "mask_sha256" in made else "without a mask")
    if not changes and _other_pixel_size(made, job):
        changes.append(f"with a pixel size of {made['slide_mpp'][0]:.4g} um/px for its slide")
    return changes


def _other_pixel_size(made: Mapping[str, Any], job: SlideJob) -> bool:
    same = all(math.isclose(mpp, job.slide_mpp or 0) for mpp in made["slide_mpp"])
    if job.overrule_mpp:
        return not same
    return made["slide_mpp_source"] == "user" and (not same or made["slide_mpp_overruled"])


def input_details(job: SlideJob, stamp_before: str, progress: Progress) -> dict[str, object]:
    """What `reuse` will compare, for the attributes of the bag that has just been computed."""
    details = {
        "precision_asked": job.run.settings.precision,
        "slide_mpp_overruled": job.overrule_mpp,
        "slide_stamp": stamp_before,
        "slide_sha256": _sha256(_slide_files(job.path), progress),
    }
    if stamp(job.path) != stamp_before:
        raise InputError(job.path, "changed while it was read", "run again once it is copied")
    return details | ({"mask_sha256": _sha256([job.mask])} if job.mask else {})


def stamp(slide: Path) -> str:
    """Of its files' sizes and dates. A hash, as a date can help to identify a patient."""
    try:
        states = [
            (state.st_size, state.st_mtime_ns) for state in map(Path.stat, _slide_files(slide))
        ]
    except OSError as error:
        raise unreadable(slide, error) from error
    return hashlib.sha256(repr(states).encode()).hexdigest()[:16]


def _slide_files(path: Path) -> list[Path]:
    """Three formats keep their pixels in files beside the one that is named."""
    parts: list[Path] = []
    with contextlib.suppress(OSError):  # the reader explains what is missing
        if path.suffix.lower() == ".mrxs":
            parts = list(path.with_suffix("").iterdir())
        elif path.suffix.lower() in (".vms", ".vmu"):
            named = (part for part in path.parent.iterdir() if part.name.startswith(path.stem))
            parts = [part for part in named if part.suffix.lower() in (".jpg", ".ngr", ".opt")]
        elif is_dicom(path):
            parts = [member.path for member in series_in(path.parent).get(path, [])]
    return sorted({path, *filter(Path.is_file, parts)})


def _sha256(files: Sequence[Path], progress: Progress = silent) -> str:
    digest, blocks = hashlib.sha256(), itertools.count(1)
    for file in files:
        try:
            with file.open("rb") as stream:
                while block := stream.read(_BLOCK_BYTES):
                    digest.update(block)
                    if (done := next(blocks)) % 16 == 0:
                        progress("MB hashed", done * _BLOCK_BYTES >> 20, None)
        except OSError as error:
            raise unreadable(file, error) from error
    return digest.hexdigest()


log = logging.getLogger(__name__)

_MPP_COLUMNS = ("slide_mpp", "mpp")


def plan(
    run: ExtractRun, slides: Paths, slide_mpp: float | None, table: Path | None, masks: Path | None
) -> list[SlideJob]:
    ids = {path: slide_id(path) for path in find_slides(slides)}
    sizes = {} if table is None else _read_sizes(table)
    chosen = {} if masks is None else _find_masks(masks, ids)
    used = {mask.resolve() for mask in chosen.values()}
    jobs: list[SlideJob] = []
    for path, name in ids.items():
        if used and path.resolve() in used:  # a mask image among the slides
            continue
        listed = sizes.get(id_key(name)) or sizes.get(id_key(path.name))
        mpp = listed or slide_mpp
        jobs.append(SlideJob(run, len(jobs), name, path, mpp, listed is not None, chosen.get(path)))
    unlisted = [job for job in jobs if not job.overrule_mpp]
    if unlisted and len(sizes) > len(jobs) - len(unlisted):  # so ids may be misspelt
        message = "%s: some rows match no slide, and %d slides match no row, such as %s."
        log.warning(message, table, len(unlisted), unlisted[0].slide_id)
    if masks and (without := sum(job.mask is None for job in jobs)):
        log.warning(
            "%s: has no mask for %d slides; their tissue is found as usual.", masks, without
        )
    return jobs


def _read_sizes(path: Path) -> dict[str, float]:
    """A wrong scale spoils a bag without a sign, so one bad row stops the run before it starts."""
    table = read_table(path, "slide_id")
    column = next((name for name in _MPP_COLUMNS if name in table.columns), None)
    if column is None:
        cause = f"has no mpp column (found {listed(table.columns)})"
        raise InputError(path, cause, "give each slide's um/px under that name")
    sizes: dict[str, float] = {}
    for row in table.rows:
        table.check_fit(row)
        cell = row.cells[column]
        if is_missing(cell) or not row.cells["slide_id"]:
            continue
        if not is_plausible(mpp := parse_number(cell)):
            remedy = f"give um/px from {MIN_MPP:g} to {MAX_MPP:g}, or leave it empty"
            raise table.error(row, f"{shown(cell)} is no plausible pixel size", remedy)
        if sizes.setdefault(id_key(row.cells["slide_id"]), mpp) != mpp:
            raise table.error(row, "this slide has another pixel size above", "keep one")
    return sizes


def _find_masks(place: Path, ids: dict[Path, str]) -> dict[Path, Path]:
    if place.is_file() and len(ids) == 1:
        return dict.fromkeys(ids, place)
    if not place.is_dir():
        remedy = "give a folder of files named after their slides, or one file for one slide"
        raise InputError(place, "is no folder of masks", remedy)
    found = {path: find_mask(place, name) for path, name in ids.items()}
    return {path: mask for path, mask in found.items() if mask and mask.resolve() != path.resolve()}


def set_aside_repeats(jobs: Sequence[SlideJob]) -> tuple[list[SlideJob], list[SlideOutcome]]:
    """The jobs to do, and the refusals of slides whose id an earlier input has."""
    owners: dict[str, SlideJob] = {}
    wanted, refused = [], []
    for job in jobs:
        if owner := owners.get(id_key(job.slide_id)):
            cause = f"has the same slide id as {owner.path}"
            refused.append(job.failed(InputError(job.path, cause, "rename one of them")))
            continue
        wanted.append(job)
        if job.path.is_file():
            owners[id_key(job.slide_id)] = job
    return wanted, refused


def check_folder(run: ExtractRun, jobs: Sequence[SlideJob]) -> None:
    """Notice changed settings before any work, so that a folder does not end up half and half.

    One bag stands for the folder here. Each is checked again in its turn.
    """
    names = {job.bag.name for job in jobs}
    bags = sorted(run.folder.glob("[!.]*.h5"))
    ours, others = (
        [bag for bag in bags if (bag.name in names) == asked] for asked in (True, False)
    )
    if not run.overwrite and (cause := _first_changed(ours, run)):
        raise InputError(run.folder, cause, OVERWRITE)
    if cause := _first_changed(others, run):
        log.warning("%s: %s; one model cannot use both kinds.", run.folder, cause)


def _first_changed(bags: Sequence[Path], run: ExtractRun) -> str | None:
    for bag in bags:
        with contextlib.suppress(InputError):
            changes = setting_changes(read_header(bag), run.settings)
            return f"its bag {bag.name} was made {' and '.join(changes)}" if changes else None
    return None
