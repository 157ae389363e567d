"""A Hugging Face encoder and its tokenizer. No code that comes with a model is ever run."""

import contextlib
import logging
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
import transformers
from tokenizers import Tokenizer
from transformers import AutoConfig, AutoModel, AutoTokenizer, PreTrainedConfig, PreTrainedModel

from histonote.errors import InputError
from histonote.text.tagger.recipes import DEFAULT_ENCODER

log = logging.getLogger(__name__)

# It is reported to have a cased vocabulary and no settings for its tokenizer, which lower-cases.
_LOWERCASE = {DEFAULT_ENCODER: False}
# Through these settings transformers fetches or imports code.
_CODE_SETTINGS = ("_", "auto_map", "attn_implementation", "experts_impl", "quantization_config")


def safe_config(settings: Mapping[str, Any]) -> PreTrainedConfig:
    kept = {key: value for key, value in settings.items() if not key.startswith(_CODE_SETTINGS)}
    config: PreTrainedConfig = AutoConfig.for_model(**kept)
    return config


def load_pretrained(name: str, lowercase: bool | None) -> tuple[PreTrainedModel, Tokenizer]:
    """From a folder or the local cache; only what is in neither is downloaded."""
    lowercase = _LOWERCASE.get(name) if lowercase is None else lowercase
    with quietly():
        try:
            if not Path(name).exists():
                with contextlib.suppress(OSError, ValueError):
                    return _load(name, lowercase, offline=True)
                log.info("Downloading the encoder %s; no note is sent.", name)
            return _load(name, lowercase, offline=Path(name).exists())
        except Exception as error:  # transformers and its HTTP client have no common base
            reason = str(error).strip().partition("\n")[0][:160].rstrip(". ") or repr(error)
            remedy = "check the name and the network, or give --encoder another name or a folder"
            raise InputError(name, f"cannot be loaded as an encoder ({reason})", remedy) from error


def _load(name: str, lowercase: bool | None, offline: bool) -> tuple[PreTrainedModel, Tokenizer]:
    source: dict[str, Any] = {"local_files_only": offline, "trust_remote_code": False}
    config = safe_config(AutoConfig.from_pretrained(name, **source).to_dict())
    if config.is_encoder_decoder:
        raise ValueError("it is an encoder with a decoder")
    tokenizer = AutoTokenizer.from_pretrained(name, **source)
    if len(vocabulary := tokenizer.get_vocab()) <= len(tokenizer.all_special_tokens):
        raise ValueError("it has no vocabulary")
    if lowercase is None and any(word.istitle() and word.isalpha() for word in vocabulary):
        lowercase = False
    if lowercase is not None:
        tokenizer = AutoTokenizer.from_pretrained(name, do_lower_case=lowercase, **source)
    encoder = AutoModel.from_pretrained(
        name, config=config, dtype=torch.float32, weights_only=True, **source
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
