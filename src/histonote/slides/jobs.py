"""Planning an extraction: one job for each slide, with its mask and its given pixel size."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from histonote.errors import InputError
from histonote.io.bags import Extraction
from histonote.io.ids import stain_in_name
from histonote.io.storage import Paths
from histonote.io.tables import (
    TableLike,
    id_key,
    is_missing,
    listed,
    parse_number,
    read_table,
    shown,
    table_name,
)
from histonote.slides.discovery import PREVIEW_SUFFIX, find_slides, slide_id
from histonote.slides.encoders.resolve import EncoderFiles
from histonote.slides.masks import find_masks
from histonote.slides.scale import MAX_MPP, MIN_MPP, check_given_mpp, is_plausible
from histonote.slides.settings import ExtractSettings, Overwrite
from histonote.slides.stain import SlideStain
from histonote.slides.status import SlideError, SlideResult, SlideStatus

log = logging.getLogger(__name__)

PREVIEWS_FOLDER = "previews"
_QUALITY = ("tissue_mm2", "blur_share", "ink_share")
_PINK_STAINS = ("pas", "muci", "mucicarmine", "congo")
"""They have the colours of H&E, so only a slide's name can tell."""
_MPP_COLUMNS = ("slide_mpp", "mpp")


@dataclass(frozen=True)
class ExtractRun:
    """What all the slides of one call share."""

    folder: Path
    extraction: Extraction
    """With the precision that was asked for, which an encoder may be unable to give."""
    encoder: EncoderFiles
    selector: EncoderFiles | None
    """With a budget of tiles, the cheap encoder that chooses them."""
    previews: bool
    overwrite: Overwrite
    threads: int | None


@dataclass(frozen=True)
class SlideOutcome:
    """What a worker reports about one job."""

    number: int
    result: SlideResult
    failure: InputError | None = None
    warnings: tuple[str, ...] = ()
    """The user's own process logs these."""
    seconds: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class SlideJob:
    """All that a worker needs to extract one slide."""

    run: ExtractRun
    number: int
    """The slide's position among the inputs."""
    slide_id: str
    path: Path
    slide_mpp: float | None
    overrule_mpp: bool
    """Whether `slide_mpp` is used even if the file records a pixel size."""
    mask: Path | None

    @property
    def bag(self) -> Path:
        return self.run.folder / f"{self.slide_id}.h5"

    @property
    def preview(self) -> Path:
        return self.run.folder / PREVIEWS_FOLDER / f"{self.slide_id}{PREVIEW_SUFFIX}"

    def done(self, tiles: int, details: Mapping[str, Any], reused: bool) -> SlideResult:
        """The result for a bag with these attributes."""
        remarks = details.get("remarks")
        quality = {name: round(details[name], 3) for name in _QUALITY if name in details}
        is_named_pink = stain_in_name(self.slide_id) in _PINK_STAINS
        return SlideResult(
            self.slide_id,
            SlideStatus.PARTIAL if details.get("unreadable_tiles") else SlideStatus.OK,
            tiles,
            f"{self.path}: {remarks}." if remarks else "",
            self.bag,
            reused,
            stain=SlideStain.OTHER.value if is_named_pink else details.get("slide_stain"),
            slide=self.path.absolute(),
            **quality,
        )

    def failed(self, error: InputError) -> SlideOutcome:
        status = error.status if isinstance(error, SlideError) else SlideStatus.ERROR
        picklable = InputError(error.source, error.cause, error.remedy)
        result = SlideResult(self.slide_id, status, 0, str(error), None, slide=self.path.absolute())
        return SlideOutcome(self.number, result, picklable)


def plan(run: ExtractRun, slides: Paths, settings: ExtractSettings) -> list[SlideJob]:
    """A job for each slide file that is given, or found in a given folder."""
    check_given_mpp(settings.slide_mpp)
    ids, table = {path: slide_id(path) for path in find_slides(slides)}, settings.slide_mpp_table
    sizes = {} if table is None else _read_pixel_sizes(table)
    masks = {} if settings.masks is None else _find_masks(Path(settings.masks), ids)
    mask_files = {mask.resolve() for mask in masks.values()}
    jobs: list[SlideJob] = []
    for path, name in ids.items():
        if mask_files and path.resolve() in mask_files:  # a mask image among the slides
            continue
        from_table = sizes.get(id_key(name)) or sizes.get(id_key(path.name))
        mpp = from_table or settings.slide_mpp
        jobs.append(SlideJob(run, len(jobs), name, path, mpp, bool(from_table), masks.get(path)))
    unlisted = [job for job in jobs if not job.overrule_mpp]
    if table is not None and unlisted and len(sizes) > len(jobs) - len(unlisted):  # misspelt ids?
        message = "%s: some rows match no slide, and %d slides match no row, such as %s."
        log.warning(message, table_name(table), len(unlisted), unlisted[0].slide_id)
    if settings.masks and (without := sum(job.mask is None for job in jobs)):
        message = "%s: has no mask for %d slides; their tissue is found as usual."
        log.warning(message, settings.masks, without)
    return jobs


def _read_pixel_sizes(source: TableLike) -> dict[str, float]:
    """A wrong scale spoils a bag unnoticed, so one bad row stops the run before it starts."""
    table = read_table(source, "slide_id")
    column = next((name for name in _MPP_COLUMNS if name in table.columns), None)
    if column is None:
        cause = f"has no mpp column (found {listed(table.columns)})"
        raise InputError(table_name(source), cause, "give each slide's um/px under that name")
    sizes: dict[str, float] = {}
    for row in table.rows:
        table.check_fit(row)
        cell = row.cells[column]
        if is_missing(cell) or not row.cells["slide_id"]:
            continue
        if not is_plausible(mpp := parse_number(cell)):
            remedy = f"give um/px from {MIN_MPP:g} to {MAX_MPP:g}, or leave it empty"
            raise table.error(row, f"{shown(cell)} is not a plausible pixel size", remedy)
        if sizes.setdefault(id_key(row.cells["slide_id"]), mpp) != mpp:
            raise table.error(row, "an earlier row gives this slide another pixel size", "keep one")
    return sizes


def _find_masks(place: Path, ids: dict[Path, str]) -> dict[Path, Path]:
    if place.is_file() and len(ids) == 1:
        return dict.fromkeys(ids, place)
    if not place.is_dir():
        remedy = "give a folder of files named after their slides, or one file for one slide"
        raise InputError(place, "is not a folder of masks", remedy)
    return find_masks(place, ids)


def refuse_repeated_ids(jobs: Sequence[SlideJob]) -> tuple[list[SlideJob], list[SlideOutcome]]:
    """The jobs to do, and a failure for each slide that has the id of an earlier one."""
    first_with_id: dict[str, SlideJob] = {}
    wanted, refused = [], []
    for job in jobs:
        if first := first_with_id.get(id_key(job.slide_id)):
            cause = f"has the same slide id as {first.path}"
            refused.append(job.failed(InputError(job.path, cause, "rename one of them")))
            continue
        wanted.append(job)
        if job.path.is_file():
            first_with_id[id_key(job.slide_id)] = job
    return wanted, refused
