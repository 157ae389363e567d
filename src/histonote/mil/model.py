"""A trained model, and the folder that holds it: JSON and safetensors, never a pickle."""

import hashlib
import json
import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import safetensors.torch
import torch
from pydantic import BaseModel, Field, ValidationError, model_validator

from histonote.bag import Extraction, read_bag
from histonote.decoding import decode
from histonote.device import best_device
from histonote.errors import InputError, first_problem, newer_format
from histonote.files import atomic_path, atomic_text, read_bytes
from histonote.mil.features import FeatureSpace
from histonote.mil.network import Network
from histonote.mil.recipes import Recipe
from histonote.prediction import Prediction
from histonote.scheme import Scheme

log = logging.getLogger(__name__)

FORMAT_VERSION = 1
MODEL_FILE = "model.json"
_RESTORE = "restore the model folder from a copy, or train again"


class Settings(BaseModel, frozen=True, extra="forbid"):
    """All that prediction needs beside the weights."""

    scheme: Scheme
    labels: tuple[str, ...] = Field(min_length=1)
    thresholds: dict[str, float]
    """A probability at or above its threshold is called present."""
    calibration: None = None
    """The paper's models are not calibrated."""
    width: int = Field(ge=1)
    extraction: Extraction | None
    recipe: Recipe

    @model_validator(mode="after")
    def _labels_agree(self) -> Self:
        if not self.thresholds.keys() == set(self.labels) <= self.scheme.labels.keys():
            raise ValueError("the labels, their thresholds and the scheme disagree")
        return self


class _Manifest(Settings, frozen=True):
    format_version: int
    weights_sha256: str = Field(pattern="^[0-9a-f]{64}$")


@dataclass(frozen=True)
class Model:
    settings: Settings
    network: Network

    @torch.no_grad()
    def predict(self, slide_id: str, path: Path) -> Prediction:
        """Predict from the bag at `path`, unless its features are of another kind."""
        bag, settings = read_bag(path), self.settings
        space = FeatureSpace(settings.width, settings.extraction)
        space.check(FeatureSpace.of(bag), path, "the model needs")
        if settings.extraction and not bag.extraction:
            message = "%s: does not say how it was made; the model is valid only for %s."
            log.warning(message, path, settings.extraction)
        values = self.network(torch.from_numpy(bag.features).to(self.network.device)).probabilities
        if not values.isfinite().all():
            raise InputError(path, "its features overflow the model", "check their scale")
        probabilities = dict(zip(settings.labels, values.tolist(), strict=True))
        calls = {name: value >= settings.thresholds[name] for name, value in probabilities.items()}
        return Prediction(slide_id, probabilities, calls)


def save_model(model: Model, folder: Path) -> None:
    """Replace the folder's model in one step.

    The weights are named by their hash, so the earlier model stays whole until the rename of
    `model.json` switches to the new one.
    """
    tensors = {name: tensor.cpu() for name, tensor in model.network.state_dict().items()}
    weights = safetensors.torch.save(tensors)
    digest = hashlib.sha256(weights).hexdigest()
    with atomic_path(folder / _weights_file(digest)) as temporary:
        temporary.write_bytes(weights)
    manifest = _Manifest(
        **dict(model.settings), format_version=FORMAT_VERSION, weights_sha256=digest
    )
    with atomic_text(folder / MODEL_FILE) as file:
        file.write(manifest.model_dump_json(indent=2) + "\n")
    for path in folder.glob("weights-????????????.safetensors"):
        if path.name != _weights_file(digest):
            path.unlink(missing_ok=True)


def load_model(folder: Path) -> Model:
    manifest = _read_manifest(folder)
    path = folder / _weights_file(manifest.weights_sha256)
    if not path.is_file():
        raise InputError(path, "the model's weights are missing", _RESTORE)
    weights = read_bytes(path)
    if hashlib.sha256(weights).hexdigest() != manifest.weights_sha256:
        raise InputError(path, "the model's weights are damaged", _RESTORE)
    try:
        with torch.device("meta"):  # allocates nothing and draws no random numbers
            network = Network(manifest.recipe, manifest.width, len(manifest.labels))
        network.load_state_dict(safetensors.torch.load(weights), assign=True)
    except (KeyError, RuntimeError, safetensors.SafetensorError) as error:
        raise InputError(folder / MODEL_FILE, "does not describe its weights", _RESTORE) from error
    settings = Settings(**{name: getattr(manifest, name) for name in Settings.model_fields})
    return Model(settings, network.to(best_device()).eval())


def _read_manifest(folder: Path) -> _Manifest:
    path = folder / MODEL_FILE
    if not path.is_file():
        cause = f"is no model folder (it has no {MODEL_FILE})"
        raise InputError(folder, cause, "give the folder that train wrote")
    try:
        content = json.loads(decode(read_bytes(path), path))
        if (version := content["format_version"]) > FORMAT_VERSION:
            raise newer_format(path, version, FORMAT_VERSION)
        return _Manifest.model_validate(content)
    except ValidationError as error:
        raise InputError(path, f"is damaged ({first_problem(error)})", _RESTORE) from error
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(path, "is damaged, or is not a histonote model", _RESTORE) from error


def _weights_file(digest: str) -> str:
    return f"weights-{digest[:12]}.safetensors"
