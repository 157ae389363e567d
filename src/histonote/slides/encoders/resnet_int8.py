"""ResNet-18 in int8, for ONNX Runtime on a CPU.

Every channel has its own step, which is folded into the weights on either side of it. So the
graph's own scales are 1, and it computes in whole numbers from the pixels to the last block.
"""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from histonote.slides.encoders.catalogue import (
    WHOLE,
    Encoder,
    EncoderRecipe,
    Tiles,
)
from histonote.slides.encoders.int8 import weight_steps
from histonote.slides.encoders.onnx_models import CONTRIB, FLOAT, TILES, Graph, runner
from histonote.slides.encoders.resnet import Conv, Weights, features
from histonote.slides.encoders.resolve import EncoderFiles

RANGES_FILE = "ranges.json"

Array = NDArray[np.float64]
Ranges = Mapping[str, Array]
"""The largest magnitude of each channel, under the names that `range_name` gives."""

_ONE, _MIDDLE = np.float32(1), 128
_LAST_BLOCK = WHOLE.blocks[-1]
_KERNEL = 7  # the stem's
_TISSUE = np.array([190, 140, 190])
"""A typical stained pixel. The stem's rounding errors are made to cancel at this colour."""


class _Bytes(NamedTuple):
    """A tensor (tiles, rows, columns, channels) whose bytes stand for (byte - zero) * step.

    The last block's sum and the pooled maps are float32 instead, with a step of 1.
    """

    name: str
    step: Array
    zero: int


def range_name(name: str) -> str:
    """The range of a convolution's or a block's output.

    Tensors that are added share one, so a stage has one for all of them. The last block's sum is
    far larger than the rest, and is made in float32.
    """
    if name.startswith(_LAST_BLOCK) or name.endswith(".conv1"):
        return name
    return name.partition(".")[0] if "." in name else "layer1"


def ranges_of(files: EncoderFiles) -> Ranges | None:
    """None unless they were measured for these very weights (`benchmarks/calibrate_int8.py`)."""
    measured = json.loads(Path(__file__).with_name(RANGES_FILE).read_bytes()).get(files.sha256)
    return measured and {name: np.array(values) for name, values in measured.items()}


def build(weights: Weights, recipe: EncoderRecipe, ranges: Ranges) -> bytes:
    """The model. It takes tiles that went through `windows`."""
    graph = Graph()
    parts = features(_Int8Layers(graph, recipe, ranges), weights, recipe.layout)
    return graph.finish(graph.add("Concat", *(part.name for part in parts), axis=1))


def encoder(model: bytes, recipe: EncoderRecipe) -> Encoder:
    run = runner(model)
    step = recipe.shrink**2  # small tiles go several to a call, which has a cost of its own
    return Encoder(lambda tiles: run(windows(tiles, recipe)), step, "int8", padded=False)


def windows(tiles: Tiles, recipe: EncoderRecipe) -> Tiles:
    """The stem's 7 x 7 windows as channels: (tiles, side / 2, side / 2, 148).

    ONNX Runtime's quick kernel needs channels in fours, so each window has one spare byte. The
    padding is the mean colour, which a convolution could not give, as it pads with one value.
    """
    count, side = tiles.shape[:2]
    framed, half = side + _KERNEL, (side + 1) // 2
    row = np.tile(np.rint(255 * np.array(recipe.mean)).astype(np.uint8), (framed, 1))
    frames = np.broadcast_to(row, (count, framed, framed, 3)).copy()
    frames[:, 3 : 3 + side, 3 : 3 + side] = tiles
    # Runs of bytes are copied whole: first a window's rows, stacked, and then whole windows.
    run, (tile, down, across, _) = 3 * _KERNEL, frames.strides
    stacks = _runs(frames, (count, half, framed), (tile, 2 * across, down), run)
    tile, across, down, _ = stacks.strides
    return _runs(stacks, (count, half, half), (tile, 2 * down, across), run * _KERNEL + 1)


def _runs(source: Tiles, shape: tuple[int, ...], strides: tuple[int, ...], length: int) -> Tiles:
    runs = np.ndarray(shape, f"V{length}", source, strides=strides).copy()
    return runs.view(np.uint8).reshape(*shape, length)


class _Int8Layers:
    def __init__(self, graph: Graph, recipe: EncoderRecipe, ranges: Ranges) -> None:
        self.add, self.recipe, self.ranges = graph.add, recipe, ranges

    def stem(self, conv: Conv) -> _Bytes:
        mean, deviation = 255 * np.array(self.recipe.mean), 255 * np.array(self.recipe.deviation)
        step = self.ranges[range_name(conv.name)] / 255
        weight = conv.weight / deviation[:, None, None] / step[:, None, None, None]
        unit = _unit(_by_window(weight))
        whole = _rounded(weight / unit[:, None, None, None])
        bias = (conv.bias / step + weight.sum((2, 3)) @ (_TISSUE - mean)) / unit
        bias -= whole.sum((2, 3)) @ (_TISSUE - _MIDDLE)
        x = _Bytes(TILES, 1 / deviation, _MIDDLE)
        name = self._convolve(x, _by_window(whole), unit, bias, 0)
        window = {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1] * 4}
        return _Bytes(self.add("NhwcMaxPool", name, domain=CONTRIB, **window), step, 0)

    def conv(self, conv: Conv, x: _Bytes, relu: bool) -> _Bytes:
        # With a zero of 0, clipping to a byte is the ReLU. A signed output has twice the span.
        zero = 0 if relu else _MIDDLE
        step = self.ranges[range_name(conv.name)] / 255 * (1 if relu else 2)
        weight = conv.weight * x.step[:, None, None] / step[:, None, None, None]
        unit = _unit(weight)
        whole = _rounded(weight / unit[:, None, None, None])
        shape = {"strides": [conv.stride] * 2, "pads": [conv.padding] * 4}
        name = self._convolve(x, whole, unit, conv.bias / step / unit, zero, **shape)
        return _Bytes(name, step, zero)

    def join(self, block: str, residual: _Bytes, skip: _Bytes) -> _Bytes:
        if block == _LAST_BLOCK:
            total = self.add("Add", self._real(residual), self._real(skip))
            return _Bytes(self.add("Relu", total), np.ones(1), 0)
        step = self.ranges[range_name(block)] / 255
        terms = [
            (x.name, np.float32(x.step[0] / step[0]), np.uint8(x.zero)) for x in (residual, skip)
        ]
        name = self.add("QLinearAdd", *terms[0], *terms[1], _ONE, np.uint8(0), domain=CONTRIB)
        return _Bytes(name, step, 0)

    def mean(self, x: _Bytes) -> _Bytes:
        return self._scaled(self._mean(self._float(x)), x.step)

    def deviation(self, x: _Bytes) -> _Bytes:
        # Sums of small whole numbers are exact in any order, so all processors agree on them.
        whole = self._float(x)
        mean, square = self._mean(whole), self._mean(self.add("Mul", whole, whole))
        variance = self.add("Relu", self.add("Sub", square, self.add("Mul", mean, mean)))
        return self._scaled(self.add("Sqrt", variance), x.step)

    def _float(self, x: _Bytes) -> str:
        return self.add("Cast", x.name, to=FLOAT)

    def _mean(self, name: str) -> str:
        return self.add("ReduceMean", name, axes=[1, 2], keepdims=0)

    def _scaled(self, name: str, step: Array) -> _Bytes:
        return _Bytes(self.add("Mul", name, step.astype(np.float32)), np.ones(1), 0)

    def _convolve(
        self, x: _Bytes, whole: Array, unit: Array, bias: Array, zero: int, **shape: list[int]
    ) -> str:
        inputs = (x.name, _ONE, np.uint8(x.zero))
        weights = (whole.astype(np.int8), unit.astype(np.float32), np.zeros(len(unit), np.int8))
        outputs = (_ONE, np.uint8(zero), np.rint(bias).astype(np.int32))
        return self.add(
            "QLinearConv", *inputs, *weights, *outputs, domain=CONTRIB, channels_last=1, **shape
        )

    def _real(self, x: _Bytes) -> str:
        whole = self.add("DequantizeLinear", x.name, _ONE, np.uint8(x.zero))
        return self.add("Mul", whole, x.step.astype(np.float32))


def _by_window(weight: Array) -> Array:
    """The stem's weights as a 1 x 1 convolution of `windows`."""
    flat = weight.transpose(0, 2, 3, 1).reshape(len(weight), -1)
    return np.pad(flat, [(0, 0), (0, 1)])[..., None, None]


def _unit(weight: Array) -> Array:
    unit: Array = np.maximum(weight_steps(weight), 1e-5)  # keeps a dead filter's bias in range
    return unit


def _rounded(weight: Array) -> Array:
    """Round along a snake through each kernel, carrying each error on to the next weight.

    Neighbouring pixels are alike, so errors that cancel within a kernel hardly reach the output.
    This cuts the features' error to about a quarter of that of plain rounding.
    """
    kernel = weight.shape[-1]
    snake = np.arange(kernel**2).reshape(kernel, kernel)
    snake[1::2] = snake[1::2, ::-1]
    path = weight.reshape(-1, kernel**2)[:, snake.ravel()]
    whole: Array = np.diff(np.rint(path.cumsum(axis=1)), axis=1, prepend=0)
    return whole[:, snake.ravel()].reshape(weight.shape)  # the snake is its own inverse
