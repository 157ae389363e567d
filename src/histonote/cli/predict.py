"""`histonote predict`."""

from collections import Counter
from pathlib import Path
from typing import Any

import click

import histonote
from histonote.cli.slide_options import slide_options
from histonote.cli.terminal import PATH, counted, finish, reporting, say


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
