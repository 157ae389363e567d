"""A model's predictions for a batch of bags, and their files. `predict` and `run` both end here."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from histonote.cohort import SlideRecord
from histonote.errors import Failures, InputError
from histonote.evaluation.provenance import Provenance, provenance_file
from histonote.evaluation.tile_scores import TILES_FOLDER, Heatmap, write_scores
from histonote.io.bags import Bag
from histonote.io.storage import together
from histonote.models.folder import Record, write_json
from histonote.models.model import Explanation, Model
from histonote.predictions import PREDICTIONS_FILE, Prediction, write_predictions
from histonote.runtime import Progress

_USUAL_TILE_SIZE = (256, 256)
"""For a lone tile of another tool's, whose size nothing tells."""


class Subject(NamedTuple):
    slide_id: str
    bag: Path
    slide: Path | None = None
    fold: int | None = None
    """The fold that held this slide's patient, for an out-of-fold prediction."""
    slide_mpp: float | None = None
    """The pixel size that the user gave, for a slide that records none or is not at hand."""


Explainer = Callable[[Subject, Bag, Explanation, Model, Path], None]
"""Writes why the model gave a prediction, into a folder."""


def predict_all(
    model: Model,
    subjects: Sequence[Subject],
    folder: Path,
    explain: Explainer | None,
    failures: Failures,
    progress: Progress,
) -> list[Prediction]:
    """A bag that cannot be used goes to `failures`. One that cannot be drawn keeps its row."""
    predictions = []
    for done, subject in enumerate(subjects, start=1):
        try:
            bag = model.read(subject.bag)
            explanation = model.predict(subject.slide_id, bag, subject.fold)
            predictions.append(explanation.prediction)
            if explain:
                explain(subject, bag, explanation, model, folder / TILES_FOLDER)
        except InputError as error:
            failures.add(error)
        progress("bags predicted", done, len(subjects))
    return predictions


def predict_slides(
    model: Model,
    slides: Sequence[SlideRecord],
    failures: Failures,
    progress: Progress,
    *,
    held_out: Record | None = None,
    explain: Explainer | None = None,
) -> list[Prediction]:
    """Predict each slide that has a bag. With `held_out`, trained patients answer out of fold."""
    subjects = [
        Subject(
            each.slide_id,
            each.bag,
            each.slide,
            held_out and held_out.fold(each.slide_id, each.patient_id),
        )
        for each in slides
        if each.bag
    ]
    return predict_all(model, subjects, Path(), explain, failures, progress)


def save_predictions(
    folder: Path,
    predictions: Sequence[Prediction],
    model: Model,
    record: Record | None,
    out_of_fold: bool = False,
) -> Path:
    """Write the table, and beside it whom the model has seen, which `evaluate` checks."""
    settings, table = model.settings, folder / PREDICTIONS_FILE
    seen = record.model_dump(include={"trained_patients", "trained_slides"}) if record else {}
    with together():
        write_predictions(
            table,
            predictions,
            settings.labels,
            settings.scheme,
            out_of_fold=out_of_fold or any(each.out_of_fold for each in predictions),
            ranks_only=settings.ranks_only,
        )
        write_json(provenance_file(table), Provenance(scheme=settings.scheme, **seen))
        # Both are on disk now. A kill between their renames must not pair the old with the new.
        provenance_file(table).unlink(missing_ok=True)
    return table


def heatmap_of(bag: Bag, explanation: Explanation, model: Model) -> Heatmap:
    """Each tile takes an equal share of the bias, so that a column adds up to the whole logit."""
    labels = model.settings.labels
    shares = [explanation.bias[label] / len(explanation.tiles) for label in labels]
    size = bag.tile_size_level0 or _USUAL_TILE_SIZE
    return Heatmap(labels, explanation.tiles + shares, explanation.kind, bag.coords, size)


def tile_tables(folder: Path) -> Explainer:
    """Write each slide's tile scores as a table in `folder`, which is a run's `tiles`."""
    return lambda subject, bag, result, model, _: explain_by_table(
        subject, bag, result, model, folder
    )


def explain_by_table(
    subject: Subject, bag: Bag, explanation: Explanation, model: Model, folder: Path
) -> None:
    write_scores(folder / f"{subject.slide_id}.csv", heatmap_of(bag, explanation, model))
