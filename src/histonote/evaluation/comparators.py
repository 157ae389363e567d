"""Regressions on the site and on clinical columns, which show how much the slides are needed."""

import math
from collections import Counter
from collections.abc import Sequence

import numpy as np

from histonote.evaluation.metrics import Floats, Marks
from histonote.evaluation.samples import Answers, Sample
from histonote.io.tables import is_missing, keyword, parse_number
from histonote.targets import Labels, Target, fit_linear

FOLDS = 5
_PENALTY = 1.0
_MOST_CATEGORIES = 100
_NUMERIC_SHARE = 0.8  # the other cells are then such as "[Not Available]"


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


def cross_validate(target: Target, sample: Sample, design: Floats, scored: Marks) -> Floats:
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
