"""A hospital's cases: accession numbers, specimens, blocks, stains and splits."""

import pandas
import pytest

from histonote import InputError, build_cohort, label
from histonote.io.ids import block_in_name, stain_in_name, with_case_folder

LUAD, LUSC, BENIGN = "1,0,0", "0,1,0", "0,0,1"


@pytest.fixture
def join(tmp_path):
    """Returns the result, and for each slide the subtype that it was given."""

    def join(slides, labels, *others, **options):
        beside = {name: options.pop(name, None) for name in ("specimens", "blocks")}
        for name, text in beside.items():
            if text:
                (tmp_path / f"labels.{name}.csv").write_text(text)
        (tmp_path / "labels.csv").write_text(labels)
        for slide in slides:
            (path := tmp_path / "slides" / f"{slide}.svs").parent.mkdir(parents=True, exist_ok=True)
            path.touch()
        tables = [*others, tmp_path / "labels.csv"]
        result = build_cohort(tables, tmp_path / "c.csv", slides=tmp_path / "slides", **options)
        return result, {
            row.slide_id: "+".join(name for name, label in row.labels.items() if label > 0)
            for row in result.rows
        }

    return join


def reports(**labels):
    rows = (f"{name.replace('_', '-')},{cells}\n" for name, cells in labels.items())
    return "report_id,luad,lusc,benign\n" + "".join(rows)


def listed(result, kind):
    return {each.id for each in result.remarks if each.kind == kind}


@pytest.mark.parametrize(
    "slide",
    ["S21_01237_A1", "S-21-1237", "s21 1237 HE", "S21-01237A1", "S2101237_B2", "HE_S21-1237_1"],
)
def test_an_accession_number_matches_across_padding_and_separators(join, slide):
    _, found = join([slide], reports(S21_01237=LUAD, S21_123=LUSC, S22_1237=LUSC))

    assert found == {slide: "luad"}


@pytest.mark.parametrize(
    ("slide", "table"),
    [
        ("21-5555_A1", "report_id,patient_id,luad\nS21-9,21,1\n"),
        ("21-1234_A1", "report_id,patient_id,luad\n21,p,1\n1234,q,1\n"),
        ("P7_S15-4321_A1", "report_id,patient_id,luad\nS21-9,P7,1\n"),
        ("S21-1_1", "report_id,patient_id,luad\nS21-11,p,1\n"),
        ("S21-07_A1", "report_id,patient_id,luad\nS21-7,p,1\nS21-007,q,1\n"),
        ("S21-2_B1", "report_id,patient_id,luad\nS21-2,p,1\nS21-2-A1,p,0\n"),
        ("2021/scan", "report_id,patient_id,luad\n2021,p,1\n"),
    ],
)
def test_a_name_that_is_not_evidence_takes_no_report(join, slide, table):
    _, found = join([slide, "z"], f"{table}z,z,1\n")

    assert sorted(found.values()) == ["", "luad"]


def test_a_folder_for_each_case(join):
    _, found = join(["S21-7/scan0001", "S21-8/scan0002"], reports(S21_7=LUAD, S21_8=LUSC))

    assert found == {"scan0001": "luad", "scan0002": "lusc"}


def test_each_slide_takes_its_own_specimens_labels(join):
    expected = {
        "S21-1_A1_HE": "",
        "S21-1_B1_HE": "benign",
        "S21-1_C1_HE": "luad",
        "S21-1_C2_normal": "",
        "S21-1_C3_HE": "",
        "S21-1_C1_TTF1": "",
        "S21-1_C1_FS": "",
        "S21-1_HE": "",
        "S21-1_D1": "",
        "S21-2_A1": "luad",
        "S21-2_B1": "lusc",
    }
    specimens = "report_id,specimen,site,luad,lusc,benign\nS21-1,A,node,0,0,\n"
    specimens += f"S21-1,B,lung,{BENIGN}\nS21-1,C,lung,{LUAD}\nS21-2,A,,{LUAD}\nS21-2,B,,{LUSC}\n"
    blocks = "report_id,specimen,block,tumour\nS21-1,C,C1,1\nS21-1,C,C3,0\n"

    result, found = join(
        expected, reports(S21_1=LUAD, S21_2=",,0"), specimens=specimens, blocks=blocks
    )

    assert found == expected
    assert listed(result, "ambiguous") == {"S21-1_HE", "S21-1_D1"}
    assert listed(result, "other_stain") == {"S21-1_C1_TTF1", "S21-1_C1_FS"}
    assert listed(result, "not_tumour") == {"S21-1_C2_normal", "S21-1_C3_HE"}
    table = result.to_frame().set_index("slide_id")
    assert table.loc["S21-1_C1_TTF1", ["specimen", "stain"]].tolist() == ["C", "ttf1"]


def test_a_cohort_of_one_other_stain_keeps_its_labels(join):
    _, found = join(["S21-1_PD-L1", "S21-2_PD-L1"], reports(S21_1=LUAD, S21_2=LUSC))

    assert list(found.values()) == ["luad", "lusc"]


def test_another_organs_slides_are_left_out_and_listed(join):
    result, found = join(["a_1", "b_1"], "report_id,luad,other_organ\na,1,\nb,0,1\n")

    assert (found, listed(result, "other_organ")) == ({"a_1": "luad"}, {"b_1"})


def test_a_table_by_patient_gives_its_values_but_not_its_names(join):
    clinical = pandas.DataFrame({"MRN": [7, 8], "Surname": ["Abc", "Def"], "EGFR": ["MUT", None]})

    result, _ = join(["r1", "r2"], "report_id,patient_id,luad\nr1,007,1\nr2,008,1\n", clinical)

    assert [row.values for row in result.rows] == [{"egfr": "MUT"}, {}]


def test_clams_split_with_ids_that_became_decimals(join, tmp_path):
    (tmp_path / "splits_0.csv").write_text(",train,val,test\n0,70468,70469.0,70470.0\n1,70471,,\n")
    slides = [str(70468 + number) for number in range(4)]
    labels = "slide_id,luad\n" + "".join(f"{slide},1\n" for slide in slides)

    result, _ = join(slides, labels, mapping=tmp_path / "splits_0.csv")

    assert [row.split for row in result.rows] == ["train", "val", "test", "train"]


def test_a_held_out_row_without_a_slide_stops_the_job(join):
    split = pandas.DataFrame({"slide_id": ["scan of b"], "split": ["test"]})

    with pytest.raises(InputError) as caught:
        join(["a", "b"], reports(a=LUAD, b=LUSC), mapping=split)

    assert caught.value.source == "the DataFrame"


def test_any_table_can_hold_a_slide_out(join):
    split = pandas.DataFrame({"slide_id": ["a"], "split": ["train"]})

    result, _ = join(["a"], "report_id,split,luad\na,holdout,1\n", mapping=split)

    assert result.rows[0].split == "test"


def test_a_table_that_the_user_wrote_is_never_lost(join, tmp_path):
    (tmp_path / "c.csv").write_text(mine := "slide_id,luad,comment\na,0,checked twice\n")
    with pytest.raises(InputError):
        join(["a"], reports(a=LUAD))
    assert (tmp_path / "c.csv").read_text() == mine

    (tmp_path / "c.csv").write_text(mine := "slide_id,luad\na,0\n")
    join(["a"], reports(a=LUAD))
    assert [path.read_text() for path in (tmp_path / "edited").iterdir()] == [mine]


@pytest.mark.parametrize(
    ("name", "stain"),
    [
        ("S21-1_A1_H&E", "he"),
        ("S21-1 A1 TTF-1", "ttf1"),
        ("S21-1_A1_p40", "p40"),
        ("S21-1_A1_PD-L1", "pdl1"),
        ("S21-1_A1FS_HE", "frozen"),
        ("TCGA-05-0001-01A-01-TS1", "frozen"),
        ("TCGA-05-0001-01Z-00-DX1", ""),
        ("P40_A1", ""),
        ("case_P63", ""),
        ("S21-1_passage", ""),
    ],
)
def test_the_stain_in_a_name(name, stain):
    assert stain_in_name(name) == stain


@pytest.mark.parametrize(
    ("rest", "block"),
    [("_C3_HE", ("C", "C3")), ("-2B", ("2", "2B")), (" HE B-01", ("B", "B1")), ("_H&E", ("", ""))],
)
def test_the_block_in_a_name(rest, block):
    assert block_in_name(rest) == block


@pytest.mark.parametrize(
    ("folder", "stem", "name"),
    [
        ("S21-7", "HE", "S21-7_HE"),
        ("S21-7", "A1 TTF-1", "S21-7_A1 TTF-1"),
        ("S21-7", "S21-7_A1", "S21-7_A1"),
        ("S21-7", "1001", "1001"),
        ("batch2", "1", "1"),
    ],
)
def test_a_name_that_says_nothing_takes_its_cases_folder(folder, stem, name):
    assert with_case_folder(stem, folder) == name


@pytest.mark.parametrize("slide", ["21-S-5555", "21-H5555_A1", "P5_19-4444", "P5_S19-44_A1"])
def test_a_slide_of_another_case_does_not_take_its_patients_report(join, slide):
    _, found = join([slide, "P5_A1"], "report_id,patient_id,luad\nS21-7,21,1\nS21-8,P5,1\n")

    assert found == {slide: "", "P5_A1": "luad"}


@pytest.mark.parametrize("rest", ["A_3", "A3HE", "A3L2", "0017_A3", "2021-03-04_A3"])
def test_a_block_without_tumour_is_found_however_it_is_written(join, rest):
    blocks = "report_id,specimen,block,tumour\nS21-1,A,A3,0\n"

    _, found = join([f"S21-1_{rest}", "S21-1_A1"], reports(S21_1=LUAD), blocks=blocks)

    assert found == {f"S21-1_{rest}": "", "S21-1_A1": "luad"}


@pytest.mark.parametrize("slide", ["S21-1_A2TTF1", "TTF1_S21-1", "IHC/S21-1_A2", "frozen/S21-1"])
def test_a_stain_may_be_named_anywhere(join, slide):
    result, _ = join([slide, "S21-1_A1"], reports(S21_1=LUAD))

    assert listed(result, "other_stain") == {slide.rpartition("/")[2]}


def test_a_study_id_for_one_slide_names_all_of_that_patients(join):
    table = "report_id,MRN,luad\nS21-1,77,1\nS21-2,77,1\nS21-3,,1\n"
    mapping = pandas.DataFrame({"slide": ["S21-1_A1", "S21-3_A1"], "patient": ["ST1", "ST2"]})

    result, found = join(["S21-1_A1", "S21-2_A1", "S21-3_A1", "S21-3_A2"], table, mapping=mapping)

    assert [row.patient_id for row in result.rows] == ["ST1", "ST1", "ST2", "ST2"]
    assert set(found.values()) == {"luad"}


@pytest.mark.parametrize("columns", ["patient_id,report_id", "case_id,stain_kit"])
def test_a_report_stands_in_for_its_patient_only_until_one_is_named(join, columns):
    table = f"slide_id,{columns},luad\na,S21-1,S21-1,1\nb,S21-2,S21-2,0\n"
    mapping = pandas.DataFrame({"Accession #": ["S21-1", "S21-2"], "MRN": ["77", "77"]})

    result, _ = join("ab", table, mapping=mapping)

    assert [row.patient_id for row in result.rows] == ["77", "77"]


def test_a_new_split_replaces_any_words_and_leaves_excluded_slides_out(join):
    table = "slide_id,split,luad\na,fold 1,1\nb,fold 2,1\nc,exclude,1\n"

    result, _ = join("abc", table, test_share=0.5)

    assert sorted(row.split for row in result.rows) == ["test", "train", "unused"]
    assert result.rows[2].split == "unused"


@pytest.mark.parametrize(
    ("slide", "patient"),
    [("P07_001", "P07"), ("1001_002", "1001"), ("LUNG-12-01", "LUNG-12"), ("17_20210304", "17")],
)
def test_a_slides_serial_number_or_date_does_not_hide_its_patient(join, slide, patient):
    assert join([slide], f"patient_id,luad\n{patient},1\n")[1] == {slide: "luad"}


def test_a_scanners_list_of_slides_is_a_mapping(join):
    stains = ["H&E", "Recut", "Hämatoxylin-Eosin", "H&E frozen", "TTF-1", "MLH1"]
    slides = [str(1001 + number) for number in range(len(stains))]
    mapping = pandas.DataFrame({"Barcode": slides, "Case Number": "S21-1", "Procedure": stains})

    _, found = join(slides, reports(S21_1=LUAD), mapping=mapping)

    assert list(found.values()) == ["luad", "luad", "luad", "", "", ""]


def test_a_folder_for_each_block_within_that_of_its_case(join):
    _, found = join(["S21-7/A1/HE", "S21-8/A1/HE"], reports(S21_7=LUAD, S21_8=LUSC))

    assert found == {"S21-7_A1_HE": "luad", "S21-8_A1_HE": "lusc"}


def test_a_table_by_study_id_joins_although_the_reports_have_record_numbers(join):
    clinical = pandas.DataFrame({"patient": ["ST1"], "egfr": [1]})
    table = "report_id,MRN,luad\nS21-1,77,1\nS21-2,77,1\n"

    result, _ = join(["S21-2_A1", "ST1_S21-1"], table, clinical)

    assert [(row.patient_id, row.values) for row in result.rows] == [
        ("ST1", {}),
        ("ST1", {"egfr": "1"}),
    ]


def test_the_frame_of_labels_still_leads_to_its_specimens(tmp_path):
    text = "DIAGNOSIS:\nA. Lymph node: negative for carcinoma.\nB. Lung, wedge: adenocarcinoma."
    frame = label(
        pandas.DataFrame({"id": ["S21-1"], "text": [text]}), tmp_path / "l.csv"
    ).to_frame()
    slides = [tmp_path / f"S21-1_{block}.svs" for block in ("A1", "B1")]
    for slide in slides:
        slide.touch()

    rows = build_cohort(frame[frame.luad == 1], tmp_path / "c.csv", slides=slides).rows

    assert [row.labels.get("luad") == 1 for row in rows] == [False, True]


LOBE = "DIAGNOSIS:\nA. Lung, lobectomy:\n"
TWO_TUMOURS = "Tumor 1: Adenocarcinoma, 2 cm.\nTumor 2: Squamous cell carcinoma, 1 cm.\n"
KEY = "GROSS: A1-A3 tumor 1; A4-A6 tumor 2; A7 tumor; A8 uninvolved lung."
CASES = {
    "S21-1": f"{LOBE}Adenocarcinoma, 2 cm.\nB. Lymph node: Negative for carcinoma.",
    "S21-2": f"{LOBE}Adenocarcinoma.\nGROSS: A1 tumor; A2 uninvolved lung.",
    "S21-3": f"{LOBE}Squamous cell carcinoma.",
    "S21-4": LOBE + TWO_TUMOURS + KEY,
    "S21-5": f"DIAGNOSIS: Lung, lobectomy. {TWO_TUMOURS}{KEY}",
    "S21-6": f"{LOBE}Tumor 1: Adenocarcinoma, acinar.\nTumor 2: Adenocarcinoma, solid.\n{KEY}",
    "S21-7": f"{LOBE}Adenocarcinoma.\nTypical carcinoid.\nB. Lung, wedge: Adenocarcinoma, solid.",
    "TCGA-05-0001": f"{LOBE}Adenocarcinoma.\nB. Lymph node: Negative for carcinoma.",
}


@pytest.fixture
def labelled(tmp_path):
    """Labels the cases. Returns the rows and the remarks for some tables and slides."""
    frame = pandas.DataFrame({"id": list(CASES), "text": CASES.values()})
    label(frame, tmp_path / "l.csv", detector="rules")

    def join(tables, slides):
        files = [tmp_path / f"{slide}.svs" for slide in slides]
        for file in files:
            file.touch()
        tables = [tmp_path / each if isinstance(each, str) else each for each in tables]
        result = build_cohort(tables, tmp_path / "c.csv", slides=files)
        return result, {
            row.slide_id: "+".join(name for name in sorted(row.labels) if row.labels[name])
            for row in result.rows
        }

    return join


@pytest.mark.parametrize(("slide", "table"), [("S21-1_B1", "specimens"), ("S21-2_A2", "blocks")])
@pytest.mark.parametrize("is_stale", [False, True])
def test_labels_without_their_other_tables_stop_the_job(labelled, tmp_path, slide, table, is_stale):
    path = tmp_path / f"l.{table}.csv"
    header = path.read_text().splitlines()[0]
    path.unlink()
    if is_stale:
        path.write_text(header)

    with pytest.raises(InputError, match=f"l.{table}.csv is missing or lacks that report"):
        labelled(["l.csv"], [slide])

    unaffected = {"S21-3_A1": "lusc", "TCGA-05-0001-01Z-00-DX1": "luad"}
    assert labelled(["l.csv"], unaffected)[1] == unaffected


def test_labels_that_were_read_into_a_frame_stop_the_job(labelled, tmp_path):
    with pytest.raises(InputError, match="give the path"):
        labelled([pandas.read_csv(tmp_path / "l.csv")], ["S21-1_B1"])


def test_a_reports_fields_need_its_labels_to_find_the_tumour(labelled):
    slides = ["S21-1_A1", "S21-1_B1"]
    with pytest.raises(InputError, match="table of labels"):
        labelled(["l.fields.csv"], slides)

    result, _ = labelled(["l.fields.csv", "l.csv"], slides)

    assert [row.values.get("size_mm") for row in result.rows] == ["20", None]
    assert "differs_by" not in result.to_frame()


@pytest.mark.parametrize("case", ["S21-4", "S21-5"])
def test_each_slide_takes_its_own_tumours_labels(labelled, case):
    blocks = {"A1": "luad", "A5": "lusc", "A7": "", "A8": "", "A9": "", "HE": ""}
    expected = {f"{case}_{block}": labels for block, labels in blocks.items()}

    result, found = labelled(["l.csv"], expected)

    assert found == expected
    assert [bool(row.labels) for row in result.rows] == [True, True, False, False, False, False]
    assert listed(result, "ambiguous") == {f"{case}_{block}" for block in ("A7", "A9", "HE")}


def test_a_slide_of_either_tumour_takes_only_what_holds_for_both(labelled):
    expected = {"S21-6_A1": "acinar+luad", "S21-6_A4": "luad+solid", "S21-6_A7": "luad"}
    expected |= {"S21-7_A1": "", "S21-7_B1": "luad+solid"}

    result, found = labelled(["l.csv"], expected)

    assert found == expected
    assert listed(result, "ambiguous") == {"S21-6_A7", "S21-7_A1"}


NUMBERED = f"report_id,specimen,site,luad,lusc,benign\nS21-1,1,node,0,0,\nS21-1,2,lung,{LUAD}\n"


@pytest.mark.parametrize("column", ["Part", "Specimen", "Specimen ID", "Part #", "Container"])
@pytest.mark.parametrize("parts", [["1", "2"], ["Part 1", "Part 2"], ["01", "02"]])
def test_a_mappings_specimen_under_its_usual_names(join, column, parts):
    mapping = {"slide_id": ["a", "b"], "Accession": "S21-1", column: parts, "Block": [2, 1]}

    _, found = join(
        "ab", reports(S21_1=LUAD), specimens=NUMBERED, mapping=pandas.DataFrame(mapping)
    )

    assert found == {"a": "", "b": "luad"}


def test_a_bare_number_is_no_specimen(join):
    mapping = {"slide_id": ["a"], "Accession": "S21-1", "Part": "lung", "Block": 2}
    unclear, clear = ["a", "S21-1_block2", "S21-1_2_HE"], ["S21-1_2A", "S21-1-2-1", "S21-1_part2"]

    result, found = join(
        unclear + clear, reports(S21_1=LUAD), specimens=NUMBERED, mapping=pandas.DataFrame(mapping)
    )

    assert found == dict.fromkeys(unclear, "") | dict.fromkeys(clear, "luad")
    assert listed(result, "ambiguous") == set(unclear)


@pytest.mark.parametrize(
    ("part", "names"), [("A", ["1", "2", "FS1"]), ("", ["01", "02", "FS"]), ("1", ["A", "B", "FS"])]
)
def test_a_block_is_counted_within_its_specimen(join, part, names):
    blocks = "report_id,specimen,block,tumour\nS21-1,A,A2,0\nS21-1,1,1B,0\n"
    mapping = {"slide_id": list("abc"), "Accession": "S21-1", "Part": part, "Block": names}

    _, found = join(
        ["a", "b", "c"], reports(S21_1=LUAD), blocks=blocks, mapping=pandas.DataFrame(mapping)
    )

    assert found == {"a": "luad", "b": "", "c": ""}


def test_specimens_that_differ_and_have_no_letters_give_no_labels(join):
    specimens = f"report_id,specimen,site,luad,lusc,benign\nS21-1,,node,0,0,\nS21-1,,lung,{LUAD}\n"

    result, found = join(["S21-1_A1", "S21-1_B1"], reports(S21_1=LUAD), specimens=specimens)

    assert set(found.values()) == {""}
    assert listed(result, "ambiguous") == set(found)


def test_a_block_in_doubt_has_no_labels_if_the_key_places_the_tumour_in_others(join):
    blocks = "report_id,specimen,block,tumour\nS21-1,A,A1,1\nS21-1,A,A2,\nS21-1,B,B1,\n"

    _, found = join(["S21-1_A1", "S21-1_A2", "S21-1_B1"], reports(S21_1=LUAD), blocks=blocks)

    assert found == {"S21-1_A1": "luad", "S21-1_A2": "", "S21-1_B1": "luad"}


def test_a_letter_names_a_block_where_the_report_has_one_specimen(join):
    blocks = "report_id,specimen,block,tumour\nS21-1,1,1A,0\nS21-1,1,1B,1\n"

    _, found = join(["S21-1_A", "S21-1_B"], reports(S21_1=LUAD), blocks=blocks)

    assert found == {"S21-1_A": "", "S21-1_B": "luad"}


def test_a_stains_control_takes_no_labels(join):
    controls = [f"S21-1_{rest}" for rest in ("C3_NEG", "C3-pos", "2A ctrl", "C3_NC", "PosCtrl")]
    others = ["S21-1_C3_HE", "S21-1_EGFR_neg", "S21-1_control"]

    result, found = join(controls + others, reports(S21_1=LUAD))

    assert found == dict.fromkeys(controls, "") | dict.fromkeys(others, "luad")
    assert listed(result, "other_stain") == set(controls)
