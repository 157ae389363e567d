"""Reading notes from files. The text is never changed, so offsets into it stay valid."""

import contextlib
import functools
import io
import itertools
import json
import logging
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, TypeAlias, TypeVar, Union, cast

from histonote.errors import Failures, InputError
from histonote.io.columns import USUAL_NAMES
from histonote.io.storage import PathLike, as_path, check_file, file_id, find_files, read_bytes
from histonote.io.table_formats import Grid
from histonote.io.tables import (
    MAX_ID_CHARS,
    EmptyTableError,
    MissingColumnError,
    TableLike,
    Wanted,
    column_name,
    scan,
    scan_frame,
    trimmed,
)
from histonote.io.text import Lines, decode, open_stream
from histonote.notes.headings import SUBTITLE, TITLE, Span
from histonote.runtime import Progress

MAX_NOTE_CHARS = 16_000_000
"""About five thousand pages."""


class Columns(NamedTuple):
    """The names of the columns to read."""

    id: str
    text: str
    optional: tuple[str, ...] = ()
    meanings: tuple[str, ...] = ()

    @property
    def wanted(self) -> Wanted:
        return Wanted(((self.id,), (self.text,)), verbatim=True)

    def find(self, header: Sequence[str]) -> list[int | None]:
        names = (self.id, self.text, *self.optional)
        return Wanted(tuple((name,) for name in names)).find(header)

    def explained(self, error: MissingColumnError) -> InputError:
        """With the options that mend it."""
        options = {self.id: "--id-column", self.text: "--text-column"}
        remedy = f"name the right one with {' and '.join(options[name] for name in error.absent)}"
        return InputError(error.source, error.cause, remedy)


class Record(NamedTuple):
    source: str
    """The file and the row, for messages."""
    values: Sequence[object]
    """One for each of the `Columns`; None where the file lacks an optional one."""


def pick(cells: Sequence[object], positions: Iterable[int | None]) -> list[object]:
    return [None if position is None else cells[position] for position in positions]


def no_notes(path: Path) -> InputError:
    return InputError(path, "the file holds no notes", "export it again")


def too_long(source: Path | str) -> InputError:
    cause = f"is longer than the {MAX_NOTE_CHARS:,} characters that a note may have"
    return InputError(source, cause, "split it into its notes")


_DOCUMENT_START = re.compile(r"\s*(?:\[\s*\{|[\[{]\s*$)")


class Number(str):
    """A JSON number, as it was written: an id of 1.10 is not the id 1.1."""


_DECODER = json.JSONDecoder(parse_int=Number, parse_float=Number, strict=False)


def read_json_lines(
    file: io.BufferedReader, path: Path, columns: Columns
) -> Iterator[Record | InputError]:
    lines, started = Lines(file, path), False
    for number, raw in enumerate(lines, start=1):
        source, line = f"{path}, line {number}", raw.removeprefix(lines.byte_order_mark)
        if not line.strip(" \t\r\n\0\x1a"):
            continue
        if not started and _DOCUMENT_START.match(line):
            remedy = "save it with one note a line and no enclosing brackets"
            raise InputError(path, "is one JSON document, not JSON Lines", remedy)
        started = True
        try:
            yield _record(lines.decode(line, source), source, columns)
        except InputError as error:
            yield error


def _record(line: str, source: str, columns: Columns) -> Record:
    remedy = f'write one object a line, as in {{"{columns.id}": "1", "{columns.text}": "..."}}'
    try:
        fields = _DECODER.decode(line.strip().removesuffix(","))  # an array's lines keep a comma
    except (ValueError, RecursionError) as error:
        raise InputError(source, "is not valid JSON", remedy) from error
    if not isinstance(fields, dict):
        raise InputError(source, "is not a JSON object", remedy)
    positions = _positions(columns, tuple(fields))
    if None in positions[:2]:
        raise columns.explained(columns.wanted.lacking(tuple(fields), source))
    values = pick(tuple(fields.values()), positions)
    if isinstance(values[1], Number):
        raise InputError(source, f"its {columns.text} is not text", remedy)
    return Record(source, values)


@functools.lru_cache(maxsize=64)
def _positions(columns: Columns, names: tuple[str, ...]) -> list[int | None]:
    return columns.find(names)


if TYPE_CHECKING:
    import pandas
    import pypdfium2

log = logging.getLogger(__name__)

MAX_PAGES = 2000
MAX_BYTES = 512 << 20
# A scanner or fax stamps a date or a page number on a page, and that is no text layer.
_STAMP_LETTERS = 60
# The share of a page that a picture covers if it is a scan of the page, and no logo or photograph.
_SCAN_COVERS = 0.6
_SPLIT = "split it into one file a report"


def read_pdf(path: Path) -> str:
    """The text of every page, with a form feed between pages."""
    import pypdfium2

    if path.stat().st_size > MAX_BYTES:
        cause = f"is larger than the {MAX_BYTES >> 20} MiB that a PDF may have"
        raise InputError(path, cause, _SPLIT)
    try:
        with contextlib.closing(pypdfium2.PdfDocument(read_bytes(path))) as document:
            pages = list(_pages(document, path))
    except pypdfium2.PdfiumError as error:
        if "password" in str(error).lower():
            raise InputError(path, "is locked by a password", "save a copy without one") from error
        raise InputError(path, "is no readable PDF", "export it again") from error

    text = "\f".join(page or "" for page in pages)
    if not text.strip():
        remedy = "run OCR on it first, as with ocrmypdf"
        raise InputError(path, "has no text layer, so it seems to be a scanned PDF", remedy)
    if scans := [str(number) for number, page in enumerate(pages, start=1) if page is None]:
        log.warning("%s: scanned pages are not read (%s); run OCR on it.", path, ", ".join(scans))
    return text


def _pages(document: "pypdfium2.PdfDocument", path: Path) -> Iterator[str | None]:
    if len(document) > MAX_PAGES:
        cause = f"has {len(document):,} pages, and the limit is {MAX_PAGES:,}"
        raise InputError(path, cause, _SPLIT)
    length = 0
    for text in map(_page_text, document):
        if (length := length + len(text or "")) > MAX_NOTE_CHARS:
            raise too_long(path)
        yield text


def _page_text(page: "pypdfium2.PdfPage") -> str | None:
    """None for a scan."""
    with contextlib.closing(page), contextlib.closing(page.get_textpage()) as layer:
        text: str = layer.get_text_bounded()
        if sum(map(str.isalpha, text)) < _STAMP_LETTERS and _is_picture(page):
            return None
    # PDFium joins a word that was broken at a line's end, and leaves a mark for the hyphen.
    return text.replace("\r\n", "\n").replace("\x02", "-\n").replace("\ufffe", "-\n")


def _is_picture(page: "pypdfium2.PdfPage") -> bool:
    import pypdfium2

    covered = 0.0
    for image in page.get_objects(filter=[pypdfium2.raw.FPDF_PAGEOBJ_IMAGE]):
        left, bottom, right, top = image.get_bounds()
        covered += (right - left) * (top - bottom)
    return bool(covered > _SCAN_COVERS * page.get_width() * page.get_height())


def read_table_rows(
    file: io.BufferedReader, path: Path, columns: Columns
) -> Iterator[Record | InputError]:
    """Of every sheet that has the columns, as a large export goes on in the next."""
    try:
        for grid in scan(file, path, columns.wanted):
            yield from _records(grid, columns)
    except MissingColumnError as error:
        raise columns.explained(error) from error
    except EmptyTableError as error:
        raise no_notes(path) from error


def _records(grid: Grid, columns: Columns) -> Iterator[Record | InputError]:
    positions, width = columns.find(grid.header), grid.width
    for number, cells in grid.rows:
        source = f"{grid.place}, row {number}"
        if isinstance(cells, InputError):
            yield cells
        elif len(cells) < width or any(cells[len(grid.header) :]):
            cause = f"has {len(cells)} cells, and the header {width}"
            yield InputError(source, cause, "look for a stray or missing quote or separator")
        else:
            name, *others = pick(cells, positions)
            yield Record(source, (trimmed(str(name)), *others))  # the id, as in any table


_Item = TypeVar("_Item")
_Reader = Callable[[io.BufferedReader, Path, Columns], Iterator[Record | InputError]]

_TABLES = (".csv", ".tsv", ".parquet", ".xlsx", ".xlsm", ".xls", ".ods")
_JSON_LINES = (".jsonl", ".ndjson")
NOTE_SUFFIXES = (".txt", ".pdf", *_JSON_LINES, *_TABLES, ".jsonl.gz", ".csv.gz", ".tsv.gz")
"""Those that are looked for in folders."""
_BY_SUFFIX: dict[str, _Reader] = {
    **dict.fromkeys((*_JSON_LINES, ".json"), read_json_lines),
    **dict.fromkeys(_TABLES, read_table_rows),
}
_BY_START: dict[bytes, _Reader] = {b'{"': read_json_lines, b"PAR1\x15": read_table_rows}
_MAX_NOTE_BYTES = 4 * MAX_NOTE_CHARS + 4  # UTF-32, with its mark
_BAD_ROWS_AT_START = 100


NoteInputs: TypeAlias = TableLike | Iterable[TableLike]


def as_sources(inputs: NoteInputs) -> list[Union[Path, "pandas.DataFrame"]]:
    """Return the inputs as a list of paths and DataFrames."""
    single = isinstance(inputs, str | os.PathLike) or hasattr(inputs, "columns")
    items = cast(Iterable[TableLike], [inputs] if single else inputs)
    return [item if hasattr(item, "columns") else as_path(item) for item in items]


class Note(NamedTuple):
    id: str
    text: str
    split: str | None = None
    """In lower case."""
    headings: tuple[Span, ...] | None = None
    """Those that the row itself gives, in order."""
    metadata: Mapping[str, str] = {}
    """The `patient_id`, `site` and `split`, where the source has them."""


def read_notes(
    inputs: NoteInputs,
    id_column: str,
    text_column: str,
    failures: Failures,
    annotated: bool = False,
    *,
    columns: Mapping[str, str] | None = None,
) -> Iterator[Note]:
    """Yield the notes one at a time, in order. A bad file or row goes to `failures`.

    With `annotated`, a row's `headings` are read too. `columns` names the columns of the metadata
    where they have no usual name, as in `{"patient_id": "their_name"}`.
    """
    if column_name(id_column) == column_name(text_column):
        raise InputError("id_column", "is the text's column too", "name the column of the ids")
    usual = {**USUAL_NAMES, **{ours: (name,) for ours, name in (columns or {}).items() if name}}
    keys = [(ours, name) for ours, names in usual.items() for name in names]
    keys += [("headings", "headings")] * annotated
    wanted = Columns(id_column, text_column, *map(tuple, reversed([*zip(*keys, strict=True)])))
    sources = as_sources(inputs)
    for frame in (source for source in sources if not isinstance(source, Path)):
        try:
            grid = scan_frame(frame, wanted.wanted)
            yield from _notes(_records(grid, wanted), Path(grid.place), wanted, failures)
        except InputError as error:
            failures.add(error)
    for path in find_files([each for each in sources if isinstance(each, Path)], NOTE_SUFFIXES):
        try:
            check_file(path, "notes", NOTE_SUFFIXES)
            yield from _notes(read_records(path, wanted), path, wanted, failures)
        except InputError as error:
            failures.add(error)


def counting(notes: Iterable[_Item], progress: Progress) -> Iterator[_Item]:
    """Pass on a stream of unknown length, and report how far it has come."""
    done = 0
    for done, note in enumerate(notes, start=1):
        yield note
        progress("notes", done, None)
    if done:
        progress("notes", done, done)


def refuse_to_overwrite(output: PathLike | None, inputs: NoteInputs) -> None:
    if output is not None and Path(output).is_file():
        paths = [each for each in as_sources(inputs) if isinstance(each, Path)]
        files = find_files(paths, NOTE_SUFFIXES)
        if any(path.is_file() and path.samefile(output) for path in files):
            raise InputError(Path(output), "is one of the inputs", "write to a file outside them")


def read_records(path: Path, columns: Columns) -> Iterator[Record | InputError]:
    """The values of `columns` in each row of one file. A single note has only an id and a text."""
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if suffix == ".pdf":
        yield Record(str(path), (file_id(path, NOTE_SUFFIXES), read_pdf(path)))
        return
    with open_stream(path) as file:
        if read := _reader(suffix, file):
            yield from read(file, path, columns)
        elif len(data := file.read(_MAX_NOTE_BYTES + 1)) > _MAX_NOTE_BYTES:
            yield too_long(path)
        elif re.match(r"%PDF-|\0{8}", text := decode(data, path)):
            yield InputError(path, "is not plain text", "export it as UTF-8 text")
        else:
            yield Record(str(path), (file_id(path, NOTE_SUFFIXES), text))


def _reader(suffix: str, file: io.BufferedReader) -> _Reader | None:
    """By the name, or by the start where the name does not tell, as with a pipe."""
    if suffix in _BY_SUFFIX or suffix == ".txt":
        return _BY_SUFFIX.get(suffix)
    return next((read for mark, read in _BY_START.items() if file.peek(8).startswith(mark)), None)


def _notes(
    records: Iterator[Record | InputError], path: Path, columns: Columns, failures: Failures
) -> Iterator[Note]:
    good = bad = 0
    for record in records:
        try:
            if isinstance(record, InputError):
                raise record
            yield _note(record, columns)
            good += 1
        except InputError as error:
            failures.add(error)
            bad += 1
        if not good and bad == _BAD_ROWS_AT_START:
            cause = f"its first {bad} rows are all unusable, so the rest is not read"
            raise InputError(path, cause, "mend the fault named above")
    if not good and not bad:
        raise no_notes(path)


def _note(record: Record, columns: Columns) -> Note:
    name, text, *others = record.values
    found: dict[str, object] = {}
    for meaning, value in zip(columns.meanings, others, strict=False):
        if value is not None:
            found.setdefault(meaning, value)
    headings = found.pop("headings", None)
    metadata = {key: cell for key, value in found.items() if (cell := trimmed(str(value)))}
    if not isinstance(name, str) or not name.strip():
        cause = f"its {columns.id} is empty, or is neither text nor a number"
        raise InputError(record.source, cause, "give every note one")
    if len(name) > MAX_ID_CHARS:
        cause = f"its {columns.id} has over {MAX_ID_CHARS} characters"
        raise InputError(record.source, cause, "name the column of the ids with --id-column")
    if not isinstance(text, str):
        raise InputError(record.source, f"its {columns.text} is not text", "correct or remove it")
    if len(text) > MAX_NOTE_CHARS:
        raise too_long(record.source)
    return Note(
        name.strip(),
        text,
        metadata.get("split", "").lower() or None,
        None if headings in (None, "") else _spans(headings, text, record.source),
        metadata,
    )


def _spans(headings: object, text: str, source: str) -> tuple[Span, ...]:
    """From a list of objects, or from a table's cell that holds one as JSON."""
    remedy = 'give a list such as [{"start": 0, "end": 4, "level": 1}]'
    try:
        items = json.loads(headings) if isinstance(headings, str) else headings
        if not isinstance(items, list):
            raise TypeError
        spans = sorted(Span(*(int(item[key]) for key in Span._fields)) for item in items)
    except (TypeError, ValueError, KeyError, OverflowError, RecursionError) as error:
        raise InputError(source, "its headings cannot be read", remedy) from error
    remedy = "count offsets in code points of the unchanged text, and levels from 1"
    if any(not 0 <= start < end <= len(text) or level < TITLE for start, end, level in spans):
        raise InputError(source, "a heading lies outside its text, or has no level", remedy)
    if any(left.end > right.start for left, right in itertools.pairwise(spans)):
        raise InputError(source, "two of its headings overlap", remedy)
    return tuple(span._replace(level=min(span.level, SUBTITLE)) for span in spans)
