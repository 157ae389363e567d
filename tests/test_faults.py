"""Full disks, signals and closed pipes leave earlier results whole, and print no traceback."""

import errno
import itertools
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from inputs import read_corrections

from histonote import Label
from histonote.cohorts.corrections import correct
from histonote.cohorts.corrections_db import CORRECTIONS_FILE
from histonote.scheme import load_scheme

COMMANDS = [
    "sections notes.jsonl --detector rules -o out/toc.txt",
    "titles notes.jsonl -o out/titles.csv",
    "label notes.jsonl --detector rules -o out/labels.csv",
    "cohort labels.csv -o out/cohort.csv",
]
HALF_DONE = """
import os, pathlib, sys
from histonote.cohorts.corrections_db import transaction
with transaction(pathlib.Path(sys.argv[1])) as database:
    database.execute("DELETE FROM changes")
    database.execute("INSERT INTO notes VALUES ('more', 'than the cache', zeroblob(4000000))")
    os._exit(0)
"""


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_inputs("a", "DIAGNOSIS:\nAdenocarcinoma.")


def write_inputs(name, text):
    Path("notes.jsonl").write_text(json.dumps({"id": name, "text": text}))
    Path("labels.csv").write_text(f"slide_id,luad\n{name},1\n{name}2,1\n{name}2,0\n")


def results():
    return {path.name: path.read_bytes() for path in Path("out").iterdir()}


@pytest.mark.parametrize("command", COMMANDS)
def test_a_fault_at_the_last_file_leaves_the_whole_earlier_set(run, monkeypatch, command):
    run(*command.split())
    earlier = results()
    write_inputs("b", "FINAL DIAGNOSIS:\nSquamous cell carcinoma.")

    for fault, status in [(OSError(errno.ENOSPC, ""), 2), (KeyboardInterrupt(), 130)]:
        left = itertools.count(len(earlier) - 1, -1)

        def fsync(_, fault=fault, left=left):
            if not next(left):
                raise fault

        with monkeypatch.context() as patch:
            patch.setattr(os, "fsync", fsync)
            assert (run(*command.split()).exit_code, results()) == (status, earlier)

    assert run(*command.split()).exit_code == 0
    same = {name for name, content in results().items() if content == earlier[name]}
    assert same <= {"labels.blocks.csv", "labels.text.jsonl"}  # neither report has any


def start(*arguments, **options):
    return subprocess.Popen([sys.executable, "-m", "histonote", *arguments], **options)


@pytest.fixture
def closed_pipe():
    reader, writer = os.pipe()
    os.close(reader)
    yield writer
    os.close(writer)


def test_a_closed_pipe_ends_a_command_quietly(closed_pipe):
    with start("audit", "labels.csv", stdout=closed_pipe, stderr=subprocess.PIPE) as process:
        assert b"Error" not in process.stderr.read()
    assert process.returncode == 141


def test_the_work_goes_on_when_nobody_reads_its_messages(closed_pipe):
    assert start(*COMMANDS[0].split(), stderr=closed_pipe).wait() == 0
    assert b"DIAGNOSIS" in results()["toc.txt"]


def test_a_schedulers_signal_ends_a_command_as_ctrl_c_does():
    os.mkfifo("endless.txt")
    command = "sections endless.txt --detector rules -o out/toc.txt"
    with start(*command.split(), stderr=subprocess.PIPE) as process, Path("endless.txt").open("w"):
        process.send_signal(signal.SIGTERM)
        assert process.stderr.read().startswith(b"error: interrupted")
    assert process.returncode == 130


def test_what_a_killed_writer_of_corrections_had_begun_is_not_read(tmp_path):
    correct(tmp_path, "a", {"luad": Label.PRESENT}, load_scheme(), author="a")

    subprocess.run([sys.executable, "-c", HALF_DONE, tmp_path], check=True)

    assert (tmp_path / f"{CORRECTIONS_FILE}-journal").exists()
    assert read_corrections(tmp_path).labels == {"a": {"luad": Label.PRESENT}}
