"""`histonote evaluate`."""

import textwrap
from pathlib import Path
from typing import Any

import click

import histonote
from histonote.cli.figures import figures_table
from histonote.cli.terminal import (
    PATH,
    counted,
    finish,
    labels_option,
    reporting,
    say,
    scheme_option,
)


@click.command(epilog="Example: histonote evaluate results/ cohort.csv -o results/")
@click.argument("predictions", type=PATH)
@click.argument("cohort", type=PATH)
@click.option("-o", "--output", type=PATH, help="An .html or .json file, or a folder for both.")
@click.option(
    "--format",
    "form",
    type=click.Choice(["text", "json", "html"]),
    default="text",
    help="Of standard output.",
)
@click.option("--split", help="Rows to score, or all.  [default: test if predicted, else all]")
@click.option("--model", type=PATH, help="The model's folder, to check whom it was trained on.")
@click.option("--from-reports", is_flag=True, help="Labels come from reports: say agreement.")
@scheme_option
@labels_option
def evaluate(
    predictions: Path, cohort: Path, output: Path | None, form: str, **options: Any
) -> None:
    """Score predictions against a cohort's known labels.

    Gives subset accuracy, each label's AUC and the AUCs within a parent label, with intervals by
    patient, beside predictors that never see a slide. The HTML report adds plots, results by site
    and the worst mistakes.

    PREDICTIONS is what predict wrote, or a model's folder for its out-of-fold predictions.
    """
    with reporting():
        result = histonote.evaluate(predictions, cohort, output, **options)
        from histonote.evaluation import report

        if form != "text":
            say("".join(report.FORMATS[form](result)).rstrip())
        elif output is None:
            say(f"{_as_text(result)}\n\nFor plots, sites and mistakes, add -o report.html")
        else:
            files = " and ".join(map(str, report.report_files(output).values()))
            say(f"{_as_text(result)}\n\nThe report is in {files}")
    finish(1, result.failures)


def _as_text(result: "histonote.EvaluateResult") -> str:
    lines = [
        f"{counted(result.slides, 'slide')} of {counted(result.patients, 'patient')} "
        f"(split: {result.split})"
    ]
    if result.from_reports:
        lines.append("The figures are agreement with labels from reports, not accuracy.")
    correct = result.figures.subset_accuracy.count
    lines.append(f"{correct:,} of them are called as labelled in every known label.")
    subset = "Subset agreement" if result.from_reports else "Subset accuracy"
    lines += ["", figures_table({"model": result.figures, **result.baselines}, subset)]
    left_out = {
        "without prediction": result.without_prediction,
        "without labels": result.without_labels,
        "not in cohort": result.not_in_cohort,
    }
    if counts := [f"{len(ids):,} {why}" for why, ids in left_out.items() if ids]:
        lines += ["", f"Slides not scored: {', '.join(counts)}"]
    return "\n".join([*lines, *(f"\n{textwrap.fill(each, 100)}" for each in result.caveats)])
