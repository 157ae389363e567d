import gzip

import pandas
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
        ("file,luad\n", "found file, luad"),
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


def test_another_encoding_is_refused(tmp_path):
    text = "slide_id,site\na,Городская клиническая больница имени Боткина\n"
    (tmp_path / "t.csv").write_bytes(text.encode("cp1251"))

    with pytest.raises(InputError, match=r"row 2.*save it as UTF-8"):
        read_table(tmp_path / "t.csv", "slide_id")


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16-le"])
def test_the_first_accent_may_come_late(tmp_path, encoding):
    (tmp_path / "t.csv").write_text(
        "slide_id,luad\n" + f"{0:0999},1\n" * 2000 + "café,±\n", encoding
    )

    assert cells(tmp_path / "t.csv")[-1] == ["café", "±"]


@pytest.mark.parametrize(
    ("stored", "read"),
    [(["1001.0", "S-3"], ["1001", "S-3"]), (["7.0", "7.1"], None), (["01-Mar", "12E3"], None)],
)
def test_ids_that_were_written_as_floats_are_restored(tmp_path, stored, read):
    (tmp_path / "t.csv").write_text("slide_id,luad\n" + "".join(f"{x},1.0\n" for x in stored))

    assert cells(tmp_path / "t.csv") == [[name, "1.0"] for name in read or stored]


@pytest.mark.parametrize("header", ["slide_id,luad", "MRN,slide_id"])
def test_an_id_that_a_spreadsheet_rounded_stops_the_reading(tmp_path, header):
    (tmp_path / "t.csv").write_text(f"{header}\n12E3,1\n1.23457E+11,2\n")

    with pytest.raises(InputError, match="row 3"):
        read_table(tmp_path / "t.csv", "slide_id")


def test_the_size_limit(tmp_path, monkeypatch):
    monkeypatch.setattr("histonote.io.tables.MAX_CELLS", 6)
    (tmp_path / "t.csv").write_text(CLEAN)

    with pytest.raises(InputError, match="6 cells"):
        cells(tmp_path / "t.csv")


@pytest.mark.parametrize("dtype", ["float64", "Int64", "category", "object"])
def test_a_dataframe_reads_as_its_file_does(dtype):
    luad = pandas.Series([1, None, 0, 2]).astype(dtype)
    frame = pandas.DataFrame({"Slide ID": ["007", "12E3", "NA", "é"], "LUAD": luad})

    indexed = (frame.set_index("Slide ID", drop=drop) for drop in (True, False))
    assert [cells(each) for each in (frame, *indexed)] == [CELLS] * 3
    with pytest.raises(InputError, match="the DataFrame: has no slide_id column"):
        cells(frame[["LUAD"]])
