"""The model folder: JSON, CSV and safetensors, never a pickle. This module needs no torch."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, Field

from histonote import __version__
from histonote.cohort import SlideRecord
from histonote.errors import InputError
from histonote.evaluation.provenance import (
    FORMAT_VERSION,
    MODEL_FILE,
    RECORD_FILE,
    RESTORE,
    Provenance,
    read_json,
    write_json,
)
from histonote.io.ids import loose_patient_key
from histonote.io.storage import (
    atomic_path,
    atomic_text,
    check_replaceable,
    prepare_folder,
    read_bytes,
    together,
)
from histonote.models.settings import Settings
from histonote.predictions import OUT_OF_FOLD_FILE, REPEATS_FILE

CARD_FILE, SLIDE_PATIENTS_FILE = "MODEL_CARD.md", "slide_patients.csv"

PRIVATE_FILES = (RECORD_FILE, OUT_OF_FOLD_FILE, REPEATS_FILE, SLIDE_PATIENTS_FILE)
"""Those that name patients or slides. Prediction works without them."""
_BEGINNINGS = {
    MODEL_FILE: r'\{\s*"(scheme|target)"|(?s:.*)"weights_sha256"',
    RECORD_FILE: r'\{\s*"format_version"',
    CARD_FILE: "# Model card: ",
    **dict.fromkeys((OUT_OF_FOLD_FILE, REPEATS_FILE), "slide_id,.*,flags"),
    SLIDE_PATIENTS_FILE: "slide_id,patient_id,bag_bytes",
}


class _Manifest(Settings, frozen=True):
    format_version: int
    written_by: str = ""
    """The release, so that a later one can tell which faults of earlier ones to allow for."""
    weights_sha256: str = Field(pattern="^[0-9a-f]{64}$")


def prepare_model_folder(folder: Path) -> None:
    """Make the folder, unless saving a model there would replace a file of the user's."""
    for name, beginning in _BEGINNINGS.items():
        check_replaceable(folder / name, beginning)
    prepare_folder(folder)


def write_folder(
    folder: Path, settings: Settings, weights: bytes, private: Mapping[str, Callable[[Path], None]]
) -> None:
    """Replace the folder's model.

    Everything is on disk before anything is replaced. The earlier model's private files then go
    first and the new ones come last, so that a kill never pairs one model with another's patients.

    Args:
        private: For each of `PRIVATE_FILES` that the model has, a function that writes it.
    """
    digest = hashlib.sha256(weights).hexdigest()
    stamp = {"format_version": FORMAT_VERSION, "written_by": __version__, "weights_sha256": digest}
    with together():
        with atomic_path(folder / _weights_file(digest)) as temporary:
            temporary.write_bytes(weights)
        write_json(folder / MODEL_FILE, _Manifest.model_validate(dict(settings) | stamp))
        if settings.card:
            with atomic_text(folder / CARD_FILE) as file:
                file.write(str(settings.card))
        for name, write in private.items():
            write(folder / name)
        for name in (*PRIVATE_FILES, CARD_FILE):
            (folder / name).unlink(missing_ok=True)
    for path in folder.glob(_weights_file("?" * 12)):
        if path.name != _weights_file(digest):
            path.unlink(missing_ok=True)


def read_folder(folder: Path) -> tuple[Settings, bytes]:
    """The settings and the weights. Raises if either is missing or damaged."""
    if not (folder / MODEL_FILE).is_file():
        cause = f"is not a model's folder (it has no {MODEL_FILE})"
        raise InputError(folder, cause, "give the folder that train wrote")
    manifest = read_json(folder / MODEL_FILE, _Manifest)
    path = folder / _weights_file(manifest.weights_sha256)
    if not path.is_file():
        raise InputError(path, "the model's weights are missing", RESTORE)
    weights = read_bytes(path)
    if hashlib.sha256(weights).hexdigest() != manifest.weights_sha256:
        raise InputError(path, "the model's weights are damaged or cut short", RESTORE)
    return Settings(**{name: getattr(manifest, name) for name in Settings.model_fields}), weights


def _weights_file(digest: str) -> str:
    return f"weights-{digest[:12]}.safetensors"


class Folds(BaseModel, frozen=True):
    """The folds of one repeat. Empty for Batchkala et al.'s networks."""

    patient_folds: dict[str, int]
    slide_folds: dict[str, int]

    @classmethod
    def of(cls, slides: Sequence[SlideRecord], folds: Sequence[int]) -> "Folds":
        pairs = list(zip(slides, folds, strict=False))
        return Folds(
            patient_folds={s.patient: fold for s, fold in pairs if s.patient_id or s.report_id},
            slide_folds={slide.slide_id: fold for slide, fold in pairs},
        )

    def fold(self, slide_id: str, patient_id: str = "") -> int | None:
        """The fold that holds this slide or its patient; None if no fold does."""
        return self.slide_folds.get(slide_id, self._by_key.get(loose_patient_key(patient_id)))

    @cached_property
    def _by_key(self) -> dict[str, int]:
        return {loose_patient_key(patient): fold for patient, fold in self.patient_folds.items()}


class Record(Folds, Provenance, frozen=True):
    """`training.json`: whom the model was trained on, with the folds of the first repeat."""

    later_repeats: tuple[Folds, ...] = ()
    group_by: str | None
    details: dict[str, Any]
    """How the training went, for people to read."""

    @classmethod
    def made(
        cls,
        settings: Settings,
        slides: Sequence[SlideRecord],
        folds: Sequence[Sequence[int]],
        group_by: str | None,
        details: dict[str, Any],
    ) -> Self:
        """`folds` has each slide's fold in each repeat."""
        first, *later = (Folds.of(slides, repeat) for repeat in folds or [()])
        return cls(
            scheme=settings.scheme,
            target=settings.target,
            card=settings.card,
            trained_patients=tuple(sorted({slide.patient_id for slide in slides} - {""})),
            trained_slides=tuple(slide.slide_id for slide in slides),
            patient_folds=first.patient_folds,
            slide_folds=first.slide_folds,
            later_repeats=tuple(later),
            group_by=group_by,
            details=details,
        )

    def folds(self, slide: SlideRecord) -> list[int] | None:
        """The slide's fold in each repeat; None if neither it nor its patient was in a fold."""
        repeats, patient = (self, *self.later_repeats), slide.patient_id or slide.report_id
        found = (repeat.fold(slide.slide_id, patient) for repeat in repeats)
        return [fold for fold in found if fold is not None] or None


def read_record(folder: Path) -> Record | None:
    """The record in a model's folder; None for a shared model."""
    path = folder / RECORD_FILE
    return read_json(path, Record) if path.is_file() else None
