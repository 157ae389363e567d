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


@pytest.mark.parametrize(
    ("shown_as", "text"),
    [("0%", "7%"), ("0.000%", "7%"), ('0.00"%"', "0.07"), (r"0.00\%", "0.07"), ("0.00", "0.07")],
)
def test_a_percentage_is_read_as_it_is_shown(tmp_path, shown_as, text):
    book = openpyxl.Workbook()
    book.active["C3"].number_format = "0%"  # on another sheet
    sheet = book.create_sheet()
    for row in [[], ["slide_id", "luad"], ["a", 0.5], ["b", 0.07], ["c", "<1%"], ["d"]]:
        sheet.append([None, *row])
    for cell in ("C4", "C5", "C6", "A4", "Z4"):
        sheet[cell].number_format = shown_as
    book.save(tmp_path / "t.xlsx")

    assert cells(tmp_path / "t.xlsx") == [["a", "0.5"], ["b", text], ["c", "<1%"], ["d", ""]]


def ods_cell(text, attributes='office:value-type="string"'):
    return f"<table:table-cell {attributes}><text:p>{text}</text:p></table:table-cell>"


def ods_row(*cells, times=1):
    content = "".join(cells)
    return f'<table:table-row table:number-rows-repeated="{times}">{content}</table:table-row>'


def save_ods(path, *sheets):
    spaces = " ".join(
        f'xmlns:{name}="urn:oasis:names:tc:opendocument:xmlns:{name}:1.0"'
        for name in ("office", "table", "text")
    )
    body = "".join(
        f'<table:table table:name="s{number}">{"".join(rows)}</table:table>'
        for number, rows in enumerate(sheets)
    )
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest:manifest/>")
        archive.writestr("content.xml", f"<office:spreadsheet {spaces}>{body}</office:spreadsheet>")


def test_libreoffices_format(tmp_path):
    rows = [ods_row(*map(ods_cell, row)) for row in [["slide_id", "luad"], *CELLS]]
    save_ods(tmp_path / "t.ods", rows)

    assert cells(tmp_path / "t.ods") == CELLS


def test_merged_cells_and_percentages_in_libreoffices_format(tmp_path):
    margin = '<table:table-cell table:number-columns-repeated="2"/>'
    covered, empty = "<table:covered-table-cell/>", "<table:table-cell/>"
    patient = ods_cell("p", 'office:value-type="string" table:number-rows-spanned="2"')
    share = ods_cell("7%", 'office:value-type="percentage" office:value="0.07"')
    number = ods_cell("0.07", 'office:value-type="float" office:value="0.07"')
    rows = [
        ods_row(margin, times=2),
        ods_row(margin, *map(ods_cell, ["slide_id", "patient_id", "ki67"])),
        ods_row(margin, ods_cell("a"), patient, number),
        ods_row(margin, ods_cell("b"), covered, share),
        ods_row(margin, ods_cell("c"), empty, number),
    ]
    save_ods(tmp_path / "t.ods", [ods_row(share, times=9)], rows)

    found = [list(row.cells.values()) for row in read_table(tmp_path / "t.ods", "slide_id").rows]

    assert found == [["a", "p", "0.07"], ["b", "p", "7%"], ["c", "", "0.07"]]
