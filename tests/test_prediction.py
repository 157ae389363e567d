from inputs import load_rows

from histonote.errors import Failures
from histonote.predictions import Prediction, read_predictions, read_ranks_only, write_predictions
from histonote.scheme import load_scheme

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
