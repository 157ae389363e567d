"""`--precision fast` beside `exact`: the cosine on real tissue, and what it does to predictions.

None of the tiles that are scored was used to measure the int8 ranges.
"""

import argparse
import csv
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np
from PIL import Image
from sklearn.metrics import roc_auc_score

import histonote
from histonote import slides
from histonote.io.bags import Bag, Extraction, write_bag
from histonote.io.tables import write_table
from histonote.slides.encode import encode_slide
from histonote.slides.encoders.catalogue import Encoder, cosine
from histonote.slides.encoders.load import load_encoder
from histonote.slides.encoders.resolve import find_encoder

LABELS = {"lung_aca": "luad", "lung_scc": "lusc", "lung_n": "benign"}
SLIDES = {
    "skin, CMU-1": ("CMU-1-Small-Region.svs", "none"),
    "skin, CMU-1, Macenko": ("CMU-1-Small-Region.svs", "macenko"),
    "head and neck, TCGA": ("tcga-cr-7395-01a-01-ts1.svs", "none"),
}
BAG_TILES, BAGS = 24, {"train": 150, "test": 300}
ENCODERS: dict[str, Encoder] = {}
"""By precision."""


def report(name: str, features: dict[str, np.ndarray]) -> None:
    values = cosine(*features.values())
    # Features are never negative, so any two tiles are alike until they are centred.
    centre = features["exact"].mean(axis=0)
    centred = cosine(*(each - centre for each in features.values()))
    print(
        f"{name:24} {len(values):4} tiles: mean cosine {values.mean():.4f}, "
        f"lowest {values.min():.4f}, centred {centred.mean():.4f}"
    )


def encode_patches(folder: Path, split: str, step: int) -> tuple[dict[str, np.ndarray], np.ndarray]:
    with (folder / "patches.csv").open(newline="") as file:
        rows = [row for row in csv.DictReader(file) if row["split"] == split][::step]
    features, seconds = {name: [] for name in ENCODERS}, Counter()
    for row in rows:
        image = Image.open(folder / row["path"]).convert("RGB")
        tile = np.asarray(image.reduce(slides.TILE_PX // ENCODERS["fast"].side_px))
        for name, encoder in ENCODERS.items():
            start = time.process_time()
            features[name].append(encoder(tile[None])[0])
            seconds[name] += time.process_time() - start
    rates = ", ".join(f"{name} {len(rows) / spent:.1f}" for name, spent in seconds.items())
    print(f"{split} patches, tiles for each second of one core: {rates}")
    classes = np.array([row["class"] for row in rows])
    return {name: np.array(values) for name, values in features.items()}, classes


def write_bags(folder: Path, split: str, features: dict, classes: np.ndarray) -> list[list]:
    """Benign tiles with only one to three of tumour, so that some bags are hard."""
    generator, rows = np.random.default_rng(0), []
    for number in range(BAGS[split]):
        kind, name = list(LABELS)[number % 3], f"{split}{number:03}"
        tiles = generator.choice(np.flatnonzero(classes == "lung_n"), BAG_TILES)
        few = generator.integers(1, 4)
        tiles[:few] = generator.choice(np.flatnonzero(classes == kind), few)
        for precision, values in features.items():
            (folder / precision / split).mkdir(parents=True, exist_ok=True)
            write_bag(folder / precision / split / f"{name}.h5", Bag(values[tiles]), {})
        rows.append([name, name, split, *(int(kind == each) for each in LABELS)])
    return rows


def compare_predictions(folder: Path, rows: list[list]) -> None:
    labels = list(LABELS.values())
    write_table(folder / "cohort.csv", ["slide_id", "patient_id", "split", *labels], rows)
    truth = np.array([row[3:] for row in rows if row[2] == "test"])
    found = {}
    for trained, seed in (("exact", 0), ("fast", 0), ("exact", 1)):
        model = folder / f"{trained}{seed}"
        histonote.train(folder / "cohort.csv", folder / trained / "train", model, seed=seed)
        for given in ENCODERS if (trained, seed) == ("exact", 0) else [trained]:
            answers = histonote.predict(model, folder / given / "test", folder / "out").predictions
            found[f"trained on {trained} (seed {seed}), given {given}"] = (
                np.array([[each.probabilities[label] for label in labels] for each in answers]),
                np.array([[each.calls[label] for label in labels] for each in answers]),
            )
    base, base_calls = found["trained on exact (seed 0), given exact"]
    for name, (probabilities, calls) in found.items():
        change = np.abs(probabilities - base)
        print(
            f"{name:40} macro AUC {roc_auc_score(truth, probabilities):.4f}, probabilities move "
            f"{change.mean():.4f} (at most {change.max():.3f}), "
            f"{(calls != base_calls).sum()} of {calls.size} calls change"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="$DATA")
    parser.add_argument("--encoder", default=slides.ENCODER)
    args = parser.parse_args()
    data, files = args.data, find_encoder(args.encoder)
    ENCODERS.update({name: load_encoder(files, name, slides.TILE_PX) for name in slides.PRECISIONS})
    for name, (file, stain) in SLIDES.items():
        settings = Extraction(encoder="", mpp=0.5, tile_px=224, precision="", stain=stain)
        bags = {
            precision: encode_slide(data / "slides" / file, settings, encoder, slide_mpp=0.5).bag
            for precision, encoder in ENCODERS.items()
        }
        report(name, {precision: bag.features for precision, bag in bags.items()})
    with tempfile.TemporaryDirectory() as folder:
        test = encode_patches(data / "lung_patches", "test", step=1)
        report("lung, test patches", test[0])
        train = encode_patches(data / "lung_patches", "train", step=3)
        rows = write_bags(Path(folder), "train", *train) + write_bags(Path(folder), "test", *test)
        compare_predictions(Path(folder), rows)


if __name__ == "__main__":
    main()
