"""Whose each report is, where the file of reports says so."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from histonote.assembly.statements import own_columns
from histonote.errors import InputError
from histonote.results.folder import RunFolder
from histonote.scheme import Scheme
from histonote.tables import id_key, read_table, write_table
from histonote.text.notes import read_records
from histonote.text.sources.records import Columns, Record

_PATIENT = "patient_id"
_ONE_REPORT = (".txt", ".pdf")


def report_ids(folder: RunFolder) -> list[str]:
    """Of the labelled reports, each once."""
    rows = read_table(folder.labels, "report_id").rows
    return list(dict.fromkeys(id_key(row.cells["report_id"]) for row in rows))


def report_columns(
    id_column: str, text_column: str, columns: Mapping[str, str], scheme: Scheme
) -> Columns:
    """What a file of reports calls a report's id, its text and its patient."""
    patient = own_columns(columns, scheme).get(_PATIENT, _PATIENT)
    return Columns(id_column, text_column, (patient,))


def write_patients(
    folder: RunFolder, files: Sequence[Path], columns: Columns, required: bool
) -> None:
    """A mapping from report to patient, which is empty if no file tells the patient.

    With `required`, a column that the user has named cannot be meant for any other table.
    """
    rows, [column] = list(_stated(files, columns)), columns.optional
    if required and not rows and column != _PATIENT:
        cause = f"no report has a patient in a column {column}"
        raise InputError("--column", cause, "check that name against the reports' header")
    if stated := {report for report, _ in rows}:
        # Without a row, a slide named after such a report would be tried against patients' ids.
        rows += [(report, "") for report in report_ids(folder) if report not in stated]
    write_table(folder.patients, ["report_id", _PATIENT], rows)


def _stated(files: Sequence[Path], columns: Columns) -> Iterator[tuple[str, str]]:
    """What cannot be read is passed over, as labelling has reported it."""
    for path in files:
        if path.is_file() and path.suffix.lower() not in _ONE_REPORT:
            with contextlib.suppress(InputError, OSError):
                for record in read_records(path, columns):
                    if isinstance(record, Record):
                        report, _, patient, *_ = (*record.values, None)
                        if (name := _as_id(report)) and (owner := _as_id(patient)):
                            yield name, owner


def _as_id(cell: object) -> str:
    return "" if cell is None else id_key(str(cell))
