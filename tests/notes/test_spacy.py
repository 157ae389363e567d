import pytest

spacy = pytest.importorskip("spacy")

import histonote.notes.spacy_component  # noqa: E402, F401

NOTE = "Seen today 🙂\r\n\r\nPhysical Exam:\r\nLungs:clear.\r\n\r\nPlan: rest. "


def test_span_groups_in_a_pipeline_that_was_saved(tmp_path):
    nlp = spacy.blank("en")
    nlp.add_pipe("histonote_sections", config={"detector": "rules"})
    nlp.to_disk(tmp_path)

    doc, empty = spacy.load(tmp_path).pipe([NOTE, ""])

    assert [(span.text, span.label_) for span in doc.spans["headings"]] == [
        ("Physical Exam", "title"),
        ("Lungs", "subtitle"),
        ("Plan", "title"),
    ]
    assert [(span.label_, span.kb_id_) for span in doc.spans["sections"]] == [
        ("other", ""),
        ("physical_exam", "29545-1"),
        ("plan", "18776-5"),
    ]
    assert "".join(span.text_with_ws for span in doc.spans["sections"]) == NOTE
    assert [span.text for span in doc.spans["subsections"]] == ["Lungs:clear.\r\n\r\n"]
    assert (len(empty.spans["sections"]), len(nlp(NOTE).spans["headings"])) == (0, 3)
