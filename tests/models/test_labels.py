import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from histonote.cohort import SlideRecord
from histonote.models.calibration import calibrate
from histonote.models.hierarchy import MINOR, SILENT, UNNAMED, Hierarchy, make_targets
from histonote.models.linear import fit_ridge
from histonote.scheme import Label, load_scheme

LUNG = load_scheme()


def targets(rows, labels=("luad", "acinar", "solid"), patients=None):
    cases = [
        SlideRecord(str(n), str(patient), "", {name: Label(value) for name, value in row.items()})
        for n, (row, patient) in enumerate(zip(rows, patients or range(len(rows)), strict=True))
    ]
    return make_targets(cases, Hierarchy(LUNG, labels))


def test_what_each_kind_of_row_teaches():
    rows = [
        {"lusc": 1},
        {"luad": 1},
        {"solid": 1},
        {"solid": 2, "acinar": 1},
        {"acinar": 2, "solid": 0},
    ]

    made = targets(rows)

    # Acinar is never marked absent, and solid is. The columns are
    # luad, acinar, solid, and then acinar and solid as the predominant pattern
    assert made.weights.tolist() == [
        [1, 0, 0, 0, 0],
        [1, SILENT, 0, 0, 0],
        [1, UNNAMED, 1, UNNAMED, UNNAMED],
        [1, 1, 1, 1, 1],
        [1, 1, 1, 1, 1],
    ]
    assert made.values[2:].tolist() == [[1, 0, 1, 0, 1], [1, MINOR, 1, 0, 1], [1, 1, 0, 1, 0]]


def test_a_child_with_no_other_negative_learns_from_silent_slides():
    made = targets([{"solid": 1}, {"luad": 1}, {"luad": 0}], labels=("luad", "solid"))

    assert made.weights[:, 1].tolist() == [1, SILENT, 0]


def test_a_patients_slides_share_one_weight():
    made = targets([{"luad": 1}] * 3, labels=("luad",), patients="aab")

    assert made.weights[:, 0].tolist() == [0.5, 0.5, 1]


def test_a_pattern_that_is_mostly_passed_over_is_calibrated_only_on_complete_rows():
    complete = [{"acinar": 1, "solid": 0}, {"acinar": 0, "solid": 1}]
    mentions = [{"acinar": 1}, {"solid": 1}] * 30

    assert not targets(complete * 19 + mentions).trusted[:, 2].any()
    assert targets(complete * 20 + mentions).trusted[:, 2].tolist() == [True] * 40 + [False] * 60


def test_calibration_recovers_the_probabilities_that_drew_the_labels():
    rng = np.random.default_rng(0)
    scores = rng.normal(5, 3, 2000)
    drawn = rng.random(2000) < 1 / (1 + np.exp(4 - 0.6 * scores))

    [(line, _)] = calibrate(scores[:, None], targets([{"luad": int(y)} for y in drawn], ("luad",)))

    assert (line.slope, line.intercept) == pytest.approx((0.6, -4), rel=0.1)


@pytest.mark.parametrize("slides", [5, 30])
def test_without_sites_the_linear_stream_is_ridge_regression(slides):
    means = np.random.default_rng(0).normal(size=(slides, 8))
    made = targets([{"luad": n % 2} for n in range(slides)], ("luad",))

    sites = np.array([""] * slides)

    [[slopes]], [[bias]] = fit_ridge(means, made.values, made.weights, sites, made.shares, [3], 300)

    residuals = made.values[:, 0] - means @ slopes - bias
    penalty = 3 * np.square(means).sum(axis=1).mean()
    assert residuals.sum() == pytest.approx(0, abs=1e-9)
    assert means.T @ residuals == pytest.approx(penalty * slopes)


def test_the_linear_stream_leans_less_on_a_feature_in_which_sites_differ():
    rng = np.random.default_rng(0)
    luad, sites = np.arange(60) % 2, np.arange(60) // 10
    means = luad[:, None] + rng.normal(size=(60, 2)) / 2
    means[:, 1] += sites - 2.5
    made = targets([{"luad": int(y)} for y in luad], ("luad",))

    blind, wary = (
        fit_ridge(means, made.values, made.weights, names, made.shares, [20], 300)[0][0, 0]
        for names in (np.array([""] * 60), sites.astype(str))
    )

    assert abs(wary[1] / wary[0]) < blind[1] / blind[0] / 2


@given(st.sets(st.sampled_from(list(LUNG.labels)), min_size=1), st.data())
def test_calls_never_contradict_the_scheme(chosen, data):
    hierarchy = Hierarchy(LUNG, LUNG.choose(chosen))
    numbers = st.fixed_dictionaries(dict.fromkeys(hierarchy.labels, st.floats(0, 1)))
    subsets = st.sets(st.sampled_from(hierarchy.labels))

    joint = hierarchy.joint(data.draw(numbers))
    called, predominant = hierarchy.decide(joint, *map(data.draw, (subsets, numbers, subsets)))

    assert not LUNG.contradictions({name: Label(name in called) for name in hierarchy.labels})
    assert called.issuperset(predominant.values())
    assert all(joint[child] <= joint[parent] for child, parent in LUNG.parents(chosen).items())
