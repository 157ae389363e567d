"""Reading notes. The text is never changed, so offsets hold."""

import io
import itertools
import json
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple, TypeVar

from histonote.decoding import decode
from histonote.errors import Failures, InputError
from histonote.file_names import file_id
from histonote.files import PathLike, Paths, check_file, find_files
from histonote.progress import Progress
from histonote.tables import column_name
from histonote.tables.cells import MAX_ID_CHARS
from histonote.tables.streams import open_stream
from histonote.text.headings import SUBTITLE, TITLE, Span
from histonote.text.sources.json_lines import read_json_lines
from histonote.text.sources.pdf import read_pdf
from histonote.text.sources.records import MAX_NOTE_CHARS, Columns, Record, no_notes, too_long
from histonote.text.sources.table_rows import read_table_rows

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


class Note(NamedTuple):
    id: str
    text: str
    split: str | None = None
    """In lower case."""
    headings: tuple[Span, ...] | None = None
    """Those that the row itself gives, in order."""


def read_notes(
    inputs: Paths, id_column: str, text_column: str, failures: Failures, annotated: bool = False
) -> Iterator[Note]:
    """Yield the notes one at a time, in order. A bad file or row goes to `failures`.

    With `annotated`, a row's `split` and `headings` are read too.
    """
    if column_name(id_column) == column_name(text_column):
        raise InputError("id_column", "is the text's column too", "name the column of the ids")
    columns = Columns(id_column, text_column, ("split", "headings") if annotated else ())
    for path in find_files(inputs, NOTE_SUFFIXES):
        try:
            check_file(path, "notes", NOTE_SUFFIXES)
            yield from _notes(read_records(path, columns), path, columns, failures)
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


def refuse_to_overwrite(output: PathLike | None, inputs: Paths) -> None:
    if output is not None and Path(output).is_file():
        files = find_files(inputs, NOTE_SUFFIXES)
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
        else:
            yield Record(str(path), (file_id(path, NOTE_SUFFIXES), decode(data, path)))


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
    name, text, split, headings = (*record.values, None, None)[:4]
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
        str(split or "").strip().lower() or None,
        None if headings in (None, "") else _spans(headings, text, record.source),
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
