"""A scheme's true labels and a predictor's scores as arrays, and the choice of labels to use."""

import contextlib
import dataclasses
import functools
import logging
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pydantic
from numpy.typing import NDArray

from histonote.cohort import Cohort, SlideRecord, read_cohort
from histonote.errors import Failures, InputError
from histonote.evaluation.metrics import Ranking, predominance_rankings
from histonote.io.tables import TableLike
from histonote.predictions import Prediction
from histonote.scheme import Label, LabelDefinition, Scheme, split_names

log = logging.getLogger(__name__)

Rows = NDArray[np.int64] | NDArray[np.bool_]


@dataclass(frozen=True, eq=False)
class Predictor:
    """The answers of a model or a baseline. Each array is (slides, labels)."""

    scores: NDArray[np.float64]
    calls: NDArray[np.bool_]
    given: NDArray[np.float64]
    """A child's score given its parent. For a label without a parent, its score."""
    oracle_labels: tuple[str, ...] = ()
    """The labels whose true values it is given. It is not scored on them."""

    @classmethod
    def of(cls, predictions: Sequence[Prediction], truth: "Truth") -> Self:
        parents, names = truth.parents, truth.names

        def given(prediction: Prediction, name: str) -> float:
            if name in prediction.conditionals or parents.get(name) in prediction.probabilities:
                return prediction.given(name, parents.get(name, name))
            return prediction.probabilities[name]

        return cls(
            np.array([[each.probabilities[name] for name in names] for each in predictions]),
            np.array([[each.calls[name] for name in names] for each in predictions]),
            np.array([[given(each, name) for name in names] for each in predictions]),
        )

    def take(self, rows: Rows) -> "Predictor":
        return Predictor(self.scores[rows], self.calls[rows], self.given[rows], self.oracle_labels)


@dataclass(frozen=True, eq=False)
class Truth:
    """The known labels of some slides."""

    scheme: Scheme
    names: tuple[str, ...]
    """The labels that are scored."""
    targets: NDArray[np.int64]
    """(slides, names): as the table states them."""
    implied: Mapping[str, NDArray[np.int64]]
    """Every label of the scheme, as a cell's value, with what follows from the table filled in."""
    patient_index: NDArray[np.int64]
    """Each slide's patient, numbered from 0."""

    @classmethod
    def of(cls, slides: Sequence[SlideRecord], names: Sequence[str], scheme: Scheme) -> Self:
        @functools.cache  # a large table has few different rows
        def filled(known: tuple[tuple[str, Label], ...]) -> list[int]:
            labels = scheme.implied(dict(known))
            return [int(labels.get(name, Label.UNKNOWN)) for name in scheme.labels]

        cells = np.array([filled(tuple(slide.labels.items())) for slide in slides], np.int64)
        stated = np.array([[name in slide.labels for name in names] for slide in slides], bool)
        implied = dict(zip(scheme.labels, cells.reshape(-1, len(scheme.labels)).T, strict=True))
        targets = np.stack([implied[name] for name in names], axis=1).clip(max=1)
        targets[~stated.reshape(targets.shape)] = Label.UNKNOWN
        patient_index = np.unique([slide.patient for slide in slides], return_inverse=True)[1]
        return cls(scheme, tuple(names), targets, implied, patient_index)

    @classmethod
    def of_classes(cls, names: Sequence[str], numbers: NDArray[np.float64]) -> Self:
        """A column's classes as labels outside any scheme. One name stands for class 1 of two."""
        targets = numbers[:, None] == np.arange(len(names)) + (len(names) == 1)
        no_scheme = Scheme.model_construct(name="", labels={})
        return cls(no_scheme, tuple(names), targets.astype(np.int64), {}, np.arange(len(numbers)))

    def take(self, rows: Rows) -> Self:
        implied = {name: cells[rows] for name, cells in self.implied.items()}
        return dataclasses.replace(
            self,
            targets=self.targets[rows],
            implied=implied,
            patient_index=self.patient_index[rows],
        )

    @property
    def parents(self) -> dict[str, str]:
        """Each scored child's parent, scored or not."""
        everyone = self.scheme.parents(self.scheme.labels)
        return {name: everyone[name] for name in self.names if name in everyone}

    def column(self, name: str) -> NDArray[np.int64]:
        return self.targets[:, self.names.index(name)]

    def within_parent(self, child: str) -> NDArray[np.int64]:
        """The child's targets on the slides that have its parent, and unknown on the others."""
        return np.where(self.implied[self.parents[child]] > 0, self.column(child), Label.UNKNOWN)

    def rankings(self, predictor: Predictor) -> dict[str, Ranking]:
        """Each label on all slides where it is known, as Batchkala et al. score it."""
        columns = zip(self.names, self.targets.T, predictor.scores.T, strict=True)
        return {
            name: Ranking(targets, scores, self.patient_index)
            for name, targets, scores in columns
            if name not in predictor.oracle_labels
        }

    def presence(self, predictor: Predictor) -> dict[str, Ranking]:
        """Each child, present against absent, on the slides that have its parent."""
        given = dict(zip(self.names, predictor.given.T, strict=True))
        return {
            child: Ranking(self.within_parent(child), given[child], self.patient_index)
            for child in self.parents
        }

    def predominance(self, predictor: Predictor) -> dict[str, Ranking]:
        """Each child's predominant patients against those of its siblings, scored or not."""
        given = dict(zip(self.names, predictor.given.T, strict=True))
        rankings: dict[str, Ranking] = {}
        for parent in set(self.parents.values()):
            family = self.scheme.children(parent)
            cells = np.stack([self.implied[child] for child in family], axis=1)
            scores = np.stack([given.get(child, np.zeros(len(cells))) for child in family], axis=1)
            rankings.update(
                zip(family, predominance_rankings(cells, scores, self.patient_index), strict=True)
            )
        return {child: rankings[child] for child in self.parents}


def read_selected(
    source: TableLike,
    scheme: Scheme,
    labels: str | Sequence[str] | None,
    failures: Failures,
    slide_ids: Collection[str] | None = None,
    columns: Mapping[str, str] | None = None,
) -> tuple[Cohort, Scheme]:
    """Read a cohort, keeping only the chosen `labels`. Returns it and a scheme that has them all.

    A name that `scheme` lacks is taken for a column, and becomes a label without a parent.
    """
    extended = with_columns_as_labels(scheme, labels)
    wanted = extended.choose(labels)
    cohort = read_cohort(source, extended, failures, slide_ids=slide_ids, columns=columns)
    path = cohort.path
    absent = [name for name in wanted if name not in cohort.labels]
    unknown = [name for name in absent if name not in scheme.labels]
    if unknown or len(absent) == len(wanted):
        cause = f"has no column for {' or '.join(unknown or wanted)}"
        raise InputError(path, cause, f"choose labels among {', '.join(cohort.labels)}")
    if labels and absent:
        log.warning("%s: no column for %s, so that is left out.", path, ", ".join(absent))
    names = tuple(name for name in cohort.labels if name in wanted)
    return dataclasses.replace(cohort, labels=names), extended


def with_columns_as_labels(scheme: Scheme, labels: str | Sequence[str] | None) -> Scheme:
    """`scheme`, with a label without a parent for each of `labels` that it lacks."""
    names = split_names(labels)
    if new := [name for name in names if name not in scheme.labels and name not in scheme.tasks]:
        with contextlib.suppress(pydantic.ValidationError):  # `choose` then explains the name
            definitions = scheme.labels | dict.fromkeys(new, LabelDefinition())
            return Scheme.model_validate(dict(scheme) | {"labels": definitions})
    return scheme
