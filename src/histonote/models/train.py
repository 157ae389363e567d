"""`train`: a cohort table and a folder of bags become a model folder."""

import dataclasses
import functools
import logging
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import numpy as np
from scipy.special import bdtr

from histonote.cohort import Cohort, SlideRecord, read_cohort
from histonote.errors import Failures, InputError
from histonote.evaluation.figures import Figures, measure
from histonote.evaluation.findings import examine
from histonote.evaluation.provenance import RECORD_FILE, Card, write_json
from histonote.evaluation.truth import Predictor, Truth, read_selected
from histonote.io.bags import Origin, bags_in
from histonote.io.barcodes import read_barcode
from histonote.io.storage import PathLike, as_path, as_private_as
from histonote.io.tables import TableLike, to_frame, write_table
from histonote.models import ensemble
from histonote.models.card import make_card
from histonote.models.data import (
    Example,
    Plan,
    assign_folds,
    find_examples,
    groups,
    one_fold,
    plan_training,
    validation_slides,
    without_other_stains,
)
from histonote.models.folder import SLIDE_PATIENTS_FILE, Record, prepare_model_folder, write_folder
from histonote.models.hierarchy import Hierarchy, make_targets
from histonote.models.model import LabelModel, Model, PaperModel, ensemble_model
from histonote.models.objectives import ColumnObjective, LabelObjective, Objective
from histonote.models.paper import training as paper
from histonote.models.settings import (
    EnsembleRecipe,
    PaperRecipe,
    Settings,
    TrainOptions,
    make_recipe,
)
from histonote.predictions import OUT_OF_FOLD_FILE, REPEATS_FILE, Prediction, tabulate
from histonote.runtime import Progress, silent
from histonote.scheme import Label, Scheme, load_scheme
from histonote.targets import AnyTarget, Labels

if TYPE_CHECKING:
    import pandas

log = logging.getLogger(__name__)

MAX_COMMUNICATOR_WIDTH = 8192
"""Its weights grow with the square of the width: here 1 GiB, and five times that in training."""
_SMALL_COHORT, _SMALL_COHORT_REPEATS = 1000, 3
"""With fewer patients, one split's out-of-fold scores are too noisy to choose the blend."""
_FEWEST_TO_CALIBRATE = 5
_IRRELEVANT_FINDINGS = ("repeated_slides", "too_few_test_positives")
"""The audit's findings that do not bear on training."""
_ONE_CLASS = "%s: only one class to train on for %s, so those scores mean nothing."


@dataclass(frozen=True)
class TrainResult:
    """What `train` made."""

    folder: Path
    labels: tuple[str, ...]
    """The score columns of the model's predictions."""
    ranks_only: tuple[str, ...]
    """Those whose scores are not calibrated."""
    trained_slides: tuple[str, ...]
    folds: int
    """0 for Batchkala et al.'s networks, which validate on one share of the patients."""
    figures: Figures | None
    """For the scheme's labels: out of fold or on the validation slides, without intervals. Those
    slides also chose the thresholds, so the figures of the calls are a little too high."""
    failures: tuple[InputError, ...]
    """The rows and bags that were left out."""
    card: Card
    """The cohort, the main figure and the limits. `print` shows it."""
    _table: tuple[list[str], list[list[object]]] = field(compare=False)

    def __repr__(self) -> str:
        figures = "".join(
            f"; {name} {x:.3f}" for name, x in list(self.card.performance.items())[:3]
        )
        return f"<TrainResult: {self.card.outcome}; {self.card.slides:,} slides{figures}>"

    def to_frame(self) -> "pandas.DataFrame":
        """Return the held-out predictions of the training slides, as in `out_of_fold.csv`."""
        return to_frame(*self._table)


def train(
    cohort: TableLike,
    features: PathLike,
    output: PathLike,
    *,
    target: str | None = None,
    survival: str | Sequence[str] | None = None,
    repeats: int | None = None,
    preset: str = "default",
    scheme: PathLike | None = None,
    labels: str | Sequence[str] | None = None,
    columns: Mapping[str, str] | None = None,
    group_by: str | None = None,
    aggregator: str | None = None,
    communicator: str | None = None,
    head: str | None = None,
    epochs: int | None = None,
    learning_rate: float | None = None,
    seed: int = 0,
    progress: Progress = silent,
) -> TrainResult:
    """Learn the scheme's labels, a column or survival, from the patients with no test slide.

    Args:
        cohort: A table with a row for each slide or for each patient.
        features: The folder of bags, each named after its slide.
        output: The model folder to write.
        target: A column to learn, as "COLUMN", "COLUMN:binary", "COLUMN:classes" or
            "COLUMN:number". "COLUMN:binary=MUT" names the positive value, and
            "COLUMN:classes=A,B" the only classes to learn.
        survival: The columns of the time and of the event, as "TIME,EVENT".
        repeats: How often to repeat the cross-validation. By default three times for a column or
            survival with under 1,000 patients, and otherwise once.
        preset: "default", an ensemble over folds; or "paper-abmil" or "paper-dsmil".
        scheme: A scheme's name or TOML file; the lung scheme for None.
        labels: Only these labels, or tasks such as "comb-3". A column that the scheme lacks
            becomes a label.
        columns: Our names of columns to the table's own, as in {"patient_id": "Case"}.
        group_by: A column, such as "site", whose groups stay in one fold, as patients always do.
        aggregator: "abmil" or "dsmil". This and the next two choose a network of Batchkala et al.
        communicator: "identity", "bahdanau" or "transformer".
        head: "linear", "communicating" or "depthwise".
        epochs: Overrides the preset's number of epochs, as `learning_rate` does its rate.
        seed: Sets the folds, the first weights and the order of the bags.

    Returns:
        The model's `card`, the rows and bags that were left out in `failures`, and the held-out
        predictions from `to_frame()`.

    >>> result = histonote.train("clinical.csv", "bags", "egfr", target="EGFR", epochs=1)
    >>> result.labels, "EGFR_call" in result.to_frame()
    (('EGFR',), True)
    """
    parts = {"aggregator": aggregator, "communicator": communicator, "head": head}
    recipe = make_recipe(
        preset, **parts, epochs=epochs, learning_rate=learning_rate, seed=seed, repeats=repeats
    )
    if survival is not None and not isinstance(survival, str):
        survival = ",".join(survival)
    options = TrainOptions(recipe=recipe, group_by=group_by, target=target, survival=survival)
    failures, folder, bags = Failures(), as_path(output), bags_in(as_path(features))
    loaded_scheme = load_scheme(scheme)
    if target is None and survival is None:
        table, loaded_scheme = read_selected(cohort, loaded_scheme, labels, failures, bags, columns)
    elif labels:
        raise InputError("--labels", "does not go with --target or --survival", "give one of them")
    else:
        table = read_cohort(
            cohort, loaded_scheme, failures, slide_ids=bags, labelled=False, columns=columns
        )
    with as_private_as([cohort, features]):
        trained = fit(table, loaded_scheme, bags, options, failures, progress, scratch=folder)
        trained.save(folder)
    settings = trained.model.settings
    assert settings.card is not None
    return TrainResult(
        folder,
        settings.labels,
        settings.ranks_only,
        trained_slides=trained.record.trained_slides or (),
        folds=settings.card.folds,
        figures=trained.figures,
        failures=tuple(failures),
        card=settings.card,
        _table=_table_of(trained.held_out, settings),
    )


@dataclass(frozen=True)
class Trained:
    """A model that has just been trained, with the record of its training."""

    model: Model
    record: Record
    held_out: Sequence[Prediction]
    """Out of fold, or of the validation slides."""
    repeats: Sequence[Prediction]
    """The same for each repeat on its own; empty if there is only one."""
    figures: Figures | None
    slide_patients: Sequence[tuple[str, str, int]]
    """The table's slides with their patients and their bags' sizes, for `predict` to know them."""

    def save(self, folder: Path) -> None:
        settings = self.model.settings
        tables: dict[str, tuple[Sequence[str], Sequence[Sequence[object]]]] = {
            OUT_OF_FOLD_FILE: _table_of(self.held_out if self.record.slide_folds else (), settings),
            REPEATS_FILE: _table_of(self.repeats, settings),
            SLIDE_PATIENTS_FILE: (("slide_id", "patient_id", "bag_bytes"), self.slide_patients),
        }
        writers: dict[str, Callable[[Path], None]] = {
            name: functools.partial(write_table, columns=columns, rows=rows)
            for name, (columns, rows) in tables.items()
            if rows
        }
        writers = {RECORD_FILE: functools.partial(write_json, content=self.record), **writers}
        write_folder(folder, settings, self.model.weights(), writers)


def _table_of(
    rows: Sequence[Prediction], settings: Settings
) -> tuple[list[str], list[list[object]]]:
    return tabulate(rows, settings.target, settings.scheme, ranks_only=settings.ranks_only)


@dataclass(frozen=True)
class _Fitted:
    model: Model
    held_out: Sequence[Prediction]
    details: dict[str, Any]
    repeats: Sequence[Prediction] = ()
    folds: Sequence[Sequence[int]] = ()
    """For each repeat, each slide's fold."""
    linear_share: float | None = None


def fit(
    cohort: Cohort,
    scheme: Scheme,
    bags: Mapping[str, Sequence[Path]],
    options: TrainOptions,
    failures: Failures,
    progress: Progress = silent,
    *,
    scratch: Path,
) -> Trained:
    """Train on a loaded cohort, and save nothing. `scratch` is the folder for the model."""
    cohort = cohort.named_as(bags)
    plan, he_only = without_other_stains(plan_training(cohort, scheme, options), bags)
    for finding in examine(cohort, scheme):
        if finding.kind not in (*_IRRELEVANT_FINDINGS, f"predicted_by_{plan.group_by}"):
            log.warning("%s: %s", cohort.path, finding)
    examples, origin = find_examples(plan.slides, bags, failures, progress)
    plan = plan.keeping([example.slide for example in examples], "no usable bag")
    plan.check()
    prepare_model_folder(scratch)

    if isinstance(options.recipe, PaperRecipe):
        fitted = _train_paper(plan, examples, origin, options.recipe, progress)
    else:
        fitted = _train_ensemble(plan, examples, origin, options.recipe, scratch, progress)
    model = fitted.model
    card = make_card(plan, model.settings, fitted.held_out, fitted.linear_share)
    model.settings = model.settings.model_copy(update={"card": card, "he_only": he_only})
    record = Record.made(model.settings, plan.slides, fitted.folds, plan.group_by, fitted.details)
    patients = {
        (slide.slide_id, slide.patient_id, bags[slide.slide_id][0].stat().st_size)
        for slide in cohort.slides
        if slide.slide_id in bags
        and slide.patient_id not in ("", read_barcode(slide.slide_id).patient)
    }
    figures = _figures(plan, fitted)
    return Trained(model, record, fitted.held_out, fitted.repeats, figures, sorted(patients))


def _train_ensemble(
    plan: Plan,
    examples: Sequence[Example],
    origin: Origin,
    recipe: EnsembleRecipe,
    scratch: Path,
    progress: Progress,
) -> _Fitted:
    slides = plan.slides
    objective, ranks_only, usual_repeats = _objective(plan)
    numbers = groups(slides, plan.group_by, plan.cohort.path)
    unit_groups = [numbers[unit[0]] for unit in objective.units]
    seeds = np.random.default_rng(recipe.seed).integers(2**63, size=recipe.repeats or usual_repeats)
    folds = np.array([assign_folds(unit_groups, objective.marks, recipe.folds, s) for s in seeds])
    recipe = recipe.model_copy(update={"folds": int(folds.max()) + 1, "repeats": len(folds)})
    _warn_of_classes_in_one_fold(plan, objective.classes_in_one_fold(folds[0]))
    paths, sites = (
        [each.path for each in examples],
        [slides[u[0]].site.casefold() for u in objective.units],
    )
    fitted = ensemble.fit(recipe, objective, paths, sites, folds, scratch, progress)

    head = fitted.head
    settings = Settings(
        target=cast("AnyTarget", head.target),
        scheme=plan.scheme if isinstance(head.target, Labels) else None,
        labels=head.target.outputs,
        thresholds=head.thresholds,
        ranks_only=ranks_only,
        calibration=head.calibration,
        linear_calibration=head.linear_calibration,
        origin=origin,
        recipe=fitted.recipe,
    )
    model = ensemble_model(settings, fitted.members)

    def out_of_fold(repeat: int | None) -> list[Prediction]:
        streams = fitted.streams if repeat is None else fitted.streams[:, repeat, None]
        rows = zip(
            slides, streams, fitted.distances, fitted.folds[repeat or 0].tolist(), strict=True
        )
        return [
            dataclasses.replace(
                model.prediction_from(slide.slide_id, scores, distances, out_of_fold=True),
                patient_id=slide.patient_id,
                fold=fold,
                repeat=repeat,
            )
            for slide, scores, distances, fold in rows
        ]

    if isinstance(model, LabelModel):
        parents = _predominant_parents(model, slides, out_of_fold(None))
        model.settings = settings.model_copy(update={"predominant_parents": parents})
    repeats = [row for n in range(len(folds)) if len(folds) > 1 for row in out_of_fold(n)]
    details = {"losses": fitted.losses, "blends": head.blends, "ridge": fitted.penalties}
    return _Fitted(
        model, out_of_fold(None), details, repeats, fitted.folds.tolist(), head.linear_share
    )


def _objective(plan: Plan) -> tuple[Objective, tuple[str, ...], int]:
    """What to fit, the outputs that will only rank, and the usual number of repeats."""
    target = plan.target
    if isinstance(target, Labels):
        labels = _known_labels(plan.cohort, plan.slides)
        table = make_targets(plan.slides, Hierarchy(plan.scheme, labels))
        if constant := [
            name for name, varied in zip(labels, table.varied, strict=False) if not varied
        ]:
            log.warning(_ONE_CLASS, plan.cohort.path, ", ".join(constant))
        ranks_only = tuple(name for n, name in enumerate(labels) if not table.trusted[:, n].any())
        return LabelObjective.of(Labels(columns=labels), plan.slides, table), ranks_only, 1
    objective = ColumnObjective.of(target, plan.slides, plan.values)
    scarce = target.gives_probabilities and objective.marks.sum(axis=0).min() < _FEWEST_TO_CALIBRATE
    repeats = _SMALL_COHORT_REPEATS if len(objective.units) < _SMALL_COHORT else 1
    return objective, target.outputs if scarce else (), repeats


def _warn_of_classes_in_one_fold(plan: Plan, names: Sequence[str]) -> None:
    if names:
        message = (
            "%s: all patients with one value of %s fell in the same fold, so the out-of-fold "
            "scores and the threshold mean little; add patients%s."
        )
        others = f" with another {plan.group_by}" if plan.group_by else ""
        log.warning(message, plan.cohort.path, ", ".join(names), others)


def _predominant_parents(
    model: LabelModel, slides: Sequence[SlideRecord], held_out: Sequence[Prediction]
) -> tuple[str, ...]:
    """The parents whose predominant child the model names better than always the commonest.

    The test is McNemar's exact one, one-sided at 5%, with one slide of each patient.
    """
    parents = []
    for parent, children in model.hierarchy.families.items():
        pairs = {}
        for slide, prediction in zip(slides, held_out, strict=True):
            marked = [name for name in children if slide.labels.get(name) is Label.PREDOMINANT]
            if len(marked) == 1 and parent in prediction.predominant:
                pairs[slide.patient] = (marked[0], prediction.predominant[parent])
        for commonest, _ in Counter(truth for truth, _ in pairs.values()).most_common(1):
            wins = sum(truth == named != commonest for truth, named in pairs.values())
            losses = sum(truth == commonest != named for truth, named in pairs.values())
            if wins and bdtr(losses, wins + losses, 0.5) < 0.05:
                parents.append(parent)
    return tuple(parents)


def _train_paper(
    plan: Plan, examples: Sequence[Example], origin: Origin, recipe: PaperRecipe, progress: Progress
) -> _Fitted:
    path = plan.cohort.path
    if recipe.communicator != "identity" and origin.width > MAX_COMMUNICATOR_WIDTH:
        cause = f"takes features up to {MAX_COMMUNICATOR_WIDTH:,} wide, not {origin.width:,}"
        raise InputError(f"the {recipe.communicator} communicator", cause, "use --preset default")
    held_out = _validation(plan, recipe)
    training = [example for example in examples if example.slide.slide_id not in held_out]
    validation = [example for example in examples if example.slide.slide_id in held_out]
    slides = [example.slide for example in training]
    labels = _known_labels(plan.cohort, slides)
    constant = [name for name in labels if len({s.targets([name])[0] for s in slides} - {-1}) == 1]
    if len(constant) == len(labels):
        cause = f"outside the validation patients, no slides differ in {', '.join(labels)}"
        raise InputError(path, cause, "add slides with other labels")
    if constant:
        log.warning(_ONE_CLASS, path, ", ".join(constant))
    if not any(each.slide.labels.keys() & labels for each in validation):
        cause = "the validation and training patients share no known label"
        raise InputError(path, cause, "label more slides")

    fitted = paper.fit(recipe, origin.width, labels, training, validation, progress)
    settings = Settings(
        target=Labels(columns=labels),
        scheme=plan.scheme,
        labels=labels,
        thresholds=fitted.best.thresholds,
        ranks_only=labels,
        origin=origin,
        recipe=recipe,
    )
    details = {
        "chosen_epoch": fitted.best.number,
        "epochs": [dataclasses.asdict(epoch) for epoch in fitted.history],
        "validation_slides": sorted(held_out),
    }
    model = PaperModel(settings, fitted.network)
    predictions = [
        model.prediction_from(example.slide.slide_id, probabilities)
        for example, probabilities in zip(validation, fitted.probabilities, strict=True)
    ]
    return _Fitted(model, predictions, details)


def _validation(plan: Plan, recipe: PaperRecipe) -> set[str]:
    share, names = recipe.validation_share, plan.cohort.labels
    if plan.group_by:
        return one_fold(plan.slides, plan.group_by, plan.cohort, share, recipe.seed)
    subtypes = set(names) - plan.scheme.parents(names).keys()
    return validation_slides(plan.slides, subtypes, share, recipe.seed)


def _known_labels(cohort: Cohort, slides: Sequence[SlideRecord]) -> tuple[str, ...]:
    """The labels known on some training slide. Any other output would be an untrained guess."""
    known = {name for slide in slides for name in slide.labels}
    if not known.intersection(cohort.labels):
        cause = f"no training slide has a known {' or '.join(cohort.labels)}"
        raise InputError(cohort.path, cause, "label more slides")
    if unseen := [name for name in cohort.labels if name not in known]:
        message = "%s: no training slide has a known %s, so the model leaves that out."
        log.warning(message, cohort.path, " or ".join(unseen))
    return tuple(name for name in cohort.labels if name in known)


def _figures(plan: Plan, fitted: _Fitted) -> Figures | None:
    if not isinstance(plan.target, Labels):
        return None
    labels, predicted = fitted.model.settings.labels, {p.slide_id: p for p in fitted.held_out}
    slides = [s for s in plan.slides if s.slide_id in predicted and s.labels.keys() & labels]
    truth = Truth.of(slides, labels, plan.scheme)
    return measure(truth, Predictor.of([predicted[slide.slide_id] for slide in slides], truth))
