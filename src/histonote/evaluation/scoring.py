"""`evaluate`: join predictions to a cohort and score them."""

import logging
from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np

from histonote.cohort import Case, Cohort, read_cohort, split_name
from histonote.errors import Failures, InputError
from histonote.evaluation.auditing import chosen_labels
from histonote.evaluation.baselines import trivial_predictors
from histonote.evaluation.details import by_group, worst_mistakes
from histonote.evaluation.exposure import check_exposure, read_exposure
from histonote.evaluation.figures import draw_patients, measure
from histonote.evaluation.findings import no_negatives
from histonote.evaluation.metrics import score
from histonote.evaluation.report import write_report
from histonote.evaluation.results import Evaluation
from histonote.evaluation.truth import Predictor, Truth
from histonote.files import PathLike
from histonote.prediction import PREDICTIONS_FILE, Prediction, read_predictions, read_ranks_only
from histonote.scheme import load_scheme

log = logging.getLogger(__name__)


def evaluate(
    predictions: PathLike,
    cohort: PathLike,
    *,
    output: PathLike | None = None,
    split: str | None = None,
    model: PathLike | None = None,
    from_reports: bool = False,
    scheme: PathLike | None = None,
    labels: Sequence[str] | None = None,
) -> Evaluation:
    """Score predictions against a cohort's known labels, beside predictors that see no slide.

    Args:
        predictions: A `predictions.csv`, or the folder that holds it.
        cohort: The table of true labels.
        output: An `.html` or `.json` file, or a folder for `evaluation.html` and `evaluation.json`.
        split: The rows to score, or "all". By default the `test` rows if any of them has a
            prediction, and otherwise all.
        model: The model's folder, which tells who was trained on. By default the
            `predictions.json` beside the predictions does.
        from_reports: The labels were read from reports: call the figures agreement with them.
        scheme: A TOML file of labels; the lung scheme by default.
        labels: Only these labels or tasks.
    """
    failures, hierarchy = Failures(), load_scheme(scheme)
    table = read_cohort(Path(cohort), hierarchy, failures)
    path = Path(predictions)
    path = path / PREDICTIONS_FILE if path.is_dir() else path
    wanted = chosen_labels(table, hierarchy, labels)
    predicted = {each.slide_id: each for each in read_predictions(path, wanted, failures)}
    if not predicted:
        raise InputError(path, "holds no usable prediction", "run predict again")
    names = [name for name in wanted if name in next(iter(predicted.values())).probabilities]
    exposure = read_exposure(path, None if model is None else Path(model))

    tested = any(case.split == "test" and case.slide_id in predicted for case in table.cases)
    split = split_name(split) if split else "test" if tested else "all"
    cases, missing, unlabelled = _select(table, split, names, predicted.keys(), path)
    answers = [predicted[case.slide_id] for case in cases]
    truth = Truth.of(cases, names, hierarchy)
    predictor, trivial = _predictor(answers, truth), trivial_predictors(truth, cases)
    patients = int(truth.units.max()) + 1
    draws = draw_patients(patients)

    exposed = [case for case in cases if not predicted[case.slide_id].out_of_fold]
    trained_on, warnings = check_exposure(exposed, table, exposure)
    for warning in warnings:
        log.warning("%s", warning)
    uncalibrated = {*exposure.ranks_only, *read_ranks_only(path)}
    ranks_only = tuple(name for name in names if name in uncalibrated)
    scores = score(names, truth.targets, predictor.scores, predictor.calls)
    result = Evaluation(
        split=split,
        scores=scores,
        patients=patients,
        figures=measure(truth, predictor, draws),
        baselines={name: measure(truth, each) for name, each in trivial.items()},
        sites=by_group([case.site for case in cases], truth, predictor, trivial, draws),
        sources=by_group([case.source for case in cases], truth, predictor, trivial, draws),
        mistakes=worst_mistakes(cases, answers, truth, predictor, ranks_only),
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
    if missing := sorted(slide for slide in labelled if slide not in predicted):
        message = "%s: %d of %d labelled slides, such as %s, have no prediction and are not scored."
        log.warning(message, path, len(missing), len(labelled), missing[0])
    unlabelled = {case.slide_id for case in chosen if case.slide_id in predicted} - labelled.keys()
    return cases, tuple(missing), tuple(sorted(unlabelled))


def _predictor(answers: Sequence[Prediction], truth: Truth) -> Predictor:
    parents = truth.parents

    def given(answer: Prediction, name: str) -> float:
        if name in answer.conditionals or parents.get(name) in answer.probabilities:
            return answer.given(name, parents.get(name, name))
        return answer.probabilities[name]

    return Predictor(
        np.array([[each.probabilities[name] for name in truth.names] for each in answers]),
        np.array([[each.calls[name] for name in truth.names] for each in answers]),
        np.array([[given(each, name) for name in truth.names] for each in answers]),
    )
