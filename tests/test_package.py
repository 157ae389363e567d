"""The installed command, the public names and the demo."""

import json
import subprocess
import sys

import pytest
from inputs import load_rows

import histonote


def test_every_public_name_loads():
    assert [getattr(histonote, name).__name__ for name in histonote.__all__] == histonote.__all__


@pytest.mark.parametrize("arguments", [["--help"], ["train", "--help"], ["sections", "a.txt"]])
def test_help_and_text_start_without_torch(tmp_path, arguments):
    (tmp_path / "a.txt").write_text("Plan: rest")
    command = [sys.executable, "-X", "importtime", "-m", "histonote", *arguments]

    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)

    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "click" in imported
    assert not imported & {"torch", "sklearn", "openslide"}


def test_a_closed_pipe_ends_quietly(tmp_path):
    (tmp_path / "a.jsonl").write_text('{"id": "a", "text": "Plan: rest"}\n' * 20_000)
    command = [sys.executable, "-m", "histonote", "sections", tmp_path]

    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.readline()
        process.stdout.close()

        assert (process.stderr.read(), process.wait()) == (b"", 141)


def test_the_demo_runs_every_stage_with_the_real_encoder(tmp_path, run):
    result = run("demo", tmp_path)

    assert result.exit_code == 0
    assert str(tmp_path / "predictions" / "predictions.csv") in result.stdout
    assert {row["status"] for row in load_rows(tmp_path / "bags/status.csv")} == {"ok"}
    scores = histonote.evaluate(tmp_path / "predictions", tmp_path / "cohort.csv").scores
    assert min(scores.labels[name].auc for name in ("luad", "lusc", "benign")) > 0.9
    note = json.loads((tmp_path / "sections.jsonl").read_text().splitlines()[0])
    assert [heading["level"] for heading in note["headings"]] == [1, 1, 1, 2, 2, 2, 1]


def test_the_demo_leaves_a_users_folder_alone(tmp_path, run):
    (tmp_path / "cohort.csv").write_text("mine")

    assert run("demo", tmp_path).exit_code == 2
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]
