"""The network that holds all of the ensemble's members side by side.

With x_n a standardised tile that stands for a share w_n of the slide, a member scores each output o
by attention, and by linear models:

    attention   y_o = sum_n softmax_n(a_o . h_n + log w_n) (s_o . h_n) + c_o,  h_n = ReLU(W x_n + b)
    linear      z_o = sum_n w_n (u_o . x_n) + d_o

Everything after these streams is linear, so each score is a sum over tiles, plus a bias.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from histonote.io.bags import Bag
from histonote.models.settings import EnsembleRecipe
from histonote.targets import Floats

_Chosen = slice | list[int]

_LEAST_VARIANCE = 1e-3
"""Of standardised features, so that a direction that training never showed has finite weight."""
_TILE_AXES, _MEAN_AXES, _MEAN_SHRINKAGE = 48, 128, 0.15
_TILE_QUANTILES, _TILE_MARGINS = (0.01, 0.99), (0.5, 1.15)
"""Below the usual range lie blank or scaled-down features, above it all else that is strange."""
_MEAN_QUANTILE = 0.96


class Familiarity(nn.Module):
    """The squared Mahalanobis distance from each fold's training vectors.

    The covariance is that of probabilistic PCA (Tipping and Bishop, 1999): some principal axes, and
    one variance for all other directions.
    """

    axes: Tensor  # (folds, axes, E), orthonormal
    precisions: Tensor  # (folds, axes + 1): along each axis, then in all other directions
    limits: Tensor  # (2,)

    def __init__(self, folds: int, width: int, axes: int) -> None:
        super().__init__()
        axes = min(axes, width)
        self.register_buffer("axes", torch.zeros(folds, axes, width))
        self.register_buffer("precisions", torch.ones(folds, axes + 1))
        self.register_buffer("limits", torch.zeros(2))

    def fit(self, fold: int, vectors: Tensor, shrinkage: float = 0.0) -> None:
        """From standardised `vectors`, (N, E). Variances move by `shrinkage` towards their mean."""
        axes, width = self.axes.shape[1:]
        _, lengths, found = torch.svd_lowrank(vectors, q=min(axes, len(vectors)))
        along, total = lengths.square() / len(vectors), vectors.square().sum() / len(vectors)
        variances = ((total - along.sum()) / max(width - len(along), 1)).repeat(axes + 1)
        variances[: len(along)] = along
        self.axes[fold, : len(along)] = found.T
        self.precisions[fold] = 1 / variances.lerp(total / width, shrinkage).clamp(
            min=_LEAST_VARIANCE
        )

    def distances(self, vectors: Tensor, folds: _Chosen) -> Tensor:
        """(N,): the mean over `folds`."""
        along = (self.axes[folds] @ vectors.T).square()
        rest = (vectors.square().sum(dim=1) - along.sum(dim=1, keepdim=True)).clamp(min=0)
        squares = torch.cat([along, rest], dim=1)
        return (self.precisions[folds][:, None] @ squares).mean(dim=(0, 1))

    def knows(self, distance: float) -> bool:
        low, high = self.limits.tolist()
        return bool(low <= distance <= high)


OWN = 0.3
"""An output's attention is a shared one, plus this much of its own. Rare labels thus learn where
to look from the common ones."""
_CHUNK_TILES = 4096


class Streams(NamedTuple):
    """What the members make of one bag. The O attention streams come before the linear ones."""

    totals: Floats  # (members, streams)
    tiles: NDArray[np.float32]  # (N, streams); with `bias`, they add up to the members' mean
    bias: Floats  # (streams,)
    distances: tuple[float, float]  # of the tiles, and of their mean


class Attention(nn.Module):
    def __init__(self, members: int, width: int, hidden: int, outputs: int) -> None:
        super().__init__()
        self.hidden = nn.Parameter(torch.zeros(width, members, hidden))
        self.hidden_bias = nn.Parameter(torch.zeros(members, hidden))
        self.heads = nn.Parameter(torch.zeros(members, 2 * outputs + 1, hidden))
        self.bias = nn.Parameter(torch.zeros(members, outputs))

    def forward(self, tiles: Tensor, members: _Chosen = slice(None)) -> tuple[Tensor, Tensor]:
        """From (N, E), the tiles' scores and the logits of their attention, each (M, O, N)."""
        weight, bias = self.hidden[:, members].flatten(1), self.hidden_bias[members]
        layer = torch.addmm(bias.view(-1, 1), weight.T, tiles.T).relu_().view(*bias.shape, -1)
        score, own, shared = self.heads[members].tensor_split([self.bias.shape[1], -1], dim=1)
        scores, attention = (torch.cat([score, OWN * own + shared], dim=1) @ layer).chunk(2, dim=1)
        return scores, attention

    def pooled(self, bags: Tensor) -> Tensor:
        """(M, bags, O), from (bags, N, E)."""
        scores, attention = (each.unflatten(2, bags.shape[:2]) for each in self(bags.flatten(0, 1)))
        pooled: Tensor = (scores * attention.softmax(dim=3)).sum(dim=3)
        return pooled.mT + self.bias[:, None]

    @torch.no_grad()
    def join(self, parts: Sequence["Attention"]) -> None:
        """Take the members of `parts`, in order."""
        for name, parameter in self.named_parameters():
            pieces = [getattr(part, name) for part in parts]
            parameter.copy_(torch.cat(pieces, dim=int(name == "hidden")))


class Members(nn.Module):
    """Member `repeat * folds + fold` never saw that fold of that repeat.

    Args:
        version: Of the stored format. The first has one linear stream, and judges only the tiles'
            familiarity.
    """

    centre: Tensor  # (E,)
    scale: Tensor  # (E,)
    linear: Tensor  # (M, linear streams, E)
    linear_bias: Tensor  # (M, linear streams)
    mixing: Tensor  # (streams, O)

    def __init__(self, recipe: EnsembleRecipe, width: int, outputs: int, version: int = 2) -> None:
        super().__init__()
        self.folds, members = recipe.folds, recipe.folds * (recipe.repeats or 1)
        self.attention = Attention(members, width, recipe.hidden, outputs)
        self.familiarity = Familiarity(recipe.folds, width, _TILE_AXES)
        self.mean_familiarity = (
            Familiarity(recipe.folds, width, _MEAN_AXES) if version > 1 else None
        )
        linear = outputs * (2 if version > 1 else 1)
        self.register_buffer("centre", torch.zeros(width))
        self.register_buffer("scale", torch.ones(width))
        self.register_buffer("linear", torch.zeros(members, linear, width))
        self.register_buffer("linear_bias", torch.zeros(members, linear))
        self.register_buffer("mixing", torch.zeros(outputs + linear, outputs, dtype=torch.float64))

    def standardise(self, tiles: Tensor) -> Tensor:
        return (tiles - self.centre).mul_(self.scale)

    def describe(self, fold: int, tiles: Tensor, slide_means: Tensor) -> None:
        """Learn what is familiar to one fold's member, from its standardised training data."""
        assert self.mean_familiarity is not None
        self.familiarity.fit(fold, tiles)
        self.mean_familiarity.fit(fold, slide_means, _MEAN_SHRINKAGE)

    def set_limits(self, distances: Floats) -> None:
        """From the training bags' out-of-fold distances, (S, 2)."""
        assert self.mean_familiarity is not None
        tiles, means = distances.T
        self.familiarity.limits.copy_(
            torch.tensor(np.quantile(tiles, _TILE_QUANTILES) * _TILE_MARGINS)
        )
        margin = 1 + 5 / len(means)  # a high quantile of few slides falls short
        self.mean_familiarity.limits[1] = float(np.quantile(means, _MEAN_QUANTILE)) * margin

    def knows(self, distances: Sequence[float]) -> bool:
        """Whether a bag with these distances looks like the training bags."""
        judges = zip((self.familiarity, self.mean_familiarity), distances, strict=True)
        return all(judge is None or judge.knows(distance) for judge, distance in judges)

    @torch.no_grad()
    def streams(self, bag: Bag, folds: Sequence[int] | None) -> Streams:
        """Score a whole bag: by all members, or by those that never saw each repeat's fold."""
        chosen: _Chosen = slice(None)
        judges: _Chosen = slice(None)
        if folds is not None:
            chosen, judges = [n * self.folds + fold for n, fold in enumerate(folds)], [folds[0]]
        tiles = torch.from_numpy(bag.features).to(self.centre.device)
        shares = (
            tiles.new_ones(len(tiles)) if bag.weights is None else tiles.new_tensor(bag.weights)
        )
        shares /= shares.sum()
        slopes = self.linear[chosen]
        shape = (len(slopes), self.mixing.shape[1], len(tiles))
        scores, attention = tiles.new_empty(shape), tiles.new_empty(shape)
        linear = tiles.new_empty(slopes.shape[1], len(tiles))
        mean, tile_distance = torch.zeros_like(self.centre).double(), 0.0
        for start in range(0, len(tiles), _CHUNK_TILES):
            part = slice(start, start + _CHUNK_TILES)
            chunk = self.standardise(tiles[part])
            scores[..., part], attention[..., part] = self.attention(chunk, chosen)
            linear[:, part] = slopes.mean(dim=0) @ chunk.T * shares[part]
            mean += shares[part] @ chunk
            tile_distance += (self.familiarity.distances(chunk, judges) @ shares[part]).item()
        for member, logits in zip(scores, attention, strict=True):  # one at a time spares memory
            member *= (logits + shares.log()).softmax(dim=1)
        attended = torch.stack([member.sum(dim=1, dtype=torch.float64) for member in scores])
        bias = torch.cat([self.attention.bias, self.linear_bias], dim=1)[chosen].double()
        mean_distance = 0.0
        if self.mean_familiarity is not None:
            mean_distance = self.mean_familiarity.distances(mean.float()[None], judges).item()
            mean_distance /= 1 + 2 / len(tiles) ** 0.5  # the mean of few tiles strays further
        return Streams(
            totals=(torch.cat([attended, slopes.double() @ mean], dim=1) + bias).cpu().numpy(),
            tiles=torch.cat([scores.mean(dim=0), linear]).T.cpu().numpy(),
            bias=bias.mean(dim=0).cpu().numpy(),
            distances=(tile_distance, mean_distance),
        )
