"""`evaluate`: join predictions to a cohort and score them."""

import logging
from collections.abc import Collection, Sequence
from pathlib import Path

from histonote.cohort import Case, Cohort
from histonote.errors import Failures, InputError
from histonote.evaluation.baselines import trivial_predictors
from histonote.evaluation.details import by_group, worst_mistakes
from histonote.evaluation.figures import draw_patients, measure
from histonote.evaluation.findings import no_negatives
from histonote.evaluation.provenance import (
    OUT_OF_FOLD_FILE,
    Provenance,
    check_exposure,
    read_provenance,
)
from histonote.evaluation.report import write_report
from histonote.evaluation.results import EvaluateResult
from histonote.evaluation.selection import read_selected
from histonote.evaluation.truth import Predictor, Truth
from histonote.files import PathLike
from histonote.label_tables import split_name
from histonote.prediction import PREDICTIONS_FILE, read_predictions, read_ranks_only
from histonote.scheme import Scheme, load_scheme

log = logging.getLogger(__name__)


def evaluate(
    predictions: PathLike,
    cohort: PathLike,
    output: PathLike | None = None,
    *,
    split: str | None = None,
    model: PathLike | None = None,
    from_reports: bool = False,
    scheme: PathLike | None = None,
    labels: str | Sequence[str] | None = None,
) -> EvaluateResult:
    """Score predictions against a cohort's known labels, beside predictors that see no slide.

    Args:
        predictions: A `predictions.csv` or the folder that holds it; or a model's folder, for its
            out-of-fold predictions.
        cohort: The table of true labels.
        output: An `.html` or `.json` file, or a folder for `evaluation.html` and `evaluation.json`.
        split: The rows to score, or "all". By default the `test` rows if any of them has a
            prediction, and otherwise all.
        model: The model's folder, which tells who was trained on. By default the
            `predictions.json` beside the predictions does.
        from_reports: The labels were read from reports: call the figures agreement with them.
        scheme: A TOML file of labels. By default the model's, or else the lung scheme.
        labels: Only these labels or tasks.
    """
    failures, path = Failures(), _table_in(Path(predictions))
    provenance = read_provenance(path, None if model is None else Path(model))
    table, loaded_scheme = read_selected(
        Path(cohort), _scheme(scheme, provenance), labels, failures
    )
    predicted = {each.slide_id: each for each in read_predictions(path, table.labels, failures)}
    if not predicted:
        raise InputError(path, "holds no usable prediction", "run predict again")
    table = table.named_as({*predicted, *(provenance.trained_slides or ())})
    names = [name for name in table.labels if name in next(iter(predicted.values())).probabilities]

    tested = any(case.split == "test" and case.slide_id in predicted for case in table.cases)
    split = split_name(split) if split else "test" if tested else "all"
    cases, missing, unlabelled = _select(table, split, names, predicted.keys(), path)
    scored = [predicted[case.slide_id] for case in cases]
    truth = Truth.of(cases, names, loaded_scheme)
    predictor, trivial = Predictor.of(scored, truth), trivial_predictors(truth, cases)
    patients = int(truth.units.max()) + 1
    draws = draw_patients(patients)

    exposed = [case for case in cases if not predicted[case.slide_id].out_of_fold]
    trained_on, warnings = check_exposure(exposed, table, provenance)
    for warning in warnings:
        log.warning("%s", warning)
    uncalibrated = read_ranks_only(path)
    ranks_only = tuple(name for name in names if name in uncalibrated)
    result = EvaluateResult(
        split=split,
        slides=len(cases),
        patients=patients,
        figures=measure(truth, predictor, draws),
        baselines={name: measure(truth, each) for name, each in trivial.items()},
        sites=by_group([case.site for case in cases], truth, predictor, trivial, draws),
        sources=by_group([case.source for case in cases], truth, predictor, trivial, draws),
        mistakes=worst_mistakes(cases, scored, truth, predictor, ranks_only),
        ranks_only=ranks_only,
        from_reports=from_reports,
        out_of_fold=len(cases) - len(exposed),
        trained_on=tuple(trained_on),
        without_prediction=missing,
        without_labels=unlabelled,
        not_in_cohort=tuple(sorted(predicted.keys() - {case.slide_id for case in table.cases})),
        warnings=tuple(warnings),
        caveats=tuple(finding.message for finding in no_negatives(truth)),
        failures=tuple(failures),
        _truth=truth,
        _predictors={"model": predictor, **trivial},
    )
    if output is not None:
        write_report(result, Path(output))
    return result


def _table_in(path: Path) -> Path:
    if not path.is_dir():
        return path
    for name in (PREDICTIONS_FILE, OUT_OF_FOLD_FILE):
        if (path / name).exists():
            return path / name
    raise InputError(path, f"has no {PREDICTIONS_FILE}", "give the folder that predict wrote")


def _scheme(source: PathLike | None, provenance: Provenance) -> Scheme:
    """A model's copy has no terms, so an equal scheme that has them is preferred."""
    loaded, stored = load_scheme(source), provenance.scheme
    return stored if source is None and stored and stored != loaded else loaded


def _select(
    cohort: Cohort, split: str, names: Sequence[str], predicted: Collection[str], path: Path
) -> tuple[list[Case], tuple[str, ...], tuple[str, ...]]:
    """The cases to score, the labelled slides without a prediction, and the reverse."""
    chosen = [case for case in cohort.cases if split in ("all", case.split)]
    labelled = {case.slide_id: case for case in chosen if case.labels.keys() & names}
    cases = [labelled[slide] for slide in sorted(labelled) if slide in predicted]
    if not cases:
        cause = f"none of its slides has a known label in {cohort.path} (rows: {split})"
        raise InputError(path, cause, "check that slide ids and --split match that table")
    missing = sorted(slide for slide in labelled if slide not in predicted)
    if missing and path.name != OUT_OF_FOLD_FILE:  # which never has the test patients
        message = "%s: %d of %d labelled slides, such as %s, have no prediction and are not scored."
        log.warning(message, path, len(missing), len(labelled), missing[0])
    unlabelled = {case.slide_id for case in chosen if case.slide_id in predicted} - labelled.keys()
    return cases, tuple(missing), tuple(sorted(unlabelled))
