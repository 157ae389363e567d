"""Finding the files, recipe and hash of the encoder that a user names."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from histonote import slides
from histonote.errors import InputError, unreadable
from histonote.io import hub
from histonote.io.bags import Extraction
from histonote.io.storage import PathLike, read_bytes
from histonote.slides.encoders import onnx_models
from histonote.slides.encoders.catalogue import ENTRIES, WHOLE, EncoderRecipe, entry_name

_PREPROCESSOR_FILE = "preprocessor_config.json"
_CHECKPOINTS = (".pth", ".pt", ".ckpt", ".safetensors")
_CHOICES = f"give one of {', '.join(ENTRIES)}, a hub name as owner/model, a folder or a file"


@dataclass(frozen=True)
class EncoderFiles:
    name: str
    """Given to `find_encoder`, it finds this encoder again from any working folder."""
    path: Path
    recipe: EncoderRecipe
    sha256: str


def find_encoder(name: str, *, may_download: bool = True) -> EncoderFiles:
    """Find an entry, `ENTRY=PATH`, a file, a folder or a model on the hub."""
    before, _, after = name.partition("=")
    if entry := entry_name(before):
        return _entry(entry, after, may_download)
    path = Path(name).expanduser().absolute()
    if not name:
        raise InputError("encoder", "is empty", _CHOICES)
    if path.is_dir():
        return _model(str(path), path)
    if path.suffix.lower() == ".onnx":
        recipe, files = onnx_models.describe(path)
        return _identified(str(path), path, recipe, files)
    if path.suffix.lower() in _CHECKPOINTS:
        return _entry("simclr", str(path), may_download)
    repository = name.removeprefix("hf-hub:")
    if path.exists() or "/" not in repository or not hub.is_hub_name(repository):
        raise InputError(name, "is not an encoder, or does not exist", _CHOICES)
    folder = hub.model_folder(repository, may_download=may_download)
    if "model_type" in _read_json(folder / hub.CONFIG_FILE):
        folder = hub.model_folder(repository, [_PREPROCESSOR_FILE], may_download=may_download)
    return _model(repository, folder)


def recorded_encoder(name: str) -> EncoderFiles:
    """A model or a bag may come from anyone, and must not choose what this machine downloads."""
    return find_encoder(name, may_download=name in (slides.ENCODER, slides.RESNET))


def encoder_of(made: Extraction, place: PathLike | None) -> EncoderFiles:
    """The encoder that made a bag or a model's features. If it has moved, it is at `place`."""
    files = recorded_encoder(made.encoder) if place is None else find_encoder(str(place))
    if made.encoder_sha256 not in (None, files.sha256):
        cause = f"is not the encoder that the model's features came from ({made.encoder})"
        raise InputError(files.name, cause, "give the same weights that were used for training")
    return files


def _entry(name: str, place: str, may_download: bool) -> EncoderFiles:
    repository, _, recipe = ENTRIES[name]
    path = Path(place).expanduser().absolute()
    if repository is None:
        if not place:
            raise InputError(name, "its weights are not on the hub", "give their .pth file")
        return _identified(f"{name}={path}", path, recipe, [path])
    if place:
        return _identified(f"{name}={path}", path, recipe, _weights(path))
    path = hub.model_folder(repository, may_download=may_download)
    return _identified(name, path, recipe, _weights(path))


def _model(name: str, folder: Path) -> EncoderFiles:
    weights, config = _weights(folder), _read_json(folder / hub.CONFIG_FILE)
    try:
        if "architecture" in config:
            recipe = _timm_recipe(config, weights)
        else:
            recipe = _transformers_recipe(_read_json(folder / _PREPROCESSOR_FILE))
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        cause = "its settings give no image size, mean and deviation"
        raise InputError(name, cause, "give an image model for timm or transformers") from error
    return _identified(name, folder, recipe, weights)


def _timm_recipe(config: dict[str, Any], weights: Sequence[Path]) -> EncoderRecipe:
    settings = config.get("pretrained_cfg", config)
    side = int(settings["input_size"][-1])
    plain = config["architecture"] == "resnet18" and not config.get("model_args")
    return EncoderRecipe(
        "resnet18" if plain and weights[0].name == "model.safetensors" else "timm",
        _channels(settings["mean"]),
        _channels(settings["std"]),
        tile_px=side,
        input_px=side if settings.get("fixed_input_size") else None,
    )


def _transformers_recipe(settings: dict[str, Any]) -> EncoderRecipe:
    size = (settings.get("do_center_crop") and settings.get("crop_size")) or settings["size"]
    side = int(size.get("height") or size["shortest_edge"] if isinstance(size, dict) else size)
    normalised = settings.get("do_normalize", True)
    mean = _channels(settings["image_mean"] if normalised else 0)
    deviation = _channels(settings["image_std"] if normalised else 1)
    return EncoderRecipe("transformers", mean, deviation, tile_px=side, input_px=side)


def _channels(values: Any) -> tuple[float, ...]:
    return tuple(map(float, np.broadcast_to(values, 3)))


def _weights(folder: Path) -> list[Path]:
    if not (files := hub.weight_files(folder)):
        cause = "is not a folder with model.safetensors or pytorch_model.bin"
        raise InputError(folder, cause, "give the folder as timm or transformers saves it")
    return files


def _read_json(path: Path) -> dict[str, Any]:
    if not path.is_file():
        remedy = "give an image model for timm or transformers, with all of its files"
        raise InputError(path.parent, f"has no {path.name}", remedy)
    try:
        return dict(json.loads(read_bytes(path)))
    except (TypeError, ValueError) as error:
        raise InputError(path, "is not a JSON object", "copy the model again") from error


def _identified(
    name: str, path: Path, recipe: EncoderRecipe, parts: Sequence[Path]
) -> EncoderFiles:
    # Bags and models store this hash, so what goes into it must never change.
    use = (recipe.mean, recipe.deviation, recipe.input_px, recipe.border_px, recipe.patches_from)
    partial = () if recipe.layout == WHOLE else (recipe.layout, recipe.shrink)
    digest = hashlib.sha256(json.dumps(use + partial).encode())
    for file in parts:
        try:
            with file.open("rb") as stream:
                digest.update(hashlib.file_digest(stream, "sha256").digest())
        except OSError as error:
            raise unreadable(file, error) from error
    return EncoderFiles(name, path, recipe, digest.hexdigest())
