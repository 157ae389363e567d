"""A bag: one slide's tile features, and the file that holds them."""

import io
import pickle
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import h5py
import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, Field

from histonote.errors import InputError, newer_format
from histonote.files import atomic_path, check_file

FORMAT_VERSION = 1
BAG_SUFFIXES = (".h5", ".hdf5", ".pt")
_REMAKE = "extract its features again"


class Extraction(BaseModel, frozen=True, extra="forbid"):
    """How features were made. A model is valid only for features that were made the same way."""

    encoder: str
    mpp: float = Field(ge=0.05, le=32)
    """Micrometres per pixel of a tile, as the encoder sees it."""
    tile_px: int = Field(ge=32, le=2048)
    precision: str

    def __str__(self) -> str:
        return f"{self.encoder} ({self.precision}), {self.tile_px} px tiles at {self.mpp:g} um/px"


@dataclass(frozen=True, eq=False)
class Bag:
    features: NDArray[np.float32]
    """(tiles, width)."""
    coords: NDArray[np.int64] | None = None
    """(tiles, 2): x and y of each tile's top-left corner, in level-0 pixels."""
    extraction: Extraction | None = None
    """None for another tool's features."""

    @property
    def width(self) -> int:
        return int(self.features.shape[1])


def write_bag(path: Path, bag: Bag, details: Mapping[str, object]) -> None:
    """Write an HDF5 bag. `details` become further attributes of the file."""
    # Built in memory: HDF5 does not recover from a failed write, such as on a full disk.
    image = io.BytesIO()
    with h5py.File(image, "w") as file:
        file["features"] = bag.features
        if bag.coords is not None:
            file["coords"] = bag.coords
        if bag.extraction is not None:
            file.attrs.update(format_version=FORMAT_VERSION, **bag.extraction.model_dump())
        file.attrs.update(details)
    with atomic_path(path) as temporary:
        temporary.write_bytes(image.getbuffer())


def read_bag(path: Path) -> Bag:
    """Read an HDF5 bag or a bare tensor. What comes back has tiles, and only finite numbers."""
    check_file(path, "bags", BAG_SUFFIXES)
    if path.stat().st_size == 0:
        raise InputError(path, "the file is empty", _REMAKE)
    bag = _read_tensor(path) if path.suffix.lower() == ".pt" else _read_hdf5(path)
    if bag.features.size == 0:
        raise InputError(path, "the bag is empty (no tiles)", "check that the slide has tissue")
    if bag.features.ndim != 2:
        cause = f"its features have shape {bag.features.shape}"
        raise InputError(path, cause, "save one row a tile, with shape (tiles, width)")
    if not np.isfinite(bag.features).all():
        raise InputError(path, "its features hold NaN or infinite values", _REMAKE)
    return bag


def _read_hdf5(path: Path) -> Bag:
    try:
        # A finished bag never changes, and some network file systems have no locks.
        with h5py.File(path, "r", locking=False) as file:
            extraction = _recorded_extraction(path, file.attrs)
            if not isinstance(file.get("features"), h5py.Dataset):
                cause = f"has no dataset named features (found {', '.join(file) or 'none'})"
                raise InputError(path, cause, "save the (tiles, width) array under that name")
            coords = np.asarray(file["coords"], np.int64) if "coords" in file else None
            return Bag(np.asarray(file["features"], np.float32), coords, extraction)
    except (OSError, KeyError, RuntimeError, TypeError, ValueError) as error:
        raise InputError(path, "is damaged, or is no HDF5 feature bag", _REMAKE) from error


def _recorded_extraction(path: Path, attributes: h5py.AttributeManager) -> Extraction | None:
    if "format_version" not in attributes:
        return None
    if (version := int(attributes["format_version"])) > FORMAT_VERSION:
        raise newer_format(path, version, FORMAT_VERSION)
    names = Extraction.model_fields
    return Extraction(**{name: np.asarray(attributes[name]).item() for name in names})


def _read_tensor(path: Path) -> Bag:
    import torch

    remedy = "save one (tiles, width) tensor with torch.save"
    try:
        with warnings.catch_warnings(action="ignore"):  # of pickle protocols, before refusing
            tensor = torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        cause = "is no bare tensor, and loading anything else could run code"
        raise InputError(path, cause, remedy) from error
    except Exception as error:  # a damaged file can fail anywhere in the unpickler
        raise InputError(path, "is damaged, or is no tensor file", _REMAKE) from error
    if not isinstance(tensor, torch.Tensor):
        raise InputError(path, f"holds a {type(tensor).__name__}, not a tensor", remedy)
    if tensor.is_complex() or tensor.is_quantized or tensor.is_nested or tensor.is_meta:
        raise InputError(path, f"is no plain tensor of real numbers ({tensor.dtype})", remedy)
    return Bag(tensor.detach().to_dense().float().contiguous().numpy())
