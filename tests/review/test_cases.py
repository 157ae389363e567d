"""The worklist, a case and its corrections, as the page receives them."""

import concurrent.futures
import csv
import io
import json

import numpy as np
import pytest
from inputs import read_corrections
from PIL import Image
from review.runs import LEFT, LUNG, ODD_ID, REPORT, RIGHT, SLIDES, connect, write_scores

from histonote.cohort import read_cohort
from histonote.cohorts.corrections import correct
from histonote.errors import Failures
from histonote.scheme import Label

BY_PRIORITY = ["disputed", "mildly-disputed", "unsure", ODD_ID, "agreed", "broken"]


def listed(client, **query):
    ids = [row["slide_id"] for row in client.get("api/worklist", params=query).json()["rows"]]
    assert client.get("api/worklist/ids", params=query).json() == ids
    return ids


def get(client, path, slide, **query):
    return client.get(f"api/{path}", params={"slide": slide, **query})


def edit(client, slide, revision=0, **changes):
    body = {"author": "Dr A", "revision": revision, "changes": changes}
    return client.post("api/case/correct", params={"slide": slide}, json=body)


def test_disagreements_come_first_then_doubts_and_failures_give_their_cause(client):
    page = client.get("api/worklist").json()
    assert [row["slide_id"] for row in page["rows"]] == BY_PRIORITY
    assert page["counts"] == {"disagree": 2, "uncertain": 1, "other": 2, "reviewed": 0, "failed": 1}
    assert page["rows"][0]["about"] == ["luad", "lusc"]
    assert page["rows"][-1]["message"] == "the file is cut short"


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ({"search": "DISPUTED north"}, ["disputed", "mildly-disputed"]),
        ({"search": "u\N{COMBINING DIAERESIS}"}, [ODD_ID]),
        ({"search": "cut short"}, ["broken"]),
        ({"search": "%"}, []),
        ({"group": "uncertain"}, ["unsure"]),
        ({"label": "lusc"}, ["mildly-disputed", ODD_ID]),
        ({"label": "solid", "sort": "slide_id", "reverse": 1}, ["disputed", "agreed"]),
        (
            {"sort": "score:luad"},
            ["agreed", "mildly-disputed", "unsure", "disputed", ODD_ID, "broken"],
        ),
    ],
)
def test_search_filter_and_sort(client, query, expected):
    assert listed(client, **query) == expected


def test_pages_cover_the_list_once(client, folder):
    write_scores(folder, {f"s{number:03}": 0.99 for number in range(120)})
    pages = [client.get(f"api/worklist?search=s&group=other&page={n}").json() for n in (0, 1, 9)]
    ids = [row["slide_id"] for page in pages for row in page["rows"]]
    assert len(set(ids)) == len(ids) == pages[0]["total"] > 120
    assert pages[-1]["page"] == 2


def test_the_slides_to_label_next_are_close_calls_that_can_be_trained_on(client, folder):
    write_scores(folder, {"unsure": 0.55, "sure": 0.99, "held-out": 0.5, "agreed": 0.5})
    (folder / "cohort.csv").write_text("slide_id,patient_id,split\nheld-out,p1,test\n")
    rows = client.get("api/worklist?group=next").json()["rows"]
    assert [row["slide_id"] for row in rows] == ["unsure", "sure"]
    assert abs(rows[0]["suggested"]["score"] - 0.5) == pytest.approx(0.05)
    edit(client, "unsure", luad=-1)
    assert listed(client, group="next") == ["sure"]


def test_a_pattern_is_disputed_only_if_its_score_is_calibrated(client, folder):
    write_scores(folder, {name: luad for name, (_, luad) in SLIDES.items()}, solid=0.01)
    assert listed(client, group="disagree") == ["disputed", "mildly-disputed", "agreed"]
    settings = json.loads((folder / "run.json").read_text()) | {"ranks_only": ["solid"]}
    (folder / "run.json").write_text(json.dumps(settings))
    assert listed(client, group="disagree") == ["disputed", "mildly-disputed"]


@pytest.mark.parametrize("changes", [{"lusc": 1}, {"luad": 1}, {"solid": 2}, {"luad": -1}])
def test_a_settled_disagreement_leaves_the_top_until_it_is_undone(client, changes):
    assert listed(client) == BY_PRIORITY
    assert edit(client, "disputed", **changes).json()["group"] == "reviewed"
    assert listed(client)[-2:] == ["disputed", "broken"]
    client.post("api/case/undo?slide=disputed", json={"author": "Dr A", "revision": 1})
    assert listed(client) == BY_PRIORITY


def test_the_worklist_follows_a_database_that_is_taken_away(client, folder):
    edit(client, "disputed", lusc=1)
    assert listed(client) != BY_PRIORITY
    (folder / "corrections.sqlite").unlink()
    assert listed(client) == BY_PRIORITY


def test_a_correction_of_something_else_leaves_the_disagreement(client):
    assert edit(client, "disputed", acinar=0).json()["group"] == "disagree"


def test_of_many_tabs_that_edit_at_once_one_wins(client, folder):
    tabs = [client, *(connect(folder) for _ in range(3))]
    assert all(listed(tab) == BY_PRIORITY for tab in tabs)
    with concurrent.futures.ThreadPoolExecutor() as pool:
        answers = list(pool.map(lambda tab: edit(tab, "agreed", solid=0), tabs))
    assert sorted(answer.status_code for answer in answers) == [200, 409, 409, 409]
    assert all(listed(tab, group="reviewed") == ["agreed"] for tab in tabs)


@pytest.mark.parametrize("changes", [{}, {"lung": 1}, {"luad": 3}, {"luad": 1, "lusc": 1}])
def test_a_senseless_edit_is_refused(client, folder, changes):
    assert edit(client, "agreed", **changes).status_code == 422
    assert read_corrections(folder).labels == {}


def test_nothing_that_a_blind_server_says_depends_on_the_model(folder):
    def everything():
        client = connect(folder, blind=True)
        assert client.post("api/blind", json={"blind": False}).status_code == 422
        queries = ["", "sort=score:luad", "group=disagree", "group=uncertain"]
        paths = ["api/session", "report.html", *(f"api/worklist?{query}" for query in queries)]
        answers = [client.get(path) for path in paths]
        for path in ("case", "case/report", "slide", "slide/heatmap"):
            answers += [get(client, path, slide, label="luad") for slide in SLIDES]
        return [(answer.status_code, answer.text) for answer in answers]

    before = everything()
    write_scores(folder, {name: 1 - luad for name, (_, luad) in SLIDES.items()}, solid=0.2)
    (folder / "tiles/disputed.csv").unlink()
    (folder / "report.html").write_text("AUC 0.1")
    assert everything() == before
    assert {status for status, _ in before} == {200, 423}


def test_a_correction_is_blind_only_if_its_case_was_never_shown(client, folder):
    get(client, "case", "disputed")
    client.post("api/blind", json={"blind": True})
    edit(client, "disputed", lusc=1)
    edit(client, "unsure", solid=2)
    assert read_corrections(folder).blind == {"unsure": {"solid": Label.PREDOMINANT}}

    (table := folder / "blind.csv").write_bytes(client.get("export/blind-labels.csv").content)
    [case] = read_cohort(table, LUNG, Failures()).slides
    assert (case.slide_id, case.patient_id) == ("unsure", "p3")
    assert case.labels == LUNG.implied({"solid": Label.PREDOMINANT})


def test_what_was_shown_in_the_worklist_or_by_another_server_is_not_blind(client, folder):
    listed(client, search="disputed")
    later = connect(folder, blind=True)
    for name in ("mildly-disputed", "unsure"):
        edit(later, name, lusc=1)
    edit(client, "unsure", revision=2, luad=1)  # with the model's answer in view
    assert read_corrections(folder).blind == {"unsure": {"lusc": Label.PRESENT}}


def test_the_blind_order_of_sequential_ids_is_a_fair_sample(folder):
    write_scores(folder, {f"S21-{number:04}": 0.5 for number in range(2000)})
    ids = connect(folder, blind=True).get("api/worklist/ids?search=S21").json()
    first = np.array([int(name[4:]) for name in ids[:100]])
    assert np.bincount(first // 500).min() >= 15
    assert np.bincount(first % 4).min() >= 15


def test_a_case_whose_report_was_amended_comes_first_and_orphans_are_named(client, folder):
    edit(client, "agreed", luad=1)
    correct(folder, "gone", {"luad": Label.PRESENT}, LUNG, author="A")
    (folder / "cohort.uncorrected.csv").write_text("slide_id,luad,lusc\nagreed,0,1\n")
    case = get(client, "case", "agreed").json()
    assert (listed(client)[0], case["group"]) == ("agreed", "amended")
    assert [label["value"] for label in case["labels"][:2]] == [0, 1]
    assert client.get("api/session").json()["run"]["orphans"] == ["gone"]


def test_the_export_tells_who_did_what_and_holds_no_formula(client, folder):
    correct(folder, ODD_ID, {"luad": Label.PRESENT}, LUNG, author="=1+1")
    edit(client, ODD_ID, revision=1, lusc=1)
    rows = csv.DictReader(io.StringIO(client.get("export/corrections.csv").text))
    assert [
        [row[name] for name in ("slide_id", "label", "value", "author", "stands")] for row in rows
    ] == [
        [f"'{ODD_ID}", "luad", "present", "'=1+1", "0"],
        [f"'{ODD_ID}", "luad", "withdrawn", "Dr A", "0"],
        [f"'{ODD_ID}", "lusc", "present", "Dr A", "1"],
    ]


def test_a_report_comes_unchanged_and_follows_a_new_run(client, folder):
    report = get(client, "case/report", "agreed").json()
    assert report["text"] == REPORT
    assert [REPORT[each["start"] : each["end"]] for each in report["evidence"]] == [
        "Solid",
        "adenocarcinoma",
    ]
    assert get(client, "case/report", ODD_ID).json()["text"].endswith("\ud83d")
    assert get(client, "case/report", "unsure").json() is None
    (folder / "sections.jsonl").write_text('{"id": "luad", "text": "New.", "headings": []}\n')
    assert get(client, "case/report", "agreed").json()["text"] == "New."


@pytest.mark.parametrize("damage", ["missing", "garbled"])
@pytest.mark.parametrize(
    "name",
    [
        "slides.csv",
        "cohort.csv",
        "cohort.uncorrected.csv",
        "predictions.csv",
        "sections.jsonl",
        "labels.evidence.jsonl",
        "disputed.tif",
        "disputed.h5",
        "tiles/disputed.csv",
    ],
)
def test_a_case_can_be_corrected_whatever_file_is_lost(folder, name, damage):
    (folder / name).unlink()
    if damage == "garbled":
        (folder / name).write_bytes(b'\x00\xff{"id": "luad", \n' * 9)
    client = connect(folder)
    assert "disputed" in listed(client)
    assert get(client, "slide", "disputed").status_code == 200
    for path in ("case/report", "slide/heatmap"):
        answer = get(client, path, "disputed", label="luad")
        assert answer.status_code == 200 or name in answer.json()["detail"]
    assert edit(client, "disputed", lusc=1).status_code == 200
    problems = client.get("api/session").json()["run"]["problems"]
    assert bool(problems) == (damage == "garbled" and name.endswith(".csv") and "/" not in name)


@pytest.mark.parametrize(
    ("z", "x", "y", "size", "edge"),
    [(0, 0, 0, (375, 175), 150), (1, 0, 0, (512, 350), 300), (2, 1, 1, (512, 188), 88)],
)
def test_tiles_show_their_part_of_the_slide(client, z, x, y, size, edge):
    tile = Image.open(io.BytesIO(get(client, "slide/tile", "disputed", z=z, x=x, y=y).content))
    assert tile.size == size
    assert np.allclose(tile.getpixel((edge - 6, 9)), LEFT, atol=12)
    assert np.allclose(tile.getpixel((edge + 6, 9)), RIGHT, atol=12)


@pytest.mark.parametrize(("z", "x", "y"), [(3, 0, 0), (2, 3, 0), (0, 0, -1)])
def test_there_is_no_tile_outside_the_slide(client, z, x, y):
    assert get(client, "slide/tile", "disputed", z=z, x=x, y=y).status_code == 404


def test_the_scale_is_the_one_that_the_features_were_made_at(client):
    assert get(client, "slide", "disputed").json()["mpp"] == 0.5  # the file says 0.25
    heat = get(client, "slide/heatmap", "disputed", label="luad").json()
    best = heat["top"][0]
    assert (heat["x"][best], heat["y"][best], heat["size"]) == (0, 400, [200, 200])
    outline = get(client, "slide", "unsure").json()
    assert (outline["has_pixels"], outline["width"], outline["height"]) == (False, 1400, 600)
