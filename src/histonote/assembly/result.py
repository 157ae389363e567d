"""What `cohort` gives: the table, and the remarks beside it."""

import dataclasses
import typing
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from histonote.cohort import Case
from histonote.errors import Failures, InputError
from histonote.files import together
from histonote.label_tables import FACTS
from histonote.labels import Label, as_cells
from histonote.tables import write_table

RemarkKind = Literal["unmatched_slides", "unmatched_rows", "ambiguous", "conflicts"]


@dataclass(frozen=True, slots=True)
class CohortRemark:
    """Something that a person should look at."""

    kind: RemarkKind
    """A slide that no table of labels has a row for; a row that no slide matches; a slide with
    several files, or several rows in one table; a row that was overruled or contradicts itself."""
    id: str
    """A slide's, or for an unmatched row, the row's."""
    table: str
    detail: str


@dataclass(frozen=True, slots=True)
class CohortRow:
    """One slide. What no table tells of it is empty."""

    slide_id: str
    patient_id: str
    report_id: str
    site: str
    source: str
    split: str
    labels: Mapping[str, Label]
    """The known labels only."""


@dataclass(frozen=True)
class CohortResult:
    """What `build_cohort` has written."""

    table: Path
    remarks_table: Path
    labels: tuple[str, ...]
    rows: tuple[CohortRow, ...]
    """One for every slide, labelled or not, in order of slide id."""
    remarks: tuple[CohortRemark, ...]
    failures: tuple[InputError, ...]


def write_cohort(
    path: Path,
    labels: tuple[str, ...],
    cases: Sequence[Case],
    remarks: Sequence[CohortRemark],
    failures: Failures,
) -> CohortResult:
    rows = tuple(_row(case, labels) for case in cases)
    filled = (
        name for name in FACTS if name == "patient_id" or any(getattr(row, name) for row in rows)
    )
    facts = ["slide_id", *filled]
    cells = (
        [*(getattr(row, name) for name in facts), *as_cells(row.labels, labels)] for row in rows
    )
    ordered = tuple(sorted(remarks, key=lambda each: typing.get_args(RemarkKind).index(each.kind)))
    remarks_table = path.with_suffix(".remarks.csv")
    columns = [field.name for field in dataclasses.fields(CohortRemark)]
    with together():
        write_table(path, [*facts, *labels], cells)
        write_table(remarks_table, columns, map(dataclasses.astuple, ordered))
    return CohortResult(path, remarks_table, labels, rows, ordered, tuple(failures))


def _row(case: Case, labels: Sequence[str]) -> CohortRow:
    known = {name: case.labels[name] for name in labels if name in case.labels}
    return CohortRow(
        case.slide_id, case.patient_id, case.report_id, case.site, case.source, case.split, known
    )
