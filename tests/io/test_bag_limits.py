"""Loading a bag runs no code from it, reads no other file, and stays within the limits."""

import os
import zipfile

import h5py
import numpy as np
import pytest
import torch

from histonote import InputError
from histonote.io.bags import read_bag, read_header

FEATURES = np.arange(24, dtype=np.float32).reshape(12, 2)


def refused(path, words):
    with pytest.raises(InputError, match=words):
        read_bag(path)


class Calls:
    def __init__(self, function, *arguments):
        self.call = function, arguments

    def __reduce__(self):
        return self.call


@pytest.mark.parametrize("zipped", [True, False])
def test_a_pickle_runs_no_code(tmp_path, zipped):
    call = Calls(os.mkdir, str(tmp_path / "made"))
    for content in (call, np.array([call], object)):
        torch.save(content, tmp_path / "a.pt", _use_new_zipfile_serialization=zipped)

        refused(tmp_path / "a.pt", "a.pt")
    assert not (tmp_path / "made").exists()


def test_a_numpy_file_is_never_unpickled(tmp_path):
    np.save(tmp_path / "a.npy", np.array([Calls(os.mkdir, str(tmp_path / "made"))], object))

    refused(tmp_path / "a.npy", "HDF5 feature bag")
    assert not (tmp_path / "made").exists()


def test_torchs_older_format_is_read(tmp_path):
    torch.save(torch.tensor(FEATURES), tmp_path / "a.pt", _use_new_zipfile_serialization=False)

    assert np.array_equal(read_bag(tmp_path / "a.pt").features, FEATURES)


def recompressed(folder, tensor):
    torch.save(tensor, folder / "stored.pt")
    with (
        zipfile.ZipFile(folder / "stored.pt") as source,
        zipfile.ZipFile(folder / "a.pt", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as target,
    ):
        for name in source.namelist():
            target.writestr(name, source.read(name))
    return folder / "a.pt"


def test_a_recompressed_tensor_is_unpacked_and_not_mapped(tmp_path):
    path = recompressed(tmp_path, torch.tensor(FEATURES))

    assert np.array_equal(read_bag(path).features, FEATURES)


def link(file, name, other):
    file[name] = h5py.ExternalLink(other, "features")


def link_by_way_of_another(file, name, other):
    file["away"] = h5py.ExternalLink(other, "/")
    file[name] = h5py.SoftLink("/away/features")


def stored_outside(file, name, other):
    file.create_dataset(name, (12, 2), "f4", external=[(other, 0, 96)])


def virtual(file, name, other):
    layout = h5py.VirtualLayout((12, 2), "f4")
    layout[:] = h5py.VirtualSource(other, "features", (12, 2))
    file.create_virtual_dataset(name, layout)


@pytest.mark.parametrize("name", ["features", "coords"])
@pytest.mark.parametrize("reach", [link, link_by_way_of_another, stored_outside, virtual])
def test_no_other_file_is_read(tmp_path, reach, name):
    with h5py.File(tmp_path / "other.h5", "w") as file:
        file["features"] = FEATURES
    with h5py.File(tmp_path / "a.h5", "w") as file:
        reach(file, name, str(tmp_path / "other.h5"))
        if name == "coords":
            file["features"] = FEATURES

    refused(tmp_path / "a.h5", f"its {name} lie in another file")


def test_a_second_name_within_the_file_is_followed(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["uni/values"] = FEATURES
        file["features"] = h5py.SoftLink("/uni/values")

    assert np.array_equal(read_bag(tmp_path / "a.h5").features, FEATURES)


@pytest.mark.parametrize(
    ("shape", "options", "words"),
    [
        ((2**22, 512), {"chunks": (1, 512)}, "pass the limit of 1,073,741,824 values"),
        ((2, 2), {"compression": 32001, "allow_unknown_filter": True}, "needs an HDF5 plugin"),
    ],
)
def test_what_is_refused_unread(tmp_path, shape, options, words):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("features", shape, "f4", **options)

    with pytest.raises(InputError, match=words):
        read_bag(tmp_path / "a.h5")


@pytest.mark.parametrize("compression", [None, "gzip", "lzf"])
def test_rows_that_were_never_written_are_not_taken_for_zeros(tmp_path, compression):
    for name, rows in {"whole.h5": 12, "killed.h5": 7}.items():
        with h5py.File(tmp_path / name, "w") as file:
            made = file.create_dataset(
                "features", (12, 2), "f4", chunks=(5, 2), compression=compression
            )
            made[:rows] = FEATURES[:rows]

    assert np.array_equal(read_bag(tmp_path / "whole.h5").features, FEATURES)
    refused(tmp_path / "killed.h5", "was not written to its end")


@pytest.mark.parametrize(
    ("value", "pair"),
    [(0.5, (0.5, 0.5)), ([1, 2], (1, 2)), ("high", None), ([1, 2, 3], None), (np.inf, None)],
)
def test_another_tools_attribute_may_hold_anything(tmp_path, value, pair):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.update(features=FEATURES, coords=FEATURES)
        file.attrs.update(slide_mpp=value, tile_size_level0=value)

    assert read_header(tmp_path / "a.h5").pair("slide_mpp") == pair
    assert read_bag(tmp_path / "a.h5").recorded_tile_size in (None, (1, 2))
