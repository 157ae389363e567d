"""Read notes from the rows of tables, DataFrames, JSON Lines and JSON arrays."""

import itertools
import json
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from histonote.errors import InputError
from histonote.io.columns import USUAL_NAMES
from histonote.io.splits import split_of_row
from histonote.io.table_formats import DELIMITERS, BrokenRowError, Grid
from histonote.io.tables import (
    ROUNDED_ID,
    EmptyTableError,
    MissingColumnError,
    column_name,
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
from histonote.notes.formats.layout import (
    Layout,
    checked_layout,
    explained,
    find_layout,
    refined_by_values,
    say_columns,
    wanted_columns,
)
from histonote.notes.formats.markup import plain_text
from histonote.notes.formats.pieces import (
    ADDENDUM,
    SECTION,
    Columns,
    Piece,
    Source,
    sortable_time,
    with_specimen,
    with_titles,
)

if TYPE_CHECKING:
    import pandas

_HOSPITAL = re.compile(r"hosp|clinic|cent(?:er|re)|unit|institut|universit", re.I)
_WITHDRAWN = re.compile(r"cancell?ed|deleted|void(?:ed)?|retracted|(?:entered.)?in.error", re.I)
_LOOKAHEAD_ROWS = 200


def _piece(cells: Sequence[Any], layout: Layout, source: str) -> Piece | InputError:
    """The cells of a table are text, and those of JSON may be anything."""

    def cell(place: int | None) -> str:
        return "" if place is None else _plain(cells[place])

    if _WITHDRAWN.fullmatch(status := cell(layout.status)):
        return InputError(source, f"its status is {status}", "export only the valid reports")
    metadata = _metadata(cells, layout)
    text: str | InputError
    try:
        for column, value in (("id", cell(layout.id)), *metadata.items()):
            if ROUNDED_ID.fullmatch(value):
                raise rounded_id(source, column)
        text = _completed(_text(cells, layout, source), cells, layout)
    except InputError as error:
        text = error
    line = math.nan if layout.line is None else parse_number(cell(layout.line))
    section = cell(layout.section)
    if section.isdecimal() and "part" not in layout.header[layout.section or 0].lower():
        section = ""  # a key into another table
    given = None if layout.headings is None else cells[layout.headings]
    return Piece(
        source,
        cell(layout.id),
        text,
        metadata,
        headings="" if given is None and layout.headings is not None else given,
        line=None if math.isnan(line) else line,
        section=section,
        kind=_kind(cell(layout.kind), status, cell(layout.addendum)),
        version=int(version) if (version := cell(layout.version)).isdecimal() else 0,
        time=sortable_time(cell(layout.time)),
        stored=cells[next(iter(layout.texts))],
        patients={name: cell(at) for name, at in layout.patients.items()},
    )


def _plain(cell: object) -> str:
    return trimmed(cell) if isinstance(cell, str) else ""


def _metadata(cells: Sequence[Any], layout: Layout) -> dict[str, str]:
    stated = {ours: _plain(cells[at]) for ours, at in layout.metadata.items()}
    if layout.splits:
        said = {layout.header[at]: cells[at] for at in layout.splits if cells[at] is not None}
        stated["split"] = split_of_row({name: trimmed(str(cell)) for name, cell in said.items()})
    if re.fullmatch(r"\d+\.0", stated.get("patient_id", "")):  # pandas, if one is missing
        stated["patient_id"] = stated["patient_id"][:-2]
    return {ours: value for ours, value in stated.items() if value}


def _completed(text: str, cells: Sequence[Any], layout: Layout) -> str:
    """Add the rest of a text that was too long for its cell, and a diagnosis's specimen."""

    def filled(places: Iterable[int]) -> list[str]:
        texts = (cells[at] for at in places if isinstance(cells[at], str))
        return [each for each in texts if each and not _NO_TEXT[0].fullmatch(each)]

    if layout.continued:
        text = joined_text([text, *filled(layout.continued)])
    if layout.specimen:
        text = with_specimen(text, itertools.filterfalse(_HOSPITAL.search, filled(layout.specimen)))
    return text


def _kind(kind: str, status: str, addendum: str) -> str:
    """A row's type, unless another column says that it is preliminary or an addendum."""
    if addendum and re.fullmatch(r"y|yes|true|[1-9]\d?", addendum, re.I):
        return "Addendum"
    if status and re.match(r"p$|prelim", status, re.I):
        return "Preliminary"
    return status if ADDENDUM.match(status) else kind


def _text(cells: Sequence[Any], layout: Layout, source: str) -> str:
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
    return _grids(scan(source.file, source.name, wanted_columns(source.columns)), source.columns)


def read_frame(frame: "pandas.DataFrame", columns: Columns) -> Iterator[Piece | InputError]:
    return _grids(map(scan_frame, [frame], [wanted_columns(columns)]), columns)


def _grids(grids: Iterator[Grid], columns: Columns) -> Iterator[Piece | InputError]:
    try:
        for grid in grids:
            layout = checked_layout(tuple(grid.header), columns, grid.place)
            head = list(itertools.islice(grid.rows, _LOOKAHEAD_ROWS))
            whole = [
                row for _, row in head if isinstance(row, list) and len(row) == len(grid.header)
            ]
            layout = refined_by_values(layout, whole, columns)
            say_columns(layout, grid.place)
            pieces = _table_rows(grid._replace(rows=itertools.chain(head, grid.rows)), layout)
            yield from _in_order(_ids_filled_down(pieces))
    except MissingColumnError as error:
        raise explained(error, columns) from error
    except EmptyTableError:
        return


def _table_rows(grid: Grid, layout: Layout) -> Iterator[Piece | InputError]:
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
        if any(map(wanted_columns(columns).in_header, headers)):
            return True
        below = [len(row) > 1 and bool(_LIKE_AN_ID.fullmatch(row[0])) for row in rows[1:]]
        if below and len(rows[0]) > 1:
            named = all(map(str.isidentifier, rows[0])) and len(rows[1]) >= len(rows[0])
            if (named and below[0]) or (delimiter in "|\t" and all(below)):
                return True
    return False


def check_delimiter(head: str, source: Source) -> None:
    """Refuse a table whose columns cannot be told apart, as it would pass for one note."""
    names = re.split(r" {2,}|[\^~\x01\x1f]", head.lstrip().partition("\n")[0].strip())
    if len(names) > 1 and wanted_columns(source.columns).in_header(names):
        cause = "is a table whose columns are not separated by commas, semicolons, tabs or bars"
        raise InputError(source.name, cause, "export it as CSV")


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
    if isinstance(value, dict) and not find_layout(tuple(value), columns):
        lists = list(filter(_are_objects, value.values()))  # as in {"count": 2, "reports": [...]}
        if len(lists) == 1 and find_layout(tuple(lists[0][0]), columns):
            value = lists[0]
    if isinstance(value, list) and _are_objects(value):
        yield from _json_items(value, place, columns)
    elif isinstance(value, dict):
        value = _flattened(value)
        try:
            layout = checked_layout(tuple(value), columns, place)
            if place.endswith((", line 1", ", item 1")):
                say_columns(layout, place.rpartition(", ")[0])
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
