"""All figures of one outcome: by patient, slide and group, beside the comparators, with tests."""

import dataclasses
import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from histonote.cohort import SlideRecord
from histonote.evaluation import baselines, significance, survival
from histonote.evaluation.bootstrap import Draws, Estimate
from histonote.evaluation.metrics import Floats, Index
from histonote.evaluation.outcomes import Outcome
from histonote.evaluation.result import OutcomeFigures, ScoreTable
from histonote.evaluation.samples import MODEL, Answers, Resampled, Sample, overall, resample, score
from histonote.evaluation.significance import FEWEST_FOR_A_SIGNAL, SITE_ALPHA
from histonote.io.tables import column_name
from histonote.predictions import Prediction

_FEWEST_FOR_PLOTS = 10
_SIGNAL_TESTS = ("chance", "within_sites", "new_sites", "beyond_clinical")


@dataclass(frozen=True)
class Study:
    """What all outcomes of one evaluation share."""

    slides: Sequence[SlideRecord]
    """The scored slides, followed by the labelled ones that only help to fit the comparators."""
    patient_index: Index
    """For each slide. The scored patients come first."""
    predictions: Sequence[Prediction]
    """One for each scored slide."""
    against: Sequence[Prediction]
    """A second model's, for the same slides. Empty if there is none."""
    repeats: Sequence[Sequence[Prediction]]
    """Those of each repeat of cross-validation, for the same slides."""
    clinical: Sequence[str]
    external: bool
    """The model was trained on none of the scored sites."""
    draws: Draws


def numbered(keys: Iterable[object]) -> Index:
    """A number for each key, from 0 in the order in which they first appear."""
    numbers: dict[object, int] = {}
    return np.array([numbers.setdefault(key, len(numbers)) for key in keys], np.int64)


class _Patients:
    """An outcome's slides, gathered by patient.

    A patient whose slides differ in the label, as a tumour and a margin do, has a row for each.
    """

    def __init__(self, outcome: Outcome, study: Study) -> None:
        self.outcome, self.study = outcome, study
        known = np.flatnonzero(outcome.known)
        is_scored = known < len(study.predictions)
        labels = map(np.ndarray.tobytes, np.nan_to_num(outcome.truth[known], nan=-1))
        groups = numbered(zip(study.patient_index[known].tolist(), is_scored, labels, strict=True))
        self.slide_rows, self.groups = known[is_scored], groups[is_scored]
        self.rows_of: list[list[int]] = [[] for _ in range(groups.max() + 1)]
        for row, group in zip(known.tolist(), groups.tolist(), strict=True):
            self.rows_of[group].append(row)
        self.first = np.array([rows[0] for rows in self.rows_of])
        self.scored = self.first < len(study.predictions)
        self.sizes = np.bincount(self.groups)

    def sample(self, rows: Index, answers: Mapping[str, Answers]) -> Sample:
        outcome = self.outcome
        whole = Sample(
            outcome.truth, tuple(outcome.classes), outcome.events, self.study.patient_index, {}
        )
        return whole.take(rows).with_answers(answers)

    def by_slide(self, predictions: Sequence[Prediction]) -> list[Prediction]:
        return [predictions[row] for row in self.slide_rows]

    def cells(self, column: str) -> list[str]:
        """Each patient's first filled cell."""
        slides, name = self.study.slides, column_name(column)
        filled = (
            filter(None, (slides[row].cells.get(name) for row in each)) for each in self.rows_of
        )
        return [next(each, "") for each in filled]


def score_outcomes(outcomes: Sequence[Outcome], study: Study) -> tuple[OutcomeFigures, ...]:
    """Score each outcome, and correct the p-values for the number of outcomes that are tested.

    The first has half of the error rate, and the others share the rest (weighted Bonferroni).
    """
    scored = [_score(outcome, study) for outcome in outcomes]
    tested = [
        n for n, each in enumerate(scored) if each._sample.best_support >= FEWEST_FOR_A_SIGNAL
    ]
    for number in tested if len(tested) > 1 else ():
        factor, p = 2 if number == tested[0] else 2 * (len(tested) - 1), scored[number].p_values
        p.update({name: min(1.0, factor * p[name]) for name in _SIGNAL_TESTS if name in p})
    return tuple(scored)


def _score(outcome: Outcome, study: Study) -> OutcomeFigures:
    patients, metric = _Patients(outcome, study), outcome.metrics[0]
    predictions = patients.by_slide(study.predictions)
    answers = {MODEL: outcome.answers(predictions)}
    if study.against:
        answers["against"] = outcome.answers(patients.by_slide(study.against))
    if linear := outcome.linear_answers(predictions):
        answers["linear"] = linear
    slides = patients.sample(patients.slide_rows, _with_calls(answers))

    pooled = {name: outcome.pooled(each, patients.groups) for name, each in answers.items()}
    if outcome.events is not None and pooled[MODEL].calls is None:  # another tool's risks
        risks = pooled[MODEL].scores
        pooled[MODEL] = Answers(risks, risks > np.median(risks))
    origins = [[cell.casefold() for cell in patients.cells(name)] for name in ("site", "source")]
    sites = numbered(zip(*origins, strict=True))[patients.scored]
    designs = {"site": np.hstack([*map(baselines.indicators, origins)])} if sites.any() else {}
    if study.clinical:
        clinical = np.hstack([baselines.encode(patients.cells(name)) for name in study.clinical])
        scores = np.full((len(clinical), outcome.truth.shape[1]), np.nan)
        scores[patients.scored] = outcome.target.unlink(pooled[MODEL].scores)
        designs["clinical"] = clinical
        designs["combined"] = np.hstack([clinical, baselines.standardised(scores)])
    everyone = patients.sample(patients.first, {})
    for name, design in designs.items():
        fitted = baselines.cross_validate(outcome.target, everyone, design, patients.scored)
        pooled[name] = Answers(fitted)
    sample = patients.sample(patients.first[patients.scored], _with_calls(pooled))

    resampled = _resample_all(sample, study.draws)
    differences, p_values = _differences(sample, metric, resampled)
    covariates = designs["clinical"][patients.scored] if study.clinical else None
    hazard_ratio, log_rank = _risk_groups(sample)
    by_patient = _table(sample, len(predictions), outcome.metrics, resampled)
    if patients.sizes.max() > 1:
        resampled = _resample_all(slides, study.draws)
        by_slide = _table(slides, len(predictions), outcome.metrics, resampled)
    else:
        same = {name: by_patient.figures[name] for name in answers}
        by_slide = dataclasses.replace(by_patient, figures=same)
    confusion = _confusion(outcome, sample)
    unwanted = {"calibration": not outcome.calibrated, "confusion": not confusion}
    plots = [name for name in outcome.target.plots if not unwanted.get(name)]
    if outcome.parent and sample.best_support < _FEWEST_FOR_PLOTS:
        plots = []  # a scheme has many such side questions, with too few patients for a curve
    return OutcomeFigures(
        name=outcome.name,
        title=outcome.title,
        classes=outcome.classes,
        metric=metric,
        by_patient=by_patient,
        by_slide=by_slide,
        groups=_groups(patients, sample),
        differences=differences,
        p_values=_tests(sample, sites, covariates, study) | p_values | log_rank,
        confusion=confusion,
        hazard_ratio=hazard_ratio,
        flagged=sum(bool(each.flags) for each in predictions),
        _sample=sample,
        _plots=tuple(plots),
        _axis_label=outcome.target.columns[0],
    )


def _with_calls(answers: Mapping[str, Answers]) -> dict[str, Answers]:
    """Give calls to the comparators that have only scores."""
    model = answers[MODEL]
    return {
        name: baselines.with_calls_like(model, each.scores) if each.calls is None else each
        for name, each in answers.items()
    }


def _resample_all(sample: Sample, draws: Draws) -> dict[str, Resampled]:
    return {name: resample(sample, name, draws) for name in sample.answers}


def _table(
    sample: Sample, slides: int, metrics: Sequence[str], resampled: Mapping[str, Resampled]
) -> ScoreTable:
    """Every predictor's figures on all patients."""
    figures = {name: score(sample, name, metrics, each) for name, each in resampled.items()}
    return ScoreTable("", sample.patients(), slides, figures)


def _groups(patients: _Patients, sample: Sample) -> dict[str, tuple[ScoreTable, ...]]:
    """The model's figures in each group. The comparators get only their main one there."""
    outcome, study, count = patients.outcome, patients.study, len(sample.truth)
    rivals = [name for name in sample.answers if name not in (MODEL, "site")]

    def table(name: str, part: Sample, slides: int, others: Sequence[str]) -> ScoreTable:
        figures = {MODEL: score(part, MODEL, outcome.metrics, resample(part, MODEL, study.draws))}
        for each in others:
            figures[each] = score(part, each, outcome.metrics[:1], resample(part, each, ()))
        return ScoreTable(name, part.patients(), slides, figures)

    predictions = [[study.predictions[row] for row in rows] for rows in patients.rows_of[:count]]
    cells = {
        "site": patients.cells("site")[:count],
        "source": patients.cells("source")[:count],
        "fold": ["" if each[0].fold is None else str(each[0].fold) for each in predictions],
        "flag": [
            "Flagged" if any(one.flags for one in each) else "Not flagged" for each in predictions
        ],
    }
    groups = {}
    for grouping, names in cells.items():
        rows_of = defaultdict(list)
        for row, name in enumerate(names):
            rows_of[name.casefold()].append(row)
        if len(rows_of) > 1:
            ordered = sorted(rows_of, key=lambda key: key.zfill(9))
            if grouping != "fold":
                ordered.sort(key=lambda key: -len(rows_of[key]))
            groups[grouping] = tuple(
                table(
                    names[rows[0]] or "(not given)",
                    sample.take(rows),
                    int(patients.sizes[rows].sum()),
                    rivals,
                )
                for rows in (np.array(rows_of[key]) for key in ordered)
            )
    repeats = []
    for number, repeat in enumerate(study.repeats):
        answers = outcome.pooled(outcome.answers(patients.by_slide(repeat)), patients.groups)
        if sample.answers[MODEL].calls is None or answers.calls is None:
            answers = baselines.with_calls_like(sample.answers[MODEL], answers.scores)
        part = sample.with_answers({MODEL: answers})
        name = str(number if repeat[0].repeat is None else repeat[0].repeat)
        repeats.append(table(name, part, len(patients.groups), ()))
    return groups | ({"repeat": tuple(repeats)} if repeats else {})


def _differences(
    sample: Sample, metric: str, resampled: Mapping[str, Resampled]
) -> tuple[dict[str, Estimate], dict[str, float]]:
    """Paired: both predictors meet the same resamples. The test takes their spread as normal."""
    others = [name for name in sample.answers if name != MODEL]
    differences, p_values = {}, {}
    for name in others:
        first, second = (name, "clinical") if name == "combined" else (MODEL, name)
        paired = resampled[first][metric] - resampled[second][metric]
        differences[name] = found = overall(sample, paired)
        if found.interval and found.value is not None:
            spread = float(np.nanstd(paired[~np.isnan(paired[:, 0]), 1:].mean(axis=0)))
            p_values[f"versus_{name}"] = math.erfc(abs(found.value) / max(spread, 1e-9) / 2**0.5)
    return differences, p_values


def _tests(sample: Sample, sites: Index, clinical: Floats | None, study: Study) -> dict[str, float]:
    """Whether the scores follow the truth: at all, within sites, and beyond the clinical data."""
    truth, scores = sample.for_testing(), sample.answers[MODEL].scores
    cross_validated = any(each.out_of_fold for each in study.predictions)
    found, tests = {"chance": significance.association(truth, scores)}, {}
    if sites.any():
        tests["site"] = significance.differs_by_group(truth, sites)
        if (np.abs(truth - significance.group_means(truth, sites)[sites]) > 1e-9).any():
            found["within_sites"] = significance.association(truth, scores, sites)
        if study.external:  # each site then counts as one observation
            means = (significance.group_means(each, sites) for each in (truth, scores))
            found["new_sites"] = significance.association(next(means), next(means))
    if clinical is not None:
        strata = sites if tests.get("site", 1) < SITE_ALPHA else None
        found["beyond_clinical"] = significance.association(truth, scores, strata, clinical)
    return tests | {
        name: significance.p_value(deviations, cross_validated)
        for name, deviations in found.items()
    }


def _risk_groups(sample: Sample) -> tuple[Estimate | None, dict[str, float]]:
    calls = sample.answers[MODEL].calls
    if sample.events is None or calls is None:
        return None, {}
    groups = sample.truth[:, 0], sample.events, calls[:, 0]
    ratio, p = survival.hazard_ratio(*groups), survival.log_rank(*groups)
    estimate = Estimate(ratio[0], ratio[1:], sample.support(0), len(calls)) if ratio else None
    return estimate, {} if p is None else {"log_rank": p}


def _confusion(outcome: Outcome, sample: Sample) -> dict[str, dict[str, int]]:
    """Of several classes, "none of these" is shown only where it occurs."""
    if (counts := sample.confusion()) is None:
        return {}
    titles = [*outcome.classes.values(), outcome.negative]
    rows, columns = (
        titles if len(titles) == 2 or last.any() else titles[:-1]
        for last in (counts[-1], counts[:, -1])
    )
    return {
        true: dict(zip(columns, row, strict=False))
        for true, row in zip(rows, counts.tolist(), strict=False)
    }
