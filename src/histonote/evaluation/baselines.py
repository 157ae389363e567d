"""Predictors that never see a slide, which a model has to beat.

The trivial ones answer a scheme's labels by slide. The regressions on the site and on clinical
columns answer any outcome by patient.
"""

import math
from collections import Counter
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from histonote.cohort import SlideRecord
from histonote.evaluation.metrics import Bools, Floats
from histonote.evaluation.samples import Answers, Sample
from histonote.evaluation.truth import Predictor, Truth
from histonote.io.tables import is_missing, keyword, parse_number
from histonote.scheme import Label
from histonote.targets import Labels, Target, fit_linear

DESCRIPTIONS = {
    "parent_only": "knows only the parent label",
    "site_only": "knows only the site",
    "source_only": "knows only the source",
    "constant": "always says the same",
}
FOLDS = 5
_CANDIDATES = 50
_PENALTY = 1.0
_MOST_CATEGORIES = 100
_NUMERIC_SHARE = 0.8  # the other cells are then such as "[Not Available]"


def trivial_predictors(truth: Truth, slides: Sequence[SlideRecord]) -> dict[str, Predictor]:
    """Return the predictors of `DESCRIPTIONS` that can be made for these slides."""
    found = {"parent_only": parent_only(truth)} if truth.parents else {}
    origins = {
        "site_only": [slide.site.casefold() for slide in slides],
        "source_only": [slide.source.casefold() for slide in slides],
    }
    found |= {
        name: group_only(truth, groups) for name, groups in origins.items() if len(set(groups)) > 1
    }
    return found | {"constant": constant(truth)}


def constant(truth: Truth) -> Predictor:
    """The one answer that is wholly right on most slides."""
    rows, counts = np.unique(truth.targets, axis=0, return_counts=True)

    def agreeing(answer: NDArray[np.int64]) -> NDArray[np.bool_]:
        return np.asarray(((rows == answer) | (rows < 0) | (answer < 0)).all(axis=1))

    def completed(row: NDArray[np.int64]) -> NDArray[np.int64]:
        answer = row.copy()
        for column in np.flatnonzero(row < 0):
            votes = np.bincount(rows[:, column] + 1, counts * agreeing(answer), minlength=3)
            answer[column] = votes[2] > votes[1]
        return answer

    answers = map(completed, rows[np.argsort(-counts, kind="stable")[:_CANDIDATES]])
    best = max(answers, key=lambda answer: int(counts[agreeing(answer)].sum()))
    scores = np.broadcast_to(best.astype(np.float64), truth.targets.shape)
    return Predictor(scores, scores > 0, scores)


def parent_only(truth: Truth) -> Predictor:
    """Knows the true top-level labels, and gives a child its usual answer under that parent."""
    scores = truth.targets.clip(min=0).astype(np.float64)
    for child, parent in truth.parents.items():
        above = truth.implied[parent].clip(max=1) + 1
        scores[:, truth.names.index(child)] = _rates(truth.column(child), above, 3)[above]
    oracle_labels = tuple(name for name in truth.names if name not in truth.parents)
    return Predictor(scores, scores > 0.5, np.zeros_like(scores), oracle_labels)


def group_only(truth: Truth, groups: Sequence[str]) -> Predictor:
    """Each label's share among the group's other patients, by cross-validation."""
    names, index = np.unique(groups, return_inverse=True)
    folds = (np.random.default_rng(0).permutation(truth.patient_index.max() + 1) % FOLDS)[
        truth.patient_index
    ]

    def held_out(targets: NDArray[np.int64]) -> NDArray[np.float64]:
        # The more positives a fold has, the fewer the others have. Left in, that would put the
        # pooled AUC below chance, so only a group's excess over its fold's others counts.
        excess = np.zeros(len(targets))
        for fold in range(FOLDS):
            others = np.where(folds == fold, Label.UNKNOWN, targets)
            rates = _rates(others, index, len(names), _share(others)) - _share(others)
            excess[folds == fold] = rates[index[folds == fold]]
        return (_share(targets) + excess).round(12)

    scores = np.stack([held_out(targets) for targets in truth.targets.T], axis=1)
    given = scores.copy()
    for child, parent in truth.parents.items():
        targets = truth.within_parent(child)
        if not (targets == 0).any():  # then all that a group can tell is which child predominates
            siblings = [truth.implied[name] for name in truth.scheme.children(parent)]
            ranked = np.max(siblings, axis=0) == Label.PREDOMINANT
            targets = np.where(ranked, truth.implied[child] == Label.PREDOMINANT, Label.UNKNOWN)
        given[:, truth.names.index(child)] = held_out(targets)
    return Predictor(scores, scores > 0.5, given)


def _share(targets: NDArray[np.int64]) -> float:
    return float((targets == 1).sum() / max(1, (targets >= 0).sum()))


def _rates(
    targets: NDArray[np.int64], groups: NDArray[np.int64], count: int, prior: float = 0.5
) -> NDArray[np.float64]:
    """The share of positives in each of `count` groups, drawn towards `prior` by one slide."""
    positives, known = (np.bincount(groups, marks, count) for marks in (targets == 1, targets >= 0))
    return np.asarray((positives + prior) / (known + 1))


def encode(cells: Sequence[str]) -> Floats:
    """A clinical column for a regression: a standardised number, or a column for each category.

    A missing number takes the mean, and is marked in a column of its own.
    """
    words = ["" if is_missing(cell) else keyword(cell) for cell in cells]
    numbers = np.array([parse_number(word.lstrip("<>=\u2264\u2265 ")) for word in words])
    known = np.isfinite(numbers)
    if known.sum() <= _NUMERIC_SHARE * sum(map(bool, words)):
        return indicators(words)
    return np.column_stack([standardised(np.where(known, numbers, np.nan)[:, None]), ~known])


def indicators(words: Sequence[str]) -> Floats:
    """A column of 1 and 0 for each of the commonest words. A word seen once could teach nothing."""
    usual = [word for word, count in Counter(words).most_common(_MOST_CATEGORIES) if count > 1]
    return np.asarray(np.array(words)[:, None] == np.array(usual, str), np.float64)


def standardised(values: Floats) -> Floats:
    """With mean 0 and deviation 1 in each column. NaN becomes 0."""
    spread = np.nanstd(values, axis=0)
    centred: Floats = values - np.nanmean(values, axis=0)
    return np.nan_to_num(centred / np.where(spread, spread, 1))


def cross_validate(target: Target, sample: Sample, design: Floats, scored: Bools) -> Floats:
    """Predict the `scored` rows of `sample` from `design`, each by a fit without its patient.

    It is logistic regression for each class, least squares for a number and Cox's for a time, all
    with a ridge penalty. Patients who are not scored serve every fit.
    """
    values, weights = np.nan_to_num(sample.truth), np.ones(len(design))
    if sample.classes:
        target, weights = Labels(columns=sample.classes), ~np.isnan(sample.truth) * 1.0
    elif sample.events is not None:
        values = np.column_stack([values, sample.events])
    # Dealt in order of the outcome, so that each fold gets its share of every class.
    order = np.lexsort((np.random.default_rng(0).random(len(values)), *values.T))
    order = order[scored[order]]
    patient_folds = np.full(sample.patient_index.max() + 1, -1)
    patient_folds[sample.patient_index[order]] = np.arange(len(order)) % FOLDS
    folds = patient_folds[sample.patient_index]

    scores, intercepts = np.zeros_like(sample.truth), []
    for held in (folds == fold for fold in np.unique(folds[scored])):
        if not held.all():
            centred = design - design[~held].mean(axis=0)
            slopes, bias = fit_linear(
                target, centred[~held], values[~held], weights[~held], _PENALTY
            )
            scores[held] = centred[held] @ slopes
            intercepts.append(bias)
    # One intercept for all folds. A fold with more positives leaves fewer to the others, so its own
    # would put the pooled figure below chance.
    return np.asarray(scores[scored] + (np.mean(intercepts, axis=0) if intercepts else 0)).round(9)


def with_calls_like(model: Answers, scores: Floats) -> Answers:
    """A comparator calls its most probable class, or else as many positives as the model does."""
    if model.calls is None:
        return Answers(scores)
    if scores.shape[1] > 1:
        return Answers(scores, scores.argmax(axis=1)[:, None] == np.arange(scores.shape[1]))
    cuts = np.append(math.inf, np.sort(scores[:, 0])[::-1])
    return Answers(scores, scores >= cuts[model.calls.sum()])
