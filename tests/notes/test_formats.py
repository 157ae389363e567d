"""Each format that a hospital exports gives the text that a person would read."""

import base64
import csv
import gzip
import io
import json
import random
import shutil
import sys
import zipfile

import docx
import pandas
import pytest
from docx.oxml import parse_xml
from docx.oxml.ns import nsdecls
from reportlab.lib.styles import getSampleStyleSheet
from reportlab.lib.utils import ImageReader
from reportlab.pdfgen.canvas import Canvas
from reportlab.platypus import Paragraph, SimpleDocTemplate, Table

from histonote import label_text
from histonote.errors import Failures
from histonote.notes.formats import read_notes, read_reports

LINES = ["HISTORY:", "Cough & fever.", "DIAGNOSIS:", "Granuloma.", "No adenocarcinoma."]
TEXT = "\n".join(LINES)
RTF = r"{\rtf1\ansi{\fonttbl{\f0 Arial;}}" + r"\par ".join(LINES) + "}"
HTML = "".join(f"<p>{line.replace('&', '&amp;')}</p>" for line in LINES)


def filled_lines(text):
    return "\n".join(filter(None, (" ".join(line.split()) for line in text.splitlines())))


@pytest.fixture
def read(tmp_path):
    """Save some files, and return their reports' texts by id. `read.failures` has the errors."""

    def read(name, content, text_column="text", **others):
        for file, data in {name: content, **others}.items():
            (tmp_path / file).write_bytes(data.encode() if isinstance(data, str) else data)
        failures = Failures()
        read.notes = list(read_reports(tmp_path, "id", text_column, failures))
        read.failures = [error.source.removeprefix(f"{tmp_path}/") for error in failures]
        assert "carcinoma" not in "".join(map(str, failures))
        return {note.id: filled_lines(note.text) for note in read.notes}

    return read


def table(*rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows(rows)
    return text.getvalue()


def encoded(content):
    return base64.b64encode(content.encode() if isinstance(content, str) else content).decode()


@pytest.mark.parametrize(
    "cell",
    [
        *(end.join(LINES) for end in (r"\n", r"\r\n", r"\\n", "\\.br\\", "\\X0D\\\\X0A\\")),
        *(end.join(LINES) for end in ("~", "¶", "<br>", "<BR/>\n", "_x000D_\n", "&#10;")),
        TEXT.replace(" ", "&nbsp;"),
        TEXT.replace(" ", "&amp;nbsp;"),
        "&lt;br&gt;".join(LINES),
        RTF,
        RTF.replace("Granuloma", r"{\strike Carcinoma}\deleted x\plain {\v y}Granul\'6fma"),
        HTML,
        HTML.replace("Granuloma", '<s>a</s><b style="display: none">b</b>Granuloma<!-- c -->'),
        "<html><style>.x {text-decoration: line-through}</style>"
        + HTML.replace("No ", 'No\n<i class="x">a</i>'),
    ],
)
def test_markup_in_a_cell(read, cell):
    assert read("r.csv", table(("id", "text"), ("a", cell))) == {"a": TEXT}
    assert read.notes[0].converted


@pytest.mark.parametrize(
    "text",
    [
        "Size ~3 cm, ~ 40% solid.",
        "<1 mm, >2 mm; <NAME>, H&E; R&D;",
        "In C:\\new\nand\nhere",
        " a\r\n",
    ],
)
def test_plain_text_is_never_changed(read, text):
    read("r.jsonl", json.dumps({"id": "a", "text": text}))

    assert (read.notes[0].text, read.notes[0].converted) == (text, False)


def test_a_text_with_given_headings_is_not_cleaned(tmp_path):
    (tmp_path / "n.jsonl").write_text(json.dumps({"id": "a", "text": HTML, "headings": []}))

    assert [note.text for note in read_notes(tmp_path, "id", "text", Failures(), True)] == [HTML]


NUMBERED = [("a", number, line) for number, line in enumerate(LINES, start=8)]
SECTIONS = [("History", LINES[1]), ("Diagnosis", "\n".join(LINES[3:]))]


@pytest.mark.parametrize(
    "rows",
    [
        [("Accession No", "LINE", "note_text"), *NUMBERED[::-1], NUMBERED[2]],
        [("id", "text"), *(("a", line) for line in LINES)],
        [("id", "version", "text"), ("a", 2, TEXT), ("a", 1, "Adenocarcinoma")],
        [("id", "status", "text"), ("a", "Final", TEXT), ("a", "Preliminary", "Adenocarcinoma")],
        [("id", "report_id", "line", "text"), *((row[1], *row) for row in NUMBERED)],
        [("id", "type", "text"), *(("a", *section) for section in SECTIONS)],
        [("id", "text"), *(("a" * (line == LINES[0]), line) for line in LINES)],
        [("id", "section", "text"), *(("a", *section) for section in SECTIONS)],
        [("id", "text"), *(("a", f"{name.upper()}:\n{text}") for name, text in SECTIONS)],
        [
            ("id", "component", "line", "text"),
            ("a", "Hx", 1, LINES[1]),
            ("a", "Diagnosis", 2, LINES[4]),
            ("a", "Diagnosis", 1, LINES[3]),
        ],
        [
            ("id", "history", "diagnosis_date", "diagnosis", "addendum"),
            ("a", LINES[1], "2021", SECTIONS[1][1], "NULL"),
        ],
    ],
)
def test_a_report_spread_over_rows_or_columns(read, rows):
    assert read("r.csv", table(*rows))["a"].removeprefix("CLINICAL ") == TEXT
    assert (len(read.notes), read.failures) == (1, [])


@pytest.mark.parametrize("row", ["{}|{}\n", "{}\t{}\tF\r\n"])
def test_line_breaks_in_a_table_that_never_quotes(read, row):
    rows = [("id", "text"), ("S1", TEXT.replace("\nD", "\n\nD")), ("S2", "Scar"), ("S3", TEXT)]

    texts = read("r.txt", "".join(row.format(*each) for each in rows) + "\n(3 rows affected)\n")

    assert (texts, read.failures) == ({"S1": TEXT, "S2": "Scar", "S3": TEXT}, [])


def test_lines_of_many_reports_in_any_order():
    rows = [(f"S{n}", line, f"{n} {text}") for n in range(60) for _, line, text in NUMBERED]
    random.Random(0).shuffle(rows)
    frame = pandas.DataFrame(rows, columns=["id", "line", "text"])

    notes = sorted(note[:2] for note in read_notes(frame, "id", "text", Failures()))

    assert notes == sorted((f"S{n}", "\n".join(f"{n} {x}" for x in LINES)) for n in range(60))


def test_a_text_cut_into_equal_chunks_is_joined_within_words(read):
    text = "Granuloma, " * 50 + "end"
    chunks = [("a", start, text[start : start + 255]) for start in range(0, len(text), 255)]

    assert read("r.csv", table(("id", "seq", "text"), *chunks)) == {"a": text}


def test_a_broken_line_spoils_its_own_report_only(read):
    rows = "id,line,text\na,1,Lung, no evidence of\na,2,adenocarcinoma\nb,1,Hamartoma\n"

    assert (read("r.csv", rows), read.failures) == ({"b": "Hamartoma"}, ["r.csv, row 2"])


def test_a_text_that_a_stray_quote_cuts_short_is_refused(read):
    rows = 'id,text\na,"Adenocarcinoma? Core of 2"\nshows only a scar"\nb,Hamartoma\n'

    assert (read("r.csv", rows), read.failures) == ({"b": "Hamartoma"}, ["r.csv, row 3"])


def test_addenda_find_their_reports_in_any_row_or_file(read):
    rows = [("S-1-A1", "", "AMENDED: x"), ("S-2", "", "Two"), ("S-1", "", "One")]
    rows += [("S-3-A1", "", "Addendum: alone"), ("S-2", "Addendum", "y")]

    texts = read("r.csv", table(("id", "type", "text"), *rows), **{"S-1 a2.txt": "Addendum: z"})

    assert texts["S-1"] in ("One\nAMENDED: x\nAddendum: z", "One\nAddendum: z\nAMENDED: x")
    assert (texts["S-2"], texts["S-3-A1"]) == ("Two\nADDENDUM:\ny", "Addendum: alone")


@pytest.mark.parametrize(
    "rows",
    [
        [("a", "1", "DIAGNOSIS:\nOne"), ("a", "1", "DIAGNOSIS:\nTwo")],
        [("a", "1", "DIAGNOSIS:\nOne"), ("a", "2", "ADDENDUM:\nTwo")],
    ],
)
def test_two_reports_or_patients_under_one_id_stay_apart(read, rows):
    read("r.csv", table(("id", "MRN", "text"), *rows))

    assert [(n.id, n.metadata["patient_id"], n.text) for n in read.notes] == rows


def test_an_addendum_that_cannot_be_read_spoils_its_report(read):
    files = {"S-1_amended.pdf": "%PDF-", "S-2.txt": "One", "S-2 addendum.txt": "Two"}

    assert read("S-1.txt", "Adenocarcinoma", **files) == {"S-2": "One\nADDENDUM:\nTwo"}
    assert read.failures == ["S-1_amended.pdf"]


def test_lines_with_a_patient_spelt_two_ways_and_an_addendum_in_another_file(read):
    rows = table(
        ("id", "mrn", "line", "text"), ("a", "007", 1, "x"), ("a", 7, 2, "y"), ("a", "NULL", 3, "z")
    )

    assert read("r.csv", rows, **{"q.csv": "id,text\na,Addendum: w"}) == {
        "a": "x\ny\nz\nAddendum: w"
    }


def test_a_column_that_the_user_names():
    frame = pandas.DataFrame({"id": ["a"], "Unit No": [7], "mrn": [8], "text": ["x"]})

    def patients(name, **options):
        notes = read_reports(
            frame, "id", "text", Failures(), columns={"patient_id": name}, **options
        )
        return [note.metadata["patient_id"] for note in notes]

    assert (patients("unit_no"), patients("absent")) == (["7"], [])
    assert patients("absent", require_columns=False) == ["8"]


def test_omops_notes_and_several_named_columns(read):
    rows = [("note_id", "person_id", "note_title", "note_text"), (7, "12.0", "Pathology", TEXT)]

    assert (read("r.csv", table(*rows)), read.notes[0].metadata) == (
        {"7": TEXT},
        {"patient_id": "12"},
    )
    assert read("r.csv", "id,x,y,z\na,One,Two,Three", "z,x") == {"a": "Z:\nThree\nX:\nOne"}


def zipped(members):
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return data.getvalue()


ROWS = [("id", "text"), ("S1", f'Marked "x", 2" long.\n{TEXT}'), ("S2", "Hamartoma.")]
OBJECTS = [dict(zip(ROWS[0], row, strict=True)) for row in ROWS[1:]]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("r.txt", table(*ROWS, delimiter="|")),
        ("r.txt", table(*ROWS, delimiter="\t").encode("utf-16")),
        ("r.csv", table(*ROWS, doublequote=False, escapechar="\\")),
        ("r.json", json.dumps(OBJECTS)),
        ("r.json", json.dumps({"count": 2, "reports": OBJECTS}, indent=1).encode("utf-16")),
        ("r.json.gz", gzip.compress("\n".join(map(json.dumps, OBJECTS)).encode())),
        ("r.zip", zipped({"x/S1.txt": ROWS[1][1], "S2.rtf": r"{\rtf1 Hamartoma.}", "._a.txt": ""})),
    ],
    ids=lambda value: value if len(value) < 10 else "",
)
def test_containers(read, name, content):
    assert (read(name, content), read.failures) == (dict(ROWS[1:]), [])


def message(*results, accession="S1", status="F", patient="7^^^^MR", kind="ORU^R01", time=2021):
    head = [f"MSH|^~\\&|LIS||||{time}||{kind}|1|P|2.5", f"PID|1||99^^^^SS~{patient}"]
    order = f"OBR|1||{accession}^LIS|11529-5{'|' * 21}{status}"
    return "\r".join([*head, order, *(f"OBX|1|{each}||||||F" for each in results), ""])


@pytest.mark.parametrize(
    "content",
    [
        message(*(f"TX|R^Report||{line}" for line in LINES)),
        message("TX|R||" + "~".join(LINES).replace("&", "\\T\\")).replace("\r", "\r\n"),
        message("FT|R||\\H\\" + "\\.br\\".join(LINES) + "\\N\\").translate({124: "#", 94: "*"}),
        message(*(f"ST|{n}^Line {n}||{line}" for n, line in enumerate(LINES))),
        message(*(f"TX|{1040 + n // 2}||{line}" for n, line in enumerate(LINES))),
        message("TX|R||" + TEXT.replace("Granu", "Granu\rADD|")),
        message(f"TX|H^History||{LINES[1]}", f"TX|D^Diagnosis||{LINES[3]}~{LINES[4]}"),
        message(f"TX|R||{RTF}".replace("\\", "\\E\\")),
        message(f"ED|R||^TEXT^HTML^Base64^{encoded(HTML)}"),
        "FHS|^~\\&\rBHS|^~\\&\r\x0b" + message(f"TX|R||{TEXT}") + "\x1c\rBTS|1\rFTS|1\r",
        message("TX|R||Adenocarcinoma?", kind="ORM^O01") + message(f"TX|R||{TEXT}"),
        message(f"TX|R||{TEXT}", kind="MDM^T02").replace("OBR|1||", "TXA" + "|" * 13),
        message(f"TX|R||{TEXT}") + message("TX|R||Diagnosis: carcinoma", status="P", time=2020),
        message(f"TX|R||{TEXT}", status="C", time=2022) + message("TX|R||Diagnosis: carcinoma"),
        message(f"TX|R||{TEXT}") * 2,
    ],
    ids=lambda _: "",
)
def test_hl7(read, content):
    assert (read("r.txt", content), read.failures) == ({"S1": TEXT}, [])
    assert [note.metadata for note in read.notes] == [{"patient_id": "7"}]


def test_messages_and_documents_in_cells(read):
    body = f"<nonXMLBody><text>{TEXT.replace('&', '&amp;')}</text></nonXMLBody>"
    rows = [("id", "text"), ("a", message(f"TX|R||{TEXT}")), ("b", CDA.format(body))]

    assert read("r.csv", table(*rows)) == {"a": TEXT, "b": TEXT}


def test_hl7_lines_with_running_numbers_are_one_text(read):
    content = message("TX|1||No adenocarcinoma", "TX|2||is seen.")

    assert read("r.hl7", content) == {"S1": "No adenocarcinoma\nis seen."}


def test_hl7s_coded_sections_and_values(read):
    results = ("TX|22636-5||Mass", "CE|1^Type||8140^Acinar", "NM|2^Size||1.5|cm")

    text = read("r.hl7", message(*results) + message("TX|R||PD-L1 5%", status="F", time=2022))["S1"]

    lines = ["CLINICAL HISTORY:", "Mass", "SYNOPTIC REPORT:", "Type: Acinar", "Size: 1.5 cm"]
    assert text.split("\n") == [*lines, "ADDENDUM:", "PD-L1 5%"]


@pytest.mark.parametrize(
    "broken",
    [
        message("TX|R||Adenocarcinoma", accession=""),
        message("ED|R||^AP^PDF^Base64^?"),
        message("RP|R||http://archive/1.pdf"),
        message("TX|R||Adenocarcinoma", status="X"),
        message("TX|R||Adenocarcinoma", "TX|R||is not seen")[:-15] + "\r",
        message("TX|1041||History of adenocarcinoma", "TX|1044||Granuloma"),
        message("TX|1041||Adenocarcinoma", "TX|1044||Granuloma"),
        "MSH|\r",
    ],
    ids=lambda _: "",
)
def test_a_broken_message_costs_only_itself(read, broken):
    first, last = (message("TX|R||Hamartoma", accession=name) for name in "ab")

    assert list(read("r.hl7", first + broken + last)) == ["a", "b"]
    assert read.failures == ["r.hl7, message 2"]


def attachment(content, kind="text/plain"):
    return {"contentType": kind, "data": encoded(content)}


def report(**parts):
    accession = {"type": {"coding": [{"code": "ACSN"}]}, "value": "S1"}
    known = {"identifier": [{"value": "x"}, accession], "subject": {"reference": "Patient/7"}}
    return {"resourceType": "DiagnosticReport", "id": "1", **known, **parts}


def bundle(*resources):
    entries = [{"fullUrl": f"urn:uuid:{n}", "resource": each} for n, each in enumerate(resources)]
    return {"resourceType": "Bundle", "entry": entries}


OBSERVATIONS = [
    {"resourceType": "Observation", "id": name, "code": {"text": name}, "valueString": text}
    for name, text in SECTIONS
]


@pytest.mark.parametrize("indent", [None, 1])
@pytest.mark.parametrize(
    "resource",
    [
        report(
            presentedForm=[attachment("?", "application/pdf"), attachment(TEXT)], conclusion="x"
        ),
        report(text={"div": f"<div>{HTML}</div>"}),
        report(
            resourceType="DocumentReference", content=[{"attachment": attachment(RTF, "a/rtf")}]
        ),
        bundle(
            report(
                identifier=[],
                specimen=[{"reference": "#s"}],
                contained=[{"id": "s", "accessionIdentifier": {"value": "S1"}}],
                subject={"reference": "urn:uuid:1"},
                result=[{"reference": f"Observation/{name}"} for name, _ in SECTIONS],
            ),
            {"resourceType": "Patient", "identifier": [{"value": "7"}]},
            *OBSERVATIONS,
        ),
        bundle(
            report(status="amended", presentedForm=[{"url": "https://host/fhir/Binary/b"}]),
            report(status="final", conclusion="Adenocarcinoma"),
            {"resourceType": "Binary", "id": "b", **attachment(TEXT)},
        ),
    ],
)
def test_fhir(read, resource, indent):
    assert (read("r.json", json.dumps(resource, indent=indent)), read.failures) == (
        {"S1": TEXT},
        [],
    )
    assert [note.metadata for note in read.notes] == [{"patient_id": "7"}]


def observed(name, value=None, *components):
    """An Observation, or a component of one, with the kind of value that suits `value`."""
    kinds = {bool: "valueBoolean", int: "valueInteger", dict: "valueQuantity"}
    stated = {kinds[type(value)]: value} if type(value) in kinds else {}
    if isinstance(value, str):
        stated = {"valueCodeableConcept": {"text": value}}
    return {"code": {"text": name}, "component": list(components), **stated}


G12C = observed("Gene studied", "KRAS"), observed("Amino acid change", "p.G12C")
RANGE = {"low": {"value": 1, "unit": "%"}, "high": {"value": 49, "unit": "%"}}


@pytest.mark.parametrize(
    ("result", "field", "value"),
    [
        (observed("PD-L1 TPS", {"value": 1, "comparator": "<", "unit": "%"}), "pd_l1_percent", 0),
        (observed("PD-L1 TPS", {"value": 0, "code": "%"}), "pd_l1_percent", 0),
        (observed("PD-L1 TPS") | {"valueRange": RANGE}, "pd_l1_percent", None),
        (observed("PD-L1", None, observed("TPS", {"value": 60, "unit": "%"})), "pd_l1_percent", 60),
        (observed("EGFR gene mutation", False), "egfr", 0),
        (observed("Lymphovascular invasion", False), "lymphovascular_invasion", 0),
        (observed("Lymphovascular invasion", True), "lymphovascular_invasion", 1),
        (observed("Histologic grade", 2), "grade", 2),
        (observed("Genetic variant assessment", "Absent", *G12C), "kras", 0),
        (observed("Genetic variant assessment", "Present", *G12C), "kras", 1),
        (observed("Genetic variant assessment", "Indeterminate", *G12C), "kras", None),
        (observed("Genetic variant assessment", "No call", *G12C), "kras", None),
        (observed("Genetic variant assessment", None, *G12C), "kras", None),
        (observed("Panel", None, observed("EGFR", True), observed("ALK", False)), "alk", 0),
        (observed("EGFR and ALK", None, observed("EGFR", True), observed("ALK", False)), "alk", 0),
    ],
)
def test_an_observations_value_of_any_kind(read, result, field, value):
    parts = {"contained": [{"id": "a", **result}], "result": [{"reference": "#a"}]}

    text = read("r.json", json.dumps(report(conclusion="Lung: adenocarcinoma.", **parts)))["S1"]

    found = label_text(text, detector="rules").fields.get(field)
    assert (found and found.value) == value, text


@pytest.mark.parametrize(
    "broken",
    [
        report(presentedForm=[{"url": "https://host/1.pdf"}]),
        report(presentedForm=3),
        report(status="entered-in-error", conclusion="Adenocarcinoma"),
    ],
)
def test_a_broken_resource_costs_only_itself(read, broken):
    good = {"resourceType": "DiagnosticReport", "id": "b", "conclusion": "Hamartoma"}

    assert list(read("r.ndjson", f"{json.dumps(broken)}\n{json.dumps(good)}")) == ["b"]
    assert read.failures == ["r.ndjson, line 1"]


@pytest.mark.parametrize("content", [OBJECTS, {"data": OBJECTS}, bundle(report(conclusion="x"))])
def test_a_large_json_document_is_streamed(read, monkeypatch, content):
    whole = read("r.json", json.dumps(content))
    monkeypatch.setattr("histonote.notes.formats.rows.MAX_ROW_BYTES", 10)

    assert read("r.json", json.dumps(content).encode("utf-8-sig")) == whole != {}


CDA = """<?xml version="1.0"?><ClinicalDocument xmlns="urn:hl7-org:v3"><id extension="55"/>
<recordTarget><patientRole><id extension="7"/></patientRole></recordTarget>
<documentationOf><serviceEvent><id extension="S1"/></serviceEvent></documentationOf>
<component>{}</component></ClinicalDocument>"""


@pytest.mark.parametrize(
    "body",
    [
        """<section><code displayName="History"/><text>Cough &amp; fever.</text></section><section>
        <title>DIAGNOSIS</title><text><list><item>Granuloma.<content revised="delete">x</content>
        </item></list><paragraph>No
        <content>adenocarcinoma.</content></paragraph></text></section>""",
        f'<nonXMLBody><text representation="B64">{encoded(RTF)}</text></nonXMLBody>',
    ],
)
def test_cda(read, body):
    earlier = CDA.format("<nonXMLBody><text>Diagnosis: carcinoma</text></nonXMLBody>")
    later = CDA.replace("<component>", '<relatedDocument typeCode="RPLC"/><component>')

    assert read("r.xml", later.format(body), **{"s.xml": earlier}) == {"S1": TEXT}
    assert read.notes[0].metadata == {"patient_id": "7"}


def test_word_with_tracked_changes_a_table_and_lettered_specimens(read):
    document, data = docx.Document(), io.BytesIO()
    document.sections[0].header.paragraphs[0].text = "Page 1"
    numbering = document.part.numbering_part.element
    level = '<w:lvl w:ilvl="0"><w:numFmt w:val="upperLetter"/></w:lvl>'
    for xml in (
        f'<w:abstractNum {{}} w:abstractNumId="77">{level}</w:abstractNum>',
        '<w:num {} w:numId="77"><w:abstractNumId w:val="77"/></w:num>',
    ):
        numbering.append(parse_xml(xml.format(nsdecls("w"))))
    for text in ("Node", "Lung: "):
        paragraph = document.add_paragraph(text)
        paragraph._p.get_or_add_pPr().get_or_add_numPr().get_or_add_numId().val = 77
    paragraph.add_run("carcinoma").font.strike = True
    for tag, text in (("del", "tumour"), ("ins", "scar")):
        paragraph._p.append(
            parse_xml(f"<w:{tag} {nsdecls('w')}><w:r><w:t>{text}</w:t></w:r></w:{tag}>")
        )
    for cell, text in zip(document.add_table(1, 2).rows[0].cells, ("Size", "2 cm"), strict=True):
        cell.text = text
    document.save(data)

    assert read("S1.docx", data.getvalue()) == {"S1": "A. Node\nB. Lung: scar\nSize 2 cm"}


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("r.rtf", RTF[:-20]),
        ("r.xml", CDA[:-20]),
        ("r.xml", '<?xml version="1.0"?><reports><r>Adenocarcinoma</r></reports>'),
        ("r.json", json.dumps(OBJECTS)[:-9]),
        ("r.doc", b"\xd0\xcf\x11\xe0" + bytes(99)),
        ("r.docx", zipped({"word/a.xml": "", "[Content_Types].xml": ""})),
        ("r.zip", zipped({"a.txt": TEXT})[:-30]),
        ("r.pdf", "%PDF-1.7"),
        ("r.html", ""),
        ("r.txt", "".join(f"Accession No: S21-{n}\n{TEXT}\n" for n in (1, 2))),
        ("r.txt", "S21-1|Adenocarcinoma\nS21-2|Hamartoma\n"),
    ],
    ids=lambda value: value if len(value) < 8 else "",
)
def test_what_cannot_be_read_right_is_refused(read, name, content):
    assert (read(name, content), read.failures) == ({}, [name])


def pdf(*pages):
    """Each page is a function that draws, or a dictionary from a height to a line of text."""
    data = io.BytesIO()
    canvas = Canvas(data)
    for page in pages:
        for part in page if isinstance(page, list) else [page]:
            for y, line in part.items() if isinstance(part, dict) else part(canvas) or ():
                canvas.drawString(72, y, line)
        canvas.showPage()
    canvas.save()
    return data.getvalue()


def test_a_pdfs_headers_do_not_interrupt_a_sentence(read):
    first = {30: "Page 1 of 2", 800: "General Hospital", 700: "DIAGNOSIS:", 60: "No evidence of"}
    second = {800: "General Hospital", 785: "MRN: 7", 815: "DOE, JANE", 760: "adenocarcinoma."}

    text = read("a.pdf", pdf(first, second))["a"]

    assert text == "General Hospital\nDIAGNOSIS:\nNo evidence of\nadenocarcinoma."


def test_a_pdfs_fields_are_read_in_place_and_what_is_struck_out_is_not(read):
    def draw(canvas):
        canvas.line(72, 703.5, 72 + canvas.stringWidth("Carcinoma"), 703.5)
        canvas.line(72, 678.5, 200, 678.5)  # an underline
        canvas.acroForm.textfield(value="Hamartoma", x=150, y=675, height=18)
        canvas.acroForm.textfield(value="Benign", x=72, y=640, height=18)
        canvas.acroForm.checkbox(checked=False, x=55, y=598, size=12)
        canvas.highlightAnnotation("", (72, 577, 103, 591))

    page = {700: "Carcinoma Scar", 680: "Diagnosis:", 600: "Solid", 580: "Acinar"}
    data = pdf([page, draw]).replace(b"/Highlight", b"/StrikeOut").replace(b"103", b"108")

    assert read("a.pdf", data) == {"a": "Scar\nDiagnosis: Hamartoma\nBenign\n[ ] Solid"}


def test_a_printed_form_and_two_columns_are_read_in_order(read):
    def at(x, lines):
        return lambda canvas: [canvas.drawString(x, y, line) for y, line in lines.items()] and ()

    labels = {700: "DIAGNOSIS:", 650: "HISTORY:", 600: "COMMENT:"}
    form = [labels, at(200, {700: "No", 686: "tumour"}), {636: "Cough"}]
    columns = [
        {700: "One", 686: "Two:", 672: "Three"},
        at(300, {700: "Four", 686: "Five", 672: "Six"}),
    ]

    assert read("a.pdf", pdf(form), **{"b.pdf": pdf(columns)}) == {
        "a": "DIAGNOSIS: No\ntumour\nHISTORY:\nCough\nCOMMENT:",
        "b": "One\nTwo:\nThree\nFour\nFive\nSix",
    }


SECTIONS = {
    "Diagnosis:": "Lung, wedge: a granuloma with yeast forms. There is no evidence of carcinoma.",
    "Clinical history:": "A smoker with an adenocarcinoma, who now has a new nodule on the left.",
    "Gross description:": "A wedge of lung with a firm nodule that lies close to the staple line.",
}
STACKED = " ".join(map(" ".join, SECTIONS.items()))


@pytest.mark.parametrize("align", ["TOP", "MIDDLE", "BOTTOM"])
@pytest.mark.parametrize("rows", [SECTIONS.items(), (SECTIONS, SECTIONS.values())])
def test_a_pdfs_table_keeps_each_section_with_its_title(read, rows, align):
    data, style = io.BytesIO(), getSampleStyleSheet()["Normal"]
    cells = [[Paragraph(cell, style) for cell in row] for row in rows]
    SimpleDocTemplate(data).build([Table(cells, 140, style=[("VALIGN", (0, 0), (-1, -1), align)])])

    assert read("a.pdf", data.getvalue())["a"].replace("\n", " ") == STACKED


def test_sections_side_by_side_are_read_one_after_the_other(read):
    rows = list(SECTIONS), list(SECTIONS.values())
    document, data = docx.Document(), io.BytesIO()
    for row, texts in zip(document.add_table(2, 3).rows, rows, strict=True):
        for cell, text in zip(row.cells, texts, strict=True):
            cell.text = text.replace(". ", ".\n")
    document.save(data)
    html = "".join("<tr><td>" + "<td>".join(row) for row in rows)
    rtf = "".join("\\cell ".join(row) + "\\cell\\row " for row in rows)

    found = read("a.docx", data.getvalue(), **{"b.html": f"<table>{html}</tr>"})
    found |= read("c.rtf", f"{{\\rtf1 {rtf}}}")

    assert [found[name].replace("\n", " ") for name in "abc"] == [STACKED] * 3


def test_a_page_keeps_the_lines_of_its_nested_tables_and_styles(read):
    page = (
        "<html><style>.line {display: block}</style><table><tr><td><table><tr><td>Diagnosis"
        "<td>Micropapillary carcinoma<tr><td><b class=line>Size</b>Small<td>2 cm</table></table>"
    )

    assert read("a.html", page) == {"a": "Diagnosis Micropapillary carcinoma\nSize\nSmall 2 cm"}


def test_a_page_header_gives_its_ids_and_a_style_its_list(read):
    document, data = docx.Document(), io.BytesIO()
    document.sections[0].header.paragraphs[0].text = "Cancer clinic\nAccession: S21-4 MRN: 123"
    document.add_paragraph("Lung", "List Number")
    document.save(data)
    rtf = r"{\rtf1{\header Cancer clinic\par Accession: S21-5\par}Lung}"

    assert read("a.docx", data.getvalue(), **{"b.rtf": rtf}) == {
        "S21-4": "Accession: S21-4 MRN: 123\n1. Lung",
        "S21-5": "Accession: S21-5\nLung",
    }
    assert read.notes[0].metadata == {"patient_id": "123"}


def scan_of(lines):
    import pypdfium2

    picture = pypdfium2.PdfDocument(pdf(lines))[0].render(scale=2, grayscale=True).to_pil()
    return lambda canvas: canvas.drawImage(ImageReader(picture), 0, 0, *canvas._pagesize) and ()


AMENDMENT = {700: "AMENDED DIAGNOSIS:", 680: "Squamous cell carcinoma of the lung."}


def test_a_scan_is_never_skipped(read, monkeypatch):
    monkeypatch.setitem(sys.modules, "pytesseract", None)
    scan = scan_of(AMENDMENT)
    documents = {
        "with_footer.pdf": pdf([scan, {30: "Printed on Monday for the records department"}]),
        "after_ocr.pdf": pdf([scan, AMENDMENT]),
        "letterhead.pdf": pdf([scan_of({800: "Hospital"}), AMENDMENT]),
    }

    assert list(read("a.pdf", pdf({700: "Scar"}, scan), **documents)) == ["after_ocr", "letterhead"]
    assert read.failures == ["a.pdf, page 2", "with_footer.pdf, page 1"]


@pytest.mark.skipif(not shutil.which("tesseract"), reason="needs the program tesseract")
def test_a_scan_is_read_by_ocr(read):
    pytest.importorskip("pytesseract")

    text = read("a.pdf", pdf({700: "Scar"}, scan_of({**AMENDMENT, 660: "Noevidence of spread."})))[
        "a"
    ]

    assert text.split("\n") == ["Scar", *AMENDMENT.values(), "No evidence of spread."]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("r.hl7", message(f"TX|R||{TEXT}", f"ED|R||^A^HTML^Base64^{encoded(HTML)}", "CE|1^a||2^b")),
        ("r.json", json.dumps(bundle(report(presentedForm=[attachment(RTF)]), *OBSERVATIONS))),
        ("r.xml", CDA.format("<section><title>A</title><text><list>b</list></text></section>")),
        ("r.rtf", RTF),
        ("r.html", f"<ol type='A' start='2'><li>a</ol><input value=b>{HTML}"),
        ("r.txt", table(("id", "line", "text"), *NUMBERED, ("b", 1, TEXT), delimiter="|")),
        ("r.zip", zipped({"a.txt": TEXT, "b.csv.gz": gzip.compress(b"id,text\na,b", mtime=0)})),
    ],
    ids=lambda value: value if len(value) < 8 else "",
)
def test_a_damaged_file_gives_notes_or_messages(read, name, content):
    chance, whole = random.Random(0), content.encode() if isinstance(content, str) else content
    for _ in range(40):
        start, source = chance.randrange(len(whole)), chance.randrange(len(whole))
        patch = whole[source : source + chance.choice([0, 1, 4])]

        texts = read(name, whole[:start] + patch + whole[start + chance.choice([1, 3, 40]) :])

        assert texts or read.failures


@pytest.mark.parametrize(
    ("header", "history", "diagnosis"),
    [
        ("ACCESSION_NBR,PERSON_ID,EVENT_TITLE_TEXT,BLOB_CONTENTS", "Clinical Hx", "Final Dx"),
        ("specnum_formatted,medrec_num,texttype_id,text_data", "$clindx", "$final"),
        ("Accession #,Med Rec #,TextTypeDesc,ReportText", "CH", "FD"),
    ],
)
def test_the_tables_of_laboratory_systems(read, header, history, diagnosis):
    found = read("r.csv", f"{header}\nS1,77,{history},Smoker.\nS1,77,{diagnosis},Granuloma.\n")

    assert found == {"S1": "CLINICAL HISTORY:\nSmoker.\nFINAL DIAGNOSIS:\nGranuloma."}
    assert read.notes[0].metadata == {"patient_id": "77"}


@pytest.mark.parametrize("column", ["specimen", "part_description"])
def test_a_diagnosis_keeps_the_specimen_that_stands_beside_it(read, column):
    found = read("r.csv", f"id,{column},site,diagnosis\nS1,Colon,Chest Hospital,Adenoma\n")

    assert found == {"S1": "SPECIMEN:\nColon\nAdenoma"}


def test_a_text_goes_on_in_the_next_column(read):
    first = "No evidence of adeno".rjust(255, ".")

    assert read("r.csv", f"id,text,text_2\nS1,{first},carcinoma\n") == {"S1": f"{first}carcinoma"}


def test_a_row_that_was_entered_in_error_is_not_read(read):
    found = read("r.csv", "id,result_status,text\nS1,In Error,Wrong.\nS1,Final,Right.\n")

    assert (found, read.failures) == ({"S1": "Right."}, ["r.csv, row 2"])


@pytest.mark.parametrize(
    ("column", "cells", "splits"),
    [
        ("Set", ("Training", "Holdout"), ["train", "test"]),
        ("is_test", ("0", "1"), ["train", "test"]),
        ("test", ("", "Molecular test"), [None, None]),
    ],
)
def test_reports_carry_a_split_under_another_name(read, column, cells, splits):
    read("r.csv", f"id,{column},text\na,{cells[0]},x\nb,{cells[1]},x\n")

    assert [note.split for note in read.notes] == splits


def test_a_nested_patient_is_read(read):
    read("r.json", json.dumps([{"id": "a", "patient": {"mrn": 77, "name": "X"}, "text": "x"}]))

    assert read.notes[0].metadata == {"patient_id": "77"}


@pytest.mark.parametrize(("name", "id_"), [("doc1.html", "S21-12"), ("doc1.txt", "doc1")])
def test_a_documents_header_gives_its_ids(read, name, id_):
    lines = ["Outside case: S19-1", "MRN: 0077 Accession #: S21-12", *LINES]
    read(name, "<p>" + "<br>".join(lines) if name.endswith("html") else "\n".join(lines))

    assert (read.notes[0].id, read.notes[0].metadata) == (id_, {"patient_id": "0077"})


def test_a_cda_section_without_a_title_is_named_by_its_code(read):
    section = '<section><code code="22636-5"/><text>Smoker.</text></section>'

    found = read("S1.xml", f"<ClinicalDocument>{section}</ClinicalDocument>")

    assert found == {"S1": "CLINICAL HISTORY:\nSmoker."}


@pytest.mark.parametrize(
    "content",
    [
        "id,item,text\nS1,History,Smoker.\nS1,Diagnosis,Granuloma.\n",
        "id,ord,text\nS1,4,Granuloma.\nS1,2,Smoker.\nS1,3,DIAGNOSIS:\nS1,1,HISTORY:\n",
        'id,diagnosis,result\nS1,Cancer,"HISTORY:\nSmoker.\nDIAGNOSIS:\nGranuloma."\n',
    ],
)
def test_columns_with_unusual_names_are_known_by_their_values(read, content):
    assert read("r.csv", content) == {"S1": "HISTORY:\nSmoker.\nDIAGNOSIS:\nGranuloma."}


@pytest.mark.parametrize(
    ("column", "first", "later"), [("is_addendum", 0, 1), ("status", "F", "Addendum")]
)
def test_a_column_beside_the_type_marks_an_addendum(read, column, first, later):
    found = read("r.csv", f"id,type,{column},text\nS1,SP,{later},Later.\nS1,SP,{first},First.\n")

    assert found == {"S1": "First.\nADDENDUM:\nLater."}


def test_a_message_gives_its_accession_number_and_specimen_wherever_they_stand(read):
    segments = [
        r"MSH|^~\&|||||||ORU^R01",
        "OBR|1|77|88371",
        "OBX|2|TX|P||of adenoma.",
        "OBX|1|TX|P||No evidence",
        "SPM|1|^S21-1&Lab||||||71854001^Colon",
    ]

    found = read("r.hl7", "\r".join(segments))

    assert found == {"S21-1": "SPECIMEN:\nColon\nNo evidence\nof adenoma."}


def test_a_resource_that_lacks_some_of_its_results_is_refused(read):
    def report(name, *results):
        return {
            "resourceType": "DiagnosticReport",
            "identifier": [{"value": "998877"}, {"value": name}],
            "specimen": [{"display": "Colon"}],
            "contained": [{"id": "a", "valueString": "Adenoma."}],
            "result": [{"reference": each} for each in results],
        }

    found = read("r.json", json.dumps([report("S21-1", "#a"), report("S21-2", "#a", "#lost")]))

    assert (found, read.failures) == ({"S21-1": "SPECIMEN:\nColon\nAdenoma."}, ["r.json, item 2"])


@pytest.mark.parametrize("gap", ["^", "    "])
def test_a_table_with_another_delimiter_is_not_taken_for_one_note(read, gap):
    found = read("r.txt", f"id{gap}text\nS1{gap}Adenoma\nS2{gap}Granuloma\n")

    assert (found, read.failures) == ({}, ["r.txt"])
