"""The columns that say whose a row is, under the names that hospitals and other tools use."""

import dataclasses
import itertools
import logging
import os
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from operator import itemgetter
from pathlib import Path, PureWindowsPath

from histonote.errors import InputError
from histonote.io.barcodes import read_barcode
from histonote.io.ids import (
    HE,
    accession_key,
    is_accession,
    loose_patient_key,
    name_parts,
    one_spelling,
    only_stain,
    specimen_name,
    stated_patient,
)
from histonote.io.splits import (
    is_split_in_code,
    spelt_out,
    split_name,
    splits_in_flags,
    splits_in_words,
    with_clinical_words,
    without_remark,
)
from histonote.io.storage import bare
from histonote.io.tables import (
    MissingColumnError,
    Row,
    Table,
    TableLike,
    id_key,
    is_missing,
    listed,
    loose_name,
    read_table,
    shown,
    table_name,
)

log = logging.getLogger(__name__)

_PSEUDONYMS = ("anon_{}", "deid_{}", "pseudo_{}", "hashed_{}", "study_{}", "{}_hash", "{}_deid")
PATIENT_COLUMNS = (
    *("patient_id", "patient", "pat_id", "pt_id", "patient_no", "pat_no", "pt_no"),
    *("mrn", "pat_mrn", "pat_mrn_id", "patient_mrn", "pt_mrn", "mrn_id", "mrn_no"),
    *("medical_record_no", "med_rec_no", "med_record_no", "mr_no", "nhs_no", "chi_no", "ur_no"),
    *("patient_identifier", "patient_code", "patient_key", "patient_durable_key", "patient_uid"),
    *("hospital_no", "hosp_no", "unit_no", "chart_no", "person_id", "usubjid", "subject_id"),
    *("subj_id", "subject_no", "subject", "participant_id", "participant_no", "participant"),
    *("donor_id", "donor", "individual_id", "bcr_patient_barcode", "patient_barcode"),
    *(form.format(name) for name in ("patient_id", "mrn") for form in _PSEUDONYMS),
    *("case_submitter_id", "cases_submitter_id", "empi", "mpi", "chi", "nhc", "pid"),
    *("case_id", "case"),
)
"""In order of preference. CLAM calls the patient `case_id`, and Slideflow `patient`."""

PATH_COLUMNS = ("h5_file_path", "pt_file_path", "features_csv_file_path")
"""Batchkala et al.'s tables may name a slide only by the path of its features."""
SLIDE_COLUMNS = (
    *("slide_id", "wsi_id", *PATH_COLUMNS, "slide", "wsi", "slide_name", "slide_file"),
    *("slide_path", "wsi_name", "wsi_path", "filename", "file_name", "image_id", "image_name"),
)
REPORT_COLUMNS = ("report_id", "accession", "accession_no", "accession_id", "acc_no")

USUAL_NAMES = {
    "patient_id": PATIENT_COLUMNS,
    "site": ("site", "hospital", "institution", "centre", "center"),
    "split": ("split", "data_split", "train_test", "train_test_split"),
}
"""For each column that must follow a report or a slide through every command."""


def columns_named(names: Iterable[str], columns: Iterable[str]) -> list[str]:
    """The `columns` that have one of the `names`, however spelt, in the order of the names.

    A remark in brackets may follow the name of an id or a split. After a common word it may change
    the meaning, as in `Patient (age)`, so such a column comes last.
    """
    places = {name: n for n, name in enumerate(dict.fromkeys(map(loose_name, names)))}
    ranks = {}
    for column in columns:
        if (name := loose_name(column)) in places:
            ranks[column] = False, places[name], False
        elif (name := without_remark(column)) in places and name in _WITH_REMARK:
            ranks[column] = name in (*_WHETHER, "subject", "slide"), places[name], True
    return sorted(ranks, key=ranks.__getitem__)


KEYS = ("slide_id", "report_id", "patient_id")
"""A table is about the first of these that it has a column for."""

_NAMES = {"slide_id": SLIDE_COLUMNS, "report_id": REPORT_COLUMNS, **USUAL_NAMES}
_WITH_REMARK = {loose_name(name) for ours in (*KEYS, "split") for name in _NAMES[ours]}
_STUDY_COLUMNS = ("study_id", "study_no", "record_id", "record_no", "research_id")
"""These may be the patient's number in a study, but also the study's own or the row's."""
_PERSON_COLUMNS = ("patient_name", "pat_name", "pt_name", "full_name", "name")
_OF_SLIDE = {
    "stain": ("stain", "stain_name", "stain_type", "staining"),
    "block": ("block", "block_id", "block_name", "block_label", "block_no", "cassette"),
}
_SPECIMEN_COLUMNS = tuple(
    f"{name}{ending}"
    for name in ("specimen", "part", "specimen_part", "spec", "container", "pot", "jar")
    for ending in ("", "_id", "_no", "_letter", "_label", "_code", "_name", "_designator")
)
"""These may also hold an accession number, an organ or a split, so their cells must agree."""
_CASE_COLUMNS = ("case_id", "case", "case_no", "lab_no", "specimen_no", "path_no")
_WHETHER = ("case", "donor", "patient", "participant")
_ANSWERS = {"0", "1", "yes", "no", "y", "n", "true", "false", "case", "control"}
_VALUES_SHOWN = 8


def read_with_ids(
    source: TableLike,
    own: Mapping[str, str],
    slide_ids: Collection[str] = (),
    *,
    new_split: bool = False,
) -> Table:
    """Read a table about slides, reports or patients, with our names for its ids and its split.

    Args:
        own: Our names of columns to the user's.
        slide_ids: Where no column has a known name, the one that names these slides, or their
            patients, is taken.
        new_split: A split is about to be drawn, so the table's own need not be understood.
    """
    names = [*(own[key] for key in KEYS if key in own), *(n for key in KEYS for n in _NAMES[key])]
    names.remove("case")  # too common a word to tell a header by
    try:
        table = read_table(source, *names)
    except MissingColumnError as error:
        first = error.first_row
        if remarked := columns_named(names, first):
            found: tuple[Table, dict[str, str]] | None = read_table(source, *remarked), {}
        else:
            found = _by_values(read_table(source, *first), slide_ids) if first else None
        if found is None:
            error.remedy = "name the id column slide_id, report_id or patient_id, or use --column"
            raise
        table, own = found[0], {**found[1], **own}
    table = _with_facts_of_reports(table, source)
    origins = _origins(table, own, slide_ids)
    if "patient_id" in origins:
        _check_filled_down(table, origins)
        if origins["patient_id"] != own.get("patient_id"):
            _check_other_patients(table, origins)
    table = _with_clean_patients(renamed(table, origins))
    if not set(KEYS) & set(table.columns):
        raise InputError(table.place, "--column leaves it no id column", "name one with it too")
    return table if new_split else _with_split(table)


def beside_labels(source: TableLike, suffix: str) -> Table | None:
    """Read another of the tables that `label` wrote with `source`: ".csv" or ".blocks.csv", say."""
    if not isinstance(source, str | os.PathLike):
        return None
    path = Path(re.sub(r"(?:\.fields)?\.csv$", "", os.fspath(source)) + suffix)
    return read_table(path, "report_id") if path.is_file() else None


def _with_facts_of_reports(table: Table, source: TableLike) -> Table:
    """The reports' fields are in one file, and their patients, sites and splits in another."""
    is_fields = table_name(source).endswith(".fields.csv") and "report_id" in table.columns
    if not is_fields or not (labels := beside_labels(source, ".csv")):
        return table
    reports = {row.cells["report_id"]: row.cells for row in labels.rows}
    for name in sorted(USUAL_NAMES.keys() & set(labels.columns) - set(table.columns)):
        cells = (reports.get(row.cells["report_id"], {}).get(name, "") for row in table.rows)
        table = _with_column(table, name, cells)
    return table


def _by_values(table: Table, slide_ids: Collection[str]) -> tuple[Table, dict[str, str]] | None:
    """Find the one column in which most cells name a slide, or the patient of one."""
    slides = {accession_key(slide) for slide in slide_ids}
    patients = {accession_key(part.text) for slide in slide_ids for part in name_parts(slide)}
    found = {}
    for column in (name for name in table.columns if not split_name(name)):  # not CLAM's splits
        cells = [bare(row.cells[column]) for row in table.rows]
        keys = _keys(table, column)
        if _names_slides(table, column, slides):
            found[column] = "slide_id"
        elif len(keys & (patients | slides)) > min(len(cells), len(slides)) / 2 or (
            cells and all(read_barcode(cell).patient == cell.upper() != "" for cell in cells)
        ):
            found[column] = "patient_id"
    own = {ours: theirs for theirs, ours in found.items()}
    return (table, own) if own and len(own) == len(found) else None


def _origins(table: Table, own: Mapping[str, str], slide_ids: Collection[str]) -> dict[str, str]:
    """Map each of our names to the table's column that holds it."""
    origins = {ours: theirs for ours, theirs in own.items() if theirs in table.columns}
    for ours, names in (_NAMES | _OF_SLIDE).items():
        present = columns_named(names, (n for n in table.columns if n not in origins.values()))
        present = [name for name in present if name == ours or not _is_yes_or_no(table, name)]
        filled = [name for name in present if any(row.cells[name] for row in table.rows)]
        if present and ours not in origins:
            origins[ours] = (filled or present)[0]
    # CLAM's case is a patient. A pathologist's is a report, which at most stands in for one.
    for name in columns_named(_CASE_COLUMNS, table.columns):
        cells = [row.cells[name] for row in table.rows if row.cells[name]]
        if cells and all(map(is_accession, cells)) and name != own.get("patient_id"):
            origins.setdefault("report_id", name)
    slides = {accession_key(slide) for slide in slide_ids if "slide_id" not in origins}
    for name in (name for name in table.columns if name not in origins.values()):
        if slides and _names_slides(table, name, slides):
            origins.setdefault("slide_id", name)
        elif "slide_id" in origins and _names_stains(table, name):
            origins.setdefault("stain", name)
    origins = _specimen_origin(table, origins) | _study_origin(table, origins) | origins
    for ours, theirs in origins.items():
        if theirs not in (ours, own.get(ours)):
            log.info("%s: column %s is read as %s.", table.place, theirs, ours)
    return origins


def _specimen_origin(table: Table, origins: Mapping[str, str]) -> dict[str, str]:
    """In a table of slides, the first of the usual columns that holds letters or small numbers."""
    free = (name for name in table.columns if name not in origins.values())
    for name in columns_named(_SPECIMEN_COLUMNS, free) if "slide_id" in origins else ():
        cells = [row.cells[name] for row in table.rows if not is_missing(row.cells[name])]
        if len(list(filter(specimen_name, cells))) > len(cells) / 2:
            return {"specimen": name}
    return {}


def _study_origin(table: Table, origins: Mapping[str, str]) -> dict[str, str]:
    """A study's number is the patient's where it repeats across slides, but not across most."""
    key = origins.get("slide_id") or origins.get("report_id")
    free = (name for name in table.columns if name not in origins.values())
    for name in columns_named(_STUDY_COLUMNS, free):
        if key and not any(read_barcode(row.cells[key]).patient for row in table.rows):
            pairs = {(row.cells[key], _patient(row.cells[name])) for row in table.rows}
            ids = [patient for _, patient in pairs if patient]
            if 1 < len(set(ids)) < len(ids) and _are_many(ids):
                return {"patient_id": name}
    return {}


def _patient(cell: str) -> str:
    return loose_patient_key(read_barcode(cell).patient or stated_patient(id_key(cell)))


def _are_many(cells: Sequence[str]) -> bool:
    """Whether there are too many different cells for the codes of studies, hospitals or groups."""
    return len(set(cells)) ** 2 >= len(cells) - 2


def _check_other_patients(table: Table, origins: Mapping[str, str]) -> None:
    """Refuse a table in which another column makes one patient of what ours makes several."""
    ours, rows = origins["patient_id"], [row for row in table.rows if not row.misfit]
    key = next(origins[key] for key in KEYS if key in origins)
    patients = [_patient(row.cells[ours]) or f"{key} {row.cells[key]}" for row in rows]
    free = [name for name in table.columns if name not in origins.values()]
    people = columns_named(_PERSON_COLUMNS, free)
    for name in (*columns_named(PATIENT_COLUMNS, free), *people):
        cells = [_patient(row.cells[name]) for row in rows]
        filled = [cell for cell in cells if cell not in ("", "0")]
        are_long = len(set(filled)) > 1 and all(re.search(r"\d{4}", cell) for cell in filled)
        if _is_yes_or_no(table, name) or not (_are_many(filled) or are_long):
            continue
        groups: dict[str, dict[str, int]] = {cell: {} for cell in filled}
        for cell, patient, row in zip(cells, patients, rows, strict=True):
            groups.get(cell, {}).setdefault(patient, row.number)
        divided = [list(group.values()) for group in groups.values() if len(group) > 1]
        # Some patients have the same name, and an id that is not a case's tells them apart.
        has_namesakes = name in people and not columns_named(_CASE_COLUMNS, [ours])
        if len(divided) > (len(groups) / 10 if has_namesakes else 0):
            first, second, *_ = divided[0]
            cause = (
                f"rows {first} and {second} are one patient by column {name} and two by column "
                f"{ours}, so a patient could be both trained on and tested"
            )
            remedy = "keep only the column of patients' ids, or use --column patient_id=YOURS"
            raise InputError(table.place, cause, remedy)


def only_named(table: Table) -> InputError | None:
    """The fault of a table in which only a name says that several slides are one patient's."""
    if "patient_id" in table.columns:
        return None
    key = "report_id" if "report_id" in table.columns else "slide_id"
    for name in columns_named(_PERSON_COLUMNS[:-1], table.columns):
        pairs = {(row.cells[key], _patient(row.cells[name])) for row in table.rows}
        people = [person for _, person in pairs if person]
        if len(set(people)) < len(people) and _are_many(people):
            cause = f"column {name} repeats, and no id keeps those slides on one side of a split"
            remedy = f"add a column patient_id, or use the names with --column patient_id={name}"
            return InputError(table.place, cause, remedy)
    return None


def _check_filled_down(table: Table, origins: Mapping[str, str]) -> None:
    """Refuse a table whose slides' names show that only a patient's first row has their id."""
    slide, patient = origins.get("slide_id", ""), origins["patient_id"]
    if not slide or all(row.cells[patient] for row in table.rows):
        return
    cases = (re.sub(r"[\W_]+[^\W_]+$", "", bare(row.cells[slide])) for row in table.rows)
    runs = [
        [row for _, row in run if not read_barcode(row.cells[slide]).patient]
        for _, run in itertools.groupby(zip(cases, table.rows, strict=True), itemgetter(0))
    ]
    merged = [
        run[1].number
        for run in runs
        if run[1:] and run[0].cells[patient] and not any(row.cells[patient] for row in run[1:])
    ]
    if len(merged) > 1:
        cause = (
            f"column {patient} is filled only for the first slide of {len(merged)} cases, as "
            f"merged cells leave it (row {merged[0]} is empty)"
        )
        raise InputError(table.place, cause, "write the id in every row, or NA where it is unknown")


def _keys(table: Table, column: str) -> set[str]:
    """Short numbers are left out, as an age or a count could pass for one."""
    cells = (bare(row.cells[column]) for row in table.rows)
    return {accession_key(cell) for cell in cells if not re.fullmatch(r"[\d.]{0,3}", cell)}


def _names_slides(table: Table, column: str, slides: set[str]) -> bool:
    return len(_keys(table, column) & slides) > len(table.rows) / 2


def _names_stains(table: Table, column: str) -> bool:
    """Whether a column, such as `procedure`, has both H&E and another known stain."""
    cells = {row.cells[column] for row in table.rows}
    stains = set(map(only_stain, cells)) - {""} if len(cells) < 200 else set()
    return HE in stains and len(stains) > 1


def _is_yes_or_no(table: Table, column: str) -> bool:
    """A column `case` or `donor` may say whether, and not who."""
    words = {row.cells[column].casefold() for row in table.rows} - {""}
    is_answer = len(words) == 2 and len(table.rows) > 4 and words <= _ANSWERS
    return is_answer and without_remark(column) in _WHETHER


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
    """Give each patient one spelling, and empty the cells that name nobody or no report."""
    if {"slide_id", "report_id"} <= set(table.columns):
        reports = (row.cells["report_id"] for row in table.rows)
        table = _with_column(table, "report_id", ("" if is_missing(c) else c for c in reports))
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
    columns = {
        name: spelt_out(name, [row.cells[name] for row in table.rows])
        for name in table.columns
        if name not in KEYS
    }
    if not (cells := columns.get("split") or _unnamed_split(table.place, columns)):
        return table
    table = _with_column(table, "split", with_clinical_words(cells))
    words = {row.cells["split"] for row in table.rows if not row.misfit}
    if unknown := sorted(word for word in words if split_name(word) is None):
        cause = f"its split has the values {some_values(unknown)}, which may or may not be held out"
        raise InputError(table.place, cause, "write train, val, test or unused")
    return table


def _unnamed_split(place: str, columns: Mapping[str, Sequence[str]]) -> list[str]:
    found = {
        f"column {name}": splits
        for name, cells in columns.items()
        if (splits := splits_in_words(name, cells))
    }
    if len({tuple(map(split_name, splits)) for splits in found.values()}) > 1:
        names = listed(name.removeprefix("column ") for name in found)
        cause = f"any of the columns {names} may be its split"
        raise InputError(place, cause, "name one split, or use --column split=YOURS")
    name, cells = next(iter(found.items()), ("a yes/no column", splits_in_flags(columns)))
    if cells:
        log.info("%s: %s is read as split.", place, name)
    elif coded := next((name for name in columns if is_split_in_code(name, columns[name])), ""):
        codes = some_values(sorted(set(columns[coded]) - {""}))
        cause = f"column {coded} has the values {codes}, which may or may not be held out"
        raise InputError(place, cause, "write train, val or test, or rename it if it is no split")
    return cells


def row_split(row: Row) -> str:
    """The row's split. A test row stays one even where its cells have slipped."""
    if row.misfit and "test" in map(split_name, (*row.cells.values(), *row.overflow)):
        return "test"
    return split_name(row.cells.get("split", "")) or ""


def some_values(values: Sequence[str]) -> str:
    """A column's first few values, for a message."""
    return ", ".join(map(shown, values[:_VALUES_SHOWN])) + ", ..." * (len(values) > _VALUES_SHOWN)
