"""From the user's inputs to one job for each slide."""

import contextlib
import logging
from collections.abc import Sequence
from pathlib import Path

from histonote.bag import read_header
from histonote.errors import InputError
from histonote.files import Paths
from histonote.slides.discovery import find_slides, slide_id
from histonote.slides.masks import find_mask
from histonote.slides.runs import resume
from histonote.slides.runs.jobs import ExtractRun, SlideJob, SlideOutcome
from histonote.slides.scale import MAX_MPP, MIN_MPP, is_plausible
from histonote.tables import id_key, is_missing, parse_number, read_table, shown
from histonote.tables.grid import listed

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
        raise InputError(run.folder, cause, resume.OVERWRITE)
    if cause := _first_changed(others, run):
        log.warning("%s: %s; one model cannot use both kinds.", run.folder, cause)


def _first_changed(bags: Sequence[Path], run: ExtractRun) -> str | None:
    for bag in bags:
        with contextlib.suppress(InputError):
            changes = resume.setting_changes(read_header(bag), run.settings)
            return f"its bag {bag.name} was made {' and '.join(changes)}" if changes else None
    return None
