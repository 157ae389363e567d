"""`train`: a cohort table and a folder of bags become a model folder."""

import dataclasses
import json
import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from histonote.cohort import Cohort, read_cohort
from histonote.errors import Failures, InputError
from histonote.files import PathLike, atomic_text, prepare_folder
from histonote.mil.features import Example, find_examples
from histonote.mil.fitting import Epoch, fit
from histonote.mil.model import Model, Settings, save_model
from histonote.mil.recipes import make_recipe
from histonote.mil.splits import learnable_cases, patient, validation_slides
from histonote.progress import Progress, silent
from histonote.scheme import lung_scheme

log = logging.getLogger(__name__)

RECORD_FILE = "training.json"


@dataclass(frozen=True)
class Training:
    folder: Path
    best: Epoch
    history: tuple[Epoch, ...]
    training_slides: tuple[str, ...]
    validation_slides: tuple[str, ...]
    failures: tuple[InputError, ...]


def train(
    cohort: PathLike,
    features: PathLike,
    output: PathLike,
    *,
    preset: str = "default",
    aggregator: str | None = None,
    communicator: str | None = None,
    head: str | None = None,
    epochs: int | None = None,
    learning_rate: float | None = None,
    seed: int = 0,
    progress: Progress = silent,
) -> Training:
    """Learn the label columns that `cohort` has, from patients who have no `test` slide.

    A share of those patients validates: they choose the epoch and the thresholds. Faulty rows and
    bags are left out and listed in `failures`.

    Args:
        cohort: The table of slides, patients and labels.
        features: The folder of `<slide id>.h5` or `.pt` bags.
        output: The model folder to write.
        preset: "default", "paper-abmil" or "paper-dsmil". The next five arguments overrule it.
        aggregator: "abmil" or "dsmil".
        communicator: "identity", "bahdanau" or "transformer".
        head: "linear", "communicating" or "depthwise".
        seed: Sets the validation patients, the first weights and the order of the bags.
    """
    recipe = make_recipe(
        preset,
        aggregator=aggregator,
        communicator=communicator,
        head=head,
        epochs=epochs,
        learning_rate=learning_rate,
        seed=seed,
    )
    failures, scheme, folder = Failures(), lung_scheme(), Path(output)
    table = read_cohort(Path(cohort), scheme, failures)
    cases = learnable_cases(table)
    if not cases:
        cause = "has no labelled slide outside the test patients"
        raise InputError(table.path, cause, "label some rows whose split is not test")
    examples, space = find_examples(cases, Path(features), failures, progress)
    if len({patient(example.case) for example in examples}) < 2:
        cause = "only one patient has labels and a usable bag"
        raise InputError(table.path, cause, "give at least two: one to train and one to validate")
    prepare_folder(folder)

    subtypes = set(table.labels) - scheme.parents(table.labels).keys()
    usable = [example.case for example in examples]
    held_out = validation_slides(usable, subtypes, recipe.validation_share, seed)
    training = [example for example in examples if example.case.slide_id not in held_out]
    validation = [example for example in examples if example.case.slide_id in held_out]
    labels = _learnable_labels(table, training, validation)

    result = fit(recipe, space.width, labels, training, validation, progress)
    settings = Settings(
        scheme=scheme,
        labels=labels,
        thresholds=result.best.thresholds,
        width=space.width,
        extraction=space.extraction,
        recipe=recipe,
    )
    save_model(Model(settings, result.network), folder)
    summary = Training(
        folder,
        result.best,
        result.history,
        training_slides=tuple(example.case.slide_id for example in training),
        validation_slides=tuple(example.case.slide_id for example in validation),
        failures=tuple(failures),
    )
    _write_record(summary)
    return summary


def _learnable_labels(
    cohort: Cohort, training: Sequence[Example], validation: Sequence[Example]
) -> tuple[str, ...]:
    """The labels known on some training slide. Any other output would be an untrained guess."""
    seen = {
        name: {each.case.labels[name].target for each in training if name in each.case.labels}
        for name in cohort.labels
    }
    if unseen := [name for name, targets in seen.items() if not targets]:
        message = "%s: no training slide has a known %s, so the model leaves that out."
        log.warning(message, cohort.path, " or ".join(unseen))
    if constant := [name for name, targets in seen.items() if len(targets) == 1]:
        message = "%s: only one class to train on for %s, so those scores mean nothing."
        log.warning(message, cohort.path, ", ".join(constant))
    labels = tuple(name for name, targets in seen.items() if targets)
    if not any(each.case.labels.keys() & labels for each in validation):
        cause = "the validation and training patients share no known label"
        raise InputError(cohort.path, cause, "label more slides")
    return labels


def _write_record(training: Training) -> None:
    record = {
        "chosen_epoch": training.best.number,
        "epochs": [dataclasses.asdict(epoch) for epoch in training.history],
        "training_slides": training.training_slides,
        "validation_slides": training.validation_slides,
    }
    with atomic_text(training.folder / RECORD_FILE) as file:
        file.write(json.dumps(record, indent=2) + "\n")
