"""What `evaluate` returns, and the same as JSON and as a table."""

import dataclasses
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from histonote.errors import InputError
from histonote.evaluation.truth import Predictor, Truth
from histonote.io.tables import to_frame

if TYPE_CHECKING:
    import pandas
    from matplotlib.figure import Figure

FORMAT_VERSION = 1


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
    """An AUC's slides, a share's denominator, or the AUCs that a mean could have been of."""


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

    def __repr__(self) -> str:
        aucs = [f"{name} {each.value:.3f}" for name, each in self.figures.auc.items() if each.value]
        return f"<EvaluateResult: {self.slides:,} slides; AUC {', '.join(aucs[:3])}>"

    def to_frame(self) -> "pandas.DataFrame":
        """Return a row for each figure of the model and of the baselines."""
        rows = (
            [name, metric, label, each.value, *(each.interval or (None, None))]
            for name, figures in {"model": self.figures, **self.baselines}.items()
            for metric, found in vars(figures).items()
            for label, each in (found if isinstance(found, dict) else {"": found}).items()
        )
        return to_frame(["predictor", "metric", "label", "value", "low", "high"], rows)

    def plot(self) -> "Figure | None":
        """Return the ROC curves."""
        from histonote.evaluation.report import roc_figure

        return roc_figure({name: self._truth.rankings(p) for name, p in self._predictors.items()})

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
