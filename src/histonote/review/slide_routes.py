"""The routes of the viewer. A slide is named by its id, never by a path."""

from typing import Annotated

from fastapi import APIRouter, Query, Response

from histonote.review import imagery
from histonote.review.desk import Desk
from histonote.review.replies import as_json
from histonote.slides.formats.source import MAX_SIDE_PX
from histonote.slides.reader import Slide

_Position = Annotated[int, Query(ge=-MAX_SIDE_PX, le=MAX_SIDE_PX)]
_Side = Annotated[int, Query(ge=1, le=2**16)]


def slide_routes(desk: Desk) -> APIRouter:
    routes = APIRouter()

    def opened(slide_id: str) -> Slide:
        return imagery.slide_of(desk.run, desk.entry(slide_id))

    @routes.get("/api/slide/tile")
    def tile(slide: str, z: Annotated[int, Query(ge=0)], x: int, y: int) -> Response:
        return Response(imagery.tile(opened(slide), z, x, y), media_type="image/jpeg")

    @routes.get("/api/slide/patch")
    def patch(slide: str, x: _Position, y: _Position, width: _Side, height: _Side) -> Response:
        return Response(imagery.patch(opened(slide), x, y, width, height), media_type="image/jpeg")

    @routes.get("/api/slide")
    def describe(slide: str) -> Response:
        return as_json(imagery.describe(desk.run, desk.entry(slide), with_scores=not desk.blind))

    @routes.get("/api/slide/heatmap")
    def heatmap(slide: str, label: str) -> Response:
        heat = imagery.heatmap(desk.run, desk.reveal(slide))
        return as_json(imagery.scores_view(heat, label) if heat and label in heat.labels else None)

    return routes
