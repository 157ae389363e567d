"""ResNet-18 (He et al., 2016) in float32 and int8, without torchvision or timm.

`architecture` states the network once. The other modules give its layers in float32, in int8 and
under torch.

Every channel has its own step, which is folded into the weights on either side of it. So the
graph's own scales are 1, and it computes in whole numbers from the pixels to the last block.
"""

import contextlib
import dataclasses
import functools
import hashlib
import json
import os
import re
from collections.abc import Iterator, Mapping
from importlib import resources
from pathlib import Path
from typing import Any, NamedTuple, Protocol, TypeVar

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
    made_tiles,
)
from histonote.slides.encoders.onnx_models import CONTRIB, TILES, Graph, runner
from histonote.slides.encoders.resolve import EncoderFiles

STEM = "conv1"
BLOCKS = tuple(f"layer{stage}.{block}" for stage in (1, 2, 3, 4) for block in (0, 1))
EPSILON = 1e-5
_Value = TypeVar("_Value")
_Tensors = Mapping[str, NDArray[Any]]


class Conv(NamedTuple):
    """A convolution with the normalisation that follows it. Its padding is half of its kernel."""

    name: str
    weight: NDArray[np.float32]
    """(outputs, inputs, kernel, kernel)."""
    bias: NDArray[np.float32]
    stride: int
    instance_norm: bool = False
    """Otherwise it has batch norm, which is folded into weight and bias."""

    @property
    def padding(self) -> int:
        return int(self.weight.shape[-1]) // 2


Weights = Mapping[str, Conv]


class Layers(Protocol[_Value]):
    def stem(self, conv: Conv) -> _Value:
        """The tiles, normalised, after `conv`, ReLU and 3 x 3 max pooling with stride 2."""

    def conv(self, conv: Conv, x: _Value, relu: bool) -> _Value: ...

    def join(self, block: str, residual: _Value, skip: _Value) -> _Value:
        """ReLU(residual + skip)."""


def last_map(layers: Layers[_Value], weights: Weights) -> _Value:
    """The last block's output. Its mean over the tile is the features."""
    x = layers.stem(weights[STEM])
    for block in BLOCKS:
        inner = layers.conv(weights[f"{block}.conv1"], x, relu=True)
        residual = layers.conv(weights[f"{block}.conv2"], inner, relu=False)
        if shortcut := weights.get(f"{block}.downsample.0"):
            x = layers.conv(shortcut, x, relu=False)
        x = layers.join(block, residual, x)
    return x


def convolutions() -> Iterator[tuple[str, tuple[int, ...], int]]:
    """The name, shape and stride of each."""
    yield STEM, (64, 3, 7, 7), 2
    inputs = 64
    for index, block in enumerate(BLOCKS):
        outputs = 64 << index // 2
        yield f"{block}.conv1", (outputs, inputs, 3, 3), outputs // inputs
        yield f"{block}.conv2", (outputs, outputs, 3, 3), 1
        if outputs > inputs:
            yield f"{block}.downsample.0", (outputs, inputs, 1, 1), 2
        inputs = outputs


def read_weights(files: EncoderFiles) -> Weights:
    if files.recipe.loader == "simclr":
        return _simclr(files.path)
    tensors = safetensors.numpy.load_file(files.path / "model.safetensors")
    return {name: _folded(tensors, name, stride) for name, _, stride in convolutions()}


def _folded(tensors: _Tensors, name: str, stride: int) -> Conv:
    norm = name.replace("conv", "bn").replace("downsample.0", "downsample.1")
    scale, shift, mean, variance = (
        tensors[f"{norm}.{part}"].astype(np.float32)
        for part in ("weight", "bias", "running_mean", "running_var")
    )
    gain = scale / np.sqrt(variance + np.float32(EPSILON))
    weight = tensors[f"{name}.weight"] * gain[:, None, None, None]
    return Conv(name, weight, shift - mean * gain, stride)


def _simclr(path: Path) -> Weights:
    """DSMIL's checkpoint. Its own code loads by position, and so accepts the wrong network."""
    tensors = {_standard_name(name): value for name, value in _checkpoint(path).items()}
    wanted = {f"{name}.weight": shape for name, shape, _ in convolutions()}
    found = {name: value.shape for name, value in tensors.items() if name[:3] not in ("l1.", "l2.")}
    if wrong := [name for name in [*wanted, *found] if found.get(name) != wanted.get(name)]:
        problem = {False: "is missing", True: "does not belong, or has another shape"}
        cause = f"is not DSMIL's SimCLR ResNet-18: {wrong[0]} {problem[wrong[0] in found]}"
        raise InputError(path, cause, "give any other network as a folder or an ONNX file")
    return {
        name: Conv(name, tensors[f"{name}.weight"], np.zeros(shape[0], np.float32), stride, True)
        for name, shape, stride in convolutions()
    }


def _standard_name(name: str) -> str:
    """SimCLR numbers the network's parts: 0 is the stem, and 4 to 7 are the stages."""
    name = name.removeprefix("module.").removeprefix("feature_extractor.")
    name = re.sub(r"^features\.0\.", f"{STEM}.", name)
    return re.sub(r"^features\.([4-7])\.", lambda match: f"layer{int(match[1]) - 3}.", name)


def _checkpoint(path: Path) -> _Tensors:
    if path.suffix.lower() == ".safetensors":
        return {k: v.astype(np.float32) for k, v in safetensors.numpy.load_file(path).items()}
    import torch

    try:
        tensors = torch.load(path, map_location="cpu", weights_only=True)
        return {name: tensor.detach().float().numpy() for name, tensor in tensors.items()}
    except Exception as error:  # a damaged file can fail anywhere in the unpickler
        cause = "is damaged, or is no plain state dictionary; anything else could run code"
        raise InputError(path, cause, "give the checkpoint as DSMIL published it") from error


_FLOAT = 1  # onnx.TensorProto.FLOAT


def float32_encoder(weights: Weights, recipe: EncoderRecipe) -> Encoder:
    graph = Graph()
    x = last_map(_Float32Layers(graph, recipe), weights)
    return Encoder(runner(graph.finish(graph.add("Flatten", graph.add("GlobalAveragePool", x)))))


class _Float32Layers:
    def __init__(self, graph: Graph, recipe: EncoderRecipe) -> None:
        self.add = graph.add
        self.mean, self.deviation = (
            255 * np.array(values, np.float32).reshape(3, 1, 1)
            for values in (recipe.mean, recipe.deviation)
        )

    def stem(self, conv: Conv) -> str:
        x = self.add("Cast", self.add("Transpose", TILES, perm=[0, 3, 1, 2]), to=_FLOAT)
        scaled = conv._replace(weight=conv.weight / self.deviation)
        x = self.conv(scaled, self.add("Sub", x, self.mean), relu=True)
        return self.add("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)

    def conv(self, conv: Conv, x: str, relu: bool) -> str:
        shape = {"strides": [conv.stride] * 2, "pads": [conv.padding] * 4}
        x = self.add("Conv", x, conv.weight, conv.bias, **shape)
        if conv.instance_norm:
            scale, shift = np.ones_like(conv.bias), np.zeros_like(conv.bias)
            x = self.add("InstanceNormalization", x, scale, shift, epsilon=EPSILON)
        return self.add("Relu", x) if relu else x

    def join(self, block: str, residual: str, skip: str) -> str:
        return self.add("Relu", self.add("Add", residual, skip))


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
    """What float32 gives for the made tiles."""


def has_ranges(files: EncoderFiles) -> bool:
    return bool(_ranges()["encoder_sha256"] == files.sha256)


def checked_encoder(files: EncoderFiles, tile_px: int) -> Encoder:
    """The int8 encoder if it agrees with float32 here, and else the float32 one.

    One home folder can serve machines with different processors. So neither the verdict nor ONNX
    Runtime's optimised graph is cached, only a model that is right for any of them.
    """
    made = made_tiles(min(tile_px, _CHECK_PX))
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
