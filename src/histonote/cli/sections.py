"""`histonote sections`."""

import io
import logging
import sys
from pathlib import Path
from typing import Any, TextIO

import click

import histonote
from histonote.cli import note_options
from histonote.cli.terminal import PATH, finish, reporting
from histonote.text.formats import FORMATS

log = logging.getLogger(__name__)


@click.command(
    epilog="Example: histonote sections notes.csv --drop medications --drop labs --format text"
)
@click.argument("inputs", nargs=-1, required=True, type=PATH, metavar="INPUT...")
@note_options.detector_option
@click.option(
    "--format",
    "form",
    type=click.Choice(list(FORMATS)),
    help="A table of contents; offsets; the kept text; that as JSON Lines; a highlighted page."
    "  [default: toc, or as -o ends in .jsonl or .html]",
)
@click.option("--keep", multiple=True, metavar="CAT", help="Keep only such sections. Repeatable.")
@click.option("--drop", multiple=True, metavar="CAT", help="Leave such sections out. Repeatable.")
@click.option("-o", "--output", type=PATH, help="File to write.  [default: standard output]")
@note_options.vocabulary_option
@note_options.curation_option
@note_options.id_column_option
@note_options.text_column_option
@note_options.workers_option
def sections(form: str | None, output: Path | None, **options: Any) -> None:
    """Find the titles and subtitles of clinical notes, and keep or drop their sections.

    An INPUT is a text file or PDF of one note; JSON Lines, CSV, Parquet or xlsx with an id and a
    text for each; or a folder of these. A CAT is a category such as medications, labs, radiology,
    diagnosis or plan; an unknown one gets the whole list.
    """
    output = None if output == Path("-") else output
    with reporting(bars=bool(output) or not sys.stdout.isatty()) as progress:
        notes = histonote.sections(**options, progress=progress)
        written = notes.write(output or _standard_output(), form)
        if written and (options["keep"] or options["drop"]) and not form:
            log.info("For the kept text itself, add --format text or --format corpus.")
    finish(written, notes.failures)


def _standard_output() -> TextIO:
    """As a file would be written: in UTF-8 whatever the locale, with line ends unchanged."""
    if isinstance(sys.stdout, io.TextIOWrapper) and not sys.stdout.isatty():
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace", newline="")
    return sys.stdout
