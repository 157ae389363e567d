"""The network that holds all of the ensemble's models side by side.

The covariance is that of probabilistic PCA (Tipping and Bishop, 1999): some principal axes, and one
variance for all other directions.

With x_n a standardised tile, a member scores each output o in two streams:

    attention   y_o = sum_n softmax_n(a_o . h_n) (s_o . h_n) + c_o,   h_n = ReLU(W x_n + b)
    linear      z_o = sum_n (u_o . x_n) / N + d_o

Everything after them is linear, so each logit is a sum over tiles, plus a bias.
"""

from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from histonote.models.settings import EnsembleRecipe

_AXES = 48
_LEAST_VARIANCE = 1e-3
"""Of standardised features, so that a direction that training never showed has finite weight."""
_QUANTILES, _MARGINS = (0.01, 0.99), (0.5, 1.15)
"""Below the usual range lie blank or scaled-down features, above it all else that is strange."""


class Familiarity(nn.Module):
    axes: Tensor  # (M, axes, E), orthonormal
    precisions: Tensor  # (M, axes + 1): along each axis, then in all other directions
    limits: Tensor  # (2,)

    def __init__(self, members: int, width: int) -> None:
        super().__init__()
        axes = min(_AXES, width)
        self.register_buffer("axes", torch.zeros(members, axes, width))
        self.register_buffer("precisions", torch.ones(members, axes + 1))
        self.register_buffer("limits", torch.zeros(2))

    def fit(self, member: int, tiles: Tensor) -> None:
        """Describe one member's standardised training tiles, (N, E)."""
        axes, width = self.axes.shape[1:]
        _, lengths, found = torch.svd_lowrank(tiles, q=min(axes, len(tiles)))
        variances = lengths.square() / len(tiles)
        rest = (tiles.square().sum() / len(tiles) - variances.sum()) / max(width - len(lengths), 1)
        self.axes[member, : len(lengths)] = found.T
        self.precisions[member] = 1 / rest.clamp(min=_LEAST_VARIANCE)
        self.precisions[member, : len(lengths)] = 1 / variances.clamp(min=_LEAST_VARIANCE)

    def set_limits(self, distances: NDArray[np.float64]) -> None:
        """From each training bag's distance under the member that never saw it."""
        self.limits.copy_(torch.from_numpy(np.quantile(distances, _QUANTILES) * _MARGINS))

    def distances(self, tiles: Tensor, members: slice) -> Tensor:
        """(N,): the mean over `members`."""
        along = (self.axes[members] @ tiles.T).square()
        rest = (tiles.square().sum(dim=1) - along.sum(dim=1, keepdim=True)).clamp(min=0)
        squares = torch.cat([along, rest], dim=1)
        return (self.precisions[members, None] @ squares).mean(dim=(0, 1))

    def knows(self, distance: float) -> bool:
        low, high = self.limits.tolist()
        return bool(low <= distance <= high)


OWN = 0.3
"""An output's attention is a shared one, plus this much of its own. Rare labels thus learn where
to look from the common ones."""
_CHUNK_TILES = 4096


class Streams(NamedTuple):
    """What the members make of one bag. Of 2 O streams, the attention ones come first."""

    totals: NDArray[np.float64]  # (M, 2 O)
    tiles: NDArray[np.float32]  # (N, 2 O); with `bias`, they add up to the members' mean
    bias: NDArray[np.float64]  # (2 O,)
    distance: float


class Attention(nn.Module):
    def __init__(self, members: int, width: int, hidden: int, outputs: int) -> None:
        super().__init__()
        self.hidden = nn.Parameter(torch.zeros(width, members, hidden))
        self.hidden_bias = nn.Parameter(torch.zeros(members, hidden))
        self.heads = nn.Parameter(torch.zeros(members, 2 * outputs + 1, hidden))
        self.bias = nn.Parameter(torch.zeros(members, outputs))

    def forward(self, tiles: Tensor, members: slice = slice(None)) -> tuple[Tensor, Tensor]:
        """From (N, E), the tiles' scores and the logits of their attention, each (M, O, N)."""
        weight, bias = self.hidden[:, members].flatten(1), self.hidden_bias[members]
        layer = torch.addmm(bias.view(-1, 1), weight.T, tiles.T).relu_().view(*bias.shape, -1)
        score, own, shared = self.heads[members].tensor_split([self.bias.shape[1], -1], dim=1)
        scores, attention = (torch.cat([score, OWN * own + shared], dim=1) @ layer).chunk(2, dim=1)
        return scores, attention


class Members(nn.Module):
    centre: Tensor  # (E,)
    scale: Tensor  # (E,)
    linear: Tensor  # (M, O, E)
    linear_bias: Tensor  # (M, O)
    mixing: Tensor  # (2 O, O): from the streams to the scores

    def __init__(self, recipe: EnsembleRecipe, width: int, outputs: int) -> None:
        super().__init__()
        self.attention = Attention(recipe.folds, width, recipe.hidden, outputs)
        self.familiarity = Familiarity(recipe.folds, width)
        self.register_buffer("centre", torch.zeros(width))
        self.register_buffer("scale", torch.ones(width))
        self.register_buffer("linear", torch.zeros(recipe.folds, outputs, width))
        self.register_buffer("linear_bias", torch.zeros(recipe.folds, outputs))
        self.register_buffer("mixing", torch.zeros(2 * outputs, outputs, dtype=torch.float64))

    def standardise(self, tiles: Tensor) -> Tensor:
        return (tiles - self.centre).mul_(self.scale)

    @torch.no_grad()
    def streams(self, tiles: Tensor, fold: int | None) -> Streams:
        """Of a whole bag, (N, E), by all members or by the one that never saw `fold`."""
        if fold is not None and not 0 <= fold < len(self.linear):
            raise ValueError(f"there is no fold {fold}")
        chosen = slice(None) if fold is None else slice(fold, fold + 1)
        shape = (*self.linear[chosen].shape[:2], len(tiles))
        scores, attention = tiles.new_empty(shape), tiles.new_empty(shape)
        linear, linear_totals = tiles.new_empty(shape[1:]), torch.zeros(shape[:2]).to(self.mixing)
        distance = 0.0
        for start in range(0, len(tiles), _CHUNK_TILES):
            part = slice(start, start + _CHUNK_TILES)
            chunk = self.standardise(tiles[part])
            scores[..., part], attention[..., part] = self.attention(chunk, chosen)
            shares = self.linear[chosen] @ chunk.T / len(tiles)
            linear[:, part] = shares.mean(dim=0)
            linear_totals += shares.sum(dim=2, dtype=torch.float64)
            distance += self.familiarity.distances(chunk, chosen).sum().item() / len(tiles)
        for member, logits in zip(scores, attention, strict=True):  # one at a time spares memory
            member *= logits.softmax(dim=1)
        attended = torch.stack([member.sum(dim=1, dtype=torch.float64) for member in scores])
        bias = torch.cat([self.attention.bias, self.linear_bias], dim=1)[chosen].double()
        return Streams(
            totals=(torch.cat([attended, linear_totals], dim=1) + bias).cpu().numpy(),
            tiles=torch.cat([scores.mean(dim=0), linear]).T.cpu().numpy(),
            bias=bias.mean(dim=0).cpu().numpy(),
            distance=distance,
        )
