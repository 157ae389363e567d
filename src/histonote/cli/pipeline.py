"""The commands that run every stage: `run` and `demo`."""

import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import histonote
from histonote.cli.evaluation import verdict_text
from histonote.cli.models import target_options
from histonote.cli.notes import detector_option, id_column_option, text_column_option
from histonote.cli.slides import encoding_options, slide_options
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
    from histonote import RunResult

_IDS_WIDTH = 70


@click.command(epilog="Example: histonote run --slides slides/ --reports reports.csv -o results/")
@click.option("--slides", type=PATH, multiple=True, metavar="DIR", help="Slides. Repeatable.")
@click.option("--features", type=PATH, metavar="DIR", help="Bags, in place of extraction.")
@click.option(
    "--reports",
    type=PATH,
    multiple=True,
    metavar="INPUT",
    help="A file or folder of reports. Repeatable.",
)
@click.option("-o", "--output", required=True, type=PATH, metavar="DIR", help="For all results.")
@click.option("--check", is_flag=True, help="Stop after the join and the audit.")
@click.option("--clear", multiple=True, metavar="OPTION", help="Forget an option, such as mapping.")
@click.option(
    "--table",
    "tables",
    type=PATH,
    multiple=True,
    help="Labels or outcomes; they overrule the reports.",
)
@click.option(
    "--mapping",
    type=PATH,
    multiple=True,
    help="A table of slide_id with report_id, patient_id, site or split.",
)
@click.option("--pattern", help="A regular expression on slide ids, as for cohort.")
@column_option
@id_column_option
@text_column_option
@detector_option
@scheme_option
@labels_option
@target_options
@click.option("--clinical", multiple=True, help="Columns to compare with, such as age,sex,stage.")
@click.option("--group-by", metavar="COLUMN", help="Keep each site, say, within one fold.")
@click.option("--seed", default=0, help="One seed gives one model.")
@encoding_options
@slide_options
def run(output: Path, **options: Any) -> None:
    """From slides and reports to a model, predictions and a report.

    Labels the reports, joins them to the slides and audits the result; only then extracts, trains,
    predicts and evaluates. The folder remembers the options, so -o alone repeats the last run, and
    redoes only what a changed input, option or correction affects.
    """
    source = click.get_current_context().get_parameter_source
    given = {
        k: v for k, v in options.items() if source(k) is not click.core.ParameterSource.DEFAULT
    }
    with reporting() as progress:
        result = histonote.run(output, **given, progress=progress)
        say(summary(result))
    finish(1, result.failures)


def summary(result: "RunResult") -> str:
    from histonote.review.run_folder import RunFolder

    audit, folder = result.audit, RunFolder(result.folder)
    lines = [
        f"\n{counted(audit.slides, 'slide')} of {counted(audit.patients, 'patient')}",
        *(line for title, ids in result.lists.items() for line in _some(title, ids)),
        *_some("Inputs that failed", [Path(each.source).name for each in result.failures]),
    ]
    if result.evaluation is None:
        findings = [printable(f"- {finding}") for finding in audit.findings]
        ending = f"The join is in {folder.cohort}, and its remarks in {folder.remarks}."
        return "\n".join(
            [
                *lines,
                *findings,
                "",
                ending,
                f"To go on: histonote run -o {shlex.quote(str(folder.root))}",
            ]
        )
    if result.corrected:
        lines.append(f"Corrected in review: {counted(result.corrected, 'slide')}")
    lines += [
        f"Predicted: {counted(result.predicted, 'slide')}",
        *_some("Report and model disagree", [each.slide_id for each in result.disagreements]),
        f"\n{verdict_text(result.evaluation)}",
    ]
    if blind := result.blind_evaluation:
        agreed = blind.figures.subset_accuracy
        lines.append(
            f"\nThe model agrees with blind labels on {agreed.count} of {blind.slides} slides."
        )
    if not result.redone:
        lines.append("\nNothing has changed since the last run.")
    return "\n".join(
        [
            *lines,
            f"\nPredictions: {folder.predictions}",
            f"Report:      {folder.report}",
            f"Next:        histonote review {shlex.quote(str(folder.root))}",
        ]
    )


def _some(title: str, ids: Sequence[str]) -> list[str]:
    count = max(1, _IDS_WIDTH // (2 + max(map(len, ids), default=0)))
    shown = ", ".join(ids[:count]) + (", ..." if len(ids) > count else "")
    return [printable(f"{title}: {len(ids):,} ({shown})")] if ids else []


@click.command(epilog="Example: histonote demo demo-output/")
@click.argument("folder", type=PATH, metavar="DIR")
def demo(folder: Path) -> None:
    """Make a small synthetic cohort of slides and reports, and run everything on it."""
    with reporting() as progress:
        result = histonote.demo(folder, progress=progress)
        say(
            "\nThe slides are drawings: these synthetic scores say nothing about real tissue.\n"
            "On purpose, two reports are swapped and one is missing, for you to find in review.\n"
            "Some tiles are marked already, so its overlay and its Measure page are filled in."
        )
        say(summary(result))
    finish(1, result.failures)
