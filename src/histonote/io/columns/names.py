"""Our columns under the names that hospitals and other tools use."""

import logging
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path

from histonote.errors import InputError
from histonote.io.barcodes import read_barcode
from histonote.io.ids import (
    HE,
    accession_key,
    is_accession,
    name_parts,
    only_stain,
    patient_in_cell,
    specimen_name,
)
from histonote.io.splits import split_name, without_remark
from histonote.io.storage import bare
from histonote.io.tables import (
    Table,
    check_named_once,
    column_name,
    id_key,
    is_missing,
    listed,
    loose_name,
    shown,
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
    *("case_submitter_id", "cases_submitter_id", "empi", "mpi", "uhid", "ipp", "chi", "nhc", "pid"),
    *("case_id", "case"),
)
"""In order of preference. CLAM calls the patient `case_id`, and Slideflow `patient`."""

PATH_COLUMNS = ("h5_file_path", "pt_file_path", "features_csv_file_path")
"""Batchkala et al.'s tables may name a slide only by the path of its features."""
SLIDE_COLUMNS = (
    *("slide_id", "wsi_id", *PATH_COLUMNS, "slide", "wsi", "slide_name", "slide_file"),
    *("slide_path", "wsi_name", "wsi_path", "filename", "file_name", "image_id", "image_name"),
    *("image_file", "wsi_file", "slide_filename", "svs_file"),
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

NAMES = {"slide_id": SLIDE_COLUMNS, "report_id": REPORT_COLUMNS, **USUAL_NAMES}
_WITH_REMARK = {loose_name(name) for ours in (*KEYS, "split") for name in NAMES[ours]}
_STUDY_COLUMN = re.compile(
    r"(?:id|pseudonym|individual|idpa[ctz]iente?|mrn|(?:patient(?:en)?|proband(?:en)?|person|subject"
    r"|participant|pseudo(?:nym)?|anon(?:ymi[sz]ed|ymous)?|deid(?:entified)?|study|trial|research"
    r"|registry|record|submitter|case)(?:study)?(?:id|no|nummer|key|ref))[xy]?"
)
"""These may be the patient's number in a study, but also the study's own or the row's.

pandas adds x and y to the name of a column that two merged tables both have.
"""
PERSON_COLUMNS = ("patient_name", "pat_name", "pt_name", "full_name")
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
CASE_COLUMNS = ("case_id", "case", "case_no", "lab_no", "specimen_no", "path_no")
_WHETHER = ("case", "donor", "patient", "participant")
_ANSWERS = {"0", "1", "yes", "no", "y", "n", "true", "false", "case", "control"}
_VALUES_SHOWN = 8


def ids_by_values(table: Table, slide_ids: Collection[str]) -> dict[str, str]:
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
    return own if len(own) == len(found) else {}


def find_origins(
    table: Table, own: Mapping[str, str], slide_ids: Collection[str]
) -> dict[str, str]:
    """Map each of our names to the table's column that holds it."""
    origins = {ours: theirs for ours, theirs in own.items() if theirs in table.columns}
    for ours, names in (NAMES | _OF_SLIDE).items():
        present = columns_named(names, (n for n in table.columns if n not in origins.values()))
        present = [name for name in present if name == ours or not _says_whether(table, name)]
        filled = [name for name in present if any(row.cells[name] for row in table.rows)]
        if present and ours not in origins:
            origins[ours] = (filled or present)[0]
    # CLAM's case is a patient. A pathologist's is a report, which at most stands in for one.
    for name in columns_named(CASE_COLUMNS, table.columns):
        if _holds_cases(table, name) and name != own.get("patient_id"):
            origins.setdefault("report_id", name)
    slides = {accession_key(slide) for slide in slide_ids if "slide_id" not in origins}
    for name in (name for name in table.columns if name not in origins.values()):
        if slides and _names_slides(table, name, slides):
            origins.setdefault("slide_id", name)
        elif "slide_id" in origins and _names_stains(table, name):
            origins.setdefault("stain", name)
    origins = _report_origin(table, origins, slide_ids) | origins
    origins = _specimen_origin(table, origins) | _study_origin(table, origins) | origins
    for ours, theirs in origins.items():
        if theirs not in (ours, own.get(ours)):
            log.info("%s: column %s is read as %s.", table.place, theirs, ours)
    return origins


def _report_origin(
    table: Table, origins: Mapping[str, str], slide_ids: Collection[str]
) -> dict[str, str]:
    """Where the patients' ids find no slide: a column with the slides' accession numbers."""
    if origins.keys() & KEYS != {"patient_id"}:
        return {}
    parts = {accession_key(part.text) for slide in slide_ids for part in name_parts(slide)}
    if not any(accession_key(row.cells[origins["patient_id"]]) in parts for row in table.rows):
        for name in (name for name in table.columns if name not in origins.values()):
            if _holds_cases(table, name) and parts & _keys(table, name):
                return {"report_id": name}
    return {}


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
    for name in (name for name in free if _STUDY_COLUMN.fullmatch(without_remark(name))):
        if key and not any(read_barcode(row.cells[key]).patient for row in table.rows):
            pairs = {
                (row.cells[key], patient_in_cell(id_key(row.cells[name]))) for row in table.rows
            }
            ids = [patient for _, patient in pairs if patient]
            is_shared = 1 < len(set(ids)) < len(ids) and are_many(len(set(ids)), len(ids))
            if is_shared and not _holds_cases(table, name):
                return {"patient_id": name}
    return {}


def are_many(different: int, cells: int) -> bool:
    """Whether there are too many different cells for the codes of studies, hospitals or groups."""
    return different**2 >= cells - 2


def _keys(table: Table, column: str) -> set[str]:
    """Short numbers are left out, as an age or a count could pass for one."""
    cells = (bare(row.cells[column]) for row in table.rows)
    return {accession_key(cell) for cell in cells if not re.fullmatch(r"[\d.]{0,3}", cell)}


def _holds_cases(table: Table, column: str) -> bool:
    cells = [row.cells[column] for row in table.rows if row.cells[column]]
    return bool(cells) and all(map(is_accession, cells))


def _names_slides(table: Table, column: str, slides: set[str]) -> bool:
    return len(_keys(table, column) & slides) > len(table.rows) / 2


def _names_stains(table: Table, column: str) -> bool:
    """Whether a column, such as `procedure`, has both H&E and another known stain."""
    cells = {row.cells[column] for row in table.rows}
    stains = set(map(only_stain, cells)) - {""} if len(cells) < 200 else set()
    return HE in stains and len(stains) > 1


def is_yes_or_no(column: str, cells: Collection[str]) -> bool:
    """A column `case` or `donor` may say whether, and not who."""
    words = {cell.casefold() for cell in cells} - {""}
    return len(words) == 2 and words <= _ANSWERS and without_remark(column) in _WHETHER


def _says_whether(table: Table, column: str) -> bool:
    return len(table.rows) > 4 and is_yes_or_no(column, [row.cells[column] for row in table.rows])


def find_column(name: str, header: Collection[str], place: Path | str) -> str:
    """The column that a user means. `Hospital` is still found after it was read as `site`."""
    ours = [each for each, names in NAMES.items() if columns_named(names, [name])]
    for column in (column_name(name), *ours):
        if column in header:
            check_named_once([column], header, place)
            return column
    raise InputError(place, f"has no column {name}", f"choose one of {listed(header)}")


def split_columns(text: str, header: Collection[str]) -> list[str]:
    """The names in a list with commas. A name of the `header` may have commas of its own."""
    names, pieces = [], text.split(",")
    while pieces:
        ends = range(len(pieces), 1, -1)
        end = next((n for n in ends if column_name(",".join(pieces[:n])) in header), 1)
        names.append(",".join(pieces[:end]).strip())
        del pieces[:end]
    return list(filter(None, names))


def some_values(values: Sequence[str]) -> str:
    """A column's first few values, for a message."""
    return ", ".join(map(shown, values[:_VALUES_SHOWN])) + ", ..." * (len(values) > _VALUES_SHOWN)
