import os

import h5py
import numpy as np
import pytest
import torch

from histonote import InputError
from histonote.bag import Bag, Extraction, read_bag, write_bag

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
        (torch.ones(3), r"shape \(3,\)"),
        (torch.ones(1, 1, dtype=torch.complex64), "no plain tensor"),
        (torch.ones(1, 1, device="meta"), "no plain tensor"),
        (torch.ones(0), "is empty"),
        (torch.tensor([[float("inf")]]), "NaN or infinite"),
        ({"features": torch.ones(1, 1)}, "holds a dict"),
    ],
)
def test_a_tensor_that_is_no_bag(tmp_path, content, words):
    torch.save(content, tmp_path / "a.pt")

    with pytest.raises(InputError, match=words):
        read_bag(tmp_path / "a.pt")


def test_loading_runs_no_code(tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    torch.save(MakesAFolder(), tmp_path / "a.pt")

    with pytest.raises(InputError, match="could run code"):
        read_bag(tmp_path / "a.pt")
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize("name", ["a.h5", "a.pt"])
def test_a_truncated_bag(tmp_path, name):
    write_bag(tmp_path / "a.h5", BAG, {})
    torch.save(torch.ones(2, 2), tmp_path / "a.pt")
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:700])

    with pytest.raises(InputError, match="damaged"):
        read_bag(tmp_path / name)


def test_a_newer_format(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.attrs["format_version"] = 2

    with pytest.raises(InputError, match="upgrade histonote"):
        read_bag(tmp_path / "a.h5")
