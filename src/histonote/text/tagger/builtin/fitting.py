"""Training the built-in tagger on labelled notes, most of them re-laid afresh each time."""

import itertools
import random
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from histonote.progress import Progress, silent
from histonote.text.tagger.builtin.features import FIRST_ROWS, features
from histonote.text.tagger.builtin.network import Network
from histonote.text.tagger.relaying import Example, relay

_IGNORED = -100
_POOL_NOTES, _BATCH_WORDS, _MAX_WORDS = 512, 2400, 900
_AS_WRITTEN = 0.25
_UNFAMILIAR = (0.16, 0.1, 0.08)
"""The chance that a word is replaced, its prefix too, and its suffix too."""
_LEARNING_RATE = 8e-3


def fit(
    examples: Sequence[Example],
    weights: Sequence[float],
    steps: int,
    seed: int = 0,
    progress: Progress = silent,
) -> Network:
    """`weights` say how often each example is drawn."""
    torch.manual_seed(seed)
    network = Network()
    optimiser = torch.optim.AdamW(network.parameters(), betas=(0.9, 0.98), fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimiser, _LEARNING_RATE, steps, pct_start=0.05, cycle_momentum=False
    )
    batches = itertools.islice(_batches(examples, weights, random.Random(seed)), steps)
    for step, (rows, tags) in enumerate(batches, start=1):
        logits = network(_with_unfamiliar_words(rows)).flatten(0, 1)
        loss = torch.nn.functional.cross_entropy(logits, tags.flatten(), reduction="sum")
        torch.autograd.backward(loss / _BATCH_WORDS)
        torch.nn.utils.clip_grad_norm_(network.parameters(), 0.25)
        optimiser.step()
        optimiser.zero_grad()
        schedule.step()
        progress("steps", step, steps)
    return network.eval()


def _with_unfamiliar_words(rows: Tensor) -> Tensor:
    """Some words get random hashes, as unknown or misread words have, so that layout must tell."""
    draw = torch.rand(rows.shape[:2])
    for feature, chance in enumerate(_UNFAMILIAR):
        first, after = FIRST_ROWS[feature : feature + 2].tolist()
        others = torch.randint(first, after, draw.shape, dtype=rows.dtype)
        rows[..., feature] = others.where(draw < chance, rows[..., feature])
    return rows


def _batches(
    examples: Sequence[Example], weights: Sequence[float], rng: random.Random
) -> Iterator[tuple[Tensor, Tensor]]:
    """Without end. Notes of like length go together, so that there is little padding."""
    while True:
        drawn = rng.choices(examples, weights, k=_POOL_NOTES)
        laid = (each if rng.random() < _AS_WRITTEN else relay(each, rng) for each in drawn)
        notes = sorted((_tagged(each, rng) for each in laid), key=lambda note: len(note[1]))
        groups: list[list[tuple[Tensor, Tensor]]] = [[]]
        for rows, tags in notes:
            if len(groups[-1]) * len(tags) > _BATCH_WORDS:
                groups.append([])
            groups[-1].append((rows, tags))
        rng.shuffle(groups)
        for group in groups:
            yield (
                pad_sequence([rows for rows, _ in group]),
                pad_sequence([tags for _, tags in group], padding_value=_IGNORED),
            )


def _tagged(example: Example, rng: random.Random) -> tuple[Tensor, Tensor]:
    seen = features(example.text)
    tags = np.zeros(len(seen.rows), np.int64)
    for start, end, level in example.headings:
        first, after = np.searchsorted(seen.starts, (start, end))
        tags[first:after] = 2 * level
        tags[first : min(first + 1, after)] -= 1
    start = rng.randint(0, max(0, len(tags) - _MAX_WORDS))
    window = slice(start, start + _MAX_WORDS)
    return torch.from_numpy(seen.rows[window]), torch.from_numpy(tags[window])
