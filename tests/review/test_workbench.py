"""Exploring, teaching and measuring, as the page does it."""

import io
import json
import zipfile

import pytest
from inputs import PINK, paint, read_corrections, write_cohort, write_slide
from regions.tissue import MADE, crash, feature, write_map
from review.runs import connect

import histonote
from histonote.io.bags import Bag, read_bag, write_bag
from histonote.review import pixels
from histonote.scheme import Label


@pytest.fixture
def bags(tmp_path):
    write_map(tmp_path / "bags/a.h5", ["ttttssss"] * 4, slide_sha256="a")
    write_map(tmp_path / "bags/b.h5", ["ssssssttxx"] * 3, seed=1, slide_sha256="b")
    return tmp_path / "bags"


def send(client, route, **body):
    return client.post(f"api/regions/{route}", json={"author": "Dr A", **body})


def draw(client, name, left, right, bottom=600, slide="a"):
    points = [[left, 0], [right, 0], [right, bottom], [left, bottom]]
    return send(client, "mark", name=name, strokes=[{"slide": slide, "points": points}]).json()


def taught(folder):
    client = connect(folder)
    draw(client, "tumour", 0, 800)
    draw(client, "stroma", 800, 1600)
    return client


def counts(state):
    return {each["name"]: each["tiles"] for each in state["classes"]}


def percent(client, slide):
    return client.get("api/regions/slide", params={"slide": slide}).json()["percent"]


def test_marks_on_one_slide_measure_the_others_and_the_unknown_tiles_are_offered(bags):
    client = taught(bags)
    assert percent(client, "b") == pytest.approx({"stroma": 60, "tumour": 20, "unknown": 20})
    first = client.get("api/regions/unsure").json()[0]
    assert (first["slide"], first["name"], first["x"] >= 1600) == ("b", "unknown", True)
    assert client.get("api/regions/accuracy").json()["balanced"] is None
    draw(client, "stroma", 0, 1200, slide="b")
    assert client.get("api/regions/accuracy").json()["balanced"] == 1


def test_the_newest_mark_wins_and_every_edit_can_be_undone(bags):
    client = taught(bags)
    click = [{"slide": "a", "points": [[10, 10]]}]
    steps = [
        (
            lambda: send(client, "mark", name="Stroma", strokes=click).json(),
            {"tumour": 11, "stroma": 13},
        ),
        (lambda: draw(client, None, 0, 400), {"tumour": 6, "stroma": 12}),
        (lambda: send(client, "classes", old="stroma", new=["tumour"]).json(), {"tumour": 18}),
        (lambda: send(client, "classes", old="tumour").json(), {}),
    ]
    states = [client.get("api/regions").json(), *(step() for step, _ in steps)]
    assert list(map(counts, states[1:])) == [expected for _, expected in steps]

    assert send(client, "undo", revision=1).status_code == 409
    state = states.pop()
    for before in reversed(states):
        state = send(client, "undo", revision=state["revision"]).json()
        assert counts(state) == counts(before)


def test_the_same_click_twice_is_one_edit_and_nonsense_is_refused(bags):
    client, click = connect(bags), [{"slide": "a", "points": [[10, 10]]}]
    assert [send(client, "mark", name="t", strokes=click).json()["revision"] for _ in "12"] == [
        1,
        1,
    ]
    assert send(client, "mark", name="Unknown", strokes=click).status_code == 422
    glass = [{"slide": "a", "points": [[9000, 10]]}]
    assert send(client, "mark", name="t", strokes=glass).status_code == 422


def test_marks_survive_another_encoder_with_other_tiles_and_a_new_name(bags):
    taught(bags)
    old = read_bag(bags / "a.h5")
    coarse = (old.coords % 400 == 0).all(axis=1)
    made = MADE.model_copy(update={"encoder": "other", "tile_px": 400})
    new = Bag(old.features[coarse, :9], old.coords[coarse], made, recorded_tile_size=(400, 400))
    (bags / "a.h5").unlink()
    assert connect(bags).get("api/regions").json()["orphans"] == ["a"]

    write_bag(bags / "renamed.h5", new, {"slide_mpp": (0.5, 0.5), "slide_sha256": "a"})
    assert percent(connect(bags), "renamed") == {"stroma": 50, "tumour": 50, "unknown": 0}


def test_annotations_come_from_qupath_and_go_back(bags):
    client = connect(bags)
    features = [
        feature("tumour", 0, 0, 1600, 800),
        feature("stroma", 800, 0, 1600, 400),
        feature(None, 0, 0, 400, 400),
        feature("tumour", 5000, 0, 5400, 400),
    ]
    answer = send(client, "import", file="a.svs.geojson", geojson=features).json()
    assert (answer["imported"], len(answer["problems"])) == (2, 2)
    assert counts(client.get("api/regions").json()) == {"tumour": 24, "stroma": 8}
    assert send(client, "import", file="c.geojson", geojson=features).status_code == 422

    archive = zipfile.ZipFile(io.BytesIO(client.get("export/annotations.zip").content))
    (bags / "corrections.sqlite").unlink()
    send(client, "import", file="a.geojson", geojson=json.loads(archive.read("a.geojson")))
    assert counts(client.get("api/regions").json()) == {"tumour": 24, "stroma": 8}


def test_clusters_and_similar_tiles_find_the_same_tissue_on_other_slides(bags):
    client = connect(bags)
    sheets = client.get("api/clusters?count=3").json()
    assert [(round(each["share"] * 62), each["slides"]) for each in sheets] == [
        (34, 2),
        (22, 2),
        (6, 1),
    ]
    assert client.get("api/clusters/slide?slide=b&count=3").json()["classes"][:10] == [0] * 6 + [
        1,
        1,
        2,
        2,
    ]

    found = client.get("api/similar?slide=a&x=30&y=30").json()
    assert {(each["slide"], each["x"]) for each in found["elsewhere"][:6]} == {
        ("b", 1200),
        ("b", 1400),
    }
    assert max(each["x"] for each in found["here"][:15]) < 800
    assert (found["searched"], found["slides"]) == (2, 2)


def test_an_accepted_measurement_gives_the_patterns_with_their_absences(bags):
    write_map(bags / "a.h5", ["ttttssssxx"] * 4)
    write_map(bags / "b.h5", ["ssssssstttt"] * 2, seed=1)
    client = connect(bags)
    for name, left, right in [("Solid", 0, 800), ("Acinar", 800, 1600), ("Lepidic", 1600, 2000)]:
        revision = draw(client, name, left, right)["revision"]

    def accept(marks_revision):
        return send(client, "accept?slide=b", revision=0, marks_revision=marks_revision)

    assert accept(revision - 1).status_code == 409
    answer = accept(revision).json()
    assert (answer["patterns"]["iaslc_grade"], answer["accepted"]) == (3, True)
    expected = {"acinar": Label.PREDOMINANT, "lepidic": Label.ABSENT, "solid": Label.PRESENT}
    assert read_corrections(bags) == ({"b": expected}, {})
    assert "b,63.6,0.0,36.4,acinar,3" in client.get("export/patterns.csv").text


@pytest.mark.usefixtures("colour_encoder")
def test_what_extract_wrote_opens_with_its_slides_and_their_quality(tmp_path):
    write_slide(tmp_path / "a.tif", paint([[PINK, PINK]] * 2))
    (tmp_path / "b.svs").write_bytes(b"no slide")
    histonote.extract([tmp_path / "a.tif", tmp_path / "b.svs"], tmp_path / "bags")
    client = connect(tmp_path / "bags")

    good, bad = client.get("api/gallery").json()["rows"]
    assert (good["has_pixels"], good["tissue_mm2"]) == (True, pytest.approx(0.05, abs=0.005))
    assert client.get("api/gallery?concerns=1").json()["rows"] == [bad]
    assert client.get("api/gallery/ids?concerns=1").json() == [bad["slide_id"]]
    assert client.get("api/slide/thumbnail?slide=a").content[:2] == b"\xff\xd8"


def test_a_slide_that_crashes_its_reader_costs_only_that_picture(client, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(pixels, "tile", crash)
        assert client.get("api/slide/tile?slide=disputed&z=0&x=0&y=0").status_code == 422
    assert client.get("api/slide/tile?slide=disputed&z=0&x=0&y=0").status_code == 200


def test_the_predictions_of_a_column_open_with_their_call(tmp_path):
    write_cohort(tmp_path)
    cohort = tmp_path / "cohort.csv"
    cohort.write_text(cohort.read_text().replace("luad", "EGFR"))
    histonote.train(cohort, tmp_path / "bags", tmp_path / "model", target="EGFR", epochs=1)
    histonote.predict(tmp_path / "model", tmp_path / "bags", tmp_path / "out")
    client = connect(tmp_path / "out")

    rows = client.get("api/worklist?sort=score:EGFR").json()["rows"]
    assert [row["outcome"]["call"] for row in (rows[0], rows[-1])] == ["1", "0"]
    case = client.get("api/case?slide=s01").json()
    assert case["outcome"]["scores"]["EGFR"] > 0.5
    assert not any(label["model"] for label in case["labels"])


@pytest.mark.usefixtures("colour_encoder")
def test_a_slide_that_is_renamed_in_its_folder_keeps_its_marks_and_labels(tmp_path):
    (slides := tmp_path / "slides").mkdir()
    write_slide(slides / "a.tif", paint([[PINK, PINK]] * 2))
    histonote.extract(slides, tmp_path / "slides-review/bags")
    client = connect(slides)
    draw(client, "stroma", 0, 448)
    edit = {"author": "A", "revision": 0, "changes": {"benign": 1}}
    client.post("api/case/correct?slide=a", json=edit)

    (slides / "a.tif").rename(slides / "b.tif")
    histonote.extract(slides, tmp_path / "slides-review/bags")
    client = connect(slides)

    assert client.get("api/worklist/ids?group=reviewed").json() == ["b"]
    assert counts(client.get("api/regions").json()) == {"stroma": 4}
    write_slide(slides / "b.tif", paint([[PINK, PINK]] * 3))  # scanned again
    histonote.extract(slides, tmp_path / "slides-review/bags", overwrite=True)
    assert connect(slides).get("api/regions").json()["orphans"] == ["a"]
