"""`histonote evaluate`."""

import dataclasses
import json
from pathlib import Path
from typing import TYPE_CHECKING

import click

import histonote
from histonote.cli.scores import scores_table
from histonote.cli.terminal import PATH, finish, reporting, say

if TYPE_CHECKING:
    from histonote.evaluation.scoring import Evaluation


@click.command(epilog="Example: histonote evaluate results/predictions.csv cohort.csv")
@click.argument("predictions", type=PATH)
@click.argument("cohort", type=PATH)
@click.option("--split", help="Rows to score, or all.  [default: test if predicted, else all]")
@click.option("--format", "form", type=click.Choice(["text", "json"]), default="text")
def evaluate(predictions: Path, cohort: Path, split: str | None, form: str) -> None:
    """Score predictions against a cohort's known labels.

    Gives subset accuracy and each label's AUC, with the counts behind them.
    """
    with reporting():
        result = histonote.evaluate(predictions, cohort, split=split)
        say(_as_json(result) if form == "json" else _as_text(result))
    finish(1, result.failures)


def _left_out(result: "Evaluation") -> dict[str, tuple[str, ...]]:
    return {
        "without_prediction": result.without_prediction,
        "without_labels": result.without_labels,
        "not_in_cohort": result.not_in_cohort,
    }


def _as_json(result: "Evaluation") -> str:
    content = {"split": result.split, **dataclasses.asdict(result.scores), **_left_out(result)}
    return json.dumps(content | {"caveats": result.caveats}, indent=2)


def _as_text(result: "Evaluation") -> str:
    lines = [f"Split: {result.split}", scores_table(result.scores)]
    counts = [
        f"{len(ids)} {why.replace('_', ' ')}" for why, ids in _left_out(result).items() if ids
    ]
    if counts:
        lines.append(f"Slides not scored: {', '.join(counts)}")
    return "\n".join([*lines, *result.caveats])
