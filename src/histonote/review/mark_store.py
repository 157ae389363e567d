"""The marks and classes that people make by pointing, as edits in `corrections.sqlite`."""

import functools
import sqlite3
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import shapely

from histonote.cohorts.corrections_db import StaleError, now, select, transaction
from histonote.cohorts.renames import SlideFinder, content_of
from histonote.errors import InputError
from histonote.regions.marks import Mark

_IN_FORCE = """
    SELECT id FROM mark_edits WHERE undoes IS NULL
    AND id NOT IN (SELECT undoes FROM mark_edits WHERE undoes IS NOT NULL)
"""
_HISTORY = f"""
    SELECT edit, 0 AS is_mark, rowid AS row, old, new,
    NULL AS slide_id, NULL AS content, NULL AS shape
    FROM class_changes WHERE edit IN ({_IN_FORCE})
    UNION ALL SELECT edit, 1, rowid, NULL, class, slide_id, content, shape
    FROM marks WHERE edit IN ({_IN_FORCE}) ORDER BY 1, 2, 3
"""
_LAST = f"SELECT * FROM mark_edits WHERE id IN ({_IN_FORCE}) ORDER BY id DESC LIMIT 1"
_LARGEST_TILE_PX = 1024
_LEAST_REMNANT = 0.05
"""Less than this share of a drawn mark is a sliver that a later stroke missed."""


class NewMark(NamedTuple):
    slide_id: str
    content: str | None
    class_name: str | None
    """None erases the marks under the shape."""
    shape: shapely.Geometry


class ClassChange(NamedTuple):
    """Without `old` it adds a class, without `new` it removes one, and with both it renames one."""

    old: str | None
    new: str | None


class Marks(NamedTuple):
    """What the edits in force amount to."""

    revision: int
    classes: list[str]
    by_slide: dict[str, tuple[Mark, ...]]
    orphans: list[str]
    """The ids under which marks are stored that belong to none of the slides."""
    last: dict[str, str] | None
    """The author and time of the edit that an undo would take back."""


def marks_revision(folder: Path) -> int:
    return max((row[0] or 0 for row in select(folder, "SELECT max(id) FROM mark_edits")), default=0)


def read_marks(folder: Path, finder: SlideFinder) -> Marks:
    revision = marks_revision(folder)  # first, so that an edit made meanwhile is read again later
    classes, strokes = list[str](), list[tuple[sqlite3.Row, str | None]]()
    for row in select(folder, _HISTORY):
        old, new = row["old"], row["new"]
        if row["is_mark"]:
            strokes.append((row, new))
        elif old:  # the strokes of a removed class still erase what lay under them
            strokes = [(each, new if name == old else name) for each, name in strokes]
        renamed = [new if name == old else name for name in classes]
        classes = list(dict.fromkeys(filter(None, [*renamed, new])))
    by_slide, orphans = dict[str, list[tuple[int, str | None, str]]](), set[str]()
    for row, name in strokes:
        if slide_id := _slide_of(row, finder):
            by_slide.setdefault(slide_id, []).append((row["edit"], name, row["shape"]))
        elif name:
            orphans.add(row["slide_id"])
    marks = {slide_id: _overlaid(tuple(each)) for slide_id, each in sorted(by_slide.items())}
    last = next(
        ({"author": row["author"], "time": row["time"]} for row in select(folder, _LAST)), None
    )
    return Marks(
        revision, classes, {n: each for n, each in marks.items() if each}, sorted(orphans), last
    )


def _slide_of(row: sqlite3.Row, finder: SlideFinder) -> str | None:
    """A slide that was scanned again lies differently on the glass, so its old marks do not fit."""
    name = finder.find(row["slide_id"], row["content"])
    if name is None or row["content"] in (None, finder.content(name)):
        return name
    return name if content_of(finder.slides[name].slide, None) in (row["content"], None) else None


@functools.lru_cache(maxsize=1024)
def _overlaid(strokes: tuple[tuple[int, str | None, str], ...]) -> tuple[Mark, ...]:
    """One slide's marks, each less what later edits have painted or erased over it."""
    shapes = shapely.from_wkt([shape for *_, shape in strokes])
    tree, marks = shapely.STRtree(shapes), []
    for (edit, name, _), shape in zip(strokes, shapes, strict=True):
        # Within one edit, only a smaller area that is to be ignored cuts into a mark.
        later = [
            shapes[at]
            for at in tree.query(shape)
            if strokes[at][0] > edit
            or (strokes[at][:2] == (edit, None) and shapes[at].area < shape.area)
        ]
        if name and (rest := _remnant(shape, shapely.union_all(later)) if later else shape):
            marks.append(Mark(name, rest))
    return tuple(marks)


def _remnant(shape: shapely.Geometry, later: shapely.Geometry) -> shapely.Geometry | None:
    parts = shapely.get_parts(shapely.difference(shape, later, grid_size=1))
    rest = shapely.union_all(parts[shapely.area(parts) > 0])
    # A clicked tile goes as a whole once it is mostly covered, or its corner would still mark it.
    is_tile = shape.length <= 4 * _LARGEST_TILE_PX and shape.area > 0.99 * (shape.length / 4) ** 2
    is_tile = is_tile and shape.area == shape.envelope.area
    least = 0.5 if is_tile else _LEAST_REMNANT
    return rest if rest.area > least * shape.area else None


def store(
    folder: Path, author: str, marks: Iterable[NewMark] = (), changes: Sequence[ClassChange] = ()
) -> None:
    """Store one edit, which one undo takes back."""
    with transaction(folder) as database:
        edit = _append(database, author, undoes=None)
        rows = [(edit, *mark[:3], shapely.to_wkt(mark.shape)) for mark in marks]
        database.executemany("INSERT INTO marks VALUES (?, ?, ?, ?, ?)", rows)
        database.executemany(
            "INSERT INTO class_changes VALUES (?, ?, ?)", [(edit, *c) for c in changes]
        )


def undo(folder: Path, author: str, revision: int) -> None:
    """Take back the last edit in force. `revision` is the newest that the author has seen."""
    with transaction(folder) as database:
        newest = database.execute("SELECT id, author FROM mark_edits ORDER BY id DESC").fetchone()
        if (last := database.execute(_LAST).fetchone()) is None:
            raise InputError("marks", "there is nothing to undo", "mark some tissue first")
        if newest["id"] != revision:
            raise StaleError(f"{newest['author']} has changed the marks")
        _append(database, author, undoes=last["id"])


def _append(database: sqlite3.Connection, author: str, undoes: int | None) -> int | None:
    row = (author, now(), undoes)
    return database.execute("INSERT INTO mark_edits VALUES (NULL, ?, ?, ?)", row).lastrowid
