import shutil

import pandas
import pytest

from histonote import InputError, label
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
    assert failure.source.endswith("row 5")


def test_a_misspelt_label_column_is_pointed_out(read, caplog):
    read("slide_id,luad,lepdic,scanner,micropapillary_percent\na,1,0,x,5\n")

    [message] = caplog.messages
    assert "lepdic" in message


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


@pytest.mark.parametrize(
    "table",
    [
        "subset,luad\na,train,1\nb,test,0",
        "split,luad\na,Training set,1\nb,holdout,0",
        "split,luad\na,discovery,1\nb,External validation,0",
        "Cohort,luad\na,Train,1\nb,Test set,0",
        "is_test,luad\na,0,1\nb,1,0",
        "split,luad\na,,1\nb,held-out,0",
        "split,luad\na,train,1\nb,,0",
    ],
)
def test_a_row_is_trained_on_only_if_its_split_allows_it(read, table):
    cohort, _ = read(f"slide_id,{table}\n")

    assert [slide.may_train for slide in cohort.slides] == [True, False]


@pytest.mark.parametrize(
    "table",
    [
        "split,luad\na,train,1\nb,extra,0",
        "split,luad\na,0,1\nb,1,0",
        "luad\na,0\nb,1\nc,2",
        "luad\na,1\nb,2",
        "acinar,solid\na,2,2\nb,1,2\nc,2,2",
        "lusc\na,1\nb,3\nc,4",
        "label\na,luad\nb,tumor_tissue\nc,tumor_tissue",
    ],
)
def test_a_column_that_is_coded_otherwise_is_refused_as_a_whole(read, table):
    with pytest.raises(InputError) as caught:
        read(f"slide_id,{table}\n")

    assert caught.value.source.endswith("c.csv")


@pytest.mark.parametrize("column", ["MRN", "patient", "person_id", "Subject ID", "case_id"])
def test_patients_under_their_usual_names_and_spellings(read, column):
    ids = ["00123", "123", "123.0", "NULL", "NULL", "n/a", "P-07", "p7"]
    cohort, _ = read(f"wsi,{column},luad\n" + "".join(f"s{n},{p},1\n" for n, p in enumerate(ids)))

    keys = [slide.patient for slide in cohort.slides]
    assert [keys.index(key) for key in keys] == [0, 0, 0, 3, 4, 5, 6, 6]
    assert [slide.names_patient for slide in cohort.slides[2:4]] == [True, False]


def test_a_tcga_name_gives_the_patient(read):
    cohort, _ = read("slide,luad\nTCGA-05-0001-01Z-00-DX1,1\nTCGA-05-0001-01Z-00-DX2,1\n")

    assert {(each.patient_id, each.site) for each in cohort.slides} == {
        ("TCGA-05-0001", "Indivumed")
    }


@pytest.mark.parametrize("column", ["PATIENT", "Study number"])
def test_a_table_by_patient_is_spread_over_their_slides(column):
    frame = pandas.DataFrame({column: ["P1", "P2", "P3"], "EGFR": ["MUT", "WT", "WT"]})
    slides = ["P1_a", "P1_b", "P10_a", "P2"]

    cohort = read_cohort(frame, load_scheme(), Failures(), slide_ids=slides, labelled=False)

    assert [(each.slide_id, each.patient_id, each.cells["egfr"]) for each in cohort.slides] == [
        ("P1_a", "P1", "MUT"),
        ("P1_b", "P1", "MUT"),
        ("P2", "P2", "WT"),
    ]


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
    cohort, _ = read("slide_id,split,luad\na,Training,1\nb,DEV,1\nc,Testing,1\nd,exclude,1\n")

    assert [case.split for case in cohort.slides] == ["train", "val", "test", "unused"]


def test_a_site_is_one_however_its_accents_are_stored(tmp_path):
    (path := tmp_path / "c.csv").write_text(
        "slide_id,site,luad\na,K\xf6ln,1\nb,Ko\u0308ln,0\n", "utf-8"
    )

    assert {case.site for case in read_cohort(path, load_scheme(), Failures()).slides} == {
        "K\xf6ln"
    }


@pytest.mark.parametrize(
    "column", ["Med Rec #", "MRN#", "PatientMRN", "Patient No.", "PATIENT_NBR", "deid_mrn", "case"]
)
def test_the_patient_is_found_however_the_column_is_spelt(read, column):
    cohort, _ = read(f"slide_id,{column},luad\na,943 476 5919,1\nb,9434765919,1\nc,TBD,0\n")

    assert [each.patient_id for each in cohort.slides] == ["943 476 5919", "943 476 5919", ""]


@pytest.mark.parametrize(
    ("column", "cells", "splits"),
    [
        ("is_train", ["1", "0"], ["train", "test"]),
        ("train,test", ["1,0", "0,1", "0,0"], ["train", "test", "unused"]),
        ("cohort", ["internal", "external"], ["", "test"]),
        ("cohort", ["Discovery", "Validation"], ["train", "test"]),
        ("fold", ["0", "1", "test"], ["", "", "test"]),
        ("usage", ["TrainingSet", "PublicTest"], ["train", "test"]),
        ("partition", ["2021-03", "2021-04"], ["", ""]),
        ("origin", ["internal", "external"], ["", ""]),
    ],
)
def test_a_split_under_another_name(read, column, cells, splits):
    rows = "".join(f"s{n},1,{cell}\n" for n, cell in enumerate(cells))

    assert [each.split for each in read(f"slide_id,luad,{column}\n{rows}")[0].slides] == splits


def test_a_rare_class_that_is_not_understood_is_no_typing_error(read):
    rows = "".join(f"s{n},{word}\n" for n, word in enumerate(["LUAD", "LUSC"] * 50 + ["met"] * 3))

    with pytest.raises(InputError):
        read(f"slide_id,label\n{rows}")


def test_a_mistyped_patient_column_stops_the_reading():
    table = pandas.DataFrame({"slide_id": ["a"], "study": ["7"], "luad": [1]})

    with pytest.raises(InputError):
        read_cohort(table, load_scheme(), Failures(), columns={"patient_id": "stduy"})


def test_a_number_in_a_series_is_no_stain(read):
    cohort, _ = read("slide_id,luad\nH1_P39,1\nH1_P40,1\nH2_S99,1\nH2_S100,1\nH3_p63,1\n")

    assert [each.stain for each in cohort.slides] == ["", "", "", "", "p63"]


def test_a_column_of_cases_and_controls_names_no_patient(read):
    cohort, _ = read("slide_id,case,luad\n" + "".join(f"s{n},{n % 2},1\n" for n in range(6)))

    assert {each.patient_id for each in cohort.slides} == {""}


def test_two_samples_of_one_tcga_patient_are_one_patient(read):
    cohort, _ = read("slide_id,case_id,luad\na,TCGA-05-4244-01,1\nb,TCGA-05-4244-02,1\n")

    assert {each.patient_id for each in cohort.slides} == {"TCGA-05-4244"}


@pytest.fixture
def labelled(tmp_path):
    """Reads a copy of one of the tables that `label` wrote, for some slides."""
    texts = [
        "DIAGNOSIS:\nA. Lymph node: Negative for carcinoma.\nB. Lung, upper lobe: Adenocarcinoma.",
        "Gastrectomy: Adenocarcinoma.",
        "Lung, wedge: Adenocarcinoma.",
    ]
    reports = {"id": ["S1-1", "S1-2", "S1-3"], "MRN": 7, "split": "test", "text": texts}
    label(pandas.DataFrame(reports), tmp_path / "l.csv", detector="rules")

    def read(name, *slides):
        copy = shutil.copy(tmp_path / name, tmp_path / "copy.csv")
        return read_cohort(copy, load_scheme(), Failures(), slide_ids=slides, labelled=None).slides

    return read


def test_a_reports_fields_keep_its_patient_and_split(labelled):
    [slide] = labelled("l.fields.csv", "S1-1")

    assert (slide.patient_id, slide.split, slide.cells["lobe"]) == ("7", "test", "upper")


def test_labels_by_report_do_not_reach_another_organ(labelled):
    slides = labelled("l.csv", "S1-1", "S1-2", "S1-3_A1")

    assert [slide.slide_id for slide in slides] == ["S1-1", "S1-3_A1"]


@pytest.mark.parametrize("table", ["l.csv", "l.fields.csv"])
@pytest.mark.parametrize("slide", ["S1-1_A1", "S1-1_001", "S1-1_HE"])
def test_a_table_by_report_is_not_spread_over_specimens_that_differ(labelled, table, slide):
    with pytest.raises(InputError, match="histonote cohort"):
        labelled(table, slide)
