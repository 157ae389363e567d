"""Bags that are one bare tensor, as CLAM and HIPT save them.

`weights_only` keeps torch from running a file's code, but lets a few bytes ask for any amount of
memory, as with `bytearray(2**40)`. So the pickle is first checked to build nothing but tensors.
"""

import functools
import io
import pickletools
import re
import warnings
import zipfile
from pathlib import Path
from typing import TYPE_CHECKING

from histonote.bag.contents import MAX_VALUES, REMAKE, Bag, Header, check_packing, checked_shape
from histonote.bag.origin import Origin
from histonote.errors import InputError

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


def header(path: Path) -> Header:
    tiles, width = _load(path).shape
    return Header(tiles, Origin(width=width))


def read(path: Path, first: int | None) -> Bag:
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
