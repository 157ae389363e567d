"""What `evaluate` returns, and the same as JSON and as a table."""

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal

from histonote.errors import InputError, check_choice
from histonote.evaluation.bootstrap import Estimate
from histonote.evaluation.samples import MODEL, TITLES, Sample
from histonote.io.tables import to_frame

if TYPE_CHECKING:
    import pandas
    from matplotlib.figure import Figure

FORMAT_VERSION = 1
COLUMNS = (
    *("outcome", "by", "group", "predictor", "metric", "class"),
    *("value", "low", "high", "patients", "slides"),
)
"""Of `EvaluateResult.to_frame()` and of its CSV file."""


@dataclass(frozen=True)
class Figures:
    """The metrics of Batchkala et al. for one predictor, by slide. Unknown labels are ignored."""

    subset_accuracy: Estimate
    """The share of slides on which every known label is called correctly."""
    auc: dict[str, Estimate]
    """By label, on the slides where that label is known. So are `sensitivity` and `specificity`."""
    sensitivity: dict[str, Estimate]
    specificity: dict[str, Estimate]
    within_parent_auc: dict[str, Estimate]
    """By child, such as a pattern: patients in whom it predominates, against those with another."""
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
    """The labels that the model calls, without those that only rank."""
    label: str
    """The label of the most confident wrong call."""
    score: float
    """The model's probability of `label`."""
    flags: tuple[str, ...]


@dataclass(frozen=True)
class GroupFigures:
    """The `Figures` on the slides of one site, or of one source."""

    name: str
    slides: int
    patients: int
    figures: Figures
    baselines: dict[str, Figures]


@dataclass(frozen=True)
class ScoreTable:
    """Each predictor's figures on one set of patients."""

    name: str
    """The site, fold or other group; empty for all patients."""
    patients: int
    slides: int
    figures: dict[str, dict[str, Estimate]]
    """By predictor ("model", "against", "linear", "site", "clinical", "combined"), then by metric.
    With several classes, "auc:solid" is one class against the rest and "auc" is their mean."""


@dataclass(frozen=True)
class OutcomeFigures:
    """The results for one question, such as a mutation, a set of subtypes or survival."""

    name: str
    title: str
    classes: dict[str, str]
    """Each one's title. A yes-or-no question has one class, and a number or a time has none."""
    metric: str
    """The main one: "auc", "spearman" or "c_index"."""
    by_patient: ScoreTable
    by_slide: ScoreTable
    groups: dict[str, tuple[ScoreTable, ...]]
    """By patient, for each "site", "source", "fold", "repeat" and "flag", where several exist."""
    differences: dict[str, Estimate]
    """In the main metric: the model minus each predictor. "combined" is that minus "clinical"."""
    p_values: dict[str, float]
    """The tests that apply; the manual's page on evaluation describes each."""
    confusion: dict[str, dict[str, int]]
    """Patients by true class, then by call. Empty where the model makes no calls."""
    hazard_ratio: Estimate | None
    """Of the high-risk group against the low-risk group."""
    flagged: int
    """The number of its slides that `predict` flagged."""
    _sample: Sample = field(repr=False, compare=False)
    _plots: tuple[str, ...] = field(repr=False, compare=False)
    _axis_label: str = field(repr=False, compare=False)
    """The name of the column that a number or a time comes from."""

    @property
    def main(self) -> Estimate:
        """The model's main metric, by patient."""
        return self.main_in(self.by_patient)

    def main_in(self, table: ScoreTable, predictor: str = MODEL) -> Estimate:
        """Return the main metric in one of this outcome's tables."""
        return table.figures[predictor][self.metric]

    def __repr__(self) -> str:
        return f"<{self.name}: {TITLES[self.metric]} {self.main}>"


@dataclass(frozen=True)
class Verdict:
    """What the figures amount to, in plain sentences."""

    level: Literal["signal", "site", "guessing", "too few"]
    """The best that any outcome reached. "site" is a signal that the hospital may explain."""
    headline: str
    details: tuple[str, ...]
    cautions: tuple[str, ...]
    """Reasons why the figures may not hold for new patients."""
    next_step: str

    @property
    def signal(self) -> bool:
        """Whether the model beats guessing by more than chance and the site explain."""
        return self.level == "signal"

    def __str__(self) -> str:
        return " ".join([self.headline, *self.details, *self.cautions, self.next_step])


@dataclass(frozen=True)
class FlowStep:
    """A line of the patient flow: the whole cohort, one reason for leaving it, or those scored."""

    step: str
    patients: int
    """A patient is counted at the step that removes the last of their slides."""
    slides: int


@dataclass(frozen=True)
class EvaluateResult:
    """What `evaluate` found."""

    verdict: Verdict
    outcomes: tuple[OutcomeFigures, ...]
    """The figures by patient and by slide. A scheme's labels can pose several questions."""
    split: str
    """The rows that were scored: a value of the `split` column, or "all"."""
    slides: int
    """The number scored: those with a prediction and a known label."""
    patients: int
    patients_named: bool
    """False where some slides name no patient, and so count as patients of their own."""
    flow: tuple[FlowStep, ...]
    methods: str
    """A paragraph for a manuscript, on what was run."""
    figures: Figures
    """Empty for a number or a time."""
    baselines: dict[str, Figures]
    """For a scheme's labels, the same for predictors that never see a slide, such as "constant"."""
    sites: tuple[GroupFigures, ...]
    sources: tuple[GroupFigures, ...]
    mistakes: tuple[Mistake, ...]
    """The worst first."""
    ranks_only: tuple[str, ...]
    """The labels whose scores are not calibrated."""
    from_reports: bool
    """The labels were read from reports, so the figures show agreement and not accuracy."""
    clinical: tuple[str, ...]
    """The clinical columns that the model was compared with."""
    transfer: str
    """What `predict` said of the slides: "familiar", "shifted", "too few slides", or nothing."""
    flagged: tuple[str, ...]
    """The scored slides that `predict` flagged."""
    out_of_fold: int
    """The number of scored slides that were predicted in cross-validation."""
    trained_on: tuple[str, ...]
    """The patients who are not scored because the model was trained on them."""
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
    failures: tuple[InputError, ...] = ()
    """The faulty rows of the tables."""

    @property
    def unit(self) -> str:
        """What the figures by patient really count: "patient", or "case" if some are unnamed."""
        return "patient" if self.patients_named else "case"

    def __repr__(self) -> str:
        size = f"{self.patients:,} {self.unit}s"
        shown = "".join(f"; {repr(each)[1:-1]}" for each in self.outcomes[:3])
        return f"<EvaluateResult: {self.verdict.level}; {size}{shown}>"

    def to_frame(self) -> "pandas.DataFrame":
        """Return a row for each figure: by outcome, group, predictor, metric and class."""
        return to_frame(COLUMNS, self.rows())

    def rows(self) -> Iterator[list[object]]:
        """Yield the rows of `to_frame()`."""
        for outcome in self.outcomes:
            whole = {"patient": [outcome.by_patient], "slide": [outcome.by_slide]}
            for by, tables in {**whole, **outcome.groups}.items():
                for table in tables:
                    for predictor, figures in table.figures.items():
                        for key, each in figures.items():
                            metric, _, name = key.partition(":")
                            yield [
                                *(outcome.name, by, table.name, predictor, metric, name),
                                *(each.value, *(each.interval or (None, None))),
                                *(table.patients, table.slides),
                            ]

    def plot(self, name: str | None = None) -> "Figure":
        """Return the first outcome's main plot, or the plot `name`, such as "egfr_confusion"."""
        from histonote.evaluation.plots import available

        plots = available(self)
        check_choice("name", name := name or next(iter(plots)), plots)
        return plots[name]()

    def as_json(self) -> dict[str, object]:
        """Return what `evaluation.json` holds."""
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
            **{name: _plain(value) for name, value in vars(self).items() if name != "failures"},
        }


def _plain(value: object) -> object:
    if dataclasses.is_dataclass(value):
        shown = {name: each for name, each in vars(value).items() if not name.startswith("_")}
        return _plain(shown | ({"signal": value.signal} if isinstance(value, Verdict) else {}))
    if isinstance(value, dict):
        return {key: _plain(each) for key, each in value.items()}
    return list(map(_plain, value)) if isinstance(value, tuple) else value
