"""What `--max-tiles` keeps of a slide, and what it does to predictions.

The slides are synthetic: 4,000 draws from real lung patches, with a little noise added to their
features. Only the default encoder runs, so the differences come from the choice of tiles alone.
"""

import argparse
import csv
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image
from sklearn.metrics import roc_auc_score

import histonote
from histonote import slides
from histonote.io.bags import Bag, Extraction, write_bag
from histonote.io.tables import to_frame
from histonote.slides import budget
from histonote.slides.encoders import find_encoder, load_encoder

LABELS = {"lung_aca": "luad", "lung_scc": "lusc", "lung_n": "benign"}
MIXES = {
    "adenocarcinoma in benign": {"lung_n": 3990, "lung_aca": 10},
    "squamous in benign": {"lung_n": 3990, "lung_scc": 10},
    "squamous in adenocarcinoma and benign": {"lung_n": 2000, "lung_aca": 1990, "lung_scc": 10},
    "adenocarcinoma in squamous and benign": {"lung_n": 2000, "lung_scc": 1990, "lung_aca": 10},
    "a third of each": {"lung_n": 1334, "lung_aca": 1333, "lung_scc": 1333},
}
REPEATS, COHORT_SLIDES, COHORT_TILES = 10, {"train": 60, "test": 60}, 1000
SETTINGS = Extraction(encoder=slides.ENCODER, mpp=0.5, tile_px=224, precision=slides.FAST)
Patches = dict[str, np.ndarray]


def encode_patches(folder: Path, split: str) -> Patches:
    encoder = load_encoder(find_encoder(slides.ENCODER), slides.FAST, slides.TILE_PX)
    found = {name: [] for name in LABELS}
    with (folder / "patches.csv").open(newline="") as file:
        for row in csv.DictReader(file):
            if row["split"] == split:
                tile = Image.open(folder / row["path"]).convert("RGB").reduce(2)
                found[row["class"]].append(encoder(np.asarray(tile)[None])[0])
    return {name: np.array(rows) for name, rows in found.items()}


def slide(patches: Patches, mix: dict[str, int], generator: np.random.Generator) -> np.ndarray:
    rows = np.concatenate([generator.choice(patches[name], count) for name, count in mix.items()])
    return rows + generator.standard_normal(rows.shape, np.float32) * 0.1 * rows.std(axis=0)


def select(features: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    points = budget.project(features)
    chosen = budget.choose(points, count)
    return chosen, budget.assign(points, chosen)


def report_choice(patches: Patches, count: int) -> None:
    generator = np.random.default_rng(0)
    for name, mix in MIXES.items():
        classes, kept, errors = np.repeat(list(mix), list(mix.values())), 0, []
        for _ in range(REPEATS):
            chosen, rows = select(slide(patches, mix, generator), count)
            kept += classes[-1] in classes[chosen]
            stated = classes[chosen][rows]
            errors.append(max(abs(np.mean(stated == c) - np.mean(classes == c)) for c in mix))
        print(
            f"{name}: the rarest class is kept in {kept} of {REPEATS}; the worst share is out by "
            f"{100 * np.mean(errors):.1f} points, and at most {100 * max(errors):.1f}"
        )


def write_cohort(folder: Path, patches: dict[str, Patches], count: int) -> list[list]:
    """Benign slides, and slides with 1% to 50% of one tumour."""
    generator, table = np.random.default_rng(0), []
    for split, size in COHORT_SLIDES.items():
        for number in range(size):
            kind, name = list(LABELS)[number % 3], f"{split}{number:03}"
            tumour = round(COHORT_TILES * 0.01 * 50 ** generator.random())
            mix = {kind: tumour, "lung_n": COHORT_TILES - (kind != "lung_n") * tumour}
            features = slide(patches[split], mix, generator)
            chosen, rows = select(features, count)
            few = Bag(features[chosen], None, SETTINGS, weights=np.bincount(rows).astype("float32"))
            for tiles, bag in {"all": Bag(features, None, SETTINGS), "few": few}.items():
                (folder / tiles / split).mkdir(parents=True, exist_ok=True)
                write_bag(folder / tiles / split / f"{name}.h5", bag, {})
            table.append([name, name, split, *(int(kind == each) for each in LABELS)])
    return table


def report_predictions(folder: Path, table: list[list]) -> None:
    labels, base = list(LABELS.values()), None
    cohort = to_frame(["slide_id", "patient_id", "split", *labels], table)
    truth = np.array([row[3:] for row in table if row[2] == "test"])
    for trained, seed, given in (
        ("all", 0, "all"),
        ("all", 0, "few"),
        ("few", 0, "few"),
        ("all", 1, "all"),
    ):
        if not (model := folder / f"model-{trained}{seed}").exists():
            histonote.train(cohort, folder / trained / "train", model, seed=seed)
        answers = histonote.predict(model, folder / given / "test", folder / "out").predictions
        scores = np.array([[each.probabilities[label] for label in labels] for each in answers])
        calls = np.array([[each.calls[label] for label in labels] for each in answers])
        base = base or (scores, calls)
        print(
            f"trained on {trained} (seed {seed}), given {given}: macro AUC "
            f"{roc_auc_score(truth, scores):.3f}; probabilities move by "
            f"{np.abs(scores - base[0]).mean():.3f}; {(calls != base[1]).sum()} of {calls.size} "
            "calls change"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patches", type=Path, help="$DATA/lung_patches")
    parser.add_argument("--max-tiles", type=int, default=256)
    args = parser.parse_args()
    patches = {split: encode_patches(args.patches, split) for split in COHORT_SLIDES}
    report_choice(patches["test"], args.max_tiles)
    with tempfile.TemporaryDirectory() as name:
        # The cohort's slides are smaller, so the budget shrinks to the same share of their tiles.
        table = write_cohort(Path(name), patches, args.max_tiles * COHORT_TILES // 4000)
        report_predictions(Path(name), table)


if __name__ == "__main__":
    main()
