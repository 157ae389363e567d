"""What a look into a workbook's archive tells before it is loaded: its size, and what gets lost."""

import io
import logging
import re
from pathlib import Path
from typing import IO

from histonote.errors import InputError

log = logging.getLogger(__name__)

MAX_UNPACKED_BYTES = 512 << 20
MAX_SHEET_CELLS = 30_000_000
"""Rows times columns, up to the last filled cell. calamine holds 32 bytes for each."""

ZIP, OLD_OFFICE = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"
_SHEET = re.compile(r"xl/worksheets/[^/]+\.xml|content\.xml")
_FILLED_CELL = re.compile(rb'<(?:\w+:)?c [^<>]*?\br="([A-Z]{1,3})(\d{1,9})"[^<>]*+(?<!/)>')
_READ_AS_EMPTY = {
    "errors such as #DIV/0!,": re.compile(rb"<v>#(?!N/A)[A-Z/0]+[!?]</v>"),
    "formulas that were never calculated,": re.compile(
        rb'<c r="\w+"(?: s="\d+")?><f>[^<]*</f><v ?(?:/>|></v>)'
    ),
    "cells merged over several rows, all but the first of": re.compile(rb'rows-spanned="(?!1")'),
}


def checked_bytes(file: io.BufferedReader, path: Path) -> bytes:
    """The whole file, unless it is past a limit."""
    import zipfile

    data = b"" if path.stat().st_size > MAX_UNPACKED_BYTES else file.read(MAX_UNPACKED_BYTES + 1)
    if not 0 < len(data) <= MAX_UNPACKED_BYTES:
        raise _too_large(path)
    if not data.startswith(ZIP):
        return data
    try:
        archive = zipfile.ZipFile(io.BytesIO(data))
        if sum(part.file_size for part in archive.infolist()) > MAX_UNPACKED_BYTES:
            raise _too_large(path)
        for name in filter(_SHEET.fullmatch, archive.namelist()):
            with archive.open(name) as sheet:
                _check_sheet(sheet, path)
    except InputError:
        raise
    except Exception as error:  # a damaged archive can fail anywhere in zipfile and its codecs
        raise no_workbook(path) from error
    return data


def _check_sheet(sheet: IO[bytes], path: Path) -> None:
    last_row, last_column, lost = 0, b"A", set[str]()
    while piece := sheet.read(1 << 22):
        lost.update(kind for kind, sign in _READ_AS_EMPTY.items() if sign.search(piece))
        if cells := _FILLED_CELL.findall(piece):
            columns = {last_column, *(column for column, _ in cells)}
            last_row, last_column = int(cells[-1][1]), max(columns, key=_column_number)
        if last_row * _column_number(last_column) > MAX_SHEET_CELLS:
            cause = f"a sheet reaches to column {last_column.decode()} and row {last_row}"
            raise InputError(path, cause, "delete stray cells outside the table, or save it as CSV")
    for kind in sorted(lost):
        log.warning("%s: has %s which are read as empty.", path, kind)


def _column_number(letters: bytes) -> int:
    return sum((letter - 64) * int(26**place) for place, letter in enumerate(letters[::-1]))


def _too_large(path: Path) -> InputError:
    cause = f"unpacks to more than the {MAX_UNPACKED_BYTES >> 20} MiB that a workbook may have"
    return InputError(path, cause, "save it as CSV")


def no_workbook(path: Path) -> InputError:
    remedy = "save it again without a password or stray cells, or as CSV"
    return InputError(path, "is no readable workbook", remedy)
