"""A bag is one slide's tile features. Read ours and those of other tools, and write ours."""

import contextlib
import functools
import io
import itertools
import math
import re
import warnings
import zipfile
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import h5py
import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, Field

from histonote import __version__
from histonote.errors import InputError
from histonote.io.storage import (
    BAG_SUFFIXES,
    PathLike,
    Paths,
    as_path,
    as_paths,
    atomic_path,
    check_file,
    check_version,
    file_id,
    find_files,
)
from histonote.io.tables import id_key

if TYPE_CHECKING:
    import pandas
    import torch

FORMAT_VERSION = 1
MAX_VALUES = 2**30
"""4 GiB as float32: two million tiles of width 512, or 400,000 of the widest encoder's."""
_MAX_POSITION = 2**40
_REMAKE = "extract its features again"


class DamagedBagError(InputError):
    """The file cannot be opened, as opposed to holding something else."""


class Extraction(BaseModel, frozen=True, extra="forbid"):
    """How histonote made features."""

    encoder: str
    """Its name, or the absolute path that its file or folder had."""
    mpp: float = Field(ge=0.05, le=32)
    """Micrometres per pixel of a tile."""
    tile_px: int = Field(ge=32, le=2048)
    precision: str
    stain: str = "none"
    encoder_sha256: str | None = None
    """Identifies the weights, and how they are used, wherever their files lie."""
    max_tiles: int | None = Field(default=None, ge=1)
    """The most tiles that were encoded of one slide; None for all of them."""
    icc: bool = False
    """Whether colours were converted to sRGB by the slide's own profile."""

    def __str__(self) -> str:
        stain = "" if self.stain == "none" else f", {self.stain} stain normalisation"
        tiles = f"{self.tile_px} px tiles at {self.mpp:g} um/px"
        return f"{self.encoder} ({self.precision}), {tiles}{stain}"

    def differences(self, other: "Extraction") -> list[str]:
        """List each as "mine, not the other's". Precision and `max_tiles` do not count."""
        if self.encoder_sha256 and other.encoder_sha256:
            same_encoder = self.encoder_sha256 == other.encoder_sha256
        else:
            same_encoder = self.encoder == other.encoder
        found = _unequal(self, other, ("mpp", "tile_px", "stain", "icc"))
        if not same_encoder:
            renamed = _unequal(self, other, ("encoder",))
            return (renamed or [f"other weights of the encoder {self.encoder}"]) + found
        return found


class Foreign(BaseModel, frozen=True, extra="forbid"):
    """What another tool recorded. One encoder's name can mean other features in another tool."""

    tool: str
    encoder: str | None = None
    tiles: str | None = None
    """Their size and scale, in that tool's terms."""

    def __str__(self) -> str:
        return " ".join(filter(None, (self.tool, self.encoder, self.tiles and f"({self.tiles})")))


class Origin(BaseModel, frozen=True, extra="forbid"):
    """As much as a file says about its features. CLAM's and DSMIL's say only the width."""

    width: int = Field(ge=1)
    extraction: Extraction | None = None
    foreign: Foreign | None = None

    @property
    def maker(self) -> Extraction | Foreign | None:
        return self.extraction or self.foreign


def differences(found: Origin, wanted: Origin) -> list[str]:
    """How the features `found` are known to differ, such as ["mpp 1.0, not 0.5"]."""
    named = _unequal(found, wanted, ("width",))
    if found.extraction and wanted.extraction:
        return named + found.extraction.differences(wanted.extraction)
    if found.foreign and wanted.foreign:
        return named + _unequal(found.foreign, wanted.foreign, ("tool", "encoder", "tiles"))
    if found.maker and wanted.maker:
        return [*named, f"encoder {found.maker}, not {wanted.maker}"]
    return named


def commonest(origins: Collection[Origin]) -> Origin:
    """Among those of the commonest width, the recorded origin that most agree with."""
    [(width, _)] = Counter(origin.width for origin in origins).most_common(1)
    counts = Counter(origin for origin in origins if origin.width == width and origin.maker)

    # Origins that are not equal can still agree, as with two precisions of one encoder.
    def support(one: Origin) -> tuple[int, int]:
        return sum(n for other, n in counts.items() if not differences(other, one)), counts[one]

    return max(counts, key=support, default=Origin(width=width))


def _unequal(found: BaseModel, wanted: BaseModel, names: tuple[str, ...]) -> list[str]:
    pairs = {name: (getattr(found, name), getattr(wanted, name)) for name in names}
    return [
        f"{name} {mine}, not {theirs}"
        for name, (mine, theirs) in pairs.items()
        if None not in (mine, theirs) and mine != theirs
    ]


@dataclass(frozen=True)
class Header:
    """A bag without its arrays."""

    tiles: int
    origin: Origin
    details: Mapping[str, Any] = field(default_factory=dict)
    """The attributes of an HDF5 file, as plain Python values."""

    def pair(self, name: str) -> tuple[float, float] | None:
        """A detail that has an x and a y, or one number for both; None if it is anything else."""
        return as_pair(self.details.get(name))


def as_pair(value: object) -> tuple[float, float] | None:
    try:
        x, y = np.broadcast_to(np.asarray(value, np.float64), 2).tolist()
    except (TypeError, ValueError):
        return None
    return (x, y) if abs(x) < _MAX_POSITION and abs(y) < _MAX_POSITION else None


class Micrometres(NamedTuple):
    """Where the tiles lie, as STAMP records it. It does not record the slide's pixel size."""

    coords: NDArray[np.float64]
    tile_size: float


@dataclass(frozen=True, eq=False, repr=False)
class Bag:
    """One slide's features, a row for each tile."""

    features: NDArray[np.float32]
    """(tiles, width)."""
    coords: NDArray[np.int64] | None = None
    """(tiles, 2): x and y of each tile's top-left corner, in level-0 pixels."""
    extraction: Extraction | None = None
    """None for another tool's features."""
    foreign: Foreign | None = None
    recorded_tile_size: tuple[int, int] | None = None
    weights: NDArray[np.float32] | None = None
    """How many of the slide's tiles each row stands for; None where each stands for itself."""
    micrometres: Micrometres | None = None
    """In place of `coords`."""
    all_coords: NDArray[np.int64] | None = None
    """With `weights`: the corner of every tile of tissue, encoded or not."""
    all_rows: NDArray[np.int32] | None = None
    """For each of `all_coords`, the row of `features` that stands for it."""

    def __repr__(self) -> str:
        maker = f", {self.origin.maker}" if self.origin.maker else ""
        return f"<Bag: {len(self.features):,} tiles of {self.width:,} features{maker}>"

    def to_frame(self) -> "pandas.DataFrame":
        """Return a row for each tile: `x`, `y` and `weight` if known, then `f0`, `f1` and so on."""
        import pandas

        known = {} if self.coords is None else dict(zip("xy", self.coords.T, strict=True))
        weights = {} if self.weights is None else {"weight": self.weights}
        features = pandas.DataFrame(self.features).add_prefix("f")
        return pandas.concat([pandas.DataFrame({**known, **weights}), features], axis=1)

    @property
    def width(self) -> int:
        return int(self.features.shape[1])

    @property
    def origin(self) -> Origin:
        return Origin(width=self.width, extraction=self.extraction, foreign=self.foreign)

    @functools.cached_property
    def tile_size_level0(self) -> tuple[int, int] | None:
        """A tile's width and height in level-0 pixels: as recorded, or else their spacing."""
        if self.recorded_tile_size or self.coords is None:
            return self.recorded_tile_size
        return tile_spacing(self.coords)

    def in_pixels(self, slide_mpp: float) -> "Bag":
        """The bag with `coords`, if it has `micrometres`."""
        if self.micrometres is None:
            return self
        coords = np.rint(self.micrometres.coords / slide_mpp).astype(np.int64)
        side = max(1, round(self.micrometres.tile_size / slide_mpp))
        return replace(self, coords=coords, recorded_tile_size=(side, side), micrometres=None)


def tile_spacing(coords: NDArray[Any]) -> tuple[int, int] | None:
    """The step across and down; None if no tile has a neighbour."""
    x, y = coords.T
    across, down = _spacing(x, y), _spacing(y, x)
    return (across or down, down or across) if across or down else None


def _spacing(along: NDArray[Any], line: NDArray[Any]) -> int:
    """The smallest common gap between neighbours on one line; 0 if none has a neighbour.

    CLAM gives each piece of tissue its own grid, so a rare gap between two grids can be smaller.
    """
    order = np.lexsort((along, line))
    gaps = np.diff(along[order])[np.diff(line[order]) == 0]
    sizes, counts = np.unique(gaps[gaps > 0], return_counts=True)
    return int(sizes[counts >= counts.max() / 2][0]) if len(sizes) else 0


def _checked_shape(path: Path, shape: tuple[int, ...]) -> tuple[int, int]:
    """Tiles and width. A slide's single vector is one tile, and a leading axis of 1 is dropped."""
    if 0 in shape or not shape:
        raise InputError(path, "the bag is empty (no tiles)", "check that the slide has tissue")
    *leading, tiles, width = (1, *shape)
    if math.prod(leading) > 1:
        remedy = "save one row a tile, with shape (tiles, width)"
        raise InputError(path, f"its features have shape {shape}", remedy)
    if tiles * width > MAX_VALUES:
        cause = f"its {tiles:,} tiles of width {width:,} pass the limit of {MAX_VALUES:,} values"
        raise InputError(path, cause, "use fewer or larger tiles")
    return tiles, width


def _dsmil_header(path: Path) -> Header:
    if not (width := _dsmil_width(path)):
        cause = "is a table, and not a bag: its header is not the numbers 0, 1, 2 and so on"
        raise InputError(path, cause, "give the features as DSMIL saves them, or as HDF5")
    with path.open("rb") as file:
        lines = sum(not line.isspace() for line in file)
    tiles, width = _checked_shape(path, (lines - 1, width))
    return Header(tiles, Origin(width=width))


def _read_dsmil(path: Path, first: int | None) -> Bag:
    import pyarrow
    import pyarrow.csv

    width = _dsmil_header(path).origin.width
    types = pyarrow.csv.ConvertOptions(column_types={str(n): "float32" for n in range(width)})
    blocks = pyarrow.csv.ReadOptions(block_size=2**24)  # room for the widest row
    try:
        with path.open("rb") as file:
            table = pyarrow.csv.read_csv(file, blocks, convert_options=types)
    except pyarrow.ArrowException as error:
        raise InputError(path, f"has a row that is not {width} numbers", _REMAKE) from error
    return Bag(np.stack([column.to_numpy() for column in table.columns[-width:]], axis=1)[:first])


def _dsmil_width(path: Path) -> int:
    """0 if the first line is not DSMIL's. An unnamed column before it is pandas' index."""
    with path.open("rb") as file:
        line = file.readline(2**20).decode("utf-8-sig", errors="replace")
    names = re.sub(r'["\r\n]', "", line).removeprefix(",").split(",")
    return len(names) if len(names) > 1 and names == list(map(str, range(len(names)))) else 0


def _dataset(path: Path, file: h5py.File, name: str) -> h5py.Dataset | None:
    """None if the file has no such dataset. HDF5 would follow a link into any other file."""
    if not isinstance(file.get(name, getlink=True), h5py.ExternalLink):
        if not isinstance(dataset := file.get(name), h5py.Dataset):
            return None
        if dataset.file == file and not dataset.is_virtual and not dataset.external:
            if dataset.dtype.kind not in "fiub":
                raise InputError(path, f"its {name} are not real numbers", _REMAKE)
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
        raise InputError(path, "was not written to its end", _REMAKE)


_FEATURES = ("features", "feats", "patch_embeddings")  # the last two are STAMP's
_OUR_ARRAYS = ("coords", "weights", "all_coords", "all_rows")
# Early STAMP files record no tile size, and count 224 units for each 256 um.
_OLD_STAMP_STEP, _OLD_STAMP_UM = 224, 256


class _Layout(NamedTuple):
    header: Header
    features: h5py.Dataset
    coords: h5py.Dataset | None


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
    _checked_shape(path, bag.features.shape)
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


def _hdf5_header(path: Path) -> Header:
    with _opened(path) as file:
        return _layout(path, file).header


def _read_hdf5(path: Path, first: int | None) -> Bag:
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
        raise InputError(path, "its weights are not one positive number for each tile", _REMAKE)
    if corners is None or rows is None or len(bag.features) < tiles:
        return replace(bag, weights=weights[: len(bag.features)])
    all_rows = np.asarray(rows, np.int32).ravel()
    if not ((all_rows >= 0) & (all_rows < tiles)).all():
        raise InputError(path, "its all_rows name rows that it does not have", _REMAKE)
    all_coords = _coords(path, corners, len(all_rows)).astype(np.int64)
    return replace(bag, weights=weights, all_coords=all_coords, all_rows=all_rows)


def _holds_only_coords(path: Path) -> bool:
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
        raise DamagedBagError(path, "is damaged, or is not an HDF5 feature bag", _REMAKE) from error


def _layout(path: Path, file: h5py.File) -> _Layout:
    details = _attributes(file)
    extraction = foreign = None
    if "format_version" in details:
        check_version(path, details["format_version"], FORMAT_VERSION)
        extraction = Extraction(
            **{k: v for k, v in details.items() if k in Extraction.model_fields}
        )
    (name, features), coords = _features(path, file), _dataset(path, file, "coords")
    tiles, width = _checked_shape(path, features.shape or ())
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
    if not (np.abs(coords) < _MAX_POSITION).all():
        raise InputError(path, "its coords hold NaN or absurd values", _REMAKE)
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


def _tensor_header(path: Path) -> Header:
    tiles, width = _load_tensor(path).shape
    return Header(tiles, Origin(width=width))


def _read_tensor(path: Path, first: int | None) -> Bag:
    # Copied, so that no bag keeps its file mapped.
    return Bag(_load_tensor(path).detach()[:first].float().resolve_neg().numpy().copy())


def _load_tensor(path: Path) -> "torch.Tensor":
    import torch

    resave = "give its HDF5 file, or save one (tiles, width) tensor with torch.save"
    try:
        with warnings.catch_warnings(action="ignore"), torch.serialization.safe_globals(_ARRAY):
            loaded = torch.load(path, map_location="cpu", weights_only=True, mmap=_can_map(path))
            tensor = torch.from_numpy(loaded) if isinstance(loaded, np.ndarray) else loaded
    except Exception as error:  # a damaged file can fail anywhere in the unpickler
        if "GLOBAL" in str(error):
            cause = "is not a plain tensor, and loading anything else could run code"
            raise InputError(path, cause, resave) from error
        raise InputError(path, "is damaged, or is not a tensor file", _REMAKE) from error
    if not isinstance(tensor, torch.Tensor):
        raise InputError(path, f"holds a {type(tensor).__name__}, not a tensor", resave)
    if tensor.is_complex() or tensor.is_quantized or tensor.is_meta or tensor.is_sparse:
        raise InputError(path, f"is not a plain tensor of real numbers ({tensor.dtype})", resave)
    return tensor.reshape(_checked_shape(path, tuple(tensor.shape)))


# TRIDENT saves a NumPy array. These parts of one run no code; NumPy 1 had another name for one.
_REBUILD: Any = np.empty(0).__reduce__()[0]
_ARRAY: list[Any] = [_REBUILD, (_REBUILD, "numpy.core.multiarray._reconstruct"), np.ndarray]
_ARRAY += [np.dtype, *(type(np.dtype(kind)) for kind in ("f2", "f4", "f8"))]


def _can_map(path: Path) -> bool:
    """Mapped, a record that someone has compressed would be taken for the numbers themselves."""
    with contextlib.suppress(zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
        return all(record.compress_type == zipfile.ZIP_STORED for record in archive.infolist())
    return False


class _Format(NamedTuple):
    header: Callable[[Path], Header]
    read: Callable[[Path, int | None], Bag]


_HDF5 = _Format(_hdf5_header, _read_hdf5)
FORMATS = {
    ".h5": _HDF5,
    ".hdf5": _HDF5,
    ".pt": _Format(_tensor_header, _read_tensor),
    ".csv": _Format(_dsmil_header, _read_dsmil),
}


def read_header(path: Path) -> Header:
    """A bag's size and origin, without loading its features."""
    return _format(path).header(path)


def read_bag(path: PathLike, first: int | None = None) -> Bag:
    """Read one slide's features, as histonote, CLAM, TRIDENT, STAMP or DSMIL saved them.

    Args:
        path: An HDF5, `.pt` or CSV file.
        first: Read only so many tiles.

    Returns:
        A `Bag`. Its `features` are finite float32 numbers, a row for each tile. Its `coords` are
        the tiles' top-left corners in level-0 pixels, or None if the file has none.

    >>> bag = histonote.read_bag("bags/S-00.h5")
    >>> len(bag.features) == len(bag.coords) == len(bag.to_frame())
    True
    """
    path = as_path(path)
    bag = _format(path).read(path, first)
    if not np.isfinite(bag.features).all():
        raise InputError(path, "its features hold NaN or infinite values", _REMAKE)
    return bag


def _format(path: Path) -> _Format:
    check_file(path, "bags", tuple(FORMATS))
    if path.stat().st_size == 0:
        raise DamagedBagError(path, "the file is empty", _REMAKE)
    return FORMATS.get(path.suffix.lower(), _HDF5)


def bag_id(path: Path) -> str:
    """The id of the bag's slide, as ids are compared."""
    return id_key(file_id(path, tuple(FORMATS)))


def is_bag(path: Path) -> bool:
    """Whether a file that was found in a folder is meant to hold the features of tiles."""
    suffix, folder = path.suffix.lower(), path.parent.name
    if suffix == ".csv":  # not `status.csv`, say, or DSMIL's index
        with contextlib.suppress(OSError):
            return path.is_file() and _dsmil_width(path) > 0
    return suffix in BAG_SUFFIXES and not (folder == "patches" and _holds_only_coords(path))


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
