"""Fitting the default model: an ensemble over folds, whose scores are sums over tiles."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from histonote.errors import InputError
from histonote.io.bags import read_bag
from histonote.models.linear import fit_ridge
from histonote.models.network import Attention, Members
from histonote.models.objectives import Head, Objective
from histonote.models.sampling import Samples, sampled
from histonote.models.settings import BATCH_UNITS, EnsembleRecipe
from histonote.runtime import Progress, best_device
from histonote.targets import Floats

_FAMILIAR_TILES = 8192
"""About how many tiles describe what is familiar."""
_LEAST_SPREAD = 0.1
"""As a share of the mean feature's. A feature that hardly varied is not blown up."""
_WARM_UP = 0.1
_CENTRING_UNITS = 512

_Folds = NDArray[np.int64]


@dataclass(frozen=True)
class Fit:
    members: Members
    recipe: EnsembleRecipe
    """With the schedule that was chosen."""
    head: Head
    streams: Floats
    """(S, repeats, 3 O): each slide's scores by the member of each repeat that never saw it."""
    distances: Floats
    """(S, 2), out of fold too."""
    folds: _Folds
    """(repeats, S)."""
    losses: list[float]
    """Of the first repeat, by epoch."""
    penalties: list[float]


def fit(
    recipe: EnsembleRecipe,
    objective: Objective,
    paths: Sequence[Path],
    sites: Sequence[str],
    folds: _Folds,
    scratch: Path,
    progress: Progress,
) -> Fit:
    """Train each repeat's member k on the units outside its fold k.

    Args:
        sites: (U,).
        folds: (repeats, U).
        scratch: A folder with room to spare.
    """
    rng = np.random.default_rng(recipe.seed)
    slide_folds = np.empty((len(folds), len(paths)), np.int64)
    for unit, its_folds in zip(objective.units, folds.T, strict=True):
        slide_folds[:, list(unit)] = its_folds[:, None]
    with (
        torch.random.fork_rng(devices=[]),  # the caller's generator is restored
        sampled(paths, objective.units, scratch, rng, progress) as samples,
    ):
        if (samples.slide_means == samples.slide_means[0]).all():
            cause = "all the bags to train on hold the same features"
            raise InputError(paths[0].parent, cause, "extract the slides again")
        torch.default_generator.manual_seed(recipe.seed)
        members = Members(recipe, len(samples.spread), objective.weights.shape[1])
        means = _describe_features(members, samples, folds[0], slide_folds[0])
        trainer = _Trainer(objective, members, samples, objective.pooled(means), recipe, progress)
        penalties = trainer.fit_linear_streams(np.array(sites), folds)
        members.to(best_device())
        recipe, losses = trainer.fit_attention(folds)

    streams, distances = _held_out(members, paths, slide_folds, progress)
    head = objective.head(objective.pooled(streams.mean(axis=1)), recipe)
    members.mixing.copy_(torch.from_numpy(head.mixing))
    members.set_limits(distances)
    return Fit(members, recipe, head, streams, distances, slide_folds, losses, penalties)


def _describe_features(
    members: Members, samples: Samples, unit_folds: _Folds, slide_folds: _Folds
) -> Floats:
    """Set the standardisation and what is familiar. Returns the standardised slide means."""
    spread = samples.spread.clip(min=_LEAST_SPREAD * samples.spread.mean() or 1)
    members.centre.copy_(torch.from_numpy(samples.slide_means.mean(axis=0)))
    members.scale.copy_(torch.from_numpy(1 / spread))
    means = members.standardise(torch.from_numpy(samples.slide_means))
    units = len(unit_folds)
    tiles = samples.draw(range(units), max(1, _FAMILIAR_TILES // units))
    for fold in range(members.folds):
        familiar = members.standardise(torch.from_numpy(tiles[unit_folds != fold]))
        members.describe(fold, familiar.flatten(0, 1), means[slide_folds != fold].float())
    return means.numpy()


def _held_out(
    members: Members, paths: Sequence[Path], folds: _Folds, progress: Progress
) -> tuple[Floats, Floats]:
    """Each whole bag's streams and distances, from the members that never saw it."""
    totals = np.empty((len(paths), len(folds), len(members.mixing)))
    distances = np.empty((len(paths), 2))
    for slide, path in enumerate(paths):
        streams = members.streams(read_bag(path), folds[:, slide].tolist())
        totals[slide], distances[slide] = streams.totals, streams.distances
        progress("bags held out", slide + 1, len(paths))
    return totals, distances


@dataclass(frozen=True)
class _Trainer:
    objective: Objective
    members: Members
    samples: Samples
    means: Floats
    """(U, E), standardised."""
    recipe: EnsembleRecipe
    progress: Progress

    def _seen(self, folds: _Folds) -> NDArray[np.bool_]:
        """(members, U), from the folds of one repeat or of several."""
        seen = np.arange(self.recipe.folds)[:, None] != folds[..., None, :]
        return np.asarray(seen.reshape(-1, folds.shape[-1]))

    def fit_linear_streams(self, sites: NDArray[np.str_], folds: _Folds) -> list[float]:
        """Fit both linear streams of every member. Returns the penalty that each was given."""
        objective, seen = self.objective, self._seen(folds)
        penalties, chosen = objective.penalties(self.recipe), []
        responses = [objective.start(rows)[1] for rows in seen]
        count = objective.weights.shape[1]
        for stream, site_penalty in enumerate((self.recipe.site_penalty, 0.0)):
            fits, scores = [], np.zeros((len(penalties), len(self.means), count))
            for rows, residuals in zip(seen, responses, strict=True):
                known = (objective.weights[rows], sites[rows], objective.shares[rows])
                slopes, biases = fit_ridge(
                    self.means[rows], residuals, *known, penalties, site_penalty
                )
                scores[:, ~rows] += self.means[~rows] @ slopes.transpose(0, 2, 1) + biases[:, None]
                fits.append((slopes, biases))
            best, outputs = (
                objective.choose(list(scores)),
                slice(stream * count, (stream + 1) * count),
            )
            for member, (slopes, biases) in enumerate(fits):
                self.members.linear[member, outputs] = torch.from_numpy(slopes[best])
                self.members.linear_bias[member, outputs] = torch.from_numpy(biases[best])
            chosen.append(penalties[best])
        return chosen

    def fit_attention(self, folds: _Folds) -> tuple[EnsembleRecipe, list[float]]:
        """The first repeat chooses the schedule, and the others follow it."""
        schedules = self.objective.schedules(self.recipe)
        trials = [self._descend(schedule, folds[0]) for schedule in schedules]
        best = 0
        if len(trials) > 1:
            best = self.objective.choose([self._out_of_fold(net, folds[0]) for net, _ in trials])
        later = [self._descend(schedules[best], repeat)[0] for repeat in folds[1:]]
        self.members.attention.join([trials[best][0], *later])
        return schedules[best], trials[best][1]

    def _descend(self, recipe: EnsembleRecipe, folds: _Folds) -> tuple[Attention, list[float]]:
        """Train one repeat's members side by side. Returns them, and each epoch's loss.

        Random numbers are drawn on the CPU whatever the device.
        """
        objective, seen, units = self.objective, self._seen(folds), len(folds)
        network = self._untrained(recipe, seen)
        epochs, batches = recipe.epochs_for(units), math.ceil(units / BATCH_UNITS)
        steps, losses = epochs * batches, [0.0] * epochs
        groups = [
            {"params": [network.hidden, network.heads], "weight_decay": recipe.weight_decay},
            {"params": [network.hidden_bias, network.bias], "weight_decay": 0},
        ]
        optimiser = torch.optim.AdamW(groups, lr=recipe.learning_rate, fused=True)
        schedule = torch.optim.lr_scheduler.LambdaLR(
            optimiser, lambda step: min((step + 1) / (_WARM_UP * steps), 1 - step / steps)
        )
        means = torch.from_numpy(self.means).float()
        for epoch in range(epochs):
            for batch in np.array_split(torch.randperm(units).numpy(), batches):
                tiles = self._standardised(
                    self.samples.draw(batch.tolist(), self.samples.tiles_a_step)
                )
                scores = network.pooled(_disturbed(tiles, means, recipe))
                rows = zip(scores.detach().double().cpu().numpy(), seen[:, batch], strict=True)
                loss, gradient = zip(
                    *(objective.loss(each, batch, own) for each, own in rows), strict=True
                )
                optimiser.zero_grad()
                scores.backward(torch.from_numpy(np.array(gradient)).to(scores))  # type: ignore[no-untyped-call]
                optimiser.step()
                schedule.step()
                losses[epoch] += sum(loss) / seen.sum()
                self.progress("training steps", schedule.last_epoch, steps)
            if not math.isfinite(losses[epoch]):
                remedy = "check the scale of the features, or lower --learning-rate"
                raise InputError("train", "the loss overflowed", remedy)
        if not objective.target.has_intercept:
            self._centre(network)
        return network, losses

    @torch.no_grad()
    def _untrained(self, recipe: EnsembleRecipe, seen: NDArray[np.bool_]) -> Attention:
        """Random weights. Each bias starts at the best constant score."""
        width, outputs = self.means.shape[1], self.objective.weights.shape[1]
        network = Attention(recipe.folds, width, recipe.hidden, outputs)
        network.hidden.normal_(std=(3 * width) ** -0.5)
        network.heads.normal_(std=0.1 / recipe.hidden**0.5)
        network.bias.copy_(
            torch.from_numpy(np.array([self.objective.start(rows)[0] for rows in seen]))
        )
        return network.to(self.members.centre.device)

    @torch.no_grad()
    def _centre(self, network: Attention) -> None:
        """Give every member a mean score of 0, so that the folds' scores can be pooled."""
        units = np.unique(np.linspace(0, len(self.means) - 1, _CENTRING_UNITS).astype(int))
        network.bias.sub_(
            torch.from_numpy(self._scores(network, units.tolist()).mean(axis=0)).to(network.bias)
        )

    def _out_of_fold(self, network: Attention, folds: _Folds) -> Floats:
        units = range(len(folds))
        return np.asarray(self._scores(network, units)[units, folds])

    @torch.no_grad()
    def _scores(self, network: Attention, units: Sequence[int]) -> Floats:
        """(units, members, O), from all the tiles that were kept of each unit."""
        # Filled in place: a list of small tensors between the large ones fragments the heap.
        scores = np.empty((len(units), *network.bias.shape))
        for row, unit in zip(scores, units, strict=True):
            tiles = self._standardised(self.samples.whole(unit)[None])
            row[:] = network.pooled(tiles)[:, 0].cpu().numpy()
        return scores

    def _standardised(self, tiles: NDArray[np.float32]) -> Tensor:
        return self.members.standardise(torch.from_numpy(tiles).to(self.members.centre.device))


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
