import pytest

from histonote import InputError
from histonote.cohort import read_cohort
from histonote.errors import Failures
from histonote.scheme import load_scheme


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / "c.csv").write_text(text)
        failures = Failures()
        return read_cohort(tmp_path / "c.csv", load_scheme(), failures), failures

    return read


@pytest.mark.parametrize(
    ("cell", "target"),
    [
        ("1", 1),
        ("2", 1),
        ("1.0", 1),
        ("Yes", 1),
        ("1.0E+00", 1),
        ("0", 0),
        ("0,0", 0),
        ("", -1),
        ("-1.0", -1),
    ],
)
def test_label_cells(read, cell, target):
    cohort, failures = read(f"slide_id;solid\na;{cell}\n")

    assert (cohort.slides[0].targets(["solid"]), failures) == ([target], [])


@pytest.mark.parametrize("cells", ["3,0", "0.5,0", "10,0", "?,0", "1", "1,0,1"])
def test_a_faulty_row_loses_its_labels_but_stays_a_test_patient(read, cells):
    cohort, [failure] = read(f"slide_id,patient_id,split,luad,lusc\n\na,p,Test,{cells}\n")

    assert failure.source.endswith("c.csv, row 3")
    assert (cohort.slides[0].patient_id, cohort.slides[0].split, cohort.slides[0].labels) == (
        "p",
        "test",
        {},
    )


def test_repeated_rows_count_once_and_conflicting_ones_not_at_all(read):
    cohort, [failure] = read("slide_id,luad\na,1\na,1\nb,1\nb,0\n")

    assert [case.slide_id for case in cohort.slides if case.labels] == ["a"]
    assert "slide 'b' is in row 4," in failure.cause


def test_a_misspelt_label_column_is_pointed_out(read, caplog):
    read("slide_id,luad,lepdic,scanner\na,1,0,x\n")

    [message] = caplog.messages
    assert "column lepdic is ignored" in message


def test_no_label_column(read):
    with pytest.raises(InputError, match=r"found slide_id, label"):
        read("slide_id,label\na,tumour\n")


@pytest.mark.parametrize(
    "table",
    ["label\na,LUAD\nb,lusc\nc,NA", "Diagnosis\na,Adenocarcinoma\nb,Squamous cell carcinoma\nc,"],
)
def test_one_column_that_names_the_labels(read, table):
    cohort, failures = read(f"slide_id,{table}\n")

    assert (cohort.labels, failures) == (("luad", "lusc"), [])
    assert [case.targets(cohort.labels) for case in cohort.slides] == [[1, 0], [0, 1], [-1, -1]]


def test_a_file_name_stands_for_its_slide_unless_that_is_taken(read):
    cohort, _ = read("slide_id,luad\nscans/a.SVS,1\nb.svs,1\nc.svs,1\nc,0\nd.1,0\n")

    named = cohort.named_as({"a", "b", "b.svs", "c", "d"})

    assert [case.slide_id for case in named.slides] == ["a", "b.svs", "c.svs", "c", "d.1"]


def test_a_shifted_row_stays_a_test_row(read):
    cohort, _ = read("slide_id,patient_id,luad,split\na,p,,1,test\n")

    assert (cohort.slides[0].patient_id, cohort.slides[0].split) == ("p", "test")


def test_a_misnamed_split_column_is_pointed_out(read, caplog):
    read("slide_id,subset,luad\na,train,1\nb,test,0\n")

    [message] = caplog.messages
    assert "name it split" in message


@pytest.mark.parametrize(
    ("column", "cell"),
    [("wsi_id", "a.1"), ("h5_file_path", "data/h5/a.1.h5"), ("pt_file_path", r"C:\pt\a.1.pt")],
)
def test_the_first_papers_columns(read, caplog, column, cell):
    cohort, _ = read(f"{column},patient_id,source,LUAD,LUAD_solid,LUAD_acinar\n{cell},p,X,1,2,-1\n")

    [case] = cohort.slides
    assert (case.slide_id, case.source, case.labels) == ("a.1", "X", {"luad": 1, "solid": 2})
    assert (cohort.labels, caplog.messages) == (("luad", "acinar", "solid"), [])


def test_splits_have_one_name_each(read):
    cohort, _ = read("slide_id,split,luad\na,Training,1\nb,DEV,1\nc,Testing,1\nd,extra,1\n")

    assert [case.split for case in cohort.slides] == ["train", "val", "test", "extra"]


def test_a_site_is_one_however_its_accents_are_stored(tmp_path):
    (path := tmp_path / "c.csv").write_text(
        "slide_id,site,luad\na,K\xf6ln,1\nb,Ko\u0308ln,0\n", "utf-8"
    )

    assert {case.site for case in read_cohort(path, load_scheme(), Failures()).slides} == {
        "K\xf6ln"
    }
