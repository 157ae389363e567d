"""The `tagger` commands, which train a finder of headings and score one."""

import dataclasses
import json
from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import click

import histonote
from histonote.cli.notes import (
    curation_option,
    detector_option,
    id_column_option,
    text_column_option,
    vocabulary_option,
)
from histonote.cli.terminal import PATH, finish, reporting, say
from histonote.errors import counted, printable
from histonote.notes.tagger.recipes import DEFAULT_ENCODER, PRESETS, SUBTITLE_SOURCES

if TYPE_CHECKING:
    from histonote import TaggerEvaluateResult


_SCORES = ("hierarchical", "linear", "titles", "subtitles")
_SHOWN_ERRORS = 15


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
