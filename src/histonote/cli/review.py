"""`histonote review`."""

import sys
from pathlib import Path
from typing import Any

import click

import histonote
from histonote.cli.notes import detector_option, id_column_option, text_column_option
from histonote.cli.slides import use_one_blas_thread
from histonote.cli.terminal import PATH, reporting, say


@click.command(epilog="Example: histonote review slides/")
@click.argument("folder", type=PATH, required=False, metavar="[DIR]")
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    help="0 picks a free one.  [default: 8765, or a free one if that is taken]",
)
@click.option("--blind", is_flag=True, help="Withhold the model's answer until the server stops.")
@click.option(
    "--slides",
    type=PATH,
    multiple=True,
    metavar="DIR",
    help="Where the slides are, if they have moved. Repeatable.",
)
@click.option(
    "--notes",
    type=PATH,
    multiple=True,
    metavar="INPUT",
    help="Check the headings of these notes. Repeatable.",
)
@detector_option
@id_column_option
@text_column_option
@click.option("--scheme", type=PATH, help="The labels, for a folder that brings none of its own.")
@click.option(
    "-o",
    "--output",
    type=PATH,
    help="Folder for edits and new bags.  [default: DIR, or DIR-review]",
)
@click.option("--encoder", type=PATH, help="For slides that have no bag yet; see extract.")
@click.option("--slide-mpp", type=float, help="Pixel size in um/px of slides that record none.")
def review(folder: Path | None, **options: Any) -> None:
    """Explore, teach and measure slides, and correct labels, in your browser.

    DIR is a folder of slides, or what run, demo, extract or predict wrote. With --notes it may be
    any folder, in which the edits are kept; by default histonote-review. Open the address that is
    printed.
    """
    use_one_blas_thread()
    # Bars would hold the terminal for as long as the server runs, and wrap the address.
    with reporting(bars=False) as progress:
        histonote.serve_review(folder, ready=_announce, **options, progress=progress)


def _announce(address: str) -> None:
    say(address)
    sys.stdout.flush()
