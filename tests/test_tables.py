import random

import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from inputs import load_rows

from histonote import InputError
from histonote.tables import read_table, write_table

CLEAN = "slide_id,luad\n007,1\n12E3,\nNA,0\né,2\n"
CELLS = [["007", "1"], ["12E3", ""], ["NA", "0"], ["é", "2"]]


def cells(path):
    return [[row.cells["slide_id"], row.cells["luad"]] for row in read_table(path, "slide_id").rows]


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.replace(",", "\t").encode("utf-16"),
        CLEAN.replace(",", ";").replace("\n", "\r\n").encode("cp1252"),
        CLEAN.replace("\n", "\r").encode(),
        CLEAN.replace(",", " , ").replace("slide_id", "Slide ID").replace("luad", "LUAD").encode(),
        ("Lung cases, spring, draft\n\n" + CLEAN.replace(",", ";") + ";\n\n").encode(),
        CLEAN.replace("NA", "slide_id,luad\nNA").encode(),
    ],
)
def test_tables_as_people_save_them(tmp_path, saved):
    (tmp_path / "t.csv").write_bytes(saved)

    assert cells(tmp_path / "t.csv") == CELLS


def test_a_workbook_with_the_table_on_its_second_sheet(tmp_path):
    workbook = openpyxl.Workbook()
    sheet = workbook.create_sheet()
    for row in [["slide_id", "luad"], ["007", 1], ["12E3", None], ["NA", 0], ["é", 2.0]]:
        sheet.append(row)
    workbook.save(tmp_path / "t.xlsx")

    assert cells(tmp_path / "t.xlsx") == CELLS


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "is empty"),
        ('slide_id\na\n"b\nc\n', "row 3: a quote is never"),
        ("file,luad\n", r"found file, luad"),
        ("slide_id,luad,LUAD\n", "two col"),
    ],
)
def test_a_bad_table_is_explained(tmp_path, text, words):
    (tmp_path / "t.csv").write_text(text)

    with pytest.raises(InputError, match=words):
        read_table(tmp_path / "t.csv", "slide_id")


@given(st.lists(st.text("=+-@'\",;a1é \n", min_size=1).map(str.strip).filter(bool), max_size=5))
def test_text_reads_back_unchanged_and_is_never_a_formula(tmp_path_factory, ids):
    path = tmp_path_factory.getbasetemp() / "round.csv"

    write_table(path, ["slide_id", "luad"], [[each, -1] for each in ids])

    assert cells(path) == [[each, "-1"] for each in ids]
    assert not any(row["slide_id"][0] in "=+-@" for row in load_rows(path))


def test_an_export_that_forces_text(tmp_path):
    (tmp_path / "t.csv").write_text('sep=;\nslide_id;luad\n="007";1\n"=""12E3""";\n')

    assert cells(tmp_path / "t.csv") == CELLS[:2]


@pytest.mark.parametrize("text", ["a;=1+1", "a\t=1", "a\r=1", "＝1", " =1", '="7"', "'=1", "a|b"])
def test_awkward_text_in_a_single_column_reads_back(tmp_path, text):
    write_table(tmp_path / "t.csv", ["slide_id"], [[text]])

    [row] = read_table(tmp_path / "t.csv", "slide_id").rows
    assert (row.cells, row.misfit) == ({"slide_id": text}, False)
    assert (tmp_path / "t.csv").read_text().split("\n")[1][0] in "'\""


@pytest.fixture
def workbook():
    book = openpyxl.Workbook()
    book.active.append(["slide_id", "luad"])
    book.active.append(["007", 1])
    return book


def test_a_stray_cell_far_away_is_refused_before_it_fills_the_memory(tmp_path, workbook):
    workbook.active["XFD1048576"] = " "
    workbook.save(tmp_path / "t.xlsx")

    with pytest.raises(InputError, match="column XFD and row 1048576"):
        cells(tmp_path / "t.xlsx")


def test_a_cell_far_away_that_is_only_formatted_is_harmless(tmp_path, workbook):
    workbook.active["XFD1048576"].number_format = "0.00"
    workbook.save(tmp_path / "t.xlsx")

    assert cells(tmp_path / "t.xlsx") == CELLS[:1]


def test_the_limit_on_a_workbooks_unpacked_size(tmp_path, workbook, monkeypatch):
    monkeypatch.setattr("histonote.tables.workbook_checks.MAX_UNPACKED_BYTES", 1000)
    workbook.save(tmp_path / "t.xlsx")

    with pytest.raises(InputError, match="unpacks to"):
        cells(tmp_path / "t.xlsx")


def test_a_workbook_cut_short(tmp_path, workbook):
    workbook.save(tmp_path / "t.xlsx")
    (tmp_path / "t.xlsx").write_bytes((tmp_path / "t.xlsx").read_bytes()[:2000])

    with pytest.raises(InputError, match="no readable workbook"):
        cells(tmp_path / "t.xlsx")


def test_a_damaged_workbook_is_read_or_explained(tmp_path, workbook):
    path, chance = tmp_path / "t.xlsx", random.Random(0)
    workbook.save(path)
    whole, refused = path.read_bytes(), 0

    for _ in range(20):
        damaged = bytearray(whole)
        damaged[-chance.randint(1, 700)] ^= 0xFF  # the archive's directory
        path.write_bytes(damaged)
        try:
            assert cells(path) == CELLS[:1]
        except InputError:
            refused += 1

    assert refused > 2
