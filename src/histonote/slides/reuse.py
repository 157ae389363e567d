"""Deciding whether a bag from an earlier run is kept, made again, or reported as a conflict.

A bag records all that went into it, so there is no second file that could disagree with it.
"""

import contextlib
import logging
import math
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from histonote.errors import InputError
from histonote.io.bags import DamagedBagError, Extraction, Header, read_header
from histonote.runtime import Progress
from histonote.slides import identity
from histonote.slides.jobs import ExtractRun, SlideJob, SlideOutcome
from histonote.slides.recheck import misreading
from histonote.slides.scale import conflicts
from histonote.slides.settings import Overwrite
from histonote.slides.watchdog import Child

log = logging.getLogger(__name__)

_MISREAD_SUFFIX = ".misread"  # with which no command takes the file for a bag
_REMEDY = "choose another folder, or replace its bags with `histonote extract --overwrite`"


class OtherSettingsError(InputError):
    """The folder holds bags that were made with other settings."""


def earlier_outcome(job: SlideJob, child: Child, has_lock: bool) -> SlideOutcome | None:
    """The outcome of reusing the job's bag, or None if the bag has to be made.

    Raises if the bag differs from what is asked for, and may not be replaced. One that an earlier
    release got wrong is never lost: under the bag's lock, it is renamed.
    """
    if not job.bag.is_file():
        return None
    job.bag.open("rb").close()  # one that this user may not read is not damaged
    try:
        header = read_header(job.bag)
    except DamagedBagError:
        return None
    _check_ours(job.bag, header)
    other_settings = _setting_changes(header, job.run.extraction)
    if changes := other_settings or _input_changes(header.details, job):
        needed = Overwrite.EVERYTHING if other_settings else Overwrite.CHANGED_SLIDES
        if job.run.overwrite >= needed:
            return None
        raise InputError(job.bag, f"was made {' and '.join(changes)}", _REMEDY)
    if fault := misreading(job.bag, job.path, child, job.run.encoder, job.mask):
        if job.run.overwrite < Overwrite.CHANGED_SLIDES:
            raise InputError(job.bag, f"was made {fault}", _REMEDY)
        if has_lock:
            kept = job.bag.rename(f"{job.bag}{_MISREAD_SUFFIX}")
            message = "%s: was made %s, so it is extracted again; it is kept as %s."
            log.warning(message, job.bag, fault, kept.name)
        return None
    return SlideOutcome(job.number, job.done(header.tiles, header.details, reused=True))


def input_details(job: SlideJob, stamp_before: str, progress: Progress) -> dict[str, object]:
    """The attributes of a new bag that `earlier_outcome` will compare."""
    details = {
        "precision_asked": job.run.extraction.precision,
        "slide_mpp_overruled": job.overrule_mpp,
        "slide_stamp": stamp_before,
        "slide_sha256": identity.sha256(identity.slide_files(job.path), progress),
    }
    if identity.stamp(job.path) != stamp_before:
        raise InputError(job.path, "changed while it was read", "run again once it is copied")
    return details | ({"mask_sha256": identity.sha256([job.mask])} if job.mask else {})


def recorded_extraction(folder: Path) -> Extraction | None:
    """How the folder's bags were made, going by the first that can be read."""
    first = _first_readable(_bags_in(folder))
    return first[1].origin.extraction if first else None


def check_folder(run: ExtractRun, jobs: Sequence[SlideJob]) -> None:
    """Notice changed settings before any work, so that a folder does not end up with two kinds.

    One bag stands for the folder here. Each is checked again when its slide's turn comes.
    """
    names, bags = {job.bag.name for job in jobs}, _bags_in(run.folder)
    if first := _first_readable(bag for bag in bags if bag.name in names):
        _check_ours(*first)
    cause = _first_change(first, run)
    if cause and run.overwrite is not Overwrite.EVERYTHING:
        raise OtherSettingsError(run.folder, cause, _REMEDY)
    if cause := _first_change(_first_readable(bag for bag in bags if bag.name not in names), run):
        log.warning("%s: %s; one model cannot use both kinds.", run.folder, cause)


def _check_ours(bag: Path, header: Header) -> None:
    if header.origin.extraction is None:
        raise InputError(bag, "was made by another tool", "choose another folder")


def _bags_in(folder: Path) -> list[Path]:
    return sorted(folder.glob("[!.]*.h5"))


def _first_readable(bags: Iterable[Path]) -> tuple[Path, Header] | None:
    for bag in bags:
        with contextlib.suppress(InputError):
            return bag, read_header(bag)
    return None


def _first_change(first: tuple[Path, Header] | None, run: ExtractRun) -> str | None:
    if first and (changes := _setting_changes(first[1], run.extraction)):
        return f"its bag {first[0].name} was made {' and '.join(changes)}"
    return None


def _setting_changes(header: Header, wanted: Extraction) -> list[str]:
    """Phrases that follow "was made", such as "with mpp 0.5, not 1.0"."""
    if (made := header.origin.extraction) is None:
        return ["by another tool"]
    changes = made.differences(wanted)
    # An encoder that fell back from `fast` to `exact` once would do so again.
    if wanted.precision not in (made.precision, header.details.get("precision_asked")):
        changes.append(f"precision {made.precision}, not {wanted.precision}")
    if made.max_tiles != wanted.max_tiles:
        changes.append(f"max_tiles {made.max_tiles or 'all'}, not {wanted.max_tiles or 'all'}")
    return [f"with {change}" for change in changes]


def _input_changes(made: Mapping[str, Any], job: SlideJob) -> list[str]:
    changes = []
    if made.get("slide_sha256") != identity.current_sha256(job.path, made):
        changes.append(f"from a file with other content than {job.path}")
    if made.get("mask_sha256") != (job.mask and identity.sha256([job.mask])):
        changes.append("with another mask" if "mask_sha256" in made else "without a mask")
    if not changes and _other_pixel_size(made, job):
        changes.append(f"with a pixel size of {made['slide_mpp'][0]:.4g} um/px for its slide")
    return changes


def _other_pixel_size(made: Mapping[str, Any], job: SlideJob) -> bool:
    same = all(math.isclose(mpp, job.slide_mpp or 0) for mpp in made["slide_mpp"])
    if job.overrule_mpp:
        return not same
    if made["slide_mpp_source"] == "tag":  # it may be a placeholder, which the user now corrects
        return conflicts(made["slide_mpp"][0], job.slide_mpp)
    return made["slide_mpp_source"] == "user" and (not same or made["slide_mpp_overruled"])
