"""What the out-of-fold scores decide: how the streams are mixed, calibration and thresholds."""

import itertools
import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.special import expit, logit

from histonote.evaluation.metrics import best_threshold
from histonote.mil.ensemble.targets import Targets
from histonote.mil.settings import Calibration

_Array = NDArray[np.float64]

_LINEAR_SHARES = {0.5: 0.0, 0.25: 1.0, 0.75: 1.0, 0.0: 2.0, 1.0: 2.0}
"""Each with the log-likelihood that it must gain over an even mix, lest noise choose."""
_NO_BORROWING_COST = 2.0
_LEAST_SLOPE = 0.05
"""In logits for a standard deviation. Above 0, so that scores keep their order."""


class Blend(NamedTuple):
    linear_share: float
    borrowing: float


def choose_mixing(
    streams: _Array, targets: Targets, borrowing: float
) -> tuple[_Array, list[Blend]]:
    """The matrix, (2 O, O), that makes scores of `streams`, (S, 2 O), and each family's blend."""
    outputs, varied = targets.values.shape[1], targets.varied
    mixing, blends = np.zeros((2 * outputs, outputs)), []
    for family in targets.families:
        columns = [column for column in family if varied[column]]
        if not columns:
            blends.append(Blend(0, 0))
            continue
        rows = [*columns, *(outputs + column for column in columns)]
        blend, matrix = _best_blend(streams[:, rows], targets, columns, borrowing)
        mixing[np.ix_(rows, columns)] = matrix
        blends.append(blend)
    return mixing, blends


def _best_blend(
    streams: _Array, targets: Targets, columns: list[int], borrowing: float
) -> tuple[Blend, _Array]:
    costs, matrices = {}, {}
    applicable = streams[targets.applies[:, columns[0]]]
    for blend in itertools.starmap(Blend, itertools.product(_LINEAR_SHARES, (borrowing, 0.0))):
        matrices[blend] = _matrix(applicable, blend)
        scores = streams @ matrices[blend]
        losses = (
            _platt(score, targets.values[:, column], targets.weights[:, column])[1]
            for score, column in zip(scores.T, columns, strict=True)
        )
        prior = _LINEAR_SHARES[blend.linear_share] + _NO_BORROWING_COST * (not blend.borrowing)
        costs[blend] = sum(losses) + prior
    best = min(costs, key=costs.__getitem__)
    return best, matrices[best]


def _matrix(streams: _Array, blend: Blend) -> _Array:
    """Mix the two streams at one scale, then let the siblings borrow from each other.

    Siblings often differ along one axis, as patterns do by grade. Multiplying by I + b S / tr S,
    with S their scores' covariance, strengthens such axes, which all the siblings have helped to
    find, against each sibling's own noise.
    """
    attention, linear = np.split(streams.std(axis=0).clip(min=1e-6), 2)
    share = blend.linear_share
    mixed = np.vstack(
        [np.diag((1 - share) * np.ones_like(linear)), np.diag(share * attention / linear)]
    )
    covariance = np.atleast_2d(np.cov(streams @ mixed, rowvar=False, bias=True))
    shared = covariance / (np.trace(covariance) or 1)
    return mixed @ (np.eye(len(shared)) + blend.borrowing * shared)


def calibrate(scores: _Array, targets: Targets, column: int) -> tuple[Calibration, float]:
    """One output's calibration and threshold, from its out-of-fold `scores`, (S,).

    An output that only ranks is fitted to what it was trained on, unnamed children and all.
    """
    values, weights = targets.values[:, column], targets.weights[:, column]
    if not targets.varied[column]:
        rate = (weights @ values + 0.5) / (weights.sum() + 1)
        return Calibration(slope=0, intercept=logit(rate)), float(weights @ values == 0)
    if (trusted := targets.trusted[:, column]).any():
        values, weights = np.ceil(values), targets.shares * trusted
    calibration, _ = _platt(scores, values, weights)
    taught = weights > 0
    if values[taught].all():
        return calibration, 0.0
    probabilities = expit(calibration.slope * scores[taught] + calibration.intercept)
    return calibration, best_threshold((values[taught] > 0).astype(np.int64), probabilities)


def _platt(scores: _Array, values: _Array, weights: _Array) -> tuple[Calibration, float]:
    """Platt scaling (1999), and its loss. Its softened targets keep a clean split finite."""
    taught = weights > 0
    scores, values, weights = scores[taught], values[taught], weights[taught]
    positives, negatives = weights @ values, weights @ (1 - values)
    soft = values * (positives + 1) / (positives + 2) + (1 - values) / (negatives + 2)
    centre, spread = scores.mean(), max(scores.std(), 1e-6)
    design = np.column_stack([(scores - centre) / spread, np.ones(len(scores))])

    def loss(parameters: _Array) -> tuple[float, _Array]:
        logits = design @ parameters
        value = weights @ (np.logaddexp(0, logits) - soft * logits)
        return value, (weights * (expit(logits) - soft)) @ design

    bounds = [(_LEAST_SLOPE, math.inf), (-math.inf, math.inf)]
    fit = minimize(loss, [1.0, 0.0], jac=True, method="L-BFGS-B", bounds=bounds)
    slope = fit.x[0] / spread
    return Calibration(slope=slope, intercept=fit.x[1] - slope * centre), float(fit.fun)
