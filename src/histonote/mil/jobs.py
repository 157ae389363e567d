"""The two ways from checked examples to a model: the default ensemble's, and the paper's."""

import dataclasses
import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from histonote.bag import Origin
from histonote.cohort import Case, Cohort
from histonote.errors import InputError
from histonote.mil.ensemble import fitting as ensemble
from histonote.mil.ensemble.targets import Targets, make_targets
from histonote.mil.features import Example
from histonote.mil.hierarchy import Hierarchy
from histonote.mil.model import EnsembleModel, Model, PaperModel
from histonote.mil.paper import fitting as paper
from histonote.mil.recipes import EnsembleRecipe, PaperRecipe
from histonote.mil.settings import Settings
from histonote.mil.splits import assign_folds, groups, one_fold, validation_slides
from histonote.prediction import Prediction
from histonote.progress import Progress
from histonote.scheme import Scheme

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
    def cases(self) -> list[Case]:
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


def _known_labels(cohort: Cohort, cases: Sequence[Case]) -> tuple[str, ...]:
    """The labels known on some training slide. Any other output would be an untrained guess."""
    known = {name for case in cases for name in case.labels}
    if not known.intersection(cohort.labels):
        cause = f"no training slide has a known {' or '.join(cohort.labels)}"
        raise InputError(cohort.path, cause, "label more slides")
    if unseen := [name for name in cohort.labels if name not in known]:
        message = "%s: no training slide has a known %s, so the model leaves that out."
        log.warning(message, cohort.path, " or ".join(unseen))
    return tuple(name for name in cohort.labels if name in known)
