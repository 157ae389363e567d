"""Reading notes from text files and JSON Lines. The text is never changed, so offsets hold."""

import io
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from histonote.decoding import HEAD_BYTES, decode, decode_narrow, sniff
from histonote.errors import Failures, InputError, unreadable
from histonote.files import Paths, check_file, file_id, find_files

_LINES_SUFFIXES = (".jsonl", ".ndjson")
NOTE_SUFFIXES = (".txt", *_LINES_SUFFIXES)
# Read as one note, any of these would give headings that look right at offsets that are wrong.
_TABLE_SUFFIXES = (".csv", ".tsv", ".json", ".parquet", ".xlsx", ".xls")
_DOCUMENT_START = re.compile(r"(?:\xef\xbb\xbf)?(?:\[\s*\{|[\[{]\s*$)")
_BAD_LINES_AT_START = 100


class Note(NamedTuple):
    id: str
    text: str


def read_notes(
    inputs: Paths, id_column: str, text_column: str, failures: Failures
) -> Iterator[Note]:
    """Yield the notes one at a time, in order. A bad file or line goes to `failures`."""
    for path in find_files(inputs, NOTE_SUFFIXES):
        try:
            check_file(path, "notes", NOTE_SUFFIXES)
            if path.suffix.lower() in _TABLE_SUFFIXES:
                cause = f"notes cannot be read from {path.suffix} files"
                raise InputError(path, cause, "save them as .txt files or as JSON Lines (.jsonl)")
            with path.open("rb") as file:
                if _is_json_lines(path, file):
                    yield from _json_notes(path, file, id_column, text_column, failures)
                else:
                    yield Note(file_id(path, NOTE_SUFFIXES), decode(file.read(), path))
        except InputError as error:
            failures.add(error)
        except OSError as error:
            failures.add(unreadable(path, error))


def _is_json_lines(path: Path, file: io.BufferedReader) -> bool:
    """By its name, or by its start where the name does not tell, as with a pipe."""
    suffix = path.suffix.lower()
    return suffix in _LINES_SUFFIXES or (suffix != ".txt" and file.peek(2).startswith(b'{"'))


def _json_notes(
    path: Path, file: io.BufferedReader, id_column: str, text_column: str, failures: Failures
) -> Iterator[Note]:
    encoding = sniff(file.peek(HEAD_BYTES)[:HEAD_BYTES], path)
    good = bad = 0
    # Latin-1 passes every byte through, so that each line can be decoded by itself.
    with io.TextIOWrapper(file, encoding or "latin-1", errors="replace") as lines:
        for number, raw in enumerate(lines, start=1):
            source = f"{path}, line {number}"
            if not good and not bad and _DOCUMENT_START.match(raw):
                remedy = "save it with one note a line and no enclosing brackets"
                raise InputError(path, "is one JSON document, not JSON Lines", remedy)
            try:
                line = raw if encoding else decode_narrow(raw.encode("latin-1"), source)
                # Joined files keep their byte order marks, and lines of an array their commas.
                if line := line.lstrip("\ufeff").strip().removesuffix(","):
                    yield _json_note(line, source, id_column, text_column)
                    good += 1
            except InputError as error:
                failures.add(error)
                bad += 1
            if not good and bad == _BAD_LINES_AT_START:
                cause = f"its first {bad} lines are all unusable, so the rest is not read"
                raise InputError(path, cause, "mend the fault named above")
    if not good and not bad:
        raise InputError(path, "the file holds no notes", "export it again")


def _json_note(line: str, source: str, id_column: str, text_column: str) -> Note:
    remedy = f'write one object a line, as in {{"{id_column}": "1", "{text_column}": "..."}}'
    try:
        # Numbers are kept as typed: an id of 1.10 is not the id 1.1.
        record = json.loads(line, parse_int=_Number, parse_float=_Number, strict=False)
    except (ValueError, RecursionError) as error:
        raise InputError(source, "is not valid JSON", remedy) from error
    if not isinstance(record, dict):
        raise InputError(source, "is not a JSON object", remedy)
    note_id = _field(record, id_column, source, "--id-column")
    text = _field(record, text_column, source, "--text-column")
    if not isinstance(note_id, str) or not note_id.strip():
        raise InputError(
            source, f"its {id_column} is empty, or is neither text nor a number", remedy
        )
    if not isinstance(text, str) or isinstance(text, _Number):
        raise InputError(source, f"its {text_column} is not text", remedy)
    return Note(str(note_id), text)


class _Number(str):
    """A JSON number, as it was written."""


def _field(record: dict[str, object], name: str, source: str, option: str) -> object:
    if name in record:
        return record[name]
    for key, value in record.items():
        if key.strip().lower() == name.lower():
            return value
    cause = f"has no field {name} (found {', '.join(key[:24] for key in list(record)[:12])})"
    raise InputError(source, cause, f"name the right one with {option}")
