"""Read notes and reports in the formats that hospitals export.

A reader yields pieces, and the pieces that share an id are put together into a `Note`. Offsets
refer to a note's `text`. Plain text is never changed; markup and escapes are turned into text.
"""

import io
import itertools
import json
import os
import re
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, NamedTuple, TypeAlias, TypeVar, Union, cast

from histonote.errors import Failures, InputError
from histonote.io.columns import comparing_patients
from histonote.io.pages import PAGE_START
from histonote.io.splits import split_name
from histonote.io.storage import PathLike, check_file, file_id, find_files
from histonote.io.table_formats import PARQUET, ZIP
from histonote.io.tables import MAX_ID_CHARS, TableLike, as_tables, column_name
from histonote.io.text import HEAD_BYTES, open_stream, unpacked
from histonote.notes.formats.assemble import assembled, gathered
from histonote.notes.formats.documents import read_document
from histonote.notes.formats.hl7 import read_hl7
from histonote.notes.formats.pieces import MAX_NOTE_CHARS, Columns, Piece, Source, too_long
from histonote.notes.formats.rows import (
    check_delimiter,
    is_table,
    read_frame,
    read_json,
    read_table,
)
from histonote.notes.headings import SUBTITLE, TITLE, Span
from histonote.runtime import Progress

if TYPE_CHECKING:
    import pandas

__all__ = [
    "MAX_NOTE_CHARS",
    "NOTE_SUFFIXES",
    "Note",
    "NoteInputs",
    "as_sources",
    "counting",
    "read_notes",
    "read_reports",
    "refuse_to_overwrite",
    "too_long",
]

NoteInputs: TypeAlias = TableLike | Iterable[TableLike]
_Pieces = Iterator[Piece | InputError]
_Reader = Callable[[Source], _Pieces]
_Item = TypeVar("_Item")
_BAD_ROWS_AT_START = 100


class Note(NamedTuple):
    id: str
    text: str
    split: str | None = None
    """"train", "val" or "test" for any word that means one; another word in lower case."""
    headings: tuple[Span, ...] | None = None
    """Those that the row itself gives, in order."""
    metadata: Mapping[str, str] = {}
    """The `patient_id`, `site` and `split`, where the source has them."""
    converted: bool = False
    """The text was taken from markup or joined, so offsets do not point into the input itself."""


def read_notes(
    inputs: NoteInputs,
    id_column: str,
    text_column: str,
    failures: Failures,
    annotated: bool = False,
    *,
    columns: Mapping[str, str] | None = None,
) -> Iterator[Note]:
    """Yield the notes one at a time, in order. A bad file, row or message goes to `failures`.

    Args:
        annotated: Read each row's `headings` too.
        columns: The columns of the metadata that have no usual name: `{"patient_id": "theirs"}`.
    """
    pieces = _all_pieces(inputs, _columns(id_column, text_column, columns))
    return _notes(assembled(pieces), failures, annotated)


def read_reports(
    inputs: NoteInputs,
    id_column: str,
    text_column: str,
    failures: Failures,
    *,
    columns: Mapping[str, str] | None = None,
    require_columns: bool = True,
) -> Iterator[Note]:
    """As `read_notes`, but an addendum or a correction finds its report anywhere in the inputs.

    All inputs are therefore read before the first report is given, and two columns that disagree
    on the patients stop the job. Without `require_columns`, a table may lack some of `columns`.
    """
    wanted = _columns(id_column, text_column, columns)._replace(required=require_columns)
    pieces = _with_patients_compared(_all_pieces(inputs, wanted))
    return _notes(assembled(gathered(pieces)), failures, annotated=False)


def _with_patients_compared(pieces: _Pieces) -> _Pieces:
    with comparing_patients() as add:
        for piece in pieces:
            if isinstance(piece, Piece) and piece.patients:
                add(piece.source, piece.id, piece.patients)
                yield piece._replace(patients={})
            else:
                yield piece


def as_sources(inputs: NoteInputs) -> list[Union[Path, "pandas.DataFrame"]]:
    """Return the inputs as a list of paths and DataFrames."""
    return as_tables(inputs, may_be_new=False)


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
        files = _files(source for source in as_sources(inputs) if isinstance(source, Path))
        if any(path.is_file() and path.samefile(output) for path in files):
            raise InputError(Path(output), "is one of the inputs", "write to a file outside them")


def _read_zip(source: Source) -> _Pieces:
    """A Word document, a workbook, or an archive that is read as a folder would be."""
    import zipfile

    file = source.file
    if not file.seekable():
        file = io.BufferedReader(cast(io.RawIOBase, io.BytesIO(file.read())))
    damaged = (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, ValueError, OSError)
    try:
        archive = zipfile.ZipFile(file)
    except damaged as error:
        cause = "is a damaged or truncated zip archive or Office document"
        raise InputError(source.name, cause, "copy it again") from error
    if {"[Content_Types].xml", "mimetype"} & set(archive.namelist()):
        word = any(name.startswith("word/") for name in archive.namelist())
        file.seek(0)
        yield from (read_document if word else read_table)(source._replace(file=file))
        return
    for name in sorted(archive.namelist()):
        path, place = PurePosixPath(name), f"{source.name}, {name}"
        if name.lower().endswith(NOTE_SUFFIXES) and not path.name.startswith((".", "~$")):
            try:
                packed = cast(io.RawIOBase, archive.open(name))
                with unpacked(io.BufferedReader(packed, HEAD_BYTES), place) as member:
                    yield from _read(member, place, path.name, source.columns)
            except InputError as error:
                yield error
            except (*damaged, RuntimeError):
                yield InputError(place, "is damaged, or has a password", "unpack the archive")


def _read_json(source: Source) -> _Pieces:
    return read_json(source, _head(source.file))


def _read_text(source: Source) -> _Pieces:
    if is_table(head := _head(source.file), source.columns):
        return read_table(source)
    check_delimiter(head, source)
    if re.search(r"[\r\n\x0b]MSH\|\^~", head):  # below a title, or after a truncated message
        return read_hl7(source)
    return read_document(source) if source.file.peek(1) else _empty_note(source)


def _empty_note(source: Source) -> _Pieces:
    yield Piece(source.name, source.id, "", whole_file=True, stored="")


FORMATS: dict[str, _Reader] = {
    ".txt": _read_text,
    **dict.fromkeys((".pdf", ".docx", ".doc", ".rtf", ".html", ".htm", ".xml"), read_document),
    **dict.fromkeys((".csv", ".tsv", ".psv", ".parquet"), read_table),
    **dict.fromkeys((".xlsx", ".xlsm", ".xls", ".ods"), read_table),
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), _read_json),
    ".hl7": read_hl7,
    ".zip": _read_zip,
}
"""From a file's extension to its reader. Any of them may be gzipped."""
NOTE_SUFFIXES = (*FORMATS, *(f"{suffix}.gz" for suffix in FORMATS))
"""Those that are looked for in folders."""
# A file's start overrules its name: exports are called .txt, .dat or nothing, whatever they hold.
_STARTS: dict[str, _Reader] = {
    r"[\s\x0b]*(?:MSH|FHS|BHS)[^\w\s]{3}": read_hl7,
    r'\s*(?:\[\s*)?\{\s*"': _read_json,
    ZIP.decode(): _read_zip,
    PARQUET.decode(): read_table,
}


def _head(file: io.BufferedReader) -> str:
    """The ASCII of the file's start, whichever encoding it has. That is enough to tell a format."""
    return file.peek(HEAD_BYTES).replace(b"\0", b"").decode("ascii", "ignore")


def _read(file: io.BufferedReader, place: str, name: str, columns: Columns) -> _Pieces:
    """A file that gives nothing, or nothing but errors at its start, gets one more error."""
    head, suffix = _head(file), PurePosixPath(name.lower().removesuffix(".gz")).suffix
    by_start = (read for start, read in _STARTS.items() if re.match(start, head))
    read = next(by_start, FORMATS.get(suffix, _read_text))
    good = bad = 0
    for piece in read(Source(file, place, file_id(PurePosixPath(name), NOTE_SUFFIXES), columns)):
        yield piece
        failed = isinstance(piece, InputError) or not piece.id
        good, bad = good + (not failed), bad + failed
        if not good and bad == _BAD_ROWS_AT_START and read is not _read_zip:
            cause = f"its first {bad} rows are all unusable, so the rest is not read"
            raise InputError(place, cause, "fix the fault named above")
    if not good and not bad:
        raise InputError(place, "the file holds no notes or reports", "export it again")


def _columns(id_: str, text: str, metadata: Mapping[str, str] | None) -> Columns:
    if column_name(id_) == column_name(text):
        raise InputError("id_column", "is the text's column too", "name the column of the ids")
    return Columns(id_, text, tuple(item for item in (metadata or {}).items() if item[1]))


def _files(paths: Iterable[Path]) -> list[Path]:
    """A page that histonote wrote into a folder of notes is not one of them."""
    named = dict.fromkeys(paths)

    def is_ours(path: Path) -> bool:
        if path.suffix != ".html" or path in named or not os.access(path, os.R_OK):
            return False
        with path.open(encoding="utf-8", errors="replace") as file:
            return bool(re.match(PAGE_START, file.read(2000)))

    return [path for path in find_files(named, NOTE_SUFFIXES) if not is_ours(path)]


def _all_pieces(inputs: NoteInputs, columns: Columns) -> _Pieces:
    sources = as_sources(inputs)
    frames = (source for source in sources if not isinstance(source, Path))
    for source in (*frames, *_files(source for source in sources if isinstance(source, Path))):
        try:
            if isinstance(source, Path):
                check_file(source, "notes", tuple(FORMATS))
                with open_stream(source) as file:
                    yield from map(_with_id, _read(file, str(source), source.name, columns))
            else:
                yield from map(_with_id, read_frame(source, columns))
        except InputError as error:
            yield error


def _with_id(piece: Piece | InputError) -> Piece | InputError:
    if isinstance(piece, InputError) or 0 < len(piece.id) <= MAX_ID_CHARS:
        return piece
    if isinstance(piece.text, InputError):
        return piece.text
    if piece.id:
        cause = f"its id has over {MAX_ID_CHARS} characters"
        return InputError(piece.source, cause, "name the column of the ids with --id-column")
    cause = "its id is empty, or is neither text nor a number"
    return InputError(piece.source, cause, "give every note one")


def _notes(pieces: _Pieces, failures: Failures, annotated: bool) -> Iterator[Note]:
    for piece in pieces:
        try:
            if isinstance(piece, InputError):
                raise piece
            if isinstance(piece.text, InputError):
                raise piece.text
            if len(piece.text) > MAX_NOTE_CHARS:
                raise too_long(piece.source)
            has_headings = annotated and piece.headings not in (None, "")
            given = _spans(piece.headings, piece.text, piece.source) if has_headings else None
            stated = piece.metadata.get("split", "")
            split = (split_name(stated) or stated.lower()) if stated else None
            yield Note(
                piece.id, piece.text, split, given, piece.metadata, piece.text != piece.stored
            )
        except InputError as error:
            failures.add(error)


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
