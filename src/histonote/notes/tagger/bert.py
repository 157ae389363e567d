"""TocBERT (Baghdadi et al., section IV): a fine-tuned encoder that tags titles and subtitles."""

import contextlib
import functools
import json
import logging
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import onnx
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

from histonote.errors import InputError
from histonote.io.hub import CONFIG_FILE, model_folder, safe_config
from histonote.io.storage import atomic_path, check_file, check_version
from histonote.notes.tagger.builtin_training import to_onnx
from histonote.notes.tagger.pieces import LAYOUT_ROWS, Window, cut, prepare_tokenizer
from histonote.notes.tagger.recipes import DEFAULT_ENCODER, TAG_SETS, TaggerRecipe
from histonote.notes.tagger.trained import FORMAT_VERSION, refusing_damage


class TocBert(nn.Module):
    def __init__(
        self, encoder: PreTrainedModel, tokenizer: Tokenizer, recipe: TaggerRecipe
    ) -> None:
        super().__init__()
        self.encoder, self.tokenizer, self.recipe = encoder, prepare_tokenizer(tokenizer), recipe
        self.head = nn.Sequential(
            nn.Dropout(0.1), nn.Linear(encoder.config.hidden_size, len(TAG_SETS[recipe.tags]))
        )
        self.frozen = self._freeze()
        if recipe.layout:
            width = encoder.config.hidden_size
            width = width if self.frozen else getattr(encoder.config, "embedding_size", width)
            self.layout = nn.Embedding(LAYOUT_ROWS, width, padding_idx=0)
            nn.init.zeros_(self.layout.weight)  # training starts from the encoder as pretrained
        probe = tokenizer.encode("a")
        inner = [place for place, special in enumerate(probe.special_tokens_mask) if not special]
        self.special_ids = probe.ids[: inner[0]], probe.ids[inner[-1] + 1 :]
        """The tokens that open a window, and those that close it."""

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
        # Dropout is slow on a CPU, and regularises nothing in a frozen layer.
        for layer in self.frozen if self.recipe.dropout else [self.encoder]:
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
        return tokens - sum(map(len, self.special_ids))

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
        opening, closing = self.special_ids
        first = len(opening)
        shape = len(batch), first + max(each.length for each in batch) + len(closing)
        ids, layout = np.zeros(shape, np.int64), np.zeros((*shape, 3), np.int64)
        attended, tagged = np.zeros(shape, np.int64), np.zeros(shape, np.bool_)
        for row, (pieces, place) in enumerate(batch):
            tokens = [*opening, *pieces.ids[place], *closing]
            inner = slice(first, len(tokens) - len(closing))
            ids[row, : len(tokens)], attended[row, : len(tokens)] = tokens, 1
            layout[row, inner], tagged[row, inner] = pieces.layout[place], True
        inputs = [torch.as_tensor(x, device=self.device) for x in (ids, layout, attended, tagged)]
        with self._precision():
            return self.logits(*inputs[:3])[inputs[3]].float()

    def logits(self, ids: Tensor, layout: Tensor, attended: Tensor | None = None) -> Tensor:
        embedded = self.encoder.get_input_embeddings()(ids)
        with contextlib.ExitStack() as hooks:
            added = self.layout(layout).sum(dim=2) if self.recipe.layout else None
            if added is not None and self.frozen:
                # Added above the frozen layers, so that no gradient has to pass through them.
                hook = self.frozen[-1].register_forward_hook(lambda _, __, out: _plus(out, added))
                hooks.callback(hook.remove)
            elif added is not None:
                embedded = embedded + added
            states = self.encoder(inputs_embeds=embedded, attention_mask=attended)[0]
        logits: Tensor = self.head(states)
        return logits

    @torch.inference_mode()
    def probabilities(self, batch: Sequence[Window]) -> list[NDArray[np.float32]]:
        """For each window, its pieces' probabilities of the tags."""
        found: dict[int, Tensor] = {}
        for group in self.groups(batch):
            answers = self([batch[number] for number in group]).softmax(dim=1).cpu()
            found |= dict(zip(group, answers.split([batch[n].length for n in group]), strict=True))
        return [found[number].numpy() for number in range(len(batch))]

    def _precision(self) -> contextlib.AbstractContextManager[object]:
        """bfloat16 where the hardware has it. A CPU tags in float32, or from the int8 copy."""
        native: object
        if self.device.type == "cuda":
            native = torch.cuda.is_bf16_supported(including_emulation=False)
        else:
            known = hasattr(torch.cpu, "get_capabilities")  # an older torch cannot say
            native = self.training and known and torch.cpu.get_capabilities().get("avx512_bf16")
        if native:
            return torch.autocast(self.device.type, torch.bfloat16)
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
    with refusing_damage(path), safetensors.safe_open(path, "pt") as file, quietly():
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


class _OneWindow(nn.Module):
    """What is exported: from one window's pieces to their probabilities."""

    def __init__(self, model: TocBert) -> None:
        super().__init__()
        self.model = model

    def forward(self, ids: Tensor, layout: Tensor) -> Tensor:
        opening, closing = (torch.tensor(each, dtype=ids.dtype) for each in self.model.special_ids)
        padding = [layout.new_zeros(len(each), 3) for each in self.model.special_ids]
        logits = self.model.logits(
            torch.cat([opening, ids, closing])[None],
            torch.cat([padding[0], layout, padding[1]])[None],
        )
        return logits[0, len(opening) : -len(closing) or None].softmax(dim=1)


class _Smoothed(nn.Module):
    """The same linear layer, with its input's outlying channels scaled down and its weights up.

    BERT has a few very large activations, which would leave 8 bits little room for the others
    (SmoothQuant; Xiao et al., 2023).
    """

    def __init__(self, linear: nn.Linear, largest_inputs: Tensor) -> None:
        super().__init__()
        ratio = largest_inputs.clamp(min=1e-2) / linear.weight.abs().amax(dim=0).clamp(min=1e-4)
        self.linear, self.shrink = linear, nn.Parameter(ratio.rsqrt())
        linear.weight /= self.shrink

    def forward(self, states: Tensor) -> Any:
        return self.linear(states * self.shrink)


@torch.no_grad()
def _smooth(model: TocBert, sample: Sequence[Window]) -> None:
    largest: dict[str, Tensor] = {}

    def record(name: str, _: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        seen = inputs[0].abs().flatten(0, -2).amax(dim=0)
        largest[name] = seen.maximum(largest.get(name, seen))

    linears = {name: m for name, m in model.encoder.named_modules() if type(m) is nn.Linear}
    with contextlib.ExitStack() as hooks:
        for name, linear in linears.items():
            hooks.enter_context(linear.register_forward_pre_hook(functools.partial(record, name)))
        model(sample)
    for name, inputs in largest.items():
        model.encoder.set_submodule(name, _Smoothed(linears[name], inputs))


def save_int8(path: Path, stored: StoredTagger, texts: Iterable[str]) -> None:
    """Write an ONNX copy whose matrix products take 8-bit integers. The model is used up.

    The openings of `texts` show which of the encoder's activations are large.
    """
    from onnxruntime.quantization import quantize_dynamic

    model = stored.model.cpu().eval()
    sample = (cut(text[:2000], model.tokenizer) for text in texts)
    _smooth(model, [Window(p, slice(0, min(len(p.ids), model.window_size, 128))) for p in sample])
    example = torch.zeros(3, dtype=torch.int64), torch.ones((3, 3), dtype=torch.int64)
    graph = to_onnx(_OneWindow(model).eval(), dict(zip(("ids", "layout"), example, strict=True)))
    about = {"run": stored.run.model_dump_json(), "window_size": str(model.window_size)}
    onnx.helper.set_model_props(graph, about)
    with tempfile.TemporaryDirectory(dir=path.parent) as folder, contextlib.ExitStack() as stack:
        stack.callback(logging.disable, logging.root.manager.disable)
        logging.disable(logging.WARNING)  # its advice to preprocess the graph
        stack.callback(setattr, logging.root, "handlers", logging.root.handlers[:])
        onnx.save(graph, full := Path(folder, "float32.onnx"))
        # Without the reduced range, sums overflow on processors that lack VNNI.
        options = {"per_channel": True, "reduce_range": True, "op_types_to_quantize": ["MatMul"]}
        quantize_dynamic(full, small := Path(folder, "int8.onnx"), **options)
        with atomic_path(path) as temporary:
            temporary.write_bytes(small.read_bytes())
