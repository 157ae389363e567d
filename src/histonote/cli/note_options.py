"""The options of the commands that read notes or reports."""

from collections.abc import Callable
from typing import Any

import click

from histonote.cli.terminal import PATH
from histonote.text import DEFAULT_DETECTOR


def detector_choice(default: str) -> Callable[[Any], Any]:
    return click.option(
        "--detector",
        default=default,
        metavar="builtin|rules|DIR",
        help="What finds the headings. DIR is a folder that `tagger train` wrote.",
    )


detector_option = detector_choice(DEFAULT_DETECTOR)
vocabulary_option = click.option(
    "--vocabulary", type=PATH, help="A TOML file of further headings and categories."
)
curation_option = click.option(
    "--curation", type=PATH, help="A file that `titles` wrote, with your decisions."
)
id_column_option = click.option(
    "--id-column", default="id", help="The column or field that names a note."
)
text_column_option = click.option(
    "--text-column", default="text", help="The column or field that holds its text."
)
workers_option = click.option(
    "--workers",
    type=click.IntRange(min=1),
    help="How many processes.  [default: one a core, as far as 500 MB go]",
)
