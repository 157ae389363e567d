"""One slide's labels, from tables that may disagree."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from histonote.assembly.result import CohortRemark
from histonote.assembly.statements import Statement
from histonote.corrections import corrected
from histonote.labels import Label
from histonote.scheme import Scheme


class _Merged(NamedTuple):
    labels: Mapping[str, Label]
    conflicts: list[tuple[int, str]]
    """A row's position, and what is wrong with it."""


class Merger:
    """It remembers its answers, as most slides have the same few labels."""

    def __init__(self, scheme: Scheme) -> None:
        self._scheme = scheme
        self._known: dict[object, _Merged] = {}

    def merge(
        self, slide: str, stated: Sequence[tuple[str, Statement]]
    ) -> tuple[dict[str, Label], list[CohortRemark]]:
        """The slide's labels and conflicts, from its row in each table, the strongest first."""
        key = tuple(tuple(row.labels.items()) for _, row in stated)
        if key not in self._known:
            self._known[key] = _merged([row.labels for _, row in stated], self._scheme)
        labels, conflicts = self._known[key]
        return dict(labels), [
            CohortRemark("conflicts", slide, stated[at][0], f"the row {stated[at][1].id} {detail}")
            for at, detail in conflicts
        ]


def _merged(rows: Sequence[Mapping[str, Label]], scheme: Scheme) -> _Merged:
    sound, conflicts = [], []
    for position, row in enumerate(rows):
        labels, pairs = _without_contradictions(row, scheme)
        sound.append(labels)
        if pairs:
            detail = f"contradicts itself, so {' and '.join(pairs[0])} are unknown"
            conflicts.append((position, detail))
    merged: dict[str, Label] = {}
    for labels in reversed(sound):
        merged = corrected(merged, labels, scheme)
    for position, labels in enumerate(sound[1:], start=1):
        changes = [
            f"{name} {label.name.lower()} becomes {merged.get(name, Label.UNKNOWN).name.lower()}"
            for name, label in labels.items()
            if not _holds(label, merged.get(name, Label.UNKNOWN))
        ]
        if changes:
            conflicts.append((position, f"is overruled: {', '.join(changes)}"))
    return _Merged(merged, conflicts)


def _holds(stated: Label, merged: Label) -> bool:
    promoted = stated is Label.PRESENT and merged is Label.PREDOMINANT
    return promoted or stated in (merged, Label.UNKNOWN)


def _without_contradictions(
    labels: Mapping[str, Label], scheme: Scheme
) -> tuple[Mapping[str, Label], list[tuple[str, str]]]:
    """The absences that followed from a doubtful label go with it."""
    if not (pairs := scheme.contradictions(labels)):
        return labels, pairs
    doubtful = {name for pair in pairs for name in pair}
    for name in list(doubtful):
        follows = scheme.implied({name: labels[name]})
        doubtful.update(other for other, label in follows.items() if label is Label.ABSENT)
    return {name: label for name, label in labels.items() if name not in doubtful}, pairs
