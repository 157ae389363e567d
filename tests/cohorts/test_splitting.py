from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from histonote import InputError
from histonote.cohort import SlideRecord
from histonote.cohorts.split import split
from histonote.scheme import Label, load_scheme


def case(slide, patient, label="luad", site=""):
    labels = load_scheme().implied({label: Label.PRESENT})
    return SlideRecord(str(slide), str(patient), "", labels, {"site": site})


def held(cases, **options):
    return [each for each in split(cases, load_scheme(), **options) if each.split == "test"]


@pytest.mark.parametrize("seed", range(5))
def test_every_stratum_gets_its_share(seed):
    kinds = ["luad"] * 50 + ["lusc"] * 35 + ["solid"] * 10 + ["lepidic"] * 5
    cases = [case(number, number, kind) for number, kind in enumerate(kinds)]

    chosen = held(cases, share=0.2, seed=seed)

    drawn = Counter(kinds[int(each.slide_id)] for each in chosen)
    assert drawn == {"luad": 10, "lusc": 7, "solid": 2, "lepidic": 1}
    assert set(map(repr, chosen)) == set(map(repr, held(cases[::-1], share=0.2, seed=seed)))
    assert chosen != held(cases, share=0.2, seed=seed + 1)


@given(
    st.lists(st.tuples(st.sampled_from("pPqrs"), st.sampled_from("ABC")), max_size=12),
    st.sampled_from([{"share": 0.3}, {"hold_out": ["a"]}, {"share": 0.3, "group_by": "site"}]),
)
def test_no_patient_is_on_two_sides(rows, options):
    rows = [*rows, *((f"only{site}", site) for site in "ABC")]
    cases = [case(number, patient, site=site) for number, (patient, site) in enumerate(rows)]

    sides = {(each.patient, each.split) for each in split(cases, load_scheme(), **options)}

    assert len(sides) == len({each.patient for each in cases})
    assert {side for _, side in sides} == {"train", "test"}


def test_whole_sites_make_up_the_share_with_both_classes():
    cases = [case(n, n, ("luad", "lusc")[n // 50], site=f"site {n // 10}") for n in range(100)]

    chosen = held(cases, share=0.2, group_by="site")

    assert list(Counter(each.site for each in chosen).values()) == [10, 10]
    assert sum(each.labels["luad"] for each in chosen) == 10


def test_a_held_out_site_takes_its_patients_other_slides_along():
    cases = [case("a", "p", site="Ely"), case("b", "p", site="York"), case("c", "q", site="York")]

    assert [each.slide_id for each in held(cases, hold_out=["ely"])] == ["a", "b"]
    with pytest.raises(InputError, match="choose one of Ely, York"):
        held(cases, hold_out=["Hull"])
    with pytest.raises(InputError, match="no patient to train on"):
        held(cases, hold_out=["York"])
