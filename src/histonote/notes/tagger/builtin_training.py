"""The built-in tagger's two networks in torch, their training, and their export to ONNX."""

import functools
import io
import random
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, cast

import numpy as np
import onnx
import torch
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper
from torch import Tensor, nn
from torch.nn import functional

from histonote.io.storage import atomic_path, together
from histonote.notes.tagger import builtin
from histonote.notes.tagger.augment import Example
from histonote.notes.tagger.features import (
    FIRST_GAP_ROWS,
    FIRST_WORD_ROWS,
    Features,
    Indices,
    features,
)
from histonote.runtime import Progress, silent

_WIDTH, _STATE = 64, 40
_DILATIONS = (1, 2, 4)  # they add up to `CONTEXT_WORDS`


class _Table(nn.Module):
    """The sum of several rows of embeddings."""

    def __init__(self, rows: int, width: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(0.1 * torch.randn(rows, width))

    def forward(self, rows: Tensor) -> Tensor:
        if self.training:  # faster, but exported as a loop
            return functional.embedding_bag(rows, self.weight, mode="sum")
        columns = (self.weight.index_select(0, column) for column in rows.unbind(dim=1))
        return functools.reduce(torch.add, columns)


class WordNetwork(nn.Module):
    """Dilated convolutions. Returns each word's state, and its logits of starting and ending."""

    def __init__(self) -> None:
        super().__init__()
        self.words = _Table(FIRST_WORD_ROWS[-1], _WIDTH)
        self.before, self.after = (_Table(FIRST_GAP_ROWS[-1], _WIDTH) for _ in range(2))
        self.layers = nn.ModuleList(nn.Linear(2 * _WIDTH, _WIDTH) for _ in _DILATIONS)
        self.edges = nn.Linear(_WIDTH, 2)
        nn.init.constant_(self.edges.bias, -3.5)

    def forward(
        self, word_rows: Tensor, gap_rows: Tensor, gap_before: Tensor, gap_after: Tensor
    ) -> tuple[Tensor, Tensor]:
        before = self.before(gap_rows).index_select(0, gap_before)
        after = self.after(gap_rows).index_select(0, gap_after)
        states = self.words(word_rows) + before + after
        for layer, step in zip(self.layers, _DILATIONS, strict=True):
            # The neighbours give half of their state each, which saves a third of the work.
            padded = functional.pad(states[:, : _WIDTH // 2], (0, 0, step, step))
            window = torch.cat([padded[: -2 * step], states, padded[2 * step :]], dim=1)
            states = states + layer(window).relu()
        return states, self.edges(states)


class _BothWays(nn.Module):
    """A bidirectional LSTM that padding cannot affect, because each direction meets it last."""

    def __init__(self) -> None:
        super().__init__()
        self.ahead, self.back = nn.LSTM(2 * _STATE, _STATE), nn.LSTM(2 * _STATE, _STATE)

    def forward(self, states: Tensor, order: Sequence[Tensor]) -> Tensor:
        ways = zip((self.ahead, self.back), order[:2], order[2:], strict=True)
        outputs = [
            lstm(functional.embedding(into, states))[0].reshape(-1, _STATE).index_select(0, back)
            for lstm, into, back in ways
        ]
        return states + torch.cat(outputs, dim=1)


class LevelNetwork(nn.Module):
    """Returns each candidate's logits of being no heading, a title and a subtitle.

    Between its two LSTMs, each candidate receives the mean state of its note's candidates, and of
    those set in the same style. An unknown heading thus takes its level from the known ones.
    """

    def __init__(self) -> None:
        super().__init__()
        self.span = nn.Linear(3 * _WIDTH, 2 * _STATE)
        self.table = _Table(builtin.FIRST_CANDIDATE_ROWS[-1], 2 * _STATE)
        self.first, self.second = _BothWays(), _BothWays()
        self.summary, self.context = nn.Linear(2 * _STATE, 24), nn.Linear(2 * 24, 2 * _STATE)
        self.levels = nn.Sequential(nn.Linear(2 * _STATE, 48), nn.ReLU(), nn.Linear(48, 3))

    def forward(self, states: Tensor, *found: Tensor) -> Tensor:
        first, last, rows, note, style, *order = found
        words = [states.index_select(0, at) for at in (first, (first + last + 1) // 2, last)]
        local = self.first((self.span(torch.cat(words, dim=1)) + self.table(rows)).relu(), order)
        summary = self.summary(local).tanh()
        means = torch.cat([_group_means(summary, note), _group_means(summary, style)], dim=1)
        logits: Tensor = self.levels(self.second(local + self.context(means), order))
        return logits if self.training else logits.softmax(dim=1)


def _group_means(values: Tensor, groups: Tensor) -> Tensor:
    values = torch.cat([values, torch.ones_like(values[:, :1])], dim=1)
    sums = torch.zeros_like(values).scatter_add(0, groups[:, None].expand_as(values), values)
    sums = sums.index_select(0, groups)
    return sums[:, :-1] / sums[:, -1:]


class Networks(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.words, self.levels = WordNetwork(), LevelNetwork()


def save(networks: Networks, folder: Path) -> None:
    """Write the two ONNX files that `builtin.load` reads."""
    seen = features(["Plan: rest\nDiet: soft", "Exam: well"])
    first = np.flatnonzero(seen.text >= 0)
    words, found = builtin.word_inputs(seen), builtin.arrange(seen, first, first)._asdict()
    states = np.zeros((len(seen.text), _WIDTH), np.float32)
    with together():
        _export(networks.words, words, folder / builtin.WORDS_FILE)
        _export(networks.levels, {"states": states, **found}, folder / builtin.LEVELS_FILE)


def to_onnx(network: nn.Module, inputs: Mapping[str, Tensor]) -> onnx.ModelProto:
    """Export a network whose inputs may have any length."""
    axes = {name: {0: name} for name in inputs}
    axes |= {name: {0: "steps", 1: "notes"} for name in ("forwards", "backwards") if name in axes}
    file = io.BytesIO()
    with warnings.catch_warnings(action="ignore"), torch.no_grad():  # of its deprecation
        options: dict[str, Any] = {
            "input_names": list(inputs),
            "dynamic_axes": axes,
            "dynamo": False,
        }
        torch.onnx.export(
            network, tuple(inputs.values()), cast(Any, file), opset_version=17, **options
        )
    return onnx.load_from_string(file.getvalue())


def _export(network: nn.Module, inputs: Mapping[str, NDArray[Any]], path: Path) -> None:
    model = to_onnx(network, {name: torch.from_numpy(each) for name, each in inputs.items()})
    for weight in model.graph.initializer:  # stored in half the space
        if weight.data_type == TensorProto.FLOAT:
            name, values = weight.name, numpy_helper.to_array(weight).astype(np.float16)
            weight.CopyFrom(numpy_helper.from_array(values, f"{name}16"))
            widen = helper.make_node("Cast", [weight.name], [name], to=TensorProto.FLOAT)
            model.graph.node.insert(0, widen)
    model.model_version = builtin.FORMAT_VERSION
    with atomic_path(path) as temporary:
        temporary.write_bytes(model.SerializeToString())


_POOL_NOTES, _BATCH_CHARS = 512, 36_000
_UNFAMILIAR = (0.16, 0.1, 0.08)
"""The probability that a word is replaced, its prefix too, and its suffix too."""


def fit(
    networks: Networks,
    draw: Callable[[random.Random], Example],
    steps: int,
    learning_rate: float = 6e-3,
    seed: int = 0,
    progress: Progress = silent,
) -> None:
    """Train both networks together, on notes that `draw` supplies without end."""
    networks.train()
    optimiser = torch.optim.AdamW(
        networks.parameters(), betas=(0.9, 0.98), weight_decay=0.03, fused=True
    )
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimiser, learning_rate, steps, pct_start=0.04, cycle_momentum=False
    )
    noise = np.random.default_rng(seed)
    for step, batch in zip(range(steps), _batches(draw, random.Random(seed)), strict=False):
        torch.autograd.backward(_loss(networks, batch, noise))
        torch.nn.utils.clip_grad_norm_(networks.parameters(), 1.0)
        optimiser.step()
        optimiser.zero_grad()
        schedule.step()
        progress("steps", step + 1, steps)


def _batches(
    draw: Callable[[random.Random], Example], rng: random.Random
) -> Iterator[list[Example]]:
    """Notes with about as many headings go together, so that there is little padding."""
    while True:
        pool = [draw(rng) for _ in range(_POOL_NOTES)]
        pool.sort(key=lambda each: (len(each.headings) + 5) * rng.uniform(0.7, 1.4))
        batches: list[list[Example]] = [[]]
        chars = 0
        for example in pool:
            if chars >= _BATCH_CHARS:
                batches, chars = [*batches, []], 0
            batches[-1].append(example)
            chars += len(example.text)
        rng.shuffle(batches)
        yield from batches


def _loss(networks: Networks, batch: Sequence[Example], noise: np.random.Generator) -> Tensor:
    seen = features([example.text for example in batch])
    _replace_some_words(seen.word_rows, noise)
    states, logits = networks.words(*map(torch.from_numpy, builtin.word_inputs(seen).values()))
    first, last, levels = _labels(seen, batch)
    true = np.zeros((len(seen.text), 2), np.float32)
    true[first, 0] = true[last, 1] = 1
    # Where a heading ends is asked only of the words inside one.
    weights = np.column_stack([seen.text >= 0, np.cumsum(true[:, 0] - true[:, 1]) + true[:, 1]])
    loss = functional.binary_cross_entropy_with_logits(
        logits, torch.from_numpy(true), torch.from_numpy(weights), reduction="sum"
    )
    # The second network trains on the first one's mistakes, and on the headings that it missed.
    end_of, true_end, level_of = np.full((3, len(true)), -1)
    end_of[first], true_end[first], level_of[first] = last, last, levels
    proposed, proposed_last = builtin.propose(seen, logits.detach().numpy())
    end_of[proposed] = proposed_last
    if len(starts := np.flatnonzero(end_of >= 0)):
        found = builtin.arrange(seen, starts, end_of[starts])
        answers = networks.levels(states, *map(torch.from_numpy, found))
        labels = np.where(end_of == true_end, level_of, 0)[starts]
        loss = loss + functional.cross_entropy(answers, torch.from_numpy(labels), reduction="sum")
    return loss / 300  # about the number of headings in a batch


def _labels(seen: Features, batch: Sequence[Example]) -> tuple[Indices, Indices, Indices]:
    """The first word, last word and level of each heading."""
    words = np.flatnonzero(seen.text >= 0)
    places = (seen.text[words] << 32) + seen.starts[words]
    spans = [(n << 32, *span) for n, example in enumerate(batch) for span in example.headings]
    text, start, end, level = np.array(spans, np.int64).reshape(-1, 4).T
    first, after = np.searchsorted(places, text + start), np.searchsorted(places, text + end)
    whole = first < after
    return words[first[whole]], words[after[whole] - 1], level[whole]


def _replace_some_words(rows: Indices, noise: np.random.Generator) -> None:
    """Give some words random hashes, as unknown or misread words have, so that layout must tell."""
    draw = noise.random(len(rows))
    for feature, probability in enumerate(_UNFAMILIAR):
        chosen = np.flatnonzero(draw < probability)
        first, after = FIRST_WORD_ROWS[feature : feature + 2].tolist()
        rows[chosen, feature] = noise.integers(first, after, len(chosen))
