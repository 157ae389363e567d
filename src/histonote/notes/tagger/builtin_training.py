"""Training the built-in tagger in torch, and exporting it to ONNX."""

import functools
import itertools
import random
from collections.abc import Iterator, Sequence

import numpy as np
import onnx
import torch
from onnx import TensorProto, helper, numpy_helper
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from histonote.notes.tagger.augment import Example, augment
from histonote.notes.tagger.builtin import FIRST_ROWS, FORMAT_VERSION, ROWS, TAGS, features
from histonote.runtime import Progress, silent

_WIDTH, _STATE = 48, 48


class Network(nn.Module):
    """The second layer also gets a summary of the whole note, which shows its house style."""

    def __init__(self) -> None:
        super().__init__()
        self.table = nn.EmbeddingBag(ROWS, _WIDTH, mode="sum")
        nn.init.normal_(self.table.weight, std=0.1)
        self.first = nn.LSTM(_WIDTH, _STATE, bidirectional=True)
        self.summary = nn.Linear(2 * _STATE, 2 * _STATE, bias=False)
        self.second = nn.LSTM(2 * _STATE, _STATE, bidirectional=True)
        self.tags = nn.Linear(2 * _STATE, len(TAGS))

    def forward(self, rows: Tensor) -> Tensor:
        """From (words, notes, features) to logits (words, notes, tags)."""
        words = self.table(rows.flatten(0, 1)).unflatten(0, rows.shape[:2])
        local = self.first(words)[0]
        wide = self.second(local + self.summary(local.amax(0)))[0]
        logits: Tensor = self.tags(local + wide)
        return logits


def to_onnx(network: Network) -> bytes:
    """For one note: from `rows` (words, features) to probabilities (words, tags)."""
    weights = {
        "table": network.table.weight,
        "summary": network.summary.weight.T,
        "tags": network.tags.weight.T,
        "bias": network.tags.bias,
        **_lstm_weights("first", network.first),
        **_lstm_weights("second", network.second),
    }
    stored = {f"{name}16": each.detach().half().numpy() for name, each in weights.items()}
    shapes = {"one": [1], "joined": [-1, 1, 2 * _STATE], "flat": [-1, len(TAGS)]}
    stored |= {name: np.array(shape, np.int64) for name, shape in shapes.items()}
    node = helper.make_node
    lstm = functools.partial(node, "LSTM", direction="bidirectional", hidden_size=_STATE)
    nodes = [
        *(node("Cast", [f"{name}16"], [name], to=TensorProto.FLOAT) for name in weights),
        node("Gather", ["table", "rows"], ["embedded"]),
        node("ReduceSum", ["embedded", "one"], ["words"]),
        lstm(["words", "first_w", "first_r", "first_b"], ["first"]),
        node("Reshape", ["first", "joined"], ["local"]),
        node("ReduceMax", ["local"], ["strongest"], axes=[0]),
        node("MatMul", ["strongest", "summary"], ["style"]),
        node("Add", ["local", "style"], ["styled"]),
        lstm(["styled", "second_w", "second_r", "second_b"], ["second"]),
        node("Reshape", ["second", "joined"], ["wide"]),
        node("Add", ["local", "wide"], ["both"]),
        node("MatMul", ["both", "tags"], ["scores"]),
        node("Reshape", ["scores", "flat"], ["unbiased"]),
        node("Add", ["unbiased", "bias"], ["logits"]),
        node("Softmax", ["logits"], ["chances"]),
    ]
    graph = helper.make_graph(
        nodes,
        "headings",
        [helper.make_tensor_value_info("rows", TensorProto.INT32, ["words", len(FIRST_ROWS)])],
        [helper.make_tensor_value_info("chances", TensorProto.FLOAT, ["words", len(TAGS)])],
        [numpy_helper.from_array(values, name) for name, values in stored.items()],
    )
    model = helper.make_model(
        graph,
        opset_imports=[helper.make_opsetid("", 17)],
        ir_version=8,
        model_version=FORMAT_VERSION,
    )
    onnx.checker.check_model(model)
    return bytes(model.SerializeToString())


def _lstm_weights(name: str, lstm: nn.LSTM) -> dict[str, Tensor]:
    """Torch orders the gates input, forget, cell, output; ONNX input, output, forget, cell."""

    def both_ways(kind: str) -> Tensor:
        ways = torch.stack([getattr(lstm, f"{kind}_l0{way}") for way in ("", "_reverse")])
        return torch.unflatten(ways, 1, (4, _STATE))[:, [0, 3, 1, 2]].flatten(1, 2)

    return {
        f"{name}_w": both_ways("weight_ih"),
        f"{name}_r": both_ways("weight_hh"),
        f"{name}_b": torch.cat([both_ways("bias_ih"), both_ways("bias_hh")], dim=1),
    }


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
        laid = (each if rng.random() < _AS_WRITTEN else augment(each, rng) for each in drawn)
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
