"""Parquet, streamed. Only the wanted columns are read."""

import io
import json
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from histonote.decoding import decode_western
from histonote.errors import InputError
from histonote.tables.cells import as_text
from histonote.tables.grid import Grid, NumberedRow, Wanted

if TYPE_CHECKING:
    import pyarrow
    import pyarrow.parquet

MAX_SWOLLEN_BYTES = 128 << 20
MAX_SWELLING = 100
"""A row group may unpack to either: so many bytes, or so many times its size. Text swells by 5."""
MAX_FORM_SWELLING, FORM_BYTES = 1000, 16 << 10
"""Short rows may swell further, as notes from one template do. They are read a few at a time."""
_BATCH_ROWS = 512


def read_parquet(file: io.BufferedReader, path: Path, wanted: Wanted) -> Iterator[Grid]:
    import pyarrow.parquet

    try:
        # Without a buffer, a whole row group is read at once, and that is often the whole file.
        table = pyarrow.parquet.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False)
        schema = table.schema_arrow
        names = schema.names
    except (pyarrow.ArrowException, OSError, ValueError) as error:
        raise _damaged(path) from error
    if (positions := wanted.in_header(names)) is None:
        raise wanted.missing([names], path)
    for field in map(schema.field, positions):
        if pyarrow.types.is_nested(field.type):
            cause = f"its column {field.name} holds lists or records"
            raise InputError(path, cause, "export it as text")
    if wanted.optional is not None:
        chosen = {names[position] for position in wanted.find(names) if position is not None}
        names = [name for name in names if name in chosen]
    yield Grid(str(path), names, _rows(table, names, path))


def _rows(
    table: "pyarrow.parquet.ParquetFile", names: list[str], path: Path
) -> Iterator[NumberedRow]:
    import pyarrow

    try:
        number = 0
        for group in range(table.num_row_groups):
            size = _batch_rows(table.metadata.row_group(group), names, path)
            for batch in table.iter_batches(size, [group], names, use_threads=False):
                for values in zip(*(_values(batch.column(name)) for name in names), strict=True):
                    number += 1
                    yield number, [_cell(value, path) for value in values]
    except (pyarrow.ArrowException, OSError, ValueError, KeyError, OverflowError) as error:
        raise _damaged(path) from error


def _batch_rows(group: "pyarrow.parquet.RowGroupMetaData", names: list[str], path: Path) -> int:
    """How many rows can be read at once, even if each repeats one value that fills the group."""
    columns = map(group.column, range(group.num_columns))
    chunks = [
        chunk
        for chunk in columns
        if chunk.path_in_schema in names or chunk.path_in_schema.partition(".")[0] in names
    ]
    packed = sum(chunk.total_compressed_size for chunk in chunks)
    unpacked = sum(chunk.total_uncompressed_size for chunk in chunks)
    swelling = MAX_FORM_SWELLING if unpacked <= FORM_BYTES * group.num_rows else MAX_SWELLING
    if unpacked > max(MAX_SWOLLEN_BYTES, swelling * packed):
        cause = f"a row group unpacks to {unpacked >> 20:,} MiB, over {swelling} times its size"
        raise InputError(path, cause, "export it with smaller row groups")
    return int(min(_BATCH_ROWS, MAX_SWOLLEN_BYTES // 2 // max(unpacked, 1) + 1))


def _values(column: "pyarrow.Array") -> list[object]:
    import pyarrow

    # Python's dates hold neither nanoseconds nor every year.
    plain = column.cast(pyarrow.string()) if pyarrow.types.is_temporal(column.type) else column
    return list(plain.to_pylist())


def _cell(value: object, path: Path) -> str:
    if isinstance(value, bytes):
        return decode_western(value, path)
    return json.dumps(value, default=str) if isinstance(value, list | dict) else as_text(value)


def _damaged(path: Path) -> InputError:
    return InputError(path, "is a damaged Parquet file", "export it again")
