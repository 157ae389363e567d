"""`histonote sections`."""

import contextlib
import itertools
import sys
from pathlib import Path

import click

import histonote
from histonote.cli.terminal import PATH, finish, reporting
from histonote.errors import InputError
from histonote.files import atomic_text, find_files
from histonote.text.detection import DEFAULT_DETECTOR, DETECTORS
from histonote.text.formats import FORMATS
from histonote.text.notes import NOTE_SUFFIXES


@click.command(epilog="Example: histonote sections notes.jsonl --format jsonl -o headings.jsonl")
@click.argument("inputs", nargs=-1, required=True, type=PATH, metavar="INPUT...")
@click.option("--detector", type=click.Choice(list(DETECTORS)), default=DEFAULT_DETECTOR)
@click.option("--format", "form", type=click.Choice(list(FORMATS)), default="toc")
@click.option("--id-column", default="id", help="The field that names a note in JSON Lines.")
@click.option("--text-column", default="text", help="The field that holds its text.")
@click.option("-o", "--output", type=PATH, help="File to write.  [default: standard output]")
def sections(
    inputs: tuple[Path, ...],
    detector: str,
    form: str,
    id_column: str,
    text_column: str,
    output: Path | None,
) -> None:
    """Find the titles and subtitles of clinical notes.

    An INPUT is a .txt file of one note, a JSON Lines file, or a folder of either.
    """
    output = None if output == Path("-") else output
    with reporting(bars=bool(output) or not sys.stdout.isatty()) as progress:
        if output and output.is_file():
            _refuse_to_overwrite(output, inputs)
        notes = histonote.sections(
            inputs,
            detector=detector,
            id_column=id_column,
            text_column=text_column,
            progress=progress,
        )
        first = list(itertools.islice(notes, 1))
        if first or not notes.failures:  # a run that gives nothing keeps an earlier output
            with atomic_text(output) if output else contextlib.nullcontext(sys.stdout) as file:
                for note in itertools.chain(first, notes):
                    file.write(FORMATS[form](note))
    finish(len(first), notes.failures)


def _refuse_to_overwrite(output: Path, inputs: tuple[Path, ...]) -> None:
    if any(path.is_file() and path.samefile(output) for path in find_files(inputs, NOTE_SUFFIXES)):
        raise InputError(output, "is one of the inputs", "write to a file outside them")
