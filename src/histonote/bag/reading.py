"""Reading a bag of any format. Loading never runs code from the file, nor reads another."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from histonote.bag import dsmil, hdf5, tensors
from histonote.bag.contents import REMAKE, Bag, Header
from histonote.errors import InputError
from histonote.files import check_file


class _Format(NamedTuple):
    header: Callable[[Path], Header]
    read: Callable[[Path, int | None], Bag]


_HDF5 = _Format(hdf5.header, hdf5.read)
FORMATS = {
    ".h5": _HDF5,
    ".hdf5": _HDF5,
    ".pt": _Format(tensors.header, tensors.read),
    ".csv": _Format(dsmil.header, dsmil.read),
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
        raise hdf5.DamagedBagError(path, "the file is empty", REMAKE)
    return FORMATS.get(path.suffix.lower(), _HDF5)
