"""ResNet-18 in int8: an ONNX graph written from the weights and the ranges of the activations.

Every channel has its own step, which is folded into the weights on either side of it. So the
graph's own scales are 1, and it computes in whole numbers from the pixels to the last block.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from histonote.slides.encoders.catalogue import EncoderRecipe
from histonote.slides.encoders.encoder import Tiles
from histonote.slides.encoders.graphs import CONTRIB, TILES, Graph
from histonote.slides.encoders.resnet.architecture import BLOCKS, Conv, Weights, last_map

Array = NDArray[np.float64]
Ranges = Mapping[str, Array]
"""The largest magnitude of each channel, under the names that `range_name` gives."""

_ONE, _MIDDLE = np.float32(1), 128
_KERNEL = 7  # the stem's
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


def build(weights: Weights, recipe: EncoderRecipe, ranges: Ranges) -> bytes:
    """The model. It takes tiles that went through `windows`."""
    graph = Graph()
    x = last_map(_Layers(graph, recipe, ranges), weights)
    return graph.finish(graph.add("ReduceMean", x.name, axes=[1, 2], keepdims=0))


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


class _Layers:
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


def _by_window(weight: Array) -> Array:
    """The stem's weights as a 1 x 1 convolution of `windows`."""
    flat = weight.transpose(0, 2, 3, 1).reshape(len(weight), -1)
    return np.pad(flat, [(0, 0), (0, 1)])[..., None, None]


def _unit(weight: Array) -> Array:
    """What a whole weight of 1 stands for in each filter.

    Without VNNI, x86 adds the products of two neighbouring channels in 16 bits. They saturate
    unless the two weights add up to 128 at most, and rounding can add 1 to each.
    """
    pairs = weight[:, ::2] + weight[:, 1::2]
    largest = np.maximum(*(np.abs(values).max(axis=(1, 2, 3)) for values in (weight, pairs)))
    unit: Array = np.maximum(largest / 126, 1e-5)  # the floor keeps a dead filter's bias in range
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
