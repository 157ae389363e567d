import gzip

import pyarrow
import pyarrow.parquet
import pytest

from histonote import InputError
from histonote.io.tables import read_table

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
        gzip.compress(CLEAN.encode(), mtime=0),
        ('"Lung cases\n' + CLEAN).encode(),
        CLEAN.replace("007", '"007" ').encode(),
        CLEAN.replace("luad\n", "luad\n--------,----\n").encode(),
        CLEAN.replace("luad\n", "\n,luad\n").encode(),
        CLEAN.replace("slide_id", '"Slide\nID"').encode(),
        (CLEAN + "Total,3\n").encode(),
    ],
)
def test_tables_as_people_save_them(tmp_path, saved):
    (tmp_path / "t.csv").write_bytes(saved)

    assert cells(tmp_path / "t.csv") == CELLS


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "is empty"),
        ('slide_id\na\n"b\nc\n', "row 3: a quote is never"),
        ("file,luad\n", r"found file, luad"),
        ("slide_id,luad,LUAD\n", "two col"),
        ('slide_id,site\na,"Ely\nb,"York"\n', "row 2: a quote is never"),
        ("slide_id,luad,lusc\na,1,0\nslide_id,lusc,luad\nb,1,0\n", "row 3: is a second header"),
        ("slide_id,format_version\na,2\n", "format version 2.*upgrade"),
    ],
)
def test_a_bad_table_is_explained(tmp_path, text, words):
    (tmp_path / "t.csv").write_text(text)

    with pytest.raises(InputError, match=words):
        read_table(tmp_path / "t.csv", "slide_id")


def test_an_export_that_forces_text(tmp_path):
    (tmp_path / "t.csv").write_text('sep=;\nslide_id;luad\n="007";1\n"=""12E3""";\n')

    assert cells(tmp_path / "t.csv") == CELLS[:2]


def test_parquet_with_columns_of_any_type(tmp_path):
    columns = {
        "Slide ID": pyarrow.array([b"007", b"12E3", b"NA", "é".encode()]).dictionary_encode(),
        "luad": [1.0, float("nan"), 0.0, 2.0],
        "scanned": pyarrow.array([2**62 + 1] * 4, pyarrow.timestamp("ns")),
        "tags": [["a"], [], None, ["b"]],
    }
    pyarrow.parquet.write_table(pyarrow.table(columns), tmp_path / "t.parquet", row_group_size=3)

    assert cells(tmp_path / "t.parquet") == CELLS


def test_another_alphabet_is_guessed_once_for_the_file(tmp_path, caplog):
    sites = ["Городская клиническая больница", "Областной онкологический диспансер", "Тверь"]
    text = "slide_id,site\n" + "".join(f"a,{site}\n" for site in sites)
    (tmp_path / "t.csv").write_bytes(text.encode("cp1251"))

    assert [row.cells["site"] for row in read_table(tmp_path / "t.csv", "slide_id").rows] == sites
    assert len(caplog.messages) == 1


@pytest.mark.parametrize("cell", ["1.23457E+11", "01-Mar", "Sep-21", "2021-03-01", "1001.0"])
def test_an_id_that_a_spreadsheet_converted_is_kept_and_pointed_out(tmp_path, caplog, cell):
    (tmp_path / "t.csv").write_text(f"slide_id,luad\n12E3,1\n{cell},1\n")

    assert cells(tmp_path / "t.csv")[1] == [cell, "1"]
    assert f"row 3: the slide_id '{cell}' may have been" in caplog.text


@pytest.mark.parametrize(
    ("limit", "words"),
    [
        ("tables.MAX_ROWS", "larger than a table may be"),
        ("tables.MAX_CELLS", "larger than a table may be"),
        ("tables.MAX_CHARS", "larger than a table may be"),
        ("tables.MAX_ROW_BYTES", "row 2: a row is longer"),
        ("tables.MAX_EMPTY_ROWS", "empty rows"),
        ("tables.MAX_COLUMNS", "over 1 columns"),
    ],
)
def test_limits(tmp_path, monkeypatch, limit, words):
    monkeypatch.setattr(f"histonote.io.{limit}", 1)
    (tmp_path / "t.csv").write_text(CLEAN + "\n\n")

    with pytest.raises(InputError, match=words):
        cells(tmp_path / "t.csv")


def test_a_row_group_that_swells_is_refused_unread(tmp_path, monkeypatch):
    monkeypatch.setattr("histonote.io.tables.MAX_SWOLLEN_BYTES", 50_000)
    table = pyarrow.table({"slide_id": ["x" * 100_000]})
    pyarrow.parquet.write_table(table, tmp_path / "t.parquet", compression="zstd")

    with pytest.raises(InputError, match="over 100 times its size"):
        cells(tmp_path / "t.parquet")


def test_short_rows_from_one_template_may_swell_further(tmp_path, monkeypatch):
    monkeypatch.setattr("histonote.io.tables.MAX_SWOLLEN_BYTES", 50_000)
    ids = [f"{number} {'Plan: rest. ' * 150}end" for number in range(300)]
    table = pyarrow.table({"slide_id": ids})
    pyarrow.parquet.write_table(table, tmp_path / "t.parquet", compression="zstd")
    chunk = pyarrow.parquet.read_metadata(tmp_path / "t.parquet").row_group(0).column(0)

    assert chunk.total_uncompressed_size > 100 * chunk.total_compressed_size
    assert [
        row.cells["slide_id"] for row in read_table(tmp_path / "t.parquet", "slide_id").rows
    ] == ids
