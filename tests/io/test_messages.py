"""No message about a table holds the words of a report, wherever in the table they stand."""

import pytest

from histonote import InputError, build_cohort
from histonote.cohort import read_cohort
from histonote.errors import Failures
from histonote.notes.formats import read_notes
from histonote.notes.vocabulary import read_curation
from histonote.predictions import read_predictions
from histonote.scheme import load_scheme

READERS = {
    "notes": lambda path, failures: list(read_notes(path, "id", "text", failures)),
    "labels": lambda path, _: build_cohort(path, path.with_name("out.csv"), pattern="(?P<site>#)"),
    "cohort": lambda path, failures: read_cohort(path, load_scheme(), failures),
    "predictions": lambda path, failures: read_predictions(path, ["luad"], failures),
    "curation": lambda path, _: read_curation(path),
}
TABLES = [
    "S21-1,secret\nS21-2,secret\n",
    "Secret,John,Adenocarcinoma\n",
    "Case,Secret,Adenocarcinoma\n",
    "17,Mrs Secret,lung\n",
    "Secret\nLung, secret lobe\nleft, secret\n",
    "Pathology report, Mrs Secret\nPatient ID: 17, Secret\n",
    "slide_id,luad,luad_call\na,secret tumour,1\nb,1,Mrs. Secret\n",
    "slide_id,luad\nMrs Secret,1\nMrs Secret,0\n",
    "slide_id,label\na,luad\nb,secret tumour\n",
    f"id,text,slide_id,luad\n{'secret ' * 99},a,{'secret ' * 99},1\n",
]


@pytest.mark.parametrize("table", TABLES, ids=range(len(TABLES)))
@pytest.mark.parametrize("reader", READERS)
def test_report_text_is_never_quoted(tmp_path, caplog, reader, table):
    (tmp_path / "t.csv").write_text(table)
    failures = Failures()

    try:
        READERS[reader](tmp_path / "t.csv", failures)
    except InputError as error:
        failures.add(error)

    assert failures
    assert "secret" not in caplog.text.lower()


@pytest.mark.parametrize(
    ("table", "found"),
    [
        ("key,body\n", "key, body"),
        ("Export of 2024\nNote ID;ICD10;Free text\n", "Note ID, ICD10, Free text"),
        ("doc-id,doc-text\n", "doc-id, doc-text"),
        ("Case Number,Growth pattern\n", "Case Number, Growth pattern"),
        ("Unnamed: 0,note_id,note_text\n", "note_id, note_text"),
        ("col1,col2\n", "col1, col2"),
        ("content\n", "content"),
        ("S1,lung\n", "no column names"),
        ("Case 12,lung cancer\n", "no column names"),
    ],
)
def test_what_is_surely_a_header_is_quoted(tmp_path, table, found):
    (tmp_path / "t.csv").write_text(table)

    with pytest.raises(InputError, match=f"found {found}\\)"):
        read_curation(tmp_path / "t.csv")


def test_predictions_without_a_label_name_their_columns(tmp_path):
    (tmp_path / "t.csv").write_text("slide_id,p_luad\na,0.5\n")

    with pytest.raises(InputError, match=r"found slide_id, p_luad\)"):
        read_predictions(tmp_path / "t.csv", ["luad"], Failures())


def test_the_text_cannot_be_the_id_too(tmp_path):
    with pytest.raises(InputError, match="the text's column too"):
        list(read_notes(tmp_path, "Text", "text", Failures()))


def test_names_that_are_the_keys_of_json_are_never_quoted(tmp_path, caplog):
    (tmp_path / "n.json").write_text('{"Jane Secret": "Hamartoma", "John Secret": "Scar"}')

    assert list(read_notes(tmp_path, "id", "text", failures := Failures())) == []
    assert failures
    assert "secret" not in caplog.text.lower()
