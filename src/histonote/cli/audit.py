"""`histonote audit`."""

import json
import textwrap
from pathlib import Path
from typing import Any

import click

import histonote
from histonote.cli.figures import columns, figures_table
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


@click.command(epilog="Example: histonote audit cohort.csv --features bags/")
@click.argument("cohort", type=PATH)
@click.option("--features", type=PATH, help="Folder of bags, to find missing and duplicate ones.")
@click.option(
    "--format",
    "form",
    type=click.Choice(["text", "json"]),
    default="text",
    help="Of standard output.",
)
@scheme_option
@labels_option
def audit(cohort: Path, features: Path | None, form: str, **options: Any) -> None:
    """Say what a cohort table can and cannot teach.

    Finds patients in several splits, labels without negatives or with too few positives, labels
    that the site alone predicts, and contradictions. It also scores predictors that never see a
    slide. Findings are no failure.
    """
    with reporting() as progress:
        result = histonote.audit(cohort, features, **options, progress=progress)
        say(json.dumps(result.as_json(), indent=2) if form == "json" else _as_text(result))
    finish(1, result.failures)


def _as_text(result: "histonote.AuditResult") -> str:
    splits = ", ".join(f"{count:,} {printable(name)}" for name, count in result.splits.items())
    size = f"{counted(result.slides, 'slide')} of {counted(result.patients, 'patient')}"
    header = ["label", *next(iter(result.labels.values()))]
    parts = [
        f"{size}; {splits or 'no split'}",
        columns([header, *([name, *counts.values()] for name, counts in result.labels.items())]),
        f"{counted(len(result.findings), 'finding')}:" if result.findings else "No findings.",
    ]
    for number, finding in enumerate(result.findings, start=1):
        message, advice = printable(finding.message), f"What to do: {finding.advice}"
        parts.append(f"{_wrapped(message, f'{number}.')}\n{_wrapped(advice)}")
    if result.baselines:
        rows = "the test slides" if result.baseline_split == "test" else "all labelled slides"
        parts.append(
            f"What predictors that never see a slide score on {rows}. They know only the\n"
            "true parent label or where a slide is from, or always say the same:"
        )
        parts.append(figures_table(result.baselines))
    return "\n\n".join(parts)


def _wrapped(text: str, mark: str = "") -> str:
    """Ids and options stay whole."""
    return textwrap.fill(
        text,
        100,
        initial_indent=f"{mark:<4}",
        subsequent_indent=" " * 4,
        break_long_words=False,
        break_on_hyphens=False,
    )
