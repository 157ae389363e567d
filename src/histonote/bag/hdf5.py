"""HDF5 bags: ours, and those of CLAM, TRIDENT and STAMP."""

import contextlib
import io
import itertools
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import numpy as np
from numpy.typing import NDArray

from histonote import __version__
from histonote.bag.contents import (
    MAX_POSITION,
    REMAKE,
    Bag,
    Header,
    Micrometres,
    as_pair,
    check_packing,
    checked_shape,
    tile_spacing,
)
from histonote.bag.hdf5_guards import check_heaps, check_stored, is_plain, own_dataset
from histonote.bag.origin import Extraction, Foreign, Origin
from histonote.errors import InputError, newer_format
from histonote.files import atomic_path

FORMAT_VERSION = 1
_FEATURES = ("features", "feats", "patch_embeddings")  # the last two are STAMP's
# Early STAMP files record no tile size, and count 224 units for each 256 um.
_OLD_STAMP_STEP, _OLD_STAMP_UM = 224, 256


class DamagedBagError(InputError):
    """The file cannot be opened, as opposed to holding something else."""


class _Layout(NamedTuple):
    header: Header
    features: h5py.Dataset
    coords: h5py.Dataset | None


def write_bag(path: Path, bag: Bag, details: Mapping[str, object]) -> None:
    """Write an HDF5 bag. `details` become further attributes of the file."""
    checked_shape(path, bag.features.shape)
    # Built in memory: HDF5 does not recover from a failed write, such as on a full disk.
    image = io.BytesIO()
    with h5py.File(image, "w") as file:
        file["features"] = bag.features
        if bag.coords is not None:
            file["coords"] = bag.coords
        if bag.extraction is not None:
            settings = bag.extraction.model_dump(exclude_none=True)
            file.attrs.update(format_version=FORMAT_VERSION, written_by=__version__, **settings)
        if bag.recorded_tile_size is not None:
            file.attrs["tile_size_level0"] = bag.recorded_tile_size
        file.attrs.update(details)
    with atomic_path(path) as temporary:
        temporary.write_bytes(image.getvalue())


def header(path: Path) -> Header:
    with _opened(path) as file:
        return _layout(path, file).header


def read(path: Path, first: int | None) -> Bag:
    with _opened(path) as file:
        head, dataset, places = _layout(path, file)
        check_stored(path, dataset)
        with np.errstate(over="ignore"):  # too large a number becomes infinite, and is refused
            features = np.asarray(dataset[:first], np.float32)
        bag = Bag(features, None, head.origin.extraction, head.origin.foreign)
        if places is None:
            return bag
        coords = _coords(path, places, head.tiles)[:first]
        if bag.foreign and bag.foreign.tool == "STAMP":
            return replace(bag, micrometres=_micrometres(coords, head.details))
        size = _tile_size(head.details, places)
    return replace(bag, coords=np.rint(coords).astype(np.int64), recorded_tile_size=size)


def holds_only_coords(path: Path) -> bool:
    """CLAM and TRIDENT save the places of a slide's tiles before they encode them."""
    with contextlib.suppress(InputError), _opened(path) as file:
        return list(file) == ["coords"]
    return False


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[h5py.File]:
    try:
        check_heaps(path)
        # A finished bag never changes, and some network file systems have no locks.
        with h5py.File(path, "r", locking=False) as file:
            yield file
    except (OSError, LookupError, OverflowError, RuntimeError, TypeError, ValueError) as error:
        raise DamagedBagError(path, "is damaged, or is no HDF5 feature bag", REMAKE) from error


def _layout(path: Path, file: h5py.File) -> _Layout:
    details = _attributes(file)
    extraction = None
    if "format_version" in details:
        if (version := int(details["format_version"])) > FORMAT_VERSION:
            raise newer_format(path, version, FORMAT_VERSION)
        extraction = Extraction(
            **{k: v for k, v in details.items() if k in Extraction.model_fields}
        )
    (name, features), coords = _features(path, file), own_dataset(path, file, "coords")
    tiles, width = checked_shape(path, features.shape or (0,))
    check_packing(path, tiles * width)
    foreign = None
    if extraction is None:
        stamped = name != "features" and _is_stamps(path, details, coords, tiles)
        foreign = _stamp(details) if stamped else _trident(features, coords)
    origin = Origin(width=width, extraction=extraction, foreign=foreign)
    return _Layout(Header(tiles, origin, details), features, coords)


def _attributes(item: h5py.HLObject | None) -> dict[str, Any]:
    if item is None:
        return {}
    values = {k: np.asarray(item.attrs[k]).tolist() for k in item.attrs if is_plain(item, k)}
    # TRIDENT stores a missing value as the text "None".
    return {
        name: value.decode(errors="replace") if isinstance(value, bytes) else value
        for name, value in values.items()
        if value != "None"
    }


def _features(path: Path, file: h5py.File) -> tuple[str, h5py.Dataset]:
    for name in _FEATURES:
        if (dataset := own_dataset(path, file, name)) is not None:
            return name, dataset
    names = [str(name)[:40] for name in itertools.islice(file, 8)]
    cause = f"has no dataset named features (found {', '.join(names) or 'none'})"
    if names == ["coords"]:
        raise InputError(path, cause, "give the file of features, not that of the tiles' places")
    raise InputError(path, cause, "save the (tiles, width) array under that name")


def _is_stamps(
    path: Path, details: Mapping[str, Any], coords: h5py.Dataset | None, tiles: int
) -> bool:
    """Other tools use the name feats too. Early STAMP shows only in its steps of 224."""
    if details.keys() & {"stamp_version", "extractor", "unit"}:
        return True
    steps = None if coords is None else tile_spacing(_coords(path, coords, tiles))
    return steps == (_OLD_STAMP_STEP, _OLD_STAMP_STEP)


def _stamp(details: Mapping[str, Any]) -> Foreign:
    size = _stamp_tile_um(details)
    tiles = None if size is None else f"{size:g} um"
    return Foreign(tool="STAMP", encoder=details.get("extractor"), tiles=tiles)


def _stamp_tile_um(details: Mapping[str, Any]) -> float | None:
    size = as_pair(details.get("tile_size_um", details.get("tile_size")))
    return size[0] if size and size[0] > 0 else None


def _micrometres(coords: NDArray[np.float64], details: Mapping[str, Any]) -> Micrometres:
    if size := _stamp_tile_um(details):
        return Micrometres(coords, size)
    return Micrometres(coords * _OLD_STAMP_UM / _OLD_STAMP_STEP, _OLD_STAMP_UM)


def _trident(features: h5py.Dataset, coords: h5py.Dataset | None) -> Foreign | None:
    grid, encoder = _attributes(coords), _attributes(features).get("encoder")
    tiles = None
    if {"patch_size", "target_magnification"} <= grid.keys():
        tiles = f"{grid['patch_size']} px at {float(grid['target_magnification']):g}x"
    return Foreign(tool="TRIDENT", encoder=encoder, tiles=tiles) if encoder or tiles else None


def _coords(path: Path, dataset: h5py.Dataset, tiles: int) -> NDArray[np.float64]:
    if dataset.shape != (tiles, 2):
        cause = f"has features of {tiles:,} tiles, but coords of shape {dataset.shape}"
        raise InputError(path, cause, "save x and y for each tile, or no coords")
    with np.errstate(invalid="ignore", over="ignore"):
        coords = np.asarray(dataset[:], np.float64)
    if not (np.abs(coords) < MAX_POSITION).all():
        raise InputError(path, "its coords hold NaN or absurd values", REMAKE)
    return coords


def _tile_size(details: Mapping[str, Any], coords: h5py.Dataset) -> tuple[int, int] | None:
    size = as_pair(details.get("tile_size_level0") or _attributes(coords).get("patch_size_level0"))
    return (round(size[0]), round(size[1])) if size and min(size) >= 1 else None
