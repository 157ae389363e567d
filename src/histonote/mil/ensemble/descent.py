"""Training the attention streams. All members see each batch; each ignores its own fold."""

import math

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn.functional import binary_cross_entropy_with_logits

from histonote.errors import InputError
from histonote.mil.ensemble.members import Members
from histonote.mil.ensemble.samples import Samples
from histonote.mil.recipes import EnsembleRecipe
from histonote.progress import Progress

_BATCH_BAGS = 32
_EPOCHS, _FEWEST_STEPS = 20, 150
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
    epochs = recipe.epochs or default_epochs(slides)
    batches = math.ceil(slides / _BATCH_BAGS)
    steps, losses = epochs * batches, [0.0] * epochs
    optimiser = _start(members, targets, masks, recipe)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimiser, lambda step: min((step + 1) / (_WARM_UP * steps), 1 - step / steps)
    )
    for epoch in range(epochs):
        for batch in torch.randperm(slides).tensor_split(batches):
            logits = _logits(members, samples, batch.tolist(), recipe.feature_dropout)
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
    members: Members, targets: torch.Tensor, masks: torch.Tensor, recipe: EnsembleRecipe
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


def _logits(members: Members, samples: Samples, bags: list[int], dropout: float) -> torch.Tensor:
    """(M, bags, O). A dropped feature leaves the whole bag, or pooling would restore it."""
    device = members.centre.device
    tiles = torch.from_numpy(samples.draw(bags, samples.tiles_a_step)).to(device)
    kept = (torch.rand(len(bags), 1, tiles.shape[2]) >= dropout) / (1 - dropout)
    tiles = members.standardise(tiles).mul_(kept.to(device))
    scores, attention = (
        part.unflatten(2, tiles.shape[:2]) for part in members.attention(tiles.flatten(0, 1))
    )
    pooled: torch.Tensor = (scores * attention.softmax(dim=3)).sum(dim=3)
    return pooled.mT + members.attention.bias[:, None]
