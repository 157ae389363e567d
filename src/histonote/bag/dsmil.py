"""DSMIL's bags: CSV with the header 0, 1, 2 and so on, then a row a tile, and no coordinates."""

import contextlib
import re
from pathlib import Path

import numpy as np

from histonote.bag.contents import REMAKE, Bag, Header, checked_shape
from histonote.bag.origin import Origin
from histonote.errors import InputError

_HEADER_BYTES = 2**20
_BLOCK_BYTES = 2**24
"""Room for the widest row. Small blocks would also cut each column into very many pieces."""


def holds_features(path: Path) -> bool:
    """False for the other tables in a folder of bags, such as `status.csv` or DSMIL's index."""
    with contextlib.suppress(OSError):
        return path.is_file() and _width(path) > 0
    return False


def header(path: Path) -> Header:
    if not (width := _width(path)):
        cause = "is a table, but no bag: its header is not the numbers 0, 1, 2 and so on"
        raise InputError(path, cause, "give the features as DSMIL saves them, or as HDF5")
    with path.open("rb") as file:
        lines = sum(not line.isspace() for line in file)
    tiles, width = checked_shape(path, (lines - 1, width))
    return Header(tiles, Origin(width=width))


def read(path: Path, first: int | None) -> Bag:
    import pyarrow
    import pyarrow.csv

    width = header(path).origin.width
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
