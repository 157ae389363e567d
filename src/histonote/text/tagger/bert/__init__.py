"""TocBERT (Baghdadi et al., section IV): a fine-tuned encoder that tags titles and subtitles."""

import functools
import itertools
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from histonote.device import best_device
from histonote.errors import InputError
from histonote.text.headings import Span
from histonote.text.tagger.bert import storage
from histonote.text.tagger.bert.network import TocBert, Window
from histonote.text.tagger.bert.pieces import Pieces, cut, decode, windows
from histonote.text.tagger.recipes import TAG_SETS
from histonote.text.tagger.spans import Tagger, extend, parts

_OVERLAP = 0.2
_PARTS_AT_ONCE = 64


def load(folder: Path) -> Tagger:
    if not (folder / storage.TAGGER_FILE).exists():
        if (folder / storage.CHECKPOINT_FILE).exists():
            remedy = "run the same `tagger train` again to finish it"
            raise InputError(folder, "this tagger's training was cut short", remedy)
        cause = f"is no tagger's folder (it has no {storage.TAGGER_FILE})"
        raise InputError(folder, cause, "give the folder that `tagger train` wrote")
    model = storage.read(folder / storage.TAGGER_FILE).model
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
