"""`--max-tiles`: which tiles are encoded, and what each stands for."""

import numpy as np
import pytest
from inputs import damage_tile, write_slide
from slide_inputs import section

import histonote
from histonote.slides import budget
from histonote.slides.extract import extract_slides
from histonote.slides.settings import ExtractSettings


@pytest.mark.parametrize("seed", range(3))
def test_a_small_focus_is_kept_and_the_weights_give_each_tissues_share(seed):
    generator = np.random.default_rng(seed)
    tissue = generator.permutation(np.repeat([0, 1, 2, 3], [2800, 900, 295, 5]))
    features = generator.normal(size=(4, 40))[tissue] + generator.normal(0, 0.3, (4000, 40))
    points = budget.project(features.astype(np.float32))

    chosen = budget.choose(points, 24)

    assert len(set(chosen)) == 24
    assert np.array_equal(tissue[chosen][budget.assign(points, chosen)], tissue)


def test_identical_tiles_still_give_different_rows_with_a_weight():
    points = budget.project(np.ones((9, 5), np.float32))

    chosen = budget.choose(points, 8)

    assert len(set(chosen)) == 8
    assert sorted(np.bincount(budget.assign(points, chosen))) == [1] * 7 + [2]


@pytest.fixture
def slide(tmp_path):
    """Twelve tiles, of which the seventh is far darker."""
    pixels = np.tile(section(224, 224), (3, 4, 1))
    pixels[224:448, 448:672] = section(224, 224, strength=1.8)
    return write_slide(tmp_path / "a.tif", pixels)


@pytest.mark.usefixtures("colour_encoder")
def test_the_bag_covers_all_tissue_and_a_model_repeats_its_budget(slide, tmp_path):
    def extract(name, **options):
        return histonote.extract(slide, tmp_path / name, **options).slides[0].bag

    path = extract("few", max_tiles=2)
    few, whole, roomy = map(histonote.read_bag, (path, extract("all"), extract("x", max_tiles=12)))

    assert np.array_equal(few.all_coords, whole.coords)
    assert np.array_equal(few.features[few.all_rows], whole.features)
    assert dict(zip(few.weights, few.coords.tolist(), strict=True))[1] == [448, 224]
    assert (sorted(few.weights), roomy.weights.tolist(), whole.weights) == ([1, 11], [1] * 12, None)
    like = extract_slides(slide, tmp_path / "new", ExtractSettings(threads=3), like=few.extraction)
    assert like.slides[0].bag.read_bytes() == path.read_bytes()


@pytest.mark.usefixtures("colour_encoder")
def test_an_unreadable_tile_is_stood_for_by_none(slide, tmp_path):
    damage_tile(slide, level=0, index=0)

    [result] = histonote.extract(slide, tmp_path / "out", max_tiles=3).slides

    bag = histonote.read_bag(result.bag)
    assert (result.status, result.tiles, bag.weights.sum()) == ("partial", 3, 11)
    assert [0, 0] not in bag.all_coords.tolist()
