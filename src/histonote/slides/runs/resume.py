"""Whether a bag that exists is the one that a job would make.

A bag records all that went into it, so there is no second file to fall out of step.
"""

import contextlib
import hashlib
import itertools
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from histonote.bag import DamagedBagError, Extraction, Header, read_header
from histonote.errors import InputError, NewerFormatError, unreadable
from histonote.progress import Progress, silent
from histonote.slides.formats.dicom import is_dicom, series_in
from histonote.slides.runs.jobs import SlideJob, SlideOutcome
from histonote.slides.status import SlideStatus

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
