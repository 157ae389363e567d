"""What is known of the model behind a table of predictions, and whether it saw those patients."""

import contextlib
import json
import logging
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Literal, TypeVar

import pydantic

from histonote.cohort import Cohort, SlideRecord
from histonote.errors import InputError, NewerFormatError, first_problem, some
from histonote.io.ids import loose_patient_key
from histonote.io.storage import atomic_text, check_version, read_bytes
from histonote.io.tables import id_key
from histonote.io.text import decode
from histonote.predictions import OUT_OF_FOLD_FILE, REPEATS_FILE
from histonote.scheme import Scheme
from histonote.targets import AnyTarget

log = logging.getLogger(__name__)

FORMAT_VERSION = 2
"""Of a model's folder and of `predictions.json`. Version 1 had only the scheme's labels."""
MODEL_FILE, RECORD_FILE = "model.json", "training.json"
RESTORE = "restore the model folder from a copy, or train again"

_Content = TypeVar("_Content", bound=pydantic.BaseModel)


class Card(pydantic.BaseModel, frozen=True):
    """What a model learned from, how well it did, and its limits. It names no patient or slide."""

    outcome: str
    patients: int
    """Where `patients_named` is false, each slide or report counts as one."""
    slides: int
    patients_named: bool
    sites: tuple[str, ...]
    counts: dict[str, int]
    """The patients in each class, with each label, or with an event."""
    encoder: str
    preset: str
    folds: int
    """0 for Batchkala et al.'s networks, which validate on one share of the patients."""
    repeats: int
    group_by: str | None
    seed: int
    linear_share: float | None
    """The linear models' weight in the blend; for a scheme, that of its top-level labels."""
    left_out: dict[str, int]
    """The number of the table's slides that were not trained on, by reason."""
    performance: dict[str, float]
    """The main figure on held-out patients, by name, such as "AUC"."""
    linear_performance: dict[str, float]
    """The same for a linear model on the mean features."""
    limits: tuple[str, ...]
    method: str
    """How it was trained, in sentences for a manuscript."""
    calibrated_on: int = 0
    """The number of local patients on whom `calibrate` refitted it."""

    def __repr__(self) -> str:
        return f"<Card: {self.outcome}; {self.patients:,} patients, {self.slides:,} slides>"

    def __str__(self) -> str:
        """The card as Markdown."""
        size = f"{self.patients:,} patients and " * self.patients_named + f"{self.slides:,} slides"
        figures = [
            f"{name} {value:.3f}"
            + (
                f" (linear model {self.linear_performance[name]:.3f})"
                if name in self.linear_performance
                else ""
            )
            for name, value in self.performance.items()
        ]
        facts = {
            "Trained on": [size + f" from {len(self.sites):,} sites" * (len(self.sites) > 1)],
            "Patients": [f"{name}: {count:,}" for name, count in self.counts.items()],
            "Slides left out": [f"{why}: {count:,}" for why, count in self.left_out.items()],
            "Sites": list(self.sites),
            "Encoder": [self.encoder],
            "Out of fold" if self.folds else "On the validation patients": figures,
            "Calibrated again on": [f"{self.calibrated_on:,} patients"] * bool(self.calibrated_on),
        }
        lines = [f"- **{title}:** {'; '.join(items)}" for title, items in facts.items() if items]
        limits = "\n".join(f"- {limit}" for limit in self.limits)
        parts = (
            f"# Model card: {self.outcome}",
            "\n".join(lines),
            self.method,
            "## Limits",
            limits,
        )
        return "\n\n".join(parts) + "\n"


class Transfer(pydantic.BaseModel, frozen=True):
    """Whether a batch of slides looks like those that the model was trained on."""

    verdict: Literal["familiar", "shifted", "too few slides"]
    slides: int
    """Those that were judged. Slides that were trained on count only if there are few others."""
    flagged: int
    message: str


class Provenance(pydantic.BaseModel, frozen=True):
    """The `predictions.json` beside a table, and the first part of a model's `training.json`.

    A field is None where the file does not say.
    """

    format_version: int = FORMAT_VERSION
    scheme: Scheme | None = None
    target: AnyTarget | None = None
    card: Card | None = None
    transfer: Transfer | None = None
    trained_patients: tuple[str, ...] | None = None
    trained_slides: tuple[str, ...] | None = None
    """Those that set weights or thresholds. Beside predictions, only the ones that are in them."""
    model: str | None = None
    """Beside predictions: the path of the model's folder, whose record has the whole lists."""
    weights_sha256: str | None = None
    complete: bool = True
    """False if the model may have seen patients of these slides whom the lists do not name."""

    @property
    def patients_named(self) -> bool:
        """Whether training knew each slide's patient, so that its folds kept patients whole."""
        return self.card.patients_named if self.card else bool(self.trained_patients)


def write_json(path: Path, content: pydantic.BaseModel) -> None:
    with atomic_text(path) as file:
        file.write(content.model_dump_json(indent=2) + "\n")


def read_json(path: Path, kind: type[_Content]) -> _Content:
    try:
        content = json.loads(decode(read_bytes(path), path))
        check_version(path, content.get("format_version"), FORMAT_VERSION)
        return kind.model_validate(content)
    except pydantic.ValidationError as error:
        raise InputError(path, f"is damaged ({first_problem(error)})", RESTORE) from error
    except (AttributeError, ValueError) as error:
        raise InputError(path, "is damaged, or is not from a histonote model", RESTORE) from error


def provenance_file(table: Path) -> Path:
    in_model = table.name in (OUT_OF_FOLD_FILE, REPEATS_FILE)
    return table.with_name(RECORD_FILE) if in_model else table.with_suffix(".json")


def read_provenance(table: Path, model: Path | None) -> Provenance:
    """What the file beside `table` says, with all that its model's own record adds."""
    path, known = provenance_file(table), Provenance()
    if path.is_file():
        try:
            known = read_json(path, Provenance)
        except NewerFormatError:
            raise
        except InputError:  # it may be another tool's
            log.warning("%s: is not a record of a model's training, so it is ignored.", path)
    if model is None and known.model is not None:
        with contextlib.suppress(InputError):  # the model has moved or been replaced since
            found = read_json(table.parent / known.model / MODEL_FILE, Provenance)
            if found.weights_sha256 == known.weights_sha256:
                model = table.parent / known.model
    if model is None:
        return known
    has_record = (model / RECORD_FILE).is_file()  # a shared model has none
    stored = read_json(model / (RECORD_FILE if has_record else MODEL_FILE), Provenance)
    fields = {
        name: getattr(known, name) or getattr(stored, name) for name in ("scheme", "target", "card")
    }
    if has_record:
        fields |= stored.model_dump(include={"trained_patients", "trained_slides", "complete"})
    return known.model_copy(update=fields)


def check_exposure(
    slides: Sequence[SlideRecord], cohort: Cohort, known: Provenance
) -> tuple[list[str], list[str]]:
    """Of `slides`, which are not out of fold: the patients known to be trained on, and warnings."""
    trained_slides = set(map(id_key, known.trained_slides or ()))
    trained = {loose_patient_key(id_key(patient)) for patient in known.trained_patients or ()}
    own = (slide.patient for slide in cohort.slides if slide.slide_id in trained_slides)
    trained |= set(map(loose_patient_key, own))
    exposed = (slide for slide in slides if loose_patient_key(slide.patient) in trained)
    if trained and (seen := _ids(exposed)):
        return seen, [
            f"The model was trained on {len(seen):,} of the scored patients ({some(seen)}), so the "
            "figures are too high. Score only patients that it never saw, or give the model's "
            "folder in place of the predictions for its out-of-fold figures."
        ]
    unlisted = known.trained_patients is None and known.trained_slides is None
    return [], _suspicions(slides, cohort) if unlisted or not known.complete else []


def _suspicions(slides: Sequence[SlideRecord], cohort: Cohort) -> list[str]:
    """All that the table alone can tell."""
    training = {slide.patient for slide in cohort.slides if slide.labels and slide.may_train}
    groups = {
        "Scored test patients who also have training slides": [
            slide for slide in slides if slide.split == "test" and slide.patient in training
        ],
        "Scored patients who are not marked as test": [
            slide for slide in slides if slide.split != "test"
        ],
    }
    return [
        f"{who}: {len(ids):,} ({some(ids)}). If the model was trained on them, the figures are too "
        "high; --model with the folder that train wrote has that checked."
        for who, group in groups.items()
        if (ids := _ids(group))
    ]


def _ids(slides: Iterable[SlideRecord]) -> list[str]:
    return sorted({slide.patient: slide.patient_id or slide.slide_id for slide in slides}.values())
