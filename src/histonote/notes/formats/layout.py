"""Which of a table's columns hold a note's id, its text, its patient and its parts."""

import functools
import logging
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from histonote.errors import InputError
from histonote.io.columns import PATIENT_COLUMNS, PERSON_COLUMNS, USUAL_NAMES, columns_named
from histonote.io.splits import may_hold_split
from histonote.io.tables import (
    MissingColumnError,
    Wanted,
    column_name,
    loose_name,
)
from histonote.notes.formats.pieces import (
    ADDENDUM,
    SECTION,
    Columns,
)

log = logging.getLogger(__name__)

# The usual names of columns, each in order of preference.
_ID = (
    *("id", "accession", "accession_no", "accession_id", "acc_no", "report_id", "case_no"),
    *("specimen_no", "specnum_formatted", "spec_no", "lab_no", "path_no", "note_id"),
    *("document_id", "doc_id", "case_id", "row_id"),
)
_TEXT = (
    *("text", "note_text", "report_text", "full_text", "result_text", "document_text"),
    *("line_text", "section_text", "text_value", "text_data", "pathology_report", "path_report"),
    *("results_cmt", "results_comp_cmt", "blob_contents", "report_body", "full_report"),
)
_DIAGNOSIS = (
    *("final_diagnosis", "final_dx", "final_diagnosis_text", "diagnosis_text"),
    *("path_diagnosis", "pathologic_diagnosis", "pathological_diagnosis", "pathology_diagnosis"),
    *("final_pathologic_diagnosis", "microscopic_diagnosis"),
)
_VAGUE_DIAGNOSIS = ("diagnosis", "dx", "conclusion", "impression")
_ANY_TEXT = (
    *_TEXT,
    *_DIAGNOSIS,
    "report",
    "narrative",
    *_VAGUE_DIAGNOSIS,
    "note",
    "body",
    "content",
)
_SPECIMEN = (
    *("specimen", "specimens", "specimen_source", "specimen_site", "specimen_type", "organ"),
    *("specimen_description", "specimen_desc", "tissue", "anatomic_site", "body_site", "procedure"),
    *("part_description", "part_type", "part_name", "specimen_name", "site", "source"),
)
_LINE = re.compile(
    r"(?:text|note|report|result|obx|blob|comment)?(?:(?:line|seq|sequence|segment)(?:no|id)?|setid)"
    r"|(?:text|line|sort|display)order|linecomment"
)
_SECTION = re.compile(
    r"(?:report)?(?:section|heading|texttype|component|field|eventtitle)"
    r"(?:name|title|type|desc|description|code|id|text)?"
)
_MAY_BE_LINE = re.compile(r"line|seq|row|chunk|page|^(?:n|ord|order|ordinal|pos|position|idx)$")
_HEADED = re.compile(r"diagnos[ie]s *[:\n]\s*\S", re.I)
_PART = ("part", "specimen_part", "part_designator", "specimen_letter")
_STATUS = ("report_status", "result_status", "note_status", "case_status", "status")
_KIND = ("report_type", "note_type", "note_title", "type", *_STATUS)
_IS_ADDENDUM = ("is_addendum", "addendum_no", "addendum_seq")
_VERSION = ("version", "version_no", "report_version", "revision")
_TIME = (
    *("signed_date", "signout_date", "sign_out_date", "report_date", "result_date", "result_time"),
    *("issued", "note_datetime", "note_date", "date", "datetime"),
)
_NOT_PROSE = re.compile(
    r"(?:^|_)(?:id|date|time|code|codes|by|flag|is|no|number|seq|count|status|icd\w*)(?:_|$)"
)


def wanted_columns(columns: Columns) -> Wanted:
    """The defaults `id` and `text` stand for the usual names too."""
    ids = _ID if columns.id == "id" else [columns.id]
    texts = _ANY_TEXT if columns.text == "text" else [columns.text, columns.text.partition(",")[0]]
    return Wanted((tuple(ids), tuple(texts)), verbatim=True)


def explained(error: MissingColumnError, columns: Columns) -> InputError:
    options = {columns.id: "--id-column", columns.text: "--text-column"}
    remedy = f"name the right one with {' and '.join(options[name] for name in error.absent)}"
    return InputError(error.source, error.cause, remedy)


class Layout(NamedTuple):
    """The positions of the columns."""

    header: tuple[str, ...]
    id: int
    texts: dict[int, str]
    """With the heading that each gets, if a report is spread over several."""
    metadata: dict[str, int]
    line: int | None
    section: int | None
    kind: int | None
    version: int | None
    time: int | None
    headings: int | None
    status: int | None
    addendum: int | None
    specimen: list[int]
    """Those that say what a diagnosis in another column is of."""
    continued: list[int]
    """Those in which a text goes on that was too long for its cell."""
    splits: list[int]
    """Those that may hold the split, where none is called so."""
    patients: dict[str, int]
    """Those that may name the patient, with ours first; none if the user has chosen it."""


@functools.lru_cache(maxsize=64)  # the keys of JSON objects may differ from line to line
def find_layout(header: tuple[str, ...], columns: Columns) -> Layout | None:
    if (required := wanted_columns(columns).in_header(header)) is None:
        return None
    names = list(map(column_name, header))

    def places(candidates: Iterable[str]) -> list[int]:
        return list(map(names.index, columns_named(candidates, names)))

    def matching(pattern: re.Pattern[str]) -> list[str]:
        return [name for name in names if pattern.fullmatch(loose_name(name))]

    (id_at, text_at), named, specimen = required, columns.text.split(","), []
    prose = [
        n for n, name in enumerate(names) if SECTION.search(name) and not _NOT_PROSE.search(name)
    ]
    is_diagnosis = columns.text == "text" and text_at in places(_DIAGNOSIS + _VAGUE_DIAGNOSIS)
    if len(named) > 1 and column_name(columns.text) not in names:
        texts = {place: header[place] for place in places(named)}
        if len(texts) < len(named):
            return None
    elif is_diagnosis and prose != [text_at]:
        texts = {place: header[place] for place in prose}
    else:
        addenda = [n for n in prose if ADDENDUM.match(names[n]) and columns.text == "text"]
        texts = {place: header[place] for place in [text_at, *addenda]} | {text_at: ""}
    if is_diagnosis:
        specimen = places(_SPECIMEN)
    usual = {**USUAL_NAMES, **{k: (v, *USUAL_NAMES.get(k, ())) for k, v in columns.metadata}}
    metadata = {ours: found[0] for ours, theirs in usual.items() if (found := places(theirs))}
    sections = [*sorted(matching(_SECTION), key=lambda name: name.endswith("id")), *_PART]
    line, section, kind, version, time, headings, status = (
        next((place for place in places(each) if place not in (id_at, *texts)), None)
        for each in (matching(_LINE), sections, _KIND, _VERSION, _TIME, ["headings"], _STATUS)
    )
    if columns.id == "id" and (line, section) != (None, None):
        id_at = [*places(_ID[1:]), id_at][0]  # `id` may be the row's own, and not its report's
    more = places(f"{names[text_at]}_{number}" for number in range(2, 10))
    splits = [n for n, name in enumerate(names) if may_hold_split(name) and "split" not in metadata]
    patient = metadata.get("patient_id")
    is_chosen = patient in places(v for k, v in columns.metadata if k == "patient_id")
    others = [at for at in places(PATIENT_COLUMNS + PERSON_COLUMNS) if at != id_at]
    patients = [] if patient is None or is_chosen else [patient, *others]
    return Layout(
        *(header, id_at, texts, metadata, line, section, kind, version, time, headings, status),
        addendum=next(iter(places(_IS_ADDENDUM)), None),
        specimen=specimen,
        continued=more if texts == {text_at: ""} and headings is None and not is_diagnosis else [],
        splits=splits,
        patients={names[at]: at for at in patients},
    )


def checked_layout(header: tuple[str, ...], columns: Columns, source: str) -> Layout:
    if (layout := find_layout(header, columns)) is None:
        if wanted_columns(columns).in_header(header):
            cause = f"lacks one of the columns {columns.text}"
            raise InputError(source, cause, "name the right ones with --text-column")
        error = wanted_columns(columns).missing([header], source)
        raise explained(error, columns) if isinstance(error, MissingColumnError) else error
    for ours, theirs in columns.metadata:
        if columns.required and not Wanted(((theirs,),)).in_header(header):
            raise InputError(source, f"has no column {theirs}", f"name the column of the {ours}")
    return layout


def refined_by_values(layout: Layout, rows: Sequence[Sequence[str]], columns: Columns) -> Layout:
    """Find by a table's first rows its columns of text, sections and lines with unusual names."""
    used = {layout.id, layout.kind, layout.version, *layout.texts, *layout.metadata.values()}
    others = [at for at in range(len(layout.header)) if at not in used]
    by_id = defaultdict(list)
    for row in rows:
        by_id[row[layout.id]].append(row)
    reports = [group for name, group in by_id.items() if name and len(group) > 1]
    reports = reports[:-1] or reports  # the last may go on beyond these rows

    def has_whole_reports(at: int) -> bool:
        is_longer = sum(len(row[at]) - sum(len(row[n]) for n in layout.texts) for row in rows) > 0
        return is_longer and 2 * sum(bool(_HEADED.search(row[at])) for row in rows) > len(rows)

    def has_sections(at: int) -> bool:
        names = [row[at] for row in rows if len(row[at]) < 60 and SECTION.search(row[at])]
        kinds = {bool(re.search("diagnos|dx", n, re.I)) for n in names if not ADDENDUM.match(n)}
        return len(kinds) == 2 and 3 * len(names) > len(rows)

    def counts_lines(at: int) -> bool:
        starts = all(any(row[at] in ("0", "1") for row in report) for report in reports)
        is_named = bool(_MAY_BE_LINE.search(column_name(layout.header[at])))
        return is_named and starts and all(row[at].isdecimal() for row in rows)

    # Beside the whole report, a column `diagnosis` is the clinician's or the biller's.
    is_guess = columns.text == "text" and not columns_named(_TEXT + _DIAGNOSIS, layout.header)
    if is_guess and (whole := list(filter(has_whole_reports, others))):
        return find_layout(layout.header, columns._replace(text=layout.header[whole[0]])) or layout
    varying = [
        at for at in others if reports and all(len({r[at] for r in each}) > 1 for each in reports)
    ]
    if layout.section is None:
        layout = layout._replace(section=next(filter(has_sections, varying), None))
    if layout.line is None:
        layout = layout._replace(line=next(filter(counts_lines, varying), None))
    return layout


def say_columns(layout: Layout, place: str) -> None:
    for ours, at in layout.metadata.items():
        if column_name(layout.header[at]) != ours:
            log.info("%s: column %s is read as %s.", place, layout.header[at], ours)
