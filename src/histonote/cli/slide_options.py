"""The options that the commands which extract slides share."""

from collections.abc import Callable
from typing import Any, TypeVar

import click

from histonote.cli.terminal import PATH
from histonote.slides import defaults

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
        default=defaults.ENCODER,
        metavar="NAME",
        help="A name such as phikon, uni, virchow, h-optimus or gigapath; a timm or transformers "
        "model on the hub or in a folder; an ONNX file; or the SimCLR checkpoint.",
    ),
    click.option(
        "--mpp",
        type=float,
        help=f"Scale of the tiles in um/px. [default: {defaults.MPP}, or the encoder's own]",
    ),
    click.option(
        "--tile-px",
        type=int,
        help=f"Side of a tile in pixels. [default: {defaults.TILE_PX}, or the encoder's own]",
    ),
    click.option(
        "--precision",
        type=click.Choice(defaults.PRECISIONS),
        default=defaults.FAST,
        help="fast is int8 on a CPU and float16 on CUDA; exact is float32.",
    ),
    click.option(
        "--stain", type=click.Choice(defaults.STAINS), default="none", help="Stain normalisation."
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
