"""Excel's and LibreOffice's workbooks.

A sheet can only be loaded whole, and a small file can describe a huge one. When memory runs out,
calamine ends its process, so it gets one of its own: `workbook_process`.
"""

import contextlib
import io
import itertools
import logging
import operator
import pickle
import signal
import subprocess
import sys
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import IO, cast

from histonote.errors import InputError
from histonote.tables import workbook_process
from histonote.tables.cells import as_text
from histonote.tables.grid import HEADER_WITHIN_ROWS, Grid, NumberedRow, Wanted
from histonote.tables.workbook_checks import checked_bytes, no_workbook

log = logging.getLogger(__name__)

MAX_MEMORY_BYTES = 1536 << 20
_FULL_CELL = 32_767  # characters; Excel cuts longer text without a word


def read_workbook(file: io.BufferedReader, path: Path, wanted: Wanted) -> Iterator[Grid]:
    """Each visible sheet that has the wanted columns."""
    tried, found = [], False
    with contextlib.closing(_all_rows(checked_bytes(file, path), path)) as all_rows:
        for sheet, group in itertools.groupby(all_rows, key=operator.itemgetter(0)):
            rows = ((number, list(map(as_text, values))) for _, number, values in group)
            for _, header in itertools.islice(rows, HEADER_WITHIN_ROWS):
                if positions := wanted.in_header(header):
                    found, place = True, f"{path}, sheet {sheet}" if sheet > 1 else str(path)
                    yield Grid(place, header, _noting_full_cells(rows, positions, place))
                    break
                tried.append(header)
    if not found:
        raise wanted.missing(tried, path)


def _noting_full_cells(
    rows: Iterator[tuple[int, list[str]]], positions: list[int], place: str
) -> Iterator[NumberedRow]:
    for number, cells in rows:
        if any(len(cells[position]) == _FULL_CELL for position in positions):
            log.warning(
                "%s, row %d: a text fills its cell, so Excel may have cut it.", place, number
            )
        yield number, cells


def _all_rows(data: bytes, path: Path) -> Generator[workbook_process.SheetRow, None, None]:
    command = [sys.executable, "-P", workbook_process.__file__, str(MAX_MEMORY_BYTES)]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL) as process:
        try:
            with contextlib.suppress(BrokenPipeError), cast(IO[bytes], process.stdin) as request:
                request.write(data)
            del data
            while (row := pickle.load(cast(IO[bytes], process.stdout))) is not None:
                yield row
        except (EOFError, pickle.UnpicklingError) as error:
            if process.wait() not in (-signal.SIGABRT, workbook_process.OUT_OF_MEMORY):
                raise no_workbook(path) from error
            cause = f"needs more than the {MAX_MEMORY_BYTES >> 20:,} MiB that a workbook may take"
            remedy = "delete stray cells outside the table, or save it as CSV"
            raise InputError(path, cause, remedy) from error
        finally:
            process.kill()
