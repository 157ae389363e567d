"""Statistics of classes and of numbers, each computed for many bootstrap resamples at once.

A target is 1, 0, or -1 for unknown, which is ignored. `weights` are (cases, resamples): how often
each case is drawn.
"""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from histonote.scheme import Label

Floats = NDArray[np.float64]
Bools = NDArray[np.bool_]
Index = NDArray[np.int64]
Weights = NDArray[np.uint8]
Sums = NDArray[np.int32]

DEFAULT_THRESHOLD = 0.5
Z_95 = 1.959964
_BINS, _CASES_A_BIN = 10, 15


class Curve(NamedTuple):
    """A ROC curve: the shares of negatives and of positives at or above each falling cut."""

    false: Floats
    true: Floats
    cuts: Floats


class Ranking:
    """How the positives' scores stand among the negatives'. Sorted once, for many resamples.

    Args:
        targets, scores: One for each case. Cases with an unknown target are left out.
        patient_index: Each case's patient; by default each case is its own.
    """

    def __init__(
        self,
        targets: NDArray[Any],
        scores: Floats,
        patient_index: NDArray[np.int64] | None = None,
    ) -> None:
        patients = np.arange(len(targets)) if patient_index is None else patient_index
        order = np.argsort(scores)
        positive, negative = order[targets[order] == 1], order[targets[order] == 0]
        self.positives, self.negatives = scores[positive], scores[negative]
        self._positive_patients, self._negative_patients = patients[positive], patients[negative]
        self._below = np.searchsorted(self.negatives, self.positives, "left")
        self._not_above = np.searchsorted(self.negatives, self.positives, "right")

    @property
    def auc(self) -> float | None:
        """The chance that a positive outscores a negative, a tie counting half."""
        pairs = len(self.positives) * len(self.negatives)
        return float((self._below + self._not_above).sum() / (2 * pairs)) if pairs else None

    @property
    def patients(self) -> tuple[int, int]:
        """The number of patients with a positive case, and with a negative one."""
        return count_patients(self._positive_patients), count_patients(self._negative_patients)

    def resampled(self, draws: Weights) -> Floats:
        """The AUC for each column of `draws`: (patients, resamples), how often each is drawn."""
        return self._auc(
            draws[self._positive_patients], running_sums(draws[self._negative_patients])
        )

    def areas(self, draws: Weights) -> dict[str, Floats]:
        """The AUC and the AUPRC for each column of `draws`. They share the running sums."""
        weights = draws[self._positive_patients]
        negatives = running_sums(draws[self._negative_patients])
        return {"auc": self._auc(weights, negatives), "auprc": self._auprc(weights, negatives)}

    def _auc(self, weights: Weights, negatives: Sums) -> Floats:
        wins = (weights * (negatives[self._below] + negatives[self._not_above])).sum(axis=0)
        with np.errstate(invalid="ignore"):  # NaN for a resample with only one class
            return np.asarray(wins / (2.0 * weights.sum(axis=0) * negatives[-1]))

    def _auprc(self, weights: Weights, negatives: Sums) -> Floats:
        """The area under the precision-recall curve, as a sum of steps."""
        positives = running_sums(weights)
        true = positives[-1] - positives[np.searchsorted(self.positives, self.positives)]
        called = true + negatives[-1] - negatives[self._below]
        area = (weights * true / called.clip(min=1)).sum(axis=0)
        return np.where(
            np.minimum(positives[-1], negatives[-1]) > 0, area / positives[-1].clip(min=1), np.nan
        )

    def curve(self) -> Curve:
        cuts = np.append(np.inf, np.unique(np.append(self.positives, self.negatives))[::-1])
        false, true = (
            (len(scores) - np.searchsorted(scores, cuts)) / len(scores)
            for scores in (self.negatives, self.positives)
        )
        return Curve(false, true, cuts)


def count_patients(patient_index: Index) -> int:
    """The number of different patients. `np.unique` would take many times as long."""
    return int(np.count_nonzero(np.bincount(patient_index)))


def running_sums(weights: Weights) -> Sums:
    """Row i is the sum of the rows before i; the last row is the total."""
    # NumPy sums down each column in turn, which is quickest where a column is contiguous.
    sums = np.zeros((len(weights) + 1, weights.shape[1]), np.int32, order="F")
    np.cumsum(np.asfortranarray(weights), axis=0, dtype=np.int32, out=sums[1:])
    return sums


def predominance_rankings(
    cells: NDArray[np.int64], scores: Floats, patient_index: NDArray[np.int64]
) -> list[Ranking]:
    """For each child of one parent: its predominant patients against the other predominant ones.

    Slides with no predominant child are left out, and a patient has the mean score of the rest.

    Args:
        cells: (slides, children), the labels as in a table, with 2 for predominant.
        scores: (slides, children), each child's score given the parent.
        patient_index: (slides,), each one's patient, numbered from 0.
    """
    predominant = cells == Label.PREDOMINANT
    rows = predominant.any(axis=1)
    patients, index, slides = np.unique(
        patient_index[rows], return_inverse=True, return_counts=True
    )
    return [
        Ranking(
            (np.bincount(index, marks) > 0).astype(np.int64),
            # Single precision, so that the mean of equal scores ties with them.
            (np.bincount(index, values) / slides).astype(np.float32).astype(np.float64),
            patients,
        )
        for marks, values in zip(predominant[rows].T, scores[rows].T, strict=True)
    ]


def macro(aucs: Iterable[float | None]) -> float | None:
    """The mean of those that are defined."""
    defined = [auc for auc in aucs if auc is not None]
    return sum(defined) / len(defined) if defined else None


def called_right(targets: NDArray[np.int64], calls: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Of (slides, labels), the slides on which every known label is called correctly."""
    return np.asarray(((calls == targets) | (targets < 0)).all(axis=1))


def best_threshold(targets: NDArray[np.int64], probabilities: Floats) -> float:
    """The cut that maximises sensitivity minus the false-positive rate (Youden's J).

    It lies halfway between the scores on either side, which changes no call on these slides and
    leaves a margin for new ones. Where no cut beats chance, it is `DEFAULT_THRESHOLD`.
    """
    ranking = Ranking(targets, probabilities)
    if ranking.auc is None:
        return DEFAULT_THRESHOLD
    false, true, cuts = ranking.curve()
    best = int(np.argmax(true - false))
    if true[best] <= false[best]:
        return DEFAULT_THRESHOLD
    return float(cuts[best] + cuts[best + 1]) / 2


def wilson(share: float, count: int) -> tuple[float, float]:
    """Wilson's 95% interval for a share of `count` independent cases."""
    spread = Z_95**2 / count
    half = math.sqrt(spread * share * (1 - share) + spread**2 / 4)
    low, high = ((share + spread / 2 + sign * half) / (1 + spread) for sign in (-1, 1))
    return max(0.0, min(low, share)), min(1.0, max(high, share))


def calibration_bins(
    scores: Floats, present: NDArray[np.bool_]
) -> tuple[Floats, Floats, NDArray[np.int64]]:
    """Each bin's mean score, share of positives and size. Equal scores share a bin."""
    bins = min(_BINS, max(2, len(scores) // _CASES_A_BIN))
    rank = np.searchsorted(np.sort(scores), scores)
    _, index, counts = np.unique(
        rank * bins // len(scores), return_inverse=True, return_counts=True
    )
    return np.bincount(index, scores) / counts, np.bincount(index, present) / counts, counts


def ranks(values: Floats, weights: Weights | None = None) -> Floats:
    """Ranks from 1, with ties sharing their mean. With `weights`, a column for each resample."""
    order = np.argsort(values)
    left, right = (np.searchsorted(values[order], values, side) for side in ("left", "right"))
    if weights is None:
        return (left + right + 1) / 2
    passed = running_sums(weights[order])
    return (passed[left] + passed[right] + 1) / 2


def pearson(truth: Floats, scores: Floats, weights: Weights) -> Floats:
    """The correlation in each resample. `truth` and `scores` may have a column for each."""

    def centred(values: Floats) -> Floats:
        columns = (values - values[0]).reshape(len(values), -1)  # so that a constant is exactly 0
        return np.asarray(columns - (weights * columns).sum(axis=0) / weights.sum(axis=0))

    x, y = centred(truth), centred(scores)
    xy, xx, yy = ((weights * one * other).sum(axis=0) for one, other in ((x, y), (x, x), (y, y)))
    return np.asarray(xy / np.sqrt(xx * yy))


def spearman(truth: Floats, scores: Floats, weights: Weights) -> Floats:
    return pearson(ranks(truth, weights), ranks(scores, weights), weights)


def agreement(truth: Floats, scores: Floats, weights: Weights) -> dict[str, Floats]:
    """A number's correlations, and its mean absolute and root mean square error."""
    errors, drawn = scores - truth, weights.sum(axis=0)
    return {
        "spearman": spearman(truth, scores, weights),
        "pearson": pearson(truth, scores, weights),
        "mae": np.abs(errors) @ weights / drawn,
        "rmse": np.sqrt(errors**2 @ weights / drawn),
    }
