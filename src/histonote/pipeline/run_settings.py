"""A run's options. They are remembered in its folder, so that leaving one out changes nothing."""

import contextlib
import hashlib
import logging
import os
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any

import pydantic

from histonote import slides as defaults
from histonote.errors import InputError, check_choice, checked_settings
from histonote.io.storage import atomic_text
from histonote.notes import DEFAULT_DETECTOR
from histonote.notes.detect import DETECTORS

log = logging.getLogger(__name__)

INPUTS_FOLDER = "inputs"
"""Where a run keeps the DataFrames that it was given, so that it can be repeated."""

FEATURE_OPTIONS = ("encoder", "mpp", "tile_px", "precision", "stain", "max_tiles", "icc")
"""Changing one of these calls for new bags."""
EXTRACT_OPTIONS = (*FEATURE_OPTIONS, "slide_mpp", "slide_mpp_table", "masks", "scheduler")

_PATH_LISTS = ("reports", "slides", "tables", "mapping")
_PATHS = ("features", "slide_mpp_table", "masks")
_NAMES_OR_PATHS: dict[str, Callable[[str, Path], bool]] = {
    "detector": lambda value, path: value not in DETECTORS and path.is_dir(),
    "scheme": lambda value, path: path.is_file(),
    "encoder": lambda value, path: path.exists(),
}
"""Whether each one's value means that path. A project's folder may well be called `kidney`."""
_OPTIONS = {"tables": "table", "columns": "column"}
_RIVALS = ("labels", "target", "survival")
"""Each says what to learn, so giving one clears the others."""


class RunSettings(pydantic.BaseModel, frozen=True):
    """The options of `run`, under the same names."""

    reports: tuple[Path, ...] = ()
    slides: tuple[Path, ...] = ()
    features: Path | None = None
    tables: tuple[Path, ...] = ()
    mapping: tuple[Path, ...] = ()
    pattern: str | None = None
    columns: tuple[str, ...] = ()
    """Each as OURS=YOURS."""
    detector: str = DEFAULT_DETECTOR
    id_column: str = "id"
    text_column: str = "text"
    scheme: str | None = None
    labels: tuple[str, ...] = ()
    target: str | None = None
    survival: str | None = None
    clinical: tuple[str, ...] = ()
    repeats: int | None = None
    group_by: str | None = None
    seed: int = 0
    encoder: str | None = None
    mpp: float | None = None
    tile_px: int | None = None
    precision: str = defaults.FAST
    stain: str = "none"
    max_tiles: int | None = None
    icc: bool = False
    slide_mpp: float | None = None
    slide_mpp_table: Path | None = None
    masks: Path | None = None
    scheduler: str | None = None

    @property
    def own_columns(self) -> dict[str, str]:
        return dict(pair.split("=", 1) for pair in self.columns)

    @property
    def learns_labels(self) -> bool:
        """Whether the scheme's labels are learned, and not a column."""
        return not self.target and not self.survival

    def as_json(self) -> dict[str, Any]:
        """The settings as `run.json` holds them, with absolute paths."""
        return _with_paths(self.model_dump(mode="json"), Path.absolute)


def _with_paths(settings: Mapping[str, Any], change: Callable[[Path], Path]) -> dict[str, Any]:
    changed = dict(settings)
    for name, value in settings.items():
        if name in _PATH_LISTS:
            changed[name] = [str(change(Path(each))) for each in value]
        elif value and name in (*_PATHS, *_NAMES_OR_PATHS):
            path = change(Path(value))
            changed[name] = (
                str(path) if name in _PATHS or _NAMES_OR_PATHS[name](value, path) else value
            )
    return changed


def remembered(record: Mapping[str, Any], folder: Path) -> RunSettings:
    """Return the settings in a run's `record`. Inputs that moved with the folder are followed."""

    def located(path: Path) -> Path:
        # Release 0.1.0 stored paths as they were typed, mostly in a folder above the results.
        # Another project's folder may have files of the same names, so it comes last.
        above = folder.resolve().parents
        places = [parent / path for parent in above]
        places.insert(0 if Path.cwd() in above else len(places), path)
        if path.is_absolute() and (then := record.get("folder")):
            with contextlib.suppress(ValueError):  # on another drive
                places.insert(
                    0, Path(os.path.normpath(folder.resolve() / os.path.relpath(path, then)))
                )
        found = next(filter(Path.exists, places), path)
        return found.relative_to(Path.cwd()) if found.is_relative_to(Path.cwd()) else found

    stored = checked_settings(RunSettings, record.get("settings", {}), str(folder / "run.json"))
    return RunSettings.model_validate(_with_paths(stored.model_dump(mode="json"), located))


def updated(
    last: RunSettings, given: Mapping[str, Any], clear: Collection[str], folder: Path
) -> RunSettings:
    """Return the `last` settings, less those to `clear`, and with the `given` ones."""
    names = {option(name).removeprefix("--"): name for name in RunSettings.model_fields}
    cleared = set()
    for word in clear:
        if word not in RunSettings.model_fields:
            check_choice("clear", word := word.removeprefix("--"), names)
        cleared.add(names.get(word, word))
    if any(given.get(name) for name in _RIVALS):
        cleared.update(_RIVALS)
    kept = last.model_dump(exclude=cleared)
    new = {name: _plain(name, value, folder) for name, value in given.items()}
    if given.get("columns"):  # naming one more column forgets none of the others
        pairs = dict(pair.split("=", 1) for pair in kept.get("columns", ())) | given["columns"]
        new["columns"] = [f"{ours}={theirs}" for ours, theirs in pairs.items()]
    settings = checked_settings(RunSettings, kept | new, "run")
    _check_remembered_files(settings, given.keys())
    _check_inputs(settings)
    before, now = last.as_json(), settings.as_json()
    if last != RunSettings():
        for name in (name for name in now if before[name] != now[name]):
            log.info(
                "%s is now %s; it was %s.", option(name), _shown(now[name]), _shown(before[name])
            )
    return settings


def option(name: str) -> str:
    """A setting's name on the command line."""
    return "--" + _OPTIONS.get(name, name).replace("_", "-")


def _plain(name: str, value: Any, folder: Path) -> object:
    is_one = isinstance(value, str | os.PathLike) or hasattr(value, "columns")
    if name in _PATH_LISTS:
        return [_as_file(each, folder) for each in ([value] if is_one else value)]
    if name in ("labels", "clinical", "columns"):
        return [value] if is_one else list(value)
    if name == "survival" and not is_one:
        return ",".join(value)
    return str(_as_file(value, folder)) if is_one else value


def _as_file(value: Any, folder: Path) -> object:
    if not hasattr(value, "columns"):
        return value
    has_ids = any(name is not None for name in value.index.names)
    text = value.convert_dtypes().to_csv(index=has_ids)
    path = folder / INPUTS_FOLDER / f"{hashlib.sha256(text.encode()).hexdigest()[:12]}.csv"
    with atomic_text(path) as file:
        file.write(text)
    return path


def _check_remembered_files(settings: RunSettings, given: Collection[str]) -> None:
    for name in (name for name in (*_PATH_LISTS, *_PATHS) if name not in given):
        value = getattr(settings, name)
        for path in value if name in _PATH_LISTS else filter(None, [value]):
            if not path.exists():
                remedy = f"give {option(name)} again, or drop it with --clear {option(name)[2:]}"
                raise InputError(path, "is an input of the last run, and is gone", remedy)


def _check_inputs(settings: RunSettings) -> None:
    if not settings.reports and not settings.tables:
        raise InputError("run", "no reports or labels are named", "add --reports or --table")
    if not settings.slides and settings.features is None:
        raise InputError("run", "no slides are named", "add --slides, or --features for bags")


def _shown(setting: object) -> str:
    text = ", ".join(setting) if isinstance(setting, list) else setting
    return "not given" if text in (None, "") else str(text)
