"""`fetch`: download models now, so that a machine without a network can use them later."""

from collections.abc import Sequence
from dataclasses import astuple, dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from histonote import slides
from histonote.errors import Failures, InputError
from histonote.io import hub
from histonote.io.storage import PathLike, prepare_folder
from histonote.io.tables import to_frame
from histonote.runtime import Progress, silent
from histonote.slides.encoders.catalogue import ENTRIES, entry_name

if TYPE_CHECKING:
    import pandas


@dataclass(frozen=True)
class FetchedModel:
    """A model that has been downloaded to `folder`, with the name that was asked for."""

    name: str
    folder: Path
    licence: str | None
    """Known only for the named encoders."""


@dataclass(frozen=True)
class FetchResult:
    """The models that are now on this machine, and the errors of those that are not."""

    models: tuple[FetchedModel, ...]
    failures: tuple[InputError, ...]

    def to_frame(self) -> "pandas.DataFrame":
        """A row for each model: `name`, `folder` and `licence`."""
        return to_frame(("name", "folder", "licence"), map(astuple, self.models))


def fetch(
    names: str | Sequence[str] = (), output: PathLike | None = None, *, progress: Progress = silent
) -> FetchResult:
    """Download the default encoder and the models that are named. None is ever updated.

    Args:
        names: Named encoders such as "uni", or any models on the hub, such as a tagger's encoder.
        output: A folder to carry to the other machine, where `HF_HUB_CACHE` is to name it. By
            default the models go into this machine's cache.

    Returns:
        Each model's folder and licence, and the errors of those that failed.

    Example:
        >>> [model.folder.is_dir() for model in histonote.fetch().models]
        [True]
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
