"""`histonote tagger evaluate`."""

import dataclasses
import json
from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import click

import histonote
from histonote.cli import note_options
from histonote.cli.terminal import PATH, counted, finish, reporting, say
from histonote.errors import printable

if TYPE_CHECKING:
    from histonote import TaggerEvaluateResult

_SCORES = ("hierarchical", "linear", "titles", "subtitles")
_SHOWN_ERRORS = 15


@click.command(epilog="Example: histonote tagger evaluate gold.jsonl --errors errors.csv")
@click.argument("gold", nargs=-1, required=True, type=PATH)
@note_options.detector_option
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
@note_options.vocabulary_option
@note_options.curation_option
@note_options.id_column_option
@note_options.text_column_option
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
