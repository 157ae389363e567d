"""A Hugging Face encoder and its tokenizer. No code that comes with a model is ever run."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
import transformers
from tokenizers import Tokenizer
from transformers import AutoConfig, AutoModel, AutoTokenizer, PreTrainedConfig, PreTrainedModel
from transformers.models.auto.modeling_auto import MODEL_FOR_TOKEN_CLASSIFICATION_MAPPING_NAMES

from histonote.errors import InputError
from histonote.hub import CONFIG_FILE, model_folder, safe_config
from histonote.text.tagger.bert.network import TocBert
from histonote.text.tagger.recipes import DEFAULT_ENCODER, TaggerRecipe

# It is reported to have a cased vocabulary and no settings for its tokenizer, which lower-cases.
_LOWERCASE = {DEFAULT_ENCODER: False}


def check_encoder(config: PreTrainedConfig) -> None:
    """Other kinds of model may import further libraries, or download their parts."""
    if (
        config.is_encoder_decoder
        or config.model_type not in MODEL_FOR_TOKEN_CLASSIFICATION_MAPPING_NAMES
    ):
        raise ValueError(f"a {config.model_type} model cannot tag words")


def load_pretrained(recipe: TaggerRecipe) -> TocBert:
    """From a folder or the local cache; only what is in neither is downloaded."""
    name, lowercase = recipe.encoder, recipe.lowercase
    lowercase = _LOWERCASE.get(name) if lowercase is None else lowercase
    folder = Path(name) if Path(name).exists() else model_folder(name)
    if not (folder / CONFIG_FILE).is_file():
        cause = f"is no encoder's folder (it has no {CONFIG_FILE})"
        raise InputError(name, cause, "give a Hugging Face name, or a folder in that format")
    try:
        with quietly():
            model = TocBert(*_load(folder, lowercase), recipe)
            model.try_out()
            return model
    except Exception as error:  # transformers' errors have no common base
        reason = str(error).strip().partition("\n")[0][:160].rstrip(". ") or repr(error)
        remedy = "give --encoder a BERT-like model, with its tokenizer and weights"
        raise InputError(name, f"cannot be loaded as an encoder ({reason})", remedy) from error


def _load(folder: Path, lowercase: bool | None) -> tuple[PreTrainedModel, Tokenizer]:
    source: dict[str, Any] = {"local_files_only": True, "trust_remote_code": False}
    config = safe_config(AutoConfig.from_pretrained(folder, **source).to_dict())
    check_encoder(config)
    tokenizer = AutoTokenizer.from_pretrained(folder, **source)
    if len(vocabulary := tokenizer.get_vocab()) <= len(tokenizer.all_special_tokens):
        raise ValueError("it has no vocabulary")
    # Not `istitle`: BERT's uncased vocabulary has the double-struck R, which has no small form.
    if lowercase is None:
        lowercase = not any(word.isalpha() and word != word.lower() for word in vocabulary)
    tokenizer = AutoTokenizer.from_pretrained(folder, do_lower_case=lowercase, **source)
    encoder = AutoModel.from_pretrained(
        folder, config=config, dtype=torch.float32, weights_only=True, **source
    )
    return encoder, tokenizer.backend_tokenizer


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    """Without transformers' own bars, and its report that the pretraining heads go unused."""
    settings: Any = transformers.logging
    verbosity, bars = settings.get_verbosity(), settings.is_progress_bar_enabled()
    settings.set_verbosity_error()
    settings.disable_progress_bar()
    try:
        yield
    finally:
        settings.set_verbosity(verbosity)
        if bars:
            settings.enable_progress_bar()
