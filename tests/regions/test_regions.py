"""`regions train` and `regions predict`, on tiles whose classes are known."""

import dataclasses
import json

import numpy as np
import pandas
import pytest
import shapely
from inputs import PINK, PURPLE, errors, load_rows, paint, write_slide
from regions.tissue import MADE, feature, write_annotations, write_map

import histonote
from histonote.errors import InputError
from histonote.io.bags import Bag, read_bag, write_bag
from histonote.regions.areas import Areas, growth_patterns
from histonote.regions.marks import Mark, marked_tiles, regions_of
from histonote.regions.model import fit, load_region_model
from histonote.regions.tiles import read_tiles
from histonote.scheme import Label, load_scheme

HALVES = ["ttttssss"] * 4
BOXES = [("tumour", 0, 0, 800, 600), ("stroma", 800, 0, 1600, 600)]


@pytest.fixture
def taught(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_map(tmp_path / "bags/a.h5", HALVES)
    write_annotations(tmp_path / "marks/a.geojson", BOXES)
    return tmp_path


def areas(path):
    return {row["class"]: (float(row["mm2"]), float(row["percent"])) for row in load_rows(path)}


def test_areas_are_counted_and_unfamiliar_tissue_is_unknown(taught, run):
    write_map(taught / "new/b.h5", ["tttsssssxx", "tttsssssxx", "tttsssssxx", "t" + " " * 9], 1)
    assert (
        "cannot be told"
        in run("regions", "train", "bags", "--annotations", "marks", "-o", "m").stdout
    )
    assert run("regions", "predict", "m", "new", "-o", "out").exit_code == 0

    assert areas(taught / "out/areas.csv") == {
        "stroma": (0.15, pytest.approx(100 * 15 / 31, abs=1e-3)),
        "tumour": (0.10, pytest.approx(100 * 10 / 31, abs=1e-3)),
        "unknown": (0.06, pytest.approx(100 * 6 / 31, abs=1e-3)),
    }
    tiles = {(row["x"], row["y"]): row["class"] for row in load_rows(taught / "out/tiles/b.csv")}
    assert (tiles["400", "0"], tiles["600", "0"], tiles["1800", "400"]) == (
        "tumour",
        "stroma",
        "unknown",
    )
    outlines = {
        each["properties"]["classification"]["name"]: shapely.geometry.shape(each["geometry"])
        for each in json.loads((taught / "out/tiles/b.geojson").read_text())["features"]
    }
    assert outlines["stroma"].equals(shapely.box(600, 0, 1600, 600))
    assert outlines["tumour"].area == 10 * 200**2


def test_accuracy_comes_only_from_other_patients(taught):
    write_map(
        taught / "bags/b.h5", ["sssstttt"] * 4, seed=1
    )  # so its marks are the wrong way round
    write_annotations(taught / "marks/b.svs.geojson", BOXES)
    result = histonote.train_regions("bags", "marks", "m")
    assert (result.accuracy.balanced, result.accuracy.tested) == (0, {"stroma": 24, "tumour": 24})

    one_patient = pandas.DataFrame({"slide_id": ["a", "b"], "MRN": ["007", "7"]})
    assert (
        histonote.train_regions("bags", "marks", "m", cohort=one_patient).accuracy.balanced is None
    )


def test_each_bad_annotation_is_named_and_the_rest_are_learned(taught, run):
    broken = feature("tumour", 0, 0, 9, 9) | {"geometry": {"type": "Polygon", "coordinates": 7}}
    bad = [(None, 0, 0, 400, 400), ("tumour", 9000, 0, 9400, 400)]
    write_annotations(
        taught / "marks/a.geojson", [*BOXES, *bad, ("Ignore*", 0, 0, 200, 200)], broken
    )
    write_annotations(taught / "marks/no-such-slide.geojson", BOXES)

    result = run("regions", "train", "bags", "--annotations", "marks", "-o", "m")

    assert (result.exit_code, len(errors(result))) == (1, 4)
    assert all(f"feature {number} " in result.stderr for number in (3, 4, 6))
    assert "stroma (12 tiles), tumour (11 tiles)" in result.stdout


def test_qupaths_lines_teach_and_its_cells_do_not_overrule_what_was_drawn(taught):
    def line(name, *points):
        return feature(name, 0, 0, 1, 1) | {
            "geometry": {"type": "LineString", "coordinates": points}
        }

    cell = feature("Positive", 10, 10, 30, 30)
    cell["properties"] |= {"objectType": "cell", "measurements": {"DAB": float("nan")}}
    drawn = [line("stroma", (810, 150), (1590, 150)), line(None, (0, 0), (900, 700))]
    write_annotations(taught / "marks/a.geojson", BOXES[:1], cell, *drawn)

    result = histonote.train_regions("bags", "marks", "m")

    assert (result.examples, result.failures) == ({"stroma": 4, "tumour": 12}, ())


def test_one_class_gives_no_model(taught):
    write_annotations(taught / "marks/a.geojson", [BOXES[0], ("Tumour", *BOXES[1][1:])])
    with pytest.raises(InputError):
        histonote.train_regions("bags", "marks", "m")
    assert not (taught / "m").exists()


def test_a_small_mark_takes_its_tile_and_wins_over_a_large_one(taught):
    shapes = [
        shapely.box(210, 10, 220, 20),
        shapely.box(0, 0, 620, 200),
        shapely.box(-9, -9, -5, -5),
    ]
    owners = marked_tiles([Mark("", shape) for shape in shapes], read_tiles(taught / "bags/a.h5"))
    assert owners.tolist() == [1, 0, 1] + [-1] * 29


def test_qupath_counts_from_the_scanned_part_both_ways(taught):
    write_map(taught / "bags/a.h5", ["  ttss"] * 2, slide_offset_level0=(400, 0))
    write_annotations(taught / "marks/a.geojson", [("=t", 0, 0, 400, 400), ("s", 400, 0, 800, 400)])
    histonote.train_regions("bags", "marks", "m")
    histonote.predict_regions("m", "bags", "out")

    first = json.loads((taught / "out/tiles/a.geojson").read_text())["features"][0]
    assert shapely.geometry.shape(first["geometry"]).bounds == (0, 0, 400, 400)
    assert load_rows(taught / "out/areas.csv")[0]["class"] == "'=t"


def test_a_grid_with_gaps_of_a_pixel_gives_one_outline(tmp_path):
    coords = np.array([(0, 0), (213, 0), (427, 0)])
    bag = Bag(np.ones((3, 2), np.float32), coords, MADE, recorded_tile_size=(213, 213))
    write_bag(tmp_path / "a.h5", bag, {})
    [(_, shape)] = regions_of(["a"], np.zeros(3, int), read_tiles(tmp_path / "a.h5"))
    assert shape.equals(shapely.box(0, 0, 640, 213))


def test_a_row_counts_for_all_the_tiles_that_it_stands_for(taught):
    whole, rows = read_bag(taught / "bags/a.h5"), np.array([0, 0, 0, 0, 1, 1, 1, 1] * 4)
    weights = np.array([16, 16], np.float32)
    few = Bag(whole.features[[0, 4]], whole.coords[[0, 4]], MADE, None, (200, 200), weights)
    few = dataclasses.replace(few, all_coords=whole.coords, all_rows=rows)
    write_bag(taught / "few.h5", few, {"slide_mpp": (0.5, 0.5)})
    histonote.train_regions("bags", "marks", "m")
    assert histonote.predict_regions("m", "few.h5", "out").slides["few"].mm2["tumour"] == 0.16


def test_other_features_and_other_peoples_files_are_refused(taught):
    histonote.train_regions("bags", "marks", "m")
    write_map(taught / "bags/b.h5", HALVES, made=MADE.model_copy(update={"encoder": "other"}))
    result = histonote.predict_regions("m", "bags", "out")
    assert (list(result.slides), [each.source for each in result.failures]) == (
        ["a"],
        ["bags/b.h5"],
    )
    (taught / "out/areas.csv").write_text("my own")
    with pytest.raises(InputError, match=r"areas\.csv"):
        histonote.predict_regions("m", "bags", "out")


@pytest.mark.usefixtures("colour_encoder")
def test_slides_are_extracted_as_the_models_were(tmp_path):
    write_slide(tmp_path / "a.tif", paint([[PINK, PINK, PINK, PURPLE]] * 2))
    histonote.extract(tmp_path / "a.tif", tmp_path / "bags")
    write_annotations(tmp_path / "a.geojson", [("s", 0, 0, 448, 448), ("t", 672, 0, 896, 448)])
    histonote.train_regions(tmp_path / "bags", tmp_path / "a.geojson", tmp_path / "m")
    result = histonote.predict_regions(tmp_path / "m", tmp_path / "a.tif", tmp_path / "out")
    assert result.slides["a"].percent == pytest.approx({"s": 75, "t": 25, "unknown": 0})
    assert [bar.get_width() for bar in result.plot().axes[0].patches] == pytest.approx([75, 25, 0])


def test_patterns_are_shares_of_the_tumour_for_slides_and_patients(taught):
    write_map(taught / "bags/a.h5", ["aaaallssnnnn"] * 3)
    edges = {
        "Acinar": (0, 800),
        "lepidic": (800, 1200),
        "Solid": (1200, 1600),
        "lung": (1600, 2400),
    }
    write_annotations(
        taught / "marks/a.geojson", [(n, x, 0, to, 600) for n, (x, to) in edges.items()]
    )
    write_map(taught / "new/TCGA-05-4244-01Z-00-DX1.h5", ["llllllaass"] * 2)
    write_map(taught / "new/TCGA-05-4244-01Z-00-DX2.h5", ["llllllllllnnnnnnnnnn"] * 2)
    histonote.train_regions("bags", "marks", "m")
    histonote.predict_regions("m", "new", "out")

    def estimates(name):
        columns = ("solid_percent", "predominant", "iaslc_grade")
        return [[row[f"estimated_{each}"] for each in columns] for row in load_rows(taught / name)]

    assert estimates("out/patterns.csv") == [["20.0", "lepidic", "3"], ["0.0", "lepidic", "1"]]
    assert estimates("out/patterns.patients.csv") == [["10.0", "lepidic", "1"]]
    assert areas(taught / "out/areas.patients.csv")["lung"] == (0.2, pytest.approx(33.333))


def test_a_measurement_gives_labels_only_for_the_taught_patterns():
    lung = load_scheme()
    found = growth_patterns(Areas({"solid": 4, "Acinar": 90, "papillary": 6, "x": 900}, None), lung)
    expected = {"solid": Label.ABSENT, "acinar": Label.PREDOMINANT, "papillary": Label.PRESENT}
    assert (found.labels(lung), found.iaslc_grade) == (expected, 2)
    assert growth_patterns(Areas({"solid": 3, "acinar": 0, "lung": 90}, None), lung) is None
    assert growth_patterns(Areas({"acinar": 70, "lepidic": 10, "unknown": 20}, None), lung)[1:] == (
        "acinar",
        None,
    )


def test_an_edge_tile_that_is_partly_glass_takes_the_class_beside_it(taught):
    histonote.train_regions("bags", "marks", "m")
    model, tiles = load_region_model(taught / "m"), read_tiles(taught / "bags/a.h5")
    glass = np.linalg.svd(model.references)[2][-1] * 2 * model.limit / model.scale
    tiles.features[[1, 10]] += glass  # in the top row, and inside
    alone, together = model.classify_alone(tiles.features), model.classify(tiles)
    assert alone.distances[[1, 10]].min() > 1
    assert together.distances[1] < together.distances[10]
    assert model.names[together.classes[1]] == "tumour"


def test_a_core_with_no_inner_tile_keeps_its_class_and_a_strange_fragment_gets_none(taught):
    histonote.train_regions("bags", "marks", "m")
    model = load_region_model(taught / "m")
    tiles = read_tiles(write_map(taught / "bags/b.h5", ["tttt tt", "tttt tt"], seed=1))
    odd = [0, 1, 2, 3, 4, 5, 10, 11]  # one side of the core, and all of the fragment
    tiles.features[odd] += np.linalg.svd(model.references)[2][-1] * 2 * model.limit / model.scale

    names = [model.names[at] for at in model.classify(tiles).classes]

    assert names == (["tumour"] * 4 + ["unknown"] * 2) * 2


def test_examples_that_are_all_alike_do_not_make_the_next_slide_unknown(taught):
    """Real features share a large mean, beside which one outline's tiles hardly differ."""
    tiles = read_tiles(taught / "bags/a.h5")
    features, is_tumour = tiles.features + 10, tiles.coords[:, 0] < 800
    model = fit([{"t": features[is_tumour], "s": features[~is_tumour]}], tiles.origin)
    away = np.linalg.svd(model.references)[2][-1] / model.scale

    called = model.classify_alone(features[0] + np.outer([1.3, 2], away)).classes

    assert [model.names[at] for at in called] == ["t", "unknown"]
