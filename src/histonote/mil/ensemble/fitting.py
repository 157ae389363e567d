"""Fitting the ensemble: a member for each fold, and then what their held-out scores decide."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from histonote.bag import read_bag
from histonote.device import best_device
from histonote.mil.ensemble.calibration import calibrate
from histonote.mil.ensemble.descent import descend
from histonote.mil.ensemble.linear import fit_linear
from histonote.mil.ensemble.members import Members
from histonote.mil.ensemble.mixing import Blend, choose_mixing
from histonote.mil.ensemble.samples import Samples, sampled
from histonote.mil.ensemble.targets import Targets
from histonote.mil.features import Example
from histonote.mil.recipes import EnsembleRecipe
from histonote.mil.settings import Calibration
from histonote.progress import Progress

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
