"""What HDF5 must be kept from doing with a file that may be damaged, or a stranger's.

Left alone, it follows links and virtual datasets into other files, takes "external storage" from
any path, searches the disk for a library when it meets an unknown filter, and can hang or crash on
a damaged text attribute.
"""

import math
import re
import struct
from pathlib import Path

import h5py
from h5py import h5z

from histonote.bag.contents import REMAKE, check_packing
from histonote.errors import InputError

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
