"""Write our HDF5 bags, and read them and those of CLAM, TRIDENT and STAMP."""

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
from histonote.errors import InputError
from histonote.io.bags.bag import (
    MAX_POSITION,
    REMAKE,
    Bag,
    DamagedBagError,
    Header,
    Micrometres,
    as_pair,
    checked_shape,
    tile_spacing,
)
from histonote.io.bags.origin import Extraction, Foreign, Origin
from histonote.io.storage import (
    atomic_path,
    check_version,
)

FORMAT_VERSION = 1
_FEATURES = ("features", "feats", "patch_embeddings")  # the last two are STAMP's
_OUR_ARRAYS = ("coords", "weights", "all_coords", "all_rows")
# Early STAMP files record no tile size, and count 224 units for each 256 um.
_OLD_STAMP_STEP, _OLD_STAMP_UM = 224, 256


class _Layout(NamedTuple):
    header: Header
    features: h5py.Dataset
    coords: h5py.Dataset | None


def _dataset(path: Path, file: h5py.File, name: str) -> h5py.Dataset | None:
    """None if the file has no such dataset. HDF5 would follow a link into any other file."""
    if not isinstance(file.get(name, getlink=True), h5py.ExternalLink):
        if not isinstance(dataset := file.get(name), h5py.Dataset):
            return None
        if dataset.file == file and not dataset.is_virtual and not dataset.external:
            if dataset.dtype.kind not in "fiub":
                raise InputError(path, f"its {name} are not real numbers", REMAKE)
            return dataset
    cause = f"its {name} lie in another file, which is never read"
    raise InputError(path, cause, "save the array in the bag itself")


def _check_stored(path: Path, dataset: h5py.Dataset) -> None:
    """Rows that a killed writer never reached would read as zeros."""
    settings = dataset.id.get_create_plist()
    if filters := [settings.get_filter(index)[0] for index in range(settings.get_nfilters())]:
        if not all(map(h5py.h5z.filter_avail, filters)):
            cause = "is compressed in a way that needs an HDF5 plugin"
            raise InputError(path, cause, "save it with gzip, or without compression")
        chunks = np.ceil(np.divide(dataset.shape, dataset.chunks)).prod()
        whole = dataset.id.get_num_chunks() >= chunks
    else:
        whole = dataset.id.get_storage_size() >= dataset.nbytes
    if not whole:
        raise InputError(path, "was not written to its end", REMAKE)


def write_bag(
    path: Path,
    bag: Bag,
    details: Mapping[str, object],
    coords_attributes: Mapping[str, object] | None = None,
) -> None:
    """Write an HDF5 bag.

    Args:
        details: Further attributes of the file.
        coords_attributes: Attributes of the dataset `coords`, where TRIDENT's slide encoders look.
    """
    checked_shape(path, bag.features.shape)
    # Built in memory: HDF5 does not recover from a failed write, such as on a full disk.
    image = io.BytesIO()
    with h5py.File(image, "w") as file:
        for name in ("features", *_OUR_ARRAYS):
            if (array := getattr(bag, name)) is not None:
                file[name] = array
        if coords_attributes:
            file["coords"].attrs.update(coords_attributes)
        if bag.extraction is not None:
            settings = bag.extraction.model_dump(exclude_none=True)
            file.attrs.update(format_version=FORMAT_VERSION, written_by=__version__, **settings)
        if bag.recorded_tile_size is not None:
            file.attrs["tile_size_level0"] = bag.recorded_tile_size
        file.attrs.update(details)
    with atomic_path(path) as temporary:
        temporary.write_bytes(image.getvalue())


def hdf5_header(path: Path) -> Header:
    with _opened(path) as file:
        return _layout(path, file).header


def read_hdf5(path: Path, first: int | None) -> Bag:
    with _opened(path) as file:
        head, dataset, places = _layout(path, file)
        _check_stored(path, dataset)
        with np.errstate(over="ignore"):  # too large a number becomes infinite, and is refused
            stored = dataset[..., :first, :] if dataset.ndim > 1 else dataset[:]
            features = np.asarray(stored, np.float32).reshape(-1, head.origin.width)
        bag = Bag(features, None, head.origin.extraction, head.origin.foreign)
        if bag.extraction:
            bag = _with_weights(bag, path, file, head.tiles)
        if places is None:
            return bag
        coords = _coords(path, places, head.tiles)[:first]
        if bag.foreign and bag.foreign.tool == "STAMP":
            return replace(bag, micrometres=_micrometres(coords, head.details))
        size = _tile_size(path, head.details, places)
    return replace(bag, coords=np.rint(coords).astype(np.int64), recorded_tile_size=size)


def _with_weights(bag: Bag, path: Path, file: h5py.File, tiles: int) -> Bag:
    stored, corners, rows = (_dataset(path, file, name) for name in _OUR_ARRAYS[1:])
    if stored is None:
        return bag
    weights = np.asarray(stored, np.float32)
    if weights.shape != (tiles,) or not (np.isfinite(weights) & (weights > 0)).all():
        raise InputError(path, "its weights are not one positive number for each tile", REMAKE)
    if corners is None or rows is None or len(bag.features) < tiles:
        return replace(bag, weights=weights[: len(bag.features)])
    all_rows = np.asarray(rows, np.int32).ravel()
    if not ((all_rows >= 0) & (all_rows < tiles)).all():
        raise InputError(path, "its all_rows name rows that it does not have", REMAKE)
    all_coords = _coords(path, corners, len(all_rows)).astype(np.int64)
    return replace(bag, weights=weights, all_coords=all_coords, all_rows=all_rows)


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
    except (OSError, LookupError, OverflowError, RuntimeError, TypeError, ValueError) as error:
        raise DamagedBagError(path, "is damaged, or is not an HDF5 feature bag", REMAKE) from error


def _layout(path: Path, file: h5py.File) -> _Layout:
    details = _attributes(file)
    extraction = foreign = None
    if "format_version" in details:
        check_version(path, details["format_version"], FORMAT_VERSION)
        extraction = Extraction(
            **{k: v for k, v in details.items() if k in Extraction.model_fields}
        )
    (name, features), coords = _features(path, file), _dataset(path, file, "coords")
    tiles, width = checked_shape(path, features.shape or ())
    if tiles == 1 and coords is not None and (features.ndim == 1 or coords.size > 2):
        coords = None  # a slide's one vector is saved with the places of all its tiles
    if extraction is None:
        stamped = name != "features" and _is_stamps(path, details, coords, tiles)
        foreign = _stamp(details) if stamped else _trident(features, coords)
    origin = Origin(width=width, extraction=extraction, foreign=foreign)
    return _Layout(Header(tiles, origin, details), features, coords)


def _attributes(item: h5py.HLObject | None) -> dict[str, Any]:
    if item is None:
        return {}
    values = {k: np.asarray(item.attrs[k]).tolist() for k in item.attrs}
    # TRIDENT stores a missing value as the text "None".
    return {
        name: value.decode(errors="replace") if isinstance(value, bytes) else value
        for name, value in values.items()
        if value != "None"
    }


def _features(path: Path, file: h5py.File) -> tuple[str, h5py.Dataset]:
    for name in _FEATURES:
        if (dataset := _dataset(path, file, name)) is not None:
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
    if dataset.shape not in ((tiles, 2), (1, tiles, 2)):
        cause = f"has features of {tiles:,} tiles, but coords of shape {dataset.shape}"
        raise InputError(path, cause, "save x and y for each tile, or no coords")
    with np.errstate(invalid="ignore", over="ignore"):
        coords = np.asarray(dataset[:], np.float64).reshape(tiles, 2)
    if not (np.abs(coords) < MAX_POSITION).all():
        raise InputError(path, "its coords hold NaN or absurd values", REMAKE)
    return coords


def _tile_size(
    path: Path, details: Mapping[str, Any], coords: h5py.Dataset
) -> tuple[int, int] | None:
    recorded = details.get("tile_size_level0") or _attributes(coords).get("patch_size_level0")
    size = as_pair(recorded) or as_pair(_clam_tile_size(path, coords))
    return (round(size[0]), round(size[1])) if size and min(size) >= 1 else None


def _clam_tile_size(path: Path, coords: h5py.Dataset) -> object:
    """Tiles may overlap, so their spacing is no guide. CLAM records their size in `patches`."""
    grid = _attributes(coords)
    for folder in path.absolute().parents[:3]:
        if (other := folder / "patches" / path.name).is_file():
            with contextlib.suppress(InputError), _opened(other) as file:
                if np.array_equal(file["coords"], coords):
                    grid = _attributes(file["coords"])
    size, scale = as_pair(grid.get("patch_size")), as_pair(grid.get("downsample"))
    return np.multiply(size, scale) if size and scale else None
