"""What the page knows about the tissue: the model that the marks teach, and the collection's atlas.

All of it is computed when it is first asked for, and kept until the marks or the bags change.
"""

import contextlib
import functools
import hashlib
import threading
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import shapely

from histonote.cohort import SlideRecord
from histonote.errors import InputError
from histonote.io.bags import Origin, commonest, differences, read_header
from histonote.io.storage import Stamp, stamp
from histonote.regions.areas import Areas, measure
from histonote.regions.explore import SAMPLE_SLIDES, Atlas, Place, TileIndex
from histonote.regions.marks import Mark, evenly, examples_of
from histonote.regions.model import (
    Accuracy,
    Examples,
    RegionModel,
    TileClasses,
    classes_in,
    fit,
    held_out_accuracy,
)
from histonote.regions.tiles import SlideTiles, read_tiles
from histonote.review.api import NotFoundError
from histonote.review.mark_store import Marks, marks_revision, read_marks
from histonote.review.pixels import opened
from histonote.review.run_folder import RunContents, has_failed
from histonote.review.session import Session

_INDEXING_S = 1.5
"""How long one search may spend on reading bags. The page asks again until all are read."""


def has_tiles(slide: SlideRecord) -> bool:
    """Only HDF5 bags say where their tiles lie."""
    return bool(
        slide.bag and slide.bag.suffix.lower() in (".h5", ".hdf5") and not has_failed(slide)
    )


@functools.lru_cache(maxsize=3)
def _tiles(bag: Path, _: Stamp, slide_mpp: float | None) -> SlideTiles:
    return read_tiles(bag, slide_mpp)


@functools.lru_cache(maxsize=1024)
def _examples(
    bag: Path, current: Stamp, slide_mpp: float | None, marks: tuple[Mark, ...]
) -> tuple[Examples, Origin]:
    tiles = _tiles(bag, current, slide_mpp)
    return examples_of(marks, tiles), tiles.origin


@dataclass
class Lesson:
    """One state of the marks, and what they teach."""

    run: RunContents
    marks: Marks
    examples: dict[str, Examples]
    model: RegionModel | None
    """None until two classes have examples."""
    areas: dict[str, Areas] = field(default_factory=dict)

    @functools.cached_property
    def accuracy(self) -> Accuracy | None:
        patients = [self.run.slides[name].patient for name in self.examples]
        examples = list(self.examples.values())
        return held_out_accuracy(examples, patients, self.model.origin) if self.model else None


class Workbench:
    def __init__(self, session: Session, slide_mpp: float | None = None) -> None:
        self.session, self._slide_mpp = session, slide_mpp
        self._teaching, self._exploring = threading.Lock(), threading.RLock()
        self._lesson: Lesson | None = None
        self._sample: object = None
        self._atlas: tuple[Atlas, TileIndex, Origin] | None = None
        self._indexed: dict[str, Stamp] = {}

    def tiles(self, slide_id: str, like: Origin | None = None) -> SlideTiles:
        """A slide's tiles. With `like`, it raises unless their features were made in that way."""
        slide = self.session.slide(slide_id)
        if not slide.bag or not has_tiles(slide):
            raise NotFoundError("This slide has no features with positions.")
        tiles = _tiles(slide.bag, stamp(slide.bag), self._slide_mpp)
        if like and (unlike := differences(tiles.origin, like)):
            cause = f"differs from the other bags ({'; '.join(unlike)})"
            raise InputError(slide.bag, cause, "extract it as they were")
        return tiles

    def offset(self, slide_id: str) -> tuple[int, int]:
        """The corner from which QuPath counts. Marks can be exported even if the bag is lost."""
        slide = self.session.slide(slide_id)
        with contextlib.suppress(InputError, NotFoundError):
            return self.tiles(slide_id).offset
        with contextlib.suppress(InputError):
            return opened(slide.slide).offset if slide.slide else (0, 0)
        return 0, 0

    def lesson(self) -> Lesson:
        with self._teaching:
            run, root, old = self.session.run, self.session.folder.root, self._lesson
            if old is None or old.run is not run or old.marks.revision != marks_revision(root):
                old = self._lesson = self._learn(run, read_marks(root, self.session.finder))
            return old

    def _learn(self, run: RunContents, marks: Marks) -> Lesson:
        found = {}
        for name, own in marks.by_slide.items():
            if (slide := run.slides.get(name)) and slide.bag and has_tiles(slide):
                with contextlib.suppress(InputError):  # the slide's own page gives the cause
                    found[name] = _examples(slide.bag, stamp(slide.bag), self._slide_mpp, own)
        if not found:
            return Lesson(run, marks, {}, None)
        origin = commonest([origin for _, origin in found.values()])
        examples = {n: e for n, (e, made) in found.items() if e and not differences(made, origin)}
        taught = list(examples.values())
        return Lesson(
            run, marks, examples, fit(taught, origin) if len(classes_in(taught)) > 1 else None
        )

    def classify(self, lesson: Lesson, slide_id: str) -> TileClasses:
        """Also keeps the slide's areas in the lesson."""
        if lesson.model is None:
            raise InputError("marks", "nothing is measured yet", "mark examples of two classes")
        tiles = self.tiles(slide_id, lesson.model.origin)
        answer = lesson.model.classify(tiles)
        lesson.areas[slide_id] = measure(lesson.model.names, answer.classes, tiles.tile_mm2)
        return answer

    def areas(self, lesson: Lesson, slide_id: str) -> Areas:
        if slide_id not in lesson.areas:
            self.classify(lesson, slide_id)
        return lesson.areas[slide_id]

    def least_sure(self, lesson: Lesson, count: int) -> list[tuple[Place, str]]:
        """Unmarked tiles of the whole collection that lie between two classes or far from all."""
        atlas, _, origin = self.atlas()
        if lesson.model is None or differences(origin, lesson.model.origin):
            return []
        classes, probabilities, distances = lesson.model.classify_alone(atlas.features)
        margins = np.diff(np.sort(probabilities, axis=1)[:, -2:])[:, 0]
        unknown = np.flatnonzero(distances > 1)
        unknown = unknown[np.argsort(distances[unknown])]
        torn = np.flatnonzero(distances <= 1)
        # A quarter are unknown tiles, from the nearest to the farthest; the rest are close calls.
        order = [*evenly(unknown, count // 4), *torn[np.argsort(margins[torn])[: 4 * count]]]
        offered = [(atlas.places[at], lesson.model.names[classes[at]]) for at in order]
        return [pair for pair in offered if not _is_marked(pair[0], lesson.marks)][:count]

    def atlas(self) -> tuple[Atlas, TileIndex, Origin]:
        with self._exploring:
            bags = self._bags()
            chosen = sorted(bags, key=lambda name: hashlib.sha256(name.encode()).digest())
            sample = {name: (bags[name], stamp(bags[name])) for name in chosen[:SAMPLE_SLIDES]}
            if self._atlas is None or sample != self._sample:
                origin = self._commonest({name: bags[name] for name in sample})
                atlas = Atlas(self._usable(list(sample), origin), len(sample))
                self._atlas = atlas, TileIndex(atlas, len(self.session.run.slides)), origin
                self._sample, self._indexed = sample, {}
            return self._atlas

    def similar(self, slide_id: str, x: float, y: float, count: int) -> dict[str, object]:
        """The tiles most like the one at a point: on its own slide, and on the others."""
        with self._exploring:
            _, index, origin = self.atlas()
            tiles, bags = self.tiles(slide_id, origin), self._bags()
            if (tile := tiles.tile_at(x, y)) is None:
                raise NotFoundError("There is no tissue at that point.")
            deadline = time.monotonic() + _INDEXING_S
            for name in dict.fromkeys([slide_id, *bags]):
                if (current := stamp(bags[name])) != self._indexed.get(name):
                    for _, usable in self._usable([name], origin):
                        index.add(name, usable)
                    self._indexed[name] = current
                    if time.monotonic() > deadline:
                        break
            left, top = tiles.coords[tile].tolist()
            place = Place(slide_id, left, top, *tiles.size)
            features = tiles.features[tiles.rows[tile]]
            here = index.most_similar(features, [slide_id], count + 1)
            elsewhere = index.most_similar(features, [n for n in bags if n != slide_id], count)
            return {
                "tile": place._asdict(),
                "here": [p._asdict() | {"similarity": c} for p, c in here if p != place][:count],
                "elsewhere": [p._asdict() | {"similarity": c} for p, c in elsewhere],
                "searched": len(self._indexed.keys() & bags),
                "slides": len(bags),
            }

    def _bags(self) -> dict[str, Path]:
        slides = self.session.run.slides
        return {name: each.bag for name, each in slides.items() if each.bag and has_tiles(each)}

    def _commonest(self, bags: Mapping[str, Path]) -> Origin:
        origins = []
        for bag in bags.values():
            with contextlib.suppress(InputError):
                origins.append(read_header(bag).origin)
        if not origins or not any(self._usable(list(bags), commonest(origins))):
            raise NotFoundError("No slide has features with positions yet.")
        return commonest(origins)

    def _usable(self, names: list[str], origin: Origin) -> Iterator[tuple[str, SlideTiles]]:
        for name in names:
            with contextlib.suppress(InputError, NotFoundError):
                yield name, self.tiles(name, origin)


def _is_marked(place: Place, marks: Marks) -> bool:
    centre = (place.x + place.width / 2, place.y + place.height / 2)
    return any(
        shapely.contains_xy(mark.shape, *centre) for mark in marks.by_slide.get(place.slide, ())
    )
