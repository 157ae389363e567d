"""Training the attention streams. All members see each batch; each ignores its own fold."""

import math

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from histonote.errors import InputError
from histonote.mil.ensemble.members import Attention, Members
from histonote.mil.ensemble.samples import Samples
from histonote.mil.recipes import EnsembleRecipe
from histonote.progress import Progress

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
