"""A heatmap as one picture: for each label an overlay with legend and scale bar, and top tiles."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap, Normalize
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from mpl_toolkits.axes_grid1.anchored_artists import AnchoredSizeBar
from numpy.typing import NDArray
from PIL import Image

from histonote.errors import printable
from histonote.evaluation.tile_scores import Heatmap
from histonote.io.pages import COLOURS
from histonote.io.storage import atomic_path

_TOP_TILES, _PANELS_ACROSS = 4, 4
_VIEW_PX, _TOP_TILE_PX = 560, 160
_PANEL_IN, _DPI = 4.4, 120
_BLUE, _ORANGE = COLOURS[:2]
_STYLES = {  # the legend, its colours, and where it starts as a share of the highest score
    "contribution": ("Lowers (blue) or raises (orange) the score", [_BLUE, "w", _ORANGE], -1),
    "attention": ("Attention: where the model looked, not what it found", ["w", _ORANGE], 0),
}

Box = tuple[int, int, int, int]
"""x, y, width and height in level-0 pixels."""
Reader = Callable[[Box, tuple[int, int]], Image.Image]
"""Gives a box of the slide at a size in pixels."""


@dataclass(frozen=True, eq=False)
class _View:
    """What all panels share: the part of the slide that has tiles."""

    box: Box
    tiles: list[Box]
    owner: NDArray[np.int64]
    """(height, width): the tile that each pixel of the view shows, or -1."""
    tissue: Image.Image
    mpp: float | None


def write_picture(
    path: Path,
    heatmap: Heatmap,
    title: str,
    captions: Mapping[str, str],
    mpp: float | None,
    read: Reader | None,
) -> None:
    """Without `read` the tiles stand on a blank ground, and without `mpp` the scale is pixels."""
    view = _view(heatmap, mpp, read)
    across = min(_PANELS_ACROSS, len(heatmap.labels))
    down = math.ceil(len(heatmap.labels) / across)
    side = _PANEL_IN * 0.92
    overlay = side * min(1.0, max(0.4, view.box[3] / view.box[2]))
    strip = side / _TOP_TILES + 0.45 if read else 0
    panel = 0.4 + overlay + 0.75 + strip
    width, height = across * _PANEL_IN, down * panel + 0.6

    figure = Figure(figsize=(width, height), dpi=_DPI)
    figure.suptitle(printable(title), y=1 - 0.15 / height, weight="bold", parse_math=False)

    def axes(left: float, top: float, wide: float, high: float) -> Axes:  # in inches
        place = (left / width, 1 - (top + high) / height, wide / width, high / height)
        return figure.add_axes(place, xticks=[], yticks=[])

    for index, label in enumerate(heatmap.labels):
        left = (index % across + 0.04) * _PANEL_IN
        top = 1.0 + index // across * panel
        main, legend = axes(left, top, side, overlay), axes(left, top + overlay + 0.1, side, 0.1)
        main.set_title(captions[label], fontsize=11, parse_math=False)
        _draw_overlay(main, legend, heatmap, label, view)
        for rank, row in enumerate(heatmap.top_tiles(label, _TOP_TILES)):
            _mark(main, view.tiles[row], rank + 1)
            if read:
                step = side / _TOP_TILES
                slot = axes(left + rank * step, top + overlay + 0.75, step * 0.96, step * 0.96)
                _draw_tile(slot, view.tiles[row], rank + 1, read)
    with atomic_path(path) as temporary:
        figure.savefig(temporary, format="png", pil_kwargs={"compress_level": 3})


def _view(heatmap: Heatmap, mpp: float | None, read: Reader | None) -> _View:
    assert heatmap.coords is not None
    assert heatmap.tile_size is not None
    coords, tile = heatmap.coords, np.array(heatmap.tile_size).round().astype(int)
    span = coords.max(axis=0) + tile - coords.min(axis=0)
    margin = round(span.max() * 0.05)
    corner, extent = coords.min(axis=0) - margin, span + 2 * margin
    scale = _VIEW_PX / extent.max()
    width, height = np.maximum(1, np.round(extent * scale)).astype(int).tolist()

    owner = np.full((height, width), -1)
    starts = np.round((coords - corner) * scale).astype(int)
    ends = np.maximum(starts + 1, np.round((coords + tile - corner) * scale).astype(int))
    for row, (left, top, right, bottom) in enumerate(np.hstack([starts, ends]).tolist()):
        owner[top:bottom, left:right] = row
    box = (int(corner[0]), int(corner[1]), int(extent[0]), int(extent[1]))
    # In grey, as the stain's pink and purple would shift the scores' colours.
    blank = Image.fromarray(np.where(owner < 0, 255, 215).astype(np.uint8))
    tissue = read(box, (width, height)).convert("L") if read else blank
    tiles = [(x, y, int(tile[0]), int(tile[1])) for x, y in coords.tolist()]
    return _View(box, tiles, owner, tissue, mpp)


def _draw_overlay(main: Axes, legend: Axes, heatmap: Heatmap, label: str, view: _View) -> None:
    meaning, colours, start = _STYLES[heatmap.kind]
    if heatmap.encoded is not None and not heatmap.encoded.all():
        seen = f"{heatmap.encoded.sum():,} of {len(heatmap.encoded):,} tiles"
        meaning += f"\nThe model saw {seen}; similar ones share their scores"
    scores, limit = heatmap.column(label), heatmap.colour_limit(label)
    x, y, width, height = view.box
    extent = (x, x + width, y + height, y)
    main.imshow(view.tissue, cmap="gray", vmin=20, vmax=255, extent=extent)
    image = main.imshow(
        np.ma.masked_where(view.owner < 0, scores[view.owner]),
        cmap=LinearSegmentedColormap.from_list(heatmap.kind, colours),
        norm=Normalize(start * limit, limit),
        alpha=0.62,
        interpolation="nearest",
        extent=extent,
    )
    main.spines[:].set_color("0.8")
    ticks = sorted({start * limit, 0, limit})
    bar = main.figure.colorbar(image, cax=legend, orientation="horizontal", ticks=ticks)
    bar.set_ticklabels([f"{tick:.2g}" for tick in ticks], fontsize=8)
    legend.get_xticklabels()[0].set_horizontalalignment("left")
    legend.get_xticklabels()[-1].set_horizontalalignment("right")
    bar.set_label(meaning, size=8, labelpad=1)
    length, text = scale_bar(width, view.mpp)
    main.add_artist(
        AnchoredSizeBar(main.transData, length, text, "lower left", size_vertical=height / 150)
    )


def scale_bar(view_width: float, mpp: float | None) -> tuple[float, str]:
    """A round length of at most a quarter of the view: in level-0 pixels, and in words."""
    most = view_width / 4 * (mpp or 1)
    power = 10 ** math.floor(math.log10(most))
    length = max(step * power for step in (1, 2, 5) if step * power <= most)
    if mpp is None:
        return length, f"{length:,g} px"
    return length / mpp, f"{length / 1000:g} mm" if length >= 1000 else f"{length:g} µm"


def _mark(main: Axes, tile: Box, rank: int) -> None:
    x, y, width, height = tile
    main.add_patch(Rectangle((x, y), width, height, fill=False, linewidth=0.9))
    main.annotate(str(rank), (x + width, y), (1, -7), textcoords="offset points", fontsize=8)


def _draw_tile(slot: Axes, tile: Box, rank: int, read: Reader) -> None:
    slot.imshow(read(tile, (_TOP_TILE_PX, _TOP_TILE_PX)))
    slot.spines[:].set_visible(False)
    slot.set_xlabel(f"{rank}: {tile[0]}, {tile[1]}", fontsize=7, labelpad=2)
