"""TocBERT: an encoder with a linear layer that tags each piece, and optionally the layout."""

import contextlib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from tokenizers import Tokenizer
from torch import Tensor, nn
from transformers import PreTrainedModel

from histonote.text.tagger.bert.pieces import LAYOUT_ROWS, Pieces, cut
from histonote.text.tagger.recipes import TAG_SETS, TaggerRecipe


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
