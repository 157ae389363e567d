"""Fitting the default model: an ensemble over folds whose logits are sums over tiles.

It has O outputs: one for each label, and then one for each child that can be predominant.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import scipy.linalg
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from histonote.errors import InputError
from histonote.io.bags import read_bag
from histonote.models.calibration import Blend, calibrate, choose_mixing
from histonote.models.data import Example, Samples, sampled
from histonote.models.hierarchy import Targets
from histonote.models.network import Attention, Members
from histonote.models.settings import Calibration, EnsembleRecipe
from histonote.runtime import Progress, best_device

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


_BATCH_BAGS = 32
_EPOCHS, _FEWEST_STEPS = 50, 150
_WARM_UP = 0.1


def default_epochs(slides: int) -> int:
    return max(_EPOCHS, math.ceil(_FEWEST_STEPS / math.ceil(slides / _BATCH_BAGS)))


def descend(
    members: Members,
    samples: Samples,
    values: NDArray[np.float64],
    weights: NDArray[np.float64],
    recipe: EnsembleRecipe,
    progress: Progress,
) -> list[float]:
    """Learn `values`, (S, O), under each member's `weights`, (M, S, O). Returns each epoch's loss.

    Random numbers are drawn on the CPU whatever the device.
    """
    device, slides = members.centre.device, len(values)
    targets, masks = (torch.from_numpy(each).float().to(device) for each in (values, weights))
    means = members.standardise(torch.from_numpy(samples.means).float().to(device)).cpu()
    epochs = recipe.epochs or default_epochs(slides)
    batches = math.ceil(slides / _BATCH_BAGS)
    steps, losses = epochs * batches, [0.0] * epochs
    optimiser = _start(members, targets, masks, recipe)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimiser, lambda step: min((step + 1) / (_WARM_UP * steps), 1 - step / steps)
    )
    for epoch in range(epochs):
        for batch in torch.randperm(slides).tensor_split(batches):
            drawn = torch.from_numpy(samples.draw(batch.tolist(), samples.tiles_a_step))
            tiles = _disturbed(members.standardise(drawn.to(device)), means, recipe)
            logits = _logits(members.attention, tiles)
            loss = binary_cross_entropy_with_logits(
                logits, targets[batch].expand_as(logits), masks[:, batch], reduction="sum"
            )
            optimiser.zero_grad()
            loss.backward()  # type: ignore[no-untyped-call]
            optimiser.step()
            schedule.step()
            losses[epoch] += loss.item() / max(weights.sum(), 1)
            progress("training steps", schedule.last_epoch, steps)
        if not math.isfinite(losses[epoch]):
            remedy = "check the scale of the features, or lower --learning-rate"
            raise InputError("train", "the loss overflowed", remedy)
    return losses


def _start(
    members: Members, targets: Tensor, masks: Tensor, recipe: EnsembleRecipe
) -> torch.optim.Optimizer:
    """Draw the first weights. Each bias starts at its output's log odds."""
    network = members.attention
    with torch.no_grad():
        network.hidden.copy_(torch.randn(network.hidden.shape) / (3 * len(network.hidden)) ** 0.5)
        network.heads.copy_(torch.randn(network.heads.shape) * 0.1 / recipe.hidden**0.5)
        network.bias.copy_((((masks * targets).sum(dim=1) + 1) / (masks.sum(dim=1) + 2)).logit())
    groups = [
        {"params": [network.hidden, network.heads], "weight_decay": recipe.weight_decay},
        {"params": [network.hidden_bias, network.bias], "weight_decay": 0},
    ]
    return torch.optim.AdamW(groups, lr=recipe.learning_rate, fused=True)


def _disturbed(tiles: Tensor, means: Tensor, recipe: EnsembleRecipe) -> Tensor:
    """Standardised `tiles`, (bags, N, E), as if each bag came from a slightly different slide.

    Slides differ as wholes, in stain for one, so each bag is shifted along another's mean. Noise
    and dropout that changed from tile to tile would cancel out in pooling.
    """
    bags, _, width = tiles.shape
    others = means[torch.randint(len(means), (bags, 1))]
    shifts = others * torch.randn(bags, 1, 1) * recipe.shift
    kept = (torch.rand(bags, 1, width) >= recipe.feature_dropout) / (1 - recipe.feature_dropout)
    return tiles.add_(shifts.to(tiles.device)).mul_(kept.to(tiles.device))


def _logits(network: Attention, tiles: Tensor) -> Tensor:
    """(M, bags, O), from (bags, N, E)."""
    scores, attention = (
        each.unflatten(2, tiles.shape[:2]) for each in network(tiles.flatten(0, 1))
    )
    pooled: Tensor = (scores * attention.softmax(dim=3)).sum(dim=3)
    return pooled.mT + network.bias[:, None]


_FAMILIAR_TILES = 8192
"""About how many tiles describe what is familiar."""
_LEAST_SPREAD = 0.1
"""As a share of the mean feature's. A feature that hardly varied is not blown up."""


@dataclass(frozen=True)
class Fit:
    members: Members
    calibration: tuple[Calibration, ...]
    thresholds: tuple[float, ...]
    """For each output, like `calibration`."""
    scores: NDArray[np.float64]
    """(S, O), out of fold like `distances`."""
    distances: NDArray[np.float64]
    blends: list[Blend]
    losses: list[float]


def fit(
    recipe: EnsembleRecipe,
    examples: Sequence[Example],
    folds: Sequence[int],
    targets: Targets,
    scratch: Path,
    progress: Progress,
) -> Fit:
    """Train member k on the examples outside fold k. `scratch` is a folder with room to spare."""
    seen = np.arange(recipe.folds)[:, None] != folds
    paths, rng = [each.path for each in examples], np.random.default_rng(recipe.seed)
    # The caller's generator is restored.
    with torch.random.fork_rng(devices=[]), sampled(paths, scratch, rng, progress) as samples:
        torch.default_generator.manual_seed(recipe.seed)
        members = Members(recipe, samples.means.shape[1], targets.values.shape[1])
        sites = [each.case.site.casefold() for each in examples]
        _fit_directly(members, samples, targets, sites, seen, recipe)
        weights = targets.weights * targets.varied * seen[:, :, None]
        members.to(best_device())
        losses = descend(members, samples, targets.values, weights, recipe, progress)

    streams, distances = _held_out(members, paths, folds, progress)
    mixing, blends = choose_mixing(streams, targets, recipe.borrowing)
    members.mixing.copy_(torch.from_numpy(mixing))
    members.familiarity.set_limits(distances)
    scores = streams @ mixing
    calibration, thresholds = zip(*calibrate(scores, targets), strict=True)
    return Fit(members, calibration, thresholds, scores, distances, blends, losses)


def _fit_directly(
    members: Members,
    samples: Samples,
    targets: Targets,
    sites: Sequence[str],
    seen: NDArray[np.bool_],
    recipe: EnsembleRecipe,
) -> None:
    """The parts that need no descent: standardisation, the linear stream and what is familiar."""
    spread = samples.spread.clip(min=_LEAST_SPREAD * samples.spread.mean() or 1)
    members.centre.copy_(torch.from_numpy(samples.means.mean(axis=0)))
    members.scale.copy_(torch.from_numpy(1 / spread))
    means = members.standardise(torch.from_numpy(samples.means)).numpy()
    tiles = samples.draw(range(len(means)), max(1, _FAMILIAR_TILES // len(means)))
    for member, rows in enumerate(seen):
        slopes, biases = fit_linear(means, targets, sites, rows, recipe)
        members.linear[member] = torch.from_numpy(slopes)
        members.linear_bias[member] = torch.from_numpy(biases)
        familiar = members.standardise(torch.from_numpy(tiles[rows])).flatten(0, 1)
        members.familiarity.fit(member, familiar)


def _held_out(
    members: Members, paths: Sequence[Path], folds: Sequence[int], progress: Progress
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Each whole bag's streams, (S, 2 O), and distance, from the member that never saw it."""
    totals, distances = [], []
    for done, (path, fold) in enumerate(zip(paths, folds, strict=True), start=1):
        tiles = torch.from_numpy(read_bag(path).features).to(members.centre.device)
        streams = members.streams(tiles, fold)
        totals.append(streams.totals[0])
        distances.append(streams.distance)
        progress("bags held out", done, len(paths))
    return np.array(totals), np.array(distances)
