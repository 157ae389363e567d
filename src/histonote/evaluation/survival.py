"""Statistics of times to an event. `events` is True where the event was seen, False if censored."""

import math
from typing import NamedTuple

import numpy as np

from histonote.evaluation.metrics import Z_95, Bools, Floats, Index, Weights, running_sums


def concordance(times: Floats, events: Bools, risks: Floats, weights: Weights) -> Floats:
    """Harrell's c-index for each column of `weights`, which is (patients, resamples).

    It is the share of comparable pairs in which the patient with the earlier event has the higher
    risk. Equal risks count half, and a patient censored at an event's time outlived that event.
    """
    # A patient is compared with those of every later step. At one time, censoring comes last.
    steps = _places(2 * _places(times) + ~events)
    ranks, cases = _places(risks), np.flatnonzero(events)
    wins, pairs = np.zeros((2, weights.shape[1]), np.int64)
    # As in a merge sort, each pair meets once: where its steps lie in the two halves of one run.
    for level in range(int(steps.max()).bit_length()):
        starts, is_later = (steps >> level + 1) * len(ranks), (steps >> level) % 2 == 1
        keys, earlier, later = starts + ranks, cases[~is_later[cases]], np.flatnonzero(is_later)
        later = later[np.argsort(keys[later])]
        cuts = (starts[earlier], keys[earlier], keys[earlier] + 1, starts[earlier] + len(ranks))
        sums = running_sums(weights[later])
        first, below, not_above, last = (sums[np.searchsorted(keys[later], cut)] for cut in cuts)
        wins += (weights[earlier] * (below + not_above - 2 * first)).sum(axis=0)
        pairs += (weights[earlier] * (last - first)).sum(axis=0)
    return np.asarray(wins / (2 * pairs))


def _places(values: Floats | Index) -> Index:
    """Each value's place among the different values, in rising order."""
    return np.unique(values, return_inverse=True)[1]


def at_risk(times: Floats, moments: Floats) -> Index:
    """The number of patients who are still followed at each of `moments`."""
    return len(times) - np.searchsorted(np.sort(times), moments)


class SurvivalCurve(NamedTuple):
    """The share without an event just after each time, and its 95% band. It starts at time 0."""

    times: Floats
    survival: Floats
    low: Floats
    high: Floats


def kaplan_meier(times: Floats, events: Bools) -> SurvivalCurve:
    """The Kaplan-Meier estimate, with Greenwood's band on the log-log scale."""
    moments, index = np.unique(times, return_inverse=True)
    deaths, followed = np.bincount(index, events), at_risk(times, moments)
    survival = np.cumprod(1 - deaths / followed)
    with np.errstate(divide="ignore", invalid="ignore"):  # the band has no width at 0 and at 1
        variance = np.cumsum(deaths / (followed * (followed - deaths)))
        spread = np.nan_to_num(Z_95 * np.sqrt(variance) / -np.log(survival))
    curves = (survival, survival ** np.exp(spread), survival ** np.exp(-spread))
    return SurvivalCurve(np.append(0, moments), *(np.append(1, each) for each in curves))


def log_rank_scores(times: Floats, events: Bools) -> Floats:
    """Each patient's observed minus expected events, if all had the same hazard."""
    moments, index = np.unique(times, return_inverse=True)
    return events - np.cumsum(np.bincount(index, events) / at_risk(times, moments))[index]


def log_rank(times: Floats, events: Bools, high: Bools) -> float | None:
    """The two-sided p-value of the log-rank test of the `high` group against the others."""
    moments, deaths = np.unique(times[events], return_counts=True)
    followed = at_risk(times, moments)
    share = at_risk(times[high], moments) / followed
    variance = deaths @ (share * (1 - share) * (followed - deaths) / (followed - 1).clip(min=1))
    excess = (events & high).sum() - deaths @ share
    return math.erfc(abs(excess) / math.sqrt(2 * variance)) if variance else None


def hazard_ratio(times: Floats, events: Bools, high: Bools) -> tuple[float, float, float] | None:
    """Cox's hazard ratio of the `high` group, and the ends of its 95% Wald interval.

    Tied events follow Efron. None where the ratio is 0 or infinite, as when a group has no event.
    """
    from scipy.optimize import brentq

    order = np.argsort(times[events])
    moments, in_high = times[events][order], high[events][order]
    _, first, index, tied = np.unique(moments, True, True, True)
    gone = (np.arange(len(moments)) - first[index]) / tied[index]
    ones = at_risk(times[high], moments) - gone * np.bincount(index, in_high)[index]
    others = at_risk(times[~high], moments) - gone * np.bincount(index, ~in_high)[index]
    if not (others[in_high].any() and ones[~in_high].any()):
        return None

    def shares(log_ratio: float) -> Floats:
        return np.asarray(ones / (ones + others * math.exp(-log_ratio)))

    best = brentq(lambda log_ratio: in_high.sum() - shares(log_ratio).sum(), -30, 30)
    half = Z_95 / math.sqrt(shares(best) @ (1 - shares(best)))
    return math.exp(best), math.exp(best - half), math.exp(best + half)
