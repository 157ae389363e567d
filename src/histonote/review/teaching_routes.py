"""The routes that explore the tissue and teach its classes. Positions are level-0 pixels."""

import io
import zipfile
from collections.abc import Iterable
from pathlib import PurePath
from typing import Annotated, Any

import numpy as np
import shapely
from fastapi import APIRouter, Query, Response
from pydantic import BaseModel, Field

from histonote.errors import Failures, InputError
from histonote.regions.areas import pattern_classes
from histonote.regions.marks import (
    MAX_CLASSES,
    UNKNOWN,
    Mark,
    as_geojson,
    colours,
    is_ignored,
    marks_from,
    outline,
    tiles_in,
)
from histonote.regions.tiles import SlideTiles
from histonote.review.api import Json, Name, Signed, as_json, attachment
from histonote.review.mark_store import ClassChange, NewMark, store, undo
from histonote.review.measure_routes import measurement
from histonote.review.workbench import Lesson, Workbench
from histonote.slides.annotations import parse_annotations, slide_names

_SHEET_TILES, _OFFERED_TILES = 16, 16
_Position = Annotated[float, Field(ge=-1e8, le=1e8)]
_Clusters = Annotated[int, Query(ge=2, le=12)]


class Stroke(BaseModel):
    slide: str
    points: list[tuple[_Position, _Position]] = Field(min_length=1, fail_fast=True)
    """One point marks its tile, and three or more are an outline."""


class Marking(BaseModel):
    author: Name
    name: Name | None
    """The class, which is made if it is new. None erases."""
    strokes: list[Stroke] = Field(min_length=1, fail_fast=True)


class Naming(BaseModel):
    author: Name
    old: Name | None = None
    new: list[Name] = Field([], max_length=MAX_CLASSES)
    """Classes to add; or, with `old`, its new name, or none to remove it."""


class Imported(BaseModel):
    author: Name
    file: str = Field(max_length=255)
    """Its name, which says whose annotations these are."""
    geojson: Any
    """Parsed, or as its text: QuPath writes NaN, which a browser cannot parse."""


def exploring_routes(bench: Workbench) -> APIRouter:
    routes = APIRouter()

    @routes.get("/api/clusters")
    def clusters(count: _Clusters = 8) -> Response:
        sheets = bench.atlas()[0].sheets(count, _SHEET_TILES)
        palette = colours(map(str, range(count)))
        return as_json(
            [
                each._asdict()
                | {"colour": palette[str(at)], "tiles": [t._asdict() for t in each.tiles]}
                for at, each in enumerate(sheets)
            ]
        )

    @routes.get("/api/clusters/slide")
    def clusters_of_slide(slide: str, count: _Clusters = 8) -> Response:
        atlas, _, origin = bench.atlas()
        tiles = bench.tiles(slide, origin)
        return as_json(_grid(tiles) | {"classes": atlas.clusters_of(tiles, count).tolist()})

    @routes.get("/api/regions/slide")
    def overlay(slide: str) -> Response:
        lesson, name = bench.lesson(), bench.session.slide(slide).slide_id
        view = _grid(bench.tiles(name)) | {
            "marks": [
                {"name": mark.class_name, "geometry": mark.shape.__geo_interface__}
                for mark in lesson.marks.by_slide.get(name, ())
            ]
        }
        if lesson.model:
            classes = bench.classify(lesson, name).classes.tolist()
            view |= {"names": lesson.model.names, "classes": classes}
            view |= measurement(bench, lesson, [name])
        return as_json(view | {"revision": lesson.marks.revision})

    @routes.get("/api/regions/unsure")
    def unsure() -> Response:
        offered = bench.least_sure(bench.lesson(), _OFFERED_TILES)
        return as_json([place._asdict() | {"name": name} for place, name in offered])

    @routes.get("/api/similar")
    def similar(slide: str, x: int, y: int) -> Response:
        return as_json(bench.similar(bench.session.slide(slide).slide_id, x, y, _OFFERED_TILES))

    return routes


def teaching_routes(bench: Workbench) -> APIRouter:
    routes, root = APIRouter(), bench.session.folder.root

    @routes.get("/api/regions")
    def state() -> Response:
        return as_json(_state(bench.lesson()))

    @routes.post("/api/regions/mark")
    def mark(body: Marking) -> Response:
        known = bench.lesson().marks
        name = body.name and _class_names([body.name], known.classes)[body.name]
        marks = [_new_mark(bench, name, stroke) for stroke in body.strokes]
        if any(Mark(name or "", m.shape) not in known.by_slide.get(m.slide_id, ()) for m in marks):
            store(root, body.author, marks)
        return state()

    @routes.post("/api/regions/classes")
    def name_classes(body: Naming) -> Response:
        others = [name for name in bench.lesson().marks.classes if name != body.old]
        names = list(_class_names(body.new, others).values())
        if body.old:
            store(root, body.author, changes=[ClassChange(body.old, names[0] if names else None)])
        elif changes := [ClassChange(None, name) for name in names if name not in others]:
            store(root, body.author, changes=changes)
        return state()

    @routes.post("/api/regions/undo")
    def undo_route(body: Signed) -> Response:
        undo(root, body.author, body.revision)
        return state()

    return routes


def qupath_routes(bench: Workbench) -> APIRouter:
    routes, root = APIRouter(), bench.session.folder.root

    @routes.post("/api/regions/import")
    def import_route(body: Imported) -> Response:
        names_of_file, slides = slide_names(PurePath(body.file)), bench.session.run.slides
        if (slide := next((name for name in names_of_file if name in slides), None)) is None:
            raise InputError(body.file, "no slide has its name", "name it after its slide")
        tiles, failures = bench.tiles(slide), Failures()
        annotations = parse_annotations(body.geojson, body.file, tiles.offset)
        found = marks_from(annotations, body.file, tiles, failures)
        taught = [each.class_name for each in found if not is_ignored(each.class_name)]
        names = _class_names(taught, bench.lesson().marks.classes)
        content = _content(bench, slide)
        if marks := [NewMark(slide, content, names.get(name), shape) for name, shape in found]:
            store(root, body.author, marks)
        return as_json({"imported": len(taught), "problems": list(map(str, failures))})

    @routes.get("/export/annotations.zip")
    def export() -> Response:
        marks, file = bench.lesson().marks, io.BytesIO()
        with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, own in marks.by_slide.items():
                text = as_geojson(
                    own, colours(marks.classes), bench.offset(name), "histonote review"
                )
                archive.writestr(f"{name}.geojson", text)
        return Response(file.getvalue(), 200, attachment("annotations.zip"), "application/zip")

    return routes


def _grid(tiles: SlideTiles) -> Json:
    return dict(zip("xy", tiles.coords.T.tolist(), strict=True), size=tiles.step)


def _state(lesson: Lesson) -> Json:
    marks, scheme = lesson.marks, lesson.run.record.scheme
    palette = colours(marks.classes)
    counts = {
        name: [len(e[name]) for e in lesson.examples.values() if name in e]
        for name in marks.classes
    }
    return {
        "revision": marks.revision,
        "classes": [
            {"name": name, "colour": palette[name], "tiles": sum(each), "slides": len(each)}
            for name, each in counts.items()
        ],
        "unknown": {"name": UNKNOWN, "colour": palette[UNKNOWN]},
        "patterns": list(pattern_classes(marks.classes, scheme)),
        "learned": lesson.model is not None,
        "last": marks.last,
        "orphans": marks.orphans,
    }


def _class_names(names: Iterable[str], existing: Iterable[str]) -> dict[str, str]:
    """Each name as it is stored: as a class that differs from it only in case, if there is one."""
    spellings = {name.casefold(): name for name in existing}
    found = {name: spellings.setdefault(name.casefold(), name) for name in names}
    if any(is_ignored(name) or not name.isprintable() for name in found):
        cause = f"a class cannot be called {UNKNOWN}, end in * or hold control characters"
        raise InputError("class", cause, "choose another name")
    if len(spellings) > MAX_CLASSES:
        raise InputError("class", f"there can be {MAX_CLASSES} classes", "remove or merge some")
    return found


def _new_mark(bench: Workbench, name: str | None, stroke: Stroke) -> NewMark:
    slide = bench.session.slide(stroke.slide).slide_id
    tiles = bench.tiles(slide)
    shape = outline([[np.array(stroke.points)]]) if len(stroke.points) > 2 else None
    if not shape and (tile := tiles.tile_at(*stroke.points[0])) is not None:
        shape = shapely.box(*tiles.coords[tile], *(tiles.coords[tile] + tiles.step))
    if not shape or (name and not len(tiles_in(shape, tiles))):
        raise InputError(slide, "there is no tile of tissue there", "point at the tissue")
    return NewMark(slide, _content(bench, slide), name, shape)


def _content(bench: Workbench, slide_id: str) -> str | None:
    """Another tool's bag does not identify its slide, as a new encoder would change it."""
    is_ours = bench.tiles(slide_id).origin.extraction
    return bench.session.finder.content(slide_id) if is_ours else None
