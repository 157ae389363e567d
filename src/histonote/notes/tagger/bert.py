"""TocBERT (Baghdadi et al., section IV): a fine-tuned encoder that tags titles and subtitles."""

import contextlib
import functools
import itertools
import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import safetensors
import safetensors.torch
import torch
import transformers
from numpy.typing import NDArray
from pydantic import BaseModel
from tokenizers import Tokenizer
from torch import Tensor, nn
from transformers import AutoConfig, AutoModel, AutoTokenizer, PreTrainedConfig, PreTrainedModel
from transformers.models.auto.modeling_auto import MODEL_FOR_TOKEN_CLASSIFICATION_MAPPING_NAMES

from histonote.errors import HistonoteError, InputError
from histonote.io.hub import CONFIG_FILE, model_folder, safe_config
from histonote.io.storage import atomic_path, check_file, check_version
from histonote.notes.headings import Span
from histonote.notes.tagger.pieces import LAYOUT_ROWS, Pieces, Window, cut, decode, windows
from histonote.notes.tagger.recipes import DEFAULT_ENCODER, TAG_SETS, TaggerRecipe
from histonote.notes.tagger.words import Tagger, extend, parts
from histonote.runtime import best_device


class TocBert(nn.Module):
    def __init__(
        self, encoder: PreTrainedModel, tokenizer: Tokenizer, recipe: TaggerRecipe
    ) -> None:
        super().__init__()
        self.encoder, self.tokenizer, self.recipe = encoder, tokenizer, recipe
        self.head = nn.Sequential(
            nn.Dropout(0.1), nn.Linear(encoder.config.hidden_size, len(TAG_SETS[recipe.tags]))
        )
        self._frozen = self._freeze()
        if recipe.layout:
            width = encoder.config.hidden_size
            width = width if self._frozen else getattr(encoder.config, "embedding_size", width)
            self.layout = nn.Embedding(LAYOUT_ROWS, width, padding_idx=0)
            nn.init.zeros_(self.layout.weight)  # training starts from the encoder as pretrained
        tokenizer.no_truncation()
        tokenizer.no_padding()
        tokenizer.encode_special_tokens = True  # "[SEP]" in a note is text
        probe = tokenizer.encode("a")
        inner = [place for place, special in enumerate(probe.special_tokens_mask) if not special]
        self._opening, self._closing = probe.ids[: inner[0]], probe.ids[inner[-1] + 1 :]

    def _freeze(self) -> list[nn.Module]:
        """Turn off the gradients of the embeddings and the lower layers; return those layers."""
        if self.recipe.frozen_layers is None:
            return []
        depth = self.encoder.config.num_hidden_layers
        lists = (each for each in self.encoder.modules() if isinstance(each, nn.ModuleList))
        layers = list(next((each for each in lists if len(each) == depth), ()))
        frozen = layers[: min(self.recipe.frozen_layers, depth - 1)]
        self.encoder.requires_grad_(not layers)  # ALBERT's layers share one set of weights
        for layer in layers[len(frozen) :]:
            layer.requires_grad_(True)
        return frozen

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        for layer in self._frozen:  # dropout is slow on a CPU, and regularises nothing here
            layer.eval()
        return self

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    @property
    def window_size(self) -> int:
        """How many pieces fit beside the special tokens."""
        # RoBERTa and its kin number their positions from after the padding's.
        unused = getattr(getattr(self.encoder, "embeddings", None), "padding_idx", -1) + 1
        positions = getattr(self.encoder.config, "max_position_embeddings", 512) - unused
        tokens: int = min(self.recipe.window_tokens, positions)
        return tokens - len(self._opening) - len(self._closing)

    def check(self) -> None:
        """Raise unless the tokenizer and the encoder fit each other."""
        if self.window_size < 1:
            raise ValueError("it has no room for a word")
        if max(self.tokenizer.get_vocab().values()) >= self.encoder.config.vocab_size:
            raise ValueError("its tokenizer has more words than its encoder")
        pieces = cut("a \N{ETHIOPIC SYLLABLE HA}", self.tokenizer)  # unknown to most
        with torch.no_grad():
            self.eval()([Window(pieces, slice(0, 1))])

    def forward(self, batch: Sequence[Window]) -> Tensor:
        """Logits (pieces, tags) for the pieces of the windows, one window after another."""
        first = len(self._opening)
        shape = len(batch), first + max(each.length for each in batch) + len(self._closing)
        ids, layout = np.zeros(shape, np.int64), np.zeros((*shape, 3), np.int64)
        attended, tagged = np.zeros(shape, np.int64), np.zeros(shape, np.bool_)
        for row, (pieces, place) in enumerate(batch):
            tokens = [*self._opening, *pieces.ids[place], *self._closing]
            inner = slice(first, len(tokens) - len(self._closing))
            ids[row, : len(tokens)], attended[row, : len(tokens)] = tokens, 1
            layout[row, inner], tagged[row, inner] = pieces.layout[place], True
        inputs = [torch.as_tensor(x, device=self.device) for x in (ids, layout, attended, tagged)]
        with self._precision():
            return self._logits(*inputs).float()

    def _logits(self, ids: Tensor, layout: Tensor, attended: Tensor, tagged: Tensor) -> Tensor:
        embedded = self.encoder.get_input_embeddings()(ids)
        with contextlib.ExitStack() as hooks:
            added = self.layout(layout).sum(dim=2) if self.recipe.layout else None
            if added is not None and self._frozen:
                # Added above the frozen layers, so that no gradient has to pass through them.
                hook = self._frozen[-1].register_forward_hook(lambda _, __, out: _plus(out, added))
                hooks.callback(hook.remove)
            elif added is not None:
                embedded = embedded + added
            states = self.encoder(inputs_embeds=embedded, attention_mask=attended)[0]
        logits: Tensor = self.head(states[tagged])
        return logits

    def _precision(self) -> contextlib.AbstractContextManager[object]:
        if self.device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False):
            return torch.autocast("cuda", torch.bfloat16)
        return contextlib.nullcontext()

    def groups(self, windows: Sequence[Window]) -> list[list[int]]:
        """The windows' numbers, by length, in groups that pass through the encoder at once."""
        tokens = 16_384 if self.device.type == "cuda" else 1024
        size = max(1, tokens // self.window_size)
        order = sorted(range(len(windows)), key=lambda number: windows[number].length)
        return [order[start : start + size] for start in range(0, len(order), size)]


def _plus(output: Any, added: Tensor) -> Any:
    """Add to a layer's hidden states, which some kinds of layer return first in a tuple."""
    return output + added if isinstance(output, Tensor) else (output[0] + added, *output[1:])


# Bio_ClinicalBERT is reported to have a cased vocabulary, but a tokenizer that lower-cases.
_LOWERCASE = {DEFAULT_ENCODER: False}


def check_encoder(config: PreTrainedConfig) -> None:
    """Other kinds of model may import further libraries, or download their parts."""
    if (
        config.is_encoder_decoder
        or config.model_type not in MODEL_FOR_TOKEN_CLASSIFICATION_MAPPING_NAMES
    ):
        raise ValueError(f"a {config.model_type} model cannot tag words")


def load_pretrained(recipe: TaggerRecipe) -> TocBert:
    """Load the encoder from a folder or the local cache, and download it only if it is missing."""
    name, lowercase = recipe.encoder, recipe.lowercase
    lowercase = _LOWERCASE.get(name) if lowercase is None else lowercase
    folder = Path(name) if Path(name).exists() else model_folder(name)
    if not (folder / CONFIG_FILE).is_file():
        cause = f"is not an encoder's folder (it has no {CONFIG_FILE})"
        raise InputError(name, cause, "give a Hugging Face name, or a folder in that format")
    try:
        with quietly():
            model = TocBert(*_load(folder, lowercase, recipe.layers), recipe)
            model.check()
            return model
    except Exception as error:  # transformers' errors have no common base
        reason = str(error).strip().partition("\n")[0][:160].rstrip(". ") or repr(error)
        remedy = "give --encoder a BERT-like model, with its tokenizer and weights"
        raise InputError(name, f"cannot be loaded as an encoder ({reason})", remedy) from error


def _load(
    folder: Path, lowercase: bool | None, layers: int | None
) -> tuple[PreTrainedModel, Tokenizer]:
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
    config.num_hidden_layers = min(config.num_hidden_layers, layers or config.num_hidden_layers)
    encoder, report = AutoModel.from_pretrained(
        folder,
        config=config,
        dtype=torch.float32,
        weights_only=True,
        output_loading_info=True,
        **source,
    )
    # transformers fills a weight that it cannot find with random numbers. The pooler is not used.
    if missing := sorted(name for name in report["missing_keys"] if "pooler" not in name):
        raise ValueError(f"{len(missing)} weights are missing or misnamed, such as {missing[0]}")
    return encoder, tokenizer.backend_tokenizer


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    """Hide transformers' progress bars, and its report that the pretraining heads are unused."""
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


FORMAT_VERSION = 2
TAGGER_FILE, CHECKPOINT_FILE = "tagger.safetensors", "checkpoint.safetensors"
_OPTIMISER = "optimiser."


class TrainingState(BaseModel):
    """How far training has come. Notes are cut into batches one pool of notes at a time."""

    corpus: str
    """A digest of the labelled notes."""
    pool: int = 0
    batch: int = 0
    steps: int = 0
    loss: float = 0


class StoredTagger(NamedTuple):
    model: TocBert
    run: TrainingState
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
    with _refusing_damage(path), safetensors.safe_open(path, "pt") as file, quietly():
        metadata = file.metadata()
        check_version(path, int(metadata["format_version"]), FORMAT_VERSION)
        model = _model(metadata, file)
        names = [name for name in file.offset_keys() if name.startswith(_OPTIMISER)]
        optimiser = {name.removeprefix(_OPTIMISER): file.get_tensor(name).clone() for name in names}
        return StoredTagger(model, TrainingState.model_validate_json(metadata["run"]), optimiser)


def _model(metadata: Mapping[str, str], file: Any) -> TocBert:
    config = safe_config(json.loads(metadata["config"]))
    check_encoder(config)
    tokenizer = Tokenizer.from_str(metadata["tokenizer"])
    recipe = TaggerRecipe.model_validate_json(metadata["recipe"])
    options = {"trust_remote_code": False, "dtype": torch.float32}
    encoder = AutoModel.from_config(config, **options)  # type: ignore[no-untyped-call]
    model = TocBert(encoder, tokenizer, recipe)
    model.load_state_dict({name: file.get_tensor(name) for name in model.state_dict()})
    if not all(each.isfinite().all() for each in model.parameters()):
        raise ValueError("its weights are not all numbers")
    model.check()
    return model


@contextlib.contextmanager
def _refusing_damage(path: Path) -> Iterator[None]:
    try:
        yield
    except (HistonoteError, KeyboardInterrupt):
        raise
    except BaseException as error:  # tokenizers raises Exception itself, and its panics are none
        remedy = "copy it again, or delete it and train again"
        raise InputError(path, "is damaged, or is not a tagger", remedy) from error


_OVERLAP = 0.2
_PARTS_AT_ONCE = 64


def load(folder: Path) -> Tagger:
    if not (folder / TAGGER_FILE).exists():
        if (folder / CHECKPOINT_FILE).exists():
            remedy = "run the same `tagger train` again to finish it"
            raise InputError(folder, "this tagger's training was cut short", remedy)
        cause = f"is not a tagger's folder (it has no {TAGGER_FILE})"
        raise InputError(folder, cause, "give the folder that `tagger train` wrote")
    model = read(folder / TAGGER_FILE).model
    return functools.partial(_tag, model.to(best_device()).eval())


def _tag(model: TocBert, notes: Sequence[str]) -> list[list[Span]]:
    found: list[list[Span]] = [[] for _ in notes]
    todo = ((spans, part) for spans, note in zip(found, notes, strict=True) for part in parts(note))
    while batch := list(itertools.islice(todo, _PARTS_AT_ONCE)):
        texts = [cut(part.text, model.tokenizer) for _, part in batch]
        answers = _probabilities(model, texts)
        for (spans, part), pieces, probabilities in zip(batch, texts, answers, strict=True):
            extend(spans, part, decode(part.text, pieces, probabilities))
    return found


@torch.inference_mode()
def _probabilities(model: TocBert, texts: Sequence[Pieces]) -> list[NDArray[np.float32]]:
    """Each piece's probabilities. Of two windows, the one with more context counts more."""
    tags = len(TAG_SETS[model.recipe.tags])
    sums = [np.zeros((len(pieces.ids), tags), np.float32) for pieces in texts]
    jobs = [
        (Window(pieces, place), total[place])
        for pieces, total in zip(texts, sums, strict=True)
        for place in windows(pieces, model.window_size, model.recipe.window_words, _OVERLAP)
    ]
    for group in model.groups([window for window, _ in jobs]):
        batch, totals = zip(*(jobs[number] for number in group), strict=True)
        answers = model(batch).softmax(dim=1).cpu().split([window.length for window in batch])
        for total, answer in zip(totals, answers, strict=True):
            ramp = np.arange(1, len(total) + 1)
            total += np.minimum(ramp, ramp[::-1])[:, None] * answer.numpy()
    return [total / total.sum(axis=1, keepdims=True) for total in sums]
