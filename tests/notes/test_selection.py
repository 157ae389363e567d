"""The tree of sections, --keep and --drop, the formats, and a user's vocabulary."""

import itertools
import json
import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from inputs import errors

import histonote
from histonote.notes.detect import find_headings, find_sections
from histonote.notes.headings import Heading, SectionedNote
from histonote.notes.vocabulary import load_vocabulary, read_shipped

INTRO = "Seen today.\r\n\r\n"
MEDICATIONS = "## Discharge Medications\r\nAspirin.\r\n### Inhalers\r\nNone.\r\n\r\n"
SCAN = "## CT of the neck\r\nNormal <b>.\r\n\r\n"
PUZZLES = "## Puzzles\r\nChess.\r\n"
NOTE = INTRO + MEDICATIONS + SCAN + PUZZLES


@pytest.fixture
def sections(tmp_path, run):
    (tmp_path / "a.txt").write_bytes(NOTE.encode())

    def output(*options):
        result = run("sections", tmp_path / "a.txt", "--detector", "rules", *options)
        return result.stdout_bytes.decode() if result.exit_code == 0 else errors(result)[0]

    return output


def test_the_tree():
    tree = find_sections(NOTE, detector="rules")

    assert [section.text for section in tree] == [INTRO, MEDICATIONS, SCAN, PUZZLES]
    assert [part.text for part in tree[1].subsections] == ["### Inhalers\r\nNone.\r\n\r\n"]
    assert (tree[0].heading, tree[1].heading.loinc) == (None, "10183-2")


@given(st.text("ab1.#* \n"), st.sets(st.integers(0, 30)), st.randoms())
def test_sections_cover_the_note_whatever_the_headings(text, edges, random):
    edges = sorted(edge for edge in edges if edge <= len(text))
    spans = [span for span in itertools.pairwise(edges) if random.random() < 0.6]
    headings = tuple(Heading(a, b, random.choice([1, 2]), text[a:b], None) for a, b in spans)

    tree = SectionedNote("", text, headings).sections

    parts = [part for section in tree for part in (section, *section.subsections)]
    assert "".join(section.text for section in tree) == text
    assert tuple(part.heading for part in parts if part.heading) == headings
    for part in parts:
        assert text[part.start : part.end] == part.text
        assert not part.heading or part.start <= part.heading.start < part.heading.end <= part.end


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ([], NOTE),
        (["--drop", "medications", "--drop", "labs"], INTRO + SCAN + PUZZLES),
        (["--keep", "radiology"], SCAN),
        (["--keep", "Radiology, other"], INTRO + SCAN + PUZZLES),
        (["--keep", "labs"], ""),
    ],
)
def test_text(sections, options, expected):
    assert sections("--format", "text", *options) == expected


def test_offsets_are_into_the_note_in_jsonl_and_into_the_kept_text_in_a_corpus(sections):
    whole, cut = (
        json.loads(sections("--format", form, "--drop", "medications"))
        for form in ("jsonl", "corpus")
    )

    assert cut["text"] == INTRO + SCAN + PUZZLES
    for text, row in ((NOTE, whole), (cut["text"], cut)):
        found = [text[each["start"] : each["end"]] for each in row["headings"]]
        assert found == ["CT of the neck", "Puzzles"]


def test_an_unknown_category_gets_the_list(sections):
    assert re.search(r"'meds' is unknown; choose one of .*medications", sections("--drop", "meds"))


def test_the_page_links_to_each_heading_and_text_stays_text(sections):
    page = sections("--format", "html")

    marks = re.findall(r'<mark id="(.*?)" class="level-(\d)".*?>(.*?)<', page)
    assert [mark[1:] for mark in marks] == [
        ("1", "Discharge Medications"),
        ("2", "Inhalers"),
        ("1", "CT of the neck"),
        ("1", "Puzzles"),
    ]
    assert re.findall(r'href="#(.*?)"', page) == [mark[0] for mark in marks]
    body = re.search(r'<div class="text">(.*?)</div>', page, re.DOTALL)[1]
    assert re.sub("</?mark.*?>", "", body) == NOTE.replace("<b>", "&lt;b&gt;")


@pytest.mark.parametrize("detector", ["rules", "builtin"])
def test_a_vocabulary_adds_headings_categories_and_codes(tmp_path, sections, detector):
    path = tmp_path / "v.toml"
    path.write_text('[titles]\nLeisure = ["puzzle"]\n[loinc]\nLeisure = "1-8"')

    headings = find_headings("Tired\nPuzzles - chess", detector=detector, vocabulary=path)

    assert headings[-1] == Heading(6, 13, 1, "Puzzles", "Leisure", "1-8")
    assert sections("--vocabulary", path, "--keep", "leisure", "--format", "text") == PUZZLES


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("[titles", "not valid TOML"),
        ("[title]", "unknown key title"),
        ('[titles]\ndiet = "food"', "wrong form"),
        ("format_version = 2", "upgrade"),
    ],
)
def test_a_bad_vocabulary(tmp_path, sections, content, words):
    (tmp_path / "v.toml").write_text(content)

    assert words in sections("--vocabulary", tmp_path / "v.toml")


def test_every_shipped_loinc_code_has_the_right_check_digit():
    for code in read_shipped()["loinc"].values():
        digits = [int(digit) for digit in reversed(code.replace("-", ""))]
        assert (sum(digits[::2]) + sum(sum(divmod(2 * d, 10)) for d in digits[1::2])) % 10 == 0


def test_the_manual_lists_every_category_and_its_vocabulary_works(tmp_path):
    manual = (Path(__file__).parents[2] / "docs/notes.md").read_text("utf-8")
    (tmp_path / "v.toml").write_text(re.search("```toml\n(.*?)```", manual, re.DOTALL)[1])

    headings = find_headings("Ward: East\n\nDressings:\nDaily.", vocabulary=tmp_path / "v.toml")

    assert [(each.text, each.category) for each in headings] == [("Dressings", "wound_care")]
    assert [name for name in load_vocabulary().categories if f"`{name}`" not in manual] == []


@pytest.mark.parametrize(
    ("name", "start"), [("a.jsonl", '{"id": "a"'), ("a.HTML", "<!doctype"), ("a.out", "a\n  Dis")]
)
def test_the_outputs_name_gives_the_default_format(tmp_path, sections, name, start):
    sections("-o", tmp_path / name)

    assert (tmp_path / name).read_text().startswith(start)


def test_keeping_nothing_is_remarked_on(tmp_path, sections, caplog):
    notes = histonote.sections(tmp_path, keep="labs")

    assert notes.write(tmp_path / "out", "text") == 1
    assert "No section was kept" in caplog.text


def test_outputs_carry_the_patient_and_are_as_private_as_the_notes(tmp_path):
    notes = tmp_path / "notes.csv"
    notes.write_text("id,MRN,site,split,text\na,007,north,test,Plan: rest\n")
    notes.chmod(0o600)

    for form in ("jsonl", "corpus", "html"):
        histonote.sections(notes).write(tmp_path / f"out.{form}", form)
    histonote.titles(notes, tmp_path / "titles.csv")

    expected = {"patient_id": "007", "site": "north", "split": "test"}
    for form in ("jsonl", "corpus"):
        assert json.loads((tmp_path / f"out.{form}").read_text()).items() >= expected.items()
    [row] = histonote.sections(notes).to_frame().to_dict("records")
    assert row.items() >= (expected | {"heading": "Plan", "text": "Plan: rest"}).items()
    assert {path.stat().st_mode & 0o777 for path in tmp_path.iterdir()} == {0o600}
