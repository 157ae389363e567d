"""Notes in Parquet, streamed. Only the wanted columns are read."""

import io
from collections.abc import Iterator
from pathlib import Path

from histonote.decoding import decode_narrow
from histonote.errors import InputError
from histonote.text.sources.records import Columns, Record

_BATCH_ROWS = 512


def read_parquet(
    file: io.BufferedReader, path: Path, columns: Columns
) -> Iterator[Record | InputError]:
    import pyarrow
    import pyarrow.parquet

    try:
        # Without a buffer, a whole row group is read at once, and that is often the whole file.
        table = pyarrow.parquet.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False)
        found = table.schema_arrow.names
        if (positions := columns.in_header(found, path)) is None:
            raise columns.missing(found, path)
        names = [None if position is None else found[position] for position in positions]
        wanted = list(set(filter(None, names)))
        batches = table.iter_batches(_BATCH_ROWS, columns=wanted, use_threads=False)
        rows = (row for batch in batches for row in batch.to_pylist())
        for number, row in enumerate(rows, start=1):
            yield _record([row.get(name) for name in names], f"{path}, row {number}")
    except (pyarrow.ArrowException, OSError, UnicodeDecodeError) as error:
        raise InputError(path, "is damaged, or is no Parquet file", "export it again") from error


def _record(values: list[object], source: str) -> Record | InputError:
    if values[1] is None:  # what an empty cell becomes on its way from CSV to Parquet
        values[1] = ""
    try:
        return Record(source, [_as_typed(value, source) for value in values])
    except InputError as error:
        return error


def _as_typed(value: object, source: str) -> object:
    if isinstance(value, bytes):
        return decode_narrow(value, source)
    if isinstance(value, float):  # pandas makes floats of whole numbers when one is missing
        return None if value != value else int(value) if value.is_integer() else value
    return value
