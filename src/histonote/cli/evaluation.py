"""The `evaluate` and `ablate` commands, and tables of figures for the terminal."""

import textwrap
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import histonote
from histonote.cli.terminal import (
    PATH,
    column_option,
    finish,
    labels_option,
    reporting,
    say,
    scheme_option,
)
from histonote.errors import counted, printable

if TYPE_CHECKING:
    from histonote import Figures


def columns(rows: Iterable[Sequence[object]]) -> str:
    """The first column to the left, and the others to the right."""
    cells = [[printable(str(cell)) for cell in row] for row in rows]
    first, *widths = (max(map(len, column)) for column in zip(*cells, strict=True))
    return "\n".join(
        "  ".join([name.ljust(first), *map(str.rjust, rest, widths)]).rstrip()
        for name, *rest in cells
    )


def figures_table(predictors: Mapping[str, "Figures"], subset: str = "Subset accuracy") -> str:
    """A row for each figure, and a column for each predictor."""
    from histonote.evaluation.tables import label_table

    return columns(label_table(predictors, subset))


def verdict_text(result: "histonote.EvaluateResult") -> str:
    verdict = result.verdict
    lines = [
        verdict.headline,
        *(f"- {sentence}" for sentence in verdict.details),
        *(f"! {sentence}" for sentence in verdict.cautions),
        f"Next step: {verdict.next_step}",
    ]
    return "\n".join(textwrap.fill(printable(line), 100, subsequent_indent="  ") for line in lines)


@click.command(epilog="Example: histonote evaluate results/ cohort.csv -o results/")
@click.argument("predictions", type=PATH)
@click.argument("cohort", type=PATH)
@click.option(
    "-o",
    "--output",
    type=PATH,
    help="An .html, .json or .csv file; or a folder for those and a manuscript's pieces.",
)
@click.option(
    "--format",
    "form",
    type=click.Choice(["text", "json", "html", "csv"]),
    default="text",
    help="Of standard output.",
)
@click.option("--split", help="Rows to score, or all.  [default: test if predicted, else all]")
@click.option("--clinical", multiple=True, help="Columns to compare with, such as age,sex,stage.")
@click.option("--against", type=PATH, help="A second model's predictions, to test against.")
@click.option("--target", help="The column of true values.  [default: the model's]")
@click.option("--survival", metavar="TIME,EVENT", help="The two columns.  [default: the model's]")
@click.option("--model", type=PATH, help="The model's folder, to check whom it was trained on.")
@click.option("--from-reports", is_flag=True, help="Labels come from reports: say agreement.")
@column_option
@scheme_option
@labels_option
def evaluate(
    predictions: Path, cohort: Path, output: Path | None, form: str, **options: Any
) -> None:
    """Score predictions against a cohort's known labels.

    Gives a verdict, then the figures by patient with their intervals, beside a linear model, the
    site alone and any clinical columns. The report adds plots, results by site and fold, the worst
    mistakes and a methods paragraph.

    PREDICTIONS is what predict wrote, or a model's folder for its out-of-fold predictions.
    """
    with reporting():
        result = histonote.evaluate(predictions, cohort, output, **options)
        from histonote.evaluation import report

        if form != "text":
            say("".join(report.FORMATS[form].lines(result)).rstrip())
        elif output is None:
            say(f"{_as_text(result)}\n\nFor plots, sites, mistakes and methods, add -o FOLDER")
        else:
            first, *others = report.report_files(output).values()
            folder = output / report.MANUSCRIPT_FOLDER
            more = f", and the tables and figures for a manuscript in {folder}" if others else ""
            say(f"{_as_text(result)}\n\nThe report is in {first}{more}")
    finish(1, result.failures)


def _as_text(result: "histonote.EvaluateResult") -> str:
    from histonote.evaluation import tables

    who = f" of {counted(result.patients, 'patient')}" if result.patients_named else ""
    flagged = f"; predict flagged {len(result.flagged):,} of them" if result.flagged else ""
    parts = [
        verdict_text(result),
        f"Scored {counted(result.slides, 'slide')}{who} (split: {result.split}){flagged}.",
    ]
    for outcome in result.outcomes:
        rows = tables.predictor_table(outcome, outcome.by_patient, each_class=False)
        table = columns(tables.without_intervals(rows, 2))
        parts.append(f"By {result.unit}: {printable(outcome.title)}\n{table}")
        if len(outcome.classes) > 1:
            rows = tables.class_table(outcome, result.unit)
            parts.append(columns(tables.without_intervals(rows, 3)))
        if outcome.hazard_ratio and "log_rank" in outcome.p_values:
            p = tables.p_text(outcome.p_values["log_rank"])
            parts.append(
                f"High against low risk: hazard ratio {outcome.hazard_ratio}, log-rank {p}"
            )
    if result.baselines:
        subset = "Subset agreement" if result.from_reports else "Subset accuracy"
        table = figures_table({"model": result.figures, **result.baselines}, subset)
        parts += [f"By slide\n{table}", *(textwrap.fill(each, 100) for each in result.caveats)]
    left_out = {
        "without prediction": result.without_prediction,
        "without labels": result.without_labels,
        "not in cohort": result.not_in_cohort,
    }
    if counts := [f"{len(ids):,} {why}" for why, ids in left_out.items() if ids]:
        parts.append(f"Slides not scored: {', '.join(counts)}")
    return "\n\n".join(parts)


@click.command(epilog="Example: histonote ablate cohort.csv --features bags/ --seeds 3")
@click.argument("cohort", type=PATH)
@click.option("--features", required=True, type=PATH, help="Folder of bags.")
@click.option("-o", "--output", default="ablation", type=PATH, help="Folder for the results.")
@click.option(
    "--labels",
    multiple=True,
    help="A task, such as comb-3 or luad,lusc. Repeatable.  [default: the scheme's tasks]",
)
@click.option("--all-networks", is_flag=True, help="All 18 networks, not only the paper's 8.")
@click.option("--seeds", default=1, help="Train each model this many times.")
@click.option("--epochs", type=int, help="In place of each preset's.")
@scheme_option
def ablate(cohort: Path, features: Path, output: Path, **options: Any) -> None:
    """Compare aggregators, communicators and heads with the default model.

    Gives Table 2 and Figure 2 of Batchkala et al. for COHORT, scored on its test rows. The same
    command goes on where an interrupted one stopped.
    """
    with reporting() as progress:
        result = histonote.ablate(cohort, features, output, **options, progress=progress)
        from histonote.evaluation.ablation import PAGE_FILE, Comparison

        comparison = Comparison(result.trials)
        task = comparison.widest_task
        say(f"Subset accuracy and AUCs on {task}, in percent")
        say(columns(comparison.table(task)) + "\n")
        say(f"Subset accuracy by task\n{columns(comparison.accuracies())}\n")
        for caveat in result.caveats:
            say(textwrap.fill(caveat, 100) + "\n")
        say(f"The tables and the figure are in {output / PAGE_FILE}")
    finish(1, result.failures)
