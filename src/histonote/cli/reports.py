"""`histonote label`."""

from typing import TYPE_CHECKING, Any

import click

import histonote
from histonote.cli import notes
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
from histonote.reports.evidence import SIBLINGS, sibling_path, text_path
from histonote.scheme import Label

if TYPE_CHECKING:
    from histonote import LabelResult

_VALUES = (Label.PRESENT, Label.PREDOMINANT, Label.ABSENT, Label.UNKNOWN)
_SHOWN_CONTRADICTIONS = 20


@click.command(epilog="Example: histonote label reports.csv -o labels.csv --format html")
@click.argument("inputs", nargs=-1, required=True, type=PATH, metavar="INPUT...")
@click.option("-o", "--output", type=PATH, default="labels.csv", help="The table to write.")
@click.option(
    "--format",
    "form",
    type=click.Choice(["csv", "html"]),
    default="csv",
    help="html also writes a page beside the table, with the evidence marked in each report.",
)
@scheme_option
@labels_option
@notes.detector_option
@notes.id_column_option
@notes.text_column_option
@column_option
@notes.workers_option
def label(form: str, **options: Any) -> None:
    """Read pathology reports into labels, specimens and registry fields, with evidence.

    An INPUT is a file or folder of reports, in any format that `sections` reads.
    """
    with reporting() as progress:
        result = histonote.label(html=form == "html", **options, progress=progress)
        if result.reports:
            say(_summary(result))
    finish(result.reports, result.failures)


def _summary(result: "LabelResult") -> str:
    width = max(map(len, result.counts))
    lines = [
        f"{counted(result.reports, 'report')}; {result.uninformative:,} with no known label.",
        "",
        " " * width + "".join(f"{value.name.lower():>13}" for value in _VALUES),
        *(
            f"{name:{width}}" + "".join(f"{counts[value]:>13,}" for value in _VALUES)
            for name, counts in result.counts.items()
        ),
        "",
    ]
    if result.other_organs:
        others = counted(result.other_organs, "report")
        lines += [f"{others} of another organ, marked in the column other_organ.", ""]
    if disputes := result.contradictions:
        lines.append(f"{counted(len(disputes), 'contradiction')}, left unknown for you to settle:")
        lines += (f"  {printable(name)}: {what}" for name, what in disputes[:_SHOWN_CONTRADICTIONS])
        if len(disputes) > _SHOWN_CONTRADICTIONS:
            lines.append("  The evidence file has them all.")
        lines.append("")
    tables = [result.table, *(sibling_path(result.table, name) for name in SIBLINGS)]
    written = [
        path for path in (*tables, result.evidence, text_path(result.table), result.page) if path
    ]
    return "\n".join([*lines, f"Wrote {printable(', '.join(map(str, written)))}."])
