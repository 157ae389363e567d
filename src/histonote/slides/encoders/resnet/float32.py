"""ResNet-18 in float32 under ONNX Runtime."""

import numpy as np

from histonote.slides.encoders.catalogue import EncoderRecipe
from histonote.slides.encoders.encoder import Encoder
from histonote.slides.encoders.graphs import TILES, Graph, runner
from histonote.slides.encoders.resnet.architecture import EPSILON, Conv, Weights, last_map

_FLOAT = 1  # onnx.TensorProto.FLOAT


def encoder(weights: Weights, recipe: EncoderRecipe) -> Encoder:
    graph = Graph()
    x = last_map(_Layers(graph, recipe), weights)
    return Encoder(runner(graph.finish(graph.add("Flatten", graph.add("GlobalAveragePool", x)))))


class _Layers:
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
