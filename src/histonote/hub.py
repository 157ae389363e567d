"""Models from the Hugging Face hub: the only traffic, and none once a model is in the cache."""

import json
import logging
import re
from collections.abc import Sequence
from pathlib import Path

from histonote.errors import InputError

log = logging.getLogger(__name__)

CONFIG_FILE = "config.json"
# In order of preference. torch loads the last without running code, or not at all.
_WEIGHTS = ("model.safetensors", "pytorch_model.bin")
_SMALL_FILES = (".json", ".txt", ".model")  # settings and vocabularies
_REPOSITORY = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")
_OFFLINE = "connect once, or run `histonote fetch {name} -o DIR` on a machine with a network"


def is_hub_name(name: str) -> bool:
    return _REPOSITORY.fullmatch(name) is not None


def model_folder(name: str, needs: Sequence[str] = ()) -> Path:
    """The cached folder of a model, downloaded if it lacks its weights or one of `needs`."""
    from huggingface_hub import try_to_load_from_cache

    config = try_to_load_from_cache(name, CONFIG_FILE) if is_hub_name(name) else None
    if isinstance(config, str):
        folder = Path(config).parent
        if weight_files(folder) and all((folder / file).is_file() for file in needs):
            return folder
    log.info("Downloading %s; this happens once.", name)
    return download(name)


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
        if all(shard.is_file() for shard in shards):
            return shards
    return []


def download(name: str, cache: Path | None = None) -> Path:
    """Fetch a model's settings and one format of its weights. No code is fetched."""
    import huggingface_hub

    if not is_hub_name(name):
        raise InputError(name, "is no name of a model on the hub", "give it as owner/model")
    try:
        files = [file for file in huggingface_hub.list_repo_files(name) if "/" not in file]
        wanted = _wanted(files)
        # One at a time and the weights last, so that a model with weights has the rest too.
        paths = [huggingface_hub.hf_hub_download(name, file, cache_dir=cache) for file in wanted]
    except Exception as error:  # the kinds depend on the hub's choice of HTTP client
        raise _explain(name, error) from error
    if CONFIG_FILE not in wanted or not weight_files(folder := Path(paths[0]).parent):
        cause = f"lacks {CONFIG_FILE}, or weights named {' or '.join(_WEIGHTS)}"
        raise InputError(name, cause, "choose a model for timm or transformers")
    return folder


def _wanted(files: Sequence[str]) -> list[str]:
    small = [file for file in files if file.endswith(_SMALL_FILES)]
    for name in _WEIGHTS:
        stem, suffix = name.split(".")
        pattern = re.compile(rf"{stem}(-\d+-of-\d+)?\.{suffix}")
        if weights := [file for file in files if pattern.fullmatch(file)]:
            return small + weights
    return []


def _explain(name: str, error: Exception) -> InputError:
    from huggingface_hub.errors import GatedRepoError, RepositoryNotFoundError

    status = getattr(getattr(error, "response", None), "status_code", None)
    missing = isinstance(error, RepositoryNotFoundError) and not isinstance(error, GatedRepoError)
    if missing or status == 404:
        remedy = "check the name or path; for a private model, sign in with `hf auth login`"
        return InputError(name, "is no file or folder, and no public model on the hub", remedy)
    if isinstance(error, GatedRepoError) or status in (401, 403):
        remedy = (
            f"ask for access at https://huggingface.co/{name}, and when it is granted sign in "
            "with `hf auth login` or set HF_TOKEN"
        )
        return InputError(name, "the hub refused it, as it does with a gated model", remedy)
    if isinstance(error, OSError) and error.filename:
        cause = f"cannot be written ({error.strerror})"
        return InputError(error.filename, cause, "free some space, or move the cache with HF_HOME")
    cause = f"is not in the cache, and could not be downloaded ({type(error).__name__})"
    return InputError(name, cause, _OFFLINE.format(name=name))
