"""`train`: a cohort table and a folder of bags become a model folder."""

import dataclasses
import functools
import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from histonote.cohort import Cohort, read_cohort
from histonote.errors import Failures, InputError
from histonote.evaluation.findings import examine
from histonote.evaluation.metrics import Scores
from histonote.files import PathLike, prepare_folder
from histonote.mil.features import find_examples
from histonote.mil.folder import OUT_OF_FOLD_FILE, RECORD_FILE, write_folder, write_json
from histonote.mil.jobs import Job, Outcome, train_ensemble, train_paper
from histonote.mil.recipes import PaperRecipe, make_recipe
from histonote.mil.record import Record
from histonote.mil.splits import group_column, learnable_cases
from histonote.prediction import write_predictions
from histonote.progress import Progress, silent
from histonote.scheme import Scheme, load_scheme

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Training:
    folder: Path
    labels: tuple[str, ...]
    ranks_only: tuple[str, ...]
    """The labels whose scores are not calibrated."""
    trained_slides: tuple[str, ...]
    folds: int
    """0 for the paper's presets, which validate on one share of the patients."""
    scores: Scores
    """On the validation slides, or out of fold; there, a child's AUC is within its parent."""
    failures: tuple[InputError, ...]


def train(
    cohort: PathLike,
    features: PathLike,
    output: PathLike,
    *,
    preset: str = "default",
    scheme: PathLike | None = None,
    labels: Sequence[str] | None = None,
    group_by: str | None = None,
    aggregator: str | None = None,
    communicator: str | None = None,
    head: str | None = None,
    epochs: int | None = None,
    learning_rate: float | None = None,
    seed: int = 0,
    progress: Progress = silent,
) -> Training:
    """Learn the label columns that `cohort` has, from patients who have no `test` slide.

    Faulty rows and bags are left out and listed in `failures`.

    Args:
        cohort: The table of slides, patients and labels.
        features: The folder of bags, each named after its slide.
        output: The model folder to write.
        preset: "default", an ensemble over folds; or "paper-abmil" or "paper-dsmil".
        scheme: A TOML file of labels; the lung scheme for None.
        labels: Only these labels, or tasks such as "comb-3".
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
    failures, definitions, folder = Failures(), load_scheme(scheme), Path(output)
    table = _only(read_cohort(Path(cohort), definitions, failures), definitions, labels)
    cases = learnable_cases(table)
    if not cases:
        cause = "has no labelled slide outside the test patients"
        raise InputError(table.path, cause, "label some rows whose split is not test")
    column = group_column(table, group_by)
    for finding in examine(table, definitions):
        if finding.bears_on_training and finding.kind != f"predicted_by_{column}":
            log.warning("%s: %s", table.path, finding)
    examples, origin = find_examples(cases, Path(features), failures, progress)
    if len({example.case.patient for example in examples}) < 2:
        cause = "only one patient has labels and a usable bag"
        raise InputError(table.path, cause, "give at least two: one to train and one to validate")
    prepare_folder(folder)

    job = Job(table, definitions, examples, origin, column, folder, progress)
    if isinstance(recipe, PaperRecipe):
        outcome = train_paper(job, recipe)
    else:
        outcome = train_ensemble(job, recipe)
    _save(outcome, job)
    settings = outcome.model.settings
    return Training(
        folder,
        settings.labels,
        settings.ranks_only,
        trained_slides=tuple(case.slide_id for case in job.cases),
        folds=len(set(outcome.folds.values())),
        scores=outcome.scores,
        failures=tuple(failures),
    )


def _only(cohort: Cohort, scheme: Scheme, labels: Sequence[str] | None) -> Cohort:
    """The cohort with the chosen columns. A row that says nothing of them loses its labels."""
    wanted = scheme.choose(labels)
    names = tuple(name for name in cohort.labels if name in wanted)
    if not names:
        cause = f"has no column for any of {', '.join(wanted)}"
        raise InputError(cohort.path, cause, f"choose labels among {', '.join(cohort.labels)}")
    if labels and (absent := [name for name in wanted if name not in names]):
        log.warning("%s: no column for %s, so that is not learned.", cohort.path, ", ".join(absent))
    cases = tuple(
        case if scheme.implied(case.labels).keys() & names else dataclasses.replace(case, labels={})
        for case in cohort.cases
    )
    return dataclasses.replace(cohort, labels=names, cases=cases)


def _save(outcome: Outcome, job: Job) -> None:
    settings = outcome.model.settings
    record = Record.of(job.cases, outcome.folds, job.group_by, outcome.details)
    companions = {RECORD_FILE: functools.partial(write_json, content=record)}
    if outcome.out_of_fold:
        companions[OUT_OF_FOLD_FILE] = functools.partial(
            write_predictions,
            predictions=outcome.out_of_fold,
            labels=settings.labels,
            scheme=settings.scheme,
            out_of_fold=True,
            ranks_only=settings.ranks_only,
        )
    write_folder(job.folder, settings, outcome.model.weights(), companions)
