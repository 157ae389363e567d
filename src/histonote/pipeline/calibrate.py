"""`calibrate`: refit a model's calibration and thresholds on a few labels from another hospital."""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from histonote.cohort import SlideRecord, read_cohort
from histonote.errors import Failures, InputError
from histonote.evaluation.metrics import best_threshold
from histonote.evaluation.provenance import RECORD_FILE, write_json
from histonote.io.bags import bags_in, only_bag
from histonote.io.storage import PathLike, as_path, as_private_as, atomic_path, read_bytes
from histonote.io.tables import TableLike, to_frame
from histonote.models.calibration import Line, fit_line
from histonote.models.data import Plan, plan_for, without_other_stains
from histonote.models.folder import (
    PRIVATE_FILES,
    Record,
    prepare_model_folder,
    read_record,
    write_folder,
)
from histonote.models.hierarchy import Hierarchy, make_targets
from histonote.models.model import EnsembleModel, Model, load_model
from histonote.models.objectives import ColumnObjective
from histonote.models.settings import Calibration, Settings
from histonote.runtime import Progress, silent
from histonote.scheme import load_scheme
from histonote.targets import FEWEST_PATIENTS, Binary, Floats, Labels, Target

if TYPE_CHECKING:
    import pandas

_COLUMNS = ("output", "slope", "shift", "threshold_before", "threshold_after")
_Change = tuple[str, float, float, float | None, float | None]


@dataclass(frozen=True)
class CalibrateResult:
    """What `calibrate` made."""

    folder: Path
    patients: int
    """Those whose labels were used."""
    refitted: tuple[str, ...]
    unchanged: tuple[str, ...]
    """The labels that had too few local patients with and without them."""
    failures: tuple[InputError, ...]
    """The rows and bags that were left out."""
    _changes: Sequence[_Change] = dataclasses.field(repr=False)

    def to_frame(self) -> "pandas.DataFrame":
        """Return a row for each refitted output: its new score is `slope` * the old + `shift`."""
        return to_frame(_COLUMNS, self._changes)


def calibrate(
    model: PathLike,
    cohort: TableLike,
    features: PathLike,
    output: PathLike,
    *,
    columns: Mapping[str, str] | None = None,
    progress: Progress = silent,
) -> CalibrateResult:
    """Refit a model's calibration and thresholds on local labels. Its weights stay as they are.

    Args:
        model: The folder that `train` or `share` wrote.
        cohort: A table with the model's columns. Patients with a test slide are left out.
        features: The folder of bags.
        output: The model folder to write, which may be `model` itself.
        columns: Our names of columns to the table's own, as in {"patient_id": "Case"}.

    Returns:
        What was refitted, with the changes in `to_frame()`.

    >>> histonote.calibrate("model", "cohort.csv", "bags", "local_model").refitted
    ('luad', 'lusc')
    """
    source, folder, failures = as_path(model), as_path(output), Failures()
    loaded, record, bags = load_model(source), read_record(source), bags_in(as_path(features))
    settings = loaded.settings
    scheme = settings.scheme or load_scheme()
    if scheme == (shipped := load_scheme()):  # a model's copy lacks the words for its labels
        scheme = shipped
    labelled = isinstance(settings.target, Labels)
    table = read_cohort(
        cohort, scheme, failures, slide_ids=bags, labelled=labelled, columns=columns
    )
    plan = plan_for(table, scheme, settings.target)
    if settings.he_only:
        plan, _ = without_other_stains(plan, bags)
    scored = {}
    for done, slide in enumerate(plan.slides, start=1):
        try:
            if slide.slide_id not in bags:
                cause = f"has no bag for slide {slide.slide_id}"
                raise InputError(as_path(features), cause, "extract that slide, or remove its row")
            path = only_bag(slide.slide_id, bags[slide.slide_id])
            scored[slide.slide_id] = _scores(loaded, path, record.folds(slide) if record else None)
        except InputError as error:
            failures.add(error)
        progress("bags predicted", done, len(plan.slides))
    plan = plan.keeping(
        [slide for slide in plan.slides if slide.slide_id in scored], "no usable bag"
    )
    plan.check()
    refit = _refit_labels if labelled else _refit_column
    settings, changes = refit(loaded, plan, np.array(list(scored.values())))

    patients = len({slide.patient for slide in plan.slides})
    if settings.card:
        card = settings.card.model_copy(update={"calibrated_on": patients})
        settings = settings.model_copy(update={"card": card})
    with as_private_as([cohort, features, source / RECORD_FILE]):
        prepare_model_folder(folder)
        write_folder(
            folder, settings, loaded.weights(), _private_files(source, record, plan.slides)
        )
    refitted = tuple(change[0] for change in changes)
    unchanged = tuple(name for name in settings.labels if name not in refitted)
    return CalibrateResult(folder, patients, refitted, unchanged, tuple(failures), changes)


def _scores(model: Model, path: Path, folds: Sequence[int] | None) -> Floats:
    """Each output's score before the link. A patient who was trained on is scored out of fold."""
    explanation = model.explain(path, folds=folds)
    if explanation.kind == "attention":
        return model.settings.target.unlink(np.array([*explanation.prediction.scores.values()]))
    bias = np.array(list(explanation.bias.values()))
    return np.asarray(explanation.tiles.sum(axis=0, dtype=np.float64) + bias)


def _refitted(
    target: Target, scores: Floats, values: Floats, weights: Floats, cut: float | None
) -> Line:
    """The line from the model's scores to local ones.

    A yes-or-no score is first moved so that its `cut` lies at the local prevalence. The prior then
    favours leaving every call as it was, and only evidence moves one.
    """
    moved = 0.0
    if cut is not None and 0 < cut < 1:
        ends = target.unlink(np.array([cut, np.average(values[:, 0], weights=weights)]))
        moved = ends[1] - ends[0]
    line = fit_line(target, scores + moved, values, weights, calibrated=True)
    return line._replace(intercepts=line.intercepts + line.slope * moved)


def _composed(old: Calibration, slope: float, shift: float) -> Calibration:
    return Calibration(slope=slope * old.slope, intercept=slope * old.intercept + shift)


def _refit_column(model: Model, plan: Plan, scores: Floats) -> tuple[Settings, list[_Change]]:
    settings, values = model.settings, plan.values
    objective = ColumnObjective.of(settings.target, plan.slides, values)
    scores, values = objective.pooled(scores), objective.pooled(values)
    cut = settings.target.threshold if isinstance(settings.target, Binary) else None
    line = _refitted(settings.target, scores, values, objective.shares, cut)
    target = settings.target.with_threshold(settings.target.link(line.apply(scores)), values)
    shifts = line.intercepts.tolist()
    pairs = zip(settings.calibration, shifts, strict=True)
    calibration = tuple(_composed(old, line.slope, shift) for old, shift in pairs)
    before, after = (getattr(each, "threshold", None) for each in (settings.target, target))
    changes = [
        (n, line.slope, s, before, after) for n, s in zip(settings.labels, shifts, strict=True)
    ]
    return settings.model_copy(update={"target": target, "calibration": calibration}), changes


def _refit_labels(model: Model, plan: Plan, scores: Floats) -> tuple[Settings, list[_Change]]:
    """Refit each label that enough local patients have and lack. The others stay."""
    settings, changes = model.settings, list[_Change]()
    table = make_targets(plan.slides, Hierarchy(plan.scheme, settings.labels), FEWEST_PATIENTS)
    calibration, thresholds = list(settings.calibration), dict(settings.thresholds)
    for output, name in enumerate(settings.labels):
        rows = table.trusted[:, output]
        if not rows.any() or (calibration and not calibration[output].slope):
            continue
        values, weights = (each[rows] for each in table.for_scoring(output))
        own, slope, shift = scores[rows, output], 1.0, 0.0
        if isinstance(model, EnsembleModel):
            line = _refitted(
                settings.target, own[:, None], values[:, None], weights, thresholds[name]
            )
            slope, shift = line.slope, float(line.intercepts[0])
            calibration[output] = _composed(calibration[output], slope, shift)
            # For a calibrated score the prevalence maximises Youden's J, and on few patients it is
            # far steadier than the best cut among their scores.
            thresholds[name] = float(np.average(values, weights=weights))
        else:
            thresholds[name] = best_threshold(values.astype(np.int64), settings.target.link(own))
        changes.append((name, slope, shift, settings.thresholds[name], thresholds[name]))
    if not changes:
        cause = f"no label of the model has {FEWEST_PATIENTS} patients here with it and without it"
        raise InputError(plan.cohort.path, cause, "label more patients")
    update = {"calibration": tuple(calibration), "thresholds": thresholds}
    return settings.model_copy(update=update), changes


def _private_files(
    source: Path, record: Record | None, slides: Sequence[SlideRecord]
) -> dict[str, Callable[[Path], None]]:
    """The model's own, with the local patients added to those that `evaluate` must not score."""

    def copy(content: bytes, path: Path) -> None:
        with atomic_path(path) as temporary:
            temporary.write_bytes(content)

    writers: dict[str, Callable[[Path], None]] = {
        name: functools.partial(copy, read_bytes(source / name))
        for name in PRIVATE_FILES
        if (source / name).is_file()
    }
    if record is None:
        record = Record(patient_folds={}, slide_folds={}, group_by=None, details={}, complete=False)
    patients = {*(record.trained_patients or ()), *(slide.patient_id for slide in slides)} - {""}
    ids = {*(record.trained_slides or ()), *(slide.slide_id for slide in slides)}
    seen = {"trained_patients": tuple(sorted(patients)), "trained_slides": tuple(sorted(ids))}
    return writers | {
        RECORD_FILE: functools.partial(write_json, content=record.model_copy(update=seen))
    }
