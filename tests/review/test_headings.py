"""The headings tool, as the page uses it."""

import json

import pytest
from review.runs import REPORT, connect, span

from histonote.notes.formats import Note
from histonote.notes.headings import Span
from histonote.review.corpus import spooled

MARGINS = span("Margins") | {"level": 2}


def show(client, name):
    return client.get("api/note", params={"note": name}).json()


def send(client, note, action="correct", **more):
    body = {"author": "Dr A", "revision": note["revision"], "key": note["key"], **more}
    return client.post(f"api/note/{action}", params={"note": note["id"]}, json=body)


def exported(client):
    return [json.loads(line) for line in client.get("export/headings.jsonl").text.splitlines()]


def listed(client, **query):
    return [row["id"] for row in client.get("api/notes", params=query).json()["rows"]]


def test_only_checked_notes_are_exported_and_undo_steps_back(client, folder):
    note = proposed = show(client, "luad")
    assert exported(client) == []
    note = send(client, note, headings=[MARGINS, *note["headings"]]).json()
    note = send(client, note, headings=[]).json()
    assert exported(connect(folder)) == [{"id": "luad", "text": REPORT, "headings": []}]
    note = send(client, note, "undo").json()
    assert exported(client)[0]["headings"] == [*proposed["headings"], MARGINS]
    assert (listed(client, state="checked"), listed(client, state="unchecked")) == (
        ["luad"],
        ["lusc"],
    )
    note = send(client, note, "undo").json()
    assert (note["headings"], note["last"]) == (proposed["headings"], None)
    assert exported(client) == listed(client, state="checked") == []


def test_a_second_tab_cannot_overwrite_the_first(client):
    note = show(client, "luad")
    assert send(client, note, headings=[MARGINS]).status_code == 200
    assert send(client, note, headings=[]).status_code == 409
    assert show(client, "luad")["headings"] == [MARGINS]


@pytest.mark.parametrize(
    "spans",
    [[(-1, 2, 1)], [(0, len(REPORT) + 1, 1)], [(3, 3, 1)], [(0, 5, 1), (4, 9, 2)], [(0, 5, 3)]],
)
def test_impossible_headings_are_refused(client, spans):
    headings = [Span(*each)._asdict() for each in spans]
    assert send(client, show(client, "luad"), headings=headings).status_code == 422


def test_offsets_are_never_applied_to_another_text(client, folder):
    old = send(client, show(client, "luad"), headings=[MARGINS]).json()
    (folder / "sections.jsonl").write_text(json.dumps({"id": "luad", "text": "x" + REPORT}))
    assert MARGINS not in show(client, "luad")["headings"]
    assert send(client, old, headings=[]).status_code == 422
    assert exported(client) == listed(client, state="checked") == []


def test_the_export_follows_the_corpus_and_its_text_is_stored_nowhere_else(tmp_path):
    def opened(*notes):
        return connect(tmp_path, lines=spooled(notes, tmp_path))

    client = opened(
        Note("a", "Plan: John Smith"), Note("b", "Plan: Smith"), Note("c", "Plan: rest")
    )
    for name in "abc":
        send(client, show(client, name), headings=[])
    client = opened(Note("a", "Plan: [name]"), Note("c", "Plan: rest", "test"))

    assert (listed(client), listed(client, state="checked")) == (["a", "c"], ["c"])
    assert exported(client) == [{"id": "c", "text": "Plan: rest", "split": "test", "headings": []}]
    assert b"Smith" not in (tmp_path / "corrections.sqlite").read_bytes()


def test_a_corpus_keeps_its_own_headings_its_splits_and_its_twins(tmp_path):
    notes = [Note("a", "Plan: \ud83d\0", "test", (Span(0, 4, 2),)), Note("a", "x"), Note("a", "y")]
    client = connect(tmp_path, lines=spooled(notes, tmp_path))
    assert listed(client) == ["a", "a (2)", "a (3)"]
    assert listed(client, search="A (3") == ["a (3)"]
    note = show(client, "a")
    send(client, note, headings=note["headings"])
    headings = [{"start": 0, "end": 4, "level": 2}]
    assert exported(client) == [
        {"id": "a", "text": notes[0].text, "split": "test", "headings": headings}
    ]


def test_a_pasted_note_is_stored_with_its_first_edit(client, folder):
    def paste(**note):
        return client.post("api/notes", json=note).json()["id"]

    assert paste(id="luad", text="PLAN:\nRest.") == paste(id="luad", text="PLAN:\nRest.")
    paste(text="Pasted by mistake.")
    note = show(client, "luad (2)")
    send(client, note, headings=note["headings"])
    restarted = connect(folder)
    assert listed(restarted) == ["luad (2)", "lusc", "luad"]
    assert show(restarted, "luad (2)")["headings"] == [{"start": 0, "end": 4, "level": 1}]
