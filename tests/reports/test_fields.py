import re
from pathlib import Path

import pytest

from histonote import label_text
from histonote.reports.grading import iaslc_grade

_, *PARTS = re.split(
    r"(?m)^\[\[(.+)\]\]$", Path(__file__).with_name("fields.txt").read_text("utf-8")
)
EXAMPLES = dict(zip(PARTS[::2], PARTS[1::2], strict=True))


@pytest.mark.parametrize("kind", EXAMPLES)
def test_the_fields_of_made_up_reports(kind):
    wrong = []
    for case in EXAMPLES[kind].split("\n== ")[1:]:
        head, _, text = case.partition("\n")
        text = text.replace("~", "Lung, biopsy: Adenocarcinoma.").replace("→", "\t")
        fields = label_text(text, detector="rules").fields
        for name, expected in (each.split("=") for each in head.split()):
            if (found := str(fields[name].value) if name in fields else "-") != expected:
                wrong.append(f"{name} is {found}, not {expected}: {text!r}")
    assert not wrong, "\n".join(wrong)


@pytest.mark.parametrize(
    ("percentages", "grade"),
    [
        ({"lepidic": 81, "solid": 19}, 1),
        ({"lepidic": 80, "solid": 10, "complex_glandular": 5, "micropapillary": 5}, 3),
        ({"lepidic": 40, "acinar": 30, "papillary": 30}, 1),
        ({"lepidic": 45, "papillary": 55}, 2),
        ({"lepidic": 50, "acinar": 50}, None),
        ({"acinar": 85}, 2),
        ({"acinar": 80}, None),
        ({"lepidic": 45, "acinar": 40}, None),
        ({"solid": 25}, 3),
        ({}, None),
    ],
)
def test_the_iaslc_grade(percentages, grade):
    assert iaslc_grade(percentages) == grade


def test_each_field_points_at_its_words():
    text = (
        "🫁 LUNG, LEFT: Squamous carcinoma, 3.1 x 2 cm.\r\nNo vascular invasion. Margins: clear.\n"
        "pT2a pN1. Page 2 of 2\nPD-L1 TPS 40%."
    )
    assert {
        name: text[each.start : each.end] for name, each in label_text(text).fields.items()
    } == {
        "organ": "LUNG",
        "laterality": "LEFT",
        "icd_o_3": "Squamous",
        "size_mm": "3.1 x 2 cm",
        "pt": "pT2a",
        "pn": "pT2a pN1",
        "margins": "Margins: clear",
        "lymphovascular_invasion": "No vascular invasion",
        "pd_l1_percent": "PD-L1 TPS 40%",
    }


def test_a_scheme_adds_a_field_without_code(tmp_path):
    (tmp_path / "colon.toml").write_text(
        """name = "colon"
        labels.cancer = {}
        terms.organ = ["colon"]
        terms.findings = [{ role = "tumour", present = ["cancer"], words = ["adenocarcinoma"] }]
        fields.braf = { kind = "marker", subjects = ["braf"] }
        fields.budding = { kind = "presence", words = ["budding"] }
        """
    )
    text = "Colon: adenocarcinoma, pT3, without budding. BRAF V600E detected."
    reading = label_text(text, scheme=tmp_path / "colon.toml")
    values = {name: each.value for name, each in reading.fields.items()}
    assert values == {"organ": "colorectum", "pt": "T3", "braf": 1, "budding": 0}
    assert label_text("Lung: adenocarcinoma", scheme=tmp_path / "colon.toml").other_organ


@pytest.mark.parametrize(
    ("key", "blocks"),
    [
        ("A1-3 mass; A4 lung away from the tumour", {"A1": 1, "A2": 1, "A3": 1, "A4": 0}),
        ("Tumor (A1, A2), non-neoplastic lung (A3).", {"A1": 1, "A2": 1, "A3": 0}),
        ("The nodule is submitted in A1 to A2. Normal lung in A3.", {"A1": 1, "A2": 1, "A3": 0}),
        (
            "1A-1B: tumour to margin\n1C: hilar node\n1D: staple margin",
            {"1A": 1, "1B": 1, "1C": None, "1D": 0},
        ),
        ("A1: lung adjacent to tumor\nA2: frozen section residue", {"A1": None, "A2": None}),
    ],
)
def test_a_block_key(key, blocks):
    reading = label_text(f"DIAGNOSIS: Lung: adenocarcinoma.\nGROSS DESCRIPTION:\n{key}")
    assert {each.block: each.tumour for each in reading.blocks} == blocks
