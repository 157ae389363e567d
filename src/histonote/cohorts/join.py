"""Joining tables to slides, and merging labels where the tables disagree."""

import dataclasses
import typing
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

from histonote.cohort import FACTS, SlideRecord, split_name
from histonote.cohorts.barcodes import read_barcode
from histonote.cohorts.corrections import corrected
from histonote.cohorts.sources import KEYS, Index, KeyedTable, Statement, facts_in_names, outline
from histonote.errors import Failures, InputError
from histonote.io.storage import together
from histonote.io.tables import write_table
from histonote.scheme import Label, Scheme, as_cells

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
    cases: Sequence[SlideRecord],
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


def _row(case: SlideRecord, labels: Sequence[str]) -> CohortRow:
    known = {name: case.labels[name] for name in labels if name in case.labels}
    return CohortRow(
        case.slide_id, case.patient_id, case.report_id, case.site, case.source, case.split, known
    )


class _Merged(NamedTuple):
    labels: Mapping[str, Label]
    conflicts: list[tuple[int, str]]
    """A row's position, and what is wrong with it."""


class Merger:
    """It remembers its answers, as most slides have the same few labels."""

    def __init__(self, scheme: Scheme) -> None:
        self._scheme = scheme
        self._known: dict[object, _Merged] = {}

    def merge(
        self, slide: str, stated: Sequence[tuple[str, Statement]]
    ) -> tuple[dict[str, Label], list[CohortRemark]]:
        """The slide's labels and conflicts, from its row in each table, the strongest first."""
        key = tuple(tuple(row.labels.items()) for _, row in stated)
        if key not in self._known:
            self._known[key] = _merged([row.labels for _, row in stated], self._scheme)
        labels, conflicts = self._known[key]
        return dict(labels), [
            CohortRemark("conflicts", slide, stated[at][0], f"the row {stated[at][1].id} {detail}")
            for at, detail in conflicts
        ]


def _merged(rows: Sequence[Mapping[str, Label]], scheme: Scheme) -> _Merged:
    sound, conflicts = [], []
    for position, row in enumerate(rows):
        labels, pairs = _without_contradictions(row, scheme)
        sound.append(labels)
        if pairs:
            detail = f"contradicts itself, so {' and '.join(pairs[0])} are unknown"
            conflicts.append((position, detail))
    merged: dict[str, Label] = {}
    for labels in reversed(sound):
        merged = corrected(merged, labels, scheme)
    for position, labels in enumerate(sound[1:], start=1):
        changes = [
            f"{name} {label.name.lower()} becomes {merged.get(name, Label.UNKNOWN).name.lower()}"
            for name, label in labels.items()
            if not _holds(label, merged.get(name, Label.UNKNOWN))
        ]
        if changes:
            conflicts.append((position, f"is overruled: {', '.join(changes)}"))
    return _Merged(merged, conflicts)


def _holds(stated: Label, merged: Label) -> bool:
    promoted = stated is Label.PRESENT and merged is Label.PREDOMINANT
    return promoted or stated in (merged, Label.UNKNOWN)


def _without_contradictions(
    labels: Mapping[str, Label], scheme: Scheme
) -> tuple[Mapping[str, Label], list[tuple[str, str]]]:
    """The absences that followed from a doubtful label go with it."""
    if not (pairs := scheme.contradictions(labels)):
        return labels, pairs
    doubtful = {name for pair in pairs for name in pair}
    for name in list(doubtful):
        follows = scheme.implied({name: labels[name]})
        doubtful.update(other for other, label in follows.items() if label is Label.ABSENT)
    return {name: label for name, label in labels.items() if name not in doubtful}, pairs


@dataclass
class Joined:
    cases: list[SlideRecord] = field(default_factory=list)
    """One for every slide."""
    remarks: list[CohortRemark] = field(default_factory=list)


def join(
    slides: Iterable[str],
    tables: Sequence[KeyedTable],
    scheme: Scheme,
    mappings: Sequence[KeyedTable] = (),
    pattern: str | None = None,
) -> Joined:
    """Join slide ids to `tables` of labels, of which the earlier overrule the later.

    Patients, reports, sites and splits come from the `pattern`, then from the `mappings` and
    `tables` about slides, about reports and about patients, and last from a barcode.
    """
    ids = dict.fromkeys(slides)
    named = facts_in_names(pattern, ids) if pattern else {}
    indexes = [Index(table, ids) for table in (*mappings, *tables)]
    joined, merger, used, unmatched = Joined(), Merger(scheme), set[int](), []
    for slide in ids:
        match = _Match(slide, joined.remarks, used)
        match.learn(named.get(slide, {}), "pattern")
        rows = match.rows(indexes)[len(mappings) :]
        stated = [(table.name, row) for table, row in zip(tables, rows, strict=True) if row]
        if tables and not stated and not match.is_ambiguous:
            unmatched.append(CohortRemark("unmatched_slides", slide, "", match.why_unmatched()))
        labels, conflicts = merger.merge(slide, stated)
        joined.cases.append(match.case(labels))
        joined.remarks += conflicts
    unused = [
        CohortRemark("unmatched_rows", row.id, table.name, f"no slide matches this {table.key}")
        for table in (*mappings, *tables)
        for row in table.statements
        if id(row) not in used
    ]
    joined.remarks += [*_with_hints(unmatched, unused), *unused]
    return joined


def _with_hints(slides: Sequence[CohortRemark], rows: Sequence[CohortRemark]) -> list[CohortRemark]:
    """A spreadsheet turns 007 into 7, and people write S21-123 as S21/123."""
    similar = {outline(row.id): row.id for row in rows}
    return [
        dataclasses.replace(slide, detail=f"{slide.detail}; if {row} is meant, correct that id")
        if (row := similar.get(outline(slide.id)))
        else slide
        for slide in slides
    ]


class _Match:
    """One slide's way through the tables. What one table tells of it finds its row in the next."""

    def __init__(self, slide: str, remarks: list[CohortRemark], used: set[int]) -> None:
        self.slide, self._remarks, self._used = slide, remarks, used
        self.is_ambiguous = False
        self._facts: dict[str, str] = {}
        self._origins: dict[str, str] = {}
        self._barcode = read_barcode(slide)

    @property
    def facts(self) -> dict[str, str]:
        return self._barcode.facts | self._facts

    def rows(self, indexes: Sequence[Index]) -> list[Statement | None]:
        found = {
            number: self._row(index)
            for key in KEYS
            for number, index in enumerate(indexes)
            if index.table.key == key
        }
        return [found[number] for number in range(len(indexes))]

    def _row(self, index: Index) -> Statement | None:
        table, rows = index.table, index.find(self.slide, self.facts)
        self._used.update(map(id, rows))
        if len(rows) > 1:
            self.is_ambiguous = True
            detail = "matches " + " and ".join(f"row {row.row} ({row.id})" for row in rows[:5])
            self._remarks.append(CohortRemark("ambiguous", self.slide, table.name, detail))
            self.learn(_common_facts(rows), table.name)
        if len(rows) != 1:
            return None
        [row] = rows
        own = table.key == "slide_id" or "report_id" in self._facts or row.id == self.slide
        if self._barcode.is_normal_tissue and not own and not read_barcode(row.id).sample:
            # The patient's diagnosis is not this slide's.
            others = {name: cell for name, cell in row.facts.items() if name != "report_id"}
            self.learn(others, table.name)
            return None
        if table.key in self._facts:  # found by this id, however the row spells it
            self._facts[table.key] = row.id
        self.learn(row.facts, table.name)
        return row

    def learn(self, facts: Mapping[str, str], origin: str) -> None:
        for name, cell in facts.items():
            kept = self._facts.setdefault(name, cell)
            source = self._origins.setdefault(name, origin)
            if kept.casefold() != cell.casefold():
                detail = f"{name} {cell} is overruled by {kept} from {source}"
                self._remarks.append(CohortRemark("conflicts", self.slide, origin, detail))

    def why_unmatched(self) -> str:
        if self._barcode.is_normal_tissue:
            return "its barcode says normal tissue, so it does not take its patient's labels"
        known = [f"{key} {self.facts[key]}" for key in KEYS[1:] if key in self.facts]
        return f"no row for {' or '.join(['this slide', *known])}"

    def case(self, labels: Mapping[str, Label]) -> SlideRecord:
        facts = self.facts
        # The slides of one report are of one patient, whatever else is unknown.
        report = facts.get("report_id", "")
        patient = facts.get("patient_id") or read_barcode(report).patient or report
        return SlideRecord(self.slide, patient, split_name(facts.get("split", "")), labels, facts)


def _common_facts(rows: Sequence[Statement]) -> dict[str, str]:
    """What all `rows` agree on. If one says test, the slide must not be trained on."""
    common = dict(set.intersection(*(set(row.facts.items()) for row in rows)))
    if any(row.facts.get("split") == "test" for row in rows):
        common["split"] = "test"
    return dict(sorted(common.items()))
