"""The routes of the gallery and the viewer. A slide is named by its id, never by a path."""

import contextlib
import csv
import functools
import math
from pathlib import Path
from typing import Annotated

import numpy as np
from fastapi import APIRouter, Query, Response
from pydantic import BaseModel, Field

from histonote.cohort import SlideRecord
from histonote.errors import InputError
from histonote.evaluation.tile_scores import Heatmap
from histonote.io.bags import read_header, tile_spacing
from histonote.io.storage import Stamp, read_bytes, stamp
from histonote.io.tables import id_key, parse_number
from histonote.review import pixels
from histonote.review.api import Json, NotFoundError, as_json, page_of
from histonote.review.pixels import TILE_PX, full_zoom
from histonote.review.run_folder import RunContents, has_failed
from histonote.review.workbench import Workbench, has_tiles
from histonote.review.worklist import MAX_SEARCH_CHARS
from histonote.slides.formats.source import MAX_SIDE_PX

_TOP_TILES = 12
_QUALITY = ("tiles", "tissue_mm2", "blur_share", "ink_share")
_NOTICED_SHARE = 0.1
"""The gallery points out a slide of which this much is blurred or under ink."""


def _file(slide: SlideRecord) -> Path:
    if not slide.slide:
        raise NotFoundError("There is no image of this slide.")
    if stamp(slide.slide) is None:
        remedy = "if the slides have moved, give review --slides"
        raise InputError(slide.slide, "is not there", remedy)
    return slide.slide


@functools.lru_cache(maxsize=1024)
def _thumbnail(path: Path, _: Stamp) -> bytes:
    return pixels.read(path, pixels.thumbnail)


def _card(run: RunContents, slide: SlideRecord) -> Json:
    """A slide in the gallery, with the quality that its extraction recorded."""
    cells = run.quality.get(slide.slide_id, {})
    numbers = {name: parse_number(cells.get(name, "")) for name in _QUALITY}
    return {
        "slide_id": slide.slide_id,
        "patient_id": slide.patient_id,
        "status": slide.status,
        "message": slide.message.removeprefix(f"{slide.slide}: "),
        "has_pixels": slide.slide is not None,
        "has_bag": slide.bag is not None,
        "stain": cells.get("stain", ""),
        "concerns": _concerns(run, slide),
        **{name: None if math.isnan(value) else value for name, value in numbers.items()},
    }


def _concerns(run: RunContents, slide: SlideRecord) -> list[str]:
    cells = run.quality.get(slide.slide_id, {})
    found = {
        "failed": has_failed(slide),
        "partial": slide.status == "partial",
        "stain": cells.get("stain") == "other",
        "blur": parse_number(cells.get("blur_share", "")) >= _NOTICED_SHARE,
        "ink": parse_number(cells.get("ink_share", "")) >= _NOTICED_SHARE,
    }
    return [name for name, holds in found.items() if holds]


def describe(bench: Workbench, slide: SlideRecord) -> Json:
    """What the viewer can show: the slide, or else the outline of its tiles, or else nothing."""
    found: dict[str, object] = {"has_pixels": False, "trouble": None, "tile_px": TILE_PX}
    size, mpp = None, _recorded(slide, "slide_mpp")
    try:
        if slide.slide:
            opened = pixels.opened(_file(slide))
            size, found["has_pixels"] = (opened.width, opened.height), True
            mpp = mpp or opened.mpp
    except InputError as error:
        found["trouble"] = str(error)
    try:
        heat = (
            heatmap(bench.session.run, slide) if size is None and not bench.session.blind else None
        )
    except InputError:  # the page hears of it when it asks for the scores
        heat = None
    if heat is not None and heat.coords is not None:
        size = tuple((heat.coords.max(axis=0) + heat.tile_size).tolist())
    if size is None and has_tiles(slide):
        with contextlib.suppress(InputError):
            tiles = bench.tiles(slide.slide_id)
            size = tuple((tiles.coords.max(axis=0) + tiles.size).tolist())
    if size is not None:
        found |= {"width": size[0], "height": size[1], "full_zoom": full_zoom(*size)}
    return (
        _card(bench.session.run, slide)
        | found
        | {"mpp": mpp and mpp[0], "has_tiles": has_tiles(slide)}
    )


def heatmap(run: RunContents, slide: SlideRecord) -> Heatmap | None:
    path = run.tiles / f"{slide.slide_id}.csv"
    if (current := stamp(path)) is None:
        return None
    size = _recorded(slide, "tile_size_level0")
    return _read_scores(path, current, size)


def scores_view(heat: Heatmap, label: str) -> dict[str, object]:
    scores, limit = heat.column(label).tolist(), heat.colour_limit(label)
    view: dict[str, object] = {"scores": scores, "limit": limit}
    if heat.coords is not None:
        view |= dict(zip("xy", heat.coords.T.tolist(), strict=True), size=heat.tile_size)
    return view | {"top": heat.top_tiles(label, _TOP_TILES)}


def _recorded(slide: SlideRecord, detail: str) -> tuple[float, float] | None:
    """What the bag records of its scale. A bare tensor records nothing, and would load torch."""
    try:
        bag = slide.bag if slide.bag and slide.bag.suffix.lower() in (".h5", ".hdf5") else None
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


class Gallery(BaseModel):
    search: str = Field("", max_length=MAX_SEARCH_CHARS)
    concerns: bool = False
    """Only the slides that failed or may be of poor quality."""
    page: int = Field(0, ge=0)


def slide_routes(bench: Workbench) -> APIRouter:
    routes, session = APIRouter(), bench.session

    def selected(query: Gallery) -> tuple[list[SlideRecord], dict[str, int]]:
        run, words = session.run, id_key(query.search).casefold().split()
        texts = (
            (each, f"{name} {each.patient_id}".casefold()) for name, each in run.slides.items()
        )
        slides = [slide for slide, text in texts if all(word in text for word in words)]
        doubtful = [slide for slide in slides if _concerns(run, slide)]
        counts = {"all": len(slides), "concerns": len(doubtful)}
        return doubtful if query.concerns else slides, counts

    @routes.get("/api/gallery/ids")
    def gallery_ids(query: Annotated[Gallery, Query()]) -> Response:
        return as_json([slide.slide_id for slide in selected(query)[0]])

    @routes.get("/api/gallery")
    def gallery(query: Annotated[Gallery, Query()]) -> Response:
        run, (chosen, counts) = session.run, selected(query)
        part, paging = page_of(len(chosen), query.page)
        rows = [_card(run, slide) for slide in chosen[part]]
        return as_json({"rows": rows, "counts": counts, **paging})

    @routes.get("/api/slide/thumbnail")
    def thumbnail_route(slide: str) -> Response:
        path = _file(session.slide(slide))
        return Response(_thumbnail(path, stamp(path)), media_type="image/jpeg")

    @routes.get("/api/slide/tile")
    def tile_route(slide: str, z: Annotated[int, Query(ge=0)], x: int, y: int) -> Response:
        if (picture := pixels.read(_file(session.slide(slide)), pixels.tile, z, x, y)) is None:
            raise NotFoundError("The slide has no such tile.")
        return Response(picture, media_type="image/jpeg")

    @routes.get("/api/slide/patch")
    def patch_route(
        slide: str,
        x: _Position,
        y: _Position,
        width: _Side,
        height: _Side,
        size: Annotated[int, Query(ge=1, le=TILE_PX)] = 128,
    ) -> Response:
        picture = pixels.read(_file(session.slide(slide)), pixels.patch, x, y, width, height, size)
        return Response(picture, media_type="image/jpeg")

    @routes.get("/api/slide")
    def describe_route(slide: str) -> Response:
        return as_json(describe(bench, session.slide(slide)))

    @routes.get("/api/slide/heatmap")
    def heatmap_route(slide: str, label: str) -> Response:
        record = session.slide(slide)
        session.reveal(record.slide_id)
        heat = heatmap(session.run, record)
        return as_json(scores_view(heat, label) if heat and label in heat.labels else None)

    return routes
