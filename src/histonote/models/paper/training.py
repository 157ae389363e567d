"""The loss and training loop of Batchkala et al. (section 4)."""

import copy
import random
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from histonote.errors import InputError
from histonote.evaluation.metrics import Ranking, best_threshold, called_right
from histonote.io.bags import read_bag
from histonote.models.data import Example
from histonote.models.paper.network import Network, Output, every_tile
from histonote.models.settings import PaperRecipe
from histonote.runtime import Progress, best_device


def masked_cross_entropy(logits: Tensor, targets: Tensor) -> Tensor:
    """Binary cross-entropy, averaged over the known labels K and over the streams.

        L = -1/|K| sum_{c in K} [t_c log sigmoid(y_c) + (1 - t_c) log(1 - sigmoid(y_c))]

    Args:
        logits: (streams, C) or (C,).
        targets: (C,) of 1, 0, or -1 for unknown. With none known the loss is 0.
    """
    known = (targets >= 0).expand_as(logits)
    filled = targets.clamp(min=0).to(logits.dtype).expand_as(logits)
    losses = binary_cross_entropy_with_logits(logits, filled, reduction="none")
    return (losses * known).sum() / known.sum().clamp(min=1)


@dataclass(frozen=True)
class Epoch:
    number: int
    learning_rate: float
    training_loss: float
    validation_loss: float
    validation_accuracy: float
    validation_aucs: dict[str, float | None]
    thresholds: dict[str, float]

    @property
    def merit(self) -> tuple[float, float]:
        """The mean of the defined AUCs and subset accuracy; the lower loss breaks a tie."""
        aucs = [auc for auc in self.validation_aucs.values() if auc is not None]
        return fmean([*aucs, self.validation_accuracy]), -self.validation_loss


@dataclass(frozen=True)
class Fit:
    network: Network
    """With the weights of the `best` epoch."""
    best: Epoch
    probabilities: list[list[float]]
    """That epoch's, for each validation slide and label."""
    history: tuple[Epoch, ...]


def fit(
    recipe: PaperRecipe,
    width: int,
    labels: Sequence[str],
    training: Sequence[Example],
    validation: Sequence[Example],
    progress: Progress,
) -> Fit:
    # The weights are drawn on the CPU whatever the device, and the caller's generator is restored.
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(recipe.seed)
        network = Network(recipe, width, len(labels)).to(best_device())
    optimiser = torch.optim.Adam(
        network.parameters(),
        lr=recipe.learning_rate,
        betas=recipe.betas,
        weight_decay=recipe.weight_decay,
        fused=True,
    )
    floor = min(recipe.final_learning_rate, recipe.learning_rate)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, recipe.epochs, eta_min=floor)
    order = random.Random(recipe.seed)

    history: list[Epoch] = []
    for number in range(1, recipe.epochs + 1):
        losses = []
        for example in order.sample(training, len(training)):
            _, loss = _run(network, example, labels)
            optimiser.zero_grad()
            loss.backward()  # type: ignore[no-untyped-call]
            optimiser.step()
            losses.append(loss.item())
            done = (number - 1) * len(training) + len(losses)
            progress("training steps", done, recipe.epochs * len(training))
        rate = float(schedule.get_last_lr()[0])
        probabilities, validation_loss = _validate(network, validation, labels)
        judgement = _judge(probabilities, validation, labels)
        history.append(Epoch(number, rate, fmean(losses), validation_loss, *judgement))
        best = max(history, key=lambda epoch: epoch.merit)
        if best.number == number:
            best_weights, best_probabilities = copy.deepcopy(network.state_dict()), probabilities
        schedule.step()
    network.load_state_dict(best_weights)
    return Fit(network, best, best_probabilities, tuple(history))


def _run(network: Network, example: Example, labels: Sequence[str]) -> tuple[Output, Tensor]:
    output = network(every_tile(read_bag(example.path))[0].to(network.device))
    targets = torch.tensor(example.slide.targets(labels), device=network.device)
    loss = masked_cross_entropy(output.logits, targets)
    if not loss.isfinite():
        remedy = "check the scale of its features, or lower --learning-rate"
        raise InputError(example.path, "the loss overflowed on this bag", remedy)
    return output, loss


@torch.no_grad()
def _validate(
    network: Network, examples: Sequence[Example], labels: Sequence[str]
) -> tuple[list[list[float]], float]:
    """Each slide's probabilities, and the mean loss."""
    rows, losses = [], []
    for example in examples:
        output, loss = _run(network, example, labels)
        rows.append(output.probabilities.tolist())
        losses.append(loss.item())
    return rows, fmean(losses)


def _judge(
    rows: list[list[float]], examples: Sequence[Example], labels: Sequence[str]
) -> tuple[float, dict[str, float | None], dict[str, float]]:
    """Subset accuracy, and each label's AUC and threshold."""
    probabilities = np.array(rows)
    targets = np.array([example.slide.targets(labels) for example in examples])
    columns = dict(zip(labels, zip(targets.T, probabilities.T, strict=True), strict=True))
    thresholds = {name: best_threshold(*column) for name, column in columns.items()}
    right = called_right(targets, probabilities >= list(thresholds.values()))
    accuracy = float(right[(targets >= 0).any(axis=1)].mean())
    return accuracy, {name: Ranking(*column).auc for name, column in columns.items()}, thresholds
