"""Expected headings are marked in the notes: «title» and ‹subtitle›."""

import itertools
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from histonote import find_headings
from histonote.notes.patterns import PATTERNS, normalise
from histonote.notes.rules import find_candidates
from histonote.notes.vocabulary import load_vocabulary

BY_PATTERN = {
    "markdown": "# «Visit»\n## ‹Left knee›\nSore.\n#20 tablets given.\n# «Next steps»\nRest.",
    "underlined": "«Travel»\n======\nNone.\n\n‹Abroad›\n------\nNo.\n\n«Pets»\n====\nA cat.",
    "wrapped in markup": "**«Plan»:** walk.\n**Stop now.**\n\n[«DIET»]\nSoft.\n\n== «Labs» ==\n",
    "broken over two lines": "«History of Present\nIllness»:\nA fall.",
    "colon, set apart": "«Wound care»: daily.\n\n«Sleep»: poor.\n\n«Return to work»:\nMonday.",
    "colon, starting a line": "«Exam»:\n‹Knee›: swollen.\n‹Skin›: warm.\n\n«Plan»: ice.",
    "colon, within a line": "«EXAM»: ‹Neck›: supple.  ‹Left ear›: red. «PLAN»: drops.",
    "dash": "«Impression» - sprain\n«Plan» - rest\nAnkle - bruised",
    "numbered": "1. «History»\nA fall.\n\n2. «Exam»\n2.1 ‹Wrist›\nSore.\n\n3. «Plan»\n1. Splint",
    "capitals": "«ALLERGIES»\nNONE KNOWN\n\n«WOUND CARE»\nKEEP IT DRY.\nChange it daily.",
    "alone on a line": "«Clinic Note»\n\n«Social History»\nLives alone\n\n«Plan»\nReview soon",
    "between gaps": "«CHIEF COMPLAINT»  A fall.  «SOCIAL HISTORY» Lives alone. EKG was normal.",
}
LAYOUTS = [
    "1.«HISTORY»:\nA fall.\n\n2.«PLAN»:\nRest.",
    "«Allergies»\t:\tnone\n\n«PLAN»____\nRest.",
    "«S»: pain\n«O»: well\n«A/P»: rest",
    "«PLAN»:\nAdmit.\n# ‹Sepsis›\n- fluids\n# ‹Gout›\n- rest",
    "«MEDICATIONS»:\nAspirin\nRamipril\n----------\n«PLAN»:\nRest.",
    "«Exam»:\n‹Lungs›:clear.‹Heart›:regular.",
    "«PHYSICAL EXAM»:\n\n‹VITALS›: stable.\n\n‹TONGUE›: dry.\n\n‹LUNGS›: clear.\n\n«PLAN»: fluids.",
    "«PLAN»\n\n1. ‹Gout›.\n- ‹Medical Treatment›: colchicine.\n\n«INSTRUCTIONS»\n\nCall us.",
    "Cough for a week\n\n«PMH» Asthma\n«DH» Inhaler\n\n«Plan»: rest",
    "«Diagnosis»:\n‹Procedure›: wedge\n‹Distance to the nearest margin›: 4 mm\n«Comment»:\nNone.",
    "«Allergies»:\n«Medications»:\n«Plan»:",
    "«HISTORY»: fell twice and denies pain «MEDICATIONS»: none",
    "«chief complaint»: cough\n\n«plan»: rest",
    "«Findings» : none\fIt is clear.\f«Impression»：normal",
    "🩺 «Assessment»:\nBetter 🙂\n\n«Plan»:\nHome.",
    "«S»: tired\n«O»: pale\n«A»: anaemia\n«P»: iron",
    "# «Discharge Summary»\n## «History»\nA fall.\n## «Exam»\n### ‹Hip›\nSore.",
]
SCANS = [
    "«Clinical History». A mass. «Gross Description». One lobe. It is firm.",
    "«DIAGNOSIS»: PART 1: LUNG, LEFT, WEDGE BIOPSY: CARCINOMA. SEE. COMMENT. «SYNOPTIC REPORT». "
    "‹PROCEDURE›: WEDGE. ‹TUMOR SIZE›: 2 CM. ‹MARGINS›: - ‹BRONCHIAL›: CLEAR. ‹pTNM STAGE›: pT1.",
    "«Macroscopic Descriptlon»: The specimen. is one lobe. ‹Block summary›: A1-3: tumor. B2: node. "
    "«Final Diagnosls». Right upper lobe: Carcinoma. Number involved: 0. Signed by: X.",
    "«Clinical History»: ‹Preoperative diagnosis›: mass. «Microscopy». Glands are seen.",
]
LOOKALIKES = [
    "tablet(s)*refills: 2",
    "Disp:*14 Tablet(s)* Refills:*1*",
    "Aspirin 75 mg Sig: one daily",
    "Seen at 09:45 by the nurse",
    "AT 11:20 SHE LEFT",
    "Titre 1:160",
    "Mixed 2 : 1 with saline",
    "https://example.org/leaflet",
    "D:\\letters\\copy.txt",
    "The results were as follows:",
    "Ferritin: 40",
    "P: regular",
    "Date of Birth: unknown",
    "B. Lung, left lower lobe, wedge:",
    "Lymph node, station seven, biopsy: benign",
    "Dear Dr. Placeholder:",
    "Height\t170 cm\tStatus: final",
]


def plain(marked):
    return re.sub("[«»‹›]", "", marked)


def mark(note):
    for heading in reversed(find_headings(note, detector="rules")):
        left, right = "«»" if heading.level == 1 else "‹›"
        note = f"{note[: heading.start]}{left}{heading.text}{right}{note[heading.end :]}"
    return note


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("marked", [*BY_PATTERN.values(), *LAYOUTS])
def test_layout(marked, line_end):
    marked = marked.replace("\n", line_end)

    assert mark(plain(marked)) == marked


@pytest.mark.parametrize("marked", SCANS)
def test_a_report_whose_line_breaks_became_full_stops(marked):
    assert mark(plain(marked)) == marked


def test_an_operation_on_one_line_is_not_taken_for_a_scanned_report():
    marked = "«ANESTHESIA»: local.  «FROZEN SECTION»: carcinoma.  «CLOSURE»: nylon."

    assert mark(plain(marked)) == marked


@pytest.mark.parametrize("name", PATTERNS)
def test_each_pattern_finds_something_that_no_earlier_one_does(name):
    assert name in {
        each.pattern
        for each in find_candidates(normalise(plain(BY_PATTERN[name])), load_vocabulary())
    }


@pytest.mark.parametrize("gap", ["\n", "\n\n", " "])
@pytest.mark.parametrize("line", LOOKALIKES)
def test_what_only_looks_like_a_title(line, gap):
    marked = f"«Plan»:\nRest.{gap}{line}\nThen home."

    assert mark(plain(marked)) == marked


def test_a_subtitle_without_a_category_has_its_titles():
    headings = find_headings(
        "Discharge Meds: none\n\nExam:\nLungs: clear\n\nPuzzles: chess", detector="rules"
    )

    assert [each.category for each in headings] == [
        "medications",
        "physical_exam",
        "physical_exam",
        None,
    ]


PIECES = [
    "Plan",
    "EXAM",
    "Lungs",
    "of",
    "İ",
    "e\u0301",
    "😀",
    "\ud800",
    "\ufeff",
    "1.",
    "2.1",
    "**",
]
PIECES += [
    ":",
    ": ",
    ". ",
    " - ",
    " ",
    "\t",
    "\n",
    "\n\n",
    "\r\n",
    "\f",
    "# ",
    "----",
    "(",
    ")",
    "_",
]


@settings(max_examples=400)
@given(st.lists(st.sampled_from(PIECES) | st.characters(), max_size=40).map("".join))
def test_offsets_slice_out_each_headings_text(note):
    headings = find_headings(note, detector="rules")

    for each in headings:
        assert note[each.start : each.end] == each.text == each.text.strip() != ""
        assert ":" not in each.text
    assert all(a.end <= b.start for a, b in itertools.pairwise(headings))
    assert [each.level for each in headings[:1]] in ([], [1])
