"""How each family of siblings makes its scores of the two streams, by their out-of-fold values."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from histonote.mil.ensemble.calibration import platt
from histonote.mil.ensemble.targets import Targets

_Array = NDArray[np.float64]

_LINEAR_SHARES = (0.1, 0.5, 1.0)
_EVIDENCE = 2.0
"""The log-likelihood that each output must gain to leave the usual blend, lest noise choose."""


class Blend(NamedTuple):
    linear_share: float
    borrowing: float


def choose_mixing(
    streams: _Array, targets: Targets, borrowing: float
) -> tuple[_Array, list[Blend]]:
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
    streams: _Array, targets: Targets, outputs: list[int], usual: Blend
) -> tuple[Blend, _Array]:
    applicable = streams[targets.applies[:, outputs[0]]]

    def cost(blend: Blend) -> float:
        scores = streams @ _matrix(applicable, blend)
        losses = [platt(each, targets, o).loss for each, o in zip(scores.T, outputs, strict=True)]
        return float(np.mean(losses)) + _EVIDENCE * (blend != usual)

    blends = (Blend(share, b) for share in _LINEAR_SHARES for b in sorted({0.0, usual.borrowing}))
    best = min(blends, key=cost)
    return best, _matrix(applicable, best)


def _matrix(streams: _Array, blend: Blend) -> _Array:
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
