"""The columns that say whose a row is, under the names that hospitals and other tools use."""

import dataclasses
import logging
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import PureWindowsPath

from histonote.errors import InputError
from histonote.io.barcodes import read_barcode
from histonote.io.ids import accession_key, name_parts, one_spelling, stated_patient
from histonote.io.storage import bare
from histonote.io.tables import (
    MissingColumnError,
    Row,
    Table,
    TableLike,
    id_key,
    keyword,
    listed,
    read_table,
    shown,
)

log = logging.getLogger(__name__)

PATIENT_COLUMNS = (
    *("patient_id", "patientid", "patient", "pat_id", "pt_id", "patient_no", "patient_number"),
    *("mrn", "pat_mrn", "pat_mrn_id", "patient_mrn", "medical_record_number", "nhs_number"),
    *("patient_identifier", "patient_code", "patient_key", "medical_record_no", "nhs_no", "mrn_id"),
    *("hospital_number", "hospital_no", "person_id", "personid", "subject_id", "subjectid"),
    *("subject", "participant_id", "participant", "bcr_patient_barcode", "patient_barcode"),
    *("case_submitter_id", "patid", "empi", "pid", "case_id"),
)
"""In order of preference. CLAM calls the patient `case_id`, and Slideflow `patient`."""

PATH_COLUMNS = ("h5_file_path", "pt_file_path", "features_csv_file_path")
"""Batchkala et al.'s tables may name a slide only by the path of its features."""
SLIDE_COLUMNS = (
    *("slide_id", "wsi_id", *PATH_COLUMNS, "slideid", "slide", "wsi", "slide_name", "slide_file"),
    *("slide_path", "wsi_name", "wsi_path", "filename", "file_name", "image_id", "image_name"),
)
REPORT_COLUMNS = ("report_id", "accession", "accession_number", "accession_no", "accession_id")

USUAL_NAMES = {
    "patient_id": PATIENT_COLUMNS,
    "site": ("site", "hospital", "institution", "centre", "center"),
    "split": ("split", "partition", "data_split", "train_test", "train_test_split"),
}
"""For each column that must follow a report or a slide through every command."""


def usual_columns(columns: Collection[str]) -> dict[str, str]:
    """Map `patient_id`, `site` and `split` to the columns that hold them, where there are any.

    Args:
        columns: A table's column names, as `tables.column_name` gives them.
    """
    found = {
        ours: next((name for name in names if name in columns), None)
        for ours, names in USUAL_NAMES.items()
    }
    return {ours: theirs for ours, theirs in found.items() if theirs}


_SPLITS = {
    "train": r"train(?:ing)?(?: ?val(?:id|idation)?)?|development|discovery|derivation",
    "val": r"(?:internal )?val(?:id|idation)?|dev|tune|tuning",
    "test": r".*\b(?:test(?:ing)?|h[eo]ld ?out|external|independent)\b.*|eval(?:uation)?",
    "unused": r"unused|exclude|excluded|ignore|skip",
    "": r"|n a|na|nan|null|none",
}


def split_name(cell: str) -> str | None:
    """The split that a cell names: "train", "val", "test", "unused", or "" if it is empty.

    "Test set", "holdout" and "external" are all "test". A word that is not known gives None.
    """
    words = re.findall(r"[^\W\d_]+", cell.casefold())
    text = " ".join(word for word in words if word not in ("set", "split", "cohort", "data"))
    if not text and any(map(str.isalnum, cell)):
        return None
    if "test" in words and {"train", "not", "non", "no"} & set(words):
        return None
    return next((name for name, words in _SPLITS.items() if re.fullmatch(words, text)), None)


KEYS = ("slide_id", "report_id", "patient_id")
"""A table is about the first of these that it has a column for."""

_NAMES = {"slide_id": SLIDE_COLUMNS, "report_id": REPORT_COLUMNS, **USUAL_NAMES}
_TEST_FLAGS = ("test", "is_test", "test_set", "holdout", "hold_out", "held_out", "is_holdout")
_YES = ("1", "1.0", "true", "yes", "y", "x")
_VALUES_SHOWN = 8


def read_with_ids(
    source: TableLike, own: Mapping[str, str], slide_ids: Collection[str] = ()
) -> Table:
    """Read a table about slides, reports or patients, with our names for its ids and its split.

    Args:
        own: Our names of columns to the user's.
        slide_ids: Where no column has a known name, the one that names these slides, or their
            patients, is taken.
    """
    names = [*(own[key] for key in KEYS if key in own), *(n for key in KEYS for n in _NAMES[key])]
    try:
        table = read_table(source, *names)
    except MissingColumnError as error:
        first = error.first_row
        found = _by_values(read_table(source, *first), slide_ids) if first else None
        if found is None:
            error.remedy = "name the id column slide_id, report_id or patient_id, or use --column"
            raise
        table, own = found[0], {**found[1], **own}
    table = _with_clean_patients(renamed(table, _origins(table, own)))
    if not set(KEYS) & set(table.columns):
        raise InputError(table.place, "--column leaves it no id column", "name one with it too")
    return _with_split(table)


def _by_values(table: Table, slide_ids: Collection[str]) -> tuple[Table, dict[str, str]] | None:
    """Find the one column in which most cells name a slide, or the patient of one."""
    slides = {accession_key(slide) for slide in slide_ids}
    patients = {accession_key(part.text) for slide in slide_ids for part in name_parts(slide)}
    found = {}
    for column in (name for name in table.columns if not split_name(name)):  # not CLAM's splits
        cells = [bare(row.cells[column]) for row in table.rows]
        keys = {accession_key(cell) for cell in cells if not re.fullmatch(r"[\d.]{0,3}", cell)}
        if len(keys & slides) > len(cells) / 2:
            found[column] = "slide_id"
        elif len(keys & (patients | slides)) > min(len(cells), len(slides)) / 2 or (
            cells and all(read_barcode(cell).patient == cell.upper() != "" for cell in cells)
        ):
            found[column] = "patient_id"
    own = {ours: theirs for theirs, ours in found.items()}
    return (table, own) if own and len(own) == len(found) else None


def _origins(table: Table, own: Mapping[str, str]) -> dict[str, str]:
    """Map each of our names to the table's column that holds it."""
    origins = {ours: theirs for ours, theirs in own.items() if theirs in table.columns}
    for ours, names in _NAMES.items():
        present = [name for name in names if name in table.columns and name not in origins.values()]
        filled = [name for name in present if any(row.cells[name] for row in table.rows)]
        if present and ours not in origins:
            origins[ours] = (filled or present)[0]
            if origins[ours] != ours:
                log.info("%s: column %s is read as %s.", table.place, origins[ours], ours)
    return origins


def renamed(table: Table, origins: Mapping[str, str]) -> Table:
    """Rename a table's columns. `origins` maps each new name to the present one."""
    if all(ours == theirs for ours, theirs in origins.items()):
        return table
    origins = {name: name for name in table.columns if name not in origins.values()} | {**origins}

    def moved(row: Row) -> Row:
        cells = {ours: row.cells[theirs] for ours, theirs in origins.items()}
        if origins.get("slide_id") in PATH_COLUMNS:
            cells["slide_id"] = PureWindowsPath(cells["slide_id"]).stem  # it takes either slash
        return dataclasses.replace(row, cells=cells)

    return Table(table.place, tuple(origins), tuple(map(moved, table.rows)))


def _with_column(table: Table, name: str, cells: Iterable[str]) -> Table:
    rows = (
        row
        if row.cells.get(name) == cell
        else dataclasses.replace(row, cells={**row.cells, name: cell})
        for row, cell in zip(table.rows, cells, strict=True)
    )
    return Table(table.place, tuple(dict.fromkeys((*table.columns, name))), tuple(rows))


def _with_clean_patients(table: Table) -> Table:
    """Give each patient one spelling, and empty the cells that name nobody."""
    if "patient_id" not in table.columns:
        return table
    patients = [stated_patient(id_key(row.cells["patient_id"])) for row in table.rows]
    same = one_spelling(patients)
    if unlike := [pair for pair in same.items() if pair[0].casefold() != pair[1].casefold()]:
        message = "%s: ids that differ only in zeros or separators (%s, %s) are one patient."
        log.warning(message, table.place, *map(shown, unlike[0]))
    return _with_column(table, "patient_id", (same.get(name, name) for name in patients))


def _with_split(table: Table) -> Table:
    """Find the split under whatever name, and refuse one whose words are not known."""
    if "split" not in table.columns:
        found = {name: cells for name in table.columns if (cells := _as_split(table, name))}
        if len(found) > 1:
            cause = f"any of the columns {listed(found)} may be its split"
            raise InputError(table.place, cause, "name one split, or use --column split=YOURS")
        for name, cells in found.items():
            log.info("%s: column %s is read as split.", table.place, name)
            table = _with_column(table, "split", cells)
    words = {row.cells.get("split", "") for row in table.rows if not row.misfit}
    if unknown := sorted(word for word in words if split_name(word) is None):
        cause = f"its split has the values {some_values(unknown)}, which may or may not be held out"
        raise InputError(table.place, cause, "write train, val, test or unused")
    return table


def _as_split(table: Table, column: str) -> list[str]:
    """The column's cells as splits, if it holds rows out; otherwise no cells."""
    cells = [row.cells[column] for row in table.rows]
    if column in _TEST_FLAGS and {keyword(cell) for cell in cells} <= {
        *_YES,
        "",
        "0",
        "0.0",
        "false",
        "no",
        "n",
    }:
        return ["test" if keyword(cell) in _YES else "train" for cell in cells]
    if column in KEYS or len(words := set(cells)) > 20:
        return []
    splits = {split_name(word) for word in words}
    is_plain = any(
        re.fullmatch(r"(?:test|h[eo]ld.?out)(?:ing|.set)?", keyword(word)) for word in words
    )
    return cells if {"train", "test"} <= splits or (is_plain and None not in splits) else []


def row_split(row: Row) -> str:
    """The row's split. A test row stays one even where its cells have slipped."""
    if row.misfit and "test" in map(split_name, (*row.cells.values(), *row.overflow)):
        return "test"
    return split_name(row.cells.get("split", "")) or ""


def some_values(values: Sequence[str]) -> str:
    """A column's first few values, for a message."""
    return ", ".join(map(shown, values[:_VALUES_SHOWN])) + ", ..." * (len(values) > _VALUES_SHOWN)
