"""The one reader and the one writer of tables. Cells are text, so the id 007 stays 007.

`scan` streams the rows of delimited text, a workbook or Parquet, and notes are read with it.
`read_table` keeps them, trimmed and by column name, for tables of labels and the like.
"""

from histonote.tables.cells import column_name, id_key, is_missing, keyword, parse_number, shown
from histonote.tables.grid import MissingColumnError
from histonote.tables.table import Row, Table, read_table
from histonote.tables.writing import table_lines, write_table

__all__ = [
    "MissingColumnError",
    "Row",
    "Table",
    "column_name",
    "id_key",
    "is_missing",
    "keyword",
    "parse_number",
    "read_table",
    "shown",
    "table_lines",
    "write_table",
]
