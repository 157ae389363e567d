"""HDF5 bags: ours, and those of CLAM, TRIDENT and STAMP."""

import contextlib
import io
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from histonote.bag.contents import REMAKE, Bag, Header, Rows, checked_shape, tile_spacing
from histonote.bag.origin import Extraction, Foreign, Origin
from histonote.errors import InputError, newer_format
from histonote.files import atomic_path

FORMAT_VERSION = 1
_FEATURES = ("features", "feats", "patch_embeddings")  # the last two are STAMP's
# Early STAMP files record no tile size, and count 224 units for each 256 um.
_OLD_STAMP_STEP, _OLD_STAMP_UM = 224, 256


class DamagedBagError(InputError):
    """The file cannot be opened, as opposed to holding something else."""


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
            file.attrs.update(format_version=FORMAT_VERSION, **settings)
        if bag.recorded_tile_size is not None:
            file.attrs["tile_size_level0"] = bag.recorded_tile_size
        file.attrs.update(details)
    with atomic_path(path) as temporary:
        temporary.write_bytes(image.getbuffer())


def header(path: Path) -> Header:
    with _opened(path) as file:
        return _header(path, file)


def read(path: Path, rows: Rows, slide_mpp: float | None) -> Bag:
    with _opened(path) as file:
        head = _header(path, file)
        origin = head.origin
        features = _read_rows(_features(path, file), rows)
        coords, size = _coords(path, file, head.tiles), _tile_size(file, head.details)
    if coords is not None and origin.foreign and origin.foreign.tool == "STAMP":
        coords, size = _from_micrometres(coords, head.details, slide_mpp)
    whole = None if coords is None else np.rint(coords[rows]).astype(np.int64)
    return Bag(features, whole, origin.extraction, origin.foreign, size)


def holds_only_coords(path: Path) -> bool:
    """CLAM and TRIDENT save the places of a slide's tiles before they encode them."""
    with contextlib.suppress(InputError), _opened(path) as file:
        return list(file) == ["coords"]
    return False


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[h5py.File]:
    try:
        # A finished bag never changes, and some network file systems have no locks.
        with h5py.File(path, "r", locking=False) as file:
            yield file
    except (OSError, KeyError, OverflowError, RuntimeError, TypeError, ValueError) as error:
        raise DamagedBagError(path, "is damaged, or is no HDF5 feature bag", REMAKE) from error


def _header(path: Path, file: h5py.File) -> Header:
    details = _attributes(file)
    extraction = None
    if "format_version" in details:
        if (version := int(details["format_version"])) > FORMAT_VERSION:
            raise newer_format(path, version, FORMAT_VERSION)
        extraction = Extraction(
            **{k: v for k, v in details.items() if k in Extraction.model_fields}
        )
    features = _features(path, file)
    tiles, width = checked_shape(path, features.shape or (0,))
    foreign = None if extraction else _stamp(path, file, details) or _trident(file, features)
    return Header(tiles, Origin(width=width, extraction=extraction, foreign=foreign), details)


def _attributes(item: h5py.HLObject | None) -> dict[str, Any]:
    values = {} if item is None else {k: np.asarray(v).tolist() for k, v in item.attrs.items()}
    # TRIDENT stores a missing value as the text "None".
    return {
        name: value.decode(errors="replace") if isinstance(value, bytes) else value
        for name, value in values.items()
        if value != "None"
    }


def _features(path: Path, file: h5py.File) -> h5py.Dataset:
    for name in _FEATURES:
        if isinstance(dataset := file.get(name), h5py.Dataset):
            if dataset.dtype.kind not in "fiub":
                raise InputError(path, "its features are not real numbers", REMAKE)
            return dataset
    cause = f"has no dataset named features (found {', '.join(list(file)[:8]) or 'none'})"
    if list(file) == ["coords"]:
        raise InputError(path, cause, "give the file of features, not that of the tiles' places")
    raise InputError(path, cause, "save the (tiles, width) array under that name")


def _stamp(path: Path, file: h5py.File, details: Mapping[str, Any]) -> Foreign | None:
    features = _features(path, file)
    if features.name == "/features":
        return None
    if not details.keys() & {"stamp_version", "extractor", "unit"}:
        # Other tools use the name feats too. Early STAMP shows only in its steps of 224.
        coords = _coords(path, file, len(features))
        if coords is None or tile_spacing(coords) != (_OLD_STAMP_STEP,) * 2:
            return None
    size = _stamp_tile_um(details)
    tiles = None if size is None else f"{size:g} um"
    return Foreign(tool="STAMP", encoder=details.get("extractor"), tiles=tiles)


def _stamp_tile_um(details: Mapping[str, Any]) -> float | None:
    size = details.get("tile_size_um", details.get("tile_size"))
    return None if size is None else float(size)


def _trident(file: h5py.File, features: h5py.Dataset) -> Foreign | None:
    grid, encoder = _attributes(file.get("coords")), _attributes(features).get("encoder")
    tiles = None
    if {"patch_size", "target_magnification"} <= grid.keys():
        tiles = f"{grid['patch_size']} px at {float(grid['target_magnification']):g}x"
    return Foreign(tool="TRIDENT", encoder=encoder, tiles=tiles) if encoder or tiles else None


def _read_rows(dataset: h5py.Dataset, rows: Rows) -> NDArray[np.float32]:
    if isinstance(rows, slice):
        values = dataset[rows]
    elif len(rows) > len(dataset) / 4:  # HDF5 is slow to pick many rows
        values = dataset[:][rows]
    else:
        increasing, order = np.unique(rows, return_inverse=True)
        values = dataset[increasing][order]
    with np.errstate(over="ignore"):  # too large a number becomes infinite, and is refused
        return np.asarray(values, np.float32)


def _coords(path: Path, file: h5py.File, tiles: int) -> NDArray[np.float64] | None:
    dataset = file.get("coords")
    if not isinstance(dataset, h5py.Dataset):
        return None
    if dataset.shape != (tiles, 2):
        cause = f"has features of {tiles:,} tiles, but coords of shape {dataset.shape}"
        raise InputError(path, cause, "save x and y for each tile, or no coords")
    coords = np.asarray(dataset, np.float64)
    if not (np.abs(coords) < 2**40).all():
        raise InputError(path, "its coords hold NaN or absurd values", REMAKE)
    return coords


def _tile_size(file: h5py.File, details: Mapping[str, Any]) -> tuple[int, int] | None:
    size = details.get("tile_size_level0") or _attributes(file.get("coords")).get(
        "patch_size_level0"
    )
    if size is None:
        return None
    width, height = (round(float(side)) for side in np.broadcast_to(size, 2))
    return (width, height) if min(width, height) > 0 else None


def _from_micrometres(
    coords: NDArray[np.float64], details: Mapping[str, Any], slide_mpp: float | None
) -> tuple[NDArray[np.float64] | None, tuple[int, int] | None]:
    """STAMP's coordinates and tile size as level-0 pixels. It does not store the pixel size."""
    if slide_mpp is None:
        return None, None
    size_um = _stamp_tile_um(details)
    if size_um is None:
        size_um, coords = _OLD_STAMP_UM, coords * _OLD_STAMP_UM / _OLD_STAMP_STEP
    return coords / slide_mpp, (round(size_um / slide_mpp),) * 2
