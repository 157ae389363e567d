import huggingface_hub
import numpy as np
import pytest

import histonote
from histonote.slides.defaults import ENCODER
from histonote.slides.encoders import ENCODERS


def test_the_resnet_gives_what_timm_gives():
    y, x = np.indices((224, 224))
    tile = np.stack([y, x, x * y % 256], axis=-1).astype(np.uint8)

    [features] = ENCODERS[ENCODER]()(tile[None])

    # From timm 1.0.32 with the same weights and tile.
    assert features.sum() == pytest.approx(91.7056, abs=0.01)
    assert features[[73, 450, 385, 398]] == pytest.approx(
        [2.5746, 1.6811, 1.6156, 1.5344], abs=1e-3
    )


def test_no_network_and_no_cache_is_explained(monkeypatch):
    asked_cache_only = []

    def fail(*_, local_files_only=False):
        asked_cache_only.append(local_files_only)
        raise FileNotFoundError

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", fail)

    with pytest.raises(histonote.InputError, match="copy the Hugging Face cache"):
        ENCODERS[ENCODER]()
    assert asked_cache_only == [True, False]
