"""Joining tables to slides. A value reaches a slide only along a link that is known."""

import dataclasses
import functools
import math
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

from histonote.cohort import SlideRecord, without_test_patients
from histonote.cohorts.matching import Index, facts_in_names, near_misses, rest_of_name
from histonote.cohorts.merge import Merged, merge, of_one_outcome
from histonote.cohorts.sources import LINKS, KeyedRow, KeyedTable
from histonote.cohorts.specimens import CaseParts, Part, Shows, part_shown
from histonote.errors import InputError
from histonote.io.barcodes import read_barcode
from histonote.io.columns import KEYS, some_values
from histonote.io.ids import (
    FROZEN,
    HE,
    accession_key,
    loose_patient_key,
    numbered_like_stains,
    one_spelling,
    only_stain,
    specimen_and_block,
    stain_in_name,
    stain_name,
)
from histonote.io.splits import split_name
from histonote.io.storage import bare
from histonote.io.tables import parse_number, shown
from histonote.reports.evidence import sibling_path
from histonote.scheme import Label, Scheme

RemarkKind = Literal[
    "unmatched_slides",
    "unmatched_rows",
    "ambiguous",
    "conflicts",
    "other_organ",
    "other_stain",
    "not_tumour",
    "corrections",
]


@dataclass(frozen=True, slots=True)
class CohortRemark:
    """Something about the join that a person should look at."""

    kind: RemarkKind
    id: str
    """A slide's id, or for an unmatched row, the row's."""
    table: str
    detail: str


class Joined(NamedTuple):
    slides: list[SlideRecord]
    """Every slide, other than those of another organ."""
    remarks: list[CohortRemark]


def join(
    slides: Sequence[SlideRecord],
    tables: Sequence[KeyedTable],
    scheme: Scheme,
    mappings: Sequence[KeyedTable] = (),
    pattern: str | None = None,
) -> Joined:
    """Join slides to `tables` of labels, of which the earlier overrule the later.

    Patients, reports, sites and splits come from the `pattern`, then from the `mappings` and
    `tables` about slides, about reports and about patients, and last from a barcode.
    """
    ids = {slide.slide_id for slide in slides}
    named = facts_in_names(pattern, ids) if pattern else {}
    indexes = [Index(table, ids) for table in (*mappings, *tables)]
    numbers = numbered_like_stains(ids)
    matches = [_Match(slide, named.get(slide.slide_id, {}), indexes, numbers) for slide in slides]
    has_he = any(match.stain in ("", HE) for match in matches)
    labeller = _Labeller(scheme, only_he=has_he)
    records = [record for match in matches if (record := labeller.record(match))]
    used = {id(row) for match in matches for row in match.candidates}
    unused = [
        (table, row)
        for table in (*mappings, *tables)
        for row in table.statements
        if id(row) not in used
    ]
    records = _with_one_spelling(_with_patients_merged(records, matches))
    held_out = [(table, row) for table, row in unused if row.facts.get("split") == "test"]
    records = _with_held_out(records, held_out)
    names = ids | {bare(row.id) for _, row in held_out}
    named = facts_in_names(pattern, names) if pattern and held_out else {}
    absent = [
        _Match(SlideRecord(bare(row.id)), named.get(bare(row.id), {}), indexes, numbers)
        if table.key == "slide_id"
        else _Match(SlideRecord(""), {table.key: row.id}, indexes, numbers)
        for table, row in held_out
    ]
    records = _without_absent_patients(records, matches, absent)
    lost = [match for match in matches if tables and not match.has_row(tables)]
    hints = near_misses((match.slide.slide_id for match in lost), (row.id for _, row in unused))
    remarks = [match.unmatched(hints.get(match.slide.slide_id)) for match in lost]
    remarks += [remark for match in matches for remark in match.remarks]
    remarks += [
        CohortRemark("unmatched_rows", row.id, table.name, f"no slide matches this {table.key}")
        for table, row in unused
    ]
    return Joined(records, remarks)


class _Match:
    """Finds one slide's row in each table. An id that one table gives is looked up in the next.

    Args:
        named: What the user's pattern finds in the slide's name.
        numbers: Words such as P40 that are no stains in this cohort.
    """

    def __init__(
        self,
        slide: SlideRecord,
        named: Mapping[str, str],
        indexes: Sequence[Index],
        numbers: Collection[str],
    ) -> None:
        self.slide, self.barcode = slide, read_barcode(slide.slide_id)
        self.remarks: list[CohortRemark] = []
        self.candidates: list[KeyedRow] = []
        self.origins: dict[str, str] = {}
        self.other_patient_ids: set[str] = set()
        """Those that other tables give the slide's patient."""
        self._facts: dict[str, str] = {}
        self._ambiguous = False
        self._values: dict[Index, dict[str, str]] = {}
        self._learn(named, "pattern")
        in_turn = sorted(indexes, key=lambda index: KEYS.index(index.table.key))
        found = {index: self._row(index) for index in in_turn}
        for index in (each for each in indexes if each in self._values):
            self._learn(self._values.pop(index), index.table.name)
        self.rows = [(index.table, row) for index in indexes if (row := found[index])]
        rest = rest_of_name(slide, self._facts.get("report_id", ""))
        self.rest = "" if self.barcode.source else rest or ""
        """What the slide's name says after its report's id."""
        self.stain = stain_name(self._facts.get("stain", "")) or self._stain_by_name(rest, numbers)
        if stain_name(self._facts.get("block", "")) == FROZEN:
            self.stain = FROZEN

    def _stain_by_name(self, rest: str | None, numbers: Collection[str]) -> str:
        """From what follows the case's id, or else from the name's first word or the folder."""
        name, path = self.slide.slide_id, self.slide.slide or self.slide.bag
        ids = {accession_key(self._facts.get(key, "")) for key in KEYS[1:]}
        first, _, others = name.replace(" ", "_").partition("_")
        has_case = accession_key(self._facts.get("report_id", "?")) in accession_key(others)
        stains = (
            stain_in_name(name, rest),
            only_stain(first) if rest is not None and has_case else "",
            only_stain(path.parent.name) if path else "",
        )
        real = (each for each in stains if each not in numbers and accession_key(each) not in ids)
        return next(filter(None, real), "")

    @property
    def facts(self) -> dict[str, str]:
        return self.barcode.facts | self._facts

    @property
    def owners(self) -> set[tuple[str, str]]:
        """Its report, and its patient under each of their ids."""
        ids = [(key, self.facts.get(key, "")) for key in KEYS[1:]]
        ids += [("patient_id", other) for other in self.other_patient_ids]
        ids += [("patient_id", read_barcode(name).patient) for _, name in ids]
        return {(key, loose_patient_key(name)) for key, name in ids if name}

    def remark(self, kind: RemarkKind, table: str, detail: str) -> None:
        self.remarks.append(CohortRemark(kind, self.slide.slide_id, table, detail))

    def has_row(self, tables: Sequence[KeyedTable]) -> bool:
        return self._ambiguous or any(table is each for table, _ in self.rows for each in tables)

    def _row(self, index: Index) -> KeyedRow | None:
        table, rows = index.table, index.find(self.slide, self.facts)
        self.candidates += rows
        if len(rows) > 1:
            self._ambiguous = True
            common = _common_facts(rows)
            detail = "matches " + " and ".join(f"row {row.row} ({row.id})" for row in rows[:5])
            stated = [name for name in table.values if any(name in row.facts for row in rows)]
            differing = ", ".join(name for name in stated if name not in common)
            self.remark(
                "ambiguous", table.name, detail + f", which differ in {differing}" * bool(differing)
            )
            self._take(common, index)
        if len(rows) != 1:
            return None
        [row] = rows
        own = table.key == "slide_id" or "report_id" in self._facts or row.id == self.slide.slide_id
        if self.barcode.is_normal_tissue and not own and not read_barcode(row.id).sample:
            # The patient's diagnosis is not this slide's.
            left_out = ("report_id", *table.values)
            self._take({k: cell for k, cell in row.facts.items() if k not in left_out}, index)
            return None
        if table.key in self._facts:  # found by this id, however the row spells it
            if table.key == "patient_id" and self._facts["patient_id"] != row.id:
                self.other_patient_ids.add(self._facts["patient_id"])
            stands_in = table.key == "report_id" and self._patient_is_report()
            self._facts |= dict.fromkeys([table.key, *["patient_id"] * stands_in], row.id)
        self._take(row.facts, index)
        return row

    def _take(self, facts: Mapping[str, str], index: Index) -> None:
        """Ids are needed at once, to find further rows. Other values wait for the tables' order."""
        self._learn({name: cell for name, cell in facts.items() if name in LINKS}, index.table.name)
        if values := {name: cell for name, cell in facts.items() if name not in LINKS}:
            self._values[index] = values

    def _learn(self, facts: Mapping[str, str], origin: str) -> None:
        """The first source of a fact wins, but any source can hold a slide out."""
        for name, stated in self._without_mixed_outcomes(facts, origin).items():
            cell = _known_split(stated, origin) if name == "split" else stated
            if name == "patient_id" and name in self._facts and cell == facts.get("report_id"):
                continue
            if name == "patient_id" and self._patient_is_report():
                del self._facts[name], self.origins[name]
            kept, source = self._facts.setdefault(name, cell), self.origins.setdefault(name, origin)
            if _agree(name, kept, cell):
                continue
            if name == "patient_id":
                self.other_patient_ids.add(cell)
            if name == "split" and cell in ("test", "unused") and kept != "test":
                self._facts[name], self.origins[name] = cell, origin
                self.remark(
                    "conflicts", source, f"split {kept} is overruled by {cell} from {origin}"
                )
            else:
                self.remark(
                    "conflicts", origin, f"{name} {cell} is overruled by {kept} from {source}"
                )

    def _without_mixed_outcomes(self, facts: Mapping[str, str], origin: str) -> Mapping[str, str]:
        """A row whose survival time is overruled does not give the event, nor the other way."""
        if not (values := [name for name in facts if name not in LINKS]):
            return facts
        known = [name for name in values if name in self._facts]
        overruled = [name for name in known if not _agree(name, self._facts[name], facts[name])]
        new = [name for name in values if name not in known] if overruled else []
        left = [name for name in new if any(of_one_outcome(name, each) for each in overruled)]
        for names, verb in ((left, "does not fill"), (sorted({*new} - {*left}), "still fills")):
            if names:
                detail = f"its row is overruled in {', '.join(overruled)}, and {verb} "
                self.remark("conflicts", origin, detail + ", ".join(names))
        return {name: cell for name, cell in facts.items() if name not in left}

    def _patient_is_report(self) -> bool:
        """An earlier `cohort` has put the report's id where it knew no patient."""
        patient = self._facts.get("patient_id")
        return patient is not None and patient == self._facts.get("report_id")

    def unmatched(self, similar: str | None) -> CohortRemark:
        known = [f"{key} {self.facts[key]}" for key in KEYS[1:] if key in self.facts]
        detail = f"no row for {' or '.join(['this slide', *known])}"
        if self.barcode.is_normal_tissue:
            detail = "its barcode says normal tissue, so it does not take its patient's labels"
        elif similar:
            detail += f"; if {similar} is meant, correct that id"
        return CohortRemark("unmatched_slides", self.slide.slide_id, "", detail)


def _agree(column: str, first: str, second: str) -> bool:
    if first == second:
        return True
    numbers = parse_number(first), parse_number(second)
    if column in LINKS or any(map(math.isnan, numbers)):
        signs = [re.findall(r"[<>+]|-$", cell) for cell in (first, second)]  # ER+ is not ER-
        return accession_key(first) == accession_key(second) and signs[0] == signs[1]
    return numbers[0] == numbers[1]


def _known_split(cell: str, origin: str) -> str:
    if (split := split_name(cell)) is None:
        cause = f"gives the split {some_values([cell])}, which may or may not be held out"
        raise InputError(origin, cause, "give the split as train, val or test in a mapping")
    return split


def _common_facts(rows: Sequence[KeyedRow]) -> dict[str, str]:
    """What all `rows` agree on. If one says test, the slide must not be trained on."""
    common = dict(set.intersection(*(set(row.facts.items()) for row in rows)))
    if any(row.facts.get("split") == "test" for row in rows):
        common["split"] = "test"
    return dict(sorted(common.items()))


class _Labeller:
    """Gives each matched slide the labels that are its own.

    Args:
        only_he: Whether a case's labels reach only its H&E slides. They reach every slide in a
            cohort that consists of other stains.
    """

    def __init__(self, scheme: Scheme, only_he: bool) -> None:
        self._benign, self._only_he = scheme.benign_labels(), only_he

        @functools.cache  # most slides have the same few labels
        def merged(rows: tuple[tuple[tuple[str, Label], ...], ...]) -> Merged:
            return merge(list(map(dict, rows)), scheme)

        self._merged = merged

    def record(self, match: _Match) -> SlideRecord | None:
        """Return the slide's record, or None if it is of another organ."""
        rows = [(table, row) for table, row in match.rows if table.has_labels]
        foreign = [table for table, row in rows if row.other_organ]
        if foreign and not any(row.labels for _, row in rows if not row.other_organ):
            match.remark("other_organ", foreign[0].name, "its report is about another organ")
            return None
        _check_parts_known(match)
        facts = match.facts | {"stain": match.stain}
        stated = list(
            self._stated(match, [pair for pair in rows if not pair[1].other_organ], facts)
        )
        labels, conflicts = self._merged(tuple(tuple(said.items()) for *_, said in stated))
        for position, detail in conflicts:
            table, row, _ = stated[position]
            match.remark("conflicts", table.name, f"the row {row.id} {detail}")
        # The slides of one report are of one patient, whatever else is unknown.
        report = facts.get("report_id", "")
        patient = facts.get("patient_id") or report
        patient = read_barcode(patient).patient or patient
        split = facts.get("split", "")
        return dataclasses.replace(
            match.slide, patient_id=patient, split=split, labels=dict(labels), cells=facts
        )

    def _stated(
        self, match: _Match, rows: Sequence[tuple[KeyedTable, KeyedRow]], facts: dict[str, str]
    ) -> Iterator[tuple[KeyedTable, KeyedRow, Mapping[str, Label]]]:
        """Yield the labels that each row gives the slide. A row about that slide is obeyed."""
        parts = {
            id(row): self._part(match, table, row, facts)
            for table, row in rows
            if table.key != "slide_id"
        }
        shows_other_part = any(
            part.shows in (Shows.OWN_SPECIMEN, Shows.NO_TUMOUR) for part in parts.values()
        )
        other_stain = self._only_he and match.stain not in ("", HE)
        if other_stain:
            match.remark(
                "other_stain", "", f"its stain is {match.stain}, so it takes no report's labels"
            )
        if shows_other_part or any(part.shows is Shows.UNCLEAR for part in parts.values()):
            for table, _ in match.rows:  # a report's fields describe its main tumour
                for name in table.values if table.key == "report_id" else ():
                    facts.pop(name, None)
        for table, row in rows:
            if (part := parts.get(id(row))) is None:
                yield table, row, row.labels
            elif not other_stain:
                if part.reason:
                    kind: RemarkKind = "ambiguous" if part.shows is Shows.UNCLEAR else "not_tumour"
                    match.remark(kind, table.name, part.reason)
                if part.shows is not Shows.DIAGNOSIS or not shows_other_part:
                    yield table, row, part.labels

    def _part(self, match: _Match, table: KeyedTable, row: KeyedRow, facts: dict[str, str]) -> Part:
        case = table.cases.get(row.id, CaseParts())
        stated = facts.get("specimen", ""), facts.get("block", "")
        specimen, block = specimen_and_block(*stated, match.rest)
        if specimen and (block or specimen in case.specimens):
            facts["specimen"] = specimen
        if match.barcode.source and not specimen:  # these collections scan the primary tumour
            return Part(Shows.DIAGNOSIS, row.labels)
        return part_shown(case, row.labels, specimen, block, match.rest, self._benign)


def _check_parts_known(match: _Match) -> None:
    """Stop where a report's row holds for only some of its slides, and nothing says for which."""
    if match.barcode.source and not match.facts.keys() & {"specimen", "block"}:
        return
    labelled = [table for table, _ in match.rows if table.has_labels]
    for table, row in ((t, row) for t, row in match.rows if not t.is_mapping):
        cases = [each.cases.get(row.id) for each in ([table] if table.has_labels else labelled)]
        for part in row.differs_by:
            if not any(case and case.has(part) for case in cases):
                raise _without_parts(table, row, part)


def _without_parts(table: KeyedTable, row: KeyedRow, part: str) -> InputError:
    cause = f"its row for report {shown(row.id)} does not hold for every {part}"
    if not table.has_labels:
        remedy = "give the table of labels too, from the folder where `label` wrote it"
    elif (path := Path(table.name)).suffix:
        cause += f", and {sibling_path(path, f'{part}s').name} is missing or lacks that report"
        remedy = "copy its tables of specimens and blocks beside it, and name them alike"
    else:
        remedy = "give the path of the file that `label` wrote, in place of the DataFrame"
    return InputError(table.name, cause, remedy)


def _with_patients_merged(
    slides: Sequence[SlideRecord], matches: Iterable[_Match]
) -> list[SlideRecord]:
    """A table that names the patient of only some slides must not divide that patient in two."""
    better = defaultdict(set)
    for match in matches:
        patient, report = (match.facts.get(key, "") for key in ("patient_id", "report_id"))
        if patient not in ("", report):
            better["report", report].add(patient)
            for other in match.other_patient_ids:
                better["patient", other].add(patient)

    def named(slide: SlideRecord) -> SlideRecord:
        key = "patient" if slide.names_patient else "report", slide.patient_id
        found = better.get(key, ()) if slide.patient_id else ()
        return dataclasses.replace(slide, patient_id=min(found)) if len(found) == 1 else slide

    return list(map(named, slides))


def _with_one_spelling(slides: Sequence[SlideRecord]) -> list[SlideRecord]:
    same = one_spelling(slide.patient_id for slide in slides if slide.names_patient)
    return [
        dataclasses.replace(slide, patient_id=same[slide.patient_id])
        if slide.patient_id in same
        else slide
        for slide in slides
    ]


def _with_held_out(
    slides: Sequence[SlideRecord], held_out: Sequence[tuple[KeyedTable, KeyedRow]]
) -> list[SlideRecord]:
    """Stop at held-out rows that match no slide, as their slides may be about to be trained on.

    A barcode names its patient beyond doubt, so there the patient's other slides are held out.
    """
    unsplit = any(not slide.split and (slide.labels or slide.patient_id) for slide in slides)
    for table in {id(table): table for table, _ in held_out}.values():
        ids = [row.id for of, row in held_out if of is table]
        all_lost = len(ids) == sum(row.facts.get("split") == "test" for row in table.statements)
        is_in_doubt = unsplit or (table.is_mapping and (table.key == "slide_id" or all_lost))
        if is_in_doubt and not all(read_barcode(name).patient for name in ids):
            cause = f"{len(ids)} of its held-out rows match no slide ({some_values(ids)})"
            raise InputError(table.name, cause, "correct those ids, or remove those rows")
    patients = {read_barcode(row.id).patient for _, row in held_out} - {""}
    return [
        dataclasses.replace(slide, split="test")
        if not slide.split and slide.patient_id in patients
        else slide
        for slide in slides
    ]


def _without_absent_patients(
    slides: Sequence[SlideRecord], matches: Sequence[_Match], absent: Sequence[_Match]
) -> list[SlideRecord]:
    """A test patient stays one, though their test slide is `absent` or of another organ."""
    ids = {slide.slide_id for slide in slides}
    gone = [m for m in matches if m.slide.slide_id not in ids and m.facts.get("split") == "test"]
    if not (owners := {owner for match in (*absent, *gone) for owner in match.owners}):
        return list(slides)
    by_id = {match.slide.slide_id: match for match in matches}
    tested = {slide.patient for slide in slides if by_id[slide.slide_id].owners & owners}
    kept = without_test_patients(slides, tested)
    for before, after in zip(slides, kept, strict=True):
        if before.split != after.split:
            detail = "is unused, as its patient has a test slide that is not in the cohort"
            by_id[after.slide_id].remark("conflicts", "", detail)
    return kept
