"""`train`: a cohort table and a folder of bags become a model folder."""

import dataclasses
import functools
import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from histonote.cohort import Cohort, SlideRecord
from histonote.errors import Failures, InputError
from histonote.evaluation.figures import Figures, measure
from histonote.evaluation.findings import examine
from histonote.evaluation.provenance import OUT_OF_FOLD_FILE, RECORD_FILE
from histonote.evaluation.truth import Predictor, Truth, read_selected
from histonote.io.bags import Origin, bags_in
from histonote.io.storage import PathLike, prepare_folder
from histonote.io.tables import TableLike
from histonote.models import ensemble
from histonote.models.data import (
    Example,
    assign_folds,
    find_examples,
    group_column,
    groups,
    learnable_cases,
    one_fold,
    validation_slides,
)
from histonote.models.folder import Record, write_folder, write_json
from histonote.models.hierarchy import Hierarchy, Targets, make_targets
from histonote.models.model import EnsembleModel, Model, PaperModel
from histonote.models.paper import training as paper
from histonote.models.settings import (
    EnsembleRecipe,
    PaperRecipe,
    Settings,
    TrainOptions,
    make_recipe,
)
from histonote.predictions import Prediction, write_predictions
from histonote.runtime import Progress, silent
from histonote.scheme import Scheme, load_scheme

log = logging.getLogger(__name__)

MAX_COMMUNICATOR_WIDTH = 8192
"""Its weights grow with the square of the width: here 1 GiB, and five times that in training."""
_ONE_CLASS = "%s: only one class to train on for %s, so those scores mean nothing."


@dataclass(frozen=True)
class Job:
    cohort: Cohort
    scheme: Scheme
    examples: Sequence[Example]
    origin: Origin
    group_by: str | None
    folder: Path
    progress: Progress

    @property
    def cases(self) -> list[SlideRecord]:
        return [example.case for example in self.examples]


@dataclass(frozen=True)
class Outcome:
    model: Model
    held_out: Sequence[Prediction]
    """Of slides that set no weights of what predicted them: out of fold, or for validation."""
    details: dict[str, Any]
    folds: dict[str, int] = dataclasses.field(default_factory=dict)


def train_ensemble(job: Job, recipe: EnsembleRecipe) -> Outcome:
    cases = job.cases
    numbers = groups(cases, job.group_by, job.cohort.path)
    folds = assign_folds(cases, numbers, job.cohort.labels, recipe.folds, recipe.seed)
    recipe = recipe.model_copy(update={"folds": len(set(folds.values()))})
    labels = _known_labels(job.cohort, cases)
    targets = make_targets(cases, Hierarchy(job.scheme, labels))
    _warn_of_weak_labels(job, labels, targets, list(folds.values()))
    fit = ensemble.fit(recipe, job.examples, [*folds.values()], targets, job.folder, job.progress)
    settings = Settings(
        scheme=job.scheme,
        labels=labels,
        thresholds=dict(zip(labels, fit.thresholds, strict=False)),
        ranks_only=tuple(n for o, n in enumerate(labels) if not targets.trusted[:, o].any()),
        calibration=fit.calibration,
        origin=job.origin,
        recipe=recipe,
    )
    model = EnsembleModel(settings, fit.members)
    predictions = [
        model.conclude(case.slide_id, scores[None], distance, out_of_fold=True)
        for case, scores, distance in zip(cases, fit.scores, fit.distances, strict=True)
    ]
    blends = [
        {"labels": [labels[column] for column in family], **blend._asdict()}
        for family, blend in zip(targets.families, fit.blends, strict=True)
        if family[0] < len(labels)
    ]
    return Outcome(model, predictions, {"losses": fit.losses, "blends": blends}, folds)


def _warn_of_weak_labels(
    job: Job, labels: Sequence[str], targets: Targets, folds: Sequence[int]
) -> None:
    varied, path = targets.varied, job.cohort.path
    if constant := [name for column, name in enumerate(labels) if not varied[column]]:
        log.warning(_ONE_CLASS, path, ", ".join(constant))
    seen_by_all = np.all([targets.among(np.not_equal(folds, k)).varied for k in set(folds)], axis=0)
    if lonely := [name for o, name in enumerate(labels) if varied[o] and not seen_by_all[o]]:
        message = (
            "%s: one fold holds a whole class of %s, so its out-of-fold scores and its threshold "
            "mean little; label more patients%s."
        )
        others = f" with another {job.group_by}" if job.group_by else ""
        log.warning(message, path, ", ".join(lonely), others)


def train_paper(job: Job, recipe: PaperRecipe) -> Outcome:
    if recipe.communicator != "identity" and job.origin.width > MAX_COMMUNICATOR_WIDTH:
        cause = f"takes features up to {MAX_COMMUNICATOR_WIDTH:,} wide, not {job.origin.width:,}"
        raise InputError(f"the {recipe.communicator} communicator", cause, "use --preset default")
    held_out = _validation(job, recipe)
    training = [example for example in job.examples if example.case.slide_id not in held_out]
    validation = [example for example in job.examples if example.case.slide_id in held_out]
    cases = [example.case for example in training]
    labels = _known_labels(job.cohort, cases)
    classes = {name: {case.targets([name])[0] for case in cases} - {-1} for name in labels}
    if constant := [name for name in labels if len(classes[name]) == 1]:
        log.warning(_ONE_CLASS, job.cohort.path, ", ".join(constant))
    if not any(each.case.labels.keys() & labels for each in validation):
        cause = "the validation and training patients share no known label"
        raise InputError(job.cohort.path, cause, "label more slides")

    fit = paper.fit(recipe, job.origin.width, labels, training, validation, job.progress)
    settings = Settings(
        scheme=job.scheme,
        labels=labels,
        thresholds=fit.best.thresholds,
        ranks_only=labels,
        origin=job.origin,
        recipe=recipe,
    )
    details = {
        "chosen_epoch": fit.best.number,
        "epochs": [dataclasses.asdict(epoch) for epoch in fit.history],
        "validation_slides": sorted(held_out),
    }
    model = PaperModel(settings, fit.network)
    predictions = [
        model.conclude(example.case.slide_id, probabilities)
        for example, probabilities in zip(validation, fit.probabilities, strict=True)
    ]
    return Outcome(model, predictions, details)


def _validation(job: Job, recipe: PaperRecipe) -> set[str]:
    if job.group_by:
        return one_fold(job.cases, job.group_by, job.cohort, recipe.validation_share, recipe.seed)
    names = job.cohort.labels
    subtypes = set(names) - job.scheme.parents(names).keys()
    return validation_slides(job.cases, subtypes, recipe.validation_share, recipe.seed)


def _known_labels(cohort: Cohort, cases: Sequence[SlideRecord]) -> tuple[str, ...]:
    """The labels known on some training slide. Any other output would be an untrained guess."""
    known = {name for case in cases for name in case.labels}
    if not known.intersection(cohort.labels):
        cause = f"no training slide has a known {' or '.join(cohort.labels)}"
        raise InputError(cohort.path, cause, "label more slides")
    if unseen := [name for name in cohort.labels if name not in known]:
        message = "%s: no training slide has a known %s, so the model leaves that out."
        log.warning(message, cohort.path, " or ".join(unseen))
    return tuple(name for name in cohort.labels if name in known)


_NO_CONCERN = ("repeated_slides", "too_few_test_positives")
"""The audit's findings that do not bear on training."""


@dataclass(frozen=True)
class TrainResult:
    """What `train` made."""

    folder: Path
    labels: tuple[str, ...]
    """Those that the model has learned."""
    ranks_only: tuple[str, ...]
    """The labels whose scores are not calibrated."""
    trained_slides: tuple[str, ...]
    folds: int
    """0 for the paper's presets, which validate on one share of the patients."""
    figures: Figures
    """Out of fold, or on the validation slides; without intervals. These slides also chose the
    thresholds, so the figures of the calls flatter."""
    failures: tuple[InputError, ...]
    """The rows and bags that were left out."""


def train(
    cohort: TableLike,
    features: PathLike,
    output: PathLike,
    *,
    preset: str = "default",
    scheme: PathLike | None = None,
    labels: str | Sequence[str] | None = None,
    group_by: str | None = None,
    aggregator: str | None = None,
    communicator: str | None = None,
    head: str | None = None,
    epochs: int | None = None,
    learning_rate: float | None = None,
    seed: int = 0,
    progress: Progress = silent,
) -> TrainResult:
    """Learn the label columns that `cohort` has, from patients who have no `test` slide.

    Faulty rows and bags are left out and listed in `failures`.

    Args:
        cohort: The table of slides, patients and labels.
        features: The folder of bags, each named after its slide.
        output: The model folder to write.
        preset: "default", an ensemble over folds; or "paper-abmil" or "paper-dsmil".
        scheme: A TOML file of labels; the lung scheme for None.
        labels: Only these labels, or tasks such as "comb-3". A column that the scheme lacks
            becomes a label.
        group_by: A column, such as "site", whose groups stay in one fold, as patients always do.
        aggregator: "abmil" or "dsmil". This and the next two choose one of the paper's networks.
        communicator: "identity", "bahdanau" or "transformer".
        head: "linear", "communicating" or "depthwise".
        epochs: In place of the preset's, like `learning_rate`.
        seed: Sets the folds, the first weights and the order of the bags.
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
    failures, folder = Failures(), Path(output)
    table, loaded_scheme = read_selected(cohort, load_scheme(scheme), labels, failures)
    bags = bags_in(Path(features))
    options = TrainOptions(recipe=recipe, group_by=group_by)
    trained = fit(table, loaded_scheme, bags, options, failures, progress, scratch=folder)
    trained.save(folder)
    settings, record = trained.model.settings, trained.record
    return TrainResult(
        folder,
        settings.labels,
        settings.ranks_only,
        trained_slides=record.trained_slides or (),
        folds=len(set(record.slide_folds.values())),
        figures=trained.figures,
        failures=tuple(failures),
    )


@dataclass(frozen=True)
class Trained:
    """A model that has just been trained, with the record of its training."""

    model: Model
    record: Record
    held_out: Sequence[Prediction]
    figures: Figures

    def save(self, folder: Path) -> None:
        settings = self.model.settings
        companions = {RECORD_FILE: functools.partial(write_json, content=self.record)}
        if self.record.slide_folds:
            companions[OUT_OF_FOLD_FILE] = functools.partial(
                write_predictions,
                predictions=self.held_out,
                labels=settings.labels,
                scheme=settings.scheme,
                out_of_fold=True,
                ranks_only=settings.ranks_only,
            )
        write_folder(folder, settings, self.model.weights(), companions)


def fit(
    cohort: Cohort,
    scheme: Scheme,
    bags: Mapping[str, Sequence[Path]],
    options: TrainOptions,
    failures: Failures,
    progress: Progress = silent,
    *,
    scratch: Path,
) -> Trained:
    """`train` on objects. `scratch` is a folder for a large cohort's sample of tiles."""
    table = _without_silent_rows(cohort.named_as(bags), scheme)
    cases = learnable_cases(table)
    if not cases:
        cause = "has no labelled slide outside the test patients"
        raise InputError(table.path, cause, "label some rows whose split is not test")
    column = group_column(table, options.group_by)
    for finding in examine(table, scheme):
        if finding.kind not in (*_NO_CONCERN, f"predicted_by_{column}"):
            log.warning("%s: %s", table.path, finding)
    features = next(iter(bags.values()))[0].parent
    examples, origin = find_examples(cases, bags, features, failures, progress)
    if len({example.case.patient for example in examples}) < 2:
        cause = "only one patient has labels and a usable bag"
        raise InputError(table.path, cause, "give at least two: one to train and one to validate")
    prepare_folder(scratch)

    job = Job(table, scheme, examples, origin, column, scratch, progress)
    if isinstance(options.recipe, PaperRecipe):
        outcome = train_paper(job, options.recipe)
    else:
        outcome = train_ensemble(job, options.recipe)
    record = Record.of(scheme, job.cases, outcome.folds, column, outcome.details)
    return Trained(outcome.model, record, outcome.held_out, _figures(outcome, job))


def _without_silent_rows(cohort: Cohort, scheme: Scheme) -> Cohort:
    """A row that says nothing of the chosen labels, even by implication, loses its others."""
    cases = tuple(
        case
        if scheme.implied(case.labels).keys() & cohort.labels
        else dataclasses.replace(case, labels={})
        for case in cohort.slides
    )
    return dataclasses.replace(cohort, slides=cases)


def _figures(outcome: Outcome, job: Job) -> Figures:
    labels, predicted = outcome.model.settings.labels, {p.slide_id: p for p in outcome.held_out}
    cases = [c for c in job.cases if c.slide_id in predicted and c.labels.keys() & labels]
    truth = Truth.of(cases, labels, job.scheme)
    return measure(truth, Predictor.of([predicted[case.slide_id] for case in cases], truth))
