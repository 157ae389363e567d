"""A bag is one slide's tile features. This module reads ours and those of other tools.

Left alone, it follows links and virtual datasets into other files, takes "external storage" from
any path, searches the disk for a library when it meets an unknown filter, and can hang or crash on
a damaged text attribute.

`weights_only` keeps torch from running a file's code, but lets a few bytes ask for any amount of
memory, as with `bytearray(2**40)`. So the pickle is first checked to build nothing but tensors.
"""

import contextlib
import functools
import io
import itertools
import math
import pickletools
import re
import struct
import warnings
import zipfile
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import h5py
import numpy as np
from h5py import h5z
from numpy.typing import NDArray
from pydantic import BaseModel, Field

from histonote import __version__
from histonote.errors import InputError
from histonote.io.storage import (
    BAG_SUFFIXES,
    Paths,
    as_paths,
    atomic_path,
    check_file,
    check_version,
    file_id,
    find_files,
)
from histonote.io.tables import id_key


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

    def __str__(self) -> str:
        stain = "" if self.stain == "none" else f", {self.stain} stain normalisation"
        tiles = f"{self.tile_px} px tiles at {self.mpp:g} um/px"
        return f"{self.encoder} ({self.precision}), {tiles}{stain}"

    def differences(self, other: "Extraction") -> list[str]:
        """Each in the form "mine, not the other's". Precision is none: both are one space."""
        if self.encoder_sha256 and other.encoder_sha256:
            same_encoder = self.encoder_sha256 == other.encoder_sha256
        else:
            same_encoder = self.encoder == other.encoder
        found = _unequal(self, other, ("mpp", "tile_px", "stain"))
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


MAX_VALUES = 2**30
"""4 GiB as float32: two million tiles of width 512, or 400,000 of the widest encoder's."""
MAX_TILES, MAX_WIDTH = 2**23, 2**16
MAX_VALUES_A_BYTE, SMALL_VALUES = 16, 2**24
"""Real features shrink to no less than about a byte a value. A small bag may shrink any amount."""
MAX_POSITION = 2**40
REMAKE = "extract its features again"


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
    return (x, y) if abs(x) < MAX_POSITION and abs(y) < MAX_POSITION else None


class Micrometres(NamedTuple):
    """Where the tiles lie, as STAMP records it. It does not record the slide's pixel size."""

    coords: NDArray[np.float64]
    tile_size: float


@dataclass(frozen=True, eq=False)
class Bag:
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


def checked_shape(path: Path, shape: tuple[int, ...]) -> tuple[int, int]:
    """Tiles and width. Readers call it before they load any features."""
    if 0 in shape:
        raise InputError(path, "the bag is empty (no tiles)", "check that the slide has tissue")
    if len(shape) != 2:
        remedy = "save one row a tile, with shape (tiles, width)"
        raise InputError(path, f"its features have shape {shape}", remedy)
    tiles, width = shape
    if width > MAX_WIDTH:
        cause = f"its features are {width:,} wide, and the limit is {MAX_WIDTH:,}"
        raise InputError(path, cause, "save one row a tile, with shape (tiles, width)")
    if tiles > MAX_TILES:
        cause = f"its {tiles:,} tiles pass the limit of {MAX_TILES:,}"
        raise InputError(path, cause, "use fewer or larger tiles")
    if tiles * width > MAX_VALUES:
        cause = f"its {tiles:,} tiles of width {width:,} pass the limit of {MAX_VALUES:,} values"
        raise InputError(path, cause, "use fewer or larger tiles")
    return tiles, width


def check_packing(path: Path, values: int) -> None:
    """Refuse a small file that claims, or would unpack to, a huge array."""
    if values > max(SMALL_VALUES, MAX_VALUES_A_BYTE * (size := path.stat().st_size)):
        cause = f"claims {values:,} values in {size:,} bytes, which no real features fit in"
        raise InputError(path, cause, REMAKE)


_HEADER_BYTES = 2**20
_BLOCK_BYTES = 2**24
"""Room for the widest row. Small blocks would also cut each column into very many pieces."""


def holds_features(path: Path) -> bool:
    """False for the other tables in a folder of bags, such as `status.csv` or DSMIL's index."""
    with contextlib.suppress(OSError):
        return path.is_file() and _width(path) > 0
    return False


def _dsmil_header(path: Path) -> Header:
    if not (width := _width(path)):
        cause = "is a table, but no bag: its header is not the numbers 0, 1, 2 and so on"
        raise InputError(path, cause, "give the features as DSMIL saves them, or as HDF5")
    with path.open("rb") as file:
        lines = sum(not line.isspace() for line in file)
    tiles, width = checked_shape(path, (lines - 1, width))
    return Header(tiles, Origin(width=width))


def _read_dsmil(path: Path, first: int | None) -> Bag:
    import pyarrow
    import pyarrow.csv

    width = _dsmil_header(path).origin.width
    types = pyarrow.csv.ConvertOptions(column_types={str(n): "float32" for n in range(width)})
    blocks = pyarrow.csv.ReadOptions(block_size=_BLOCK_BYTES)
    try:
        with path.open("rb") as file:
            table = pyarrow.csv.read_csv(file, blocks, convert_options=types)
    except pyarrow.ArrowException as error:
        raise InputError(path, f"has a row that is not {width} numbers", REMAKE) from error
    return Bag(np.stack([column.to_numpy() for column in table.columns[-width:]], axis=1)[:first])


def _width(path: Path) -> int:
    """0 if the first line is not DSMIL's. An unnamed column before it is pandas' index."""
    with path.open("rb") as file:
        line = file.readline(_HEADER_BYTES).decode("utf-8-sig", errors="replace")
    names = re.sub(r'["\r\n]', "", line).removeprefix(",").split(",")
    return len(names) if len(names) > 1 and names == list(map(str, range(len(names)))) else 0


_BUILT_IN_FILTERS = {
    *(h5z.FILTER_DEFLATE, h5z.FILTER_LZF, h5z.FILTER_SZIP),
    *(h5z.FILTER_SHUFFLE, h5z.FILTER_FLETCHER32, h5z.FILTER_NBIT, h5z.FILTER_SCALEOFFSET),
}
_HEAP_START = re.compile(rb"GCOL\x01\0\0\0")
_HEAP_ENTRY = struct.Struct("<H6xQ")  # its number, and its size
_SEARCHED_BYTES = 2**17


def check_heaps(path: Path) -> None:
    """HDF5 loops for ever on a heap of texts in which an entry has no length.

    Only the ends of the file are searched, where attributes lie unless written between two arrays.
    """
    with path.open("rb") as file:
        ends = [file.read(_SEARCHED_BYTES)]
        file.seek(max(file.tell(), path.stat().st_size - _SEARCHED_BYTES))
        ends.append(file.read())
    for content in ends:
        for heap in _HEAP_START.finditer(content):
            end = heap.start() + int.from_bytes(content[heap.end() : heap.end() + 8], "little")
            place = heap.end() + 8
            while place + _HEAP_ENTRY.size <= min(end, len(content)):
                number, size = _HEAP_ENTRY.unpack_from(content, place)
                step = _HEAP_ENTRY.size + -(-size // 8) * 8 if number else size  # 0 is free space
                if not 0 < step <= end - place:
                    raise ValueError("a heap's entries do not fill it")
                place += step


def is_plain(item: h5py.HLObject, attribute: str) -> bool:
    """Whether it holds numbers or text. A damaged text can pass for a list, and crash when read."""
    kind = item.attrs.get_id(attribute).dtype
    return kind.kind in "fiub" or h5py.check_string_dtype(kind) is not None


def own_dataset(path: Path, file: h5py.File, name: str) -> h5py.Dataset | None:
    """The dataset `name` of the file at `path`; None if it has none."""
    link = file.get(name, getlink=True)
    if link is None:
        return None
    if not _stays_inside(file, link):
        raise _elsewhere(path, name)
    if not isinstance(dataset := file.get(name), h5py.Dataset):
        return None
    if dataset.is_virtual or dataset.external:  # even its shape can lie in another file
        raise _elsewhere(path, name)
    if dataset.dtype.kind not in "fiub":
        raise InputError(path, f"its {name} are not real numbers", REMAKE)
    if dataset.chunks:
        _check_filters(path, dataset)
        check_packing(path, math.prod(dataset.chunks))  # a chunk is unpacked whole
    return dataset


def check_stored(path: Path, dataset: h5py.Dataset) -> None:
    """Rows that a killed writer never reached would read as zeros."""
    if dataset.id.get_create_plist().get_nfilters():
        chunks = math.prod(
            -(-n // side) for n, side in zip(dataset.shape, dataset.chunks, strict=True)
        )
        whole = dataset.id.get_num_chunks() >= chunks
    else:
        whole = dataset.id.get_storage_size() >= dataset.nbytes
    if not whole:
        raise InputError(path, "was not written to its end", REMAKE)


def _stays_inside(file: h5py.File, link: object) -> bool:
    """A second name for a dataset does, unless some step on its way is another link."""
    if not isinstance(link, h5py.SoftLink):
        return isinstance(link, h5py.HardLink)
    steps = link.path.strip("/").split("/")
    ways = ("/".join(steps[:end]) for end in range(1, len(steps) + 1))
    return all(isinstance(file.get(way, getlink=True), h5py.HardLink) for way in ways)


def _check_filters(path: Path, dataset: h5py.Dataset) -> None:
    settings = dataset.id.get_create_plist()
    filters = [settings.get_filter(index)[0] for index in range(settings.get_nfilters())]
    # Packing twice would square what a small chunk can unpack to.
    if len(_BUILT_IN_FILTERS.intersection(filters)) < len(filters):
        cause = "is compressed in a way that needs an HDF5 plugin"
        raise InputError(path, cause, "save it with gzip, or without compression")


def _elsewhere(path: Path, name: str) -> InputError:
    cause = f"its {name} lie in another file, which is never read"
    return InputError(path, cause, "save the array in the bag itself")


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
        if bag.weights is not None:
            file["weights"] = bag.weights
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
        check_stored(path, dataset)
        with np.errstate(over="ignore"):  # too large a number becomes infinite, and is refused
            features = np.asarray(dataset[:first], np.float32)
        bag = Bag(features, None, head.origin.extraction, head.origin.foreign)
        if bag.extraction and (weights := own_dataset(path, file, "weights")) is not None:
            bag = replace(bag, weights=np.asarray(weights[:first], np.float32))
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
        check_version(path, int(details["format_version"]), FORMAT_VERSION)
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


if TYPE_CHECKING:
    import torch

_RESAVE = "save one (tiles, width) tensor with torch.save"
_ZIP_MAGIC = b"PK\x03\x04"
_PICKLE_BYTES = 2**16
_OLD_FORMAT_PICKLES = 5
"""Three of preamble, the tensor's, and the list of its storages."""
_TENSOR_PARTS = re.compile(
    r"torch\._utils _rebuild_(tensor(_v[23])?|parameter)|collections OrderedDict"
    r"|torch(\.storage)? \w+Storage|torch (u?int|float)\d\w*"
)


def _tensor_header(path: Path) -> Header:
    tiles, width = _load(path).shape
    return Header(tiles, Origin(width=width))


def _read_tensor(path: Path, first: int | None) -> Bag:
    # Copied, so that no bag keeps its file mapped.
    return Bag(_load(path).detach()[:first].float().resolve_neg().numpy().copy())


def _load(path: Path) -> "torch.Tensor":
    import torch

    try:
        status = path.stat()
        mapped = _inspect(path, (status.st_ino, status.st_size, status.st_ctime_ns))
        with warnings.catch_warnings(action="ignore"):  # of pickle protocols, before refusing
            tensor = torch.load(path, map_location="cpu", weights_only=True, mmap=mapped)
    except InputError:
        raise
    except Exception as error:  # a damaged file can fail anywhere in the unpickler
        raise InputError(path, "is damaged, or is no tensor file", REMAKE) from error
    if not isinstance(tensor, torch.Tensor):
        raise InputError(path, f"holds a {type(tensor).__name__}, not a tensor", _RESAVE)
    if tensor.is_complex() or tensor.is_quantized or tensor.is_meta:
        raise InputError(path, f"is no plain tensor of real numbers ({tensor.dtype})", _RESAVE)
    checked_shape(path, tuple(tensor.shape))
    check_packing(path, tensor.numel())  # a view can repeat one stored number
    return tensor


@functools.lru_cache(maxsize=2**14)  # training reads each bag many times
def _inspect(path: Path, version: object) -> bool:
    """Refuse what is unsafe to load. Returns whether the file can be mapped, and not read whole."""
    with path.open("rb") as file:
        start = file.read(_PICKLE_BYTES)
    if not start.startswith(_ZIP_MAGIC):
        _check_whole(path, path.stat().st_size)
        _check_pickles(path, start, _OLD_FORMAT_PICKLES)
        return False
    with zipfile.ZipFile(path) as archive:
        records = archive.infolist()
        for record in records:
            if record.filename.lower().endswith("data.pkl"):  # torch ignores the letter case
                with archive.open(record) as file:
                    _check_pickles(path, file.read(_PICKLE_BYTES), 1)
    # Mapped, a record that someone has compressed would be taken for the numbers themselves.
    if all(record.compress_type == zipfile.ZIP_STORED for record in records):
        return True
    _check_whole(path, sum(record.file_size for record in records))
    return False


def _check_whole(path: Path, size: int) -> None:
    if size > 8 * MAX_VALUES:
        cause = f"passes the limit of {MAX_VALUES:,} values"
        raise InputError(path, cause, "use fewer or larger tiles")
    check_packing(path, size // 4)


def _check_pickles(path: Path, content: bytes, count: int) -> None:
    stream = io.BytesIO(content)
    for _ in range(count):
        for operation, name, _position in pickletools.genops(stream):
            if operation.name.endswith("GLOBAL") and not _TENSOR_PARTS.fullmatch(str(name)):
                cause = "is no plain tensor, and loading anything else could run code"
                raise InputError(path, cause, f"give its HDF5 file, or {_RESAVE}")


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


def read_bag(path: Path, first: int | None = None) -> Bag:
    """Read a bag, or only so many of its `first` tiles. What comes back has only finite numbers."""
    bag = _format(path).read(path, first)
    if not np.isfinite(bag.features).all():
        raise InputError(path, "its features hold NaN or infinite values", REMAKE)
    return bag


def _format(path: Path) -> _Format:
    check_file(path, "bags", tuple(FORMATS))
    if path.stat().st_size == 0:
        raise DamagedBagError(path, "the file is empty", REMAKE)
    return FORMATS.get(path.suffix.lower(), _HDF5)


def bag_id(path: Path) -> str:
    """The id of the bag's slide, as ids are compared."""
    return id_key(file_id(path, tuple(FORMATS)))


def is_bag(path: Path) -> bool:
    """Whether a file that was found in a folder is meant to hold the features of tiles."""
    suffix, folder = path.suffix.lower(), path.parent.name
    if suffix == ".csv":
        return holds_features(path)
    if folder.startswith("slide_features_"):  # TRIDENT's single vector for each slide
        return False
    return suffix in BAG_SUFFIXES and not (folder == "patches" and holds_only_coords(path))


def find_bags(inputs: Paths) -> list[Path]:
    """Each named file, and the bags below each named folder.

    CLAM saves each bag twice, so a `.pt` file is left out where its slide has an HDF5 bag. A path
    that is missing or holds no bag is returned as it is, and fails when it is read.
    """
    found: list[Path] = []
    for path in as_paths(inputs):
        files = find_files(path, tuple(FORMATS))
        found += [file for file in files if not file.is_file() or is_bag(file)] or [path]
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
