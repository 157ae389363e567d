"""A bag is one slide's tile features. Read ours and those of other tools, and write ours."""

from histonote.io.bags.bag import MAX_VALUES, Bag, DamagedBagError, Header, tile_spacing
from histonote.io.bags.finding import (
    bag_id,
    bags_by_id,
    bags_in,
    check_one_set,
    find_bags,
    is_bag,
    only_bag,
)
from histonote.io.bags.formats import FORMATS, read_bag, read_header
from histonote.io.bags.hdf5 import write_bag
from histonote.io.bags.origin import Extraction, Foreign, Origin, commonest, differences

__all__ = [
    "FORMATS",
    "MAX_VALUES",
    "Bag",
    "DamagedBagError",
    "Extraction",
    "Foreign",
    "Header",
    "Origin",
    "bag_id",
    "bags_by_id",
    "bags_in",
    "check_one_set",
    "commonest",
    "differences",
    "find_bags",
    "is_bag",
    "only_bag",
    "read_bag",
    "read_header",
    "tile_spacing",
    "write_bag",
]
