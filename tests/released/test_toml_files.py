"""A scheme and a vocabulary with every key of the first release. Never change them."""

from pathlib import Path

import pytest

from histonote import InputError, find_headings, label_text
from histonote.notes.vocabulary import load_vocabulary
from histonote.scheme import load_scheme

FOLDER = Path(__file__).parent / "format_1"
SCHEME = FOLDER / "scheme" / "kidney.toml"
VOCABULARY = FOLDER / "vocabulary" / "vocabulary.toml"


def test_scheme():
    text = "Kidney, nephrectomy: clear cell renal cell carcinoma with sarcomatoid pattern."

    labels = label_text(text, scheme=SCHEME).labels

    assert labels == {"clear_cell": 1, "benign": 0, "sarcomatoid": 1}


def test_vocabulary():
    note = "Dressings:\nLeft wound: dry\n\nWard: 3\n"

    headings = find_headings(note, detector="rules", vocabulary=VOCABULARY)

    found = [(each.text, each.level, each.category) for each in headings]
    assert found == [("Dressings", 1, "wound_care"), ("Left wound", 2, "wound_care")]
    assert headings[0].loinc == "0000-0"


@pytest.mark.parametrize("load", [load_scheme, load_vocabulary])
def test_a_newer_file_asks_for_an_upgrade(tmp_path, load):
    (tmp_path / "new.toml").write_text("format_version = 2\nnew_key = 1\n")

    with pytest.raises(InputError, match=r"format version 2.*upgrade histonote"):
        load(tmp_path / "new.toml")
