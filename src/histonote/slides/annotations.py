"""Reading annotations from GeoJSON, with the classes that QuPath gives them."""

import gzip
import json
import re
import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from histonote.errors import InputError, unreadable
from histonote.io.storage import bare, file_id
from histonote.io.tables import id_key
from histonote.io.text import decode

GEOJSON_SUFFIXES = (".geojson", ".json", ".geojson.gz", ".json.gz")
MAX_GEOJSON_BYTES = 100 << 20
_EXPORT = "export the annotations as GeoJSON, in level-0 pixels"
_QUPATH_PROPERTIES = {"objectType", "object_type", "isLocked"}
_MAX_COORDINATE = 1e8
_ENDING = re.compile(r"[-_ ](?:mask|label|annotation)s?$", re.IGNORECASE)

Points = NDArray[np.float64]
"""(points, 2): x and y in level-0 pixels."""
Polygon = list[Points]
"""The outer ring, and then the holes."""


@dataclass(frozen=True)
class Annotation:
    """One GeoJSON feature."""

    name: str
    """How messages refer to it, such as "feature 3"."""
    class_name: str
    """Empty if it has no class."""
    polygons: list[Polygon]
    lines: list[Points]
    points: Points
    properties: Mapping[str, Any]

    @property
    def bounds(self) -> tuple[float, float, float, float]:
        """Left, top, right and bottom."""
        corners = np.vstack([self.points, *self.lines, *(rings[0] for rings in self.polygons)])
        (left, top), (right, bottom) = corners.min(axis=0).tolist(), corners.max(axis=0).tolist()
        return left, top, right, bottom

    @property
    def is_detection(self) -> bool:
        """Whether it is one of the objects that QuPath makes by the thousand, and nobody drew."""
        kind = self.properties.get("objectType") or self.properties.get("object_type")
        return kind in ("cell", "detection", "tile")


class Annotations(NamedTuple):
    features: list[Annotation]
    broken: list[InputError]
    """One error for each feature that could not be read."""


def slide_names(file: PurePath, suffixes: Sequence[str] = GEOJSON_SUFFIXES) -> list[str]:
    """The ids of the slides that a file may be named after, the most literal first.

    QuPath's scripts write `a.svs.geojson` and `a-labels.png`, and other tools `a_mask.tif`.
    """
    stem = id_key(file_id(file, suffixes))
    return [stem, bare(stem), bare(_ENDING.sub("", stem))]


def read_annotations(path: Path, offset: tuple[int, int] = (0, 0)) -> Annotations:
    """Read a GeoJSON file, which may be compressed with gzip. See `parse_annotations`."""
    try:
        with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rb") as file:
            content = file.read(MAX_GEOJSON_BYTES + 1)
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise InputError(path, "is damaged or truncated", _EXPORT) from error
    except OSError as error:
        raise unreadable(path, error) from error
    if len(content) > MAX_GEOJSON_BYTES:
        cause = f"is over the limit of {MAX_GEOJSON_BYTES >> 20} MB for annotations"
        raise InputError(path, cause, "export the annotations without their cells")
    if content.startswith(b"PK"):
        raise InputError(path, "is a ZIP archive", "unpack it, and give its folder")
    return parse_annotations(decode(content, path), path, offset)


def parse_annotations(
    geojson: Any, source: Path | str, offset: tuple[int, int] = (0, 0)
) -> Annotations:
    """Return the shapes of a feature collection, a list, a feature or a geometry, or of its text.

    QuPath counts from the corner of the scanned part, and other tools from the slide's. So the
    slide's `offset` is added to the features that have QuPath's properties, and to no others.
    """
    try:
        geojson = json.loads(geojson) if isinstance(geojson, str) else geojson
    except (RecursionError, ValueError) as error:
        raise InputError(source, "is not valid GeoJSON", _EXPORT) from error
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
            if annotation.polygons or annotation.lines or len(annotation.points):
                found.features.append(annotation)
    return found


def _annotation(name: str, feature: Any, offset: tuple[int, int]) -> Annotation:
    properties = feature.get("properties") or {}
    shift = offset if properties.keys() & _QUPATH_PROPERTIES else (0, 0)
    outlines, lines, marks = [], [], []
    for kind, coordinates in _shapes(feature):
        if kind == "Polygon" and coordinates:
            outlines.append([_points(ring) + shift for ring in coordinates])
        elif kind == "Point":
            marks.append(coordinates)
        elif kind == "LineString":
            lines += [_points(coordinates) + shift] if len(coordinates) > 1 else []
        else:
            raise ValueError("no such geometry, or an empty one")
    # A stray click leaves a ring of one or two points, alone or as a part of a good outline.
    polygons = [
        [ring for ring in rings if len(ring) > 2] for rings in outlines if len(rings[0]) > 2
    ]
    if outlines and not polygons:
        raise ValueError("no polygon encloses anything")
    points = _points(marks) + shift
    return Annotation(name, _class_name(properties), polygons, lines, points, properties)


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
