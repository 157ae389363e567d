"""The worklist: which slides need a second look, and searching and sorting them."""

import enum
import zlib
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, Field

from histonote.cohorts.corrections import corrected
from histonote.errors import check_choice
from histonote.io.tables import id_key
from histonote.predictions import Prediction
from histonote.review.run_folder import RunContents, RunEntry, RunRecord
from histonote.scheme import Label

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


GROUPS = {group.name.lower(): group for group in TriageGroup}
MAX_SEARCH_CHARS = 500
_TEXT_SORTS = ("slide_id", "patient_id", "site")


class Selection(BaseModel, frozen=True):
    search: str = Field("", max_length=MAX_SEARCH_CHARS)
    """Words that must all be among the slide's ids, site, split, status and message."""
    group: str = ""
    label: str = ""
    """Only slides that have this label, by report or correction."""
    sort: str = ""
    """A text column, or `score:` and a label. Without it, by priority."""
    reverse: bool = False


class Found(NamedTuple):
    positions: NDArray[np.intp]
    counts: dict[str, int]
    """By group, before the choice of one."""


class Worklist:
    """A blind worklist is made from entries without predictions, so it has none to give away."""

    def __init__(
        self, run: RunContents, corrections: Mapping[str, Mapping[str, Label]], blind: bool
    ) -> None:
        self._record = run.record
        self.entries = [entry.blinded() if blind else entry for entry in run.entries.values()]
        self.positions = {entry.slide_id: at for at, entry in enumerate(self.entries)}
        self.triages: dict[int, Triage] = {}
        self._names = list(self._record.scheme.labels)
        self._groups = np.zeros(len(self.entries), np.intp)
        self._weights = np.zeros(len(self.entries))
        self._present = np.zeros((len(self._names), len(self.entries)), bool)
        self._texts = [_searchable(entry) for entry in self.entries]
        self._searched: tuple[str, NDArray[np.bool_]] = ("", np.ones(len(self.entries), bool))
        self._orders: dict[str, NDArray[np.intp]] = {}
        # Ids go by site and date. Shuffled, the first hundred blind labels are a fair sample.
        ties = [zlib.crc32(each.encode()) if blind else 0 for each in self.positions]
        self._tied = np.argsort(ties, kind="stable")
        for slide_id in self.positions:
            self.update(slide_id, corrections.get(slide_id, {}))

    def update(self, slide_id: str, corrections: Mapping[str, Label]) -> None:
        if (at := self.positions.get(slide_id)) is None:  # it was a slide of an earlier run
            return
        result = self.triages[at] = triage(self.entries[at], corrections, self._record)
        self._groups[at], self._weights[at] = result.group, result.weight
        self._present[:, at] = [bool(result.labels.get(name)) for name in self._names]
        self._orders.pop("", None)

    def find(self, selection: Selection) -> Found:
        chosen = self._matches(selection.search)
        if selection.label:
            check_choice("label", selection.label, self._names)
            chosen = chosen & self._present[self._names.index(selection.label)]
        counts = np.bincount(self._groups[chosen], minlength=len(TriageGroup)).tolist()
        if selection.group:
            check_choice("group", selection.group, GROUPS)
            chosen = chosen & (self._groups == GROUPS[selection.group])
        if selection.sort not in self._orders:
            self._orders[selection.sort] = self._order(selection.sort)
        order = self._orders[selection.sort][:: -1 if selection.reverse else 1]
        return Found(order[chosen[order]], dict(zip(GROUPS, counts, strict=True)))

    def _matches(self, search: str) -> NDArray[np.bool_]:
        if search != self._searched[0]:
            chosen = np.ones(len(self._texts), bool)
            for word in id_key(search).casefold().split():
                chosen &= np.frombuffer(bytes([word in text for text in self._texts]), bool)
            self._searched = (search, chosen)
        return self._searched[1]

    def _order(self, sort: str) -> NDArray[np.intp]:
        if not sort:
            ranks = self._groups - self._weights / 2
            return self._tied[np.argsort(ranks[self._tied], kind="stable")]
        check_choice("sort", sort, [*_TEXT_SORTS, *(f"score:{name}" for name in self._names)])
        if sort in _TEXT_SORTS:
            cells = [getattr(entry, sort).casefold() for entry in self.entries]
            return np.argsort(np.array(cells, object), kind="stable")
        scores = [sorted_score(entry, sort) for entry in self.entries]
        return np.argsort(-np.array(scores, float), kind="stable")  # None is NaN, which goes last


def sorted_score(entry: RunEntry, sort: str) -> float | None:
    """The score that `sort` names, if it names one and the slide has it."""
    name = sort.removeprefix("score:")
    if entry.prediction is None or name not in entry.prediction.probabilities:
        return None
    return score(entry.prediction, name)


def _searchable(entry: RunEntry) -> str:
    fields = (entry.slide_id, entry.patient_id, entry.report_id, entry.site, entry.split)
    trouble = (entry.status, entry.message) if entry.message else ()
    return id_key("\n".join(dict.fromkeys((*fields, *trouble)))).casefold()
