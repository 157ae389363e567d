"""`histonote ablate`."""

import textwrap
from pathlib import Path
from typing import Any

import click

import histonote
from histonote.cli.figures import columns
from histonote.cli.terminal import PATH, finish, reporting, say, scheme_option


@click.command(epilog="Example: histonote ablate cohort.csv --features bags/ --seeds 3")
@click.argument("cohort", type=PATH)
@click.option("--features", required=True, type=PATH, help="Folder of bags.")
@click.option("-o", "--output", default="ablation", type=PATH, help="Folder for the results.")
@click.option(
    "--labels",
    multiple=True,
    help="A task, such as comb-3 or luad,lusc. Repeatable.  [default: the scheme's tasks]",
)
@click.option("--all-networks", is_flag=True, help="All 18 networks, not only the paper's 8.")
@click.option("--seeds", default=1, help="Train each model this many times.")
@click.option("--epochs", type=int, help="In place of each preset's.")
@scheme_option
def ablate(cohort: Path, features: Path, output: Path, **options: Any) -> None:
    """Compare aggregators, communicators and heads with the default model.

    Gives the first paper's Table 2 and Figure 2 for COHORT, scored on its test rows. The same
    command goes on where an interrupted one stopped.
    """
    with reporting() as progress:
        result = histonote.ablate(cohort, features, output, **options, progress=progress)
        from histonote.evaluation.ablation import PAGE_FILE, Comparison

        comparison = Comparison(result.trials)
        task = comparison.widest_task
        say(f"Subset accuracy and AUCs on {task}, in percent")
        say(columns(comparison.table(task)) + "\n")
        say(f"Subset accuracy by task\n{columns(comparison.accuracies())}\n")
        for caveat in result.caveats:
            say(textwrap.fill(caveat, 100) + "\n")
        say(f"The tables and the figure are in {output / PAGE_FILE}")
    finish(1, result.failures)
