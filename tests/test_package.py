"""The installed command, the public names and the demo."""

import subprocess
import sys
from pathlib import Path

import pytest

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


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="this system has no full device")
def test_help_to_a_full_disk_is_one_line():
    with Path("/dev/full").open("w") as full:
        command = [sys.executable, "-m", "histonote", "--help"]
        result = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True)

    assert (result.returncode, result.stderr.count("\n")) == (2, 1)
    assert "No space left" in result.stderr
