"""Each statistic against scikit-learn, SciPy or lifelines, on data with ties."""

import numpy as np
import pandas
import pytest
from lifelines import CoxPHFitter, KaplanMeierFitter
from lifelines.statistics import logrank_test
from lifelines.utils import concordance_index
from scipy import stats
from sklearn import metrics as reference

from histonote.evaluation import significance, survival
from histonote.evaluation.bootstrap import draw_patients, share
from histonote.evaluation.metrics import (
    best_threshold,
    calibration_bins,
    macro,
    predominance_rankings,
)
from histonote.evaluation.samples import Answers, Sample, resample, score

RANDOM = np.random.default_rng(0)
PATIENTS = RANDOM.integers(60, size=150)
NOISE = RANDOM.normal(size=150)
SCORES = (NOISE + RANDOM.normal(size=150)).round(1)
TIMES, EVENTS = np.ceil(RANDOM.exponential(9 * np.exp(-NOISE))), RANDOM.random(150) < 0.6
PRESENT = (NOISE > 0.5).astype(float)
REFERENCES = {
    "auc": (PRESENT, reference.roc_auc_score),
    "auprc": (PRESENT, reference.average_precision_score),
    "pearson": (TIMES, lambda *pair: stats.pearsonr(*pair).statistic),
    "spearman": (TIMES, lambda *pair: stats.spearmanr(*pair).statistic),
    "mae": (TIMES, reference.mean_absolute_error),
    "rmse": (TIMES, reference.root_mean_squared_error),
    "c_index": (TIMES, lambda times, risks, events: concordance_index(times, -risks, events)),
}


@pytest.mark.parametrize("metric", REFERENCES)
def test_a_figure_and_its_resamples(metric):
    truth, expected = REFERENCES[metric]
    events, draws = EVENTS if metric == "c_index" else None, draw_patients(60)[0][:, :3]
    classes, answers = ("a",) if truth is PRESENT else (), {"model": Answers(SCORES[:, None])}
    sample = Sample(truth[:, None], classes, events, PATIENTS, answers)

    [found] = resample(sample, "model", [draws])[metric]

    columns = [truth, SCORES] + ([] if events is None else [events])
    copies = [1, *draws[PATIENTS].T]
    assert found == pytest.approx([expected(*(c.repeat(n) for c in columns)) for n in copies])


def test_figures_of_three_classes():
    classes, scores = np.digitize(NOISE, [-0.5, 0.5]), RANDOM.dirichlet([1, 1, 1], 150)
    truth, called = np.eye(3)[classes], scores.argmax(axis=1)
    answers = {"model": Answers(scores, np.eye(3, dtype=bool)[called])}
    sample = Sample(truth, ("a", "b", "c"), None, np.arange(150), answers)

    names = ("auc", "auprc", "sensitivity", "specificity", "ppv", "npv", "accuracy")
    figures = score(sample, "model", names, resample(sample, "model", ()))
    found = {key: each.value for key, each in figures.items()}

    expected = {
        "auc": reference.roc_auc_score(classes, scores, multi_class="ovr"),
        "auc:b": reference.roc_auc_score(classes == 1, scores[:, 1]),
        "auprc": reference.average_precision_score(truth, scores),
        "sensitivity:b": reference.recall_score(classes == 1, called == 1),
        "specificity:b": reference.recall_score(classes != 1, called != 1),
        "ppv:b": reference.precision_score(classes == 1, called == 1),
        "npv:b": reference.precision_score(classes != 1, called != 1),
        "accuracy": reference.accuracy_score(classes, called),
    }
    assert {key: found[key] for key in expected} == pytest.approx(expected)
    assert (sample.confusion()[:3, :3] == reference.confusion_matrix(classes, called)).all()


@pytest.mark.parametrize("right", [0, 7, 20])
def test_a_shares_interval_is_wilsons_and_more_slides_do_not_narrow_it(right):
    expected = stats.binomtest(right, 20).proportion_ci(method="wilson")

    found = share((np.arange(20) < right).repeat(5), np.arange(20).repeat(5))

    assert found.interval == pytest.approx(expected, abs=1e-6)


def test_kaplan_meier():
    expected = KaplanMeierFitter().fit(TIMES, EVENTS)

    curve = survival.kaplan_meier(TIMES, EVENTS)

    assert curve.survival == pytest.approx(expected.survival_function_.to_numpy()[:, 0])
    bands = np.column_stack([curve.low, curve.high])
    assert bands == pytest.approx(expected.confidence_interval_.to_numpy(), abs=1e-6)


def test_log_rank_and_hazard_ratio():
    high = SCORES > 0
    test = logrank_test(TIMES[high], TIMES[~high], EVENTS[high], EVENTS[~high])
    cox = CoxPHFitter().fit(pandas.DataFrame({"t": TIMES, "e": EVENTS, "high": high}), "t", "e")

    ratio = np.exp([cox.params_["high"], *cox.confidence_intervals_.loc["high"]])
    assert survival.log_rank(TIMES, EVENTS, high) == pytest.approx(test.p_value, rel=1e-6, abs=0)
    assert survival.hazard_ratio(TIMES, EVENTS, high) == pytest.approx(ratio, rel=1e-3)
    assert survival.hazard_ratio(TIMES, EVENTS & high, high) is None


def test_the_test_against_chance_is_wilcoxons():
    groups = SCORES[PRESENT == 1], SCORES[PRESENT == 0]
    expected = stats.mannwhitneyu(*groups, alternative="greater", use_continuity=False).pvalue

    found = significance.association(PRESENT[:, None], SCORES[:, None])

    assert significance.p_value(found, False) == pytest.approx(expected, rel=1e-5, abs=0)


def test_with_strata_chance_is_every_shuffle_within_them():
    truth, scores = np.eye(3)[PATIENTS % 7 % 3], RANDOM.normal(size=(150, 3))
    sites = PATIENTS // 3
    shuffles = (np.lexsort((RANDOM.random(150), sites)) for _ in range(400))
    order = np.argsort(sites, kind="stable")

    found = [
        significance.association(truth[each], scores[order], sites[order]) for each in shuffles
    ]

    assert (np.mean(found), np.std(found)) == pytest.approx((0, 1), abs=0.12)


def test_the_test_of_sites_is_an_analysis_of_variance():
    expected = stats.f_oneway(*(NOISE[site == PATIENTS % 4] for site in range(4))).pvalue

    assert significance.differs_by_group(NOISE[:, None], PATIENTS % 4) == pytest.approx(expected)


def test_within_parent_aucs_take_one_mean_a_patient_among_the_predominant():
    rows = [
        ("p", [2, -1, -1], [0.9, 0.1, 0]),
        ("p", [2, -1, -1], [0.1, 0.1, 0]),  # p's mean is 0.5
        ("q", [1, 2, -1], [0.4, 0.3, 0]),  # present but not predominant: one of the others
        ("r", [-1, 2, -1], [0.6, 0.1, 0]),  # its 0.1 ties with p's mean
        ("s", [1, 0, 0], [1.0, 1.0, 1]),  # no predominant label: left out
    ]
    patients, cells, scores = zip(*rows, strict=True)

    patient_index = np.unique(patients, return_inverse=True)[1]
    aucs = [
        each.auc for each in predominance_rankings(np.array(cells), np.array(scores), patient_index)
    ]

    assert aucs == [0.5, 0.75, None]
    assert macro(aucs) == 0.625


def test_calibration_bins_keep_equal_scores_together():
    scores = np.array([0.2] * 40 + [0.9] * 10)

    means, shares, counts = calibration_bins(scores, np.arange(50) >= 30)

    assert (means, shares, list(counts)) == (
        pytest.approx([0.2, 0.9]),
        pytest.approx([0.25, 1]),
        [40, 10],
    )


@pytest.mark.parametrize(
    ("targets", "threshold"),
    [
        ([0, 0, 1, -1, 1], 0.25),
        ([0, -1, 0, 0, 1], 0.6),
        ([0, 0, 0, -1, 0], 0.5),
        ([1, 1, 0, 0, 0], 0.5),
    ],
)
def test_threshold(targets, threshold):
    scores = np.array([0.1, 0.2, 0.3, 0.4, 0.8])

    assert best_threshold(np.array(targets), scores) == pytest.approx(threshold)
