"""What a table of labels says, under our names for its columns or under other tools'."""

import dataclasses
import logging
import re
from collections.abc import Mapping
from pathlib import PureWindowsPath

from histonote.errors import InputError
from histonote.labels import Label, parse_label
from histonote.scheme import Scheme
from histonote.tables import Row, Table, column_name, is_missing, keyword, shown
from histonote.tables.cells import MAX_ID_CHARS
from histonote.tables.grid import listed

log = logging.getLogger(__name__)

FACTS = ("patient_id", "report_id", "site", "source", "split")
"""The columns that say something of a slide and are no label."""
# The first paper's tables name a slide by `wsi_id`, or only by the paths of its features.
_PATH_COLUMNS = ("h5_file_path", "pt_file_path", "features_csv_file_path")
SLIDE_COLUMNS = ("slide_id", "wsi_id", *_PATH_COLUMNS)
_NAMING_COLUMNS = ("label", "diagnosis")
_SPLITS = {
    **dict.fromkeys(("training", "trainval"), "train"),
    **dict.fromkeys(("valid", "validation", "dev"), "val"),
    "testing": "test",
}


def standardised(table: Table, scheme: Scheme, own: Mapping[str, str] | None = None) -> Table:
    """`table` with our names for the first paper's columns, for CLAM's, and for a user's `own`.

    Args:
        own: Our name to the table's.
    """
    others = {"slide_id": SLIDE_COLUMNS, "patient_id": ("patient_id", "case_id")}
    others |= {
        child: (child, f"{up}_{child}") for child, up in scheme.parents(scheme.labels).items()
    }
    for ours, theirs in (own or {}).items():
        others[ours] = (theirs, *others.get(ours, ()))
    found = {
        ours: [name for name in names if name in table.columns] for ours, names in others.items()
    }
    origins = {ours: names[0] for ours, names in found.items() if names and names[0] != ours}
    if not origins:
        return table
    origins = {name: name for name in table.columns if name not in origins.values()} | origins

    def renamed(row: Row) -> Row:
        cells = {ours: row.cells[theirs] for ours, theirs in origins.items()}
        if origins.get("slide_id") in _PATH_COLUMNS:
            cells["slide_id"] = PureWindowsPath(cells["slide_id"]).stem  # it takes either slash
        return dataclasses.replace(row, cells=cells)

    return Table(table.place, tuple(origins), tuple(map(renamed, table.rows)))


def row_split(row: Row) -> str:
    """A test row stays one even where its cells have slipped."""
    if row.misfit and "test" in map(split_name, (*row.cells.values(), *row.overflow)):
        return "test"
    return split_name(row.cells.get("split", ""))


def split_name(cell: str) -> str:
    """In lower case, and with one name each for train, val and test."""
    return _SPLITS.get(word := keyword(cell), word)


def check_row(table: Table, row: Row, key: str) -> None:
    """Raise unless the row lines up with the header, and has an id in the column `key`."""
    table.check_fit(row)
    if not row.cells[key]:
        raise table.error(row, f"{key} is empty", "fill it in or remove the row")
    if len(row.cells[key]) > MAX_ID_CHARS:
        cause = f"{key} has over {MAX_ID_CHARS} characters"
        raise table.error(row, cause, "check that this column holds the ids")


class LabelReader:
    """The labels of a table's rows: from a column for each, or from one that names them.

    Args:
        remedy: What to do if the table has neither.
    """

    def __init__(self, table: Table, scheme: Scheme, remedy: str) -> None:
        self._table, self._scheme = table, scheme
        self.columns = tuple(name for name in scheme.labels if name in table.columns)
        """Empty where one column names the labels."""
        self._phrases = {} if self.columns else scheme.phrases()
        self._naming = None if self.columns else self._naming_column()
        if not self.columns and not self._naming:
            cause = f"has no label column (found {listed(table.columns)})"
            raise InputError(table.place, cause, remedy)

    def read(self, row: Row) -> dict[str, Label]:
        """The row's known labels. Raises if a cell is faulty."""
        if self._naming:
            if (named := self._named(row.cells[self._naming])) is None:
                remedy = f"write one of {', '.join(self._scheme.labels)}"
                raise self._no_label(row, self._naming, remedy)
            return named
        known: dict[str, Label] = {}
        for name in self.columns:
            if (label := parse_label(row.cells[name])) is None:
                remedy = "write 1 (present), 2 (predominant), 0 (absent) or nothing (unknown)"
                raise self._no_label(row, name, remedy)
            if label is not Label.UNKNOWN:
                known[name] = label
        return known

    def warn_of_ignored_columns(self, remedy: str) -> None:
        """A misnamed label or split column would otherwise be dropped in silence."""
        table = self._table
        used = {*self.columns, self._naming, *SLIDE_COLUMNS, *FACTS, "case_id", "format_version"}
        for column in (name for name in table.columns if name not in used):
            cells = [row.cells[column] for row in table.rows if row.cells[column]]
            if sum(parse_label(cell) is not None for cell in cells) > 0.75 * len(cells):
                message = "%s: column %s is ignored; if it is a label, %s."
                log.warning(message, table.place, column, remedy)
            elif "split" not in table.columns and "test" in map(split_name, cells):
                message = "%s: column %s is ignored; to hold out its test rows, name it split."
                log.warning(message, table.place, column)

    def _naming_column(self) -> str | None:
        for column in filter(self._table.columns.__contains__, _NAMING_COLUMNS):
            named = (self._named(row.cells[column]) or {} for row in self._table.rows)
            if any(Label.PRESENT in labels.values() for labels in named):
                return column
        return None

    def _named(self, cell: str) -> dict[str, Label] | None:
        """As in CLAM's tables: `LUSC`, `luad + solid`, or a term such as "Adenocarcinoma"."""
        if is_missing(cell) or keyword(cell) == "unknown":
            return {}
        parts = [column_name(keyword(part)) for part in re.split(r"[,;+/]", cell) if part.strip()]
        if not all(part in self._phrases for part in parts):
            return None
        said = [pair for part in parts for pair in self._phrases[part].items()]
        return dict(sorted(said, key=lambda pair: pair[1]))  # present outranks absent

    def _no_label(self, row: Row, column: str, remedy: str) -> InputError:
        cause = f"{shown(row.cells[column])} in column {column} is no label, so the row is left out"
        return self._table.error(row, cause, remedy)
