"""The metrics of Batchkala et al. (section 4), and the within-parent AUC.

A target is 1, 0, or -1 for unknown, which is ignored.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from histonote.scheme import Label

DEFAULT_THRESHOLD = 0.5


class Ranking:
    """How the positives' scores stand among the negatives'. Sorted once, for many resamples.

    Args:
        targets, scores: One for each slide. Cases with an unknown target are left out.
        patient_index: The index of each case's patient; by default each case is its own.
    """

    def __init__(
        self,
        targets: NDArray[np.int64],
        scores: NDArray[np.float64],
        patient_index: NDArray[np.int64] | None = None,
    ) -> None:
        patient_index = np.arange(len(targets)) if patient_index is None else patient_index
        order = np.argsort(scores[targets == 0])
        self.positives, self.negatives = scores[targets == 1], scores[targets == 0][order]
        self._positive_patients, self._negative_patients = (
            patient_index[targets == 1],
            patient_index[targets == 0][order],
        )
        self._below = np.searchsorted(self.negatives, self.positives, "left")
        self._not_above = np.searchsorted(self.negatives, self.positives, "right")

    @property
    def auc(self) -> float | None:
        """The chance that a positive outscores a negative, a tie counting half."""
        pairs = len(self.positives) * len(self.negatives)
        return float((self._below + self._not_above).sum() / (2 * pairs)) if pairs else None

    @property
    def patients(self) -> tuple[int, int]:
        """How many have a positive slide, and how many a negative one."""
        return len(np.unique(self._positive_patients)), len(np.unique(self._negative_patients))

    def resampled(self, draws: NDArray[np.uint8]) -> NDArray[np.float64]:
        """The AUC for each column of `draws`: (patients, resamples), how often each is drawn."""
        passed = np.zeros((len(self.negatives) + 1, draws.shape[1]), np.int32)
        np.cumsum(draws[self._negative_patients], axis=0, dtype=np.int32, out=passed[1:])
        weights = draws[self._positive_patients]
        wins = (weights * (passed[self._below] + passed[self._not_above])).sum(axis=0)
        with np.errstate(invalid="ignore"):  # NaN for a resample with only one class
            return np.asarray(wins / (2.0 * weights.sum(axis=0) * passed[-1]))

    def curve(self) -> "Curve":
        cuts = np.append(np.inf, np.unique(np.append(self.positives, self.negatives))[::-1])
        false, true = (
            (len(scores) - np.searchsorted(scores, cuts)) / len(scores)
            for scores in (self.negatives, np.sort(self.positives))
        )
        return Curve(false, true, cuts)


class Curve(NamedTuple):
    """A ROC curve: the shares of negatives and of positives at or above each falling cut."""

    false: NDArray[np.float64]
    true: NDArray[np.float64]
    cuts: NDArray[np.float64]


def predominance_rankings(
    cells: NDArray[np.int64], scores: NDArray[np.float64], patient_index: NDArray[np.int64]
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


def best_threshold(targets: NDArray[np.int64], probabilities: NDArray[np.float64]) -> float:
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
