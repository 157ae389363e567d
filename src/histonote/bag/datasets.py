"""Opening an HDF5 dataset without reading another file, loading a plugin or filling the memory.

Left alone, HDF5 follows links and virtual datasets into other files, takes "external storage" from
any path, and searches the disk for a library when it meets an unknown filter.
"""

import math
from pathlib import Path

import h5py
from h5py import h5z

from histonote.bag.contents import REMAKE, check_packing
from histonote.errors import InputError

_BUILT_IN_FILTERS = {
    *(h5z.FILTER_DEFLATE, h5z.FILTER_LZF, h5z.FILTER_SZIP),
    *(h5z.FILTER_SHUFFLE, h5z.FILTER_FLETCHER32, h5z.FILTER_NBIT, h5z.FILTER_SCALEOFFSET),
}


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
