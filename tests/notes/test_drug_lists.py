"""What goes with --drop medications. Here «» mark a title, ‹› a subtitle and ⟦⟧ what must go."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from histonote.notes.categories import to_headings
from histonote.notes.headings import SectionedNote, headings_of
from histonote.notes.prescriptions import read_signs
from histonote.notes.selection import select
from histonote.notes.vocabulary import load_vocabulary

DRUGS = "Ramipril 5 mg daily\n- Folic acid 1 mg PO daily\n3. metFORMIN (GLUCOPHAGE) 500 MG tablet\n"
PROSE = "She lives with her son and walks daily.\n"

BELOW_A_HEADING = {
    "a paragraph of prose": f"⟦«Medications»:\n{DRUGS}\n⟧{PROSE}",
    "a line of prose": f"⟦«Meds»: aspirin, senna\n⟧{PROSE}",
    "allergies": "⟦«DH»: nil\n⟧NKDA\n",
    "an allergy to a drug": "⟦«DH»:\nSenna 15 mg\n⟧Allergic to penicillin\n",
    "a signature": f"⟦«Medications»:\n{DRUGS}\n⟧Ann Roe, MD\n",
    "a missed heading": f"⟦«Medications»:\n{DRUGS}\n⟧Problems\nGout\nKidney stones\nBack pain\n",
    "a wrong level": f"⟦«Medications»:\n{DRUGS}⟧‹Home life›: {PROSE}",
    "prose between drugs": f"⟦«Medications»:\n{DRUGS}\n⟧{PROSE}\n⟦Senna 15 mg\n⟧",
    "the next bullet": "«Plan»:\n⟦- ‹Antibiotics›: cefazolin\n⟧- Repeat the scan\n",
    "a bullet like the heading's": "⟦- «Medications»:\n- Senna\n- Zorvo\n⟧",
    "no line breaks": f"⟦«Medications»  Senna 15 mg  Iron     ⟧{PROSE.strip()}",
    "only prose": "⟦«Medications»:\nShe cannot recall their names.\n⟧",
    "prose about drugs": f"⟦«Medications»:\n{DRUGS}\nShe stopped taking Zorvo last week.\n⟧",
    "a brand in a sentence": f"⟦«Medications»:\n{DRUGS}\nThe clinic gives her Zorvo.\n⟧",
    "a drug that is used": f"⟦«Medications»:\n{DRUGS}\nShe also uses her sister's zorvo.\n⟧",
    "a drug that one is on": "⟦«Medications»:\nSenna 15 mg\nHe has been on zorvo for years.\n⟧",
    "a long sentence about a drug": f"⟦«Meds»:\n{DRUGS}\nHe takes zorvo{' now and then' * 9}.\n⟧",
    "unknown names": f"⟦«Medications»:\n{DRUGS}\nZorvo\nQuelix Forte\n⟧",
    "a wrapped line": "⟦«Medications»:\nSenna 15 mg when\nshe has not been for two days\n⟧",
    "a drug as a heading": "⟦«Medications»:\nWarfarin\n«Digoxin»\nSenna\n⟧«Airway»\nClear.\n",
    "a group as a heading": f"⟦«Medications»:\n{DRUGS}\n«As needed»\nSenna\n⟧",
    "a field as a heading": f"⟦«Medications»:\nSenna\n  «Indication»: constipation\n{DRUGS}⟧",
    "a reason to stop": "⟦«Medications»:\nSenna 15 mg Comments:\n«Reason for Stopping»:\n⟧",
    "a field's name as a title": f"⟦«Medications»:\n{DRUGS}⟧«Instructions»: rest\n",
}
WITHOUT_A_HEADING = {
    "three prescriptions": f"«Social History»:\nLives alone.\n⟦{DRUGS}⟧{PROSE}",
    "a lead-in": f"«Plan»:\nShe went home with these medicines:\n⟦- senna 15 mg\n⟧{PROSE}",
    "a missed heading": "«Allergies»: none\n⟦Usual meds\nAspirin\nGTN spray prn\n⟧",
    "an unknown heading": f"«Diet»:\nSoft.\n\n⟦«Brought along»:\n{DRUGS}⟧",
    "changes": "«Instructions»:\nWe changed your medicines:\n⟦- STOP aspirin\n- Zorvo is new\n⟧",
    "a table": "«HPI»: a fall\n⟦| Zorvo | 5 mg |\n| Quelix | 1 mg |\n| Senna | prn |\n⟧",
    "directions": f"«HPI»: a fall\n⟦{DRUGS}  with a meal\nSig: one at night\n⟧{PROSE}",
    "groups": "«HPI»: a fall\n⟦Zorvo 5 mg\nQuelix 1 mg\nEvening\nSenna 15 mg\n⟧Home life\n",
    "a drug as a heading": "«HPI»: she takes:\n⟦Aspirin 75 mg\n«GTN spray prn»\nSenna\n⟧",
    "times as headings": "⟦Meds:\n ‹Morning›: senna\n ‹Noon›: none\n ‹Night›: aspirin\n⟧",
    "a sentence": f"«HPI»: A fall. ⟦Her medications are aspirin,\nsenna and Zorvo.⟧ {PROSE}",
    "doses without units": "«Plan»:\n⟦Home on these medicines:\n1. Senna\n2. Zorvo 150 q.d.\n⟧",
    "brands alone": "«Diet»:\nSoft.\n\n⟦«Current treatment»\nTrelegy\nAdcal D3\n⟧",
    "anticoagulation as a problem": "«Plan»:\n# ‹Anticoagulation›: discuss the risk of falls\n",
    "the steps of a plan": f"«Plan»:\n{DRUGS}",
    "allergies": f"«Allergies»:\nAllergic to these drugs:\n{DRUGS}",
    "street drugs": "«Social History»:\nSmokes. Street drugs: fentanyl, oxycodone.\n",
    "labs": "«Labs»:\nCholesterol 199 mg/dL\nDigoxin 0.9\nVancomycin 14 mcg/mL\nAlbumin 4 g/L\n",
    "weights": "«Exam»:\nBirth weight 3200 g\nLowest weight 3050 g\nWeight today 3400 g\n",
    "a narrative": "«HPI»:\nShe had aspirin 300 mg.\nHeparin was given IV.\nHe gave senna 15 mg.\n",
}


def read(marked):
    text, spans = "", []
    for piece in re.split("([«‹].*?[»›])", re.sub("[⟦⟧]", "", marked)):
        words = piece.strip("«‹»›")
        if words != piece:
            spans.append((len(text), len(text + words), 1 + (piece[0] == "‹")))
        text += words
    return SectionedNote("", text, tuple(to_headings(text, spans, load_vocabulary())))


def kept(marked, keep=(), drop=()):
    return "".join(section.text for section in select(read(marked), keep, drop).sections)


def check(marked):
    pieces = re.split("[⟦⟧]", re.sub("[«‹»›]", "", marked))
    assert kept(marked, drop=["medications"]) == "".join(pieces[::2])
    assert kept(marked, keep=["medications"]) == "".join(pieces[1::2])


@pytest.mark.parametrize("line_break", ["\n", "\r\n"])
@pytest.mark.parametrize("case", BELOW_A_HEADING)
def test_a_section_of_medications_ends_with_its_drugs(case, line_break):
    check(BELOW_A_HEADING[case].replace("\n", line_break))


@pytest.mark.parametrize("line_break", ["\n", "\r\n"])
@pytest.mark.parametrize("case", WITHOUT_A_HEADING)
def test_a_list_is_told_from_other_text_without_a_heading(case, line_break):
    check(WITHOUT_A_HEADING[case].replace("\n", line_break))


def test_the_text_after_a_list_goes_back_to_its_title():
    marked = f"«Exam»:\n‹Meds›: senna\n\n{PROSE}«Medications»: none\n\nHe has no stairs at home.\n"

    assert kept(marked, ["physical_exam"], ["medications"]) == f"Exam:\n{PROSE}"
    assert kept(marked, ["other"], ["medications"]) == "He has no stairs at home.\n"


@pytest.mark.parametrize(
    ("line", "drugs", "is_item", "is_prescription"),
    [
        ("2. Zorvo 5 mg, which she takes at night", 1, True, True),
        ("cefazolin 2 g", 1, True, True),
        ("Zorvo cream b.i.d.", 0, True, True),
        ("Increase lisinopril to 20 mg", 1, True, False),
        ("Propranolol: it made her wheeze", 1, True, False),
        ("She was given aspirin and heparin", 2, False, False),
        ("PO 500 mL", 0, False, False),
        ("", 0, False, False),
    ],
)
def test_the_signs_of_a_prescription(line, drugs, is_item, is_prescription):
    signs = read_signs(line)

    assert (signs.drugs, signs.is_item, signs.is_prescription) == (drugs, is_item, is_prescription)


PIECES = [
    "«Meds»",
    "‹Meds›",
    "«Senna»",
    "‹Reason›",
    "«Plan»",
    "meds",
    "senna",
    "5 mg",
    DRUGS,
    PROSE,
]


@given(st.lists(st.sampled_from([*PIECES, ":", "\n", " ", "  ", "- ", ", "])))
def test_no_text_or_heading_is_lost_or_cut(pieces):
    note = read("".join(pieces))

    selected = select(note, (), ["medications"])

    sections = sorted([*selected.sections, *selected.dropped], key=lambda each: each.start)
    assert "".join(each.text for each in sections) == note.text
    assert headings_of(sections) == note.headings
    assert all(found.end <= each.end for each in sections for found in headings_of([each]))
