"""Blending, calibration and thresholds, all fitted on out-of-fold scores."""

import math
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, logit

from histonote.evaluation.metrics import best_threshold
from histonote.models.hierarchy import LabelTargets
from histonote.models.settings import Calibration
from histonote.targets import Floats, Target

_LEAST_SLOPE = 0.05
"""In logits for a standard deviation. Above 0, so that scores keep their order."""


_PRIOR_SLOPE, _PRIOR_INTERCEPT = 0.3, 0.5
"""How far a hospital usually moves a calibration. The prior has heavy tails for the others."""


class Line(NamedTuple):
    """A calibration of all of a target's outputs, which share one slope."""

    slope: float
    intercepts: Floats
    loss: float

    def apply(self, scores: Floats) -> Floats:
        return self.slope * scores + self.intercepts

    @property
    def calibration(self) -> tuple[Calibration, ...]:
        return tuple(Calibration(slope=self.slope, intercept=each) for each in self.intercepts)


def fit_line(
    target: Target,
    scores: Floats,
    values: Floats,
    weights: Floats | None = None,
    *,
    calibrated: bool = False,
) -> Line:
    """Fit `scores`, (U, O), to `values` by the target's own loss. The slope stays positive.

    Args:
        calibrated: The scores were calibrated elsewhere, so a prior draws the line towards the
            identity. Otherwise it only keeps the slope finite where the classes do not overlap.
    """
    weights = np.ones(len(scores)) if weights is None else weights
    values, scale, offset = target.standardised(values)
    centre, spread = scores.mean(axis=0), max(float(scores.std(axis=0).mean()), 1e-6)
    standard, count = (scores - centre) / spread, scores.shape[1]
    start, widths = np.append(1.0, np.zeros(count)), np.append(3.0, np.full(count, 30.0))
    if calibrated:
        start = np.append(spread, centre - offset) / scale
        widths = np.append(_PRIOR_SLOPE * start[0], np.full(count, _PRIOR_INTERCEPT))

    def cost(parameters: Floats) -> tuple[float, Floats]:
        loss, by_score = target.loss(parameters[0] * standard + parameters[1:], values, weights)
        gradient = np.append((by_score * standard).sum(), by_score.sum(axis=0))
        away = (parameters - start) / widths
        if not calibrated:
            return loss + float(away @ away) / 2, gradient + away / widths
        prior = 2 * np.log1p(away**2 / 3).sum()  # Student's t, with 3 degrees of freedom
        return loss + float(prior), gradient + 4 * away / (3 + away**2) / widths

    bounds = [(min(_LEAST_SLOPE, start[0]), math.inf), *[(-math.inf, math.inf)] * count]
    fit = minimize(cost, start, jac=True, method="L-BFGS-B", bounds=bounds)
    slope = float(fit.x[0]) * scale / spread
    return Line(slope, fit.x[1:] * scale + offset - slope * centre, float(fit.fun))


class _Platt(NamedTuple):
    """One label's fit to its scores in standard deviations."""

    slope: float
    intercept: float
    loss: float


def calibrate(scores: Floats, targets: LabelTargets) -> list[tuple[Calibration, float]]:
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


def _flat(targets: LabelTargets, output: int) -> tuple[Calibration, float]:
    """With one class there is only its rate to report. It is always called, or never."""
    values, weights = targets.for_scoring(output)
    rate = (weights @ values + 0.5) / (weights.sum() + 1)
    return Calibration(slope=0, intercept=logit(rate)), float(weights @ values == 0)


def _fitted(
    scores: Floats, targets: LabelTargets, output: int, slope: float | None
) -> tuple[Calibration, float]:
    line, (centre, spread) = platt(scores, targets, output, slope), _scale(scores, targets, output)
    slope = line.slope / spread
    calibration = Calibration(slope=slope, intercept=line.intercept - slope * centre)
    classes = targets.classes(output)
    if 0 not in classes:
        return calibration, 0.0
    return calibration, best_threshold(classes, expit(slope * scores + calibration.intercept))


def platt(scores: Floats, targets: LabelTargets, output: int, slope: float | None = None) -> _Platt:
    """Platt scaling, whose softened targets keep a clean split finite. A given `slope` is kept."""
    values, weights = targets.for_scoring(output)
    positives, negatives = weights @ values, weights @ (1 - values)
    soft = values * (positives + 1) / (positives + 2) + (1 - values) / (negatives + 2)
    centre, spread = _scale(scores, targets, output)
    design = np.column_stack([(scores - centre) / spread, np.ones(len(scores))])

    def loss(parameters: Floats) -> tuple[float, Floats]:
        logits = design @ parameters
        value = weights @ (np.logaddexp(0, logits) - soft * logits)
        return value, (weights * (expit(logits) - soft)) @ design

    bounds = [(slope or _LEAST_SLOPE, slope or math.inf), (-math.inf, math.inf)]
    fit = minimize(loss, [slope or 1.0, 0.0], jac=True, method="L-BFGS-B", bounds=bounds)
    return _Platt(float(fit.x[0]), float(fit.x[1]), float(fit.fun))


def _scale(scores: Floats, targets: LabelTargets, output: int) -> tuple[float, float]:
    applicable = scores[targets.applies[:, output]]
    return float(applicable.mean()), max(float(applicable.std()), 1e-6)


_LINEAR_SHARES = (0.1, 0.5, 1.0)
_EVIDENCE = 2.0
"""The log-likelihood that each output must gain over the usual blend, to rule out noise."""


class Blend(NamedTuple):
    linear_share: float
    borrowing: float


def choose_mixing(
    streams: Floats, targets: LabelTargets, borrowing: float
) -> tuple[Floats, list[Blend]]:
    """The matrix, (2 O, O), that makes scores of `streams`, (S, 2 O), and each family's blend.

    As a rule, labels without a parent rest mostly on attention. Children have fewer and weaker
    labels: they take half from the linear stream, and borrow from each other.
    """
    count, varied = targets.values.shape[1], targets.varied
    mixing, blends = np.zeros((2 * count, count)), []
    for family in targets.families:
        blend = Blend(0.1, 0.0) if family[0] in targets.roots else Blend(0.5, borrowing)
        if outputs := [o for o in family if varied[o]]:
            rows = [*outputs, *(count + o for o in outputs)]
            blend, matrix = _best(streams[:, rows], targets, outputs, blend)
            mixing[np.ix_(rows, outputs)] = matrix
        blends.append(blend)
    return mixing, blends


def _best(
    streams: Floats, targets: LabelTargets, outputs: list[int], usual: Blend
) -> tuple[Blend, Floats]:
    applicable = streams[targets.applies[:, outputs[0]]]

    def cost(blend: Blend) -> float:
        scores = streams @ _matrix(applicable, blend)
        losses = [platt(each, targets, o).loss for each, o in zip(scores.T, outputs, strict=True)]
        return float(np.mean(losses)) + _EVIDENCE * (blend != usual)

    blends = (Blend(share, b) for share in _LINEAR_SHARES for b in sorted({0.0, usual.borrowing}))
    best = min(blends, key=cost)
    return best, _matrix(applicable, best)


def _matrix(streams: Floats, blend: Blend) -> Floats:
    """Mix the two streams at one scale, then let the siblings borrow from each other.

    Siblings often differ along one axis, as patterns do by grade. Multiplying by I + b S / tr S,
    with S their scores' covariance, strengthens such axes, which all the siblings have helped to
    find, against each sibling's own noise.
    """
    attention, linear = np.split(1 / streams.std(axis=0).clip(min=1e-6), 2)
    share = blend.linear_share
    mixed = np.vstack([np.diag((1 - share) * attention), np.diag(share * linear)])
    covariance = np.atleast_2d(np.cov(streams @ mixed, rowvar=False, bias=True))
    shared = covariance / (np.trace(covariance) or 1)
    return np.asarray(mixed @ (np.eye(len(shared)) + blend.borrowing * shared))
