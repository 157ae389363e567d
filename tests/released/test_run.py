"""A run's folder as the first release wrote it, less its bags, model and report."""

import json
import shutil
from pathlib import Path

import pytest
from review.runs import connect


@pytest.fixture
def stored(tmp_path):
    return Path(shutil.copytree(Path(__file__).with_name("format_1") / "run", tmp_path / "run"))


def test_a_run_of_format_1_opens_in_review(stored):
    client = connect(stored)

    def get(path, **query):
        return client.get(f"api/{path}", params=query).json()

    session, case = get("session")["run"], get("case", slide="S-4")
    assert (session["slides"], session["finished"], session["problems"]) == (9, True, [])
    assert get("worklist/ids", group="failed") == ["S-8"]
    assert (case["patient_id"], case["group"], case["out_of_fold"]) == ("004", "reviewed", True)
    luad = case["labels"][0]
    assert (luad["reported"], luad["value"], luad["model"]["score"]) == (1, 0, 0.13430379)
    report = get("case/report", slide="S-4")
    first = next(each for each in report["evidence"] if each["label"] == "luad")
    assert report["text"][first["start"] : first["end"]] == "Adenocarcinoma"
    heat = get("slide/heatmap", slide="S-4", label="lusc")
    assert (heat["x"], heat["scores"][0]) == ([0, 224, 448], 1.493567)
    assert get("note", note="S-0")["headings"] == [{"start": 2, "end": 11, "level": 2}]


@pytest.mark.parametrize("command", ["review {0}", "run --features {1} --reports {2} -o {0}"])
def test_a_newer_run_is_refused_and_left_untouched(stored, tmp_path, run, command):
    (stored / "run.json").write_text(json.dumps({"format_version": 2}))
    before = {path: path.is_file() and path.read_bytes() for path in stored.rglob("*")}
    (bags := tmp_path / "bags").mkdir()
    (bags / "S-0.h5").touch()

    result = run(*(word.format(stored, bags, tmp_path / "r.txt") for word in command.split()))

    assert (result.exit_code, "upgrade histonote" in result.stderr) == (2, True)
    assert {path: path.is_file() and path.read_bytes() for path in stored.rglob("*")} == before
