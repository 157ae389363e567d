"""TocBERT (Baghdadi et al., section IV): a fine-tuned encoder that tags titles and subtitles."""

import contextlib
import functools
import itertools
import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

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
from histonote.notes.headings import SUBTITLE, TITLE, Span
from histonote.notes.tagger.recipes import DEFAULT_ENCODER, TAG_SETS, TaggerRecipe
from histonote.notes.tagger.words import GAP_SIZES, LETTER, Tagger, describe, extend, parts, phrases
from histonote.runtime import best_device

IGNORED = -100
LAYOUT_ROWS = 1 + 2 * GAP_SIZES.spacing + 3
"""Row 0 is for padding. The others: the space before a piece, the space after it, and its case."""

# BERT's tokenizer deletes control and zero-width characters, which glues two words together, makes
# a word unknown if an emoji touches it, and raises on a lone surrogate.
_UNSEEN = re.compile(
    r"[\s\x00-\x1f\x7f-\x9f\xad\u061c\u180e\u200b-\u200f\u202a-\u202e\u2060-\u206f\u2600-\u27bf"
    r"\ud800-\uf8ff\ufe00-\ufe0f\ufeff\ufffd\U0001f000-\U0001faff\U000e0000-\U000e01ef]"
)
_WITHIN_WORD = re.compile(LETTER * 2)


class Pieces(NamedTuple):
    ids: NDArray[np.int64]
    starts: NDArray[np.int64]
    ends: NDArray[np.int64]
    layout: NDArray[np.int64]
    """(pieces, 3): rows of the layout's embeddings."""
    edges: NDArray[np.int64]
    """Each word's first piece, then the number of pieces. A punctuation mark is a word too."""


def cut(text: str, tokenizer: Tokenizer) -> Pieces:
    plain = _UNSEEN.sub(" ", text)  # of the same length, so that offsets hold
    encoding = tokenizer.encode(plain, add_special_tokens=False)
    found = [
        (piece, end - len(plain[start:end].lstrip()), end)  # some pieces own the space before them
        for piece, (start, end) in zip(encoding.ids, encoding.offsets, strict=True)
        if plain[start:end].strip()
    ]
    ids, starts, ends = np.array(found, np.int64).reshape(-1, 3).T
    gaps = [text[end:start] for end, start in zip([0, *ends], [*starts, len(text)], strict=True)]
    gaps[0] = "\n\n" + gaps[0]
    gaps[-1] += "\n\n"
    spacing = np.array([describe(gap).spacing for gap in gaps]) + 1
    cases = [text[start].isupper() + text[start : end + 1].isupper() for _, start, end in found]
    layout = [spacing[:-1], spacing[1:] + GAP_SIZES.spacing, LAYOUT_ROWS - 1 - np.array(cases)]
    begins = [not _WITHIN_WORD.match(plain, start - 1) for start in starts[1:].tolist()]
    edges = np.flatnonzero([True, *begins, bool(found)])
    return Pieces(ids, starts, ends, np.column_stack(layout).astype(np.int64), edges)


def project(pieces: Pieces, headings: Iterable[Span], tags: str, masked: bool) -> NDArray[np.int64]:
    """Each piece takes the label of its word (section IV). `masked` hides the subtitles."""
    labels = np.zeros(len(pieces.ids), np.int64)
    for start, end, level in headings:
        first = np.searchsorted(pieces.ends, start, side="right")
        after = np.searchsorted(pieces.starts, end)
        labels[first:after] = IGNORED if masked and level == SUBTITLE else level
        if tags == "bio" and first < after and labels[first] != IGNORED:
            second_word = pieces.edges[np.searchsorted(pieces.edges, first + 1)]
            labels[first : min(after, second_word)] += 2
    return labels


def windows(pieces: Pieces, size: int, words: int | None, overlap: float = 0) -> Iterator[slice]:
    """Each has at most `size` pieces and `words` words. Only a longer word than that is cut."""
    edges = pieces.edges

    def edge_up_to(place: int, above: int) -> int:
        edge = int(edges[np.searchsorted(edges, place, side="right") - 1])
        return edge if edge > above else place

    start = end = 0
    while end < len(pieces.ids):
        last_word = int(np.searchsorted(edges, start, side="right")) - 1 + (words or size)
        end = edge_up_to(min(start + size, int(edges[min(last_word, len(edges) - 1)])), start)
        yield slice(start, end)
        start = edge_up_to(end - int(overlap * (end - start)), start)


def decode(text: str, pieces: Pieces, chances: NDArray[np.float32]) -> Iterator[Span]:
    """The spans that the pieces' `chances` of each tag describe. A word's pieces vote."""
    if not len(pieces.ids):
        return
    votes = np.add.reduceat(chances, pieces.edges[:-1])
    levels = votes[:, 1:].reshape(len(votes), -1, 2).sum(axis=1)  # the I and B tags together
    starts, ends = pieces.starts[pieces.edges[:-1]], pieces.ends[pieces.edges[1:] - 1]
    runs: list[list[int]] = []
    for word in np.flatnonzero(levels.sum(axis=1) > votes[:, 0]).tolist():
        gap = text[ends[word - 1] : starts[word]]
        if runs and runs[-1][-1] == word - 1 and _goes_on(votes[word - 1], votes[word], gap):
            runs[-1].append(word)
        else:
            runs.append([word])
    for run in runs:
        level, end = TITLE + int(levels[run].sum(axis=0).argmax()), ends[run[-1]]
        while "\u0300" <= text[end : end + 1] <= "\u036f":  # an uncased piece drops its accent
            end += 1
        yield from phrases(text, starts[run[0]], end, level)


def _goes_on(before: NDArray[np.float32], votes: NDArray[np.float32], gap: str) -> bool:
    """Whether a word belongs to the heading of the word before, so that two headings stay two."""
    breaks = describe(gap).breaks
    if len(votes) > 3:
        return breaks < 2 and bool(votes[1:3].sum() > votes[3:].sum())
    # The paper's tags cannot say where a heading begins.
    return not breaks and bool(before[1:].argmax() == votes[1:].argmax())


class Window(NamedTuple):
    pieces: Pieces
    place: slice

    @property
    def length(self) -> int:
        return int(self.place.stop - self.place.start)


class TocBert(nn.Module):
    def __init__(
        self, encoder: PreTrainedModel, tokenizer: Tokenizer, recipe: TaggerRecipe
    ) -> None:
        super().__init__()
        self.encoder, self.tokenizer, self.recipe = encoder, tokenizer, recipe
        self.head = nn.Sequential(
            nn.Dropout(0.1), nn.Linear(encoder.config.hidden_size, len(TAG_SETS[recipe.tags]))
        )
        if recipe.layout:
            width = getattr(encoder.config, "embedding_size", encoder.config.hidden_size)
            self.layout = nn.Embedding(LAYOUT_ROWS, width, padding_idx=0)
            nn.init.zeros_(self.layout.weight)  # training starts from the encoder as pretrained
        tokenizer.no_truncation()
        tokenizer.no_padding()
        tokenizer.encode_special_tokens = True  # "[SEP]" in a note is text
        probe = tokenizer.encode("a")
        inner = [place for place, special in enumerate(probe.special_tokens_mask) if not special]
        self._opening, self._closing = probe.ids[: inner[0]], probe.ids[inner[-1] + 1 :]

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

    def try_out(self) -> None:
        """Raise unless the tokenizer and the encoder fit each other, before any note meets them."""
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
        if self.recipe.layout:
            embedded = embedded + self.layout(layout).sum(dim=2)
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
        check_version(path, int(metadata["format_version"]), FORMAT_VERSION)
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


_OVERLAP = 0.2
_PARTS_AT_ONCE = 64


def load(folder: Path) -> Tagger:
    if not (folder / TAGGER_FILE).exists():
        if (folder / CHECKPOINT_FILE).exists():
            remedy = "run the same `tagger train` again to finish it"
            raise InputError(folder, "this tagger's training was cut short", remedy)
        cause = f"is no tagger's folder (it has no {TAGGER_FILE})"
        raise InputError(folder, cause, "give the folder that `tagger train` wrote")
    model = read(folder / TAGGER_FILE).model
    return functools.partial(_tag, model.to(best_device()).eval())


def _tag(model: TocBert, notes: Sequence[str]) -> list[list[Span]]:
    found: list[list[Span]] = [[] for _ in notes]
    todo = ((spans, part) for spans, note in zip(found, notes, strict=True) for part in parts(note))
    while batch := list(itertools.islice(todo, _PARTS_AT_ONCE)):
        texts = [cut(part.text, model.tokenizer) for _, part in batch]
        answers = _chances(model, texts)
        for (spans, part), pieces, chances in zip(batch, texts, answers, strict=True):
            extend(spans, part, decode(part.text, pieces, chances))
    return found


@torch.inference_mode()
def _chances(model: TocBert, texts: Sequence[Pieces]) -> list[NDArray[np.float32]]:
    """Each piece's chances of the tags. Of two windows, the one with more context counts more."""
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
