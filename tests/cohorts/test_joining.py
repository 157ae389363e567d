import pytest
from hypothesis import given
from hypothesis import strategies as st
from inputs import errors, load_rows

from histonote import InputError
from histonote.cohort import SlideRecord
from histonote.cohorts.build import build_cohort
from histonote.cohorts.corrections import correct
from histonote.cohorts.join import join
from histonote.cohorts.sources import KeyedRow, KeyedTable
from histonote.scheme import Label, load_scheme

TCGA = "TCGA-05-0001-01Z-00-DX1.0a1b2c3d-0000-4000-8000-000000000000"
LUAD = {"luad": 1, "lusc": 0, "benign": 0}


@pytest.fixture
def build(tmp_path):
    def saved(kind, texts):
        paths = [tmp_path / f"{kind}{number}.csv" for number in range(len(texts))]
        for path, text in zip(paths, texts, strict=True):
            path.write_text(text)
        return paths

    def build(slides, *tables, mapping=(), **options):
        files = [tmp_path / f"{slide}.svs" for slide in slides]
        for file in files:
            file.touch()
        return build_cohort(
            saved("labels", tables),
            tmp_path / "cohort.csv",
            slides=files,
            mapping=saved("mapping", mapping),
            **options,
        )

    return build


def remarks(result, kind):
    return [each for each in result.remarks if each.kind == kind]


def reports(*ids):
    return "report_id,luad\n" + "".join(f"{each},1\n" for each in ids)


@pytest.mark.parametrize(
    ("slide", "report", "patient"),
    [
        ("007", "007", "007"),
        ("s21-123", "S21-123.pdf", "S21-123.pdf"),
        ("S21-123_A1", "S21-123", "S21-123"),
        ("S21-123 HE 2", "s21-123", "s21-123"),
        (TCGA, "TCGA-05-0001", "TCGA-05-0001"),
        (TCGA, "tcga-05-0001.9F8E7D6C-1111", "TCGA-05-0001"),
        (TCGA, "TCGA-05-0001-01A", "TCGA-05-0001"),
        ("scan_TCGA-05-0001-01Z-00-DX10", "report_TCGA-05-0001", "TCGA-05-0001"),
        ("C3L-00001-21", "C3L-00001_path_report", "C3L-00001"),
    ],
)
def test_names_that_join_without_options(build, slide, report, patient):
    result = build([slide], reports(report, "other"))

    [case] = result.rows
    assert (case.report_id, case.patient_id, case.labels) == (report, patient, LUAD)
    assert [row.id for row in remarks(result, "unmatched_rows")] == ["other"]


@pytest.mark.parametrize(
    ("slide", "report"),
    [
        ("S21-1234_A", "S21-123"),
        ("S21-123", "S21-123_A"),
        (TCGA, "TCGA-05-0001-02A"),  # a recurrence
        ("TCGA-05-0001-11A-01-TS1", "TCGA-05-0001"),  # normal tissue
        ("C3L-00001-26", "C3L-00001"),
        ("C3L-00001-21", "C3L-00001-26"),
    ],
)
def test_names_that_do_not_join(build, slide, report):
    result = build([slide, "z"], reports(report, "z"))

    assert (result.rows[0].labels, result.rows[0].report_id) == ({}, "")
    assert [each.id for each in remarks(result, "unmatched_slides")] == [slide]


@pytest.mark.parametrize(
    ("slide", "ids"),
    [
        ("S21-123_A_1", ["S21-123", "S21-123_A"]),
        (TCGA, ["TCGA-05-0001.a", "TCGA-05-0001.b"]),
        (TCGA, ["TCGA-05-0001", "TCGA-05-0001.b"]),
    ],
)
def test_two_matches_are_never_guessed_between(build, slide, ids):
    result = build([slide], reports(*ids))

    assert (result.rows[0].labels, result.rows[0].report_id) == ({}, "")
    assert (
        remarks(result, "ambiguous")[0].detail == f"matches row 2 ({ids[0]}) and row 3 ({ids[1]})"
    )


def test_equal_rows_are_one_match_and_differing_rows_keep_a_test_patient(build):
    result = build([], "slide_id,patient_id,split,luad\na,p,,1\na,p,,1\nb,q,train,1\nb,q,test,0\n")

    a, b = result.rows
    assert (a.labels, b.labels, b.patient_id, b.split) == (LUAD, {}, "q", "test")


def test_a_row_about_one_slide_reaches_no_other(build):
    other_scan = TCGA.replace("0a1b", "ffff")

    result = build(["a", "A", "a_2", TCGA, other_scan], f"slide_id,luad\na.svs,1\n{TCGA},1\n")

    assert [case.slide_id for case in result.rows if case.labels] == [TCGA, "a"]


def test_a_short_barcode_finds_the_file_and_counts_once(build):
    result = build([], f"slide_id,luad\n{TCGA},1\n", f"slide_id,solid\n{TCGA[:23]},2\n")

    [case] = result.rows
    assert (case.labels["solid"], case.site, case.source) == (2, "Indivumed", "TCGA")


def test_one_institution_has_one_name_in_both_lung_studies(build):
    result = build(["TCGA-05-0001", "TCGA-66-0001", "TCGA-ZZ-0001"])

    assert [case.site for case in result.rows] == ["Indivumed", "Indivumed", "TCGA-ZZ"]


@pytest.mark.parametrize("slide", ["S21-1243_A1", "S21-12345_A1", "SP21-1234", "21-1234_B"])
def test_a_near_miss_is_suggested_and_never_taken(build, slide):
    result = build([slide, "z"], reports("S21-1234", "z"))

    assert result.rows[0].labels == {}
    assert "S21-1234 is meant" in remarks(result, "unmatched_slides")[0].detail


def test_mappings_chain_from_slide_to_report_to_patient(build):
    result = build(
        ["x1", "x2", "x3"],
        "Accession,Adeno\nR/1,yes\nx2,yes\n",
        mapping=[
            "MRN,site\nP1,Leeds\n",
            "Accession,MRN\nr/1,P1\n",
            "File,Accession\nscans/x1.ndpi,R/1\nx2.ndpi,R/2\n",
        ],
        columns={
            "slide_id": "File",
            "report_id": "Accession",
            "patient_id": "MRN",
            "luad": "Adeno",
        },
    )

    rows = [list(row.values())[:5] for row in load_rows(result.table)]
    assert rows == [
        ["x1", "P1", "R/1", "Leeds", "1"],
        ["x2", "R/2", "R/2", "", ""],
        ["x3", *[""] * 4],
    ]


def test_a_pattern_finds_the_patient_and_the_patient_the_report(build):
    table = "report_id,patient_id,luad\nr1,P1,1\nr2,P2,1\nr3,P2,0\n"

    result = build(["HE-P1-Ely", "HE-P2-Ely"], table, pattern=r"(?P<patient_id>P\d)-(?P<site>\w+)")

    assert [(case.report_id, case.site) for case in result.rows] == [("r1", "Ely"), ("", "Ely")]
    assert [each.id for each in remarks(result, "ambiguous")] == ["HE-P2-Ely"]


def test_a_split_as_clam_saves_it(build):
    result = build([], mapping=[",train,val,test\n0,a,b,c\n1,d,,\n"])

    assert [case.split for case in result.rows] == ["train", "val", "test", "train"]


def test_one_column_that_names_the_label(build):
    result = build([], "case_id,slide_id,label\np,a,LUAD\np,b,luad + solid\nq,c,tumour\n")

    assert [case.labels for case in result.rows] == [LUAD, LUAD | {"solid": 1}, {}]
    assert "row 4: 'tumour' in column label" in str(result.failures[0])


@pytest.mark.parametrize(
    ("higher", "lower", "merged", "conflicts"),
    [
        (",,,", ",1,,", "0,1,0,0", 0),
        ("1,,,", ",,2,", "1,0,2,", 0),
        ("1,,,", "0,1,0,0", "1,0,,", 1),  # the absent patterns go with the squamous diagnosis
        (",1,,", "1,0,2,1", "0,1,0,0", 1),
        (",,2,", "1,0,,2", "1,0,2,1", 1),
        (",,unknown,", "1,0,2,1", "1,0,,1", 1),
        ("unknown,,,", "1,0,2,", ",,,", 1),
        (",,-1,NA", "1,0,2,1", "1,0,2,1", 0),
        ("1,1,0,0", ",,,", ",,,", 1),
    ],
)
def test_the_earlier_table_wins(build, higher, lower, merged, conflicts):
    header = "slide_id,luad,lusc,acinar,solid\n"

    result = build(
        [], f"{header}a,{higher}\n", f"{header}a,{lower}\n", labels=["luad,lusc,acinar,solid"]
    )

    assert result.table.read_text().splitlines()[1] == f"a,,{merged}"
    assert len(remarks(result, "conflicts")) == len(load_rows(result.remarks_table)) == conflicts


@given(
    st.lists(
        st.dictionaries(st.sampled_from(list(load_scheme().labels)), st.sampled_from(Label)),
        min_size=1,
        max_size=3,
    )
)
def test_merged_labels_never_contradict_the_scheme(rows):
    scheme = load_scheme()

    [case] = join(
        [SlideRecord("a")],
        [KeyedTable("t", "slide_id", (KeyedRow("a", {}, row),)) for row in rows],
        scheme,
    ).slides

    assert not scheme.contradictions(case.labels)
    if not scheme.contradictions(rows[0]):
        assert all(case.labels.get(name, Label.UNKNOWN) == label for name, label in rows[0].items())


def test_saved_corrections_overrule_every_table(build, tmp_path):
    correct(tmp_path, "r_1", {"lusc": Label.PRESENT}, load_scheme(), author="x", blind=False)

    result = build(["r_1", "r_2"], reports("r"), corrections=tmp_path)

    assert [case.labels["lusc"] for case in result.rows] == [1, 0]


@pytest.mark.parametrize(
    ("table", "options", "source"),
    [
        (reports("R9"), {}, "labels0.csv"),
        ("name,luad\nb,1\n", {}, "labels0.csv"),
        ("slide_id,site\na,Ely\n", {}, "labels0.csv"),
        ("slide_id,luad\n", {}, "labels0.csv"),
        (reports("a"), {"pattern": "("}, "pattern"),
        (reports("a"), {"pattern": "(?P<who>a)"}, "pattern"),
        (reports("a"), {"pattern": "(?P<site>z)"}, "pattern"),
        (reports("a"), {"pattern": "(?P<split>a)"}, "pattern"),
        (reports("a"), {"columns": {"slide": "x"}}, "columns"),
        (reports("a"), {"columns": {"site": "report_id"}}, "labels0.csv"),
        (reports("a"), {"columns": {"slide_id": " "}}, "columns"),
        (reports("a"), {"test_share": 20}, "test_share"),
        (reports("a"), {"hold_out": ["Ely"]}, "hold_out"),
        (reports("a"), {"published_split": True}, "published_split"),
    ],
)
def test_a_mistake_is_laid_at_its_source(build, table, options, source):
    with pytest.raises(InputError) as caught:
        build(["a"], table, **options)

    assert caught.value.source.endswith(source)


@given(
    st.lists(st.tuples(st.sampled_from(["p", "P", " p", "é", "e\u0301", "q"]), st.booleans())),
    st.integers(0, 9),
)
def test_no_patient_crosses_the_written_split(tmp_path_factory, rows, seed):
    folder = tmp_path_factory.getbasetemp()
    lines = [f"s{n},{patient},{luad}\n" for n, (patient, luad) in enumerate(rows)]
    text = "slide_id,patient_id,luad\nx,,1\ny,,0\n" + "".join(lines)
    (folder / "in.csv").write_text(text, "utf-8")

    result = build_cohort(folder / "in.csv", folder / "out.csv", test_share=0.4, seed=seed)

    sides = {
        (row["patient_id"].lower() or row["slide_id"], row["split"])
        for row in load_rows(result.table)
    }
    assert len(sides) == len(dict(sides))
    assert {side for _, side in sides} == {"train", "test"}


def test_the_command_on_folders(tmp_path, run):
    for name in ("slides/=r1_a.svs", "slides/r2.svs", "slides/old/r2.svs", "bags/=r1_a.h5"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "labels.csv").write_text("report_id;LUAD\n=r1;1,0\nr2;maybe\nr3;0\n")
    folders = ("--slides", tmp_path / "slides", "--features", tmp_path / "bags")

    result = run(
        "cohort", tmp_path / "labels.csv", *folders, "--labels", "comb-2", "-o", tmp_path / "c.csv"
    )

    assert result.exit_code == 1
    assert "row 3: 'maybe' in column luad" in errors(result)[0]
    assert (tmp_path / "c.csv").read_text() == (
        "slide_id,patient_id,report_id,luad,lusc\n'=r1_a,'=r1,'=r1,1,0\nr2,r2,r2,,\n"
    )
    listed = [(row["kind"], row["id"]) for row in load_rows(tmp_path / "c.remarks.csv")]
    assert listed == [("unmatched_rows", "r3"), ("ambiguous", "r2")]
    assert ["Total", "2", "1", "0"] in [line.split() for line in result.stdout.splitlines()]


def test_an_input_is_never_overwritten(tmp_path, run):
    (tmp_path / "c.csv").write_text("slide_id,luad,note\na,1,x\n")

    assert run("cohort", tmp_path / "c.csv", "-o", tmp_path / "c.csv").exit_code == 2
    assert "note" in (tmp_path / "c.csv").read_text()


def test_an_id_that_looks_like_a_file_name_is_not_taken_from_its_own_slide(build):
    result = build(["x", "x.tif"], "slide_id,luad\nx,1\nx.tif,0\n")

    assert [case.labels["luad"] for case in result.rows] == [Label.PRESENT, Label.ABSENT]


def test_a_file_name_that_is_not_utf_8_matches_what_a_table_holds_of_it(build):
    [case] = build(["M\udcfcller"], reports(r"M\udcfcller")).rows

    assert case.labels["luad"] is Label.PRESENT
