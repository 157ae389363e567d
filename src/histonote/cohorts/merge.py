"""Merging the labels and other values that several tables give to one slide."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from histonote.cohorts.corrections import corrected
from histonote.scheme import Label, Scheme

_ENDPOINTS = {"os", "dss", "css", "pfs", "pfi", "dfs", "dfi", "rfs", "efs", "ttp"}
_OF_SURVIVAL = re.compile(
    r"(?:^|_)(?:time|duration|days?|weeks?|months?|years?|fu|events?|died|dead|deceased|alive)(?:_|$)"
    r"|surv|follow|death|vital|censor|recur|relaps|progress|^(?:status|outcome)$"
)


def of_one_outcome(first: str, second: str) -> bool:
    """Whether two columns may be, by their names, the time and the event of one outcome."""
    endpoints = set[str]()
    for column in (first, second):
        words = re.findall(r"[^\W\d_]+", column)
        named = _ENDPOINTS.intersection(words)
        if {"age", "pack"} & set(words) or not (named or _OF_SURVIVAL.search("_".join(words))):
            return False
        endpoints |= named
    return len(endpoints) < 2


class Merged(NamedTuple):
    labels: Mapping[str, Label]
    conflicts: list[tuple[int, str]]
    """A row's position, and what is wrong with it."""


def merge(rows: Sequence[Mapping[str, Label]], scheme: Scheme) -> Merged:
    """Merge the labels of `rows`, of which the earlier overrule the later."""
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
    return Merged(merged, conflicts)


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
