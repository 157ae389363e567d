"""A figure with its 95% interval. Patients are resampled, so their slides stay together."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from histonote.evaluation.metrics import count_patients, wilson

RESAMPLES = 1000
FEWEST_PATIENTS = 3
"""With fewer in a class, resamples barely differ and an interval would be too narrow."""
_CELLS_A_BLOCK = 500_000  # bounds the memory

Draws = Sequence[NDArray[np.uint8]]
"""Blocks of shape (patients, resamples): how often each patient is drawn."""


@dataclass(frozen=True)
class Estimate:
    """One figure, and the counts behind it."""

    value: float | None
    """None where it is undefined, as an AUC is without both positives and negatives."""
    interval: tuple[float, float] | None
    """The 95% confidence interval; None where the patients are too few, or none were resampled."""
    count: int
    """A share's numerator. In `Figures`, an AUC's positives or the AUCs that a mean is of.
    Otherwise the patients that the figure rests on: the smaller class, or the events."""
    total: int
    """A share's denominator, the rows that were scored, or the AUCs that a mean could be of."""

    def __str__(self) -> str:
        if self.value is None:
            return "undefined"
        if not self.interval or self.interval[0] == self.interval[1]:
            return rounded(self.value)
        low, high = map(rounded, self.interval)
        return f"{rounded(self.value)} ({low} to {high})"


def rounded(value: float) -> str:
    """Three decimals for a share or an AUC, and about three digits for an error in any unit."""
    return f"{value:z,.{sum(abs(value) < limit for limit in (1.0005, 10, 100))}f}"


def draw_patients(patients: int) -> Draws:
    """Always the same, so that two models scored on one cohort meet the same resamples."""
    generator = np.random.default_rng(0)

    def resample() -> NDArray[np.uint8]:
        drawn = generator.integers(patients, size=patients)
        return np.bincount(drawn, minlength=patients).astype(np.uint8)

    count = min(1 + patients * RESAMPLES // _CELLS_A_BLOCK, RESAMPLES // 50)
    blocks = np.array_split(np.arange(RESAMPLES), count)
    return [np.stack([resample() for _ in block], axis=1) for block in blocks]


def weights_of(draws: Draws, patient_index: NDArray[np.int64]) -> Iterator[NDArray[np.uint8]]:
    """Blocks of shape (rows, resamples). Few rows, such as one site's, get fewer and wider ones."""
    step = max(1, _CELLS_A_BLOCK // (len(patient_index) * draws[0].shape[1])) if draws else 1
    for start in range(0, len(draws), step):
        yield np.hstack([block[patient_index] for block in draws[start : start + step]])


def interval(resampled: NDArray[np.float64]) -> tuple[float, float] | None:
    """The central 95% of the resamples in which the figure is defined."""
    defined = resampled[np.isfinite(resampled)]
    if not len(defined):
        return None
    low, high = np.percentile(defined, [2.5, 97.5])
    return float(low), float(high)


def share(hits: NDArray[np.bool_], patient_index: NDArray[np.int64]) -> Estimate:
    """The share of `hits`. Its Wilson interval counts the patients, and not their slides."""
    patients, value = count_patients(patient_index), float(hits.mean()) if len(hits) else None
    bounds = wilson(value, patients) if value is not None and patients >= FEWEST_PATIENTS else None
    return Estimate(value, bounds, int(hits.sum()), len(hits))
