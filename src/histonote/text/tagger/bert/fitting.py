"""Fine-tuning. Each step follows from the seed alone, so a resumed run equals an unbroken one."""

import itertools
import logging
import math
import random
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from histonote.device import best_device
from histonote.errors import InputError
from histonote.progress import Progress
from histonote.text.tagger.bert.network import TocBert, Window
from histonote.text.tagger.bert.pieces import IGNORED, cut, project, windows
from histonote.text.tagger.bert.storage import StoredTagger, save
from histonote.text.tagger.relaying import Example, relay

log = logging.getLogger(__name__)

CHECKPOINT_S = 300
_POOL_NOTES = 256
_RELAID = 0.6
_WARM_UP = 0.06
_HEAD_RATE = 20
"""The head starts from nothing, so it learns this many times faster. The layout must not: its
embeddings would drown out the words'."""

_Batch = list[tuple[Window, NDArray[np.int64]]]


class _Step(NamedTuple):
    pool: int
    number: int
    batch: _Batch
    share: float
    """Of all the epochs, after this step."""


def fit(
    start: StoredTagger, examples: Sequence[Example], checkpoint: Path, progress: Progress
) -> None:
    """Train `start.model` from where `start.run` stands. Both change in place."""
    model, run = start.model.to(best_device()).train(), start.run
    recipe, optimiser = model.recipe, _optimiser(start)
    saved_at, tenths = time.monotonic(), 0
    for step in _steps(model, examples, run.pool, run.batch):
        run.pool, run.batch, run.steps = step.pool, step.number + 1, run.steps + 1
        share = max(step.share, run.steps / (recipe.max_steps or math.inf))
        midway = share * (1 - 0.5 / run.steps)
        rate = recipe.learning_rate * min(midway / _WARM_UP, (1 - midway) / (1 - _WARM_UP))
        torch.manual_seed(recipe.seed * 2**31 + run.steps)  # for dropout
        loss = _learn(model, optimiser, step.batch, rate)
        if not math.isfinite(loss):
            raise InputError("tagger train", "the loss diverged", "lower --learning-rate")
        run.loss += (loss - run.loss) / min(run.steps, 20)
        progress("steps", run.steps, math.ceil(run.steps / share - 1e-6))
        if share >= 1:
            break
        if tenths < (tenths := int(10 * share)):
            log.info("%d%% trained, loss %.4f", 100 * share, run.loss)
        if time.monotonic() - saved_at >= CHECKPOINT_S:
            save(checkpoint, StoredTagger(model, run, _state(optimiser)))
            saved_at = time.monotonic()


def _steps(model: TocBert, examples: Sequence[Example], pool: int, skip: int) -> Iterator[_Step]:
    recipe, per_epoch = model.recipe, math.ceil(len(examples) / _POOL_NOTES)
    pools = recipe.epochs * per_epoch
    for epoch in range(pool // per_epoch, recipe.epochs):
        order = random.Random(f"{recipe.seed} epoch {epoch}").sample(examples, len(examples))
        for number in range(max(pool, epoch * per_epoch), (epoch + 1) * per_epoch):
            rng = random.Random(f"{recipe.seed} pool {number}")
            batches = _batches(model, order[number % per_epoch :: per_epoch], rng)
            for index, batch in itertools.islice(enumerate(batches), skip, None):
                yield _Step(number, index, batch, (number + (index + 1) / len(batches)) / pools)
            skip = 0


def _batches(model: TocBert, examples: Sequence[Example], rng: random.Random) -> list[_Batch]:
    recipe, labelled = model.recipe, []
    for example in examples:
        note = relay(example, rng) if recipe.relay and rng.random() < _RELAID else example
        pieces = cut(note.text, model.tokenizer)
        labels = project(pieces, note.headings, recipe.tags, note.masked)
        places = windows(pieces, model.window_size, recipe.window_words)
        labelled += [(Window(pieces, place), labels[place]) for place in places]
    rng.shuffle(labelled)
    size = recipe.batch_size
    return [labelled[start : start + size] for start in range(0, len(labelled), size)]


def _learn(model: TocBert, optimiser: torch.optim.AdamW, batch: _Batch, rate: float) -> float:
    """One step. The batch passes through in groups, so that its size does not cost memory."""
    known = max(1, sum(int((labels != IGNORED).sum()) for _, labels in batch))
    total = 0.0
    for group in model.groups([window for window, _ in batch]):
        logits = model([batch[number][0] for number in group])
        labels = torch.from_numpy(np.concatenate([batch[number][1] for number in group]))
        loss = torch.nn.functional.cross_entropy(logits, labels.to(model.device), reduction="sum")
        torch.autograd.backward(loss / known)
        total += loss.item() / known
    torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    body, head = optimiser.param_groups
    body["lr"], head["lr"] = rate, rate * _HEAD_RATE
    optimiser.step()
    optimiser.zero_grad()
    return total


def _optimiser(start: StoredTagger) -> torch.optim.AdamW:
    named = list(start.model.named_parameters())
    groups = [
        {"params": [each for name, each in named if name.startswith("head.") == head]}
        for head in (False, True)
    ]
    optimiser = torch.optim.AdamW(groups, fused=True)
    state = optimiser.state_dict()
    for key, tensor in start.optimiser.items():
        number, name = key.split(".")
        state["state"].setdefault(int(number), {})[name] = tensor
    optimiser.load_state_dict(state)
    return optimiser


def _state(optimiser: torch.optim.AdamW) -> dict[str, torch.Tensor]:
    return {
        f"{number}.{name}": tensor
        for number, state in optimiser.state_dict()["state"].items()
        for name, tensor in state.items()
    }
