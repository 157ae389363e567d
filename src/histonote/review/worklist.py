"""The worklist: which slides need a second look or a label, and searching and sorting them."""

import enum
import hashlib
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, Field

from histonote.cohort import SlideRecord
from histonote.cohorts.corrections import Review, corrected
from histonote.errors import check_choice
from histonote.io.tables import id_key
from histonote.predictions import Prediction
from histonote.review.run_folder import RunContents, RunRecord, has_failed
from histonote.scheme import Label

# On a scale where the threshold is at 0.5, a score this near to it is uncertain.
_NEAR = 0.2


class TriageGroup(enum.IntEnum):
    """In the order of the worklist."""

    AMENDED = 0
    DISAGREE = 1
    UNCERTAIN = 2
    OTHER = 3
    REVIEWED = 4
    FAILED = 5


class Triage(NamedTuple):
    group: TriageGroup
    weight: float
    """From 0 to 1. Within a group, the slide with the highest weight comes first."""
    about: tuple[str, ...]
    """The labels that are disputed, or uncertain."""
    labels: Mapping[str, Label]
    """The known labels, with the corrections."""
    corrected: bool


def triage(
    slide: SlideRecord,
    prediction: Prediction | None,
    corrections: Mapping[str, Label],
    record: RunRecord,
    sent_back: bool = False,
) -> Triage:
    """The slide's place in the worklist. What a person has set, or that implies, is settled."""
    labels = corrected(slide.labels, corrections, record.scheme)

    def among(group: TriageGroup, weights: Mapping[str, float]) -> Triage:
        weight = max(weights.values(), default=0)
        return Triage(group, weight, tuple(weights), labels, bool(corrections))

    if has_failed(slide):
        return among(TriageGroup.FAILED, {})
    if sent_back:
        return among(TriageGroup.AMENDED, {})
    if prediction is not None:
        settled = {*corrections, *corrected({}, corrections, record.scheme)}
        disputes = {
            name: weight
            for name, weight in _disputes(prediction, labels, record)
            if name not in settled
        }
        if disputes:
            return among(TriageGroup.DISAGREE, disputes)
        doubts = dict(_doubts(prediction, record))
        if not corrections and (doubts or prediction.flags):
            return among(TriageGroup.UNCERTAIN, doubts)
    return among(TriageGroup.REVIEWED if corrections else TriageGroup.OTHER, {})


def score(prediction: Prediction, name: str) -> float:
    """What the label's threshold applies to: for a child, the probability given its parent."""
    return prediction.conditionals.get(name, prediction.scores[name])


def _disputes(
    prediction: Prediction, labels: Mapping[str, Label], record: RunRecord
) -> Iterator[tuple[str, float]]:
    """The labels that the model contradicts, weighted by its confidence; patterns weigh less.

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
    for name in prediction.probabilities:
        margin = _margin(prediction, name, record)
        label = record.scheme.labels.get(name)
        if margin < _NEAR and not (label and label.parent):
            yield name, 1 - margin


def _margin(prediction: Prediction, name: str, record: RunRecord) -> float:
    """0 at the label's threshold, and 0.5 at a score of 0 or 1."""
    value, threshold = score(prediction, name), record.thresholds.get(name, 0.5)
    room = threshold if value < threshold else 1 - threshold
    return 0.5 * abs(value - threshold) / room if room else 0.0


class Suggestion(NamedTuple):
    slide_id: str
    label: str
    """The unknown label that is the reason."""
    score: float


def label_next(open_labels: Mapping[str, Mapping[str, float]], count: int) -> list[Suggestion]:
    """Take the labels in turns, and for each the slide whose score is nearest to even odds.

    Args:
        open_labels: For each slide, the model's score of each label that is unknown for it.
    """
    queues: dict[str, list[Suggestion]] = {}
    for slide_id, scores in open_labels.items():
        for label, score in scores.items():
            queues.setdefault(label, []).append(Suggestion(slide_id, label, score))
    turns = sorted(
        (turn, abs(each.score - 0.5), each)
        for queue in queues.values()
        for turn, each in enumerate(sorted(queue, key=lambda each: abs(each.score - 0.5))[:count])
    )
    chosen: dict[str, Suggestion] = {}
    for *_, each in turns:
        chosen.setdefault(each.slide_id, each)
    return list(chosen.values())[:count]


NEXT, _SUGGESTIONS = "next", 10
"""The selection of the slides to label next, and its length."""
GROUPS = {group.name.lower(): group for group in TriageGroup}
MAX_SEARCH_CHARS = 500
_TEXT_SORTS = ("slide_id", "patient_id", "site")


class Selection(BaseModel, frozen=True):
    search: str = Field(default="", max_length=MAX_SEARCH_CHARS)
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
    """Every slide with its triage. A blind worklist is given no predictions, so it leaks none."""

    def __init__(self, run: RunContents, reviews: Mapping[str, Review], blind: bool) -> None:
        self._record = run.record
        self.slides = list(run.slides.values())
        self.predictions = {} if blind else run.predictions
        self.positions = {slide.slide_id: at for at, slide in enumerate(self.slides)}
        self.triages: dict[int, Triage] = {}
        self._names = list(self._record.scheme.labels)
        self._scored = run.target.outputs if run.target else self._names
        self._groups = np.zeros(len(self.slides), np.intp)
        self._weights = np.zeros(len(self.slides))
        self._present = np.zeros((len(self._names), len(self.slides)), bool)
        self._texts = [_searchable(slide) for slide in self.slides]
        self._searched: tuple[str, NDArray[np.bool_]] = ("", np.ones(len(self.slides), bool))
        self._orders: dict[str, NDArray[np.intp]] = {}
        self._suggestions: dict[str, Suggestion] | None = None
        # Ids go by site and date. In the order of their hashes, the first slides are a fair sample.
        ties = [hashlib.sha256(each.encode()).hexdigest() if blind else "" for each in run.slides]
        self._tied = np.argsort(ties, kind="stable")
        for slide_id in self.positions:
            self.update(slide_id, reviews.get(slide_id, Review({})))

    def update(self, slide_id: str, review: Review) -> None:
        at, prediction = self.positions[slide_id], self.predictions.get(slide_id)
        result = triage(self.slides[at], prediction, review.labels, self._record, review.sent_back)
        self.triages[at] = result
        self._groups[at], self._weights[at] = result.group, result.weight
        self._present[:, at] = [bool(result.labels.get(name)) for name in self._names]
        self._orders.pop("", None)
        self._suggestions = None

    def find(self, selection: Selection) -> Found:
        chosen = self._matches(selection.search)
        if selection.label:
            check_choice("label", selection.label, self._names)
            chosen = chosen & self._present[self._names.index(selection.label)]
        counts = np.bincount(self._groups[chosen], minlength=len(TriageGroup)).tolist()
        if selection.group == NEXT:
            order = np.array([self.positions[name] for name in self.suggestions()], np.intp)
        else:
            order = self._sorted(selection.sort)[:: -1 if selection.reverse else 1]
        if selection.group not in ("", NEXT):
            check_choice("group", selection.group, GROUPS)
            chosen = chosen & (self._groups == GROUPS[selection.group])
        sizes = dict(zip(GROUPS, counts, strict=True))
        if not sizes["amended"]:  # the page offers this rare group only when it has a slide
            del sizes["amended"]
        return Found(order[chosen[order]], sizes)

    def suggestions(self) -> dict[str, Suggestion]:
        """The slides to label next: one for each patient who may be trained on."""
        if self._suggestions is None:
            held_out = {slide.patient for slide in self.slides if not slide.may_train}
            by_patient = {
                slide.patient: (slide.slide_id, scores)
                for at, slide in enumerate(self.slides)
                if slide.patient not in held_out and (scores := self._open_labels(at))
            }
            found = label_next(dict(by_patient.values()), _SUGGESTIONS)
            self._suggestions = {each.slide_id: each for each in found}
        return self._suggestions

    def _open_labels(self, at: int) -> dict[str, float]:
        """The scores of a slide's unknown labels. A pattern counts once its parent is present."""
        prediction, result = self.predictions.get(self.slides[at].slide_id), self.triages[at]
        if prediction is None or prediction.flags or result.corrected:
            return {}
        return {
            name: score(prediction, name)
            for name, label in self._record.scheme.labels.items()
            if name in prediction.probabilities and name not in result.labels
            if label.parent is None or result.labels.get(label.parent)
        }

    def _sorted(self, sort: str) -> NDArray[np.intp]:
        if sort not in self._orders:
            self._orders[sort] = self._order(sort)
        return self._orders[sort]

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
        check_choice("sort", sort, [*_TEXT_SORTS, *(f"score:{name}" for name in self._scored)])
        if sort in _TEXT_SORTS:
            cells = [getattr(slide, sort).casefold() for slide in self.slides]
            return np.argsort(np.array(cells, object), kind="stable")
        scores = [sorted_score(self.predictions.get(name), sort) for name in self.positions]
        return np.argsort(-np.array(scores, float), kind="stable")  # None is NaN, which goes last


def sorted_score(prediction: Prediction | None, sort: str) -> float | None:
    """The score that `sort` names, if it names one and the slide has it."""
    name = sort.removeprefix("score:")
    if prediction is None or name not in prediction.scores:
        return None
    return score(prediction, name)


def _searchable(slide: SlideRecord) -> str:
    fields = (slide.slide_id, slide.patient_id, slide.report_id, slide.site, slide.split)
    failure = (slide.status, slide.message) if slide.message else ()
    return id_key("\n".join(dict.fromkeys((*fields, *failure)))).casefold()
