import dataclasses
import json

import numpy as np
import pytest
from inputs import write_slide
from PIL import Image
from slide_inputs import cells, encode, section

from histonote.errors import InputError
from histonote.slides import reader
from histonote.slides.formats.source import Box
from histonote.slides.masks import find_mask

CHOSEN = np.array([[0, 1, 0], [0, 0, 1]], np.uint8).repeat(16, axis=0).repeat(16, axis=1)


@pytest.fixture
def slide(tmp_path):
    """Three tiles by two, and the last column is glass."""
    pixels = section(672, 448)
    pixels[:, 448:] = 242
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
        (feature(ring(50, 50)), "covers no tile"),
    ],
)
def test_bad_outlines(slide, geojson, cause):
    with pytest.raises(InputError, match=cause):
        outlined(slide, geojson)


def test_another_slides_mask_is_refused(slide):
    Image.fromarray(CHOSEN.T).save(mask := slide.with_suffix(".png"))

    with pytest.raises(InputError, match="the mask is 32 x 48, and its slide 672 x 448"):
        encode(slide, mask=mask)


def test_finding_a_slides_mask(tmp_path):
    for name in ("a.v1.geojson", "b_mask.png"):
        (tmp_path / name).touch()

    found = [find_mask(tmp_path, name) for name in ("a.v1", "b", "a")]

    assert found == [tmp_path / "a.v1.geojson", tmp_path / "b_mask.png", None]
