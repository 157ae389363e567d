"""Below the overall figures: results by site or source, and the worst mistakes."""

from collections.abc import Collection, Sequence

import numpy as np

from histonote.cohort import Case
from histonote.evaluation.baselines import constant
from histonote.evaluation.figures import Draws, measure
from histonote.evaluation.results import GroupFigures, Mistake
from histonote.evaluation.truth import Predictor, Truth
from histonote.prediction import Prediction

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
    cases: Sequence[Case],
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
