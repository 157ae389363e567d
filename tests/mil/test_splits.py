from pathlib import Path

from hypothesis import assume, given
from hypothesis import strategies as st

from histonote.cohort import Case, Cohort
from histonote.labels import Label
from histonote.mil.splits import learnable_cases, validation_slides


def case(slide, patient, split="", subtype="luad"):
    return Case(str(slide), str(patient), split, {subtype: Label.PRESENT})


@given(
    st.lists(st.tuples(st.integers(0, 12), st.sampled_from(["train", "", "val", "test"]))),
    st.integers(0, 99),
)
def test_no_patient_is_on_two_sides(rows, seed):
    cases = tuple(case(slide, patient, split) for slide, (patient, split) in enumerate(rows))
    learnable = learnable_cases(Cohort(Path("cohort.csv"), ("luad",), cases))
    assume(len({each.patient_id for each in learnable}) > 1)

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
