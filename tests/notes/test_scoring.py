import json

import pytest
from click.testing import CliRunner
from inputs import load_rows

from histonote import InputError
from histonote.cli.tagger import evaluate
from histonote.notes.scoring import HeadingScore, evaluate_tagger

NOTE = "Exam:\nLungs: clear\nSkin: warm\n\nPlan: rest and fluids"


def gold(path, *levels, **more):
    """One row for each dictionary of words and their levels."""
    rows = [
        [
            {"start": NOTE.index(w), "end": NOTE.index(w) + len(w), "level": n}
            for w, n in row.items()
        ]
        for row in levels
    ]
    path.write_text(
        "".join(
            json.dumps({"id": "a", "text": NOTE, "headings": row, **more}) + "\n" for row in rows
        )
    )
    return path


def test_a_worked_example(tmp_path):
    path = gold(tmp_path / "g.jsonl", {"Exam": 1, "Lungs": 2, "Plan": 2, "rest": 2, "fluids": 2})

    scores = evaluate_tagger(path, detector="rules", errors=tmp_path / "errors.csv")

    assert (scores.hierarchical, scores.linear) == (HeadingScore(2, 4, 5), HeadingScore(3, 4, 5))
    assert (scores.titles, scores.subtitles) == (HeadingScore(1, 2, 1), HeadingScore(1, 2, 4))
    assert (scores.linear.precision, scores.linear.recall, scores.linear.f1) == (
        3 / 4,
        3 / 5,
        2 / 3,
    )
    assert [(row["text"], row["kind"]) for row in load_rows(tmp_path / "errors.csv")] == [
        ("Skin", "spurious"),
        ("Plan", "level"),
        ("rest", "missed"),
        ("fluids", "missed"),
    ]


def test_subtitles_are_not_scored_against_a_file_of_titles_and_that_is_said(tmp_path):
    path = gold(tmp_path / "g.jsonl", {"Exam": 1, "Skin": 1, "Plan": 1})

    scores = evaluate_tagger(path, detector="rules")

    assert scores.hierarchical == HeadingScore(2, 3, 3)
    assert [error.text for error in scores.errors] == ["Skin"]
    assert "marks titles only" in scores.caveats[0]
    assert evaluate_tagger(path, detector="rules", all_levels=True).hierarchical.found == 4


def test_rows_of_other_splits_and_without_headings_are_left_out(tmp_path):
    gold(tmp_path / "a.jsonl", {"Skin": 2}, {"Skin": 2}, split="dev")
    gold(tmp_path / "b.jsonl", {"Skin": 2}, split="train")
    gold(tmp_path / "c.jsonl", {}, split="dev", headings=None)

    scores = evaluate_tagger(tmp_path, detector="rules", split="dev")

    assert (scores.notes, len(scores.caveats)) == (2, 1)
    with pytest.raises(InputError, match="no row of the split test"):
        evaluate_tagger(tmp_path, detector="rules", split="test")


def test_the_command(tmp_path):
    arguments = [str(gold(tmp_path / "g.jsonl", {"Exam": 1, "Skin": 2})), "--detector", "rules"]

    text = CliRunner().invoke(evaluate, arguments).stdout
    values = json.loads(CliRunner().invoke(evaluate, [*arguments, "--format", "json"]).stdout)

    assert "hierarchical 0.500 1.000 0.667 2" in " ".join(text.split())
    assert values["linear"]["precision"] == 0.5
    assert [error["text"] for error in values["errors"]] == ["Lungs", "Plan"]
