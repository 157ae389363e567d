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
