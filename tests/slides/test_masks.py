import dataclasses
import gzip
import json

import numpy as np
import pytest
import tifffile
from inputs import write_slide
from PIL import Image
from slide_inputs import cells, encode, on_glass, section

from histonote.errors import InputError
from histonote.slides import reader
from histonote.slides.annotations import parse_annotations, read_annotations
from histonote.slides.formats.source import Box
from histonote.slides.masks import find_masks

CHOSEN = np.array([[0, 1, 0], [0, 0, 1]], np.uint8).repeat(16, axis=0).repeat(16, axis=1)


@pytest.fixture
def slide(tmp_path):
    """Three tiles by two. The last column is grey, so that only a mask chooses it."""
    pixels = section(672, 448)
    pixels[:, 448:] = pixels[:, 448:, 1:2]
    return write_slide(tmp_path / "a.tif", pixels)


@pytest.fixture
def scanned_part(monkeypatch):
    """As a MIRAX file records it."""
    open_source, bounds = reader.open_source, Box(224, 224, 448, 224)
    monkeypatch.setattr(
        reader, "open_source", lambda *a: dataclasses.replace(open_source(*a), bounds=bounds)
    )


def ring(column, row, columns=1, rows=1):
    corners = [(0, 0), (columns, 0), (columns, rows), (0, rows), (0, 0)]
    return [[(column + x) * 224, (row + y) * 224] for x, y in corners]


def feature(*rings, **properties):
    geometry = {"type": "Polygon", "coordinates": rings}
    return {"type": "Feature", "geometry": geometry, "properties": properties}


def outlined(slide, geojson, encoding="utf-8"):
    (mask := slide.with_suffix(".geojson")).write_text(json.dumps(geojson), encoding)
    return cells(encode(slide, mask=mask))


@pytest.mark.parametrize(
    ("name", "pixels"),
    [
        ("labels.png", CHOSEN),
        ("bits.tif", CHOSEN > 0),
        ("deep.png", CHOSEN.astype("u2") * 256),
        ("lossy.jpg", CHOSEN * 255),
        ("blue.png", CHOSEN[..., None] * np.uint8([0, 0, 200])),
        ("alpha.png", np.dstack([np.full((32, 48, 3), 255, "u1"), CHOSEN * 255])),
        ("on_white.png", np.uint8([(255, 255, 255), (200, 0, 0)])[CHOSEN]),
        ("on_white.tif", np.uint8([(255, 255, 255), (200, 0, 0)])[CHOSEN]),
        ("white_on_black.png", np.dstack([CHOSEN * 255] * 3)),
        ("grey_alpha.png", np.dstack([np.full((32, 48), 255, "u1"), CHOSEN * 255])),
        ("black_paint.png", np.dstack([np.zeros((32, 48, 3), "u1"), CHOSEN * 255])),
        ("on_white.jpg", np.uint8([(255, 255, 255), (200, 0, 0)])[CHOSEN]),
        ("grey_on_white.png", np.uint8([255, 2])[CHOSEN]),
        ("probabilities.tif", np.float32([0.02, 0.95])[CHOSEN]),
        ("coarse.png", CHOSEN[::16, ::16]),
    ],
)
def test_a_mask_image_replaces_tissue_finding(slide, name, pixels):
    Image.fromarray(pixels).save(slide.with_name(name))

    encoded = encode(slide, mask=slide.with_name(name))

    assert (cells(encoded), encoded.details["tissue_source"]) == ({(1, 0), (2, 1)}, "user")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_outlines_with_holes_and_parts_to_ignore(slide, encoding):
    features = [
        feature(ring(0, 1), classification={"name": "Ignore*"}),
        feature(ring(1, 0)),
        feature(ring(-1, -1, 9, 9), ring(1, 0, 2, 1)),
        {"type": "Feature", "geometry": {"type": "Point", "coordinates": [500, 100]}},
        {"type": "Feature", "geometry": None, "properties": None},
    ]

    found = outlined(slide, {"type": "FeatureCollection", "features": features}, encoding)

    assert found == {(0, 0), (1, 0), (1, 1), (2, 1)}


def test_a_bare_geometry(slide):
    geometry = {"type": "MultiPolygon", "coordinates": [[ring(0, 0)], [ring(2, 1)], [ring(7, 7)]]}

    assert outlined(slide, geometry) == {(0, 0), (2, 1)}


@pytest.mark.usefixtures("scanned_part")
def test_qupath_counts_from_the_scanned_part(slide):
    Image.fromarray(CHOSEN[:16, :32]).save(picture := slide.with_suffix(".png"))

    assert outlined(slide, [feature(ring(0, 0), objectType="annotation")]) == {(1, 1)}
    assert outlined(slide, [feature(ring(0, 0), tissue_id=0)]) == {(0, 0)}
    assert cells(encode(slide, mask=picture)) == {(2, 1)}


@pytest.mark.parametrize(
    ("geojson", "cause"),
    [
        ([], "holds no polygon"),
        ({"a": 1}, "valid GeoJSON"),
        ("text", "valid GeoJSON"),
        (feature([[0, 0], [1, float("nan")], [2, 2]]), "feature 1"),
        (feature([[0], [1], [2]]), "feature 1"),
        (feature([[0, 0], [1, 10**400], [2, 2]]), "feature 1"),
        ([feature([[0, 0]]), feature(ring(0, 0), classification="Fold")], "feature 1"),
        (feature(ring(50, 50)), "covers no tissue"),
    ],
)
def test_bad_outlines(slide, geojson, cause):
    with pytest.raises(InputError, match=cause):
        outlined(slide, geojson)


def test_another_slides_mask_is_refused(slide):
    Image.fromarray(CHOSEN.T).save(mask := slide.with_suffix(".png"))

    with pytest.raises(InputError, match="the mask is 32 x 48, and its slide 672 x 448"):
        encode(slide, mask=mask)


@pytest.mark.parametrize(
    "names",
    [
        ["a.v1.geojson", "a.v1.png", "a.v1.svs.geojson", "a.v1.xml"],
        ["a.v1_mask.png", "a.v1.geojson"],
        ["a.v1.tif.geojson"],
        ["a.v1.ome.tif"],
        ["a.v1.PNG"],
        ["a.v1-labels.png", "a.v1.xml"],
        ["a.v1.geojson.gz"],
    ],
)
def test_the_first_of_these_is_a_slides_mask(tmp_path, names):
    for name in [*names, "a.v1.tif", "a.mask.jpg", "a2.png"]:
        (tmp_path / name).touch()
    slides = {tmp_path / "a.v1.tif": "a.v1", tmp_path / "a.svs": "a"}

    assert find_masks(tmp_path, slides) == {tmp_path / "a.v1.tif": tmp_path / names[0]}


def test_a_mask_that_cannot_be_used_never_gives_the_whole_slide(slide):
    slide.with_suffix(".xml").write_text("<ASAP_Annotations/>")
    pages = slide.with_name("classes.tif")
    tifffile.imwrite(pages, np.array([1 - CHOSEN, CHOSEN]), photometric="minisblack")

    with pytest.raises(InputError, match=r"format \.xml"):
        encode(slide, mask=find_masks(slide.parent, {slide: "a"})[slide])
    with pytest.raises(InputError, match="2 images"):
        encode(slide, mask=pages)


def test_compressed_outlines(slide):
    content = gzip.compress(json.dumps([feature(ring(1, 0))]).encode())
    (mask := slide.with_name("a.geojson.gz")).write_bytes(content)
    assert cells(encode(slide, mask=mask)) == {(1, 0)}

    mask.write_bytes(content[:-9])
    with pytest.raises(InputError, match="truncated"):
        encode(slide, mask=mask)


@pytest.mark.parametrize("suffix", [".png", ".tif"])
@pytest.mark.parametrize(
    ("labels", "palette"),
    [
        (CHOSEN, [255, 255, 255, 200, 0, 0]),
        (CHOSEN, [0, 0, 0, 255, 255, 255]),
        (1 - CHOSEN, [255, 255, 255, 0, 0, 0]),
        (1 - CHOSEN, [200, 0, 0, 255, 255, 255]),
        (CHOSEN, [68, 1, 84, 253, 231, 37]),
    ],
)
def test_an_indexed_label_image(slide, suffix, labels, palette):
    image = Image.fromarray(labels).convert("P")
    image.putpalette(palette)
    image.save(mask := slide.with_name(f"mask{suffix}"))

    assert cells(encode(slide, mask=mask)) == {(1, 0), (2, 1)}


@pytest.mark.parametrize("levels", [(1,), (1, 4, 16)])
@pytest.mark.parametrize("layout", ["grey", "red", "planes"])
def test_a_mask_as_large_as_its_slide(slide, monkeypatch, levels, layout):
    monkeypatch.setattr("histonote.slides.formats.picture.MAX_WHOLE_PIXELS", 1000)
    with tifffile.TiffWriter(mask := slide.with_name("mask.tif")) as writer:
        for step in levels:
            labels = CHOSEN.repeat(14, 0).repeat(14, 1)[::step, ::step]
            red = labels[..., None] * np.uint8([3, 0, 0])
            data = {"grey": labels, "red": red, "planes": np.moveaxis(red, 2, 0)}[layout]
            kind = "minisblack" if layout == "grey" else "rgb"
            writer.write(data, tile=(80, 80), photometric=kind, compression="lzw", metadata=None)

    assert cells(encode(slide, mask=mask)) == {(1, 0), (2, 1)}


@pytest.mark.parametrize("stray", [[[900, 900]], [[1, 1], [2, 2]], [[0], [1], [2]], []])
def test_a_stray_click_is_named_and_the_rest_is_used(slide, stray):
    (mask := slide.with_suffix(".json")).write_text(
        json.dumps([feature(ring(0, 0)), feature(stray), feature(ring(9, 9))])
    )

    encoded = encode(slide, mask=mask)

    assert cells(encoded) == {(0, 0)}
    assert ["feature 2" in encoded.remarks[0], "feature 3" in encoded.remarks[1]] == [True, True]


@pytest.mark.parametrize(
    ("name", "is_kept"),
    [
        *((name, False) for name in ("Necrosis", "artefacts", "Tumor: Necrosis", "Tissue fold")),
        *((name, False) for name in ("necrotic_tissue", "Pen mark", "out-of-focus", "Exclude")),
        *((name, True) for name in ("Stroma", "Non necrotic", "Necrotizing granuloma", "Pink")),
        ("Ground glass", True),
    ],
)
def test_unwanted_classes_are_cut_out(slide, name, is_kept):
    tumour = feature(ring(0, 0, 2, 1), classification={"name": "Tumor"})
    other = feature(ring(1, 0), classification={"name": name})

    assert outlined(slide, [other, tumour]) == {(0, 0), *[(1, 0)] * is_kept}


def test_an_island_of_tumour_in_necrosis_is_kept(slide):
    necrosis = feature(ring(-1, -1, 5, 4), name="Necrosis")
    tumour = feature(ring(0, 0, 2, 1), classification={"name": "Tumor"})
    fold = feature(ring(1, 0, 2, 2), classification={"name": "Fold"})

    assert outlined(slide, [tumour, necrosis, fold]) == {(0, 0)}


def test_a_mask_of_artefacts_alone_is_cut_from_the_tissue_that_is_found(slide):
    fold = feature(ring(0, 0), classification={"name": "Artefact"})

    assert outlined(slide, [fold]) == {(1, 0), (0, 1), (1, 1)}


def test_the_glass_within_a_loose_outline_is_left_out(tmp_path):
    slide = write_slide(tmp_path / "a.tif", on_glass(section(224, 224), 224), compression="jpeg")

    assert outlined(slide, [feature(ring(0, 0, 3, 3))]) == {(1, 1)}


def test_annotations_keep_their_classes_holes_and_points():
    marks = {"type": "MultiPoint", "coordinates": [[1, 2], [3, 4, 0]]}
    derived = {"classification": {"names": ["Tumor", "Solid"]}, "objectType": "annotation"}
    features = [
        feature(ring(0, 0, 3, 3), ring(1, 1), classification={"name": "Stroma"}),
        {"type": "Feature", "geometry": marks, "properties": derived},
        "junk",
    ]

    (area, points), [broken] = parse_annotations(features, "a.geojson", offset=(10, 20))

    corners = [each[0].tolist() for each in area.polygons[0]]
    assert (area.class_name, corners) == ("Stroma", [[0, 0], [224, 224]])
    assert (points.class_name, points.bounds) == ("Tumor: Solid", (11, 22, 13, 24))
    assert broken.source == "a.geojson"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_a_class_keeps_its_accent_in_any_usual_encoding(tmp_path, encoding):
    point = {"type": "Point", "coordinates": [1, 2]}
    properties = {"classification": {"name": "Nécrose"}}
    feature = {"type": "Feature", "geometry": point, "properties": properties}
    (path := tmp_path / "a.geojson").write_text(json.dumps(feature, ensure_ascii=False), encoding)

    assert [each.class_name for each in read_annotations(path).features] == ["Nécrose"]
