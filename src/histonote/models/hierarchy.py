"""The scheme's nested labels as a model learns and predicts them."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from histonote.cohort import SlideRecord
from histonote.predictions import scheme_families
from histonote.scheme import Label, Scheme


@dataclass(frozen=True)
class Hierarchy:
    scheme: Scheme
    labels: tuple[str, ...]

    @cached_property
    def ancestors(self) -> dict[str, tuple[str, ...]]:
        """For each label, those of `labels` above it, the nearest first."""
        return {name: self._above(name) for name in self.labels}

    @cached_property
    def families(self) -> dict[str, tuple[str, ...]]:
        """The siblings of which one can be predominant, by their parent in the scheme."""
        return scheme_families(self.scheme, self.labels)

    @cached_property
    def contenders(self) -> tuple[str, ...]:
        """The children that can be predominant."""
        return tuple(child for children in self.families.values() for child in children)

    def joint(self, conditional: Mapping[str, float]) -> dict[str, float]:
        """Multiply each label's probability given its parent by those of all above it."""
        joint: dict[str, float] = {}
        for name in self._from_the_top:
            above = self.ancestors[name]
            joint[name] = conditional[name] * (joint[above[0]] if above else 1.0)
        return {name: joint[name] for name in self.labels}

    def decide(
        self,
        joint: Mapping[str, float],
        passed: Collection[str],
        dominance: Mapping[str, float],
        not_ruled_out: Collection[str],
        parents: Collection[str] | None = None,
    ) -> tuple[set[str], dict[str, str]]:
        """The labels to call, and the predominant child of each parent that is present.

        Args:
            joint: Of two labels that exclude each other, the more probable is called.
            passed: The labels that have reached their thresholds.
            dominance: How likely each contender is to be predominant.
            not_ruled_out: Children that may be predominant, and so called, if no sibling passed.
            parents: Those for which a predominant child may be named; by default all.
        """
        called: set[str] = set()
        predominant: dict[str, str] = {}
        # The sort is stable, so a parent comes before a child that is just as probable.
        for name in sorted(self._from_the_top, key=joint.__getitem__, reverse=True):
            if name in passed and self._fits(name, called):
                called.add(name)
        for parent in sorted(self.families, key=lambda name: len(self._above(name))):
            children = self.families[parent]
            present = parent in called or called.intersection(children)
            if present and (parents is None or parent in parents):
                possible = [name for name in children if name in called or name in not_ruled_out]
                if possible := [name for name in possible if self._fits(name, called)]:
                    ranks = {name: (name in called, dominance[name]) for name in possible}
                    predominant[parent] = max(ranks, key=ranks.__getitem__)
                    called.add(predominant[parent])
        return called, predominant

    def _fits(self, name: str, called: set[str]) -> bool:
        return called.issuperset(self.ancestors[name]) and called.isdisjoint(self._excluded[name])

    def _above(self, name: str) -> tuple[str, ...]:
        parent = self.scheme.labels[name].parent
        if parent is None:
            return ()
        return (parent,) * (parent in self.labels) + self._above(parent)

    @cached_property
    def _from_the_top(self) -> list[str]:
        return sorted(self.labels, key=lambda name: len(self.ancestors[name]))

    @cached_property
    def _excluded(self) -> dict[str, set[str]]:
        follows = {name: self.scheme.implied({name: Label.PRESENT}) for name in self.labels}
        return {
            name: {other for other, label in labels.items() if label is Label.ABSENT}
            for name, labels in follows.items()
        }


UNNAMED = 0.5
"""The weight, as a negative, of a child that goes unnamed where a sibling is named."""
SILENT = 0.1
"""The same where none is named, unless the table makes a habit of marking the child absent."""
MINOR = 0.7
"""The target of a child that is present while a sibling is predominant."""
_FEWEST_PATIENTS, _FEWEST_SETTLED = 5, 20
"""In each class, for a score to be called calibrated: of all slides, or of the settled ones."""

_Known = Mapping[str, Label]


@dataclass(frozen=True)
class LabelTargets:
    """What each slide's labels give each output to learn."""

    values: NDArray[np.float64]
    """(S, O), from 0 to 1."""
    weights: NDArray[np.float64]
    """(S, O); 0 where a slide says nothing of the output. A patient's slides share one weight."""
    shares: NDArray[np.float64]
    """(S,): one over the patient's number of slides."""
    applies: NDArray[np.bool_]
    """(S, O): the output's parent, if the model has one, is present."""
    trusted: NDArray[np.bool_]
    """(S, O): the slides that can calibrate the output. None can for one that only ranks."""
    families: tuple[list[int], ...]
    """The outputs, in groups of siblings."""
    roots: tuple[int, ...]
    """The outputs whose labels have no parent in the scheme."""

    @property
    def varied(self) -> NDArray[np.bool_]:
        """(O,): there is more than one class to learn from."""
        learned = np.ma.masked_where(self.weights == 0, self.values)
        return np.asarray((learned.max(axis=0) > learned.min(axis=0)).filled(False))

    def for_scoring(self, output: int) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """Values and weights: the labels themselves if trusted, or else what was trained on."""
        if (trusted := self.trusted[:, output]).any():
            return np.ceil(self.values[:, output]), self.shares * trusted
        return self.values[:, output], self.weights[:, output]

    def classes(self, output: int) -> NDArray[np.int64]:
        """`for_scoring` as 1, 0, or -1 for a slide that does not count."""
        values, weights = self.for_scoring(output)
        return np.where(weights > 0, values > 0, -1)

    def among(self, slides: NDArray[np.bool_]) -> "LabelTargets":
        """The same, learning only from `slides`."""
        return replace(self, weights=self.weights * slides[:, None])


def make_targets(
    slides: Sequence[SlideRecord], hierarchy: Hierarchy, fewest_patients: int = _FEWEST_PATIENTS
) -> LabelTargets:
    """A child learns only where its parent is present, so its output is a conditional."""
    scheme, labels = hierarchy.scheme, hierarchy.labels
    known = [scheme.implied(slide.labels) for slide in slides]
    per_patient = Counter(slide.patient for slide in slides)
    shares = np.array([1 / per_patient[slide.patient] for slide in slides])
    outputs = (*labels, *hierarchy.contenders)
    values, weights = np.zeros((2, len(slides), len(outputs)))
    applies, trusted = np.zeros((2, *values.shape), bool)
    families: dict[tuple[str | None, bool], list[int]] = {}
    for column, name in enumerate(outputs):
        parent, of_presence = scheme.labels[name].parent, column < len(labels)
        families.setdefault((parent, of_presence), []).append(column)
        siblings = scheme.children(parent) if parent else ()
        above = hierarchy.ancestors[name][:1]
        applies[:, column] = [all(_present(row, each) for each in above) for row in known]
        rule = _presence if of_presence else _dominance
        values[:, column], weight = np.transpose([rule(row, name, siblings) for row in known])
        weight *= applies[:, column]
        if of_presence:
            omitted = _mostly_omitted(known, name, siblings)
            if omitted or (weight.any() and values[weight > 0, column].all()):
                within = np.array([parent is not None and _present(row, parent) for row in known])
                weight[within & (weight == 0)] = SILENT
            if omitted:
                fair, fewest = _settled(known, siblings, labels), _FEWEST_SETTLED
            else:
                fair, fewest = np.array([name in row for row in known]), fewest_patients
            fair &= applies[:, column]
            patients = np.bincount(values[fair, column] > 0, shares[fair], minlength=2)
            trusted[:, column] = fair & (patients.min().round() >= fewest)
        weights[:, column] = weight * shares
    roots = tuple(families.get((None, True), ()))
    return LabelTargets(values, weights, shares, applies, trusted, tuple(families.values()), roots)


def _present(row: _Known, name: str) -> bool:
    return row.get(name, Label.UNKNOWN) >= Label.PRESENT


def _names_any(row: _Known, siblings: Sequence[str]) -> bool:
    return any(_present(row, each) for each in siblings)


def _presence(row: _Known, name: str, siblings: Sequence[str]) -> tuple[float, float]:
    """The target and its weight."""
    if name not in row:
        return 0, UNNAMED * _names_any(row, siblings)
    if row[name] is Label.PRESENT and Label.PREDOMINANT in map(row.get, siblings):
        return MINOR, 1
    return row[name].target, 1


def _dominance(row: _Known, name: str, siblings: Sequence[str]) -> tuple[float, float]:
    """The same for being predominant. Where none is marked so, those present share the chance."""
    if marked := [each for each in siblings if row.get(each) is Label.PREDOMINANT]:
        return (name in marked) / len(marked), 1
    if named := [each for each in siblings if _present(row, each)]:
        return (name in named) / len(named), UNNAMED
    return 0, 0


def _mostly_omitted(known: Sequence[_Known], name: str, siblings: Sequence[str]) -> bool:
    """Whether the table omits the child more often than it rules it out, where a sibling is named.

    Reports do that, as they name what is present. Calibrating on every known cell would then make
    each child near certain.
    """
    beside = [row.get(name) for row in known if _names_any(row, siblings)]
    return beside.count(None) > beside.count(Label.ABSENT)


def _settled(
    known: Sequence[_Known], siblings: Sequence[str], labels: Sequence[str]
) -> NDArray[np.bool_]:
    """The slides that know all siblings, where being known does not give away a label's value."""
    wanted = set(siblings).intersection(labels)
    return np.array([row.keys() >= wanted and _names_any(row, siblings) for row in known])
