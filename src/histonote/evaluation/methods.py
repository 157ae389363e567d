"""A methods paragraph for a manuscript, made only of what an evaluation really did."""

from collections.abc import Iterator, Sequence

from histonote import __version__
from histonote.errors import counted
from histonote.evaluation.baselines import FOLDS
from histonote.evaluation.bootstrap import RESAMPLES
from histonote.evaluation.provenance import Card, Provenance
from histonote.evaluation.result import OutcomeFigures
from histonote.evaluation.samples import MODEL
from histonote.evaluation.selection import Selection
from histonote.evaluation.significance import FEWEST_FOR_A_SIGNAL
from histonote.evaluation.study import Study
from histonote.evaluation.tables import joined
from histonote.evaluation.verdict import ALPHA

_METRICS = {
    "auc": "the area under the ROC curve (AUC)",
    "auprc": "average precision (AUPRC)",
    "sensitivity": "sensitivity",
    "specificity": "specificity",
    "ppv": "positive and negative predictive value",
    "accuracy": "accuracy",
    "spearman": "Spearman's correlation",
    "pearson": "Pearson's correlation",
    "mae": "mean absolute error",
    "rmse": "root mean square error",
    "c_index": "Harrell's c-index",
}
_REGRESSIONS = {"auc": "logistic", "c_index": "Cox"}


def describe(
    outcomes: Sequence[OutcomeFigures],
    selection: Selection,
    study: Study,
    known: Provenance,
    unit: str,
    from_reports: bool,
) -> str:
    card = known.card
    sentences = [*([card.method] if card else []), *_who(selection, study, unit)]
    if flagged := sum(bool(each.flags) for each in study.predictions):
        sentences.append(f"The figures include {counted(flagged, 'slide')} flagged as doubtful.")
    if known.transfer and known.transfer.verdict == "shifted":
        sentences.append("As a whole, the slides' features were unlike those of the training set.")
    if from_reports:
        sentences.append("The reference labels were read from pathology reports by a program.")
    if outcomes:
        sentences += [*_figures(outcomes, study, unit, card), *_comparisons(outcomes, study, unit)]
    return " ".join([*sentences, f"The analysis used histonote {__version__}."])


def _who(selection: Selection, study: Study, unit: str) -> Iterator[str]:
    scored, sites = selection.flow[-1], {slide.site.casefold() for slide in selection.slides} - {""}
    who = counted(scored.slides, "slide")
    who += f" of {counted(scored.patients, 'patient')}" if unit == "patient" else ""
    who += f" from {counted(len(sites), 'site')}" if sites else ""
    who += f" (the {selection.split} split)" if selection.split != "all" else ""
    out_of_fold = sum(each.out_of_fold for each in study.predictions)
    how = ""
    if out_of_fold:
        how = (
            f", {'all' if out_of_fold == scored.slides else f'{out_of_fold:,}'} in cross-validation"
        )
    yield f"The model was evaluated on {who}{how}."
    if unit != "patient":
        yield "Not every slide's patient was known, so such slides or reports counted as cases."
    if selection.trained_on:
        yield f"Excluded for having been trained on: {counted(len(selection.trained_on), unit)}."
    if study.external:
        yield "No site was scored by a model that had been trained on it."


def _figures(
    outcomes: Sequence[OutcomeFigures], study: Study, unit: str, card: Card | None
) -> Iterator[str]:
    if any(each.by_slide.slides > each.by_slide.patients for each in outcomes):
        yield f"Figures are by {unit}, from the mean score of their slides."
    if any(len(each._sample.truth) > each.by_patient.patients for each in outcomes):
        yield f"A {unit} whose slides differed in a label counted once for each value."
    keys = {key.partition(":")[0] for each in outcomes for key in each.by_patient.figures[MODEL]}
    yield f"We report {joined([title for key, title in _METRICS.items() if key in keys])}."
    if any(len(each.classes) > 1 for each in outcomes):
        yield "Each class was scored against the rest, and the areas were averaged over classes."
    wilson = ", or Wilson's for proportions" * ("sensitivity" in keys)
    yield (
        f"Confidence intervals (95%) are percentiles of {RESAMPLES:,} bootstrap resamples of "
        f"{unit}s{wilson}."
    )
    if any("log_rank" in each.p_values for each in outcomes):
        cut = f"divided at the median of the scored {unit}s"
        if study.predictions[0].calls:
            fitted = "calibration" if card and card.calibrated_on else "training"
            cut = f"divided at the median of the {fitted} {unit}s" if card else "taken as predicted"
        yield f"Risk groups were {cut}, and compared by the log-rank test and a Cox model."


def _comparisons(outcomes: Sequence[OutcomeFigures], study: Study, unit: str) -> Iterator[str]:
    used = {name for each in outcomes for name in each.by_patient.figures}
    clinical = joined(study.clinical)
    fitted = {
        "site": "on the site",
        "clinical": f"on {clinical} with and without the model's score",
    }
    rivals = ["a second model"] * ("against" in used)
    rivals += ["a linear model on each slide's mean features"] * ("linear" in used)
    if inputs := [words for name, words in fitted.items() if name in used]:
        kind = _REGRESSIONS.get(outcomes[0].metric, "linear")
        folds = f"{FOLDS}-fold cross-validation by {unit}"
        rivals.append(f"ridge-penalised {kind} regression {joined(inputs)} ({folds})")
    if rivals:
        yield f"The model was compared by paired bootstrap with {joined(rivals, 'and with')}."
    tests = ["overall", *["within sites"] * ("site" in used)]
    tests += [f"after adjustment for {clinical}"] * ("clinical" in used)
    cross_validated = any(each.out_of_fold for each in study.predictions)
    tested = sum(each._sample.best_support >= FEWEST_FOR_A_SIGNAL for each in outcomes)
    notes = [f"one-sided at {ALPHA}", *["variance doubled for cross-validation"] * cross_validated]
    notes += [f"weighted Bonferroni correction for {tested} outcomes"] * (tested > 1)
    yield (
        f"The association of score and outcome was tested {joined(tests)} by a rank test with the "
        f"permutation variance ({'; '.join(notes)})."
    )
