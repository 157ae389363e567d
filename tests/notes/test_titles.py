import json

import pytest
from inputs import errors, load_rows

from histonote.notes import titles as counts
from histonote.notes.detect import find_headings
from histonote.notes.titles import titles
from histonote.notes.vocabulary import load_vocabulary

NOTES = [
    "EXAM:\nLungs: clear\nSkin: warm\n\nPLAN:\nRefills: 2\n\n$x^$ CODE: none",
    "EXAM:\nLung: clear\n\nWARD ROUND: done\nRefills: 1",
    "Exam:\nLungs: wheeze",
]


@pytest.fixture
def corpus(tmp_path):
    lines = [json.dumps({"id": number, "text": text}) for number, text in enumerate(NOTES)]
    (tmp_path / "notes.jsonl").write_text("\n".join(lines))
    return tmp_path / "notes.jsonl"


def test_counts_and_tree(corpus):
    exam, lungs, refills = titles(corpus, min_count=2).candidates

    subtitles = (("Lungs", 3), ("Skin", 1))
    assert exam == counts.TitleCount("EXAM", 3, 3, 0, "physical_exam", subtitles)
    assert lungs == counts.TitleCount("Lungs", 3, 0, 3, None, ())
    assert refills == counts.TitleCount("Refills", 2, 0, 0, None, ())


def test_the_command_writes_a_curation_file_that_changes_nothing_until_edited(corpus, run):
    path = corpus.with_name("titles.csv")

    result = run("titles", corpus, "-o", path)

    assert "        3  EXAM\n        3    Lungs\n" in result.stdout
    assert path.with_suffix(".png").read_bytes().startswith(b"\x89PNG")
    assert "<li>Skin " in path.with_suffix(".html").read_text()
    for note in NOTES:
        curated = find_headings(note, detector="rules", curation=path)
        assert curated == find_headings(note, detector="rules")


EDITED = (
    "Heading;Decision;Level;Category;Remark\r\n"
    "ward round;Reject;;;a stamp\r\n"
    "refills;keep;2;;\r\n"
    "lungs;;1,0;Chest findings;\r\n"
    "Not in this corpus;reject;;;\r\n"
)


@pytest.mark.parametrize("detector", ["rules", "builtin"])
def test_detectors_follow_the_decisions(tmp_path, detector):
    (tmp_path / "t.csv").write_text(EDITED, encoding="utf-8-sig")

    headings = find_headings(NOTES[1], detector=detector, curation=tmp_path / "t.csv")

    assert [(each.text, each.level, each.category) for each in headings] == [
        ("EXAM", 1, "physical_exam"),
        ("Lung", 1, "chest_findings"),
        ("Refills", 2, "chest_findings"),
    ]


def test_counting_again_keeps_all_that_was_typed(tmp_path, corpus):
    (tmp_path / "t.csv").write_text(EDITED)

    titles(corpus, tmp_path / "t.csv")

    rows = {row["heading"]: row for row in load_rows(tmp_path / "t.csv")}
    stamp = rows["WARD ROUND"]
    assert (stamp["decision"], stamp["remark"], stamp["found_as_title"]) == (
        "Reject",
        "a stamp",
        "0",
    )
    assert (rows["Refills"]["found_as_subtitle"], rows["Not in this corpus"]["count"]) == ("2", "0")


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("heading,decision\nPlan,maybe", "row 2: its decision is unknown"),
        ("heading,level\nPlan,first", "row 2: its level is unknown"),
        ("heading,decision\n,reject", "row 2: has a decision but no heading"),
        ("heading,verdict\nPlan,reject", "has none of the columns"),
        ("slide_id,luad\na,1", "has no heading column"),
    ],
)
def test_a_file_that_cannot_be_read_back_is_left_alone(tmp_path, corpus, run, content, words):
    (tmp_path / "t.csv").write_text(content)

    [line] = errors(run("titles", corpus, "-o", tmp_path / "t.csv"))

    assert words in line
    assert (tmp_path / "t.csv").read_text() == content


def test_only_rare_candidates_are_forgotten(monkeypatch):
    monkeypatch.setattr(counts, "MAX_DISTINCT", 10)
    counter = counts.CandidateCounter()

    for number in range(100):
        counter.add_note([counts.Occurrence("Plan", 1), counts.Occurrence(f"Day {number}", 1)])

    common, *rare = counter.candidates(load_vocabulary())
    assert (common.heading, common.count, len(rare) < 10) == ("Plan", 100, True)
