"""The commands for cohorts: `cohort` and `audit`."""

import json
import textwrap
from collections import Counter
from pathlib import Path
from typing import Any

import click

import histonote
from histonote.cli.evaluation import columns, figures_table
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

_SHOWN = 3
_TITLES = {
    "unmatched_slides": "Slides without a row of labels",
    "unmatched_rows": "Rows without a slide",
    "ambiguous": "Ambiguous matches, not used",
    "conflicts": "Conflicts",
    "other_organ": "Slides of another organ, left out",
    "other_stain": "Frozen sections and other stains",
    "not_tumour": "Slides of a block that is not the tumour",
    "corrections": "Corrections that are not used",
}


@click.command(epilog="Example: histonote cohort labels.csv --slides slides/ -o cohort.csv")
@click.argument("tables", nargs=-1, type=PATH)
@click.option("-o", "--output", required=True, type=PATH, help="The cohort table to write.")
@click.option("--slides", multiple=True, type=PATH, help="A slide, or a folder of them.")
@click.option("--features", multiple=True, type=PATH, help="A bag, or a folder of them.")
@click.option(
    "--mapping",
    multiple=True,
    type=PATH,
    help="A table that joins slide_id, report_id, patient_id, site, source or split.",
)
@click.option("--pattern", help=r"A regular expression on slide ids: '(?P<patient_id>P\d+)_'.")
@column_option
@click.option("--corrections", type=PATH, help="A folder of review's; it overrules every table.")
@click.option("--test-share", type=float, help="Draw a stratified split by patient, such as 0.2.")
@click.option("--hold-out", multiple=True, help="A site or source to test on. Repeatable.")
@click.option(
    "--group-by", type=click.Choice(["site", "source"]), help="Draw whole ones for --test-share."
)
@click.option("--seed", default=0, help="One seed gives one split.")
@click.option(
    "--paper", type=PATH, help="Build Batchkala et al.'s dataset from this folder's sheets."
)
@click.option("--published-split", is_flag=True, help="With --paper: split as its authors did.")
@scheme_option
@labels_option
def cohort(tables: tuple[Path, ...], output: Path, **options: Any) -> None:
    """Join slides, patients, reports and labels into one table.

    Each of TABLES has labels or other values, by slide, report or patient. The earlier overrule
    the later. TCGA and CPTAC names, and slides named after their report, need no options. What is
    unmatched, ambiguous or in conflict is listed beside the output.
    """
    with reporting():
        result = histonote.build_cohort(tables, output, **options)
        say(f"{_table_1(result)}\n\n{_join_text(result)}")
    finish(1, result.failures)


def _table_1(result: "histonote.CohortResult") -> str:
    """The slides that have each label, by source and split, as in Batchkala et al.'s Table 1."""
    splits = sorted({row.split for row in result.rows}, key=lambda name: (name == "test", name))

    def line(title: str, rows: list["histonote.CohortRow"]) -> list[str]:
        counts = Counter(
            (name, row.split)
            for row in rows
            for name in ("slides", *(name for name, label in row.labels.items() if label > 0))
        )
        cells = (
            " / ".join(str(counts[name, split]) for split in splits)
            for name in ("slides", *result.labels)
        )
        return [title, *cells]

    sources = [source for source, _ in Counter(row.source for row in result.rows).most_common()]
    lines = [
        line(source or "other", [row for row in result.rows if row.source == source])
        for source in sources
        if len(sources) > 1
    ]
    sides = " / ".join(printable(split) or "no split" for split in splits)
    title = "Slides with each label" + (f" ({sides})" if any(splits) else "")
    table = columns([["", "all", *result.labels], *lines, line("Total", list(result.rows))])
    return f"{title}\n{table}"


def _join_text(result: "histonote.CohortResult") -> str:
    from histonote.cohort import SlideRecord  # only now, so that `--help` stays quick

    lines = []
    for kind, title in _TITLES.items():
        if remarks := [each for each in result.remarks if each.kind == kind]:
            lines.append(f"{title}: {len(remarks):,}")
            lines += [printable(f"  {each.id}: {each.detail}") for each in remarks[:_SHOWN]]
    if lines:
        lines.append(f"All of them are listed in {result.remarks_table}\n")
    named = [
        row.patient_id.casefold()
        for row in result.rows
        if SlideRecord(
            row.slide_id, row.patient_id, cells={"report_id": row.report_id}
        ).names_patient
    ]
    labelled = sum(bool(row.labels or row.values) for row in result.rows)
    patients = counted(len(set(named)), "patient")
    sizes = [f"{counted(len(named), 'slide')} of {patients}"] if named else []
    if unnamed := len(result.rows) - len(named):
        sizes.append(f"{counted(unnamed, 'slide')} without a patient id")
    size = " and ".join(sizes)
    summary = f"{result.table} has {size}, {labelled:,} with a label."
    return "\n".join([*lines, f"{summary} Check it with histonote audit."])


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
@click.option("--target", metavar="COLUMN[:KIND]", help="Audit this column, as train takes it.")
@click.option("--survival", metavar="TIME,EVENT", help="Audit these two columns.")
@column_option
def audit(cohort: Path, features: Path | None, form: str, **options: Any) -> None:
    """Say what is wrong with a cohort, and what a model cannot learn from it.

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
    header = ["label", *next(iter(result.labels.values()), ())]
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
