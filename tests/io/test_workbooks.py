import random
import zipfile

import openpyxl
import pytest

from histonote import InputError
from histonote.io.tables import read_table

CELLS = [["007", "1"], ["12E3", ""], ["NA", "0"], ["é", "2"]]


def cells(path):
    return [[row.cells["slide_id"], row.cells["luad"]] for row in read_table(path, "slide_id").rows]


def test_a_workbook_with_the_table_on_its_second_sheet(tmp_path):
    workbook = openpyxl.Workbook()
    sheet = workbook.create_sheet()
    for row in [["slide_id", "luad"], ["007", 1], ["12E3", None], ["NA", 0], ["é", 2.0]]:
        sheet.append(row)
    workbook.save(tmp_path / "t.xlsx")

    assert cells(tmp_path / "t.xlsx") == CELLS


@pytest.fixture
def workbook():
    book = openpyxl.Workbook()
    book.active.append(["slide_id", "luad"])
    book.active.append(["007", 1])
    return book


def test_a_stray_cell_far_away_is_refused_before_it_fills_the_memory(tmp_path, workbook):
    workbook.active["XFD1048576"] = " "
    workbook.save(tmp_path / "t.xlsx")

    with pytest.raises(InputError, match="column 16,384 and row 1,048,576"):
        cells(tmp_path / "t.xlsx")


def test_a_cell_far_away_that_is_only_formatted_is_harmless(tmp_path, workbook):
    workbook.active["XFD1048576"].number_format = "0.00"
    workbook.save(tmp_path / "t.xlsx")

    assert cells(tmp_path / "t.xlsx") == CELLS[:1]


def test_a_workbook_cut_short(tmp_path, workbook):
    workbook.save(tmp_path / "t.xlsx")
    (tmp_path / "t.xlsx").write_bytes((tmp_path / "t.xlsx").read_bytes()[:2000])

    with pytest.raises(InputError, match="not a readable workbook"):
        cells(tmp_path / "t.xlsx")


def test_a_damaged_workbook_is_read_or_explained(tmp_path, workbook):
    path, chance = tmp_path / "t.xlsx", random.Random(0)
    workbook.save(path)
    whole, refused = path.read_bytes(), 0

    # The archive's directory, and the signature of the record that ends it.
    for from_end in [*chance.sample(range(23, 700), 19), 22]:
        damaged = bytearray(whole)
        damaged[-from_end] ^= 0xFF
        path.write_bytes(damaged)
        try:
            assert cells(path) == CELLS[:1]
        except InputError:
            refused += 1

    assert 0 < refused < 20


def test_a_hidden_sheet_is_passed_over_and_more_rows_are_never_lost(tmp_path, workbook):
    hidden = workbook.create_sheet(index=0)
    hidden.sheet_state, workbook.active = "hidden", 1
    for sheet in (hidden, workbook.create_sheet()):
        sheet.append(["slide_id", "luad"])
        sheet.append(["other", 0])
    workbook.save(tmp_path / "t.xlsx")

    with pytest.raises(InputError, match="sheet 3"):
        cells(tmp_path / "t.xlsx")

    workbook.worksheets[2]["B1"] = "remark"
    workbook.save(tmp_path / "t.xlsx")
    assert cells(tmp_path / "t.xlsx") == CELLS[:1]


def test_merged_cells_in_a_table_that_starts_at_b3(tmp_path):
    book = openpyxl.Workbook()
    rows = [["slide_id", "patient_id", "Labels"], [None, None, "luad", "lusc"], ["a", "p", 1, 0]]
    for row in [[], [], *rows, ["b", None, 0, 1], ["c", None, 0, 1]]:
        book.active.append([None, *row])
    for merged in ("B3:B4", "C3:C4", "D3:E3", "C5:C6"):
        book.active.merge_cells(merged)
    book.save(tmp_path / "t.xlsx")

    table = read_table(tmp_path / "t.xlsx", "slide_id")

    assert table.columns == ("slide_id", "patient_id", "luad", "lusc")
    found = [(row.number, row.cells["patient_id"]) for row in table.rows]
    assert found == [(5, "p"), (6, "p"), (7, "")]


@pytest.mark.parametrize("cell", ["#REF!", "=1+0"])
def test_a_cell_without_a_value_is_pointed_out(tmp_path, workbook, caplog, cell):
    workbook.active["B2"] = cell
    workbook.save(tmp_path / "t.xlsx")

    assert cells(tmp_path / "t.xlsx") == [["007", ""]]
    assert "read as empty" in caplog.text


def save_ods(
    path,
    rows,
):
    cell = '<table:table-cell office:value-type="string"><text:p>{}</text:p></table:table-cell>'
    row = "<table:table-row>{}</table:table-row>"
    body = "".join(row.format("".join(map(cell.format, each))) for each in rows)
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest:manifest/>")
        archive.writestr("content.xml", f'<table:table table:name="a">{body}</table:table>')


def test_libreoffices_format(tmp_path):
    save_ods(tmp_path / "t.ods", [["slide_id", "luad"], *CELLS])

    assert cells(tmp_path / "t.ods") == CELLS
