"""`histonote extract`."""

import sys
import time
from pathlib import Path
from typing import Any

import click

import histonote
from histonote.cli.slide_options import encoding_options, slide_options
from histonote.cli.terminal import PATH, counted, finish, reporting, say


@click.command(epilog="Example: histonote extract slides/ -o bags/")
@click.argument("slides", nargs=-1, required=True, type=PATH, metavar="SLIDE...")
@click.option("-o", "--output", required=True, type=PATH, help="Folder for the bags.")
@encoding_options
@slide_options
@click.option("--previews/--no-previews", default=True, help="Draw the kept tiles in previews/.")
@click.option("--overwrite", is_flag=True, help="Replace bags whose settings or slide changed.")
@click.option("--threads", type=int, help="For each slide. [default: all cores; 1 on Dask]")
@click.option("-v", "--verbose", is_flag=True, help="Show where the time went.")
def extract(slides: tuple[Path, ...], output: Path, verbose: bool, **options: Any) -> None:
    """Encode each slide's tissue as a bag of tile features.

    A SLIDE is a file, or a folder to search. Writes <slide id>.h5 for each, and status.csv. Run it
    again to finish an interrupted job: finished bags are kept.
    """
    start = time.perf_counter()
    with reporting() as progress:
        from histonote.slides.status import STATUS_FILE

        result = histonote.extract(slides, output, **options, progress=progress)
        if verbose:
            sys.stderr.write(_timings(result, time.perf_counter() - start))
        bags = sum(slide.bag is not None for slide in result.slides)
        tiles = counted(sum(slide.tiles for slide in result.slides), "tile")
        reused = sum(slide.reused for slide in result.slides)
        earlier = f", {reused:,} of them in an earlier run" if reused else ""
        slides_given = counted(len(result.slides), "slide")
        say(f"Extracted {bags:,} of {slides_given} ({tiles}){earlier}; see {output / STATUS_FILE}")
    finish(bags, result.failures)


def _timings(result: "histonote.ExtractResult", elapsed: float) -> str:
    rest = max(0, elapsed - sum(result.seconds.values()))
    stages = {**result.seconds, "starting, and the rest": rest}
    total = sum(stages.values())
    lines = [f"{name:>22} {spent:8.1f} s {spent / total:4.0%}" for name, spent in stages.items()]
    tiles = sum(slide.tiles for slide in result.slides if not slide.reused)
    lines.append(f"{'elapsed':>22} {elapsed:8.1f} s, {tiles / elapsed:.1f} new tiles a second")
    return "\n".join(lines) + "\n"
