"""Tagging with a TocBERT that `tagger train` wrote: in int8 under ONNX Runtime, or in torch."""

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnxruntime
import safetensors
from numpy.typing import NDArray
from tokenizers import Tokenizer

from histonote.errors import HistonoteError, InputError
from histonote.io.storage import check_version, read_bytes
from histonote.notes.headings import Span
from histonote.notes.tagger.pieces import Window, cut, decode, prepare_tokenizer, windows
from histonote.notes.tagger.recipes import TAG_SETS, TaggerRecipe
from histonote.notes.tagger.words import Tagger, extend, parts
from histonote.runtime import best_device, has_cuda, usable_cores

FORMAT_VERSION = 2
TAGGER_FILE, CHECKPOINT_FILE = "tagger.safetensors", "checkpoint.safetensors"
INT8_FILE = "tagger.int8.onnx"

_OVERLAP = 0.2
_PARTS_AT_ONCE = 64


class _Model(NamedTuple):
    tokenizer: Tokenizer
    recipe: TaggerRecipe
    window_size: int
    probabilities: Callable[[Sequence[Window]], list[NDArray[np.float32]]]
    """For each window, an array (pieces, tags)."""


@contextlib.contextmanager
def refusing_damage(path: Path) -> Iterator[None]:
    try:
        yield
    except (HistonoteError, KeyboardInterrupt):
        raise
    except BaseException as error:  # tokenizers raises Exception itself, and panics
        remedy = "copy it again, or delete it and train again"
        raise InputError(path, "is damaged, or is not a tagger", remedy) from error


def load(folder: Path, int8: bool = True) -> Tagger:
    """Use the folder's int8 copy, unless there is a GPU or the copy is of other weights."""
    if not (folder / TAGGER_FILE).exists():
        if (folder / CHECKPOINT_FILE).exists():
            remedy = "run the same `tagger train` again to finish it"
            raise InputError(folder, "this tagger's training was cut short", remedy)
        cause = f"is not a tagger's folder (it has no {TAGGER_FILE})"
        raise InputError(folder, cause, "give the folder that `tagger train` wrote")
    wanted = int8 and (folder / INT8_FILE).exists() and not has_cuda()
    return functools.partial(_tag, (wanted and _in_int8(folder)) or _in_torch(folder))


def _in_torch(folder: Path) -> _Model:
    from histonote.notes.tagger import bert

    model = bert.read(folder / TAGGER_FILE).model.to(best_device()).eval()
    return _Model(model.tokenizer, model.recipe, model.window_size, model.probabilities)


def _in_int8(folder: Path) -> _Model | None:
    with refusing_damage(path := folder / TAGGER_FILE), safetensors.safe_open(path, "np") as file:
        stored = file.metadata()
        check_version(path, int(stored["format_version"]), FORMAT_VERSION)
        tokenizer = prepare_tokenizer(Tokenizer.from_str(stored["tokenizer"]))
        recipe = TaggerRecipe.model_validate_json(stored["recipe"])
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = usable_cores()
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    with refusing_damage(path := folder / INT8_FILE):
        session = onnxruntime.InferenceSession(read_bytes(path), options, ["CPUExecutionProvider"])
        about = session.get_modelmeta().custom_metadata_map
        if about["run"] != stored["run"]:
            return None

    def probabilities(batch: Sequence[Window]) -> list[NDArray[np.float32]]:
        # One at a time: nothing is padded, and a window's rounding does not depend on the others.
        inputs = ({"ids": each.ids[at], "layout": each.layout[at]} for each, at in batch)
        names = [each.name for each in session.get_inputs()]
        return [session.run(None, {name: each[name] for name in names})[0] for each in inputs]

    return _Model(tokenizer, recipe, int(about["window_size"]), probabilities)


def _tag(model: _Model, notes: Sequence[str]) -> list[list[Span]]:
    found: list[list[Span]] = [[] for _ in notes]
    todo = ((spans, part) for spans, note in zip(found, notes, strict=True) for part in parts(note))
    tags, words = len(TAG_SETS[model.recipe.tags]), model.recipe.window_words
    while batch := list(itertools.islice(todo, _PARTS_AT_ONCE)):
        texts = [cut(part.text, model.tokenizer) for _, part in batch]
        sums = [np.zeros((len(pieces.ids), tags), np.float32) for pieces in texts]
        jobs = [
            (Window(pieces, place), total[place])
            for pieces, total in zip(texts, sums, strict=True)
            for place in windows(pieces, model.window_size, words, _OVERLAP)
        ]
        answers = model.probabilities([window for window, _ in jobs])
        for (_, total), answer in zip(jobs, answers, strict=True):
            ramp = np.arange(1, len(total) + 1)  # the window with more context counts more
            total += np.minimum(ramp, ramp[::-1])[:, None] * answer
        for (spans, part), pieces, total in zip(batch, texts, sums, strict=True):
            extend(spans, part, decode(part.text, pieces, total / total.sum(axis=1, keepdims=True)))
    return found
