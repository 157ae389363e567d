"""A trained model: what it says of a bag, and which tiles made it say so."""

import dataclasses
import logging
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
import safetensors.torch
import torch
from numpy.typing import NDArray
from torch import nn

from histonote.errors import InputError
from histonote.evaluation.provenance import MODEL_FILE, RESTORE, Card
from histonote.io.bags import Bag, bag_id, read_bag
from histonote.io.storage import PathLike, as_path
from histonote.models.data import check_origin
from histonote.models.folder import read_folder
from histonote.models.hierarchy import Hierarchy
from histonote.models.network import Members
from histonote.models.paper.network import Network, every_tile
from histonote.models.settings import Calibration, PaperRecipe, Settings
from histonote.predictions import MEMBERS_DISAGREE, UNFAMILIAR_FEATURES, Prediction, from_scores
from histonote.runtime import best_device
from histonote.targets import Floats, Labels

log = logging.getLogger(__name__)

_DISAGREEMENT = 0.4
"""How far apart members' probabilities must lie, on either side of a call, for a flag."""


class Explanation(NamedTuple):
    """A prediction, and each tile's part in it."""

    prediction: Prediction
    tiles: NDArray[np.float32]
    """(tiles, outputs)."""
    kind: Literal["contribution", "attention"]
    """An output's contributions and its `bias` add up to its score: a logit (for a child label,
    that given its parent), a number or a risk. Attention adds up to 1, and has no sign."""
    bias: dict[str, float]


class Model(ABC):
    """A trained model, as `load_model` returns it."""

    def __init__(self, settings: Settings, network: nn.Module) -> None:
        self.settings, self.network = settings, network

    def __repr__(self) -> str:
        origin = self.settings.origin
        features = origin.maker or f"{origin.width} features"
        return f"<Model: {self.settings.target.name}; from {features}>"

    @property
    def card(self) -> Card | None:
        """What it learned from, and how well it did. None for a model of release 0.1.0."""
        return self.settings.card

    def predict(self, bag: Bag | PathLike) -> Prediction:
        """Return the `Prediction` for one bag, or for the bag in a file."""
        return self.explain(bag).prediction

    @torch.no_grad()
    def explain(
        self, bag: Bag | PathLike, slide_id: str = "", folds: Sequence[int] | None = None
    ) -> Explanation:
        """Return the prediction together with each tile's score for each output.

        Args:
            folds: The slide's fold in each repeat. Only the members that never saw it then answer.
        """
        if not isinstance(bag, Bag):
            slide_id, bag = slide_id or bag_id(as_path(bag)), self.read(as_path(bag))
        source = slide_id or "the bag"
        check_origin(bag.origin, self.settings.origin, source, "the model's")
        bag = dataclasses.replace(bag, features=np.ascontiguousarray(bag.features, np.float32))
        with np.errstate(invalid="ignore", over="ignore"):
            result = self._explain(slide_id, bag, folds)
        if not np.isfinite([result.tiles.sum(), *result.prediction.scores.values()]).all():
            raise InputError(source, "its features overflow the model", "check their scale")
        return result

    def read(self, path: Path) -> Bag:
        """The bag at `path`, unless its features are of another kind than the model's."""
        bag, origin = read_bag(path), self.settings.origin
        check_origin(bag.origin, origin, path, "the model's")
        if origin.maker and not bag.origin.maker:
            message = "%s: bags here do not say how they were made; the model is valid only for %s."
            log.warning(message, path.parent, origin.maker)
        return bag

    def weights(self) -> bytes:
        tensors = self.network.state_dict()
        return safetensors.torch.save({name: t.cpu().contiguous() for name, t in tensors.items()})

    @abstractmethod
    def _explain(self, slide_id: str, bag: Bag, folds: Sequence[int] | None) -> Explanation: ...


class PaperModel(Model):
    """One of Batchkala et al.'s networks. Each label is called on its own."""

    def _explain(self, slide_id: str, bag: Bag, folds: Sequence[int] | None) -> Explanation:
        tiles, rows = every_tile(bag)
        labels, output = self.settings.labels, self.network(tiles.to(best_device()))
        attention = np.zeros((len(bag.features), len(labels)), np.float32)
        np.add.at(attention, rows, output.attention.T.cpu().numpy())
        prediction = self.prediction_from(slide_id, output.probabilities.tolist())
        return Explanation(prediction, attention, "attention", dict.fromkeys(labels, 0.0))

    def prediction_from(self, slide_id: str, probabilities: Sequence[float]) -> Prediction:
        by_label = dict(zip(self.settings.labels, probabilities, strict=True))
        calls = {name: value >= self.settings.thresholds[name] for name, value in by_label.items()}
        return Prediction(slide_id, by_label, calls)


class EnsembleModel(Model):
    """The default model, for a column or for survival."""

    network: Members

    def _explain(self, slide_id: str, bag: Bag, folds: Sequence[int] | None) -> Explanation:
        names, streams = self.settings.labels, self.network.streams(bag, folds)
        prediction = self.prediction_from(
            slide_id, streams.totals, streams.distances, folds is not None
        )
        slopes, intercepts = _lines(self.settings.calibration)
        mixing = (self._mixing * slopes)[:, : len(names)]
        bias = streams.bias @ mixing + intercepts[: len(names)]
        contributions = (streams.tiles @ mixing).astype(np.float32)
        biases = dict(zip(names, bias.tolist(), strict=True))
        return Explanation(prediction, contributions, "contribution", biases)

    def prediction_from(
        self, slide_id: str, streams: Floats, distances: Sequence[float], out_of_fold: bool
    ) -> Prediction:
        """From the members' streams, (M, streams), and the bag's two distances."""
        settings = self.settings
        prediction, disagree = self._decide(self.calibrated(streams))
        raised = {
            MEMBERS_DISAGREE: disagree,
            UNFAMILIAR_FEATURES: not self.network.knows(distances),
        }
        flags = tuple(flag for flag, is_raised in raised.items() if is_raised)
        linear = {}
        if settings.linear_calibration:
            slopes, intercepts = _lines(settings.linear_calibration)
            scores = streams[:, -len(slopes) :].mean(axis=0, keepdims=True) * slopes + intercepts
            linear = dict(self._decide(scores)[0].scores)
        # A model that was stored without `predominant_parents` goes on answering as it did.
        withheld = flags and settings.predominant_parents is not None
        return dataclasses.replace(
            prediction,
            slide_id=slide_id,
            predominant={} if withheld else prediction.predominant,
            flags=flags,
            out_of_fold=out_of_fold,
            linear=linear,
        )

    def calibrated(self, streams: Floats) -> Floats:
        """Each member's scores, (M, O), on the scale that the target's link takes."""
        slopes, intercepts = _lines(self.settings.calibration)
        return np.asarray(streams @ self._mixing * slopes + intercepts)

    def _decide(self, scores: Floats) -> tuple[Prediction, bool]:
        """The prediction from the members' calibrated scores, and whether they disagree."""
        target = self.settings.target
        each = target.link(scores)
        split = len({tuple(target.calls(row).values()) for row in each}) > 1
        apart = target.gives_probabilities and np.ptp(each, axis=0).max() >= _DISAGREEMENT
        return from_scores("", target, target.link(scores.mean(axis=0)).tolist()), bool(
            split and apart
        )

    @cached_property
    def _mixing(self) -> Floats:
        return self.network.mixing.cpu().numpy()


class LabelModel(EnsembleModel):
    """The default model, for the scheme's nested labels."""

    def _decide(self, scores: Floats) -> tuple[Prediction, bool]:
        settings, hierarchy = self.settings, self.hierarchy
        labels, thresholds, link = settings.labels, settings.thresholds, settings.target.link
        values = link(scores.mean(axis=0)).tolist()
        conditional = dict(zip(labels, values, strict=False))
        dominance = dict(zip(hierarchy.contenders, values[len(labels) :], strict=True))
        joint = hierarchy.joint(conditional)
        passed = [name for name in labels if conditional[name] >= thresholds[name]]
        # A score that only ranks cannot rule a child out, unless the child was never seen.
        possible = [name for name in settings.ranks_only if thresholds[name] < 1]
        parents = settings.predominant_parents
        called, predominant = hierarchy.decide(joint, passed, dominance, possible, parents)
        each = link(scores)
        disagree = any(
            low < thresholds[name] <= high and high - low >= _DISAGREEMENT
            for name, low, high in zip(labels, each.min(axis=0), each.max(axis=0), strict=False)
            if called.issuperset(hierarchy.ancestors[name])  # a child counts only under its parent
        )
        conditionals = {name: conditional[name] for name in labels if hierarchy.ancestors[name]}
        calls = {name: name in called for name in labels}
        return Prediction("", joint, calls, conditionals, predominant), disagree

    @cached_property
    def hierarchy(self) -> Hierarchy:
        assert self.settings.scheme is not None
        return Hierarchy(self.settings.scheme, self.settings.labels)


def _lines(calibration: Sequence[Calibration]) -> Floats:
    """(2, O): slopes and intercepts."""
    return np.array([(each.slope, each.intercept) for each in calibration]).T


def ensemble_model(settings: Settings, members: Members) -> EnsembleModel:
    return (LabelModel if isinstance(settings.target, Labels) else EnsembleModel)(settings, members)


def load_model(path: PathLike) -> Model:
    """Load the model in a folder that `train`, `calibrate` or `share` wrote.

    Returns:
        A `Model`. Its `predict(bag)` gives a `Prediction`, `explain(bag)` adds each tile's scores,
        and `card` says what it was trained on.

    >>> model = histonote.load_model("model")
    >>> prediction = model.predict("bags/S-00.h5")
    >>> prediction.slide_id, 0 < prediction.probabilities["luad"] < 1
    ('S-00', True)
    """
    folder = as_path(path)
    settings, weights = read_folder(folder)
    try:
        with torch.device("meta"):  # allocates nothing, as the weights replace every tensor
            model = _untrained(settings)
        model.network.load_state_dict(safetensors.torch.load(weights), assign=True)
    except (RuntimeError, ValueError, safetensors.SafetensorError) as error:
        raise InputError(folder / MODEL_FILE, "does not describe its weights", RESTORE) from error
    model.network.to(best_device()).eval()
    return model


def _untrained(settings: Settings) -> Model:
    recipe, outputs = settings.recipe, len(settings.labels)
    if isinstance(recipe, PaperRecipe):
        return PaperModel(settings, Network(recipe, settings.width, outputs))
    if settings.scheme is not None:
        outputs += len(Hierarchy(settings.scheme, settings.labels).contenders)
    if len(settings.calibration) != outputs:
        raise ValueError("each output needs a calibration")
    version = 2 if settings.linear_calibration else 1
    return ensemble_model(settings, Members(recipe, settings.width, outputs, version))
