"""`tagger train`: notes in, a fine-tuned TocBERT out."""

import hashlib
import logging
import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import torch

from histonote.errors import Failures, InputError, check_choice, checked_settings
from histonote.files import PathLike, Paths, as_paths, prepare_folder
from histonote.progress import Progress, silent
from histonote.text.detection import load_detector
from histonote.text.headings import SUBTITLE, TITLE
from histonote.text.tagger import corpus
from histonote.text.tagger.bert import storage
from histonote.text.tagger.bert.fitting import fit
from histonote.text.tagger.bert.pretrained import load_pretrained
from histonote.text.tagger.bert.storage import Standing, StoredTagger
from histonote.text.tagger.recipes import PRESETS, TaggerRecipe
from histonote.text.tagger.relaying import Example

log = logging.getLogger(__name__)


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
    inputs: Paths,
    output: PathLike,
    *,
    preset: str = "default",
    encoder: PathLike | None = None,
    lowercase: bool | None = None,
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
        lowercase: Whether to lower-case the text. By default not, if the vocabulary has capitals.
        layout: Show the encoder line breaks, indentation and letter case.
        relay: Also learn from the notes re-laid in other styles.
        subtitles: For a file whose `headings` are all titles: "rules" adds the subtitles that the
            rules find, "mask" learns nothing from those words, and "none" says there are none.
        window_tokens: The most tokens that the encoder sees at once.
        max_steps: End after this many batches, if the epochs have not ended before.
        max_notes: Draw this many notes from a larger corpus.
    """
    check_choice("preset", preset, PRESETS)
    given = {
        "encoder": None if encoder is None else os.fspath(encoder),
        "lowercase": lowercase,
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
    prepare_folder(folder)
    columns = id_column, text_column
    sample = corpus.draw_notes(inputs, columns, recipe.max_notes, seed, failures, progress)
    examples = []
    for note, titles_only in sample.notes:
        examples.append(corpus.labelled(note, titles_only, rules, recipe.subtitles))
        progress("labels", len(examples), len(sample.notes))
    levels = Counter(each.level for example in examples for each in example.headings)
    if not levels:
        source = ", ".join(map(str, as_paths(inputs)[:3]))
        cause = "no note outside the test split has a heading to learn from"
        raise InputError(source, cause, "give other notes, or give their rows `headings`")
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
) -> Standing:
    checkpoint, digest = folder / storage.CHECKPOINT_FILE, hashlib.sha256()
    for example in examples:
        digest.update(ascii(example).encode())
    with torch.random.fork_rng(range(torch.cuda.device_count())):  # spares the caller's state
        torch.manual_seed(recipe.seed)
        if checkpoint.exists():
            start = _resume(checkpoint, recipe, digest.hexdigest())
        else:
            start = StoredTagger(load_pretrained(recipe), Standing(corpus=digest.hexdigest()), {})
        try:
            fit(start, examples, checkpoint, progress)
        except torch.OutOfMemoryError as error:
            remedy = "lower --batch-size or --window-tokens"
            raise InputError("tagger train", "the GPU's memory is too small", remedy) from error
    storage.save(folder / storage.TAGGER_FILE, start._replace(optimiser={}))
    checkpoint.unlink(missing_ok=True)
    return start.run


def _resume(checkpoint: Path, recipe: TaggerRecipe, digest: str) -> StoredTagger:
    stored = storage.read(checkpoint)
    changed = [name for name, value in recipe if getattr(stored.model.recipe, name) != value]
    if changed or stored.run.corpus != digest:
        cause = f"belongs to a run with other {', '.join(changed) or 'notes or labels'}"
        raise InputError(checkpoint, cause, "repeat that run's command, or delete this file")
    log.info("Resuming after step %d.", stored.run.steps)
    return stored
