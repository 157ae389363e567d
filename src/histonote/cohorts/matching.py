"""Finding a slide's rows in a table, on the evidence of its name and of what is known of it."""

import functools
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from enum import Enum, auto

from histonote.cohort import SlideRecord
from histonote.cohorts.sources import LINKS, KeyedRow, KeyedTable
from histonote.errors import InputError
from histonote.io.barcodes import read_barcode
from histonote.io.ids import (
    NamePart,
    accession_key,
    has_accession_number,
    is_accession,
    loose_patient_key,
    name_parts,
)
from histonote.io.storage import bare
from histonote.io.tables import shown

_ADDENDUM = re.compile(r"[\W_]+(?:a|add\w*|am\w*|corr\w*|r|rev\w*|s|sup\w*|v)?[\W_]*\d{0,2}", re.I)
_Facts = Mapping[str, str]


class _By(Enum):
    """The ways in which a row can be looked up."""

    EXACT = auto()
    CASELESS = auto()
    ACCESSION = auto()
    """Without separators and padding."""
    JOINED_UP = auto()
    """Without separators, but with the padding: S2101237."""
    OTHER_SPELLING = auto()
    """Like `ACCESSION`, for rows whose id is not exactly some slide's."""
    BARCODE = auto()
    PATIENT = auto()
    AMENDED = auto()
    """S21-2-A1 may be an addendum to S21-2."""


class Index:
    """A table's rows, under each of the names by which a slide can find them.

    Args:
        slides: Every slide's id. A row with exactly one slide's id is no match for another.
    """

    def __init__(self, table: KeyedTable, slides: Collection[str]) -> None:
        self.table = table
        self._slides = slides
        self._letters = {_letters(row.id) for row in table.statements}
        self._rows: dict[tuple[_By, str], list[KeyedRow]] = defaultdict(list)
        for statement in table.statements:
            for name in set(self._names(statement, slides)):
                self._rows[name].append(statement)

    @functools.cached_property
    def _slide_keys(self) -> Counter[str]:
        return Counter(map(accession_key, self._slides))

    def _names(self, row: KeyedRow, slides: Collection[str]) -> Iterator[tuple[_By, str]]:
        name = row.id if row.id in slides else bare(row.id)
        barcode, key = read_barcode(row.id), accession_key(name)
        yield from ((_By.EXACT, row.id), (_By.EXACT, name))
        if name not in slides:
            yield from ((_By.OTHER_SPELLING, key), (_By.BARCODE, barcode.slide))
        if self.table.key != "slide_id":
            yield from ((_By.CASELESS, name.casefold()), (_By.ACCESSION, key))
            yield _By.JOINED_UP, _joined_up(name)
            yield _By.PATIENT, accession_key(row.facts.get("patient_id") or barcode.patient or name)
        if self.table.key == "patient_id":
            yield _By.PATIENT, loose_patient_key(name)
        if self.table.key == "report_id":
            stems = (part.text for part in name_parts(name) if _ADDENDUM.fullmatch(part.rest))
            yield from ((_By.AMENDED, stem.casefold()) for stem in stems)

    def find(self, slide: SlideRecord, facts: _Facts) -> list[KeyedRow]:
        """Return the slide's rows, given what is known of it so far. Several are ambiguous."""
        rules = {
            "slide_id": self._of_slide,
            "report_id": self._of_report,
            "patient_id": self._of_patient,
        }
        return next(filter(None, rules[self.table.key](slide, facts)), [])

    def _get(self, way: _By, *names: str) -> list[KeyedRow]:
        rows = (row for name in filter(None, names) for row in self._rows.get((way, name), ()))
        return list({id(row): row for row in rows}.values())

    def _with_id(self, names: Sequence[str]) -> Iterator[list[KeyedRow]]:
        yield self._get(_By.CASELESS, *(name.casefold() for name in names))
        yield self._get(_By.ACCESSION, *map(accession_key, names))
        yield self._get(_By.JOINED_UP, *map(_joined_up, names))

    def _of_slide(self, slide: SlideRecord, facts: _Facts) -> Iterator[list[KeyedRow]]:
        name = slide.slide_id
        yield self._get(_By.EXACT, name)
        rows = self._get(_By.OTHER_SPELLING, key := accession_key(name))
        yield [row for row in rows if bare(row.id).casefold() == name.casefold()]
        yield rows if self._slide_keys[key] == 1 else []
        # Two long names of one barcode are two scans, so one of the names must be the short one.
        short = read_barcode(name).slide
        rows = self._get(_By.BARCODE, short)
        yield [row for row in rows if short in (name.upper(), bare(row.id).upper())]

    def _of_report(self, slide: SlideRecord, facts: _Facts) -> Iterator[list[KeyedRow]]:
        if stated := facts.get("report_id"):
            yield self._get(_By.EXACT, stated)
            yield from self._with_id([bare(stated)])
            if stated == facts.get("patient_id"):  # a `case_id` may be either
                yield self._get(_By.PATIENT, accession_key(stated))
            return
        yield self._get(_By.EXACT, slide.slide_id)
        patient = accession_key(facts.get("patient_id", ""))
        for parts in _evidence(slide):
            # A part that is only the patient's id says no more than the patient does.
            names = [part.text for part in parts if accession_key(part.text) != patient]
            for rows in self._with_id(names):
                yield self._with_amendments([row for row in rows if self._may_be_of(row, patient)])
        if read_barcode(slide.slide_id).slide:
            yield from self._of_slide(slide, facts)
        yield self._patients_reports(slide, facts.get("patient_id", ""))

    def _may_be_of(self, row: KeyedRow, patient: str) -> bool:
        """A study's ids of patients are not the hospital's, so an accession number counts more."""
        if not patient or accession_key(row.facts.get("patient_id", patient)) == patient:
            return True
        return is_accession(row.id) and not self._get(_By.PATIENT, patient)

    def _with_amendments(self, rows: list[KeyedRow]) -> list[KeyedRow]:
        """Add the rows that look like addenda to the one row, if they change its labels."""
        if len(rows) != 1:
            return rows
        [report] = rows
        return rows + [
            later
            for later in self._get(_By.AMENDED, bare(report.id).casefold())
            if not self._slide_keys[accession_key(later.id)]
            and any(report.labels.get(name, label) != label for name, label in later.labels.items())
        ]

    def _patients_reports(self, slide: SlideRecord, patient: str) -> list[KeyedRow]:
        """A slide that bears an accession number of its own is not of the patient's other case."""
        name, barcode = slide.slide_id, read_barcode(slide.slide_id)
        if patient:
            parts = [NamePart(patient, name.casefold().replace(patient.casefold(), " "))]
        else:
            parts = [part for parts in _evidence(slide) for part in parts]
        owners = (p.text for p in parts if barcode.patient or not self._names_case(p.rest))
        rows = self._get(_By.PATIENT, *map(accession_key, owners))
        samples = ("", barcode.sample)
        return [row for row in rows if not barcode.sample or read_barcode(row.id).sample in samples]

    def _names_case(self, rest: str) -> bool:
        return any(has_accession_number(rest, like=row.id) for row in self.table.statements[:1])

    def _of_patient(self, slide: SlideRecord, facts: _Facts) -> Iterator[list[KeyedRow]]:
        stated = facts.get("patient_id")
        for parts in [[NamePart(stated, "")]] if stated else _evidence(slide):
            yield from self._with_id([part.text for part in parts])
        if not stated:
            return
        # A row may name one of the patient's samples, or group the number's digits in another way.
        yield self._get(_By.PATIENT, loose_patient_key(stated))
        if not read_barcode(stated).patient and _letters(stated) not in self._letters:
            yield from self._of_patient(slide, {})  # a study's ids, not the hospital's


def _letters(name: str) -> str:
    return re.sub(r"[\W\d_]", "", name).casefold()


def _evidence(slide: SlideRecord) -> Iterator[list[NamePart]]:
    """Yield what may be the id of the slide's case or patient, the strongest evidence first."""
    name = slide.slide_id
    yield [NamePart(name, "")]
    yield list(name_parts(name))
    path = slide.slide or slide.bag
    folder = path.parent.name if path and not has_accession_number(name) else ""
    if re.search(r"[^\W\d_][\W_]*\d|\d[\W_]*\d{3}.", folder):  # and not just 1, or a year
        yield [NamePart(folder, f"_{name}")]


def rest_of_name(slide: SlideRecord, report_id: str) -> str | None:
    """What follows the report's id in the slide's name; None if the name does not hold that id."""
    if not (wanted := {accession_key(bare(report_id)), _joined_up(bare(report_id))} - {""}):
        return None
    parts = (part for parts in _evidence(slide) for part in parts)
    return next(
        (p.rest for p in parts if {accession_key(p.text), _joined_up(p.text)} & wanted), None
    )


def _joined_up(name: str) -> str:
    """S21-1_1 must not become S21-11, so only a year and one long number are joined up."""
    found = re.fullmatch(r"([^\W\d_]*)[\W_]*(\d\d|(?:19|20)\d\d)[\W_]*(\d{4,})", name.casefold())
    return "".join(found.groups()) if found else ""


def facts_in_names(pattern: str, slides: Collection[str]) -> dict[str, dict[str, str]]:
    """Return the pattern's filled groups, for each slide id that it matches."""
    remedy = r"write it like (?P<patient_id>P\d+)_(?P<report_id>[^_]+)"
    try:
        compiled = re.compile(pattern)
    except (re.error, RecursionError, OverflowError) as error:
        raise InputError("pattern", f"is not a regular expression ({error})", remedy) from error
    if not compiled.groupindex or not compiled.groupindex.keys() <= set(LINKS):
        raise InputError("pattern", f"its groups must be named among {', '.join(LINKS)}", remedy)
    facts = {
        slide: {name: cell for name, cell in found.groupdict().items() if cell}
        for slide in slides
        if (found := compiled.search(slide))
    }
    if not facts:
        raise InputError("pattern", f"matches no slide id, such as {shown(min(slides))}", remedy)
    return facts


def slides_in_tables(tables: Iterable[KeyedTable]) -> list[SlideRecord]:
    """The slides that the tables name. Each counts once, however the tables spell it."""
    known: set[str] = set()
    for table in tables:
        if table.key == "slide_id":
            index = Index(table, known)
            matched = {row.id for name in known for row in index.find(SlideRecord(name), {})}
            known |= {bare(row.id) for row in table.statements if row.id not in matched}
    if not known:
        remedy = "add --slides or --features, or a table with a slide_id column"
        raise InputError("cohort", "no slide is named", remedy)
    return list(map(SlideRecord, known))


def near_misses(slides: Iterable[str], rows: Iterable[str]) -> dict[str, str]:
    """Suggest for each slide a row whose id differs by one character, or only in its prefix."""

    def neighbours(name: str) -> Iterator[str]:
        whole = re.sub(r"[\W_]", "", bare(name).casefold())
        if len(digits := re.sub(r"\D", "", accession_key(bare(name)))) >= 4:
            yield from (whole, digits)
            yield from (whole[:at] + whole[at + 1 :] for at in range(len(whole)))

    similar = {near: row for row in rows for near in neighbours(row)}
    suggested = {}
    for slide in slides:
        names = [slide, *reversed([part.text for part in name_parts(slide)])]
        found = (similar[near] for name in names for near in neighbours(name) if near in similar)
        if row := next(found, None):
            suggested[slide] = row
    return suggested
