"""Marks on a slide: the tiles that they cover, and their GeoJSON for QuPath.

A mark is a shape with a class. It knows nothing of tiles, so it holds for any encoder.
"""

import json
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np
import shapely
from numpy.typing import NDArray

from histonote.errors import Failures, InputError
from histonote.regions.tiles import Floats, SlideTiles
from histonote.slides.annotations import Annotation, Annotations

_Item = TypeVar("_Item", bound=np.generic)

UNKNOWN = "unknown"
"""The class of tissue that is unlike every example."""
MAX_CLASSES = 30
MAX_CLASS_CHARS = 100
_MAX_EXAMPLES = 500
"""Of one class on one slide."""
# They stay apart when laid over H&E's pink and purple. The first three are Okabe and Ito's.
_COLOURS = (
    *("#e69f00", "#0072b2", "#009e73", "#d7191c", "#00e5ff", "#8fd744"),
    *("#1b1464", "#fff200", "#7f4f24", "#ff4fd8", "#004d40", "#9ecae1"),
)
_UNKNOWN_COLOUR = "#7d8590"


class Mark(NamedTuple):
    class_name: str
    shape: shapely.Geometry
    """Polygons, in whole level-0 pixels."""


def colours(classes: Iterable[str]) -> dict[str, str]:
    """A colour such as "#0072b2" for each class, and for `UNKNOWN`."""
    found = {name: _COLOURS[at % len(_COLOURS)] for at, name in enumerate(classes)}
    return found | {UNKNOWN: _UNKNOWN_COLOUR}


def is_ignored(class_name: str) -> bool:
    """QuPath leaves out the classes that end in a star, such as "Ignore*"."""
    return class_name.endswith("*") or class_name.casefold() == UNKNOWN


def outline(polygons: Iterable[Sequence[NDArray[np.float64]]]) -> shapely.Geometry:
    """One valid shape from rings that may cross themselves, as a hand draws them."""
    parts = [shapely.make_valid(shapely.Polygon(outer, holes)) for outer, *holes in polygons]
    areas = shapely.get_parts(shapely.get_parts(parts))
    return shapely.union_all(areas[shapely.area(areas) > 0], grid_size=1)


def marks_from(
    annotations: Annotations, source: Path | str, tiles: SlideTiles, failures: Failures
) -> list[Mark]:
    """The usable annotations. Each of the others is named in `failures`.

    Detected cells lie inside what a person drew, and would overrule it, being smaller. So they
    count only in a file that has nothing else to learn from.
    """
    for error in annotations.broken:
        failures.add(error)
    marks, features = [], annotations.features
    is_drawn = any(
        each.class_name and not is_ignored(each.class_name) and not each.is_detection
        for each in features
    )
    for annotation in features:
        is_ruler = annotation.lines and not annotation.class_name
        if is_ruler or (annotation.is_detection and (is_drawn or not annotation.class_name)):
            continue
        shapes = _shapes(annotation, min(tiles.step))
        if problem := _problem(annotation, shapes, tiles):
            failures.add(InputError(source, f"{annotation.name} {problem[0]}", problem[1]))
        else:
            marks += [Mark(" ".join(annotation.class_name.split()), shape) for shape in shapes]
    return marks


def _shapes(annotation: Annotation, tile_px: int) -> list[shapely.Geometry]:
    """A point becomes a square of two pixels, and a line a band that is one tile wide."""
    squares = [shapely.box(x - 1, y - 1, x + 1, y + 1) for x, y in annotation.points.round()]
    lines = shapely.MultiLineString(annotation.lines)
    band = shapely.set_precision(lines.buffer(tile_px / 2 + 1, cap_style="flat"), 1)
    return [shape for shape in (outline(annotation.polygons), band, *squares) if not shape.is_empty]


def _problem(
    annotation: Annotation, shapes: Sequence[shapely.Geometry], tiles: SlideTiles
) -> tuple[str, str] | None:
    left, top, right, bottom = annotation.bounds
    width, height = tiles.slide_size or (np.inf, np.inf)
    if not annotation.class_name:
        return "has no class", "classify it in QuPath"
    if (
        len(annotation.class_name) > MAX_CLASS_CHARS
        or not "".join(annotation.class_name.split()).isprintable()
    ):
        return "has a class that is too long, or holds control characters", "rename the class"
    if not shapes:
        return "encloses nothing", "draw it again"
    if right <= 0 or bottom <= 0 or left >= width or top >= height:
        return "lies outside its slide", "check that the file is this slide's, in level-0 pixels"
    if not is_ignored(annotation.class_name) and not any(len(tiles_in(s, tiles)) for s in shapes):
        return "covers no tile of tissue", "draw it on the tissue"
    return None


def tiles_in(shape: shapely.Geometry, tiles: SlideTiles) -> NDArray[np.intp]:
    """The tiles whose centres lie in the shape. A smaller shape marks the tile that it is on."""
    left, top, right, bottom = shape.bounds
    x, y = tiles.centres.T
    near = np.flatnonzero((x > left) & (x < right) & (y > top) & (y < bottom))
    inside: NDArray[np.intp] = near[shapely.contains_xy(shape, x[near], y[near])]
    if len(inside):
        return inside
    tile = tiles.tile_at(*shape.point_on_surface().coords[0])
    return np.array([] if tile is None else [tile], np.intp)


def marked_tiles(marks: Sequence[Mark], tiles: SlideTiles) -> NDArray[np.intp]:
    """For each tile, the position of its mark in `marks`, or -1. The smaller of two marks wins."""
    owners = np.full(len(tiles.coords), -1)
    for at in sorted(range(len(marks)), key=lambda at: -marks[at].shape.area):
        owners[tiles_in(marks[at].shape, tiles)] = at
    return owners


def examples_of(marks: Sequence[Mark], tiles: SlideTiles) -> dict[str, Floats]:
    """The features of the marked tiles, by class."""
    owners, rows = marked_tiles(marks, tiles), dict[str, list[NDArray[np.integer]]]()
    for at, mark in enumerate(marks):
        if not is_ignored(mark.class_name) and len(own := np.flatnonzero(owners == at)):
            # Rows that only stand for the marked tiles count if the mark has no better ones.
            encoded = own[tiles.encoded[own]]
            rows.setdefault(mark.class_name, []).append(
                tiles.rows[encoded if len(encoded) else own]
            )
    return {
        name: tiles.features[evenly(np.unique(np.concatenate(found)), _MAX_EXAMPLES)]
        for name, found in rows.items()
    }


def evenly(items: NDArray[_Item], count: int) -> NDArray[_Item]:
    """At most `count` of the items, spread evenly over them."""
    return items[np.linspace(0, len(items) - 1, min(count, len(items))).round().astype(np.intp)]


def as_geojson(
    marks: Iterable[Mark], palette: Mapping[str, str], offset: tuple[int, int], generator: str
) -> str:
    """QuPath annotations, whose positions count from `offset`. `generator` names the command."""
    features = []
    for class_name, shape in marks:
        colour = list(bytes.fromhex(palette.get(class_name, _UNKNOWN_COLOUR)[1:]))
        feature = {
            "type": "Feature",
            "geometry": shapely.transform(shape, lambda points: points - offset).__geo_interface__,
            "properties": {
                "objectType": "annotation",
                "classification": {"name": class_name, "color": colour},
            },
        }
        features.append(json.dumps(feature))
    head = f'{{"type": "FeatureCollection", "generator": "{generator}", "features": [\n'
    return head + ",\n".join(features) + "\n]}\n"


def regions_of(names: Sequence[str], classes: NDArray[np.intp], tiles: SlideTiles) -> list[Mark]:
    """One shape for all the tiles of each class. `classes` has a position in `names` a tile."""
    # A grid whose step is no whole number leaves gaps of one pixel, which the extra pixel closes.
    squares = shapely.box(*tiles.coords.T, *(tiles.coords + tiles.step + 1).T)
    found = []
    for at in np.unique(classes):
        joined = shapely.union_all(squares[classes == at]).simplify(0)
        # Intersecting the shape with itself, shifted, takes that pixel off again.
        for shift in ((1, 0), (0, 1)):
            joined = joined.intersection(shapely.transform(joined, lambda xy, by=shift: xy - by))
        parts = shapely.get_parts(joined.simplify(0))
        found.append(Mark(names[at], shapely.MultiPolygon(parts[shapely.area(parts) > 0].tolist())))
    return found
