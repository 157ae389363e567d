"""The routes that measure the taught classes, and turn a measurement into corrections."""

import contextlib
from collections.abc import Sequence
from typing import Annotated, Literal

from fastapi import APIRouter, Query, Response

from histonote.cohorts.corrections import correct, history, review_of, revision_of
from histonote.cohorts.corrections_db import StaleError
from histonote.errors import InputError
from histonote.regions import areas as measuring
from histonote.regions.areas import Areas, growth_patterns
from histonote.review.api import Json, NotFoundError, Signed, as_csv, as_json, page_of
from histonote.review.case_routes import reading_of
from histonote.review.workbench import Lesson, Workbench, has_tiles
from histonote.scheme import Label

Level = Literal["slide", "patient"]


class Acceptance(Signed):
    marks_revision: int
    """The state of the marks that gave the measurement which the author saw."""


def measure_routes(bench: Workbench) -> APIRouter:
    routes, session = APIRouter(), bench.session

    @routes.get("/api/regions/areas")
    def areas(by: Level = "slide", page: Annotated[int, Query(ge=0)] = 0) -> Response:
        lesson = bench.lesson()
        groups = list(_groups(lesson, by).items()) if lesson.model else []
        part, paging = page_of(len(groups), page)
        rows: list[Json] = []
        for name, slides in groups[part]:
            try:
                rows.append({"id": name, "slides": slides, **measurement(bench, lesson, slides)})
            except InputError as error:
                rows.append({"id": name, "slides": slides, "trouble": str(error)})
        patients = bool(_groups(lesson, "patient"))
        return as_json(
            {"rows": rows, "has_patients": patients, "revision": lesson.marks.revision, **paging}
        )

    @routes.get("/api/regions/accuracy")
    def accuracy() -> Response:
        """Apart from the overlay, which need not wait for five more models."""
        lesson = bench.lesson()
        if lesson.model is None or (found := lesson.accuracy) is None:
            return as_json(None)
        untested = [name for name in lesson.model.classes if name not in found.tested]
        figures = {"balanced": found.balanced, "tested": sum(found.tested.values())}
        return as_json(figures | {"untested": untested, "text": str(found)})

    @routes.post("/api/regions/accept")
    def accept(slide: str, body: Acceptance) -> Response:
        lesson, slide = bench.lesson(), session.slide(slide).slide_id
        if lesson.marks.revision != body.marks_revision:
            raise StaleError("Somebody has changed the marks")
        scheme = lesson.run.record.scheme
        if (patterns := growth_patterns(bench.areas(lesson, slide), scheme)) is None:
            cause = "has no measurement of growth patterns"
            raise InputError(slide, cause, "teach at least two patterns as classes")
        correct(
            session.folder.root,
            slide,
            patterns.labels(scheme),
            scheme,
            author=body.author,
            revision=body.revision,
            finder=session.finder,
        )
        return as_json(measurement(bench, lesson, [slide]))

    @routes.get("/export/{name}.csv")
    def export(name: str) -> Response:
        return _export(bench, name)

    return routes


def _export(bench: Workbench, name: str) -> Response:
    """The tables of `regions predict`, under the same names."""
    lesson, table = bench.lesson(), name.removesuffix(".patients")
    by: Level = "slide" if table == name else "patient"
    if table not in ("areas", "patterns") or lesson.model is None:
        raise NotFoundError("There is no such export. Areas need marks of two classes.")
    measured = {}
    for owner, slides in _groups(lesson, by).items():
        with contextlib.suppress(InputError):  # the page's table gives the cause
            measured[owner] = _areas(bench, lesson, slides)
    if table == "areas":
        return as_csv(f"{name}.csv", *measuring.area_table(f"{by}_id", measured))
    scheme = lesson.run.record.scheme
    return as_csv(f"{name}.csv", *measuring.pattern_table(f"{by}_id", measured, scheme))


def _groups(lesson: Lesson, by: Level) -> dict[str, list[str]]:
    slides = list(filter(has_tiles, lesson.run.slides.values()))
    if by == "patient":
        return dict(sorted(measuring.slides_by_patient(slides).items()))
    return {slide.slide_id: [slide.slide_id] for slide in slides}


def _areas(bench: Workbench, lesson: Lesson, slides: Sequence[str]) -> Areas:
    return measuring.combined([bench.areas(lesson, name) for name in slides])


def measurement(bench: Workbench, lesson: Lesson, slides: Sequence[str]) -> Json:
    """The estimates for one slide or one patient's slides, beside what their report states."""
    areas, scheme = _areas(bench, lesson, slides), lesson.run.record.scheme
    view: Json = {"percent": areas.percent, "mm2": areas.mm2, "patterns": None}
    if patterns := growth_patterns(areas, scheme):
        view["patterns"] = patterns._asdict() | {"labels": patterns.labels(scheme)}
        stated = [_stated(bench, name) for name in slides]
        view["stated"] = stated[0] if all(each == stated[0] for each in stated) else None
        if len(slides) == 1:
            session = bench.session
            edits = history(session.folder.root, slides[0], session.finder)
            labels = review_of(edits, session.slide(slides[0]), scheme).labels
            accepted = patterns.labels(scheme).items() <= labels.items()
            view |= {"case_revision": revision_of(edits), "accepted": accepted}
    return view


def _stated(bench: Workbench, slide_id: str) -> Json | None:
    """What the slide's report says about the patterns; None if it has no report or labels."""
    slide, fields = bench.session.slide(slide_id), {}
    with contextlib.suppress(InputError):  # the case shows a damaged file
        reading = reading_of(bench.session, slide.report_id)
        fields = {name: each.value for name, each in reading.fields.items()} if reading else {}
    if not fields and not slide.labels:
        return None
    return {
        "percent": {
            n.removesuffix("_percent"): v for n, v in fields.items() if n.endswith("_percent")
        },
        "predominant": next((n for n, v in slide.labels.items() if v is Label.PREDOMINANT), None),
        "iaslc_grade": fields.get("iaslc_grade"),
        "labels": slide.labels,
    }
