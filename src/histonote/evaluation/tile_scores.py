"""A slide's tile scores, and their table and GeoJSON. Positions are level-0 pixels."""

import dataclasses
import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from histonote.io.storage import atomic_text
from histonote.io.tables import write_table

TILES_FOLDER = "tiles"
_COLOUR_QUANTILE = 0.98


@dataclass(frozen=True, eq=False)
class Heatmap:
    """A score for each tile and label."""

    labels: tuple[str, ...]
    scores: NDArray[np.floating]
    """(tiles, labels)."""
    kind: str
    """"contribution": a column adds up to that label's score. "attention": it adds up to 1."""
    coords: NDArray[np.int64] | None
    """(tiles, 2): each top-left corner. None where the bag has none."""
    tile_size: tuple[float, float] | None
    """Width and height."""
    encoded: NDArray[np.bool_] | None = None
    """After `spread`: the tiles that the model saw. The others have the scores of similar ones."""

    def column(self, label: str) -> NDArray[np.floating]:
        return self.scores[:, self.labels.index(label)]

    def spread(self, coords: NDArray[np.int64], rows: NDArray[np.integer]) -> "Heatmap":
        """Cover the whole tissue of a slide of which only some tiles were encoded.

        Each row's scores are shared equally among the tiles that it stands for, so every column
        keeps its sum.

        Args:
            coords: (tiles, 2), the corner of every tissue tile.
            rows: (tiles,), the row of `scores` that stands for each.
        """
        shares = self.scores[rows] / np.bincount(rows)[rows, None]
        encoded = None if self.coords is None else (coords == self.coords[rows]).all(axis=1)
        return dataclasses.replace(self, scores=shares, coords=coords, encoded=encoded)

    def colour_limit(self, label: str) -> float:
        """The score that gets full colour. The maximum would leave all but a few tiles white."""
        sizes = np.abs(self.column(label))
        return float(np.quantile(sizes, _COLOUR_QUANTILE) or sizes.max() or 1)

    def top_tiles(self, label: str, count: int) -> list[int]:
        """The rows with the highest positive scores for `label`, highest first.

        Only tiles that the model saw are among them.
        """
        column = self.column(label) * (1 if self.encoded is None else self.encoded)
        return [int(row) for row in np.argsort(-column, kind="stable")[:count] if column[row] > 0]


def write_scores(path: Path, heatmap: Heatmap) -> None:
    if heatmap.coords is None:
        columns, places = ["row"], [[row] for row in range(len(heatmap.scores))]
    else:
        columns, places = ["x", "y"], heatmap.coords.tolist()
    rows = (
        [*place, *map(_rounded, scores)]
        for place, scores in zip(places, heatmap.scores.tolist(), strict=True)
    )
    write_table(path, [*columns, *heatmap.labels], rows)


def write_geojson(path: Path, heatmap: Heatmap, origin: tuple[int, int]) -> None:
    """One QuPath tile object for each tile, with a measurement for each label.

    QuPath crops a slide to its recorded bounds, so positions count from their corner, `origin`.
    """
    assert heatmap.coords is not None
    assert heatmap.tile_size is not None
    width, height = heatmap.tile_size
    suffix = " attention" if heatmap.kind == "attention" else ""
    names = [label + suffix for label in heatmap.labels]
    tiles = zip((heatmap.coords - origin).tolist(), heatmap.scores.tolist(), strict=True)
    with atomic_text(path) as file:
        file.write('{"type": "FeatureCollection", "features": [')
        for row, ((x, y), scores) in enumerate(tiles):
            right, bottom = round(x + width), round(y + height)
            ring = [[x, y], [right, y], [right, bottom], [x, bottom], [x, y]]
            feature = {
                "type": "Feature",
                "geometry": {"type": "Polygon", "coordinates": [ring]},
                "properties": {
                    "objectType": "tile",
                    "isLocked": True,
                    "measurements": dict(zip(names, map(_rounded, scores), strict=True)),
                },
            }
            file.write(("," if row else "") + "\n" + json.dumps(feature))
        file.write("\n]}\n")


def _rounded(score: float) -> float:
    """To the digits that float32 holds."""
    return float(f"{score:.7g}")
