"""`histonote tagger`, and its command `train`."""

from typing import Any

import click

import histonote
from histonote.cli import note_options
from histonote.cli.tagger_evaluate import evaluate
from histonote.cli.terminal import PATH, counted, finish, reporting, say
from histonote.text.tagger.recipes import DEFAULT_ENCODER, PRESETS, SUBTITLE_SOURCES


def _by_preset(setting: str) -> str:
    default, paper = (getattr(PRESETS[name], setting) for name in ("default", "paper"))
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
    "--lowercase/--cased", default=None, help="[default: cased if the vocabulary has capitals]"
)
@click.option(
    "--layout/--no-layout", default=None, help="Show the encoder the layout." + _by_preset("layout")
)
@click.option(
    "--relay/--no-relay",
    default=None,
    help="Also learn from the notes re-laid in other styles." + _by_preset("relay"),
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
@note_options.vocabulary_option
@note_options.curation_option
@note_options.id_column_option
@note_options.text_column_option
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
