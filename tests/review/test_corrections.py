import contextlib
import random
import sqlite3

import pytest
from hypothesis import given
from hypothesis import strategies as st
from inputs import read_corrections

from histonote.cohort import SlideRecord
from histonote.cohorts.corrections import (
    apply_corrections,
    correct,
    corrected,
    displaced,
    history,
    undo,
    upgrade_database,
)
from histonote.cohorts.corrections_db import CORRECTIONS_FILE, StaleError
from histonote.cohorts.renames import SlideFinder
from histonote.errors import InputError
from histonote.scheme import Label, load_scheme

LUNG = load_scheme()
UNKNOWN, ABSENT, PRESENT, PREDOMINANT = Label
PATTERNS = LUNG.children("luad")
SOLID_LUAD = LUNG.implied({"solid": PREDOMINANT})
LUSC = LUNG.implied({"lusc": PRESENT})


def edit(folder, slide="s1", blind=False, revision=None, **changes):
    correct(folder, slide, changes, LUNG, author="A", blind=blind, revision=revision)


def test_reading_makes_and_changes_nothing(tmp_path):
    assert read_corrections(tmp_path) == ({}, {})
    assert list(tmp_path.iterdir()) == []
    edit(tmp_path, luad=PRESENT)
    before = (tmp_path / CORRECTIONS_FILE).read_bytes()
    read_corrections(tmp_path)
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [before]


def test_the_last_edit_holds_and_the_blind_ones_are_kept_beside_it(tmp_path):
    edit(tmp_path, solid=PRESENT, acinar=ABSENT, blind=True)
    edit(tmp_path, solid=UNKNOWN)
    edit(tmp_path, "007", lusc=PRESENT)
    edit(tmp_path, "007", lusc=None)
    found = read_corrections(tmp_path)
    assert found.labels == {"s1": {"solid": UNKNOWN, "acinar": ABSENT}}
    assert found.blind == {"s1": {"solid": PRESENT, "acinar": ABSENT}}


def test_one_undo_brings_back_all_that_an_edit_displaced(tmp_path):
    edit(tmp_path, solid=PREDOMINANT, luad=PRESENT, blind=True)
    before = read_corrections(tmp_path)
    edit(tmp_path, lusc=PRESENT)
    assert read_corrections(tmp_path).labels == {"s1": {"lusc": PRESENT}}
    undo(tmp_path, "s1", author="B", blind=False, revision=2)
    assert read_corrections(tmp_path) == before
    undo(tmp_path, "s1", author="B", blind=False, revision=3)
    assert read_corrections(tmp_path).labels == {}
    assert [each.undoes for each in history(tmp_path, "s1")] == [None, None, 2, 1]
    with pytest.raises(InputError, match="no correction to undo"):
        undo(tmp_path, "s1", author="B", blind=False, revision=4)


def test_absences_that_were_confirmed_with_a_subtype_go_with_it(tmp_path):
    edit(tmp_path, **LUSC)
    edit(tmp_path, luad=PRESENT)
    assert read_corrections(tmp_path).labels == {"s1": {"luad": PRESENT}}


def test_an_edit_of_an_outdated_view_is_refused(tmp_path):
    edit(tmp_path, revision=0, luad=PRESENT)
    edit(tmp_path, "s2", revision=0, luad=PRESENT)
    with pytest.raises(StaleError):
        edit(tmp_path, revision=0, luad=ABSENT)
    assert read_corrections(tmp_path).labels["s1"] == {"luad": PRESENT}


def test_an_edit_that_contradicts_itself_is_refused(tmp_path):
    with pytest.raises(InputError, match="lusc contradicts solid"):
        edit(tmp_path, lusc=PRESENT, solid=PRESENT)


@pytest.mark.parametrize(
    ("reported", "corrections", "expected"),
    [
        (SOLID_LUAD, {"lusc": PRESENT}, LUSC),
        (LUSC, {"luad": PRESENT}, {"luad": PRESENT, "lusc": ABSENT, "benign": ABSENT}),
        (LUSC, {"solid": PREDOMINANT}, SOLID_LUAD),
        (SOLID_LUAD, {"solid": ABSENT}, SOLID_LUAD | {"solid": ABSENT}),
        (SOLID_LUAD, {"solid": PRESENT}, SOLID_LUAD | {"solid": PRESENT}),
        (SOLID_LUAD, {"luad": PRESENT}, SOLID_LUAD),
        (SOLID_LUAD, {"luad": UNKNOWN}, {}),
        (SOLID_LUAD, {"luad": ABSENT}, dict.fromkeys(("luad", *PATTERNS), ABSENT)),
        (SOLID_LUAD, {"lusc": UNKNOWN}, {"luad": PRESENT, "benign": ABSENT, "solid": PREDOMINANT}),
        (
            SOLID_LUAD,
            {"acinar": PREDOMINANT},
            SOLID_LUAD | {"acinar": PREDOMINANT, "solid": PRESENT},
        ),
        (LUSC, {"of_an_older_scheme": PRESENT}, LUSC),
    ],
)
def test_corrections_overrule_the_report(reported, corrections, expected):
    assert corrected(reported, corrections, LUNG) == expected


@given(
    st.sampled_from([{}, SOLID_LUAD, LUSC, dict.fromkeys(LUNG.labels, ABSENT)]),
    st.lists(st.tuples(st.sampled_from(list(LUNG.labels)), st.sampled_from(Label)), max_size=8),
)
def test_no_series_of_keys_contradicts_the_scheme(reported, keys):
    standing = {}
    for name, label in keys:
        standing |= displaced(standing, {name: label}, LUNG) | {name: label}
        standing = {name: label for name, label in standing.items() if label is not None}
        labels = corrected(reported, standing, LUNG)
        assert labels.get(name, UNKNOWN) is label
        assert LUNG.contradictions(labels) == []
        assert [labels.get(pattern) for pattern in PATTERNS].count(PREDOMINANT) <= 1


def test_the_same_key_twice_is_one_edit_and_a_subtype_is_never_predominant(tmp_path):
    edit(tmp_path, luad=PRESENT)
    edit(tmp_path, luad=PRESENT)
    with pytest.raises(InputError):
        edit(tmp_path, luad=PREDOMINANT)
    assert len(history(tmp_path, "s1")) == 1


def test_a_blind_label_is_not_undone_by_someone_who_has_seen_the_answer(tmp_path):
    edit(tmp_path, lusc=PRESENT, blind=True)
    undo(tmp_path, "s1", author="A", blind=False, revision=1)
    assert read_corrections(tmp_path) == ({}, {"s1": {"lusc": PRESENT}})


def review(folder, slide, **changes):
    correct(
        folder,
        slide.slide_id,
        changes,
        LUNG,
        author="A",
        finder=SlideFinder({slide.slide_id: slide}),
    )


LUAD, BENIGN = LUNG.implied({"luad": PRESENT}), LUNG.implied({"benign": PRESENT})


@pytest.mark.parametrize(
    ("seen", "changes", "amended", "sent_back", "trained_on"),
    [
        (LUAD, LUAD, LUSC, True, LUSC),
        (LUAD, LUAD, {"benign": ABSENT}, True, {"benign": ABSENT}),
        (SOLID_LUAD, SOLID_LUAD, LUAD, True, LUAD),
        (LUAD, LUAD, SOLID_LUAD, False, SOLID_LUAD),
        (LUAD, {"lusc": PRESENT}, LUSC, False, LUSC),
        (LUAD, {"lusc": PRESENT}, LUAD, False, LUSC),
        (LUAD, {"lusc": PRESENT}, BENIGN, True, {}),
        ({}, {"lusc": PRESENT}, LUAD, False, LUSC),
    ],
)
def test_an_amended_report_is_not_overruled(
    tmp_path, seen, changes, amended, sent_back, trained_on
):
    review(tmp_path, SlideRecord("s1", labels=seen), **changes)
    now = SlideRecord("s1", labels=amended, cells={"report_id": "r1"})

    applied = apply_corrections(tmp_path, [now], LUNG)
    assert (bool(applied.sent_back), applied.slides[0].labels) == (sent_back, trained_on)

    review(tmp_path, now, **changes)  # the reviewer has read the new report, and insists
    applied = apply_corrections(tmp_path, [now], LUNG)
    assert (applied.sent_back, applied.labels) == ((), {"s1": changes})


def test_an_edit_without_a_context_takes_that_of_the_last_run(tmp_path):
    (tmp_path / "a.svs").write_text("pixels")
    (tmp_path / "slides.csv").write_text("slide_id,slide,bag\ns1,a.svs,\n")
    (tmp_path / "cohort.uncorrected.csv").write_text("slide_id,luad,lusc\ns1,1,0\n")
    edit(tmp_path, luad=PRESENT)
    upgrade_database(tmp_path)
    (tmp_path / "cohort.uncorrected.csv").unlink()
    renamed = SlideRecord("b", labels=LUSC, slide=(tmp_path / "a.svs").rename(tmp_path / "b.svs"))

    applied = apply_corrections(tmp_path, [renamed], LUNG)

    assert (applied.renamed, applied.sent_back) == ({"s1": "b"}, ("b",))


@pytest.mark.parametrize("seed", range(8))
def test_no_correction_is_lost_however_slides_are_renamed_swapped_or_taken_away(tmp_path, seed):
    draw, expected = random.Random(seed), {}
    names = {content: f"s{content}" for content in range(4)}

    def slides(step):
        (folder := tmp_path / str(step)).mkdir()
        for content, name in names.items():
            (folder / name).write_text(f"pixels {content}")
        return {name: SlideRecord(name, slide=folder / name) for name in names.values()}

    for step in range(14):
        one, other = draw.sample(sorted(names), 2)
        if (action := draw.choice(["correct", "correct", "rename", "swap"])) == "rename":
            names[one] = f"new{step}"
        elif action == "swap":
            names[one], names[other] = names[other], names[one]
        today = slides(step)
        if action == "correct":
            change = {draw.choice(PATTERNS): draw.choice([ABSENT, PRESENT])}
            correct(tmp_path, names[one], change, LUNG, author="A", finder=SlideFinder(today))
            expected[one] = expected.get(one, {}) | change
        applied = apply_corrections(tmp_path, list(today.values()), LUNG)
        assert applied.labels == {names[content]: each for content, each in expected.items()}
        assert applied.orphans == ()
    assert apply_corrections(tmp_path, [], LUNG).orphans


@pytest.mark.parametrize(
    ("pragma", "cause"),
    [("user_version = 99", "format version 99"), ("application_id = 0", "another program's")],
)
def test_a_database_that_is_not_ours_is_left_alone(tmp_path, pragma, cause):
    edit(tmp_path, luad=PRESENT)
    with contextlib.closing(sqlite3.connect(tmp_path / CORRECTIONS_FILE)) as database:
        database.execute(f"PRAGMA {pragma}")
    with pytest.raises(InputError, match=cause):
        read_corrections(tmp_path)
    with pytest.raises(InputError, match=cause):
        edit(tmp_path, luad=ABSENT)


def test_a_damaged_database_is_an_error_and_not_an_empty_one(tmp_path):
    (tmp_path / CORRECTIONS_FILE).write_bytes(b"something else" * 100)
    with pytest.raises(InputError, match="is damaged"):
        read_corrections(tmp_path)
