import codecs
import json

import pytest
from inputs import errors

import histonote

NOTE = "History:\r\nMénière’s, 37 °C.\r\n\r\nExam:\r\nEars: clear.\r\n"
HEADINGS = [
    {"start": 0, "end": 7, "level": 1, "text": "History", "category": "history"},
    {"start": 31, "end": 35, "level": 1, "text": "Exam", "category": "physical_exam"},
    {"start": 38, "end": 42, "level": 2, "text": "Ears", "category": "physical_exam"},
]
CODES = {"history": "11329-0", "physical_exam": "29545-1"}
HEADINGS = [heading | {"loinc": CODES[heading["category"]]} for heading in HEADINGS]
ENCODINGS = ["utf-8", "utf-8-sig", "cp1252", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize("name", ["n.1.txt", "notes.jsonl"])
def test_offsets_hold_in_every_encoding(tmp_path, run, encoding, name):
    line = json.dumps({"id": "n.1", "text": NOTE}, ensure_ascii=False) + "\r\n"
    (tmp_path / name).write_bytes((NOTE if name.endswith("txt") else line).encode(encoding))

    result = run("sections", tmp_path / name, "--detector", "rules", "--format", "jsonl")

    assert (result.exit_code, json.loads(result.stdout)) == (0, {"id": "n.1", "headings": HEADINGS})
    assert next(histonote.sections(tmp_path)).text == NOTE


def test_a_bom_inside_a_json_string_is_text(tmp_path):
    line = json.dumps({"id": "a", "text": "\ufeffPlan: rest"})
    (tmp_path / "a.jsonl").write_bytes(codecs.BOM_UTF8 + line.encode())

    assert next(histonote.sections(tmp_path)).headings[0].start == 1


def test_table_of_contents(tmp_path, run):
    (tmp_path / "a.txt").write_bytes(NOTE.encode())
    (tmp_path / "b.txt").touch()

    result = run("sections", tmp_path)

    assert result.stdout == "a\n  History\n  Exam\n    Ears\nb\n  (no headings)\n"


def test_other_field_names_and_numeric_ids(tmp_path):
    (tmp_path / "a.jsonl").write_text('{"ROW": 1.10, "body": "Plan: rest"}')

    [note] = histonote.sections(tmp_path, id_column="row", text_column="body")

    assert (note.id, note.text) == ("1.10", "Plan: rest")


def test_bad_lines_are_numbered_and_the_rest_go_on(tmp_path, run):
    lines = ['{"id": "a", "text": "secret', "", "[1]", '{"id": "b", "words": "secret"}']
    lines += ['{"id": "c", "text": null}', '{"id": "d", "text": 5}', '{"id": "e", "text": ""}']
    (tmp_path / "n.jsonl").write_text("\n".join(lines))

    result = run("sections", tmp_path / "n.jsonl", "--format", "jsonl", "-o", tmp_path / "out")

    assert result.exit_code == 1
    assert (tmp_path / "out").read_text() == '{"id": "e", "headings": []}\n'
    assert [line.split("line ")[1][0] for line in errors(result)] == list("13456")
    assert "(found id, words)" in result.stderr
    assert "secret" not in result.stderr


@pytest.mark.parametrize("content", [b"%PDF-1.7\nPlan: x", bytes(range(256)) * 4, bytes(64)])
def test_what_is_not_text_keeps_the_earlier_output(tmp_path, run, content):
    (tmp_path / "a.txt").write_bytes(content)
    (tmp_path / "out").write_text("earlier")

    result = run("sections", tmp_path / "a.txt", "-o", tmp_path / "out")

    [line] = errors(result)
    assert "a.txt: " in line
    assert (result.exit_code, (tmp_path / "out").read_text()) == (2, "earlier")


def test_an_input_is_never_overwritten(tmp_path, run):
    (tmp_path / "a.txt").write_text("Plan: rest")

    result = run("sections", tmp_path, "-o", tmp_path / "a.txt")

    assert (result.exit_code, (tmp_path / "a.txt").read_text()) == (2, "Plan: rest")


def test_json_lines_under_another_name(tmp_path):
    (tmp_path / "export").write_text('{"id": "a", "text": "Plan: rest"}')

    assert [note.id for note in histonote.sections(tmp_path / "export")] == ["a"]


def test_a_wrong_field_name_is_not_reported_for_every_line(tmp_path):
    (tmp_path / "n.jsonl").write_text('{"id": "a", "words": ""}\n' * 500)
    notes = histonote.sections(tmp_path)

    assert (list(notes), len(notes.failures)) == ([], 101)
