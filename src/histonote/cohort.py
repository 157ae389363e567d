"""The cohort table: slides, their patients and their partly unknown labels."""

import dataclasses
import logging
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath

from histonote.errors import Failures, InputError
from histonote.labels import Label, parse_label
from histonote.scheme import Scheme
from histonote.tables import Row, Table, id_key, read_table

log = logging.getLogger(__name__)

FACTS = ("patient_id", "report_id", "site", "source", "split")
"""The columns that say something of a slide and are no label."""
# The first paper's tables name a slide by `wsi_id`, or only by the paths of its features.
_PATH_COLUMNS = ("h5_file_path", "pt_file_path", "features_csv_file_path")
SLIDE_COLUMNS = ("slide_id", "wsi_id", *_PATH_COLUMNS)
_SPLITS = {
    **dict.fromkeys(("training", "trainval"), "train"),
    **dict.fromkeys(("valid", "validation", "dev"), "val"),
    "testing": "test",
}


@dataclass(frozen=True)
class Case:
    """One slide's row."""

    slide_id: str
    patient_id: str
    """Empty where the table names none."""
    split: str
    """As `split_name` gives it; empty where the table names none."""
    labels: Mapping[str, Label]
    """The known labels only."""
    cells: Mapping[str, str] = dataclasses.field(default_factory=dict, compare=False)
    """The whole row, by column."""

    @property
    def patient(self) -> str:
        """A key for the patient. P1 and p1 are one; a slide without a patient id is its own."""
        return self.patient_id.casefold() or f"slide {self.slide_id}"

    @property
    def source(self) -> str:
        return id_key(self.cells.get("source", ""))

    @property
    def site(self) -> str:
        return id_key(self.cells.get("site", ""))

    @property
    def report_id(self) -> str:
        return id_key(self.cells.get("report_id", ""))

    def targets(self, names: Sequence[str]) -> list[int]:
        return [self.labels.get(name, Label.UNKNOWN).target for name in names]


@dataclass(frozen=True)
class Cohort:
    path: Path
    labels: tuple[str, ...]
    """The scheme's labels that the table has a column for."""
    cases: tuple[Case, ...]
    repeated: tuple[str, ...] = ()
    """The slides that have several rows."""


def read_cohort(path: Path, scheme: Scheme, failures: Failures) -> Cohort:
    """Read a cohort table. A faulty row goes to `failures` and loses its labels.

    It keeps its patient and split, so that a typing error cannot move a test patient into training.
    """
    table = standardised(read_table(path, *SLIDE_COLUMNS), scheme)
    names = tuple(name for name in scheme.labels if name in table.columns)
    if not names:
        cause = f"has no label column (found {', '.join(table.columns)})"
        remedy = f"add one or more of {', '.join(scheme.labels)}, or name its --scheme"
        if "label" in table.columns:
            remedy = "make a table with a column for each label from it, with histonote cohort"
        raise InputError(path, cause, remedy)
    warn_of_ignored_columns(table, scheme)

    cases = [_case(table, row, names, failures) for row in table.rows]
    rows = Counter(case.slide_id for case in cases if case.slide_id)
    repeated = tuple(slide_id for slide_id, count in rows.items() if count > 1)
    return Cohort(path, names, tuple(_without_repeats(table, cases, failures)), repeated)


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


def _case(table: Table, row: Row, names: Sequence[str], failures: Failures) -> Case:
    try:
        labels = row_labels(table, row, names)
    except InputError as error:
        failures.add(error)
        labels = {}
    patient = id_key(row.cells.get("patient_id", ""))
    return Case(id_key(row.cells["slide_id"]), patient, row_split(row), labels, row.cells)


def row_split(row: Row) -> str:
    """A test row stays one even where its cells have slipped."""
    if row.misfit and "test" in map(split_name, (*row.cells.values(), *row.overflow)):
        return "test"
    return split_name(row.cells.get("split", ""))


def split_name(cell: str) -> str:
    """In lower case, and with one name each for train, val and test."""
    word = unicodedata.normalize("NFKC", cell).lower().rstrip(".")
    return _SPLITS.get(word, word)


def _without_repeats(table: Table, cases: Sequence[Case], failures: Failures) -> Iterator[Case]:
    """Equal rows of one slide count once. Rows that differ all lose their labels."""
    by_slide: dict[str, list[tuple[Row, Case]]] = defaultdict(list)
    for row, case in zip(table.rows, cases, strict=True):
        by_slide[case.slide_id].append((row, case))
    for (first_row, first), *repeats in by_slide.values():
        conflicts = [(row, case) for row, case in repeats if case != first]
        yield dataclasses.replace(first, labels={}) if conflicts else first
        for row, case in conflicts:
            if case.slide_id:
                cause = f"slide {case.slide_id} is in row {first_row.number} too, with other values"
                failures.add(table.error(row, cause, "keep one of the two rows"))
            yield dataclasses.replace(case, labels={})


def row_labels(
    table: Table, row: Row, names: Sequence[str], key: str = "slide_id"
) -> dict[str, Label]:
    """The known labels of a row whose id is in the column `key`. Raises if the row is faulty."""
    table.check_fit(row)
    if not row.cells[key]:
        raise table.error(row, f"{key} is empty", "fill it in or remove the row")
    known: dict[str, Label] = {}
    for name in names:
        label = parse_label(row.cells[name])
        if label is None:
            cause = f"{row.cells[name][:20]!r} in column {name} is no label, so the row is left out"
            remedy = "write 1 (present), 2 (predominant), 0 (absent) or nothing (unknown)"
            raise table.error(row, cause, remedy)
        if label is not Label.UNKNOWN:
            known[name] = label
    return known


def warn_of_ignored_columns(table: Table, scheme: Scheme) -> None:
    """A misnamed label or split column would otherwise be dropped in silence."""
    for column in table.columns:
        if column in scheme.labels or column in (*SLIDE_COLUMNS, *FACTS, "case_id"):
            continue
        cells = [row.cells[column] for row in table.rows if row.cells[column]]
        if sum(parse_label(cell) is not None for cell in cells) > 0.75 * len(cells):
            message = (
                "%s: column %s is ignored; if it is a label, use --scheme or name it one of %s."
            )
            log.warning(message, table.place, column, ", ".join(scheme.labels))
        elif "split" not in table.columns and "test" in map(split_name, cells):
            message = "%s: column %s is ignored; to hold out its test rows, name it split."
            log.warning(message, table.place, column)
