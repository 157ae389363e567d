"""`histonote extract`."""

import sys
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from histonote.cli.terminal import PATH, counted, finish, reporting, say, slide_mpp_option
from histonote.slides import defaults

if TYPE_CHECKING:
    from histonote.slides.extraction import Extracted


@click.command(epilog="Example: histonote extract slides/ -o bags/")
@click.argument("slides", nargs=-1, required=True, type=PATH, metavar="SLIDE...")
@click.option("-o", "--output", required=True, type=PATH, help="Folder for the bags.")
@click.option(
    "--encoder",
    default=defaults.ENCODER,
    metavar="NAME",
    help="A name such as phikon, uni, virchow, h-optimus or gigapath; a timm or transformers model "
    "on the hub or in a folder; an ONNX file; or the SimCLR checkpoint.",
)
@click.option(
    "--mpp",
    type=float,
    help=f"Scale of the tiles in um/px. [default: {defaults.MPP}, or the encoder's own]",
)
@click.option(
    "--tile-px",
    type=int,
    help=f"Side of a tile in pixels. [default: {defaults.TILE_PX}, or the encoder's own]",
)
@click.option(
    "--precision",
    type=click.Choice(defaults.PRECISIONS),
    default=defaults.FAST,
    help="fast is int8 on a CPU and float16 on CUDA; exact is float32.",
)
@click.option(
    "--stain", type=click.Choice(defaults.STAINS), default="none", help="Stain normalisation."
)
@slide_mpp_option
@click.option(
    "--slide-mpp-table", type=PATH, help="A table of slide_id and mpp; it overrules the slides."
)
@click.option("--masks", type=PATH, help="Folder of mask images or GeoJSON, named by slide id.")
@click.option("--previews/--no-previews", default=True, help="Draw the kept tiles in previews/.")
@click.option("--overwrite", is_flag=True, help="Replace bags whose settings or slide changed.")
@click.option("--scheduler", metavar="ADDRESS", help="A Dask scheduler, or local to start one.")
@click.option("--threads", type=int, help="For each slide. [default: all cores; 1 on Dask]")
@click.option("-v", "--verbose", is_flag=True, help="Show where the time went.")
def extract(slides: tuple[Path, ...], output: Path, verbose: bool, **options: Any) -> None:
    """Encode each slide's tissue as a bag of tile features.

    A SLIDE is a file, or a folder to search. Writes <slide id>.h5 for each, and status.csv. Run it
    again to finish an interrupted job: finished bags are kept.
    """
    start = time.perf_counter()
    with reporting() as progress:
        from histonote.slides.extraction import extract
        from histonote.slides.status import STATUS_FILE

        result = extract(slides, output, **options, progress=progress)
        if verbose:
            sys.stderr.write(_timings(result, time.perf_counter() - start))
        bags = sum(slide.bag is not None for slide in result.slides)
        tiles = counted(sum(slide.tiles for slide in result.slides), "tile")
        reused = sum(slide.reused for slide in result.slides)
        earlier = f", {reused:,} of them in an earlier run" if reused else ""
        slides_given = counted(len(result.slides), "slide")
        say(f"Extracted {bags:,} of {slides_given} ({tiles}){earlier}; see {output / STATUS_FILE}")
    finish(bags, result.failures)


def _timings(result: "Extracted", elapsed: float) -> str:
    rest = max(0, elapsed - sum(result.seconds.values()))
    stages = {**result.seconds, "starting, and the rest": rest}
    total = sum(stages.values())
    lines = [f"{name:>22} {spent:8.1f} s {spent / total:4.0%}" for name, spent in stages.items()]
    tiles = sum(slide.tiles for slide in result.slides if not slide.reused)
    lines.append(f"{'elapsed':>22} {elapsed:8.1f} s, {tiles / elapsed:.1f} new tiles a second")
    return "\n".join(lines) + "\n"
