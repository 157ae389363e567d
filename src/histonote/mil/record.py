"""Whom a model was trained on. This module needs no torch."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

from histonote.cohort import Case
from histonote.evaluation.provenance import RECORD_FILE, Provenance
from histonote.mil.folder import companion, read_json
from histonote.scheme import Scheme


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
        cases: Sequence[Case],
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
