"""The network of Batchkala et al. (Figure 1): aggregator, class communicator, then head.

No part has a residual connection, normalisation or a class embedding, in the paper or in its code.

The paper's two convolutions have a kernel as long as their input, so each is one product. They are
written as such, and start from the distribution that `nn.Conv1d` would give them.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from histonote.io.bags import Bag
from histonote.models.settings import PaperRecipe

HIDDEN = 128
"""Width of the attention and query layers; from the authors' code."""


def every_tile(bag: Bag) -> tuple[Tensor, NDArray[np.int64]]:
    """The features with each row once for every tile that it stands for, and which row each is."""
    rows = np.arange(len(bag.features))
    if bag.weights is None:
        return torch.from_numpy(bag.features), rows
    rows = rows.repeat(bag.weights.round().astype(int).clip(min=1))
    return torch.from_numpy(bag.features[rows]), rows


class Aggregate(NamedTuple):
    embeddings: Tensor  # (C, E)
    attention: Tensor  # (C, N); each row sums to 1
    top_tile_logits: Tensor | None  # (C,); DSMIL's second stream


class Abmil(nn.Module):
    """Attention pooling (Ilse et al., 2018) with a branch for each label.

        a_cn = softmax_n(w_c . PReLU(V h_n + d) + b_c)
        B_c  = sum_n a_cn h_n

    The hidden layer is shared, ungated and has PReLU in place of tanh, as in the authors' code.
    """

    def __init__(self, width: int, labels: int) -> None:
        super().__init__()
        self.hidden = nn.Sequential(nn.Linear(width, HIDDEN), nn.PReLU())
        self.score = nn.Linear(HIDDEN, labels)

    def forward(self, tiles: Tensor) -> Aggregate:
        attention = self.score(self.hidden(tiles)).T.softmax(dim=1)
        return Aggregate(attention @ tiles, attention, None)


class Dsmil(nn.Module):
    """Dual-stream pooling (Li et al., 2021): each label attends to tiles like its top tile.

        s_cn = w_c . h_n + b_c,   m(c) = argmax_n s_cn
        q(h) = tanh(W2 ReLU(W1 h + d1) + d2)
        a_cn = softmax_n(q(h_m(c)) . q(h_n))
        B_c  = sum_n a_cn h_n

    The second stream is the top tile's own logit, s_c,m(c). As in the authors' code, the values
    are the features themselves and the dot product is not scaled.
    """

    def __init__(self, width: int, labels: int) -> None:
        super().__init__()
        self.score = nn.Linear(width, labels)
        self.query = nn.Sequential(
            nn.Linear(width, HIDDEN), nn.ReLU(), nn.Linear(HIDDEN, HIDDEN), nn.Tanh()
        )

    def forward(self, tiles: Tensor) -> Aggregate:
        top_logits, top_tiles = self.score(tiles).max(dim=0)
        attention = (self.query(tiles[top_tiles]) @ self.query(tiles).T).softmax(dim=1)
        return Aggregate(attention @ tiles, attention, top_logits)


AGGREGATORS: dict[str, Callable[[int, int], nn.Module]] = {"abmil": Abmil, "dsmil": Dsmil}
"""Each is built from the feature width and the number of labels."""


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


class Output(NamedTuple):
    logits: Tensor  # (streams, C): the head's, then DSMIL's top tiles'
    attention: Tensor  # (C, N)

    @property
    def probabilities(self) -> Tensor:
        """(C,): the mean over the streams, in float64 so that confident slides do not tie at 1."""
        return self.logits.double().sigmoid().mean(dim=0)


class Network(nn.Module):
    def __init__(self, recipe: PaperRecipe, width: int, labels: int) -> None:
        super().__init__()
        self.aggregator = AGGREGATORS[recipe.aggregator](width, labels)
        self.communicator = COMMUNICATORS[recipe.communicator](width)
        self.head = HEADS[recipe.head](width, labels)

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    def forward(self, tiles: Tensor) -> Output:
        """Score one bag, (N, E). The top-tile stream passes by the communicator and the head."""
        if len(tiles) == 0:
            raise ValueError("an empty bag has no prediction")
        embeddings, attention, top_tile_logits = self.aggregator(tiles)
        streams = [self.head(self.communicator(embeddings))]
        if top_tile_logits is not None:
            streams.append(top_tile_logits)
        return Output(torch.stack(streams), attention)
