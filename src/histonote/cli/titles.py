"""`histonote titles`."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import click

import histonote
from histonote.cli import note_options
from histonote.cli.terminal import PATH, counted, finish, reporting, say
from histonote.errors import printable

if TYPE_CHECKING:
    from histonote import TitlesResult

_TITLES_SHOWN, _SUBTITLES_SHOWN = 8, 6  # of the tree; the page has more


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
@note_options.detector_choice("rules")
@note_options.vocabulary_option
@note_options.curation_option
@note_options.id_column_option
@note_options.text_column_option
@note_options.workers_option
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
    from histonote.text.titles.counts import commonest_titles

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
