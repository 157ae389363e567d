"""`histonote predict`."""

from pathlib import Path

import click

import histonote
from histonote.cli.terminal import PATH, counted, finish, reporting, say, slide_mpp_option


@click.command(epilog="Example: histonote predict model/ new_slides/ -o results/")
@click.argument("model", type=PATH)
@click.argument("inputs", nargs=-1, required=True, type=PATH, metavar="INPUT...")
@click.option("-o", "--output", required=True, type=PATH, help="Folder for predictions.csv.")
@slide_mpp_option
def predict(model: Path, inputs: tuple[Path, ...], output: Path, slide_mpp: float | None) -> None:
    """Predict each label for slides or bags.

    An INPUT is a slide, a bag, or a folder of either. Slides are extracted with the encoder and
    scale that MODEL was trained on.
    """
    with reporting() as progress:
        result = histonote.predict(model, inputs, output, slide_mpp=slide_mpp, progress=progress)
        if result.table:
            say(f"Predicted {counted(len(result.predictions), 'slide')}; see {result.table}")
    finish(len(result.predictions), result.failures)
