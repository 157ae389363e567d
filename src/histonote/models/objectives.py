"""What the ensemble is fitted to, and how its out-of-fold scores set the blend and calibration.

The ensemble scores each output in three streams: by attention, by a linear model that distrusts
the directions in which sites differ, and by a plain linear model. Scores come as (U, 3 O).
"""

import itertools
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from histonote.cohort import SlideRecord
from histonote.models.calibration import calibrate, choose_mixing, fit_line
from histonote.models.data import label_marks
from histonote.models.hierarchy import LabelTargets
from histonote.models.settings import Calibration, EnsembleRecipe
from histonote.targets import Floats, Target, fit_linear


class Head(NamedTuple):
    """All that follows the streams."""

    target: Target
    mixing: Floats
    """(3 O, O): from the streams to the scores."""
    calibration: tuple[Calibration, ...]
    linear_calibration: tuple[Calibration, ...]
    """For the plain linear stream alone."""
    thresholds: dict[str, float]
    linear_share: float
    blends: list[dict[str, object]]


@dataclass(frozen=True)
class Objective(ABC):
    target: Target
    units: Sequence[Sequence[int]]
    """For each unit, the positions of its slides."""
    values: Floats
    weights: Floats
    """(U, O); 0 where a unit says nothing of an output."""
    shares: Floats
    """(U,): the part of a patient that each unit is."""
    marks: NDArray[np.bool_]
    """(U, classes): what the folds should share evenly."""

    def pooled(self, rows: Floats) -> Floats:
        """From a row for each slide to the mean for each unit."""
        return np.array([rows[list(unit)].mean(axis=0) for unit in self.units])

    def loss(
        self, scores: Floats, rows: NDArray[np.int64], seen: NDArray[np.bool_]
    ) -> tuple[float, Floats]:
        """The target's loss and gradient on `rows`, of which only the `seen` ones count."""
        return self.target.loss(scores, self.values[rows], self._loss_weights[rows] * seen[:, None])

    @property
    def _loss_weights(self) -> Floats:
        return self.weights

    def start(self, seen: NDArray[np.bool_]) -> tuple[Floats, Floats]:
        """The best constant scores for the `seen` units, (O,), and what they leave unexplained.

        The ridge regressions are fitted to those residuals, (seen, O). That is the first Newton
        step for any loss, and under so heavy a penalty further steps change little.
        """
        values, weights = self.values[seen], self._loss_weights[seen]
        _, bias = fit_linear(self.target, np.zeros((len(values), 0)), values, weights, 0)
        _, gradient = self.target.loss(np.tile(bias, (len(values), 1)), values, weights)
        return bias.clip(-5, 5), -gradient / np.where(weights > 0, weights, 1)

    def penalties(self, recipe: EnsembleRecipe) -> Sequence[float]:
        """The ridge penalties to choose from, the usual one first."""
        return (recipe.ridge,)

    def schedules(self, recipe: EnsembleRecipe) -> Sequence[EnsembleRecipe]:
        """The ways of training the attention stream to choose from, the usual one first."""
        return (recipe,)

    def choose(self, candidates: Sequence[Floats]) -> int:
        """Which of several out-of-fold scores, each (U, O), to use."""
        return 0

    @abstractmethod
    def classes_in_one_fold(self, folds: NDArray[np.int64]) -> list[str]:
        """The names of what has a whole class in one fold, so that one member cannot learn it."""

    @abstractmethod
    def head(self, streams: Floats, recipe: EnsembleRecipe) -> Head: ...


@dataclass(frozen=True)
class LabelObjective(Objective):
    """One output for each label, and then one for each child that can be predominant."""

    table: LabelTargets

    @classmethod
    def of(cls, target: Target, slides: Sequence[SlideRecord], table: LabelTargets) -> Objective:
        units, marks = [[n] for n in range(len(slides))], label_marks(slides, target.outputs)
        return cls(
            target, units, table.values, table.weights * table.varied, table.shares, marks, table
        )

    def start(self, seen: NDArray[np.bool_]) -> tuple[Floats, Floats]:
        values, weights = self.values[seen], self.weights[seen]
        rates = ((weights * values).sum(axis=0) + 1) / (weights.sum(axis=0) + 2)
        return self.target.unlink(rates), values

    def classes_in_one_fold(self, folds: NDArray[np.int64]) -> list[str]:
        everywhere = np.all([self.table.among(folds != k).varied for k in set(folds)], axis=0)
        return list(itertools.compress(self.target.outputs, self.table.varied & ~everywhere))

    def head(self, streams: Floats, recipe: EnsembleRecipe) -> Head:
        labels, count = self.target.outputs, self.values.shape[1]
        mixing, blends = choose_mixing(streams[:, : 2 * count], self.table, recipe.borrowing)
        mixing = np.vstack([mixing, np.zeros((count, count))])
        calibration, thresholds = zip(*calibrate(streams @ mixing, self.table), strict=True)
        linear = tuple(line for line, _ in calibrate(streams[:, 2 * count :], self.table))
        described: list[dict[str, object]] = [
            {"labels": [labels[output] for output in family], **blend._asdict()}
            for family, blend in zip(self.table.families, blends, strict=True)
            if family[0] < len(labels)
        ]
        cuts = dict(zip(labels, thresholds, strict=False))
        return Head(
            self.target, mixing, calibration, linear, cuts, blends[0].linear_share, described
        )


_STREAMS = ("attention", "site_wary_linear", "linear")
_BLENDS = (
    (0.35, 0.45, 0.2),
    *((0.5, 0.5, 0.0), (0.5, 0.0, 0.5), (0.8, 0.1, 0.1), (1.0, 0.0, 0.0)),
    *((0.0, 0.5, 0.5), (0.0, 1.0, 0.0), (0.0, 0.0, 1.0)),
)
"""Each stream's share, at one scale. The first is the usual blend."""
_EVIDENCE = 2.0
"""The log-likelihood that another choice must gain over the usual one, to rule out noise."""
_SHORT_EPOCHS, _FEWEST_SHORT_STEPS = 15, 100


@dataclass(frozen=True)
class ColumnObjective(Objective):
    """A value that belongs to the patient, whose slides are learned from together."""

    raw: Floats
    """The values in their own unit."""

    @classmethod
    def of(cls, target: Target, slides: Sequence[SlideRecord], values: Floats) -> Objective:
        by_patient = defaultdict(list)
        for position, slide in enumerate(slides):
            by_patient[slide.patient].append(position)
        units = list(by_patient.values())
        raw = values[[unit[0] for unit in units]]
        strata, weights = target.strata(raw), np.ones((len(units), len(target.outputs)))
        marks = strata[:, None] == np.unique(strata)
        return cls(target, units, target.standardised(raw)[0], weights, weights[:, 0], marks, raw)

    @property
    def _loss_weights(self) -> Floats:
        return self.weights[:, :1]

    def penalties(self, recipe: EnsembleRecipe) -> Sequence[float]:
        return tuple(recipe.ridge * factor for factor in (5, 1, 0.2, 0.02))

    def schedules(self, recipe: EnsembleRecipe) -> Sequence[EnsembleRecipe]:
        """Mutations and survival have so weak a signal that long training learns the noise.

        A strong signal, or one in a few tiles, needs the long training of the scheme's labels.
        """
        if recipe.epochs:
            return (recipe,)
        short = {
            "epochs": recipe.epochs_for(len(self.units), _SHORT_EPOCHS, _FEWEST_SHORT_STEPS),
            "learning_rate": recipe.learning_rate / 2,
            "feature_dropout": 0.6,
            "shift": 0.0,
        }
        return recipe.model_copy(update=short), recipe

    def choose(self, candidates: Sequence[Floats]) -> int:
        costs = [fit_line(self.target, scores, self.values).loss for scores in candidates]
        return int(np.argmin(np.add(costs, [0] + [_EVIDENCE] * (len(costs) - 1))))

    def classes_in_one_fold(self, folds: NDArray[np.int64]) -> list[str]:
        spread = min(len(set(folds[rows])) for rows in self.marks.T)
        return [self.target.name] * (self.target.gives_probabilities and spread < 2)

    def head(self, streams: Floats, recipe: EnsembleRecipe) -> Head:
        count = len(self.target.outputs)
        # Softmax ignores what all classes share, so it is taken out and left off the heatmaps.
        centring = np.eye(count) - (count > 1) / count
        spreads = [(each @ centring).std(axis=0).mean() for each in np.split(streams, 3, axis=1)]
        scales = 1 / np.clip(spreads, 1e-6, None)
        mixings = [np.kron((scales * blend)[:, None], centring) for blend in _BLENDS]
        best = self.choose([streams @ mixing for mixing in mixings])
        scores = streams @ mixings[best]
        line = fit_line(self.target, scores, self.raw)
        target = self.target.with_threshold(self.target.link(line.apply(scores)), self.raw)
        linear = fit_line(self.target, streams[:, 2 * count :], self.raw).calibration
        blend: dict[str, object] = dict(zip(_STREAMS, _BLENDS[best], strict=True))
        share = round(1 - _BLENDS[best][0], 2)
        return Head(target, mixings[best], line.calibration, linear, {}, share, [blend])
