"""`tagger train`: fine-tune a TocBERT on notes, with checkpoints to resume from."""

import hashlib
import itertools
import logging
import math
import os
import random
import statistics
import time
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from histonote.errors import Failures, InputError, check_choice, checked_settings
from histonote.io.storage import PathLike, as_private_as, prepare_folder
from histonote.io.tables import table_name
from histonote.notes.detect import load_detector
from histonote.notes.formats import NoteInputs, as_sources
from histonote.notes.headings import SUBTITLE, TITLE
from histonote.notes.tagger import bert, corpus
from histonote.notes.tagger.augment import Example, augment
from histonote.notes.tagger.bert import StoredTagger, TocBert, TrainingState, load_pretrained, save
from histonote.notes.tagger.made_up import Writer
from histonote.notes.tagger.pieces import IGNORED, Window, cut, project, windows
from histonote.notes.tagger.recipes import PRESETS, TaggerRecipe
from histonote.notes.tagger.trained import CHECKPOINT_FILE, INT8_FILE, TAGGER_FILE
from histonote.runtime import Progress, best_device, silent

log = logging.getLogger(__name__)

CHECKPOINT_S = 300
_POOL_NOTES, _LENDING_NOTES = 256, 5000
_AUGMENTED_SHARE = 0.6
_WARM_UP = 0.06
_HEAD_RATE = 20
"""The head is not pretrained, so its learning rate is this many times higher. So is the layout's
above frozen layers. Added to the far smaller word embeddings, it would drown them out."""

_Batch = list[tuple[Window, NDArray[np.int64]]]


class _Step(NamedTuple):
    pool: int
    number: int
    batch: _Batch
    share: float
    """Of all the epochs, after this step."""


def fit(
    start: StoredTagger, examples: Sequence[Example], checkpoint: Path, progress: Progress
) -> None:
    """Train `start.model` from where `start.run` stands. Both change in place."""
    model, run = start.model.to(best_device()).train(), start.run
    recipe, optimiser = model.recipe, _optimiser(start)
    saved_at, tenths, losses = time.monotonic(), 0, []
    for step in _steps(model, examples, run.pool, run.batch):
        run.pool, run.batch, run.steps = step.pool, step.number + 1, run.steps + 1
        share = max(step.share, run.steps / (recipe.max_steps or math.inf))
        midway = share * (1 - 0.5 / run.steps)
        rate = recipe.learning_rate * min(midway / _WARM_UP, (1 - midway) / (1 - _WARM_UP))
        torch.manual_seed(recipe.seed * 2**31 + run.steps)  # for dropout
        loss = _learn(model, optimiser, step.batch, rate)
        if not math.isfinite(loss):
            raise InputError("tagger train", "the loss diverged", "lower --learning-rate")
        run.loss += (loss - run.loss) / min(run.steps, 20)
        progress("steps", run.steps, math.ceil(run.steps / share - 1e-6))
        losses.append(loss)
        if tenths < (tenths := int(10 * share)):
            # In the first epoch no batch has been seen before, so this is a validation loss.
            log.info("%d%% trained, loss %.4f", 100 * share, statistics.fmean(losses))
            losses.clear()
        if share >= 1:
            break
        if time.monotonic() - saved_at >= CHECKPOINT_S:
            save(checkpoint, StoredTagger(model, run, _state(optimiser)))
            saved_at = time.monotonic()


def _steps(model: TocBert, examples: Sequence[Example], pool: int, skip: int) -> Iterator[_Step]:
    recipe, per_epoch = model.recipe, math.ceil(len(examples) / _POOL_NOTES)
    pools = recipe.epochs * per_epoch
    writer = Writer(examples[:_LENDING_NOTES]) if recipe.relay else None
    for epoch in range(pool // per_epoch, recipe.epochs):
        order = random.Random(f"{recipe.seed} epoch {epoch}").sample(examples, len(examples))
        for number in range(max(pool, epoch * per_epoch), (epoch + 1) * per_epoch):
            rng = random.Random(f"{recipe.seed} pool {number}")
            notes = order[number % per_epoch :: per_epoch]
            if writer:
                notes = _varied(notes, writer, recipe, rng)
            batches = _batches(model, notes, rng)
            for index, batch in itertools.islice(enumerate(batches), skip, None):
                yield _Step(number, index, batch, (number + (index + 1) / len(batches)) / pools)
            skip = 0


def _varied(
    examples: Sequence[Example], writer: Writer, recipe: TaggerRecipe, rng: random.Random
) -> list[Example]:
    """The notes, most of them in other layouts, and then made-up ones."""
    notes = [augment(each, rng) if rng.random() < _AUGMENTED_SHARE else each for each in examples]
    wanted = recipe.made_up * sum(len(each.text) for each in notes)
    while wanted > 0:
        notes.append(writer(rng)._replace(masked=recipe.subtitles != "rules"))
        wanted -= len(notes[-1].text)
    return notes


def _batches(model: TocBert, examples: Sequence[Example], rng: random.Random) -> list[_Batch]:
    recipe, labelled = model.recipe, []
    for note in examples:
        pieces = cut(note.text, model.tokenizer)
        labels = project(pieces, note.headings, recipe.tags, note.masked)
        places = windows(pieces, model.window_size, recipe.window_words)
        labelled += [(Window(pieces, place), labels[place]) for place in places]
    labelled = _packed(labelled, model.window_size)
    rng.shuffle(labelled)
    size = recipe.batch_size
    return [labelled[start : start + size] for start in range(0, len(labelled), size)]


def _packed(labelled: _Batch, size: int) -> _Batch:
    """Join short windows, longest with shortest, so that little work is spent on padding."""
    waiting, packed = deque(sorted(labelled, key=lambda each: each[0].length)), []
    while waiting:
        group = [waiting.pop()]
        while waiting and sum(each[0].length for each in (*group, waiting[0])) <= size:
            group.append(waiting.popleft())
        ids = np.concatenate([w.pieces.ids[w.place] for w, _ in group])
        layout = np.concatenate([w.pieces.layout[w.place] for w, _ in group])
        window = Window(group[0][0].pieces._replace(ids=ids, layout=layout), slice(0, len(ids)))
        packed.append((window, np.concatenate([labels for _, labels in group])))
    return packed


def _learn(model: TocBert, optimiser: torch.optim.AdamW, batch: _Batch, rate: float) -> float:
    """One step. The batch passes through in groups, so that its size does not cost memory."""
    known = max(1, sum(int((labels != IGNORED).sum()) for _, labels in batch))
    total = 0.0
    for group in model.groups([window for window, _ in batch]):
        logits = model([batch[number][0] for number in group])
        labels = torch.from_numpy(np.concatenate([batch[number][1] for number in group]))
        loss = torch.nn.functional.cross_entropy(logits, labels.to(model.device), reduction="sum")
        torch.autograd.backward(loss / known)
        total += loss.item() / known
    torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    body, head = optimiser.param_groups
    body["lr"], head["lr"] = rate, rate * _HEAD_RATE
    optimiser.step()
    optimiser.zero_grad()
    return total


def _optimiser(start: StoredTagger) -> torch.optim.AdamW:
    named = [(name, each) for name, each in start.model.named_parameters() if each.requires_grad]
    new = ("head.", "layout.") if start.model.frozen else "head."
    groups = [
        {"params": [each for name, each in named if name.startswith(new) == head]}
        for head in (False, True)
    ]
    optimiser = torch.optim.AdamW(groups, fused=True)
    state = optimiser.state_dict()
    for key, tensor in start.optimiser.items():
        number, name = key.split(".")
        state["state"].setdefault(int(number), {})[name] = tensor
    optimiser.load_state_dict(state)
    return optimiser


def _state(optimiser: torch.optim.AdamW) -> dict[str, torch.Tensor]:
    return {
        f"{number}.{name}": tensor
        for number, state in optimiser.state_dict()["state"].items()
        for name, tensor in state.items()
    }


@dataclass(frozen=True)
class TaggerTrainResult:
    """What `train_tagger` learned from, and how far it came."""

    folder: Path
    notes: int
    labelled_by_rules: int
    """The other notes had headings of their own."""
    titles: int
    subtitles: int
    test_rows: int
    """These were left out."""
    steps: int
    loss: float
    """Cross-entropy of a piece, over about the last 20 steps."""
    failures: tuple[InputError, ...]
    """The files and rows that could not be read."""


def train_tagger(
    inputs: NoteInputs,
    output: PathLike,
    *,
    preset: str = "default",
    encoder: PathLike | None = None,
    lowercase: bool | None = None,
    layers: int | None = None,
    frozen_layers: int | None = None,
    layout: bool | None = None,
    relay: bool | None = None,
    subtitles: str | None = None,
    window_tokens: int | None = None,
    batch_size: int | None = None,
    epochs: int | None = None,
    max_steps: int | None = None,
    max_notes: int | None = None,
    learning_rate: float | None = None,
    seed: int = 0,
    vocabulary: PathLike | None = None,
    curation: PathLike | None = None,
    id_column: str = "id",
    text_column: str = "text",
    progress: Progress = silent,
) -> TaggerTrainResult:
    """Fine-tune an encoder to find headings. The same call resumes a run that was cut short.

    A row's `headings` are its labels, and the rules label the other notes. Rows whose `split` is
    `test` are left out. An option that is None is the preset's; see `sections` for the last four.

    Args:
        output: A folder, which `sections` then takes as its `detector`.
        preset: "default", or "paper" for TocBERT as published.
        encoder: A Hugging Face name or folder.
        layers: Use only this many of the encoder's layers, from the bottom.
        frozen_layers: Leave the embeddings and this many layers as pretrained.
        lowercase: Whether to lower-case the text. By default not, if the vocabulary has capitals.
        layout: Show the encoder line breaks, indentation and letter case.
        relay: Also train on the notes rewritten in other layouts, and on made-up notes.
        subtitles: For a file whose `headings` are all titles: "rules" adds the subtitles that the
            rules find, "mask" learns nothing from those words, and "none" says there are none.
        window_tokens: The most tokens that the encoder sees at once.
        max_steps: End after this many batches, if the epochs have not ended before.
        max_notes: Draw this many notes from a larger corpus.

    Returns:
        The tagger's folder, what it was trained on, and its last loss.

    >>> train_tagger("notes.csv", "tagger", encoder="bert/", max_steps=2).steps
    2
    """
    check_choice("preset", preset, PRESETS)
    given = {
        "encoder": None if encoder is None else os.fspath(encoder),
        "lowercase": lowercase,
        "layers": layers,
        "frozen_layers": frozen_layers,
        "layout": layout,
        "relay": relay,
        "subtitles": subtitles,
        "window_tokens": window_tokens,
        "batch_size": batch_size,
        "epochs": epochs,
        "max_steps": max_steps,
        "max_notes": max_notes,
        "learning_rate": learning_rate,
        "seed": seed,
    }
    changes = {name: value for name, value in given.items() if value is not None}
    recipe = checked_settings(TaggerRecipe, dict(PRESETS[preset]) | changes, "tagger train")
    rules, folder, failures = load_detector("rules", vocabulary, curation), Path(output), Failures()
    inputs = as_sources(inputs)
    prepare_folder(folder)
    columns = id_column, text_column
    sample = corpus.draw_notes(inputs, columns, recipe.max_notes, seed, failures, progress)
    examples = []
    for note, titles_only in sample.notes:
        examples.append(corpus.labelled(note, titles_only, rules, recipe.subtitles))
        progress("labels", len(examples), len(sample.notes))
    levels = Counter(each.level for example in examples for each in example.headings)
    if not levels:
        source = ", ".join(map(table_name, inputs[:3]))
        cause = "no note outside the test split has a heading to learn from"
        raise InputError(source, cause, "give other notes, or give their rows `headings`")
    with as_private_as(inputs):  # a fine-tuned encoder may retain text of its notes
        run = _train(recipe, examples, folder, progress)
    return TaggerTrainResult(
        folder,
        notes=len(examples),
        labelled_by_rules=sum(note.headings is None for note, _ in sample.notes),
        titles=levels[TITLE],
        subtitles=levels[SUBTITLE],
        test_rows=sample.test_rows,
        steps=run.steps,
        loss=run.loss,
        failures=tuple(failures),
    )


def _train(
    recipe: TaggerRecipe, examples: Sequence[Example], folder: Path, progress: Progress
) -> TrainingState:
    checkpoint, digest = folder / CHECKPOINT_FILE, hashlib.sha256()
    for example in examples:
        digest.update(ascii(example).encode())
    with torch.random.fork_rng(range(torch.cuda.device_count())):  # spares the caller's state
        torch.manual_seed(recipe.seed)
        if checkpoint.exists():
            start = _resume(checkpoint, recipe, digest.hexdigest())
        else:
            start = StoredTagger(
                load_pretrained(recipe), TrainingState(corpus=digest.hexdigest()), {}
            )
        try:
            fit(start, examples, checkpoint, progress)
        except torch.OutOfMemoryError as error:
            remedy = "lower --batch-size or --window-tokens"
            raise InputError("tagger train", "the GPU's memory is too small", remedy) from error
    bert.save(folder / TAGGER_FILE, start._replace(optimiser={}))
    checkpoint.unlink(missing_ok=True)
    try:
        bert.save_int8(folder / INT8_FILE, start, [each.text for each in examples[:8]])
    except (RuntimeError, AttributeError):  # not every kind of encoder can be exported
        log.warning("This encoder has no int8 form, so the tagger will run in torch, more slowly.")
    return start.run


def _resume(checkpoint: Path, recipe: TaggerRecipe, digest: str) -> StoredTagger:
    stored = bert.read(checkpoint)
    # A preset's size and rate may have changed since the run began. The run keeps its own.
    preset = PRESETS["default"]
    tuning = {"layers", "frozen_layers", "dropout", "made_up", "learning_rate"}
    changed = [
        name
        for name, value in recipe
        if value != getattr(stored.model.recipe, name)
        and not (name in tuning and value == getattr(preset, name))
    ]
    if changed or stored.run.corpus != digest:
        cause = f"belongs to a run with other {', '.join(changed) or 'notes or labels'}"
        raise InputError(checkpoint, cause, "repeat that run's command, or delete this file")
    log.info("Resuming after step %d.", stored.run.steps)
    return stored
