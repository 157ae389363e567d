"""Calibration and thresholds, from out-of-fold scores."""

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

_LEAST_SLOPE = 0.05
"""In logits for a standard deviation. Above 0, so that scores keep their order."""


class Line(NamedTuple):
    """A fit to scores in standard deviations."""

    slope: float
    intercept: float
    loss: float


def calibrate(scores: _Array, targets: Targets) -> list[tuple[Calibration, float]]:
    """Each output's calibration and threshold, from `scores`, (S, O).

    An output that only ranks is fitted to what it was trained on, unnamed children and all. Such
    siblings share one slope: with a handful of positives each, their own would be mostly noise.
    """
    results, varied = {}, targets.varied
    for family in targets.families:
        ranking = [o for o in family if varied[o] and not targets.trusted[:, o].any()]
        slopes = [platt(scores[:, o], targets, o).slope for o in ranking]
        positives = [targets.weights[:, o] @ targets.values[:, o] for o in ranking]
        for o in family:
            shared = float(np.average(slopes, weights=positives)) if o in ranking else None
            results[o] = (
                _fitted(scores[:, o], targets, o, shared) if varied[o] else _flat(targets, o)
            )
    return [results[o] for o in sorted(results)]


def _flat(targets: Targets, output: int) -> tuple[Calibration, float]:
    """With one class there is only its rate to report. It is always called, or never."""
    values, weights = targets.for_scoring(output)
    rate = (weights @ values + 0.5) / (weights.sum() + 1)
    return Calibration(slope=0, intercept=logit(rate)), float(weights @ values == 0)


def _fitted(
    scores: _Array, targets: Targets, output: int, slope: float | None
) -> tuple[Calibration, float]:
    line, (centre, spread) = platt(scores, targets, output, slope), _scale(scores, targets, output)
    slope = line.slope / spread
    calibration = Calibration(slope=slope, intercept=line.intercept - slope * centre)
    classes = targets.classes(output)
    if 0 not in classes:
        return calibration, 0.0
    return calibration, best_threshold(classes, expit(slope * scores + calibration.intercept))


def platt(scores: _Array, targets: Targets, output: int, slope: float | None = None) -> Line:
    """Platt scaling, whose softened targets keep a clean split finite. A given `slope` is kept."""
    values, weights = targets.for_scoring(output)
    positives, negatives = weights @ values, weights @ (1 - values)
    soft = values * (positives + 1) / (positives + 2) + (1 - values) / (negatives + 2)
    centre, spread = _scale(scores, targets, output)
    design = np.column_stack([(scores - centre) / spread, np.ones(len(scores))])

    def loss(parameters: _Array) -> tuple[float, _Array]:
        logits = design @ parameters
        value = weights @ (np.logaddexp(0, logits) - soft * logits)
        return value, (weights * (expit(logits) - soft)) @ design

    bounds = [(slope or _LEAST_SLOPE, slope or math.inf), (-math.inf, math.inf)]
    fit = minimize(loss, [slope or 1.0, 0.0], jac=True, method="L-BFGS-B", bounds=bounds)
    return Line(float(fit.x[0]), float(fit.x[1]), float(fit.fun))


def _scale(scores: _Array, targets: Targets, output: int) -> tuple[float, float]:
    applicable = scores[targets.applies[:, output]]
    return float(applicable.mean()), max(float(applicable.std()), 1e-6)
