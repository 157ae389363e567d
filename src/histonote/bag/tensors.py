"""Bags that are one bare tensor, as CLAM and HIPT save them."""

import pickle
import warnings
import zipfile
from pathlib import Path
from typing import TYPE_CHECKING

from histonote.bag.contents import MAX_VALUES, REMAKE, Bag, Header, Rows, checked_shape
from histonote.bag.origin import Origin
from histonote.errors import InputError

if TYPE_CHECKING:
    import torch

_RESAVE = "save one (tiles, width) tensor with torch.save"


def header(path: Path) -> Header:
    tiles, width = _load(path).shape
    return Header(tiles, Origin(width=width))


def read(path: Path, rows: Rows, slide_mpp: float | None) -> Bag:
    # Copied, so that no bag keeps its file mapped.
    return Bag(_load(path).detach().to_dense()[rows].float().numpy().copy())


def _load(path: Path) -> "torch.Tensor":
    import torch

    mapped = zipfile.is_zipfile(path)  # torch's older format can only be read whole
    if not mapped and path.stat().st_size > 8 * MAX_VALUES:
        cause = f"passes the limit of {MAX_VALUES:,} values"
        raise InputError(path, cause, "use fewer or larger tiles")
    try:
        with warnings.catch_warnings(action="ignore"):  # of pickle protocols, before refusing
            tensor = torch.load(path, map_location="cpu", weights_only=True, mmap=mapped)
    except pickle.UnpicklingError as error:
        cause = "is no bare tensor, and loading anything else could run code"
        raise InputError(path, cause, f"give its HDF5 file, or {_RESAVE}") from error
    except Exception as error:  # a damaged file can fail anywhere in the unpickler
        raise InputError(path, "is damaged, or is no tensor file", REMAKE) from error
    if not isinstance(tensor, torch.Tensor):
        raise InputError(path, f"holds a {type(tensor).__name__}, not a tensor", _RESAVE)
    if tensor.is_complex() or tensor.is_quantized or tensor.is_nested or tensor.is_meta:
        raise InputError(path, f"is no plain tensor of real numbers ({tensor.dtype})", _RESAVE)
    checked_shape(path, tuple(tensor.shape))
    return tensor
