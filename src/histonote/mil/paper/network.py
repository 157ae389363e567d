"""The paper's network (Figure 1): aggregator, then communicator, then head."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from histonote.mil.paper.aggregators import AGGREGATORS
from histonote.mil.paper.communicators import COMMUNICATORS
from histonote.mil.paper.heads import HEADS
from histonote.mil.recipes import PaperRecipe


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
