"""Downloading, against a stand-in for the hub's client."""

import json
from types import SimpleNamespace

import huggingface_hub
import pytest
from inputs import errors

from histonote import InputError, hub
from histonote.slides.defaults import ENCODER

FILES = ["README.md", "config.json", "model.py", "pytorch_model.bin", "onnx/x.json", "vocab.txt"]


@pytest.fixture
def asked(monkeypatch, tmp_path):
    """The files that were downloaded. The models of one owner are gated."""
    downloads = []

    def download(name, file, cache_dir=None):
        if name.startswith("MahmoodLab/"):
            error = OSError("refused")
            error.response = SimpleNamespace(status_code=403)
            raise error
        downloads.append(file)
        path = (cache_dir or tmp_path) / name / file
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
        return str(path)

    def cached(name, file):
        return str(path) if (path := tmp_path / name / file).exists() else None

    monkeypatch.setattr(huggingface_hub, "list_repo_files", lambda name: FILES)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", cached)
    return downloads


def test_a_model_is_downloaded_once_without_its_code(asked, tmp_path):
    assert hub.model_folder("a/b") == hub.model_folder("a/b") == tmp_path / "a/b"
    assert asked == ["config.json", "vocab.txt", "pytorch_model.bin"]


def test_safetensors_are_preferred_and_a_missing_shard_is_noticed(tmp_path):
    shards = [f"model-0000{n}-of-00002.safetensors" for n in (1, 2)]
    index = {"weight_map": dict(enumerate(shards))}
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps(index))
    (tmp_path / shards[0]).touch()

    assert hub._wanted(["pytorch_model.bin", *shards]) == shards
    assert hub.weight_files(tmp_path) == []


def test_no_network_and_no_cache_is_explained(asked, monkeypatch):
    def offline(name):
        raise ConnectionError

    monkeypatch.setattr(huggingface_hub, "list_repo_files", offline)

    with pytest.raises(InputError, match="histonote fetch a/b -o DIR"):
        hub.model_folder("a/b")


def test_fetch_goes_on_past_a_gated_model_and_says_how_to_gain_access(asked, run, tmp_path):
    result = run("fetch", "uni", "phikon", "some/bert", "-o", tmp_path / "carry")

    [error] = errors(result)
    assert "ask for access at https://huggingface.co/MahmoodLab/UNI" in error
    assert (result.exit_code, "non-commercial" in result.stdout) == (1, True)
    for name in (ENCODER, "owkin/phikon", "some/bert"):
        assert hub.weight_files(tmp_path / "carry" / name)
