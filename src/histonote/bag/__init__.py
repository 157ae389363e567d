"""A bag: one slide's tile features, and the files that hold them, ours and other tools'."""

from histonote.bag.contents import Bag, Header
from histonote.bag.finding import (
    bag_id,
    bags_by_id,
    bags_in,
    check_one_set,
    find_bags,
    is_bag,
    only_bag,
)
from histonote.bag.hdf5 import DamagedBagError, write_bag
from histonote.bag.origin import Extraction, Foreign, Origin, commonest, differences
from histonote.bag.reading import read_bag, read_header
from histonote.file_names import BAG_SUFFIXES

__all__ = [
    "BAG_SUFFIXES",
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
    "write_bag",
]
