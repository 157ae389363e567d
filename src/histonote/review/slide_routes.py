"""The routes of the viewer. A slide is named by its id, never by a path."""

import csv
import functools
import io
import math
from pathlib import Path
from typing import Annotated

import numpy as np
from fastapi import APIRouter, Query, Response
from PIL import Image

from histonote.cohort import SlideRecord
from histonote.errors import InputError
from histonote.evaluation.tile_scores import Heatmap
from histonote.io.bags import read_header, tile_spacing
from histonote.io.storage import Stamp, read_bytes, stamp
from histonote.review.api import NotFoundError, as_json
from histonote.review.run_folder import RunContents
from histonote.review.session import Session
from histonote.slides.formats.source import MAX_SIDE_PX
from histonote.slides.reader import Slide, open_slide

TILE_PX = 512
_PATCH_PX = 128
JPEG_QUALITY = 85
_TOP_TILES = 12


def slide_of(entry: SlideRecord) -> Slide:
    if not entry.slide:
        raise NotFoundError("This run has no image of this slide.")
    path = entry.slide
    if (current := stamp(path)) is None:
        raise InputError(path, "is not there", "if the slides have moved, give review --slides")
    return _opened(path, current)


@functools.lru_cache(maxsize=4)
def _opened(path: Path, _: Stamp) -> Slide:
    """One that leaves the cache is not closed here, as a thread may still be reading it."""
    return open_slide(path)


def full_zoom(width: int, height: int) -> int:
    """The zoom at which a pixel is the slide's. At zoom 0 the whole slide fits in one tile."""
    return max(0, math.ceil(math.log2(max(width, height) / TILE_PX)))


def tile(slide: Slide, zoom: int, column: int, row: int) -> bytes:
    """A JPEG of the viewer's pyramid. The last of a row or column is cut off with the slide."""
    steps = full_zoom(slide.width, slide.height) - zoom
    side = TILE_PX << max(0, steps)
    x, y = column * side, row * side
    if steps < 0 or zoom < 0 or not (0 <= x < slide.width and 0 <= y < slide.height):
        raise NotFoundError("The slide has no such tile.")
    if zoom == 0:
        return _jpeg(slide.thumbnail(math.ceil(max(slide.width, slide.height) / 2**steps)))
    width, height = min(side, slide.width - x), min(side, slide.height - y)
    size = (math.ceil(width / 2**steps), math.ceil(height / 2**steps))
    return _jpeg(slide.read(x, y, width, height, size))


def patch(slide: Slide, x: int, y: int, width: int, height: int) -> bytes:
    return _jpeg(slide.read(x, y, width, height, (_PATCH_PX, _PATCH_PX)))


def _jpeg(image: Image.Image) -> bytes:
    file = io.BytesIO()
    image.save(file, "JPEG", quality=JPEG_QUALITY)
    return file.getvalue()


def describe(run: RunContents, entry: SlideRecord, with_scores: bool) -> dict[str, object]:
    """What the viewer can show: the slide, or else the outline of its tiles, or else nothing."""
    found: dict[str, object] = {"has_pixels": False, "trouble": None, "tile_px": TILE_PX}
    size, mpp = None, _recorded(entry, "slide_mpp")
    try:
        if entry.slide:
            slide = slide_of(entry)
            size, found["has_pixels"] = (slide.width, slide.height), True
            mpp = mpp or slide.mpp
    except InputError as error:
        found["trouble"] = str(error)
    try:
        heat = heatmap(run, entry) if size is None and with_scores else None
    except InputError:  # the page hears of it when it asks for the scores
        heat = None
    if heat is not None and heat.coords is not None:
        size = tuple((heat.coords.max(axis=0) + heat.tile_size).tolist())
    if size is not None:
        found |= {"width": size[0], "height": size[1], "full_zoom": full_zoom(*size)}
    return found | {"mpp": mpp and mpp[0]}


def heatmap(run: RunContents, entry: SlideRecord) -> Heatmap | None:
    path = run.folder.tiles / f"{entry.slide_id}.csv"
    if (current := stamp(path)) is None:
        return None
    size = _recorded(entry, "tile_size_level0")
    return _read_scores(path, current, size)


def scores_view(heat: Heatmap, label: str) -> dict[str, object]:
    scores, limit = heat.column(label).tolist(), heat.colour_limit(label)
    view: dict[str, object] = {"scores": scores, "limit": limit}
    if heat.coords is not None:
        view |= dict(zip("xy", heat.coords.T.tolist(), strict=True), size=heat.tile_size)
    return view | {"top": heat.top_tiles(label, _TOP_TILES)}


def _recorded(entry: SlideRecord, detail: str) -> tuple[float, float] | None:
    """What the bag records of its scale. A bare tensor records nothing, and would load torch."""
    try:
        bag = entry.bag if entry.bag and entry.bag.suffix.lower() in (".h5", ".hdf5") else None
        pair = read_header(bag).pair(detail) if bag else None
    except InputError:  # the slide's own pixel size and the tiles' spacing stand in
        return None
    return pair if pair and min(pair) > 0 else None


@functools.lru_cache(maxsize=4)
def _read_scores(path: Path, _: Stamp, size: tuple[float, float] | None) -> Heatmap:
    """NumPy reads the numbers: a slide can have 100,000 tiles, and a person is waiting."""
    try:
        header, *lines = read_bytes(path).decode("utf-8-sig").strip().splitlines()
        columns = next(csv.reader([header]))
        places = columns[: 1 if columns[0] == "row" else 2]
        if not lines or places not in (["row"], ["x", "y"]):
            raise ValueError
        table = np.loadtxt(lines, delimiter=",", ndmin=2)
        if table.shape[1] != len(columns) or not np.isfinite(table).all():
            raise ValueError
    except (ValueError, csv.Error) as error:
        raise InputError(path, "is no table of tile scores", "run `histonote run` again") from error
    if places == ["row"]:
        return Heatmap(tuple(columns[1:]), table[:, 1:], "contribution", None, None)
    coords = table[:, :2].astype(np.int64)
    size = size or tile_spacing(coords)
    return Heatmap(tuple(columns[2:]), table[:, 2:], "contribution", coords if size else None, size)


_Position = Annotated[int, Query(ge=-MAX_SIDE_PX, le=MAX_SIDE_PX)]
_Side = Annotated[int, Query(ge=1, le=2**16)]


def slide_routes(session: Session) -> APIRouter:
    routes = APIRouter()

    def opened(slide_id: str) -> Slide:
        return slide_of(session.slide(slide_id))

    @routes.get("/api/slide/tile")
    def tile_route(slide: str, z: Annotated[int, Query(ge=0)], x: int, y: int) -> Response:
        return Response(tile(opened(slide), z, x, y), media_type="image/jpeg")

    @routes.get("/api/slide/patch")
    def patch_route(
        slide: str, x: _Position, y: _Position, width: _Side, height: _Side
    ) -> Response:
        return Response(patch(opened(slide), x, y, width, height), media_type="image/jpeg")

    @routes.get("/api/slide")
    def describe_route(slide: str) -> Response:
        return as_json(describe(session.run, session.slide(slide), with_scores=not session.blind))

    @routes.get("/api/slide/heatmap")
    def heatmap_route(slide: str, label: str) -> Response:
        record = session.slide(slide)
        session.reveal(record.slide_id)
        heat = heatmap(session.run, record)
        return as_json(scores_view(heat, label) if heat and label in heat.labels else None)

    return routes
