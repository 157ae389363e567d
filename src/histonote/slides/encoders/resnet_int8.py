"""ResNet-18 in int8, for ONNX Runtime on a CPU.

Every channel has its own step, which is folded into the weights on either side of it. So the
graph's own scales are 1, and it computes in whole numbers from the pixels to the last block.
"""

import contextlib
import dataclasses
import functools
import hashlib
import json
import os
from collections.abc import Mapping
from importlib import resources
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from histonote.errors import InputError
from histonote.io.storage import atomic_path, prepare_folder
from histonote.slides.encoders import onnx_models
from histonote.slides.encoders.catalogue import (
    MIN_COSINE,
    Encoder,
    EncoderRecipe,
    Features,
    Tiles,
    cosine,
    synthetic_tiles,
)
from histonote.slides.encoders.onnx_models import CONTRIB, TILES, Graph
from histonote.slides.encoders.resnet import (
    BLOCKS,
    Conv,
    Weights,
    float32_encoder,
    last_map,
    read_weights,
)
from histonote.slides.encoders.resolve import EncoderFiles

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
    x = last_map(_Int8Layers(graph, recipe, ranges), weights)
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


RANGES_FILE = "ranges.json"
_CHECK_PX = 224


class _Built(NamedTuple):
    model: bytes
    reference: Features
    """What float32 gives for the synthetic tiles."""


def has_ranges(files: EncoderFiles) -> bool:
    return bool(_ranges()["encoder_sha256"] == files.sha256)


def checked_encoder(files: EncoderFiles, tile_px: int) -> Encoder:
    """The int8 encoder if it agrees with float32 here, and else the float32 one.

    One home folder can serve machines with different processors. So neither the verdict nor ONNX
    Runtime's optimised graph is cached, only a model that is right for any of them.
    """
    made = synthetic_tiles(min(tile_px, _CHECK_PX))
    path = _cache_path(made)
    built = _read(path) or _build(files, made, path)
    run = onnx_models.runner(built.model)
    encoder = Encoder(lambda tiles: run(windows(tiles, files.recipe)), arithmetic="int8")
    agreement = float(np.mean(cosine(encoder(made), built.reference)))
    if agreement >= MIN_COSINE:
        return encoder
    exact = float32_encoder(read_weights(files), files.recipe)
    return dataclasses.replace(exact, fallback=f"int8 is inaccurate here (cosine {agreement:.3f})")


@functools.cache
def _ranges() -> dict[str, Any]:
    return dict(json.loads(resources.files(__package__).joinpath(RANGES_FILE).read_bytes()))


def _cache_path(tiles: Tiles) -> Path:
    """Named after all that makes the model, so that no upgrade finds an older one's."""
    digest = hashlib.sha256(tiles.tobytes() + json.dumps(_ranges()).encode())
    for source in (__file__, onnx_models.__file__):
        digest.update(Path(source).read_bytes())
    home = os.environ.get("XDG_CACHE_HOME") or Path("~/.cache").expanduser()
    return Path(home, "histonote", f"resnet18-int8-{digest.hexdigest()[:16]}.safetensors")


def _read(path: Path) -> _Built | None:
    """None if it is missing or damaged."""
    with contextlib.suppress(OSError, KeyError, safetensors.SafetensorError):
        arrays = safetensors.numpy.load_file(path)
        built = _Built(arrays["model"].tobytes(), arrays["reference"])
        if arrays["sha256"].tobytes() == _sha256(built):
            return built
    return None


def _build(files: EncoderFiles, tiles: Tiles, path: Path) -> _Built:
    weights = read_weights(files)
    ranges = {name: np.array(values) for name, values in _ranges()["ranges"].items()}
    reference = float32_encoder(weights, files.recipe)(tiles)
    built = _Built(build(weights, files.recipe, ranges), reference)
    arrays: dict[str, Any] = {
        "model": np.frombuffer(built.model, np.uint8),
        "reference": reference,
        "sha256": np.frombuffer(_sha256(built), np.uint8),
    }
    with contextlib.suppress(InputError):  # without a cache it is built each time
        prepare_folder(path.parent)
        with atomic_path(path) as temporary:
            temporary.write_bytes(safetensors.numpy.save(arrays))
    return built


def _sha256(built: _Built) -> bytes:
    return hashlib.sha256(built.model + built.reference.tobytes()).digest()
