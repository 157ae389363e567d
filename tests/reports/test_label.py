import json

import pytest
from matplotlib.backends.backend_pdf import PdfPages
from matplotlib.figure import Figure
from PIL import Image

from histonote import InputError
from histonote.io.tables import column_name
from histonote.reports.evidence import evidence_line, parse_evidence_line
from histonote.reports.labels import Outputs, label, label_text, write_labels
from histonote.scheme import Label, load_scheme

HEADER = "report_id,luad,lusc,benign,acinar,lepidic,micropapillary,papillary,solid\n"
REPORTS = {
    "007": "DIAGNOSIS: Adenocarcinoma, acinar predominant. No solid growth.",
    "=1+1": "Squamous cell carcinoma <script>alert(1)</script>",
    "empty": "",
    "two": "Adenocarcinoma. Squamous cell carcinoma.",
}
TABLE = HEADER + "007,1,0,0,2,,,,0\n'=1+1,0,1,0,0,0,0,0,0\nempty,,,,,,,,\ntwo,,,0,,,,,\n"


def write_reports(path, pairs):
    path.write_text("".join(json.dumps({"id": name, "text": text}) + "\n" for name, text in pairs))
    return path


@pytest.fixture
def reports(tmp_path):
    return write_reports(tmp_path / "reports.jsonl", REPORTS.items())


def test_every_report_has_a_row_and_a_line_of_evidence(reports, tmp_path):
    result = label(reports, tmp_path / "labels.csv")
    assert result.table.read_text() == TABLE
    assert result.evidence == tmp_path / "labels.evidence.jsonl"
    lines = result.evidence.read_bytes().splitlines()
    found = [parse_evidence_line(line, result.evidence) for line in lines]
    read = {each.id: each.reading for each in found}
    assert read == {name: label_text(text) for name, text in REPORTS.items()}
    assert (result.reports, result.uninformative, result.failures) == (4, 1, ())
    assert result.counts["acinar"] == {Label.UNKNOWN: 2, 0: 1, 1: 0, Label.PREDOMINANT: 1}
    assert result.to_frame().set_index("report_id")["acinar"].dropna().to_dict() == {
        "007": 2,
        "=1+1": 0,
    }
    assert result.contradictions == (("two", "both luad and lusc are stated"),)


CASE = """DIAGNOSIS
A. Lymph node, level 7: Negative for carcinoma.
B. Lung, right upper lobe, lobectomy: Adenocarcinoma (acinar 70%, solid 30%), 2.4 cm, ypT1c N0.
GROSS DESCRIPTION
B. Received labelled Jane Doe is a lobe. B1 bronchial margin, B2-B3 tumor, B4 uninvolved lung.
C. Received labelled Jane Doe, left lung, is a core.
"""


def test_specimens_fields_and_blocks_have_tables(tmp_path):
    path = write_reports(
        tmp_path / "r.jsonl", [("S1", CASE), ("S2", "Gastrectomy: Adenocarcinoma")]
    )
    result = label(path, tmp_path / "l.csv", labels="comb-3", html=True)

    assert result.table.read_text().splitlines() == [
        "report_id,luad,lusc,benign,other_organ,differs_by",
        "S1,1,0,0,,specimen+block",
        "S2,0,0,0,1,",
    ]
    assert (tmp_path / "l.specimens.csv").read_text().splitlines() == [
        "report_id,specimen,site,luad,lusc,benign",
        'S1,A,"lymph node, level 7",0,0,',
        'S1,B,"lung, right upper lobe, lobectomy",1,0,0',
        "S1,C,lung,,,",
        "S2,,,0,0,0",
    ]
    assert result.to_frame("blocks")[["block", "tumour"]].to_numpy().tolist() == [
        ["B1", 0],
        ["B2", 1],
        ["B3", 1],
        ["B4", 0],
    ]
    first, second = (row.dropna().to_dict() for _, row in result.to_frame("fields").iterrows())
    assert second == {"report_id": "S2", "organ": "stomach"}
    assert {name: value for name, value in first.items() if value} == {
        **{"report_id": "S1", "organ": "lung", "laterality": "right", "lobe": "upper"},
        **{"icd_o_3": "8551/3", "size_mm": 24, "pt": "T1c", "pn": "N0", "stage_prefix": "y"},
        **{"acinar_percent": 70, "solid_percent": 30, "iaslc_grade": 3},
        "differs_by": "specimen+block",
    }
    page = result.page.read_text()
    assert 'title="size_mm">2.4 cm</mark>' in page
    assert "Tumour in B2, B3" in page


def test_a_benign_reports_row_holds_for_all_its_blocks(tmp_path):
    text = "DIAGNOSIS: Lung, wedge: Granuloma.\nGROSS: A1 nodule, A2 uninvolved lung."
    path = write_reports(tmp_path / "r.jsonl", [("S1", text)])

    result = label(path, tmp_path / "l.csv", labels="comb-3", detector="rules")

    assert result.table.read_text().splitlines() == ["report_id,luad,lusc,benign", "S1,0,0,1"]


def test_the_patient_site_and_split_are_carried_and_stay_private(run, tmp_path):
    path = tmp_path / "reports.csv"
    path.write_text("id,text,who,hospital,split\n1,Hamartoma,,,\n2,Hamartoma,007,North,test\n")
    path.chmod(0o600)
    out = tmp_path / "out"

    run("label", path, "-o", out / "l.csv", "--labels", "benign", "--column", "patient_id=who")

    rows = ["report_id,benign,patient_id,site,split", "1,1,,,", "2,1,007,North,test"]
    assert (out / "l.csv").read_text().splitlines() == rows
    assert {each.stat().st_mode & 0o077 for each in out.iterdir()} == {0}


def exports(folder, *tables):
    """Files of reports, from each table's other columns. Bars separate its rows."""
    paths = [folder / f"r{number}.csv" for number in range(len(tables))]
    for path, table in zip(paths, tables, strict=True):
        header, *rows = table.split("|")
        path.write_text(f"{header},text\n" + "".join(f"{row},Hamartoma\n" for row in rows))
    return paths


@pytest.mark.parametrize(
    ("tables", "other"),
    [
        (["id,patient_id,MRN|a,P1,700|b,P2,0700"], "MRN"),
        (["id,patient_id,MRN|a,,700|b,,700"], "MRN"),
        (["id,MRN,case_id|a,700,C1|b,701,C1"], "case_id"),
        (["case_id,Patient Name|a,Ann Lee|b,ann lee"], "Patient Name"),
        (["id,patient_id,MRN|a,P1,700", "id,patient_id,MRN|b,P2,700"], "MRN"),
        (["id,patient_id,MRN|a,P1,700", "id,MRN|b,700"], "MRN"),
    ],
)
def test_two_columns_that_disagree_on_the_patient_stop_the_job(tmp_path, tables, other):
    paths, output = exports(tmp_path, *tables), tmp_path / "l.csv"

    with pytest.raises(InputError, match=f"one patient by column {column_name(other)}") as raised:
        label(paths, output, detector="rules")

    assert "Lee" not in str(raised.value)
    assert not output.exists()
    chosen = label(paths, output, detector="rules", columns={"patient_id": other}).to_frame()
    assert len({name.lower().lstrip("0") for name in chosen["patient_id"]}) == 1


@pytest.mark.parametrize(
    ("table", "patients"),
    [
        ("id,case_id,MRN|a,C1,700|b,C2,700", ["700", "700"]),
        ("id,line,patient_id,MRN|a,1,P1,700|a,2,,700|b,1,P2,701", ["P1", "P2"]),
        ("id,patient_id,MRN|a,P1,NULL|b,P2,NULL", ["P1", "P2"]),
        ("id,MRN,case|a,1,yes|b,2,no|c,3,yes", ["1", "2", "3"]),
        ("id,MRN,name|a,1,Histology|b,2,Histology", ["1", "2"]),
    ],
)
def test_another_column_that_divides_no_patient_is_no_fault(tmp_path, table, patients):
    result = label(exports(tmp_path, table), tmp_path / "l.csv", detector="rules")

    assert result.to_frame()["patient_id"].tolist() == patients


def test_a_text_given_as_a_path_is_never_quoted(tmp_path, caplog):
    with pytest.raises(InputError) as raised:
        label(["Jane Doe has an adenocarcinoma of the lung."], tmp_path / "l.csv")
    assert "Doe" not in str(raised.value) + caplog.text


def test_a_report_in_another_language_fails_alone(tmp_path):
    pairs = [("es", "Sin evidencia de adenocarcinoma"), ("en", "Adenocarcinoma, de novo")]
    result = label(write_reports(tmp_path / "r.jsonl", pairs), tmp_path / "l.csv")
    assert [each.source for each in result.failures] == ["report 'es'"]
    assert result.to_frame()["report_id"].tolist() == ["en"]


def test_a_converted_text_is_kept_for_its_offsets(tmp_path):
    (tmp_path / "S1.html").write_text("<p>Lung:</p><p><b>Hamartoma</b></p>")
    result = label(tmp_path / "S1.html", tmp_path / "l.csv")
    text = json.loads((tmp_path / "l.text.jsonl").read_text())["text"]
    first = json.loads(result.evidence.read_text())["evidence"][0]
    assert text[first["start"] : first["end"]] == "Hamartoma"


def test_a_file_of_the_users_is_not_replaced(reports, tmp_path):
    (tmp_path / "l.fields.csv").write_text("mine")
    with pytest.raises(InputError) as raised:
        label(reports, tmp_path / "l.csv")
    assert raised.value.source.endswith("l.fields.csv")


def test_the_same_pass_can_write_the_sections(reports, tmp_path):
    outputs = Outputs(tmp_path / "l.csv", sections=tmp_path / "s.jsonl")
    write_labels(reports, outputs, load_scheme(), detector="rules")
    first, *others = map(json.loads, (tmp_path / "s.jsonl").read_text().splitlines())
    assert (first["id"], first["text"], len(others)) == ("007", REPORTS["007"], 3)
    assert [(each["end"], each["category"]) for each in first["headings"]] == [(9, "diagnosis")]


def test_workers_give_the_same_rows_in_order(tmp_path):
    texts = list(REPORTS.values()) * 150
    path = write_reports(tmp_path / "many.jsonl", enumerate(texts))
    rows = label(path, tmp_path / "l.csv", detector="rules", workers=2).table.read_text()
    cells = [row.partition(",")[2] for row in TABLE.splitlines()[1:]] * 150
    assert rows.splitlines()[1:] == [f"{number},{each}" for number, each in enumerate(cells)]


def test_the_command_lists_contradictions_and_writes_a_safe_page(run, reports, tmp_path):
    result = run("label", reports, "-o", tmp_path / "labels.csv", "--format", "html")
    assert result.exit_code == 0
    assert "two: both luad and lusc are stated" in result.stdout
    page = (tmp_path / "labels.html").read_text()
    assert "<script>" not in page
    assert "&lt;script&gt;alert(1)" in page
    assert 'class="absent" title="solid: negated. ">solid</mark>' in page


def test_a_page_can_be_named_as_the_output(run, reports, tmp_path):
    run("label", reports, "-o", tmp_path / "out.html", "--format", "html")
    assert (tmp_path / "out.html").read_text().startswith("<!doctype html>")
    assert (tmp_path / "out.csv").read_text() == TABLE


def test_a_shipped_scheme_and_chosen_labels(run, tmp_path):
    (tmp_path / "b.txt").write_text("Invasive lobular carcinoma.")
    table = tmp_path / "l.csv"
    run("label", tmp_path / "b.txt", "-o", table, "--scheme", "breast", "--labels", "types")
    assert table.read_text() == "report_id,ductal,lobular\nb,0,1\n"


def test_nothing_readable_keeps_the_earlier_table(run, tmp_path):
    table = tmp_path / "labels.csv"
    table.write_text("report_id,earlier")
    result = run("label", tmp_path / "missing.txt", "-o", table)
    assert (result.exit_code, table.read_text()) == (2, "report_id,earlier")


def test_an_input_is_never_overwritten(tmp_path):
    path = tmp_path / "reports.csv"
    path.write_text("id,text\n1,Hamartoma\n")
    with pytest.raises(InputError, match="is one of the inputs"):
        label(path, path)


def test_a_repeated_id_is_reported(tmp_path, caplog):
    path = write_reports(tmp_path / "r.jsonl", [("a", "Hamartoma"), ("a", "Carcinoma")])
    assert label(path, tmp_path / "l.csv").reports == 2
    assert "'a'" in caplog.text


def text_pdf(path, *pages):
    with PdfPages(path) as document:
        for page in pages:
            figure = Figure()
            figure.text(0.1, 0.5, page)
            document.savefig(figure)


def test_pdfs_are_read_and_a_scan_is_called_one(run, tmp_path):
    folder = tmp_path / "reports"
    folder.mkdir()
    text_pdf(folder / "typed.pdf", "DIAGNOSIS: Adeno-\ncarcinoma with no", "solid pattern.")
    Image.new("L", (200, 300), 240).save(folder / "scan.pdf")
    (folder / "cut.pdf").write_bytes((folder / "typed.pdf").read_bytes()[:200])
    result = run("label", folder, "-o", tmp_path / "labels.csv")
    assert result.exit_code == 1
    assert "scan.pdf: " in result.stderr
    assert "cut.pdf: " in result.stderr
    assert (tmp_path / "labels.csv").read_text() == HEADER + "typed,1,0,0,,,,,0\n"


VERSION_1 = (
    '{"format_version": 1, "id": "7", "labels": {"benign": 0}, "evidence": [{"label": "benign", '
    '"value": 0, "start": 0, "end": 9, "section": "body", "cue": "", "rule": "untyped", '
    '"counted": true}], "contradictions": []}\n'
)


def test_the_first_version_of_the_evidence_format(tmp_path):
    report = parse_evidence_line(VERSION_1, tmp_path)
    assert report.reading == label_text("Carcinoma")
    assert parse_evidence_line(evidence_line(report), tmp_path) == report


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (VERSION_1.replace('version": 1', 'version": 2'), "upgrade histonote"),
        (VERSION_1.replace('"value": 0', '"value": 7'), "is damaged"),
        (VERSION_1[:50], "not a report's evidence"),
        ("[]", "not a report's evidence"),
    ],
)
def test_unusable_evidence_is_explained(line, message, tmp_path):
    with pytest.raises(InputError, match=message):
        parse_evidence_line(line, tmp_path)


def test_a_report_past_the_limit_fails_alone(tmp_path):
    path = write_reports(tmp_path / "r.jsonl", [("long", "a " * 500_001), ("b", "Hamartoma")])
    result = label(path, tmp_path / "l.csv")
    assert (result.reports, [each.source for each in result.failures]) == (1, ["report 'long'"])
