import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from histonote.cohort import SlideRecord
from histonote.evaluation.figures import draw_patients, measure
from histonote.evaluation.metrics import Ranking, best_threshold, macro, predominance_rankings
from histonote.evaluation.report import calibration_bins
from histonote.evaluation.truth import Predictor, Truth
from histonote.scheme import Label, load_scheme


def test_aucs_and_their_resamples_are_scikit_learns():
    generator = np.random.default_rng(0)
    targets, patient_index = generator.integers(-1, 2, 200), generator.integers(60, size=200)
    scores = (generator.random(200) + targets / 4).round(1)  # with ties
    known, draws = targets >= 0, draw_patients(60)[0][:, :5]

    ranking = Ranking(targets, scores, patient_index)

    assert ranking.auc == pytest.approx(roc_auc_score(targets[known], scores[known]))
    assert ranking.resampled(draws) == pytest.approx(
        [
            roc_auc_score(targets[known], scores[known], sample_weight=each[patient_index[known]])
            for each in draws.T
        ]
    )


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


def figures(targets, scores, copies=1):
    cases = [
        SlideRecord(f"{number}-{copy}", str(number), "", {"luad": Label(target)})
        for number, target in enumerate(targets)
        for copy in range(copies)
    ]
    scores = np.repeat(scores, copies)[:, None]
    truth = Truth.of(cases, ["luad"], load_scheme())
    return measure(truth, Predictor(scores, scores > 0.5, scores), draw_patients(len(targets)))


def test_more_slides_of_the_same_patients_do_not_narrow_an_interval():
    targets = np.arange(100) % 2
    scores = np.random.default_rng(0).normal(targets)

    once, five_times = figures(targets, scores), figures(targets, scores, copies=5)

    assert five_times.auc["luad"].interval == pytest.approx(once.auc["luad"].interval)
    low, high = five_times.subset_accuracy.interval
    share = once.subset_accuracy.value
    assert high - low == pytest.approx(2 * 1.96 * (share * (1 - share) / 100) ** 0.5, rel=0.12)


def test_two_positive_patients_get_no_interval():
    auc = figures([1, 1, 0, 0, 0, 0], np.linspace(1, 0, 6), copies=4).auc["luad"]

    assert (auc.value, auc.interval, auc.count, auc.total) == (1, None, 8, 24)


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
