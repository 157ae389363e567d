"""`histonote demo`."""

from pathlib import Path

import click

import histonote
from histonote.cli.scores import scores_table
from histonote.cli.terminal import PATH, finish, reporting, say
from histonote.text.formats import as_toc


@click.command(epilog="Example: histonote demo demo-output/")
@click.argument("folder", type=PATH, metavar="DIR")
def demo(folder: Path) -> None:
    """Make a small synthetic cohort and run every stage on it."""
    with reporting() as progress:
        result = histonote.demo(folder, progress=progress)
        say(f"\nThe sections of one synthetic report:\n\n{as_toc(result.notes[0])}")
        say("Predictions for the synthetic test slides:\n")
        for prediction in result.predictions:
            calls = ", ".join(name for name, called in prediction.calls.items() if called)
            truth = ", ".join(result.truth[prediction.slide_id])
            say(f"{prediction.slide_id}  called {calls or 'nothing':<32} drawn as {truth}")
        say(f"\n{scores_table(result.evaluation.scores)}")
        say("The slides are drawings: these synthetic scores say nothing about real tissue.\n")
        say(f"The results are in {folder}:")
        for what, path in result.files.items():
            say(f"  {what:<12} {path}")
    finish(1, result.failures)
