import itertools
import json
from pathlib import Path

import pytest
from hypothesis import given, reject, settings
from hypothesis import strategies as st

from histonote import InputError, label_text
from histonote.notes.headings import Heading
from histonote.reports.lexicon import lexicon_for
from histonote.reports.reading import read_report
from histonote.scheme import Label, Scheme, load_scheme

LUNG = load_scheme()


def cells(reading, scheme=LUNG):
    labels = reading.labels
    return "".join(str(labels[name].value) if name in labels else "?" for name in scheme.labels)


def snippets():
    kinds = {}
    for line in Path(__file__).with_name("snippets.txt").read_text("utf-8").splitlines():
        if line.startswith("["):
            cases = kinds[line.strip("[]")] = {}
        elif line and not line.startswith("#"):
            cases[line[9:].replace("\\n", "\n")] = line[:8]
    return kinds


SNIPPETS = snippets()
TEXTS = [text for cases in SNIPPETS.values() for text in cases]


@pytest.mark.parametrize("kind", SNIPPETS)
@pytest.mark.parametrize("detector", ["builtin", "rules"])
def test_snippets(kind, detector):
    expected = SNIPPETS[kind]
    read = {text: cells(label_text(text, detector=detector)) for text in expected}
    assert {text: answer.replace("2", "1") for text, answer in read.items()} == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("acinar predominant, with solid areas", "1002???1"),
        ("lepidic, acinar predominant", "10021???"),
        ("acinar, predominantly solid", "1001???2"),
        ("predominantly acinar and focal solid", "1002???1"),
        ("acinar and papillary predominant", "1002??2?"),
        ("with solid areas. Dominant pattern: papillary", "100???21"),
        ("solid 30%, acinar 45%, lepidic 25%", "10021001"),
        ("solid 50%, acinar 50%", "10010001"),
        ("solid 40%", "100????1"),
        ("mucinous 70%, acinar 30%", "10010000"),
        ("solid type", "100????2"),
        ("with solid features", "100????1"),
        ("solid and acinar types", "1001???1"),
        ("acinar, not predominantly solid", "1001????"),
        ("acinar predominant.\nADDENDUM: The predominant pattern is solid.", "1001???2"),
        ("acinar. No other growth pattern is seen.", "10010000"),
        ("\n[x] Acinar\n[ ] Solid\n[x] Lepidic", "10011??0"),
    ],
)
def test_predominance_and_what_is_left_over(text, expected):
    assert cells(label_text(f"Adenocarcinoma, {text}")) == expected


@pytest.mark.parametrize(
    ("text", "ours", "paper"),
    [
        ("Adenocarcinoma, 75% acinic, 25% solid", "10020001", "1002???1"),
        ("Adenocarcinoma, solid and lepidic", "100?1??1", "100?2??2"),
        ("Adenocarcinoma (solid, mucinous and lepidic)", "100?1??1", "100?1??1"),
    ],
)
def test_the_papers_rules(text, ours, paper):
    assert cells(label_text(text)) == ours
    assert cells(read_report(text, (), LUNG, paper_rules=True)) == paper


def test_evidence_gives_span_section_cue_and_rule():
    text = "HISTORY: 🫁 ?SCC.\r\nDIAGNOSIS: Adeno-\r\ncarcinoma, negative  for solid growth."
    evidence = [
        (text[each.start : each.end], each.label, each.value, each.section, each.cue, each.rule)
        for each in label_text(text).evidence
    ]
    assert evidence == [
        ("SCC", "lusc", Label.UNKNOWN, "history", "?", "hedged"),
        ("Adeno-\r\ncarcinoma", "luad", Label.PRESENT, "diagnosis", "", "stated"),
        ("Adeno-\r\ncarcinoma", "lusc", Label.ABSENT, "diagnosis", "", "implied"),
        ("Adeno-\r\ncarcinoma", "benign", Label.ABSENT, "diagnosis", "", "implied"),
        ("solid", "solid", Label.ABSENT, "diagnosis", "negative for", "negated"),
    ]
    assert [each.counted for each in label_text(text).evidence] == [False, True, True, True, True]


@pytest.mark.parametrize(
    ("text", "expected", "contradiction"),
    [
        (
            "DIAGNOSIS: Acinar adenocarcinoma.\nHistologic type: squamous cell carcinoma",
            "??0?????",
            "both luad and lusc are stated",
        ),
        (
            "Adenocarcinoma, acinar and solid. Solid pattern: absent.",
            "1001????",
            "solid is both stated and denied",
        ),
        (
            "MICROSCOPY: Squamous cell carcinoma.\nDIAGNOSIS: Hamartoma.",
            "0??00000",
            "both lusc and benign are stated",
        ),
    ],
)
def test_a_contradiction_is_unknown_and_listed(text, expected, contradiction):
    reading = label_text(text)
    assert (cells(reading), reading.contradictions) == (expected, (contradiction,))


def test_tumours_in_two_specimens_are_no_contradiction():
    reading = label_text("A. Lung, wedge: Adenocarcinoma.\nB. Lung, wedge: Squamous carcinoma.")
    assert (cells(reading), reading.contradictions) == ("??0?????", ())
    assert [cells(each) for each in reading.specimens] == ["100?????", "01000000"]


def test_a_heading_that_only_the_detector_knows_is_used():
    text = "Anamnesis\nAdenocarcinoma.\nDIAGNOSIS: Pending."
    history = Heading(0, 9, 1, "Anamnesis", "history", None)
    assert cells(read_report(text, [history], LUNG)) == "????????"
    assert cells(read_report(text, (), LUNG)) == "100?????"


def test_a_printed_list_of_types_is_no_diagnosis():
    menu = "1. Adenocarcinoma 2. Squamous carcinoma 3. Carcinoid 4. Adenosquamous carcinoma"
    assert (
        cells(label_text(f"Squamous cell carcinoma. {'Margins clear. ' * 5}{menu}")) == "01000000"
    )


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Left breast, lumpectomy: invasive ductal carcinoma. No lobular carcinoma.", "100000"),
        ("Invasive lobular carcinoma, classic 80%, solid 20%; DCIS is present.", "010201"),
        ("HISTORY: lobular carcinoma.\nDIAGNOSIS: Breast, core: fibroadenoma.", "001000"),
        ("Breast, core: lobular carcinoma in situ.", "??0???"),
        ("Breast: metastatic ovarian carcinoma.", "000000"),
    ],
)
def test_another_organ_needs_no_code(text, expected):
    breast = load_scheme("breast")
    assert cells(label_text(text, scheme="breast"), breast) == expected


def test_a_scheme_without_terms_is_refused():
    with pytest.raises(InputError, match="no terms"):
        read_report("Adenocarcinoma", (), Scheme.model_validate(LUNG.model_dump()))


WORDS = sorted({word for text in TEXTS for word in text.split()} | lexicon_for(LUNG.terms).known)
MARKS = st.sampled_from(["\n", ".", ":", ",", "(", ")", "[ ]", "[x]", "%", "-", "?", "Page 2\n"])
PIECES = st.sampled_from(TEXTS) | st.sampled_from(WORDS) | MARKS | st.text(max_size=4)


@settings(max_examples=200)
@given(st.lists(PIECES, max_size=12).map(" ".join))
def test_labels_follow_the_scheme_and_rest_on_evidence(text):
    try:
        reading = label_text(text)
    except InputError:
        reject()  # the random letters are not English
    assert all(text[each.start : each.end].strip() for each in reading.fields.values())
    assert not LUNG.contradictions(reading.labels)
    counted = {(each.label, each.value) for each in reading.evidence if each.counted}
    assert counted.issuperset(reading.labels.items())
    spans = sorted({(each.start, each.end) for each in reading.evidence})
    assert all(text[start:end].strip() == text[start:end] != "" for start, end in spans)
    assert all(first[1] <= second[0] for first, second in itertools.pairwise(spans))


def test_what_follows_is_credited_to_the_diagnosis():
    evidence = label_text("Adenocarcinoma, acinar and solid").evidence
    assert [(each.label, each.start) for each in evidence if each.rule == "implied"] == [
        ("lusc", 0),
        ("benign", 0),
    ]


def test_the_manuals_scheme_works(tmp_path):
    manual = (Path(__file__).parents[2] / "docs" / "schemes.md").read_text("utf-8")
    (tmp_path / "kidney.toml").write_text(manual.split("```")[1].removeprefix("toml"))
    kidney = load_scheme(tmp_path / "kidney.toml")
    text = "Kidney: clear cell renal cell carcinoma, without sarcomatoid features."
    assert cells(label_text(text, scheme=tmp_path / "kidney.toml"), kidney) == "1000"


def test_the_public_snippets(real_data):
    lines = (real_data / "troubles" / "reports.jsonl").read_text("utf-8").splitlines()
    for row in map(json.loads, lines):
        known = {name: label.target for name, label in label_text(row["text"]).labels.items()}
        assert {name: known.get(name) for name in row["labels"]} == row["labels"], row["id"]
