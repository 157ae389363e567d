"""Notes in JSON Lines."""

import functools
import io
import json
import re
from collections.abc import Iterator
from pathlib import Path

from histonote.errors import InputError
from histonote.tables.streams import MAX_ROW_BYTES, Lines, row_too_long
from histonote.text.sources.records import Columns, Record, pick

_DOCUMENT_START = re.compile(r"\s*(?:\[\s*\{|[\[{]\s*$)")


class Number(str):
    """A JSON number, as it was written: an id of 1.10 is not the id 1.1."""


_DECODER = json.JSONDecoder(parse_int=Number, parse_float=Number, strict=False)


def read_json_lines(
    file: io.BufferedReader, path: Path, columns: Columns
) -> Iterator[Record | InputError]:
    lines, started = Lines(file, path), False
    for number, raw in enumerate(lines, start=1):
        source, line = f"{path}, line {number}", raw.removeprefix(lines.mark)
        if not line.strip(" \t\r\n\0\x1a"):
            continue
        if not started and _DOCUMENT_START.match(line):
            remedy = "save it with one note a line and no enclosing brackets"
            raise InputError(path, "is one JSON document, not JSON Lines", remedy)
        started = True
        try:
            if len(raw) == MAX_ROW_BYTES:
                raise row_too_long(source)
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
    return columns.wanted.find(names)
