"""Read a bag by its suffix: HDF5, a PyTorch tensor or DSMIL's CSV file."""

import contextlib
import re
import warnings
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from histonote.errors import InputError
from histonote.io.bags.bag import (
    REMAKE,
    Bag,
    DamagedBagError,
    Header,
    checked_shape,
)
from histonote.io.bags.hdf5 import hdf5_header, read_hdf5
from histonote.io.bags.origin import Origin
from histonote.io.storage import (
    PathLike,
    as_path,
    check_file,
)

if TYPE_CHECKING:
    import torch


def _dsmil_header(path: Path) -> Header:
    if not (width := dsmil_width(path)):
        cause = "is a table, and not a bag: its header is not the numbers 0, 1, 2 and so on"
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
    blocks = pyarrow.csv.ReadOptions(block_size=2**24)  # room for the widest row
    try:
        with path.open("rb") as file:
            table = pyarrow.csv.read_csv(file, blocks, convert_options=types)
    except pyarrow.ArrowException as error:
        raise InputError(path, f"has a row that is not {width} numbers", REMAKE) from error
    return Bag(np.stack([column.to_numpy() for column in table.columns[-width:]], axis=1)[:first])


def dsmil_width(path: Path) -> int:
    """0 if the first line is not DSMIL's. An unnamed column before it is pandas' index."""
    with path.open("rb") as file:
        line = file.readline(2**20).decode("utf-8-sig", errors="replace")
    names = re.sub(r'["\r\n]', "", line).removeprefix(",").split(",")
    return len(names) if len(names) > 1 and names == list(map(str, range(len(names)))) else 0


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
        raise InputError(path, "is damaged, or is not a tensor file", REMAKE) from error
    if not isinstance(tensor, torch.Tensor):
        raise InputError(path, f"holds a {type(tensor).__name__}, not a tensor", resave)
    if tensor.is_complex() or tensor.is_quantized or tensor.is_meta or tensor.is_sparse:
        raise InputError(path, f"is not a plain tensor of real numbers ({tensor.dtype})", resave)
    return tensor.reshape(checked_shape(path, tuple(tensor.shape)))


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


_HDF5 = _Format(hdf5_header, read_hdf5)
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
        raise InputError(path, "its features hold NaN or infinite values", REMAKE)
    return bag


def _format(path: Path) -> _Format:
    check_file(path, "bags", tuple(FORMATS))
    if path.stat().st_size == 0:
        raise DamagedBagError(path, "the file is empty", REMAKE)
    return FORMATS.get(path.suffix.lower(), _HDF5)
