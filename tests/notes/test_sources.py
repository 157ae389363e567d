"""Notes from tables come back exactly as they went in."""

import csv
import gzip
import io
import json

import openpyxl
import pyarrow
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st

from histonote.errors import Failures
from histonote.notes import formats
from histonote.notes.formats import read_notes
from histonote.notes.headings import Span

NOTES = [
    ("007", ' Plan:\r\n"rest", then; walk\tslowly\r\n\r\n'),
    ("NA", "=1+1\nMénière’s 🙂"),
    ("12E3", ""),
]


def read(path, annotated=False, columns=("id", "text")):
    failures = Failures()
    notes = list(read_notes(path, *columns, failures, annotated))
    return [note if annotated else note[:2] for note in notes], list(map(str, failures))


def as_csv(rows, **dialect):
    text = io.StringIO(newline="")
    csv.writer(text, **dialect).writerows(rows)
    return text.getvalue()


def save_workbook(path, *sheets):
    workbook = openpyxl.Workbook()
    for rows in sheets:
        sheet = workbook.create_sheet()
        for row in rows:
            sheet.append(row)
    workbook.save(path)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le"])
@pytest.mark.parametrize("delimiter", ",;\t|")
def test_csv(tmp_path, delimiter, encoding):
    rows = [["Export of notes"], [], ["ID ", "ward", "Text"], *([a, "x", b] for a, b in NOTES), []]
    (tmp_path / "n.csv").write_bytes(as_csv(rows, delimiter=delimiter).encode(encoding))

    assert read(tmp_path) == (NOTES, [])


@given(st.lists(st.text('ab ,;"\r\n\té\u2028'), min_size=1, max_size=4))
def test_any_text_survives_csv(tmp_path_factory, texts):
    path = tmp_path_factory.getbasetemp() / "any.csv"
    notes = [(str(number), text) for number, text in enumerate(texts)]
    path.write_bytes(as_csv([("id", "text"), *notes]).encode())

    assert read(path) == (notes, [])


def test_a_cell_of_a_megabyte(tmp_path):
    note = ("a", "Plan: rest.\r\n" * 80_000)
    (tmp_path / "n.csv").write_bytes(as_csv([("id", "text"), note]).encode())

    assert read(tmp_path) == ([note], [])


def test_exports_of_two_systems_joined_and_gzipped(tmp_path):
    parts = [("1", "café", "cp1252"), ("2", "naïve", "utf-8-sig")]
    data = b"".join(as_csv([("id", "text"), part[:2]]).encode(part[2]) for part in parts)
    (tmp_path / "n.csv.gz").write_bytes(gzip.compress(data))

    assert read(tmp_path) == ([("1", "café"), ("2", "naïve")], [])


@pytest.mark.parametrize(
    "broken",
    [
        "2,secret,extra",
        "2",
        ",secret",
        '2,"secret\nLungs: clear, no wheeze\nHeart, regular',
        '2,"a "secret" word\nmore, of it"',
    ],
)
@pytest.mark.parametrize("after", [[], [("3", "plain"), ("4", "two\nlines")]])
def test_a_broken_row_is_numbered_and_the_rest_go_on(tmp_path, broken, after):
    (tmp_path / "n.csv").write_text(f'id,text\n1,"a\nb"\n{broken}\n{as_csv(after)}', newline="")

    notes, [failure] = read(tmp_path)

    assert notes == [("1", "a\nb"), *after]
    assert "n.csv, row 3: " in failure
    assert "secret" not in failure


def test_two_broken_rows_at_the_start_are_each_reported(tmp_path):
    (tmp_path / "n.csv").write_text('id, text\na, "x\nmore\nb, "y\nc, "one, two"\n')

    notes, failures = read(tmp_path)

    assert notes == [("c", "one, two")]
    assert [failure.split("n.csv, ")[1][:5] for failure in failures] == ["row 2", "row 3"]
    assert "(2 lines are lost)" in failures[0]


@given(st.text('1a,"\r\n '))
def test_any_csv_gives_notes_or_failures(tmp_path_factory, body):
    path = tmp_path_factory.getbasetemp() / "any.csv"
    path.write_bytes(f"id,text\n{body}".encode())

    assert read(path) != ([], [])


def test_an_id_is_read_as_in_any_table_and_the_text_is_not(tmp_path):
    (tmp_path / "n.csv").write_text("id,text\n=\"007\",'=a\n'-5, b\n")

    assert read(tmp_path / "n.csv") == ([("007", "'=a"), ("-5", " b")], [])


def test_parquet_with_numbers_for_ids_and_a_missing_text(tmp_path):
    table = pyarrow.table({"ROW_ID": [1.0, 2.0, None], "TEXT": [NOTES[0][1], None, "x"]})
    pyarrow.parquet.write_table(table, tmp_path / "n.parquet", row_group_size=2)

    notes, [failure] = read(tmp_path, columns=("row_id", "text"))

    assert notes == [("1", NOTES[0][1]), ("2", "")]
    assert "row 3: its id is empty" in failure


def test_a_workbook_that_goes_on_in_a_second_sheet(tmp_path):
    first = [["Notes"], ["id", "text"], [7, " Plan:_x000D_\nrest "], [None, None]]
    save_workbook(tmp_path / "n.xlsx", first, [["remarks"]], [["text", "id"], ["Exam:", "007"]])

    assert read(tmp_path) == ([("7", " Plan:\r\nrest "), ("007", "Exam:")], [])


def test_a_text_that_excel_cut_is_refused(tmp_path):
    save_workbook(tmp_path / "n.xlsx", [["id", "text"], ["a", "x" * 32_767]])

    notes, [failure] = read(tmp_path)

    assert (notes, "row 2: Excel has cut" in failure) == ([], True)


@pytest.mark.parametrize("name", ["n.csv", "n.parquet", "n.xlsx", "n.jsonl"])
def test_missing_columns_are_named_beside_those_found(tmp_path, name):
    path, row = tmp_path / name, {"doc_number": "a", "free_text": "secret"}
    {
        "n.csv": lambda: path.write_text(as_csv([row, row.values()])),
        "n.parquet": lambda: pyarrow.parquet.write_table(pyarrow.Table.from_pylist([row]), path),
        "n.xlsx": lambda: save_workbook(path, [list(row), list(row.values())]),
        "n.jsonl": lambda: path.write_text(json.dumps(row)),
    }[name]()

    [failure] = read(path)[1]

    assert (
        "id or text column (found doc_number, free_text); name the right one with --id-column and"
        in failure
    )


@pytest.mark.parametrize("name", ["n.parquet", "n.xlsx", "n.csv.gz", "n.csv"])
@pytest.mark.parametrize(
    "content", [b"", b"PAR1\0\0\0\0", gzip.compress(bytes(range(99)), mtime=0)[:30]]
)
def test_a_damaged_file_gets_one_line(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)

    notes, [failure] = read(tmp_path)

    assert (notes, failure.startswith(str(tmp_path / name))) == ([], True)


def test_a_note_past_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(formats, "MAX_NOTE_CHARS", 5)
    (tmp_path / "n.csv").write_text("id,text\na,123456\nb,12345\n")

    notes, [failure] = read(tmp_path)

    assert notes == [("b", "12345")]
    assert "row 2: is longer than" in failure


def test_the_content_decides_a_tables_format(tmp_path):
    (tmp_path / "a.xls").write_text("id\ttext\na\tPlan\n", "utf-16")
    save_workbook(tmp_path / "b.csv", [["id", "text"], ["b", "Exam"]])

    assert read(tmp_path) == ([("a", "Plan"), ("b", "Exam")], [])


def test_splits_and_given_headings(tmp_path):
    heading = {"start": 0, "end": 4, "level": 3}
    given = [[heading], [], None, [heading | {"end": 99}], [heading, heading], [{"start": 0}], 5]
    rows = [{"id": "a", "text": "Plan", "split": " Test", "headings": each} for each in given]
    (tmp_path / "n.jsonl").write_text("\n".join(map(json.dumps, rows)))
    table = [("id", "text", "headings"), ("a", "Plan", json.dumps([heading]))]
    (tmp_path / "z.csv").write_text(as_csv(table))

    notes, failures = read(tmp_path, annotated=True)

    spans = (Span(0, 4, 2),)
    expected = [("test", spans), ("test", ()), ("test", None), (None, spans)]
    assert [note[2:4] for note in notes] == expected
    assert [failure.split("line ")[1][0] for failure in failures] == list("4567")
