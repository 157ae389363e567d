"""Finding a slide again by its content, after its file has been renamed."""

import contextlib
import functools
from collections.abc import Mapping
from pathlib import Path

from histonote.cohort import SlideRecord
from histonote.errors import InputError
from histonote.io.storage import Stamp, stamp


def content_of(slide: Path | None, bag: Path | None) -> str | None:
    """A hash that identifies the slide under any name; None if neither file can be read.

    A slide takes seconds to hash, so its bag answers for it unless it was made from another file.
    """
    stamps = tuple(path and stamp(path) for path in (slide, bag))
    return _content(slide if stamps[0] else None, bag if stamps[1] else None, stamps)


@functools.lru_cache(maxsize=2**16)
def _content(slide: Path | None, bag: Path | None, _: tuple[Stamp, ...]) -> str | None:
    if slide is None and bag is None:
        return None
    from histonote.slides.identity import content_id, is_stale  # tables alone need no HDF5

    with contextlib.suppress(InputError):
        if bag and not (slide and is_stale(bag, slide)):
            return content_id(None, bag)
    with contextlib.suppress(InputError):
        return content_id(slide)
    return None


class SlideFinder:
    """Tells which of today's `slides` something that was stored belongs to.

    Args:
        bags: A folder that may hold the bags of slides that name none. A bag saves hashing.
        trust_bags: Know each slide as it was extracted, even if its file has changed since.
    """

    def __init__(
        self, slides: Mapping[str, SlideRecord], bags: Path | None = None, trust_bags: bool = False
    ) -> None:
        self.slides = slides
        self._bags, self._trust_bags = bags, trust_bags
        self._contents: dict[str, str | None] = {}

    def content(self, slide_id: str) -> str | None:
        if slide_id not in self._contents:
            slide = self.slides[slide_id]
            usual = self._bags / f"{slide_id}.h5" if self._bags and slide.slide else None
            recorded = content_of(None, slide.bag) if self._trust_bags else None
            self._contents[slide_id] = recorded or content_of(slide.slide, slide.bag or usual)
        return self._contents[slide_id]

    def find(self, slide_id: str, content: str | None) -> str | None:
        """The present id of the slide with that content, or else with that name, or else None.

        The name counts when the content is nowhere, as a slide that is scanned again keeps it.
        """
        named = slide_id if slide_id in self.slides else None
        if content is None or (named and self.content(named) in (content, None)):
            return named
        copies = self._by_content.get(content, [])
        return copies[0] if len(copies) == 1 else None if copies else named

    @functools.cached_property
    def _by_content(self) -> dict[str | None, list[str]]:
        found: dict[str | None, list[str]] = {}
        for slide_id in self.slides:
            found.setdefault(self.content(slide_id), []).append(slide_id)
        return found
