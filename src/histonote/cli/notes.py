"""The commands for notes: `sections` and `titles`."""

import io
import logging
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO

import click

import histonote
from histonote.cli.terminal import PATH, column_option, finish, reporting, say
from histonote.errors import counted, printable
from histonote.notes import DEFAULT_DETECTOR
from histonote.notes.output import FORMATS

if TYPE_CHECKING:
    from histonote import TitlesResult

log = logging.getLogger(__name__)

_TITLES_SHOWN, _SUBTITLES_SHOWN = 8, 6  # of the tree; the page has more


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
    help="How many processes.  [default: one a core, up to 500 MB in all]",
)


@click.command(
    epilog="Example: histonote sections notes.csv --drop medications --drop labs --format text"
)
@click.argument("inputs", nargs=-1, required=True, type=PATH, metavar="INPUT...")
@detector_option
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
@vocabulary_option
@curation_option
@id_column_option
@text_column_option
@column_option
@workers_option
def sections(form: str | None, output: Path | None, **options: Any) -> None:
    """Find the titles and subtitles of clinical notes, and keep or drop their sections.

    An INPUT is a document of one note, a table or export of many, or a folder of these. A CAT is a
    category of section, such as medications, labs or plan, or a kind of note, such as radiology or
    discharge_summary. An unknown one gets the whole list.
    """
    output = None if output == Path("-") else output
    with reporting(bars=bool(output) or not sys.stdout.isatty()) as progress:
        notes = histonote.sections(**options, progress=progress)
        written = notes.write(output or _standard_output(), form)
        if written and (options["keep"] or options["drop"]) and not form:
            log.info("For the kept text itself, add --format text or --format corpus.")
    finish(written, notes.failures)


def _standard_output() -> TextIO:
    """Standard output in UTF-8 whatever the locale, with line ends unchanged, as in a file."""
    if isinstance(sys.stdout, io.TextIOWrapper) and not sys.stdout.isatty():
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace", newline="")
    return sys.stdout


@click.command(epilog="Example: histonote titles notes.jsonl -o titles.csv")
@click.argument("inputs", nargs=-1, required=True, type=PATH, metavar="INPUT...")
@click.option(
    "-o",
    "--output",
    type=PATH,
    help="The curation file (.csv) to write or update. A plot and a page go beside it.",
)
@click.option("--top", type=click.IntRange(min=0), default=35, help="How many to print.")
@click.option("--min-count", type=click.IntRange(min=1), default=1, help="Leave out rarer ones.")
@detector_choice("rules")
@vocabulary_option
@curation_option
@id_column_option
@text_column_option
@workers_option
def titles(top: int, **options: Any) -> None:
    """List a corpus's candidate headings by frequency, and the subtitles under each title.

    In the curation file, write keep or reject under `decision` and 1 or 2 under `level`, and give
    it to `sections` or `tagger train` as --curation.
    """
    with reporting() as progress:
        result = histonote.titles(**options, progress=progress)
        if result.notes:
            say("\n".join(map(printable, _lines(result, top))))
    finish(result.notes, result.failures)


def _lines(result: "TitlesResult", top: int) -> Iterator[str]:
    from histonote.notes.titles import commonest_titles

    yield f"{counted(len(result.candidates), 'candidate')} in {counted(result.notes, 'note')}"
    yield from ("", f"{'count':>9}{'as title':>10}{'as subtitle':>13}  heading")
    for each in result.candidates[:top]:
        yield f"{each.count:9,}{each.as_title:10,}{each.as_subtitle:13,}  {each.heading}"
    if tree := commonest_titles(result.candidates, min(top, _TITLES_SHOWN)):
        yield from ("", "Subtitles under each title")
    for title in tree:
        yield f"{title.as_title:9,}  {title.heading}"
        for subtitle, count in title.subtitles[:_SUBTITLES_SHOWN]:
            yield f"{count:9,}    {subtitle}"
    yield ""
    if result.files:
        yield from (f"Wrote {path}" for path in result.files)
    else:
        yield "-o titles.csv writes them all as a curation file, with a plot."
