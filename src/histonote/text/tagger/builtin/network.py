"""The built-in tagger's network: in torch for training, and the same in ONNX for use."""

import functools

import numpy as np
import onnx
import torch
from onnx import TensorProto, helper, numpy_helper
from torch import Tensor, nn

from histonote.text.tagger.builtin import FORMAT_VERSION, TAGS
from histonote.text.tagger.builtin.features import FIRST_ROWS, ROWS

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
