"""How often the verdict claims a signal where the labels have been shuffled between patients.

Usage: python benchmarks/shuffled_labels.py DATA [SEEDS] [PATIENTS]

Each seed draws patients of TCGA lung, shuffles their outcomes, trains the default model and scores
it out of fold. The seeds take turns among the kinds of target. Shuffling within sites leaves a
signal that only the site explains.
"""

import logging
import sys
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import pandas

import histonote

LABELS = ["luad", "lusc", "acinar", "lepidic", "micropapillary", "papillary", "solid"]
DESIGNS = {  # the columns that are shuffled together, the groups that they stay in, and the options
    "labels": (LABELS, None, {}),
    "labels within sites": (LABELS, "site", {}),
    "binary": (["tp53"], None, {"target": "tp53"}),
    "number": (["age"], None, {"target": "age:number"}),
    "survival": (["os_days", "os_event"], None, {"survival": "os_days,os_event"}),
}


def verdict(data, everyone, design, seed, patients):
    columns, within, options = DESIGNS[design]
    random = np.random.default_rng(seed)
    table = everyone.dropna(subset=columns[:2]).sample(patients, random_state=random)
    table = table[["patient_id", "site", *columns]].reset_index(drop=True)
    for rows in table.groupby(within or (lambda _: 0)).indices.values():
        table.loc[rows, columns] = table.loc[random.permutation(rows), columns].to_numpy()
    slides = pandas.read_csv(data / "tcga_lung/cohort.csv", usecols=["slide_id", "patient_id"])
    cohort = slides.merge(table)
    with tempfile.TemporaryDirectory() as model:
        histonote.train(cohort, data / "tcga_lung/bags", model, seed=seed, **options)
        return histonote.evaluate(model, cohort)


def main(data, seeds=20, patients=150):
    clinical = pandas.read_csv(data / "tcga_clinical/lung.csv")
    everyone = pandas.read_csv(data / "tcga_lung/cohort.csv").drop_duplicates("patient_id")
    everyone, levels = everyone.merge(clinical, on="patient_id"), Counter()
    for seed in range(seeds):
        design = list(DESIGNS)[seed % len(DESIGNS)]
        result = verdict(data, everyone, design, seed, patients)
        levels[result.verdict.level] += 1
        print(f"{seed:>3} {design:<20} {result!r}", flush=True)
    print(f"A signal in {levels['signal']} of {seeds} seeds: {dict(levels)}")


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    main(Path(sys.argv[1]), *map(int, sys.argv[2:]))
