"""An outcome's true values beside each predictor's answers, and every figure that scores them."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import NamedTuple

import numpy as np

from histonote.evaluation import metrics
from histonote.evaluation.bootstrap import (
    FEWEST_PATIENTS,
    Draws,
    Estimate,
    interval,
    share,
    weights_of,
)
from histonote.evaluation.metrics import Bools, Floats, Index, Ranking, Weights
from histonote.evaluation.survival import concordance, log_rank_scores

MODEL = "model"
"""The key of the model's own answers, among those of the predictors that it is compared with."""


class Answers(NamedTuple):
    """What one predictor says. Both arrays are (rows, columns)."""

    scores: Floats
    calls: Bools | None = None
    """The classes that it names, or the high-risk group. None where it only ranks."""

    def take(self, rows: Index) -> "Answers":
        return Answers(self.scores[rows], None if self.calls is None else self.calls[rows])


@dataclass(frozen=True, eq=False)
class Sample:
    """One outcome on some rows, which are patients or slides."""

    truth: Floats
    """(rows, columns): 1 or 0 for each class, or one column of numbers or times. NaN is unknown."""
    classes: tuple[str, ...]
    """A name for each column. Empty for a number or a time."""
    events: Bools | None
    """For times: whether each ends in the event."""
    patient_index: Index
    answers: Mapping[str, Answers]

    def take(self, rows: Index) -> "Sample":
        return Sample(
            self.truth[rows],
            self.classes,
            None if self.events is None else self.events[rows],
            self.patient_index[rows],
            {name: each.take(rows) for name, each in self.answers.items()},
        )

    def with_answers(self, answers: Mapping[str, Answers]) -> "Sample":
        return dataclasses.replace(self, answers={**self.answers, **answers})

    def patients(self, rows: Bools | slice = slice(None)) -> int:
        return metrics.count_patients(self.patient_index[rows])

    def support(self, column: int) -> int:
        """The patients that a figure rests on: the smaller class, the events, or all of them."""
        if self.classes:
            return min(self.patients(self.truth[:, column] == value) for value in (0, 1))
        return self.patients() if self.events is None else self.patients(self.events)

    @property
    def best_support(self) -> int:
        return max(map(self.support, range(self.truth.shape[1])))

    def for_testing(self) -> Floats:
        """The truth as numbers that should rise with the scores."""
        if self.classes:
            return self.truth
        if self.events is None:
            return metrics.ranks(self.truth[:, 0])[:, None] / len(self.truth)
        return log_rank_scores(self.truth[:, 0], self.events)[:, None]

    def confusion(self) -> Index | None:
        """Counts of rows, by true class and then by the model's call.

        The last row and column are for none of the classes, which for one class is its absence.
        Of several calls, the one with the highest score counts.
        """
        scores, calls = self.answers[MODEL]
        if calls is None or not self.classes:
            return None
        none, present = len(self.classes), self.truth == 1
        known = present.any(axis=1) | (self.truth == 0).all(axis=1)
        called = np.where(calls.any(axis=1), np.where(calls, scores, -np.inf).argmax(axis=1), none)
        true = np.where(present.any(axis=1), present.argmax(axis=1), none)
        counts = np.zeros((none + 1, none + 1), np.int64)
        np.add.at(counts, (true[known], called[known]), 1)
        return counts


TITLES = {
    "auc": "AUC",
    "auprc": "AUPRC",
    "sensitivity": "Sensitivity",
    "specificity": "Specificity",
    "ppv": "PPV",
    "npv": "NPV",
    "accuracy": "Accuracy",
    "spearman": "Spearman correlation",
    "pearson": "Pearson correlation",
    "mae": "Mean absolute error",
    "rmse": "Root mean square error",
    "c_index": "C-index",
}
CHANCE = {"auc": 0.5, "c_index": 0.5, "spearman": 0.0, "pearson": 0.0}
"""What guessing scores, for each metric that can be the main one."""

Resampled = dict[str, Floats]
"""By metric, (columns, 1 + resamples): the figure, then in each resample. NaN is undefined."""

# Each gives the rows that a share is taken of. It counts those whose call is right.
_SHARES: dict[str, Callable[[Floats, Bools], Bools]] = {
    "sensitivity": lambda truth, calls: truth == 1,
    "specificity": lambda truth, calls: truth == 0,
    "ppv": lambda truth, calls: calls & (truth >= 0),
    "npv": lambda truth, calls: ~calls & (truth >= 0),
}


def resample(sample: Sample, predictor: str, draws: Draws) -> Resampled:
    """A predictor's metrics of scores. Those of calls are shares, which need no resamples."""
    scores = sample.answers[predictor].scores
    columns = [_metrics_of(sample, *pair) for pair in zip(sample.truth.T, scores.T, strict=True)]
    blocks = chain([np.ones((len(scores), 1), np.uint8)], weights_of(draws, sample.patient_index))
    with np.errstate(invalid="ignore", divide="ignore"):
        found = [[compute(weights) for compute in columns] for weights in blocks]
    return {
        metric: np.hstack([[column[metric] for column in block] for block in found])
        for metric in found[0][0]
    }


def _metrics_of(
    sample: Sample, truth: Floats, scores: Floats
) -> Callable[[Weights], dict[str, Floats]]:
    """A function that gives one column's metrics for a block of resamples."""
    if sample.classes:
        return Ranking(truth, scores).areas
    if (events := sample.events) is not None:
        return lambda weights: {"c_index": concordance(truth, events, scores, weights)}
    return partial(metrics.agreement, truth, scores)


def overall(sample: Sample, values: Floats) -> Estimate:
    """The mean over the columns of what `resample` gave, where they are defined."""
    defined = np.flatnonzero(~np.isnan(values[:, 0])).tolist()
    support = min((sample.support(column) for column in defined), default=0)
    if not defined:
        return Estimate(None, None, 0, len(sample.truth))
    return _estimate(values[defined].mean(axis=0), support, len(sample.truth))


def _estimate(values: Floats, support: int, total: int) -> Estimate:
    value = None if np.isnan(values[0]) else float(values[0])
    return Estimate(
        value, interval(values[1:]) if support >= FEWEST_PATIENTS else None, support, total
    )


def score(
    sample: Sample, predictor: str, names: Sequence[str], resampled: Resampled
) -> dict[str, Estimate]:
    """A predictor's figures, by name, from what `resample` gave for it.

    With several classes, `auc:solid` is one class against the rest, and `auc` their mean. A figure
    of calls is left out for a predictor that makes none.
    """
    calls, truth = sample.answers[predictor].calls, sample.truth
    several = len(sample.classes) > 1
    suffixes = [f":{name}" for name in sample.classes] if several else [""]
    figures = {}
    for name in names:
        if name in resampled:
            values = resampled[name]
            figures[name] = overall(sample, values)
            for column, suffix in enumerate(suffixes if several else ()):
                known = int((truth[:, column] >= 0).sum())
                figures[name + suffix] = _estimate(values[column], sample.support(column), known)
        elif calls is not None and name in _SHARES:
            for suffix, true, called in zip(suffixes, truth.T, calls.T, strict=True):
                rows = _SHARES[name](true, called)
                figures[name + suffix] = share((true == called)[rows], sample.patient_index[rows])
        elif calls is not None:
            right = ((truth == calls) | np.isnan(truth)).all(axis=1)
            figures[name] = share(right, sample.patient_index)
    return figures
