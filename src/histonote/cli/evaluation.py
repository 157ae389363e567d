"""The `evaluate` and `ablate` commands, and tables of figures for the terminal."""

import textwrap
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import histonote
from histonote.cli.terminal import (
    PATH,
    counted,
    finish,
    labels_option,
    reporting,
    say,
    scheme_option,
)
from histonote.errors import printable

if TYPE_CHECKING:
    from histonote import Estimate, Figures

_AUCS = {
    "auc": "AUC",
    "within_parent_auc": "Within-parent AUC",
    "presence_auc": "AUC of presence in the parent",
}


def columns(rows: Iterable[Sequence[object]]) -> str:
    """The first column to the left, and the others to the right."""
    cells = [[printable(str(cell)) for cell in row] for row in rows]
    first, *widths = (max(map(len, column)) for column in zip(*cells, strict=True))
    return "\n".join(
        "  ".join([name.ljust(first), *map(str.rjust, rest, widths)]).rstrip()
        for name, *rest in cells
    )


def figures_table(predictors: Mapping[str, "Figures"], subset: str = "Subset accuracy") -> str:
    """A row for each figure, and a column for each predictor and for any intervals that it has."""
    from histonote.evaluation.figures import pick

    whole = max(predictors.values(), key=lambda figures: len(figures.auc))
    ranged = [name for name, figures in predictors.items() if figures.subset_accuracy.interval]

    def row(title: str, kind: str, label: str = "") -> list[str]:
        cells = [title]
        for name, figures in predictors.items():
            figure = pick(figures, kind, label)
            cells.append(_number(figure.value) if figure else "given")
            if name in ranged:
                low, high = (figure and figure.interval) or (0, 0)
                cells.append(f"{low:.3f}-{high:.3f}" if low < high else "")
        return cells

    header = [""]
    for name in predictors:
        header += [name.replace("_", " "), *(["95% interval"] if name in ranged else [])]
    rows = [[*header, "positives"], [*row(subset, "subset_accuracy"), ""]]
    for kind, title in _AUCS.items():
        by_label: dict[str, Estimate] = getattr(whole, kind)
        if kind == "auc" or any(figure.value is not None for figure in by_label.values()):
            rows.append([title] + [""] * len(header))
            rows += [
                [*row(f"  {label}", kind, label), f"{figure.count} of {figure.total}"]
                for label, figure in by_label.items()
            ]
            if kind == "within_parent_auc":
                means = whole.within_parent_macro_auc
                rows += [
                    [*row(f"  mean in {up}", "within_parent_macro_auc", up), ""] for up in means
                ]
    return columns(rows)


def _number(value: float | None) -> str:
    return "undefined" if value is None else f"{value:.3f}"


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
