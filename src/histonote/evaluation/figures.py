"""The figures of Batchkala et al. for a scheme's labels, by slide, with bootstrap intervals."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from histonote.evaluation.metrics import Ranking, called_right, macro
from histonote.evaluation.result import Estimate as Estimate
from histonote.evaluation.result import EvaluateResult as EvaluateResult
from histonote.evaluation.result import Figures as Figures
from histonote.evaluation.result import GroupFigures as GroupFigures
from histonote.evaluation.result import Mistake as Mistake
from histonote.evaluation.truth import Predictor, Truth

RESAMPLES = 1000
_BLOCK = 100  # resamples at a time, which bounds the memory
# With fewer patients in a class, resamples barely differ and an interval would be too narrow.
_FEWEST_PATIENTS = 3

Draws = Sequence[NDArray[np.uint8]]
"""Blocks of shape (patients, resamples): how often each patient is drawn."""


def pick(figures: Figures, kind: str, label: str = "") -> Estimate | None:
    """A figure by its field's name. None for a label that the predictor was given."""
    figure: Estimate | dict[str, Estimate] = getattr(figures, kind)
    return figure.get(label) if isinstance(figure, dict) else figure


def draw_patients(patients: int) -> Draws:
    """Always the same, so that two models scored on one cohort meet the same resamples."""
    generator = np.random.default_rng(0)

    def resample() -> NDArray[np.uint8]:
        drawn = generator.integers(patients, size=patients)
        return np.bincount(drawn, minlength=patients).astype(np.uint8)

    return [
        np.stack([resample() for _ in range(_BLOCK)], axis=1) for _ in range(RESAMPLES // _BLOCK)
    ]


def measure(truth: Truth, predictor: Predictor, draws: Draws = ()) -> Figures:
    """The figures on slides that each have a known label. Without `draws`, no intervals."""
    every = zip(truth.names, truth.targets.T, predictor.calls.T, strict=True)
    columns = [column for column in every if column[0] not in predictor.oracle_labels]
    within = truth.predominance(predictor)
    families = {
        parent: [within[child] for child in within if truth.parents[child] == parent]
        for parent in truth.parents.values()
    }

    def share(hits: NDArray[np.bool_], rows: NDArray[np.bool_]) -> Estimate:
        return _share(hits[rows], truth.patient_index[rows], draws)

    return Figures(
        _share(called_right(truth.targets, predictor.calls), truth.patient_index, draws),
        {name: _auc(ranking, draws) for name, ranking in truth.rankings(predictor).items()},
        {name: share(calls, targets == 1) for name, targets, calls in columns},
        {name: share(~calls, targets == 0) for name, targets, calls in columns},
        {child: _auc(ranking, draws) for child, ranking in within.items()},
        {parent: _macro_auc(rankings, draws) for parent, rankings in families.items()},
        {child: _auc(ranking, draws) for child, ranking in truth.presence(predictor).items()},
    )


def _share(hits: NDArray[np.bool_], patient_index: NDArray[np.int64], draws: Draws) -> Estimate:
    samples = []
    if len(np.unique(patient_index)) >= _FEWEST_PATIENTS:
        with np.errstate(invalid="ignore"):
            samples = [
                block[patient_index[hits]].sum(axis=0) / block[patient_index].sum(axis=0)
                for block in draws
            ]
    value = float(hits.mean()) if len(hits) else None
    return Estimate(value, _interval(samples), int(hits.sum()), len(hits))


def _auc(ranking: Ranking, draws: Draws) -> Estimate:
    enough = min(ranking.patients) >= _FEWEST_PATIENTS
    interval = _interval([ranking.resampled(block) for block in draws if enough])
    positives = len(ranking.positives)
    return Estimate(ranking.auc, interval, positives, positives + len(ranking.negatives))


def _macro_auc(rankings: Sequence[Ranking], draws: Draws) -> Estimate:
    defined = [ranking for ranking in rankings if ranking.auc is not None]
    samples = []
    if defined and min(min(each.patients) for each in defined) >= _FEWEST_PATIENTS:
        samples = [np.mean([each.resampled(block) for each in defined], axis=0) for block in draws]
    value = macro(ranking.auc for ranking in defined)
    return Estimate(value, _interval(samples), len(defined), len(rankings))


def _interval(samples: Sequence[NDArray[np.float64]]) -> tuple[float, float] | None:
    """Resamples in which the figure is undefined are left out."""
    if not samples:
        return None
    low, high = np.nanpercentile(np.concatenate(samples), [2.5, 97.5])
    return float(low), float(high)
