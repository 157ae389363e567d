"""Train the paper's presets on a cohort with a test split, and score them, over several seeds."""

import argparse
import tempfile
from pathlib import Path

import histonote


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cohort", type=Path)
    parser.add_argument("features", type=Path)
    parser.add_argument("--seeds", type=int, default=3)
    args = parser.parse_args()
    for preset in ("paper-dsmil", "paper-abmil"):
        for seed in range(args.seeds):
            with tempfile.TemporaryDirectory() as folder:
                histonote.train(args.cohort, args.features, folder, preset=preset, seed=seed)
                histonote.predict(folder, args.features, folder)
                figures = histonote.evaluate(folder, args.cohort, split="test").figures
            luad, lusc = figures.auc["luad"].value, figures.auc["lusc"].value
            print(
                f"{preset} seed {seed}: {figures.subset_accuracy.total} slides, "
                f"luad AUC {luad:.3f}, lusc AUC {lusc:.3f}, "
                f"subset accuracy {figures.subset_accuracy.value:.3f}",
                flush=True,
            )


if __name__ == "__main__":
    main()
