"""Which slides deserve a second look, and how much."""

import enum
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from histonote.corrections import corrected
from histonote.labels import Label
from histonote.prediction import Prediction
from histonote.results.contents import RunEntry
from histonote.results.record import RunRecord

# On a scale where the threshold is at 0.5, a score this near to it is uncertain.
_NEAR = 0.2


class TriageGroup(enum.IntEnum):
    """In the order of the worklist."""

    DISAGREE = 0
    UNCERTAIN = 1
    OTHER = 2
    REVIEWED = 3
    FAILED = 4


class Triage(NamedTuple):
    group: TriageGroup
    weight: float
    """From 0 to 1. Within a group the heaviest comes first."""
    about: tuple[str, ...]
    """The labels that are disputed, or uncertain."""
    labels: Mapping[str, Label]
    """The known labels, with the corrections."""
    corrected: bool


def triage(entry: RunEntry, corrections: Mapping[str, Label], record: RunRecord) -> Triage:
    """A label that a person has set or confirmed, or that follows from one, is beyond dispute."""
    labels = corrected(entry.reported, corrections, record.scheme)

    def among(group: TriageGroup, weights: Mapping[str, float]) -> Triage:
        weight = max(weights.values(), default=0)
        return Triage(group, weight, tuple(weights), labels, bool(corrections))

    if entry.failed:
        return among(TriageGroup.FAILED, {})
    if entry.prediction is not None:
        settled = {*corrections, *corrected({}, corrections, record.scheme)}
        disputes = {
            name: weight
            for name, weight in _disputes(entry.prediction, labels, record)
            if name not in settled
        }
        if disputes:
            return among(TriageGroup.DISAGREE, disputes)
        doubts = dict(_doubts(entry.prediction, record))
        if not corrections and (doubts or entry.prediction.flags):
            return among(TriageGroup.UNCERTAIN, doubts)
    return among(TriageGroup.REVIEWED if corrections else TriageGroup.OTHER, {})


def score(prediction: Prediction, name: str) -> float:
    """What the label's threshold applies to: for a child, the probability given its parent."""
    return prediction.conditionals.get(name, prediction.probabilities[name])


def _disputes(
    prediction: Prediction, labels: Mapping[str, Label], record: RunRecord
) -> Iterator[tuple[str, float]]:
    """The labels that the model calls otherwise. The surer it is, the heavier; children weigh less.

    A child counts only under a parent that both sides accept, and only if its score is calibrated.
    """
    for name, called in prediction.calls.items():
        if name not in labels or called == bool(labels[name]):
            continue
        parent, sureness = record.scheme.labels[name].parent, _margin(prediction, name, record)
        calibrated = name not in record.ranks_only
        if parent is None:
            yield name, 0.5 + sureness
        elif labels.get(parent) and prediction.calls.get(parent, True) and calibrated:
            yield name, sureness


def _doubts(prediction: Prediction, record: RunRecord) -> Iterator[tuple[str, float]]:
    for name in prediction.calls:
        margin = _margin(prediction, name, record)
        if margin < _NEAR and record.scheme.labels[name].parent is None:
            yield name, 1 - margin


def _margin(prediction: Prediction, name: str, record: RunRecord) -> float:
    """0 at the label's threshold, and 0.5 at a score of 0 or 1."""
    value, threshold = score(prediction, name), record.thresholds.get(name, 0.5)
    room = threshold if value < threshold else 1 - threshold
    return 0.5 * abs(value - threshold) / room if room else 0.0
