"""`histonote regions train` and `histonote regions predict`."""

from pathlib import Path
from typing import Any

import click

import histonote
from histonote.cli.slides import slide_options
from histonote.cli.terminal import PATH, finish, reporting, say, scheme_option
from histonote.errors import counted, printable

_SLIDES_SHOWN = 10
cohort_option = click.option("--cohort", type=PATH, help="A table that names each slide's patient.")


@click.group(epilog="Example: histonote regions predict model/ slides/ -o measured/")
def regions() -> None:
    """Learn classes of tissue from annotations, and measure them."""


@regions.command(epilog="Example: histonote regions train bags/ --annotations qupath/ -o model/")
@click.argument("bags", type=PATH, nargs=-1, required=True)
@click.option(
    "--annotations",
    required=True,
    type=PATH,
    metavar="DIR",
    help="QuPath GeoJSON files, named after the slides.",
)
@click.option("-o", "--output", required=True, type=PATH, help="Folder for the model.")
@cohort_option
@click.option("--slide-mpp", type=float, help="The slides' pixel size, for STAMP's bags.")
def train(bags: tuple[Path, ...], annotations: Path, output: Path, **options: Any) -> None:
    """Learn the classes of annotated regions.

    Draw a few examples of each class in QuPath, or mark them in `histonote review` and export them.
    """
    with reporting() as progress:
        result = histonote.train_regions(bags, annotations, output, **options, progress=progress)
        classes = ", ".join(f"{name} ({counted(n, 'tile')})" for name, n in result.examples.items())
        say(printable(f"Learned from {counted(len(result.slides), 'slide')}: {classes}"))
        say(printable(str(result.accuracy)))
        say(f"The model is in {result.folder}")
    finish(1, result.failures)


@regions.command(epilog="Example: histonote regions predict model/ slides/ -o measured/")
@click.argument("model", type=PATH)
@click.argument("inputs", nargs=-1, required=True, type=PATH, metavar="INPUT...")
@click.option("-o", "--output", required=True, type=PATH, help="Folder for areas.csv.")
@cohort_option
@scheme_option
@click.option(
    "--encoder", type=PATH, help="The model's encoder, if it has moved or must be downloaded."
)
@slide_options
def predict(model: Path, inputs: tuple[Path, ...], output: Path, **options: Any) -> None:
    """Estimate each class's area on slides or bags.

    An INPUT is a slide, a bag, or a folder of either. Tissue that is unlike every example is
    called unknown.
    """
    with reporting() as progress:
        result = histonote.predict_regions(model, inputs, output, **options, progress=progress)
        for name, areas in list(result.slides.items())[:_SLIDES_SHOWN]:
            shares = ", ".join(f"{each} {share:.0f}%" for each, share in areas.percent.items())
            say(printable(f"{name}: {shares}"))
        if result.slides:
            say(f"Estimated {counted(len(result.slides), 'slide')}; see {output / 'areas.csv'}")
    finish(len(result.slides), result.failures)
