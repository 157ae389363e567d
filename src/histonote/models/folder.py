"""The model folder: JSON, CSV and safetensors, never a pickle. This module needs no torch.

A save has one moment at which the new model takes over: the rename of `model.json`. Before it, the
weights and the companions (the training record and the out-of-fold table) are written under names
that hold the weights' hash. After it, the companions get their plain names.
"""

import hashlib
import json
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Self, TypeVar

from pydantic import BaseModel, Field, ValidationError

from histonote import __version__
from histonote.cohort import SlideRecord
from histonote.errors import InputError, first_problem
from histonote.evaluation.provenance import OUT_OF_FOLD_FILE, RECORD_FILE, Provenance
from histonote.io.storage import atomic_path, atomic_text, check_version, read_bytes, together
from histonote.io.text import decode
from histonote.models.settings import Settings
from histonote.scheme import Scheme

FORMAT_VERSION = 1
MODEL_FILE = "model.json"
MAX_MODEL_FILE_BYTES = 2**20
RESTORE = "restore the model folder from a copy, or train again"

_COMPANIONS = (RECORD_FILE, OUT_OF_FOLD_FILE)
_ANY_HASH = "?" * 12
_Content = TypeVar("_Content", bound=BaseModel)


class _Manifest(Settings, frozen=True):
    format_version: int
    written_by: str = ""
    """The release, so that a later one can tell which faults of earlier ones to allow for."""
    weights_sha256: str = Field(pattern="^[0-9a-f]{64}$")


def write_folder(
    folder: Path,
    settings: Settings,
    weights: bytes,
    companions: Mapping[str, Callable[[Path], None]],
) -> None:
    """Replace the folder's model. `companions` gives a function that writes each, by file name."""
    digest = hashlib.sha256(weights).hexdigest()
    stamp = {"format_version": FORMAT_VERSION, "written_by": __version__, "weights_sha256": digest}
    with together():
        with atomic_path(folder / _weights_file(digest)) as temporary:
            temporary.write_bytes(weights)
        for name, write in companions.items():
            write(folder / _staged(name, digest))
        write_json(folder / MODEL_FILE, _Manifest.model_validate(dict(settings) | stamp))

    for name in _COMPANIONS:  # all at once, so that none outlasts its model
        (folder / name).unlink(missing_ok=True)
    for name in companions:
        (folder / _staged(name, digest)).replace(folder / name)
    for pattern in (_weights_file(_ANY_HASH), *(_staged(name, _ANY_HASH) for name in _COMPANIONS)):
        for path in folder.glob(pattern):
            if path.name != _weights_file(digest):
                path.unlink(missing_ok=True)


def read_folder(folder: Path) -> tuple[Settings, bytes]:
    """The settings and the weights."""
    manifest = _read_manifest(folder)
    path = folder / _weights_file(manifest.weights_sha256)
    if not path.is_file():
        raise InputError(path, "the model's weights are missing", RESTORE)
    weights = read_bytes(path)
    if hashlib.sha256(weights).hexdigest() != manifest.weights_sha256:
        raise InputError(path, "the model's weights are damaged", RESTORE)
    return Settings(**{name: getattr(manifest, name) for name in Settings.model_fields}), weights


def companion(folder: Path, name: str) -> Path:
    """The file `name` of the folder's present model, even if its save was stopped at the end."""
    staged = folder / _staged(name, _read_manifest(folder).weights_sha256)
    return staged if staged.is_file() else folder / name


def write_json(path: Path, content: BaseModel) -> None:
    with atomic_text(path) as file:
        file.write(content.model_dump_json(indent=2) + "\n")


def read_json(path: Path, kind: type[_Content]) -> _Content:
    try:
        content = json.loads(decode(read_bytes(path), path))
        check_version(path, content["format_version"], FORMAT_VERSION)
        return kind.model_validate(content)
    except ValidationError as error:
        raise InputError(path, f"is damaged ({first_problem(error)})", RESTORE) from error
    except (KeyError, RecursionError, TypeError, ValueError) as error:
        raise InputError(path, "is damaged, or is not from a histonote model", RESTORE) from error


def _read_manifest(folder: Path) -> _Manifest:
    if not (path := folder / MODEL_FILE).is_file():
        cause = f"is no model folder (it has no {MODEL_FILE})"
        raise InputError(folder, cause, "give the folder that train wrote")
    if path.stat().st_size > MAX_MODEL_FILE_BYTES:
        raise InputError(path, f"passes the limit of {MAX_MODEL_FILE_BYTES:,} bytes", RESTORE)
    return read_json(path, _Manifest)


def _weights_file(digest: str) -> str:
    return f"weights-{digest[:12]}.safetensors"


def _staged(name: str, digest: str) -> str:
    return f".{digest[:12]}-{name}"


class Record(Provenance, frozen=True):
    patient_folds: dict[str, int]
    """By id in lower case. Empty for the paper's presets, as is `slide_folds`."""
    slide_folds: dict[str, int]
    group_by: str | None
    details: dict[str, Any]
    """How the training went, for people to read."""

    @classmethod
    def of(
        cls,
        scheme: Scheme,
        cases: Sequence[SlideRecord],
        folds: Mapping[str, int],
        group_by: str | None,
        details: dict[str, Any],
    ) -> Self:
        """`folds` is by slide id."""
        named = [case for case in cases if case.patient_id]
        return cls(
            scheme=scheme,
            trained_patients=tuple(sorted({case.patient_id for case in named})),
            trained_slides=tuple(case.slide_id for case in cases),
            patient_folds={c.patient_id.casefold(): folds[c.slide_id] for c in named if folds},
            slide_folds=dict(folds),
            group_by=group_by,
            details=details,
        )

    def fold(self, slide_id: str, patient_id: str = "") -> int | None:
        """The fold that holds this slide or its patient; None if no fold does."""
        return self.slide_folds.get(slide_id, self.patient_folds.get(patient_id.casefold()))


def read_record(folder: Path) -> Record | None:
    """The record in a model folder; None if it was removed, as it should be before sharing."""
    path = companion(folder, RECORD_FILE)
    return read_json(path, Record) if path.is_file() else None
