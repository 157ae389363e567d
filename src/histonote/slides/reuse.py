"""Deciding whether a bag from an earlier run is kept, made again, or in the way.

A bag records all that went into it, so there is no second file that could disagree with it.
"""

import contextlib
import logging
import math
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from histonote.errors import InputError, NewerFormatError
from histonote.io.bags import DamagedBagError, Extraction, Header, read_header
from histonote.runtime import Progress
from histonote.slides import identity
from histonote.slides.jobs import ExtractRun, SlideJob, SlideOutcome
from histonote.slides.scale import conflicts
from histonote.slides.settings import Overwrite

log = logging.getLogger(__name__)

_REMEDY = "choose another folder, or replace its bags with --overwrite"


def earlier_outcome(job: SlideJob) -> SlideOutcome | None:
    """None if the bag has to be made. Raises if one is in the way."""
    if not job.bag.is_file():
        return None
    overwrite = job.run.overwrite
    try:
        header = read_header(job.bag)
    except DamagedBagError:
        return None
    except InputError as error:
        if overwrite is Overwrite.EVERYTHING and not isinstance(error, NewerFormatError):
            return None
        raise
    other_settings = _setting_changes(header, job.run.extraction)
    if changes := other_settings or _input_changes(header.details, job):
        if overwrite >= (Overwrite.EVERYTHING if other_settings else Overwrite.CHANGED_SLIDES):
            return None
        raise InputError(job.bag, f"was made {' and '.join(changes)}", _REMEDY)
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


class OtherSettingsError(InputError):
    """The folder holds bags that were made with other settings."""


def check_folder(run: ExtractRun, jobs: Sequence[SlideJob]) -> None:
    """Notice changed settings before any work, so that a folder does not end up with two kinds.

    One bag stands for the folder here. Each is checked again when its slide's turn comes.
    """
    names, bags = {job.bag.name for job in jobs}, _bags_in(run.folder)
    cause = _first_change((bag for bag in bags if bag.name in names), run)
    if cause and run.overwrite is not Overwrite.EVERYTHING:
        raise OtherSettingsError(run.folder, cause, _REMEDY)
    if cause := _first_change((bag for bag in bags if bag.name not in names), run):
        log.warning("%s: %s; one model cannot use both kinds.", run.folder, cause)


def _bags_in(folder: Path) -> list[Path]:
    return sorted(folder.glob("[!.]*.h5"))


def _first_readable(bags: Iterable[Path]) -> tuple[Path, Header] | None:
    for bag in bags:
        with contextlib.suppress(InputError):
            return bag, read_header(bag)
    return None


def _first_change(bags: Iterable[Path], run: ExtractRun) -> str | None:
    if (first := _first_readable(bags)) and (changes := _setting_changes(first[1], run.extraction)):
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
