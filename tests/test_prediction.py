from inputs import load_rows, write_predictions

from histonote.errors import Failures
from histonote.predictions import (
    Prediction,
    by_patient,
    read_predictions,
    read_ranks_only,
)
from histonote.scheme import load_scheme
from histonote.targets import Labels

LABELS = ("luad", "acinar", "solid")


def test_all_that_a_prediction_holds_survives_the_table(tmp_path):
    path = tmp_path / "predictions.csv"
    written = [
        Prediction(
            "007",
            {"luad": 0.5, "acinar": 0.125, "solid": 0.375},
            {"luad": True, "acinar": False, "solid": True},
            {"acinar": 0.25, "solid": 0.75},
            {"luad": "solid"},
            ("members_disagree", "unfamiliar_features"),
            out_of_fold=True,
        ),
        Prediction(
            "=b",
            dict.fromkeys(LABELS, 0),
            dict.fromkeys(LABELS, False),
            {"acinar": 0.5, "solid": 1},
        ),
    ]

    write_predictions(path, written, LABELS, load_scheme(), out_of_fold=True, ranks_only=LABELS[1:])

    assert read_predictions(path, LABELS, Failures()) == written
    assert read_ranks_only(path) == ("acinar", "solid")
    first = load_rows(path)[0]
    assert (first["solid_given_luad"], first["luad_predominant"]) == ("0.75", "solid")
    assert (first["flags"], first["out_of_fold"]) == ("members_disagree;unfamiliar_features", "1")


def test_a_conditional_that_is_no_probability_loses_its_row(tmp_path):
    path, failures = tmp_path / "predictions.csv", Failures()
    path.write_text("slide_id,luad,solid,solid_given_luad\na,0.5,0.25,2\nb,0.5,0.25,\n")

    [kept] = read_predictions(path, LABELS, failures)

    assert kept.given("solid", "luad") == 0.5
    assert failures[0].source.endswith("row 2")


def test_a_patient_has_a_label_if_any_of_their_slides_has():
    def slide(name, luad, solid, flags=()):
        scores = {"luad": luad, "acinar": 0, "solid": luad * solid}
        calls = {label: score > 0.5 for label, score in scores.items()}
        named = {"luad": "solid"} if calls["solid"] else {}
        return Prediction(name, scores, calls, {"solid": solid}, named, flags)

    slides = [slide("a", 0.1, 0.9), slide("b", 1, 0.75), slide("c", 1, 1), slide("d", 0, 0, ("x",))]

    one, other = by_patient(
        slides, Labels(columns=LABELS), dict(zip("abcd", ["7", "007", "8", "8"], strict=True))
    )

    assert (one.slide_id, one.slides, one.probabilities["luad"]) == ("7", 2, 1)
    assert (one.conditionals, one.predominant) == ({"solid": 0.75}, {"luad": "solid"})
    assert (other.flags, other.predominant) == (("x",), {})
