from pathlib import Path

from hypothesis import assume, given
from hypothesis import strategies as st

from histonote.cohort import Cohort, SlideRecord
from histonote.models.data import (
    assign_folds,
    groups,
    label_marks,
    learnable_cases,
    validation_slides,
)
from histonote.scheme import Label


def case(slide, patient, split="", subtype="luad"):
    return SlideRecord(str(slide), str(patient), split, {subtype: Label.PRESENT})


@given(
    st.lists(st.tuples(st.integers(0, 12), st.sampled_from(["train", "", "val", "test"]))),
    st.integers(0, 99),
)
def test_no_patient_is_on_two_sides(rows, seed):
    cases = tuple(case(slide, patient, split) for slide, (patient, split) in enumerate(rows))
    tested = {each.patient for each in cases if each.split == "test"}
    assume(len({each.patient for each in cases} - tested) > 1)
    learnable = learnable_cases(Cohort(Path("cohort.csv"), ("luad",), cases))

    held_out = validation_slides(learnable, ["luad"], 0.2, seed)

    test = {each.patient_id for each in cases if each.split == "test"}
    validation = {each.patient_id for each in learnable if each.slide_id in held_out}
    training = {each.patient_id for each in learnable if each.slide_id not in held_out}
    assert training
    assert validation
    assert sorted([*test, *validation, *training]) == sorted({each.patient_id for each in cases})


@given(st.integers(0, 99))
def test_each_subtype_gives_its_share(seed):
    cases = [case(n, n, subtype="lusc" if n < 10 else "luad") for n in range(50)]

    held_out = validation_slides(cases, ["luad", "lusc"], 0.2, seed)

    assert (len(held_out), sum(int(slide) < 10 for slide in held_out)) == (10, 2)


def test_rows_marked_for_validation_bring_their_patients_other_slides():
    cases = [case("a", 1, "val"), case("b", 1, "train"), case("c", 2, "train")]

    assert validation_slides(cases, ["luad"], 0.2, 0) == {"a", "b"}


@given(
    st.lists(st.tuples(st.integers(0, 12), st.sampled_from(["a", "b", "c", "d", ""])), min_size=1)
)
def test_no_patient_or_site_is_in_two_folds(rows):
    cases = [
        SlideRecord(str(slide), str(patient), "", {"luad": Label(slide % 2)}, {"site": site})
        for slide, (patient, site) in enumerate([*rows, (99, "z")])
    ]

    numbers = groups(cases, "site", Path("cohort.csv"))
    drawn = assign_folds(numbers, label_marks(cases, ["luad"]), 5, 0)
    folds = {each.slide_id: fold for each, fold in zip(cases, drawn, strict=True)}

    assert set(folds.values()) == set(range(min(5, len(set(numbers)))))
    for key in (lambda each: each.patient_id, lambda each: each.site or each.slide_id):
        assert len({(key(each), folds[each.slide_id]) for each in cases}) == len(
            set(map(key, cases))
        )


@given(st.integers(0, 99))
def test_a_rare_label_reaches_every_fold(seed):
    cases = [case(n, n, subtype="benign" if n < 5 else "luad") for n in range(50)]

    folds = list(assign_folds(range(50), label_marks(cases, ["luad", "benign"]), 5, seed))

    assert sorted(folds[:5]) == [0, 1, 2, 3, 4]
    assert all(9 <= folds.count(fold) <= 11 for fold in range(5))
