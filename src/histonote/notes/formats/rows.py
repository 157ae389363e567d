"""Read notes from the rows of tables, DataFrames, JSON Lines and JSON arrays."""

import functools
import itertools
import json
import logging
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from histonote.errors import InputError
from histonote.io.columns import USUAL_NAMES, columns_named
from histonote.io.splits import may_hold_split, split_of_row
from histonote.io.table_formats import DELIMITERS, BrokenRowError, Grid
from histonote.io.tables import (
    ROUNDED_ID,
    EmptyTableError,
    MissingColumnError,
    Wanted,
    column_name,
    loose_name,
    parse_number,
    rounded_id,
    scan,
    scan_frame,
    trimmed,
)
from histonote.io.text import MAX_ROW_BYTES, Lines, decode
from histonote.notes.formats import fhir
from histonote.notes.formats.assemble import assembled, gathered, joined_text
from histonote.notes.formats.documents import attachment_text
from histonote.notes.formats.hl7 import message_text
from histonote.notes.formats.markup import plain_text
from histonote.notes.formats.pieces import (
    ADDENDUM,
    SECTION,
    Columns,
    Piece,
    Source,
    sortable_time,
    with_titles,
)

if TYPE_CHECKING:
    import pandas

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
    *("results_cmt", "results_comp_cmt", "blob_contents"),
)
_DIAGNOSIS = (
    *("final_diagnosis", "final_dx", "final_diagnosis_text", "diagnosis_text"),
    *("path_diagnosis", "pathologic_diagnosis", "pathological_diagnosis", "pathology_diagnosis"),
    *("final_pathologic_diagnosis", "microscopic_diagnosis"),
)
_VAGUE_DIAGNOSIS = ("diagnosis", "conclusion", "impression")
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
    *("site", "source"),
)
_LINE = re.compile(
    r"(?:text|note|report|result|obx|blob|comment)?(?:(?:line|seq|sequence|segment)(?:no|id)?|setid)"
    r"|(?:text|line|sort|display)order|linecomment"
)
_SECTION = re.compile(
    r"(?:report)?(?:section|heading|texttype|component|field|eventtitle)"
    r"(?:name|title|type|desc|description|code|id|text)?"
)
_PART = ("part", "specimen_part", "part_designator", "specimen_letter")
_STATUS = ("report_status", "result_status", "note_status", "case_status", "status")
_KIND = ("report_type", "note_type", "note_title", "type", *_STATUS)
_HOSPITAL = re.compile(r"hosp|clinic|cent(?:er|re)|unit|institut|universit", re.I)
_WITHDRAWN = re.compile(r"cancell?ed|deleted|void(?:ed)?|retracted|(?:entered.)?in.error", re.I)
_VERSION = ("version", "version_no", "report_version", "revision")
_TIME = (
    *("signed_date", "signout_date", "sign_out_date", "report_date", "result_date", "result_time"),
    *("issued", "note_datetime", "note_date", "date", "datetime"),
)
_NOT_PROSE = re.compile(r"(?:^|_)(?:id|date|time|code|codes|by|flag|count|status|icd\w*)(?:_|$)")
_LOOKAHEAD_ROWS = 200


def _wanted(columns: Columns) -> Wanted:
    """The defaults `id` and `text` stand for the usual names too."""
    ids = _ID if columns.id == "id" else [columns.id]
    texts = _ANY_TEXT if columns.text == "text" else [columns.text, columns.text.partition(",")[0]]
    return Wanted((tuple(ids), tuple(texts)), verbatim=True)


def _explained(error: MissingColumnError, columns: Columns) -> InputError:
    options = {columns.id: "--id-column", columns.text: "--text-column"}
    remedy = f"name the right one with {' and '.join(options[name] for name in error.absent)}"
    return InputError(error.source, error.cause, remedy)


class _Layout(NamedTuple):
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
    specimen: list[int]
    """Those that say what a diagnosis in another column is of."""
    continued: list[int]
    """Those in which a text goes on that was too long for its cell."""
    splits: list[int]
    """Those that may hold the split, where none is called so."""


@functools.lru_cache(maxsize=64)  # the keys of JSON objects may differ from line to line
def _layout(header: tuple[str, ...], columns: Columns) -> _Layout | None:
    if (required := _wanted(columns).in_header(header)) is None:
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
    return _Layout(
        *(header, id_at, texts, metadata, line, section, kind, version, time, headings, status),
        specimen=specimen,
        continued=more if texts == {text_at: ""} and headings is None and not is_diagnosis else [],
        splits=splits,
    )


def _checked_layout(header: tuple[str, ...], columns: Columns, source: str) -> _Layout:
    if (layout := _layout(header, columns)) is None:
        if _wanted(columns).in_header(header):
            cause = f"lacks one of the columns {columns.text}"
            raise InputError(source, cause, "name the right ones with --text-column")
        error = _wanted(columns).missing([header], source)
        raise _explained(error, columns) if isinstance(error, MissingColumnError) else error
    for ours, theirs in columns.metadata:
        if columns.required and not Wanted(((theirs,),)).in_header(header):
            raise InputError(source, f"has no column {theirs}", f"name the column of the {ours}")
    return layout


def _say_columns(layout: _Layout, place: str) -> None:
    for ours, at in layout.metadata.items():
        if column_name(layout.header[at]) != ours:
            log.info("%s: column %s is read as %s.", place, layout.header[at], ours)


def _piece(cells: Sequence[Any], layout: _Layout, source: str) -> Piece | InputError:
    """The cells of a table are text, and those of JSON may be anything."""

    def cell(place: int | None) -> str:
        return trimmed(cells[place]) if place is not None and isinstance(cells[place], str) else ""

    metadata = {ours: value for ours, at in layout.metadata.items() if (value := cell(at))}
    if layout.splits:
        flags = {at: str(cells[at]) for at in layout.splits if isinstance(cells[at], bool)}
        split = split_of_row({layout.header[at]: flags.get(at, cell(at)) for at in layout.splits})
        metadata |= {"split": split} if split else {}
    if _WITHDRAWN.fullmatch(status := cell(layout.status)):
        return InputError(source, f"its status is {status}", "export only the valid reports")
    text: str | InputError
    try:
        for column, value in (("id", cell(layout.id)), *metadata.items()):
            if ROUNDED_ID.fullmatch(value):
                raise rounded_id(source, column)
        text = _text(cells, layout, source)
        if layout.continued:
            text = joined_text([text, *filter(None, (_raw(cells[at]) for at in layout.continued))])
        if layout.specimen:
            text = _with_specimen(text, map(cell, layout.specimen))
    except InputError as error:
        text = error
    if re.fullmatch(r"\d+\.0", metadata.get("patient_id", "")):  # pandas, if one is missing
        metadata["patient_id"] = metadata["patient_id"][:-2]
    line = math.nan if layout.line is None else parse_number(cell(layout.line))
    given = None if layout.headings is None else cells[layout.headings]
    return Piece(
        source,
        cell(layout.id),
        text,
        metadata,
        headings="" if given is None and layout.headings is not None else given,
        line=None if math.isnan(line) else line,
        section=cell(layout.section),
        kind=status if status.lower().startswith("prelim") else cell(layout.kind),
        version=int(version) if (version := cell(layout.version)).isdecimal() else 0,
        time=sortable_time(cell(layout.time)),
        stored=cells[next(iter(layout.texts))],
    )


def _raw(cell: object) -> str:
    return cell if isinstance(cell, str) and not _NO_TEXT[0].fullmatch(cell) else ""


def _with_specimen(text: str, cells: Iterable[str]) -> str:
    """Without its specimen, "Adenocarcinoma" of the colon would be taken for the lung's."""
    named = (cell for cell in cells if re.search(r"[^\W\d_]{4}", _raw(cell)))
    specimen = ", ".join(cell for cell in named if not _HOSPITAL.search(cell))
    return with_titles([("Specimen", specimen), ("", text)]) if specimen and text else text


def _text(cells: Sequence[Any], layout: _Layout, source: str) -> str:
    sections = []
    for place, title in layout.texts.items():
        value = cells[place]
        if isinstance(value, list) and all(type(line) is str for line in value):
            value = "\n".join(value)
        optional = bool(title) or layout.line is not None
        if optional and (not isinstance(value, str) or _NO_TEXT[bool(title)].fullmatch(value)):
            value = ""
        elif type(value) is not str:
            cause = f"its {layout.header[place]} is not text"
            raise InputError(source, cause, "correct or remove it")
        if value or not title:
            sections.append((title, _cleaned(value, source) if layout.headings is None else value))
    return sections[0][1] if len(sections) == 1 and not sections[0][0] else with_titles(sections)


def _cleaned(cell: str, source: str) -> str:
    if cell.startswith(("MSH|", "\x0bMSH|")):
        return message_text(cell, source)
    if cell.startswith(("<?xml", "<ClinicalDocument")):
        return attachment_text(cell.encode(errors="replace"), source)
    return plain_text(cell, source)


# An empty line of a report, and an empty section. A column `amended` may hold only a flag.
_NO_TEXT = (re.compile(r"NULL|\\N"), re.compile(r"NULL|\\N|NA|nan|[YN01]|True|False|Yes|No"))


def read_table(source: Source) -> Iterator[Piece | InputError]:
    """Every sheet that has the columns is read, as a large export goes on in the next."""
    return _grids(scan(source.file, source.name, _wanted(source.columns)), source.columns)


def read_frame(frame: "pandas.DataFrame", columns: Columns) -> Iterator[Piece | InputError]:
    return _grids(map(scan_frame, [frame], [_wanted(columns)]), columns)


def _grids(grids: Iterator[Grid], columns: Columns) -> Iterator[Piece | InputError]:
    try:
        for grid in grids:
            layout = _checked_layout(tuple(grid.header), columns, grid.place)
            _say_columns(layout, grid.place)
            pieces = _table_rows(grid, layout)
            yield from _in_order(_ids_filled_down(pieces))
    except MissingColumnError as error:
        raise _explained(error, columns) from error
    except EmptyTableError:
        return


def _table_rows(grid: Grid, layout: _Layout) -> Iterator[Piece | InputError]:
    width, padding, above = grid.width, [""] * len(grid.header), ""
    for number, cells in grid.rows:
        source = f"{grid.place}, row {number}"
        if isinstance(cells, InputError):
            yield Piece(source, cells.id, cells) if isinstance(cells, BrokenRowError) else cells
        elif len(cells) < width or any(cells[len(grid.header) :]):
            cause = f"has {len(cells)} cells, and the header {width}"
            error = InputError(source, cause, "look for a stray or missing quote or separator")
            # A closing quote alone ends the text above, which a stray quote has cut short.
            is_rest = any(cell.endswith('"') and cell.count('"') == 1 for cell in cells)
            yield Piece(source, above if is_rest else trimmed((cells + padding)[layout.id]), error)
        else:
            yield _piece(cells, layout, source)
            above = trimmed(cells[layout.id])


def _ids_filled_down(pieces: Iterator[Piece | InputError]) -> Iterator[Piece | InputError]:
    """Some exports give the id only in a report's first row. A stray empty id is an error."""
    head = list(itertools.islice(pieces, _LOOKAHEAD_ROWS))
    named = [
        bool(p.id or p.metadata) for p in head if isinstance(p, Piece) and isinstance(p.text, str)
    ]
    continued = sum(this and not following for this, following in itertools.pairwise(named))
    usual = named.count(False) > 1 and 2 * continued > named.count(True)
    last = None
    for piece in itertools.chain(head, pieces):
        if usual and isinstance(piece, Piece):
            if piece.id:
                last, count = piece, itertools.count(1)
                piece = piece._replace(line=0 if piece.line is None else piece.line)
            elif last and piece.metadata.items() <= last.metadata.items():
                piece = piece._replace(
                    id=last.id, line=next(count) if piece.line is None else piece.line
                )
        yield piece


def _in_order(pieces: Iterator[Piece | InputError]) -> Iterator[Piece | InputError]:
    """A database gives its rows in any order. Whole notes are streamed, and parts are gathered."""
    head = list(itertools.islice(pieces, _LOOKAHEAD_ROWS))
    parts = any(
        isinstance(p, Piece) and (p.line is not None or SECTION.search(p.section)) for p in head
    )
    pieces = itertools.chain(head, pieces)
    yield from assembled(gathered(pieces)) if parts else pieces


def is_table(head: str, columns: Columns) -> bool:
    """Whether a text file is a table of notes, with a header or not, and not one note."""
    lines = [line for line in head.splitlines()[:50] if line.strip()]
    for delimiter in DELIMITERS:
        rows = [[cell.strip(' "') for cell in line.split(delimiter)] for line in lines]
        headers = (row for row in rows[:4] if len(row) > 1 and max(map(len, row)) < 40)
        if any(map(_wanted(columns).in_header, headers)):
            return True
        below = [len(row) > 1 and bool(_LIKE_AN_ID.fullmatch(row[0])) for row in rows[1:]]
        if below and len(rows[0]) > 1:
            named = all(map(str.isidentifier, rows[0])) and len(rows[1]) >= len(rows[0])
            if (named and below[0]) or (delimiter in "|\t" and all(below)):
                return True
    return False


_LIKE_AN_ID = re.compile(r"[A-Za-z]{1,4}-?\d[\w/-]*|\d{3,}|\d\d-\d{3,}")


class _Number(str):
    """A JSON number, as it was written: an id of 1.10 is not the id 1.1."""


_DECODER = json.JSONDecoder(parse_int=_Number, parse_float=_Number, strict=False)
_DOCUMENT_START = re.compile(r'\s*(?:\[|\{\s*\n|\{[^\n]*[,\[{]\s*\n\s*"|\{[^\n]*(?:\[\s*\n|\Z))')


def read_json(source: Source, head: str) -> Iterator[Piece | InputError]:
    """Read an object a line, an array of objects, or FHIR resources in either form."""
    whole = _DOCUMENT_START.match(head) and (
        head.lstrip()[0] == "[" or "\n" in head or '"Bundle"' in head
    )
    pieces = _json_document(source, head) if whole else _json_lines(source)
    return _in_order(pieces)


def _json_lines(source: Source) -> Iterator[Piece | InputError]:
    lines = Lines(source.file, source.name)
    for number, raw in enumerate(lines, start=1):
        place, line = f"{source.name}, line {number}", raw.removeprefix(lines.byte_order_mark)
        if line := line.strip(" \t\r\n\0\x1a").removesuffix(","):  # an array's lines keep a comma
            try:
                yield from _json_value(
                    _parsed(lines.decode(line, place), place), place, source.columns
                )
            except InputError as error:
                yield error


def _parsed(text: str, place: str) -> object:
    try:
        return _DECODER.decode(text)
    except (ValueError, RecursionError) as error:
        raise InputError(place, "is not valid JSON", "correct or remove it") from error


def _json_document(source: Source, head: str) -> Iterator[Piece | InputError]:
    data = source.file.read(MAX_ROW_BYTES)
    if source.file.peek(1):
        yield from _large_json(source, head)
        return
    text, end = decode(data, source.name).rstrip("\0\x1a \t\r\n"), 0
    while start := re.compile(r"[^\s,]").search(text, end):  # several may follow each other
        try:
            value, end = _DECODER.raw_decode(text, start.start())
        except json.JSONDecodeError as error:
            cause = f"is not valid JSON (line {error.lineno}, column {error.colno})"
            raise InputError(source.name, cause, "export it again") from None
        yield from _json_value(value, source.name, source.columns)


def _large_json(source: Source, head: str) -> Iterator[Piece | InputError]:
    import ijson

    wrapper = re.search(r'"([^".]+)"\s*:\s*\[', head)
    prefix = "item" if head.lstrip()[0] == "[" or not wrapper else f"{wrapper[1]}.item"
    bundle = prefix != "item" and '"Bundle"' in head
    try:
        source.file.seek(0)
        source.file.read(source.file.peek(3).startswith(b"\xef\xbb\xbf") * 3)
        items = ijson.items(source.file, "entry.item" if bundle else prefix, multiple_values=True)
        if bundle:
            yield from fhir.read_entries(items, source.name)
        else:  # through JSON again, so that numbers stay as they were written
            values = (_DECODER.decode(json.dumps(item, default=str)) for item in items)
            yield from _json_items(values, source.name, source.columns)
    except (ijson.JSONError, ValueError):
        raise InputError(source.name, "is not valid JSON in UTF-8", "export it again") from None


def _json_items(
    items: Iterable[object], place: str, columns: Columns
) -> Iterator[Piece | InputError]:
    for number, item in enumerate(items, start=1):
        yield from _json_value(item, f"{place}, item {number}", columns)


def _json_value(value: object, place: str, columns: Columns) -> Iterator[Piece | InputError]:
    if isinstance(value, dict) and "resourceType" in value:
        yield from fhir.read_resource(value, place)
        return
    if isinstance(value, dict) and not _layout(tuple(value), columns):
        lists = list(filter(_are_objects, value.values()))  # as in {"count": 2, "reports": [...]}
        if len(lists) == 1 and _layout(tuple(lists[0][0]), columns):
            value = lists[0]
    if isinstance(value, list) and _are_objects(value):
        yield from _json_items(value, place, columns)
    elif isinstance(value, dict):
        value = _flattened(value)
        try:
            layout = _checked_layout(tuple(value), columns, place)
            if place.endswith((", line 1", ", item 1")):
                _say_columns(layout, place.rpartition(", ")[0])
            yield _piece(list(value.values()), layout, place)
        except InputError as error:
            yield error
    else:
        remedy = f'write each note as {{"{columns.id}": "1", "{columns.text}": "..."}}'
        yield InputError(place, "is not a JSON object", remedy)


def _flattened(note: dict[str, Any]) -> dict[str, Any]:
    """`{"patient": {"mrn": 7}}` has the key `patient_mrn`, and `{"meta": {"site": 1}}` `site`."""
    for key, prefix in (("patient", "patient_"), ("metadata", ""), ("meta", "")):
        if isinstance(inner := note.get(key), dict):
            outer = {name: value for name, value in note.items() if name != key}
            named = ((prefix + name.removeprefix(prefix), value) for name, value in inner.items())
            wanted = {name for names in USUAL_NAMES.values() for name in names}
            note = {name: value for name, value in named if column_name(name) in wanted} | outer
    return note


def _are_objects(value: object) -> bool:
    return isinstance(value, list) and bool(value) and isinstance(value[0], dict)
