"""The bootstrap against a loop over scikit-learn, and how the commands grow, on synthetic input.

Usage: python benchmarks/evaluation.py
"""

import logging
import resource
import tempfile
import time
from pathlib import Path

import numpy as np
from sklearn.metrics import roc_auc_score

from histonote.cohorts.audit import audit
from histonote.cohorts.build import build_cohort
from histonote.evaluation.bootstrap import RESAMPLES, draw_patients
from histonote.evaluation.evaluate import evaluate
from histonote.evaluation.metrics import Ranking
from histonote.io.tables import write_table
from histonote.scheme import load_scheme

SCHEME = load_scheme()
LABELS = list(SCHEME.labels)


def seconds(job, *arguments, **options):
    start = time.process_time()
    job(*arguments, **options)
    return time.process_time() - start


def bootstrap(slides=10_000):
    generator = np.random.default_rng(0)
    targets, patients = generator.integers(2, size=slides), np.arange(slides) // 2
    scores, draws = generator.normal(targets), draw_patients(slides // 2)

    def ours():
        ranking = Ranking(targets, scores, patients)
        return [ranking.resampled(block) for block in draws]

    def loop():
        return [roc_auc_score(targets, scores, sample_weight=each[patients]) for each in draws[0].T]

    assert np.allclose(ours()[0], loop())
    mine, theirs = seconds(ours), seconds(loop) * len(draws)
    print(f"{RESAMPLES} resamples of one AUC on {slides:,} slides: {mine:.3f} s;", end=" ")
    print(f"scikit-learn (from one block) {theirs:.1f} s; {theirs / mine:.0f} times quicker")


def commands(folder, slides):
    """Two slides a report, from 50 sites."""
    generator = np.random.default_rng(0)
    ids = [f"R{number // 2}_{number % 2}" for number in range(slides)]
    rows = (
        [f"R{number}", f"site {generator.integers(50)}"]
        + [1 + SCHEME.can_be_predominant(name) if name == present else None for name in LABELS]
        for number, present in enumerate(generator.choice(LABELS, slides // 2))
    )
    labels, cohort, predictions = (folder / f"{name}.csv" for name in "lcp")
    write_table(labels, ["report_id", "site", *LABELS], rows)
    scores = generator.random((slides, len(LABELS))).tolist()
    write_table(
        predictions, ["slide_id", *LABELS], ([i, *s] for i, s in zip(ids, scores, strict=True))
    )
    times = {
        "cohort": seconds(build_cohort, labels, cohort, mapping=predictions, test_share=0.2),
        "audit": seconds(audit, cohort),
        "evaluate": seconds(
            evaluate, predictions, cohort, split="all", output=folder / "page.html"
        ),
    }
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    shown = ", ".join(f"{name} {each:.1f} s" for name, each in times.items())
    print(f"{slides:,} slides: {shown}; peak so far {peak:.0f} MB")


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    bootstrap()
    for size in (1_000, 10_000, 50_000):
        with tempfile.TemporaryDirectory() as scratch:
            commands(Path(scratch), size)
