"""The first paper's metrics (section 4). A target is 1, 0, or -1 for unknown, which is ignored."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from sklearn.metrics import roc_auc_score, roc_curve

DEFAULT_THRESHOLD = 0.5


@dataclass(frozen=True)
class LabelScore:
    auc: float | None
    """None where it is undefined, for want of positives or of negatives."""
    positives: int
    negatives: int
    unknown: int


@dataclass(frozen=True)
class Scores:
    subset_accuracy: float
    """The share of slides on which every known label is called correctly."""
    correct: int
    slides: int
    """Those with at least one known label."""
    labels: dict[str, LabelScore]


def score(
    names: Sequence[str],
    targets: NDArray[np.int64],
    probabilities: NDArray[np.float64],
    calls: NDArray[np.bool_],
) -> Scores:
    """Score arrays of shape (slides, labels), in which at least one target is known."""
    known = targets >= 0
    scored = known.any(axis=1)
    right = ((calls == targets) | ~known).all(axis=1)
    correct, slides = int((right & scored).sum()), int(scored.sum())
    labels = {
        name: _score_label(targets[scored, column], probabilities[scored, column])
        for column, name in enumerate(names)
    }
    return Scores(correct / slides, correct, slides, labels)


def _score_label(targets: NDArray[np.int64], probabilities: NDArray[np.float64]) -> LabelScore:
    known = targets >= 0
    positives, negatives = int((targets == 1).sum()), int((targets == 0).sum())
    auc = None
    if positives and negatives:
        auc = float(roc_auc_score(targets[known], probabilities[known]))
    return LabelScore(auc, positives, negatives, int((~known).sum()))


def best_threshold(targets: NDArray[np.int64], probabilities: NDArray[np.float64]) -> float:
    """The cut that maximises sensitivity minus the false-positive rate (Youden's J).

    It lies halfway between the scores on either side, which changes no call on these slides and
    leaves a margin for new ones. Where no cut beats chance, it is `DEFAULT_THRESHOLD`.
    """
    known = targets >= 0
    if len(np.unique(targets[known])) < 2:
        return DEFAULT_THRESHOLD
    false, true, cuts = roc_curve(targets[known], probabilities[known], drop_intermediate=False)
    best = int(np.argmax(true - false))
    if true[best] <= false[best]:
        return DEFAULT_THRESHOLD
    return float(cuts[best] + cuts[best + 1]) / 2
