"""`histonote demo`."""

from pathlib import Path

import click

import histonote
from histonote.cli.run import summary
from histonote.cli.terminal import PATH, finish, reporting, say


@click.command(epilog="Example: histonote demo demo-output/")
@click.argument("folder", type=PATH, metavar="DIR")
def demo(folder: Path) -> None:
    """Make a small synthetic cohort of slides and reports, and run everything on it."""
    with reporting() as progress:
        result = histonote.demo(folder, progress=progress)
        say(
            "\nThe slides are drawings: these synthetic scores say nothing about real tissue.\n"
            "On purpose, two reports are swapped and one is missing, for you to find in review."
        )
        say(summary(result))
    finish(1, result.failures)
