"""Recognising a slide by its content, whatever its name, folder or date."""

import contextlib
import hashlib
import itertools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from histonote.errors import unreadable
from histonote.io.bags import read_header
from histonote.runtime import Progress, silent
from histonote.slides.formats.dicom import is_dicom, series_in

_BLOCK_BYTES = 8 << 20


def content_id(slide: Path | None, bag: Path | None = None) -> str | None:
    """The slide's SHA-256, taken from its bag if the slide is absent or unchanged since then.

    Another tool's bag records no hash, so without its slide it is known by its own content.
    """
    made = recorded(bag) if bag else {}
    if slide is None:
        return made.get("slide_sha256") or (sha256([bag]) if bag else None)
    return current_sha256(slide, made)


def is_stale(bag: Path, slide: Path) -> bool:
    """Whether the bag is known to be made from other content than the slide now has."""
    made = recorded(bag)
    return "slide_sha256" in made and current_sha256(slide, made) != made["slide_sha256"]


def recorded(bag: Path) -> Mapping[str, Any]:
    """The bag's attributes, if its format has any."""
    return read_header(bag).details if bag.suffix.lower() in (".h5", ".hdf5") else {}


def current_sha256(slide: Path, made: Mapping[str, Any]) -> str:
    """Reads the slide only if its size or date differ from those in a bag's attributes."""
    if "slide_sha256" in made and made.get("slide_stamp") == stamp(slide):
        return str(made["slide_sha256"])
    return sha256(slide_files(slide))


def stamp(slide: Path) -> str:
    """A hash of its files' sizes and dates. The date itself could help to identify a patient."""
    try:
        states = [(each.st_size, each.st_mtime_ns) for each in map(Path.stat, slide_files(slide))]
    except OSError as error:
        raise unreadable(slide, error) from error
    return hashlib.sha256(repr(states).encode()).hexdigest()[:16]


def slide_files(path: Path) -> list[Path]:
    """All of a slide's files. Three formats keep their pixels beside the one that is named."""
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


def sha256(files: Sequence[Path], progress: Progress = silent) -> str:
    """The hash of the files' bytes, one after another."""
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
