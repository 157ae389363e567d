"""ResNet-18 under torch, for CUDA."""

from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from histonote.slides.encoders.resnet.architecture import EPSILON, Conv, Weights, last_map
from histonote.slides.encoders.torch_models import Network

Parameters = Mapping[str, tuple[Tensor, Tensor]]


@dataclass
class TorchLayers:
    parameters: Parameters
    images: Tensor

    def stem(self, conv: Conv) -> Tensor:
        return functional.max_pool2d(self.conv(conv, self.images, relu=True), 3, 2, padding=1)

    def conv(self, conv: Conv, x: Tensor, relu: bool) -> Tensor:
        weight, bias = self.parameters[conv.name]
        x = functional.conv2d(x, weight, bias, conv.stride, conv.padding)
        if conv.instance_norm:
            x = functional.instance_norm(x, eps=EPSILON)
        return x.relu_() if relu else x

    def join(self, block: str, residual: Tensor, skip: Tensor) -> Tensor:
        return (residual + skip).relu_()


def to_device(weights: Weights, device: torch.device) -> Parameters:
    return {
        name: (
            torch.tensor(conv.weight).to(device, memory_format=torch.channels_last),
            torch.tensor(conv.bias, device=device),
        )
        for name, conv in weights.items()
    }


def resnet_network(weights: Weights, device: torch.device) -> Network:
    parameters = to_device(weights, device)
    return lambda images: last_map(TorchLayers(parameters, images), weights).float().mean((2, 3))
