import h5py
import numpy as np
import pytest
import torch

from histonote import InputError
from histonote.io.bags import (
    Bag,
    Extraction,
    Foreign,
    Origin,
    bag_id,
    differences,
    find_bags,
    read_bag,
    read_header,
    write_bag,
)

MADE = Extraction(encoder="e", mpp=0.5, tile_px=224, precision="exact")
BAG = Bag(np.array([[1.5, -2]], np.float32), np.array([[0, 224]]), MADE)


def test_a_bag_reads_back(tmp_path):
    write_bag(tmp_path / "a.h5", BAG, {})

    bag = read_bag(tmp_path / "a.h5")

    assert (bag.features.tolist(), bag.coords.tolist(), bag.extraction) == (
        [[1.5, -2]],
        [[0, 224]],
        MADE,
    )


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
def test_a_tensor_of_any_precision(tmp_path, dtype):
    torch.save(torch.tensor([[1.5, -2]], dtype=dtype, requires_grad=True), tmp_path / "a.pt")

    features = read_bag(tmp_path / "a.pt").features

    assert (features.tolist(), features.dtype) == ([[1.5, -2]], np.float32)


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (torch.ones(2, 3, 4), r"shape \(2, 3, 4\)"),
        (torch.ones(1, 1, dtype=torch.complex64), "plain tensor"),
        (torch.ones(1, 1, device="meta"), "plain tensor"),
        (torch.ones(0), "is empty"),
        (torch.tensor([[float("inf")]]), "NaN or infinite"),
        ({"features": torch.ones(1, 1)}, "holds a dict"),
    ],
)
def test_a_tensor_that_is_no_bag(tmp_path, content, words):
    torch.save(content, tmp_path / "a.pt")

    with pytest.raises(InputError, match=words):
        read_bag(tmp_path / "a.pt")


@pytest.mark.parametrize("name", ["a.h5", "a.pt"])
def test_a_truncated_bag(tmp_path, name):
    write_bag(tmp_path / "a.h5", BAG, {})
    torch.save(torch.ones(2, 2), tmp_path / "a.pt")
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:700])

    with pytest.raises(InputError, match="damaged"):
        read_bag(tmp_path / name)


def save(path, attributes=(), **datasets):
    """Each dataset is an array, or an array and its attributes."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with h5py.File(path, "w") as file:
        file.attrs.update(attributes)
        for name, value in datasets.items():
            file[name], own = value if isinstance(value, tuple) else (value, {})
            file[name].attrs.update(own)
    return path


FEATURES = np.arange(24, dtype=np.float32).reshape(12, 2)
GRID = np.array([[x, y] for y in range(3) for x in range(4)])


def test_clam_records_nothing_and_has_a_grid_for_each_piece(tmp_path):
    coords = GRID * 512
    coords[-1] += (-400, 0)

    bag = read_bag(save(tmp_path / "a.h5", features=FEATURES, coords=coords.astype(np.int32)))

    assert (bag.origin, bag.tile_size_level0) == (Origin(width=2), (512, 512))
    assert Bag(FEATURES[:1], coords[:1]).tile_size_level0 is None


def test_trident(tmp_path):
    grid = {"patch_size": 256, "patch_size_level0": 600, "target_magnification": 20, "x": "None"}
    features = (FEATURES.astype(np.float16), {"encoder": "uni_v1"})

    bag = read_bag(save(tmp_path / "a.h5", features=features, coords=(GRID * 300, grid)))

    assert str(bag.origin.maker) == "TRIDENT uni_v1 (256 px at 20x)"
    assert (bag.tile_size_level0, bag.features.dtype) == ((600, 600), np.float32)


@pytest.mark.parametrize(
    ("attributes", "step"),
    [
        ({"stamp_version": "2.5.0", "extractor": "uni", "unit": "um", "tile_size_um": 256.0}, 256),
        ({"unit": "um", "tile_size": 256}, 256),
        ({"extractor": "ctranspath"}, 224),
        ({}, 224),
    ],
)
def test_stamps_coordinates_become_pixels_only_with_a_pixel_size(tmp_path, attributes, step):
    path = save(tmp_path / "a.h5", attributes, feats=FEATURES, coords=GRID * np.float32(step))

    bag = read_bag(path).in_pixels(0.25)

    assert (bag.coords.tolist(), bag.tile_size_level0) == ((GRID * 1024).tolist(), (1024, 1024))
    assert (bag.foreign.tool, bag.foreign.encoder) == ("STAMP", attributes.get("extractor"))
    assert read_bag(path).coords is None


def test_feats_with_coordinates_in_pixels_is_not_stamp(tmp_path):
    bag = read_bag(save(tmp_path / "a.h5", feats=FEATURES, coords=GRID * 512))

    assert (bag.foreign, bag.tile_size_level0) == (None, (512, 512))


@pytest.mark.parametrize(
    "text",
    [
        "0,1\n1.5,-2\n3,4e0\n",
        '\ufeff"0","1"\r\n1.5,-2\r\n\r\n3,4',
        ",0,1\n0,1.5,-2\n1,3,4\n",
    ],
)
def test_dsmils_header_is_no_tile(tmp_path, text):
    (tmp_path / "a.csv").write_bytes(text.encode())

    assert read_bag(tmp_path / "a.csv").features.tolist() == [[1.5, -2], [3, 4]]
    assert read_header(tmp_path / "a.csv").tiles == 2


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("0,1\n", "no tiles"),
        ("0,1\n1,2\n3\n", "not 2 numbers"),
        ("0,1\n1,\n", "NaN"),
        ("slide_id,luad\na,1\n", "is a table"),
    ],
)
def test_a_table_that_is_no_bag(tmp_path, text, words):
    (tmp_path / "a.csv").write_text(text)

    with pytest.raises(InputError, match=words):
        read_bag(tmp_path / "a.csv")


def test_the_first_tiles_of_every_format(tmp_path):
    write_bag(tmp_path / "a.h5", Bag(FEATURES, GRID), {})
    torch.save(torch.from_numpy(FEATURES), tmp_path / "a.pt")
    np.savetxt(tmp_path / "a.csv", FEATURES, delimiter=",", header="0,1", comments="")

    for name in ("a.h5", "a.pt", "a.csv"):
        assert np.array_equal(read_bag(tmp_path / name, 5).features, FEATURES[:5])
    assert np.array_equal(read_bag(tmp_path / "a.h5", 5).coords, GRID[:5])


def test_coordinates_must_match_the_features(tmp_path):
    with pytest.raises(InputError, match="12 tiles, but coords of shape"):
        read_bag(save(tmp_path / "a.h5", features=FEATURES, coords=GRID[:5]))


def test_only_bags_are_found_in_a_folder(tmp_path):
    save(tmp_path / "h5_files/a.h5", features=FEATURES)
    save(tmp_path / "patches/a.h5", coords=GRID)
    save(tmp_path / "slide_features_titan/a.h5", features=FEATURES[0])
    for name, text in {
        "a.pt": "",
        "b.pt": "",
        "c.csv": "0,1\n1,2\n",
        "index.csv": "0,label\nc.csv,1\n",
        "status.csv": "slide_id,status\n",
    }.items():
        (tmp_path / name).write_text(text)

    found = find_bags([tmp_path, tmp_path / "b.pt", tmp_path / "gone"])

    names = [str(path.relative_to(tmp_path)) for path in found]
    assert names == ["b.pt", "c.csv", "h5_files/a.h5", "gone"]
    assert list(map(bag_id, found)) == ["b", "c", "a", "gone"]


def ours(**changes):
    return Origin(width=2, extraction=MADE.model_copy(update={"encoder_sha256": "1"} | changes))


def theirs(**values):
    return Origin(width=2, foreign=Foreign(**{"tool": "STAMP"} | values))


@pytest.mark.parametrize(
    ("found", "wanted", "expected"),
    [
        (ours(precision="fast", encoder="moved"), ours(), []),
        (Origin(width=2), ours(), []),
        (Origin(width=3), ours(), ["width 3, not 2"]),
        (ours(mpp=1.0, stain="macenko"), ours(), ["mpp 1.0, not 0.5", "stain macenko, not none"]),
        (ours(encoder_sha256="2"), ours(), ["other weights of the encoder e"]),
        (ours(encoder="f", encoder_sha256=None), ours(), ["encoder f, not e"]),
        (theirs(encoder="uni"), theirs(encoder="conch"), ["encoder uni, not conch"]),
        (theirs(encoder="uni"), theirs(), []),
        (theirs(tool="TRIDENT"), theirs(), ["tool TRIDENT, not STAMP"]),
        (theirs(), ours(), ["encoder STAMP, not e (exact), 224 px tiles at 0.5 um/px"]),
    ],
)
def test_differences_between_origins(found, wanted, expected):
    assert differences(found, wanted) == expected


@pytest.mark.parametrize("shape", [(24,), (1, 24), (1, 1, 24), (1, 12, 2)])
def test_a_slides_vector_and_a_leading_axis(tmp_path, shape):
    stored, expected = FEATURES.reshape(shape), FEATURES.reshape(-1, shape[-1])
    save(tmp_path / "slide_features_titan/a.h5", features=stored, coords=GRID[None] * 256)
    torch.save(torch.from_numpy(stored), tmp_path / "b.pt")
    torch.save(stored.astype(np.float16), tmp_path / "trident.pt")

    [found] = find_bags(tmp_path / "slide_features_titan")

    for path in (found, tmp_path / "b.pt", tmp_path / "trident.pt"):
        assert np.array_equal(read_bag(str(path)).features, expected)
        assert read_header(path).tiles == len(expected)
    assert (read_bag(found).coords is None) == (len(expected) == 1)


def test_clams_overlapping_tiles_have_the_size_that_it_recorded(tmp_path):
    path = save(tmp_path / "features/h5_files/a.h5", features=FEATURES, coords=GRID * 128)
    recorded = {"patch_size": 256, "downsample": (2.0, 2.0)}

    save(tmp_path / "patches/a.h5", coords=(GRID * 128, recorded))
    assert read_bag(path).tile_size_level0 == (512, 512)

    save(tmp_path / "patches/a.h5", coords=(GRID * 64, recorded))  # of another run
    assert read_bag(path).recorded_tile_size is None


def test_a_sample_of_tiles_reads_back_with_what_it_stands_for(tmp_path):
    rows = np.arange(12, dtype=np.int32) // 8
    sample = {"weights": np.float32([8, 4]), "all_coords": GRID, "all_rows": rows}
    write_bag(tmp_path / "a.h5", Bag(FEATURES[:2], GRID[:2], MADE, **sample), {}, {"overlap": 0})

    bag, first = read_bag(tmp_path / "a.h5"), read_bag(tmp_path / "a.h5", 1)

    assert all(np.array_equal(getattr(bag, name), array) for name, array in sample.items())
    assert (first.weights.tolist(), first.all_rows) == ([8], None)
    assert bag.to_frame().loc[1].to_dict() == {"x": 1, "y": 0, "weight": 4, "f0": 2, "f1": 3}
    with h5py.File(tmp_path / "a.h5") as file:
        assert dict(file["coords"].attrs) == {"overlap": 0}


@pytest.mark.parametrize("weights", [[1], [1, 0], [1, -2], [1, np.nan], [[1, 1]]])
def test_weights_must_be_positive_and_one_a_tile(tmp_path, weights):
    write_bag(tmp_path / "a.h5", Bag(FEATURES[:2], None, MADE, weights=np.float32(weights)), {})

    with pytest.raises(InputError, match="weights"):
        read_bag(tmp_path / "a.h5")
