"""`evaluate`: join predictions to a cohort and score them."""

import logging
from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np

from histonote.cohort import Cohort, SlideRecord, split_name
from histonote.errors import Failures, InputError
from histonote.evaluation.baselines import constant, trivial_predictors
from histonote.evaluation.figures import (
    Draws,
    EvaluateResult,
    GroupFigures,
    Mistake,
    draw_patients,
    measure,
)
from histonote.evaluation.findings import no_negatives
from histonote.evaluation.provenance import (
    OUT_OF_FOLD_FILE,
    Provenance,
    check_exposure,
    read_provenance,
)
from histonote.evaluation.report import write_report
from histonote.evaluation.truth import Predictor, Truth, read_selected
from histonote.io.storage import PathLike
from histonote.predictions import PREDICTIONS_FILE, Prediction, read_predictions, read_ranks_only
from histonote.scheme import Scheme, load_scheme

_MISTAKES = 20


def by_group(
    cells: Sequence[str],
    truth: Truth,
    predictor: Predictor,
    trivial: dict[str, Predictor],
    draws: Draws,
) -> tuple[GroupFigures, ...]:
    """The largest first; none where all slides are of one group."""
    folded = [cell.casefold() for cell in cells]
    keys, first, index = np.unique(folded, return_index=True, return_inverse=True)
    groups = []
    for number in range(len(keys) if len(keys) > 1 else 0):
        rows = index == number
        part = truth.take(rows)
        baselines = {name: trivial[name].take(rows) for name in trivial.keys() & {"parent_only"}}
        baselines["constant"] = constant(part)
        groups.append(
            GroupFigures(
                cells[first[number]],
                slides=len(part.units),
                patients=len(np.unique(part.units)),
                figures=measure(part, predictor.take(rows), draws),
                baselines={name: measure(part, each) for name, each in baselines.items()},
            )
        )
    return tuple(sorted(groups, key=lambda group: -group.slides))


def worst_mistakes(
    cases: Sequence[SlideRecord],
    predictions: Sequence[Prediction],
    truth: Truth,
    predictor: Predictor,
    ranks_only: Collection[str],
) -> tuple[Mistake, ...]:
    wrong = (predictor.calls != truth.targets) & (truth.targets >= 0)
    # Mistakes at the top of the scheme come first. A child's score is mostly its parent's, and one
    # that only ranks says nothing of confidence.
    tier = [2 * (name not in truth.parents) + 2 * (name not in ranks_only) for name in truth.names]
    gravity = np.where(wrong, np.abs(predictor.scores - truth.targets) + tier, -1)
    worst = np.argsort(-gravity.max(axis=1), kind="stable")[
        : min(_MISTAKES, wrong.any(axis=1).sum())
    ]
    names = np.array(truth.names)
    return tuple(
        Mistake(
            cases[row].slide_id,
            cases[row].patient_id,
            cases[row].site,
            labelled=tuple(names[truth.targets[row] == 1].tolist()),
            called=tuple(names[predictor.calls[row]].tolist()),
            label=truth.names[column],
            score=float(predictor.scores[row, column]),
            flags=predictions[row].flags,
        )
        for row, column in zip(worst, gravity[worst].argmax(axis=1), strict=True)
    )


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

    tested = any(case.split == "test" and case.slide_id in predicted for case in table.slides)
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
        not_in_cohort=tuple(sorted(predicted.keys() - {case.slide_id for case in table.slides})),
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
) -> tuple[list[SlideRecord], tuple[str, ...], tuple[str, ...]]:
    """The cases to score, the labelled slides without a prediction, and the reverse."""
    chosen = [case for case in cohort.slides if split in ("all", case.split)]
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
