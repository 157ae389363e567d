"""One slide's labels, from tables that may disagree."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from histonote.assembly.sheets import Entry
from histonote.corrections import corrected
from histonote.labels import Label
from histonote.scheme import Scheme


class Remark(NamedTuple):
    """Something that a person should look at."""

    id: str
    """A slide's, or for an unmatched row, the row's."""
    table: str
    detail: str


def merge(
    slide: str, stated: Sequence[tuple[str, Entry]], scheme: Scheme, conflicts: list[Remark]
) -> dict[str, Label]:
    """The slide's labels, from its row in each table, the strongest first."""
    sound = []
    for table, row in stated:
        labels, pairs = _without_contradictions(row.labels, scheme)
        sound.append((table, labels))
        if pairs:
            detail = (
                f"{pairs[0][0]} contradicts {pairs[0][1]} in the row {row.id}, so both are unknown"
            )
            conflicts.append(Remark(slide, table, detail))
    merged: dict[str, Label] = {}
    for _, labels in reversed(sound):
        merged = corrected(merged, labels, scheme)
    for table, labels in sound[1:]:
        changes = [
            f"{name} {label.name.lower()} becomes {merged.get(name, Label.UNKNOWN).name.lower()}"
            for name, label in labels.items()
            if not _holds(label, merged.get(name, Label.UNKNOWN))
        ]
        if changes:
            conflicts.append(Remark(slide, table, f"overruled: {', '.join(changes)}"))
    return merged


def _holds(stated: Label, merged: Label) -> bool:
    return stated in (merged, Label.UNKNOWN) or (stated, merged) == (
        Label.PRESENT,
        Label.PREDOMINANT,
    )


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
