"""Joining tables to slides, and merging what they say."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from histonote.assembly.barcodes import read_barcode
from histonote.assembly.matching import Index, outline
from histonote.assembly.merging import Merger
from histonote.assembly.naming import facts_in_names
from histonote.assembly.result import CohortRemark
from histonote.assembly.statements import KEYS, KeyedTable, Statement
from histonote.cohort import Case
from histonote.label_tables import split_name
from histonote.labels import Label
from histonote.scheme import Scheme


@dataclass
class Joined:
    cases: list[Case] = field(default_factory=list)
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

    def case(self, labels: Mapping[str, Label]) -> Case:
        facts = self.facts
        # The slides of one report are of one patient, whatever else is unknown.
        report = facts.get("report_id", "")
        patient = facts.get("patient_id") or read_barcode(report).patient or report
        return Case(self.slide, patient, split_name(facts.get("split", "")), labels, facts)


def _common_facts(rows: Sequence[Statement]) -> dict[str, str]:
    """What all `rows` agree on. If one says test, the slide must not be trained on."""
    common = dict(set.intersection(*(set(row.facts.items()) for row in rows)))
    if any(row.facts.get("split") == "test" for row in rows):
        common["split"] = "test"
    return dict(sorted(common.items()))
