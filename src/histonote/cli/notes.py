"""The commands for notes: `sections`, `titles` and `tagger`."""

import dataclasses
import io
import json
import logging
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO

import click

import histonote
from histonote.cli.terminal import PATH, column_option, finish, reporting, say
from histonote.errors import counted, printable
from histonote.notes import DEFAULT_DETECTOR
from histonote.notes.output import FORMATS
from histonote.notes.tagger.recipes import DEFAULT_ENCODER, PRESETS, SUBTITLE_SOURCES

if TYPE_CHECKING:
    from histonote import TaggerEvaluateResult, TitlesResult

log = logging.getLogger(__name__)

_TITLES_SHOWN, _SUBTITLES_SHOWN = 8, 6  # of the tree; the page has more
_SCORES = ("hierarchical", "linear", "titles", "subtitles")
_SHOWN_ERRORS = 15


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


@click.command(epilog="Example: histonote tagger evaluate gold.jsonl --errors errors.csv")
@click.argument("gold", nargs=-1, required=True, type=PATH)
@detector_option
@click.option("--split", help="Score only the rows of this split.")
@click.option(
    "--all-levels", is_flag=True, help="Score subtitles even against a file that gives none."
)
@click.option("--errors", type=PATH, help="A CSV file to list every error in.")
@click.option(
    "--format",
    "form",
    type=click.Choice(["text", "json"]),
    default="text",
    help="json lists every error too.",
)
@vocabulary_option
@curation_option
@id_column_option
@text_column_option
def evaluate(form: str, **options: Any) -> None:
    """Score a detector on notes whose rows have `headings`.

    Hierarchical scores ask for the exact span and level, and linear ones for the span alone.
    """
    with reporting() as progress:
        scores = histonote.evaluate_tagger(**options, progress=progress)
        say(_as_json(scores) if form == "json" else "\n".join(_as_lines(scores)))
    finish(scores.notes, scores.failures)


def _as_json(scores: "TaggerEvaluateResult") -> str:
    values = dataclasses.asdict(dataclasses.replace(scores, failures=()))
    for name in _SCORES:
        score = getattr(scores, name)
        values[name] |= {"precision": score.precision, "recall": score.recall, "f1": score.f1}
    return json.dumps(values | {"failures": list(map(str, scores.failures))}, indent=2)


def _as_lines(scores: "TaggerEvaluateResult") -> Iterator[str]:
    yield f"{counted(scores.notes, 'note')}, {1000 * scores.seconds_per_note:.2f} ms a note\n"
    yield f"{'':12}  precision  recall     F1    given"
    for name in _SCORES:
        score = getattr(scores, name)
        if score.given or name in _SCORES[:2]:
            figures = f"{score.precision:9.3f}  {score.recall:6.3f}  {score.f1:5.3f}"
            yield f"{name:12}  {figures}  {score.given:7,}"
    yield from (f"\n{printable(caveat)}" for caveat in scores.caveats)
    if scores.errors:
        yield f"\n{counted(len(scores.errors), 'error')}. The commonest (--errors FILE lists all):"
        common = Counter((error.kind, " ".join(error.text.split())) for error in scores.errors)
        for (kind, text), count in common.most_common(_SHOWN_ERRORS):
            yield f"{count:6,}  {kind:8}  {printable(text[:80])}"


def _by_preset(setting: str) -> str:
    default, paper = (getattr(PRESETS[name], setting) for name in ("default", "paper"))
    paper = {"layers": "all", "frozen_layers": "nothing frozen"}.get(setting, paper)
    return f"  [default: {default}{'' if paper == default else f'; paper: {paper}'}]"


@click.command(
    epilog="Example: histonote tagger train notes.jsonl --curation titles.csv -o tagger/"
)
@click.argument("inputs", nargs=-1, required=True, type=PATH)
@click.option("-o", "--output", required=True, type=PATH, help="Folder for the tagger.")
@click.option(
    "--preset",
    type=click.Choice(list(PRESETS)),
    default="default",
    help="paper is TocBERT as published.",
)
@click.option("--encoder", default=DEFAULT_ENCODER, help="A Hugging Face name or folder.")
@click.option(
    "--layers", type=int, help="Use only the encoder's lower layers." + _by_preset("layers")
)
@click.option(
    "--frozen-layers",
    type=int,
    help="Leave the embeddings and this many layers as pretrained." + _by_preset("frozen_layers"),
)
@click.option(
    "--lowercase/--cased", default=None, help="[default: cased if the vocabulary has capitals]"
)
@click.option(
    "--layout/--no-layout", default=None, help="Show the encoder the layout." + _by_preset("layout")
)
@click.option(
    "--relay/--no-relay",
    default=None,
    help="Also train on the notes in other layouts, and on made-up notes." + _by_preset("relay"),
)
@click.option(
    "--subtitles",
    type=click.Choice(SUBTITLE_SOURCES),
    default="rules",
    help="Where a file's `headings` are all titles: add the rules' subtitles, mask them, or not.",
)
@click.option(
    "--window-tokens", type=int, help="Tokens seen at once." + _by_preset("window_tokens")
)
@click.option("--batch-size", type=int, help="Windows a step." + _by_preset("batch_size"))
@click.option("--epochs", type=int, help="Passes over the notes." + _by_preset("epochs"))
@click.option("--max-steps", type=int, help="End after this many steps.")
@click.option("--max-notes", type=int, help="Draw this many notes." + _by_preset("max_notes"))
@click.option("--learning-rate", type=float, help="At its peak." + _by_preset("learning_rate"))
@click.option("--seed", default=0, help="One seed gives one tagger.")
@vocabulary_option
@curation_option
@id_column_option
@text_column_option
def train(**options: Any) -> None:
    """Fine-tune TocBERT on your notes, with no labelling.

    A row's `headings` are its labels, and the curated rules label the other notes. Rows whose
    `split` is `test` are left out. The same command resumes a run that was cut short.
    """
    with reporting() as progress:
        result = histonote.train_tagger(**options, progress=progress)
        say(
            f"Trained for {counted(result.steps, 'step')} on {counted(result.notes, 'note')} "
            f"({result.labelled_by_rules:,} labelled by the rules) with "
            f"{counted(result.titles, 'title')} and {counted(result.subtitles, 'subtitle')}; "
            f"left out {counted(result.test_rows, 'test row')}. Last loss: {result.loss:.4f}.\n"
            f"Use it with: histonote sections NOTES --detector {result.folder}"
        )
    finish(result.notes, result.failures)


@click.group(commands=[train, evaluate], epilog="Example: histonote tagger train notes/ -o tagger/")
def tagger() -> None:
    """Train a TocBERT on your notes, or score any detector of headings."""
