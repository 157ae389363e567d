"""The linear stream: ridge regression on bag means, wary of the ways in which sites differ."""

from collections.abc import Sequence

import numpy as np
import scipy.linalg
from numpy.typing import NDArray

from histonote.mil.ensemble.targets import Targets
from histonote.mil.recipes import EnsembleRecipe

_Array = NDArray[np.float64]

_SITE_PRIOR_PATIENTS = 5
"""A site's offset is shrunk as if it had this many more patients, all average."""


def fit_linear(
    means: _Array,
    targets: Targets,
    sites: Sequence[str],
    seen: NDArray[np.bool_],
    recipe: EnsembleRecipe,
) -> tuple[_Array, _Array]:
    """One member's weights, (O, E), and biases, (O,), from the `seen` rows of `means`, (S, E)."""
    values, weights, features = targets.values[seen], targets.weights[seen], means[seen]
    features = features / _length(features)
    explained = np.column_stack([np.ones(len(values)), values])
    axes, variances = _site_axes(features, explained, np.array(sites)[seen], targets.shares[seen])
    shrinkage = 1 - (1 + recipe.site_penalty * variances) ** -0.5

    def shrunk(vectors: _Array) -> _Array:
        return vectors - (vectors @ axes.T * shrinkage) @ axes

    features = shrunk(means[seen])
    length = _length(features)
    fits = [
        _ridge(features / length, value, weight, recipe.ridge)
        for value, weight in zip(values.T, weights.T, strict=True)
    ]
    slopes, biases = zip(*fits, strict=True)
    return shrunk(np.array(slopes)) / length, np.array(biases)


def _length(vectors: _Array) -> float:
    return float(np.sqrt(np.square(vectors).sum(axis=1).mean())) or 1.0


def _site_axes(
    features: _Array, explained: _Array, sites: NDArray[np.str_], shares: _Array
) -> tuple[_Array, _Array]:
    """The principal axes and variances of what sites add, beyond their mix of labels."""
    residuals = features - explained @ np.linalg.lstsq(explained, features, rcond=None)[0]
    membership = (np.unique(sites[sites != ""])[:, None] == sites) * shares
    patients = membership.sum(axis=1, keepdims=True)
    offsets = membership @ residuals / (patients + _SITE_PRIOR_PATIENTS)
    _, deviations, axes = np.linalg.svd(
        offsets * np.sqrt(patients / shares.sum()), full_matrices=False
    )
    return axes, np.square(deviations)


def _ridge(
    features: _Array, values: _Array, weights: _Array, penalty: float
) -> tuple[_Array, float]:
    """Weighted least squares with a free intercept, solved on the smaller side."""
    taught = weights > 0
    if not taught.any():
        return np.zeros(features.shape[1]), 0.0
    features, values, weights = features[taught], values[taught], weights[taught]
    centre, mean = weights @ features / weights.sum(), weights @ values / weights.sum()
    x, y = (features - centre) * np.sqrt(weights)[:, None], (values - mean) * np.sqrt(weights)

    def solve(gram: _Array, right: _Array) -> _Array:
        factor = scipy.linalg.cho_factor(gram + penalty * np.eye(len(gram)))
        return np.asarray(scipy.linalg.cho_solve(factor, right))

    slopes = x.T @ solve(x @ x.T, y) if len(x) < x.shape[1] else solve(x.T @ x, x.T @ y)
    return slopes, float(mean - slopes @ centre)
