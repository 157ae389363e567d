"""`histonote extract`."""

from pathlib import Path

import click

import histonote
from histonote.cli.terminal import PATH, counted, finish, reporting, say, slide_mpp_option
from histonote.slides import defaults
from histonote.slides.status import STATUS_FILE


@click.command(epilog="Example: histonote extract slides/ -o bags/")
@click.argument("slides", nargs=-1, required=True, type=PATH, metavar="SLIDE...")
@click.option("-o", "--output", required=True, type=PATH, help="Folder for the bags.")
@click.option("--encoder", default=defaults.ENCODER, help="The frozen tile encoder.")
@click.option("--mpp", default=defaults.MPP, help="Scale of the tiles, in um/px.")
@click.option("--tile-px", default=defaults.TILE_PX, help="Side of a tile, in pixels.")
@slide_mpp_option
@click.option(
    "--precision",
    type=click.Choice(defaults.PRECISIONS),
    default=defaults.PRECISION,
    help="exact is float32.",
)
def extract(
    slides: tuple[Path, ...],
    output: Path,
    encoder: str,
    mpp: float,
    tile_px: int,
    slide_mpp: float | None,
    precision: str,
) -> None:
    """Encode each slide's tissue as a bag of tile features.

    A SLIDE is a file, or a folder to search. Writes <slide id>.h5 for each, and status.csv.
    """
    with reporting() as progress:
        result = histonote.extract(
            slides,
            output,
            encoder=encoder,
            mpp=mpp,
            tile_px=tile_px,
            slide_mpp=slide_mpp,
            precision=precision,
            progress=progress,
        )
        bags = sum(slide.bag is not None for slide in result.slides)
        tiles = sum(slide.tiles for slide in result.slides)
        say(
            f"Extracted {bags} of {counted(len(result.slides), 'slide')} "
            f"({counted(tiles, 'tile')}); see {output / STATUS_FILE}"
        )
    finish(bags, result.failures)
