"""The corrections database, with labels and headings, as the first release wrote it."""

import contextlib
import shutil
import sqlite3
from pathlib import Path

import pytest
from inputs import read_corrections
from review.runs import connect

from histonote import InputError
from histonote.cohorts.corrections import correct, upgrade_database
from histonote.cohorts.corrections_db import CORRECTIONS_FILE
from histonote.scheme import Label, load_scheme


@pytest.fixture
def stored(tmp_path):
    shutil.copy(Path(__file__).with_name("format_1") / "corrections" / CORRECTIONS_FILE, tmp_path)
    return tmp_path


def test_a_database_of_format_1_opens(stored):
    blind = {"007": {"solid": Label.PREDOMINANT, "acinar": Label.UNKNOWN}}
    assert read_corrections(stored) == (blind | {"008": {"benign": Label.ABSENT}}, blind)
    note = connect(stored, lines={}).get("api/note?note=n1").json()
    assert note["text"] == "🫁 PLAN:\r\nRest."
    assert note["headings"] == [{"start": 2, "end": 6, "level": 2}]


def test_the_migration_to_format_2_keeps_every_row(stored):
    def dump():
        with contextlib.closing(sqlite3.connect(stored / CORRECTIONS_FILE)) as database:
            return set(database.iterdump()), database.execute("PRAGMA user_version").fetchone()[0]

    corrections, (rows, version) = read_corrections(stored), dump()
    upgrade_database(stored)
    assert (version, dump()[1]) == (1, 2)
    assert dump()[0] > rows
    assert read_corrections(stored) == corrections


def test_a_newer_database_is_refused_and_left_untouched(stored, run):
    with contextlib.closing(sqlite3.connect(path := stored / CORRECTIONS_FILE)) as database:
        database.execute("PRAGMA user_version = 99")
    before = path.read_bytes()
    (stored / "note.txt").write_text("PLAN: rest.")

    result = run("review", stored, "--notes", stored / "note.txt", "--port", 0)

    assert (result.exit_code, "upgrade histonote" in result.stderr) == (2, True)
    with pytest.raises(InputError, match="upgrade histonote"):
        correct(stored, "007", {"luad": Label.PRESENT}, load_scheme(), author="a")
    assert path.read_bytes() == before
