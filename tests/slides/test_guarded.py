"""Recognising a slide by its content, and reading it in a child process."""

import hashlib
import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from encoder_inputs import crash, write_tissue

import histonote
from histonote.slides import identity
from histonote.slides.guarded import SlideReaders
from histonote.slides.reader import open_slide


@pytest.mark.usefixtures("colour_encoder")
def test_a_slide_is_known_by_its_content(tmp_path, monkeypatch):
    slide = write_tissue(tmp_path / "a.tif")
    expected = hashlib.sha256(slide.read_bytes()).hexdigest()
    bag = histonote.extract(slide, tmp_path / "out").slides[0].bag
    slide = slide.rename(tmp_path / "renamed.tif")

    with monkeypatch.context() as patch:
        patch.delattr(identity, "sha256")
        assert identity.content_id(slide, bag) == identity.content_id(None, bag) == expected
    os.utime(slide, (1, 1))
    assert (identity.content_id(slide), identity.is_stale(bag, slide)) == (expected, False)
    write_tissue(slide, seed=1)
    assert identity.is_stale(bag, slide)
    assert identity.content_id(slide, bag) == hashlib.sha256(slide.read_bytes()).hexdigest()


def test_a_crash_costs_one_call_and_a_replaced_slide_is_opened_again(tmp_path):
    path, region = write_tissue(tmp_path / "a.tif"), (10, 20, 300, 200, (150, 100))
    with SlideReaders() as readers:
        with ThreadPoolExecutor(1) as pool:  # the child outlives the thread that started it
            slide = pool.submit(readers.open, path).result()
        with pytest.raises(histonote.InputError) as caught:
            readers.call(path, crash)
        for seed in (1, 2):
            with open_slide(write_tissue(path, seed)) as direct:
                assert np.array_equal(slide.read(*region), direct.read(*region))

    assert (caught.value.source, slide.width, slide.mpp) == (str(path), 448, (0.5, 0.5))
