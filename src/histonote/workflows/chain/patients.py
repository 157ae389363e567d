"""Whose each report is, where the file of reports says so."""

import contextlib
from collections.abc import Iterator, Sequence
from pathlib import Path

from histonote.errors import InputError
from histonote.results.folder import RunFolder
from histonote.tables import id_key, read_table, write_table
from histonote.text.notes import read_records
from histonote.text.sources.records import Columns, Record

_ONE_REPORT = (".txt", ".pdf")


def report_ids(folder: RunFolder) -> list[str]:
    """Of the labelled reports, each once."""
    rows = read_table(folder.labels, "report_id").rows
    return list(dict.fromkeys(id_key(row.cells["report_id"]) for row in rows))


def write_patients(
    folder: RunFolder, files: Sequence[Path], id_column: str, text_column: str
) -> None:
    """A mapping from report to patient, which is empty if no file has a `patient_id`."""
    rows = list(_stated(files, Columns(id_column, text_column, ("patient_id",))))
    if stated := {report for report, _ in rows}:
        # Without a row, a slide named after such a report would be tried against patients' ids.
        rows += [(report, "") for report in report_ids(folder) if report not in stated]
    write_table(folder.patients, ["report_id", "patient_id"], rows)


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
