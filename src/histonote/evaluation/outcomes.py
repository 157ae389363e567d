"""The questions that a target poses, each with its true values and a way to read the answers.

A column or survival is one question. A scheme poses several: one for each set of exclusive labels
or other top-level label, one for the predominant child of each parent, and one for each child's
presence on the slides that have its parent.
"""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from histonote.evaluation.metrics import Bools, Floats, Index
from histonote.evaluation.samples import Answers
from histonote.evaluation.significance import group_means
from histonote.evaluation.tables import joined
from histonote.evaluation.truth import Truth
from histonote.predictions import Prediction
from histonote.scheme import Label, Scheme
from histonote.targets import Binary, Classes, Labels, Survival, Target

_NONE = "Other or none"


@dataclass(frozen=True, eq=False)
class Outcome:
    """One question, on all of a cohort's labelled slides."""

    name: str
    title: str
    """As it reads within a sentence."""
    target: Target
    """Its `outputs` name the columns of `truth`."""
    truth: Floats
    """(slides, columns), as in `Sample`. A slide to which the question does not apply is NaN."""
    classes: dict[str, str]
    """Each column's name and title. Empty for a number or a time."""
    events: Bools | None = None
    negative: str = _NONE
    """The title of having none of the classes."""
    parent: str | None = None
    """Where the scores are those given this label."""
    predominance: bool = False
    has_calls: bool = True
    calibrated: bool = True

    @property
    def metrics(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys([*self.target.metrics, *["accuracy"] * (len(self.classes) > 1)]))

    @property
    def known(self) -> Bools:
        return np.asarray(~np.isnan(self.truth).all(axis=1))

    def answers(self, predictions: Sequence[Prediction]) -> Answers:
        """The model's own answers, a row for each prediction."""
        parent = self.parent or ""

        def score(each: Prediction, name: str) -> float:
            has_parent = name in each.conditionals or parent in each.probabilities
            return each.given(name, parent) if parent and has_parent else each.scores[name]

        def call(each: Prediction, name: str) -> bool:
            named = each.predominant.get(parent) == name
            return named if self.predominance else each.calls.get(name, False)

        scores, calls = (self._table(predictions, cell) for cell in (score, call))
        silent = not (calls.any() if self.predominance else self.has_calls and predictions[0].calls)
        return Answers(scores, None if silent else calls.astype(bool))

    def linear_answers(self, predictions: Sequence[Prediction]) -> Answers | None:
        """Those of the linear model on the mean features, if every prediction has them."""

        def score(each: Prediction, name: str) -> float:
            return each.linear[name] / (each.linear.get(self.parent or "") or 1)

        whole = all(each.linear.keys() >= set(self.target.outputs) for each in predictions)
        return Answers(self._table(predictions, score)) if whole else None

    def _table(
        self, predictions: Sequence[Prediction], cell: Callable[[Prediction, str], float]
    ) -> Floats:
        names = self.target.outputs
        return np.array([[cell(each, name) for name in names] for each in predictions], np.float64)

    def pooled(self, answers: Answers, groups: Index) -> Answers:
        """The mean answer of each group of slides, as `patients.csv` has it for a column."""
        target, (scores, calls) = self.target, answers
        if isinstance(target, Labels):
            means = group_means(scores, groups)
        else:
            means = target.link(group_means(target.unlink(scores), groups))
        means = means.astype(np.float32).astype(np.float64) if self.parent else means  # keeps ties
        if calls is None:
            return Answers(means)
        votes = group_means(calls.astype(np.float64), groups)
        if self.predominance or isinstance(target, Classes):
            decided = means.argmax(axis=1)[:, None] == np.arange(means.shape[1])
        else:  # the threshold lies between the highest score without a call and the lowest with one
            low = np.where(calls, -np.inf, scores).max(axis=0)
            high = np.where(calls, scores, np.inf).min(axis=0)
            decided = means >= np.clip(getattr(target, "threshold", 0.5), low, high)
        agreed = (votes % 1 == 0).all(axis=1, keepdims=True)
        return Answers(means, np.where(agreed, votes == 1, decided))


def column_outcomes(target: Target, values: Floats, scored: Bools) -> list[Outcome]:
    """The question of a column or of survival, unless the `scored` slides do not differ in it."""
    name = target.name
    if isinstance(target, Survival):
        events = values[:, 1] == 1
        outcome = Outcome("survival", name, target, values[:, :1], {}, events)
        return [outcome] * bool(events[scored].any() and scored.sum() > 1)
    if not _varies(values[scored, 0]):
        return []
    if isinstance(target, Binary):
        negative, positive = (f"{name} = {c}" if c.isdecimal() else c for c in target.classes)
        return [Outcome(name, name, target, values, {name: positive}, negative=negative)]
    if isinstance(target, Classes):
        truth = (values == np.arange(len(target.classes))).astype(np.float64)
        return [Outcome(name, name, target, truth, {each: each for each in target.classes})]
    return [Outcome(name, name, target, values, {})]


def scheme_outcomes(truth: Truth, scored: Bools, ranks_only: Collection[str]) -> Iterator[Outcome]:
    """The questions on which the `scored` slides differ, those at the top of the scheme first."""
    scheme, parents = truth.scheme, truth.parents

    def present(name: str) -> Floats:
        return np.where(truth.implied[name] < 0, np.nan, truth.implied[name] > 0)

    def outcome(
        name: str, title: str, columns: dict[str, Floats], parent: str | None = None
    ) -> Outcome:
        calibrated = not any(each in ranks_only for each in columns)
        predominance = parent is not None and name not in columns
        return Outcome(
            name,
            title,
            Labels(columns=tuple(columns)),
            np.column_stack([*columns.values()]),
            {each: scheme.title(each) for each in columns},
            negative=_NONE if len(columns) > 1 else f"Not {_noun(scheme, *columns)}",
            parent=parent,
            predominance=predominance,
            has_calls=calibrated or parent is None,
            calibrated=calibrated and not predominance,
        )

    roots = [name for name in truth.names if name not in parents and _varies(present(name)[scored])]
    for names in _rivals(scheme, roots):
        nouns = [_noun(scheme, name) for name in names]
        title = joined(nouns, "against" if len(names) == 2 else "and")
        yield outcome("_".join(names[:3]), title, {name: present(name) for name in names})
    for parent in dict.fromkeys(parents.values()):
        first = {name: truth.implied[name] == Label.PREDOMINANT for name in scheme.children(parent)}
        ranked = np.any([*first.values()], axis=0)
        columns = {name: np.where(ranked, first[name], np.nan) for name in first if name in parents}
        if columns := {name: each for name, each in columns.items() if _varies(each[scored])}:
            title = f"the predominant type of {_noun(scheme, parent)}"
            yield outcome(f"{parent}_predominant", title, columns, parent)
    for child, parent in parents.items():
        within = np.where(truth.implied[parent] > 0, present(child), np.nan)
        if _varies(within[scored]):
            title = f"{_noun(scheme, child)} within {_noun(scheme, parent)}"
            yield outcome(child, title, {child: within}, parent)


def _rivals(scheme: Scheme, names: Sequence[str]) -> list[list[str]]:
    """Divide `names` into sets of labels that all exclude each other."""
    sets: list[list[str]] = []
    for name in names:
        rivals = set(scheme.rivals(name))
        if home := next(filter(rivals.issuperset, sets), None):
            home.append(name)
        else:
            sets.append([name])
    return sets


def _varies(values: Floats) -> bool:
    return len(np.unique(values[~np.isnan(values)])) > 1


def _noun(scheme: Scheme, name: str) -> str:
    """A label's title within a sentence. An abbreviation keeps its capitals."""
    title = scheme.title(name)
    return title if title[:2].isupper() else title[:1].lower() + title[1:]
