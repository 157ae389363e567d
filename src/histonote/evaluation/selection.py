"""Which slides are scored, and why each of the others is not."""

import logging
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass

from histonote.cohort import Cohort, SlideRecord
from histonote.errors import InputError, some
from histonote.evaluation.provenance import Provenance, check_exposure
from histonote.evaluation.result import FlowStep
from histonote.io.ids import patient_key
from histonote.io.splits import split_name
from histonote.io.tables import loose_name
from histonote.predictions import Prediction

log = logging.getLogger(__name__)

Predicted = tuple[Mapping[str, Prediction], Provenance]
"""One model's predictions by slide id, and what is known of that model."""


@dataclass(frozen=True)
class Selection:
    split: str
    slides: list[SlideRecord]
    """In order of their ids."""
    flow: tuple[FlowStep, ...]
    without_labels: tuple[str, ...]
    without_prediction: tuple[str, ...]
    trained_on: tuple[str, ...]
    warnings: tuple[str, ...]


def select(
    cohort: Cohort, labelled: Collection[str], models: Sequence[Predicted], split: str | None
) -> Selection:
    """Keep the `labelled` slides of `split` that every model predicts without having seen them."""
    slides = sorted({each.slide_id: each for each in cohort.slides}.values(), key=_slide_id)
    slides = [slide for slide in slides if slide.slide_id]
    predicted = {name for name in models[0][0] if all(name in rows for rows, _ in models)}
    tested = any(slide.split == "test" and slide.slide_id in predicted for slide in slides)
    split, own_word = _chosen_split(split or ("test" if tested else "all"), slides)
    flow = [FlowStep("In the cohort", _patients(slides), len(slides))]

    def leave_out(reason: str, leaves: Callable[[SlideRecord], bool]) -> list[SlideRecord]:
        nonlocal slides
        if gone := list(filter(leaves, slides)):
            before, slides = _patients(slides), [slide for slide in slides if not leaves(slide)]
            flow.append(FlowStep(reason, before - _patients(slides), len(gone)))
        return gone

    leave_out(
        f"Not in the {split} split",
        lambda slide: (
            _word(slide) != loose_name(split) if own_word else split not in ("all", slide.split)
        ),
    )
    unlabelled = leave_out("No known label", lambda slide: slide.slide_id not in labelled)
    missing = leave_out("No prediction", lambda slide: slide.slide_id not in predicted)
    if not slides:
        cause = f"has no slide with both a known label and a prediction (rows: {split})"
        raise InputError(cohort.path, cause, "check the slide ids and --split")
    cross_validated = all(each.out_of_fold for each in models[0][0].values())
    if expected := [slide for slide in missing if slide.may_train or not cross_validated]:
        message = "%s: %d labelled slides, such as %s, have no prediction and are not scored."
        log.warning(message, cohort.path, len(expected), expected[0].slide_id)

    seen = {name for model in models for name in _trained_on(slides, cohort, *model)}
    trained = leave_out("Patient was trained on", lambda slide: slide.slide_id in seen)
    names = sorted({each.patient: each.patient_id or each.slide_id for each in trained}.values())
    remedy = "give the model's folder in place of the predictions, to score them out of fold"
    if not slides:
        cause = "the model was trained on every patient who could be scored"
        raise InputError(cohort.path, cause, f"predict new patients, or {remedy}")
    if names:
        message = "The model was trained on %d patients (%s), who are not scored; %s."
        log.warning(message, len(names), some(names), remedy)
    warnings = dict.fromkeys(
        warning
        for rows, provenance in models
        for warning in check_exposure(_not_out_of_fold(slides, rows), cohort, provenance)[1]
    )
    for warning in warnings:
        log.warning("%s", warning)
    return Selection(
        split,
        slides,
        (*flow, FlowStep("Scored", _patients(slides), len(slides))),
        tuple(slide.slide_id for slide in unlabelled if slide.slide_id in predicted),
        tuple(map(_slide_id, missing)),
        tuple(names),
        tuple(warnings),
    )


def _chosen_split(word: str, slides: Sequence[SlideRecord]) -> tuple[str, bool]:
    """The split to score, and whether it is the table's own word for one of several test sets."""
    meaning = split_name(word) or word.lower()
    cells = {slide.cells.get("split", "") for slide in slides if slide.split == meaning}
    words = set(map(loose_name, cells))
    is_own = len(words) > 1 and loose_name(word) in words - {meaning}
    return word.lower() if is_own else meaning, is_own


def _word(slide: SlideRecord) -> str:
    return loose_name(slide.cells.get("split", ""))


def _trained_on(
    slides: Sequence[SlideRecord],
    cohort: Cohort,
    rows: Mapping[str, Prediction],
    provenance: Provenance,
) -> list[str]:
    """The slides that were predicted by a model that had learned from their patient."""
    by_whole_model = _not_out_of_fold(slides, rows)
    named = set(check_exposure(by_whole_model, cohort, provenance)[0])
    seen = {
        slide.patient for slide in by_whole_model if (slide.patient_id or slide.slide_id) in named
    }

    # Cross-validation kept a patient's slides together only if training knew the patient.
    folds = defaultdict(list)
    for slide in cohort.slides:
        if slide.slide_id in rows and rows[slide.slide_id].out_of_fold:
            folds[slide.patient].append((slide.slide_id, rows[slide.slide_id].fold))
    whole = set(map(patient_key, provenance.trained_patients or ()))
    repeated = bool(provenance.card and provenance.card.repeats > 1)

    def was_divided(patient: str) -> bool:
        by_slide = dict(folds[patient])
        unrecorded = repeated or None in by_slide.values()
        unknown = (
            provenance.trained_patients is not None and patient not in whole and len(by_slide) > 1
        )
        return len(set(by_slide.values()) - {None}) > 1 or (unknown and unrecorded)

    return [
        slide.slide_id
        for slide in slides
        if (
            was_divided(slide.patient)
            if rows[slide.slide_id].out_of_fold
            else slide.patient in seen
        )
    ]


def _not_out_of_fold(
    slides: Sequence[SlideRecord], rows: Mapping[str, Prediction]
) -> list[SlideRecord]:
    """The slides that the whole ensemble predicted, and not only the models that left them out."""
    return [slide for slide in slides if not rows[slide.slide_id].out_of_fold]


def _patients(slides: Sequence[SlideRecord]) -> int:
    return len({slide.patient for slide in slides})


def _slide_id(slide: SlideRecord) -> str:
    return slide.slide_id
