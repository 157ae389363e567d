"""A vision transformer in int8, exported from torch for ONNX Runtime.

Its linear layers, which are nearly all of its work, get int8 weights. Their inputs are quantised as
they come, so no ranges have to be measured on tissue. The rest stays in float32.
"""

import functools
import io
import warnings
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from histonote.slides.encoders.int8 import weight_steps
from histonote.slides.encoders.onnx_models import CONTRIB


def is_mostly_linear(network: nn.Module) -> bool:
    """False for a convolutional network, which this would not make any quicker."""
    linear = sum(layer.weight.numel() for layer in network.modules() if type(layer) is nn.Linear)
    return 2 * linear > sum(weight.numel() for weight in network.parameters())


@torch.no_grad()
def export(network: nn.Module, images: Tensor) -> tuple[bytes, Tensor]:
    """The ONNX model, which takes one image, and the float32 features of `images`.

    The linear layers of `network` are replaced, one at a time, so that memory holds no second copy.
    """
    largest: dict[str, Tensor] = {}

    def record(name: str, layer: nn.Module, inputs: tuple[Tensor]) -> None:
        largest[name] = inputs[0].abs().flatten(end_dim=-2).amax(dim=0)

    for name, layer in network.named_modules():
        if type(layer) is nn.Linear:
            layer.register_forward_pre_hook(functools.partial(record, name))
    reference = network(images)
    for name, inputs in largest.items():
        network.set_submodule(name, _Int8Linear(network.get_submodule(name), inputs))
    model = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):  # that shapes become constants, as intended
        # The newer exporter, which does not trace, needs a further package.
        torch.onnx.export(
            network,
            (images[:1],),
            model,  # type: ignore[arg-type]
            dynamo=False,
            opset_version=20,
            custom_opsets={CONTRIB: 1},
        )
    return model.getvalue(), reference


class _Int8Linear(nn.Module):
    """A few channels and tokens of a transformer are huge, and would leave the rest no precision.

    So part of each channel's size moves into the weights (SmoothQuant; Xiao et al., 2023), and
    each token gets a scale of its own.
    """

    def __init__(self, linear: Any, largest_inputs: Tensor) -> None:
        super().__init__()
        size = (largest_inputs / largest_inputs.median()).nan_to_num(1).clamp(1, 1e4)
        self.gain = nn.Buffer(size.rsqrt())
        weight = (linear.weight / self.gain).numpy()
        steps = np.maximum(weight_steps(weight), np.float32(1e-12))
        self.whole = nn.Buffer(
            torch.from_numpy(np.rint(weight.T / steps).astype(np.int8, order="C"))
        )
        self.steps, self.bias = nn.Buffer(torch.from_numpy(steps)), linear.bias

    def forward(self, x: Tensor) -> Tensor:
        x = x * self.gain
        scale = x.abs().amax(dim=-1, keepdim=True).clamp(min=1e-12)
        multiply: Any = _QuantisedProduct.apply
        y: Tensor = multiply(x / scale, self.whole, self.steps) * scale
        return y if self.bias is None else y + self.bias


class _QuantisedProduct(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, whole: Tensor, steps: Tensor) -> Tensor:
        """It runs only while the network is traced, where the shape alone matters."""
        return x.new_zeros((*x.shape[:-1], len(steps)))

    @staticmethod
    def symbolic(graph: Any, x: Any, whole: Any, steps: Any) -> Any:
        product = graph.op(f"{CONTRIB}::DynamicQuantizeMatMul", x, whole, steps)
        shape = [*x.type().varyingSizes()[:-1], *steps.type().sizes()]
        return product.setType(x.type().with_sizes(shape))
