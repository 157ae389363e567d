"""Trivial predictors of a scheme's labels, which never see a slide. A model has to beat them."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from histonote.cohort import SlideRecord
from histonote.evaluation.truth import Predictor, Truth
from histonote.scheme import Label

DESCRIPTIONS = {
    "parent_only": "knows only the parent label",
    "site_only": "knows only the site",
    "source_only": "knows only the source",
    "constant": "always says the same",
}
_FOLDS = 5
_CANDIDATES = 50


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
    folds = (np.random.default_rng(0).permutation(truth.patient_index.max() + 1) % _FOLDS)[
        truth.patient_index
    ]

    def held_out(targets: NDArray[np.int64]) -> NDArray[np.float64]:
        # The more positives a fold has, the fewer the others have. Left in, that would put the
        # pooled AUC below chance, so only a group's excess over its fold's others counts.
        excess = np.zeros(len(targets))
        for fold in range(_FOLDS):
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
