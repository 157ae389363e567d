"""The extensions of slides and bags, which tables often leave on their ids."""

from collections.abc import Sequence
from pathlib import PurePath, PureWindowsPath

PICTURE_SUFFIXES = (".png", ".jpg", ".jpeg", ".jp2", ".bmp", ".webp")
SCAN_SUFFIXES = (
    *(".svs", ".tif", ".tiff", ".btf", ".tf8", ".qptiff", ".ome.tif", ".ome.tiff", ".ome.btf"),
    *(".ndpi", ".mrxs", ".scn", ".bif", ".vms", ".vmu", ".svslide", ".avs", ".czi"),
    *(".isyntax", ".vsi", ".kfb", ".sdpc"),  # not read, but refused by name rather than overlooked
)
SLIDE_SUFFIXES = (*SCAN_SUFFIXES, ".dcm", *PICTURE_SUFFIXES)
BAG_SUFFIXES = (".h5", ".hdf5", ".pt")
"""Those that only bags have. A CSV file can be a bag too."""

_ALL = (*SLIDE_SUFFIXES, *BAG_SUFFIXES, ".pdf", ".txt")


def file_id(path: PurePath, suffixes: Sequence[str]) -> str:
    """The file's name without its known extension. Other dots belong to the id."""
    known = [suffix for suffix in suffixes if path.name.lower().endswith(suffix)]
    return path.name[: -max(map(len, known))] if known else path.name


def bare(name: str) -> str:
    """A file's name or path as an id. Anything else stays, as ids such as 123/21 have slashes."""
    return file_id(PureWindowsPath(name), _ALL) if name.lower().endswith(_ALL) else name
