"""`histonote train`."""

from pathlib import Path

import click

import histonote
from histonote.cli.scores import scores_table
from histonote.cli.terminal import (
    PATH,
    counted,
    finish,
    labels_option,
    reporting,
    say,
    scheme_option,
)
from histonote.mil.recipes import PARTS, PRESETS

_OVERRULES = "In place of the preset's."


@click.command(epilog="Example: histonote train cohort.csv --features bags/ -o model/")
@click.argument("cohort", type=PATH)
@click.option("--features", required=True, type=PATH, help="Folder of .h5 or .pt bags.")
@click.option("-o", "--output", required=True, type=PATH, help="Folder for the model.")
@click.option("--preset", type=click.Choice(list(PRESETS)), default="default")
@scheme_option
@labels_option
@click.option("--group-by", metavar="COLUMN", help="Keep each site, say, within one fold.")
@click.option("--aggregator", type=click.Choice(PARTS["aggregator"]), help=_OVERRULES)
@click.option("--communicator", type=click.Choice(PARTS["communicator"]), help=_OVERRULES)
@click.option("--head", type=click.Choice(PARTS["head"]), help=_OVERRULES)
@click.option("--epochs", type=int, help=_OVERRULES)
@click.option("--learning-rate", type=float, help=_OVERRULES)
@click.option("--seed", default=0, help="One seed gives one model.")
def train(
    cohort: Path,
    features: Path,
    output: Path,
    preset: str,
    scheme: Path | None,
    labels: tuple[str, ...],
    group_by: str | None,
    aggregator: str | None,
    communicator: str | None,
    head: str | None,
    epochs: int | None,
    learning_rate: float | None,
    seed: int,
) -> None:
    """Learn a cohort's labels from feature bags.

    COHORT has the columns slide_id, patient_id, optionally split, and one for each label to learn:
    1 present, 2 predominant, 0 absent, empty unknown. Patients with a test slide are left out.
    """
    with reporting() as progress:
        result = histonote.train(
            cohort,
            features,
            output,
            preset=preset,
            scheme=scheme,
            labels=labels,
            group_by=group_by,
            aggregator=aggregator,
            communicator=communicator,
            head=head,
            epochs=epochs,
            learning_rate=learning_rate,
            seed=seed,
            progress=progress,
        )
        say(f"Trained on {counted(len(result.trained_slides), 'slide')}. On held-out slides:\n")
        say(scores_table(result.scores))
        say(f"\nThe model is in {output}")
    finish(1, result.failures)
