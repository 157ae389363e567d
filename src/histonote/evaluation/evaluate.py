"""`evaluate`: join predictions to a cohort and score them."""

import dataclasses
import logging
import os
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

import numpy as np

from histonote.cohort import Cohort, SlideRecord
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
    Provenance,
    check_exposure,
    read_provenance,
)
from histonote.evaluation.report import write_report
from histonote.evaluation.truth import Predictor, Truth, read_selected
from histonote.io.columns import split_name
from histonote.io.storage import PathLike
from histonote.io.tables import TableLike, table_name
from histonote.predictions import (
    OUT_OF_FOLD_FILE,
    PREDICTIONS_FILE,
    Prediction,
    read_predictions,
    read_ranks_only,
)
from histonote.scheme import Scheme, load_scheme

_MISTAKES = 20
log = logging.getLogger(__name__)


def evaluate(
    predictions: TableLike,
    cohort: TableLike,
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

    Returns:
        The figures, with `to_frame()` and `plot()`.

    >>> result = histonote.evaluate("predictions", "cohort.csv")
    >>> result.split, result.slides
    ('test', 4)
    """
    failures = Failures()
    if isinstance(predictions, str | os.PathLike):
        predictions = _table_in(Path(predictions))
    path = Path(table_name(predictions))
    provenance = read_provenance(path, None if model is None else Path(model))
    table, loaded_scheme = read_selected(cohort, _scheme(scheme, provenance), labels, failures)
    rows = read_predictions(predictions, table.labels, failures)
    if not rows:
        raise InputError(path, "holds no usable prediction", "run predict again")
    result = score_predictions(
        rows,
        table,
        provenance.model_copy(update={"scheme": loaded_scheme}),
        split=split,
        from_reports=from_reports,
        ranks_only=read_ranks_only(predictions),
    )
    result = dataclasses.replace(result, failures=tuple(failures))
    if output is not None:
        write_report(result, Path(output))
    return result


def score_predictions(
    predictions: Sequence[Prediction],
    cohort: Cohort,
    provenance: Provenance,
    *,
    split: str | None = None,
    from_reports: bool = False,
    ranks_only: Collection[str] = (),
) -> EvaluateResult:
    """`evaluate` on objects. `ranks_only` names the labels whose scores are not calibrated."""
    predicted = {each.slide_id: each for each in predictions}
    loaded_scheme = provenance.scheme or load_scheme()
    table = cohort.named_as({*predicted, *(provenance.trained_slides or ())})
    names = [name for name in table.labels if name in next(iter(predicted.values())).probabilities]

    tested = any(slide.split == "test" and slide.slide_id in predicted for slide in table.slides)
    split = (split_name(split) or split.lower()) if split else "test" if tested else "all"
    slides, missing, unlabelled = _select(table, split, names, predicted)
    scored = [predicted[slide.slide_id] for slide in slides]
    truth = Truth.of(slides, names, loaded_scheme)
    predictor, trivial = Predictor.of(scored, truth), trivial_predictors(truth, slides)
    patients = int(truth.patient_index.max()) + 1
    draws = draw_patients(patients)

    exposed = [slide for slide in slides if not predicted[slide.slide_id].out_of_fold]
    trained_on, warnings = check_exposure(exposed, table, provenance)
    for warning in warnings:
        log.warning("%s", warning)
    ranks_only = tuple(name for name in names if name in ranks_only)
    return EvaluateResult(
        split=split,
        slides=len(slides),
        patients=patients,
        figures=measure(truth, predictor, draws),
        baselines={name: measure(truth, each) for name, each in trivial.items()},
        sites=_by_group([slide.site for slide in slides], truth, predictor, trivial, draws),
        sources=_by_group([slide.source for slide in slides], truth, predictor, trivial, draws),
        mistakes=_worst_mistakes(slides, scored, truth, predictor, ranks_only),
        ranks_only=ranks_only,
        from_reports=from_reports,
        out_of_fold=len(slides) - len(exposed),
        trained_on=tuple(trained_on),
        without_prediction=missing,
        without_labels=unlabelled,
        not_in_cohort=tuple(sorted(predicted.keys() - {slide.slide_id for slide in table.slides})),
        warnings=tuple(warnings),
        caveats=tuple(finding.message for finding in no_negatives(truth)),
        failures=(),
        _truth=truth,
        _predictors={"model": predictor, **trivial},
    )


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
    cohort: Cohort, split: str, names: Sequence[str], predicted: Mapping[str, Prediction]
) -> tuple[list[SlideRecord], tuple[str, ...], tuple[str, ...]]:
    """The slides to score, the labelled slides without a prediction, and the reverse."""
    chosen = [slide for slide in cohort.slides if split in ("all", slide.split)]
    labelled = {slide.slide_id: slide for slide in chosen if slide.labels.keys() & names}
    slides = [labelled[slide] for slide in sorted(labelled) if slide in predicted]
    if not slides:
        cause = f"no predicted slide has a known label here (rows: {split})"
        raise InputError(cohort.path, cause, "check the slide ids and --split")
    missing = sorted(slide for slide in labelled if slide not in predicted)
    if missing and not all(each.out_of_fold for each in predicted.values()):
        message = "%s: %d of %d labelled slides, such as %s, have no prediction and are not scored."
        log.warning(message, cohort.path, len(missing), len(labelled), missing[0])
    unlabelled = {
        slide.slide_id for slide in chosen if slide.slide_id in predicted
    } - labelled.keys()
    return slides, tuple(missing), tuple(sorted(unlabelled))


def _by_group(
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
                slides=len(part.patient_index),
                patients=len(np.unique(part.patient_index)),
                figures=measure(part, predictor.take(rows), draws),
                baselines={name: measure(part, each) for name, each in baselines.items()},
            )
        )
    return tuple(sorted(groups, key=lambda group: -group.slides))


def _worst_mistakes(
    slides: Sequence[SlideRecord],
    predictions: Sequence[Prediction],
    truth: Truth,
    predictor: Predictor,
    ranks_only: Collection[str],
) -> tuple[Mistake, ...]:
    wrong = (predictor.calls != truth.targets) & (truth.targets >= 0)
    # Mistakes at the top of the scheme come first. A child's score is mostly its parent's, and one
    # that only ranks says nothing of confidence.
    tier = [2 * (name not in truth.parents) + 2 * (name not in ranks_only) for name in truth.names]
    severity = np.where(wrong, np.abs(predictor.scores - truth.targets) + tier, -1)
    worst = np.argsort(-severity.max(axis=1), kind="stable")[
        : min(_MISTAKES, wrong.any(axis=1).sum())
    ]
    names = np.array(truth.names)
    return tuple(
        Mistake(
            slides[row].slide_id,
            slides[row].patient_id,
            slides[row].site,
            labelled=tuple(names[truth.targets[row] == 1].tolist()),
            called=tuple(names[predictor.calls[row]].tolist()),
            label=truth.names[column],
            score=float(predictor.scores[row, column]),
            flags=predictions[row].flags,
        )
        for row, column in zip(worst, severity[worst].argmax(axis=1), strict=True)
    )
