"""`histonote cohort`."""

from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from histonote.cli.figures import columns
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
    from histonote.assembly.building import BuiltCohort
    from histonote.cohort import Case

_SHOWN = 3


def _pairs(
    context: click.Context, option: click.Parameter, values: tuple[str, ...]
) -> dict[str, str]:
    if not all("=" in value for value in values):
        raise click.BadParameter("write our name, then yours, as in report_id=Accession")
    return dict(value.split("=", 1) for value in values)


column_option = click.option(
    "--column",
    "columns",
    multiple=True,
    callback=_pairs,
    metavar="OURS=YOURS",
    help="Your name of a table's column, as in report_id=Accession. Repeatable.",
)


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
    "--paper", type=PATH, help="Build the first paper's dataset from this folder's sheets."
)
@click.option("--published-split", is_flag=True, help="With --paper: split as its authors did.")
@scheme_option
@labels_option
def cohort(tables: tuple[Path, ...], output: Path, **options: Any) -> None:
    """Join slides, patients, reports and labels into one table.

    Each of TABLES has label columns, and a slide_id, report_id or patient_id. The earlier overrule
    the later. TCGA and CPTAC names, and slides named after their report, need no options. What is
    unmatched, ambiguous or in conflict is listed beside the output.
    """
    from histonote.assembly.building import build_cohort

    with reporting():
        result = build_cohort(tables, output, **options)
        say(f"{_table_1(result)}\n\n{_join_text(result)}")
    finish(1, result.failures)


def _table_1(result: "BuiltCohort") -> str:
    """The slides that have each label, by source and split, as the first paper counts them."""
    splits = sorted({case.split for case in result.cases}, key=lambda name: (name == "test", name))

    def row(title: str, cases: list["Case"]) -> list[str]:
        counts = Counter(
            (name, case.split)
            for case in cases
            for name in ("slides", *(name for name, label in case.labels.items() if label > 0))
        )
        cells = (
            " / ".join(str(counts[name, split]) for split in splits)
            for name in ("slides", *result.labels)
        )
        return [title, *cells]

    sources = [source for source, _ in Counter(case.source for case in result.cases).most_common()]
    rows = [
        row(source or "other", [case for case in result.cases if case.source == source])
        for source in sources
        if len(sources) > 1
    ]
    sides = " / ".join(printable(split) or "no split" for split in splits)
    title = "Slides with each label" + (f" ({sides})" if any(splits) else "")
    table = columns([["", "all", *result.labels], *rows, row("Total", list(result.cases))])
    return f"{title}\n{table}"


def _join_text(result: "BuiltCohort") -> str:
    lists = {
        "Slides without a row of labels": result.unmatched_slides,
        "Rows without a slide": result.unmatched_rows,
        "Ambiguous matches, not used": result.ambiguous,
        "Conflicts": result.conflicts,
    }
    lines = []
    for title, remarks in lists.items():
        if remarks:
            lines.append(f"{title}: {len(remarks):,}")
            lines += [printable(f"  {each.id}: {each.detail}") for each in remarks[:_SHOWN]]
    if lines:
        lines.append(f"All of them are listed in {result.remarks}\n")
    patients = counted(len({case.patient for case in result.cases}), "patient")
    labelled = sum(not case.labels.keys().isdisjoint(result.labels) for case in result.cases)
    size = f"{counted(len(result.cases), 'slide')} of {patients}, {labelled:,} with a label"
    return "\n".join([*lines, f"{result.table} has {size}. Check it with histonote audit."])
