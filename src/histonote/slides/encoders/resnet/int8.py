"""ResNet-18 in int8: an ONNX graph written from the weights and the ranges of the activations.

Every channel has its own step, which is folded into the weights on either side of it. So the
graph's own scales are 1, and it computes in whole numbers from the pixels to the last block.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from histonote.slides.encoders.catalogue import Recipe
from histonote.slides.encoders.encoder import Tiles
from histonote.slides.encoders.graphs import CONTRIB, TILES, Graph
from histonote.slides.encoders.resnet.architecture import BLOCKS, Conv, Weights, last_map

Array = NDArray[np.float64]
Ranges = Mapping[str, Array]
"""The largest magnitude of each channel, under the names that `range_name` gives."""

_ONE, _MIDDLE = np.float32(1), 128
_STEM_PADDING = 3
_TISSUE = np.array([190, 140, 190])
"""A typical stained pixel. The stem's rounding errors are made to cancel at this colour."""


class _Bytes(NamedTuple):
    """A uint8 tensor (tiles, rows, columns, channels) that stands for (byte - zero) * step."""

    name: str
    step: Array
    zero: int


def range_name(name: str) -> str:
    """The range of a convolution's or a block's output.

    Tensors that are added share one, so a stage has one for all of them. The last block's sum is
    far larger than the rest, and is made in float32.
    """
    if name.startswith(BLOCKS[-1]) or name.endswith(".conv1"):
        return name
    return name.partition(".")[0] if "." in name else "layer1"


def build(weights: Weights, recipe: Recipe, ranges: Ranges) -> bytes:
    """The model. It takes tiles that went through `framed`."""
    graph = Graph()
    x = last_map(_Layers(graph, recipe, ranges), weights)
    return graph.finish(graph.add("ReduceMean", x.name, axes=[1, 2], keepdims=0))


def framed(tiles: Tiles, recipe: Recipe) -> Tiles:
    """The stem's padding. It is the mean colour, and a convolution can pad with only one value."""
    count, side = len(tiles), tiles.shape[1] + 2 * _STEM_PADDING
    row = np.tile(np.rint(255 * np.array(recipe.mean)).astype(np.uint8), (side, 1))
    frames = np.broadcast_to(row, (count, side, side, 3)).copy()
    frames[:, _STEM_PADDING:-_STEM_PADDING, _STEM_PADDING:-_STEM_PADDING] = tiles
    return frames


class _Layers:
    def __init__(self, graph: Graph, recipe: Recipe, ranges: Ranges) -> None:
        self.add, self.recipe, self.ranges = graph.add, recipe, ranges

    def stem(self, conv: Conv) -> _Bytes:
        mean, deviation = 255 * np.array(self.recipe.mean), 255 * np.array(self.recipe.deviation)
        step = self.ranges[range_name(conv.name)] / 255
        weight = conv.weight / deviation[:, None, None] / step[:, None, None, None]
        # With three channels, any two weights may be neighbours: each gets half of a pair's room.
        unit = _unit(2 * np.abs(weight), 126)
        whole = _rounded(weight / unit[:, None, None, None])
        bias = (conv.bias / step + weight.sum((2, 3)) @ (_TISSUE - mean)) / unit
        bias -= whole.sum((2, 3)) @ (_TISSUE - _MIDDLE)
        x = _Bytes(TILES, 1 / deviation, _MIDDLE)
        name = self._convolve(x, whole, unit, bias, 0, strides=[conv.stride] * 2)
        window = {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1] * 4}
        return _Bytes(self.add("NhwcMaxPool", name, domain=CONTRIB, **window), step, 0)

    def conv(self, conv: Conv, x: _Bytes, relu: bool) -> _Bytes:
        # With a zero of 0, clipping to a byte is the ReLU. A signed output has twice the span.
        zero = 0 if relu else _MIDDLE
        step = self.ranges[range_name(conv.name)] / 255 * (1 if relu else 2)
        weight = conv.weight * x.step[:, None, None] / step[:, None, None, None]
        # Without VNNI, x86 adds the products of two neighbouring channels in 16 bits, which
        # saturate unless the two weights add up to 128 at most. Rounding can add 1 to each.
        pairs = np.abs(weight[:, ::2] + weight[:, 1::2])
        unit = np.maximum(_unit(np.abs(weight), 126), _unit(pairs, 126))
        whole = _rounded(weight / unit[:, None, None, None])
        shape = {"strides": [conv.stride] * 2, "pads": [conv.padding] * 4}
        name = self._convolve(x, whole, unit, conv.bias / step / unit, zero, **shape)
        return _Bytes(name, step, zero)

    def join(self, block: str, residual: _Bytes, skip: _Bytes) -> _Bytes:
        if block == BLOCKS[-1]:
            total = self.add("Add", self._real(residual), self._real(skip))
            return _Bytes(self.add("Relu", total), np.ones(1), 0)
        step = self.ranges[range_name(block)] / 255
        terms = [
            (x.name, np.float32(x.step[0] / step[0]), np.uint8(x.zero)) for x in (residual, skip)
        ]
        name = self.add("QLinearAdd", *terms[0], *terms[1], _ONE, np.uint8(0), domain=CONTRIB)
        return _Bytes(name, step, 0)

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


def _unit(magnitudes: Array, limit: int) -> Array:
    """What a weight of 1 stands for in each filter. The floor keeps a dead one's bias in range."""
    unit: Array = np.maximum(magnitudes.max(axis=(1, 2, 3)) / limit, 1e-5)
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
    whole = np.diff(np.rint(path.cumsum(axis=1)), axis=1, prepend=0)
    return whole[:, snake.ravel()].reshape(weight.shape)  # the snake is its own inverse
