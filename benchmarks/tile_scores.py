"""Train on mosaic slides with slide labels only, and score the tiles of unseen mixed ones.

The slides are synthetic: `make_slide.py`, which lies beside the public data, lays out real lung
patches and says where it put each. Training and scoring use patches of different groups.
"""

import argparse
import csv
import subprocess
import sys
from pathlib import Path

import numpy as np

import histonote
from histonote.evaluation.metrics import Ranking
from histonote.io.tables import write_table
from histonote.models.model import load_model

CLASSES = {"luad": "lung_aca", "lusc": "lung_scc", "benign": "lung_n"}
PATCH_PX = 224


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("make_slide", type=Path)
    parser.add_argument("folder", type=Path, help="slides and bags are kept here between runs")
    parser.add_argument("--seeds", type=int, default=3)
    args = parser.parse_args()
    slides, bags, table = (args.folder / name for name in ("slides", "bags", "cohort.csv"))
    slides.mkdir(parents=True, exist_ok=True)

    def make(name: str, tiles: int, mix: str, split: str, seed: int) -> None:
        if not (slides / f"{name}.truth.csv").exists():
            options = f"--tiles {tiles} --mpp 0.5 --mix {mix} --split {split} --seed {seed}".split()
            command = [sys.executable, args.make_slide, slides / f"{name}.svs", *options]
            subprocess.run(command, check=True)

    rows, rng = [], np.random.default_rng(0)
    for number, label in enumerate([*CLASSES] * 20):
        tumour = f"{CLASSES[label]}={rng.uniform(0.25, 2):.2f}," * (label != "benign")
        make(f"s{number}", 36, f"{tumour}lung_n=1", "train", number)
        rows.append([f"s{number}", f"p{number}", *(int(name == label) for name in CLASSES)])
    make("mixed", 210, ",".join(f"{name}=1" for name in CLASSES.values()), "test", 99)
    write_table(table, ["slide_id", "patient_id", *CLASSES], rows)
    histonote.extract(slides, bags)

    with (slides / "mixed.truth.csv").open(newline="") as file:
        truth = {(int(row["x"]), int(row["y"])): row["class"] for row in csv.DictReader(file)}
    for seed in range(args.seeds):
        model = load_model(histonote.train(table, bags, args.folder / "model", seed=seed).folder)
        bag = model.read(bags / "mixed.h5")
        corners = (bag.coords + PATCH_PX // 2) // PATCH_PX * PATCH_PX
        kinds = np.array([truth.get((x, y), "glass") for x, y in corners.tolist()])
        tiles = model.explain(bag).tiles
        aucs = (
            f"{name} {Ranking((kinds == CLASSES[name]).astype(int), scores).auc:.3f}"
            for name, scores in zip(model.settings.labels, tiles.T, strict=True)
        )
        print(f"seed {seed}: tile AUC on {len(kinds)} tiles: {', '.join(aucs)}", flush=True)


if __name__ == "__main__":
    main()
