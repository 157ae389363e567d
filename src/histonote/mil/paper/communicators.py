"""Class communicators (section 2.3): B (C, E) becomes B' (C, E), each label seeing the others.

None has a residual connection, normalisation or a class embedding, in the paper or in its code.
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn


class Identity(nn.Module):
    """The baseline, B' = B."""

    def __init__(self, width: int) -> None:
        super().__init__()

    def forward(self, embeddings: Tensor) -> Tensor:
        return embeddings


class Bahdanau(nn.Module):
    """Additive self-attention (Bahdanau et al., 2015), with one matrix for both sides.

    A_ij = v . tanh(W B_i + W B_j)
    B'_i = sum_j softmax_j(A_ij) B_j
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        self.align = nn.Linear(width, width, bias=False)
        self.vector = nn.Parameter(torch.rand(width))

    def forward(self, embeddings: Tensor) -> Tensor:
        aligned = self.align(embeddings)
        scores = torch.tanh(aligned[:, None] + aligned[None, :]) @ self.vector
        return scores.softmax(dim=1) @ embeddings


class Transformer(nn.Module):
    """Single-head dot-product self-attention (Vaswani et al., 2017).

        Q, K, V = B W_Q, B W_K, B W_V
        A_ij    = Q_i . K_j / sqrt(E)
        B'_i    = W_O sum_j softmax_j(A_ij) V_j + b_O

    W_O and b_O are in the authors' code; the paper leaves them out.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        self.query = nn.Linear(width, width, bias=False)
        self.key = nn.Linear(width, width, bias=False)
        self.value = nn.Linear(width, width, bias=False)
        self.output = nn.Linear(width, width)

    def forward(self, embeddings: Tensor) -> Tensor:
        scores = self.query(embeddings) @ self.key(embeddings).T / math.sqrt(embeddings.shape[1])
        mixed: Tensor = self.output(scores.softmax(dim=1) @ self.value(embeddings))
        return mixed


COMMUNICATORS: dict[str, Callable[[int], nn.Module]] = {
    "identity": Identity,
    "bahdanau": Bahdanau,
    "transformer": Transformer,
}
"""Each is built from the feature width."""
