"""The slides and tables that a cohort is joined from, and how their rows match."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from histonote.cohort import FACTS, SLIDE_COLUMNS, LabelReader, check_row, row_split, standardised
from histonote.cohorts.barcodes import read_barcode
from histonote.errors import Failures, InputError, check_choice
from histonote.io.bags import bag_id, find_bags
from histonote.io.storage import BAG_SUFFIXES, SLIDE_SUFFIXES, Paths, bare, check_file
from histonote.io.tables import (
    MAX_ID_CHARS,
    MissingColumnError,
    Row,
    Table,
    column_name,
    id_key,
    keyword,
    read_table,
    shown,
)
from histonote.scheme import Label, Scheme
from histonote.slides.discovery import find_slides, slide_id

KEYS = ("slide_id", "report_id", "patient_id")
"""A table is about the first of these that it has a column for."""


@dataclass(frozen=True, slots=True)
class Statement:
    """What one row says."""

    id: str
    facts: Mapping[str, str] = field(default_factory=dict)
    """The filled cells among `FACTS`."""
    labels: Mapping[str, Label] = field(default_factory=dict)
    """`Label.UNKNOWN` only where the row says so in order to overrule other tables."""
    row: int = 0


@dataclass(frozen=True)
class KeyedTable:
    name: str
    key: str
    """One of `KEYS`."""
    statements: tuple[Statement, ...]


def own_columns(columns: Mapping[str, str], scheme: Scheme) -> dict[str, str]:
    """A user's names for our columns, checked, and in the form that tables are read in."""
    own = {column_name(ours): column_name(theirs) for ours, theirs in columns.items()}
    for ours, theirs in own.items():
        check_choice("columns", ours, ["slide_id", *FACTS, "label", *scheme.labels])
        if not theirs:
            raise InputError("columns", f"{ours} is given no column", f"write {ours}=YOURS")
    return own


def read_keyed_table(
    path: Path, scheme: Scheme, own: Mapping[str, str], failures: Failures, *, labelled: bool
) -> KeyedTable:
    """Read a table of labels, or else a mapping, whose labels are not read."""
    keys = (*SLIDE_COLUMNS, *KEYS, "case_id", *(own[key] for key in KEYS if key in own))
    try:
        table = standardised(read_table(path, *keys), scheme, own)
    except MissingColumnError as error:
        if not labelled and "train" in error.found:
            return _clam_split(path)
        remedy = "name the id column slide_id, report_id or patient_id, or use --column"
        raise InputError(path, error.cause, remedy) from error
    key, reader = next((key for key in KEYS if key in table.columns), None), None
    if key is None:
        raise InputError(path, "--column leaves it no id column", "name one with --column too")
    if labelled:
        example = f"as in --column {next(iter(scheme.labels))}=Tumour"
        reader = LabelReader(table, scheme, f"name one {example}, or give it as --mapping")
        reader.warn_of_ignored_columns(f"name it {example}, or use --scheme")
    distinct: dict[object, Statement] = {}  # equal rows count once
    for each in _statements(table, key, reader, failures):
        distinct.setdefault((each.id, *each.facts.items(), *each.labels.items()), each)
    return KeyedTable(str(path), key, tuple(distinct.values()))


def _statements(
    table: Table, key: str, reader: LabelReader | None, failures: Failures
) -> Iterator[Statement]:
    for row in table.rows:
        labels = {}
        try:
            check_row(table, row, key)
            if reader:
                emptied = (name for name in reader.columns if keyword(row.cells[name]) == "unknown")
                labels = reader.read(row) | dict.fromkeys(emptied, Label.UNKNOWN)
        except InputError as error:
            failures.add(error)
        if 0 < len(row.cells[key]) <= MAX_ID_CHARS:
            yield Statement(id_key(row.cells[key]), _facts(row), labels, row.number)


def _clam_split(path: Path) -> KeyedTable:
    """CLAM's splits have a column of slide ids for each side."""
    statements = (
        Statement(id_key(slide), {"split": side}, row=row.number)
        for row in read_table(path, "train").rows
        for side in ("train", "val", "test")
        if (slide := row.cells.get(side))
    )
    return KeyedTable(str(path), "slide_id", tuple(statements))


def _facts(row: Row) -> dict[str, str]:
    cells = {name: id_key(row.cells.get(name, "")) for name in FACTS} | {"split": row_split(row)}
    trusted = ("patient_id", "split") if row.misfit else FACTS  # a test patient must stay one
    return {name: cells[name] for name in trusted if cells[name]}


def facts_in_names(pattern: str, slides: Collection[str]) -> dict[str, dict[str, str]]:
    """For each slide id that the pattern matches, its filled groups."""
    remedy = r"write it like (?P<patient_id>P\d+)_(?P<report_id>[^_]+)"
    try:
        compiled = re.compile(pattern)
        if not compiled.groupindex or not compiled.groupindex.keys() <= set(FACTS):
            cause = f"its groups must be named among {', '.join(FACTS)}"
            raise InputError("pattern", cause, remedy)
        matches = ((slide, compiled.search(slide)) for slide in slides)
        facts = {
            slide: {name: cell for name, cell in found.groupdict().items() if cell}
            for slide, found in matches
            if found
        }
    except (re.error, ValueError, RecursionError, OverflowError) as error:
        raise InputError("pattern", f"is no regular expression ({error})", remedy) from error
    if not facts:
        raise InputError("pattern", f"matches no slide id, such as {shown(min(slides))}", remedy)
    return facts


_SEPARATOR = re.compile(r"[\W_]")


class Index:
    """A table's rows, by each of the names that a slide can find them under.

    Args:
        slides: Every slide's id. A row with exactly one's id is no near match for another.
    """

    def __init__(self, table: KeyedTable, slides: Collection[str]) -> None:
        self.table = table
        self._rows: dict[tuple[str, str], list[Statement]] = defaultdict(list)
        for statement in table.statements:
            for name in self._names(statement, slides):
                self._rows[name].append(statement)

    def _names(self, statement: Statement, slides: Collection[str]) -> Iterator[tuple[str, str]]:
        name = statement.id if statement.id in slides else bare(statement.id)
        barcode = read_barcode(statement.id)
        yield from {("exact", statement.id), ("exact", name)}
        yield "folded", name.casefold()
        if name not in slides:
            yield "near", name.casefold()
            yield "barcode", barcode.slide
        if self.table.key != "slide_id":
            stated = statement.facts.get("patient_id") or barcode.patient or name
            yield "patient", stated.casefold()

    def find(self, slide: str, facts: Mapping[str, str]) -> list[Statement]:
        """The slide's rows, given what is known of it so far. Several are an ambiguous match."""
        rules = {
            "slide_id": self._of_slide,
            "report_id": self._of_report,
            "patient_id": self._of_patient,
        }
        return next(filter(None, rules[self.table.key](slide, facts)), [])

    def _get(self, kind: str, name: str) -> list[Statement]:
        return self._rows.get((kind, name), []) if name else []

    def _of_slide(self, slide: str, facts: Mapping[str, str]) -> Iterator[list[Statement]]:
        yield self._get("exact", slide)
        yield self._get("near", slide.casefold())
        # Two long names of one barcode are two scans, so one of the names must be the short one.
        short = read_barcode(slide).slide
        rows = self._get("barcode", short)
        yield [row for row in rows if short in (slide.upper(), bare(row.id).upper())]

    def _of_report(self, slide: str, facts: Mapping[str, str]) -> Iterator[list[Statement]]:
        if stated := facts.get("report_id"):
            yield self._get("exact", stated)
            yield self._get("folded", bare(stated).casefold())
            return
        yield from self._of_slide(slide, facts)
        patient = facts.get("patient_id", "").casefold()
        # A part that is only the patient's id says no more than the patient does.
        parts = [part for part in _leading_parts(slide) if part != patient]
        yield _same_patient(self._all("folded", parts), patient)
        rows = self._all("patient", [patient] if patient else [slide.casefold(), *parts])
        sample = read_barcode(slide).sample
        yield [row for row in rows if not sample or read_barcode(row.id).sample in ("", sample)]

    def _of_patient(self, slide: str, facts: Mapping[str, str]) -> Iterator[list[Statement]]:
        if stated := facts.get("patient_id"):
            yield self._get("folded", stated.casefold())
        else:
            yield self._all("folded", [slide.casefold(), *_leading_parts(slide)])

    def _all(self, kind: str, names: Iterable[str]) -> list[Statement]:
        return [row for name in names for row in self._get(kind, name)]


def outline(name: str) -> str:
    """An id without case, separators and leading zeros. Too loose to match by, but a good hint."""
    return "".join(part.lstrip("0") for part in re.findall(r"\d+|[^\W\d_]+", bare(name).casefold()))


def _leading_parts(slide: str) -> list[str]:
    """S21-123_A1 has s21 and s21-123, and never s21-12."""
    return [slide[: found.start()].casefold() for found in _SEPARATOR.finditer(slide)]


def _same_patient(rows: list[Statement], patient: str) -> list[Statement]:
    """Without the rows that are stated to be of another patient."""
    return [
        row
        for row in rows
        if not patient or row.facts.get("patient_id", patient).casefold() == patient
    ]


def slides_in_files(slides: Paths, features: Paths, failures: Failures) -> Counter[str]:
    """How many files have each slide id. A slide and its bag count as one."""
    kinds = (
        ("slides", find_slides(slides), SLIDE_SUFFIXES, slide_id),
        ("bags", find_bags(features), BAG_SUFFIXES, bag_id),
    )
    found = Counter[str]()
    for kind, paths, suffixes, name in kinds:
        ids = Counter[str]()
        for path in paths:
            try:
                if not path.is_file():  # a damaged slide has a row too, and fails when it is read
                    check_file(path, kind, suffixes)
                ids[id_key(name(path))] += 1
            except InputError as error:
                if len(paths) == 1:
                    raise
                failures.add(error)
        found |= ids
    return found


def slides_in_tables(tables: Sequence[KeyedTable]) -> set[str]:
    """The slides of the tables about slides. Each counts once, however the tables spell it."""
    known: set[str] = set()
    for table in tables:
        if table.key == "slide_id":
            index = Index(table, known)
            matched = {row.id for slide in known for row in index.find(slide, {})}
            known |= {
                bare(statement.id) for statement in table.statements if statement.id not in matched
            }
    if not known:
        remedy = "add --slides or --features, or a table with a slide_id column"
        raise InputError("cohort", "no slide is named", remedy)
    return known
