"""Who wins where labels clash: a person over a report, and a new correction over an older one."""

from collections.abc import Mapping

from histonote.labels import Label
from histonote.scheme import Scheme

Labels = Mapping[str, Label]


def corrected(reported: Labels, corrections: Labels, scheme: Scheme) -> dict[str, Label]:
    """A slide's known labels: the corrections, what follows from them, and the rest of `reported`.

    An overruled label takes along the absences that followed from it. A report of squamous
    carcinoma, corrected to adenocarcinoma, no longer says that every growth pattern is absent.
    """
    corrections = {name: label for name, label in corrections.items() if name in scheme.labels}
    known = {name: label for name, label in reported.items() if label >= Label.ABSENT}
    if not corrections:
        return known
    overruled = {
        name: label for name, label in known.items() if _clashes(name, label, corrections, scheme)
    }
    followed = scheme.implied(overruled)
    kept = {
        name: Label.PRESENT if _outranked(name, label, corrections, scheme) else label
        for name, label in known.items()
        if name not in overruled and followed.get(name) is not Label.ABSENT
    }
    merged = scheme.implied({**kept, **corrections})
    return {name: merged[name] for name in merged if corrections.get(name) is not Label.UNKNOWN}


def displaced(standing: Labels, new: Labels, scheme: Scheme) -> dict[str, Label | None]:
    """What `new` corrections do to the other standing ones. None withdraws one."""
    follows = scheme.implied(new)
    changes: dict[str, Label | None] = {}
    for name, label in standing.items():
        if name in new or name not in scheme.labels:
            continue
        if _clashes(name, label, new, scheme) or (label is Label.UNKNOWN and name in follows):
            changes[name] = None
        elif _outranked(name, label, new, scheme):
            changes[name] = Label.PRESENT
    return changes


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
