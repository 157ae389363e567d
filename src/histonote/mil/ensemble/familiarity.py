"""How unlike the training tiles a bag is: its tiles' mean squared Mahalanobis distance.

The covariance is that of probabilistic PCA (Tipping and Bishop, 1999): some principal axes, and one
variance for all other directions.
"""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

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
