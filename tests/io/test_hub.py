"""Downloading, against a stand-in for the hub's client."""

import errno
import json
import os
from types import SimpleNamespace

import huggingface_hub
import pytest
from inputs import errors

from histonote import InputError, fetch
from histonote.io import hub
from histonote.slides import RESNET

FILES = ["README.md", "config.json", "model.py", "pytorch_model.bin", "onnx/x.json", "vocab.txt"]


@pytest.fixture
def server(monkeypatch, tmp_path):
    """It fills the cache as the client does. The models of one owner are gated."""
    state = SimpleNamespace(commit="a" * 40, downloads=[], fault=None)

    def model_info(name, revision, timeout):
        return SimpleNamespace(siblings=[SimpleNamespace(rfilename=file) for file in FILES])

    def download(name, file, revision, cache_dir):
        if name.startswith("MahmoodLab/"):
            error = OSError("refused")
            error.response = SimpleNamespace(status_code=403)
            raise error
        folder = (cache_dir or tmp_path) / f"models--{name.replace('/', '--')}"
        snapshot = folder / "snapshots" / (revision or state.commit)
        for each in (snapshot, folder / "refs", folder / "blobs"):
            each.mkdir(parents=True, exist_ok=True)
        if revision is None:
            (folder / "refs/main").write_text(state.commit)
        if state.fault and file.endswith(".bin"):
            raise state.fault
        state.downloads.append(file)
        (snapshot / file).touch()

    monkeypatch.setattr(huggingface_hub, "model_info", model_info)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    return state


def test_a_model_is_downloaded_once_without_its_code(server):
    assert hub.model_folder("a/b") == hub.model_folder("a/b")
    assert server.downloads == ["config.json", "vocab.txt", "pytorch_model.bin"]


def test_a_cached_model_outlasts_a_new_commit_and_a_lost_network(server):
    [first] = fetch().models
    server.commit = "b" * 40
    assert fetch().models == (first,)
    server.fault = ConnectionError()

    assert fetch().models == (first,)
    assert hub.model_folder(RESNET, may_download=False) == first.folder


def test_what_a_killed_download_left_is_cleared(server, tmp_path):
    (blobs := tmp_path / "models--a--b/blobs").mkdir(parents=True)
    (blobs / "1.2.incomplete").touch()
    os.utime(blobs / "1.2.incomplete", (1, 1))

    hub.download("a/b")

    assert not list(blobs.iterdir())


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        (ConnectionError(), "histonote fetch a/b -o DIR"),
        (OSError(errno.ENOSPC, "No space left"), "No space left.*free space"),
        (
            type("Limited", (OSError,), {"response": SimpleNamespace(status_code=429)})(),
            "rate limit",
        ),
    ],
)
def test_a_failed_download_is_explained_and_the_next_one_finishes(server, fault, words):
    server.fault = fault
    with pytest.raises(InputError, match=words):
        hub.model_folder("a/b")
    server.fault = None

    assert hub.weight_files(hub.model_folder("a/b"))


@pytest.mark.parametrize("name", ["a/b--c", "a/b.git", "a/b/c", "a/" + "b" * 99])
def test_a_name_that_the_hub_forbids(server, name):
    with pytest.raises(InputError, match="name of a model"):
        hub.model_folder(name)


def test_settings_that_load_code_are_dropped_at_any_depth():
    asked = {"attn_implementation": "some/kernel", "_attn_implementation_internal": "some/kernel"}

    config = hub.safe_config({"model_type": "clip", "vision_config": asked, **asked})

    assert (config._attn_implementation, config.vision_config._attn_implementation) == (None, None)


def test_safetensors_are_preferred_and_a_missing_shard_is_noticed(tmp_path):
    shards = [f"model-0000{n}-of-00002.safetensors" for n in (1, 2)]
    index = {"weight_map": dict(enumerate(shards))}
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps(index))
    (tmp_path / shards[0]).touch()

    assert hub._wanted(["pytorch_model.bin", *shards]) == shards
    assert hub.weight_files(tmp_path) == []


def test_fetch_goes_on_past_a_gated_model_and_says_how_to_gain_access(server, run, tmp_path):
    result = run("fetch", "uni", "phikon", "some/bert", "-o", tmp_path / "carry")

    [error] = errors(result)
    assert "ask for access at https://huggingface.co/MahmoodLab/UNI" in error
    assert (result.exit_code, "non-commercial" in result.stdout) == (1, True)
    for name in (RESNET, "owkin/phikon", "some/bert"):
        assert hub._cached(name, tmp_path / "carry")
