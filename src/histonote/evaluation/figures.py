"""A predictor's figures, with bootstrap intervals by patient."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from histonote.errors import InputError
from histonote.evaluation.metrics import Ranking, called_right, macro
from histonote.evaluation.truth import Predictor, Truth

RESAMPLES = 1000
_BLOCK = 100  # resamples at a time, which bounds the memory
# With fewer patients in a class, resamples barely differ and an interval would feign certainty.
_FEWEST_PATIENTS = 3

Draws = Sequence[NDArray[np.uint8]]
"""Blocks of shape (patients, resamples): how often each patient is drawn."""


@dataclass(frozen=True)
class Estimate:
    """One figure, and the counts behind it."""

    value: float | None
    """None where it is undefined, as an AUC is without both positives and negatives."""
    interval: tuple[float, float] | None
    """The central 95% of resamples of the patients; None where there are too few, or none drawn."""
    count: int
    """An AUC's positives, a share's numerator, or the AUCs that a mean is of."""
    total: int
    """An AUC's cases, a share's denominator, or the AUCs that a mean could have been of."""


@dataclass(frozen=True)
class Figures:
    """How well one predictor does on some slides. Unknown labels are ignored."""

    subset_accuracy: Estimate
    """The share of slides on which every known label is called correctly."""
    auc: dict[str, Estimate]
    """By label, on all slides that know it; as are `sensitivity` and `specificity`."""
    sensitivity: dict[str, Estimate]
    specificity: dict[str, Estimate]
    within_parent_auc: dict[str, Estimate]
    """By child: its predominant patients against the other predominant patients."""
    within_parent_macro_auc: dict[str, Estimate]
    """By parent: the mean of its children's defined `within_parent_auc`."""
    presence_auc: dict[str, Estimate]
    """By child: present against absent, on the slides that have the parent."""


def pick(figures: Figures, kind: str, label: str = "") -> Estimate | None:
    """A figure by its field's name. None for a label that the predictor was given."""
    figure: Estimate | dict[str, Estimate] = getattr(figures, kind)
    return figure.get(label) if isinstance(figure, dict) else figure


def draw_patients(patients: int) -> Draws:
    """Always the same, so that two models scored on one cohort meet the same resamples."""
    generator = np.random.default_rng(0)

    def resample() -> NDArray[np.uint8]:
        drawn = generator.integers(patients, size=patients)
        return np.bincount(drawn, minlength=patients).astype(np.uint8)

    return [
        np.stack([resample() for _ in range(_BLOCK)], axis=1) for _ in range(RESAMPLES // _BLOCK)
    ]


def measure(truth: Truth, predictor: Predictor, draws: Draws = ()) -> Figures:
    """The figures on slides that each have a known label. Without `draws`, no intervals."""
    every = zip(truth.names, truth.targets.T, predictor.calls.T, strict=True)
    columns = [column for column in every if column[0] not in predictor.told]
    within = truth.predominance(predictor)
    families = {
        parent: [within[child] for child in within if truth.parents[child] == parent]
        for parent in truth.parents.values()
    }

    def share(hits: NDArray[np.bool_], rows: NDArray[np.bool_]) -> Estimate:
        return _share(hits[rows], truth.units[rows], draws)

    return Figures(
        _share(called_right(truth.targets, predictor.calls), truth.units, draws),
        {name: _auc(ranking, draws) for name, ranking in truth.rankings(predictor).items()},
        {name: share(calls, targets == 1) for name, targets, calls in columns},
        {name: share(~calls, targets == 0) for name, targets, calls in columns},
        {child: _auc(ranking, draws) for child, ranking in within.items()},
        {parent: _macro_auc(rankings, draws) for parent, rankings in families.items()},
        {child: _auc(ranking, draws) for child, ranking in truth.presence(predictor).items()},
    )


def _share(hits: NDArray[np.bool_], units: NDArray[np.int64], draws: Draws) -> Estimate:
    samples = []
    if len(np.unique(units)) >= _FEWEST_PATIENTS:
        with np.errstate(invalid="ignore"):
            samples = [block[units[hits]].sum(axis=0) / block[units].sum(axis=0) for block in draws]
    value = float(hits.mean()) if len(hits) else None
    return Estimate(value, _interval(samples), int(hits.sum()), len(hits))


def _auc(ranking: Ranking, draws: Draws) -> Estimate:
    enough = min(ranking.patients) >= _FEWEST_PATIENTS
    interval = _interval([ranking.resampled(block) for block in draws if enough])
    positives = len(ranking.positives)
    return Estimate(ranking.auc, interval, positives, positives + len(ranking.negatives))


def _macro_auc(rankings: Sequence[Ranking], draws: Draws) -> Estimate:
    defined = [ranking for ranking in rankings if ranking.auc is not None]
    samples = []
    if defined and min(min(each.patients) for each in defined) >= _FEWEST_PATIENTS:
        samples = [np.mean([each.resampled(block) for each in defined], axis=0) for block in draws]
    value = macro(ranking.auc for ranking in defined)
    return Estimate(value, _interval(samples), len(defined), len(rankings))


def _interval(samples: Sequence[NDArray[np.float64]]) -> tuple[float, float] | None:
    """Resamples in which the figure is undefined are left out."""
    if not samples:
        return None
    low, high = np.nanpercentile(np.concatenate(samples), [2.5, 97.5])
    return float(low), float(high)


FORMAT_VERSION = 1


@dataclass(frozen=True)
class Mistake:
    """A slide with a wrong call."""

    slide_id: str
    patient_id: str
    site: str
    labelled: tuple[str, ...]
    """The labels that the cohort has as present."""
    called: tuple[str, ...]
    """The labels that the model calls."""
    label: str
    """That of the worst call."""
    score: float
    """The model's probability of `label`."""
    flags: tuple[str, ...]


@dataclass(frozen=True)
class GroupFigures:
    """The figures on the slides of one site, or of one source."""

    name: str
    slides: int
    patients: int
    figures: Figures
    baselines: dict[str, Figures]


@dataclass(frozen=True)
class EvaluateResult:
    """What `evaluate` found."""

    split: str
    """The rows that were scored: a value of the `split` column, or "all"."""
    slides: int
    """Those that were scored: they have a prediction and a known label."""
    patients: int
    figures: Figures
    baselines: dict[str, Figures]
    """The same figures for predictors that never see a slide, by name, such as "constant"."""
    sites: tuple[GroupFigures, ...]
    sources: tuple[GroupFigures, ...]
    mistakes: tuple[Mistake, ...]
    """The worst first."""
    ranks_only: tuple[str, ...]
    """The labels whose scores are not calibrated."""
    from_reports: bool
    """The labels were read from reports, so the figures show agreement and not accuracy."""
    out_of_fold: int
    """The scored slides that were predicted by members that never saw their patient."""
    trained_on: tuple[str, ...]
    """The scored patients that the model is known to have learned from."""
    without_prediction: tuple[str, ...]
    """Labelled slides of that split that have no prediction."""
    without_labels: tuple[str, ...]
    """Predicted slides of that split that have no known label."""
    not_in_cohort: tuple[str, ...]
    """Predicted slides that the cohort does not name."""
    warnings: tuple[str, ...]
    """Sentences on why the figures may be too high."""
    caveats: tuple[str, ...]
    """Sentences on what the figures cannot show."""
    failures: tuple[InputError, ...]
    """The faulty rows of either table."""
    _truth: Truth = field(repr=False, compare=False)
    _predictors: dict[str, Predictor] = field(repr=False, compare=False)
    """For the plots: the model's answers under "model", and the trivial predictors'."""

    def as_json(self) -> dict[str, object]:
        """What `evaluation.json` holds. The first paper's metrics lead it, as plain numbers."""
        names = (each.name for each in dataclasses.fields(self) if not each.name.startswith("_"))
        subset = self.figures.subset_accuracy
        labels = {
            name: {
                "auc": auc.value,
                "positives": auc.count,
                "negatives": auc.total - auc.count,
                "unknown": self.slides - auc.total,
            }
            for name, auc in self.figures.auc.items()
        }
        return {
            "format_version": FORMAT_VERSION,
            "subset_accuracy": subset.value,
            "correct": subset.count,
            "labels": labels,
            **{name: _plain(getattr(self, name)) for name in names if name != "failures"},
        }


def _plain(value: object) -> object:
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return dataclasses.asdict(value)
    if isinstance(value, dict):
        return {key: _plain(each) for key, each in value.items()}
    return list(map(_plain, value)) if isinstance(value, tuple) else value
