"""The cohort table: slides, their patients and their partly unknown labels."""

import dataclasses
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from histonote.errors import Failures, InputError
from histonote.file_names import bare
from histonote.label_tables import SLIDE_COLUMNS, LabelReader, check_row, row_split, standardised
from histonote.labels import Label
from histonote.scheme import Scheme
from histonote.tables import Row, Table, id_key, read_table, shown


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
    """The scheme's labels that the table has a column for, or names in one."""
    cases: tuple[Case, ...]
    repeated: tuple[str, ...] = ()
    """The slides that have several rows."""

    def named_as(self, slide_ids: Collection[str]) -> "Cohort":
        """With `a` for an id such as `scans/a.svs`, where only that is among `slide_ids`.

        It cannot be done on reading, as some tools name the bag `a.svs.h5`.
        """
        taken, cases = {case.slide_id for case in self.cases}, []
        for case in self.cases:
            name = bare(case.slide_id)
            if case.slide_id not in slide_ids and name in slide_ids and name not in taken:
                taken.add(name)
                case = dataclasses.replace(case, slide_id=name)
            cases.append(case)
        return dataclasses.replace(self, cases=tuple(cases))


def read_cohort(path: Path, scheme: Scheme, failures: Failures) -> Cohort:
    """Read a cohort table. A faulty row goes to `failures` and loses its labels.

    It keeps its patient and split, so that a typing error cannot move a test patient into training.
    """
    table = standardised(read_table(path, *SLIDE_COLUMNS), scheme)
    remedy = f"name it with --labels or --scheme, or call it one of {', '.join(scheme.labels)}"
    reader = LabelReader(table, scheme, remedy)
    reader.warn_of_ignored_columns(remedy)

    cases, names = [_case(table, row, reader, failures) for row in table.rows], reader.columns
    if not names:
        names, cases = _completed(cases, scheme)
    rows = Counter(case.slide_id for case in cases if case.slide_id)
    repeated = tuple(slide_id for slide_id, count in rows.items() if count > 1)
    return Cohort(path, names, tuple(_without_repeats(table, cases, failures)), repeated)


def _case(table: Table, row: Row, reader: LabelReader, failures: Failures) -> Case:
    try:
        check_row(table, row, "slide_id")
        labels = reader.read(row)
    except InputError as error:
        failures.add(error)
        labels = {}
    patient = id_key(row.cells.get("patient_id", ""))
    return Case(id_key(row.cells["slide_id"]), patient, row_split(row), labels, row.cells)


def _completed(cases: Sequence[Case], scheme: Scheme) -> tuple[tuple[str, ...], list[Case]]:
    """Where a column names what is present: those labels, and the absences that follow."""
    implied = [scheme.implied(case.labels) for case in cases]
    present = {name for labels in implied for name, label in labels.items() if label.target == 1}
    return tuple(name for name in scheme.labels if name in present), [
        dataclasses.replace(case, labels={name: labels[name] for name in labels if name in present})
        for case, labels in zip(cases, implied, strict=True)
    ]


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
                cause = f"slide {shown(case.slide_id)} is in row {first_row.number}, and differs"
                failures.add(table.error(row, cause, "keep one of the two rows"))
            yield dataclasses.replace(case, labels={})
