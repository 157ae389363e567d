"""The commands for slides: `extract` and `fetch`."""

import contextlib
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

import histonote
from histonote import slides
from histonote.cli.terminal import PATH, finish, reporting, say
from histonote.errors import counted
from histonote.slides.watchdog import starting_early

_Command = TypeVar("_Command", bound=Callable[..., Any])


def _options(*options: Callable[[Any], Any]) -> Callable[[_Command], _Command]:
    def add(command: _Command) -> _Command:
        for option in reversed(options):
            command = option(command)
        return command

    return add


# A model has settled these, so `predict` does not offer them.
encoding_options = _options(
    click.option(
        "--encoder",
        metavar="NAME",
        help="A name such as phikon, uni, virchow, h-optimus or gigapath; a timm or transformers "
        "model on the hub or in a folder; an ONNX file; or the SimCLR checkpoint. "
        f"[default: that of the bags already there, or {slides.ENCODER}]",
    ),
    click.option(
        "--mpp",
        type=float,
        help=f"Scale of the tiles in um/px. [default: {slides.MPP}, or the encoder's own]",
    ),
    click.option(
        "--tile-px",
        type=int,
        help=f"Side of a tile in pixels. [default: {slides.TILE_PX}, or the encoder's own]",
    ),
    click.option(
        "--precision",
        type=click.Choice(slides.PRECISIONS),
        default=slides.FAST,
        help="fast is int8 on a CPU and float16 on CUDA; exact is float32.",
    ),
    click.option(
        "--stain", type=click.Choice(slides.STAINS), default="none", help="Stain normalisation."
    ),
    click.option("--icc", is_flag=True, help="Apply the ICC profile of slides that have one."),
    click.option(
        "--max-tiles",
        type=int,
        metavar="N",
        help="Encode at most N tiles of a slide, chosen to stand for all of them.",
    ),
)
slide_options = _options(
    click.option(
        "--slide-mpp",
        type=float,
        help="Pixel size in um/px of slides that record no plausible one.",
    ),
    click.option(
        "--slide-mpp-table", type=PATH, help="A table of slide_id and mpp; it overrules the slides."
    ),
    click.option("--masks", type=PATH, help="Folder of mask images or GeoJSON, named by slide id."),
    click.option("--scheduler", metavar="ADDRESS", help="A Dask scheduler, or local to start one."),
)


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
    use_one_blas_thread()
    with reporting() as progress, _worker_started(options["scheduler"]):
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


def use_one_blas_thread() -> None:
    """Call it before NumPy loads. Its idle threads spin, on the cores that slides' readers need."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


def _worker_started(scheduler: str | None) -> contextlib.AbstractContextManager[None]:
    """Both processes take half a second to import, which is a third of a small slide's time."""
    worker = "histonote.slides.workers"
    if scheduler or worker in sys.modules:
        return contextlib.nullcontext()
    return starting_early(worker, "onnxruntime")


def _timings(result: "histonote.ExtractResult", elapsed: float) -> str:
    rest = max(0, elapsed - sum(result.seconds.values()))
    stages = {**result.seconds, "starting, and the rest": rest}
    total = sum(stages.values())
    lines = [f"{name:>22} {spent:8.1f} s {spent / total:4.0%}" for name, spent in stages.items()]
    tiles = sum(slide.tiles for slide in result.slides if not slide.reused)
    lines.append(f"{'elapsed':>22} {elapsed:8.1f} s, {tiles / elapsed:.1f} new tiles a second")
    return "\n".join(lines) + "\n"


@click.command(epilog="Example: histonote fetch phikon google-bert/bert-base-cased -o models/")
@click.argument("names", nargs=-1, metavar="[MODEL]...")
@click.option("-o", "--output", type=PATH, help="A folder to carry away. [default: the cache]")
def fetch(names: tuple[str, ...], output: Path | None) -> None:
    """Download models, for a machine with no network.

    It fetches the default tile encoder and each MODEL: a named encoder, or any model on the
    Hugging Face hub, such as a tagger's encoder.
    """
    with reporting() as progress:
        result = histonote.fetch(names, output, progress=progress)
        for model in result.models:
            licence = f" (licence: {model.licence})" if model.licence else ""
            say(f"{model.name}{licence}: {model.folder}")
        if output and result.models:
            say(f"Copy {output} to the other machine, and set HF_HUB_CACHE to its path there.")
    finish(len(result.models), result.failures)
