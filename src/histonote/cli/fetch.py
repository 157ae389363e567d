"""`histonote fetch`."""

from pathlib import Path

import click

import histonote
from histonote.cli.terminal import PATH, finish, reporting, say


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
