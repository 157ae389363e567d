"""The corrections database as a file: of format 1, and after a writer was killed."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from review.runs import connect

from histonote.corrections import CORRECTIONS_FILE, read_corrections
from histonote.labels import Label

HALF_DONE = """
import os, pathlib, sys
from histonote.corrections.database import transaction
with transaction(pathlib.Path(sys.argv[1])) as database:
    database.execute("DELETE FROM changes")
    database.execute("INSERT INTO notes VALUES ('more', 'than the cache', zeroblob(4000000))")
    os._exit(0)
"""


@pytest.fixture
def stored(tmp_path):
    shutil.copy(Path(__file__).with_name("format_1") / CORRECTIONS_FILE, tmp_path)
    return tmp_path


def test_a_database_of_format_1_opens(stored):
    blind = {"007": {"solid": Label.PREDOMINANT, "acinar": Label.UNKNOWN}}
    assert read_corrections(stored) == (blind | {"008": {"benign": Label.ABSENT}}, blind)
    note = connect(stored, lines={}).get("api/note?note=n1").json()
    assert note["text"] == "🫁 PLAN:\r\nRest."
    assert note["headings"] == [{"start": 2, "end": 6, "level": 2}]


def test_what_a_killed_writer_had_begun_is_not_read(stored):
    before = read_corrections(stored)
    subprocess.run([sys.executable, "-c", HALF_DONE, stored], check=True)
    assert (stored / f"{CORRECTIONS_FILE}-journal").exists()
    assert read_corrections(stored) == before
