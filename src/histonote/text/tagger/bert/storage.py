"""A trained TocBERT as one safetensors file, so that it is whole or absent."""

import contextlib
import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import safetensors
import safetensors.torch
import torch
from pydantic import BaseModel
from tokenizers import Tokenizer
from torch import Tensor
from transformers import AutoModel

from histonote.errors import HistonoteError, InputError, newer_format
from histonote.files import atomic_path, check_file
from histonote.hub import safe_config
from histonote.text.tagger.bert.network import TocBert
from histonote.text.tagger.bert.pretrained import check_encoder, quietly
from histonote.text.tagger.recipes import TaggerRecipe

FORMAT_VERSION = 1
TAGGER_FILE, CHECKPOINT_FILE = "tagger.safetensors", "checkpoint.safetensors"
_OPTIMISER = "optimiser."


class Standing(BaseModel):
    """How far training has come. Notes are cut into windows a pool at a time."""

    corpus: str
    """A digest of the labelled notes."""
    pool: int = 0
    batch: int = 0
    steps: int = 0
    loss: float = 0


class StoredTagger(NamedTuple):
    model: TocBert
    run: Standing
    optimiser: Mapping[str, Tensor]
    """Empty but in a checkpoint."""


def save(path: Path, stored: StoredTagger) -> None:
    model = stored.model
    tensors = model.state_dict() | {_OPTIMISER + key: t for key, t in stored.optimiser.items()}
    metadata = {
        "format_version": str(FORMAT_VERSION),
        "recipe": model.recipe.model_dump_json(),
        "config": safe_config(model.encoder.config.to_dict()).to_json_string(use_diff=False),
        "tokenizer": model.tokenizer.to_str(),
        "run": stored.run.model_dump_json(),
    }
    content = safetensors.torch.save(
        {name: tensor.cpu().contiguous() for name, tensor in tensors.items()}, metadata
    )
    with atomic_path(path) as temporary:
        temporary.write_bytes(content)


def read(path: Path) -> StoredTagger:
    check_file(path, "taggers", [".safetensors"])
    with _understood(path), safetensors.safe_open(path, "pt") as file, quietly():
        metadata = file.metadata()
        if (version := int(metadata["format_version"])) > FORMAT_VERSION:
            raise newer_format(path, version, FORMAT_VERSION)
        model = _model(metadata, file)
        names = [name for name in file.offset_keys() if name.startswith(_OPTIMISER)]
        optimiser = {name.removeprefix(_OPTIMISER): file.get_tensor(name).clone() for name in names}
        return StoredTagger(model, Standing.model_validate_json(metadata["run"]), optimiser)


def _model(metadata: Mapping[str, str], file: Any) -> TocBert:
    """The file's settings are believed only as far as its weights bear them out."""
    config = safe_config(json.loads(metadata["config"]))
    check_encoder(config)
    tokenizer = Tokenizer.from_str(metadata["tokenizer"])
    recipe = TaggerRecipe.model_validate_json(metadata["recipe"])

    def build() -> TocBert:
        options = {"trust_remote_code": False, "dtype": torch.float32}
        encoder = AutoModel.from_config(config, **options)  # type: ignore[no-untyped-call]
        return TocBert(encoder, tokenizer, recipe)

    if config.num_hidden_layers > len(file.keys()):
        raise ValueError("it has more layers than weights")
    with torch.device("meta"):  # which takes no memory, whatever sizes the settings name
        shapes = {name: list(tensor.shape) for name, tensor in build().state_dict().items()}
    if any(file.get_slice(name).get_shape() != shape for name, shape in shapes.items()):
        raise ValueError("its weights do not fit its settings")
    model = build()
    model.load_state_dict({name: file.get_tensor(name) for name in shapes})
    if not all(each.isfinite().all() for each in model.parameters()):
        raise ValueError("its weights are not all numbers")
    model.try_out()
    return model


@contextlib.contextmanager
def _understood(path: Path) -> Iterator[None]:
    try:
        yield
    except (HistonoteError, KeyboardInterrupt):
        raise
    except BaseException as error:  # tokenizers raises Exception itself, and its panics are none
        remedy = "copy it again, or delete it and train again"
        raise InputError(path, "is damaged, or is no tagger of histonote's", remedy) from error
