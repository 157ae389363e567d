"""Bags whose tiles are of known classes, and annotations of them."""

import json
import os

import numpy as np

from histonote.io.bags import Bag, Extraction, write_bag

SIDE, WIDTH = 200, 24
MADE = Extraction(encoder="test", mpp=0.5, tile_px=200, precision="exact")


def write_map(path, rows, seed=0, noise=0.25, made=MADE, **details):
    """A bag with a tile of 0.01 mm² for each letter of `rows`. A space is glass."""
    cells = [(x, y, letter) for y, row in enumerate(rows) for x, letter in enumerate(row)]
    cells = [cell for cell in cells if cell[2] != " "]
    means = [np.random.default_rng(ord(letter)).normal(size=WIDTH) for *_, letter in cells]
    features = means + np.random.default_rng(seed).normal(0, noise, (len(cells), WIDTH))
    coords = np.array([(x * SIDE, y * SIDE) for x, y, _ in cells])
    size = (len(rows[0]) * SIDE, len(rows) * SIDE)
    path.parent.mkdir(exist_ok=True)
    bag = Bag(features.astype(np.float32), coords, made, recorded_tile_size=(SIDE, SIDE))
    write_bag(path, bag, {"slide_mpp": (0.5, 0.5), "slide_size_level0": size} | details)
    return path


def feature(name, left, top, right, bottom):
    ring = [[left, top], [right, top], [right, bottom], [left, bottom], [left, top]]
    properties = {"objectType": "annotation", "classification": name and {"name": name}}
    geometry = {"type": "Polygon", "coordinates": [ring]}
    return {"type": "Feature", "geometry": geometry, "properties": properties}


def write_annotations(path, boxes, *more):
    """Each box is a class, then left, top, right and bottom."""
    path.parent.mkdir(exist_ok=True)
    features = [*(feature(*box) for box in boxes), *more]
    path.write_text(json.dumps({"type": "FeatureCollection", "features": features}))
    return path


def crash(*_):
    """Ends a slide's reader, as a damaged file can."""
    os._exit(139)
