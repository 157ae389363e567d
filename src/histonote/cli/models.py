"""The commands for models: `train`, `predict`, `calibrate` and `share`."""

import math
import shlex
import textwrap
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

import histonote
from histonote.cli.evaluation import figures_table
from histonote.cli.slides import slide_options
from histonote.cli.terminal import (
    PATH,
    column_option,
    finish,
    labels_option,
    reporting,
    say,
    scheme_option,
)
from histonote.errors import counted, printable
from histonote.models.settings import PARTS, PRESETS
from histonote.predictions import MEMBERS_DISAGREE, OTHER_STAIN, UNFAMILIAR_FEATURES

_PART = "Train Batchkala et al.'s network with this part."
_OVERRULES = "In place of the preset's."
_FLAGS = {
    UNFAMILIAR_FEATURES: "unlike the training slides",
    MEMBERS_DISAGREE: "the ensemble's models disagree",
    OTHER_STAIN: "not H&E",
}
_VALIDATED = "The figures are of the validation slides, which chose the epoch, so they run high."
_BY_PATIENT = "The figures are out of fold: no patient is scored by a model that saw them."
_BY_SLIDE = (
    "The figures are out of fold, but not every slide names its patient. If one person has several "
    "slides, the figures are too high: add a column patient_id."
)


def target_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add --target, --survival and --repeats, which `train` and `run` share."""
    target = click.option(
        "--target",
        metavar="COLUMN[:KIND]",
        help="Learn this column. KIND is binary, classes or number, if its values leave that open.",
    )
    survival = click.option(
        "--survival", metavar="TIME,EVENT", help="Learn a risk from these two columns."
    )
    repeats = click.option(
        "--repeats",
        type=int,
        help="Repeat the cross-validation.  [default: 3 for an outcome in a small cohort, else 1]",
    )
    return target(survival(repeats(command)))


_features_option = click.option(
    "--features", required=True, type=PATH, help="Folder of bags, ours or another tool's."
)


@click.command(
    epilog="Example: histonote train clinical.csv --features bags/ --target EGFR -o model/"
)
@click.argument("cohort", type=PATH)
@_features_option
@click.option("-o", "--output", required=True, type=PATH, help="Folder for the model.")
@target_options
@click.option(
    "--preset",
    type=click.Choice(list(PRESETS)),
    default="default",
    help="Our ensemble, or one of Batchkala et al.'s networks.",
)
@scheme_option
@labels_option
@column_option
@click.option("--group-by", metavar="COLUMN", help="Keep each site, say, within one fold.")
@click.option("--aggregator", type=click.Choice(PARTS["aggregator"]), help=_PART)
@click.option("--communicator", type=click.Choice(PARTS["communicator"]), help=_PART)
@click.option("--head", type=click.Choice(PARTS["head"]), help=_PART)
@click.option("--epochs", type=int, help=_OVERRULES)
@click.option("--learning-rate", type=float, help=_OVERRULES)
@click.option("--seed", default=0, help="One seed gives one model.")
def train(cohort: Path, features: Path, output: Path, **options: Any) -> None:
    """Learn labels, a clinical column or survival from feature bags.

    COHORT has a row for each slide or each patient, and optionally the columns site and split.
    Without --target or --survival, its columns of the scheme's labels are learned: 1 present,
    2 predominant, 0 absent, empty unknown. Patients with a test slide are left out.
    """
    with reporting() as progress:
        result = histonote.train(cohort, features, output, **options, progress=progress)
        say(_summary(result, cohort))
    finish(1, result.failures)


def _summary(result: "histonote.TrainResult", cohort: Path) -> str:
    card = result.card
    patients = f" of {counted(card.patients, 'patient')}" if card.patients_named else ""
    lines = [f"Trained on {counted(card.slides, 'slide')}{patients}: {card.outcome}."]
    if left_out := "; ".join(f"{count:,} {why}" for why, count in card.left_out.items()):
        lines.append(f"Slides left out: {left_out}.")
    out_of_fold = _BY_PATIENT if card.patients_named else _BY_SLIDE
    lines.append(out_of_fold if result.folds else _VALIDATED)
    parts = ["\n".join(textwrap.fill(printable(line), 100) for line in lines)]
    if result.figures:
        parts.append(figures_table({"model": result.figures}))
    for name, value in card.performance.items() if result.figures is None else ():
        linear = card.linear_performance.get(name, math.nan)
        parts.append(f"{name}: {value:.3f}; a linear model on the mean features has {linear:.3f}.")
    if result.ranks_only:
        parts.append(_only_ranks(result.ranks_only))
    ending = f"The model is in {result.folder}, and MODEL_CARD.md there gives its limits."
    if result.folds:
        command = shlex.join(["histonote", "evaluate", str(result.folder), str(cohort)])
        ending += f"\nFor intervals, and whether this beats guessing: {command}"
    return "\n\n".join([*parts, ending])


def _only_ranks(names: tuple[str, ...]) -> str:
    advice = "Use them to order slides, and do not read their calls as findings."
    return printable(f"The scores for {', '.join(names)} are not calibrated. {advice}")


@click.command(epilog="Example: histonote predict model/ new_slides/ -o results/ --heatmaps")
@click.argument("model", type=PATH)
@click.argument("inputs", nargs=-1, required=True, type=PATH, metavar="INPUT...")
@click.option("-o", "--output", required=True, type=PATH, help="Folder for predictions.csv.")
@click.option("--patients", type=PATH, help="A table that gives each slide's patient.")
@click.option("--heatmaps", is_flag=True, help="Also write tile scores, pictures and GeoJSON.")
@click.option(
    "--encoder", type=PATH, help="The model's encoder, if it has moved or must be downloaded."
)
@click.option("--scheme", type=PATH, help="Refuse a model of another scheme than this one.")
@slide_options
def predict(model: Path, inputs: tuple[Path, ...], output: Path, **options: Any) -> None:
    """Predict for slides or bags, and say whether the model suits them.

    An INPUT is a slide, a bag, or a folder of either. A slide that comes without its bag is
    extracted with the encoder and scale that MODEL was trained on.
    """
    with reporting() as progress:
        result = histonote.predict(model, inputs, output, **options, progress=progress)
        if result.table:
            unjudged = "This preset cannot tell whether the slides are like its training slides."
            say(textwrap.fill(result.transfer.message, 100) if result.transfer else unjudged)
            say(f"Predicted {counted(len(result.predictions), 'slide')}; see {result.table}")
            flags = Counter(flag for each in result.predictions for flag in each.flags)
            for flag, count in flags.items():
                say(f"Flagged {flag} ({_FLAGS[flag]}): {counted(count, 'slide')}")
            if unnamed := sum(not each.patient_id for each in result.predictions):
                say(
                    f"No patient is known for {counted(unnamed, 'slide')}, so each has its own row "
                    "in patients.csv; --patients names them."
                )
            if result.ranks_only:
                say(_only_ranks(result.ranks_only))
    finish(len(result.predictions), result.failures)


@click.command(
    epilog="Example: histonote calibrate model/ local.csv --features bags/ -o local_model/"
)
@click.argument("model", type=PATH)
@click.argument("cohort", type=PATH)
@_features_option
@click.option("-o", "--output", required=True, type=PATH, help="Folder for the calibrated model.")
@column_option
def calibrate(model: Path, cohort: Path, features: Path, output: Path, **options: Any) -> None:
    """Refit a model's calibration and thresholds on local labels.

    COHORT has the columns that MODEL was trained on. Patients with a test slide are left out, so
    that they can show whether it helped. The order of the slides' scores does not change.
    """
    with reporting() as progress:
        result = histonote.calibrate(model, cohort, features, output, **options, progress=progress)
        say(
            printable(
                f"Calibrated {', '.join(result.refitted)} on {counted(result.patients, 'patient')}."
            )
        )
        if result.unchanged:
            say(f"Left as they were, for too few local labels: {', '.join(result.unchanged)}.")
        say(f"The model is in {result.folder}. Evaluate it on other patients than these.")
    finish(1, result.failures)


@click.command(epilog="Example: histonote share model/ -o model_to_send/")
@click.argument("model", type=PATH)
@click.option("-o", "--output", required=True, type=PATH, help="Folder for the copy.")
def share(model: Path, output: Path) -> None:
    """Copy a model without the ids of its patients and slides."""
    with reporting():
        say(f"The model in {histonote.share(model, output)} names no patient and no slide.")
