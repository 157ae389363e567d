"""Tests of whether scores follow the truth more than chance, the site or clinical data explain.

Arrays have a row for each patient and a column for each class. NaN marks an unknown truth.
"""

import math

import numpy as np

from histonote.evaluation.metrics import Floats, Index, ranks

FEWEST_FOR_A_SIGNAL = 5
"""Patients in the smaller class, or with an event."""
SITE_ALPHA = 0.1
"""Where the outcome differs by site at this lenient level, a signal must hold within sites."""


def association(
    truth: Floats,
    scores: Floats,
    strata: Index | None = None,
    covariates: Floats | None = None,
) -> float:
    """How far the truth rises with the scores' ranks, in standard deviations of chance.

    Chance is every shuffle of the patients within their `strata`, whose variance has a closed
    form. This is Wilcoxon's test for two classes, Spearman's for a ranked number, the log-rank test
    for trend for log-rank scores, and van Elteren's with strata. What a linear fit to `covariates`
    explains is first taken out of both sides (Freedman and Lane, 1983).
    """
    groups = np.unique(np.zeros(len(truth)) if strata is None else strata, return_inverse=True)[1]
    sizes = np.bincount(groups)
    ranked = np.column_stack([ranks(column) for column in scores.T]) / len(scores)
    left, right = _centred(truth, groups), _centred(ranked, groups)
    freedom = remaining = len(truth) - len(sizes)
    if covariates is not None:
        design, both = _centred(covariates, groups), np.hstack([left, right])
        slopes, _, used, _ = np.linalg.lstsq(design, both, rcond=1e-8)
        left, right = np.hsplit(both - design @ slopes, 2)
        remaining -= int(used)
    left, right = left.round(9), right.round(9)  # or rounding errors alone would be tested
    variance = sum(
        ((one.T @ one) * (other.T @ other)).sum() / (len(one) - 1)
        for one, other in zip(_split(left, groups), _split(right, groups), strict=True)
        if len(one) > 1
    )
    if variance <= 0 or remaining <= 0:
        return 0.0
    return float((left * right).sum() / math.sqrt(variance * freedom / remaining))


def p_value(deviations: float, cross_validated: bool) -> float:
    """One-sided, as only a model that is better than chance counts.

    In cross-validation each patient helps to score the others, and they help to score that patient.
    Every pair then enters the statistic twice, which doubles its variance under shuffled labels.
    """
    return math.erfc(deviations / math.sqrt(4 if cross_validated else 2)) / 2


def differs_by_group(truth: Floats, groups: Index) -> float:
    """The p-value of a one-way analysis of variance, for the column that differs most."""
    from scipy.special import fdtrc

    found = [1.0]
    for column in truth.T:
        known = ~np.isnan(column)
        names, index = np.unique(groups[known], return_inverse=True)
        within = (_centred(column[known, None], index) ** 2).sum()
        between = column[known].var() * known.sum() - within
        used, remaining = len(names) - 1, known.sum() - len(names)
        if used > 0 and remaining > 0 and between > 0:
            found.append(fdtrc(used, remaining, between / used * remaining / max(within, 1e-12)))
    return float(min(found))


def group_means(values: Floats, groups: Index) -> Floats:
    """(groups, columns), of the known values. `groups` are numbered from 0."""
    sums = [np.bincount(groups, np.nan_to_num(column)) for column in values.T]
    counts = [np.bincount(groups, ~np.isnan(column)) for column in values.T]
    with np.errstate(invalid="ignore"):
        return np.column_stack(sums) / np.column_stack(counts)


def _centred(values: Floats, groups: Index) -> Floats:
    return np.nan_to_num(values - group_means(values, groups)[groups])


def _split(values: Floats, groups: Index) -> list[Floats]:
    return np.split(values[np.argsort(groups, kind="stable")], np.bincount(groups).cumsum()[:-1])
