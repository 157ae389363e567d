"""The model card: what a model learned from, how it did on held-out patients, and its limits."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from histonote import __version__
from histonote.evaluation.metrics import Ranking, macro, spearman
from histonote.evaluation.provenance import Card
from histonote.evaluation.survival import concordance
from histonote.models.data import Plan
from histonote.models.settings import EnsembleRecipe, Settings
from histonote.predictions import Prediction, by_patient, scheme_families
from histonote.targets import Binary, Classes, Floats, Labels, Survival, Target

_SMALL_COHORT = 100


def _auc(target: Target, values: Floats, scores: Floats) -> dict[str, float | None]:
    if isinstance(target, Classes):
        values = (values == np.arange(len(target.classes))).astype(np.float64)
    known = np.nan_to_num(values, nan=-1).astype(np.int64)
    aucs = [Ranking(*columns).auc for columns in zip(known.T, scores.T, strict=True)]
    if isinstance(target, Labels):
        return {f"AUC of {name}": auc for name, auc in zip(target.outputs, aucs, strict=True)}
    return {"Macro AUC" if len(aucs) > 1 else "AUC": macro(aucs)}


def _spearman(target: Target, values: Floats, scores: Floats) -> dict[str, float | None]:
    once = np.ones((len(values), 1), np.uint8)
    return {"Spearman correlation": spearman(values[:, 0], scores[:, 0], once)[0]}


def _c_index(target: Target, values: Floats, scores: Floats) -> dict[str, float | None]:
    once = np.ones((len(values), 1), np.uint8)
    return {"C-index": concordance(values[:, 0], values[:, 1] == 1, scores[:, 0], once)[0]}


_MAIN_FIGURES: dict[str, Callable[[Target, Floats, Floats], dict[str, float | None]]] = {
    "auc": _auc,
    "spearman": _spearman,
    "c_index": _c_index,
}


def performance(
    plan: Plan, target: Target, predictions: Sequence[Prediction], linear: bool = False
) -> dict[str, float]:
    """The target's main figure, by patient. The scheme's labels are scored by slide.

    A child label is left out, as its AUC over all slides would only measure its parent.
    """
    if linear and not all(each.linear for each in predictions):
        return {}
    owners = {slide.slide_id: slide.patient for slide in plan.slides}
    if isinstance(target, Labels):
        roots = tuple(name for name in target.outputs if not plan.scheme.labels[name].parent)
        target, owners = Labels(columns=roots), {slide_id: slide_id for slide_id in owners}
    else:
        predictions = by_patient(predictions, target, owners)
    truth = dict(zip(owners.values(), dataclasses.replace(plan, target=target).values, strict=True))
    rows = [each.linear if linear else each.scores for each in predictions]
    scores = np.array([[row[name] for name in target.outputs] for row in rows])
    values = np.array([truth[each.slide_id] for each in predictions])
    with np.errstate(invalid="ignore", divide="ignore"):
        figures = _MAIN_FIGURES[target.metrics[0]](target, values, scores).items()
    return {name: round(float(x), 4) for name, x in figures if x is not None and np.isfinite(x)}


def make_card(
    plan: Plan, settings: Settings, held_out: Sequence[Prediction], linear_share: float | None
) -> Card:
    target, recipe, origin = settings.target, settings.recipe, settings.origin
    ensemble = recipe if isinstance(recipe, EnsembleRecipe) else None
    patients = len({slide.patient for slide in plan.slides})
    named = all(slide.names_patient for slide in plan.slides)
    sites = tuple(
        sorted({slide.site.casefold(): slide.site for slide in plan.slides if slide.site}.values())
    )
    figures = performance(plan, target, held_out)
    limits = {
        "It is for research, and is not a medical device.": True,
        "The figures are from the training hospitals' own patients. At another hospital, check "
        "predict's verdict, and calibrate the model on local labels.": True,
        "Not every slide named its patient, so one person's slides may lie in several folds, and "
        "the figures may be too high.": not named,
        f"With {patients} patients, the figures are uncertain.": named and patients < _SMALL_COHORT,
        "A site may give the outcome away. Train with --group-by site to see how the model does "
        "at a site that it has not seen.": len(sites) > 1 and plan.group_by != "site",
        f"The scores for {', '.join(settings.ranks_only)} only rank slides. They are not "
        "probabilities, and their calls are not findings.": bool(settings.ranks_only),
        **_unnamed_predominant(settings),
    }
    return Card(
        outcome=_outcome(target),
        patients=patients,
        slides=len(plan.slides),
        patients_named=named,
        sites=sites,
        counts=_counts(dataclasses.replace(plan, target=target)),
        encoder=str(origin.maker or f"an unrecorded encoder ({origin.width} features a tile)"),
        preset="default" if ensemble else f"paper-{recipe.model_dump()['aggregator']}",
        folds=ensemble.folds if ensemble else 0,
        repeats=(ensemble.repeats or 1) if ensemble else 1,
        group_by=plan.group_by,
        seed=recipe.seed,
        linear_share=linear_share,
        left_out=dict(plan.left_out),
        performance=figures,
        linear_performance=performance(plan, target, held_out, linear=True),
        limits=tuple(limit for limit, holds in limits.items() if holds),
        method=_method(plan, settings, named, linear_share),
    )


def _outcome(target: Target) -> str:
    if isinstance(target, Binary):
        return f"{target.name} ({target.classes[1]} against {target.classes[0]})"
    return target.name


def _unnamed_predominant(settings: Settings) -> Mapping[str, bool]:
    if settings.scheme is None or settings.predominant_parents is None:
        return {}
    return {
        f"It names no predominant child of {parent}, as out of fold it did not clearly beat always "
        "naming the commonest one.": parent not in settings.predominant_parents
        for parent in scheme_families(settings.scheme, settings.labels)
    }


def _counts(plan: Plan) -> dict[str, int]:
    target, values = plan.target, plan.values
    marks = {}
    if isinstance(target, Labels):
        marks = dict(zip(target.outputs, values.T == 1, strict=True))
    elif isinstance(target, Binary | Classes):
        marks = {name: values[:, 0] == number for number, name in enumerate(target.classes)}
    elif isinstance(target, Survival):
        marks = {"with an event": values[:, 1] == 1, "censored": values[:, 1] == 0}
    patients = np.array([slide.patient for slide in plan.slides])
    return {name: len(set(patients[rows])) for name, rows in marks.items()}


def _method(plan: Plan, settings: Settings, named: bool, linear_share: float | None) -> str:
    recipe = settings.recipe
    unit = plan.group_by or ("patient" if named else "slide or report")
    if not isinstance(recipe, EnsembleRecipe):
        return (
            f"A network of Batchkala et al. ({recipe.aggregator} aggregator, {recipe.communicator} "
            f"communicator, {recipe.head} head) was trained with histonote {__version__} for "
            f"{recipe.epochs} epochs. A validation set, split by {unit}, chose the epoch and the "
            "thresholds."
        )
    repeated = f", repeated {recipe.repeats} times" * ((recipe.repeats or 1) > 1)
    pooled = " A patient's score is the mean of their slides' scores." * (settings.scheme is None)
    return (
        f"An ensemble was trained with histonote {__version__} by {recipe.folds}-fold "
        f"cross-validation, split by {unit}{repeated}. Each model blends an attention-based "
        f"multiple-instance network, trained on {settings.target.loss_name}, with ridge regression "
        f"on the mean features (weight {linear_share:g}). The out-of-fold scores chose the blend "
        f"and set the calibration.{pooled}"
    )
