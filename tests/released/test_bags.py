"""A bag that the first release extracted from a painted slide. Never write it again."""

import shutil
from pathlib import Path

import h5py
import pytest
from inputs import GLASS, PINK, PURPLE, paint, write_slide

import histonote
from histonote.io.bags import differences, read_bag, read_header

BAG = Path(__file__).parent / "format_1" / "bags" / "extracted.h5"


def test_it_opens():
    bag = read_bag(BAG)

    assert bag.coords.tolist() == [[224, 0], [448, 0], [224, 224], [448, 224]]
    assert bag.features.sum(axis=1) == pytest.approx([23.96529, 25.24701] * 2)
    assert str(bag.extraction) == "timm/resnet18.a1_in1k (exact), 224 px tiles at 0.5 um/px"
    assert (bag.width, bag.tile_size_level0) == (512, (224, 224))
    assert read_header(BAG).pair("slide_mpp") == (0.5, 0.5)


def test_todays_features_still_suit_the_models_of_that_release(tmp_path):
    slide = write_slide(tmp_path / "a.tif", paint([[GLASS, PINK, PURPLE]] * 2))

    histonote.extract(slide, tmp_path, encoder="timm/resnet18.a1_in1k", precision="exact")

    today, then = read_bag(tmp_path / "a.h5"), read_bag(BAG)
    assert differences(today.origin, then.origin) == []
    assert today.features == pytest.approx(then.features, abs=1e-3)


def test_a_newer_bag_asks_for_an_upgrade(tmp_path):
    with h5py.File(shutil.copy(BAG, tmp_path), "r+") as file:
        file.attrs["format_version"] = 2
        del file["features"]

    with pytest.raises(histonote.InputError, match=r"format version 2.*upgrade histonote"):
        read_bag(tmp_path / BAG.name)
