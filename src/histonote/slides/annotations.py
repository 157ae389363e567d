"""Reading annotations from GeoJSON, with the classes that QuPath gives them."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from histonote.errors import InputError
from histonote.io.storage import read_bytes
from histonote.io.text import decode

MAX_GEOJSON_BYTES = 100 << 20
_EXPORT = "export the annotations as GeoJSON, in level-0 pixels"
_QUPATH_PROPERTIES = {"objectType", "object_type", "isLocked"}
_MAX_COORDINATE = 1e8

Points = NDArray[np.float64]
"""(points, 2): x and y in level-0 pixels."""
Polygon = list[Points]
"""The outer ring, and then the holes."""


@dataclass(frozen=True)
class Annotation:
    """One GeoJSON feature. Lines enclose nothing and mark nothing, so they are left out."""

    name: str
    """How messages refer to it, such as "feature 3"."""
    class_name: str
    """Empty if it has no class."""
    polygons: list[Polygon]
    points: Points
    properties: Mapping[str, Any]

    @property
    def bounds(self) -> tuple[float, float, float, float]:
        """Left, top, right and bottom."""
        corners = np.vstack([self.points, *(rings[0] for rings in self.polygons)])
        (left, top), (right, bottom) = corners.min(axis=0).tolist(), corners.max(axis=0).tolist()
        return left, top, right, bottom

    def contains(self, points: NDArray[Any]) -> NDArray[np.bool_]:
        """Return which of the (n, 2) `points` lie in one of the polygons and not in its holes."""
        inside = np.zeros(len(points), bool)
        for outer, *holes in self.polygons:
            is_near = (points >= outer.min(axis=0)) & (points <= outer.max(axis=0))
            near = np.flatnonzero(is_near.all(axis=1))
            near = near[_in_ring(outer, points[near])]
            for hole in holes:
                near = near[~_in_ring(hole, points[near])]
            inside[near] = True
        return inside


class Annotations(NamedTuple):
    features: list[Annotation]
    broken: list[InputError]
    """One error for each feature that could not be read."""


def read_annotations(path: Path, offset: tuple[int, int] = (0, 0)) -> Annotations:
    """Read a GeoJSON file. See `parse_annotations`."""
    if path.is_file() and path.stat().st_size > MAX_GEOJSON_BYTES:
        cause = f"is over the limit of {MAX_GEOJSON_BYTES >> 20} MB for annotations"
        raise InputError(path, cause, "export the annotations without their cells")
    try:
        geojson = json.loads(decode(read_bytes(path), path))
    except (RecursionError, ValueError) as error:
        raise InputError(path, "is not valid GeoJSON", _EXPORT) from error
    return parse_annotations(geojson, path, offset)


def parse_annotations(
    geojson: Any, source: Path | str, offset: tuple[int, int] = (0, 0)
) -> Annotations:
    """Return the polygons and points of a feature collection, a list, a feature or a geometry.

    QuPath counts from the corner of the scanned part, and other tools from the slide's. So the
    slide's `offset` is added to the features that have QuPath's properties, and to no others.
    """
    if isinstance(geojson, dict) and "type" in geojson:
        geojson = geojson.get("features", [geojson])
    if not isinstance(geojson, list):
        raise InputError(source, "is not valid GeoJSON", _EXPORT)
    found = Annotations([], [])
    for number, feature in enumerate(geojson, 1):
        name = f"feature {number}"
        try:
            annotation = _annotation(name, feature, offset)
        except (AttributeError, KeyError, OverflowError, RecursionError, TypeError, ValueError):
            found.broken.append(InputError(source, f"{name} is not a valid shape", "draw it again"))
        else:
            if annotation.polygons or len(annotation.points):
                found.features.append(annotation)
    return found


def _annotation(name: str, feature: Any, offset: tuple[int, int]) -> Annotation:
    properties = feature.get("properties") or {}
    shift = offset if properties.keys() & _QUPATH_PROPERTIES else (0, 0)
    outlines, marks = [], []
    for kind, coordinates in _shapes(feature):
        if kind == "Polygon" and coordinates:
            outlines.append([_points(ring) + shift for ring in coordinates])
        elif kind == "Point":
            marks.append(coordinates)
        elif kind != "LineString":
            raise ValueError("no such geometry, or an empty one")
    # A stray click leaves a ring of one or two points, alone or as a part of a good outline.
    polygons = [
        [ring for ring in rings if len(ring) > 2] for rings in outlines if len(rings[0]) > 2
    ]
    if outlines and not polygons:
        raise ValueError("no polygon encloses anything")
    return Annotation(name, _class_name(properties), polygons, _points(marks) + shift, properties)


def _shapes(node: Any) -> Iterator[tuple[str, Any]]:
    """Yield the type and coordinates of each simple geometry in `node`."""
    kind = node["type"]
    if kind == "Feature":
        yield from _shapes(node["geometry"]) if node["geometry"] else ()
    elif kind == "GeometryCollection":
        for part in node["geometries"]:
            yield from _shapes(part)
    elif kind.startswith("Multi"):
        yield from ((kind.removeprefix("Multi"), part) for part in node["coordinates"])
    else:
        yield kind, node["coordinates"]


def _points(coordinates: Any) -> Points:
    points = np.array([(x, y) for x, y, *_ in coordinates], float).reshape(-1, 2)
    if not (np.abs(points) < _MAX_COORDINATE).all():
        raise ValueError("a coordinate is no position on a slide")
    return points


def _class_name(properties: Mapping[str, Any]) -> str:
    """QuPath writes a derived class, such as "Tumor: Positive", as a list under `names`."""
    named = properties.get("classification") or ""
    if isinstance(named, dict):
        named = named.get("name") or ": ".join(named.get("names", ()))
    return str(named).strip()


def _in_ring(ring: Points, points: NDArray[Any]) -> NDArray[np.bool_]:
    """The even-odd rule: a ray from a point inside crosses the ring an odd number of times."""
    inside, (x, y) = np.zeros(len(points), bool), points.T
    for (x0, y0), (x1, y1) in zip(ring.tolist(), np.roll(ring, 1, axis=0).tolist(), strict=True):
        if y0 != y1:
            inside ^= ((y0 > y) != (y1 > y)) & (x < x0 + (y - y0) * (x1 - x0) / (y1 - y0))
    return inside
