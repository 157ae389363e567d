import pytest

from histonote import InputError
from histonote.labels import Label
from histonote.scheme import lung_scheme

LUNG = lung_scheme()
NO, YES, MOST = Label.ABSENT, Label.PRESENT, Label.PREDOMINANT


def test_a_pattern_implies_its_parent_and_excludes_the_other_subtypes():
    assert LUNG.implied({"solid": MOST}) == {"luad": YES, "lusc": NO, "benign": NO, "solid": MOST}


def test_squamous_makes_every_other_label_absent():
    assert LUNG.implied({"lusc": YES}) == dict.fromkeys(LUNG.labels, NO) | {"lusc": YES}


@pytest.mark.parametrize(
    ("known", "pairs"),
    [
        ({"luad": YES, "lusc": NO, "solid": NO}, []),
        ({"luad": YES, "lusc": MOST}, [("luad", "lusc")]),
        ({"luad": NO, "solid": YES}, [("luad", "solid")]),
        ({"benign": YES, "acinar": MOST}, [("benign", "acinar")]),
    ],
)
def test_contradictions(known, pairs):
    assert LUNG.contradictions(known) == pairs


def test_tasks_and_labels_can_be_chosen_together():
    assert LUNG.choose(["Solid, comb-2"]) == ("luad", "lusc", "solid")
    with pytest.raises(InputError, match="comb-8"):
        LUNG.choose("comb-4")
