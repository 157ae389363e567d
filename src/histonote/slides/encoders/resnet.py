"""ResNet-18 (He et al., 2016) without torchvision or timm: its layout, weights and float32 graph.

`features` states the network once. A `Layers` object computes it: in float32 here, in int8 in
`resnet_int8`, and under torch in `torch_models`.
"""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from histonote.errors import InputError
from histonote.slides.encoders.catalogue import (
    WHOLE,
    Encoder,
    EncoderRecipe,
    ResNetLayout,
)
from histonote.slides.encoders.onnx_models import FLOAT, TILES, Graph, runner
from histonote.slides.encoders.resolve import EncoderFiles

STEM = "conv1"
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

    def mean(self, x: _Value) -> _Value:
        """Each channel's mean over the tile: (tiles, channels)."""

    def deviation(self, x: _Value) -> _Value:
        """Each channel's standard deviation over the tile."""


def features(layers: Layers[_Value], weights: Weights, layout: ResNetLayout) -> list[_Value]:
    """The pooled maps that, side by side, are the features."""
    x, maps = layers.stem(weights[STEM]), {}
    for block in layout.blocks:
        inner = layers.conv(weights[f"{block}.conv1"], x, relu=True)
        residual = layers.conv(weights[f"{block}.conv2"], inner, relu=False)
        if shortcut := weights.get(f"{block}.downsample.0"):
            x = layers.conv(shortcut, x, relu=False)
        x = maps[block] = layers.join(block, residual, x)
    means = [layers.mean(maps[block]) for block in layout.means]
    return means + [layers.deviation(maps[block]) for block in layout.deviations]


def convolutions() -> Iterator[tuple[str, tuple[int, ...], int]]:
    """The name, shape and stride of each."""
    yield STEM, (64, 3, 7, 7), 2
    inputs = 64
    for index, block in enumerate(WHOLE.blocks):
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
        cause = "is damaged, or is not a plain state dictionary; anything else could run code"
        raise InputError(path, cause, "give the checkpoint as DSMIL published it") from error


def float32_encoder(weights: Weights, recipe: EncoderRecipe) -> Encoder:
    graph = Graph()
    parts = features(_Float32Layers(graph, recipe), weights, recipe.layout)
    return Encoder(runner(graph.finish(graph.add("Concat", *parts, axis=1))))


class _Float32Layers:
    def __init__(self, graph: Graph, recipe: EncoderRecipe) -> None:
        self.add = graph.add
        self.centre, self.spread = (
            255 * np.array(values, np.float32).reshape(3, 1, 1)
            for values in (recipe.mean, recipe.deviation)
        )

    def stem(self, conv: Conv) -> str:
        x = self.add("Cast", self.add("Transpose", TILES, perm=[0, 3, 1, 2]), to=FLOAT)
        scaled = conv._replace(weight=conv.weight / self.spread)
        x = self.conv(scaled, self.add("Sub", x, self.centre), relu=True)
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

    def mean(self, x: str) -> str:
        return self.add("Flatten", self.add("GlobalAveragePool", x))

    def deviation(self, x: str) -> str:
        centred = self.add("Sub", x, self.add("GlobalAveragePool", x))
        return self.add("Sqrt", self.mean(self.add("Mul", centred, centred)))
