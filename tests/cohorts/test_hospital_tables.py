"""Tables as hospitals keep them: several ids, merged cells, codes and gaps."""

import logging

import pytest

from histonote import InputError, build_cohort
from histonote.cli.cohorts import _join_text
from histonote.cohort import read_cohort
from histonote.errors import Failures
from histonote.io.splits import split_of_row
from histonote.scheme import load_scheme


@pytest.fixture
def build(tmp_path):
    """Joins tables whose rows are separated by bars."""

    def build(*tables, slides=(), **options):
        paths = [tmp_path / f"t{number}.csv" for number in range(len(tables))]
        for path, text in zip(paths, tables, strict=True):
            path.write_text(text.replace("|", "\n") + "\n")
        files = [tmp_path / f"{slide}.svs" for slide in slides]
        for file in files:
            file.touch()
        return build_cohort(paths, tmp_path / "cohort.csv", slides=files, **options)

    return build


def column(result, name):
    return [getattr(row, name) for row in result.rows]


def slides_with(header, cells):
    return f"slide_id,egfr,{header}|" + "|".join(f"s{n:02},1,{c}" for n, c in enumerate(cells))


@pytest.mark.parametrize(
    ("header", "cells", "other"),
    [
        ("patient_id,MRN", ["S1,700", "S2,0700"], "mrn"),
        ("patient_id,MRN", ["S1,700", ",700", "S3,701"], "mrn"),
        ("Case,Patient Name", ["1,Ann Lee", "2,ann lee", "3,Bo Ng"], "patient_name"),
        ("patient_id,MRN", [f"S{n},{7000 + n % 2}" for n in range(20)], "mrn"),
    ],
)
def test_two_columns_that_disagree_on_the_patient_stop_the_job(build, header, cells, other):
    table = slides_with(header, cells)

    with pytest.raises(InputError, match=f"column {other}") as caught:
        build(table)

    assert "Lee" not in str(caught.value)
    assert len(build(table, columns={"patient_id": header.split(",")[0]}).rows) == len(cells)


@pytest.mark.parametrize(
    ("header", "cells", "patients"),
    [
        ("Case ID,Patient ID (anonymised)", ["1,P1", "2,P1", "3,P2"], 2),
        ("MRN [hashed]", ["x1", "x1", "x2"], 2),
        ("CHI", ["7", "7", "8"], 2),
        ("NHC", ["7", "7", "8"], 2),
        ("Study ID", ["7", "7", "8"], 2),
        ("Pseudonym", ["7", "7", "8"], 2),
        ("patient_id_x", ["7", "7", "8"], 2),
        ("Record ID", ["7", "7", "8"], 2),
        ("Record ID", ["7", "8", "9"], 0),
        ("Study ID", ["luad_tcga"] * 3, 0),
        ("Study ID", ["luad_2018", "lusc_2018"] * 10, 0),
        ("Study ID,Patient ID", ["a,1", "a,2", "b,3"], 3),
        ("patient_id,Hospital No", [f"P{n},{n % 3}" for n in range(20)], 20),
        ("patient_id,MRN", [f"P{n},XXXX" for n in range(20)], 20),
        ("MRN,Patient Name", [f"{n + 1},{chr(65 + n % 19)} Lee" for n in range(20)], 20),
        ("patient_id", ["P1", "", "P2", "P3"], 3),
    ],
)
def test_the_column_of_patients(build, header, cells, patients):
    assert len(set(column(build(slides_with(header, cells)), "patient_id")) - {""}) == patients


def test_a_name_that_repeats_stops_the_job_unless_something_gives_ids(build, tmp_path):
    table = "slide_id,Patient Name,luad|P1_a,Ann Lee,1|P1_b,Ann Lee,1|P2_a,Bo Ng,0"

    with pytest.raises(InputError, match="column patient_name"):
        build(table, test_share=0.5)
    with pytest.raises(InputError, match="column patient_name"):
        read_cohort(tmp_path / "t0.csv", load_scheme(), Failures())

    assert column(build(table, pattern=r"(?P<patient_id>P\d)"), "patient_id") == ["P1", "P1", "P2"]


def test_a_table_by_patient_may_have_a_remark_in_its_header(build):
    result = build("Patient ID (anonymised),egfr|P1,1|P2,0|P3,0", slides=["P1_a", "x", "y"])

    assert result.rows[0].values == {"egfr": "1"}


@pytest.mark.parametrize("column", ["patient_id", "MRN"])
def test_merged_cells_of_patients_stop_the_job(build, column):
    table = f"slide_id,{column},egfr|S21-1_A1,7,1|S21-1_B1,,1|S21-2_A1,8,0|S21-2_A2,,0"

    with pytest.raises(InputError, match="merged cells"):
        build(table, test_share=0.5)


def test_a_cohort_with_unknown_patients_can_be_read_again(build):
    table = "slide_id,patient_id,luad|a,P1,1|b,,1|c,P2,0|d,NA,0"
    result = build(table, slides="abcdef", test_share=0.5)

    slides = read_cohort(result.table, load_scheme(), Failures()).slides

    assert [slide.patient_id for slide in slides] == ["P1", "", "P2", "", "", ""]


def test_slides_without_a_patient_are_not_counted_as_patients(build, caplog):
    result = build("slide_id,egfr|a,1|b,0|c,1", test_share=0.3)

    assert "without a patient id: 3" in caplog.text
    assert "has 3 slides without a patient id" in _join_text(result)


@pytest.mark.parametrize(
    ("header", "cells"),
    [
        ("Validation cohort", ["no", "yes"]),
        ("External validation", ["no", "yes"]),
        ("External validation cohort (y/n)", ["NA", "Y"]),
        ("Discovery cohort,Validation cohort", ["1,0", "0,1"]),
        ("Holdout,External test set", ["0,0", "1,0"]),
        ("Partition", ["Tr", "Te"]),
        ("Cohort", ["Training", "Validation"]),
        ("Set", ["Discovery", "Replication"]),
        ("Set", ["Training", "Temporal validation"]),
    ],
)
def test_a_split_in_other_words(build, header, cells):
    rows = [dict(zip(header.split(","), each.split(","), strict=True)) for each in cells]

    assert column(build(slides_with(header, cells)), "split") == ["train", "test"]
    as_label_writes_it = slides_with("split", map(split_of_row, rows))
    assert column(build(as_label_writes_it), "split") == ["train", "test"]


@pytest.mark.parametrize("header", ["Pathologist", "EGFR test"])
@pytest.mark.parametrize("cells", [["TR", "TE"], ["no", "yes"]])
def test_other_columns_are_no_split(build, header, cells):
    assert column(build(slides_with(header, cells)), "split") == ["", ""]


@pytest.mark.parametrize("header", ["Partition", "Validation cohort"])
def test_a_split_in_code_stops_the_job(build, header):
    with pytest.raises(InputError, match=header.lower().replace(" ", "_")):
        build(slides_with(header, ["1", "2"]))


def test_validation_rows_without_test_rows_are_pointed_out_once(build, caplog):
    result = build(slides_with("Split", ["Training", "Validation"]))

    assert column(result, "split") == ["train", "val"]
    assert caplog.text.count("write test") == 1


@pytest.mark.parametrize(
    ("tables", "pattern"),
    [
        (["slide_id,MRN,egfr,split|P1_a,7,1,test|P1_b,07,1,train|P2_a,8,0,train"], None),
        (["slide_id,egfr,split|P1_a,1,test|P1_b,1,train|P2_a,0,train"], r"(?P<patient_id>P\d)"),
        (["slide_id,egfr,split|P1_a,1,test|P1_b,1,val|P2_a,0,train", "MRN,age|P1,5|P2,6"], None),
        (["report_id,MRN,egfr,split|P1_a,7,1,test|P1_b,7,1,train|P2_a,8,0,train"], None),
    ],
)
def test_a_test_patient_stays_one_without_their_test_slide(build, tables, pattern):
    result = build(*tables, slides=["P1_b", "P2_a"], pattern=pattern)

    assert column(result, "split") == ["unused", "train"]


def test_a_test_report_without_a_slide_keeps_its_patient_out_of_training(tmp_path):
    (path := tmp_path / "l.csv").write_text("report_id,MRN,luad,split\nR1,7,1,test\nR2,7,1,train\n")

    [slide] = read_cohort(path, load_scheme(), Failures(), slide_ids=["R2"]).slides

    assert not slide.may_train


@pytest.mark.parametrize(
    ("cell", "beside", "kept"),
    [
        *((cell, "neg", "x") for cell in ("NA", "N/A", "#N/A", "Not done", "pending", "-1", "-")),
        ("-1", "0.5", "-1"),
        ("-", "+", "-"),
        ("none", "focal", "none"),
        ("unknown", "neg", "unknown"),
    ],
)
def test_a_cell_without_a_result_is_left_to_later_tables(build, cell, beside, kept):
    result = build(f"slide_id,egfr|a,{cell}|b,{beside}", "slide_id,egfr|a,x")

    assert result.rows[0].values == {"egfr": kept}


@pytest.mark.parametrize(
    ("header", "first", "second", "merged"),
    [
        ("months,died,egfr", "12,,", "60,1,1", "12,,1"),
        ("Follow-up (days),Status,egfr", "NA,0,", "60,1,1", ",0,1"),
        ("months,died,egfr", "12,,", "12.0,1,1", "12,1,1"),
        ("age_years,months,died", "60,,", "61,5,1", "60,5,1"),
        ("os_days,os_event,pfs_days,pfs_event", "12,,,", "60,1,9,1", "12,,9,1"),
    ],
)
def test_a_time_and_its_event_come_from_rows_that_agree(build, header, first, second, merged):
    [row] = build(f"slide_id,{header}|a,{first}", f"slide_id,{header}|a,{second}").rows

    assert list(row.values.values()) == list(filter(None, merged.split(",")))


def test_the_earlier_table_wins_though_it_is_by_patient(build):
    result = build("patient_id,egfr|P1,pos", "slide_id,patient_id,egfr|a,P1,neg")

    assert result.rows[0].values == {"egfr": "pos"}


def test_the_cells_that_an_overruled_row_fills_are_named(build):
    result = build("slide_id,t,e|a,12,", "slide_id,t,e|a,60,1")

    assert "its row is overruled in t, and still fills e" in [r.detail for r in result.remarks]


def test_only_identifying_columns_are_left_out_and_they_are_named(build, caplog):
    kept = ["gene_name", "drug_name", "histology_name", "age_at_birth", "birth_weight"]
    left = ["surname", "surgeon_name", "name_(first)", "date_of_birth", "birth_year", "dob"]
    caplog.set_level(logging.INFO, "histonote")

    [row] = build(f"slide_id,{','.join(kept + left)}|a{',x' * 11}").rows

    assert list(row.values) == kept
    assert f"not copied: {', '.join(left)}." in caplog.text


def test_results_that_differ_only_in_their_sign_are_in_conflict(build):
    result = build("slide_id,er|a,ER+|b,<1", "slide_id,er|a,ER-|b,>1")

    assert [row.values["er"] for row in result.rows] == ["ER+", "<1"]
    assert [each.id for each in result.remarks if each.kind == "conflicts"] == ["a", "b"]


def test_a_table_of_ids_alone_is_a_mapping_beside_one_with_values(build):
    links = "slide_id,patient_id|a,1 234 567|b,7654321"

    result = build(links, "patient_id,egfr|1234567,1|7654321,0")

    assert column(result, "values") == [{"egfr": "1"}, {"egfr": "0"}]
    with pytest.raises(InputError, match="no column of labels"):
        build(links)


def test_accession_numbers_under_any_name_find_the_slides(build):
    result = build("MRN,Lab ref,egfr|700,S21-1001,1|701,S21-1002,0", slides=["S21-1002_A1"])

    assert (column(result, "patient_id"), column(result, "values")) == (["701"], [{"egfr": "0"}])


def test_columns_may_share_a_name_unless_one_of_them_is_used(build):
    assert column(build("slide_id,Date,luad,Date|a,x,1,y"), "slide_id") == ["a"]
    for header in ("luad,luad", "luad,slide_id"):
        with pytest.raises(InputError, match="two columns named"):
            build(f"slide_id,{header}|a,1,0")


def test_a_pattern_coded_one_for_yes_and_two_for_no_is_refused(build):
    rows = "|".join(f"s{n},{cells}" for n, cells in enumerate(["1,0,1"] * 3 + ["0,1,2"] * 3))

    with pytest.raises(InputError, match="column solid"):
        build(f"slide_id,luad,lusc,solid|{rows}")


def test_a_split_of_clams_may_list_patients(build, tmp_path):
    (split := tmp_path / "splits_0.csv").write_text(",train,test\n0,P1,P2\n")
    table = "slide_id,patient_id,luad|a,P1,1|b,P2,1|c,P2,1"

    assert column(build(table, slides="abc", mapping=split), "split") == ["train", "test", "test"]
    split.write_text(",train,test\n0,P1,Q2\n")
    with pytest.raises(InputError, match="held-out rows match no slide"):
        build(table, slides="abc", mapping=split)
