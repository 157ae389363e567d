"""The figures of Batchkala et al. for labels, by slide, and the slides with the worst calls."""

import dataclasses
from collections.abc import Collection, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from histonote.cohort import SlideRecord
from histonote.evaluation.baselines import constant
from histonote.evaluation.bootstrap import (
    FEWEST_PATIENTS,
    Draws,
    Estimate,
    interval,
    share,
    weights_of,
)
from histonote.evaluation.metrics import Ranking, called_right, macro
from histonote.evaluation.result import Figures as Figures
from histonote.evaluation.result import GroupFigures, Mistake
from histonote.evaluation.truth import Predictor, Truth
from histonote.predictions import Prediction

NO_FIGURES = Figures(Estimate(None, None, 0, 0), {}, {}, {}, {}, {}, {})
_MISTAKES = 20


def measure(truth: Truth, predictor: Predictor, draws: Draws = ()) -> Figures:
    """The figures on slides that each have a known label. Without `draws`, no intervals."""
    every = zip(truth.names, truth.targets.T, predictor.calls.T, strict=True)
    columns = [column for column in every if column[0] not in predictor.oracle_labels]
    within = truth.predominance(predictor)
    families = {
        parent: [within[child] for child in within if truth.parents[child] == parent]
        for parent in truth.parents.values()
    }

    def among(rows: NDArray[np.bool_] | slice, hits: NDArray[np.bool_]) -> Estimate:
        found = share(hits[rows], truth.patient_index[rows])
        return found if draws else Estimate(found.value, None, found.count, found.total)

    return Figures(
        among(slice(None), called_right(truth.targets, predictor.calls)),
        {name: _auc(ranking, draws) for name, ranking in truth.rankings(predictor).items()},
        {name: among(targets == 1, calls) for name, targets, calls in columns},
        {name: among(targets == 0, ~calls) for name, targets, calls in columns},
        {child: _auc(ranking, draws) for child, ranking in within.items()},
        {parent: _macro_auc(rankings, draws) for parent, rankings in families.items()},
        {child: _auc(ranking, draws) for child, ranking in truth.presence(predictor).items()},
    )


def _auc(ranking: Ranking, draws: Draws) -> Estimate:
    positives = len(ranking.positives)
    total = positives + len(ranking.negatives)
    return Estimate(ranking.auc, _interval_of_mean([ranking], draws), positives, total)


def _macro_auc(rankings: Sequence[Ranking], draws: Draws) -> Estimate:
    defined = [ranking for ranking in rankings if ranking.auc is not None]
    value = macro(ranking.auc for ranking in defined)
    return Estimate(value, _interval_of_mean(defined, draws), len(defined), len(rankings))


def _interval_of_mean(rankings: Sequence[Ranking], draws: Draws) -> tuple[float, float] | None:
    if not draws or min((min(each.patients) for each in rankings), default=0) < FEWEST_PATIENTS:
        return None
    means = (np.mean([each.resampled(block) for each in rankings], axis=0) for block in draws)
    return interval(np.concatenate([*means]))


def by_group(
    cells: Sequence[str],
    truth: Truth,
    predictor: Predictor,
    trivial: Mapping[str, Predictor],
    draws: Draws,
) -> tuple[GroupFigures, ...]:
    """The figures of each site or source in `cells`, largest first; none if there is only one."""
    folded = [cell.casefold() for cell in cells]
    keys, first, index = np.unique(folded, return_index=True, return_inverse=True)
    groups = []
    for number in range(len(keys) if len(keys) > 1 else 0):
        rows = index == number
        part = truth.take(rows)
        patients, own_index = np.unique(part.patient_index, return_inverse=True)
        part = dataclasses.replace(part, patient_index=own_index)
        baselines = {name: trivial[name].take(rows) for name in trivial.keys() & {"parent_only"}}
        baselines["constant"] = constant(part)
        groups.append(
            GroupFigures(
                cells[first[number]],
                slides=len(part.patient_index),
                patients=len(patients),
                figures=measure(part, predictor.take(rows), [*weights_of(draws, patients)]),
                baselines={name: measure(part, each) for name, each in baselines.items()},
            )
        )
    return tuple(sorted(groups, key=lambda group: -group.slides))


def worst_mistakes(
    slides: Sequence[SlideRecord],
    predictions: Sequence[Prediction],
    truth: Truth,
    predictor: Predictor,
    ranks_only: Collection[str],
) -> tuple[Mistake, ...]:
    """The most confident wrong calls. A label that only ranks makes no call that could be wrong."""
    names, calling = np.array(truth.names), [name not in ranks_only for name in truth.names]
    wrong = (predictor.calls != truth.targets) & (truth.targets >= 0) & calling
    # Mistakes at the top of the scheme come first, as a child's score is mostly its parent's.
    is_top = [name not in truth.parents for name in truth.names]
    severity = np.where(wrong, np.abs(predictor.scores - truth.targets) + is_top, -1)
    count = min(_MISTAKES, wrong.any(axis=1).sum())
    worst = np.argsort(-severity.max(axis=1), kind="stable")[:count]
    return tuple(
        Mistake(
            slides[row].slide_id,
            slides[row].patient_id,
            slides[row].site,
            labelled=tuple(names[truth.targets[row] == 1].tolist()),
            called=tuple(names[predictor.calls[row] & calling].tolist()),
            label=truth.names[column],
            score=float(predictor.scores[row, column]),
            flags=predictions[row].flags,
        )
        for row, column in zip(worst, severity[worst].argmax(axis=1), strict=True)
    )
