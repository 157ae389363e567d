"""Whether labelling the slides that `review` suggests helps more than labelling at random.

    python benchmarks/next_labels.py DATA/tcga_lung

Each trial holds out a third of the patients, starts from a few labelled ones, and reveals ten
more labels a round. A logistic regression on the slides' mean features stands in for the model.
"""

import csv
import sys
from pathlib import Path

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

import histonote
from histonote.review.worklist import label_next

FOLDER, TRIALS, BATCH = Path(sys.argv[1]), 40, 10
LUNG = histonote.load_scheme()
PATTERNS = LUNG.children("luad")


def load():
    with (FOLDER / "cohort.csv").open() as file:
        rows = {row["patient_id"]: row for row in csv.DictReader(file)}  # one slide a patient
    rows = [row for row in rows.values() if (FOLDER / "bags" / f"{row['slide_id']}.pt").exists()]
    bags = (histonote.read_bag(FOLDER / "bags" / f"{row['slide_id']}.pt") for row in rows)
    means = np.array([bag.features.mean(axis=0) for bag in bags])
    return rows, (means - means.mean(axis=0)) / means.std(axis=0)


def fitted(features, truth, known):
    """Each label's probability for every slide; the share of positives where it does not vary."""
    columns = []
    for column in truth[known].T:
        if column.min() == column.max():
            columns.append(np.full(len(features), 0.5 / len(known)))
        else:
            model = LogisticRegression(C=0.05).fit(features[known], column)
            columns.append(model.predict_proba(features)[:, 1])
    return np.array(columns).T


def trial(features, truth, names, seed, start, rounds, suggested):
    """The held-out AUC after each round."""
    order = np.random.default_rng(seed).permutation(len(features))
    test, pool = np.split(order, [len(order) // 3])
    known, pool, scores = list(pool[:start]), list(pool[start:]), []
    scored = [at for at in range(len(names)) if truth[test, at].sum() >= 3]
    probabilities = fitted(features, truth, known)
    for _ in range(rounds):
        chosen = pool[:BATCH]
        if suggested:
            open_labels = {str(at): dict(zip(names, probabilities[at], strict=True)) for at in pool}
            chosen = [int(each.slide_id) for each in label_next(open_labels, BATCH)]
        known, pool = known + chosen, [at for at in pool if at not in chosen]
        probabilities = fitted(features, truth, known)
        scores.append(
            np.mean([roc_auc_score(truth[test, at], probabilities[test, at]) for at in scored])
        )
    return scores


def compare(title, features, truth, names, start, rounds):
    ours, random = (
        np.array([trial(features, truth, names, seed, start, rounds, s) for seed in range(TRIALS)])
        for s in (True, False)
    )
    print(f"{title}: {len(features)} patients, {TRIALS} trials")
    for at in sorted({0, rounds // 2 - 1, rounds - 1}):
        gains = ours[:, at] - random[:, at]
        margin = 2 * gains.std(ddof=1) / np.sqrt(TRIALS)
        print(
            f"  {start + BATCH * (at + 1):>3} labels: AUC {ours[:, at].mean():.3f} against "
            f"{random[:, at].mean():.3f} at random; gain {gains.mean():+.3f} ± {margin:.3f}"
        )


if __name__ == "__main__":
    rows, features = load()
    subtypes = np.array([[int(row["luad"] == "1")] for row in rows])
    compare("Subtype", features, subtypes, ["luad"], start=40, rounds=10)
    patterns = np.array([[int(row[name] == "2") for name in PATTERNS] for row in rows])
    reviewed = patterns.any(axis=1)
    compare("Predominant pattern", features[reviewed], patterns[reviewed], PATTERNS, 30, rounds=4)
