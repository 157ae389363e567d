"""Multi-label heads (section 2.4): B' (C, E) becomes the logits y (C,).

The paper's two convolutions have a kernel as long as their input, so each is one product. They are
written as such, and start from the distribution that `nn.Conv1d` would give them.
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn


def _uniform(*shape: int, inputs: int) -> nn.Parameter:
    bound = 1 / math.sqrt(inputs)
    return nn.Parameter(torch.empty(shape).uniform_(-bound, bound))


class SharedLinear(nn.Module):
    """One filter for all labels: y_c = w . B'_c + b."""

    def __init__(self, width: int, labels: int) -> None:
        super().__init__()
        self.weight = _uniform(width, inputs=width)
        self.bias = _uniform(1, inputs=width)

    def forward(self, embeddings: Tensor) -> Tensor:
        return embeddings @ self.weight + self.bias


class Communicating(nn.Module):
    """Each label's filter reads every embedding: y_c = sum_j W_cj . B'_j + b_c."""

    def __init__(self, width: int, labels: int) -> None:
        super().__init__()
        self.weight = _uniform(labels, labels, width, inputs=labels * width)
        self.bias = _uniform(labels, inputs=labels * width)

    def forward(self, embeddings: Tensor) -> Tensor:
        return (self.weight * embeddings).sum(dim=(1, 2)) + self.bias


class Depthwise(nn.Module):
    """Each label's filter reads its own embedding: y_c = W_c . B'_c + b_c."""

    def __init__(self, width: int, labels: int) -> None:
        super().__init__()
        self.weight = _uniform(labels, width, inputs=width)
        self.bias = _uniform(labels, inputs=width)

    def forward(self, embeddings: Tensor) -> Tensor:
        return (self.weight * embeddings).sum(dim=1) + self.bias


HEADS: dict[str, Callable[[int, int], nn.Module]] = {
    "linear": SharedLinear,
    "communicating": Communicating,
    "depthwise": Depthwise,
}
"""Each is built from the feature width and the number of labels."""
