"""Reading a scheme's labels from a table's columns."""

import difflib
import logging
import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence

from histonote.errors import InputError, some
from histonote.io.tables import (
    Row,
    Table,
    check_named_once,
    column_name,
    is_missing,
    keyword,
    shown,
)
from histonote.scheme import Label, Scheme, parse_label

log = logging.getLogger(__name__)

_DIAGNOSIS_COLUMNS = ("label", "diagnosis")
_MAX_TYPO_SHARE, _MAX_SAME_TYPO = 0.05, 2
"""With more invalid cells, or the same one more often, the column is coded in another way."""
_CATEGORY_ROWS = 5


class LabelReader:
    """Reads each row's labels, from a column for each label or from one column that names them.

    A column that is only partly understood is refused as a whole. A model of the remaining rows
    would look good and mean nothing.
    """

    def __init__(self, table: Table, scheme: Scheme) -> None:
        self._table, self._scheme = table, scheme
        # Batchkala et al. put the parent before a pattern's name, as in LUAD_solid.
        self._sources = {
            name: column
            for name, label in scheme.labels.items()
            for column in (f"{label.parent}_{name}", name)
            if column in table.columns
        }
        self.columns = tuple(self._sources)
        """The labels that have a column. It is empty where one column names the labels."""
        self._phrases = {} if self.columns else scheme.phrases()
        self._diagnosis = None if self.columns else self._diagnosis_column()
        self.found = tuple(self._sources.values()) or tuple(filter(None, [self._diagnosis]))
        """The table's columns that hold labels."""
        check_named_once(self.found, table.columns, table.place)
        self._check_codes()
        self._warn_of_misspelt_columns()

    def read(self, row: Row) -> dict[str, Label]:
        """Return the row's known labels. Raises if a cell is faulty."""
        if self._diagnosis:
            if (named := self._named(row.cells[self._diagnosis])) is None:
                remedy = f"write one of {', '.join(self._scheme.labels)}"
                raise self._invalid(row, self._diagnosis, remedy)
            return named
        known: dict[str, Label] = {}
        for name, column in self._sources.items():
            if (label := parse_label(row.cells[column])) is None:
                remedy = "write 1 (present), 0 (absent) or nothing (unknown)"
                raise self._invalid(row, column, remedy)
            if label is not Label.UNKNOWN:
                known[name] = label
        return known

    def explicitly_unknown(self, row: Row) -> list[str]:
        """The labels whose cell says `unknown`, which overrules what a later table says."""
        return [name for name, at in self._sources.items() if keyword(row.cells[at]) == "unknown"]

    def _cells(self, column: str) -> list[str]:
        return [
            row.cells[column] for row in self._table.rows if not row.misfit and row.cells[column]
        ]

    def _check_codes(self) -> None:
        if self._diagnosis:
            cells = self._cells(self._diagnosis)
            self._check_typos(
                self._diagnosis, [cell for cell in cells if self._named(cell) is None]
            )
        for name, column in self._sources.items():
            cells = self._cells(column)
            self._check_typos(column, [cell for cell in cells if parse_label(cell) is None])
            labels = set(map(parse_label, set(cells)))
            if Label.PREDOMINANT in labels:
                self._check_predominant(name, labels)
        for parent in set(self._scheme.parents(self._scheme.labels).values()):
            siblings = [
                self._sources[n] for n in self._scheme.children(parent) if n in self._sources
            ]
            twice = sum(_count_predominant(row, siblings) > 1 for row in self._table.rows)
            if twice > max(1, len(self._table.rows) / 4):
                cause = f"2 means predominant, yet {twice} rows have it for several labels"
                raise self._other_coding(siblings[0], cause)

    def _check_predominant(self, name: str, labels: Collection[Label | None]) -> None:
        """A pattern that is coded 1 = yes, 2 = no has no 0, and has 2 where it is ruled out."""
        column = self._sources[name]
        if not self._scheme.can_be_predominant(name):
            raise self._other_coding(column, f"2 means predominant, which {name} cannot be")
        follows = self._scheme.implied({name: Label.PREDOMINANT})
        others = [(at, follows[n].target) for n, at in self._sources.items() if n in follows]
        rows = [] if Label.ABSENT in labels else self._table.rows
        against = sum(
            any(parse_label(row.cells[at]) == 1 - target for at, target in others)
            for row in rows
            if parse_label(row.cells[column]) is Label.PREDOMINANT
        )
        if against > max(_MAX_SAME_TYPO, _MAX_TYPO_SHARE * len(rows)):
            cause = f"2 means predominant, yet {against} of those rows rule {name} out"
            raise self._other_coding(column, cause)

    def _check_typos(self, column: str, invalid: Sequence[str]) -> None:
        is_word = any(count > _MAX_SAME_TYPO for count in Counter(invalid).values())
        if is_word or len(invalid) > max(1, _MAX_TYPO_SHARE * len(self._cells(column))):
            raise self._other_coding(column, f"{len(invalid)} of its cells are not valid labels")

    def _other_coding(self, column: str, why: str) -> InputError:
        counts = Counter(self._cells(column))
        values = some(  # a short text that many rows share is a category, and nobody's name
            [
                repr(cell) if count >= _CATEGORY_ROWS and len(cell) <= 40 else shown(cell)
                for cell, count in sorted(counts.items())
            ],
            8,
        )
        names = ", ".join(self._scheme.labels)
        coding = f"one of {names}" if self._diagnosis else "1 for present and 0 for absent"
        remedy = f"write {coding}, or learn the column as it is with --target {column}:classes"
        return InputError(
            self._table.place, f"column {column} has the values {values}: {why}", remedy
        )

    def _warn_of_misspelt_columns(self) -> None:
        absent = [name for name in self._scheme.labels if name not in self._sources]
        for column in self._table.columns:
            if column in self.found or re.search("percent|pct|%", column):  # a share, and no label
                continue
            if near := difflib.get_close_matches(column, absent, 1, 0.75):
                message = "%s: column %s is not read as a label; if it is %s, rename it."
                log.warning(message, self._table.place, column, near[0])

    def _diagnosis_column(self) -> str | None:
        for column in filter(self._table.columns.__contains__, _DIAGNOSIS_COLUMNS):
            named = (self._named(cell) or {} for cell in set(self._cells(column)))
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

    def _invalid(self, row: Row, column: str, remedy: str) -> InputError:
        cell = shown(row.cells[column])
        cause = f"{cell} in column {column} is not a valid label, so the row is left out"
        return self._table.error(row, cause, remedy)


def _count_predominant(row: Row, columns: Iterable[str]) -> int:
    return sum(parse_label(row.cells[column]) is Label.PREDOMINANT for column in columns)
