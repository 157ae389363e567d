"""Zeiss CZI slides that OpenSlide cannot read, such as the JPEG XR ones that an Axioscan writes.

They need Zeiss's own library, which the `czi` extra installs. It lays all scenes on one plane.
"""

import functools
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree

import numpy as np
from numpy.typing import NDArray

from histonote.errors import missing_extra
from histonote.slides.formats.pyramid import plane_remarks, sharpness
from histonote.slides.formats.source import (
    RECOPY,
    Box,
    ChunkedLevel,
    Level,
    Pixels,
    Source,
    Store,
    not_colour,
    positive,
    size_pair,
    white,
)
from histonote.slides.status import SlideError

_CHUNK_PX = 1024
_PROBE_PX, _PROBES = 256, 4


class _Layer(NamedTuple):
    """One focal plane of a scene."""

    scene: int | None
    """None for all of them."""
    place: Box
    plane: int


def is_czi(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(10) == b"ZISRAWFILE"


def open_czi(path: Path, store: Store) -> Source:
    try:
        from pylibCZIrw import czi
    except ImportError as error:
        needed = missing_extra(path, "czi")
        cause = f"is a Zeiss CZI file of a kind, such as JPEG XR, that {needed.cause}"
        raise SlideError(path, cause, needed.remedy) from error
    try:
        reader = czi.CziReader(
            str(path),
            cache_options=czi.CacheOptions(max_memory_usage=store.cache_bytes),
            reader_options=czi.ReaderOptions(enable_mask_awareness=True),
        )
        store.callback(reader.close)
        metadata = ElementTree.fromstring(reader.raw_metadata)
        extent, pixel_type = Box(*reader.total_bounding_rectangle_no_pyramid), reader.pixel_types[0]
        shift = _spare_bits(reader, extent) if pixel_type == "Bgr48" else 0
    except (ElementTree.ParseError, RuntimeError) as error:
        raise SlideError(path, "the file is damaged or truncated", RECOPY) from error
    if pixel_type not in ("Bgr24", "Bgr48"):
        raise not_colour(path, "greyscale or fluorescence")

    def level(layers: Sequence[_Layer], step: int) -> Level:
        size = -(-extent.width // step), -(-extent.height // step)
        decode = functools.partial(_decode, reader, extent, layers, step, shift)
        return ChunkedLevel(size, (step, step), (_CHUNK_PX, _CHUNK_PX), 1, decode, store)

    steps = [2**power for power in range(max(1, math.ceil(math.log2(max(extent[2:]) / 256))))]

    def sharpest(scene: int | None, place: Box) -> _Layer:
        """Each scene has its own focus, and may lack some of the planes."""
        stack = [_Layer(scene, place, plane) for plane in range(planes)]
        probes = _darkest(level(stack, steps[-1]), extent)
        return max(stack, key=lambda layer: sharpness(level([layer], 1), probes))

    planes, layers = reader.total_bounding_box["Z"][1], [_Layer(None, extent, 0)]
    if planes > 1:
        scenes = reader.scenes_bounding_rectangle_no_pyramid or {None: extent}
        layers = [sharpest(scene, Box(*place)) for scene, place in scenes.items()]
    x, y = (positive(metadata.findtext(f".//Distance[@Id='{axis}']/Value")) for axis in "XY")
    return Source(
        "czi",
        extent[2:],
        [level(layers, step) for step in steps],
        size_pair(x and x * 1e6, y and y * 1e6),  # recorded in metres
        remarks=plane_remarks(planes),
    )


def _spare_bits(reader: Any, extent: Box) -> int:
    """Return how many bits over 8 the samples use. A camera puts 12 or 14 into the 16."""
    overview = reader.read(zoom=min(1, _CHUNK_PX / max(extent[2:])))
    return max(0, int(np.percentile(overview, 99.9)).bit_length() - 8)


def _decode(
    reader: Any,
    extent: Box,
    layers: Sequence[_Layer],
    step: int,
    shift: int,
    index: int,
    _reduction: int,
) -> Pixels | None:
    side = _CHUNK_PX * step
    row, column = divmod(index, -(-extent.width // side))
    x, y = column * side, row * side
    width, height = (-(-min(side, rest) // step) for rest in (extent.width - x, extent.height - y))
    region, pixels = (
        Box(extent.x + x, extent.y + y, width * step, height * step),
        white(width, height),
    )
    for scene, _, plane in (layer for layer in layers if layer.place.overlap(region)):
        try:
            bgr: NDArray[Any] = reader.read(
                tuple(region), {"Z": plane}, scene, zoom=1 / step, background_pixel=(1, 1, 1)
            )
        except RuntimeError:
            return None
        part = pixels[: bgr.shape[0], : bgr.shape[1]]
        part[:] = np.minimum(bgr[..., ::-1] >> shift, part)
    return pixels


def _darkest(overview: Level, extent: Box) -> list[Box]:
    """Return boxes of level 0 around places that are darker than most, and so hold tissue."""
    step = round(overview.downsample[0])
    green = overview.read(Box(0, 0, extent.width // step, extent.height // step)).pixels[..., 1]
    places = (
        np.argwhere(green <= np.percentile(green[green <= max(254, green.min())], 5)) * step
        - _PROBE_PX // 2
    )
    chosen = places[np.linspace(0, len(places) - 1, _PROBES).astype(int)].clip(0).tolist()
    return [Box(x, y, _PROBE_PX, _PROBE_PX) for y, x in chosen]
