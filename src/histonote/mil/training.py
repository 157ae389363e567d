"""`train`: a cohort table and a folder of bags become a model folder."""

import dataclasses
import functools
import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from histonote.bag import bags_in
from histonote.cohort import Cohort
from histonote.errors import Failures, InputError
from histonote.evaluation.figures import Figures, measure
from histonote.evaluation.findings import examine
from histonote.evaluation.provenance import OUT_OF_FOLD_FILE, RECORD_FILE
from histonote.evaluation.selection import read_selected
from histonote.evaluation.truth import Predictor, Truth
from histonote.files import PathLike, prepare_folder
from histonote.mil.features import find_examples
from histonote.mil.folder import write_folder, write_json
from histonote.mil.jobs import Job, Outcome, train_ensemble, train_paper
from histonote.mil.recipes import PaperRecipe, make_recipe
from histonote.mil.record import Record
from histonote.mil.splits import group_column, learnable_cases
from histonote.prediction import write_predictions
from histonote.progress import Progress, silent
from histonote.scheme import Scheme, load_scheme

log = logging.getLogger(__name__)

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
    cohort: PathLike,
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
    table, loaded_scheme = read_selected(Path(cohort), load_scheme(scheme), labels, failures)
    bags = bags_in(Path(features))
    table = _without_silent_rows(table.named_as(bags), loaded_scheme)
    cases = learnable_cases(table)
    if not cases:
        cause = "has no labelled slide outside the test patients"
        raise InputError(table.path, cause, "label some rows whose split is not test")
    column = group_column(table, group_by)
    for finding in examine(table, loaded_scheme):
        if finding.kind not in (*_NO_CONCERN, f"predicted_by_{column}"):
            log.warning("%s: %s", table.path, finding)
    examples, origin = find_examples(cases, bags, Path(features), failures, progress)
    if len({example.case.patient for example in examples}) < 2:
        cause = "only one patient has labels and a usable bag"
        raise InputError(table.path, cause, "give at least two: one to train and one to validate")
    prepare_folder(folder)

    job = Job(table, loaded_scheme, examples, origin, column, folder, progress)
    if isinstance(recipe, PaperRecipe):
        outcome = train_paper(job, recipe)
    else:
        outcome = train_ensemble(job, recipe)
    _save(outcome, job)
    settings = outcome.model.settings
    return TrainResult(
        folder,
        settings.labels,
        settings.ranks_only,
        trained_slides=tuple(case.slide_id for case in job.cases),
        folds=len(set(outcome.folds.values())),
        figures=_figures(outcome, job),
        failures=tuple(failures),
    )


def _without_silent_rows(cohort: Cohort, scheme: Scheme) -> Cohort:
    """A row that says nothing of the chosen labels, even by implication, loses its others."""
    cases = tuple(
        case
        if scheme.implied(case.labels).keys() & cohort.labels
        else dataclasses.replace(case, labels={})
        for case in cohort.cases
    )
    return dataclasses.replace(cohort, cases=cases)


def _figures(outcome: Outcome, job: Job) -> Figures:
    labels, predicted = outcome.model.settings.labels, {p.slide_id: p for p in outcome.held_out}
    cases = [c for c in job.cases if c.slide_id in predicted and c.labels.keys() & labels]
    truth = Truth.of(cases, labels, job.scheme)
    return measure(truth, Predictor.of([predicted[case.slide_id] for case in cases], truth))


def _save(outcome: Outcome, job: Job) -> None:
    settings = outcome.model.settings
    record = Record.of(job.scheme, job.cases, outcome.folds, job.group_by, outcome.details)
    companions = {RECORD_FILE: functools.partial(write_json, content=record)}
    if outcome.folds:
        companions[OUT_OF_FOLD_FILE] = functools.partial(
            write_predictions,
            predictions=outcome.held_out,
            labels=settings.labels,
            scheme=settings.scheme,
            out_of_fold=True,
            ranks_only=settings.ranks_only,
        )
    write_folder(job.folder, settings, outcome.model.weights(), companions)
