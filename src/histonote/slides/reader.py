"""Opening a slide and reading RGB regions from it."""

import math
import threading
from pathlib import Path
from typing import NamedTuple, Self

import openslide
from PIL import Image

from histonote.files import Paths, check_file, file_id, find_files
from histonote.slides.damage import check_whole, explain_refusal
from histonote.slides.status import SlideError

PICTURE_SUFFIXES = (".png", ".jpg", ".jpeg")
SLIDE_SUFFIXES = (
    *(".svs", ".tif", ".tiff", ".ome.tif", ".ome.tiff", ".ndpi", ".mrxs", ".scn", ".bif"),
    *(".vms", ".vmu", ".svslide", ".avs", ".czi", ".dcm"),
    *PICTURE_SUFFIXES,
)
_PICTURE_SIGNATURES = (b"\x89PNG", b"\xff\xd8\xff")
# Downsamples are seldom whole numbers: a level at 2.003 should serve a request for 2.
_LEVEL_TOLERANCE = 1.02


def find_slides(inputs: Paths) -> list[Path]:
    """The slides among `inputs`. A picture with another slide's id is its preview, not a slide."""
    paths = find_files(inputs, SLIDE_SUFFIXES)
    scans = {path for path in paths if path.suffix.lower() not in PICTURE_SUFFIXES}
    ids = {file_id(path, SLIDE_SUFFIXES) for path in scans}
    return [path for path in paths if path in scans or file_id(path, SLIDE_SUFFIXES) not in ids]


class Region(NamedTuple):
    x: int
    y: int
    width: int
    height: int


class Slide:
    """A slide that several threads may read. Each has a handle of its own."""

    def __init__(self, path: Path) -> None:
        check_file(path, "slides", SLIDE_SUFFIXES)
        check_whole(path)
        self.path = path
        self._absolute = path.absolute()  # OpenSlide reopens the file by name for later reads
        self._picture = self._load_picture()
        self._handles: dict[int, openslide.AbstractSlide] = {}
        try:
            handle = self._handle()
        except openslide.OpenSlideError as error:
            raise explain_refusal(path, error) from error
        self.width, self.height = handle.dimensions
        self.downsamples = handle.level_downsamples
        self.properties = dict(handle.properties)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        while self._handles:
            self._handles.popitem()[1].close()

    def level_for(self, downsample: float) -> int:
        """The smallest level that has enough detail for `downsample`."""
        limit = downsample * _LEVEL_TOLERANCE
        return max((i for i, each in enumerate(self.downsamples) if each <= limit), default=0)

    def read(self, region: Region, level: int) -> Image.Image | None:
        """The region at that level's size, with transparent parts white; None if it is damaged."""
        scale = self.downsamples[level]
        # Between two of the level's pixels OpenSlide interpolates, and so blurs.
        x, y = (round(round(value / scale) * scale) for value in (region.x, region.y))
        size = (max(1, round(region.width / scale)), max(1, round(region.height / scale)))
        try:
            rgba = self._handle().read_region((x, y), level, size)
        except openslide.OpenSlideError:
            # After one error a handle refuses everything, so the next read opens a new one.
            if (handle := self._handles.pop(threading.get_ident(), None)) is not None:
                handle.close()
            return None
        rgb = Image.new("RGB", size, "white")
        rgb.paste(rgba, mask=rgba)
        return rgb

    def number(self, name: str) -> float | None:
        """A numeric property, if the file records it."""
        try:
            value = float(self.properties[name])
        except (KeyError, ValueError):
            return None
        return value if math.isfinite(value) else None

    def _handle(self) -> openslide.AbstractSlide:
        thread = threading.get_ident()
        if thread not in self._handles:
            self._handles[thread] = (
                openslide.OpenSlide(self._absolute)
                if self._picture is None
                else openslide.ImageSlide(self._picture)
            )
        return self._handles[thread]

    def _load_picture(self) -> Image.Image | None:
        """A PNG or JPEG, whole. `open_slide` is not used: it lets Pillow open a broken SVS too."""
        with self.path.open("rb") as file:
            if not file.read(4).startswith(_PICTURE_SIGNATURES):
                return None
        try:
            with Image.open(self.path) as picture:
                return picture.convert("RGBA")
        except Image.DecompressionBombError as error:
            cause = "is too large to read in one piece"
            raise SlideError(self.path, cause, "convert it to a tiled TIFF") from error
        except (OSError, SyntaxError, ValueError) as error:
            raise SlideError(self.path, "the image is damaged", "copy it again") from error
