"""`fetch`: download models now, so that a machine without a network can use them later."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from histonote import slides
from histonote.errors import Failures, InputError
from histonote.io import hub
from histonote.io.storage import PathLike, prepare_folder
from histonote.runtime import Progress, silent
from histonote.slides.encoders.catalogue import ENTRIES, entry_name


@dataclass(frozen=True)
class FetchedModel:
    """A model that is whole in `folder`, under the name by which it was asked for."""

    name: str
    folder: Path
    licence: str | None
    """Known only for the named encoders."""


@dataclass(frozen=True)
class FetchResult:
    """The models that `fetch` has, and why it lacks the others."""

    models: tuple[FetchedModel, ...]
    failures: tuple[InputError, ...]


def fetch(
    names: str | Sequence[str] = (), output: PathLike | None = None, *, progress: Progress = silent
) -> FetchResult:
    """Download the default encoder and the models that are named. None is ever updated.

    Args:
        names: Named encoders such as "uni", or any models on the hub, such as a tagger's encoder.
        output: A folder to carry to the other machine, where `HF_HUB_CACHE` is to name it. By
            default the models go into this machine's cache.
    """
    wanted = dict.fromkeys([slides.ENCODER, *([names] if isinstance(names, str) else names)])
    cache = None if output is None else Path(output)
    if cache:
        prepare_folder(cache)
    models, failures = [], Failures()
    for done, name in enumerate(wanted):
        progress("models", done, len(wanted))
        try:
            models.append(_fetch(name, cache))
        except InputError as error:
            failures.add(error)
    progress("models", len(wanted), len(wanted))
    return FetchResult(tuple(models), tuple(failures))


def _fetch(name: str, cache: Path | None) -> FetchedModel:
    if (entry := entry_name(name)) is None:
        return FetchedModel(name, hub.download(name.removeprefix("hf-hub:"), cache), None)
    repository, licence, _ = ENTRIES[entry]
    if repository is None:
        raise InputError(name, "its weights are not on the hub", "copy their file yourself")
    return FetchedModel(name, hub.download(repository, cache), licence)
