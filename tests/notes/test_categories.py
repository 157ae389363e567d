"""Categories by likeness, kinds of note, and what --keep and --drop make of them."""

import json

import pandas
import pytest

import histonote
from histonote.notes.headings import SectionedNote
from histonote.notes.output import FORMATS
from histonote.notes.selection import select
from histonote.notes.vocabulary import load_vocabulary

X_RAY = "EXAM: Chest, two views\nCOMPARISON: None.\nFINDINGS: Lungs are clear.\nIMPRESSION: Normal."
VISIT = "HPI: Cough.\n\nPHYSICAL EXAM: Well.\n\nIMPRESSION: A cold.\n\nPLAN: Chest x-ray."


def read(text, **options):
    frame = pandas.DataFrame({"id": ["a"], "text": [text]})
    return next(histonote.sections(frame, detector="rules", **options))


def kept(text, **options):
    return "".join(section.text for section in read(text, **options).sections)


@pytest.mark.parametrize(
    ("title", "category"),
    [
        ("Present illness", "history"),
        ("Past med history", "medical_history"),
        ("GynHx", "medical_history"),
        ("Medicaitons", "medications"),
        ("Home meds prior to admission", "medications"),
        ("Drug abuse history", "social_history"),
        ("Hosp course", "hospital_course"),
        ("Issues and progress", "hospital_course"),
        ("Thyroid panel", "labs"),
        ("Cardiovascular", "physical_exam"),
        ("Current psychotropics", "medications"),
        ("Pets", "social_history"),
        ("PET", "radiology"),
        ("Med Onc", None),
        ("Med/Surg hx", "medical_history"),
        ("Hospital Medicine Progress Note", None),
        ("Your medicines", "medications"),
        ("Physical therapy", None),
        ("Medical equipment", None),
        ("Ward round", None),
        ("I/O", "vital_signs"),
        ("Blood pressure", "vital_signs"),
        ("Bloods today", "labs"),
        ("Blood transfusions", None),
        ("Prior operations", "medical_history"),
        ("Previous medications", "medications"),
        ("Diagnosts", "diagnosis"),
        ("Table", None),
        ("Labor", None),
        ("Palpitations", None),
        ("Well child check", None),
    ],
)
def test_a_title_gets_the_category_of_the_names_that_it_is_like(title, category):
    assert load_vocabulary().categorise(title)[0].category == category


def test_the_drugs_of_a_social_history_are_no_medications():
    text = "SOCIAL HISTORY:\nTobacco: never\nAlcohol: rarely\nDrugs: none\n\nPLAN:\nHome."

    assert kept(text, drop="medications") == text


def test_a_subsection_goes_by_its_own_category():
    before, meds = "OBJECTIVE:\nLungs: clear\n", "Scheduled Meds: aspirin\nPRN: senna\n"
    after = "Skin: warm\n\nPLAN:\nHome."

    assert kept(before + meds + after, drop="medications") == before + after
    assert kept(before + meds + after, keep="medications") == meds
    assert kept(before + meds + after, keep="physical_exam") == before + "Skin: warm\n\n"


def test_a_natural_part_of_a_section_is_selected_with_it_too():
    labs, scan = "# Results\n## Labs\nNormal.\n", "## CT chest\n### Impression\nA mass.\n"
    course = "# Hospital Course\n## Medication error\nNone.\n## Nutrition\nAte well."

    assert kept(labs + scan + course, keep="radiology") == scan
    assert kept(labs + scan + course, drop="results") == course
    assert kept(labs + scan + course, keep="hospital_course") == course
    assert kept(labs + scan + course, drop="medications") == labs + scan + course


@pytest.mark.parametrize(
    ("text", "kind"),
    [
        (X_RAY, "radiology"),
        ("No focal consolidation, effusion or pneumothorax.", "radiology"),
        ("FINDINGS: The colonoscope met a polyp.\n\nIMPRESSION: One polyp.", None),
        ("DIAGNOSIS: Carcinoma.\n\nGROSS DESCRIPTION: One lobe.", "pathology"),
        ("HPI: A fall.\n\nHOSPITAL COURSE: Rested.\n\nDISPOSITION: Home.", "discharge_summary"),
        ("Note type: Discharge Summary\n\n" + VISIT, "discharge_summary"),
        ("PROCEDURE: Lobectomy.\n\nANESTHESIA: General.", "operative_note"),
        ("ICU Nursing Note\nSlept.", "nursing_note"),
        ("ED Provider Note\n\n" + VISIT, "emergency_note"),
        ("Dear Dr Roe,\nI saw her today.", "letter"),
        (VISIT, "visit_note"),
        ("See pathology report for details.\n\n" + VISIT, "visit_note"),
        ("She called, and will come in for a CT.", None),
        ("CT CHEST\n\nALLERGIES: None.\n\nMEDICATIONS: Iohexol.\n\nFINDINGS: Stable.", "radiology"),
        ("US Abdomen\nNo gallstones. I have informed the patient.", "radiology"),
        ("Screening mammogram\nFamily history: none.\nRecommendation: a year.", "radiology"),
        ("[**2150-1-2**]\n CHEST (PORTABLE AP)    Clip # 1\n Reason: a new drain", "radiology"),
        ("CT chest\n\n" + VISIT, "visit_note"),
        ("CT chest reviewed with her\n\nPlan: surgery", "visit_note"),
        ("CT lung biopsy\n\nDIAGNOSIS: Carcinoma in the specimen.", "pathology"),
        ("CT chest: a nodule\n\nPlan: surgery", "visit_note"),
        ("Allergies: none\n\nPlan:\nCT chest\nBloods", "visit_note"),
        ("Lungs are clear. Heart is normal. Abdomen soft.", None),
    ],
)
def test_a_notes_kind(text, kind):
    assert read(text).kind == kind


def test_a_kind_selects_whole_notes():
    assert (kept(X_RAY, keep="radiology"), kept(VISIT, keep="radiology")) == (X_RAY, "")
    assert (kept(X_RAY, drop="visit note"), kept(VISIT, drop="visit note")) == (X_RAY, "")
    assert kept(X_RAY, keep="radiology", drop="assessment").endswith("clear.\n")


def test_converted_text_is_written_without_what_was_dropped():
    text = "Medications: aspirin\nPlan: rest"
    note = SectionedNote("a", text, read(text).headings, converted=True)

    [row] = map(json.loads, FORMATS["jsonl"]([select(note, (), ["medications"])]))

    assert row["text"] == " " * 21 + "Plan: rest"
    assert row["headings"][0]["start"] == 21


@pytest.mark.parametrize("form", FORMATS)
def test_an_earlier_output_is_replaced_and_no_other_file(tmp_path, form):
    (tmp_path / "a.txt").write_text(VISIT)
    histonote.sections(tmp_path / "a.txt").write(tmp_path / "out", form)
    assert histonote.sections(tmp_path / "a.txt", drop="plan").write(tmp_path / "out", form) == 1

    for content in ("My thesis\n  Chapter: one\n", '{"id": "b", "text": "Another note"}\n'):
        (tmp_path / "out").write_text(content)
        with pytest.raises(histonote.InputError):
            histonote.sections(tmp_path / "a.txt").write(tmp_path / "out", form)
        assert (tmp_path / "out").read_text() == content
