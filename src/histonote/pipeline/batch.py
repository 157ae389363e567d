"""A model's predictions for a batch of slides, and their files. `predict` and `run` share this."""

import dataclasses
import hashlib
import os
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from scipy.special import bdtrc

from histonote.cohort import SlideRecord
from histonote.errors import Failures, InputError
from histonote.evaluation.provenance import Provenance, Transfer, provenance_file, write_json
from histonote.evaluation.tile_scores import Heatmap, write_scores
from histonote.io.bags import Bag
from histonote.io.ids import loose_patient_key
from histonote.io.storage import together
from histonote.io.tables import write_table
from histonote.models.data import is_other_stain
from histonote.models.folder import Record
from histonote.models.model import EnsembleModel, Explanation, Model
from histonote.predictions import (
    OTHER_STAIN,
    PATIENTS_FILE,
    PREDICTIONS_FILE,
    UNFAMILIAR_FEATURES,
    Prediction,
    by_patient,
    tabulate,
)
from histonote.runtime import Progress

_USUAL_TILE_SIZE = (256, 256)
"""For a lone tile of another tool's, whose size nothing tells."""
_FEWEST_SLIDES = 10
_USUAL_SHARE, _SHIFTED_SHARE = 0.05, 0.15
"""Of flagged slides: at most among familiar ones, and at least in a shifted cohort."""

Explainer = Callable[[SlideRecord, Bag, Explanation, Model], None]
"""Writes why the model gave a slide's prediction."""


def predict_slides(
    model: Model,
    slides: Sequence[SlideRecord],
    failures: Failures,
    progress: Progress,
    *,
    held_out: Record | None = None,
    explain: Explainer | None = None,
) -> list[Prediction]:
    """Predict each slide that has a bag.

    A bag that cannot be used goes to `failures`. One that cannot be drawn keeps its prediction.

    Args:
        held_out: The model's record. Patients who are in it are then answered out of fold.
    """
    predictions, with_bag = [], [(slide, slide.bag) for slide in slides if slide.bag]
    for done, (slide, path) in enumerate(with_bag, start=1):
        try:
            bag, folds = model.read(path), held_out.folds(slide) if held_out else None
            explanation = model.explain(bag, slide.slide_id, folds)
            prediction = dataclasses.replace(
                explanation.prediction,
                patient_id=slide.patient_id,
                fold=folds[0] if folds else None,
            )
            if model.settings.he_only and is_other_stain(slide, path):
                flags = (*prediction.flags, OTHER_STAIN)
                prediction = dataclasses.replace(prediction, flags=flags, predominant={})
            predictions.append(prediction)
            if explain:
                explain(slide, bag, explanation._replace(prediction=prediction), model)
        except InputError as error:
            failures.add(error)
        progress("bags predicted", done, len(with_bag))
    return predictions


def judge_transfer(
    predictions: Sequence[Prediction], model: Model, record: Record | None
) -> Transfer | None:
    """Whether more of the slides are unlike the training slides than chance would make them.

    None for Batchkala et al.'s networks, which cannot tell.
    """
    if not isinstance(model, EnsembleModel):
        return None
    trained = set(record.trained_slides or ()) if record else set()
    new = [each for each in predictions if each.slide_id not in trained]
    judged = new if len(new) >= _FEWEST_SLIDES else predictions
    slides, flagged = len(judged), sum(UNFAMILIAR_FEATURES in each.flags for each in judged)
    count = f"{flagged:,} of {slides:,} {'new ' * (slides < len(predictions))}slides"
    found = f"{count} {'is' if flagged == 1 else 'are'} unlike those that the model was trained on"
    if slides < _FEWEST_SLIDES:
        message = f"Too few slides to say whether the model suits them: {found}."
        return Transfer(verdict="too few slides", slides=slides, flagged=flagged, message=message)
    if flagged >= _SHIFTED_SHARE * slides and bdtrc(flagged - 1, slides, _USUAL_SHARE) < 0.01:
        message = (
            f"Shifted: {found}, so do not rely on these predictions. Check the organ, the stain "
            "and the scanner. If those are right, label some of the slides, then evaluate and "
            "calibrate the model on them."
        )
        return Transfer(verdict="shifted", slides=slides, flagged=flagged, message=message)
    message = f"Familiar: {found}, and about one in twenty is usual."
    return Transfer(verdict="familiar", slides=slides, flagged=flagged, message=message)


def describe_predictions(
    predictions: Sequence[Prediction], model: Model, record: Record | None
) -> Provenance:
    """What `predictions.json` holds. It lists a training slide or patient only if predicted."""
    settings = model.settings
    known = Provenance(
        scheme=settings.scheme,
        target=settings.target,
        card=settings.card,
        transfer=judge_transfer(predictions, model, record),
    )
    if record is None:
        return known
    slides = set(record.trained_slides or ())
    patients = set(map(loose_patient_key, record.trained_patients or ()))
    own = {
        each.patient_id for each in predictions if loose_patient_key(each.patient_id) in patients
    }
    seen = {
        "trained_slides": tuple(each.slide_id for each in predictions if each.slide_id in slides),
        "trained_patients": tuple(sorted(own)),
        "complete": record.complete
        and all(each.patient_id or each.slide_id in slides for each in predictions),
    }
    return known.model_copy(update=seen)


def prediction_table(
    predictions: Sequence[Prediction],
    model: Model,
    *,
    patients: bool = False,
    out_of_fold: bool = False,
) -> tuple[list[str], list[list[object]]]:
    """The columns and rows of `predictions.csv`, or of `patients.csv`."""
    settings = model.settings
    return tabulate(
        by_patient(predictions, settings.target) if patients else predictions,
        settings.target,
        settings.scheme,
        out_of_fold=out_of_fold,
        ranks_only=settings.ranks_only,
        patients=patients,
    )


def save_predictions(
    folder: Path,
    predictions: Sequence[Prediction],
    model: Model,
    record: Record | None,
    out_of_fold: bool = False,
    model_folder: Path | None = None,
) -> Path:
    """Write both tables, and beside them what `evaluate` needs to know of the model.

    Args:
        model_folder: Where `evaluate` can look up every patient that the model was trained on.
    """
    table, known = folder / PREDICTIONS_FILE, describe_predictions(predictions, model, record)
    if model_folder is not None and record is not None:
        same_drive = model_folder.resolve().drive == folder.resolve().drive
        relative_path = (
            os.path.relpath(model_folder.resolve(), folder.resolve()) if same_drive else None
        )
        digest = hashlib.sha256(model.weights()).hexdigest()
        known = known.model_copy(update={"model": relative_path, "weights_sha256": digest})
    with together():
        for path, patients in ((table, False), (folder / PATIENTS_FILE, True)):
            write_table(
                path,
                *prediction_table(predictions, model, patients=patients, out_of_fold=out_of_fold),
            )
        write_json(provenance_file(table), known)
        # All are on disk now. A kill between their renames must not pair the old with the new.
        for path in (provenance_file(table), folder / PATIENTS_FILE):
            path.unlink(missing_ok=True)
    return table


def heatmap_of(bag: Bag, explanation: Explanation, with_bias: bool = True) -> Heatmap:
    """The tiles share the bias equally, so that a column adds up to the whole score."""
    size = bag.tile_size_level0 or _USUAL_TILE_SIZE
    shares = np.ones(len(bag.features)) if bag.weights is None else bag.weights.astype(np.float64)
    bias = np.outer(shares / shares.sum(), list(explanation.bias.values())) * with_bias
    heatmap = Heatmap(
        tuple(explanation.bias), explanation.tiles + bias, explanation.kind, bag.coords, size
    )
    if bag.all_coords is None or bag.all_rows is None:
        return heatmap
    return heatmap.spread(bag.all_coords, bag.all_rows)


def tile_tables(folder: Path) -> Explainer:
    """An explainer that writes only each slide's table of tile scores, into `folder`."""

    def explain(slide: SlideRecord, bag: Bag, explanation: Explanation, model: Model) -> None:
        write_scores(folder / f"{slide.slide_id}.csv", heatmap_of(bag, explanation))

    return explain
