"""Who wins where labels clash: a person over a report, and a new correction over an older one."""

from collections.abc import Mapping

from histonote.labels import Label
from histonote.scheme import Scheme

Labels = Mapping[str, Label]


def corrected(reported: Labels, corrections: Labels, scheme: Scheme) -> dict[str, Label]:
    """A slide's known labels: its corrections, what follows from them, and the report's rest."""
    corrections = {name: label for name, label in corrections.items() if name in scheme.labels}
    known = {name: label for name, label in reported.items() if label >= Label.ABSENT}
    if not corrections:
        return known
    merged = scheme.implied({**_survivors(known, corrections, scheme), **corrections})
    return {name: merged[name] for name in merged if corrections.get(name) is not Label.UNKNOWN}


def displaced(standing: Labels, new: Labels, scheme: Scheme) -> dict[str, Label | None]:
    """What `new` corrections do to the other standing ones. None withdraws one."""
    older = {name: label for name, label in standing.items() if name in scheme.labels}
    answered = [name for name in scheme.implied(new) if older.get(name) is Label.UNKNOWN]
    kept = _survivors(older, new, scheme)
    after = {name: None if name in answered else kept.get(name) for name in older}
    return {name: after[name] for name in older if name not in new and after[name] != older[name]}


def _survivors(older: Labels, winners: Labels, scheme: Scheme) -> dict[str, Label]:
    """What is left of `older`. An overruled label takes along the absences that followed from it.

    So a squamous carcinoma that is corrected to adenocarcinoma no longer lacks every pattern.
    """
    overruled = {name: old for name, old in older.items() if _clashes(name, old, winners, scheme)}
    followed = scheme.implied(overruled)
    return {
        name: Label.PRESENT if _outranked(name, label, winners, scheme) else label
        for name, label in older.items()
        if name not in overruled and (label, followed.get(name)) != (Label.ABSENT, Label.ABSENT)
    }


def _clashes(name: str, label: Label, winners: Labels, scheme: Scheme) -> bool:
    """Whether a label cannot stand beside `winners`. A child cannot under an unknown parent."""
    if winners.get(name, label).target != label.target:
        return True
    settled = scheme.implied(winners)
    for other, follows in scheme.implied({name: label}).items():
        if winners.get(other) is Label.UNKNOWN and follows is not Label.ABSENT:
            return True
        if settled.get(other, follows).target != follows.target:
            return True
    return False


def _outranked(name: str, label: Label, winners: Labels, scheme: Scheme) -> bool:
    """Only one child of a parent predominates."""
    parent = scheme.labels[name].parent
    siblings = scheme.children(parent) if parent and label is Label.PREDOMINANT else ()
    return any(winners.get(other) is Label.PREDOMINANT for other in siblings if other != name)
