"""The linear models: ridge regression on each unit's mean features."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import scipy.linalg
from numpy.typing import NDArray

from histonote.targets import Floats

_SITE_PRIOR_PATIENTS = 5
"""A site's offset is shrunk as if it had this many more patients, all average."""


def fit_ridge(
    means: Floats,
    responses: Floats,
    weights: Floats,
    sites: NDArray[np.str_],
    shares: Floats,
    penalties: Sequence[float],
    site_penalty: float,
) -> tuple[Floats, Floats]:
    """For each of P penalties: the slopes, (P, O, E), and the biases, (P, O).

    Args:
        means: (U, E). They are scaled to a mean squared length of 1, so a penalty suits any width.
        responses, weights: (U, O).
        shares: (U,), the part of a patient that each unit is.
        site_penalty: How much more the directions in which sites differ are penalised.
    """
    axes, shrinkage = np.zeros((0, means.shape[1])), np.zeros(0)
    if site_penalty:
        axes, variances = _site_axes(means / _length(means), responses, sites, shares)
        shrinkage = 1 - (1 + site_penalty * variances) ** -0.5

    def shrunk(vectors: Floats) -> Floats:
        return vectors - (vectors @ axes.T * shrinkage) @ axes

    features = shrunk(means)
    features /= (length := _length(features))
    slopes = np.zeros((len(penalties), responses.shape[1], means.shape[1]))
    biases = np.zeros(slopes.shape[:2])
    alike = defaultdict(list)  # outputs with equal weights share one factorisation
    for output, column in enumerate(weights.T):
        if column.any():
            alike[column.tobytes()].append(output)
    for outputs in alike.values():
        fitted = _ridge(features, responses[:, outputs], weights[:, outputs[0]], penalties)
        slopes[:, outputs], biases[:, outputs] = fitted
    return shrunk(slopes) / length, biases


def _length(vectors: Floats) -> float:
    return float(np.linalg.norm(vectors) / np.sqrt(len(vectors))) or 1.0


def _site_axes(
    features: Floats, responses: Floats, sites: NDArray[np.str_], shares: Floats
) -> tuple[Floats, Floats]:
    """The principal axes and variances of what sites add, beyond their mix of outcomes."""
    explained = np.column_stack([np.ones(len(responses)), responses])
    residuals = features - explained @ np.linalg.lstsq(explained, features, rcond=None)[0]
    membership = (np.unique(sites[sites != ""])[:, None] == sites) * shares
    patients = membership.sum(axis=1, keepdims=True)
    offsets = membership @ residuals / (patients + _SITE_PRIOR_PATIENTS)
    _, deviations, axes = np.linalg.svd(
        offsets * np.sqrt(patients / shares.sum()), full_matrices=False
    )
    return axes, np.square(deviations)


def _ridge(
    features: Floats, responses: Floats, weights: Floats, penalties: Sequence[float]
) -> tuple[Floats, Floats]:
    """Weighted least squares with a free intercept, solved on the smaller side."""
    centre, mean = weights @ features / weights.sum(), weights @ responses / weights.sum()
    used = weights > 0
    roots = np.sqrt(weights[used])[:, None]
    x, y = (features[used] - centre) * roots, (responses[used] - mean) * roots
    wide = len(x) < x.shape[1]
    gram, right = (x @ x.T, y) if wide else (x.T @ x, x.T @ y)
    solutions = (
        scipy.linalg.cho_solve(scipy.linalg.cho_factor(gram + penalty * np.eye(len(gram))), right)
        for penalty in penalties
    )
    slopes = np.array([(x.T @ each if wide else each).T for each in solutions])
    return slopes, mean - slopes @ centre
