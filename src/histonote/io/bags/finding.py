"""Find the bags in folders, and tell whose each is."""

import contextlib
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from histonote.errors import InputError
from histonote.io.bags.formats import FORMATS, dsmil_width
from histonote.io.bags.hdf5 import holds_only_coords
from histonote.io.storage import (
    BAG_SUFFIXES,
    Paths,
    as_paths,
    check_file,
    file_id,
    find_files,
)
from histonote.io.tables import id_key


def bag_id(path: Path) -> str:
    """The id of the bag's slide, as ids are compared."""
    return id_key(file_id(path, tuple(FORMATS)))


def is_bag(path: Path) -> bool:
    """Whether a file that was found in a folder is meant to hold the features of tiles."""
    suffix, folder = path.suffix.lower(), path.parent.name
    if suffix == ".csv":  # not `status.csv`, say, or DSMIL's index
        with contextlib.suppress(OSError):
            return path.is_file() and dsmil_width(path) > 0
    return suffix in BAG_SUFFIXES and not (folder == "patches" and holds_only_coords(path))


def find_bags(inputs: Paths) -> list[Path]:
    """Each named file, and the bags below each named folder.

    CLAM saves each bag twice, so a `.pt` file is left out where its slide has an HDF5 bag. So are
    TRIDENT's slide vectors, in a folder that has its tiles' features too. A path that is missing or
    holds no bag is returned as it is, and fails when it is read.
    """
    found: list[Path] = []
    for path in as_paths(inputs):
        files = find_files(path, tuple(FORMATS))
        bags = [file for file in files if not file.is_file() or is_bag(file)]
        of_tiles = [bag for bag in bags if not bag.parent.name.startswith("slide_features_")]
        found += of_tiles or bags or [path]
    with_hdf5 = {bag_id(path) for path in found if path.suffix.lower() in (".h5", ".hdf5")}
    return [
        path
        for path in {path.absolute(): path for path in found}.values()
        if path.suffix.lower() != ".pt" or bag_id(path) not in with_hdf5
    ]


def bags_by_id(paths: Iterable[Path]) -> dict[str, list[Path]]:
    groups = defaultdict(list)
    for path in paths:
        groups[bag_id(path)].append(path)
    return dict(groups)


def bags_in(folder: Path) -> dict[str, list[Path]]:
    """The bags below a folder that must have some, by slide id."""
    paths = find_bags(folder)
    if paths == [folder]:
        check_file(folder, "bags", BAG_SUFFIXES)
    return bags_by_id(paths)


def only_bag(slide_id: str, paths: Sequence[Path]) -> Path:
    if len(paths) > 1:
        cause = f"slide {slide_id} has a second bag, {paths[1]}"
        raise InputError(paths[0], cause, "rename or remove one of them")
    return paths[0]


def check_one_set(bags: Mapping[str, Sequence[Path]]) -> None:
    """TRIDENT and STAMP keep a folder for each encoder, so a job folder can hold several sets."""
    folders = [list(dict.fromkeys(path.parent for path in paths)) for paths in bags.values()]
    if len(folders) > 1 and all(len(each) > 1 for each in folders):
        one, other, *_ = folders[0]
        cause = f"every slide has a bag in another folder too, such as {other}"
        raise InputError(one, cause, "give only the folder of one encoder's features")
