"""`evaluate`: join predictions to a cohort and score them."""

import logging
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from histonote.cohort import Case, Cohort, read_cohort
from histonote.errors import Failures, InputError
from histonote.evaluation.metrics import Scores, score
from histonote.files import PathLike
from histonote.labels import Label
from histonote.prediction import PREDICTIONS_FILE, read_predictions
from histonote.scheme import lung_scheme

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Evaluation:
    split: str
    """The rows that were scored: a value of the `split` column, or "all"."""
    scores: Scores
    without_prediction: tuple[str, ...]
    """Labelled slides of that split that have no prediction."""
    without_labels: tuple[str, ...]
    """Predicted slides of that split that have no known label."""
    not_in_cohort: tuple[str, ...]
    caveats: tuple[str, ...]
    """Sentences on what the figures cannot show."""
    failures: tuple[InputError, ...]


def evaluate(predictions: PathLike, cohort: PathLike, *, split: str | None = None) -> Evaluation:
    """Subset accuracy and each label's AUC, ignoring unknown labels.

    Args:
        predictions: A `predictions.csv`, or the folder that holds it.
        cohort: The table of true labels.
        split: The rows to score, or "all". By default the `test` rows if any of them has a
            prediction, and otherwise all.
    """
    failures = Failures()
    table = read_cohort(Path(cohort), lung_scheme(), failures)
    path = Path(predictions)
    path = path / PREDICTIONS_FILE if path.is_dir() else path
    predicted = {each.slide_id: each for each in read_predictions(path, table.labels, failures)}
    if not predicted:
        raise InputError(path, "holds no usable prediction", "run predict again")
    names = list(next(iter(predicted.values())).probabilities)

    split = split.lower() if split else _default_split(table, predicted)
    chosen = [case for case in table.cases if split in ("all", case.split)]
    labelled = {case.slide_id: case for case in chosen if case.labels.keys() & names}
    pairs = [(case, predicted[key]) for key, case in labelled.items() if key in predicted]
    if not pairs:
        cause = f"none of its slides has a known label in {table.path} (rows: {split})"
        raise InputError(path, cause, "check that slide ids and --split match that table")
    if missing := sorted(labelled.keys() - predicted.keys()):
        message = "%s: %d of %d labelled slides, such as %s, have no prediction and are not scored."
        log.warning(message, path, len(missing), len(labelled), missing[0])

    scores = score(
        names,
        np.array([case.targets(names) for case, _ in pairs]),
        np.array([[each.probabilities[name] for name in names] for _, each in pairs]),
        np.array([[each.calls[name] for name in names] for _, each in pairs]),
    )
    unlabelled = ({case.slide_id for case in chosen} - labelled.keys()) & predicted.keys()
    strangers = predicted.keys() - {case.slide_id for case in table.cases}
    return Evaluation(
        split,
        scores,
        without_prediction=tuple(missing),
        without_labels=tuple(sorted(unlabelled)),
        not_in_cohort=tuple(sorted(strangers)),
        caveats=_caveats([case for case, _ in pairs], scores),
        failures=tuple(failures),
    )


def _default_split(cohort: Cohort, predicted: Collection[str]) -> str:
    if any(case.split == "test" and case.slide_id in predicted for case in cohort.cases):
        return "test"
    log.warning(
        "%s: no predicted slide has split test, so all are scored; the figures are too high "
        "if the model was trained on them.",
        cohort.path,
    )
    return "all"


def _caveats(cases: Sequence[Case], scores: Scores) -> tuple[str, ...]:
    """Name the child labels whose AUC a model gets full marks on by knowing only the parent."""
    trivial = defaultdict(list)
    for child, parent in lung_scheme().parents(scores.labels).items():
        negatives = [case for case in cases if case.labels.get(child) is Label.ABSENT]
        outside = all(case.labels.get(parent) is Label.ABSENT for case in negatives)
        if outside and scores.labels[child].auc is not None:
            trivial[parent].append(child)
    return tuple(
        f"No {parent} slide is marked negative for {', '.join(children)}, so those AUCs only "
        f"measure {parent} against the rest."
        for parent, children in trivial.items()
    )
