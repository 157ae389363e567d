"""Linear probes on the default encoder's features and the whole ResNet-18's, both in int8.

A logistic regression learns from all training tiles, or from 10 of each class, and is scored on
unseen tiles. "New stain" scores restained test tiles; "both restained" also trains on such tiles,
so that colour does not help. The encoder's design was chosen on the training tiles alone.
"""

import argparse
import csv
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from histonote import slides
from histonote.slides.encoders import Encoder, find_encoder, load_encoder

Example = tuple[Image.Image, str, bool]
"""A tile, its class, and whether it is for testing."""

# Optical densities of haematoxylin, eosin and a remainder (Ruifrok and Johnston, 2001).
STAINS = np.array([[0.65, 0.70, 0.29], [0.07, 0.99, 0.11], [0.27, 0.57, 0.78]])
FEW, DRAWS = 10, 20


def rows(path: Path) -> list[dict[str, str]]:
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def lung_patches(folder: Path) -> Iterator[Example]:
    """Adenocarcinoma against squamous carcinoma. Colour alone tells the benign patches."""
    for row in rows(folder / "patches.csv"):
        if row["class"] != "lung_n":
            yield Image.open(folder / row["path"]), row["class"], row["split"] == "test"


def wsss4luad(folder: Path) -> Iterator[Example]:
    """Tumour against stroma, in squares of about 112 um that are at least 60% one of them."""
    for row in rows(folder / "images.csv"):
        image, mask = (
            Image.open(next((folder / part).glob(f"{row['id']}.*"))) for part in ("images", "masks")
        )
        test = row["split"] == "test"
        step = 112 if test else 56
        for y in range(0, image.height - 111, step):
            for x in range(0, image.width - 111, step):
                box = (x, y, x + 112, y + 112)
                for value, name in ((1, "tumour"), (2, "stroma")):
                    if np.mean(np.asarray(mask.crop(box)) == value) > 0.6:
                        yield image.crop(box), name, test


def atlas_tiles(folder: Path) -> Iterator[Example]:
    """Which of 23 cases a tile is from. Every second tile is for testing."""
    for number, row in enumerate(rows(folder / "tiles.csv")):
        yield Image.open(folder / row["file"]), row["case"], number % 2 == 1


def restained(tile: Image.Image, generator: np.random.Generator) -> Image.Image:
    amounts = -np.log((np.asarray(tile) + 1.0) / 256) @ np.linalg.inv(STAINS)
    amounts = amounts * generator.uniform(0.6, 1.4, 3) + generator.uniform(-0.05, 0.05, 3)
    density = amounts @ (STAINS + generator.normal(0, 0.04, (3, 3)))
    return Image.fromarray(np.clip(256 * np.exp(-density) - 1, 0, 255).astype(np.uint8))


def encode(encoder: Encoder, tiles: list[Image.Image]) -> np.ndarray:
    """A smaller tile is the mean of blocks of pixels, as the slide reader makes it."""
    factor = slides.TILE_PX // encoder.side_px
    return np.concatenate([encoder(np.asarray(tile.reduce(factor))[None]) for tile in tiles])


def probe(train: np.ndarray, known: np.ndarray, test: np.ndarray, truth: np.ndarray) -> float:
    """The AUC for two classes, and else the accuracy."""
    model = make_pipeline(StandardScaler(), LogisticRegression(max_iter=500)).fit(train, known)
    if len(model.classes_) > 2:
        return model.score(test, truth)
    return roc_auc_score(truth, model.decision_function(test))


def scores(
    plain: np.ndarray, stained: np.ndarray, classes: np.ndarray, test: np.ndarray
) -> list[float]:
    generator, train = np.random.default_rng(0), np.flatnonzero(~test)

    def score(learned: np.ndarray, indices: np.ndarray, scored: np.ndarray) -> float:
        return probe(learned[indices], classes[indices], scored[test], classes[test])

    groups = [train[classes[train] == name] for name in np.unique(classes)]
    draws = [
        np.concatenate([generator.choice(group, FEW, replace=False) for group in groups])
        for _ in range(DRAWS)
    ]
    few = np.mean([score(plain, draw, plain) for draw in draws])
    whole = [score(a, train, b) for a, b in ((plain, plain), (plain, stained), (stained, stained))]
    return [whole[0], few, *whole[1:]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="$DATA")
    parser.add_argument("--encoders", nargs="+", default=[slides.RESNET, slides.ENCODER])
    args = parser.parse_args()
    encoders = {
        name: load_encoder(find_encoder(name), slides.FAST, slides.TILE_PX)
        for name in args.encoders
    }
    print("set, train, test, encoder, all, 10 a class, new stain, both restained, CPU ms a tile")
    for examples in (lung_patches, wsss4luad, atlas_tiles):
        size, generator = (slides.TILE_PX,) * 2, np.random.default_rng(1)
        found = [
            (image.convert("RGB").resize(size, Image.Resampling.BICUBIC), name, test)
            for image, name, test in examples(args.data / examples.__name__)
        ]
        tiles, classes, test = map(list, zip(*found, strict=True))
        versions = tiles, [restained(tile, generator) for tile in tiles]
        for name, encoder in encoders.items():
            start = time.process_time()
            features = [encode(encoder, version) for version in versions]
            cost = (time.process_time() - start) / len(tiles) * 500
            values = [f"{x:.3f}" for x in scores(*features, np.array(classes), np.array(test))]
            counts = test.count(False), test.count(True)
            print(examples.__name__, *counts, name, *values, f"{cost:.1f}", sep=", ", flush=True)


if __name__ == "__main__":
    main()
