"""Joining tables to slides, and merging what they say."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from histonote.assembly.barcodes import read_barcode
from histonote.assembly.matching import Index, outline
from histonote.assembly.merging import Remark, merge
from histonote.assembly.sheets import KEYS, Entry, Sheet
from histonote.cohort import FACTS, Case, split_name
from histonote.errors import InputError
from histonote.labels import Label
from histonote.scheme import Scheme


@dataclass
class Joined:
    cases: list[Case] = field(default_factory=list)
    """One for every slide."""
    unmatched_slides: list[Remark] = field(default_factory=list)
    """Those for which no table of labels has a row."""
    unmatched_rows: list[Remark] = field(default_factory=list)
    """The rows that no slide matches."""
    ambiguous: list[Remark] = field(default_factory=list)
    """The slides that match several rows of one table. None of those rows is used."""
    conflicts: list[Remark] = field(default_factory=list)
    """The rows that were overruled, or that contradict themselves."""


def _compiled(pattern: str, slides: Collection[str]) -> re.Pattern[str]:
    remedy = r"write it like (?P<patient_id>P\d+)_(?P<report_id>[^_]+)"
    try:
        compiled = re.compile(pattern)
    except re.error as error:
        raise InputError("pattern", f"is no regular expression ({error})", remedy) from error
    if not compiled.groupindex or not compiled.groupindex.keys() <= set(FACTS):
        raise InputError("pattern", f"its groups must be named among {', '.join(FACTS)}", remedy)
    if not any(map(compiled.search, slides)):
        raise InputError("pattern", f"matches no slide id, such as {min(slides)}", remedy)
    return compiled


def join(
    slides: Iterable[str],
    tables: Sequence[Sheet],
    scheme: Scheme,
    mappings: Sequence[Sheet] = (),
    pattern: str | None = None,
) -> Joined:
    """Join slide ids to `tables` of labels, of which the earlier overrule the later.

    Patients, reports, sites and splits come from the `pattern`, then from the `mappings` and
    `tables` about slides, about reports and about patients, and last from a barcode.
    """
    ids = dict.fromkeys(slides)
    names = _compiled(pattern, ids) if pattern else None
    indexes = [Index(sheet, ids) for sheet in (*mappings, *tables)]
    joined, used = Joined(), set[int]()
    for slide in ids:
        match = _Match(slide, joined, used)
        if names and (found := names.search(slide)):
            match.learn({name: cell for name, cell in found.groupdict().items() if cell}, "pattern")
        rows = match.rows(indexes)[len(mappings) :]
        stated = [(sheet.name, row) for sheet, row in zip(tables, rows, strict=True) if row]
        if tables and not stated and not match.is_ambiguous:
            joined.unmatched_slides.append(Remark(slide, "", match.why_unmatched()))
        joined.cases.append(match.case(merge(slide, stated, scheme, joined.conflicts)))
    joined.unmatched_rows = [
        Remark(entry.id, sheet.name, f"no slide matches this {sheet.key}")
        for sheet in (*mappings, *tables)
        for entry in sheet.entries
        if id(entry) not in used
    ]
    joined.unmatched_slides = _with_hints(joined.unmatched_slides, joined.unmatched_rows)
    return joined


def _with_hints(slides: Sequence[Remark], rows: Sequence[Remark]) -> list[Remark]:
    """A spreadsheet turns 007 into 7, and people write S21-123 as S21/123."""
    similar = {outline(row.id): row.id for row in rows}
    return [
        slide._replace(detail=f"{slide.detail}; if {row} is meant, correct that id")
        if (row := similar.get(outline(slide.id)))
        else slide
        for slide in slides
    ]


class _Match:
    """One slide's way through the tables. What one table tells of it finds its row in the next."""

    def __init__(self, slide: str, joined: Joined, used: set[int]) -> None:
        self.slide, self._joined, self._used = slide, joined, used
        self.is_ambiguous = False
        self._facts: dict[str, str] = {}
        self._origins: dict[str, str] = {}
        self._barcode = read_barcode(slide)

    @property
    def facts(self) -> dict[str, str]:
        return self._barcode.facts | self._facts

    def rows(self, indexes: Sequence[Index]) -> list[Entry | None]:
        found = {
            number: self._row(index)
            for key in KEYS
            for number, index in enumerate(indexes)
            if index.sheet.key == key
        }
        return [found[number] for number in range(len(indexes))]

    def _row(self, index: Index) -> Entry | None:
        sheet, rows = index.sheet, index.find(self.slide, self.facts)
        self._used.update(map(id, rows))
        if len(rows) > 1:
            self.is_ambiguous = True
            detail = "matches " + " and ".join(f"row {row.row} ({row.id})" for row in rows[:5])
            self._joined.ambiguous.append(Remark(self.slide, sheet.name, detail))
            self.learn(_common_facts(rows), sheet.name)
        if len(rows) != 1:
            return None
        [row] = rows
        own = sheet.key == "slide_id" or "report_id" in self._facts or row.id == self.slide
        if self._barcode.is_normal_tissue and not own and not read_barcode(row.id).sample:
            # The patient's diagnosis is not this slide's.
            others = {name: cell for name, cell in row.facts.items() if name != "report_id"}
            self.learn(others, sheet.name)
            return None
        if sheet.key in self._facts:  # found by this id, however the row spells it
            self._facts[sheet.key] = row.id
        self.learn(row.facts, sheet.name)
        return row

    def learn(self, facts: Mapping[str, str], origin: str) -> None:
        for name, cell in facts.items():
            kept = self._facts.setdefault(name, cell)
            source = self._origins.setdefault(name, origin)
            if kept.casefold() != cell.casefold():
                detail = f"{name} {cell} is overruled by {kept} from {source}"
                self._joined.conflicts.append(Remark(self.slide, origin, detail))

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


def _common_facts(rows: Sequence[Entry]) -> dict[str, str]:
    """What all `rows` agree on. If one says test, the slide must not be trained on."""
    common = dict(set.intersection(*(set(row.facts.items()) for row in rows)))
    if any(row.facts.get("split") == "test" for row in rows):
        common["split"] = "test"
    return dict(sorted(common.items()))
