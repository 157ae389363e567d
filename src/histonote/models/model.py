"""A trained model: what it says of a bag, and which tiles made it say so."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
import safetensors.torch
import torch
from numpy.typing import NDArray
from scipy.special import expit
from torch import Tensor, nn

from histonote.errors import InputError
from histonote.io.bags import Bag, read_bag
from histonote.models.data import check_origin
from histonote.models.folder import MODEL_FILE, RESTORE, read_folder
from histonote.models.hierarchy import Hierarchy
from histonote.models.network import Members
from histonote.models.paper.network import Network
from histonote.models.settings import PaperRecipe, Settings
from histonote.predictions import MEMBERS_DISAGREE, UNFAMILIAR_FEATURES, Prediction
from histonote.runtime import best_device

log = logging.getLogger(__name__)

_DISAGREEMENT = 0.4
"""How far apart members' probabilities must lie, on either side of the threshold, for a flag."""


class Explanation(NamedTuple):
    """A prediction, and each tile's part in it."""

    prediction: Prediction
    tiles: NDArray[np.float32]
    """(tiles, labels)."""
    kind: Literal["contribution", "attention"]
    """A label's contributions and its `bias` add up to its logit: for a child, that given its
    parent. Attention adds up to 1, and does not say for or against."""
    bias: dict[str, float]


@dataclass(frozen=True)
class Model(ABC):
    settings: Settings
    network: nn.Module = field(repr=False)

    def read(self, path: Path) -> Bag:
        """The bag at `path`, unless its features are of another kind than the model's."""
        bag, origin = read_bag(path), self.settings.origin
        check_origin(bag.origin, origin, path, "the model's")
        if origin.maker and not bag.origin.maker:
            message = "%s: bags here do not say how they were made; the model is valid only for %s."
            log.warning(message, path.parent, origin.maker)
        return bag

    @torch.no_grad()
    def predict(self, slide_id: str, bag: Bag, fold: int | None = None) -> Explanation:
        """With a `fold`, only the member that never saw that fold answers."""
        result = self._explain(slide_id, torch.from_numpy(bag.features).to(best_device()), fold)
        if not np.isfinite([result.tiles.sum(), *result.prediction.probabilities.values()]).all():
            raise InputError(slide_id, "its features overflow the model", "check their scale")
        return result

    def weights(self) -> bytes:
        tensors = self.network.state_dict()
        return safetensors.torch.save({name: t.cpu().contiguous() for name, t in tensors.items()})

    @abstractmethod
    def _explain(self, slide_id: str, tiles: Tensor, fold: int | None) -> Explanation: ...


class PaperModel(Model):
    """Each label is called on its own, as in the paper."""

    def _explain(self, slide_id: str, tiles: Tensor, fold: int | None) -> Explanation:
        if fold is not None:
            raise ValueError("the paper's presets have no folds")
        labels, output = self.settings.labels, self.network(tiles)
        prediction = self.conclude(slide_id, output.probabilities.tolist())
        attention = output.attention.T.cpu().numpy()
        return Explanation(prediction, attention, "attention", dict.fromkeys(labels, 0.0))

    def conclude(self, slide_id: str, probabilities: Sequence[float]) -> Prediction:
        by_label = dict(zip(self.settings.labels, probabilities, strict=True))
        calls = {name: value >= self.settings.thresholds[name] for name, value in by_label.items()}
        return Prediction(slide_id, by_label, calls)


class EnsembleModel(Model):
    network: Members

    def _explain(self, slide_id: str, tiles: Tensor, fold: int | None) -> Explanation:
        labels, streams = self.settings.labels, self.network.streams(tiles, fold)
        scores = streams.totals @ self.network.mixing.cpu().numpy()
        prediction = self.conclude(slide_id, scores, streams.distance, fold is not None)
        slopes, intercepts = self._calibration
        mixing = (self.network.mixing.cpu().numpy() * slopes)[:, : len(labels)]
        bias = streams.bias @ mixing + intercepts[: len(labels)]
        contributions = (streams.tiles @ mixing).astype(np.float32)
        biases = dict(zip(labels, bias.tolist(), strict=True))
        return Explanation(prediction, contributions, "contribution", biases)

    def conclude(
        self, slide_id: str, scores: NDArray[np.float64], distance: float, out_of_fold: bool
    ) -> Prediction:
        """From the members' scores, (M, O), and the bag's distance from the training tiles."""
        settings, hierarchy = self.settings, self._hierarchy
        labels, (slopes, intercepts) = settings.labels, self._calibration
        logits = scores * slopes + intercepts
        values = expit(logits.mean(axis=0)).tolist()
        conditional = dict(zip(labels, values, strict=False))
        dominance = dict(zip(hierarchy.contenders, values[len(labels) :], strict=True))
        joint = hierarchy.joint(conditional)
        passed = [name for name in labels if conditional[name] >= settings.thresholds[name]]
        called, predominant = hierarchy.decide(joint, passed, dominance, self._undeniable)
        flags = {
            MEMBERS_DISAGREE: self._disagree(expit(logits), called),
            UNFAMILIAR_FEATURES: not self.network.familiarity.knows(distance),
        }
        return Prediction(
            slide_id,
            joint,
            {name: name in called for name in labels},
            {name: conditional[name] for name in labels if hierarchy.ancestors[name]},
            predominant,
            tuple(flag for flag, raised in flags.items() if raised),
            out_of_fold,
        )

    def _disagree(self, probabilities: NDArray[np.float64], called: set[str]) -> bool:
        """A child counts only where its parent is called."""
        spans = zip(probabilities.min(axis=0), probabilities.max(axis=0), strict=True)
        return any(
            low < self.settings.thresholds[name] <= high and high - low >= _DISAGREEMENT
            for name, (low, high) in zip(self.settings.labels, spans, strict=False)
            if called.issuperset(self._hierarchy.ancestors[name])
        )

    @cached_property
    def _hierarchy(self) -> Hierarchy:
        return Hierarchy(self.settings.scheme, self.settings.labels)

    @cached_property
    def _calibration(self) -> NDArray[np.float64]:
        """(2, O): slopes and intercepts."""
        return np.array([(each.slope, each.intercept) for each in self.settings.calibration]).T

    @cached_property
    def _undeniable(self) -> list[str]:
        """A score that only ranks cannot rule a child out, unless the child was never seen."""
        return [name for name in self.settings.ranks_only if self.settings.thresholds[name] < 1]


def load_model(folder: Path) -> Model:
    settings, weights = read_folder(folder)
    try:
        with torch.device("meta"):  # allocates nothing, whatever sizes the settings claim
            model = _untrained(settings)
        tensors, wanted = safetensors.torch.load(weights), model.network.state_dict()
        # Assigning would take over the file's number types.
        for name, tensor in tensors.items():
            if tensor.dtype != wanted[name].dtype or not tensor.isfinite().all():
                raise ValueError(f"{name} is of another type, or not finite")
        model.network.load_state_dict(tensors, assign=True)
    except (KeyError, RuntimeError, TypeError, ValueError, safetensors.SafetensorError) as error:
        raise InputError(folder / MODEL_FILE, "does not describe its weights", RESTORE) from error
    model.network.to(best_device()).eval()
    return model


def _untrained(settings: Settings) -> Model:
    recipe = settings.recipe
    if isinstance(recipe, PaperRecipe):
        return PaperModel(settings, Network(recipe, settings.width, len(settings.labels)))
    outputs = len(settings.labels) + len(Hierarchy(settings.scheme, settings.labels).contenders)
    if len(settings.calibration) != outputs:
        raise ValueError("each output needs a calibration")
    return EnsembleModel(settings, Members(recipe, settings.width, outputs))
