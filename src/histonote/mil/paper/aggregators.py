"""Aggregators (section 2.2): a bag H (N, E) becomes B (C, E), one embedding a label."""

from collections.abc import Callable
from typing import NamedTuple

from torch import Tensor, nn

HIDDEN = 128
"""Width of the attention and query layers; from the authors' code."""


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
