"""Models from the Hugging Face hub: the only traffic, and none once a model is in the cache."""

import contextlib
import errno
import json
import logging
import re
import time
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from histonote.errors import AccessError, InputError

if TYPE_CHECKING:
    from transformers import PreTrainedConfig

log = logging.getLogger(__name__)

CONFIG_FILE = "config.json"
# In order of preference. torch loads the last without running code, or not at all.
_WEIGHTS = ("model.safetensors", "pytorch_model.bin")
_SMALL_FILES = (".json", ".txt", ".model")  # settings and vocabularies
# Through these settings transformers fetches or imports code, or reads other weights.
_UNSAFE_SETTINGS = (
    *("_", "auto_map", "attn_implementation", "experts_impl", "quantization_config"),
    "transformers_weights",
)
_PATIENCE_S = 30  # the client has no limit of its own, and a firewall may never answer
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT)
_OFFLINE = "connect once, or run `histonote fetch {name} -o DIR` on a machine with a network"


def is_hub_name(name: str) -> bool:
    from huggingface_hub.utils import validate_repo_id  # type: ignore[attr-defined]

    try:
        validate_repo_id(name)
    except ValueError:
        return False
    return True


def model_folder(name: str, needs: Sequence[str] = (), *, may_download: bool = True) -> Path:
    """The cached folder of a model, downloaded if it lacks its weights or one of `needs`."""
    folder = _cached(name)
    if folder and all((folder / file).is_file() for file in needs):
        return folder
    if not may_download:
        raise InputError(name, "is not on this machine", f"run `histonote fetch {name}`")
    log.info("Downloading %s; this happens once.", name)
    return download(name)


def _cached(name: str, cache: Path | None = None) -> Path | None:
    """Its folder, which is named after a commit, if that has the settings and weights."""
    from huggingface_hub import try_to_load_from_cache

    config = is_hub_name(name) and try_to_load_from_cache(name, CONFIG_FILE, cache_dir=cache)
    if isinstance(config, str) and weight_files(folder := Path(config).parent):
        return folder
    return None


def weight_files(folder: Path) -> list[Path]:
    """A model's one file of weights, or its shards; none if any is missing."""
    for name in _WEIGHTS:
        if (folder / name).is_file():
            return [folder / name]
        try:
            index = json.loads((folder / f"{name}.index.json").read_bytes())
            shards = sorted(folder / shard for shard in set(index["weight_map"].values()))
        except (OSError, ValueError, KeyError, TypeError, AttributeError):
            continue
        if all(shard.parent == folder and shard.is_file() for shard in shards):
            return shards
    return []


def safe_config(settings: Mapping[str, Any]) -> "PreTrainedConfig":
    """A transformers model's configuration, which may come from anyone."""
    from transformers import AutoConfig

    config: PreTrainedConfig = AutoConfig.for_model(**_without_unsafe(settings))
    return config


def _without_unsafe(settings: Mapping[str, Any]) -> dict[str, Any]:
    return {
        key: _without_unsafe(value) if isinstance(value, dict) else value
        for key, value in settings.items()
        if not str(key).startswith(_UNSAFE_SETTINGS)
    }


def download(name: str, cache: Path | None = None) -> Path:
    """Fetch a model's settings and one format of its weights. No code is fetched.

    A cached model is completed, never updated. Bags and models depend on its very weights, and the
    client forgets the old commit at the first file of a new one, long before that is whole.
    """
    if not is_hub_name(name):
        raise InputError(name, "is not the name of a model on the hub", "give it as owner/model")
    cached, started = _cached(name, cache), time.time()
    try:
        _download_files(name, cached.name if cached else None, cache)
    except Exception as error:  # the kinds depend on the hub's choice of HTTP client
        if not cached:
            raise _explain(name, error, cache) from error
        log.warning("%s: could not be checked against the hub; the cached copy is used.", name)
        return cached
    if not (folder := _cached(name, cache)):
        cause = f"lacks {CONFIG_FILE}, or weights named {' or '.join(_WEIGHTS)}"
        raise InputError(name, cause, "choose a model for timm or transformers")
    _clear_abandoned(folder.parents[1] / "blobs", started)
    return folder


def _download_files(name: str, commit: str | None, cache: Path | None) -> None:
    """One at a time and the weights last, so that a model with weights has the rest too."""
    from huggingface_hub import hf_hub_download, model_info

    listed = model_info(name, revision=commit, timeout=_PATIENCE_S).siblings or ()
    wanted = _wanted([file.rfilename for file in listed if "/" not in file.rfilename])
    with warnings.catch_warnings(action="ignore"):  # of a full disk, before it fails on it
        for file in wanted:
            hf_hub_download(name, file, revision=commit, cache_dir=cache)


def _clear_abandoned(blobs: Path, before: float) -> None:
    """The client neither resumes nor removes what a killed download leaves."""
    for path in blobs.glob("*.incomplete"):
        with contextlib.suppress(OSError):
            if path.stat().st_mtime < before:
                path.unlink()


def _wanted(files: Sequence[str]) -> list[str]:
    small = [file for file in files if file.endswith(_SMALL_FILES)]
    for name in _WEIGHTS:
        stem, suffix = name.split(".")
        pattern = re.compile(rf"{stem}(-\d+-of-\d+)?\.{suffix}")
        if weights := [file for file in files if pattern.fullmatch(file)]:
            return small + weights
    return []


def _explain(name: str, error: Exception, cache: Path | None) -> InputError:
    from huggingface_hub.constants import HF_HUB_CACHE
    from huggingface_hub.errors import GatedRepoError, RepositoryNotFoundError

    # When a file's request fails, the client raises "not in the cache" from the real error.
    responses = (getattr(each, "response", None) for each in (error, error.__cause__))
    status = next((each.status_code for each in responses if each is not None), None)
    missing = isinstance(error, RepositoryNotFoundError) and not isinstance(error, GatedRepoError)
    if missing or status == 404:
        remedy = "check the name or path; for a private model, sign in with `hf auth login`"
        return InputError(name, "is not a file, a folder or a public model on the hub", remedy)
    if isinstance(error, GatedRepoError) or status in (401, 403):
        remedy = (
            f"ask for access at https://huggingface.co/{name}, and when it is granted sign in "
            "with `hf auth login` or set HF_TOKEN"
        )
        return InputError(name, "the hub refused it, as it does with a gated model", remedy)
    if status == 429:
        remedy = "wait a few minutes, or sign in with `hf auth login` for a higher limit"
        return InputError(name, "the hub's rate limit has been reached", remedy)
    if isinstance(error, OSError) and (error.filename or error.errno in _NO_ROOM):
        remedy = "check its permissions and free space, or choose another place"
        remedy += "" if cache else " with HF_HUB_CACHE"
        return AccessError(cache or HF_HUB_CACHE, f"cannot be written ({error.strerror})", remedy)
    cause = f"is not in the cache, and could not be downloaded ({type(error).__name__})"
    return InputError(name, cause, _OFFLINE.format(name=name))
