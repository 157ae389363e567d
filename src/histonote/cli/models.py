"""The commands for models: `train`, `predict` and `ablate`."""

import shlex
from collections import Counter
from pathlib import Path
from typing import Any

import click

import histonote
from histonote.cli.evaluation import figures_table
from histonote.cli.slides import slide_options
from histonote.cli.terminal import (
    PATH,
    counted,
    finish,
    labels_option,
    reporting,
    say,
    scheme_option,
)
from histonote.models.settings import PARTS, PRESETS

_PART = "Train the paper's network with this part."
_OVERRULES = "In place of the preset's."


@click.command(epilog="Example: histonote train cohort.csv --features bags/ -o model/")
@click.argument("cohort", type=PATH)
@click.option(
    "--features", required=True, type=PATH, help="Folder of bags, ours or another tool's."
)
@click.option("-o", "--output", required=True, type=PATH, help="Folder for the model.")
@click.option(
    "--preset",
    type=click.Choice(list(PRESETS)),
    default="default",
    help="Our ensemble, or one of the first paper's networks.",
)
@scheme_option
@labels_option
@click.option("--group-by", metavar="COLUMN", help="Keep each site, say, within one fold.")
@click.option("--aggregator", type=click.Choice(PARTS["aggregator"]), help=_PART)
@click.option("--communicator", type=click.Choice(PARTS["communicator"]), help=_PART)
@click.option("--head", type=click.Choice(PARTS["head"]), help=_PART)
@click.option("--epochs", type=int, help=_OVERRULES)
@click.option("--learning-rate", type=float, help=_OVERRULES)
@click.option("--seed", default=0, help="One seed gives one model.")
def train(cohort: Path, features: Path, output: Path, **options: Any) -> None:
    """Learn a cohort's labels from feature bags.

    COHORT has the columns slide_id, patient_id, optionally site and split, and one for each label
    to learn: 1 present, 2 predominant, 0 absent, empty unknown. Patients with a test slide are left
    out.
    """
    with reporting() as progress:
        result = histonote.train(cohort, features, output, **options, progress=progress)
        say(_summary(result, cohort))
    finish(1, result.failures)


def _summary(result: "histonote.TrainResult", cohort: Path) -> str:
    slides = counted(len(result.trained_slides), "slide")
    if result.folds:
        head = (
            f"Trained {result.folds} members on {slides}. Each slide is scored by the member that "
            "never saw it.\nThese scores also chose the thresholds, so subset accuracy flatters."
        )
    else:
        head = (
            f"Trained on {slides}, validation included.\n"
            "The validation slides chose the epoch and thresholds, so their scores flatter."
        )
    parts = [head, figures_table({"model": result.figures})]
    if result.ranks_only:
        parts.append(
            f"Not calibrated, so the score only ranks slides: {', '.join(result.ranks_only)}."
        )
    ending = f"The model is in {result.folder}"
    if result.folds:
        command = shlex.join(["histonote", "evaluate", str(result.folder), str(cohort)])
        ending += f"\nFor intervals, and predictors to compare with: {command}"
    return "\n\n".join([*parts, ending])


@click.command(epilog="Example: histonote predict model/ new_slides/ -o results/ --heatmaps")
@click.argument("model", type=PATH)
@click.argument("inputs", nargs=-1, required=True, type=PATH, metavar="INPUT...")
@click.option("-o", "--output", required=True, type=PATH, help="Folder for predictions.csv.")
@click.option("--heatmaps", is_flag=True, help="Also write tile scores, pictures and GeoJSON.")
@click.option(
    "--encoder", type=PATH, help="The model's encoder, if it has moved or must be downloaded."
)
@click.option("--scheme", type=PATH, help="Refuse a model of another scheme than this one.")
@slide_options
def predict(model: Path, inputs: tuple[Path, ...], output: Path, **options: Any) -> None:
    """Predict each label for slides or bags.

    An INPUT is a slide, a bag, or a folder of either. A slide that comes without its bag is
    extracted with the encoder and scale that MODEL was trained on.
    """
    with reporting() as progress:
        result = histonote.predict(model, inputs, output, **options, progress=progress)
        if result.table:
            say(f"Predicted {counted(len(result.predictions), 'slide')}; see {result.table}")
            flags = Counter(flag for each in result.predictions for flag in each.flags)
            for flag, count in flags.items():
                say(f"Flagged {flag}: {counted(count, 'slide')}")
            if result.ranks_only:
                names = ", ".join(result.ranks_only)
                say(f"The scores for {names} only rank the slides; they are not probabilities.")
    finish(len(result.predictions), result.failures)
